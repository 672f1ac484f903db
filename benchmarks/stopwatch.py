"""A reporter that times the steps."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from pipeline.progress import Reporter


class Stopwatch(Reporter):
    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}

    @contextmanager
    def step(self, title: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds[title] = time.perf_counter() - started

    def spent_on(self, prefix: str) -> float:
        return next(seconds for title, seconds in self.seconds.items() if title.startswith(prefix))
