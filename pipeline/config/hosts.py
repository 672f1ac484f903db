"""A host as the user writes it: user@host[:port], an ssh_config alias, local:// or sim://NAME."""

import re

from pipeline.config.problem import BadValueError, suggest
from pipeline.config.types import Host

FORMS = "Write user@host, user@host:port, an ssh_config alias, local:// or sim://NAME."
# No part may begin with a dash, which ssh would read as an option.
ADDRESS = re.compile(
    r"(?:(?P<user>\w[\w.@\\$+-]*)@)?"
    r"(?:(?P<name>\w[\w.+-]*)|\[(?P<ipv6>[0-9a-fA-F:.]+(?:%[\w.-]+)?)\])"
    r"(?::(?P<port>[0-9]{1,9}))?"
)
BARE_IPV6 = re.compile(r"(.*@)?([0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:.]*(?:%[\w.-]+)?)")


def parse_host(text: str) -> Host:
    spec = text.strip()
    scheme, separator, rest = spec.partition("://")
    scheme, rest = (scheme.lower(), rest.removesuffix("/")) if separator else ("ssh", spec)
    if scheme == "ssh":
        return _ssh_host(spec, rest)
    if scheme == "local":
        if rest:
            raise _bad(
                f"{spec!r} has something after local://.", "Write local:// alone. The folder is `root`."
            )
        return Host(spec, "local")
    if scheme == "sim":
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}", rest):
            raise _bad(
                f"{spec!r} names no simulated board.", "Write sim://NAME, with letters, digits, - or _."
            )
        return Host(spec, "sim", rest)
    raise _bad(
        f"{scheme}:// is not a kind of host.", suggest(f"{scheme}://", ("ssh://", "local://", "sim://"))
    )


def _ssh_host(spec: str, address: str) -> Host:
    if re.match(r"[^@:]+:[^@]*@", address):
        raise _bad(  # Without the text, which holds the password.
            "A host cannot hold a password.", "Write user@host. jetship uses your SSH keys, or asks for it."
        )
    if bare := BARE_IPV6.fullmatch(address):
        address = f"{bare[1] or ''}[{bare[2]}]"
    match = ADDRESS.fullmatch(address) if len(address) <= 512 else None
    if match is None:
        near = re.fullmatch(r"(sim|local):/?([\w.-]*)", spec)
        raise _bad(
            f"{spec[:100]!r} is not a host.", f"Did you mean {near[1]}://{near[2]}?" if near else FORMS
        )
    port = int(match["port"]) if match["port"] else None
    if port is not None and not 0 < port < 65536:
        raise _bad(f"The port of {spec!r} is not from 1 to 65535.", FORMS)
    return Host(spec, "ssh", match["name"] or match["ipv6"], match["user"], port)


def _bad(message: str, cure: str) -> BadValueError:
    return BadValueError("hosts", message, cure, code="bad-host")
