"""Opens a bundle, and refuses it unless every byte is what was built."""

import hashlib
import os
import tarfile
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

import msgspec

from pipeline.bundle import contents
from pipeline.bundle.manifest import MANIFEST_FILE, Manifest
from pipeline.errors import InputError
from pipeline.runtime.formats import NEWEST_FORMAT

CHUNK = 2**20
_BLOCK = tarfile.BLOCKSIZE
_HASHING_THREADS = 4
_MAX_TEXT = 64 * 2**20  # Of the manifest or the hashes, which are read whole.
_REQUIRED = {MANIFEST_FILE, contents.LABEL_FILE, contents.INSTALLER_FILE, "run"}
_COPY_AGAIN = "Copy it again from where it was built, or build it again with `jetship build --out DIR`."


class _Extent(NamedTuple):
    offset: int
    size: int


@dataclass(frozen=True)
class Member:
    sha256: str
    size: int
    offset: int  # In the archive.


@dataclass(frozen=True)
class Bundle:
    path: Path
    manifest: Manifest
    release: str
    files: Mapping[str, Member]
    signature: str = ""  # Of SHA256SUMS, in base64. Only `signing` says whose it is.
    reference: str = ""  # In a registry, if it was pulled.

    @property
    def origin(self) -> str:
        """What the user knows it by."""
        return self.reference or str(self.path)

    @property
    def size(self) -> int:
        """Of all its files."""
        return sum(member.size for member in self.files.values())

    def read(self, name: str) -> bytes:
        return b"".join(self.chunks(name))

    def modes(self) -> dict[str, int]:
        """Each file's permissions. The archive's own are under no hash."""
        listed = contents.PROGRAMS_FILE in self.files
        programs = contents.programs(self.read(contents.PROGRAMS_FILE) if listed else b"")
        return {name: 0o755 if name in programs else 0o644 for name in self.files}

    def unpack(self, folder: Path) -> Path:
        """Makes `folder` a release that can run, with no smoke test, and returns it."""
        for name, mode in self.modes().items():
            file = folder / name
            file.parent.mkdir(parents=True, exist_ok=True)
            with file.open("wb") as out:
                out.writelines(self.chunks(name))
            file.chmod(mode)
        return folder

    def chunks(self, name: str, start: int = 0, stop: int | None = None) -> Iterator[bytes]:
        member = self.files[name]
        with _open(self.path) as archive:
            archive.seek(member.offset + start)
            yield from _chunks(archive, (member.size if stop is None else stop) - start, self.path)


def open_bundle(path: Path) -> Bundle:
    with _open(path) as archive:
        _check_size(path)
        files = _hash_members(_scan(archive, path), path)
        for name in (contents.SUMS_FILE, MANIFEST_FILE):
            if name not in files or files[name].size > _MAX_TEXT:
                raise _foreign(path, f"it has no usable {name}")

        def read(name: str) -> bytes:
            archive.seek(files[name].offset)
            return archive.read(min(files[name].size, _MAX_TEXT))

        hashes = _verified_hashes(read(contents.SUMS_FILE), files, path)
        manifest = decode_manifest(read(MANIFEST_FILE), path)
        if missing := (_REQUIRED | contents.files_named_by(manifest)) - files.keys():
            raise _altered(path, f"{min(missing)} is missing")
        if read(contents.LABEL_FILE) != contents.format_label(manifest):
            raise _altered(path, f"{contents.LABEL_FILE} and {MANIFEST_FILE} disagree")
        signature = read(contents.SIGNATURE_FILE) if contents.SIGNATURE_FILE in files else None
        if signature is not None and not contents.SIGNATURE_LINE.fullmatch(signature):
            raise _altered(path, f"its {contents.SIGNATURE_FILE} is damaged")
    return Bundle(path, manifest, contents.release_id(hashes), files, (signature or b"").decode().strip())


@dataclass(frozen=True)
class _Versioned:
    format: int


def decode_manifest(text: bytes, bundle: Path) -> Manifest:
    try:
        version = msgspec.json.decode(text, type=_Versioned).format
        if version > NEWEST_FORMAT:
            raise InputError(
                "bundle-too-new",
                f"{bundle} has format {version}, and this jetship reads up to format {NEWEST_FORMAT}.",
                "Upgrade jetship, or build the bundle again with this version.",
            )
        manifest = msgspec.json.decode(text, type=Manifest)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise _foreign(bundle, f"its {MANIFEST_FILE} is not jetship's ({error})") from None
    if not contents.is_plain_name(manifest.model):
        raise _unsafe(bundle, f"the model name {manifest.model!r} cannot name a folder")
    return manifest


def _open(path: Path) -> BinaryIO:
    cure = "Give the .tar file that `jetship build --out DIR` wrote."
    try:
        if path.exists() and not path.is_file():
            raise InputError("bundle-unreadable", f"{path} is not a file.", cure)
        return path.open("rb")
    except OSError as error:
        raise InputError("bundle-unreadable", f"Cannot read {path}: {error.strerror}.", cure) from None


def _check_size(path: Path) -> None:
    if path.stat().st_size > contents.MAX_BYTES + 2 * _BLOCK * contents.MAX_FILES:
        raise _too_large(path, f"{contents.MAX_BYTES // 2**30} GiB")


def _scan(archive: BinaryIO, path: Path) -> dict[str, _Extent]:
    """Unlike TarFile, this notices a cut between two members, and stray bytes."""
    files: dict[str, _Extent] = {}
    for _ in range(contents.MAX_FILES + 1):
        header = _read_header(archive, path)
        if header is None:
            return files
        name = header.name.removeprefix("./")
        if header.isdir() and (name == "." or contents.is_plain_path(name)):
            continue
        if header.type in (tarfile.XHDTYPE, tarfile.XGLTYPE):
            raise _foreign(path, "it has extended tar headers")
        if header.type not in (tarfile.REGTYPE, tarfile.AREGTYPE) or not contents.is_plain_path(name):
            raise _unsafe(path, f"{name!r} is not a plain file inside the release's folder")
        if name in files or header.size < 0:
            raise _altered(path, f"{name} stands twice, or has no size")
        files[name] = _Extent(archive.tell(), header.size)
        archive.seek(min(header.size, contents.MAX_BYTES), os.SEEK_CUR)
        if any(archive.read(-header.size % _BLOCK)):
            raise _altered(path, f"stray bytes follow {name}")
    raise _too_large(path, f"{contents.MAX_FILES:,} files")


def _hash_members(extents: Mapping[str, _Extent], path: Path) -> dict[str, Member]:
    """In threads, since this is a large part of a deploy that changes nothing."""

    def member(extent: _Extent) -> Member:
        digest = hashlib.sha256()
        with _open(path) as archive:
            archive.seek(extent.offset)
            for chunk in _chunks(archive, extent.size, path):
                digest.update(chunk)
        return Member(digest.hexdigest(), extent.size, extent.offset)

    with ThreadPoolExecutor(_HASHING_THREADS) as pool:
        return dict(zip(extents, pool.map(member, extents.values()), strict=True))


def _read_header(archive: BinaryIO, path: Path) -> tarfile.TarInfo | None:
    """The next member's header, or None after the end mark."""
    offset = archive.tell()
    block = archive.read(_BLOCK)
    if block == bytes(_BLOCK):
        rest = archive.read(CHUNK)
        if len(rest) < _BLOCK:
            raise _truncated(path)
        if any(rest) or archive.read(1):
            raise _altered(path, "stray bytes follow its end")
        return None
    try:
        return tarfile.TarInfo.frombuf(block, "utf-8", "replace")
    except tarfile.HeaderError:
        if offset == 0:
            raise _foreign(path, "it is not an uncompressed tar archive") from None
        if len(block) < _BLOCK:
            raise _truncated(path) from None
        raise _altered(path, f"the header at byte {offset:,} is damaged") from None


def _chunks(archive: BinaryIO, size: int, path: Path) -> Iterator[bytes]:
    while size:
        chunk = archive.read(min(size, CHUNK))
        if not chunk:
            raise _truncated(path)
        size -= len(chunk)
        yield chunk


def _verified_hashes(sums: bytes, files: Mapping[str, Member], path: Path) -> dict[str, str]:
    listed = contents.parse_sums(sums)
    if listed is None:
        raise _altered(path, f"its {contents.SUMS_FILE} is damaged")
    unlisted = (contents.SUMS_FILE, contents.SIGNATURE_FILE)
    found = {name: member.sha256 for name, member in files.items() if name not in unlisted}
    for name in sorted(listed.keys() | found.keys()):
        if name not in found:
            raise _altered(path, f"{name} is missing")
        if name not in listed:
            raise _altered(path, f"{name} was added")
        if listed[name] != found[name]:
            raise _altered(path, f"{name} does not match its hash")
    return listed


def _truncated(path: Path) -> InputError:
    return InputError("bundle-truncated", f"{path} is cut short.", _COPY_AGAIN)


def _altered(path: Path, why: str) -> InputError:
    return InputError("bundle-altered", f"{path} has changed since it was built: {why}.", _COPY_AGAIN)


def _foreign(path: Path, why: str) -> InputError:
    cure = "Give the .tar file that `jetship build --out DIR` wrote, unzipped if a CI server packed it."
    return InputError("not-a-bundle", f"{path} is not a jetship bundle: {why}.", cure)


def _unsafe(path: Path, why: str) -> InputError:
    cure = "jetship writes no such bundle. Build it again with `jetship build --out DIR`."
    return InputError("bundle-unsafe", f"{path} is refused: {why}.", cure)


def _too_large(path: Path, limit: str) -> InputError:
    message = f"{path} is over a bundle's limit of {limit}."
    return InputError("bundle-too-large", message, "Check that this is the file that `jetship build` wrote.")
