"""Decides, by the user's own settings, whether a server is the one that was meant."""

import os
import shlex
import subprocess
import tempfile
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pipeline.device.ssh.known_hosts import (
    Entry,
    PublicKey,
    certificate_signer,
    entries_for,
    new_line,
    parse_key,
)
from pipeline.device.ssh.settings import Settings
from pipeline.errors import LinkError

_CERTIFICATE = "-cert-v01@openssh.com"
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_appending = threading.Lock()


class HostKeys:
    """What is known of one host's keys."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        alias = settings.text("hostkeyalias")
        self._bare_name = (alias or settings.hostname).lower()
        self._name = (
            self._bare_name if alias or settings.port == 22 else f"[{self._bare_name}]:{settings.port}"
        )
        self._entries = self._read(self._name)
        if self._name != self._bare_name and all(entry.marker == "@revoked" for entry in self._entries):
            # ssh also accepts a key that is recorded without the port.
            self._portless = self._read(self._bare_name)
        else:
            self._portless = []

    def algorithms(self, supported: Sequence[str]) -> list[str]:
        """Host key algorithms, first those that can be checked: a server has keys of several types."""
        if allowed := self._settings.text("hostkeyalgorithms"):
            listed = [name for name in allowed.split(",") if name.removesuffix(_CERTIFICATE) in supported]
            if listed and allowed[0] not in "+-^":
                supported = list(dict.fromkeys(name.removesuffix(_CERTIFICATE) for name in listed))
        entries = self._entries + self._portless
        known = {entry.key.kind for entry in entries if not entry.marker}
        plain = sorted(supported, key=lambda name: ("ssh-rsa" if "rsa" in name else name) not in known)
        if any(entry.marker == "@cert-authority" for entry in entries):
            return [name + _CERTIFICATE for name in plain] + plain
        return plain

    def check(self, key: PublicKey, certificate: PublicKey | None) -> bool:
        """Raise unless the settings accept the key. False if they do though it has changed."""
        if self._settings.flag("nohostauthenticationforlocalhost") and self._settings.hostname in _LOOPBACK:
            return True
        signer = certificate_signer(certificate, self._bare_name) if certificate else None
        entries = self._entries + self._portless
        self._refuse_revoked(entries, key, certificate, signer if isinstance(signer, PublicKey) else None)
        if any((entry.marker, entry.key) in (("", key), ("@cert-authority", signer)) for entry in entries):
            return True
        strictness = (self._settings.text("stricthostkeychecking") or "ask").lower()
        lax = strictness in ("no", "false", "off")
        if others := [entry for entry in self._entries if not entry.marker]:
            if lax:
                return False
            raise self._changed(key, others[0])
        if not lax and strictness != "accept-new":
            raise self._unknown(key, signer)
        self._record(key)
        return True

    def _read(self, name: str) -> list[Entry]:
        settings, entries = self._settings, list[Entry]()
        for file in settings.path_list("userknownhostsfile") + settings.path_list("globalknownhostsfile"):
            with suppress(OSError):
                entries += entries_for(name, file.read_text(errors="replace"), str(file))
        if command := settings.text("knownhostscommand"):
            tokens = {"H": name, "I": "ORDER", "f": "NONE", "K": "NONE", "t": "NONE"}
            done = self._run([settings.expand(word, **tokens) for word in shlex.split(command)])
            if done.returncode:
                raise self._unverifiable(f"KnownHostsCommand failed: {done.stderr.strip()}")
            entries += entries_for(name, done.stdout, "KnownHostsCommand")
        return entries

    def _refuse_revoked(self, entries: list[Entry], key: PublicKey, *others: PublicKey | None) -> None:
        keys = [key, *filter(None, others)]
        source = next((e.source for e in entries if e.marker == "@revoked" and e.key in keys), None)
        for file in self._settings.paths("revokedhostkeys"):
            if self._revokes(file, keys):
                source = str(file)
        if source:
            raise LinkError(
                "host-key-revoked",
                f"The host key of {self._settings.host.spec} ({key.kind} {key.fingerprint}) "
                f"is revoked in {source}.",
                "Give the device new host keys, and record them.",
            )

    def _revokes(self, file: Path, keys: list[PublicKey]) -> bool:
        try:
            content = file.read_bytes()
        except OSError as error:
            raise self._unverifiable(f"RevokedHostKeys: {error}") from None
        if not content.startswith(b"SSHKRL"):
            return any(parse_key(line) in keys for line in content.decode(errors="replace").splitlines())
        with tempfile.NamedTemporaryFile("w") as listing:
            listing.write("".join(f"{key.text}\n" for key in keys))
            listing.flush()
            return self._run(["ssh-keygen", "-Q", "-f", str(file), listing.name]).returncode != 0

    def _run(self, command: list[str]) -> "subprocess.CompletedProcess[str]":
        try:
            return subprocess.run(
                command,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                timeout=self._settings.connect_seconds,
                check=False,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise self._unverifiable(str(error)) from None

    def _record(self, key: PublicKey) -> None:
        line = new_line(self._name, key, hashed=self._settings.flag("hashknownhosts"))
        for file in self._settings.path_list("userknownhostsfile")[:1]:
            with _appending, suppress(OSError):  # As with ssh, a read-only file does not stop the login.
                file.parent.mkdir(mode=0o700, exist_ok=True)
                unfinished = file.is_file() and file.read_bytes()[-1:] not in (b"", b"\n")
                with file.open("a") as stream:
                    stream.write("\n" + line if unfinished else line)

    def _unknown(self, key: PublicKey, signer: PublicKey | str | None) -> LinkError:
        message = f"The host key of {self._settings.host.spec} is not known: {key.kind} {key.fingerprint}."
        if signer is not None:
            problem = signer if isinstance(signer, str) else "is signed by an unknown authority"
            message += f" Its certificate {problem}."
        file = next(iter(self._settings.path_list("userknownhostsfile")), Path(os.devnull))
        line = new_line(self._name, key, hashed=False).strip()
        return LinkError(
            "host-key-unknown",
            message,
            "Compare it with `ssh-keygen -lf` of the device's /etc/ssh/ssh_host_*_key.pub. If it matches, "
            f"log in once with ssh, or run:\n  echo {shlex.quote(line)} >> {shlex.quote(str(file))}",
        )

    def _changed(self, key: PublicKey, recorded: Entry) -> LinkError:
        forget = shlex.join(["ssh-keygen", "-f", recorded.source, "-R", self._name])
        return LinkError(
            "host-key-changed",
            f"The host key of {self._settings.host.spec} has changed to {key.kind} {key.fingerprint}: "
            f"{recorded.source}:{recorded.line} has {recorded.key.kind} {recorded.key.fingerprint}.",
            "Another machine may be answering in its place. If the device was reflashed, run "
            f"`{forget}` and log in once with ssh.",
        )

    def _unverifiable(self, reason: str) -> LinkError:
        return LinkError(
            "host-key-unknown",
            f"The host key of {self._settings.host.spec} cannot be checked: {reason}",
            "Mend that setting in ssh_config.",
        )
