"""Lets a kernel read the int8 tensor that its input is dequantized from."""

import math

import numpy as np
import onnx_ir as ir
from msgspec.structs import replace

from pipeline.graph.integer_products import is_centring, whole_weights
from pipeline.graph.kernel_choice.editor import Editor, workload_of
from pipeline.graph.kernel_choice.epilogues import fuse_epilogue
from pipeline.graph.kernel_choice.values import (
    Array,
    constant,
    float_type,
    is_op,
    made_by,
    operand,
    scalar,
    shape_of,
)
from pipeline.hardware import Platform
from pipeline.kernels.gpu.instructions import INSTRUCTIONS, Core
from pipeline.kernels.registry import algorithms_for
from pipeline.kernels.workloads import (
    Conv,
    Depthwise,
    Epilogue,
    EpilogueOperand,
    Operand,
    Pool,
    Step,
    Window,
    Workload,
)

_BYTES, _HALVES = Operand("int8"), Operand("float16")
_DEQUANTIZE = Epilogue(
    (EpilogueOperand("tensor", "float32"), EpilogueOperand("tensor", "int8")),
    (Step("Dequantize", (0, 1, 2)),),
)
_LOWEST, _HIGHEST = -128, 127
_LEAST_ELEMENTS = 2**14

Kernel = tuple[Workload, list[ir.Value]]


def read_integers(editor: Editor, node: ir.Node, platform: Platform) -> None:
    """Call it before epilogues are fused."""
    workload, moves = workload_of(node), []
    value = operand(node, 0)
    while move := made_by(value, "Reshape", "Transpose"):
        moves.append(move)
        value = operand(move, 0)
    if not isinstance(workload, Conv | Depthwise | Pool) or not (
        source := made_by(value, "DequantizeLinear")
    ):
        return
    image, scale, zero = (operand(source, index) for index in range(3))
    for move in reversed(moves):
        moved = editor.value(shape_of(move.outputs[0]), ir.DataType.INT8)
        editor.insert(node, move.op_type, [image, *move.inputs[1:]], [moved], move.attributes)
        image = moved

    found: Kernel | None = None
    if isinstance(workload, Pool):
        if _commutes(workload, scale):
            found = replace(workload, inputs=(_BYTES,), epilogue=_DEQUANTIZE), [image, scale, zero]
    elif is_centring(source) and (weights := constant(node.inputs[1])) is not None and whole_weights(weights):
        if isinstance(workload, Conv):
            found = _in_int8(editor, node, workload, platform, [image, zero], weights)
            found = found or _in_fp16(editor, node, workload, platform, weights)
        else:
            stored = weights.astype(np.int8) if _fits(weights) else weights
            inputs = _BYTES, Operand(stored.dtype.name), _BYTES
            found = replace(workload, inputs=inputs), [image, editor.constant(stored), zero]
    if found:
        old = node.outputs[0]
        editor.replace(old, editor.kernel([node], *found, shape_of(old)))
    editor.prune(image.producer())


def absorb_quantizer(editor: Editor, node: ir.Node, platform: Platform) -> None:
    """A first layer that multiplies whole numbers in float can make them itself, as it reads the picture."""
    conv, value = workload_of(node), operand(node, 0)
    if not isinstance(conv, Conv) or len(conv.inputs) > 2:
        return
    if cast := made_by(value, "Cast"):
        value = operand(cast, 0)
    centring = made_by(value, "DequantizeLinear")
    source = made_by(centring.inputs[0], "QuantizeLinear") if centring and is_centring(centring) else None
    if not centring or not source or source.inputs[2] is not centring.inputs[2]:
        return
    picture, scale, zero = operand(source, 0), scalar(source.inputs[1]), constant(source.inputs[2])
    if not scale or zero is None or not (dtype := float_type(picture)):
        return
    image, weights = conv.inputs
    conv = replace(conv, inputs=(replace(image, dtype=dtype), weights, Operand("float32")), quantizes=True)
    if algorithms_for(conv, platform):
        grid = np.array([1 / scale, _LOWEST - int(zero), _HIGHEST - int(zero)], np.float32)
        others = (operand(node, index) for index in range(2, len(node.inputs)))
        inputs, old = [picture, operand(node, 1), editor.constant(grid), *others], node.outputs[0]
        editor.replace(old, editor.kernel([node], conv, inputs, shape_of(old)))


def lift_quantizer(editor: Editor, node: ir.Node, platform: Platform) -> None:
    """For a stored tensor that no kernel could quantize: a pool of one pixel, with an epilogue to do it."""
    if platform.gpu is None or not is_op(node, "QuantizeLinear") or not float_type(x := operand(node, 0)):
        return
    shape, source = shape_of(x), x.producer()
    if (
        math.prod(shape) < _LEAST_ELEMENTS
        or not (source is None or source.domain)
        or not scalar(node.inputs[1])
    ):
        return
    window, plain = Window(1, (1, math.prod(shape[:-1]))), Operand("float32")
    passed_on = editor.kernel(
        [node], Pool(window, shape[-1], "average", inputs=(plain,), output=plain), [x], shape
    )
    node.replace_input_with(0, passed_on)
    if kernel := passed_on.producer():
        fuse_epilogue(editor, kernel)


def _commutes(pool: Pool, scale: ir.Value) -> bool:
    if pool.mode == "max":
        return (number := constant(scale)) is not None and bool(number > 0)
    return pool.mode == "average" or not any(pool.window.pads)


def _fits(weights: Array) -> bool:
    return bool(weights.min() >= _LOWEST and weights.max() <= _HIGHEST)


def _in_int8(
    editor: Editor, node: ir.Node, conv: Conv, platform: Platform, stored: list[ir.Value], weights: Array
) -> Kernel | None:
    (image, zero), view = stored, conv.inputs[0].view
    conv = replace(conv, inputs=(Operand("int8", view), _BYTES, _BYTES), accumulator="int32")
    # Weights less their zero points may need nine bits. Each then is the sum of two, on the same pixel.
    if doubled := not _fits(weights):
        first = np.clip(weights, _LOWEST, _HIGHEST)
        weights = np.concatenate([first, weights - first], axis=1)
        conv = replace(conv, channels=2 * conv.channels)
    if not _fits(weights) or (doubled and (view or conv.groups > 1)) or not algorithms_for(conv, platform):
        return None
    if doubled:
        shape = shape_of(image)
        image = editor.add(node, "Concat", [image, image], (*shape[:-1], conv.channels), axis=len(shape) - 1)
    return conv, [image, editor.constant(weights.astype(np.int8)), zero]


def _in_fp16(editor: Editor, node: ir.Node, conv: Conv, platform: Platform, weights: Array) -> Kernel | None:
    """fp16 holds these whole numbers exactly, and tensor cores add their products in fp32."""
    if platform.gpu is None or not INSTRUCTIONS[Core.TENSOR].rate(platform.gpu):
        return None
    image = editor.value(shape_of(node.inputs[0]), ir.DataType.FLOAT16)
    editor.insert(node, "Cast", [node.inputs[0]], [image], {"to": int(ir.DataType.FLOAT16)})
    inputs = Operand("float16", conv.inputs[0].view), _HALVES
    return replace(conv, inputs=inputs), [image, editor.constant(weights.astype(np.float16))]
