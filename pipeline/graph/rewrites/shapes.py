"""Operators that rearrange elements, or depend on a shape alone."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from pipeline.graph.builder import Builder, Rewrite
from pipeline.graph.values import (
    FIX_SIZE,
    UnsupportedError,
    Value,
    dtype,
    integers,
    known,
    rank,
    shape,
    sizes,
)


def identity(g: Builder, x: Any) -> Any:
    return x


def dropout(
    g: Builder,
    x: Value,
    ratio: Value | None = None,
    training: Value | None = None,
    *,
    seed: int = 0,
    wanted: Sequence[bool],
) -> list[Value]:
    if training is not None and known(training, "training_mode") and (ratio is None or known(ratio, "ratio")):
        raise UnsupportedError("it is in training mode", "Call model.eval() before you export the model.")
    return [x, g.constant(np.ones(shape(x), bool))] if len(wanted) > 1 else [x]


def shape_of(g: Builder, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    if -1 in sizes(x)[start:end]:
        shape(x)
    return g.constant(np.array(sizes(x)[start:end], np.int64))


def size_of(g: Builder, x: Value) -> Value:
    return g.constant(np.int64(math.prod(shape(x))))


def reshaped(g: Builder, x: Value, target: list[int]) -> Value:
    """`target` is explicit, but for one -1."""
    if target.count(-1) > 1:
        raise UnsupportedError("several of its axes depend on the data", FIX_SIZE)
    if -1 not in sizes(x):
        target = list(np.broadcast_to(np.False_, sizes(x)).reshape(target).shape)
    elif -1 not in target:
        shape(x)
    if 0 in target:
        return g.constant(np.zeros([max(size, 0) for size in target]), x)
    if (producer := x.producer()) is not None and producer.op_type == "Reshape":
        x = producer.inputs[0] or x
    return x if target == sizes(x) else g.keep("Reshape", [x, target], {})[0]


def reshape(g: Builder, x: Value, target: Value, *, allowzero: int = 0) -> Value:
    given = integers(target, "shape")
    return reshaped(
        g, x, [sizes(x)[i] if size == 0 and not allowzero else size for i, size in enumerate(given)]
    )


def flatten(g: Builder, x: Value, *, axis: int = 1) -> Value:
    return reshaped(
        g, x, [-1 if -1 in part else math.prod(part) for part in (sizes(x)[:axis], sizes(x)[axis:])]
    )


def squeeze(g: Builder, x: Value, axes: Value | None = None) -> Value:
    if axes is None:
        return reshaped(g, x, [size for size in shape(x) if size != 1])
    dropped = {axis % rank(x) for axis in integers(axes, "axes")}
    return reshaped(g, x, [size for axis, size in enumerate(sizes(x)) if axis not in dropped])


def unsqueeze(g: Builder, x: Value, axes: Value) -> Value:
    target, added = sizes(x), integers(axes, "axes")
    for axis in sorted(axis % (rank(x) + len(added)) for axis in added):
        target.insert(axis, 1)
    return reshaped(g, x, target)


def transpose(g: Builder, x: Value, *, perm: Sequence[int] | None = None) -> Value:
    order = list(range(rank(x)))[::-1] if perm is None else list(perm)
    return x if order == sorted(order) else g.keep("Transpose", [x], {"perm": order})[0]


def expand(g: Builder, x: Value, target: Value) -> Value | None:
    full = np.broadcast_shapes(tuple(shape(x)), tuple(integers(target, "shape")))
    return reshaped(g, x, list(full)) if math.prod(full) == math.prod(shape(x)) else None


def concat(g: Builder, *parts: Value, axis: int) -> Value:
    filled = [part for part in parts if 0 not in sizes(part)] or [parts[0]]
    return filled[0] if len(filled) == 1 else g.keep("Concat", filled, {"axis": axis % rank(filled[0])})[0]


def slice_(
    g: Builder, x: Value, starts: Value, ends: Value, axes: Value | None = None, steps: Value | None = None
) -> Value:
    """Leaves each start in range, and each end where Python's `range` would stop, but for -1."""
    first, last = integers(starts, "starts"), integers(ends, "ends")
    chosen = range(len(first)) if axes is None else integers(axes, "axes")
    strides = [1] * len(first) if steps is None else integers(steps, "steps")
    cuts = []
    for axis, start, end, step in zip(chosen, first, last, strides, strict=True):
        size = sizes(x)[axis]
        if size < 0 and (start, step) == (0, 1) and end >= 2**31 - 1:
            continue
        size = shape(x)[axis] if size < 0 else size
        taken = range(size)[max(start, -size) : end : step]
        if taken != range(size):
            cuts.append((taken.start, taken.stop if taken.stop >= 0 else -size - 1, axis % rank(x), step))
    return g.keep("Slice", [x, *zip(*cuts, strict=True)], {})[0] if cuts else x


def split(
    g: Builder,
    x: Value,
    lengths: Value | None = None,
    *,
    axis: int = 0,
    num_outputs: int = 0,
    wanted: Sequence[bool],
) -> list[Value]:
    if lengths is None:
        count = num_outputs or len(wanted)
        parts = [math.ceil((sizes(x) if sizes(x)[axis] >= 0 else shape(x))[axis] / count)] * count
    else:
        parts = integers(lengths, "split")
    ends = np.cumsum(parts).tolist()
    return [g.Slice(x, [end - part], [end], [axis]) for part, end in zip(parts, ends, strict=True)]


def pad(
    g: Builder,
    x: Value,
    pads: Value,
    fill: Value | None = None,
    axes: Value | None = None,
    *,
    mode: Any = "constant",
) -> Value:
    given = integers(pads, "pads")
    chosen = range(rank(x)) if axes is None else integers(axes, "axes")
    margins = [0] * 2 * rank(x)
    for index, axis in enumerate(chosen):
        before, after = given[index], given[index + len(chosen)]
        size = shape(x)[axis]
        x = g.Slice(x, [max(-before, 0)], [max(size + min(after, 0), 0)], [axis])
        # A crop that goes past the data eats into the other side's margin.
        widths = max(before + min(size + after, 0), 0), max(after + min(size + before, 0), 0)
        if mode == "constant":
            margins[axis % rank(x) :: rank(x)] = widths
        elif any(widths):
            x = g.Gather(x, np.pad(np.arange(shape(x)[axis]), widths, mode), axis=axis)
    if not any(margins):
        return x
    fill = g.constant(0, x) if fill is None or 0 in sizes(fill) else g.Reshape(fill, [])
    return g.keep("Pad", [x, margins, fill], {})[0]


def cast(g: Builder, x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    return x if x.dtype == to else g.keep("Cast", [x], {"to": to})[0]


def cast_like(g: Builder, x: Value, like: Value, **options: Any) -> Value:
    return g.Cast(x, to=int(like.dtype or 0), **options)


def eye_like(g: Builder, x: Value, *, k: int = 0, **options: int) -> Value:
    rows, columns = shape(x)
    kind = ir.DataType(options["dtype"]).numpy() if "dtype" in options else dtype(x)
    return g.constant(np.eye(rows, columns, k, kind))


def needs_constants(*roles: str) -> Rewrite:
    """For an operator that is only supported where it can be folded."""

    def refuse(g: Builder, *inputs: Value, **attributes: Any) -> None:
        for value, role in zip(inputs, roles, strict=False):
            known(value, role)

    return refuse


REWRITES: dict[str, Rewrite] = {
    "Cast": cast,
    "CastLike": cast_like,
    "Concat": concat,
    "ConstantOfShape": needs_constants("shape"),
    "Dropout": dropout,
    "Expand": expand,
    "EyeLike": eye_like,
    "Flatten": flatten,
    "Identity": identity,
    "Pad": pad,
    "Range": needs_constants("start", "limit", "delta"),
    "Reshape": reshape,
    "Shape": shape_of,
    "Size": size_of,
    "Slice": slice_,
    "Split": split,
    "Squeeze": squeeze,
    "Transpose": transpose,
    "Unsqueeze": unsqueeze,
    **dict.fromkeys(("BlackmanWindow", "HammingWindow", "HannWindow"), needs_constants("size")),
}
