"""How a script reaches /bin/sh through any login shell, and its output comes back clean."""

import re
import secrets
import shlex

from pipeline.device.transport import Completed, Listener

# Both go through the login shell in single quotes. fish and tcsh read those as sh does only while
# they hold no quote, backslash, newline or "!", so the script itself travels on standard input.
# Inside the marks on stdout stands the script's output alone, even if a login script joins the streams.
_OUTER = (
    'printf %s%s "$1" E >&2; printf %s%s "$1" O; /bin/sh -c "$0" sh; '
    's=$?; printf %s%s%03d "$1" O $s; printf %s%s "$1" E >&2'
)
_INNER = 'IFS= read -r jetship_script && eval "$(printf %b "$jetship_script")"'
_STATUS_DIGITS = 3


def quote_path(path: str) -> str:
    """`path` as one shell word, in which a leading ~ or ~user still means that home folder."""
    home, _, rest = path.partition("/")
    if not re.fullmatch(r"~[A-Za-z0-9._-]*", home):
        return shlex.quote(path)
    return f"{home}/{shlex.quote(rest)}" if rest else home


def script_line(script: str) -> bytes:
    """The script as the one line of standard input that precedes its data."""
    line = script.replace("\\", "\\\\").replace("\n", "\\n")
    return line.encode(errors="surrogateescape") + b"\n"


class _MarkedStream:
    """Collects a stream in which what matters stands between two marks."""

    def __init__(self, mark: str) -> None:
        self._mark = mark.encode()
        self._marks: list[int] = []
        self._told = 0
        self.data = bytearray()

    def add(self, chunk: bytes) -> None:
        start = max(0, len(self.data) - len(self._mark) + 1)
        self.data += chunk
        while len(self._marks) < 2 and (found := self.data.find(self._mark, start)) >= 0:
            self._marks.append(found)
            start = found + len(self._mark)

    @property
    def opened(self) -> bool:
        return bool(self._marks)

    @property
    def closed(self) -> bool:
        return len(self._marks) == 2

    @property
    def inside(self) -> bytes:
        start = self._marks[0] + len(self._mark) if self.opened else 0
        return bytes(self.data[start : self._marks[1] if self.closed else None])

    def news(self) -> bytes:
        """What has come inside the marks since the last call, less what may be the start of a mark."""
        if not self.opened:
            return b""
        held = max(size for size in range(len(self._mark)) if self.data.endswith(self._mark[:size]))
        start = max(self._told, self._marks[0] + len(self._mark))
        self._told = self._marks[1] if self.closed else len(self.data) - held
        return bytes(self.data[start : self._told])

    def trailer(self, size: int) -> bytes:
        if not self.closed:
            return b""
        start = self._marks[1] + len(self._mark)
        return bytes(self.data[start : start + size])


class Frame:
    """One run of a script.

    Marks set its output apart from the chatter of login scripts, carry its exit status (SSH gives
    none after a signal), and show that it has ended even when it leaves a daemon holding the streams.
    """

    def __init__(self, on_stdout: Listener | None = None) -> None:
        self._on_stdout = on_stdout
        self._nonce = f"_{secrets.token_hex(12)}"
        self._stdout = _MarkedStream(f"{self._nonce}O")
        self._stderr = _MarkedStream(f"{self._nonce}E")

    @property
    def command(self) -> str:
        """What the login shell is asked to run."""
        return f"exec /bin/sh -c '{_OUTER}' '{_INNER}' {self._nonce}"

    def add(self, stdout: bytes, stderr: bytes) -> None:
        self._stdout.add(stdout)
        self._stderr.add(stderr)
        if self._on_stdout and (news := self._stdout.news()):
            self._on_stdout(news)

    @property
    def started(self) -> bool:
        return self._stdout.opened

    @property
    def complete(self) -> bool:
        return len(self._stdout.trailer(_STATUS_DIGITS)) == _STATUS_DIGITS and self._stderr.closed

    def result(self) -> Completed | None:
        """None unless the script ran to its end."""
        status = self._stdout.trailer(_STATUS_DIGITS)
        if len(status) < _STATUS_DIGITS or not status.isdigit():
            return None
        return Completed(int(status), self._stdout.inside, self._stderr.inside)

    def transcript(self) -> str:
        """The end of what has been said so far."""
        return (self._stdout.inside[-2000:] + self._stderr.inside[-2000:]).decode(errors="replace").strip()
