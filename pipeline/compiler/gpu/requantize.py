"""An epilogue whose result is int8, in few instructions: its scales and offsets are merged."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce

from tvm import tirx

from pipeline.compiler.emit import Emitter, Expr, cast, real
from pipeline.compiler.epilogue import Finisher
from pipeline.kernels.workloads import Epilogue, Step

_MOST_TERMS = 4
_extern = partial(tirx.call_extern, "float32")


@dataclass(frozen=True)
class Linear:
    """offset + the sum of factor * term. Only the terms differ down a column, so the rest is made once."""

    terms: tuple[tuple[Expr, Expr], ...] = ()
    offset: Expr = None

    @classmethod
    def of(cls, term: Expr, offset: Expr = None) -> "Linear":
        return cls(((real(1), term),), offset)

    def plus(self, other: "Linear") -> "Linear":
        offsets = [each.offset for each in (self, other) if each.offset is not None]
        return Linear(self.terms + other.terms, reduce(tirx.Add, offsets) if offsets else None)

    def times(self, number: Expr) -> "Linear":
        terms = tuple((factor * number, term) for factor, term in self.terms)
        return Linear(terms, None if self.offset is None else self.offset * number)

    def value(self) -> Expr:
        total = self.offset
        for factor, term in self.terms:
            total = factor * term if total is None else _extern("fmaf", factor, term, total)
        return total


def requantized(code: Emitter, finisher: Finisher, result: Linear, operands: Sequence[Expr]) -> Expr:
    """As `Finisher.combine`, but a last Quantize leaves rounding and saturating to the store."""
    epilogue, values = finisher.epilogue, [result]
    for operand, held in zip(epilogue.operands, operands, strict=True):
        value = code.let("value", cast(held, "float32"))
        values.append(Linear.of(value) if operand.per == "element" else Linear(offset=value))
    for step in epilogue.steps:
        arguments = [values[number] for number in step.values]
        if (gated := _silu_of(step, epilogue)) is not None:
            silu = _extern("jetship_coarse_silu", values[gated].times(real(0.5)).value())
            values.append(Linear.of(code.let("silu", silu)))
        elif merged := _merged(step, arguments, is_last=step is epilogue.steps[-1]):
            values.append(merged)
        else:
            whole = [code.let("value", each.value()) for each in arguments]
            values.append(Linear.of(code.opaque(step.op.lower(), finisher.compute(step, whole, 1))))
    return values[-1 if epilogue.steps else 0].value()


def _silu_of(step: Step, epilogue: Epilogue) -> int | None:
    """The value that the step multiplies by its own sigmoid."""
    if step.op != "Mul":
        return None
    (x, gate), first = sorted(step.values), 1 + len(epilogue.operands)
    return x if gate >= first and epilogue.steps[gate - first] == Step("Sigmoid", (x,)) else None


def _merged(step: Step, arguments: list[Linear], *, is_last: bool) -> Linear | None:
    if sum(len(each.terms) for each in arguments) > _MOST_TERMS:
        return None
    match step.op, arguments:
        case "Constant", _:
            return Linear(offset=real(step.constants[0]))
        case "Add", [x, y]:
            return x.plus(y)
        case "Mul", [x, Linear(()) as y] | [Linear(()) as y, x]:
            return x.times(y.offset)
        case "Dequantize", [x, Linear(()) as scale, zero]:
            return x.plus(zero.times(real(-1))).times(scale.offset)
        case "Quantize", [x, Linear(()) as inverse, zero] if is_last:
            return x.times(inverse.offset).plus(zero)
    return None
