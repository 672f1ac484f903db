"""`publish`, and `deploy --bundle oci://...`, with a real registry."""

import io
import json
import os
import re
import socket
import subprocess

import pytest
import requests

from pipeline import api
from pipeline.bundle.write import write_bundle
from pipeline.oci import registry as client
from pipeline.oci.blobs import MANIFEST_TYPE, Blobs, Entry, ImageManifest
from pipeline.oci.reference import Reference
from testbed.models import dense_bundle
from testbed.registry import PROGRAM, running_registry
from tests.serving.clients import project
from tests.support.cli import jetship
from tests.support.logins import by_password, by_token, encoded_login
from tests.support.parts import require_program
from tests.support.releases import rebuilt, snapshot


@pytest.fixture
def registry(tmp_path):
    require_program(PROGRAM)
    with running_registry(tmp_path / "registry") as running:
        yield running


@pytest.fixture
def serveless(cpu_cnn, tmp_path):
    """As an earlier jetship built it. With no image to make, it is quick to publish."""
    (cpu_cnn.unpack(tmp_path / "old") / "serve").unlink()
    return write_bundle(tmp_path / "old", tmp_path / "old.tar")


def publish(keys, bundle, address, **more):
    (result,) = api.publish(**keys, bundle=bundle.path, to=f"oci://{address}/team/models", **more)
    return result


def refusal(keys, reference):
    with pytest.raises(api.JetshipError) as caught:
        api.deploy(**keys, bundle=reference)
    return caught.value


def test_publish_then_deploy_by_digest_and_by_tag(registry, tmp_path):
    first, keys, to = dense_bundle(tmp_path, 0), project(tmp_path), f"oci://{registry.address}/team/models"
    outputs = "--out", "refs", "--report", "report.json"
    done = jetship("publish", "--target", "test", "--bundle", first.path, "--to", to, *outputs, cwd=tmp_path)
    bundle, image = re.findall(r"\S+@sha256:[0-9a-f]{64}", done.stdout)
    assert (tmp_path / "refs/net-test.ref").read_text() == f"{bundle}\n"
    (reported,) = json.loads((tmp_path / "report.json").read_text())["results"]
    assert (reported["bundle"], reported["image"]) == (bundle, image)
    plan = jetship("deploy", "--target", "test", "--bundle", bundle, "--dry", cwd=tmp_path).stdout
    assert f"from {bundle} " in plan
    stored = registry.stored_bytes()

    second = rebuilt(first, tmp_path, {"weights/1.bin": lambda data: data[:-4] + bytes(4)})
    result = publish(keys, second, registry.address)
    assert (
        2**19
        < result.bytes_sent
        <= registry.stored_bytes() - stored
        < first.files["weights/1.bin"].size + 2**15
    )
    assert publish(keys, second, registry.address).bytes_sent == 0

    for reference in (bundle, f"oci://{image}"):
        (deployed,) = api.deploy(**keys, bundle=reference)
        assert (deployed.error, deployed.release) == (None, first.release)
    for name in first.files:
        assert (tmp_path / "device/net/current" / name).read_bytes() == first.read(name)
    assert os.access(tmp_path / "device/net/current/serve", os.X_OK)
    for reference in (to, f"{to}:net-test"):
        assert api.deploy(**keys, bundle=reference)[0].release == second.release
    copy = [require_program("skopeo"), "copy", "--src-tls-verify=false"]
    subprocess.run([*copy, f"docker://{image}", f"dir:{tmp_path}/copy"], check=True)


def test_a_signature_travels_with_the_bundle(registry, serveless, tmp_path):
    openssl = require_program("openssl")
    for words in (
        "ecparam -genkey -name prime256v1 -noout -out key.pem",
        "pkey -in key.pem -pubout -out pub.pem",
    ):
        subprocess.run([openssl, *words.split()], cwd=tmp_path, check=True)
    keys = project(tmp_path, trusted_keys=["pub.pem"])
    unsigned = publish(keys, serveless, registry.address)
    assert unsigned.image is None
    error = refusal(keys, unsigned.bundle)
    assert (error.exit_status, error.code) == (4, "unsigned-bundle") and unsigned.bundle in error.message
    (deployed,) = api.deploy(
        **keys, bundle=publish(keys, serveless, registry.address, sign=tmp_path / "key.pem").bundle
    )
    assert (deployed.error, deployed.release) == (None, serveless.release)


def test_other_bytes_or_none_change_nothing(registry, serveless, tmp_path):
    keys = project(tmp_path)
    reference = publish(keys, serveless, registry.address).bundle
    assert api.deploy(**keys, bundle=reference)[0].ok
    before, manifest = snapshot(tmp_path / "device"), registry.blob(reference.partition("@")[2])
    layer = registry.blob(json.loads(manifest.read_bytes())["layers"][1]["digest"])
    changes = [
        (layer, lambda data: data[:-1] + b"\xff"),
        (layer, lambda data: data[:-1]),
        (layer, lambda data: data + b"x"),
        (manifest, lambda data: data.replace(b'"net"', b'"ten"')),
    ]
    for file, change in changes:
        whole = file.read_bytes()
        file.write_bytes(change(whole))
        error = refusal(keys, reference)
        assert (error.exit_status, error.code) == (2, "registry-altered")
        file.write_bytes(whole)
    layer.unlink()
    assert refusal(keys, reference).code == "not-published"
    assert refusal(keys, f"oci://{registry.address}/team/models:other").code == "not-published"
    assert snapshot(tmp_path / "device") == before


@pytest.mark.parametrize(
    ("part", "name", "words"),
    [
        ("base", "release/run", "none of its layers"),
        ("code", "release/../x", "not a plain file"),
        ("code", "release/run", "SHA256SUMS"),
    ],
)
def test_what_jetship_did_not_publish_is_refused(registry, tmp_path, part, name, words):
    blobs, reference = Blobs(tmp_path), Reference(registry.address, "other", "latest")
    image = ImageManifest(
        blobs.add_json("application/json", {}), [blobs.add_layer(part, {name: Entry.of(b"x")}).descriptor]
    )
    with client.open_repository(reference) as repository:
        for blob in (image.config, *image.layers):
            repository.push_blob(blob, blobs.path(blob))
        repository.push_manifest(blobs.path(blobs.add_json(MANIFEST_TYPE, image)).read_bytes(), "latest")
    error = refusal(project(tmp_path), str(reference))
    assert error.code == "not-a-bundle" and words in error.message and str(reference) in error.message


def test_an_image_in_dockers_format_is_not_taken_for_tampering(registry, cpu_cnn, tmp_path):
    keys, copy = project(tmp_path), f"{registry.address}/copy:latest"
    skopeo = [require_program("skopeo"), "copy", "--src-tls-verify=false", "--dest-tls-verify=false"]
    image = publish(keys, cpu_cnn, registry.address).image
    subprocess.run([*skopeo, "--format=v2s2", f"docker://{image}", f"docker://{copy}"], check=True)
    assert refusal(keys, f"oci://{copy}").code == "not-a-bundle"


def test_a_layer_is_sent_in_pieces(registry, tmp_path, monkeypatch):
    """A socket's timeout covers a whole `sendall`, which a slow link would outlast."""
    sizes, sendall, blobs = [], socket.socket.sendall, Blobs(tmp_path)
    monkeypatch.setattr(
        socket.socket, "sendall", lambda to, data: sizes.append(len(data)) or sendall(to, data)
    )
    blob = blobs.add_layer("weights", {"a": Entry.of(os.urandom(2**20))}).descriptor
    with client.open_repository(Reference(registry.address, "models")) as repository:
        assert repository.push_blob(blob, blobs.path(blob))
    assert sum(sizes) > blob.size and max(sizes) <= 2**16
    assert registry.blob(blob.digest).read_bytes() == blobs.path(blob).read_bytes()


def test_docker_hub_is_asked_at_its_own_host_with_dockers_login(tmp_path, monkeypatch):
    asked = []

    def refuse(_, request, **options):
        asked.append((request.url, request.headers.get("Authorization")))
        response = requests.Response()
        response.status_code, response.raw = 401, io.BytesIO()
        response.headers["WWW-Authenticate"] = 'Basic realm="test"'
        return response

    monkeypatch.setattr(requests.adapters.HTTPAdapter, "send", refuse)  # So nothing leaves this process.
    auths = {"https://index.docker.io/v1/": {"auth": encoded_login("right")}}
    (tmp_path / "docker/config.json").write_text(json.dumps({"auths": auths}))
    assert "`docker login docker.io`" in refusal(project(tmp_path), "oci://docker.io/ada/models:a").cure
    assert asked[-1] == (
        "https://registry-1.docker.io/v2/ada/models/manifests/a",
        f"Basic {encoded_login('right')}",
    )


@pytest.mark.parametrize("name", ["missing.pem", "targets.yaml"])
def test_a_bad_file_of_authorities_is_named(registry, tmp_path, monkeypatch, name):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / name))
    error = refusal(project(tmp_path), f"oci://{registry.address}/models")
    assert error.code == "registry-unreachable" and name in error.message


@pytest.mark.parametrize("login", [by_password, by_token])
def test_dockers_credentials_are_used(login, serveless, tmp_path, monkeypatch, caplog):
    require_program(PROGRAM)
    keys, config = project(tmp_path), tmp_path / "docker/config.json"
    helper = tmp_path / "docker-credential-test"
    helper.write_text("""#!/bin/sh\necho '{"Username": "ada", "Secret": "right"}'\n""")
    helper.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login git password other\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    with login(tmp_path) as auth, running_registry(tmp_path / "registry", auth) as registry:
        reference = f"oci://{registry.address}/team/models"
        assert "without a login" in refusal(keys, reference).message
        config.write_text(json.dumps({"auths": {registry.address: {"auth": encoded_login("wrong")}}}))
        error = publish(keys, serveless, registry.address).error
        assert (error.exit_status, error.code) == (5, "registry-denied") and "docker login" in error.cure
        assert registry.stored_bytes() == 0 and "basic auth" not in caplog.text
        config.write_text(json.dumps({"auths": {registry.address: {"auth": encoded_login("right")}}}))
        assert publish(keys, serveless, registry.address).error is None
        config.write_text(json.dumps({"credHelpers": {registry.address: "test"}}))
        assert api.deploy(**keys, bundle=reference)[0].ok


def test_a_registry_that_is_down_or_silent(tmp_path, monkeypatch):
    monkeypatch.setattr(client, "SILENT_SECONDS", 0.2)
    monkeypatch.setattr(client, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        reference = f"oci://127.0.0.1:{ours.getsockname()[1]}/models"
        down = refusal(project(tmp_path), reference)
        ours.listen()
        silent = refusal(project(tmp_path), reference)
    assert (down.exit_status, down.code) == (5, "registry-unreachable") and "refused" in down.message
    assert silent.code == "registry-unreachable" and "timed out" in silent.message
    assert not (tmp_path / "device").exists()


@pytest.mark.parametrize(
    ("to", "words"),
    [
        (None, "Say where"),
        ("{}/models", "oci://REGISTRY"),
        ("oci://{}/Models", "lower case"),
        ("oci://{}/a/../b", "lower case"),
        ("oci://ada:secret@{}/models", "docker login"),
        ("oci://{}/models@sha256:" + "0" * 64, "digest"),
        ("oci://{}/models:" + "x" * 125, "128"),
    ],
)
def test_a_bad_destination_is_refused_before_any_build(tmp_path, to, words):
    with socket.socket() as ours, pytest.raises(api.UsageError, match=words) as caught:
        ours.bind(("127.0.0.1", 0))
        api.publish(**project(tmp_path), to=to and to.format(f"127.0.0.1:{ours.getsockname()[1]}"))
    assert "secret" not in str(caught.value)
