"""Finds many patterns in a stream, in bounded memory, however long its lines are."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

_LONGEST_MATCH = 200
_LITERAL = re.compile(r"(?:[^\\.\[(*+?{|](?![*?{]))+")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_LINE_END = re.compile(rb"[\r\n]|\\n")  # Tuners log whole tracebacks as one escaped string.
_SHOWN_BEFORE, _SHOWN_AFTER = 100, 140


@dataclass
class Tally:
    count: int
    line: int  # Of the first match.
    excerpt: str
    last_offset: int


def scan(pieces: Iterable[bytes], patterns: Iterable[str]) -> dict[str, Tally]:
    """The patterns that occur. They are matched against the text in lower case."""
    searches = [(pattern, _literal_start(pattern), re.compile(pattern.encode())) for pattern in set(patterns)]
    tallies: dict[str, Tally] = {}
    window, done = b"", 0  # Matches that start in window[:done] have been counted.
    offset = lines = 0  # What came before the window.
    padding = b"\n" * (_LONGEST_MATCH + 1)  # Pushes the end of the text out of the part held back.
    for piece in _followed_by(pieces, padding):
        window += piece
        lower, end = window.lower(), max(done, len(window) - _LONGEST_MATCH)
        for pattern, literal, expression in searches:
            if (first := lower.find(literal, done)) < 0:
                continue
            starts = [start for match in expression.finditer(lower, first) if (start := match.start()) < end]
            if starts and pattern not in tallies:
                line = lines + window.count(b"\n", 0, starts[0]) + 1
                tallies[pattern] = Tally(0, line, _excerpt(window, starts[0]), 0)
            if starts:
                tallies[pattern].count += len(starts)
                tallies[pattern].last_offset = offset + starts[-1]
        dropped = max(0, end - _SHOWN_BEFORE)
        offset, lines = offset + dropped, lines + window.count(b"\n", 0, dropped)
        window, done = window[dropped:], end - dropped
    return tallies


def _followed_by(pieces: Iterable[bytes], last: bytes) -> Iterable[bytes]:
    yield from pieces
    yield last


def _literal_start(pattern: str) -> bytes:
    literal = _LITERAL.match(pattern)
    assert literal, f"{pattern} does not start with a literal"
    return literal[0].encode()


def _excerpt(text: bytes, at: int) -> str:
    before = _LINE_END.split(text[max(0, at - _SHOWN_BEFORE) : at])[-1]
    after = _LINE_END.split(text[at : at + _SHOWN_AFTER])[0]
    shown = _COLOUR.sub("", (before + after).decode(errors="replace")).strip()
    return (
        ("..." if len(before) == _SHOWN_BEFORE else "")
        + shown
        + ("..." if len(after) == _SHOWN_AFTER else "")
    )
