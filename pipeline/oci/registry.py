"""One repository of a registry, through oras, with the user's Docker credentials."""

import hashlib
import io
import ipaddress
import logging
import os
import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import oras.auth
import oras.auth.utils
import oras.container
import oras.provider
import requests
from docker.auth import load_config
from docker.errors import DockerException
from requests.adapters import HTTPAdapter

from pipeline.bundle.read import CHUNK
from pipeline.errors import InputError, JetshipError, LinkError
from pipeline.oci.blobs import MANIFEST_TYPE, Descriptor, digest_of
from pipeline.oci.reference import Reference
from pipeline.progress import Advance

INSECURE_VARIABLE = "JETSHIP_INSECURE_REGISTRIES"
SILENT_SECONDS = 60
_CONNECT_SECONDS = 15
_MOST_MANIFEST_BYTES = 4 * 2**20  # As registries allow.
_TRY_AGAIN = "Check the address, the network and HTTPS_PROXY, and run the command again."
_HOSTS = {"docker.io": "registry-1.docker.io"}  # As Docker has it.
# Asked for ours alone, a registry hides the others, or rewrites them so that they match no digest.
_MANIFEST_TYPES = (
    MANIFEST_TYPE,
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.docker.distribution.manifest.v2+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
)

logging.getLogger("oras.logger").disabled = True  # It prints advice of its own on a wrong password.


class _Impatient(HTTPAdapter):
    def send(self, request: requests.PreparedRequest, *_: Any, **options: Any) -> requests.Response:
        if _is_loopback(request.url or ""):
            options["proxies"] = {}
        options["timeout"] = _CONNECT_SECONDS, SILENT_SECONDS
        if isinstance(request.body, bytes):  # The first timeout also bounds each write, however large.
            options["timeout"] = SILENT_SECONDS
            body, request = request.body, request.copy()
            request.body = io.BytesIO(body)
        return super().send(request, **options)


class _Client(oras.provider.Registry):  # type: ignore[misc]
    """oras's own requests wait for ever, try again for two minutes, and never renew a token."""

    def __init__(self, reference: Reference) -> None:
        super().__init__(_HOSTS.get(reference.registry, reference.registry))
        self.session.auth = lambda request: request  # Or else ~/.netrc would replace Docker's login.
        self.reference = reference
        self._authorization: dict[str, str] = {}
        for scheme in ("https://", "http://"):
            self.session.mount(scheme, _Impatient())

    def choose_scheme(self) -> None:
        """As Docker does: plain HTTP only for this machine and for the listed registries."""
        if not _may_be_plain(self.hostname):
            return
        try:
            self.session.head(f"https://{self.hostname}/v2/")
        except (requests.ConnectionError, requests.Timeout) as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error) or isinstance(error, requests.Timeout):
                raise
            self.prefix = "http"

    def do_request(
        self, url: str, method: str = "GET", headers: dict[str, str] | None = None, **options: Any
    ) -> requests.Response:
        own = url.startswith(f"{self.prefix}://{self.hostname}/")  # An upload may be sent on to a store.

        def send() -> requests.Response:
            sent = {**(headers or {}), **(self._authorization if own else {})}
            response: requests.Response = self.session.request(method, url, headers=sent, **options)
            return response

        response = send()
        if response.status_code == 403 and own and self._authorization:  # A token for reading, perhaps.
            self._authorization = {}
            response = send()
        if response.status_code == 401 and own and self._log_in(response):
            response = send()
        if response.status_code in (401, 403):
            raise self._denied(response)
        if not response.ok and not (response.status_code == 404 and method in ("GET", "HEAD")):
            message = f"{self.hostname} answered {_complaint(response)}."
            cure = "Run the command again. If that persists, ask whoever runs the registry."
            raise LinkError("registry-failed", message, cure)
        return response

    def _log_in(self, challenge: requests.Response) -> bool:
        asked = challenge.headers.get("WWW-Authenticate", "")
        kind = "token" if asked.lower().startswith("bearer") else "basic"
        login = _login(self.reference.registry)
        realm = oras.auth.utils.parse_auth_header(asked).realm or ""
        if kind == "token" and not realm.startswith(("https://", f"{self.prefix}://")):
            return False  # The password must be no less protected than the registry is.
        if kind == "basic" and not login:
            return False
        backend = oras.auth.get_auth_backend(kind, self.session)
        if login:
            backend.set_basic_auth(*login)
        self._authorization, answered = backend.authenticate_request(challenge, {})
        return bool(answered)

    def _denied(self, response: requests.Response) -> LinkError:
        registry = self.reference.registry
        login = _login(registry)
        who = f"the login of {login[0]}" if login else "access without a login"
        return LinkError(
            "registry-denied",
            f"{registry} refused {who} for {self.reference.repository}: {_complaint(response)}.",
            f"Run `docker login {registry}` with an account that may use that repository.",
        )


class Repository:
    def __init__(self, client: _Client) -> None:
        self._client, self.reference = client, client.reference
        self._container = oras.container.Container("unnamed", client.hostname)
        self._container.repository = self.reference.repository

    def push_blob(self, blob: Descriptor, file: Path) -> bool:
        """Says whether the registry lacked it."""
        layer = {"digest": blob.digest, "size": blob.size}
        if self._client.blob_exists(layer, self._container):
            return False
        self._client.put_upload(str(file), self._container, layer)
        return True

    def push_manifest(self, content: bytes, tag: str | None = None) -> None:
        """With no tag, it is known by its digest alone."""
        digest, url = digest_of(content), self._manifest_url(tag or digest_of(content))
        response = self._client.do_request(url, "PUT", {"Content-Type": MANIFEST_TYPE}, data=content)
        if response.headers.get("Docker-Content-Digest", digest) != digest:
            raise self._altered("a manifest")

    def pull_manifest(self) -> bytes:
        url = self._manifest_url(self.reference.digest or self.reference.tag)
        headers = {"Accept": ", ".join(_MANIFEST_TYPES)}
        with self._found(self._client.do_request(url, headers=headers, stream=True)) as response:
            content = b"".join(self._at_most(_MOST_MANIFEST_BYTES, response, "the manifest"))
        promised = self.reference.digest or response.headers.get("Docker-Content-Digest")
        if promised and promised != digest_of(content):
            raise self._altered("the manifest")
        return content

    def pull_blob(self, blob: Descriptor, file: Path, advance: Advance) -> None:
        what, found = f"the layer {blob.digest[:19]}", hashlib.sha256()
        response = self._client.get_blob(self._container, blob.digest, stream=True)
        with self._found(response, f"{what} of "), file.open("wb") as out:
            for chunk in self._at_most(blob.size, response, what):
                found.update(chunk)
                advance(out.write(chunk))
        if f"sha256:{found.hexdigest()}" != blob.digest:
            raise self._altered(what)

    def _manifest_url(self, version: str | None) -> str:
        return f"{self._client.prefix}://{self._container.manifest_url(version)}"

    def _found(self, response: requests.Response, what: str = "") -> requests.Response:
        if response.status_code == 404:
            cure = "Give a tag or digest that `jetship publish` printed, or publish the release again."
            raise InputError("not-published", f"The registry does not have {what}{self.reference}.", cure)
        return response

    def _at_most(self, size: int, response: requests.Response, what: str) -> Iterator[bytes]:
        for chunk in response.iter_content(CHUNK):
            if (size := size - len(chunk)) < 0:
                raise self._altered(what)
            yield chunk

    def _altered(self, what: str) -> InputError:
        return InputError(
            "registry-altered",
            f"For {what} of {self.reference}, the registry has other bytes than its digest names.",
            "The registry, or a proxy before it, is damaged or has been tampered with. Tell whoever runs it.",
        )


@contextmanager
def open_repository(reference: Reference) -> Iterator[Repository]:
    """Inside, every failure of the network is a LinkError."""
    _check_authorities()
    client = _Client(reference)
    try:
        with client.session:
            client.choose_scheme()
            yield Repository(client)
    except requests.RequestException as error:
        raise _unreachable(reference.registry, error) from error
    except ValueError as error:  # How oras tells of an answer that it cannot use.
        message = f"{reference.registry} does not answer as a registry does."
        raise LinkError("registry-failed", message, _TRY_AGAIN, log=str(error)) from error


def _check_authorities() -> None:
    file = os.environ.get("REQUESTS_CA_BUNDLE")
    try:
        if file and not Path(file).is_dir():
            ssl.create_default_context(cafile=file)
    except OSError as error:
        why = "It holds no certificate in PEM" if isinstance(error, ssl.SSLError) else error.strerror
        cure = "Set it to the file of the registry's certificate authority, or unset it."
        raise LinkError("registry-unreachable", f"REQUESTS_CA_BUNDLE is {file}. {why}.", cure) from None


def _is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def _may_be_plain(registry: str) -> bool:
    listed = os.environ.get(INSECURE_VARIABLE, "").replace(",", " ").split()
    return _is_loopback(f"//{registry}") or registry in listed


def _login(registry: str) -> tuple[str, str] | None:
    """From Docker's config.json, or from the credential helper that it names."""
    try:
        found = load_config().resolve_authconfig(registry) or {}
    except (DockerException, OSError, ValueError) as error:
        cure = f"Mend Docker's config.json, or run `docker login {registry}` again."
        raise LinkError("registry-denied", f"Docker's credentials cannot be read: {error}", cure) from None
    login = {key.lower(): value for key, value in found.items()}
    return (login["username"], login["password"]) if login.get("username") and login.get("password") else None


def _complaint(response: requests.Response) -> str:
    said = f"{response.status_code} {response.reason}"
    with suppress(ValueError, LookupError, TypeError):
        said += f" ({response.json()['errors'][0]['message']})"
    return said[:300]


def _unreachable(registry: str, error: requests.RequestException) -> JetshipError:
    words = re.search(r"\[(?:Errno -?\d+|SSL[^\]]*)\] ([^'\"(]+)|timed out", str(error))
    reason = (words[1] or words[0]).strip() if words else "the connection broke, or the answer made no sense"
    cure = _TRY_AGAIN
    if isinstance(error, requests.exceptions.SSLError):
        cure = (
            "For a private authority, put its certificate in the file that REQUESTS_CA_BUNDLE names. "
            f"For a registry without TLS, set {INSECURE_VARIABLE}={registry}."
        )
    return LinkError("registry-unreachable", f"Cannot reach {registry}: {reason}.", cure, log=str(error))
