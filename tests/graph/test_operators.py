"""Rewritten operators, through the compiler and the runtime, against ONNX Runtime."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks.in_process import Workshop, run_release
from pipeline.config.platforms import resolve_platform
from pipeline.config.types import Model
from pipeline.model.load import load_model
from pipeline.model.reference import reference_samples
from pipeline.progress import Reporter
from tests.support.bundles import TOOLCHAIN, build_bundle, unpack
from tests.support.gpu_kit import with_x86_host
from tests.support.models import save, tiny_encoder
from tests.support.operator_models import MODELS, detector_head
from tests.support.runner import real_gpu_keys
from tests.support.standin import gpu_environment


@pytest.fixture(scope="module")
def workshop():
    return Workshop.open(resolve_platform(mcpu="native"), "system" if TOOLCHAIN == "system" else "native")


def check(workshop, proto, folder, **keys):
    """Returns the last sample's outputs."""
    model = Model("net", str(save(proto, folder / "model.onnx")), **keys)
    manifest = workshop.build(model, folder)
    for inputs, expected in reference_samples(load_model(model, Reporter()), model):
        outputs = run_release(folder, manifest, inputs)
        for spec, output, reference in zip(manifest.outputs, outputs, expected, strict=True):
            limit = manifest.tolerance.rtol if model.precision or output.dtype == "float16" else 1e-5
            allowed = limit * np.abs(reference).max(initial=0) if output.dtype.kind == "f" else 0
            np.testing.assert_allclose(output, reference, 0, allowed, err_msg=spec.name, strict=True)
    return outputs


@pytest.mark.parametrize("name", MODELS)
def test_operators_on_the_cpu(workshop, tmp_path, name):
    assert all(output.size for output in check(workshop, MODELS[name](), tmp_path))


@pytest.mark.gpu
@pytest.mark.parametrize("name", MODELS)
def test_operators_on_a_gpu(tmp_path, name):
    check(Workshop.open(resolve_platform(**real_gpu_keys()), TOOLCHAIN), MODELS[name](), tmp_path)


@pytest.mark.parametrize("name", ["selections", "detector_head"])
def test_our_own_kernels_on_a_simulated_nano(tmp_path, name):
    platform = with_x86_host(resolve_platform(board="jetson-nano", jetpack="4.6"))
    release = unpack(build_bundle(MODELS[name](), platform, tmp_path), tmp_path / "release")
    environment = os.environ | gpu_environment(platform)
    done = subprocess.run([release / "run", "smoke"], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_detector_may_find_nothing(workshop, tmp_path):
    assert [output.shape for output in check(workshop, detector_head(100), tmp_path)] == [(2, 0, 4), (0,)]


def test_an_attention_mask_survives_fp16(workshop, tmp_path):
    assert np.isfinite(check(workshop, tiny_encoder(), tmp_path, precision="fp16")[0]).all()


def test_a_sample_of_the_node_tests():
    command = [sys.executable, "-m", "benchmarks.node_tests", "--sample", "40"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(done.stdout.split(": ")[1].split()[0]) >= 20, done.stdout
