"""Schedules for the functions that no rule of ours covers.

Elementwise stages are inlined and outer loops are shared among threads. Inner loops are left
contiguous and free of calls, and LLVM vectorises them. TVM's schedule primitives refuse a step
that they cannot prove safe, and that step is then left out.
"""

import math
from collections.abc import Callable
from typing import Any

import tvm
import tvm_ffi
from tvm import s_tir, tirx

from pipeline.compiler.cpu.functions import FUNCTIONS, exp
from pipeline.compiler.cpu.loops import WORTH_THREADS
from pipeline.compiler.emit import Expr, real
from pipeline.hardware import Platform

_ENOUGH_TASKS = 64
_CALLS: dict[str, Callable[[Expr], Expr]] = {
    **{f"tirx.{name}": function for name, function in FUNCTIONS.items()},
    "tirx.sigmoid": lambda x: tirx.Div(real(1), real(1) + exp(real(0) - x)),
}


def schedule_rest(platform: Platform) -> Any:
    """A pass over a module. LLVM fits the vectors to the platform, so nothing here depends on it."""

    def schedule(function: Any, _module: Any, _context: Any) -> Any:
        return function if function.attrs.get("tirx.is_scheduled") else _scheduled(function)

    return tirx.transform.prim_func_pass(schedule, opt_level=0, name="ScheduleRest")


def _scheduled(function: Any) -> Any:
    if not isinstance(function.body, s_tir.SBlockRealize):
        return function
    try:
        schedule = s_tir.Schedule(function)
        blocks = schedule.get_child_blocks(schedule.get_sblock("root"))
    except Exception:  # TVM raises many kinds for a function that is not made of blocks.
        return function
    for block in [block for block in blocks if not _inlined(schedule, block)]:
        _attempt(_arrange, schedule, block)
    scheduled = schedule.mod["main"]
    body = tvm_ffi.structural_map(scheduled.body, (tvm.ir.Call, _without_libm))
    return function.with_body(body).with_attr("tirx.is_scheduled", True)


def _attempt(step: Callable[..., object], *arguments: Any) -> bool:
    try:
        step(*arguments)
    except Exception:  # A refusal is a ScheduleError or a failed internal check.
        return False
    return True


def _inlined(schedule: Any, block: Any) -> bool:
    """Inlines a stage that is then computed no more often than before."""
    consumers = schedule.get_consumers(block)
    if len(consumers) != 1 or _iterations(schedule, consumers[0]) > _iterations(schedule, block):
        return False
    # An expression that names the stage twice would double in size with each such stage.
    written = [region.source for region in schedule.get(block).writes]
    loads: list[Any] = []
    tvm_ffi.structural_walk(
        schedule.get(consumers[0]).body, [(tvm.ir.TensorLoad, loads.append)], order="post"
    )
    if sum(any(load.source.same_as(buffer) for buffer in written) for load in loads) > 1:
        return False
    return _attempt(schedule.compute_inline, block)


def _extent(schedule: Any, loop: Any) -> int:
    extent = schedule.get(loop).extent
    return int(extent) if isinstance(extent, tirx.IntImm) else 1


def _iterations(schedule: Any, block: Any) -> int:
    return math.prod(_extent(schedule, loop) for loop in schedule.get_loops(block))


def _arrange(schedule: Any, block: Any) -> None:
    loops, statement = list(schedule.get_loops(block)), schedule.get(block)
    kinds = [axis.iter_type for axis in statement.iter_vars]
    if len(loops) != len(kinds) or not set(kinds) <= {tirx.IterVar.DataPar, tirx.IterVar.CommReduce}:
        return
    count = next((i for i, kind in enumerate(kinds) if kind != tirx.IterVar.DataPar), len(kinds))
    spatial, summed = loops[:count], loops[count:]
    work = _iterations(schedule, block)
    along_results = bool(spatial and summed) and _reads_along(statement, count - 1)
    if along_results:
        # As in a matrix product: update a whole row of results for each term.
        schedule.reorder(*summed, spatial.pop())
    elif not summed and len(spatial) > 1:
        spatial.pop()
    outer: list[Any] = []
    while spatial and math.prod(_extent(schedule, loop) for loop in outer) < _ENOUGH_TASKS:
        outer.append(spatial.pop(0))
    if work >= WORTH_THREADS and math.prod(_extent(schedule, loop) for loop in outer) > 1:
        schedule.parallel(schedule.fuse(*outer))
    if along_results:
        schedule.decompose_reduction(block, summed[0])


def _reads_along(block: Any, axis: int) -> bool:
    """Whether some input is contiguous along this axis of the block."""
    variable = block.iter_vars[axis].var
    return any(read.region and read.region[-1].min.same_as(variable) for read in block.reads)


def _without_libm(call: Any) -> Any:
    function = _CALLS.get(getattr(call.op, "name", ""))
    return function(call.args[0]) if function and str(call.ty.dtype) == "float32" else call
