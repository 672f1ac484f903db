"""Lowers one scheduled function to its host part and its GPU kernels."""

import math
from dataclasses import dataclass
from typing import Any

import tvm
import tvm_ffi
from tvm import tirx
from tvm.tirx import transform

from pipeline.compiler.emit import RULE_ATTRIBUTE

_KERNEL_CONVENTION = 2
_DYNAMIC_SHARED = "tirx.use_dyn_shared_memory"


@dataclass(frozen=True)
class Launch:
    kernel: str
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    dynamic_shared: int


@dataclass(frozen=True)
class Lowered:
    host: Any  # IRModule
    device: Any  # IRModule
    launches: tuple[Launch, ...]
    external_calls: frozenset[str]
    workspace_bytes: int


def lower(name: str, function: Any, target: Any) -> Lowered:
    module = tvm.IRModule({name: function.with_attr("global_symbol", name)})
    module = transform.BindTarget(target)(module)
    stock, finish_host, finish_device = tirx.get_tir_pipeline("s_tir")
    if target.kind.name == "cuda" and RULE_ATTRIBUTE in function.attrs:
        # GPU rules place their own barriers and shared memory, which the stock passes would redo.
        module = transform.MakePackedAPI()(transform.SplitHostDevice()(module))
        finish_device = transform.LowerIntrin
    elif RULE_ATTRIBUTE in function.attrs:
        # CPU rules are vectorised and unrolled already.
        module = transform.MakePackedAPI()(module)
    else:
        module = stock(module)

    host, device = tvm.IRModule(), tvm.IRModule()
    for variable, part in module.functions_items():
        is_kernel = part.attrs.get("calling_conv") == _KERNEL_CONVENTION
        (device if is_kernel else host)[variable] = part.without_attr("tirx.is_entry_func")

    calls: list[Any] = []
    allocations: list[Any] = []
    tvm_ffi.structural_walk(
        host[name].body, [(tvm.ir.Call, calls.append), (tirx.AllocBuffer, allocations.append)], order="post"
    )
    packed = {str(call.args[0].value) for call in _named(calls, "tirx.tvm_call_packed")}
    return Lowered(
        host=finish_host()(host),
        device=finish_device()(device),
        launches=tuple(dict.fromkeys(map(_launch, _named(calls, "tirx.call_ffi_kernel")))),
        external_calls=frozenset(packed - {"__tvm_set_device"}),
        workspace_bytes=sum(_bytes(allocation.buffer) for allocation in allocations),
    )


def merged(modules: list[Any]) -> Any:
    whole = tvm.IRModule()
    for module in modules:
        whole.update(module)
    return whole


def _named(calls: list[Any], operator: str) -> list[Any]:
    return [call for call in calls if getattr(call.op, "name", None) == operator]


def _known(size: Any) -> int:
    return int(size) if isinstance(size, tirx.IntImm) else 0


def _bytes(buffer: Any) -> int:
    return int(math.prod(map(_known, buffer.shape)) * tvm.DataType(str(buffer.dtype)).itemsize)


def _launch(call: Any) -> Launch:
    tags = [str(tag) for tag in call.attrs.launch_params]
    sizes = dict(zip(tags, map(_known, list(call.args)[len(call.args) - len(tags) :]), strict=True))

    def extents(prefix: str) -> tuple[int, int, int]:
        return sizes.get(f"{prefix}.x", 1), sizes.get(f"{prefix}.y", 1), sizes.get(f"{prefix}.z", 1)

    kernel = str(call.args[0].value)
    return Launch(kernel, extents("blockIdx"), extents("threadIdx"), sizes.get(_DYNAMIC_SHARED, 0))
