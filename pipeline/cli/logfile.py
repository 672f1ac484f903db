"""The full log of one command."""

import os
import threading
import time
from contextlib import suppress
from pathlib import Path

from pipeline.cache import cache_path

LOGS_KEPT = 100


class LogFile:
    """Made at its first line. A log that cannot be written stops nothing."""

    def __init__(self, task: str, *, enabled: bool = True) -> None:
        self._path = cache_path("logs", f"{time.strftime('%Y%m%d-%H%M%S')}-{task}-{os.getpid()}.log")
        self._enabled = enabled
        self._written = False
        self._started = time.monotonic()
        self._lock = threading.Lock()

    @property
    def path(self) -> Path | None:
        return self._path if self._written else None

    def write(self, text: str) -> None:
        if not self._enabled:
            return
        with self._lock, suppress(OSError):
            if not self._written:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                for old in sorted(self._path.parent.glob("*.log"))[:-LOGS_KEPT]:
                    old.unlink(missing_ok=True)
            with self._path.open("a", encoding="utf-8", errors="backslashreplace") as stream:
                stream.write(f"[{time.monotonic() - self._started:7.2f}] {text.rstrip()}\n")
            self._written = True
