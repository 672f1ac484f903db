"""The search's end of its link to jetship."""

import os
import sys
import threading
from concurrent.futures import Future

import msgspec

from pipeline.compiler.tuning.builders import Builders
from pipeline.compiler.tuning.messages import Built, FromSearch, Measured, Pause, Start, ToSearch


class Channel:
    def __init__(self, builders: Builders) -> None:
        self._builders = builders
        self._start: Future[Start] = Future()
        self._waiting: dict[int, Future[float | None]] = {}
        self._lock = threading.Lock()
        # Whatever TVM or a compiler prints goes to the log instead of into a message.
        self._input, self._output = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)
        builders.start()
        threading.Thread(target=self._listen, daemon=True).start()

    def start(self) -> Start:
        return self._start.result()

    def send(self, message: FromSearch) -> None:
        with self._lock:
            self._output.write(message.line())
            self._output.flush()

    def measure(self, candidate: Built, answer: Future[float | None]) -> None:
        self._waiting[candidate.trial] = answer
        self.send(candidate)

    def _listen(self) -> None:
        status = 1
        try:
            for line in self._input:
                match message := msgspec.json.decode(line, type=ToSearch):
                    case Start():
                        self._start.set_result(message)
                    case Measured():
                        self._waiting.pop(message.trial).set_result(message.microseconds)
                    case Pause():
                        self._builders.pause(message.paused)
            status = 0
        except Exception as error:
            print(f"The search could not read a message: {error!r}", file=sys.stderr, flush=True)
        finally:
            # Time is up, or jetship is gone. Nothing here needs saving, and a build may take long to end.
            self._builders.kill()
            os._exit(status)
