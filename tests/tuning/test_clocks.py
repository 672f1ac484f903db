"""doctor, bench and tune on a board whose GPU clock is pinned, or is not."""

import json
from dataclasses import replace

import pytest
from onnx import helper, save

from pipeline.build.parts import build_runtime
from pipeline.checks.clocks import clock_findings
from pipeline.compiler.tuning.messages import Built
from pipeline.config.hosts import parse_host
from pipeline.config.platforms import resolve_platform
from pipeline.config.types import Target
from pipeline.device.facts import ClockLimits
from pipeline.device.local import LocalTransport
from pipeline.device.probe import probe
from pipeline.kernels.choice import Choice
from pipeline.progress import Reporter
from pipeline.sim import programs
from pipeline.tensors import TensorSpec
from pipeline.toolchain.choose import choose_toolchain
from pipeline.tuning.inventory import Item
from pipeline.tuning.rig import open_rig
from tests.support.bundles import TOOLCHAIN, build_bundle
from tests.support.cli import jetship
from tests.support.devices import NANO
from tests.support.models import make_model
from tests.support.runner import environment_of, platform_of
from tests.support.workloads import softmax

LOWEST, HIGHEST = 76_800_000, 921_600_000


def board_with(tmp_path, **devices):
    """Variables under which programs see these devices' limits in /sys/class/devfreq."""
    for name, limits in devices.items():
        (folder := tmp_path / "board/sys/class/devfreq" / name).mkdir(parents=True, exist_ok=True)
        for file, hertz in zip(("min_freq", "max_freq"), limits, strict=True):
            (folder / file).write_text(f"{hertz}\n")
    return {
        "LD_PRELOAD": str(programs.shim("board", Reporter())),
        "JETSHIP_SIM_ROOT": str(tmp_path / "board"),
    }


def nano_with(tmp_path, lowest):
    return environment_of("standin") | board_with(tmp_path, **{"57000000.gpu": (lowest, HIGHEST)})


@pytest.mark.parametrize(
    ("devices", "limits"),
    [
        ({"57000000.gpu": (LOWEST, HIGHEST)}, ClockLimits(77, 922)),
        ({"17000000.gv11b": (1377000000, 1377000000)}, ClockLimits(1377, 1377)),
        ({"15340000.vic": (1, 2), "17000000.gpu": (306000000, 1020000000)}, ClockLimits(306, 1020)),
        ({"gpu-nvd-0": (1, 2), "gpu-gpc-0": (315000000, 1575000000)}, ClockLimits(315, 1575)),
        ({"57000000.gpu": (0, 0)}, None),
        ({"57000000.gpu": ("", HIGHEST)}, None),
        ({"15340000.vic": (1, 2)}, None),
    ],
)
def test_the_probe_reads_the_gpus_limits_alone(tmp_path, monkeypatch, devices, limits):
    for name, value in board_with(tmp_path, **devices).items():
        monkeypatch.setenv(name, value)
    assert probe(LocalTransport(), str(tmp_path), None).gpu_clock_mhz == limits


def test_a_cpu_target_is_not_warned_of_the_gpus_clock():
    device = replace(NANO, gpu_clock_mhz=ClockLimits(77, 922))
    assert clock_findings(resolve_platform(mtriple="aarch64"), device) == []


def test_doctor_and_bench_warn_until_the_clock_is_pinned(tmp_path):
    node = helper.make_node("Softmax", ["x"], ["y"])
    save(make_model([node], {"x": [1, 64]}, {"y": [1, 64]}), tmp_path / "net.onnx")
    (tmp_path / "targets.yaml").write_text(
        "models: {net: net.onnx}\ntargets:\n  gpu: {arch: sm_53, cuda: '10.2', mtriple: x86_64-linux-gnu, "
        f"hosts: 'local://', root: {tmp_path}/device}}\n"
    )
    toolchain = ("--toolchain", TOOLCHAIN)
    assert (
        jetship("deploy", "--all", *toolchain, cwd=tmp_path, env=nano_with(tmp_path, LOWEST)).returncode == 0
    )
    for lowest, megahertz in ((LOWEST, 77), (HIGHEST, 922)):
        board = nano_with(tmp_path, lowest)
        doctor = jetship("doctor", *toolchain, cwd=tmp_path, env=board)
        bench = jetship("bench", "--all", "--json", cwd=tmp_path, env=board)
        assert (doctor.returncode, json.loads(bench.stdout)["gpu_clock_mhz"]) == (
            0,
            {"min": megahertz, "max": 922},
        )
        assert (
            ("sudo jetson_clocks" in doctor.stdout)
            == ("sudo jetson_clocks" in bench.stderr)
            == (lowest == LOWEST)
        )
        assert ("pinned at 922 MHz" in doctor.stdout) == (lowest == HIGHEST)


class Listener(Reporter):
    """Also a transport, which keeps what the runner says."""

    def __init__(self):
        self.warnings, self.lines = [], []

    def warn(self, message):
        self.warnings.append(message)

    def run(self, script, **options):
        done = LocalTransport().run(script, **options)
        self.lines += map(json.loads, done.stdout.splitlines())
        return done


def measure_thrice(tmp_path, monkeypatch, listener, variables):
    platform = platform_of("standin")
    model = make_model([helper.make_node("Softmax", ["x"], ["y"])], {"x": [1, 64]}, {"y": [1, 64]})
    bundle = build_bundle(model, platform, tmp_path)
    (function,) = (each.name for each in bundle.manifest.compiled.functions if each.workload)
    arguments = (TensorSpec("in", "float32", (1, 64)), TensorSpec("out", "float32", (1, 64)))
    candidate = Built(0, function, {}, True, arguments, bundle.read("model.so"))
    runtime = build_runtime(choose_toolchain(platform, TOOLCHAIN), listener)
    for name, value in (variables | {"JETSHIP_SIMULATED": "0"}).items():
        monkeypatch.setenv(name, value)
    jetson = Target(
        "gpu", replace(platform, gpu=replace(platform.gpu, tegra=True)), (), root=str(tmp_path / "root")
    )
    with open_rig(parse_host("local://"), jetson, runtime, listener) as rig:
        items = {function: Item(Choice(softmax(1, 64), "shared-rows"), 1, 0)}
        return replace(rig, transport=listener).measure([candidate] * 3, {function: candidate}, items)


@pytest.mark.parametrize(
    ("fault", "passes"), [("cuLinkComplete:SIGKILL", False), ("cuLinkComplete:999", True)]
)
def test_tune_times_ptx_as_smoke_links_it(tmp_path, monkeypatch, fault, passes):
    outcomes = measure_thrice(tmp_path, monkeypatch, Listener(), environment_of("standin", fault=fault))
    assert [outcome.reason == "" for outcome in outcomes] == [passes] * 3


@pytest.mark.parametrize(("lowest", "pinned"), [(LOWEST, False), (HIGHEST, True)])
def test_tune_warms_an_unpinned_gpu_before_every_timing(tmp_path, monkeypatch, lowest, pinned):
    listener = Listener()
    outcomes = measure_thrice(tmp_path, monkeypatch, listener, nano_with(tmp_path, lowest))
    assert [outcome.reason for outcome in outcomes] == [""] * 3
    assert ["sudo jetson_clocks" in warning for warning in listener.warnings] == [True] * (not pinned)
    warmed = [line["warm_up_ms"] > 0 for line in listener.lines if "microseconds" in line]
    assert warmed == [True, not pinned, not pinned]
