"""How long work tells the user about itself, without knowing about terminals."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Advance = Callable[[int], None]


class Reporter:
    """Says nothing. The terminal overrides it; every method may be called from any thread."""

    @contextmanager
    def step(self, title: str) -> Iterator[None]:
        """A named, timed step."""
        yield

    @contextmanager
    def bar(self, title: str, total: int | None, *, unit: str = "") -> Iterator[Advance]:
        """A progress bar, which counts bytes when the unit is "B"."""
        yield lambda amount: None

    def info(self, message: str) -> None:
        """A line for the user."""

    def warn(self, message: str) -> None:
        """Something that the user should look at, but that stops nothing."""

    def error(self, message: str) -> None:
        """A failure that the command goes on after, or ends with."""

    def log(self, text: str) -> None:
        """Detail for the log file alone."""

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave the terminal alone, so that the user can be asked something."""
        yield
