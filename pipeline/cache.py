"""Where jetship keeps what it can make again."""

import os
import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import platformdirs


def cache_path(*parts: str) -> Path:
    """A path in the cache. Nothing is created."""
    root = os.environ.get("JETSHIP_CACHE") or platformdirs.user_cache_dir("jetship")
    return Path(root).expanduser().absolute().joinpath(*parts)


def cached_folder(kind: str, key: str, fill: Callable[[Path], None]) -> tuple[Path, bool]:
    """The folder for `key`, and whether `fill` had to make it. It appears whole or not at all."""
    folder = cache_path(kind, key)
    if folder.is_dir():
        return folder, False
    from filelock import FileLock  # Slow to import, and a hit never needs it.

    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_name(f".{key}.lock")):
        if folder.is_dir():
            return folder, False
        staging = Path(tempfile.mkdtemp(prefix=f".{key}.", dir=folder.parent))
        try:
            fill(staging)
            staging.chmod(0o755)
            staging.rename(folder)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
    return folder, True


def forget_unused(kind: str, in_use: Path, days: float) -> None:
    """Marks `in_use` as used, and removes the folders of its kind that have not been for `days`."""
    with suppress(OSError):  # A read-only cache, or another process that is tidying it.
        os.utime(in_use)
        for folder in cache_path(kind).iterdir():
            if folder.is_dir() and folder.stat().st_mtime < time.time() - days * 86400:
                shutil.rmtree(folder)
