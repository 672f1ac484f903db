"""The little that jetship needs of a connection to a device."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Protocol

Listener = Callable[[bytes], None]


@dataclass(frozen=True)
class Completed:
    status: int  # 128 + N after signal N.
    stdout: bytes
    stderr: bytes


class Transport(Protocol):
    def run(
        self,
        script: str,
        *,
        timeout: float,
        stdin: Iterable[bytes] | None = None,
        on_stdout: Listener | None = None,
    ) -> Completed:
        """Run a POSIX shell script, whatever the login shell is.

        `stdin` is read from another thread, and may block. `on_stdout` gets output as it arrives.
        Raises LinkError when the link is lost or silent, or when `timeout` seconds pass with no
        byte moving either way.
        """

    def reconnect(self) -> None:
        """Drop the link and make a new one. Raises LinkError when the device does not answer."""

    def close(self) -> None: ...
