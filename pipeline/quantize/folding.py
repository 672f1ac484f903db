"""The float model that is quantized: the user's, with its constants and batch norms folded."""

from dataclasses import replace
from pathlib import Path

import onnx_ir as ir
import onnxruntime
from onnx_ir.passes import common

from pipeline.model.load import LoadedModel
from pipeline.model.session import literal_options, open_session

_FILE = "float.onnx"
_LEFT_OUT = (
    "MatMulAddFusion",  # Adds reshapes around a product.
    "ConstantSharing",  # Merges weights that only happen to be equal.
    *("GemmSumFusion", "GemmTransposeFusion", "MatMul_BatchNormalization_Fusion"),  # Rename the layer.
)


def folded(loaded: LoadedModel, folder: Path) -> ir.Model:
    """By ONNX Runtime's basic level, which writes only standard operators. The weights stay in `folder`."""
    named = loaded.read()
    common.RemoveInitializersFromInputsPass()(named)  # Or they would count as variables.
    named.ir_version = max(named.ir_version, 4)
    options = literal_options()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(folder / _FILE)
    # ONNX Runtime documents commas, and splits at semicolons.
    options.add_session_config_entry("optimization.disable_specified_optimizers", ";".join(_LEFT_OUT))
    options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "float.data")
    open_session(replace(loaded, proto=ir.to_proto(named), is_cut=True), options)
    model = ir.load(folder / _FILE)
    for tidy in (common.RemoveUnusedNodesPass(), common.RemoveUnusedOpsetsPass()):
        tidy(model)
    _name_what_is_folded(model.graph, named.graph)
    return model


def _name_what_is_folded(graph: ir.Graph, original: ir.Graph) -> None:
    """A node that has taken over another's result gets that one's name too, as in a simplified graph."""
    makers = {value.name: node.name for node in original for value in node.outputs}
    for node in graph:
        if (maker := makers.get(node.outputs[0].name, node.name)) != node.name:
            node.name = "\n".join(filter(None, (node.name, maker)))
