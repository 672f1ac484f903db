"""Operators whose elements depend on one another: running totals, scatters and compaction."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from tvm import relax, tirx

from pipeline.compiler.emit import Emitter, integer, load
from pipeline.compiler.importer.elementwise import comparable, each_element, number
from pipeline.compiler.importer.site import Converter, Expr, Site, contents, dtype_of, long, shape_of, wrapped

_SCATTER = {b"add": tirx.Add, b"mul": tirx.Mul, b"max": tirx.Max, b"min": tirx.Min}


def parameter(code: Emitter, name: str, tensor: Expr) -> Any:
    return code.parameter(name, math.prod(shape_of(tensor)), dtype_of(tensor))


def running(
    combine: Callable[[Expr, Expr], Expr],
    first: int,
    site: Site,
    x: Expr,
    axis: Expr,
    *,
    exclusive: int = 0,
    reverse: int = 0,
) -> Expr:
    shape, code = shape_of(x), Emitter()
    along = contents(axis)[0] % len(shape)
    length, stride = shape[along], math.prod(shape[along + 1 :])
    data, result = parameter(code, "data", x), parameter(code, "result", x)
    with site.each(code, math.prod(shape) // length) as line:
        total = code.allocate("total", 1, dtype_of(x))
        code.store(total, 0, number(first, x))
        with code.loop("step", length) as step:
            index = (
                line // stride * length + (length - 1 - step if reverse else step)
            ) * stride + line % stride
            if exclusive:
                code.store(result, index, load(total, 0))
            code.store(total, 0, combine(load(total, 0), load(data, index)))
            if not exclusive:
                code.store(result, index, load(total, 0))
    return site.call(code, [x], shape, dtype_of(x))


def scatter_nd(site: Site, x: Expr, indices: Expr, updates: Expr, *, reduction: bytes = b"none") -> Expr:
    if dtype_of(x) == "bool":
        as_bytes = scatter_nd(
            site, site.cast(x, "uint8"), indices, site.cast(updates, "uint8"), reduction=reduction
        )
        return site.cast(as_bytes, "bool")
    shape, code = shape_of(x), Emitter()
    *picks, depth = shape_of(indices)
    count, width = math.prod(picks), math.prod(shape[depth:])
    data, places = parameter(code, "data", x), parameter(code, "places", indices)
    changes, result = parameter(code, "changes", updates), parameter(code, "result", x)

    def update(pick: Expr, column: Expr) -> None:
        row = long(0)
        for axis in range(depth):
            row = row * shape[axis] + wrapped(load(places, pick * depth + axis), shape[axis])
        index, change = (
            code.let("index", row.astype("int32") * width + column),
            load(changes, pick * width + column),
        )
        code.store(
            result,
            index,
            _SCATTER[reduction](load(result, index), change) if reduction in _SCATTER else change,
        )

    with site.each(code, math.prod(shape)) as index:
        code.store(result, index, load(data, index))
    if reduction in _SCATTER:  # Several updates may meet in one place.
        with site.each(code, width) as column, code.loop("pick", count) as pick:
            update(pick, column)
    else:
        with site.each(code, count * width) as item:
            update(item // width, item % width)
    return site.call(code, [x, indices, updates], shape, dtype_of(x))


def true_places(site: Site, flags: Expr) -> tuple[Expr, Expr]:
    """The flat indices where the int32 `flags` are not 0, padded, and how many there are."""
    code, length = Emitter(), math.prod(shape_of(flags))
    source, places = parameter(code, "flags", flags), code.parameter("places", length + 1, "int32")
    with site.each(code, 1):
        found = code.allocate("found", 1, "int32")
        code.store(found, 0, 0)
        with code.loop("index", length) as index, code.when(load(source, index) != integer(0)):
            code.store(places, load(found, 0), index)
            code.store(found, 0, load(found, 0) + 1)
        code.store(places, length, load(found, 0))
    padded = site.call(code, [flags], [length + 1], "int32")
    total = site.compute([1], lambda _, table: table(long(length)).astype("int64"), padded)
    count = tirx.Var(f"count{len(site.origins)}", "int64")
    on_the_host = relax.call_pure_packed("vm.builtin.tensor_to_shape", total, ty_args=relax.ShapeType(ndim=1))
    site.builder.match_cast(on_the_host, relax.ShapeType([count]))
    return padded, count


def non_zero(site: Site, x: Expr) -> Expr:
    shape, x = shape_of(x) or [1], comparable(site, x)
    flags = each_element(
        lambda value: tirx.Select(value == number(0, value), integer(0), integer(1)), site, x
    )
    places, count = true_places(site, flags)

    def element(at: list[Expr], flat: Any) -> Expr:
        result = long(0)
        for axis, size in enumerate(shape):
            coordinate = flat(at[1]).astype("int64") // math.prod(shape[axis + 1 :]) % size
            result = tirx.Select(at[0] == axis, coordinate, result)
        return result

    return site.compute([len(shape), count], element, places)


CONVERTERS: dict[str, Converter] = {
    "CumProd": partial(running, tirx.Mul, 1),
    "CumSum": partial(running, tirx.Add, 0),
    "NonZero": non_zero,
    "ScatterND": scatter_nd,
}
