"""The task that reads an error log."""

import os
import sys
import textwrap
from typing import TYPE_CHECKING

from pipeline.cli.command import command
from pipeline.cli.flags import Invocation, typed_path
from pipeline.cli.output import show
from pipeline.errors import InputError, UsageError

if TYPE_CHECKING:
    from pipeline.catalogue.diagnosis import Diagnosis, Sighting

WIDTH = 100


@command(log="The log to read, in any encoding. Default: standard input.")
def explain(run: Invocation, log: str | None = None) -> None:
    """Find the cause in an error log, from TVM or from jetship, and say how to cure it.

    Example:
        jetship explain --log tuning.log
    """
    show(_report(_diagnose(log)))


def _diagnose(log: str | None) -> "Diagnosis":
    from pipeline.catalogue.diagnosis import diagnose
    from pipeline.catalogue.reading import MOST_BYTES, too_large

    if log is None and (sys.stdin is None or sys.stdin.isatty()):
        raise UsageError("no-log", "There is no log to explain.", "Give --log FILE, or pipe one in.")
    try:
        with sys.stdin.buffer if log in (None, "-") else typed_path(str(log)).open("rb") as file:
            if os.fstat(file.fileno()).st_size > MOST_BYTES:
                raise too_large()
            return diagnose(file)
    except OSError as error:
        message = f"The log {log or 'on standard input'} cannot be read: {error.strerror}."
        raise InputError("bad-log", message, "Give --log the path of a file, or pipe one in.") from None


def _report(diagnosis: "Diagnosis") -> str:
    parts = [_cause("Also" if rank else "Cause", found) for rank, found in enumerate(diagnosis.causes)]
    if not parts:
        parts.append("No known failure is in this log. If a device misbehaves, try `jetship doctor`.")
    if diagnosis.failed_trials and not diagnosis.good_trials:
        parts.append("No tuning trial in this log succeeded.")
    if diagnosis.harmless:
        parts.append("\n".join(["Harmless:", *map(_harmless, diagnosis.harmless)]))
    return "\n\n".join(parts)


def _cause(label: str, found: "Sighting") -> str:
    lines = [_wrapped(found.entry.cause), _wrapped(f"Cure: {found.entry.cure}")]
    return "\n".join([f"{label}: {found.entry.code} ({_where(found)})", f"  > {found.excerpt}", *lines])


def _harmless(found: "Sighting") -> str:
    from pipeline.catalogue.entry import Role

    entry = found.entry
    why = entry.cause if entry.role is Role.HARMLESS else "Only some candidates failed so, and others ran."
    return _wrapped(f'"{entry.looks_like}" ({_where(found)}). {why}')


def _where(found: "Sighting") -> str:
    return f"line {found.line:,}" if found.count == 1 else f"{found.count:,} times, from line {found.line:,}"


def _wrapped(text: str) -> str:
    return textwrap.fill(text, WIDTH, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False)
