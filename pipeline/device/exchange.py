"""Runs one script over a pair of streams, under a deadline. Every transport shares this."""

import threading
import time
from collections.abc import Iterable
from itertools import chain
from typing import Protocol

from pipeline.device.shell import Frame, script_line
from pipeline.device.transport import Completed
from pipeline.errors import LinkError

_POLL_SECONDS = 0.2


class Session(Protocol):
    """The standard streams of a command that has been started."""

    def write(self, data: bytes) -> bool:
        """Send all of `data`, blocking as needed. False once nothing more can be sent."""

    def end_input(self) -> None: ...

    def read(self, timeout: float) -> tuple[bytes, bytes] | None:
        """Whatever stdout and stderr hold, or None at their end."""

    def progress(self) -> object:
        """A value that changes whenever the other side takes input."""

    def close(self) -> None: ...


class _Feeder(threading.Thread):
    """Input has its own thread, since its source may block, and a script may print before it reads."""

    def __init__(self, session: Session, chunks: Iterable[bytes]) -> None:
        super().__init__(name="jetship-stdin", daemon=True)
        self._session = session
        self._chunks = chunks
        self.error: BaseException | None = None

    def run(self) -> None:
        try:
            for chunk in self._chunks:
                if not self._session.write(chunk):
                    break
        except BaseException as error:
            self.error = error
        finally:
            self._session.end_input()


def exchange(
    session: Session, frame: Frame, script: str, *, where: str, timeout: float, stdin: Iterable[bytes] | None
) -> Completed | None:
    """The script's result, or None if the streams ended before it did. Closes the session."""
    feeder = _Feeder(session, chain([script_line(script)], stdin or ()))
    try:
        feeder.start()
        progress, moved_at = session.progress(), time.monotonic()
        while not frame.complete and feeder.error is None:
            output = session.read(min(_POLL_SECONDS, timeout))
            if output is None:
                break
            frame.add(*output)
            if any(output) or progress != session.progress():
                progress, moved_at = session.progress(), time.monotonic()
            elif time.monotonic() - moved_at > timeout:
                raise _timed_out(where, timeout, frame)
    finally:
        session.close()
    if feeder.error is not None:
        raise feeder.error
    return frame.result()


def _timed_out(where: str, timeout: float, frame: Frame) -> LinkError:
    if not frame.started:
        return LinkError(
            "remote-timeout",
            f"The login shell on {where} did not start a command within {timeout:g} s.",
            "Check that its start-up files neither wait for input nor start another shell.",
            log=frame.transcript(),
        )
    return LinkError(
        "remote-timeout",
        f"A command on {where} made no progress for {timeout:g} s.",
        "Check the device's load and storage, then run the command again.",
        log=frame.transcript(),
    )


def cut_short(where: str, frame: Frame) -> LinkError:
    """The error for a session that ended early over a link that still stands."""
    said = frame.transcript()
    if frame.started:
        return LinkError(
            "link-lost",
            f"The session on {where} ended before its command did.",
            "Check that the device is not shutting down or out of memory, then run the command again.",
            log=said,
        )
    return LinkError(
        "no-shell",
        f"The account on {where} did not run a command." + (f" It said: {said[-400:]}" if said else ""),
        "It needs a working login shell, /bin/sh, an unexpired password and no forced command.",
        log=said,
    )
