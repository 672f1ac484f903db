"""A bad value, before it is known where in the file it stands."""

import difflib
from collections.abc import Iterable

from pipeline.errors import InputError


class BadValueError(InputError):
    """The loader adds the file and line of `key`."""

    def __init__(self, key: str, message: str, cure: str = "", *, code: str = "bad-value") -> None:
        super().__init__(code, message, cure)
        self.key = key


def impossible(key: str, message: str, cure: str) -> BadValueError:
    return BadValueError(key, message, cure, code="impossible-target")


def suggest(word: str, choices: Iterable[str]) -> str:
    """The nearest choice as a question, then all of them unless they are too many to read."""
    known = list(choices)
    plain = {choice.lower(): choice for choice in known}
    word = word.lower()[:100]
    near = difflib.get_close_matches(word, plain, n=1) or [name for name in plain if word and word in name]
    question = f"Did you mean {plain[near[0]]}?" if near else ""
    listing = f"The choices are: {', '.join(known)}." if 0 < len(known) <= 24 else ""
    return f"{question} {listing}".strip()
