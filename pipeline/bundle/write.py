"""Packs a release folder into a bundle: the same content always gives the same bytes."""

import hashlib
import io
import tarfile
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from pipeline.bundle import contents
from pipeline.bundle.installer import installer_script
from pipeline.bundle.manifest import MANIFEST_FILE
from pipeline.bundle.read import CHUNK, Bundle, decode_manifest, open_bundle
from pipeline.errors import InputError

Source = Path | bytes

_END = bytes(2 * tarfile.BLOCKSIZE)  # With no padding after it, so that a cut anywhere shows.


def write_bundle(folder: Path, out: Path) -> Bundle:
    """Adds the installer, the label and the hashes. `out` appears whole or not at all."""
    manifest = decode_manifest((folder / MANIFEST_FILE).read_bytes(), out)
    generated: dict[str, Source] = {
        contents.INSTALLER_FILE: installer_script().encode(),
        contents.LABEL_FILE: contents.format_label(manifest),
    }
    files = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()}
    stale = (*generated, contents.SUMS_FILE, contents.SIGNATURE_FILE)
    sources = {name: files[name] for name in sorted(files) if name not in stale}
    members = generated | sources
    _check_limits(members, manifest.model)
    sums = contents.format_sums({name: _sha256(source) for name, source in members.items()})
    listed = files.get(contents.PROGRAMS_FILE)
    programs = contents.programs(listed.read_bytes() if listed else b"")

    with written_whole(out) as archive:
        for name, source in {contents.SUMS_FILE: sums, **members}.items():
            _append(archive, name, source, 0o755 if name in programs else 0o644)
        archive.write(_END)
    return open_bundle(out)


def write_with_signature(bundle: Bundle, signature: str, out: Path) -> Bundle:
    """A copy that ends with this signature, in place of any other. `out` may be the bundle's own file."""
    with written_whole(out) as archive:
        for name, mode in bundle.modes().items():
            if name != contents.SIGNATURE_FILE:
                _append_chunks(archive, name, bundle.files[name].size, bundle.chunks(name), mode)
        _append(archive, contents.SIGNATURE_FILE, f"{signature}\n".encode(), 0o644)
        archive.write(_END)
    return open_bundle(out)


@contextmanager
def written_whole(out: Path) -> Iterator[BinaryIO]:
    """A file that becomes `out` only if the block ends well."""
    out.parent.mkdir(parents=True, exist_ok=True)
    partial = out.with_name(f".{out.name}.{uuid.uuid4().hex}")
    try:
        with partial.open("wb") as file:
            yield file
        partial.replace(out)
    finally:
        partial.unlink(missing_ok=True)


def _check_limits(members: Mapping[str, Source], model: str) -> None:
    for name in members:
        if not contents.is_plain_path(name):
            raise ValueError(f"{name!r} cannot be a path in a bundle")
    size = sum(map(_size, members.values()))
    if size >= contents.MAX_BYTES or len(members) >= contents.MAX_FILES:
        raise InputError(
            "bundle-too-large",
            f"{model} comes to {size / 2**30:.1f} GiB in {len(members):,} files; a bundle holds at most "
            f"{contents.MAX_BYTES // 2**30} GiB and {contents.MAX_FILES:,} files.",
            "Set `precision: fp16` to halve the weights, or split the model.",
        )


def _size(source: Source) -> int:
    return len(source) if isinstance(source, bytes) else source.stat().st_size


def _open(source: Source) -> BinaryIO:
    return io.BytesIO(source) if isinstance(source, bytes) else source.open("rb")


def _sha256(source: Source) -> str:
    digest = hashlib.sha256()
    with _open(source) as file:
        while chunk := file.read(CHUNK):
            digest.update(chunk)
    return digest.hexdigest()


def _append(archive: BinaryIO, name: str, source: Source, mode: int) -> None:
    with _open(source) as file:
        _append_chunks(archive, name, _size(source), iter(lambda: file.read(CHUNK), b""), mode)


def _append_chunks(archive: BinaryIO, name: str, size: int, chunks: Iterable[bytes], mode: int) -> None:
    header = tarfile.TarInfo(name)  # Owner and time stay zero.
    header.size = size
    header.mode = mode
    archive.write(header.tobuf(tarfile.USTAR_FORMAT))
    archive.writelines(chunks)
    archive.write(bytes(-header.size % tarfile.BLOCKSIZE))
