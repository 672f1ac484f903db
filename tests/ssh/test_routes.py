"""ssh_config, jump hosts, proxies, and links that fail."""

import itertools
import os
import socket
import threading
from contextlib import ExitStack, contextmanager, suppress

import pytest

from pipeline.errors import InputError, JetshipError, LinkError
from tests.support.sshd import running_sshd


@pytest.fixture(params=["with ssh", "without ssh"])
def either_reader(request, monkeypatch):
    if request.param == "without ssh":
        monkeypatch.setattr("pipeline.device.ssh.settings.ssh_client", lambda: None)


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@contextmanager
def relay(port):
    """Yields a port that leads to `port`, and an event that, while set, makes it swallow everything."""
    silent = threading.Event()

    def pump(source, sink):
        with suppress(OSError):
            while (data := source.recv(65536)) and not silent.is_set():
                sink.sendall(data)

    def serve():
        with suppress(OSError):
            while True:
                near = sockets.enter_context(listener.accept()[0])
                far = sockets.enter_context(socket.create_connection(("127.0.0.1", port)))
                for pair in ((near, far), (far, near)):
                    threading.Thread(target=pump, args=pair, daemon=True).start()

    with ExitStack() as sockets, socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield listener.getsockname()[1], silent
        listener.shutdown(socket.SHUT_RDWR)


def failure(client, config):
    with pytest.raises(JetshipError) as caught:
        client.reaches(config)
    return caught.value


def test_include_match_and_tokens(client, server, closed_port, either_reader):
    (client.folder / f"key-{server.user}").write_text(server.client_key.read_text())
    block = client.block(server, "board", Port=None, IdentityFile=client.folder / "key-%r")
    (client.folder / "lab.conf").write_text(block)
    matches = (
        f"Match originalhost other\n Port {closed_port}\nMatch originalhost board\n Port {server.port}\n"
    )
    assert client.reaches(f"Include {client.folder}/*.conf\n{matches}")


def test_the_user_and_port_of_the_host_win(client, server, closed_port, either_reader):
    config = client.block(server, User="nobody", Port=closed_port)
    assert client.reaches(config, f"{server.user}@board:{server.port}")


def test_a_config_that_cannot_be_understood_is_bad_input(client, server, either_reader):
    error = failure(client, client.block(server) + "Match moon full\n User werewolf\n")
    assert (type(error), error.code) == (InputError, "bad-ssh-config")
    assert "moon" in error.message


def test_a_chain_of_jump_hosts(client, server, tmp_path, either_reader):
    with running_sshd(tmp_path / "a", user="a") as outer, running_sshd(tmp_path / "b", user="b") as inner:
        hops = client.block(outer, "outer") + client.block(inner, "inner", User=None, Port=None)
        assert client.reaches(hops + client.block(server, ProxyJump=f"outer,b@inner:{inner.port}"))
        nested = client.block(outer, "outer") + client.block(inner, "inner", ProxyJump="outer")
        assert client.reaches(nested + client.block(server, ProxyJump="inner"))
        assert [hop.log.read_text().count("Accepted publickey") for hop in (outer, inner)] == [2, 2]


def test_failures_on_the_way_name_the_hop(client, server, closed_port):
    unknown = client.block(server, "gate", UserKnownHostsFile="/dev/null")
    error = failure(client, unknown + client.block(server, ProxyJump="gate"))
    assert (error.code, "jump host gate" in error.message) == ("host-key-unknown", True)
    error = failure(
        client, client.block(server, "gate") + client.block(server, ProxyJump="gate", Port=closed_port)
    )
    assert "the jump host could not connect" in error.message
    circle = client.block(server, "gate", ProxyJump="board") + client.block(server, ProxyJump="gate")
    assert failure(client, circle).code == "bad-ssh-config"


def test_proxy_command(client, server, either_reader):
    command = f"ssh -F {server.ssh_config} -W %h:%p {server.alias}"
    assert client.reaches(client.block(server, ProxyCommand=command))
    error = failure(client, client.block(server, ProxyCommand="sh -c 'echo no tunnel to %h >&2'"))
    assert "no tunnel to 127.0.0.1" in error.message


def test_ipv6(client, tmp_path):
    try:
        with socket.create_server(("::1", 0), family=socket.AF_INET6) as free:
            port = free.getsockname()[1]
    except OSError:
        pytest.skip("this kernel has no IPv6 loopback")
    with running_sshd(tmp_path, options={"ListenAddress": f"[::1]:{port}"}) as server:
        server.known_hosts.write_text(f"[::1]:{port} {client.public(server.host_key)}")
        assert client.reaches(client.block(server, "*", HostName=None, Port=None), f"[::1]:{port}")


def test_a_server_with_only_algorithms_that_paramiko_lacks(client, tmp_path, monkeypatch):
    with running_sshd(tmp_path, options={"Ciphers": "chacha20-poly1305@openssh.com"}) as server:
        assert client.reaches(client.block(server))
        monkeypatch.setenv("PATH", os.devnull)
        assert failure(client, client.block(server)).code == "ssh-incompatible"


def test_nothing_listens_or_what_listens_says_nothing(client, server, closed_port):
    error = failure(client, client.block(server, Port=closed_port))
    assert (error.code, "connection refused" in error.message) == ("host-unreachable", True)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        error = failure(client, client.block(server, Port=mute.getsockname()[1], ConnectTimeout=1))
    assert (error.code, "no SSH server answered" in error.message) == ("host-unreachable", True)


@pytest.mark.parametrize("stdin", [None, itertools.repeat(bytes(1 << 20))], ids=["waiting", "sending"])
def test_a_silent_link_ends_in_an_error_and_can_be_made_again(client, server, stdin):
    alias = f"[127.0.0.1]:{server.port}"
    with relay(server.port) as (port, silent):
        config = client.block(
            server, Port=port, HostKeyAlias=alias, ServerAliveInterval=1, ServerAliveCountMax=2
        )
        with client.connect(config) as transport:
            with pytest.raises(LinkError) as caught:
                script = "echo begun; sleep 20"
                transport.run(script, timeout=600, stdin=stdin, on_stdout=lambda _: silent.set())
            assert caught.value.code == "link-silent"
            silent.clear()
            transport.reconnect()
            assert transport.run("echo back", timeout=30).stdout == b"back\n"


def test_a_quiet_command_on_a_sound_link_outlasts_the_watchdog(client, server):
    with client.connect(client.block(server, ServerAliveInterval=1, ServerAliveCountMax=2)) as transport:
        assert transport.run("sleep 3.5; echo done", timeout=30).stdout == b"done\n"


def test_a_server_that_goes_away_is_a_lost_link(client, tmp_path):
    with ExitStack() as serving:
        server = serving.enter_context(running_sshd(tmp_path))
        with client.connect(client.block(server)) as transport:
            for script in ("echo begun; sleep 20", "true"):
                with pytest.raises(LinkError) as caught:
                    transport.run(script, timeout=30, on_stdout=lambda _: serving.close())
                assert caught.value.code == "link-lost"
