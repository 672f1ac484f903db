"""The compile job: a graph without weights in, model.so and its facts out."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import onnx
import tvm_ffi
from tvm import relax, tirx
from tvm.relax import _ffi_api as relax_api

from pipeline.compiler import program_facts, relax_passes
from pipeline.compiler.blame import blaming, excerpt
from pipeline.compiler.codegen import export, runtime_module
from pipeline.compiler.emit import ONE_THREAD_ATTRIBUTE
from pipeline.compiler.fitting import Slot, fit_kernels, open_slots
from pipeline.compiler.importer import import_graph, nodes_by_variable
from pipeline.compiler.kernel_nodes import choice_of, convert_kernel_node
from pipeline.compiler.lowering import Launch
from pipeline.compiler.schedules import schedules
from pipeline.compiler.tvm_target import tvm_target
from pipeline.hardware.launch import WARP
from pipeline.kernels import protocol, workloads
from pipeline.kernels.keys import tuning_key
from pipeline.kernels.protocol import CompileRequest, CompileResult, Function


def run(inputs: Path, outputs: Path) -> None:
    request = msgspec.json.decode((inputs / protocol.REQUEST_FILE).read_bytes(), type=CompileRequest)
    result = compile_graph(onnx.load(inputs / protocol.GRAPH_FILE), request, outputs)
    (outputs / protocol.RESULT_FILE).write_bytes(msgspec.json.encode(result))


def compile_graph(graph: onnx.ModelProto, request: CompileRequest, outputs: Path) -> CompileResult:
    """Write model.so, and for a GPU its CUDA source, into `outputs`."""
    platform = request.platform
    target = tvm_target(platform)
    nodes = list(graph.graph.node)
    origins, planned, program, bytecode = blaming(
        lambda some: (
            _through_relax(graph, request)
            if some is nodes
            else _through_relax(excerpt(graph, some), CompileRequest(platform))
        ),
        nodes,
        lambda node: node.name.split("\n"),
    )

    functions = {
        str(variable.name_hint): function
        for variable, function in program.functions_items()
        if isinstance(function, tirx.PrimFunc)
    }
    options = {name: schedules(function, platform) for name, function in functions.items()}
    slots = open_slots(options, origins, platform)

    gpu_code = None
    if platform.gpu and any(slot.lowered.launches for slot in slots):
        gpu_code = fit_kernels(slots, platform, platform.gpu)
        (outputs / protocol.CUDA_SOURCE_FILE).write_text(gpu_code.source)
        (outputs / protocol.DEVICE_CODE_FILE).write_bytes(gpu_code.image)

    parts = [slot.lowered for slot in slots]
    image = gpu_code.image if gpu_code else None
    library = blaming(
        lambda some: runtime_module([slot.lowered for slot in some], platform, image),
        slots,
        lambda slot: slot.nodes,
    )
    export(relax_api.VMLink(bytecode, target, library, [], {}), outputs / protocol.LIBRARY_FILE, platform)

    calls = program_facts.call_counts(planned)
    called_by_functions = {name for part in parts for name in part.external_calls}
    return CompileResult(
        functions=tuple(_describe(slot, functions[slot.name], calls[slot.name]) for slot in slots),
        kernels=gpu_code.kernels if gpu_code else (),
        static=program_facts.is_static(planned) and not called_by_functions,
        planned_bytes=program_facts.storage_bytes(planned)
        + max((p.workspace_bytes for p in parts), default=0),
        external_calls=tuple(sorted(program_facts.external_names(program) | called_by_functions)),
        bounded=request.bounded,
    )


def _through_relax(
    graph: onnx.ModelProto, request: CompileRequest
) -> tuple[relax_passes.Origins, Any, Any, Any]:
    """Each function's nodes; the module with its memory planned, then lowered for the VM; its bytecode."""
    platform = request.platform
    with tvm_target(platform):
        imported = import_graph(graph, platform, {workloads.OP_TYPE: convert_kernel_node})
        fused, origins = relax_passes.fuse(imported, nodes_by_variable(imported))
        fused = relax_passes.as_views(fused)
        planned, needed = relax_passes.plan_memory(fused), relax_passes.needed_calls(fused, request)
        program = relax_passes.lower_to_vm(relax_passes.with_entries(planned, request, needed))
    bytecode = relax.ExecBuilder()
    relax_api.VMCodeGen(bytecode, program)
    return origins, planned, program, bytecode


def _describe(slot: Slot, function: Any, calls: int) -> Function:
    alone = ONE_THREAD_ATTRIBUTE in slot.schedule.function.attrs and any(map(_is_large, function.params))
    alone = alone or any(_loops_alone(at, slot.lowered.device[at.kernel]) for at in slot.lowered.launches)
    described = Function(slot.name, tuple(slot.nodes), calls, failure=slot.failure, one_thread=alone)
    if (choice := choice_of(function)) is None:
        return described
    workload = choice.workload
    return replace(described, flops=workload.flops, workload=tuning_key(workload), tuned=slot.schedule.tuned)


def _loops_alone(launch: Launch, kernel: Any) -> bool:
    """An importer's own schedule, as of a scan or a scatter, may come to one thread at some shapes."""
    return launch.grid == launch.block == (1, 1, 1) and _longest_nest(kernel.body) > WARP


def _longest_nest(statement: Any) -> float:
    loops: list[Any] = []
    tvm_ffi.structural_walk(statement, [(tirx.For, loops.append)], order="post")
    extents = (int(each.extent) if isinstance(each.extent, tirx.IntImm) else math.inf for each in loops)
    return max((n * _longest_nest(each.body) for n, each in zip(extents, loops, strict=True)), default=1)


def _is_large(parameter: Any) -> bool:
    """One thread is as quick as any number over a few elements."""
    sizes = list(getattr(parameter, "shape", ()))
    return not all(isinstance(size, tirx.IntImm) for size in sizes) or math.prod(map(int, sizes)) > WARP
