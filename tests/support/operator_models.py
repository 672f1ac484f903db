"""Models of the operators that we rewrite, at odd sizes. Many share a model, since each costs a compile."""

import numpy as np

from tests.support.models import make_model, node, random_weights


def _model(nodes, inputs, weights, opset=19, **types):
    """Every value that no node reads is an output, of float32 unless `types` says otherwise."""
    read = {name for each in nodes for name in each.input}
    names = [name for each in nodes for name in each.output if name and name not in read]
    return make_model(
        nodes, inputs, {name: (types.get(name, "float32"), None) for name in names}, weights, opset
    )


def transposed_convolutions():
    settings = [
        {"strides": [2, 2], "pads": [1, 1, 1, 1], "output_padding": [1, 1]},
        {"strides": [3, 2], "output_shape": [16, 14]},
        {"strides": [2, 2], "auto_pad": "SAME_LOWER"},
        {"strides": [1, 4], "dilations": [2, 1], "pads": [2, 0, 0, 1], "group": 2},
    ]
    nodes = [
        node("ConvTranspose", ["x", "w", "" if "group" in keys else "b"], [f"y{index}"], **keys)
        for index, keys in enumerate(settings)
    ]
    return _model(nodes, {"x": [1, 4, 5, 7]}, random_weights(w=(4, 3, 3, 3), b=3))


def resizes():
    settings = [
        ("up", {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}),
        ("sizes", {"mode": "nearest"}),
        ("sizes", {"mode": "linear", "coordinate_transformation_mode": "align_corners"}),
        ("up", {"mode": "linear", "coordinate_transformation_mode": "pytorch_half_pixel"}),
        ("sizes", {"mode": "cubic"}),
        ("down", {"mode": "linear", "antialias": 1}),
    ]
    nodes = [
        node("Resize", ["x", "", "", name] if name == "sizes" else ["x", "", name], [f"y{index}"], **keys)
        for index, (name, keys) in enumerate(settings)
    ]
    scales = {"up": np.float32([1, 1, 2, 1.7]), "down": np.float32([1, 1, 0.3, 0.5])}
    return _model(nodes, {"x": [1, 2, 11, 14]}, scales | {"sizes": np.array([1, 2, 17, 9])})


def pools():
    window = {"kernel_shape": [3, 2], "strides": [2, 3], "pads": [1, 0, 1, 1]}
    nodes = [
        node("AveragePool", ["x"], ["dilated"], dilations=[2, 2], **window),
        node("AveragePool", ["x"], ["ceiling"], ceil_mode=1, count_include_pad=1, **window),
        node("MaxPool", ["x"], ["largest", "places"], ceil_mode=1, **window),
        node("MaxPool", ["x"], ["same"], kernel_shape=[2, 3], strides=[2, 2], auto_pad="SAME_LOWER"),
        node("AveragePool", ["volume"], ["cubes"], kernel_shape=[2, 2, 3], pads=[1, 0, 1, 0, 1, 1]),
    ]
    return _model(nodes, {"x": [2, 3, 10, 11], "volume": [1, 2, 3, 4, 5]}, {}, places="int64")


def selections():
    """Rounding makes ties, which must go to the lower index."""
    nodes = [
        node("Round", ["x"], ["tied"]),
        node("TopK", ["tied", "k"], ["top", "top_at"]),
        node("TopK", ["x", "two"], ["bottom", "bottom_at"], axis=0, largest=0),
        node("ArgMax", ["tied"], ["last"], axis=1, select_last_index=1),
        node("CumSum", ["x", "axis"], ["running"], reverse=1, exclusive=1),
        node("ScatterND", ["x", "rows", "x"], ["scattered"], reduction="add"),
    ]
    weights = {
        "k": np.array([37]),
        "two": np.array([2]),
        "axis": np.array(1),
        "rows": np.array([[2], [0], [-1]]),
    }
    return _model(nodes, {"x": [3, 301]}, weights, top_at="int64", bottom_at="int64", last="int64")


def detector_head(lowest_score=0.0):
    """The outputs' sizes depend on the data."""
    nodes = [
        node("NonMaxSuppression", ["boxes", "scores", "most", "overlap", "lowest"], ["picks"]),
        node("Gather", ["picks", "box_column"], ["column"], axis=1),
        node("Squeeze", ["column", "one"], ["chosen"]),
        node("Gather", ["boxes", "chosen"], ["kept"], axis=1),
        node("GatherND", ["scores", "picks"], ["logits"]),
        node("Sigmoid", ["logits"], ["confidence"]),
    ]
    weights = {"most": np.array([20]), "overlap": np.float32([0.2]), "lowest": np.float32([lowest_score])}
    weights |= {"box_column": np.array([2]), "one": np.array([1])}
    return _model(nodes, {"boxes": [2, 75, 4], "scores": [2, 3, 75]}, weights)


def quantized_layers():
    random = np.random.default_rng(0)
    nodes = [
        node("DynamicQuantizeLinear", ["x"], ["q", "scale", "zero"]),
        node("MatMulInteger", ["q", "w", "zero"], ["sums"]),
        node("QuantizeLinear", ["x", "steps", "zeros"], ["levels"], axis=0),
        node("DequantizeLinear", ["levels", "steps", "zeros"], ["rounded"], axis=0),
    ]
    weights = {"w": random.integers(-64, 64, (70, 9), "int8"), "zeros": np.int8([0, -5, 100])}
    return _model(nodes, {"x": [3, 70]}, weights | {"steps": np.float32([0.01, 0.02, 0.05])}, sums="int32")


def old_operator_forms():
    nodes = [
        node("Softmax", ["x"], ["flat_softmax"]),
        node("Clip", ["x"], ["clipped"], max=0.5),
        node("Pad", ["clipped"], ["padded"], pads=[0, 0, 1, 2, 0, 0, 2, 0], mode="reflect"),
        node("Slice", ["padded"], ["cut"], starts=[1], ends=[-1], axes=[2]),
        node("Split", ["cut"], ["left", "right"], axis=1),
        node("ReduceSum", ["left"], ["total"], axes=[-1], keepdims=0),
        node("Upsample", ["right", "scales"], ["larger"]),
    ]
    return _model(nodes, {"x": [1, 2, 4, 5]}, {"scales": np.float32([1, 1, 2, 3])}, opset=9)


def sequence_layers():
    nodes = [
        node(
            "LSTM",
            ["x", "w", "r", "b", "lengths"],
            ["states", "", "memory"],
            hidden_size=3,
            direction="bidirectional",
        ),
        node("Einsum", ["x", "mixer"], ["mixed"], equation="t...f,fo->o...t"),
    ]
    weights = random_weights(w=(2, 12, 5), r=(2, 12, 3), b=(2, 24), mixer=(5, 4))
    return _model(nodes, {"x": [3, 2, 5]}, weights | {"lengths": np.int32([3, 2])})


def half_sums():
    """Summed in fp16, these would stall at 2048."""
    nodes = [
        node("Mul", ["x", "x"], ["squares"]),
        node("ReduceSum", ["squares"], ["total"]),
        node("MatMul", ["squares", "ones"], ["product"]),
    ]
    inputs = {"x": ("float16", [20000])}
    return _model(nodes, inputs, {"ones": np.ones(20000, "float16")}, total="float16", product="float16")


MODELS = {
    make.__name__: make
    for make in (
        transposed_convolutions,
        resizes,
        pools,
        selections,
        detector_head,
        quantized_layers,
        old_operator_forms,
        sequence_layers,
        half_sums,
    )
}
