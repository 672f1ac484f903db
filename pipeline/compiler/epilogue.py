"""Turns a workload's epilogue into TIR, on scalars or vectors."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from tvm import tirx

from pipeline.compiler.emit import Buffer, Emitter, Expr, cast, lanes_of, load, real, splat
from pipeline.kernels.workloads import Epilogue, Step

Functions = Mapping[str, Callable[[Expr], Expr]]

_SELECTING = ("Clip", "HardSigmoid", "HardSwish", "LeakyRelu", "PRelu", "Relu")

EXACT: Functions = {
    "exp": tirx.exp,
    "erf": tirx.erf,
    "tanh": tirx.tanh,
    "round": tirx.nearbyint,
    "inverse": lambda x: splat(real(1), lanes_of(x)) / x,
}


@dataclass(frozen=True)
class Finisher:
    """An epilogue with its operands' buffers."""

    epilogue: Epilogue
    buffers: tuple[Buffer, ...]
    functions: Functions = field(default_factory=dict)  # A back end's own, in place of EXACT's.

    def apply(self, code: Emitter, value: Expr, column: Expr, element: Expr) -> Expr:
        """Finish the fp32 `value`, whose first lane has this column and flat output index."""
        operands = [
            splat(load(buffer, 0), lanes_of(value))
            if operand.per == "tensor"
            else load(buffer, column if operand.per == "column" else element, lanes_of(value))
            for operand, buffer in zip(self.epilogue.operands, self.buffers, strict=True)
        ]
        return self.combine(code, value, operands)

    def combine(self, code: Emitter, value: Expr, operands: list[Expr]) -> Expr:
        """As `apply`, with the operands already loaded."""
        values = [code.let("value", item) for item in (value, *(cast(x, "float32") for x in operands))]
        selections = 0
        for step in self.epilogue.steps:
            arguments = [values[number] for number in step.values]
            # TVM writes a condition's operands out in full, which takes time exponential in their depth.
            selections += step.op in _SELECTING
            keep = code.opaque if selections > 1 else code.let
            values.append(keep(step.op.lower(), self.compute(step, arguments, lanes_of(value))))
        return values[-1 if self.epilogue.steps else 0]

    def compute(self, step: Step, arguments: list[Expr], lanes: int) -> Expr:
        def constant(number: float) -> Expr:
            return splat(real(number), lanes)

        # Not Max and Min, which would turn NaN into a plausible number.
        def at_least(x: Expr, low: Expr) -> Expr:
            return tirx.Select(x < low, low, x)

        def clip(x: Expr, low: Expr, high: Expr) -> Expr:
            raised = at_least(x, low)
            return tirx.Select(raised > high, high, raised)

        def quantize(x: Expr, inverse: Expr, point: Expr) -> Expr:
            within = tirx.Min(tirx.Max(x * inverse, constant(-128) - point), constant(127) - point)
            return functions["round"](within) + point

        functions = {**EXACT, **self.functions}
        zero, one = constant(0), constant(1)
        operators: dict[str, Callable[..., Expr]] = {
            "Constant": lambda value: value,
            "Add": tirx.Add,
            "Sub": tirx.Sub,
            "Mul": tirx.Mul,
            "Div": tirx.Div,
            "Relu": lambda x: at_least(x, zero),
            "PRelu": lambda x, slope: tirx.Select(x < zero, x * slope, x),
            "LeakyRelu": lambda x, slope: tirx.Select(x < zero, x * slope, x),
            "Clip": clip,
            "Sigmoid": lambda x: functions["inverse"](one + functions["exp"](x * constant(-1))),
            "Tanh": functions["tanh"],
            "Erf": functions["erf"],
            "HardSigmoid": lambda x, alpha, beta: clip(x * alpha + beta, zero, one),
            "HardSwish": lambda x: x * clip(x * constant(1 / 6) + constant(0.5), zero, one),
            "Quantize": quantize,
            "Dequantize": lambda x, scale, point: (x - point) * scale,
        }
        return operators[step.op](*arguments, *map(constant, step.constants))


def declare_epilogue(
    code: Emitter, epilogue: Epilogue, columns: int, elements: int, functions: Functions | None = None
) -> Finisher:
    """Add the operands as parameters: call it after the inputs and before the output."""
    buffers = tuple(
        code.parameter(f"operand{i}", operand.elements(columns, elements), operand.dtype)
        for i, operand in enumerate(epilogue.operands)
    )
    return Finisher(epilogue, buffers, functions or {})
