"""Passwords and passphrases, from the environment or the terminal. None is ever logged or stored."""

import os
import signal
import termios
import threading
import tty
from dataclasses import dataclass

from pipeline.progress import Reporter

PASSWORD_VARIABLE = "JETSHIP_SSH_PASSWORD"
PASSPHRASE_VARIABLE = "JETSHIP_SSH_PASSPHRASE"
_CONTROL_C = "\x03"
_LONGEST_LINE = 4096

# Hosts connect in parallel, but there is one terminal.
one_at_a_time = threading.RLock()
_cancelled = threading.Event()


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
        with one_at_a_time:
            if _cancelled.is_set():
                return ""
            with self.reporter.paused():
                answer = _read_unseen(printable)
            if _CONTROL_C not in answer:
                return answer
            _cancelled.set()
        os.kill(os.getpid(), signal.SIGINT)
        return ""


def _read_unseen(question: str) -> str:
    """Like getpass, but Ctrl-C ends the line, since a signal would wake only the main thread."""
    with open("/dev/tty", "r+b", buffering=0) as terminal:  # noqa: PTH123
        usual, hidden = termios.tcgetattr(terminal), termios.tcgetattr(terminal)
        hidden[tty.LFLAG] &= ~(termios.ECHO | termios.ISIG)
        hidden[tty.CC][termios.VEOL] = _CONTROL_C.encode()
        try:
            termios.tcsetattr(terminal, termios.TCSAFLUSH, hidden)
            terminal.write(question.encode(errors="replace"))
            return terminal.read(_LONGEST_LINE).decode(errors="replace").rstrip("\r\n")
        finally:
            termios.tcsetattr(terminal, termios.TCSAFLUSH, usual)
            terminal.write(b"\n")
