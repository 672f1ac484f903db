"""Progress on a terminal: a spinner for each step under way, and bars for long work."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console, RenderableType
from rich.progress import BarColumn, Progress, SpinnerColumn, Task, TaskID, TextColumn, TimeElapsedColumn
from rich.text import Text

from pipeline.cli.logfile import LogFile
from pipeline.cli.output import amount, harmless
from pipeline.cli.terminal import MARKS, PlainReporter
from pipeline.progress import Advance

STYLES = {"ok": "green", "failed": "bold red", "warning": "yellow", "error": "bold red"}
SYMBOLS = {"ok": "\N{CHECK MARK}", "failed": "\N{BALLOT X}"}


class _BarOfCountedWork(BarColumn):
    def render(self, task: Task) -> RenderableType:  # type: ignore[override]
        return super().render(task) if task.total else Text()


class LiveReporter(PlainReporter):
    def __init__(self, log_file: LogFile) -> None:
        super().__init__(log_file)
        self._console = Console(highlight=False)
        self._progress: Progress | None = None

    @contextmanager
    def bar(self, title: str, total: int | None, *, unit: str = "") -> Iterator[Advance]:
        done = 0
        with self._row(title, total) as (progress, row):

            def advance(count: int) -> None:
                nonlocal done
                with self._lock:
                    done += count
                    whole = f" of {amount(total, unit)}" if total else ""
                    progress.update(row, completed=done, count=amount(done, unit) + whole)

            yield advance

    @contextmanager
    def paused(self) -> Iterator[None]:
        with self._lock:
            if self._progress:
                self._progress.stop()
            try:
                yield
            finally:
                if self._progress:
                    self._progress.start()

    @contextmanager
    def _running(self, title: str) -> Iterator[None]:
        with self._row(title, None):
            yield

    @contextmanager
    def _row(self, title: str, total: int | None) -> Iterator[tuple[Progress, TaskID]]:
        with self._lock:
            if self._progress is None:
                self._progress = self._new_display()
                self._progress.start()
            progress = self._progress
            row = progress.add_task(harmless(title), total=total, count="")
        try:
            yield progress, row
        finally:
            with self._lock:
                progress.remove_task(row)
                if not progress.tasks:
                    progress.stop()
                    self._progress = None

    def _new_display(self) -> Progress:
        return Progress(
            SpinnerColumn("dots" if self._console.encoding.startswith("utf") else "line"),
            TextColumn("{task.description}", markup=False),
            _BarOfCountedWork(bar_width=24),
            TextColumn("{task.fields[count]}", markup=False),
            TimeElapsedColumn(),
            console=self._console,
            transient=True,
        )

    def _emit(self, kind: str, message: str) -> None:
        with self._lock:
            if kind in ("warning", "error") and self._progress is None:
                super()._emit(kind, message)
                return
            mark = SYMBOLS.get(kind, MARKS[kind]) if self._console.encoding.startswith("utf") else MARKS[kind]
            line = Text.assemble((mark, STYLES.get(kind, "")), " " if mark else "", message)
            self._console.print(line, soft_wrap=True)
