"""ECDSA P-256 signatures over a bundle's whole list of hashes, as OpenSSL and cosign check them.

`cryptography` is imported late, since a deploy with no keys should not pay for it.
"""

import base64
import hashlib
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.bundle.contents import SUMS_FILE
from pipeline.bundle.read import Bundle
from pipeline.config.types import Target
from pipeline.errors import InputError, RefusedError

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePublicKey as PublicKey

PASSWORD_VARIABLE = "JETSHIP_KEY_PASSWORD"
_MOST_KEY_BYTES = 2**20
_PUBLIC_BLOCK = re.compile(rb"-----BEGIN PUBLIC KEY-----.*?-----END PUBLIC KEY-----", re.DOTALL)
_MAKE_PRIVATE = "Make one with `openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out NEW.pem`."
_MAKE_PUBLIC = "Write the public half with `openssl pkey -in key.pem -pubout -out key.pub.pem`."


class SigningKey:
    """The private key in a PEM file."""

    def __init__(self, path: Path) -> None:
        from cryptography.exceptions import UnsupportedAlgorithm
        from cryptography.hazmat.primitives.asymmetric import ec
        from cryptography.hazmat.primitives.serialization import load_pem_private_key

        text = _read(path, "Give --sign the file of a private key.")
        encrypted = b"ENCRYPTED" in text and b"SIGSTORE" not in text and b"COSIGN" not in text
        try:
            key = load_pem_private_key(
                text, os.fsencode(os.getenv(PASSWORD_VARIABLE, "")) if encrypted else None
            )
        except (TypeError, ValueError, UnsupportedAlgorithm):
            if encrypted:
                cure = f"Put its password in {PASSWORD_VARIABLE}."
                raise InputError("bad-key", f"{path} is encrypted, and could not be opened.", cure) from None
            if _PUBLIC_BLOCK.search(text):
                raise InputError(
                    "bad-key", f"{path} is a public key.", "Give --sign its private half."
                ) from None
            message = f"{path} holds no private key in OpenSSL's PEM form."
            raise InputError("bad-key", message, _MAKE_PRIVATE) from None
        if not (isinstance(key, ec.EllipticCurvePrivateKey) and isinstance(key.curve, ec.SECP256R1)):
            raise _wrong_kind(path)
        self.path, self._key = path, key
        self.fingerprint = _fingerprint(key.public_key())

    def sign(self, data: bytes) -> str:
        """DER in base64. By RFC 6979, the same key and data always give the same signature."""
        from cryptography.hazmat.primitives.asymmetric.ec import ECDSA
        from cryptography.hazmat.primitives.hashes import SHA256

        return base64.b64encode(self._key.sign(data, ECDSA(SHA256(), deterministic_signing=True))).decode()


def sign_bundle(bundle: Bundle, key: SigningKey, out: Path) -> Bundle:
    """Writes a signed copy to `out`. Its release id is the same, and any earlier signature is gone."""
    from pipeline.bundle.write import write_with_signature

    return write_with_signature(bundle, key.sign(bundle.read(SUMS_FILE)), out)


def require_trusted(target: Target, bundle: Bundle | None, key: SigningKey | None = None) -> None:
    """Refuses what the target's keys do not allow: `key` if it is going to sign, and otherwise `bundle`."""
    if not target.trusted_keys:
        return
    trusted = _public_keys(target.trusted_keys)
    listed = f"`trusted_keys` of {target.name}"
    cure = f"Give --sign the private half of {' or '.join(path.name for path in target.trusted_keys)}."
    if key:
        if key.fingerprint not in map(_fingerprint, trusted):
            raise RefusedError("untrusted-signature", f"{key.path} is not among the {listed}.", cure)
    elif bundle is None or not bundle.signature:
        what = f"{bundle.origin} is not signed" if bundle else "The release would not be signed"
        cure += " For a Mender artifact, give it to `build` too." if bundle else ""
        raise RefusedError("unsigned-bundle", f"{what}, and the {listed} allow only signed ones.", cure)
    elif not any(_has_signed(public, bundle) for public in trusted):
        raise RefusedError(
            "untrusted-signature",
            f"{bundle.origin} was signed by none of the {listed}, or has changed since.",
            "Take the bundle from where it was signed, or add its signer's public key to `trusted_keys`.",
        )


def trusted_pem(target: Target) -> str:
    """The target's keys as one PEM text, spelt alike whatever their files look like. Empty if it has none."""
    return "".join(map(_pem, _public_keys(target.trusted_keys))) if target.trusted_keys else ""


def fingerprint(key: str) -> str:
    """Names a public key, given in base64: the start of its DER's SHA-256."""
    try:
        return hashlib.sha256(base64.b64decode(key)).hexdigest()[:16]
    except ValueError:
        return "a damaged key"


def _public_keys(paths: Sequence[Path]) -> "list[PublicKey]":
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.hazmat.primitives.serialization import load_pem_public_key

    keys = []
    for path in paths:
        text = _read(path, "`trusted_keys` names files from the folder of the targets file.")
        if b"PRIVATE KEY" in text:
            raise InputError("bad-key", f"{path} is a private key, which must stay secret.", _MAKE_PUBLIC)
        for block in _PUBLIC_BLOCK.findall(text) or [b""]:
            try:
                key = load_pem_public_key(block)
            except (ValueError, UnsupportedAlgorithm):
                raise InputError("bad-key", f"{path} is not a public key in PEM.", _MAKE_PUBLIC) from None
            if not (isinstance(key, ec.EllipticCurvePublicKey) and isinstance(key.curve, ec.SECP256R1)):
                raise _wrong_kind(path)
            keys.append(key)
    return keys


def _has_signed(key: "PublicKey", bundle: Bundle) -> bool:
    from cryptography.exceptions import InvalidSignature
    from cryptography.hazmat.primitives.asymmetric.ec import ECDSA
    from cryptography.hazmat.primitives.hashes import SHA256

    try:
        key.verify(base64.b64decode(bundle.signature), bundle.read(SUMS_FILE), ECDSA(SHA256()))
    except InvalidSignature:
        return False
    return True


def _pem(key: "PublicKey") -> str:
    from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

    return key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()


def _fingerprint(key: "PublicKey") -> str:
    return fingerprint("".join(_pem(key).splitlines()[1:-1]))


def _read(path: Path, cure: str) -> bytes:
    try:
        with path.open("rb") as file:  # It may be a pipe, which keeps a secret off the disk.
            return file.read(_MOST_KEY_BYTES)
    except OSError as error:
        # A secret given in place of its file's name must not reach a log.
        name = "the key, which must be a file's name" if "PRIVATE KEY" in str(path) else path
        raise InputError("bad-key", f"Cannot read {name}: {error.strerror}.", cure) from None


def _wrong_kind(path: Path) -> InputError:
    message = f"{path} is not an ECDSA P-256 key, the kind that every JetPack's OpenSSL can check."
    return InputError("bad-key", message, _MAKE_PRIVATE)
