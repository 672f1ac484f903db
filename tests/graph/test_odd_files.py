"""Models with odd sizes or an old exporter's habits, against results worked out in NumPy."""

import os
import subprocess

import numpy as np
import onnx
import pytest
import yaml

from pipeline.config.platforms import resolve_platform
from pipeline.errors import InputError
from tests.kernel_choice.harness import PLATFORMS
from tests.support.bundles import build_bundle
from tests.support.gpu_kit import with_x86_host
from tests.support.models import make_model, node, random_weights
from tests.support.standin import gpu_environment


def deployed(proto, folder, feeds, device="cpu", **keys):
    """The first output for `feeds`, once the release has passed smoke."""
    platform = with_x86_host(PLATFORMS[device])
    run = build_bundle(proto, platform, folder, **keys).unpack(folder / "release") / "run"
    environment = os.environ | (gpu_environment(platform) if platform.gpu else {})
    arguments = ["--out", folder / "out"]
    for name, array in feeds.items():
        np.save(folder / f"{name}.npy", array)
        arguments += ["--input", f"{name}={folder / name}.npy"]
    for command in ([run, "smoke"], [run, *arguments]):
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
    return np.load(folder / "out/0.npy")


def test_a_1d_convolution_may_give_one_number(tmp_path):
    x, w = random_weights(x=(1, 5, 2), w=(1, 5, 2)).values()
    nodes = [node("Conv", ["x", "w"], ["sum"]), node("Tanh", ["sum"], ["y"])]
    result = deployed(make_model(nodes, {"x": x.shape}, {"y": None}, {"w": w}), tmp_path, {"x": x})
    np.testing.assert_allclose(result, np.tanh((x * w).sum(keepdims=True)), 1e-5, strict=True)


def test_a_batch_stored_as_zero_is_refused_with_a_line_that_works(tmp_path):
    x, w = random_weights(x=(1, 5), w=(5, 3)).values()
    nodes = [node("MatMul", ["x", "w"], ["product"]), node("Neg", ["product"], ["y"])]
    proto = onnx.shape_inference.infer_shapes(make_model(nodes, {"x": [0, 5]}, {"y": [0, 3]}, {"w": w}))
    with pytest.raises(InputError, match=r"x \[0, 5\]") as refusal:
        build_bundle(proto, resolve_platform(), tmp_path)
    line = yaml.safe_load(refusal.value.cure.splitlines()[-1])
    result = deployed(proto, tmp_path, {"x": x}, inputs={"x": tuple(line["inputs"]["x"])})
    np.testing.assert_allclose(result, -x @ w, 1e-5, strict=True)


@pytest.mark.parametrize("device", PLATFORMS)
def test_a_cache_may_be_empty(tmp_path, device):
    feeds = random_weights(past=(0, 4), new=(3, 4))
    nodes = [node("Concat", ["past", "new"], ["all"], axis=0), node("Neg", ["all"], ["y"])]
    proto = make_model(nodes, {"past": ["length", 4], "new": [3, 4]}, {"y": None})
    result = deployed(proto, tmp_path, feeds, device, inputs={"past": (0, 4)})
    np.testing.assert_array_equal(result, -feeds["new"], strict=True)


@pytest.mark.parametrize("shape", [(3,), (3, 2, 2)], ids=["for each channel", "for each pixel"])
def test_a_batch_norm_that_says_it_is_not_spatial(tmp_path, shape):
    x = random_weights(1, x=(1, 3, 2, 2))["x"]
    weights = {k: abs(w) for k, w in random_weights(gain=shape, shift=shape, mean=shape, var=shape).items()}
    norm = node("BatchNormalization", ["x", *weights], ["y"], spatial=0)
    result = deployed(make_model([norm], {"x": x.shape}, {"y": None}, weights, opset=7), tmp_path, {"x": x})
    gain, shift, mean, var = (w.reshape((*shape, 1, 1)[:3]) for w in weights.values())
    np.testing.assert_allclose(result, (x - mean) / np.sqrt(var + 1e-5) * gain + shift, atol=1e-6)


def test_nodes_may_share_a_name(tmp_path):
    feeds = random_weights(x=(2, 3))
    steps = [("Abs", "x", "a", "step"), ("Sqrt", "a", "b", "step"), ("Neg", "b", "y", "step#2")]
    nodes = [node(op_type, [source], [result], name) for op_type, source, result, name in steps]
    result = deployed(make_model(nodes, {"x": [2, 3]}, {"y": None}), tmp_path, feeds)
    np.testing.assert_allclose(result, -np.sqrt(abs(feeds["x"])), 1e-6)


def test_an_input_may_be_called_gain(tmp_path):
    feeds = random_weights(spread=(2, 3), gain=(3,))
    proto = make_model([node("Mul", [*feeds], ["y"])], {"spread": [2, 3], "gain": [3]}, {"y": None})
    np.testing.assert_allclose(deployed(proto, tmp_path, feeds), feeds["spread"] * feeds["gain"], 1e-6)
