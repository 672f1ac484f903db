"""Tar streams to and from a Docker engine, which may be remote and so sees no local file."""

import os
import shutil
import tarfile
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePosixPath

_CHUNK = 2**20


def tree(folder: Path, name: str) -> dict[str, Path]:
    """The folder and all in it, by archive name. Bytecode differs from machine to machine and stays out."""
    paths = [path for path in (folder, *sorted(folder.rglob("*"))) if "__pycache__" not in path.parts]
    return {Path(name, path.relative_to(folder)).as_posix(): path for path in paths}


def tar_stream(members: Mapping[str, Path], folder_mode: int = 0o755) -> Iterator[bytes]:
    """Owned by root and readable by all, whatever this user's umask. Holds one chunk in memory."""
    for name, path in members.items():
        header = tarfile.TarInfo(name)
        if path.is_symlink():
            header.type, header.linkname = tarfile.SYMTYPE, str(path.readlink())
        elif path.is_dir():
            header.type, header.mode = tarfile.DIRTYPE, folder_mode
        else:
            header.size, header.mode = path.stat().st_size, 0o755 if os.access(path, os.X_OK) else 0o644
        yield header.tobuf()
        if header.size:
            with path.open("rb") as file:
                yield from iter(lambda: file.read(_CHUNK), b"")
            if padding := -header.size % tarfile.BLOCKSIZE:
                yield bytes(padding)
    yield bytes(2 * tarfile.BLOCKSIZE)


def extract_contents(stream: Iterable[bytes], folder: Path) -> None:
    """Unpacks the plain files inside the archive's one top folder. Debian 12's tarfile has no filters."""
    with tempfile.TemporaryFile() as spool:
        spool.writelines(stream)
        spool.seek(0)
        with tarfile.open(fileobj=spool) as archive:
            for member in archive:
                inner = PurePosixPath(member.name).parts[1:]
                if member.isfile() and ".." not in inner and (content := archive.extractfile(member)):
                    file = folder.joinpath(*inner)
                    file.parent.mkdir(parents=True, exist_ok=True)
                    with file.open("wb") as out:
                        shutil.copyfileobj(content, out)
                    file.chmod(0o755 if member.mode & 0o100 else 0o644)
