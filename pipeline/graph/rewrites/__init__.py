"""Operators written in terms of simpler ones, so that one definition serves every device."""

from pipeline.graph.builder import Rewrite
from pipeline.graph.rewrites import (
    arithmetic,
    control,
    indexing,
    quantized,
    recurrent,
    resize,
    sampling,
    shapes,
    windows,
)

REWRITES: dict[str, Rewrite] = {
    op_type: rewrite
    for module in (arithmetic, control, indexing, quantized, recurrent, resize, sampling, shapes, windows)
    for op_type, rewrite in module.REWRITES.items()
}
