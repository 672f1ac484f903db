"""What a Relax program will do at run time, read off its calls."""

from collections import Counter
from typing import Any

import tvm
from tvm import relax, tirx

# Operators that launch nothing that depends on data, and bring none back to the host.
_REPLAYABLE = ("relax.memory.", "relax.reshape", "relax.null_value")


def is_static(planned: Any) -> bool:
    """Whether every inference makes the same launches, given the module after memory planning."""
    for expression in _expressions(planned):
        if isinstance(expression, relax.If | relax.ExternFunc):
            return False
        if isinstance(expression, relax.ShapeExpr) and not all(map(_is_constant, expression.values)):
            return False
    operators = (call.op for call in _calls(planned) if isinstance(call.op, tvm.ir.Op))
    return all(operator.name.startswith(_REPLAYABLE) for operator in operators)


def storage_bytes(planned: Any) -> int:
    """Storage whose size is known before the run."""
    allocate = tvm.ir.Op.get("relax.memory.alloc_storage")
    shapes = (call.args[0] for call in _calls(planned) if call.op.same_as(allocate))
    sizes = (shape.values[0] for shape in shapes if isinstance(shape, relax.ShapeExpr))
    return sum(int(size) for size in sizes if _is_constant(size))


def call_counts(planned: Any) -> Counter[str]:
    return Counter(call.op.name_hint for call in _calls(planned) if isinstance(call.op, tvm.ir.GlobalVar))


def external_names(module: Any) -> set[str]:
    return {str(item.global_symbol) for item in _expressions(module) if isinstance(item, relax.ExternFunc)}


def _is_constant(value: Any) -> bool:
    return isinstance(value, tirx.IntImm)


def _calls(module: Any) -> list[Any]:
    return [expression for expression in _expressions(module) if isinstance(expression, relax.Call)]


def _expressions(module: Any) -> list[Any]:
    found: list[Any] = []
    for function in module.functions.values():
        if isinstance(function, relax.Function):
            relax.analysis.post_order_visit(function, found.append)
    return found
