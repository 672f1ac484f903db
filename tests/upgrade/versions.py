"""Released, present and later versions of jetship, each run as a program of its own."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from pipeline.runtime.formats import NEWEST_FORMAT
from tests.support.cli import CHECKOUT, UV_MODULE
from tests.support.parts import missing, require_program

RELEASED = ("cb217d8",)  # Add each release's commit, and remove none.
NEXT_FORMAT = NEWEST_FORMAT + 1


@dataclass(frozen=True)
class Version:
    folder: Path  # Holds its `pipeline`.

    def python(self, *arguments, cwd, status=0):
        done = subprocess.run(
            [sys.executable, *map(str, arguments)],
            cwd=cwd,
            env={**os.environ, "PYTHONPATH": str(self.folder), "JETSHIP_THREADS": "1"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=1200,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done


TODAY = Version(CHECKOUT)


def install_released(commit, folder):
    """From git history, on this environment's dependencies."""
    git = (require_program("git"), "-C", CHECKOUT)
    archive = folder / "jetship.tar.gz"
    if subprocess.run([*git, "archive", "--prefix=jetship/", "-o", archive, commit]).returncode:
        missing(f"Commit {commit} (is this a shallow clone?)")
    install = (*UV_MODULE, "pip", "install", "--python", sys.executable)
    TODAY.python(*install, "--no-deps", "--target", "site", archive, cwd=folder)
    return _checked(Version(folder / "site"))


def copy_with_next_format(folder):
    """Today's source, as it will be once it reads one format more."""
    for name in ("pipeline", "docker"):
        shutil.copytree(CHECKOUT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    formats = folder / "pipeline/runtime/formats.py"
    text, count = re.subn(r"(?m)^NEWEST_FORMAT = \d+", f"NEWEST_FORMAT = {NEXT_FORMAT}", formats.read_text())
    assert count == 1
    formats.write_text(text)
    return _checked(Version(folder))


def _checked(version):
    """This environment has a jetship of its own, which must not be the one that answers."""
    found = version.python("-c", "import pipeline; print(pipeline.__file__)", cwd="/").stdout
    assert Path(found.strip()).is_relative_to(version.folder)
    return version
