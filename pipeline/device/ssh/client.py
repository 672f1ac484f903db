"""Runs scripts through the `ssh` program, for hosts that it reaches and paramiko cannot."""

from collections.abc import Iterable

from pipeline.device.exchange import cut_short, exchange
from pipeline.device.process import ProcessSession
from pipeline.device.shell import Frame
from pipeline.device.ssh.settings import Settings
from pipeline.device.transport import Completed, Listener
from pipeline.errors import LinkError

_SSH_FAILED = 255


class ClientTransport:
    def __init__(self, program: str, settings: Settings) -> None:
        self._settings = settings
        options = {
            "BatchMode": "yes",
            "ClearAllForwardings": "yes",
            "ControlMaster": "no",
            "RemoteCommand": "none",
            "ConnectTimeout": settings.connect_seconds,
            "ServerAliveInterval": settings.ping_seconds,
            "ServerAliveCountMax": settings.silent_seconds // settings.ping_seconds,
        }
        flags = [f"-o{name}={value}" for name, value in options.items()]
        self._command = [program, "-T", "-a", "-x", *flags, *settings.ssh_arguments()]
        self.reconnect()

    def run(
        self,
        script: str,
        *,
        timeout: float,
        stdin: Iterable[bytes] | None = None,
        on_stdout: Listener | None = None,
    ) -> Completed:
        where, frame = self._settings.host.spec, Frame(on_stdout)
        session = ProcessSession([*self._command, frame.command])
        completed = exchange(session, frame, script, where=where, timeout=timeout, stdin=stdin)
        if completed is not None:
            return completed
        if session.status != _SSH_FAILED:
            raise cut_short(where, frame)
        raise LinkError(
            "link-lost" if frame.started else "host-unreachable",
            f"ssh to {where} failed: {frame.transcript()[-400:]}",
            f"Check that `ssh -o BatchMode=yes {self._settings.host.name} true` works.",
        )

    def reconnect(self) -> None:
        """Each script has its own connection, so this only shows that one can be made."""
        self.run(":", timeout=self._settings.connect_seconds + self._settings.silent_seconds)

    def close(self) -> None:
        """Nothing stays open between scripts."""
