"""Turns the heavy operators of a graph into kernels of ours: channels last, packed and fused.

Whatever does not match a rule exactly is left as it is, for the importer.
"""

from collections.abc import Mapping, Sequence

import onnx_ir as ir

from pipeline.graph.kernel_choice import (
    absorb,
    algorithms,
    channels,
    copies,
    dense,
    epilogues,
    integers,
    matmul,
    maxima,
    parts,
    rows,
    windows,
)
from pipeline.graph.kernel_choice.attention import fuse_attention
from pipeline.graph.kernel_choice.editor import Editor
from pipeline.graph.kernel_choice.sharing import Use, shared_algorithms
from pipeline.hardware import Platform
from pipeline.kernels.records import Record
from pipeline.kernels.workloads import DOMAIN

LIFTS = {
    "Conv": windows.lift_conv,
    "MaxPool": windows.lift_pool,
    "AveragePool": windows.lift_pool,
    "GlobalAveragePool": windows.lift_global_pool,
    "GlobalMaxPool": windows.lift_global_pool,
    "ReduceMean": windows.lift_global_pool,
    "Gemm": dense.lift_gemm,
    "MatMul": matmul.lift_matmul,
    "LayerNormalization": rows.lift_layer_norm,
    "Softmax": rows.lift_softmax,
}
# In this order: each sees what the earlier ones left next to a kernel.
REFINEMENTS = (
    epilogues.fuse_epilogue,
    absorb.absorb_casts,
    epilogues.fuse_epilogue,
    rows.absorb_mask_and_scale,
    absorb.absorb_casts,
    matmul.absorb_output_transposes,
    absorb.postpone_transpose,
    absorb.absorb_reshapes,
    dense.merge_siblings,
)


def choose_kernels(
    model: ir.Model, platform: Platform, records: Mapping[str, Record], *, tf32: bool = False
) -> dict[str, str]:
    """Rewrites the main graph in place. It must be as `simplify` leaves it, with shapes and types.

    Gives the key of each record that it used, with the key that the record would have today.
    """
    return choose_for_sizes([model], platform, records, tf32=tf32)[0]


def choose_for_sizes(
    models: Sequence[ir.Model], platform: Platform, records: Mapping[str, Record], *, tf32: bool
) -> list[dict[str, str]]:
    """As `choose_kernels`, for one model at several sizes, which then pack each layer's weights alike."""
    editors = [_lifted(model, platform, records) for model in models]
    uses = [
        Use(size, node, algorithms.final_workload(node, tf32=tf32))
        for size, editor in enumerate(editors)
        for node in editor.kernels()
    ]
    shared = shared_algorithms(uses, platform) if len(models) > 1 else {}
    used: list[dict[str, str]] = [{} for _ in models]
    for use in uses:
        used[use.size] |= algorithms.settle(use, editors[use.size], platform, records, shared.get(use.node))
    for model, editor in zip(models, editors, strict=True):
        editor.finish()
        if any(editor.kernels()):
            model.opset_imports[DOMAIN] = 1
    return used


def _lifted(model: ir.Model, platform: Platform, records: Mapping[str, Record]) -> Editor:
    editor = Editor(model)
    for node in editor.nodes():
        if node.domain == "":
            LIFTS.get(node.op_type, channels.pass_through)(editor, node)
    for node in editor.kernels():
        integers.read_integers(editor, node, platform)
    for refine in REFINEMENTS:
        for node in editor.kernels():
            refine(editor, node)
    for node in editor.kernels():
        integers.absorb_quantizer(editor, node, platform)
    for node in editor.nodes():
        integers.lift_quantizer(editor, node, platform)
    for node in editor.kernels():
        fuse_attention(editor, node, platform, records)
    for node in editor.kernels():
        parts.absorb_parts(editor, node, platform)
    for node in editor.nodes():
        maxima.lift_largest(editor, node, platform)
    for node in editor.nodes(backwards=True):
        copies.lift_copy(editor, node, platform)
    return editor
