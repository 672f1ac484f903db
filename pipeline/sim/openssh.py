"""A real OpenSSH server on loopback, which needs no root and changes nothing outside its folder."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from pipeline.config.types import Host
from pipeline.errors import LinkError
from pipeline.progress import Reporter
from pipeline.sim import programs

ADDRESS = "127.0.0.1"
_START_SECONDS = 60
_PORT_ATTEMPTS = 5


@dataclass(frozen=True)
class Account:
    """The server's only account. Its processes have the caller's user id."""

    home: Path
    user: str = "jetship"
    shell: str = "/bin/sh"
    password_hash: str | None = None
    environment: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Server:
    folder: Path
    alias: str
    port: int
    user: str
    home: Path
    prefix: Path  # Its bin/ holds ssh, scp, ssh-agent and the rest.

    @property
    def host(self) -> Host:
        """To be used with `ssh_config`."""
        return Host(self.alias, "ssh", self.alias)

    @property
    def ssh_config(self) -> Path:
        return self.folder / "ssh_config"

    @property
    def known_hosts(self) -> Path:
        return self.folder / "known_hosts"

    @property
    def host_key(self) -> Path:
        return self.folder / "host_key"

    @property
    def client_key(self) -> Path:
        return self.folder / "client_key"

    @property
    def authorized_keys(self) -> Path:
        return self.folder / "authorized_keys"

    @property
    def log(self) -> Path:
        return self.folder / "sshd.log"


@contextmanager
def running_server(
    folder: Path,
    account: Account,
    reporter: Reporter,
    *,
    alias: str,
    options: Mapping[str, str] | None = None,
    port: int | None = None,
) -> Iterator[Server]:
    """Serves until the block or this process ends; then every process of every session is killed.

    Keys already in `folder` are kept. `options` are sshd_config lines, and override ours.
    """
    prefix = programs.layer("openssh", reporter)
    environment = _showing(account, folder.absolute() / "empty", programs.shim("account", reporter))
    for needed in (account.home, folder / "empty"):
        needed.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Another process may take a free port before sshd does.
    for _ in range(1 if port else _PORT_ATTEMPTS):
        server = Server(folder.absolute(), alias, port or _free_port(), account.user, account.home, prefix)
        _write_client_files(server, environment)
        (folder / "sshd_config").write_text(_server_config(server, account, options or {}))
        with _supervised(server, environment) as supervisor:
            if _is_listening(server, supervisor):
                yield server
                return
    log = server.log.read_text(errors="replace")
    last_words = log.strip().rpartition("\n")[2] or "it said nothing"
    raise LinkError(
        "sim-start-failed",
        f"The OpenSSH server of {alias} did not start: {last_words}",
        f"It needs to listen on {ADDRESS} and to run programs from {prefix}.",
        log=log,
    )


def _showing(account: Account, empty_folder: Path, shim: Path) -> dict[str, str]:
    """The environment in which OpenSSH's programs see `account`, and none of this machine's."""
    return {
        "LD_LIBRARY_PATH": str(shim.parent),  # LD_PRELOAD cannot hold a path with spaces.
        "LD_PRELOAD": shim.name,
        "JETSHIP_SSHD_USER": account.user,
        "JETSHIP_SSHD_PASSWORD_HASH": account.password_hash or "*",
        "JETSHIP_SSHD_HOME": str(account.home.absolute()),
        "JETSHIP_SSHD_SHELL": account.shell,
        "JETSHIP_SSHD_EMPTY": str(empty_folder),
    }


def _free_port() -> int:
    with socket.socket() as listener:
        listener.bind((ADDRESS, 0))
        return int(listener.getsockname()[1])


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _tokenless(path: Path) -> str:
    """For the options in which OpenSSH expands % tokens."""
    return _quoted(str(path).replace("%", "%%"))


def _lines(settings: Mapping[str, object]) -> str:
    return "".join(f"{name} {value}\n" for name, value in settings.items())


def _write_client_files(server: Server, environment: Mapping[str, str]) -> None:
    for key in (server.host_key, server.client_key):
        if not key.exists():
            keygen = server.prefix / "bin/ssh-keygen"
            make = [str(keygen), "-q", "-t", "ed25519", "-N", "", "-C", server.alias, "-f", str(key)]
            subprocess.run(make, check=True, env=environment, stdin=subprocess.DEVNULL)
    server.authorized_keys.write_text(server.client_key.with_suffix(".pub").read_text())
    server.known_hosts.write_text(
        f"[{ADDRESS}]:{server.port} {server.host_key.with_suffix('.pub').read_text()}"
    )
    settings = {
        "Host": server.alias,
        "HostName": ADDRESS,
        "Port": server.port,
        "User": server.user,
        "IdentityFile": _tokenless(server.client_key),
        "IdentitiesOnly": "yes",
        "IdentityAgent": "none",
        "UserKnownHostsFile": _tokenless(server.known_hosts),
        "GlobalKnownHostsFile": os.devnull,
        "StrictHostKeyChecking": "yes",
    }
    server.ssh_config.write_text(_lines(settings))


def _server_config(server: Server, account: Account, options: Mapping[str, str]) -> str:
    settings = {
        "ListenAddress": f"{ADDRESS}:{server.port}",
        "HostKey": _quoted(str(server.host_key)),
        "AuthorizedKeysFile": _tokenless(server.authorized_keys),
        "PasswordAuthentication": "yes" if account.password_hash else "no",
        "KbdInteractiveAuthentication": "no",
        "PermitRootLogin": "yes",
        "StrictModes": "no",  # It would refuse any folder under /tmp.
        "PidFile": "none",
        "PerSourcePenalties": "no",  # Every client has the same address.
        "MaxStartups": "200",
        "Subsystem": "sftp internal-sftp",
    }
    if account.environment:
        settings["SetEnv"] = " ".join(
            _quoted(f"{name}={value}") for name, value in account.environment.items()
        )
    return _lines(settings | dict(options))


@contextmanager
def _supervised(server: Server, environment: Mapping[str, str]) -> Iterator["subprocess.Popen[bytes]"]:
    supervisor = [sys.executable, "-I", "-S", str(Path(__file__).with_name("supervisor.py"))]
    settings = [f"{name}={value}" for name, value in environment.items()]
    sshd = [str(server.prefix / "bin/sshd"), "-D", "-e", "-f", str(server.folder / "sshd_config")]
    server.log.write_text("")
    with (
        server.log.open("ab") as log,
        # In a session of its own, so that Ctrl-C leaves it alive to clean up. Leaving closes its input.
        subprocess.Popen(
            [*supervisor, *settings, "--", *sshd],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            start_new_session=True,
        ) as process,
    ):
        try:
            yield process
        finally:
            process.terminate()  # A forked child of ours may be holding the pipe open.


def _is_listening(server: Server, supervisor: "subprocess.Popen[bytes]") -> bool:
    deadline = time.monotonic() + _START_SECONDS
    while supervisor.poll() is None and time.monotonic() < deadline:
        if b"Server listening on" in server.log.read_bytes():
            return True
        time.sleep(0.005)
    return False
