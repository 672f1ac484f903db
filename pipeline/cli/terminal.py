"""Progress as plain lines, for pipes and CI logs."""

import itertools
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from pipeline.cli.logfile import LogFile
from pipeline.cli.output import amount, duration, harmless, write
from pipeline.progress import Advance, Reporter

ANNOUNCE_AFTER_SECONDS = 2.0
BAR_LINE_EVERY_SECONDS = 10.0
MARKS = {
    "running": "...",
    "ok": "ok",
    "failed": "FAILED",
    "info": "",
    "warning": "warning:",
    "error": "error:",
}


class PlainReporter(Reporter):
    def __init__(self, log_file: LogFile) -> None:
        self._log_file = log_file
        self._lock = threading.RLock()
        self._folded = False
        self._folds = itertools.count()

    @contextmanager
    def step(self, title: str) -> Iterator[None]:
        self.log(f"begin: {title}")
        started, outcome = time.monotonic(), "failed"
        try:
            with self._running(title):
                yield
            outcome = "ok"
        finally:
            self._say(outcome, f"{title} ({duration(time.monotonic() - started)})")

    @contextmanager
    def bar(self, title: str, total: int | None, *, unit: str = "") -> Iterator[Advance]:
        done, last_line = 0, time.monotonic()

        def advance(count: int) -> None:
            nonlocal done, last_line
            with self._lock:
                done += count
                if time.monotonic() - last_line >= BAR_LINE_EVERY_SECONDS:
                    last_line = time.monotonic()
                    whole = f" of {amount(total, unit)}" if total else ""
                    self._say("running", f"{title}: {amount(done, unit)}{whole}")

        yield advance

    def info(self, message: str) -> None:
        self._say("info", message)

    def warn(self, message: str) -> None:
        self.log(f"warning: {message}")
        self._emit("warning", harmless(message))

    def log(self, text: str) -> None:
        self._log_file.write(text)

    def error(self, message: str) -> None:
        self._emit("error", harmless(message))

    def _say(self, kind: str, message: str) -> None:
        self.log(f"{kind}: {message}")
        self._emit(kind, harmless(message))

    def _emit(self, kind: str, message: str) -> None:
        with self._lock:
            if kind in ("warning", "error"):
                write(sys.stderr, f"{MARKS[kind]} {message}\n")
            else:
                write(sys.stdout, f"{MARKS[kind]:<3} {message}\n" if MARKS[kind] else f"{message}\n")

    @contextmanager
    def _running(self, title: str) -> Iterator[None]:
        """Show that a step is under way: as a folding group in CI, or by a line once it proves slow."""
        fold = self._fold_marks(" ".join(harmless(title).split()))
        if fold:
            self._folded = True
            write(sys.stdout, fold[0])
        timer = threading.Timer(ANNOUNCE_AFTER_SECONDS, self._emit, ("running", harmless(title)))
        timer.daemon = True
        if not fold:
            timer.start()
        try:
            yield
        finally:
            timer.cancel()
            if fold:
                self._folded = False
                write(sys.stdout, fold[1])

    def _fold_marks(self, title: str) -> tuple[str, str] | None:
        # Groups can neither nest nor interleave.
        if self._folded or threading.current_thread() is not threading.main_thread():
            return None
        if os.environ.get("GITHUB_ACTIONS"):
            return f"::group::{title}\n", "::endgroup::\n"
        if os.environ.get("GITLAB_CI"):
            section = f"{int(time.time())}:jetship_{next(self._folds)}"
            start = f"\x1b[0Ksection_start:{section}[collapsed=true]\r\x1b[0K{title}\n"
            return start, f"\x1b[0Ksection_end:{section}\r\x1b[0K\n"
        return None
