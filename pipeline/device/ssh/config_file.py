"""Reads ssh_config on a machine with no ssh client, and refuses what paramiko would misread."""

import glob
import os
import re
import shlex
from pathlib import Path

import paramiko

from pipeline.config.types import Host
from pipeline.errors import InputError

_SYSTEM_CONFIG = Path("/etc/ssh/ssh_config")
_DEEPEST_INCLUDE = 16
_BARE_CRITERIA = {"all", "canonical", "final"}
_CRITERIA = {"exec", "host", "localuser", "originalhost", "user"}
_DEFAULTS = {
    "identityfile": ["~/.ssh/id_rsa", "~/.ssh/id_ecdsa", "~/.ssh/id_ed25519"],
    "userknownhostsfile": ["~/.ssh/known_hosts ~/.ssh/known_hosts2"],
    "globalknownhostsfile": ["/etc/ssh/ssh_known_hosts /etc/ssh/ssh_known_hosts2"],
}


class _UnexpandedConfig(paramiko.SSHConfig):
    # Settings fills in the other tokens, knowing the user and port given in targets.yaml.
    TOKENS_BY_CONFIG_KEY = {  # noqa: RUF012
        key: paramiko.SSHConfig.TOKENS_BY_CONFIG_KEY[key] for key in ("hostname", "match-exec")
    }


def read_config(host: Host, config: Path | None, home: Path) -> dict[str, list[str]]:
    """The options for `host`, in the form that `ssh -G` gives them."""
    own = home / ".ssh"
    files = [(config, own)] if config else [(own / "config", own), (_SYSTEM_CONFIG, _SYSTEM_CONFIG.parent)]
    lines = [f"User {host.user}"] if host.user else []
    try:
        for file, folder in files:
            if file.exists():
                lines += ["Host *", *_flatten(file, folder, "Host *", depth=0)]
        found = _UnexpandedConfig.from_text("\n".join(lines)).lookup(host.name)
    except (OSError, ValueError, paramiko.SSHException) as error:
        raise InputError(
            "bad-ssh-config",
            f"The SSH settings for {host.spec} cannot be read: {error}",
            "Install OpenSSH's client, which jetship then asks, or simplify ssh_config.",
        ) from None
    options = {name: value if isinstance(value, list) else [value] for name, value in found.items() if value}
    return _DEFAULTS | options


def _flatten(file: Path, folder: Path, outer: str, depth: int) -> list[str]:
    """The lines of `file` with every Include written out. `outer` is the block that includes it."""
    if depth > _DEEPEST_INCLUDE:
        raise ValueError(f"{file} includes itself")
    lines, block = [], outer
    for line in file.read_text(errors="replace").splitlines():
        keyword, value = [*re.split(r"\s*=\s*|\s+", line.strip(), maxsplit=1), ""][:2]
        keyword = keyword.lower()
        if keyword == "include":
            for pattern in shlex.split(value, comments=True):
                for name in sorted(glob.glob(str(folder / os.path.expanduser(pattern)))):  # noqa: PTH111, PTH207
                    lines += [*_flatten(Path(name), folder, block, depth + 1), block]
            continue
        if keyword in ("host", "match"):
            if outer.lower() not in ("host *", "match all"):
                raise ValueError(f"{file} has blocks of its own, and is included under `{outer}`")
            if keyword == "match":
                _check_criteria(file, value)
            block = f"{keyword} {value}"
        lines.append(line)
    return lines


def _check_criteria(file: Path, criteria: str) -> None:
    words = iter(shlex.split(criteria, comments=True))
    for word in words:
        name = word.removeprefix("!")
        if name in _CRITERIA:
            next(words, None)
        elif name not in _BARE_CRITERIA:
            raise ValueError(f"{file} uses `Match {name}`")
