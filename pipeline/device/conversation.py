"""One run of the installer on a device: its answers come in while input goes out."""

import queue
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from types import TracebackType
from typing import Self

from pipeline.device.transport import Completed, Transport
from pipeline.errors import LinkError

_HEARTBEAT_SECONDS = 1.0


class Answers:
    """The lines `@ KEY VALUE` that the installer has printed."""

    def __init__(self) -> None:
        self._values: dict[str, list[str]] = {}
        self._unfinished_line = b""

    def add(self, output: bytes) -> None:
        *lines, self._unfinished_line = (self._unfinished_line + output).split(b"\n")
        for line in lines:
            if line.startswith(b"@ "):
                key, _, value = line[2:].decode(errors="replace").partition(" ")
                self._values.setdefault(key, []).append(value)

    def __contains__(self, key: str) -> bool:
        return key in self._values

    def all(self, key: str) -> list[str]:
        return self._values.get(key, [])

    def get(self, key: str) -> str | None:
        """The latest value, unless it is empty."""
        return self._values.get(key, [""])[-1] or None


class Conversation:
    """Leaving the `with` block ends the installer's input, which stops it and frees its lock.

    `patience` is the deadline, in seconds, for each stretch in which nothing is being sent.
    """

    def __init__(
        self, transport: Transport, script: str, patience: float, on_answers: Callable[[Answers], None]
    ) -> None:
        self.answers = Answers()
        self.completed: Completed | None = None
        self._patience = patience
        self._on_answers = on_answers
        self._outbox: queue.SimpleQueue[Iterable[bytes] | None] = queue.SimpleQueue()
        self._news = threading.Condition()
        self._ended = threading.Event()
        self._error: BaseException | None = None
        self._thread = threading.Thread(target=self._run, args=(transport, script), daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._end()

    def send(self, chunks: Iterable[bytes]) -> None:
        """Returns at once; the chunks are drawn as the link takes them."""
        self._outbox.put(chunks)

    def start_heartbeat(self) -> None:
        """Nothing else can be sent after this."""
        self.send(self._heartbeats())

    def wait_for(self, key: str | None) -> bool:
        """False if the installer ends without that answer. Raises what the transport raises."""
        with self._news:
            self._news.wait_for(lambda: (key is not None and key in self.answers) or self._ended.is_set())
            if key is not None and key in self.answers:
                return True
        if self._error:
            raise self._error
        return False

    def _run(self, transport: Transport, script: str) -> None:
        try:
            self.completed = transport.run(
                script, timeout=self._patience, stdin=self._input(), on_stdout=self._hear
            )
        except BaseException as error:
            self._error = error
        finally:
            self._end()

    def _end(self) -> None:
        with self._news:
            self._ended.set()
            self._news.notify_all()
        self._outbox.put(None)

    def _hear(self, output: bytes) -> None:
        with self._news:
            self.answers.add(output)
            self._on_answers(self.answers)
            self._news.notify_all()

    def _input(self) -> Iterator[bytes]:
        while (chunks := self._outbox.get()) is not None:
            for chunk in chunks:
                if self._ended.is_set():
                    return
                yield chunk

    def _heartbeats(self) -> Iterator[bytes]:
        # To the transport these look like progress, so the deadline has to be kept here.
        deadline = time.monotonic() + self._patience
        while not self._ended.wait(_HEARTBEAT_SECONDS):
            if time.monotonic() > deadline:
                raise LinkError(
                    "remote-timeout",
                    f"The installer did not finish within {self._patience:.0f} s.",
                    "Check the device's load and storage, then run the command again.",
                )
            yield b"."
