"""Passwords and passphrases, from the environment or the terminal. None is ever logged or stored."""

import getpass
import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

PASSWORD_VARIABLE = "JETSHIP_SSH_PASSWORD"
PASSPHRASE_VARIABLE = "JETSHIP_SSH_PASSPHRASE"

# Hosts connect in parallel, but there is one terminal.
one_at_a_time = threading.RLock()

# Whoever animates the terminal replaces this, to hold still while the user types.
quiet_terminal: Callable[[], AbstractContextManager[object]] = nullcontext


def can_ask() -> bool:
    try:
        terminal = os.open("/dev/tty", os.O_RDWR | os.O_NOCTTY)
    except OSError:
        return False
    try:
        return os.tcgetpgrp(terminal) == os.getpgrp() and not os.environ.get("CI")
    finally:
        os.close(terminal)


def ask(question: str) -> str:
    """The user's answer, typed unseen. Empty if they give none."""
    printable = "".join(character for character in question if character.isprintable() or character == "\n")
    with one_at_a_time, quiet_terminal():
        try:
            return getpass.getpass(printable)
        except EOFError:
            return ""
