"""Races contenders on one model: checks their outputs, then times them in turns."""

import multiprocessing
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from numpy.typing import NDArray

STOCK = "stock TVM"
UNTUNED = "jetship"
TUNED = "jetship, tuned"

Arrays = Sequence[NDArray[Any]]

_REST_SECONDS = 0.1  # Lets the last contender's threads stop spinning.


@dataclass(frozen=True)
class Contender:
    name: str
    time: Callable[[int], list[float]]  # Makes that many calls, and gives each one's milliseconds.
    outputs: Callable[[], Arrays]


@dataclass(frozen=True)
class Timing:
    median_ms: float
    p90_ms: float
    calls: int
    error: float  # The largest difference from the reference, over the reference's largest value.


@dataclass(frozen=True)
class Row:
    model: str
    precision: str
    timings: dict[str, Timing]  # By contender.


class WrongOutputError(Exception):
    """A contender's answer is wrong, so its speed means nothing."""


def timed(name: str, call: Callable[[], object], outputs: Callable[[], Arrays]) -> Contender:
    """`call` must return only when its work is done."""

    def once() -> float:
        start = time.perf_counter()
        call()
        return (time.perf_counter() - start) * 1000

    return Contender(name, lambda calls: [once() for _ in range(calls)], outputs)


@contextmanager
def in_subprocess(make: Callable[..., Contender], *arguments: object) -> Iterator[Contender]:
    """`make(*arguments)` in a process of its own, for runtimes that cannot share one."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(theirs, make, arguments), daemon=True)
    process.start()
    theirs.close()

    def ask(calls: int | None) -> Any:
        ours.send(calls)
        return ours.recv()

    try:
        yield Contender(ours.recv(), ask, lambda: ask(None))
    finally:
        process.terminate()
        process.join()


def _serve(pipe: Connection, make: Callable[..., Contender], arguments: tuple[object, ...]) -> None:
    contender = make(*arguments)
    pipe.send(contender.name)
    while True:
        calls = pipe.recv()
        pipe.send(contender.outputs() if calls is None else contender.time(calls))


def race(
    model: str,
    precision: str,
    contenders: Sequence[Contender],
    expected: Arrays,
    rtol: float,
    rounds: int = 5,
    seconds: float = 0.4,
) -> Row:
    """In each round every contender runs for about `seconds`, so a drifting clock hits all alike."""
    errors = {each.name: _checked_error(each, model, expected, rtol) for each in contenders}
    calls = {each.name: max(1, round(seconds * 1000 / min(each.time(2)))) for each in contenders}
    samples: dict[str, list[float]] = {each.name: [] for each in contenders}
    for _ in range(rounds):
        for each in contenders:
            time.sleep(_REST_SECONDS)
            warm_up = min(2, calls[each.name] - 1)
            samples[each.name] += each.time(warm_up + calls[each.name])[warm_up:]
    timings = {
        name: Timing(statistics.median(times), float(np.percentile(times, 90)), len(times), errors[name])
        for name, times in samples.items()
    }
    return Row(model, precision, timings)


def _checked_error(contender: Contender, model: str, expected: Arrays, rtol: float) -> float:
    outputs = contender.outputs()
    if [output.shape for output in outputs] != [wanted.shape for wanted in expected]:
        raise WrongOutputError(f"{contender.name} gives {model} outputs of the wrong shapes")
    errors = [
        np.abs(output.astype(np.float64) - wanted).max() / np.abs(wanted).max()
        for output, wanted in zip(outputs, expected, strict=True)
    ]
    error = float(np.max(errors))
    if not error <= rtol:
        raise WrongOutputError(f"{contender.name} is off by {error:.2g} on {model}; {rtol:.2g} is allowed")
    return error
