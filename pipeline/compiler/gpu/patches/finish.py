"""From the workers' sums to the output."""

from collections.abc import Sequence
from functools import partial

from pipeline.compiler.emit import Buffer, Expr, all_of, cast, load
from pipeline.compiler.gpu.calls import barrier, below, combination, copy, split
from pipeline.compiler.gpu.output import Output, Place
from pipeline.compiler.gpu.patches.block import Block
from pipeline.compiler.gpu.patches.threads import FmaWorker
from pipeline.compiler.gpu.patches.warps import MmaWorker
from pipeline.compiler.gpu.requantize import Linear
from pipeline.kernels.gpu.patches.plan import SUMS_PADDING
from pipeline.kernels.winograd import OUTPUT
from pipeline.rounding import ceil_div


def store_sums(block: Block, worker: FmaWorker | MmaWorker, weights: Buffer, output: Output) -> None:
    """Straight from registers."""
    code, filters, lanes = block.code, block.plan.layout.filters, output.lanes
    rows = [block.position(worker.row(i)) for i in range(worker.height)]
    with (
        code.loop("group", worker.groups, "unrolled") as group,
        code.loop("part", worker.group // lanes, "unrolled") as part,
    ):
        column = code.let("column", block.column + worker.column(group) + part * lanes)
        has_column = block.has_column(column, filters)
        by_column = output.fetch_by_column(column, has_column)
        totals = None
        if block.zero is not None:
            totals = code.allocate("totals", lanes, "int32")
            copy(code, (totals, 0), (weights, column, block.plan.layout.weight_elements), lanes, has_column)
        places = [
            Place(column, row * filters + column, all_of(exists, has_column), row) for row, exists in rows
        ]
        held = [output.fetch(place, by_column) for place in places]
        for i, place in enumerate(places):
            output.store(place, partial(_total, worker, output, totals, (i, group, part * lanes)), held[i])


def _total(
    worker: FmaWorker | MmaWorker, output: Output, totals: Buffer, first: tuple[int, Expr, Expr], lane: Expr
) -> Expr:
    i, group, member = first
    total = worker.total(i, group, member + lane)
    if totals is None:
        return total
    excess = worker.block.zero * load(totals, lane)
    if output.is_int8:  # Its steps are far wider than what taking the difference in fp32 loses.
        return Linear.of(cast(total, "float32"), cast(-excess, "float32"))
    return cast(total - excess, "float32")


def store_transformed(block: Block, worker: FmaWorker, output: Output) -> None:
    """The sums of Winograd's points meet in shared memory, and any thread then makes outputs of them."""
    code, plan, layout, lanes = block.code, block.plan, block.plan.layout, output.lanes
    down, stride = plan.workers[0], plan.tiling.columns + SUMS_PADDING
    shared = code.view("sums", block.shared, plan.shared_bytes // 4, "float32")
    point_elements = plan.rows_at_once * down * stride
    for first in range(0, worker.height, plan.rows_at_once):
        count = min(plan.rows_at_once, worker.height - first)
        barrier(code)
        with code.loop("i", count, "unrolled") as i, code.loop("group", worker.groups, "unrolled") as group:
            to = worker.point * point_elements + worker.row(i) * stride + worker.column(group)
            held = ((first + i) * worker.groups + group) * worker.group
            copy(code, (shared, to), (worker.sums, held), worker.group)
        barrier(code)
        items = count * down * plan.tiling.columns // lanes
        rounds = ceil_div(items, plan.threads)
        with code.loop("round", rounds, "rolled") as number:
            item = code.let("item", number * plan.threads + block.thread)
            with code.when(below(item, items, rounds * plan.threads)):
                row, access = split(code, item, plan.tiling.columns // lanes)
                points = [code.allocate("point", lanes, "float32") for _ in range(layout.points)]
                for point, sums in enumerate(points):
                    copy(
                        code,
                        (sums, 0),
                        (shared, point * point_elements + row * stride + access * lanes),
                        lanes,
                    )
                _store_neighbours(block, output, points, first * down + row, block.column + access * lanes)


def _store_neighbours(block: Block, output: Output, points: list[Buffer], row: Expr, column: Expr) -> None:
    layout = block.plan.layout
    has_column = block.has_column(column, layout.filters)
    by_column = output.fetch_by_column(column, has_column)
    rows = [block.position(row, neighbour) for neighbour in range(layout.outputs)]
    places = [
        Place(column, at * layout.filters + column, all_of(exists, has_column), at) for at, exists in rows
    ]
    held = [output.fetch(place, by_column) for place in places]
    for place, operands, factors in zip(places, held, OUTPUT[layout.outputs], strict=True):
        output.store(place, partial(_transformed, factors, points), operands)


def _transformed(factors: Sequence[int], points: list[Buffer], lane: Expr) -> Expr:
    return combination(factors, [load(sums, lane) for sums in points])
