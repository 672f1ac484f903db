"""Quantized files run in int8, on each instruction set that can be had here."""

import json
import subprocess
import uuid
from collections import Counter
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

from pipeline.build.steps import build as build_release
from pipeline.config.platforms import resolve_platform
from pipeline.config.types import Model, Target
from pipeline.graph.convert import convert
from pipeline.graph.fusions import fuse
from pipeline.graph.prepare import prepare
from pipeline.kernels.choice import Choice
from pipeline.model.load import load_model
from pipeline.model.session import open_session
from pipeline.progress import Reporter
from pipeline.sim.identity import identity_for
from pipeline.sim.rootfs import build_root
from testbed.in_process import Workshop, run_release
from tests.kernel_choice.harness import build
from tests.smoke.conftest import Warnings
from tests.support.bundles import TOOLCHAIN, build_bundle
from tests.support.gpu_kit import with_x86_host
from tests.support.models import save
from tests.support.runner import Release
from tests.support.standin import gpu_environment

SIGNATURE = "(float[1,3,80,72] x) => (float[1,10] y, float[1,32,10,9] features)"
BODY = """
    a0 = Conv<pads=[1,1,1,1], strides=[4,4]>(x, stem, bias) a1 = Relu(a0)
    a = MaxPool<kernel_shape=[2,2], strides=[2,2]>(a1)
    b0 = Conv<pads=[1,1,1,1]>(a, square, bias) b1 = Sigmoid(b0) b = Mul(b0, b1)
    c0 = Conv<pads=[1,1,1,1], group=16>(b, depthwise) c1 = Add(c0, a) c = Relu(c1)
    d = Concat<axis=1>(c, b) features = Conv(d, pointwise)
    p = GlobalAveragePool(features) f = Flatten(p) y = Gemm<transB=1>(f, dense)
"""
LOPSIDED = partial(np.random.default_rng(0).uniform, -0.4, 0.5)  # So that zero points are off centre.
WEIGHTS = {
    "stem": LOPSIDED((16, 3, 3, 3)),
    "bias": (16,),
    "square": LOPSIDED((16, 16, 3, 3)),
    "depthwise": LOPSIDED((16, 1, 3, 3)),
    "pointwise": (32, 32, 1, 1),
    "dense": (10, 32),
}
FORMS = {
    "pairs": ("QDQ", "QInt8", "QInt8", True),
    "pairs, with zero points in the weights": ("QDQ", "QUInt8", "QUInt8", False),
    "operators": ("QOperator", "QUInt8", "QInt8", True),
}
PICTURES = np.random.default_rng(0).standard_normal((4, 1, 3, 80, 72), "float32")


def quantized(form, folder):
    layout, activations, weights, per_channel = FORMS[form]
    feeds = ({"x": x} for x in PICTURES)
    quantization.quantize_static(
        save(build(SIGNATURE, BODY, WEIGHTS), folder / "float.onnx"),
        folder / "model.onnx",
        type("Reader", (), {"get_next": lambda _: next(feeds, None)})(),
        quantization.QuantFormat[layout],
        per_channel=per_channel,
        activation_type=quantization.QuantType[activations],
        weight_type=quantization.QuantType[weights],
    )
    return Model("net", str(folder / "model.onnx"))


def kernels_of(model, platform):
    prepared = prepare(convert(load_model(model, Reporter()), model, platform), platform)
    nodes = onnx.load_from_string(prepared.graph).graph.node
    return [Choice.decode(node.attribute[0].s).workload for node in nodes if node.domain]


def assert_within_two_steps(features, model):
    _, wanted = open_session(load_model(model, Reporter())).run(None, {"x": PICTURES[0]})
    steps = np.rint(np.abs(features - wanted) / np.diff(np.unique(wanted)).min())
    assert steps.max() <= 2
    assert np.mean(steps > 0) < 0.01


@pytest.mark.parametrize("form", FORMS)
def test_each_form_runs_in_int8_and_gives_the_reference_answer(form, tmp_path):
    model, platform = quantized(form, tmp_path), resolve_platform(mcpu="native")
    reads = Counter((type(x).__name__, x.inputs[0].dtype) for x in kernels_of(model, platform))
    # A first layer whose weights need nine bits stays in float.
    stem = "float32" if "zero points" in form else "int8"
    assert reads == Counter({("Conv", "int8"): 3, ("Depthwise", "int8"): 1, ("Pool", "int8"): 2}) + Counter(
        [("Conv", stem)]
    )
    manifest = Workshop.open(platform, "system" if TOOLCHAIN == "system" else "native").build(model, tmp_path)
    assert_within_two_steps(run_release(tmp_path, manifest, [PICTURES[0]])[1], model)


def smoke_tested(model, board, jetpack, folder):
    """The release, its kernels' source and the build's warnings."""
    platform, warnings = with_x86_host(resolve_platform(board=board, jetpack=jetpack)), Warnings()
    bundle = build_release(Target("gpu", platform, (model,)), model, TOOLCHAIN, warnings).bundle
    source = (bundle.path.parent / "size-0/kernels.cu").read_text().partition("// end jetship intrinsics")[2]
    release = Release(bundle.unpack(folder / "release"), gpu_environment(platform))
    status, report = release.report("smoke")
    assert status == 0, report["error"]
    return release, source, "".join(warnings)


@pytest.mark.parametrize(
    ("board", "jetpack", "instruction"),
    [
        ("jetson-tx2", "4.6", "jetship_dp4a("),
        ("jetson-xavier-nx", "4.6", "jetship_mma8("),
        ("jetson-orin-nano", "6.2", "jetship_mma_sync8("),
    ],
)
def test_each_board_uses_its_own_instruction(board, jetpack, instruction, tmp_path):
    model = quantized("pairs", tmp_path)
    release, source, _ = smoke_tested(model, board, jetpack, tmp_path)
    assert instruction in source
    assert_within_two_steps(release.infer({"x": PICTURES[0]}, tmp_path)[1], model)


@pytest.mark.parametrize(("board", "first"), [("jetson-orin-nano", "Conv"), ("jetson-xavier-nx", "Pool")])
def test_a_first_layer_on_patches_quantizes_the_picture_itself(board, first, tmp_path):
    kernel = kernels_of(quantized("pairs", tmp_path), resolve_platform(board=board))[0]
    assert (type(kernel).__name__, kernel.inputs[0].dtype) == (first, "float32")


def test_smoke_foresees_the_steps_that_an_orins_coarse_silu_moves(tmp_path):
    """The layer is so small that fp32's own rounding moves none."""
    body = """
        xq = QuantizeLinear(x, coarse, zero) xd = DequantizeLinear(xq, coarse, zero)
        wd = DequantizeLinear(w, fine, zero) a = Conv(xd, wd) s = Sigmoid(a) b = Mul(a, s)
        yq = QuantizeLinear(b, step, low) yd = DequantizeLinear(yq, step, low) y = Conv(yd, wd)
    """
    numbers = {"coarse": np.float32(0.031), "fine": np.float32(0.0037), "step": np.float32(0.013)}
    weights = np.random.default_rng(0).integers(-127, 128, (16, 16, 1, 1), np.int8)
    constants = {**numbers, "zero": np.int8(0), "low": np.int8(-100), "w": weights}
    file = save(build("(float[1,16,4,4] x) => (float[1,16,4,4] y)", body, constants), tmp_path / "model.onnx")
    _, source, _ = smoke_tested(Model("net", str(file)), "jetson-orin-nano", "6.2", tmp_path)
    assert "jetship_coarse_silu(" in source


@pytest.mark.parametrize(("outputs", "precision"), [((), "fp32"), (("b_DequantizeLinear_Output",), "fp16")])
def test_a_nano_takes_fp16_unless_that_would_fail_smoke(outputs, precision, tmp_path):
    """`features` has steps so coarse that one of them changes what smoke takes for a probability."""
    model = replace(quantized("pairs", tmp_path), outputs=outputs)
    _, source, warnings = smoke_tested(model, "jetson-nano", "4.6", tmp_path)
    assert f"runs in {precision}" in warnings
    assert ("jetship_fma_half2<" in source) == (precision == "fp16")


@pytest.mark.parametrize("file", ["float.onnx", "model.onnx"])
def test_a_nano_loads_and_converts_a_model_once(file, tmp_path):
    outputs = ("b_DequantizeLinear_Output",) if file == "model.onnx" else ()
    model = replace(quantized("pairs", tmp_path), path=str(tmp_path / file), outputs=outputs)
    platform = with_x86_host(resolve_platform(board="jetson-nano", jetpack="4.6"))
    with (
        patch("pipeline.model.sizes.load_model", wraps=load_model) as loads,
        patch("pipeline.graph.convert.fuse", wraps=fuse) as conversions,
    ):  # The target's name is new, so that the cache has no such bundle.
        build_release(Target(uuid.uuid4().hex, platform, (model,)), model, TOOLCHAIN, Reporter())
    assert (loads.call_count, conversions.call_count) == (1, 1)


@pytest.mark.parametrize("mcpu", ["cortex-a57", "cortex-a78ae"], ids=["smlal", "sdot"])
def test_neon_sums_are_exact_under_qemu(mcpu, tmp_path):
    random = np.random.default_rng(0)
    x, weights = (
        random.integers(-256, 256, size).clip(-128, 127) for size in ((1, 37, 7, 5), (19, 37, 3, 3))
    )
    weights[0], weights[1], x[:, :, :3], x[:, :, -3:] = -128, 127, -128, 127
    constants = {"w": weights.astype(np.int8), "zero": np.int8(127)}
    proto = build(
        "(int8[1,37,7,5] x) => (int32[1,19,7,5] y)", "y = ConvInteger<pads=[1,1,1,1]>(x, w, zero)", constants
    )
    platform = resolve_platform(mtriple="aarch64-linux-gnu", mcpu=mcpu)
    release = build_bundle(proto, platform, tmp_path).unpack(tmp_path / "release")
    (conv,) = (
        each
        for each in json.loads((release / "manifest.json").read_text())["compiled"]["functions"]
        if each["workload"]
    )
    assert "accumulator=int32" in conv["workload"]
    np.save(tmp_path / "x.npy", x.astype(np.int8))

    emulate = build_root(identity_for(Target("arm", platform, ())), Reporter()) / "bin/emulate"
    subprocess.run(
        [emulate, release / "run", "--input", f"x={tmp_path / 'x.npy'}", "--out", tmp_path / "out"],
        check=True,
    )

    padded = np.pad(x[0] - 127, ((0, 0), (1, 1), (1, 1)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
    np.testing.assert_array_equal(
        np.load(tmp_path / "out/0.npy")[0], np.einsum("cyxij,fcij->fyx", windows, weights)
    )
