"""Known failures, each with its cause and cure. Smoke, doctor and explain all read this one list."""

import io

from pipeline.catalogue.diagnosis import diagnose
from pipeline.catalogue.entries import ENTRIES
from pipeline.catalogue.entry import Entry

__all__ = ["ENTRIES", "Entry", "identify", "lookup"]


def lookup(code: str) -> Entry | None:
    return next((entry for entry in ENTRIES if entry.code == code), None)


def identify(text: str, exit_status: int | None = None) -> Entry | None:
    """The likeliest cause of a program's failure, from what it printed and how it ended."""
    if exit_status is not None:
        for entry in ENTRIES:
            if entry.signal and exit_status in (128 + entry.signal, -entry.signal):
                return entry
    causes = diagnose(io.BytesIO(text.encode(errors="replace"))).causes
    return causes[0].entry if causes else None
