"""Releases on this machine's CPU, on the stand-in driver or on its real GPU, and their `run`."""

import ctypes
import json
import os
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from pipeline.config.platforms import resolve_platform
from tests.support.bundles import build_bundle


def platform_of(device):
    """`device` is "cpu", "standin" or "gpu"."""
    if device == "cpu":
        return resolve_platform()
    if device == "standin":
        return resolve_platform(arch="sm_53", cuda="10.2", mtriple="x86_64-linux-gnu")
    return resolve_platform(**real_gpu_keys())


def real_gpu_keys():
    """The target keys of this machine's GPU."""
    driver = ctypes.CDLL("libcuda.so.1")
    major, minor, count, version = (ctypes.c_int() for _ in range(4))
    assert driver.cuInit(0) == 0
    driver.cuDeviceGetAttribute(ctypes.byref(major), 75, 0)
    driver.cuDeviceGetAttribute(ctypes.byref(minor), 76, 0)
    driver.cuDeviceGetAttribute(ctypes.byref(count), 16, 0)
    driver.cuDriverGetVersion(ctypes.byref(version))
    cuda = f"{version.value // 1000}.{version.value % 1000 // 10}"
    arch = f"sm_{major.value}{minor.value}"
    return {"arch": arch, "cuda": cuda, "multiprocessors": count.value, "mtriple": "x86_64-linux-gnu"}


def environment_of(device, **options):
    if device != "standin":
        return {}
    from tests.support.standin import gpu_environment

    return gpu_environment(platform_of(device), **options)


@dataclass(frozen=True)
class Release:
    folder: Path
    environment: dict = field(default_factory=dict)

    @classmethod
    def build(cls, model, device, tmp_path):
        bundle = build_bundle(model, platform_of(device), tmp_path)
        return cls(bundle.unpack(tmp_path / "release"), environment_of(device))

    def run(self, *arguments, **variables):
        environment = {**os.environ, **self.environment, **variables}
        command = [self.folder / "run", *map(str, arguments)]
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)

    def report(self, *arguments, **variables):
        """The exit status, and the last line's JSON."""
        done = self.run(*arguments, **variables)
        return done.returncode, json.loads(done.stdout.splitlines()[-1])

    def infer(self, inputs, scratch, **variables):
        arguments = []
        for number, (name, value) in enumerate(inputs.items()):
            np.save(scratch / f"in={number}.npy", value)
            arguments += ["--input", f"{name}={scratch}/in={number}.npy"]
        done = self.run(*arguments, "--out", scratch / "out", **variables)
        assert done.returncode == 0, done.stderr
        return [np.load(file) for file in sorted((scratch / "out").iterdir(), key=lambda f: int(f.stem))]

    def edit_manifest(self, change):
        file = self.folder / "manifest.json"
        manifest = json.loads(file.read_text())
        change(manifest)
        file.write_text(json.dumps(manifest))
