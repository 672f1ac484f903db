"""Convolutions that bring a patch of the image into shared memory once, and read it there for every tap."""

from functools import cache

import numpy as np

from pipeline.hardware import Gpu, Platform
from pipeline.kernels.algorithm import Algorithm, Array, filter_totals, in_words
from pipeline.kernels.gpu.access import WIDEST_ACCESS, reads_in_place, size_of
from pipeline.kernels.gpu.instructions import INSTRUCTIONS, Core, int8_core, sums_in_half
from pipeline.kernels.gpu.patches.cost import cycles
from pipeline.kernels.gpu.patches.layout import FEW_CHANNELS, WORD, Layout
from pipeline.kernels.gpu.patches.plan import Plan, Tiling, possible_plans
from pipeline.kernels.protocol import Knobs
from pipeline.kernels.workloads import Conv, Window

_WIDEST_WINDOW = 11  # A row of it is unrolled.
_LEAST_POSITIONS = 32
_LEAST_OUTPUTS_PER_SM = 2048  # With fewer, only split-K keeps a GPU busy.
_LEAST_WINOGRAD_CHANNELS = 64


def layout_of(conv: Conv, core: Core, outputs: int) -> Layout:
    window, lanes = conv.window, WIDEST_ACCESS // size_of(conv.inputs[1].dtype)
    line = Window(1, (1, window.pixels)) if window.pointwise else window
    folded = conv.channels_first_input or conv.channels % lanes > 0
    return Layout(
        line, conv.channels // (WORD if conv.is_integer else 1), conv.filters, core, folded, outputs
    )


def _pack(conv: Conv, layout: Layout, weights: Array) -> Array:
    """An integer one's are followed by each filter's total."""
    if not conv.is_integer:
        return layout.pack(weights)
    return np.concatenate([layout.pack(in_words(conv, weights, WORD)).ravel(), filter_totals(conv, weights)])


def _core_for(conv: Conv, gpu: Gpu) -> Core | None:
    if conv.is_integer:
        return int8_core(gpu)
    if conv.inputs[1].dtype == "float32":
        return Core.TF32 if conv.tf32 and INSTRUCTIONS[Core.TF32].rate(gpu) else Core.FMA
    if INSTRUCTIONS[Core.MMA].rate(gpu):
        return Core.MMA
    return Core.HALF2 if sums_in_half(gpu) else None


@cache
def _ranked(layout: Layout, gpu: Gpu) -> list[Tiling]:
    return [plan.tiling for plan in sorted(possible_plans(layout, gpu), key=cycles)]


def _algorithm(name: str, core: Core, outputs: int = 1) -> Algorithm:
    def applies(conv: Conv, platform: Platform) -> bool:
        assert platform.gpu is not None
        if conv.groups > 1 or not reads_in_place(conv, platform) or _core_for(conv, platform.gpu) != core:
            return False
        layout, window = layout_of(conv, core, outputs), conv.window
        row = window.kernel[1], window.strides[1], window.dilations[1]
        if outputs > 1 and (layout.folded or row != (3, 1, 1)):
            return False
        if conv.quantizes and not layout.folded:
            return False
        if layout.folded and (conv.is_integer or conv.channels > FEW_CHANNELS or window.dilations[1] > 1):
            return False
        return window.kernel[1] <= _WIDEST_WINDOW and any(possible_plans(layout, platform.gpu))

    def suits(conv: Conv, platform: Platform) -> bool:
        assert platform.gpu is not None
        positions = conv.window.positions
        return (
            positions >= _LEAST_POSITIONS
            and positions * conv.filters >= _LEAST_OUTPUTS_PER_SM * platform.gpu.multiprocessors
            and (outputs == 1 or min(conv.channels, conv.filters) >= _LEAST_WINOGRAD_CHANNELS)
        )

    def candidates(conv: Conv, platform: Platform) -> list[Knobs]:
        return [tiling._asdict() for tiling in _ranked(layout_of(conv, core, outputs), platform.gpu)]

    def cost(conv: Conv, platform: Platform) -> float:
        assert platform.gpu is not None
        layout = layout_of(conv, core, outputs)
        return cycles(Plan(layout, _ranked(layout, platform.gpu)[0], platform.gpu))

    return Algorithm(
        name,
        Conv,
        applies,
        candidates,
        f"pipeline.compiler.gpu.patches:{name.replace('-', '_')}",
        lambda conv, weights: _pack(conv, layout_of(conv, core, outputs), weights),
        suits,
        cost,
    )


# Each one's instruction, and the outputs of its Winograd transform. F(4, 3) would lose too much in fp16.
FORMS = {
    "patch-mma": (Core.MMA, 1),
    "patch-tf32": (Core.TF32, 1),
    "winograd-half2": (Core.HALF2, 2),
    "patch-half2": (Core.HALF2, 1),
    "winograd-fma": (Core.FMA, 4),
    "patch-fma": (Core.FMA, 1),
    "patch-mma8": (Core.MMA8, 1),
    "patch-wmma8": (Core.TENSOR8, 1),
    "patch-dp4a": (Core.DP4A, 1),
}
ALGORITHMS = tuple(_algorithm(name, *form) for name, form in FORMS.items())
