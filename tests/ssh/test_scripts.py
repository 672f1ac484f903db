"""What every transport promises about a script."""

import hashlib
import os
import queue
import signal
import subprocess
import threading
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.device.connect import connect
from pipeline.device.local import LocalTransport
from pipeline.device.shell import Frame, quote_path
from pipeline.device.ssh.client import ClientTransport
from pipeline.device.ssh.settings import resolve
from pipeline.device.transport import Completed
from pipeline.errors import LinkError
from tests.support.parts import require_program
from tests.support.sshd import running_sshd

AWKWARD = 'it\'s "$HOME" `x` \\n \\\\ \\c !! %s *\n\ttwo lines, \N{SNOWMAN}'
PRINT_AWKWARD = f"cat <<'END'\n{AWKWARD}\nEND\ncat; echo complaint >&2; exit 3"
AWKWARD_RESULT = Completed(3, f"{AWKWARD}\n".encode() + bytes(range(256)), b"complaint\n")


@pytest.fixture(params=["local", "paramiko", "ssh program"])
def transport(request, server):
    if request.param == "local":
        yield LocalTransport()
    elif request.param == "ssh program":
        yield ClientTransport("ssh", resolve(server.host, server.ssh_config))
    else:
        with closing(connect(server.host, server.ssh_config)) as connected:
            yield connected


def test_script_input_and_output_pass_unchanged(transport):
    assert transport.run(PRINT_AWKWARD, timeout=30, stdin=[bytes(range(256))]) == AWKWARD_RESULT


def test_a_signal_is_a_status(transport):
    assert transport.run("kill -KILL $$", timeout=30).status == 137


def test_large_script_and_streams_both_ways_at_once(transport):
    data = os.urandom(6_000_000)
    done = transport.run(f"# {'x' * 140_000}\ncat", timeout=30, stdin=[data[:5], b"", data[5:]])
    assert hashlib.sha256(done.stdout).digest() == hashlib.sha256(data).digest()


def test_input_can_wait_for_output(transport):
    heard = queue.Queue()

    def answers():
        yield heard.get(timeout=30).upper()

    done = transport.run("echo question; cat", timeout=30, stdin=answers(), on_stdout=heard.put)
    assert done.stdout == b"question\nQUESTION\n"


def test_a_script_may_end_while_its_input_blocks(transport):
    never = threading.Event()
    assert transport.run("exit 4", timeout=30, stdin=iter(never.wait, True)).status == 4
    never.set()


def test_an_error_in_the_input_is_raised(transport):
    def broken():
        yield b"some"
        raise KeyError("of the source")

    with pytest.raises(KeyError, match="of the source"):
        transport.run("cat", timeout=30, stdin=broken())


def test_a_daemon_left_behind_neither_blocks_nor_dies(transport):
    pid = int(transport.run("sleep 300 & echo $!", timeout=30).stdout)
    os.kill(pid, signal.SIGKILL)


def test_a_stuck_script_times_out_and_the_link_still_works(transport):
    with pytest.raises(LinkError) as caught:
        transport.run("sleep 5", timeout=0.3)
    assert caught.value.code == "remote-timeout"
    assert transport.run("echo again", timeout=30).stdout == b"again\n"


@pytest.mark.parametrize(
    ("shell", "startup_file", "chatter"),
    [
        ("bash", ".bashrc", "printf 'no newline'; echo grumble >&2; trap 'echo bye' EXIT"),
        ("zsh", ".zshenv", "setopt rc_quotes; printf 'no newline'; echo grumble >&2"),
        ("tcsh", ".cshrc", "set backslash_quote\nprintf 'no newline'; sh -c 'echo grumble >&2'"),
        ("fish", ".config/fish/config.fish", "printf 'no newline'; echo grumble >&2"),
    ],
)
def test_login_shells_with_banners_and_chatty_startup_files(tmp_path, shell, startup_file, chatter):
    (tmp_path / "banner").write_text("Authorised use only\n")
    options = {"Banner": str(tmp_path / "banner")}
    with running_sshd(tmp_path, shell=require_program(shell), options=options) as server:
        (server.home / startup_file).parent.mkdir(parents=True, exist_ok=True)
        (server.home / startup_file).write_text(chatter + "\n")
        plain = subprocess.run(["ssh", "-nF", server.ssh_config, server.alias, "true"], capture_output=True)
        assert b"no newline" in plain.stdout
        with closing(connect(server.host, server.ssh_config)) as transport:
            assert transport.run(PRINT_AWKWARD, timeout=30, stdin=[bytes(range(256))]) == AWKWARD_RESULT


def test_an_account_that_runs_no_commands_says_why(tmp_path):
    with (
        running_sshd(tmp_path, options={"ForceCommand": "echo only backups here"}) as server,
        closing(connect(server.host, server.ssh_config)) as transport,
        pytest.raises(LinkError, match="only backups here") as caught,
    ):
        transport.run("true", timeout=30)
    assert caught.value.code == "no-shell"


@settings(derandomize=True, deadline=None, database=None)
@given(st.binary(max_size=80), st.integers(1, 40))
def test_output_is_found_however_the_stream_is_cut(output, size):
    heard = []
    frame = Frame(heard.append)
    mark = frame.command.split()[-1].encode() + b"O"
    stream = b"chatter" + mark + output + mark + b"007late"
    for start in range(0, len(stream), size):
        frame.add(stream[start : start + size], b"")
    assert frame.result() == Completed(7, output, b"")
    assert b"".join(heard) == output


@pytest.mark.parametrize("path", ["~", "~/a b/$x", "/a b/~/it's", "~$(id)/x", "relative; id"])
def test_a_path_stays_text_but_for_a_leading_tilde(path, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    expected = str(tmp_path) + path[1:] if path.split("/")[0] == "~" else path
    assert LocalTransport().run(f"printf %s {quote_path(path)}", timeout=30).stdout.decode() == expected


def test_a_server_that_allows_one_session_at_a_time(tmp_path):
    with (
        running_sshd(tmp_path, options={"MaxSessions": "1"}) as server,
        closing(connect(server.host, server.ssh_config)) as transport,
    ):
        assert [transport.run(f"exit {n}", timeout=30).status for n in range(20)] == list(range(20))
