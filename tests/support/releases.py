"""Real bundles, changed on purpose."""

import io
import tarfile

from pipeline.bundle.write import write_bundle


def rebuilt(bundle, folder, changes):
    """A well-formed bundle in which each named file is passed through a function, or set to bytes."""
    release = bundle.unpack(folder / "release")
    for name, change in changes.items():
        path = release / name
        path.write_bytes(change(path.read_bytes()) if callable(change) else change)
    return write_bundle(release, folder / "rebuilt.tar")


def with_wrong_weight(bundle, folder):
    weight = max(
        (weight.file for weight in bundle.manifest.weights), key=lambda name: bundle.files[name].size
    )
    return rebuilt(bundle, folder, {weight: lambda data: bytes(len(data))})


def repacked(bundle, out, *, replace=None, drop=(), add=()):
    """The archive with members changed and no hash mended. `add` holds TarInfo objects."""
    with tarfile.open(out, "w", format=tarfile.GNU_FORMAT) as archive:
        for name in bundle.files.keys() - set(drop):
            data = (replace or {}).get(name) or bundle.read(name)
            header = tarfile.TarInfo(name)
            header.size = len(data)
            archive.addfile(header, io.BytesIO(data))
        for header in add:
            archive.addfile(header)
    return out


def member(name, kind=tarfile.REGTYPE, points_to=""):
    header = tarfile.TarInfo(name)
    header.type, header.linkname = kind, points_to
    return header


def _cut(bundle, out, size):
    out.write_bytes(bundle.path.read_bytes()[:size])


def _flip(bundle, out):
    data = bytearray(bundle.path.read_bytes())
    data[bundle.files["model.so"].offset + 100] ^= 1
    out.write_bytes(data)


def _foreign(bundle, out):
    repacked(bundle, out, drop=bundle.files, add=[member("notes.txt")])


def _adding(*header):
    return lambda bundle, out: repacked(bundle, out, add=[member(*header)])


# How to spoil a bundle, and the code with which jetship and the installer both refuse it.
SPOILED = {
    "cut in a file": (lambda b, out: _cut(b, out, b.files["run"].offset + 700), "bundle-truncated"),
    "cut between files": (lambda b, out: _cut(b, out, b.files["run"].offset - 512), "bundle-truncated"),
    "cut by one byte": (lambda b, out: _cut(b, out, -1), "bundle-truncated"),
    "one bit flipped": (_flip, "bundle-altered"),
    "file dropped": (lambda b, out: repacked(b, out, drop=["model.so"]), "bundle-altered"),
    "file added": (_adding("extra"), "bundle-altered"),
    "file twice": (_adding("run"), "bundle-altered"),
    "path climbs out": (_adding("../../escaped"), "bundle-unsafe"),
    "absolute path": (_adding("/nonexistent/escaped"), "bundle-unsafe"),
    "symbolic link": (_adding("out", tarfile.SYMTYPE, "../.."), "bundle-unsafe"),
    "hard link": (_adding("twin", tarfile.LNKTYPE, "run"), "bundle-unsafe"),
    "pipe": (_adding("pipe", tarfile.FIFOTYPE), "bundle-unsafe"),
    "another archive": (_foreign, "not-a-bundle"),
    "not an archive": (lambda b, out: out.write_bytes(b"<html>Not Found</html>" * 99), "not-a-bundle"),
    "empty": (lambda b, out: out.write_bytes(b""), "not-a-bundle"),
    "missing": (lambda b, out: None, "bundle-unreadable"),
}


def snapshot(folder):
    """Every name, link and content under a folder."""
    return {
        path.relative_to(folder): path.readlink() if path.is_symlink() else path.is_dir() or path.read_bytes()
        for path in folder.rglob("*")
    }
