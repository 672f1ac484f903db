"""What ssh_config says about one host."""

import hashlib
import os
import pwd
import re
import shutil
import socket
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pipeline.config.types import Host
from pipeline.errors import InputError

CONNECT_SECONDS = 15
PING_SECONDS = 5
_DEBIAN_BATCH_INTERVAL = 300  # Debian's and Ubuntu's ssh set it by themselves under BatchMode.
SILENT_SECONDS = 30
_RESOLVE_SECONDS = 30  # `Match exec` may run anything.


@dataclass(frozen=True)
class Settings:
    """Options by lower-case name, as `ssh -G` prints them."""

    host: Host
    config: Path | None
    options: Mapping[str, Sequence[str]]

    def text(self, name: str) -> str | None:
        values = self.options.get(name)
        return values[0] if values and values[0].lower() != "none" else None

    def flag(self, name: str, default: bool = False) -> bool:
        value = self.text(name)
        return default if value is None else value.lower() not in ("no", "false", "off")

    def number(self, name: str, default: int) -> int:
        value = self.text(name) or ""
        return (int(value) if value.isdigit() else 0) or default

    @property
    def hostname(self) -> str:
        return self.text("hostname") or self.host.name

    @property
    def port(self) -> int:
        return self.host.port or self.number("port", 22)

    @property
    def user(self) -> str:
        return self.host.user or self.text("user") or _account()[0]

    @property
    def connect_seconds(self) -> int:
        return self.number("connecttimeout", CONNECT_SECONDS)

    @property
    def ping_seconds(self) -> int:
        return min(self.number("serveraliveinterval", PING_SECONDS), PING_SECONDS)

    @property
    def silent_seconds(self) -> int:
        interval = self.number("serveraliveinterval", 0)
        if interval in (0, _DEBIAN_BATCH_INTERVAL):
            return SILENT_SECONDS
        return interval * self.number("serveralivecountmax", 1)

    def expand(self, text: str, **extra: str) -> str:
        """Fill in ssh_config's % tokens."""
        local_user, home = _account()
        local_host = socket.gethostname()
        connection = f"{local_host}{self.hostname}{self.port}{self.user}"
        tokens = {
            "%": "%",
            "C": hashlib.sha1(connection.encode(), usedforsecurity=False).hexdigest(),
            "d": home,
            "h": self.hostname,
            "i": str(os.getuid()),
            "k": self.text("hostkeyalias") or self.host.name,
            "L": local_host.partition(".")[0],
            "l": local_host,
            "n": self.host.name,
            "p": str(self.port),
            "r": self.user,
            "u": local_user,
            **extra,
        }
        return re.sub(r"%(.)", lambda match: tokens.get(match[1], match[0]), text)

    def path(self, text: str) -> Path:
        text = re.sub(r"\$\{(\w+)\}", lambda match: os.environ.get(match[1], ""), self.expand(text))
        if text.startswith("~/"):
            return Path(_account()[1], text[2:])
        return Path(os.path.expanduser(text))  # noqa: PTH111 (Path's raises on an unknown ~user)

    def paths(self, name: str) -> list[Path]:
        """The files of an option that is repeated."""
        return [self.path(value) for value in self.options.get(name, ()) if value.lower() != "none"]

    def path_list(self, name: str) -> list[Path]:
        """The files of an option that lists them on one line, where `ssh -G` drops any quotes."""
        line = self.text(name) or ""
        separator = r" +(?=[/~%$])" if line.startswith(("/", "~")) else " +"
        return [self.path(word) for word in re.split(separator, line) if word]

    def ssh_arguments(self) -> list[str]:
        """What to give `ssh` to reach this host."""
        return [
            *(["-F", str(self.config)] if self.config else []),
            *(["-l", self.host.user] if self.host.user else []),
            *(["-p", str(self.host.port)] if self.host.port else []),
            "--",
            self.host.name,
        ]


def resolve(host: Host, config: Path | None) -> Settings:
    """Ask the user's own client where there is one, since only it knows every Include and Match."""
    if config is not None and not config.exists():
        raise InputError(
            "bad-ssh-config", f"The ssh_config file {config} does not exist.", "Correct it in targets.yaml."
        )
    client = ssh_client()
    if client is None:
        from pipeline.device.ssh.config_file import read_config

        return Settings(host, config, read_config(host, config, Path(_account()[1])))
    command = [client, "-G", "-T", *Settings(host, config, {}).ssh_arguments()]
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_RESOLVE_SECONDS, check=False
        )
    except subprocess.TimeoutExpired:
        raise _unreadable(host, f"`ssh -G` took more than {_RESOLVE_SECONDS} s") from None
    if done.returncode:
        raise _unreadable(host, done.stderr.decode(errors="replace").strip())
    options: dict[str, list[str]] = {}
    for line in os.fsdecode(done.stdout).splitlines():
        name, _, value = line.partition(" ")
        options.setdefault(name.lower(), []).append(value)
    return Settings(host, config, options)


def ssh_client() -> str | None:
    """OpenSSH's client, unless it is missing or, as in many containers, would not run for this uid."""
    try:
        pwd.getpwuid(os.getuid())
    except KeyError:
        return None
    return shutil.which("ssh")


def _account() -> tuple[str, str]:
    """This user's name and home. Like ssh, prefer the password database to $HOME."""
    try:
        entry = pwd.getpwuid(os.getuid())
    except KeyError:
        return os.environ.get("USER", str(os.getuid())), os.environ.get("HOME", "/")
    return entry.pw_name, entry.pw_dir


def _unreadable(host: Host, reason: str) -> InputError:
    return InputError(
        "bad-ssh-config",
        f"The SSH settings for {host.spec} cannot be read: {reason}",
        f"Mend ssh_config until `ssh -G {host.name}` works.",
    )
