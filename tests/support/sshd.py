"""A real OpenSSH server on loopback for tests, with an account and a home of its own."""

import shutil
import subprocess
from pathlib import Path

from pipeline.progress import Reporter
from pipeline.sim import programs
from pipeline.sim.openssh import Account, running_server


def running_sshd(
    folder,
    *,
    options=None,
    shell="/bin/sh",
    password=None,
    environment=None,
    host_key=None,
    user="tester",
    alias="test-host",
    port=None,
):
    """A context manager of pipeline.sim.openssh.Server.

    `options` are sshd_config settings, `environment` is added to sessions, and `host_key` is a
    private key file with its .pub beside it. Starting again in one folder keeps the keys and home.
    """
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    if host_key:
        shutil.copy(host_key, folder / "host_key")
        shutil.copy(f"{host_key}.pub", folder / "host_key.pub")
    account = Account(folder / "home", user, str(shell), password and _hash(password), environment or {})
    return running_server(folder, account, Reporter(), alias=alias, options=options, port=port)


def openssh_program(name):
    """The pinned ssh, scp, ssh-agent, ssh-keygen and so on."""
    return programs.layer("openssh", Reporter()) / "bin" / name


def _hash(password):
    command = [openssh_program("openssl"), "passwd", "-6", "-stdin"]
    return subprocess.run(command, input=password, capture_output=True, text=True, check=True).stdout.strip()
