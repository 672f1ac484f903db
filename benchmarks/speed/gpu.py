"""jetship beside stock TVM and PyTorch on this machine's GPU. Needs torch, torchvision and transformers."""

import argparse
import multiprocessing
import shlex
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import onnxruntime
import yaml

from benchmarks.speed import gpu_peer, results
from benchmarks.speed.frame import TUNED, UNTUNED, Contender, Row, in_subprocess, race, timed
from benchmarks.speed.gpu_stock import compile_stock, stock
from benchmarks.speed.models import TITLES
from pipeline.runtime.python import jetship

_RTOL = {"fp32": 1e-3, "fp16": 2e-2}


def main(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed gpu", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=TITLES, default=list(TITLES))
    parser.add_argument("--toolchain", default="native")
    parser.add_argument("--tune-minutes", type=float, default=0, help="for all the models together")
    parser.add_argument("--resnet18-weights", type=Path, help="model.safetensors of timm/resnet18.a1_in1k")
    parser.add_argument("--work", type=Path, help="keep the releases in this folder")
    parser.add_argument("--docs", type=Path, default=results.DOCS, help="where the results go")
    options = parser.parse_args(argv)

    hardware, gpu_keys = gpu_peer.describe_gpu()
    with TemporaryDirectory() as scratch:
        work = (options.work or Path(scratch)).absolute()
        work.mkdir(parents=True, exist_ok=True)
        rows = _measure(work, options, gpu_keys)
    command = f"{parser.prog} --toolchain {options.toolchain} --tune-minutes {options.tune_minutes:g}"
    measured = results.Results("gpu", hardware, command, gpu_peer.PEER, tuple(rows))
    results.publish(measured, options.docs)
    print(results.table(measured))


def _measure(work: Path, options: argparse.Namespace, gpu: dict[str, object]) -> list[Row]:
    names, minutes = options.models, options.tune_minutes
    models = {name: gpu_peer.torch_model(name, options.resnet18_weights) for name in names}
    cases = {f"{name}-{precision}": (name, precision) for precision in _RTOL for name in names}
    project = _Project(work, cases, gpu, options.toolchain)
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        compiling = {}
        for name, (model, inputs) in models.items():
            gpu_peer.export(model, inputs, work / f"{name}.onnx")
            compiling[name] = pool.submit(compile_stock, work / f"{name}.onnx", work / f"{name}-stock.so")
        roots = {UNTUNED: project.deploy("untuned")}
        for name, job in compiling.items():
            if error := job.exception():
                print(f"Stock TVM cannot compile {name}: {error}")
    if minutes:
        project.run("tune", "--minutes", str(minutes))
        roots[TUNED] = project.deploy("tuned")

    rows = []
    for case, (name, precision) in cases.items():
        model, inputs = models[name]
        expected = onnxruntime.InferenceSession(work / f"{name}.onnx").run(None, inputs)
        with ExitStack() as stack:
            contenders = [gpu_peer.peer(model, inputs, precision)]
            if precision == "fp32" and not compiling[name].exception():
                contenders.append(
                    stack.enter_context(in_subprocess(stock, work / f"{name}-stock.so", inputs))
                )
            for label, root in roots.items():
                release = stack.enter_context(jetship.Model(root / case / "current"))
                contenders.append(_ours(label, release, inputs))
            rows.append(race(TITLES[name], precision, contenders, expected, _RTOL[precision], 3, 0.08))
        print(rows[-1], flush=True)
    return rows


def _ours(label: str, release: jetship.Model, inputs: gpu_peer.Inputs) -> Contender:
    release.run(inputs)
    return timed(label, release.repeat, lambda: release.run(inputs))


class _Project:
    """A targets.yaml for the benchmark's models, used through the command line as anyone would."""

    def __init__(self, work: Path, cases: dict[str, tuple[str, str]], gpu: dict[str, object], toolchain: str):
        self._work, self._cases, self._gpu, self._toolchain = work, cases, gpu, toolchain
        (work / "tuning.json").unlink(missing_ok=True)

    def deploy(self, folder: str) -> Path:
        root = self._work / folder
        models = {
            case: {"path": f"{name}.onnx", "precision": precision}
            for case, (name, precision) in self._cases.items()
        }
        target = {**self._gpu, "hosts": ["local://"], "root": str(root)}
        (self._work / "targets.yaml").write_text(
            yaml.safe_dump({"models": models, "targets": {"gpu": target}})
        )
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda case: self.run("deploy", "--model", case), self._cases))
        return root

    def run(self, *task: str) -> None:
        flags = [
            "--file",
            str(self._work / "targets.yaml"),
            "--target",
            "gpu",
            "--toolchain",
            self._toolchain,
        ]
        command = [sys.executable, "-m", "pipeline", *task, *flags]
        done = subprocess.run(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False
        )
        print(done.stdout, flush=True)
        if done.returncode:
            sys.exit(f"{shlex.join(command)} failed.")
