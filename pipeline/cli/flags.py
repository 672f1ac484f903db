"""The flags that tasks share, each declared once."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pipeline.config.load import load_project
from pipeline.config.problem import suggest
from pipeline.config.select import select_targets
from pipeline.config.types import Target
from pipeline.errors import UsageError
from pipeline.progress import Reporter

TOOLCHAINS = ("docker", "native", "system")
SHARED_HELP = {
    "target": "A target's name in the targets file. Repeatable.",
    "all": "Every target in the file.",
    "model": "Only this model.",
    "host": "Replaces the target's hosts: user@host[:port], an alias, local:// or sim://NAME. Repeatable.",
    "file": "The targets file. Default: targets.yaml.",
    "toolchain": "docker, native or system. Default: docker where an engine answers, else native.",
    "require_hardware": "Refuse simulated hosts, so that a release cannot pass on a rehearsal.",
    "report": "Write the results to this file as JSON, on failure too.",
    "junit": "Write the results to this file as JUnit XML, on failure too.",
}
REPEATABLE = ("target", "host")
SELECTION = ("target", "all", "model", "file")
REPORTS = ("report", "junit")


def typed_path(text: str) -> Path:
    """As in a shell, the ~ of an unknown user stays as it is."""
    return Path(os.path.expanduser(text))  # noqa: PTH111


@dataclass(frozen=True)
class Invocation:
    """One run of a task: the shared flags as given, and where to report progress."""

    reporter: Reporter
    dry: bool = False
    target: Sequence[str] = ()
    all: bool = False
    model: str | None = None
    host: Sequence[str] = ()
    file: str = "targets.yaml"
    toolchain: str | None = None
    require_hardware: bool = False
    report: str | None = None
    junit: str | None = None

    def validate(self) -> None:
        if self.toolchain not in (None, *TOOLCHAINS):
            message = f"There is no toolchain {self.toolchain!r}."
            raise UsageError("usage", message, suggest(self.toolchain or "", TOOLCHAINS))
        if self.all and self.target:
            raise UsageError("usage", "--all and --target contradict each other.", "Give one of them.")

    def targets(self, *, default_all: bool = False) -> list[Target]:
        """The chosen targets, with --model and --host applied. Only a task that reads may default to all."""
        project = load_project(typed_path(self.file))
        for warning in project.warnings:
            self.reporter.warn(warning)
        if not (self.target or self.all or default_all):
            cure = f"Add --target NAME, or --all. {suggest('', project.targets)}"
            raise UsageError("no-target", "Say which target.", cure.strip())
        names = [name.strip() for given in self.target for name in given.split(",")]
        return select_targets(project, names or list(project.targets), self.model, self.host)
