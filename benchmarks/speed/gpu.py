"""jetship beside PyTorch on this machine's GPU: on slices of a Jetson's size, and on all of it.

Needs nvcc, ncu, torch, torchvision, transformers, cuda-bindings, scikit-image, ultralytics and onnxslim.
"""

import argparse
import multiprocessing
import os
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import msgspec
import numpy as np

from benchmarks.speed import models, results
from benchmarks.speed.counts import counts
from benchmarks.speed.frame import (
    PEER,
    TUNED,
    UNTUNED,
    Contender,
    Row,
    in_subprocess,
    race,
    started,
    timed,
    with_faster,
)
from benchmarks.speed.gpu_stock import compile_stock, stock
from pipeline.build.steps import build
from pipeline.bundle.manifest import MANIFEST_FILE, Manifest
from pipeline.config.hosts import parse_host
from pipeline.config.platforms import resolve_platform
from pipeline.config.types import Model, Precision, Target
from pipeline.progress import Reporter
from pipeline.runtime.python import jetship
from pipeline.toolchain.choose import choose_toolchain
from pipeline.tuning.tune import tune

TITLES = {"yolov8n": "YOLOv8n", "yolo11n": "YOLO11n", **models.TITLES}
_RTOL = {"fp32": 1e-3, "tf32": 2e-2, "fp16": 5e-2}  # PyTorch's fp16 needs that much.
_NANO = {"arch": "sm_53", "cuda": "10.2", "multiprocessors": 1, "mtriple": "x86_64-linux-gnu"}


@dataclass(frozen=True)
class Section:
    multiprocessors: int | None  # None is the whole GPU.
    cases: dict[Precision, tuple[str, ...]]


SECTIONS = {
    "slice": Section(8, {"fp16": tuple(TITLES), "tf32": ("resnet50",), "fp32": ("resnet50",)}),
    "nano": Section(2, {"fp16": ("yolov8n", "resnet18", "resnet50"), "fp32": ("resnet18",)}),
    "gpu": Section(None, {"fp32": tuple(models.TITLES), "fp16": tuple(models.TITLES)}),
}


@dataclass(frozen=True)
class Case:
    work: Path
    section: str
    name: str
    precision: Precision

    @property
    def source(self) -> Path:
        return self.work / self.name

    @property
    def release(self) -> Path:
        return self.work / f"{self.section}-{self.name}-{self.precision}"

    @property
    def model(self) -> Model:
        path, samples = str(self.source / "model.onnx"), (str(self.source / "inputs.npz"),)
        return Model(f"{self.name}-{self.precision}", path, samples=samples, precision=self.precision)

    @property
    def multiprocessors(self) -> int | None:
        return SECTIONS[self.section].multiprocessors

    @property
    def has_peers(self) -> bool:
        """Not the Nano's fp16: cuDNN would use tensor cores, in clusters that do not fit the slice."""
        return (self.section, self.precision) != ("nano", "fp16")

    @property
    def has_stock(self) -> bool:
        return (self.section, self.precision) == ("gpu", "fp32")


def main(argv: Sequence[str]) -> None:
    import torch

    parser = argparse.ArgumentParser("python -m benchmarks.speed gpu", description=__doc__)
    parser.add_argument("--sections", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument("--models", nargs="+", choices=TITLES, default=list(TITLES))
    parser.add_argument("--toolchain", default="native")
    parser.add_argument("--nano-cuda", help="CUDA_HOME for the Nano's builds, with --toolchain system")
    parser.add_argument("--tune-minutes", type=float, default=0, help="for all of the section gpu together")
    parser.add_argument("--work", type=Path, help="keep the releases in this folder")
    parser.add_argument("--docs", type=Path, default=results.DOCS, help="where the results go")
    options = parser.parse_args(argv)

    gpu = torch.cuda.get_device_properties(0)
    keys = {"arch": f"sm_{gpu.major}{gpu.minor}", "cuda": torch.version.cuda}
    with TemporaryDirectory() as scratch:
        work = (options.work or Path(scratch)).absolute()
        cases = [
            Case(work, section, name, precision)
            for section in options.sections
            for precision, names in SECTIONS[section].cases.items()
            for name in names
            if name in options.models
        ]
        if not cases:
            parser.error("none of these sections has one of these models")
        if any(case.section == "nano" for case in cases):  # So that a wrong toolkit costs no GPU time.
            with _cuda_home(options.nano_cuda):
                choose_toolchain(resolve_platform(**_NANO), options.toolchain).ensure(Reporter())
        rows = _measure(cases, keys | {"multiprocessors": gpu.multi_processor_count}, options)
    for section, (ceiling, found) in rows.items():
        share = SECTIONS[section].multiprocessors
        hardware = f"an {gpu.name}, with PyTorch {torch.__version__.split('+')[0]}"
        hardware = f"{share} multiprocessors of {hardware}" if share else hardware
        command = [*parser.prog.split(), "--toolchain", options.toolchain]
        command += ["--nano-cuda", "CUDA_10_2"] if options.nano_cuda else []
        command += ["--tune-minutes", f"{options.tune_minutes:g}"]
        command += ["--models", *options.models] if set(options.models) != set(TITLES) else []
        measured = results.Results(
            section, hardware, shlex.join(command), PEER, tuple(found), summary=ceiling
        )
        results.publish(measured, options.docs)
        print(hardware, results.table(measured), ceiling, sep="\n\n")


def _measure(
    cases: list[Case], gpu: dict[str, Any], options: argparse.Namespace
) -> dict[str, tuple[str, list[Row]]]:
    """By section: its ceilings in words, and its rows."""
    from benchmarks.speed import gpu_models, gpu_peer, slices

    with ExitStack() as stack:
        pool = stack.enter_context(ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")))
        missing = {case.name: case.source for case in cases if not (case.source / "inputs.npz").exists()}
        list(pool.map(gpu_models.export, missing, missing.values()))
        jobs = [pool.submit(build_release, case, gpu, options.toolchain, options.nano_cuda) for case in cases]
        jobs += [
            pool.submit(compile_stock, x.source / "model.onnx", x.source / "stock.so")
            for x in cases
            if x.has_stock
        ]
        peers = {
            x: stack.enter_context(started(gpu_peer.peers, x.source, x.precision, x.multiprocessors))
            for x in cases
            if x.has_peers
        }
        for job in jobs:
            job.result()
        for ready in peers.values():
            ready()
        if options.tune_minutes and (whole := [case for case in cases if case.section == "gpu"]):
            records = _tuned(whole, gpu, options)
            list(
                pool.map(partial(build_release, gpu=gpu, toolchain=options.toolchain, records=records), whole)
            )
        verdicts = dict(zip(cases, pool.map(_smoke, cases), strict=True))
        ours = {}
        for case in cases:
            with slices.confined(case.multiprocessors, case.work):
                ours[case] = stack.enter_context(started(_ours, case))
        for ready in ours.values():
            ready()

        found = {}
        for section in dict.fromkeys(case.section for case in cases):
            rates = slices.ceilings(SECTIONS[section].multiprocessors, cases[0].work)
            if section == "nano":
                rates = {"fp32": rates["fp32"], "fp16": rates["half_pairs"]}
            words = ", ".join(f"{rates[each] / 1e12:.3g} in {each}" for each in SECTIONS[section].cases)
            rows = [
                _race(x, peers[x]() if x.has_peers else [], ours[x](), rates[x.precision], verdicts[x])
                for x in cases
                if x.section == section
            ]
            found[section] = f"The measured ceilings, in TFLOP/s: {words}.", rows
    return found


def _tuned(cases: list[Case], gpu: dict[str, Any], options: argparse.Namespace) -> Path:
    records, hosts = cases[0].work / "tuning.json", (parse_host("local://"),)
    records.unlink(missing_ok=True)
    every, root = tuple(case.model for case in cases), str(cases[0].work / "root")
    target = Target("gpu", resolve_platform(**gpu), every, hosts, root, tuning_records=records)
    tune(target, options.tune_minutes * 60, options.toolchain, Reporter())
    return records


def build_release(
    case: Case, gpu: dict[str, Any], toolchain: str, nano_cuda: str | None = None, records: Path | None = None
) -> None:
    """With `records`, into a folder inside the untuned release."""
    keys = gpu | {"multiprocessors": case.multiprocessors or gpu["multiprocessors"]}
    platform = resolve_platform(**_NANO if case.section == "nano" else keys)
    target = Target(case.section, platform, (case.model,), tuning_records=records)
    with _cuda_home(nano_cuda if case.section == "nano" else None):
        bundle = build(target, case.model, toolchain, Reporter()).bundle
    folder = case.release / "tuned" if records else case.release
    shutil.rmtree(folder, ignore_errors=True)
    bundle.unpack(folder)


def _cuda_home(folder: str | None) -> Any:
    return patch.dict(os.environ, {"CUDA_HOME": str(Path(folder).resolve())} if folder else {})


def _smoke(case: Case) -> str:
    """Its verdict. Only after a pass does PTX run as on a device, from the cubin that smoke links."""
    done = subprocess.run([case.release / "run", "smoke"], check=False, stdout=subprocess.PIPE)
    report = msgspec.json.decode(done.stdout.splitlines()[-1])
    verdict = report["error"]["code"] if done.returncode else "passed"
    return verdict + ", plain PTX" * (case.section == "nano" and report.get("ptx") != "kept")


def _ours(case: Case) -> list[Contender]:
    inputs = dict(np.load(case.source / "inputs.npz"))
    folders = {UNTUNED: case.release, TUNED: case.release / "tuned"}
    releases = {name: jetship.Model(str(folder)) for name, folder in folders.items() if folder.exists()}
    return [timed(name, release.repeat, partial(release.run, inputs)) for name, release in releases.items()]


def _race(case: Case, peers: list[Contender], ours: list[Contender], ceiling: float, smoke: str) -> Row:
    manifest = msgspec.json.decode((case.release / MANIFEST_FILE).read_bytes(), type=Manifest)
    expected = [np.load(case.release / file) for file in manifest.samples[0].expected]
    with ExitStack() as stack:
        contenders = [*peers, *ours]
        if case.has_stock:
            inputs = dict(np.load(case.source / "inputs.npz"))
            contenders.append(stack.enter_context(in_subprocess(stock, case.source / "stock.so", inputs)))
        row = race(TITLES[case.name], case.precision, contenders, expected, _RTOL[case.precision], 3, 0.08)
    flops = sum(function.flops * function.calls for function in manifest.compiled.functions)
    more = {"of the ceiling": f"{flops / (row.timings[UNTUNED].median_ms / 1000) / ceiling:.0%}"}
    more["smoke"] = smoke
    if case.section == "nano" and (counted := counts(case.release)):
        instructions, moved = counted
        more |= {"warp instructions": f"{instructions / 1e6:.1f} M", "moved": f"{moved / 1e6:.0f} MB"}
    print(row, more, flush=True)
    return replace(with_faster(row, peers) if peers else row, more=more)
