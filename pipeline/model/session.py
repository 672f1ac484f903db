"""Opens the user's model in ONNX Runtime, changed only where that would refuse or miscompute it."""

import itertools
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from pipeline.errors import InputError
from pipeline.model.load import LoadedModel
from pipeline.model.signature import real_inputs

# For each 8-bit product, where its two operands and their zero points are among its inputs.
_OPERANDS = {
    **dict.fromkeys(("ConvInteger", "MatMulInteger"), ((0, 2), (1, 3))),
    **dict.fromkeys(("QGemm", "QLinearConv", "QLinearMatMul"), ((0, 2), (3, 5))),
}
_RESULT_ZERO = {"QGemm": 8, "QLinearConv": 7, "QLinearMatMul": 7}
_SHIFT = 128


def literal_options() -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    # The graph as it was written: fusions, above all of quantized nodes, change the numbers.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return options


def mended(loaded: LoadedModel) -> ir.Model | None:
    """A copy that ONNX Runtime computes rightly, or None if the file itself will do."""
    model = loaded.read()
    changes = [_open_placeholders(model, loaded), _drop_spatial(model), _unsign(model), _rename_twins(model)]
    return model if loaded.is_cut or any(changes) else None


def open_session(loaded: LoadedModel, options: Any = None) -> Any:
    import onnxruntime

    options, model = options or literal_options(), mended(loaded)
    try:
        source: str | bytes = str(loaded.file)
        if model is not None:
            source = ir.to_proto(model).SerializeToString()  # External data stays in its files.
            options.add_session_config_entry(
                "session.model_external_initializers_file_folder_path", str(loaded.file.parent.absolute())
            )
        return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors share no base class.
        raise InputError(
            "no-reference",
            f"ONNX Runtime, the smoke test's reference, cannot load {loaded.file}: {gist(error)}",
            "Export the model again with standard operators and an older opset, or upgrade onnxruntime.",
            log=str(error),
        ) from error


def gist(error: Exception) -> str:
    """An error of ONNX Runtime's on one line, without its status codes."""
    return " ".join(str(error).split(" : ", 3)[-1].split())[:500]


def _nodes(model: ir.Model) -> list[ir.Node]:
    inside_functions = (node for function in model.functions.values() for node in function.all_nodes())
    return [*model.graph.all_nodes(), *inside_functions]


def _open_placeholders(model: ir.Model, loaded: LoadedModel) -> bool:
    """Opens the inputs' axes where the file stores 0 for any size, and forgets the sizes that followed."""
    changed = False
    for value, spec in zip(real_inputs(model.graph), loaded.inputs, strict=True):
        axes = list(value.shape or ())
        if any(stored == 0 != size for stored, size in zip(axes, spec.shape, strict=False)):
            value.shape, changed = ir.Shape([None if axis == 0 else axis for axis in axes]), True
    if changed:
        for node in _nodes(model):
            for value in node.outputs:
                value.shape = None
    return changed


def _drop_spatial(model: ir.Model) -> bool:
    """MXNet wrote `spatial=0` on batch norms that hold one number for each channel."""
    mislabelled = [
        node
        for node in _nodes(model)
        if node.op_type == "BatchNormalization"
        and node.attributes.get_int("spatial") == 0
        and (scale := _stored(node.inputs[1])) is not None
        and len(scale.shape) == 1
    ]
    for node in mislabelled:
        del node.attributes["spatial"]
    return bool(mislabelled)


def _rename_twins(model: ir.Model) -> bool:
    nodes = _nodes(model)
    taken = {node.name for node in nodes}
    seen, changed = set(), False
    suffixes = itertools.count(2)
    for node in nodes:
        if (node.graph, node.name) in seen:
            node.name = next(name for n in suffixes if (name := f"{node.name}#{n}") not in taken)
            changed = True
        seen.add((node.graph, node.name))
    return changed


def _unsign(model: ir.Model) -> bool:
    """Moves the int8 operands of products to uint8, with their zero points, which changes no result.

    On x86 without VNNI, ONNX Runtime adds pairs of products with an int8 in 16 bits, which saturate.
    """
    products = [node for node in _nodes(model) if node.op_type in _OPERANDS]
    if any(_type(node, *pair) is None for node in products for pair in _OPERANDS[node.op_type]):
        common.ShapeInferencePass(check_type=False, strict_mode=False, data_prop=False)(model)
    changed = False
    for number, node in enumerate(products):
        name = f"jetship.unsigned{number}"
        for operand, zero in _OPERANDS[node.op_type]:
            if _type(node, operand, zero) == ir.DataType.INT8:
                _unsign_input(node, operand, name)
                _unsign_input(node, zero, name)
                changed = True
        if node.op_type in _RESULT_ZERO and _type(node, _RESULT_ZERO[node.op_type]) == ir.DataType.INT8:
            _unsign_input(node, _RESULT_ZERO[node.op_type], name)
            _sign_result(node, name)
            changed = True
    return changed


def _stored(value: ir.Value | None) -> ir.TensorProtocol | None:
    return None if value is None else ir.convenience.get_const_tensor(value)


def _type(node: ir.Node, *indices: int) -> ir.DataType | None:
    """The type that these inputs share, if any of them tells it."""
    values = (value for index, value in enumerate(node.inputs) if index in indices and value is not None)
    types = (value.dtype if (tensor := _stored(value)) is None else tensor.dtype for value in values)
    return next(filter(None, types), None)


def _unsign_input(node: ir.Node, index: int, name: str) -> None:
    assert node.graph is not None
    node.resize_inputs(max(len(node.inputs), index + 1))
    name = f"{name}.{index}"
    if (value := node.inputs[index]) is None:  # A zero point of 0.
        steps = [_constant(np.uint8(_SHIFT), name)]
    else:
        steps = _shifted(value, _SHIFT, ir.DataType.UINT8, name)
    node.graph.insert_before(node, steps)
    node.replace_input_with(index, steps[-1].outputs[0])


def _sign_result(node: ir.Node, name: str) -> None:
    assert node.graph is not None
    result = node.outputs[0]
    uses = list(result.uses())
    steps = _shifted(result, -_SHIFT, ir.DataType.INT8, name)
    node.graph.insert_after(node, steps)
    signed = steps[-1].outputs[0]
    signed.name, result.name = result.name, signed.name
    signed.dtype, signed.shape, result.type = ir.DataType.INT8, result.shape, ir.TensorType(ir.DataType.UINT8)
    for user, index in uses:
        user.replace_input_with(index, signed)
    for index, output in enumerate(node.graph.outputs):
        if output is result:
            node.graph.outputs[index] = signed


def _shifted(value: ir.Value, by: int, to: ir.DataType, name: str) -> list[ir.Node]:
    shift = _constant(np.int32(by), f"{name}.shift")
    wide = _node("Cast", [value], f"{name}.wide", to=int(ir.DataType.INT32))
    moved = _node("Add", [*wide.outputs, *shift.outputs], f"{name}.moved")
    return [shift, wide, moved, _node("Cast", [*moved.outputs], name, to=int(to))]


def _constant(number: np.generic, name: str) -> ir.Node:
    return _node("Constant", [], name, value=ir.tensor(np.asarray(number)))


def _node(op_type: str, inputs: list[ir.Value], name: str, **attributes: Any) -> ir.Node:
    return ir.node(op_type, inputs, attributes, outputs=[ir.Value(name=name)], name=name)
