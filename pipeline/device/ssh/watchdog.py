"""Ends a connection whose other side has gone silent. paramiko alone would wait for ever."""

import threading
import time
from contextlib import suppress
from typing import Protocol

import paramiko


class Stream(Protocol):
    """A socket, or a channel through a jump host."""

    def recv(self, size: int, /) -> bytes: ...
    def send(self, data: bytes, /) -> int: ...
    def settimeout(self, seconds: float | None, /) -> None: ...
    def close(self) -> None: ...


class WatchedStream:
    """Fails once a ping has gone unanswered, with no other byte heard, for `silent_seconds`.

    paramiko retries reads and writes ten times a second, so the failure reaches every blocked call.
    """

    def __init__(self, stream: Stream, silent_seconds: float) -> None:
        self._stream = stream
        self._silent_seconds = silent_seconds
        self._heard_at = 0.0
        self._asked_at: float | None = None
        self._stopped = threading.Event()
        self._closed = False  # paramiko reads this.
        self.went_silent = False

    def watch(self, transport: paramiko.Transport, ping_seconds: float) -> None:
        def ping() -> None:
            with suppress(paramiko.SSHException, EOFError, OSError):
                while not self._stopped.wait(ping_seconds) and transport.is_active():
                    self._asked_at = time.monotonic()
                    transport.global_request("keepalive@openssh.com", wait=True)
                    self._asked_at = None

        threading.Thread(target=ping, name="jetship-ping", daemon=True).start()

    def recv(self, size: int) -> bytes:
        try:
            data = self._stream.recv(size)
        except TimeoutError:
            self._check()
            raise
        self._heard_at = time.monotonic()
        return data

    def send(self, data: bytes) -> int:
        try:
            return self._stream.send(data)
        except TimeoutError:
            self._check()
            raise

    def settimeout(self, seconds: float | None) -> None:
        self._stream.settimeout(seconds)

    def close(self) -> None:
        self._closed = True
        self._stopped.set()
        with suppress(paramiko.SSHException, EOFError, OSError):
            self._stream.close()

    def _check(self) -> None:
        asked_at = self._asked_at
        if asked_at is not None and time.monotonic() - max(asked_at, self._heard_at) > self._silent_seconds:
            self.went_silent = True
        if self.went_silent:
            raise ConnectionAbortedError(0, "the link is silent")
