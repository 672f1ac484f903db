"""Finishes and stores a few neighbouring results."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from tvm import tirx

from pipeline.compiler.emit import Buffer, Emitter, Expr, load
from pipeline.compiler.epilogue import EXACT, Finisher, Functions, declare_epilogue
from pipeline.compiler.gpu.calls import copy, narrowed, widened
from pipeline.compiler.gpu.requantize import Linear, requantized
from pipeline.kernels.workloads import Workload

_QUICK = {name: partial(tirx.call_extern, "float32", f"jetship_quick_{name}") for name in ("exp", "inverse")}


def functions_for(dtype: str) -> Functions:
    """For a result of this type. The quick ones lose far less than fp16 or int8 do."""
    return EXACT if dtype == "float32" else {**EXACT, **_QUICK}


@dataclass(frozen=True)
class Place:
    """Where the first of a few neighbouring results belongs."""

    column: Expr
    element: Expr
    valid: Expr = True
    row: Expr = None  # For operands that are parts.


@dataclass(frozen=True)
class Output:
    code: Emitter
    finisher: Finisher
    buffer: Buffer
    lanes: int

    def fetch_by_column(self, column: Expr, valid: Expr) -> dict[int, Buffer]:
        """Load those of the epilogue's operands that are the same for every row."""
        held = {}
        for number, operand in enumerate(self.finisher.epilogue.operands):
            buffer = self.finisher.buffers[number]
            if operand.per == "tensor":
                held[number] = self.code.filled("operand", self.lanes, load(buffer, 0))
            elif operand.per == "column":
                held[number] = self._load(buffer, column, valid)
        return held

    def fetch(self, place: Place, by_column: Mapping[int, Buffer] | None = None) -> list[Buffer]:
        """Load the epilogue's operands. Doing so early hides their latency."""
        held = dict(self.fetch_by_column(place.column, place.valid) if by_column is None else by_column)
        for number, operand in enumerate(self.finisher.epilogue.operands):
            if number not in held:
                part = operand.part
                index = place.row * part.total + place.column + part.start if part else place.element
                held[number] = self._load(self.finisher.buffers[number], index, place.valid)
        return [held[number] for number in sorted(held)]

    def store(
        self, place: Place, value: Callable[[Expr], Expr], held: Sequence[Buffer] | None = None
    ) -> None:
        """`value` gives the fp32 result of a lane. For an int8 output it may be a Linear."""
        code = self.code
        fetched = zip(
            self.finisher.epilogue.operands, self.fetch(place) if held is None else held, strict=True
        )
        operands = [widened(code, x) if operand.per == "element" else x for operand, x in fetched]
        results = code.allocate("results", self.lanes, "float32")
        with code.loop("lane", self.lanes, "unrolled") as lane:
            code.store(results, lane, self._finished(value(lane), [load(x, lane) for x in operands]))
        stored, count = narrowed(code, results, self.lanes, str(self.buffer.dtype))
        with code.when(place.valid):
            copy(code, (self.buffer, place.element), (stored, 0), count)

    @property
    def is_int8(self) -> bool:
        return str(self.buffer.dtype) == "int8"

    def _finished(self, value: Expr, operands: list[Expr]) -> Expr:
        if not self.is_int8:
            return self.finisher.combine(self.code, value, operands)
        result = value if isinstance(value, Linear) else Linear.of(self.code.let("value", value))
        return requantized(self.code, self.finisher, result, operands)

    def _load(self, buffer: Buffer, index: Expr, valid: Expr) -> Buffer:
        held = self.code.allocate("operand", self.lanes, buffer.dtype)
        copy(self.code, (held, 0), (buffer, index), self.lanes, valid)
        return held


def declare_output(code: Emitter, workload: Workload, columns: int, elements: int, lanes: int) -> Output:
    functions = functions_for(workload.output.dtype)
    finisher = declare_epilogue(code, workload.epilogue, columns, elements, functions)
    return Output(code, finisher, code.parameter("output", elements, workload.output.dtype), lanes)
