"""From an fp32 file to the QDQ model that the kernels want."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from pipeline.accuracy.measures import cosine
from pipeline.config.platforms import resolve_platform
from pipeline.config.types import Postprocess
from pipeline.errors import InputError, RefusedError
from pipeline.graph.convert import convert
from pipeline.model.load import load_model
from pipeline.model.session import open_session
from pipeline.model.sizes import load_sizes
from tests.kernel_choice.harness import build
from tests.support.int8 import Listener, dense_chain, noise, save_scenes
from tests.support.models import make_model, node, run_reference, tiny_cnn, tiny_encoder, tiny_resnet
from tests.support.yolo import tiny_yolo

ROWS = noise(16, x=(1, 16))


def graph_of(result):
    return ir.load(result.model.quantized).graph


def grid(value):
    """The scale and zero point that a value was dequantized with, if it was."""
    made = value.producer()
    if made is None or made.op_type != "DequantizeLinear":
        return None
    return tuple(tuple(x.const_value.numpy().ravel()) for x in made.inputs[1:])


def in_float(graph):
    return [n.name for n in graph if n.op_type in ("Conv", "Gemm", "MatMul") and not grid(n.inputs[1])]


def readers(value):
    return {each.op_type for each in value.consumers()}


def answers(result, feed):
    return open_session(load_model(result.model, Listener())).run(None, feed)


def test_a_resnet_has_int8_before_each_layer_and_none_before_its_epilogue(quantize):
    proto, feeds = tiny_resnet(), noise(13, input=(1, 3, 32, 32))
    result = quantize(proto, feeds[1:], inputs={"input": (1, 3, 32, 32)}, agreement_by="cosine")
    graph = graph_of(result)
    assert not in_float(graph)
    assert "BatchNormalization" not in {each.op_type for each in graph}
    for layer in (each for each in graph if each.op_type in ("Conv", "Gemm")):
        steps, scales, zeros = (x.const_value.numpy() for x in layer.inputs[1].producer().inputs)
        assert (steps.dtype, scales.shape, zeros.any()) == (np.int8, steps.shape[:1], False)
        assert (np.abs(steps.astype(int)).reshape(len(steps), -1).max(1) == 127).all()
        assert len(grid(layer.inputs[0])[0]) == 1
    for add in (each for each in graph if each.op_type == "Add"):
        assert sorted(x.producer().op_type for x in add.inputs) == ["Conv", "DequantizeLinear"]
        assert readers(add.outputs[0]) == {"Relu"}
    assert cosine(run_reference(proto, feeds[0]), answers(result, feeds[0])).agreed > 0.999
    assert "7 of 7 layers are in int8, calibrated on 9 inputs." in result.remarks[0]


def test_a_yolos_views_share_a_scale_and_its_decoding_stays_in_float(quantize, tmp_path):
    pictures = save_scenes(tmp_path / "pictures", 8)
    result = quantize(tiny_yolo(), calibration=(str(pictures),), min_agreement=0)
    graph = graph_of(result)
    views = [n for n in graph if n.op_type in ("Concat", "MaxPool", "Resize", "Split") and grid(n.inputs[0])]
    assert {view.op_type for view in views} == {"Concat", "MaxPool", "Resize", "Split"}
    for view in views:
        after = [y.consumers()[0].outputs[0].consumers()[0].outputs[0] for y in view.outputs]
        assert len({grid(x) for x in (*view.inputs, *after) if x and x.const_value is None}) == 1
    (distribution,) = in_float(graph)
    for conv in (each for each in graph if each.op_type == "Conv"):
        assert readers(conv.outputs[0]) in ({"Sigmoid", "Mul"}, {"Reshape"})
        assert (conv.name == distribution) == (conv.inputs[0].producer().op_type == "Softmax")
    assert "(detections)" in result.remarks[0]


def test_a_small_part_of_a_concat_keeps_its_own_scale_for_its_other_reader(quantize):
    body = """small = Conv(x, a) t = Conv(x, b) large = Mul(t, gain) both = Concat<axis=1>(small, large)
              y = Conv(both, c) z = Conv(small, d)"""
    weights = {**dict.fromkeys("abd", (4, 4, 1, 1)), "c": (4, 8, 1, 1), "gain": np.float32(100)}
    proto = build("(float[1,4,6,6] x) => (float[1,4,6,6] y, float[1,4,6,6] z)", body, weights)
    graph = graph_of(quantize(proto, noise(8, x=(1, 4, 6, 6))))
    (concat,) = (each for each in graph if each.op_type == "Concat")
    assert not in_float(graph)
    assert grid(concat.inputs[0])[0][0] * 20 < grid(concat.inputs[1])[0][0]


def test_an_old_transformer_keeps_its_residual_stream_in_float_and_builds(quantize):
    random = np.random.default_rng(0)
    feeds = [
        {"input_ids": random.integers(0, 50, (1, 8)), "attention_mask": np.ones((1, 8), int)}
        for _ in range(9)
    ]
    result = quantize(tiny_encoder(), feeds[1:])
    graph = graph_of(result)
    assert sum(bool(n.op_type == "MatMul" and grid(n.inputs[1])) for n in graph) == 3
    assert not any(grid(x) for n in graph if n.op_type == "Add" for x in n.inputs)
    assert cosine(run_reference(tiny_encoder(), feeds[0]), answers(result, feeds[0])).agreed > 0.999
    assert convert(load_model(result.model, Listener()), result.model, resolve_platform()).outputs


def test_the_layer_that_costs_the_most_is_found_and_kept_in_float(quantize):
    listener = Listener()
    result = quantize(dense_chain(fragile=3), ROWS, listener, min_agreement=0.99)
    assert in_float(graph_of(result)) == ["dense3"]
    assert "stay in float: dense3." in result.remarks[0]
    (unseen,) = noise(1, seed=1, x=(1, 16))
    assert cosine(run_reference(dense_chain(fragile=3), unseen), answers(result, unseen)).agreed > 0.99
    assert listener.bars["Measure each layer"] == (6, 6)
    assert listener.bars["Find the ranges"] == (12, 12)


def test_agreement_is_measured_on_inputs_that_the_ranges_have_not_met(quantize):
    feeds = [{"x": feed["x"] * (50 if number % 4 == 3 else 1)} for number, feed in enumerate(ROWS)]
    with pytest.raises(RefusedError, match=r"best is 0\.\d+ \(cosine\) on 4 inputs kept out"):
        quantize(dense_chain(), feeds, min_agreement=0.99)


def test_an_agreement_out_of_reach_is_refused_with_the_costliest_layers(quantize):
    with pytest.raises(RefusedError, match="cost the most are dense2, ") as refusal:
        quantize(dense_chain(fragile=2), ROWS, min_agreement=1)
    assert refusal.value.code == "low-agreement"


@pytest.mark.parametrize("postprocess", [None, Postprocess("classify", limit=1)])
def test_near_ties_count_only_under_a_written_min_agreement(postprocess, quantize):
    twins = np.eye(16, 4, dtype="float32") * 4
    twins[:, 1] = twins[:, 0] * 0.999
    twins[5, 1] = 0.01  # Under half a step of its column, so int8 loses what decides between the two.
    proto = make_model(
        [node("MatMul", ["x", "w"], ["logits"], "fc")], {"x": [1, 16]}, {"logits": [1, 4]}, {"w": twins}
    )
    rows = np.eye(16, dtype="float32")[:, None]
    tie, clear = rows[0] + rows[5], rows[2]
    feeds = [{"x": (tie if n < 4 else clear) * (1 - n / 100)} for n in range(8)]
    assert "1.0000 (top-1, near ties aside)" in quantize(proto, feeds, postprocess=postprocess).remarks[0]
    with pytest.raises(RefusedError, match=r"best is 0.5000 \(top-1\)"):
        quantize(proto, feeds, postprocess=postprocess, min_agreement=0.95)


def test_fp32_nodes_stay_in_float(quantize):
    assert in_float(graph_of(quantize(dense_chain(), ROWS, fp32_nodes=("dense[05]",)))) == [
        "dense0",
        "dense5",
    ]


@pytest.mark.parametrize("name", ["conv", "bn"])
def test_fp32_nodes_may_name_what_is_folded_into_a_layer(name, quantize):
    result = quantize(tiny_cnn(), noise(8, input=(1, 3, 8, 8)), fp32_nodes=(name,))
    assert "1 of 2 layers are in int8" in result.remarks[0]
    orin = resolve_platform(board="jetson-orin-nano")
    assert convert(load_model(result.model, Listener()), result.model, orin).outputs


def test_a_layer_that_folding_renames_keeps_the_users_name(quantize):
    proto = dense_chain(fragile=3)
    proto.graph.node[3].op_type, proto.graph.node[3].input[0] = "Gemm", "turned"
    proto.graph.node[3].attribute.append(onnx.helper.make_attribute("transA", 1))
    proto.graph.node.insert(3, node("Transpose", ["h2"], ["turned"], perm=[1, 0]))
    assert "stay in float: dense3." in quantize(proto, ROWS, min_agreement=0.99).remarks[0]
    assert in_float(graph_of(quantize(proto, ROWS, fp32_nodes=("dense3",), min_agreement=0))) == ["dense3"]


def test_fp32_nodes_name_a_product_that_has_a_bias(quantize):
    body = "first = MatMul(x, a) h = Add(first, b) y = MatMul(h, a)"
    proto = build("(float[1,4,8] x) => (float[1,4,8] y)", body, {"a": (8, 8), "b": (8,)})
    graph = graph_of(quantize(proto, noise(8, x=(1, 4, 8)), fp32_nodes=("first",)))
    assert in_float(graph) == ["first"]
    assert "Reshape" not in {each.op_type for each in graph}


def test_sizes_are_calibrated_where_the_file_stores_0_for_any_size(quantize):
    proto = dense_chain()
    for value in (*proto.graph.input, *proto.graph.output):
        value.type.tensor_type.shape.dim[0].dim_value = 0
    sizes = ({"x": (1, 16)}, {"x": (2, 16)})
    result = quantize(proto, [*ROWS[:4], *noise(4, x=(2, 16))], inputs=sizes[0], sizes=sizes)
    assert [size.loaded.inputs[0].shape for size in load_sizes(result.model, Listener())] == [
        (1, 16),
        (2, 16),
    ]


def test_the_result_is_cached_for_every_target_until_an_input_changes(quantize):
    first, listener = quantize(dense_chain(), ROWS), Listener()
    orin = resolve_platform(board="jetson-orin-nano")
    assert quantize(dense_chain(), ROWS, listener, orin) == first
    assert not listener.bars
    others = (
        quantize(dense_chain(), [*ROWS[1:], *noise(1, 5, x=(1, 16))]),
        quantize(dense_chain(seed=1), ROWS),
    )
    assert len({each.model.quantized for each in (first, *others)}) == 3


@pytest.mark.parametrize(("arch", "precision"), [("sm_53", "fp16"), ("sm_60", "fp16"), ("sm_62", "int8")])
def test_a_gpu_without_int8_gets_fp16_and_is_told(arch, precision, quantize):
    result = quantize(dense_chain(), ROWS, platform=resolve_platform(arch=arch, cuda="10.2"))
    assert (result.model.precision, bool(result.model.quantized)) == (precision, precision == "int8")
    assert any("runs in fp16" in each for each in result.warnings) == (precision == "fp16")


def test_calibrating_with_no_samples_for_smoke_is_warned_of(quantize, tmp_path):
    assert "`samples`" in quantize(dense_chain(), ROWS).warnings[0]
    assert not quantize(dense_chain(), ROWS, samples=(f"{tmp_path}/data/*.npz",)).warnings


def test_a_file_that_is_quantized_already_is_taken_as_it_is(quantize):
    proto = onnx.load(quantize(dense_chain(), ROWS).model.quantized)
    assert quantize(proto).model.quantized is None


def test_weights_in_a_file_of_their_own_are_quantized_alike(quantize, tmp_path):
    inside = quantize(dense_chain(fragile=3), ROWS, min_agreement=0.99)
    proto = dense_chain(fragile=3)
    onnx.external_data_helper.convert_model_to_external_data(proto, location="net.data", size_threshold=0)
    outside = quantize(proto, ROWS, min_agreement=0.99)
    (tmp_path / "net.data").unlink()
    np.testing.assert_array_equal(answers(outside, ROWS[0]), answers(inside, ROWS[0]))


def test_a_cut_model_with_its_weights_among_its_inputs_is_quantized(quantize):
    proto = tiny_cnn()
    proto.graph.input.extend(
        onnx.helper.make_tensor_value_info(each.name, each.data_type, each.dims)
        for each in proto.graph.initializer
    )
    (feed, *feeds) = noise(9, input=(1, 3, 8, 8))
    result = quantize(proto, feeds, outputs=("pooled",))
    assert [x.shape for x in answers(result, feed)] == [(1, 8, 1, 1)]
    assert [each.op_type for each in graph_of(result)].count("DequantizeLinear") == 2


UNKNOWN_TOKENS = [
    {"input_ids": np.full((1, 8), n or 99), "attention_mask": np.ones((1, 8), int)} for n in range(8)
]
NO_LAYERS = make_model([node("Relu", ["x"], ["y"])], {"x": [1, 16]}, {"y": [1, 16]})


@pytest.mark.parametrize(
    ("proto", "feeds", "keys", "code", "words"),
    [
        (dense_chain(), (), {}, "no-calibration", "it has none"),
        (dense_chain(), ROWS[:7], {}, "no-calibration", "different inputs: 7"),
        (dense_chain(), ROWS[:2] * 8, {}, "no-calibration", "different inputs: 2"),
        (dense_chain(), (), {"calibration": ("/nowhere/*.npz",)}, "bad-samples", "`calibration`"),
        (dense_chain(), noise(8, x=(2, 16)), {}, "bad-samples", r"but the model takes \[1, 16\]"),
        (dense_chain(), [{"x": ROWS[0]["x"] * np.inf}, *ROWS], {}, "bad-samples", "00.npz, the tensor 'x'"),
        (dense_chain(), ROWS, {"fp32_nodes": ("dense9",)}, "unknown-node", "dense9"),
        (tiny_encoder(), UNKNOWN_TOKENS, {}, "bad-samples", r"cannot run net.onnx on \S+00.npz"),
        (NO_LAYERS, ROWS, {}, "nothing-to-quantize", "no convolution"),
    ],
)
def test_bad_calibration_is_refused(proto, feeds, keys, code, words, quantize):
    with pytest.raises(InputError, match=words) as refusal:
        quantize(proto, feeds, **keys)
    assert refusal.value.code == code


def test_pictures_do_not_leave_another_input_to_noise(quantize, tmp_path):
    proto = tiny_yolo()
    proto.graph.input.append(onnx.helper.make_tensor_value_info("speed", onnx.TensorProto.FLOAT, [1]))
    with pytest.raises(InputError, match="leave the input 'speed'"):
        quantize(proto, calibration=(str(save_scenes(tmp_path / "pictures", 8)),))
