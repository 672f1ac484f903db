"""Scripts over the exec channels of one paramiko connection."""

import threading
import time
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

import paramiko

from pipeline.config.types import Host
from pipeline.device.exchange import cut_short, exchange
from pipeline.device.shell import Frame
from pipeline.device.ssh.client import ClientTransport
from pipeline.device.ssh.connection import LINK_FAILURES, dial
from pipeline.device.ssh.login import LoginRefusedError
from pipeline.device.ssh.settings import Settings, resolve, ssh_client
from pipeline.device.transport import Completed, Listener, Transport
from pipeline.errors import LinkError
from pipeline.progress import Reporter

_PACKET = 32768 - 64  # The most that paramiko sends at once to OpenSSH.
_READ = 1 << 20
_RETRY_PAUSES = (0.02, 0.1, 0.5, 2)


def open_ssh(host: Host, config: Path | None, reporter: Reporter) -> Transport:
    settings = resolve(host, config)
    try:
        return SshTransport(settings, reporter)
    except LinkError as error:
        program = ssh_client()
        if program is None or not _client_may_do_better(settings, error):
            raise
        try:
            return ClientTransport(program, settings)
        except LinkError as second:
            error.log += second.message
            raise error from None


def _client_may_do_better(settings: Settings, error: LinkError) -> bool:
    """Whether the settings use something that paramiko lacks. Else a retry only adds failed logins."""
    if error.code == "ssh-incompatible" or any(path.exists() for path in settings.paths("controlpath")):
        return True
    if error.code == "host-unreachable":
        return bool(settings.text("bindinterface")) or settings.flag("proxyusefdpass")
    return isinstance(error, LoginRefusedError) and (
        (settings.flag("gssapiauthentication") and "gssapi-with-mic" in error.methods)
        or (settings.flag("hostbasedauthentication") and "hostbased" in error.methods)
        or settings.text("pkcs11provider") is not None
        or "is not an RSA" in error.message
    )


class _ChannelSession:
    def __init__(self, channel: paramiko.Channel) -> None:
        self._channel = channel
        self._sent = 0
        self._readable = threading.Event()
        channel.in_buffer.set_event(self._readable)
        channel.in_stderr_buffer.set_event(self._readable)

    def write(self, data: bytes) -> bool:
        start = 0
        with suppress(*LINK_FAILURES):
            while start < len(data) and (count := self._channel.send(bytes(data[start : start + _PACKET]))):
                start += count
                self._sent += count
        return start == len(data)

    def end_input(self) -> None:
        with suppress(*LINK_FAILURES):
            self._channel.shutdown_write()

    def read(self, timeout: float) -> tuple[bytes, bytes] | None:
        channel = self._channel
        if not channel.recv_ready() and not channel.recv_stderr_ready():
            self._readable.wait(timeout)
        ended = channel.eof_received or channel.closed  # Before reading, or the last bytes could be missed.
        try:
            stdout = channel.recv(_READ) if channel.recv_ready() else b""
            stderr = channel.recv_stderr(_READ) if channel.recv_stderr_ready() else b""
        except LINK_FAILURES:
            return None
        return None if ended and not stdout and not stderr else (stdout, stderr)

    def progress(self) -> object:
        # The window grows while a slow link drains what was sent long ago.
        return self._sent, self._channel.out_window_size

    def close(self) -> None:
        # In a thread, since on a stalled link even this message blocks, until the watchdog acts.
        closer = threading.Thread(target=self._close, name="jetship-close", daemon=True)
        closer.start()
        closer.join(1)

    def _close(self) -> None:
        with suppress(*LINK_FAILURES):
            self._channel.close()


class SshTransport:
    def __init__(self, settings: Settings, reporter: Reporter) -> None:
        self._reporter = reporter
        self._settings = settings
        self._open = ExitStack()
        self.reconnect()

    def run(
        self,
        script: str,
        *,
        timeout: float,
        stdin: Iterable[bytes] | None = None,
        on_stdout: Listener | None = None,
    ) -> Completed:
        where, frame = self._settings.host.spec, Frame(on_stdout)
        try:
            channel = self._open_channel()
            channel.exec_command(frame.command)
        except LINK_FAILURES as error:
            frame.add(b"", str(error).encode())
            raise self._failure(frame) from None
        completed = exchange(
            _ChannelSession(channel), frame, script, where=where, timeout=timeout, stdin=stdin
        )
        if completed is None:
            raise self._failure(frame)
        return completed

    def reconnect(self) -> None:
        self.close()
        with ExitStack() as stack:
            self._connection = dial(self._settings, self._reporter, stack)
            self._open = stack.pop_all()

    def close(self) -> None:
        self._open.close()

    def _open_channel(self) -> paramiko.Channel:
        transport, timeout = self._connection.transport, 2 * self._settings.silent_seconds
        # Under a low MaxSessions, the last script's session may count for a moment longer.
        for pause in _RETRY_PAUSES:
            try:
                return transport.open_session(timeout=timeout)
            except paramiko.ChannelException:
                time.sleep(pause)
        return transport.open_session(timeout=timeout)

    def _failure(self, frame: Frame) -> LinkError:
        where = self._settings.host.spec
        cure = "Check the device's power supply and network, then run the command again."
        if self._connection.went_silent:
            message = f"{where} stopped answering, and was given up after {self._settings.silent_seconds} s."
            return LinkError("link-silent", message, cure, log=frame.transcript())
        # paramiko ends the channels before it marks the connection as over.
        self._connection.transport.join(0.2)
        if not self._connection.transport.is_active():
            return LinkError(
                "link-lost", f"The connection to {where} was lost.", cure, log=frame.transcript()
            )
        return cut_short(where, frame)
