"""What every kind of toolchain offers."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol

from pipeline.hardware import Platform
from pipeline.progress import Reporter
from pipeline.toolchain.session import Session


class Toolchain(Protocol):
    @property
    def kind(self) -> str:
        """docker, native or system."""

    @property
    def identity(self) -> str:
        """A hash of the tools, for cache keys. Known without building the toolchain."""

    @property
    def host_identity(self) -> str:
        """As `identity`, without the CUDA compiler."""

    @property
    def description(self) -> str:
        """What it consists of, for the user."""

    def reachable(self, platform: Platform) -> Platform:
        """The platform that its output runs on, when asked for `platform`."""

    def is_current(self) -> bool:
        """Whether `ensure` has nothing to build. Changes nothing."""

    def ensure(self, reporter: Reporter) -> None:
        """Build the toolchain unless it is current."""

    def run(self, job: str, inputs: Path, outputs: Path, reporter: Reporter) -> None:
        """Call `run(inputs, outputs)` of the module `job` inside; its JetshipError is raised here."""

    def session(self, job: str, reporter: Reporter) -> AbstractContextManager[Session]:
        """As `run`, for a job that exchanges lines instead of files."""
