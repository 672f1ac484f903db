import logging
import subprocess

import pytest

from pipeline.errors import LinkError
from tests.support.sshd import running_sshd
from tests.support.terminal import status_at_a_terminal

PASSWORD = "correct horse $taple"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with running_sshd(tmp_path_factory.mktemp("sshd"), password=PASSWORD) as running:
        yield running


def authorised_key(client, server, *arguments, **keys):
    key = client.new_key("key", *arguments, **keys)
    with server.authorized_keys.open("a") as listing:
        listing.write(client.public(key))
    return key


def refusal(client, config):
    with pytest.raises(LinkError) as caught:
        client.reaches(config)
    assert caught.value.code == "auth-failed"
    return caught.value


@pytest.mark.parametrize("passphrase", ["", "open sesame"])
@pytest.mark.parametrize(("kind", "form"), [("ed25519", ""), ("rsa", "-m PEM"), ("ecdsa", "-m PKCS8")])
def test_key_files(client, server, monkeypatch, kind, form, passphrase):
    key = authorised_key(client, server, *form.split(), kind=kind, passphrase=passphrase)
    monkeypatch.setenv("JETSHIP_SSH_PASSPHRASE", "open sesame")
    assert client.reaches(client.block(server, IdentityFile=[client.folder / "absent", key]))


def test_the_error_tells_what_became_of_each_key(client, server, monkeypatch):
    locked = authorised_key(client, server, passphrase="open sesame")
    stranger = client.new_key("stranger")
    monkeypatch.setenv("JETSHIP_SSH_PASSPHRASE", "wrong")
    error = refusal(client, client.block(server, IdentityFile=[locked, stranger]))
    assert f"as {server.user}" in error.message
    assert f"refused {stranger}" in error.message
    assert f"{locked} is encrypted" in error.message
    assert "ssh-add" in error.cure


@pytest.mark.parametrize("kind", ["ed25519", "rsa"])
def test_agent(client, server, agent, monkeypatch, kind):
    key = authorised_key(client, server, kind=kind)
    socket = agent(client.new_key("stranger"), key)
    key.unlink()
    assert client.reaches(client.block(server, IdentityFile=key, IdentityAgent=socket))
    monkeypatch.setenv("SSH_AUTH_SOCK", str(socket))
    absent = client.folder / "absent"
    assert client.reaches(client.block(server, IdentityFile=absent))
    refusal(client, client.block(server, IdentityFile=absent, IdentitiesOnly="yes"))
    refusal(client, client.block(server, IdentityFile=absent, IdentityAgent="none"))
    assert client.reaches(client.block(server, IdentityFile=f"{key}.pub", IdentitiesOnly="yes"))


def test_an_encrypted_key_that_the_agent_holds_needs_no_passphrase(client, server, agent):
    key = authorised_key(client, server)
    socket = agent(key)
    client.keygen("-p", "-a", 1, "-P", "", "-N", "open sesame", "-f", key)
    key.with_suffix(".pub").unlink()
    assert client.reaches(client.block(server, IdentityFile=key, IdentityAgent=socket, IdentitiesOnly="yes"))


def test_a_stale_agent_is_passed_over(client, server):
    assert client.reaches(client.block(server, IdentityAgent=client.folder / "gone"))


def test_an_agent_full_of_other_keys(client, server, agent):
    config = client.block(server, IdentityAgent=agent(*(client.new_key(f"k{n}") for n in range(7))))
    assert "IdentitiesOnly" in refusal(client, config).cure
    assert client.reaches(config + "IdentitiesOnly yes\n")


@pytest.mark.parametrize("kind", ["ed25519", "ecdsa", "rsa"])
def test_user_certificates(client, agent, tmp_path, kind):
    authority, key = client.new_key("authority"), client.new_key("key", kind=kind)
    with running_sshd(tmp_path, options={"TrustedUserCAKeys": f"{authority}.pub"}) as server:
        refusal(client, client.block(server, IdentityFile=key))
        client.keygen("-s", authority, "-I", "me", "-n", server.user, f"{key}.pub")
        assert client.reaches(client.block(server, IdentityFile=key))
        socket = agent(key)
        moved = key.with_name("key-cert.pub").rename(client.folder / "moved")
        assert client.reaches(client.block(server, IdentityFile=key, CertificateFile=moved))
        assert client.reaches(
            client.block(server, IdentityFile=client.folder / "absent", IdentityAgent=socket)
        )


def test_a_password_from_the_environment_reaches_no_log(client, server, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    config = client.block(server, PubkeyAuthentication="no")
    assert "JETSHIP_SSH_PASSWORD" in refusal(client, config).cure
    monkeypatch.setenv("JETSHIP_SSH_PASSWORD", "wrong horse")
    error = refusal(client, config)
    assert "refused a password" in error.message
    monkeypatch.setenv("JETSHIP_SSH_PASSWORD", PASSWORD)
    assert client.reaches(config)
    assert "Authentication" in caplog.text
    assert "horse" not in f"{caplog.text} {error} {error.log}"


def test_no_password_goes_to_a_changed_host_key(client, server, monkeypatch):
    monkeypatch.setenv("JETSHIP_SSH_PASSWORD", PASSWORD)
    known = client.folder / "known"
    known.write_text(f"* {client.public(client.new_key('other'))}")
    config = client.block(
        server, PubkeyAuthentication="no", UserKnownHostsFile=known, StrictHostKeyChecking="no"
    )
    assert "no password was sent" in refusal(client, config).message


def test_key_and_password_in_a_row(client, tmp_path, monkeypatch):
    options = {"AuthenticationMethods": "publickey,password"}
    with running_sshd(tmp_path, password=PASSWORD, options=options) as server:
        assert "takes password" in refusal(client, client.block(server)).message
        monkeypatch.setenv("JETSHIP_SSH_PASSWORD", PASSWORD)
        assert client.reaches(client.block(server))


def test_a_terminal_is_asked_once_and_shows_no_secret(client, server, tmp_path):
    locked = client.new_key("locked", passphrase="open sesame")
    client.file.write_text(client.block(server, IdentityFile=locked))
    dialogue = [
        ("Passphrase for", "open sesame"),
        ("Password for", "wrong horse"),
        ("Password for", PASSWORD),
    ]
    status, screen, log = status_at_a_terminal(tmp_path, "board", client.file, dialogue)
    assert status == 0, screen
    assert screen.count("nothing deployed") == 2  # Two models, so two connections.
    assert not any(secret in screen + log for _, secret in dialogue)


def test_a_shared_connection_of_the_users_is_used_when_no_login_is_possible(client, server, tmp_path_factory):
    control = tmp_path_factory.mktemp("control") / "s"
    client.file.write_text(client.block(server, ControlPath=control))
    subprocess.run(["ssh", "-F", client.file, "-MNf", "board"], check=True, stdin=subprocess.DEVNULL)
    try:
        assert client.reaches(client.block(server, ControlPath=control, PubkeyAuthentication="no"))
    finally:
        subprocess.run(["ssh", "-F", client.file, "-O", "exit", "board"], check=True)
