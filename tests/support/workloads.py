"""What each workload computes, in NumPy and float64, with random arguments and awkward cases."""

import math

import numpy as np

from pipeline.kernels.gpu.patches import FORMS, layout_of
from pipeline.kernels.winograd import FILTER
from pipeline.kernels.workloads import (
    Attention,
    BatchMatMul,
    Conv,
    Copy,
    Depthwise,
    Epilogue,
    EpilogueOperand,
    Largest,
    LayerNorm,
    Operand,
    Pool,
    Softmax,
    Step,
    View,
    Window,
)

STEPS = {
    "Constant": lambda value: value,
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "PRelu": lambda x, slope: np.where(x < 0, x * slope, x),
    "LeakyRelu": lambda x, slope: np.where(x < 0, x * slope, x),
    "Relu": lambda x: np.maximum(x, 0),
    "Sigmoid": lambda x: 0.5 + 0.5 * np.tanh(x / 2),
    "Tanh": np.tanh,
    "Erf": np.vectorize(math.erf),
    "Clip": np.clip,
    "HardSigmoid": lambda x, alpha, beta: np.clip(x * alpha + beta, 0, 1),
    "HardSwish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "Quantize": lambda x, inverse, zero: np.clip(np.rint(x * inverse) + zero, -128, 127),
    "Dequantize": lambda x, scale, zero: (x - zero) * scale,
}


def output_size(workload):
    """The number of columns, and of elements."""
    match workload:
        case Attention():
            return output_size(workload.stages[2])
        case Conv():
            return workload.filters, workload.window.positions * workload.filters
        case Depthwise() | Pool():
            return workload.channels, workload.window.positions * workload.channels
        case BatchMatMul():
            return workload.columns, workload.views[2].elements
        case Largest():
            return 2, 2 * workload.rows
        case Copy():
            return 1, workload.boxes[0].target.elements
    return workload.columns, workload.rows * workload.columns


def example(workload, algorithm, seed=0):
    """Flat random arguments (the inputs, then the operands) and the flat output that they should give."""
    random = np.random.default_rng(seed)

    def normal(count, dtype=workload.inputs[0].dtype, scale=1.0):
        if dtype == "int8":  # Half of them at the ends of the range.
            return random.integers(-256, 256, count).clip(-128, 127).astype(dtype)
        return (random.standard_normal(count) * scale).astype(dtype)

    weights = None
    match workload:
        case Conv():
            pixels, kinds = workload.window.pixels, zip(workload.images, workload.parts, strict=True)
            inputs = [normal(pixels // math.prod(part.repeats) * part.total, x.dtype) for x, part in kinds]
            shape = (workload.filters, workload.channels // workload.groups, *workload.window.kernel)
            weights = normal(shape, workload.inputs[1].dtype, math.prod(shape[1:]) ** -0.5)
            if workload.is_integer:  # The largest sums: whole filters and pixels of one extreme.
                weights[0], weights[-1], inputs[0][: inputs[0].size // 4] = -128, 127, -128
                inputs[0][-inputs[0].size // 4 :] = 127
                inputs.insert(1, normal(1))
            if workload.quantizes:  # A power of two leaves no doubt about the rounding.
                inputs.insert(1, np.array([64, -101, 154], np.float32))
            inputs.insert(1, algorithm.pack(workload, weights).ravel())
        case Copy():
            kinds = zip(workload.boxes, workload.inputs, strict=True)
            inputs = [normal(box.source.elements, x.dtype) for box, x in kinds]
        case Depthwise() | Pool():
            window = workload.window
            inputs = [normal(window.pixels * workload.channels)]
            if isinstance(workload, Depthwise):
                inputs.append(
                    normal(window.taps * workload.channels, workload.inputs[1].dtype, window.taps**-0.5)
                )
                inputs += [normal(1) for _ in workload.inputs[2:]]
        case BatchMatMul():
            inputs = [
                normal(workload.views[0].elements),
                normal(workload.views[1].elements, scale=workload.depth**-0.5),
            ]
        case Largest():  # With ties, and with NaN in some rows.
            values = normal(workload.rows * workload.columns, scale=2)
            inputs = [np.where(values < -5, np.nan, values.round() - 9)]
        case Attention():
            inputs = [normal(operand.view.elements) for operand in workload.inputs[:3]]
            sizes = output_size(workload.stages[0])
            inputs += [normal(each.elements(*sizes), each.dtype) for each in workload.scoring.operands]
        case _:
            inputs = [normal(workload.rows * workload.columns, scale=2) + 1]
    masking = workload.stages[1] if isinstance(workload, Attention) else workload
    if isinstance(masking, Softmax) and masking.mask_rows:
        mask = normal(masking.mask_rows * masking.columns, masking.inputs[1].dtype)
        inputs.append(np.where(mask < -1, -10000, mask).astype(masking.inputs[1].dtype))
    columns, elements = output_size(workload)
    counts = {"tensor": 1, "column": columns, "element": elements}
    for operand in workload.epilogue.operands:
        count = elements // columns * operand.part.total if operand.part else counts[operand.per]
        inputs.append(normal(count, operand.dtype))
    return inputs, evaluate(workload, algorithm.name, inputs, weights)


def unwritten(size, dtype):
    return np.full(size, 77 if dtype == np.int8 else np.nan, dtype)


def assert_close(workload, actual, expected):
    if workload.output.dtype == "int8":  # A last bit can move a value by a step.
        steps = np.abs(np.ravel(actual).astype(int) - np.ravel(expected))
        assert steps.max() <= 1
        assert steps.mean() < 0.01
        assert len(np.unique(expected)) > 8
        return
    if workload.inputs[0].dtype == "int8" and not workload.epilogue.steps:
        np.testing.assert_array_equal(np.ravel(actual), np.ravel(expected))
    halves = any(operand.dtype == "float16" for operand in (*workload.inputs, workload.output))
    tolerance = 4e-3 if halves else 1e-3 if getattr(workload, "tf32", False) else 2e-5
    actual, expected = np.ravel(actual).astype(np.float64), np.ravel(expected).astype(np.float64)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.nanmax(np.abs(expected)))


def evaluate(workload, algorithm, arguments, weights=None):
    """The flat output. A convolution's `weights`, in ONNX's order, replace its packed ones."""
    if isinstance(workload, Attention):
        (scoring, masking, mixing), own = workload.stages, len(workload.inputs)
        mask = 3 + len(scoring.epilogue.operands)
        scores = evaluate(scoring, "", [*arguments[:2], *arguments[3:mask]])
        shares = evaluate(masking, "", [scores, *arguments[mask:own]])
        return evaluate(mixing, "", [shares, arguments[2], *arguments[own:]])
    arrays = [np.asarray(array, np.float64).ravel() for array in arguments]
    own = len(arrays) - len(workload.epilogue.operands)
    columns, elements = output_size(workload)
    order = np.arange(elements)
    match workload:
        case Conv():
            image = _joined(workload, [arrays[0], *arrays[1 + len(workload.factors) : own]])
            image = image - arrays[2] if workload.is_integer else image
            image = np.rint(image * arrays[2][0]).clip(*arrays[2][1:]) if workload.quantizes else image
            result = _conv(
                workload, image, _unpack(workload, algorithm, arrays[1]) if weights is None else weights
            )
        case Copy():
            result = _copied(workload, arrays)
        case Depthwise():
            patches = _patches(workload.window, arrays[0] - sum(arrays[2:own]), 0)
            result = np.einsum("tpc,tc->pc", patches, arrays[1].reshape(-1, columns))
        case Pool():
            result = _pool(workload, arrays[0])
        case BatchMatMul():
            batch, rows, depth = workload.batch, workload.rows, workload.depth
            left = arrays[0][_indices(workload.views[0], (*batch, rows, depth))]
            result = left @ arrays[1][_indices(workload.views[1], (*batch, depth, columns))]
            order = _indices(workload.views[2], result.shape).ravel()
        case Largest():
            x = arrays[0].reshape(workload.rows, -1)
            result = np.stack([x.max(1), x.argmax(1)], 1)
        case LayerNorm():
            x = arrays[0].reshape(-1, columns)
            result = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + workload.epsilon)
        case Softmax():
            result = _softmax(workload, *arrays[:own])
    values = [result.reshape(-1, columns)]
    for operand, array in zip(workload.epilogue.operands, arrays[own:], strict=True):
        whole = _channels(array, operand.part).ravel() if operand.part else array
        values.append(whole[order].reshape(-1, columns) if operand.per == "element" else whole)
    for step in workload.epilogue.steps:
        values.append(STEPS[step.op](*(values[number] for number in step.values), *step.constants))
    output = np.zeros(elements, workload.output.dtype)
    output[order] = values[-1 if workload.epilogue.steps else 0].ravel()
    return output


def _indices(view, shape):
    return view.offset + np.tensordot(view.strides, np.indices(shape), 1)


def _channels(tensor, part):
    return tensor.reshape(-1, part.total)[:, part.start : part.start + part.count]


def _joined(conv, tensors):
    images = []
    for tensor, part in zip(tensors, conv.parts, strict=True):
        rows, columns = part.repeats
        image = _channels(tensor, part).reshape(-1, conv.window.size[1] // columns, part.count)
        images.append(image.repeat(rows, 0).repeat(columns, 1))
    return np.concatenate(images, 2)


def _copied(copy, tensors):
    result = np.full(copy.boxes[0].target.elements, np.nan)
    for box, tensor in zip(copy.boxes, tensors, strict=True):
        values = tensor[_indices(box.source, box.shape)]
        for function in box.functions:
            values = STEPS[function](values)
        result[_indices(box.target, box.shape)] = values
    return result


def _patches(window, image, fill):
    """[tap, position, channel]"""
    top, left, bottom, right = window.pads
    image = image.reshape(window.batch, *window.size, -1)
    padded = np.pad(image, ((0, 0), (top, bottom), (left, right), (0, 0)), constant_values=fill)
    ys, xs = (np.arange(window.output[i]) * window.strides[i] for i in (0, 1))
    taps = [
        padded[:, ys[:, None] + y * window.dilations[0], xs + x * window.dilations[1]]
        for y, x in np.ndindex(*window.kernel)
    ]
    return np.stack(taps).reshape(window.taps, window.positions, -1)


def _unpack(conv, algorithm, packed):
    depth, filters = conv.window.taps * conv.channels // conv.groups, conv.filters // conv.groups
    if algorithm.startswith("patch"):  # The kernels' own tests do not come here, and so check the order.
        shape = (conv.filters, conv.channels, *conv.window.kernel)
        numbers = layout_of(conv, *FORMS[algorithm]).pack(np.arange(1, math.prod(shape) + 1).reshape(shape))
        return packed[np.argsort(numbers, axis=None)[-math.prod(shape) :]].reshape(shape)
    if algorithm.startswith("winograd"):
        inverse = np.linalg.pinv(FILTER[int(algorithm[-1])])
        points = packed.reshape(inverse.shape[1], inverse.shape[1], -1, conv.channels, 16)
        weights = np.einsum("yi,xj,ijpcf->pfcyx", inverse, inverse, points, optimize=True)
        return weights.reshape(-1, conv.channels, 3, 3)[:filters]
    if algorithm == "direct":
        packed = packed.reshape(conv.groups, -1, depth, 16).transpose(0, 2, 1, 3)
    matrices = packed.reshape(conv.groups, depth, -1)[..., :filters]
    return matrices.reshape(conv.groups, conv.window.taps, -1, filters).transpose(0, 3, 2, 1)


def _conv(conv, image, weights):
    window, groups = conv.window, conv.groups
    if conv.channels_first_input:
        image = image.reshape(window.batch, conv.channels, -1).transpose(0, 2, 1)
    patches = _patches(window, image, 0).reshape(window.taps, window.positions, groups, -1)
    weights = np.asarray(weights, np.float64).reshape(groups, conv.filters // groups, -1, window.taps)
    return np.einsum("tpgc,gfct->pgf", patches, weights, optimize=True)


def _pool(pool, image):
    if pool.mode == "max":
        return _patches(pool.window, image, -np.inf).max(0)
    counted = _patches(pool.window, np.ones_like(image), pool.mode == "average_with_padding")
    return _patches(pool.window, image, 0).sum(0) / counted.sum(0)


def _softmax(softmax, scores, mask=None):
    x = scores.reshape(-1, softmax.columns) * softmax.scale
    if mask is not None:
        x += mask.reshape(-1, softmax.columns)[
            np.arange(softmax.rows) // softmax.mask_repeat % softmax.mask_rows
        ]
    powers = np.exp(x - x.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)


def cases(dtype="float32"):
    """Workloads by name, at sizes that fill no tile or vector."""
    scalar, column, element = (EpilogueOperand(per, dtype) for per in ("tensor", "column", "element"))
    add = Step("Add", (0, 1))
    bias = Epilogue((column,), (add,))
    relu6 = Epilogue((column,), (add, Step("Clip", (2,), (0.0, 6.0))))
    residual = Epilogue((column, element), (add, Step("Add", (3, 2)), Step("Relu", (4,))))
    silu = Epilogue((column,), (add, Step("Sigmoid", (2,)), Step("Mul", (2, 3))))
    erf = Epilogue((column,), (add, Step("Erf", (2,)), Step("Mul", (2, 3))))
    affine = Epilogue((column, column), (Step("Mul", (0, 1)), Step("Add", (3, 2))))
    learned = Epilogue((scalar, scalar), (Step("PRelu", (0, 1)), Step("Add", (3, 2))))
    halve = Epilogue((), (Step("Constant", (), (2.0,)), Step("Div", (0, 1))))
    rest = Epilogue(
        (column,),
        (
            *(Step("PRelu", (0, 1)), Step("Tanh", (2,)), Step("HardSwish", (0,))),
            *(Step("HardSigmoid", (0,), (0.2, 0.5)), Step("Sub", (3, 4)), Step("LeakyRelu", (6,), (0.1,))),
            Step("Mul", (7, 5)),
        ),
    )
    same = Window(1, (13, 11), (3, 3), pads=(1, 1, 1, 1))
    strided = Window(2, (13, 10), (3, 3), (2, 2), pads=(1, 0, 1, 1))
    dilated = Window(1, (9, 14), (2, 3), (1, 2), (3, 2), (2, 1, 0, 3))
    stem = Window(2, (21, 19), (7, 7), (2, 2), pads=(3, 3, 3, 3))

    def dense(rows, columns, batch=1):
        return View((0, rows * columns, columns, 1), batch * rows * columns)

    # Two sequences of 19 tokens, whose queries, keys and values lie side by side: 3 heads of 24.
    queries = View((19 * 216, 24, 216, 1), 2 * 19 * 216)
    keys = View((19 * 216, 24, 1, 216), 2 * 19 * 216, 72)
    values = View(queries.strides, queries.elements, 144)
    scores = View((3 * 361, 361, 19, 1), 6 * 361)
    heads = View((19 * 72, 24, 72, 1), 2 * 19 * 72)

    other = "float16" if dtype == "float32" else "float32"

    def case(kind, *sizes, views=(None, None, None), output=dtype, **more):
        count = 2 if kind in (Conv, Depthwise, BatchMatMul) or more.get("mask_rows") else 1
        inputs = tuple(Operand(dtype, view) for view in views[:count])
        return kind(*sizes, inputs=inputs, output=Operand(output, views[2]), **more)

    def matmul(*sizes_and_views, **more):
        return case(BatchMatMul, *sizes_and_views[:4], views=sizes_and_views[4:], **more)

    return {
        "conv-3x3": case(Conv, same, 32, 72, epilogue=residual),
        "conv-odd-channels": case(Conv, strided, 5, 19, epilogue=silu),
        "conv-dilated": case(Conv, dilated, 8, 24, epilogue=rest),
        "conv-stem": case(Conv, stem, 3, 20, views=(stem.channels_first(3), None, None), epilogue=relu6),
        "conv-grouped": case(Conv, same, 12, 21, groups=3, epilogue=bias),
        "conv-1x1-strided": case(Conv, Window(1, (9, 7), strides=(2, 2)), 24, 40),
        "conv-deep": case(Conv, Window(1, (3, 5), (3, 3), pads=(1, 1, 1, 1)), 136, 48, epilogue=residual),
        "conv-line": case(Conv, Window(2, (1, 37), (1, 5), pads=(0, 2, 0, 2)), 6, 1, epilogue=bias),
        "conv-to-another-type": case(Conv, same, 8, 20, output=other, epilogue=learned),
        "dense": case(Conv, Window(1, (37, 1)), 72, 104, epilogue=erf),
        "dense-one-row": case(Conv, Window(1, (1, 1)), 131, 77, epilogue=bias),
        "depthwise": case(Depthwise, same, 40, epilogue=relu6),
        "depthwise-strided": case(Depthwise, strided, 19, epilogue=residual),
        "depthwise-dilated": case(Depthwise, dilated, 6, output=other, epilogue=learned),
        "max-pool": case(Pool, strided, 24, "max"),
        "average-pool": case(Pool, same, 19, "average", epilogue=silu),
        "average-pool-with-padding": case(Pool, dilated, 6, "average_with_padding"),
        "global-pool": case(Pool, Window(2, (7, 11), (7, 11)), 70, "average"),
        "attention-scores": matmul((2, 3), 19, 19, 24, queries, keys, scores, epilogue=halve),
        "attention-values": matmul((2, 3), 19, 24, 19, scores, values, heads, epilogue=learned),
        "matmul-broadcast": matmul(
            (1, 3),
            7,
            35,
            5,
            dense(7, 5, 3),
            View((0, 0, 35, 1), 175),
            dense(7, 35, 3),
            epilogue=residual,
        ),
        "matmul-transposed": matmul(
            (1, 1),
            9,
            21,
            13,
            View((0, 0, 1, 9), 117),
            dense(13, 21),
            View((0, 0, 1, 9), 189),
            epilogue=bias,
        ),
        "layer-norm": case(LayerNorm, 7, 100, 1e-5, epilogue=affine),
        "layer-norm-narrow": case(LayerNorm, 33, 3, 1e-3, output=other),
        "softmax": case(Softmax, 3, 1001),
        "softmax-masked": case(Softmax, 30, 19, 0.25, mask_rows=2, mask_repeat=15),
    }


def softmax(rows, columns, dtype="float32"):
    return Softmax(rows, columns, inputs=(Operand(dtype),), output=Operand(dtype))
