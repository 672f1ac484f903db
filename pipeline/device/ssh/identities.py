"""The keys to offer a server, from the agent and from files."""

import base64
import io
import os
import socket
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from paramiko.agent import AgentKey, AgentSSH
from paramiko.pkey import PublicBlob

from pipeline.device.ssh import prompts
from pipeline.device.ssh.known_hosts import PublicKey, parse_key, wire_key
from pipeline.device.ssh.settings import Settings

_AGENT_SECONDS = 60  # It may be waiting for a touch or a confirmation.

# By file content, so that one passphrase serves every host and every reconnection of this run.
_unlocked: dict[bytes, paramiko.PKey | None] = {}


@dataclass(frozen=True)
class Identity:
    label: str
    public: PublicKey
    signer: paramiko.PKey


class _Offer(paramiko.PKey):
    """An identity as paramiko wants it. Keys are shared by threads, so none is given a certificate."""

    def __init__(self, identity: Identity) -> None:
        self._identity = identity
        self.public_blob = PublicBlob(identity.public.kind, identity.public.blob)

    def get_name(self) -> str:
        return self._identity.public.kind

    def asbytes(self) -> bytes:
        return self._identity.public.blob

    def sign_ssh_data(self, data: bytes, algorithm: str | None = None) -> paramiko.Message:
        try:
            return self._identity.signer.sign_ssh_data(data, algorithm)
        except (paramiko.SSHException, OSError):
            # The agent declined. Raising would end the connection; this lets the next key try.
            return paramiko.Message()


class _WholeAgentKey(AgentKey):
    def asbytes(self) -> bytes:
        return self.blob  # paramiko drops the certificate, and the agent then does not find the key.


class _Agent(AgentSSH):
    """paramiko's Agent knows only $SSH_AUTH_SOCK, and waits on it for ever."""

    def __init__(self, path: Path | None) -> None:
        super().__init__()
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(_AGENT_SECONDS)
        if path is not None:
            with suppress(OSError, paramiko.SSHException):  # A stale socket is common; ssh ignores it too.
                self._socket.connect(str(path))
                self._connect(self._socket)  # type: ignore[attr-defined]

    def identities(self) -> list[Identity]:
        return [
            Identity(
                f"agent key {key.comment or key.name}", PublicKey(key.blob), _WholeAgentKey(self, key.blob)
            )
            for key in self.get_keys()
        ]

    def close(self) -> None:
        self._socket.close()


def offers(
    settings: Settings, prompter: prompts.Prompter, notes: list[str]
) -> Iterator[tuple[str, paramiko.PKey]]:
    """Labelled keys, those that need no passphrase first. `notes` gains why a file was of no use."""
    files = settings.paths("identityfile")
    certificates = [
        key
        for file in [*settings.paths("certificatefile"), *(Path(f"{file}-cert.pub") for file in files)]
        if (key := _read_public(file))
    ]
    seen = set()
    with closing(_Agent(_agent_path(settings))) as agent:
        for identity in _identities(settings, prompter, files, agent.identities(), notes):
            certified = [
                Identity(f"{identity.label} with its certificate", certificate, identity.signer)
                for certificate in certificates
                if _subject(certificate) == identity.public
            ]
            for candidate in [*certified, identity]:
                if candidate.public not in seen:
                    seen.add(candidate.public)
                    yield candidate.label, _Offer(candidate)


def _identities(
    settings: Settings, prompter: prompts.Prompter, files: list[Path], held: list[Identity], notes: list[str]
) -> Iterator[Identity]:
    public = {file: _public_half(file) for file in files}
    named = [identity for identity in held if _subject(identity.public) in public.values()]
    yield from named
    if not settings.flag("identitiesonly"):
        yield from (identity for identity in held if identity not in named)
    in_agent = {identity.public for identity in held}
    locked = []
    for file in files:
        if public[file] in in_agent:
            continue
        try:
            yield _identity(file, _load(file.read_bytes(), None))
        except FileNotFoundError:
            continue
        except TypeError:  # cryptography's word for "encrypted".
            locked.append(file)
        except OSError as error:
            notes.append(f"{file} cannot be read: {error.strerror}")
        except (ValueError, UnsupportedAlgorithm):
            notes.append(f"{file} is not an RSA, ECDSA or Ed25519 private key")
    for file in locked:
        if key := _unlock(file, settings, prompter):
            yield _identity(file, key)
        else:
            notes.append(f"{file} is encrypted, and no right passphrase was given")


def _identity(file: Path, key: paramiko.PKey) -> Identity:
    return Identity(str(file), PublicKey(key.asbytes()), key)


def _unlock(file: Path, settings: Settings, prompter: prompts.Prompter) -> paramiko.PKey | None:
    content = file.read_bytes()
    with prompts.one_at_a_time:
        if content in _unlocked:
            return _unlocked[content]
        for passphrase in _passphrases(file, settings, prompter):
            with suppress(ValueError, TypeError, UnsupportedAlgorithm):
                _unlocked[content] = _load(content, passphrase.encode())
                break
        if prompter.available:
            _unlocked.setdefault(content, None)  # The user has passed on it: do not ask for each host.
        return _unlocked.get(content)


def _passphrases(file: Path, settings: Settings, prompter: prompts.Prompter) -> Iterator[str]:
    if given := os.environ.get(prompts.PASSPHRASE_VARIABLE):
        yield given
    if prompter.available:
        for _ in range(settings.number("numberofpasswordprompts", 3)):
            if not (typed := prompter.ask(f"Passphrase for {file} (empty to skip): ")):
                return
            yield typed


def _load(content: bytes, passphrase: bytes | None) -> paramiko.PKey:
    """By cryptography, since paramiko reads no PKCS #8 and decrypts twice."""
    openssh = b"OPENSSH PRIVATE KEY" in content
    read = serialization.load_ssh_private_key if openssh else serialization.load_pem_private_key
    key = read(content, passphrase)
    if isinstance(key, rsa.RSAPrivateKey):
        return paramiko.RSAKey(key=key)
    if isinstance(key, ec.EllipticCurvePrivateKey):
        return paramiko.ECDSAKey(vals=(key, key.public_key()))
    if isinstance(key, ed25519.Ed25519PrivateKey):
        plain = key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()
        )
        return paramiko.Ed25519Key.from_private_key(io.StringIO(plain.decode()))
    raise ValueError("unsupported key type")


def _read_public(file: Path) -> PublicKey | None:
    try:
        return parse_key(file.read_text(errors="replace"))
    except OSError:
        return None


def _public_half(file: Path) -> PublicKey | None:
    """An IdentityFile may itself be a public key, which picks one of the agent's."""
    if key := _read_public(file) or _read_public(Path(f"{file}.pub")):
        return key
    with suppress(OSError, ValueError, paramiko.SSHException):
        # OpenSSH's format keeps the public half in the clear, after three strings and a count.
        body = "".join(line for line in file.read_text().splitlines() if not line.startswith("-"))
        magic, _, rest = base64.b64decode(body).partition(b"\0")
        if magic == b"openssh-key-v1":
            message = paramiko.Message(rest)
            for _field in ("cipher", "kdf", "kdf options"):
                message.get_binary()
            message.get_int()
            return PublicKey(message.get_binary())
    return None


def _subject(key: PublicKey) -> PublicKey:
    """The key that a certificate is for. Any other key is its own subject."""
    with suppress(ValueError, UnsupportedAlgorithm):
        parsed = serialization.load_ssh_public_identity(key.text.encode())
        if isinstance(parsed, serialization.SSHCertificate):
            return wire_key(parsed.public_key())
    return key


def _agent_path(settings: Settings) -> Path | None:
    name = settings.options.get("identityagent", ["SSH_AUTH_SOCK"])[0]
    if name.lower() == "none":
        return None
    if name == "SSH_AUTH_SOCK" or (name.startswith("$") and not name.startswith("${")):
        value = os.environ.get(name.removeprefix("$"))
        return Path(value) if value else None
    return settings.path(name)
