"""The loopback OpenSSH server, seen through OpenSSH's own client."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from pipeline.errors import LinkError
from tests.support.sshd import openssh_program, running_sshd

DAEMON = "setsid sleep 600 </dev/null >/dev/null 2>&1 & echo $!"


def ssh(config, command, *options, **keywords):
    line = [openssh_program("ssh"), "-F", config, *options, "test-host", command]
    return subprocess.run(line, capture_output=True, text=True, stdin=subprocess.DEVNULL, **keywords)


def test_sessions_get_their_own_home_and_environment(tmp_path):
    awkward = 'a "b" \\ $c %d'
    with running_sshd(tmp_path / "it's 100% here", environment={"GREETING": awkward}) as server:
        done = ssh(server.ssh_config, 'printf "%s\\n" "$PWD" "$HOME" "$GREETING" "$(id -u)"')
    assert done.stdout.splitlines() == [str(server.home), str(server.home), awkward, str(os.getuid())], (
        done.stderr
    )


@pytest.mark.parametrize(("given", "status"), [("sesame", 0), ("barley", 255)])
def test_a_password_is_checked(tmp_path, given, status):
    askpass = tmp_path / "askpass"
    askpass.write_text(f"#!/bin/sh\necho {given}\n")
    askpass.chmod(0o755)
    environment = {"SSH_ASKPASS": str(askpass), "SSH_ASKPASS_REQUIRE": "force"}
    with running_sshd(tmp_path, password="sesame", options={"PubkeyAuthentication": "no"}) as server:
        assert ssh(server.ssh_config, "true", env=environment).returncode == status


def test_a_server_that_cannot_start_says_why(tmp_path):
    with pytest.raises(LinkError) as raised, running_sshd(tmp_path, options={"NoSuchOption": "yes"}):
        pass
    assert "NoSuchOption" in raised.value.log


def test_leaving_kills_what_sessions_left_running(tmp_path):
    with running_sshd(tmp_path) as server:
        daemon = Path("/proc", str(int(ssh(server.ssh_config, DAEMON).stdout)))
        assert daemon.exists()
    assert not daemon.exists()
    assert "refused" in ssh(server.ssh_config, "true").stderr


def test_the_server_ends_when_its_parent_is_killed(tmp_path):
    script = (
        "import sys; from tests.support.sshd import running_sshd\n"
        "with running_sshd(sys.argv[1]): print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, "-c", script, tmp_path], cwd=Path(__file__).parents[2], **pipes
    ) as parent:
        parent.stdout.readline()
        daemon = Path("/proc", str(int(ssh(tmp_path / "ssh_config", DAEMON).stdout)))
        parent.kill()
    deadline = time.monotonic() + 30
    while daemon.exists() and time.monotonic() < deadline:
        time.sleep(0.02)
    assert not daemon.exists()
    assert "refused" in ssh(tmp_path / "ssh_config", "true").stderr
