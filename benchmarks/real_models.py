"""Deploys real models to this machine's CPU, and builds them for a Jetson Orin Nano, as a user would."""

import argparse
import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np


@dataclass(frozen=True)
class RealModel:
    name: str
    writer: str
    inputs: dict[str, list[int]]
    url: str | None = None  # Otherwise benchmarks/export_models.py writes it.
    precision: str | None = None
    export: str | None = None  # Where that differs from its name.


def _tokens(*names: str) -> dict[str, list[int]]:
    return {name: [1, 128] for name in ("input_ids", "attention_mask", *names)}


_MINILM = "hf://Xenova/all-MiniLM-L6-v2/onnx"
_PIXELS = {"pixel_values": [1, 3, 224, 224]}
MODELS = (
    RealModel("resnet50", "Optimum", _PIXELS),
    RealModel("vit", "torch.onnx, dynamo", {}),
    RealModel("dinov2", "torch.onnx, TorchScript", {}),
    RealModel("minilm", "the Hub", _tokens("token_type_ids"), f"{_MINILM}/model.onnx"),
    RealModel("minilm-int8", "the Hub", _tokens("token_type_ids"), f"{_MINILM}/model_quantized.onnx"),
    RealModel("resnet18-fp16", "torch.onnx, TorchScript", {}),
    RealModel("distilbert", "Optimum", _tokens()),
    RealModel("distilbert-to-fp16", "Optimum", _tokens(), precision="fp16", export="distilbert"),
    RealModel("detr", "Optimum", {"pixel_values": [1, 3, 320, 320]}),
    RealModel("lraspp", "torch.onnx, TorchScript, opset 11", {}),
    RealModel("ssdlite", "torch.onnx, TorchScript", {}),
)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("exports", type=Path, help="the folder that benchmarks/export_models.py filled")
    parser.add_argument("--model", action="append", choices=[model.name for model in MODELS])
    parser.add_argument("--toolchain", default="native")
    parser.add_argument("--cpu-only", action="store_true", help="leave out the build for the Jetson")
    arguments = parser.parse_args()
    print("| model | written by | deploy to a CPU | build for jetson-orin-nano |\n| --- | --- | --- | --- |")
    failures = 0
    for model in MODELS:
        if arguments.model and model.name not in arguments.model:
            continue
        with tempfile.TemporaryDirectory(prefix="jetship-models-") as scratch:
            folder = Path(scratch)
            (folder / "targets.yaml").write_text(json.dumps(_project(model, arguments.exports, folder)))
            deployed = _jetship("deploy", "cpu", folder, arguments.toolchain)
            built = None if arguments.cpu_only else _jetship("build", "orin", folder, arguments.toolchain)
            cells = [model.name, model.writer, _describe(deployed, folder), _describe(built, folder)]
        print(f"| {' | '.join(cells)} |", flush=True)
        errors = [result["error"] for result in (deployed, built) if result and result["error"]]
        failures += any(error["code"] != "unsupported-operator" for error in errors)
    return int(failures > 0)


def _project(model: RealModel, exports: Path, folder: Path) -> dict[str, Any]:
    path = model.url or str(exports.absolute() / (model.export or model.name) / "model.onnx")
    entry = {"path": path, "inputs": model.inputs, "precision": model.precision}
    return {
        "models": {model.name: {key: value for key, value in entry.items() if value}},
        "targets": {
            "cpu": {"mcpu": "native", "hosts": ["local://"], "root": str(folder / "device")},
            "orin": {"board": "jetson-orin-nano", "jetpack": "6.2"},
        },
    }


def _jetship(task: str, target: str, folder: Path, toolchain: str) -> dict[str, Any]:
    report = folder / f"{task}.json"
    command = [
        sys.executable,
        "-m",
        "invoke",
        task,
        "--target",
        target,
        "--file",
        str(folder / "targets.yaml"),
    ]
    command += ["--toolchain", toolchain, "--report", str(report)]
    subprocess.run(command, cwd=Path(__file__).parents[1], stdout=sys.stderr, check=False)
    result: dict[str, Any] = json.loads(report.read_text())["results"][0]
    return result


def _describe(result: dict[str, Any] | None, folder: Path) -> str:
    if result is None:
        return "not tried"
    if result["error"]:
        return f"{result['error']['code']}: {result['error']['message'].splitlines()[0]}"
    if not result["smoke"]:
        return "builds"
    expected = (folder / "device" / result["model"] / "current").glob("smoke/*/expected-*.npy")
    largest = max(np.abs(np.load(file)).max(initial=0) for file in expected)
    return f"passes, off by {result['smoke']['max_abs_error']:.1e} in values up to {largest:.3g}"


if __name__ == "__main__":
    sys.exit(main())
