"""Runs a job as a child process of this machine."""

import os
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from pipeline.errors import BuildError
from pipeline.progress import Reporter
from pipeline.toolchain.jobs import ENTRY, raise_for_status
from pipeline.toolchain.sources import PACKAGE


@contextmanager
def child_environment(environment: Mapping[str, str]) -> Iterator[dict[str, str]]:
    """Adds a temporary folder, and makes `pipeline` importable but nothing installed beside it."""
    with tempfile.TemporaryDirectory(prefix="jetship-job-") as scratch:
        Path(scratch, "pipeline").symlink_to(PACKAGE)
        Path(scratch, "tmp").mkdir()
        path = os.pathsep.join(filter(None, [scratch, environment.get("PYTHONPATH")]))
        yield {"HOME": scratch, **environment, "PYTHONPATH": path, "TMPDIR": f"{scratch}/tmp"}


def run_job(
    python: str, environment: Mapping[str, str], job: str, inputs: Path, outputs: Path, reporter: Reporter
) -> None:
    command = [python, "-m", ENTRY, job, str(inputs.absolute()), str(outputs.absolute())]
    with child_environment(environment) as complete:
        try:
            done = subprocess.run(
                command,
                env=complete,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                check=False,
            )
        except OSError as error:
            raise start_failure(python, error) from error
    log = done.stdout.decode(errors="replace")
    raise_for_status(done.returncode, log, outputs)
    reporter.log(log)


def start_failure(python: str, error: OSError) -> BuildError:
    return BuildError(
        "toolchain-unfit",
        f"Could not start {python}: {error.strerror}.",
        "Set JETSHIP_CACHE to a folder that programs may run from, or use --toolchain docker.",
    )
