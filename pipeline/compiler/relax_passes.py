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
    nodes: dict[str, list[str]] = defaultdict(list)
    for variable, callee in _calls(module["main"]):
        nodes[callee] += nodes_by_variable.get(variable, ())

    module = transform.FuseOps()(module)
    for name, function in module.functions_items():
        if isinstance(function, relax.Function):
            nodes[name.name_hint] = [node for _, callee in _calls(function) for node in nodes[callee]]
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


def _calls(function: Any) -> Iterator[tuple[str, str]]:
    """The variable and the callee of each call_tir."""
    for block in function.body.blocks:
        for binding in block.bindings:
            call = binding.value
            if isinstance(call, relax.Call) and call.args and isinstance(call.args[0], tvm.ir.GlobalVar):
                yield binding.var.name, call.args[0].name_hint
