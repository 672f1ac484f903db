import shutil
import tempfile
import textwrap
from pathlib import Path

import pytest

from pipeline.progress import Reporter
from pipeline.toolchain import container, process
from pipeline.toolchain.sources import PACKAGE


@pytest.fixture
def run_job(tmp_path, monkeypatch):
    """Runs the body of a job's `run(inputs, outputs)` in a toolchain, and returns its outputs."""
    package = shutil.copytree(PACKAGE, tmp_path / "source/pipeline", ignore=shutil.ignore_patterns("*.pyc"))
    monkeypatch.setattr(process, "PACKAGE", package)
    monkeypatch.setattr(container, "PACKAGE", package)

    def run(toolchain, body, files=None):
        folder = Path(tempfile.mkdtemp(prefix="job_", dir=tmp_path))
        source = "def run(inputs, outputs):\n" + textwrap.indent(textwrap.dedent(body), "    ")
        (package / f"{folder.name}.py").write_text(source)
        (folder / "in").mkdir()
        (folder / "out").mkdir()
        for name, text in (files or {}).items():
            (folder / "in" / name).write_text(text)
        toolchain.ensure(Reporter())
        toolchain.run(f"pipeline.{folder.name}", folder / "in", folder / "out", Reporter())
        return folder / "out"

    return run
