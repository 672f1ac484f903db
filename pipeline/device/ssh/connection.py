"""Makes one checked, logged-in SSH connection, through any jump hosts."""

import logging
import re
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, cast

import paramiko
from paramiko.ssh_exception import IncompatiblePeer

from pipeline.config.types import Host
from pipeline.device.ssh.host_keys import HostKeys
from pipeline.device.ssh.known_hosts import PublicKey
from pipeline.device.ssh.login import Login
from pipeline.device.ssh.prompts import Prompter
from pipeline.device.ssh.settings import Settings, resolve
from pipeline.device.ssh.streams import open_proxy, open_tcp, unreachable
from pipeline.device.ssh.watchdog import Stream, WatchedStream
from pipeline.errors import InputError, LinkError
from pipeline.progress import Reporter

MOST_JUMPS = 8
LINK_FAILURES = (paramiko.SSHException, EOFError, OSError)
_FASTEST_CIPHER = "aes128-gcm@openssh.com"
_JUMP = re.compile(r"(?:ssh://)?(?:(?P<user>.+)@)?(?:\[(?P<ip>.+)\]|(?P<name>[^:]+))(?::(?P<port>\d+))?")

# With no handler, Python would print the tracebacks that paramiko logs when a link fails.
logging.getLogger("paramiko").addHandler(logging.NullHandler())


@dataclass(frozen=True)
class Connection:
    transport: paramiko.Transport
    streams: tuple[WatchedStream, ...]  # This one's, and those of its jump hosts.

    @property
    def went_silent(self) -> bool:
        return any(stream.went_silent for stream in self.streams)


def dial(settings: Settings, reporter: Reporter, stack: ExitStack) -> Connection:
    """Everything opened on the way is closed by `stack`."""
    connection = None
    for hop in _route(settings, MOST_JUMPS):
        connection = _dial_hop(hop, connection, reporter, stack)
    assert connection is not None
    return connection


def _route(settings: Settings, jumps_left: int) -> list[Settings]:
    jumps = settings.text("proxyjump")
    if jumps is None:
        return [settings]
    hosts = [_jump_host(settings.expand(word.strip())) for word in jumps.split(",")]
    if len(hosts) > jumps_left:
        raise InputError(
            "bad-ssh-config",
            f"ProxyJump leads in a circle, or through more than {MOST_JUMPS} hosts, at {settings.host.spec}.",
            "Give the jump host `ProxyJump none` in ssh_config.",
        )
    first, *rest = (resolve(host, settings.config) for host in hosts)
    # As with ssh, only the first jump host's own ProxyJump counts.
    return [*_route(first, jumps_left - len(hosts)), *rest, settings]


def _jump_host(text: str) -> Host:
    match = _JUMP.fullmatch(text)
    if match is None:
        raise InputError("bad-ssh-config", f"ProxyJump names {text!r}.", "Write it as [user@]host[:port].")
    port = int(match["port"]) if match["port"] else None
    return Host(f"jump host {text}", "ssh", match["ip"] or match["name"], match["user"], port)


def _dial_hop(
    settings: Settings, jump: Connection | None, reporter: Reporter, stack: ExitStack
) -> Connection:
    known = HostKeys(settings)
    stream: Stream
    complaints: Callable[[], str] = str
    if jump is not None:
        stream = _forward(jump, settings)
    elif command := settings.text("proxycommand"):
        stream, complaints = open_proxy(settings, command, stack)
    else:
        stream = open_tcp(settings)
    watched = WatchedStream(stream, settings.silent_seconds)
    transport = paramiko.Transport(cast(Any, watched))
    stack.callback(watched.close)
    stack.callback(transport.close)
    try:
        trusted = known.check(*_handshake(transport, settings, known))
        if not trusted:
            reporter.warn(f"The host key of {settings.host.spec} has changed, and ssh_config accepts that.")
        Login(transport, settings, Prompter(reporter, settings.flag("batchmode")), trusted).run()
    except IncompatiblePeer as error:
        raise LinkError(
            "ssh-incompatible",
            f"{settings.host.spec} offers no algorithm that paramiko has: {error}.",
            "Install OpenSSH's client, which jetship then uses, or allow aes128-gcm on the server.",
        ) from None
    except LINK_FAILURES as error:
        said = complaints()
        reason = f"ProxyCommand said: {said}" if said else f"no SSH server answered ({error or 'closed'})"
        raise unreachable(settings, reason) from None
    watched.watch(transport, settings.ping_seconds)
    return Connection(transport, (*(jump.streams if jump else ()), watched))


def _forward(jump: Connection, settings: Settings) -> paramiko.Channel:
    try:
        return jump.transport.open_channel(
            "direct-tcpip",
            (settings.hostname, settings.port),
            ("127.0.0.1", 0),
            timeout=settings.connect_seconds,
        )
    except LINK_FAILURES as error:
        raise unreachable(
            settings,
            f"the jump host could not connect to it ({getattr(error, 'text', error)})",
            "Check that the device is on, and that the jump host has AllowTcpForwarding.",
        ) from None


def _handshake(
    transport: paramiko.Transport, settings: Settings, known: HostKeys
) -> tuple[PublicKey, PublicKey | None]:
    """The server's key and its certificate, once it has proved that it holds the key."""
    options = transport.get_security_options()
    allowed = (settings.text("ciphers") or "").split(",")
    ciphers = [name for name in options.ciphers if name in allowed]
    ciphers = ciphers or [name for name in options.ciphers if "cbc" not in name]
    options.ciphers = sorted(ciphers, key=lambda name: name != _FASTEST_CIPHER)
    options.key_types = known.algorithms(options.key_types)
    # A ProxyCommand may first have a login of its own to finish.
    seconds = (
        settings.number("connecttimeout", 60) if settings.text("proxycommand") else settings.connect_seconds
    )
    transport.banner_timeout = transport.handshake_timeout = seconds + 1
    transport.start_client(timeout=seconds)
    if not transport.initial_kex_done:
        raise TimeoutError(f"no handshake within {seconds} s")
    key = transport.get_remote_server_key()
    return PublicKey(key.asbytes()), PublicKey(key.public_blob.key_blob) if key.public_blob else None
