"""Passwords and passphrases, from the environment or the terminal. None is ever logged or stored."""

import getpass
import os
import threading
from dataclasses import dataclass

from pipeline.progress import Reporter

PASSWORD_VARIABLE = "JETSHIP_SSH_PASSWORD"
PASSPHRASE_VARIABLE = "JETSHIP_SSH_PASSPHRASE"

# Hosts connect in parallel, but there is one terminal.
one_at_a_time = threading.RLock()


@dataclass(frozen=True)
class Prompter:
    reporter: Reporter
    batch_mode: bool

    @property
    def available(self) -> bool:
        """Whether someone is at the terminal. In CI or in the background, a question would only hang."""
        if self.batch_mode or os.environ.get("CI"):
            return False
        try:
            with open("/dev/tty", "rb", buffering=0) as terminal:  # noqa: PTH123
                return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
        except OSError:
            return False

    def ask(self, question: str) -> str:
        """The answer, typed unseen. Empty if there is none."""
        printable = "".join(c for c in question if c.isprintable() or c == "\n")
        with one_at_a_time, self.reporter.paused():
            try:
                return getpass.getpass(printable)
            except EOFError:
                return ""
