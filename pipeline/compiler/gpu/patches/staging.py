"""Brings each step's patch and weights into shared memory."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tvm import tirx

from pipeline.compiler.emit import Buffer, Expr, all_of, cast, load, real
from pipeline.compiler.gpu.calls import barrier, below, call, combination, copy, narrowed, split
from pipeline.compiler.gpu.images import Piece, holding
from pipeline.compiler.gpu.patches.block import Block
from pipeline.kernels.winograd import INPUT
from pipeline.rounding import ceil_div

_ASYNCHRONOUS = "jetship_copy_async"


def run_steps(
    block: Block, pieces: list[Piece], weights: Buffer, multiply: Callable[[Expr, Expr], None]
) -> None:
    """Calls `multiply` in a loop, with the step and where its stage starts."""
    code, plan = block.code, block.plan
    steps, ahead = plan.steps, plan.tiling.stages - 1
    loaders = (_FoldedPatch if plan.layout.folded else _Patch)(block, pieces), _Weights(block, weights)

    def stage_of(step: Expr) -> Expr:
        several = ahead and plan.asynchronous
        return code.let("stage", split(code, step, ahead + 1)[1] * plan.stage_elements) if several else 0

    def request(step: Expr) -> None:
        for loader in loaders:
            loader.request(step, stage_of(step))

    def arrive(pending: int) -> None:
        for loader in loaders:
            loader.deposit()
        if plan.gpu.sm >= 80:
            call(code, "jetship_commit")
            call(code, f"jetship_wait<{pending}>")
        barrier(code)

    if ahead and plan.asynchronous:
        with code.loop("step", ahead, "unrolled") as step:
            request(step)
            call(code, "jetship_commit")
        with code.loop("step", steps, "rolled") as step:
            call(code, f"jetship_wait<{ahead - 1}>")
            barrier(code)
            with code.when(step + ahead < steps):
                request(step + ahead)
            call(code, "jetship_commit")
            multiply(step, stage_of(step))
        return
    if ahead:
        request(0)
    with code.loop("step", steps, "rolled") as step:
        if not ahead:
            request(step)
        arrive(0)
        if ahead:
            with code.when(step + 1 < steps):
                request(step + 1)
        multiply(step, 0)
        if steps > 1:
            barrier(code)


class _Loader:
    """Shares `items` lines of `width` accesses out among the threads, in rounds."""

    def __init__(self, block: Block, items: int, width: int) -> None:
        self.block, self.code, self.plan, self.layout = block, block.code, block.plan, block.plan.layout
        self.items, self.per_round = items, block.plan.threads // width
        self.rounds = ceil_div(items, self.per_round)
        self.first, self.access = split(block.code, block.thread, width)
        self.takes_part = below(block.thread, self.per_round * width, block.plan.threads)

    @contextmanager
    def each_round(self) -> Iterator[Expr]:
        code, left_over = self.code, self.items % self.per_round
        with code.loop("round", self.rounds, "unrolled") as number:
            has_item = tirx.any(number < self.rounds - 1, self.first < left_over) if left_over else True
            with code.when(all_of(self.takes_part, has_item)):
                yield number


class _Weights(_Loader):
    def __init__(self, block: Block, weights: Buffer) -> None:
        plan, layout = block.plan, block.plan.layout
        # A line is one term's filters, or a whole run's as fragments.
        self.terms = layout.run if layout.by_warps else 1
        accesses = plan.tiling.columns * self.terms // layout.lanes
        width = math.gcd(accesses, plan.threads)
        super().__init__(block, plan.runs * layout.run // self.terms, width)
        self.weights, self.laps, self.lap = weights, accesses // width, width * layout.lanes
        self.slot = self.code.let("slot", (self.first * accesses + self.access) * layout.lanes)
        self.direct = plan.gpu.sm >= 80 and (plan.asynchronous or plan.tiling.stages == 1)
        if not self.direct:
            self.held = self.code.allocate("held", self.rounds * self.laps * 4, "uint32")

    def request(self, step: Expr, stage: Expr) -> None:
        block, layout = self.block, self.layout
        line = layout.padded_filters * self.terms
        start = (
            (step * self.items + self.first) * line + block.column * self.terms + self.access * layout.lanes
        )
        start = self.code.let("start", start)
        for number, lap, further, register in self._loads():
            column = block.column * self.terms + self.access * layout.lanes + lap * self.lap
            valid = below(column, line, self.plan.column_tiles * self.plan.tiling.columns * self.terms)
            source = self.weights, start, number * (self.per_round * line) + lap * self.lap
            if self.direct:
                copy(
                    self.code,
                    (block.shared, stage + self.slot, further),
                    source,
                    layout.lanes,
                    valid,
                    _ASYNCHRONOUS,
                )
            else:
                copy(self.code, (self.held, register), source, layout.lanes, valid)

    def deposit(self) -> None:
        if not self.direct:
            for _, _, further, register in self._loads():
                copy(self.code, (self.block.shared, self.slot, further), (self.held, register), 4)

    def _loads(self) -> Iterator[tuple[Expr, Expr, Expr, Expr]]:
        line = self.laps * self.lap
        with self.each_round() as number, self.code.loop("lap", self.laps, "unrolled") as lap:
            further = number * (self.per_round * line) + lap * self.lap + self.plan.patch_elements
            yield number, lap, further, (number * self.laps + lap) * 4


class _Patch(_Loader):
    """An item is one pixel, or the neighbours that Winograd's transform takes together."""

    def __init__(self, block: Block, pieces: list[Piece]) -> None:
        super().__init__(block, block.plan.patch_items, block.plan.pixel_loads)
        code, points = self.code, self.layout.points
        self.pieces = pieces
        self.slots, self.pixels = (code.allocate(name, self.rounds, "int32") for name in ("slots", "pixels"))
        self.inside = code.allocate("inside", self.rounds * points, "int32")
        with code.loop("round", self.rounds, "unrolled") as number:
            self._locate(number)
        if not self.plan.asynchronous:
            self.held = self._registers()

    def request(self, step: Expr, stage: Expr) -> None:
        code, layout = self.code, self.layout
        first = step * (self.plan.tiling.chunks * layout.run) + self.access * layout.lanes
        channel, lanes = code.let("channel", first * layout.packing), layout.lanes * layout.packing
        has_channel = below(
            channel, *(n * layout.packing for n in (layout.channels, layout.chunks * layout.run))
        )
        for piece in holding(code, self.pieces, channel):
            with self.each_round() as number, code.loop("point", layout.points, "unrolled") as point:
                source = piece.buffer, piece.index(code, load(self.pixels, number) + point, channel)
                valid = all_of(self._is_inside(number * layout.points + point), has_channel)
                if not self.plan.asynchronous:
                    with code.when(valid):  # What lies outside stays padding through all the steps.
                        copy(code, (self.held, (number * layout.points + point) * 4), source, lanes)
                    continue
                to = self.block.shared, stage + load(self.slots, number)
                if not self._pads_with_zero_point():
                    copy(code, to, source, lanes, valid, _ASYNCHRONOUS)
                    continue
                with code.when(valid):
                    copy(code, to, source, lanes, True, _ASYNCHRONOUS)
                with code.otherwise():
                    copy(code, to, (code.filled("padding", 4, self._padding()), 0), 4)

    def deposit(self) -> None:
        if self.plan.asynchronous:
            return
        code, layout, plan = self.code, self.layout, self.plan
        with self.each_round() as number:
            for point, factors in enumerate(INPUT.get(layout.outputs, [[1]])):
                words = code.allocate("words", 4, self.held.dtype)
                with code.loop("word", 4, "unrolled") as word:
                    held = [
                        load(self.held, (number * layout.points + i) * 4 + word) for i in range(layout.points)
                    ]
                    code.store(words, word, combination(factors, held))
                further = plan.axes[1].slot(0, point) * plan.pixel
                copy(code, (self.block.shared, load(self.slots, number), further), (words, 0), 4)

    def _registers(self) -> Buffer:
        return self.code.filled("held", self.rounds * self.layout.points * 4, self._padding())

    def _pads_with_zero_point(self) -> bool:
        return self.block.zero is not None and any(self.layout.window.pads)

    def _padding(self) -> Expr:
        """One word of it."""
        if self._pads_with_zero_point():
            return cast(self.block.zero & 0xFF, "uint32") * tirx.IntImm("uint32", 0x01010101)
        return real(0) if self.layout.dtype == "float32" else tirx.IntImm("uint32", 0)

    def _is_inside(self, number: Expr) -> Expr:
        return load(self.inside, number) > 0

    def _locate(self, number: Expr) -> None:
        code, block, plan, layout = self.code, self.block, self.plan, self.layout
        (lines, columns), window = plan.axes, layout.window
        item = self.first + number * self.per_round
        line, column = (0, item) if lines.extent == 1 else split(code, item, columns.extent // layout.points)
        slot = column if layout.outputs > 1 else columns.slot(*split(code, column, columns.phases))
        slot = lines.slot(*split(code, line, lines.phases)) * plan.line + slot * plan.pixel
        code.store(self.slots, number, slot + self.access * layout.lanes)

        y = code.let("y", block.y * window.strides[0] + line * lines.step - window.pads[0])
        x = block.x * window.strides[1] + column * (columns.step * layout.outputs) - window.pads[1]
        x = code.let("x", x)
        code.store(self.pixels, number, (block.image * window.size[0] + y) * window.size[1] + x)
        with code.loop("point", layout.points, "unrolled") as point:
            inside = all_of(self._within(0, y), self._within(1, x + point))
            code.store(
                self.inside, number * layout.points + point, 1 if inside is True else cast(inside, "int32")
            )

    def _within(self, axis: int, place: Expr) -> Expr:
        plan, window = self.plan, self.layout.window
        tile = (plan.tiling.height, plan.tiling.width * self.layout.outputs)[axis] * window.strides[axis]
        reach = (plan.tiles[1 + axis] - 1) * tile + (plan.axes[axis].extent - 1) * plan.axes[axis].step
        return all_of(place >= 0 if window.pads[axis] else True, below(place, window.size[axis], reach + 1))


class _FoldedPatch(_Patch):
    """A thread gathers a pixel's channels one by one, and converts them."""

    def request(self, step: Expr, stage: Expr) -> None:
        code, channels, (piece,) = self.code, self.layout.channels, self.pieces
        with self.each_round() as number, code.loop("channel", channels, "unrolled") as channel:
            source = piece.buffer, piece.index(code, load(self.pixels, number), channel)
            copy(code, (self.held, number * channels + channel), source, 1, self._is_inside(number))

    def deposit(self) -> None:
        code, layout = self.code, self.layout
        with self.each_round() as number:
            pixel = code.filled("pixel", layout.folded_pixel, real(0))
            with code.loop("channel", layout.channels, "unrolled") as channel:
                value = cast(load(self.held, number * layout.channels + channel), "float32")
                if self.block.grid:
                    factor, lowest, highest = self.block.grid
                    value = tirx.nearbyint(tirx.Min(tirx.Max(value * factor, lowest), highest))
                code.store(pixel, channel, value)
            stored, count = narrowed(code, pixel, layout.folded_pixel, layout.instruction.operands)
            copy(code, (self.block.shared, load(self.slots, number)), (stored, 0), count)

    def _registers(self) -> Buffer:
        return self.code.allocate("held", self.rounds * self.layout.channels, self.pieces[0].buffer.dtype)
