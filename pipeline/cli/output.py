"""Plain text on standard output and error."""

import os
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TextIO

CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
WORKFLOW_COMMAND = re.compile(r"^(\s*):(?=:)", re.MULTILINE)


def harmless(text: str) -> str:
    """Text from a device or a model, which must command neither the terminal nor a CI runner."""
    return WORKFLOW_COMMAND.sub(r"\1: ", CONTROL.sub("?", text.replace("\r\n", "\n")))


def write(stream: TextIO, text: str) -> None:
    """A reader that has gone away, as `head` does, must not stop a deploy halfway."""
    encoding = getattr(stream, "encoding", None) or "utf-8"
    try:
        stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
        stream.flush()
    except BrokenPipeError:
        silence(stream)


def replace_closed_streams() -> None:
    """A service manager may start a program without them."""
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, Path(os.devnull).open("w"))  # noqa: SIM115 - it lasts as long as the process.


def silence(stream: TextIO) -> None:
    null = os.open(os.devnull, os.O_WRONLY)
    os.dup2(null, stream.fileno())
    os.close(null)


def show(text: str) -> None:
    """A task's result."""
    write(sys.stdout, harmless(text) + "\n")


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Aligned columns, with those of whole numbers to the right."""
    body = list(rows)
    numeric = [all(isinstance(row[i], int) for row in body) for i in range(len(header))]
    cells = [list(header), *([f"{c:,}" if isinstance(c, int) else str(c) for c in row] for row in body)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join(
            cell.rjust(width) if right else cell.ljust(width)
            for cell, width, right in zip(row, widths, numeric, strict=True)
        ).rstrip()
        for row in cells
    )


def duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 60 else f"{int(seconds // 60)} min {int(seconds % 60)} s"


def amount(count: float, unit: str) -> str:
    return f"{count / 1e6:,.1f} MB" if unit == "B" else f"{count:,.0f} {unit}".rstrip()
