"""Looks for input sizes at which a model runs slowly on a slice of a GPU.

python -m benchmarks.sweep build EXPORTS OUT    # for 8 multiprocessors of an H100; needs no GPU
python -m benchmarks.sweep run OUT              # on the GPU's host, with slice.c preloaded
"""

import argparse
import json
import subprocess
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks.speed.models import benchmark_model
from pipeline.build import steps
from pipeline.bundle.manifest import MANIFEST_FILE
from pipeline.config.platforms import resolve_platform
from pipeline.config.types import Model, Target
from pipeline.progress import Reporter

_SIDES = 128, 160, 224, 299, 384
_SIZES = {"resnet18": _SIDES, "resnet50": _SIDES, "mobilenetv2": _SIDES, "minilm": (32, 64, 128, 200, 384)}
_YOLO_SIDES = 256, 320, 416, 512, 640


def _models(exports: Path) -> Iterator[tuple[Model, int]]:
    for name, sizes in _SIZES.items():
        yield from ((benchmark_model(name, size), size) for size in sizes)
    path = str(exports.absolute() / "yolov8n-dynamic/model.onnx")
    yield from ((Model("yolov8n", path, {"images": (1, 3, side, side)}), side) for side in _YOLO_SIDES)


def _build(exports: Path, out: Path) -> None:
    platform = resolve_platform(arch="sm_90", cuda="12.6", multiprocessors=8)
    for each, size in _models(exports):
        model = replace(each, precision="fp16")
        bundle = steps.build(Target("sweep", platform, (model,)), model, "native", Reporter()).bundle
        bundle.unpack(out / model.name / str(size))


def _cell(release: Path) -> str:
    functions = json.loads((release / MANIFEST_FILE).read_bytes())["compiled"]["functions"]
    done = subprocess.run([release / "run", "profile", "--runs", "200"], capture_output=True, check=True)
    (release / "profile.json").write_bytes(done.stdout)  # Has each kernel's time.
    milliseconds = json.loads(done.stdout)["latency_ms"]["p50"]
    flops = sum(each["flops"] * each["calls"] for each in functions)
    return f"{release.name}: {milliseconds:.3f} ms, {flops / milliseconds / 1e9:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("step", choices=("build", "run"))
    parser.add_argument("folders", type=Path, nargs="+")
    options = parser.parse_args()
    if options.step == "build":
        _build(options.folders[0], options.folders[-1])
        return
    print("Each size, its median time, and its TFLOP/s:")
    for model in sorted(options.folders[0].iterdir()):
        releases = sorted(model.iterdir(), key=lambda release: int(release.name))
        print(f"| {model.name} | {' | '.join(map(_cell, releases))} |", flush=True)


if __name__ == "__main__":
    main()
