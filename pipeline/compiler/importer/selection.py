"""TopK and NonMaxSuppression, on one stable sort that needs no library on the device."""

import math
from typing import Any

import numpy as np
from tvm import relax, tirx

from pipeline.compiler.emit import Emitter, integer, load, real
from pipeline.compiler.importer.elementwise import each_element, is_float
from pipeline.compiler.importer.sequential import parameter, true_places
from pipeline.compiler.importer.site import Converter, Expr, Site, contents, long, shape_of, wrapped


def sorted_order(site: Site, keys: Expr, descending: bool) -> Expr:
    """The int32 indices that sort the last axis: a merge sort, with one launch for each doubling."""
    shape = shape_of(keys)
    order = site.compute(shape, lambda at, _: at[-1].astype("int32"), keys)
    for level in range((shape[-1] - 1).bit_length()):
        run = relax.const(np.array([1 << level], "int32"))
        order = site.call(_merge_runs(site, keys, descending), [keys, order, run], shape, "int32")
    return order


def _merge_runs(site: Site, tensor: Expr, descending: bool) -> Emitter:
    """Each element finds its place by a binary search of the run beside its own."""
    length, total, code = shape_of(tensor)[-1], math.prod(shape_of(tensor)), Emitter()
    keys, order = parameter(code, "keys", tensor), code.parameter("order", total, "int32")
    run_length, merged = code.parameter("run_length", 1, "int32"), code.parameter("merged", total, "int32")
    with site.each(code, total) as item:
        row, place, run = item // length * length, item % length, code.let("run", load(run_length, 0))
        start = code.let("start", place & ~(run - 1))
        other = code.let("other", start ^ run)
        mine = code.let("mine", load(order, item))
        bounds = code.allocate("bounds", 2, "int32")
        code.store(bounds, 0, other)
        code.store(bounds, 1, tirx.min(other + run, integer(length)))
        with code.loop("halving", length.bit_length()), code.when(load(bounds, 0) < load(bounds, 1)):
            middle = code.let("middle", (load(bounds, 0) + load(bounds, 1)) >> 1)
            theirs, key = load(keys, row + load(order, row + middle)), load(keys, row + mine)
            high, low = (theirs, key) if descending else (key, theirs)
            # Of equal keys, the earlier run's come first.
            with code.when(tirx.Select(other < start, tirx.Not(_greater(low, high)), _greater(high, low))):
                code.store(bounds, 0, middle + 1)
            with code.otherwise():
                code.store(bounds, 1, middle)
        code.store(merged, row + tirx.min(start, other) + (place - start) + (load(bounds, 0) - other), mine)
    return code


def _greater(a: Expr, b: Expr) -> Expr:
    """NaN counts as the greatest: without a total order, places would collide."""
    return tirx.any(a > b, tirx.all(tirx.isnan(a), tirx.Not(tirx.isnan(b)))) if is_float(a) else a > b


def top_k(site: Site, x: Expr, k: Expr, *, axis: int = -1, largest: int = 1) -> list[Expr]:
    rank = len(shape_of(x))
    axis %= rank
    rows = site.emit(relax.op.permute_dims(x, [*range(axis), *range(axis + 1, rank), axis]))
    order = sorted_order(site, rows, bool(largest))

    def index(at: list[Expr], table: Any) -> Expr:
        return table(*at[:axis], *at[axis + 1 :], at[axis]).astype("int64")

    values = site.compute(
        site.shape, lambda at, data, table: data(*at[:axis], index(at, table), *at[axis + 1 :]), x, order
    )
    return [values, site.compute(site.shape, index, order)]


def non_max_suppression(
    site: Site,
    boxes: Expr,
    scores: Expr,
    most: Expr = None,
    overlap: Expr = None,
    lowest: Expr = None,
    *,
    center_point_box: int = 0,
) -> Expr:
    batches, classes, candidates = shape_of(scores)
    limit = max(min(0 if most is None else contents(most)[0], candidates), 0)
    width = max(limit, 1)
    overlap = relax.const(np.zeros(1, "float32")) if overlap is None else overlap
    lowest = relax.const(np.full(1, -np.inf, "float32")) if lowest is None else lowest
    inputs = [
        _corners(site, boxes, center_point_box),
        scores,
        sorted_order(site, scores, True),
        overlap,
        lowest,
    ]
    picks = site.call(_greedy_picks(site, inputs, limit, width), inputs, [batches * classes * width], "int32")
    places, count = true_places(site, each_element(lambda pick: pick + 1, site, picks))

    def element(at: list[Expr], flat: Any, picked: Any) -> Expr:
        place = wrapped(flat(at[0]), batches * classes * width)
        box = picked(place).astype("int64")
        return tirx.Select(
            at[1] == 0, place // width // classes, tirx.Select(at[1] == 1, place // width % classes, box)
        )

    return site.compute([count, 3], element, places, picks)


def _corners(site: Site, boxes: Expr, from_centre: int) -> Expr:
    """Each box as its two low edges, then its two high ones."""

    def element(at: list[Expr], data: Any) -> Expr:
        first, second = (data(at[0], at[1], at[2] % 2 + long(offset)) for offset in (0, 2))
        if from_centre:
            return tirx.Select(at[2] < 2, first - second / 2, first + second / 2)
        return tirx.Select(at[2] < 2, tirx.min(first, second), tirx.max(first, second))

    return site.compute(shape_of(boxes), element, boxes)


def _greedy_picks(site: Site, inputs: list[Expr], limit: int, width: int) -> Emitter:
    """For each image and class, the boxes that are kept, best first, then -1."""
    (batches, classes, candidates), code = shape_of(inputs[1]), Emitter()
    names = ("corners", "scores", "order", "overlap", "lowest")
    corners, scores, order, overlap, lowest = (
        parameter(code, *pair) for pair in zip(names, inputs, strict=True)
    )
    picks = code.parameter("picks", batches * classes * width, "int32")
    with site.each(code, batches * classes) as row:

        def edges(box: Expr) -> list[Expr]:
            return [load(corners, (row // classes * candidates + box) * 4 + side) for side in range(4)]

        kept, hidden = code.allocate("kept", 1, "int32"), code.allocate("hidden", 1, "int32")
        code.store(kept, 0, 0)
        with code.loop("slot", width) as slot:
            code.store(picks, row * width + slot, -1)
        with code.loop("rank", candidates) as rank, code.when(load(kept, 0) < limit):
            box = code.let("box", load(order, row * candidates + rank))
            with code.when(load(scores, row * candidates + box) > load(lowest, 0)):
                code.store(hidden, 0, 0)
                with code.loop("earlier", code.let("so_far", load(kept, 0))) as earlier:
                    rival = code.let("rival", load(picks, row * width + earlier))
                    with code.when(_overlaps(edges(box), edges(rival), load(overlap, 0))):
                        code.store(hidden, 0, 1)
                with code.when(load(hidden, 0) < 1):
                    code.store(picks, row * width + load(kept, 0), box)
                    code.store(kept, 0, load(kept, 0) + 1)
    return code


def _overlaps(a: list[Expr], b: list[Expr], threshold: Expr) -> Expr:
    spans = [tirx.max(tirx.min(a[i + 2], b[i + 2]) - tirx.max(a[i], b[i]), real(0)) for i in (0, 1)]
    shared = spans[0] * spans[1]
    union = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared
    return tirx.all(shared > real(0), shared / union > threshold)


CONVERTERS: dict[str, Converter] = {"NonMaxSuppression": non_max_suppression, "TopK": top_k}
