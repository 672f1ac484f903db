"""From the user's model to a simplified graph in its precision, with the checkpoints that smoke reads."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import onnx_ir as ir

from pipeline.config.types import Model
from pipeline.graph import precision
from pipeline.graph.decisions import Judged, add_checkpoints, jumping_nodes
from pipeline.graph.fusions import fuse
from pipeline.graph.postprocess import add_postprocess, head_of
from pipeline.graph.replica import Replica, ReplicaError
from pipeline.graph.results import ORIGIN
from pipeline.graph.simplify import simplify
from pipeline.graph.values import Array, dtype, sizes
from pipeline.hardware import Platform
from pipeline.kernels.gpu.instructions import (
    INSTRUCTIONS,
    Core,
    has_coarse_silu,
    has_fp16,
    int8_core,
    sums_in_half,
)
from pipeline.kernels.operators import PRODUCTS
from pipeline.model.load import LoadedModel
from pipeline.tensors import TensorSpec
from pipeline.vision.heads import Head


@dataclass(frozen=True)
class Converted:
    model: ir.Model  # Its outputs are the user's, then the checkpoints.
    outputs: tuple[TensorSpec, ...]
    checkpoints: tuple[TensorSpec, ...]
    judged: tuple[Judged, ...]  # For both, in that order.
    as_stored: Replica
    as_built: Replica
    out_of_range: tuple[str, ...]  # The layers that the samples' ranges keep in fp32.
    loaded: LoadedModel
    head: Head | None
    tf32: bool  # It was asked for, and the target has it.
    instead_of_int8: str | None  # What quantized layers run in, if the target has no int8 to gain by.


def convert(
    loaded: LoadedModel, settings: Model, platform: Platform, samples: Sequence[Sequence[Array]] = ()
) -> Converted:
    original = loaded.read()
    if settings.precision in ("fp16", "tf32"):
        precision.refuse_quantized(original, settings.precision)
    gpu, quantized = platform.gpu, precision.quantized_node(original.graph) is not None
    lacks_int8 = quantized and gpu is not None and int8_core(gpu) is None
    half = settings.precision == "fp16" or (
        settings.precision == "int8" and gpu is not None and has_fp16(gpu)
    )
    model = fuse(simplify(original, loaded.inputs, integer_products=not lacks_int8), loaded.inputs)
    names = [spec.name for spec in loaded.outputs]
    judged = add_checkpoints(model.graph, names, jumping_nodes(original), every_layer=settings.check_layers)
    head, kept = None, settings.fp32_nodes
    if settings.postprocess:
        head = head_of(loaded, settings, model.graph)
        judged, names, kept = add_postprocess(model, head, judged), list(head.outputs), (*kept, ORIGIN)
    as_stored, unsafe = Replica(model), set()
    if half:
        with suppress(ReplicaError):  # Smoke's rules meet the same, and say so.
            unsafe = precision.out_of_range(
                model.graph, as_stored.ranges(list(map(loaded.for_network, samples)))
            )
    layers = tuple(
        str(node.name).split("\n")[0] for node in model.graph if node in unsafe and node.op_type in PRODUCTS
    )
    if half:
        staying = unsafe | precision.named_nodes(model.graph, kept)
        model = precision.to_half(model, loaded.inputs, staying, int8=not lacks_int8)
    elif settings.precision:
        model = precision.to_single(model, loaded.inputs)
    labels = [*names, *(each.label for each in judged[len(names) :])]
    specs = [
        TensorSpec(label, dtype(value).name, tuple(sizes(value)))
        for label, value in zip(labels, model.graph.outputs, strict=True)
    ]
    tf32 = settings.precision == "tf32" and gpu is not None and INSTRUCTIONS[Core.TF32].rate(gpu) > 0
    half_sums, coarse_silu = (gpu is not None and has(gpu) for has in (sums_in_half, has_coarse_silu))
    as_built = Replica(model, half_sums=half_sums, tf32=tf32, coarse_silu=coarse_silu)
    instead_of_int8 = ("fp16" if half else "fp32") if lacks_int8 else None
    outputs, checkpoints = tuple(specs[: len(names)]), tuple(specs[len(names) :])
    return Converted(
        model,
        outputs,
        checkpoints,
        tuple(judged),
        as_stored,
        as_built,
        layers,
        loaded,
        head,
        tf32,
        instead_of_int8,
    )
