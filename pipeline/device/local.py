"""local://, the machine that jetship runs on."""

import os
from collections.abc import Iterable
from pathlib import Path

from pipeline.device.exchange import cut_short, exchange
from pipeline.device.process import ProcessSession
from pipeline.device.shell import Frame
from pipeline.device.transport import Completed, Listener


class LocalTransport:
    def run(
        self,
        script: str,
        *,
        timeout: float,
        stdin: Iterable[bytes] | None = None,
        on_stdout: Listener | None = None,
    ) -> Completed:
        # Start at home, as over SSH, so that a relative root means the same on every host.
        home = Path(os.environ.get("HOME") or "/")
        frame = Frame(on_stdout)
        session = ProcessSession(["/bin/sh", "-c", frame.command], home if home.is_dir() else None)
        completed = exchange(session, frame, script, where="local://", timeout=timeout, stdin=stdin)
        if completed is None:
            raise cut_short("local://", frame)
        return completed

    def reconnect(self) -> None:
        """There is no link to lose."""

    def close(self) -> None:
        """Nothing stays open between scripts."""
