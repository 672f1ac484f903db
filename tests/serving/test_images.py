"""The image that `package` writes."""

import json
import os
import subprocess
import sys
import tarfile
from contextlib import contextmanager

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline import api
from pipeline.bundle.write import write_bundle
from pipeline.oci.layers import weight_groups
from pipeline.progress import Reporter
from pipeline.sim import programs
from pipeline.sim.gpu import driver_environment
from testbed.keys import new_pair
from testbed.serving import announced_port, serving
from tests.serving.clients import NANO, assert_serves_tiny_cnn, eventually, project
from tests.support.bundles import TOOLCHAIN
from tests.support.cli import CHECKOUT, jetship
from tests.support.models import save, tiny_cnn
from tests.support.parts import require_program
from tests.support.releases import with_wrong_weight


def package(bundle, folder, *keys):
    (result,) = api.package(**project(folder, *keys), bundle=bundle.path, out=folder / "dist")
    assert result.ok, result.error
    return result


def unpack(file, root):
    """Returns the image's config."""
    with tarfile.open(file) as archive:
        (manifest,) = json.load(archive.extractfile("manifest.json"))
        for name in manifest["Layers"]:
            subprocess.run(["tar", "-xzC", root], input=archive.extractfile(name).read(), check=True)
        return json.load(archive.extractfile(manifest["Config"]))


@contextmanager
def container_of(engine, file, *arguments, **options):
    (image,) = engine.images.load(file.read_bytes())
    locked = {"read_only": True, "cap_drop": ["ALL"], "ports": {"8000/tcp": ("127.0.0.1", None)}}
    container = engine.containers.create(image.tags[0], list(arguments) or None, **locked | options)
    try:
        container.start()
        container.reload()
        yield container
    finally:
        container.remove(force=True, v=True)
        image.remove(force=True)


def test_the_cpu_image_passes_smoke_and_serves_under_docker(docker_engine, cpu_cnn, tmp_path):
    project(tmp_path)
    save(tiny_cnn(), tmp_path / "net.onnx")
    done = jetship("package", "--target", "test", "--toolchain", TOOLCHAIN, "--out", "out", cwd=tmp_path)
    assert done.returncode == 0 and f"net-test:{cpu_cnn.release}" in done.stdout
    file = tmp_path / "out/net-test.image.tar"
    assert file.read_bytes() == package(cpu_cnn, tmp_path).file.read_bytes()
    with container_of(docker_engine, file, healthcheck={"interval": 10**8}) as container:
        eventually(lambda: announced_port(container.logs().decode()))
        assert '"ok":true' in container.logs().decode()
        assert_serves_tiny_cnn(container.ports["8000/tcp"][0]["HostPort"])
        eventually(lambda: container.reload() or container.health == "healthy")
        assert container.attrs["Config"]["User"] == "65532"
        container.stop(timeout=120)
        assert container.wait()["StatusCode"] == 0


def test_an_image_that_fails_smoke_serves_nothing(docker_engine, cpu_cnn, tmp_path):
    with container_of(
        docker_engine, package(with_wrong_weight(cpu_cnn, tmp_path), tmp_path).file
    ) as container:
        assert container.wait()["StatusCode"] == 6
        assert b"wrong-output" in container.logs() and not announced_port(container.logs().decode())


def test_the_nanos_image_runs_on_its_own_files_under_qemu(nano_cnn, tmp_path):
    """The driver is the stand-in, where NVIDIA's runtime would put the real one."""
    file, root = package(nano_cnn, tmp_path, NANO).file, tmp_path / "root"
    root.mkdir()
    config = unpack(file, root)
    assert config["architecture"] == "arm64" and "NVIDIA_VISIBLE_DEVICES=all" in config["config"]["Env"]
    parts = [step["created_by"].split()[1] for step in config["history"]]
    assert parts == ["base", "runtime", "code", "samples", "weights", "description"]
    (root / "usr/lib/aarch64-linux-gnu/tegra/libcuda.so.1").symlink_to(programs.driver("aarch64", Reporter()))
    (libraries,) = (setting for setting in config["config"]["Env"] if setting.startswith("LD_"))
    # qemu looks for absolute paths under the -L folder first, and this machine has no others for aarch64.
    qemu = [programs.layer("qemu", Reporter()) / "bin/qemu-execve-aarch64", "-cpu", "cortex-a57", "-L", root]
    qemu += ["-E", libraries]
    environment = driver_environment(nano_cnn.manifest.platform.gpu, 2**31, 2**31, Reporter())
    environment["JETSHIP_SIMULATED"] = "1"
    smoke = subprocess.run(
        [*qemu, root / "release/run", "smoke"], env=os.environ | environment, capture_output=True
    )
    assert smoke.returncode == 0 and json.loads(smoke.stdout)["ok"], smoke.stderr
    with serving(*qemu, root / "release/serve", environment=environment) as server:
        assert_serves_tiny_cnn(server.port)
    for kind in ("oci-archive", "docker-archive"):
        subprocess.run(
            [require_program("skopeo"), "copy", f"{kind}:{file}", f"dir:{tmp_path / kind}"], check=True
        )


def test_what_cannot_be_packaged(cpu_cnn, tmp_path):
    keys = project(tmp_path) | {"out": tmp_path / "dist"}
    with pytest.raises(api.UsageError, match="mender"):
        api.package(**keys, format="mendr")
    (cpu_cnn.unpack(tmp_path / "old") / "serve").unlink()
    (result,) = api.package(**keys, bundle=write_bundle(tmp_path / "old", tmp_path / "old.tar").path)
    assert result.error.code == "no-serve"
    assert api.package(**keys, bundle=cpu_cnn.path, dry=True) == []
    assert not (tmp_path / "dist").exists()


def test_a_mender_artifact_comes_from_the_same_task(cpu_cnn, tmp_path):
    (result,) = api.package(**project(tmp_path), bundle=cpu_cnn.path, out=tmp_path, format="mender")
    assert result.file == tmp_path / "net-test.mender"
    subprocess.run([require_program("mender-artifact"), "validate", result.file], check=True)


@given(st.lists(st.integers(0, 2**28), max_size=400))
def test_weights_never_take_more_layers_than_docker_allows(sizes):
    groups = weight_groups(sizes)
    assert len(groups) <= 81
    assert [index for group in groups for index in group] == list(range(len(sizes)))


def test_the_examples_for_compose_and_kubernetes_are_valid():
    import kubernetes_validate
    import yaml

    examples = CHECKOUT / "examples/serve"
    check = [sys.executable, "-m", "check_jsonschema", "--builtin-schema", "vendor.compose-spec"]
    subprocess.run([*check, examples / "compose.yaml"], check=True)
    documents = yaml.safe_load_all((examples / "kubernetes.yaml").read_text())
    assert len([kubernetes_validate.validate(document, "1.33", strict=True) for document in documents]) == 2


def test_signing_a_mender_artifact_does_not_vouch_for_a_strangers_bundle(cpu_cnn, tmp_path):
    ours, theirs = new_pair(tmp_path, "ours"), new_pair(tmp_path, "theirs")
    keys = project(tmp_path, trusted_keys=[str(ours.public)])
    keys |= {"format": "mender", "sign": ours.private, "out": tmp_path}
    with pytest.raises(api.JetshipError, match="signed by none"):
        api.package(**keys, bundle=theirs.sign(cpu_cnn).path)
    with pytest.raises(api.JetshipError, match="is not signed") as caught:
        api.package(**keys, bundle=cpu_cnn.path)
    assert "`build`" in caught.value.cure  # It has --sign already.
    assert api.package(**keys, bundle=ours.sign(cpu_cnn).path)[0].ok
