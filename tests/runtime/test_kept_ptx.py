"""Smoke keeps what the driver makes of PTX, and no later load compiles it again."""

import os
import shutil
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from onnx import helper, numpy_helper

from pipeline.config.types import Target
from pipeline.delivery.deploy import deploy_to
from pipeline.device.local import LocalTransport
from pipeline.progress import Reporter
from tests.support import gpu_kit
from tests.support.bundles import build_bundle
from tests.support.models import make_model
from tests.support.runner import Release, environment_of, platform_of

KEPT = "compiled-ptx.bin"
NO_JIT = {"CUDA_DISABLE_PTX_JIT": "1"}
X = np.arange(8, dtype="float32").reshape(1, 8)


def bundle_of(folder, operator="Mul", weight=2):
    model = make_model([helper.make_node(operator, ["x", "w"], ["y"])], {"x": [1, 8]}, {"y": [1, 8]})
    model.graph.initializer.append(numpy_helper.from_array(X + weight, "w"))
    return build_bundle(model, platform_of("standin"), folder)


def smoked(bundle, folder, environment):
    release = Release(bundle.unpack(folder / "release"), environment)
    status, report = release.report("smoke")
    assert (status, report["ptx"]) == (0, "kept")
    return release


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kept")
    return smoked(bundle_of(folder), folder, environment_of("standin"))


@pytest.fixture
def release(original, tmp_path):
    return replace(original, folder=shutil.copytree(original.folder, tmp_path / "copy"))


def loads_without_compiling(release, **variables):
    status, report = release.report("bench", "--runs", 1, **NO_JIT, **variables)
    assert status == 0 or "JIT_COMPILATION_DISABLED" in report["error"]["message"]
    return status == 0


def test_a_copy_elsewhere_needs_no_compiler_home_or_driver_cache(release, tmp_path):
    (y,) = release.infer({"x": X}, tmp_path, **NO_JIT, HOME="/nonexistent", CUDA_CACHE_DISABLE="1")
    np.testing.assert_array_equal(y, X * (X + 2))


def test_a_variable_passes_the_file_over(release):
    assert not loads_without_compiling(release, JETSHIP_KEPT_PTX="0")


@pytest.mark.gpu
def test_a_real_driver_loads_what_it_linked(tmp_path):
    release = smoked(gpu_kit.bundle_of("frames-doubling", tmp_path), tmp_path, {"CUDA_CACHE_DISABLE": "1"})
    x = np.arange(4096 * 64, dtype="float32").reshape(4096, 64)
    np.testing.assert_array_equal(release.infer({"x": x}, tmp_path, **NO_JIT)[0], 2 * x + 1)
    (release.folder / KEPT).unlink()
    assert not loads_without_compiling(release)


def _pipe(file):
    file.unlink()
    os.mkfifo(file)


def _of_another_model(file):
    (folder := file.parents[1] / "other").mkdir()
    shutil.copyfile(smoked(bundle_of(folder, "Add"), folder, environment_of("standin")).folder / KEPT, file)


DAMAGES = {
    "empty": lambda file: file.write_bytes(b""),
    "cut after its first line": lambda file: file.write_bytes(file.read_bytes().splitlines(True)[0]),
    "cut": lambda file: file.write_bytes(file.read_bytes()[:-100]),
    "changed": lambda file: file.write_bytes(file.read_bytes().replace(b"mul.", b"add.")),
    "a pipe": _pipe,
    "of another model": _of_another_model,
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_bad_file_never_reaches_the_driver_and_smoke_replaces_it(release, tmp_path, damage):
    file = release.folder / KEPT
    whole = file.read_bytes()
    DAMAGES[damage](file)
    done = release.run("bench", **NO_JIT)
    assert (done.returncode, done.stderr.count("simulated GPU:")) == (6, 1), done.stderr
    assert "JIT_COMPILATION_DISABLED" in done.stderr
    np.testing.assert_array_equal(release.infer({"x": X}, tmp_path)[0], X * (X + 2))
    assert release.report("smoke")[0] == 0
    assert file.read_bytes() == whole


def test_another_driver_compiles_again_and_only_smoke_keeps_that(release, tmp_path):
    newer = {"JETSHIP_SIM_GPU": release.environment["JETSHIP_SIM_GPU"].replace("10020", "10030")}
    library = Path(release.environment["LD_LIBRARY_PATH"], "libcuda.so.1").read_bytes()
    (tmp_path / "libcuda.so.1").write_bytes(library)
    assert loads_without_compiling(release, LD_LIBRARY_PATH=str(tmp_path)), "a container mounts it elsewhere"
    (tmp_path / "libcuda.so.1").write_bytes(library + b"another build")
    assert not loads_without_compiling(release, LD_LIBRARY_PATH=str(tmp_path))
    assert release.report("bench", **newer)[0] == 0
    assert not loads_without_compiling(release, **newer)
    assert release.report("smoke", **newer)[0] == 0
    assert loads_without_compiling(release, **newer)
    assert [file.name for file in release.folder.glob(f"{KEPT}*")] == [KEPT]


@pytest.mark.parametrize("fault", ["cuLaunchKernel:701", "cuLaunchKernel:SIGKILL", "wrong-output"])
def test_code_that_did_not_pass_is_not_kept(release, fault):
    (release.folder / KEPT).unlink()
    assert release.run("smoke", **environment_of("standin", fault=fault)).returncode != 0
    assert list(release.folder.glob(f"{KEPT}*")) == []


@pytest.mark.parametrize("call", ["cuLinkCreate_v2", "cuLinkAddData_v2", "cuLinkComplete"])
def test_smoke_passes_where_the_linker_fails(release, call):
    (release.folder / KEPT).unlink()
    status, report = release.report("smoke", **environment_of("standin", fault=f"{call}:999"))
    assert (status, report["ptx"], list(release.folder.glob(f"{KEPT}*"))) == (0, "compiled", [])


def test_smoke_passes_where_the_file_cannot_be_written(release):
    (release.folder / KEPT).unlink()
    (release.folder / KEPT).mkdir()
    status, report = release.report("smoke")
    assert (status, report["ptx"], len(list(release.folder.glob(f"{KEPT}*")))) == (0, "compiled", 1)


@pytest.mark.parametrize("mode", [0o644, 0o640])
def test_it_is_as_readable_as_the_model_whatever_the_umask(release, mode):
    (release.folder / KEPT).unlink()
    (release.folder / "model.so").chmod(mode)
    before = os.umask(0o077)
    try:
        assert release.report("smoke")[0] == 0
    finally:
        os.umask(before)
    assert (release.folder / KEPT).stat().st_mode & 0o777 == mode


def test_a_folder_that_no_installer_made_borrows_from_no_neighbour(original, tmp_path):
    for name in ("theirs", "ours"):
        folder = shutil.copytree(original.folder, tmp_path / "releases" / name)
    (folder / KEPT).unlink()
    assert replace(original, folder=folder).report("smoke", **NO_JIT)[0] == 6


def test_retrained_releases_compile_nothing_and_take_their_file_with_them(tmp_path, monkeypatch):
    bundles = [bundle_of(tmp_path, weight=weight) for weight in (2, 3, 5)]
    target = Target("gpu", bundles[0].manifest.platform, (), root=str(tmp_path / "device"), keep=2)

    def deploy(bundle, **variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        with closing(LocalTransport()) as transport:
            return deploy_to(transport, bundle, target, Reporter())

    deploy(bundles[0], **environment_of("standin"))
    assert [deploy(bundle, **NO_JIT).changed for bundle in (*bundles, bundles[1])] == [
        False,
        True,
        True,
        True,
    ]
    kept = {file.parent.name for file in (tmp_path / "device").rglob(f"{KEPT}*")}
    assert kept == {bundle.release for bundle in bundles[1:]}
