"""A kernel that is right but slow is reported, and the least bad schedule is kept."""

import uuid
from dataclasses import replace

import numpy as np
import pytest
import tvm
from onnx import helper, save

from pipeline.build import steps
from pipeline.checks.kernels import speed_warnings
from pipeline.compiler import fitting, job, schedules
from pipeline.compiler.gpu import generic
from pipeline.compiler.tvm_target import tvm_target
from pipeline.config.platforms import resolve_platform
from pipeline.config.types import Model, Target
from pipeline.errors import BuildError
from pipeline.hardware.launch import Kernel, Resources
from pipeline.kernels.choice import Choice
from pipeline.kernels.protocol import CompileResult
from pipeline.kernels.registry import algorithms_for
from pipeline.kernels.workloads import Conv, Operand, Window
from pipeline.progress import Reporter
from tests.support.bundles import TOOLCHAIN
from tests.support.models import make_model

NANO = resolve_platform(board="jetson-nano")
CONV = Conv(Window(1, (16, 16)), 32, 32, inputs=(Operand("float32"),) * 2, output=Operand("float32"))
CHOICE = Choice(CONV, algorithms_for(CONV, NANO)[0].name)
TOO_BIG = None


def slot_of(options):
    return fitting.Slot("f", ["/a/Conv"], options, tvm_target(NANO))


def warnings_of(slot, function):
    return list(speed_warnings(CompileResult((job._describe(slot, function, 1),), (), True, 0, ())))


@pytest.mark.parametrize(
    ("spills", "kept"),
    [
        ([40, 0, 8], 1),
        ([40, 8, 16, 8, 64, 90, 0], 1),
        ([40, 30, 20], 2),
        ([40, 8, TOO_BIG], 1),
        ([TOO_BIG] * 6 + [8, 0], 6),
    ],
)
def test_the_schedule_that_spills_least_is_kept(monkeypatch, spills, kept):
    """ptxas's figures are made up here, since no setting is meant to spill."""
    function = next(schedules.settings(CHOICE, NANO)).function
    slot = slot_of(schedules.Schedule(function, {"rank": rank}) for rank in range(len(spills)))

    def compile_kernels(slots, platform, gpu):
        rank = slot.schedule.knobs["rank"]
        used = Resources(999 if spills[rank] is TOO_BIG else 32, 0, spills[rank] or 0, 0, 0)
        return fitting.GpuCode(str(rank), b"", (Kernel("k", "f", (1, 1, 1), (32, 1, 1), 0, used),))

    monkeypatch.setattr(fitting, "compile_kernels", compile_kernels)
    assert fitting.fit_kernels([slot], NANO, NANO.gpu).source == str(kept)
    assert slot.schedule.knobs == {"rank": kept}


@pytest.mark.parametrize("fault", [lambda: 1 // 0, lambda: None], ids=["in the emitter", "in lowering"])
def test_a_rule_that_fails_gives_way_to_the_next_setting_and_is_reported(monkeypatch, fault):
    first, second, *_ = algorithms_for(CONV, NANO)[0].candidates(CONV, NANO)
    emit = schedules.emit
    monkeypatch.setattr(schedules, "emit", lambda *given: fault() if given[2] == first else emit(*given))
    slot = slot_of(schedules.settings(CHOICE, NANO))
    (warning,) = warnings_of(slot, slot.schedule.function)
    assert slot.schedule.knobs == second
    assert "(ONNX nodes: /a/Conv) did not compile" in warning and "Error: " in warning
    monkeypatch.setattr(schedules, "emit", lambda *given: fault())
    with pytest.raises(BuildError, match="/a/Conv"):
        slot_of(schedules.settings(CHOICE, NANO))


@pytest.mark.parametrize(("elements", "reported"), [(4096, True), (4, False)])
def test_a_large_loop_in_one_thread_is_reported(elements, reported):
    x = tvm.te.placeholder((elements,), "float32")
    function = tvm.te.create_prim_func([x, tvm.te.compute(x.shape, lambda i: x[i] + 1)])
    usual, *_, last = map(schedules.Schedule, generic.generic_schedules(function, NANO))
    assert warnings_of(slot_of(iter([usual])), function) == []
    said = warnings_of(slot_of(iter([last])), function)
    assert ["(ONNX nodes: /a/Conv) runs in one thread" in warning for warning in said] == [True] * reported


class Listener(Reporter):
    def __init__(self):
        self.warnings = []

    def warn(self, message):
        self.warnings.append(message)


@pytest.mark.parametrize(("shape", "reported"), [([4096], True), ([8], False), ([64, 64], False)])
def test_a_long_scan_in_one_thread_is_reported(shape, reported, tmp_path):
    node = helper.make_node("CumSum", ["x", "axis"], ["y"], name="/head/CumSum")
    save(make_model([node], {"x": shape}, {"y": shape}, {"axis": np.array(0)}), tmp_path / "net.onnx")
    model = Model("net", str(tmp_path / "net.onnx"))
    steps.build(Target("nano", NANO, (model,)), model, TOOLCHAIN, listener := Listener())
    assert ["/head/CumSum) runs in one thread" in each for each in listener.warnings] == [True] * reported


def test_a_kernel_that_spills_is_reported_by_a_build_and_by_an_unchanged_one(tmp_path, monkeypatch):
    node = helper.make_node("Exp", ["x"], ["y"], name="/head/Exp")
    save(make_model([node], {"x": [64, 64]}, {"y": [64, 64]}), tmp_path / "net.onnx")
    model, compile_graph = Model("net", str(tmp_path / "net.onnx")), steps.compile_graph

    def said_by_build(target):
        steps.build(Target(target, NANO, (model,)), model, TOOLCHAIN, listener := Listener())
        return listener.warnings

    def spilling(*given):
        compiled = compile_graph(*given)
        (kernel,) = compiled.result.kernels
        kernel = replace(kernel, resources=replace(kernel.resources, spill_stores=24))
        return replace(compiled, result=replace(compiled.result, kernels=(kernel,)))

    assert said_by_build("nano") == []
    target = uuid.uuid4().hex  # Not in the cache yet.
    monkeypatch.setattr(steps, "compile_graph", spilling)
    (warning,) = said_by_build(target)
    assert "(ONNX nodes: /head/Exp)" in warning and "spills 24 bytes" in warning
    monkeypatch.delattr(steps, "compile_graph")
    assert said_by_build(target) == [warning]
