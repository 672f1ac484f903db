"""OpenSSH's known_hosts files. paramiko's reader knows no wildcards, authorities or revocations."""

import base64
import hashlib
import hmac
import os
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization


@dataclass(frozen=True)
class PublicKey:
    """A key or certificate in SSH's wire format."""

    blob: bytes

    @property
    def kind(self) -> str:
        return self.blob[4 : 4 + int.from_bytes(self.blob[:4])].decode(errors="replace")

    @property
    def base64(self) -> str:
        return base64.b64encode(self.blob).decode()

    @property
    def text(self) -> str:
        return f"{self.kind} {self.base64}"

    @property
    def fingerprint(self) -> str:
        return "SHA256:" + base64.b64encode(hashlib.sha256(self.blob).digest()).decode().rstrip("=")


@dataclass(frozen=True)
class Entry:
    marker: str  # "", "@cert-authority" or "@revoked"
    key: PublicKey
    source: str
    line: int


def parse_key(text: str) -> PublicKey | None:
    """The key in a line such as "ssh-ed25519 AAAA... comment"."""
    try:
        kind, encoded = text.split()[:2]
        key = PublicKey(base64.b64decode(encoded, validate=True))
    except ValueError:
        return None
    return key if key.kind == kind else None


def wire_key(key: serialization.SSHPublicKeyTypes) -> PublicKey:
    return PublicKey(base64.b64decode(serialization.ssh.serialize_ssh_public_key(key).split()[1]))


def entries_for(name: str, text: str, source: str) -> Iterator[Entry]:
    """The lines about the host `name`. Like ssh, pass over lines that make no sense."""
    for number, line in enumerate(text.splitlines(), start=1):
        words = line.split()
        marker = words.pop(0) if words and words[0].startswith("@") else ""
        if len(words) < 3 or words[0].startswith("#") or not _names_match(words[0], name):
            continue
        if key := parse_key(" ".join(words[1:])):
            yield Entry(marker, key, source, number)


def new_line(name: str, key: PublicKey, *, hashed: bool) -> str:
    if hashed:
        salt = os.urandom(20)
        name = f"|1|{base64.b64encode(salt).decode()}|{_hash(salt, name)}"
    return f"{name} {key.text}\n"


def certificate_signer(certificate: PublicKey, hostname: str) -> PublicKey | str:
    """The authority of a host certificate that holds for `hostname` now, or what is wrong with it."""
    try:
        parsed = serialization.load_ssh_public_identity(certificate.text.encode())
        assert isinstance(parsed, serialization.SSHCertificate)
        parsed.verify_cert_signature()
    except (ValueError, InvalidSignature, UnsupportedAlgorithm):
        return "has no valid signature"
    if parsed.type is not serialization.SSHCertificateType.HOST or parsed.critical_options:
        return "is not a plain host certificate"
    if not parsed.valid_after <= time.time() < parsed.valid_before:
        return "has expired or is not valid yet"
    principals = [principal.decode(errors="replace") for principal in parsed.valid_principals]
    if principals and not any(_wildcard_match(principal, hostname) for principal in principals):
        return f"is for {', '.join(principals)}, not {hostname}"
    return wire_key(parsed.signature_key())


def _hash(salt: bytes, name: str) -> str:
    return base64.b64encode(hmac.digest(salt, name.encode(), "sha1")).decode()


def _names_match(names: str, name: str) -> bool:
    if names.startswith("|1|"):
        salt, _, digest = names[3:].partition("|")
        try:
            return _hash(base64.b64decode(salt), name) == digest
        except ValueError:
            return False
    hits = [pattern for pattern in names.split(",") if _wildcard_match(pattern.removeprefix("!"), name)]
    return bool(hits) and not any(pattern.startswith("!") for pattern in hits)


def _wildcard_match(pattern: str, name: str) -> bool:
    # Not fnmatch: the brackets of "[host]:2222" are literal.
    if "*" not in pattern and "?" not in pattern:
        return pattern.lower() == name.lower()
    expression = re.escape(pattern).replace(r"\*", ".*").replace(r"\?", ".")
    return re.fullmatch(expression, name, re.IGNORECASE) is not None
