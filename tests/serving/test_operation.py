"""Who may reach `serve`, its limits, and how it goes through deploys and ends."""

import json
import shutil
import socket
import subprocess
from contextlib import closing

import pytest

from pipeline.config.load import load_project
from pipeline.config.platforms import resolve_platform
from pipeline.progress import Reporter
from pipeline.toolchain.choose import choose_toolchain
from testbed.serving import INFER, deploy_under_clients, gain_request, serving
from tests.serving.clients import eventually
from tests.support.cli import CHECKOUT
from tests.support.parts import require_program

BODY, HEADERS = gain_request(1)


def run(*command):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=120)


def begin_request(server, length=None):
    """Sends the head, and returns the connection and the first answer, which is 100 if the body is wanted."""
    connection = server.connect()
    connection.putrequest("POST", INFER)
    for name, value in (HEADERS | {"Content-Length": length or len(BODY), "Expect": "100-continue"}).items():
        connection.putheader(name, value)
    connection.endheaders()
    return connection, int(connection.sock.recv(12, socket.MSG_PEEK | socket.MSG_WAITALL)[9:])


def finish_request(connection):
    with closing(connection):
        connection.send(BODY)
        return connection.getresponse()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--bind", "0.0.0.0"], "--token-file FILE, or --no-token"),
        (["--bind", "::"], "--token-file FILE, or --no-token"),
        (["--bind", "127.0.0.1.x"], "give an address"),
        (["--token-file", "/dev/null"], "one word"),
        (["--token-file", ""], "--token-file is missing"),
        (["--token-file", "/dev/null", "--no-token"], "contradict"),
        (["--max-queue", "0"], "from 1 to"),
        (["--prot", "1"], "see serve --help"),
        (["--release", "/nonexistent"], "no release"),
    ],
)
def test_a_bad_command_line_serves_nothing(gain, flags, words):
    done = run(gain / "serve", "--port", 0, *flags)
    assert done.returncode == 2 and words in done.stderr


def test_it_binds_to_loopback_and_shares_its_port_with_nobody(gain):
    with serving(gain / "serve") as server:
        assert f"http://127.0.0.1:{server.port}" in server.log.read_text()
        second = run(gain / "serve", "--port", server.port)
    assert second.returncode == 2 and "already in use" in second.stderr


@pytest.mark.parametrize("saved", ["sesame\n", "\ufeff sesame\r\n\r\n"])
def test_a_token_guards_all_but_health(gain, tmp_path, saved):
    (tmp_path / "token").write_bytes(saved.encode())
    with serving(gain / "serve", "--token-file", tmp_path / "token") as server:
        for wrong in ("", "Bearer ", "Bearer sesam", "Bearer sesamesesame", "Bearer sesamf", "Basic  sesame"):
            assert server.ask(INFER, BODY, HEADERS | {"Authorization": wrong})[0] == 401
        assert {server.ask(path)[0] for path in ("/v2", "/metrics", "/v2/models/net/config")} == {401}
        assert server.ask(INFER, BODY, HEADERS | {"Authorization": "Bearer sesame"})[0] == 200
        assert run(gain / "serve", "--check", "--port", server.port).returncode == 0


def test_a_large_body_is_refused_before_it_is_sent(gain):
    with serving(gain / "serve", "--max-body", str(len(BODY))) as server:
        connection, status = begin_request(server, len(BODY) + 1)
        connection.close()
        assert status == 413
        assert server.ask(INFER, bytes(5_000_000), HEADERS)[0] == 413  # Also to a client that does not wait.
        assert server.ask(INFER, iter([BODY, b"x"]), HEADERS)[0] == 413
        assert server.ask(INFER, BODY, HEADERS)[0] == 200


@pytest.mark.parametrize(
    ("flag", "value"), [("--max-queue", 2), ("--max-queue-bytes", 2 * len(BODY)), ("--max-connections", 2)]
)
def test_past_a_limit_requests_are_refused_and_the_others_go_on(gain, flag, value):
    with serving(gain / "serve", flag, str(value)) as server:
        begun = [begin_request(server) for _ in range(2)]
        status, answer = server.ask(INFER, BODY, HEADERS)
        assert status == 503 and json.loads(answer)["error"].endswith(flag)
        assert [(first, finish_request(connection).status) for connection, first in begun] == [(100, 200)] * 2
        eventually(lambda: server.ask(INFER, BODY, HEADERS)[0] == 200)


def test_sigterm_answers_what_has_begun_and_waits_for_no_idle_client(gain):
    with serving(gain / "serve") as server, closing(server.connect()) as idle:
        idle.request("GET", "/v2")
        idle.getresponse().read()
        busy, _ = begin_request(server)
        server.process.terminate()
        assert idle.sock.recv(1) == b""
        idle.close()
        assert server.process.poll() is None
        answer = finish_request(busy)
        assert (answer.status, answer.headers["Connection"]) == (200, "close")
        assert server.process.wait() == 0


def test_clients_see_no_failure_and_no_wrong_answer_through_deploys(tmp_path):
    answers = deploy_under_clients(tmp_path, clients=4, deploys=3).answers
    assert len(answers) == 3 and not answers["failed"] and not answers["wrong"]


def test_a_release_that_cannot_load_leaves_the_old_one_and_fails_the_check(gain, tmp_path):
    def switch(name):
        (tmp_path / "next").symlink_to(tmp_path / name)
        (tmp_path / "next").replace(tmp_path / "live")

    for name in ("old", "damaged"):
        shutil.copytree(gain, tmp_path / name)
    (tmp_path / "damaged/weights/0.bin").write_bytes(b"")
    switch("old")
    with serving(tmp_path / "live/serve") as server:
        switch("damaged")
        eventually(lambda: server.metric("jetship_failed_loads_total"))
        assert b'"release":"old"' in server.ask(INFER, BODY, HEADERS)[1]
        check = run(tmp_path / "live/serve", "--check", "--port", server.port)
        assert check.returncode == 1 and "does not serve release damaged" in check.stderr
        for named, status in ((f"{tmp_path}/live/", 1), (tmp_path / "misspelt", 2)):
            assert (
                run(gain / "serve", "--check", "--port", server.port, "--release", named).returncode == status
            )
        switch("old")
        assert run(tmp_path / "live/serve", "--check", "--port", server.port).returncode == 0
        assert server.metric("jetship_switches_total") == 0


def test_a_mended_release_answers_with_its_id(gain, tmp_path):
    shutil.copytree(gain, tmp_path / "releases/0123456789ab.1")
    (tmp_path / "current").symlink_to("releases/0123456789ab.1")
    with serving(tmp_path / "current/serve") as server:
        assert b'"release":"0123456789ab"' in server.ask(INFER, BODY, HEADERS)[1]
        assert run(tmp_path / "current/serve", "--check", "--port", server.port).returncode == 0


def test_the_check_fails_where_nothing_listens(gain):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        assert run(gain / "serve", "--check", "--port", ours.getsockname()[1]).returncode == 1


def test_the_system_toolchain_does_without_serve_where_it_lacks_the_header(tmp_path, monkeypatch):
    require_program("g++")
    monkeypatch.setenv("JETSHIP_CACHE", str(tmp_path / "cache"))
    reporter, warnings = Reporter(), []
    monkeypatch.setattr(reporter, "warn", warnings.append)
    choose_toolchain(resolve_platform(), "system").ensure(reporter)
    assert "has no `serve`" in "".join(warnings)
    assert not (tmp_path / "cache").exists()


def test_the_example_unit_and_hooks_are_valid(gain, tmp_path):
    examples = CHECKOUT / "examples/serve"
    assert "--check" in load_project(examples / "targets.yaml").targets["jetson-nano"].health_check
    (tmp_path / "jetship/net").mkdir(parents=True)
    (tmp_path / "jetship/net/current").symlink_to(gain)
    unit = tmp_path / "jetship-serve@net.service"
    unit.write_text((examples / "jetship-serve@.service").read_text().replace("%h", str(tmp_path)))
    done = run(require_program("systemd-analyze"), "verify", unit)
    assert done.returncode == 0 and unit.name not in done.stderr, done.stderr
