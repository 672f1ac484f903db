"""The byte stream under an SSH connection: TCP, or a ProxyCommand."""

import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack

from pipeline.device.ssh.settings import Settings
from pipeline.errors import LinkError

_FAMILIES = {"inet": socket.AF_INET, "inet6": socket.AF_INET6}


def unreachable(settings: Settings, reason: str, cure: str = "") -> LinkError:
    return LinkError(
        "host-unreachable",
        f"Cannot reach {settings.host.spec} ({settings.hostname} port {settings.port}): {reason}.",
        cure or "Check that the device is on, on this network, and running an SSH server.",
    )


def open_tcp(settings: Settings) -> socket.socket:
    family = _FAMILIES.get(settings.text("addressfamily") or "", socket.AF_UNSPEC)
    try:
        addresses = socket.getaddrinfo(settings.hostname, settings.port, family, socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise unreachable(
            settings, "the name does not resolve", "Check its spelling, or give it a HostName in ssh_config."
        ) from None
    reason = ""
    for attempt in range(settings.number("connectionattempts", 1)):
        time.sleep(min(attempt, 1))
        for family, kind, protocol, _, address in addresses:
            try:
                with ExitStack() as on_failure:
                    stream = on_failure.enter_context(socket.socket(family, kind, protocol))
                    stream.settimeout(settings.connect_seconds)
                    if source := settings.text("bindaddress"):
                        stream.bind((source, 0))
                    stream.connect(address)
                    # Nagle's algorithm would add 40 ms to every command.
                    stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    on_failure.pop_all()
                    return stream
            except TimeoutError:
                reason = f"no answer within {settings.connect_seconds} s"
            except OSError as error:
                reason = (error.strerror or str(error)).lower()
    raise unreachable(settings, reason)


def open_proxy(settings: Settings, command: str, stack: ExitStack) -> tuple[socket.socket, Callable[[], str]]:
    """A socket to the command, which ends with `stack`, and a way to read what it complained of."""
    ours, theirs = socket.socketpair()
    complaints = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    with theirs:
        # It keeps the terminal, on which it may have its own questions to ask.
        process = subprocess.Popen(
            ["/bin/sh", "-c", f"exec {settings.expand(command)}"],
            stdin=theirs.fileno(),
            stdout=theirs.fileno(),
            stderr=complaints,
        )
    stack.callback(_stop, process)
    stack.callback(ours.close)
    return ours, lambda: os.pread(complaints.fileno(), 2000, 0).decode(errors="replace").strip()


def _stop(process: "subprocess.Popen[bytes]") -> None:
    process.kill()
    process.wait()
