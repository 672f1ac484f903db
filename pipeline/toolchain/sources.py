"""jetship's own files, which jobs run and so their cache keys cover."""

import hashlib
import os
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]


def source_files(*parts: str) -> list[Path]:
    """The files that the globs name in the package, and those under the folders that they name."""
    every: set[str] = set()
    for path in (path for part in parts for path in PACKAGE.glob(part)):
        if path.is_file():
            every.add(str(path))
        for folder, folders, names in os.walk(path):  # Several times faster than rglob.
            folders[:] = [name for name in folders if name != "__pycache__"]
            every.update(f"{folder}/{name}" for name in names)
    return list(map(Path, sorted(every)))


def source_digest(*parts: str) -> str:
    digest = hashlib.sha256()
    for file in source_files(*parts):
        content = file.read_bytes()
        digest.update(f"{file.relative_to(PACKAGE).as_posix()} {len(content)}\n".encode() + content)
    return digest.hexdigest()
