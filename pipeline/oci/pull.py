"""Puts a published bundle together again."""

import tarfile
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import msgspec

from pipeline.bundle import contents
from pipeline.bundle.read import CHUNK, Bundle, open_bundle
from pipeline.errors import InputError
from pipeline.oci.blobs import PART, Blobs, Descriptor, Entry, ImageManifest, digest_of, tar_chunks
from pipeline.oci.layers import RELEASE_FOLDER
from pipeline.oci.reference import DIGEST, Reference
from pipeline.oci.registry import open_repository
from pipeline.progress import Reporter


def pull(reference: Reference, scratch: Path, reporter: Reporter) -> Bundle:
    """The bundle lies in `scratch`. An image holds the same layers, so its reference will do too."""
    blobs = Blobs(scratch)
    with reporter.step(f"Pull {reference}"), open_repository(reference) as repository:
        manifest = repository.pull_manifest()
        if not reference.digest:
            reporter.info(f"{reference.tag} is {digest_of(manifest)}")
        layers = _release_layers(manifest, reference)
        with reporter.bar("Pull", sum(layer.size for layer in layers), unit="B") as advance:
            for layer in layers:
                repository.pull_blob(layer, blobs.path(layer), advance)
    file = scratch / f"{digest_of(manifest)[:19].replace(':', '-')}.tar"
    try:
        with file.open("wb") as out:
            out.writelines(tar_chunks(_files(map(blobs.path, layers), reference)))
    except (tarfile.TarError, zlib.error, EOFError) as error:
        raise _foreign(reference, f"a layer cannot be unpacked ({error})") from None
    try:
        return replace(open_bundle(file), reference=str(reference))
    except InputError as error:
        raise InputError(error.code, error.message.replace(str(file), str(reference)), error.cure) from None


def _release_layers(manifest: bytes, reference: Reference) -> list[Descriptor]:
    try:
        listed = msgspec.json.decode(manifest, type=ImageManifest).layers
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise _foreign(reference, "it has no manifest of one image") from None
    layers = [layer for layer in listed if layer.annotations.get(PART, "base") != "base"]
    if not layers:
        raise _foreign(reference, "none of its layers is marked as jetship's")
    if not all(DIGEST.fullmatch(layer.digest) and layer.size > 0 for layer in layers):
        raise _foreign(reference, "its manifest is damaged")
    if sum(layer.size for layer in layers) > contents.MAX_BYTES:
        raise _foreign(reference, "it is larger than a bundle may be")
    return layers


def _files(layers: Iterable[Path], reference: Reference) -> Iterator[tuple[str, Entry]]:
    """No name is used as a path here, and `open_bundle` checks every byte afterwards."""
    size = count = 0
    for layer in layers:
        with tarfile.open(layer, "r|gz", bufsize=CHUNK // 16) as archive:
            for member in archive:
                size, count = size + member.size, count + 1
                if size > contents.MAX_BYTES or count > 2 * contents.MAX_FILES:
                    raise _foreign(reference, "it is larger than a bundle may be")
                if member.isdir():
                    continue
                folder, _, name = member.name.partition("/")
                stream = archive.extractfile(member) if member.isfile() else None
                if not stream or folder != RELEASE_FOLDER or not contents.is_plain_path(name):
                    raise _foreign(reference, f"{member.name!r} is not a plain file of a release")
                chunks = partial(iter, partial(stream.read, CHUNK), b"")
                yield name, Entry(member.size, chunks, member.mode & 0o755)


def _foreign(reference: Reference, why: str) -> InputError:
    cure = "Give the reference of a bundle, as `jetship publish` prints it."
    return InputError("not-a-bundle", f"{reference} is not a jetship bundle: {why}.", cure)
