"""Emits the convolutions of kernels/gpu/patches."""

from functools import partial
from typing import Any

from pipeline.compiler.emit import Emitter, cast, load
from pipeline.compiler.gpu.images import declare_inputs
from pipeline.compiler.gpu.output import declare_output
from pipeline.compiler.gpu.patches.block import Block
from pipeline.compiler.gpu.patches.finish import store_sums, store_transformed
from pipeline.compiler.gpu.patches.staging import run_steps
from pipeline.compiler.gpu.patches.threads import Dp4aWorker, FmaWorker, Half2Worker
from pipeline.compiler.gpu.patches.warps import MmaWorker, WmmaWorker
from pipeline.hardware import Platform
from pipeline.kernels.gpu.access import common_lanes
from pipeline.kernels.gpu.instructions import Core
from pipeline.kernels.gpu.patches import FORMS, layout_of
from pipeline.kernels.gpu.patches.plan import Plan, Tiling
from pipeline.kernels.protocol import Knobs
from pipeline.kernels.workloads import Conv

_WORKERS: dict[Core, type[FmaWorker | MmaWorker]] = {
    Core.FMA: FmaWorker,
    Core.HALF2: Half2Worker,
    Core.MMA: MmaWorker,
    Core.TF32: MmaWorker,
    Core.DP4A: Dp4aWorker,
    Core.TENSOR8: WmmaWorker,
    Core.MMA8: MmaWorker,
}


def _build(algorithm: str, conv: Conv, platform: Platform, knobs: Knobs) -> Any:
    assert platform.gpu is not None
    layout, code = layout_of(conv, *FORMS[algorithm]), Emitter()
    plan = Plan(layout, Tiling(**knobs), platform.gpu)
    pieces, (weights, *third) = declare_inputs(
        code, conv, layout.weight_elements + conv.filters * conv.is_integer
    )
    lanes = common_lanes(layout.span // 4 if layout.by_warps else layout.lanes, conv.filters)
    output = declare_output(code, conv, conv.filters, conv.window.positions * conv.filters, lanes)
    with (
        code.threads("blockIdx.x", plan.blocks) as number,
        code.threads("threadIdx.x", plan.threads) as thread,
    ):
        block = Block(code, plan, number, thread)
        if conv.is_integer:
            block.zero = code.let("zero_point", cast(load(third[0], 0), "int32"))
        if conv.quantizes:
            block.grid = tuple(code.let("grid", load(third[0], number)) for number in range(3))
        worker = _WORKERS[layout.core](block)
        run_steps(block, pieces, weights, worker.multiply)
        worker.conclude()
        if layout.outputs == 1:
            store_sums(block, worker, weights, output)
        else:
            assert isinstance(worker, FmaWorker)
            store_transformed(block, worker, output)
    return code.finish()


patch_mma = partial(_build, "patch-mma")
patch_tf32 = partial(_build, "patch-tf32")
patch_half2 = partial(_build, "patch-half2")
patch_fma = partial(_build, "patch-fma")
patch_dp4a = partial(_build, "patch-dp4a")
patch_wmma8 = partial(_build, "patch-wmma8")
patch_mma8 = partial(_build, "patch-mma8")
winograd_half2 = partial(_build, "winograd-half2")
winograd_fma = partial(_build, "winograd-fma")
