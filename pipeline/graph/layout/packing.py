"""The order in which each back end wants a convolution's weights."""

import numpy as np
from msgspec.structs import replace

from pipeline.compiler.workloads import Conv
from pipeline.graph.layout.values import Array
from pipeline.hardware import Platform

GPU_FILTER_MULTIPLE = 8
# Filters in one panel of CPU weights: a cache line, and a whole number of vectors on every CPU.
PANEL = 16


def with_packing(conv: Conv, platform: Platform) -> Conv:
    """Names the layout that suits this convolution."""
    return conv if platform.gpu else replace(conv, packing="panels")


def pack(conv: Conv, weights: Array) -> Array:
    """Packs ONNX's [filters, channels / groups, kh, kw] as `conv.packing` says.

    "panels" is [groups, filters / groups / PANEL, kh * kw * channels / groups, PANEL].
    """
    grouped = weights.reshape(conv.groups, conv.filters // conv.groups, -1, conv.window.taps)
    matrices = grouped.transpose(0, 3, 2, 1).reshape(conv.groups, -1, conv.filters // conv.groups)
    if not conv.packing:
        return _pad_filters(matrices, GPU_FILTER_MULTIPLE)
    return _panels(matrices)


def _pad_filters(matrices: Array, multiple: int) -> Array:
    return np.ascontiguousarray(np.pad(matrices, ((0, 0), (0, 0), (0, -matrices.shape[2] % multiple))))


def _panels(matrices: Array) -> Array:
    count, depth, _ = matrices.shape
    split = _pad_filters(matrices, PANEL).reshape(count, depth, -1, PANEL)
    return np.ascontiguousarray(split.transpose(0, 2, 1, 3))
