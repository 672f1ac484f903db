import os
import subprocess
import time
from contextlib import closing

import pytest

from pipeline.config.hosts import parse_host
from pipeline.device.connect import connect
from tests.support.sshd import openssh_program, running_sshd


@pytest.fixture(autouse=True)
def own_ssh_world(monkeypatch):
    """The pinned client, and none of the developer's agent, secrets or terminal."""
    monkeypatch.setenv("PATH", f"{openssh_program('ssh').parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("CI", os.environ.get("CI") or "1")
    for name in ("SSH_AUTH_SOCK", "JETSHIP_SSH_PASSWORD", "JETSHIP_SSH_PASSPHRASE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with running_sshd(tmp_path_factory.mktemp("sshd")) as running:
        yield running


class Client:
    """Writes an ssh_config in a folder of its own, and connects by it."""

    def __init__(self, folder):
        self.folder = folder
        self.file = folder / "config"

    def block(self, server, alias="board", **options):
        """A Host block that reaches `server`. An option of None is left out, and a list is repeated."""
        defaults = {
            "HostName": "127.0.0.1",
            "Port": server.port,
            "User": server.user,
            "IdentityFile": server.client_key,
            "UserKnownHostsFile": server.known_hosts,
            "GlobalKnownHostsFile": "/dev/null",
        }
        lines = [f"Host {alias}"]
        for name, value in (defaults | options).items():
            values = value if isinstance(value, list) else [] if value is None else [value]
            lines += [f"  {name} {one}" for one in values]
        return "\n".join(lines) + "\n"

    def connect(self, config, host="board"):
        self.file.write_text(config)
        return closing(connect(parse_host(host), self.file))

    def reaches(self, config, host="board"):
        with self.connect(config, host) as transport:
            return transport.run("echo reached", timeout=30).stdout == b"reached\n"

    def keygen(self, *arguments):
        command = [openssh_program("ssh-keygen"), "-q", *map(str, arguments)]
        return subprocess.run(command, check=True, capture_output=True, text=True, input="").stdout

    def new_key(self, name, *arguments, kind="ed25519", passphrase=""):
        key = self.folder / name
        size = ["-b", 2048] if kind == "rsa" else []
        self.keygen("-t", kind, *size, "-a", 1, "-N", passphrase, "-C", name, "-f", key, *arguments)
        return key

    def public(self, key):
        return key.with_name(f"{key.name}.pub").read_text()


@pytest.fixture
def client(tmp_path):
    (tmp_path / "client").mkdir()
    return Client(tmp_path / "client")


@pytest.fixture
def agent(tmp_path_factory):
    """A real ssh-agent. Calling it adds keys, and returns its socket."""
    path = tmp_path_factory.mktemp("agent") / "s"
    with subprocess.Popen(
        [openssh_program("ssh-agent"), "-D", "-a", path], stdout=subprocess.DEVNULL
    ) as process:
        while not path.exists() and process.poll() is None:
            time.sleep(0.01)

        def add(*keys):
            command = [openssh_program("ssh-add"), "-q", *keys]
            subprocess.run(command, check=True, env={"SSH_AUTH_SOCK": str(path)})
            return path

        yield add
        process.terminate()
