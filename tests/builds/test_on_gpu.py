"""What the pinned toolchains make, run by a real driver. PTX for an old board runs on any later GPU."""

import json
import subprocess

import pytest

from pipeline.checks.device_code import read_device_code, runs_on
from pipeline.config.platforms import resolve_platform
from tests.support import gpu_kit, models
from tests.support.bundles import build_bundle


@pytest.mark.gpu
@pytest.mark.parametrize("case", gpu_kit.CASES)
def test_resnet18_passes_smoke(case, tmp_path):
    bundle = gpu_kit.bundle_of(case, tmp_path)
    release = bundle.unpack(tmp_path / "release")
    gpu = json.loads(subprocess.check_output(release / "probe"))["gpu"]
    code = read_device_code(gpu_kit.device_code(bundle))
    if not runs_on(code, gpu["sm"]):
        pytest.skip(f"{code} is not for this GPU")
    done = subprocess.run([release / "run", "smoke"], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    result = json.loads(done.stdout.splitlines()[-1])
    print(f"{case}: {code} on {gpu['name']}: {result}")
    assert result["ok"]
    assert result["latency_ms"] is not None


def test_the_nanos_ptx_does_not_depend_on_the_host_side(tmp_path):
    nano = resolve_platform(**gpu_kit.NANO)
    on_board = build_bundle(models.tiny_cnn(), nano, tmp_path)
    on_x86 = build_bundle(models.tiny_cnn(), gpu_kit.with_x86_host(nano), tmp_path)
    assert on_x86.read("model.so") != on_board.read("model.so")
    assert gpu_kit.device_code(on_x86) == gpu_kit.device_code(on_board)
