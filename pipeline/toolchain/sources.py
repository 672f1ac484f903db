"""jetship's own files, which jobs run and so their cache keys cover."""

import hashlib
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]


def source_files(*parts: str) -> list[Path]:
    """The files that the globs name in the package, and those under the folders that they name."""
    named = [path for part in parts for path in PACKAGE.glob(part)]
    every = {file for path in named for file in (path, *path.rglob("*"))}
    return sorted(file for file in every if file.is_file() and "__pycache__" not in file.parts)


def source_digest(*parts: str) -> str:
    digest = hashlib.sha256()
    for file in source_files(*parts):
        content = file.read_bytes()
        digest.update(f"{file.relative_to(PACKAGE).as_posix()} {len(content)}\n".encode() + content)
    return digest.hexdigest()
