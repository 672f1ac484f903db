"""The Relax half of a compile: from imported operators to calls of unscheduled functions."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import tvm
from tvm import relax
from tvm.relax import transform

Origins = dict[str, tuple[str, ...]]


def fuse(module: Any, nodes_by_variable: Mapping[str, Sequence[str]]) -> tuple[Any, Origins]:
    """Legalise and fuse, keeping track of the ONNX nodes that each function computes."""
    module = _apply(
        module,
        transform.DecomposeOpsForInference(),
        transform.DeadCodeElimination(),
        relax.backend.DispatchSortScan(),
        transform.LegalizeOps(),
        transform.AnnotateTIROpPattern(),
    )
    module["main"] = _SignCalls().visit_expr(module["main"])
    module = transform.FuseOps()(module)

    nodes: dict[str, list[str]] = defaultdict(list)
    for name, function in module.functions_items():
        if isinstance(function, relax.Function):
            for variable, callee in _signed_calls(function):
                owner = callee if name.name_hint == "main" else name.name_hint
                nodes[owner] += nodes_by_variable.get(variable, ())
    origins = {name: tuple(dict.fromkeys(found)) for name, found in nodes.items()}
    return transform.FuseTIR()(module), origins


def plan_memory(module: Any) -> Any:
    return _apply(
        module,
        transform.RewriteDataflowReshape(),
        transform.DeadCodeElimination(),
        transform.ToNonDataflow(),
        transform.RemovePurityChecking(),
        transform.CallTIRRewrite(),
        transform.StaticPlanBlockMemory(),
        transform.LowerAllocTensor(),
    )


def lower_to_vm(module: Any) -> Any:
    return _apply(
        module,
        transform.KillAfterLastUse(),
        transform.LowerRuntimeBuiltin(),
        transform.ComputePrimValue(),
        transform.VMShapeLower(),
        transform.AttachGlobalSymbol(),
    )


def _apply(module: Any, *passes: Any) -> Any:
    return tvm.transform.Sequential(list(passes))(module)


@relax.expr_functor.mutator
class _SignCalls(relax.PyExprMutator):  # type: ignore[misc]
    """Writes each variable's name into its call's span, which survives fusion where the name does not."""

    def visit_var_binding_(self, binding: Any) -> None:
        call = binding.value
        if _is_call_tir(call):
            span = tvm.ir.Span(tvm.ir.SourceName(binding.var.name), 0, 0, 0, 0)
            call = self.builder_.normalize(relax.Call(call.op, call.args, call.attrs, call.ty_args, span))
        self.builder_.emit_normalized(relax.VarBinding(binding.var, call))


def _is_call_tir(value: Any) -> bool:
    return isinstance(value, relax.Call) and value.op.same_as(tvm.ir.Op.get("relax.call_tir"))


def _signed_calls(function: Any) -> Iterator[tuple[str, str]]:
    """The variable and the callee of each call_tir."""
    for block in function.body.blocks:
        for call in (binding.value for binding in block.bindings):
            if _is_call_tir(call) and call.span is not None:
                yield call.span.source_name.name, call.args[0].name_hint
