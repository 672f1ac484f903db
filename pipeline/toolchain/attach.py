"""A session with a job in a container, over the engine's attach socket."""

import contextlib
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from pipeline.toolchain.session import Session

if TYPE_CHECKING:
    from docker.models.containers import Container

_STDOUT = 1


class Attachment:
    """Attach before the container starts, so that none of its output is missed."""

    def __init__(self, container: "Container") -> None:
        self._socket: Any = container.attach_socket(
            params={"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}
        )
        self.ended = threading.Event()
        self.log = bytearray()
        self.session = Session(self._send, self._lines())

    def _send(self, data: bytes) -> None:
        # Over a Unix socket the SDK hands out a read-only wrapper.
        with contextlib.suppress(OSError):
            getattr(self._socket, "_sock", self._socket).sendall(data)

    def _lines(self) -> Iterator[bytes]:
        from docker.utils.socket import SocketError, frames_iter

        pending = b""
        with contextlib.suppress(OSError, SocketError), contextlib.closing(self._socket):
            for stream, data in frames_iter(self._socket, tty=False):  # type: ignore[no-untyped-call]
                if stream == _STDOUT:
                    *lines, pending = (pending + data).split(b"\n")
                    yield from lines
                else:
                    self.log += data
        self.ended.set()
