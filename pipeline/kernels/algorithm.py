"""One way to compute a kind of workload on one kind of device."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from pipeline.hardware import Platform
from pipeline.kernels.protocol import Knobs
from pipeline.kernels.workloads import (
    Attention,
    BatchMatMul,
    Conv,
    Depthwise,
    Operand,
    Pool,
    Windowed,
    Workload,
)

Array = NDArray[Any]

_FLOATS = ("float16", "float32")
_FLOATS_AND_BYTES = (*_FLOATS, "int8")


@dataclass(frozen=True)
class Algorithm:
    name: str  # Tuning records hold it, so it never changes.
    kind: type
    applies: Callable[[Any, Platform], bool]
    # Every valid setting of its knobs, the most promising first. The first that fits the device is
    # the default, and tuning searches them all.
    candidates: Callable[[Any, Platform], list[Knobs]]
    # "module:function" in the compiler. From the workload, the platform and the knobs, it makes a
    # PrimFunc that takes flat buffers: the inputs, the epilogue's operands, the output.
    emitter: str
    pack: Callable[[Any, Array], Array] | None = None  # The second input, as the emitter reads it.
    suits: Callable[[Any, Platform], bool] = lambda *_: True  # If not, only tuning can choose it.
    # Its time, roughly, in a unit that its rivals share. It decides where sizes must share packed weights.
    cost: Callable[[Any, Platform], float] | None = None


def floats_as_stored(workload: Workload, platform: Platform) -> bool:
    """Whether it sums in fp32, and has only the types and views that every emitter follows."""
    read = _FLOATS_AND_BYTES if isinstance(workload, Depthwise | Pool) else _FLOATS
    written = _FLOATS_AND_BYTES if isinstance(workload, Windowed) else _FLOATS
    known = all(x.dtype in read for x in workload.inputs) and workload.output.dtype in written
    return workload.accumulator == "float32" and known and _as_stored(workload)


def integers_as_stored(conv: Conv, platform: Platform) -> bool:
    return conv.is_integer and _as_stored(conv)


def _as_stored(workload: Workload) -> bool:
    operands = (*workload.inputs, workload.output)
    if any(x.part for x in operands) or any(x.part for x in workload.epilogue.operands):
        return False
    if isinstance(workload, Conv) and workload.quantizes:
        return False
    if isinstance(workload, Conv) and workload.channels_first_input:
        operands = operands[1:]
    return isinstance(workload, BatchMatMul | Attention) or all(operand.view is None for operand in operands)


def whole(workload: Workload) -> Workload:
    """A convolution as it would be if its image were first copied into one tensor, in its final form."""
    if not isinstance(workload, Conv):
        return workload
    image, weights, *_ = workload.inputs
    operands = tuple(replace(operand, part=None) for operand in workload.epilogue.operands)
    inputs = Operand(weights.dtype, image.view), *workload.factors[: 1 + workload.is_integer]
    epilogue = replace(workload.epilogue, operands=operands)
    return replace(workload, inputs=inputs, epilogue=epilogue, quantizes=False)


def in_words(conv: Conv, weights: Array, terms: int) -> Array:
    """int8 weights with every `terms` neighbouring channels as one integer: [filters, words, kh, kw]."""
    by_tap = weights.reshape(conv.filters, -1, *conv.window.kernel).transpose(0, 2, 3, 1)
    padded = np.pad(by_tap, [(0, 0)] * 3 + [(0, -by_tap.shape[3] % terms)])
    return np.ascontiguousarray(padded).view(f"<i{terms}").transpose(0, 3, 1, 2)


def filter_totals(conv: Conv, weights: Array) -> Array:
    """Times the zero point, these are what a kernel that multiplies the pixels as stored has too much."""
    return np.asarray(weights.reshape(conv.filters, -1).sum(axis=1, dtype=np.int32))


def filter_matrices(conv: Conv, weights: Array) -> Array:
    """[groups, kh * kw * channels / groups, filters / groups]"""
    grouped = weights.reshape(conv.groups, conv.filters // conv.groups, -1, conv.window.taps)
    return grouped.transpose(0, 3, 2, 1).reshape(conv.groups, -1, conv.filters // conv.groups)


def pad_filters(matrices: Array, multiple: int) -> Array:
    return np.ascontiguousarray(np.pad(matrices, ((0, 0), (0, 0), (0, -matrices.shape[2] % multiple))))


def channels_last(depthwise: Workload, weights: Array) -> Array:
    """[kh, kw, channels]"""
    return weights[:, 0].transpose(1, 2, 0)
