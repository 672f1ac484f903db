"""Deploys against scp and rsync, through one OpenSSH server on loopback. Rounds are interleaved."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from benchmarks.stopwatch import Stopwatch
from pipeline.bundle.read import Bundle
from pipeline.config.types import Model, Target
from pipeline.delivery.deploy import deploy_to
from pipeline.device.connect import connect
from pipeline.sim.openssh import Server
from testbed.models import RESNET18, bundle_of, dense_bundle, retrained

_ROUNDS = 5
_MB = 10**6


@dataclass(frozen=True)
class Run:
    seconds: float
    bytes_sent: int
    compiled: bool


def _seconds(command: Sequence[str | Path]) -> float:
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start


class Timings:
    def __init__(self, server: Server, folder: Path) -> None:
        self._server, self._folder, self._root = server, folder, folder / "timed"

    def _command(self, model: Model, *flags: str | Path, python: Sequence[str] = ()) -> list[str | Path]:
        target = {
            "hosts": [self._server.alias],
            "ssh_config": str(self._server.ssh_config),
            "root": str(self._root),
        }
        project = {
            "models": {"net": {"path": model.path, "inputs": model.inputs}},
            "targets": {"cpu": target},
        }
        (self._folder / "targets.yaml").write_text(json.dumps(project))
        files = ("--file", self._folder / "targets.yaml", "--report", self._folder / "report.json")
        return [sys.executable, *python, "-m", "pipeline", "deploy", "--target", "cpu", *files, *flags]

    def _deploy(self, model: Model, *flags: str | Path) -> Run:
        """The whole command, from the start of Python to its exit."""
        seconds = _seconds(self._command(model, *(flags or ("--toolchain", "native"))))
        result = json.loads((self._folder / "report.json").read_text())["results"][0]
        return Run(seconds, result["bytes_sent"], result["compiled"])

    def _wipe(self) -> None:
        shutil.rmtree(self._root, ignore_errors=True)
        os.sync()

    def push(self) -> str:
        bundle = dense_bundle(self._folder, 0, layers=12, width=2048)
        target = Target("cpu", bundle.manifest.platform, (), root=str(self._root))
        scp, push, rest = [], [], []
        for _ in range(_ROUNDS):
            self._wipe()
            self._root.mkdir()
            scp.append(
                _seconds(
                    ["scp", "-F", self._server.ssh_config, bundle.path, f"{self._server.alias}:{self._root}"]
                )
            )
            self._wipe()
            clock = Stopwatch()
            with clock.step("connect"):
                transport = connect(self._server.host, self._server.ssh_config)
            with closing(transport):
                deploy_to(transport, bundle, target, clock)
            push.append(clock.seconds.pop("connect") + clock.seconds.pop("push"))
            rest.append(sum(clock.seconds.values()))
        return (
            f"{bundle.size / _MB:.0f} MB: connect and push {median(push):.2f} s, scp {median(scp):.2f} s, "
            f"ratio {median(push) / median(scp):.2f}; probe, hashes, fsync and smoke add {median(rest):.2f} s"
        )

    def no_change(self) -> str:
        self._wipe()
        bundle = bundle_of(RESNET18)
        self._deploy(RESNET18)
        ssh = shlex.join(["ssh", "-F", str(self._server.ssh_config)])
        rsync = [
            "rsync",
            "-ac",
            "-e",
            ssh,
            f"{self._root}/net/current/",
            f"{self._server.alias}:{self._root}/copy",
        ]
        _seconds(rsync)
        rounds = [
            (self._deploy(RESNET18), self._deploy(RESNET18, "--bundle", bundle.path), _seconds(rsync))
            for _ in range(_ROUNDS + 2)
        ]
        built, given = (median(run.seconds for run in runs) for runs in list(zip(*rounds, strict=True))[:2])
        peer = median(seconds for _, _, seconds in rounds)
        traced = self._command(RESNET18, "--toolchain", "native", python=("-X", "importtime"))
        imports = {
            line.split()[-1]
            for line in subprocess.run(traced, capture_output=True, text=True).stderr.splitlines()
            if line
        }
        return (
            f"deploy {built:.2f} s, with --bundle {given:.2f} s, rsync -c {peer:.2f} s, "
            f"ratios {built / peer:.2f} and {given / peer:.2f}; "
            f"{sum(a.bytes_sent + b.bytes_sent for a, b, _ in rounds)} bytes sent; "
            f"imported of tvm, onnx and paramiko: {sorted(imports & {'tvm', 'onnx', 'paramiko'})}"
        )

    def retrain(self) -> str:
        self._wipe()
        first = self._deploy(RESNET18)
        again = self._deploy(retrained(RESNET18, self._folder))
        return (
            f"{again.bytes_sent / _MB:.2f} of {first.bytes_sent / _MB:.1f} MB sent "
            f"({again.bytes_sent / first.bytes_sent:.1%}); kernels compiled: {again.compiled}"
        )

    def scale(self) -> str:
        small = bundle_of(RESNET18)
        large = dense_bundle(self._folder, 0, layers=round(10 * small.size / 2**24), width=2048)

        def first_deploy(bundle: Bundle) -> float:
            self._wipe()
            return self._deploy(RESNET18, "--bundle", bundle.path).seconds

        times = [(first_deploy(small), first_deploy(large)) for _ in range(3)]
        short, long = (median(column) for column in zip(*times, strict=True))
        self._wipe()
        peak = _peak_bytes(self._command(RESNET18, "--bundle", large.path))
        return (
            f"{small.size / _MB:.0f} MB in {short:.2f} s, {large.size / _MB:.0f} MB in {long:.2f} s, "
            f"ratio {long / short:.1f}; the client's peak memory {peak / _MB:.0f} MB"
        )

    @property
    def trials(self) -> dict[str, Callable[[], str]]:
        return {"push": self.push, "no-change": self.no_change, "retrain": self.retrain, "scale": self.scale}


def _peak_bytes(command: Sequence[str | Path]) -> int:
    """Through a small parent: a child's peak starts from that of the process that forked it."""
    measure = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, capture_output=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    return 1024 * int(subprocess.check_output([sys.executable, "-c", measure, *command]))
