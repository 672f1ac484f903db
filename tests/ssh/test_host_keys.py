"""Each case is also put to OpenSSH's own client, which must agree."""

import subprocess

import pytest

from pipeline.errors import LinkError
from tests.support.sshd import running_sshd


def verdict(client, server, known_text, **options):
    known = client.folder / "known hosts"
    config = client.block(server, UserKnownHostsFile=f'"{known}"', **options)
    client.file.write_text(config)
    known.write_text(known_text)
    by_ssh = subprocess.run(
        ["ssh", "-nF", client.file, "-oBatchMode=yes", "board", "true"], capture_output=True
    )
    known.write_text(known_text)
    try:
        outcome = "accepted" if client.reaches(config) else "no output"
    except LinkError as error:
        outcome = error.code
    assert (outcome == "accepted") == (by_ssh.returncode == 0), by_ssh.stderr
    return outcome


@pytest.mark.parametrize(
    ("known", "options", "expected"),
    [
        ("", {}, "host-key-unknown"),
        ("", {"StrictHostKeyChecking": "yes"}, "host-key-unknown"),
        ("", {"StrictHostKeyChecking": "no"}, "accepted"),
        ("", {"NoHostAuthenticationForLocalhost": "yes"}, "accepted"),
        ("{name} {other}", {}, "host-key-changed"),
        ("{name} {other}", {"StrictHostKeyChecking": "accept-new"}, "host-key-changed"),
        ("{name} {other}", {"StrictHostKeyChecking": "no"}, "accepted"),
        ("# note\nnonsense\n{name} ssh-ed25519 !!\n{name} {other}a,{name},b {key}", {}, "accepted"),
        ("[127.0.0.?]:* {key}", {}, "accepted"),
        ("[127.0.0.?]:*,!{name} {key}", {}, "host-key-unknown"),
        ("127.0.0.1 {key}", {}, "accepted"),
        ("lab {key}", {"HostKeyAlias": "lab"}, "accepted"),
        ("{name} {key}", {"HostKeyAlias": "lab"}, "host-key-unknown"),
        ("{name} {key}@revoked * {key}", {}, "host-key-revoked"),
    ],
)
def test_known_hosts(client, server, known, options, expected):
    other = client.public(client.new_key("other"))
    text = known.format(name=f"[127.0.0.1]:{server.port}", key=client.public(server.host_key), other=other)
    assert verdict(client, server, text, **options) == expected


def test_a_refusal_gives_the_fingerprint_and_a_cure_that_works(client, server):
    config = client.block(server, UserKnownHostsFile=client.folder / "known")
    with pytest.raises(LinkError) as caught:
        client.reaches(config)
    assert client.keygen("-lf", server.host_key).split()[1] in caught.value.message
    assert not (client.folder / "known").exists()
    subprocess.run(caught.value.cure.splitlines()[-1], shell=True, check=True)
    assert client.reaches(config)


def test_hashed_names_are_read_and_written(client, server):
    known = client.folder / "known"
    known.write_text(server.known_hosts.read_text())
    client.keygen("-Hf", known)
    assert verdict(client, server, known.read_text()) == "accepted"

    known.write_text("# no newline")
    options = {"UserKnownHostsFile": known, "HashKnownHosts": "yes"}
    assert client.reaches(client.block(server, StrictHostKeyChecking="accept-new", **options))
    assert "127.0.0.1" not in known.read_text()
    assert verdict(client, server, known.read_text()) == "accepted"


def test_known_hosts_command_and_revocation_lists(client, server):
    assert verdict(client, server, "", KnownHostsCommand=f"/bin/cat {server.known_hosts}") == "accepted"
    known, revoked = server.known_hosts.read_text(), client.folder / "revoked"
    for key, expected in ((client.new_key("other"), "accepted"), (server.host_key, "host-key-revoked")):
        client.keygen("-kf", revoked, f"{key}.pub")
        assert verdict(client, server, known, RevokedHostKeys=revoked) == expected
    assert verdict(client, server, known, RevokedHostKeys=f"{server.host_key}.pub") == "host-key-revoked"


def test_the_recorded_one_of_several_host_keys_is_asked_for(client, tmp_path):
    keys = [client.new_key(kind, kind=kind) for kind in ("ed25519", "ecdsa", "rsa")]
    with running_sshd(tmp_path, options={"HostKey": "\nHostKey ".join(map(str, keys))}) as server:
        for key in keys:
            assert verdict(client, server, f"[127.0.0.1]:{server.port} {client.public(key)}") == "accepted"


@pytest.mark.parametrize(
    ("kind", "signing", "known", "expected"),
    [
        ("ed25519", "-h -n 127.0.0.1", "@cert-authority * {authority}", "accepted"),
        ("ecdsa", "-h -n 127.0.0.1", "@cert-authority * {authority}", "accepted"),
        ("rsa", "-h -n 127.0.0.1", "@cert-authority * {authority}", "accepted"),
        ("ed25519", "-h -n elsewhere", "@cert-authority * {authority}", "host-key-unknown"),
        ("ed25519", "-h -n 127.0.0.1 -V -2d:-1d", "@cert-authority * {authority}", "host-key-unknown"),
        ("ed25519", "-h -n 127.0.0.1", "@cert-authority * {key}", "host-key-unknown"),
        ("ed25519", "-h -n 127.0.0.1", "@cert-authority *.example {authority}", "host-key-unknown"),
        ("ed25519", "-h -n elsewhere", "@cert-authority * {authority}* {key}", "accepted"),
        (
            "ed25519",
            "-h -n 127.0.0.1",
            "@cert-authority * {authority}@revoked * {authority}",
            "host-key-revoked",
        ),
    ],
)
def test_host_certificates(client, tmp_path, kind, signing, known, expected):
    authority, key = client.new_key("authority"), client.new_key("host", kind=kind)
    client.keygen("-s", authority, "-I", "board", *signing.split(), f"{key}.pub")
    with running_sshd(tmp_path, host_key=key, options={"HostCertificate": f"{key}-cert.pub"}) as server:
        text = known.format(authority=client.public(authority), key=client.public(key))
        assert verdict(client, server, text) == expected
