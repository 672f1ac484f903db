"""A child process as a Session."""

import os
import selectors
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

_BLOCK = 65536
_GRACE_SECONDS = 0.5


def _stop_group(process: "subprocess.Popen[bytes]") -> None:
    """End a process that leads its own group, and the group with it, unless it ends by itself."""
    for ending in (signal.SIGTERM, signal.SIGKILL):
        with suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE_SECONDS)
            return
        with suppress(ProcessLookupError):
            os.killpg(process.pid, ending)
    with suppress(subprocess.TimeoutExpired):
        process.wait(_GRACE_SECONDS)


class ProcessSession:
    def __init__(self, argv: Sequence[str], cwd: Path | None = None) -> None:
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(
            argv, stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0, cwd=cwd, start_new_session=True
        )
        assert self._process.stdin and self._process.stdout and self._process.stderr
        self._input = self._process.stdin
        self._outputs = (self._process.stdout, self._process.stderr)
        self._written = 0
        self._selector = selectors.DefaultSelector()
        for stream in self._outputs:
            self._selector.register(stream, selectors.EVENT_READ)

    def write(self, data: bytes) -> bool:
        rest = memoryview(data)
        try:
            while rest:
                count = self._input.write(rest[:_BLOCK])
                self._written += count
                rest = rest[count:]
        except (OSError, ValueError):  # ValueError: close() came first.
            return False
        return True

    def end_input(self) -> None:
        self._input.close()

    def read(self, timeout: float) -> tuple[bytes, bytes] | None:
        if not self._selector.get_map():
            return None
        chunks = {}
        for key, _ in self._selector.select(timeout):
            chunks[key.fileobj] = os.read(key.fd, _BLOCK)
            if not chunks[key.fileobj]:
                self._selector.unregister(key.fileobj)
        return chunks.get(self._outputs[0], b""), chunks.get(self._outputs[1], b"")

    def progress(self) -> object:
        return self._written

    def close(self) -> None:
        self.end_input()
        _stop_group(self._process)
        self._selector.close()
        for stream in self._outputs:
            stream.close()

    @property
    def status(self) -> int | None:
        return self._process.returncode
