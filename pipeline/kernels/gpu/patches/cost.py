"""Estimates a plan's time in GPU cycles. Only the order of the estimates matters."""

from typing import NamedTuple

from pipeline.hardware.launch import WARP
from pipeline.hardware.rates import memory_of
from pipeline.kernels.gpu.access import SECTOR, WIDEST_ACCESS
from pipeline.kernels.gpu.instructions import Core
from pipeline.kernels.gpu.patches.plan import Plan
from pipeline.rounding import ceil_div, round_up

_REGISTERS_PER_SM = 65536
_THREADS_PER_SM = 1536
_SCHEDULERS = 4
_SHARED_BYTES_A_CYCLE = 128
# Instructions for each of a lane's columns, whose scales it loads and merges. Fitted on pointwise layers:
# with more taps the main loop dominates, and the term chose slower tilings.
_INT8_COLUMN = 50


class Weights(NamedTuple):
    """Fitted to the times of many tilings on slices of an H100. The first three are in cycles."""

    start: float
    latency: float
    step: float
    l2_bytes: float  # In a cycle, to one multiprocessor.
    stored_bytes: float
    setup: float  # Instructions for each of a thread's loads: to find it, and then in each step.
    load: float
    finish: float  # Instructions for each sum, and for each row.
    row: float
    lone_issue: float  # Factors on the time of a warp that has nothing to take turns with.
    lone_arithmetic: float
    shared: float  # Factors on these units' time.
    arithmetic: float
    overlap: float


# By whether it runs on tensor cores.
_WEIGHTS = {
    True: Weights(470, 370, 400, 150, 42, 12, 6.4, 11, 16, 0.96, 0.2, 1, 1.6, 1.56),
    False: Weights(765, 670, 77, 40, 40, 25, 3, 7, 12, 0.67, 0.9, 1.25, 0.8, 4),
}


def traffic(plan: Plan) -> tuple[int, int]:
    """The bytes through DRAM if consecutive blocks share their pixels, and if they share their filters."""
    layout, kept = plan.layout, memory_of(plan.gpu).l2_bytes // 2
    image = layout.window.pixels * layout.channels * layout.element_bytes
    weights = layout.weight_elements * layout.element_bytes
    output = layout.window.positions * layout.filters * layout.result_bytes
    return (
        output + image + weights * (1 if weights <= kept else plan.pixel_tiles),
        output
        + image * (1 if image <= kept else plan.column_tiles)
        + weights * (1 if weights <= kept * plan.column_tiles else plan.pixel_tiles),
    )


def cycles(plan: Plan, weights: Weights | None = None) -> float:
    layout, tiling, gpu = plan.layout, plan.tiling, plan.gpu
    w = weights or _WEIGHTS[layout.by_warps]

    def together(*times: float) -> float:
        """Work on different units overlaps, though never perfectly."""
        return float(sum(time**w.overlap for time in times) ** (1 / w.overlap))

    warps, blocks = plan.threads // WARP, ceil_div(plan.blocks, gpu.multiprocessors)
    resident = min(blocks, _most_resident(plan))

    # One warp's work in a step.
    instruction, runs = layout.instruction, plan.runs // layout.points
    sums = tiling.worker_rows * tiling.worker_columns / instruction.threads
    rate = instruction.rate(gpu) / layout.packing
    arithmetic = runs * layout.run * sums * WARP * _SCHEDULERS / rate * w.arithmetic
    if layout.by_warps:
        reads = runs * (tiling.worker_rows + tiling.worker_columns) / 16
        multiplies = runs * sums / 4
    else:
        reads = runs * (tiling.worker_rows + tiling.worker_columns)
        multiplies = runs * layout.run * sums * (0.54 if layout.core == Core.HALF2 else 1)
    loads = (
        plan.patch_rounds * layout.points * (1 + 2 * (layout.outputs > 1)) + plan.weight_loads / plan.threads
    )
    issued = multiplies + reads + loads * w.load

    # One block's work, over all its steps.
    patch_bytes = (
        plan.patch_items * layout.points * max(plan.pixel_loads * WIDEST_ACCESS, SECTOR * (not layout.folded))
    )
    fetched = plan.steps * (patch_bytes + plan.weight_loads * WIDEST_ACCESS)
    results = tiling.height * tiling.width * layout.outputs * tiling.columns
    rows = tiling.worker_rows / (8 if layout.by_warps else 1)
    ends = plan.patch_rounds * w.setup + sums * w.finish + rows * w.row
    if layout.core == Core.MMA8 and layout.window.taps == 1:
        ends += sums / rows * _INT8_COLUMN
    read_cycles = 4 if layout.by_warps or plan.workers[1] % 2 else 2
    shared = (plan.steps * warps * reads * read_cycles + fetched / _SHARED_BYTES_A_CYCLE) * w.shared
    moving = fetched / w.l2_bytes + results * layout.result_bytes / w.stored_bytes

    alone = together(arithmetic * w.lone_arithmetic, issued * w.lone_issue)
    waiting = w.latency + fetched / plan.steps / w.l2_bytes
    step = alone + waiting if tiling.stages == 1 else together(alone, waiting / (tiling.stages - 1))
    path = w.start + waiting + alone + (plan.steps - 1) * step + plan.steps * w.step + ends * w.lone_issue

    def wave(count: int) -> float:
        turns = ceil_div(count * warps, _SCHEDULERS)
        busy = turns * plan.steps * arithmetic if layout.by_warps else 0
        issuing = turns * (plan.steps * max(issued, 0 if layout.by_warps else arithmetic) + ends)
        return together(busy, issuing, count * shared, count * moving, path)

    whole, rest = divmod(blocks, resident)
    computing = whole * wave(resident) + (wave(rest) if rest else 0)
    return together(computing, min(traffic(plan)) / memory_of(gpu).bytes_a_cycle)


def _most_resident(plan: Plan) -> int:
    by_registers = _REGISTERS_PER_SM // (round_up(plan.registers, 8) * plan.threads)
    by_shared = memory_of(plan.gpu).shared_bytes // (plan.shared_bytes + 1024 * (plan.gpu.sm >= 80))
    return max(1, min(by_shared, by_registers, _THREADS_PER_SM // plan.threads, 16))
