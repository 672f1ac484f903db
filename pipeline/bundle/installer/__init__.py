"""install.sh, the only code that changes a device. Its parts are joined, so that it runs from a pipe."""

from functools import cache
from pathlib import Path

_PARTS = ("answers", "files", "lock", "stage", "receive", "unpack", "smoke", "activate", "actions", "main")


@cache
def installer_script() -> str:
    return "\n".join((Path(__file__).parent / f"{part}.sh").read_text() for part in _PARTS)
