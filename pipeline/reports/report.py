"""What a command did, for each target, model and host."""

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass, fields
from pathlib import Path

import msgspec

from pipeline.delivery.outcomes import Latency, SizeBenchmark, Smoke, Status
from pipeline.device.facts import ClockLimits
from pipeline.errors import JetshipError
from pipeline.progress import Reporter
from pipeline.reports.unexpected import as_expected_error

FORMAT = 1
SKIPPED = "skipped"
RESTORED = "restored"


@dataclass(frozen=True)
class Failure:
    code: str
    message: str
    cure: str = ""
    exit_status: int = 0  # 0 where it only follows from another failure.

    @classmethod
    def of(cls, error: JetshipError) -> "Failure":
        return cls(error.code, error.message, error.cure, error.exit_status)

    @classmethod
    def logged(cls, exception: Exception, reporter: Reporter, prefix: str = "") -> "Failure":
        """The failure that any exception comes to. Its details go to the log."""
        error = as_expected_error(exception)
        reporter.log(f"{prefix}{error.code}: {error}\n{error.log}")
        return cls.of(error)


@dataclass(frozen=True)
class Result:
    """Target and model are None when a command failed before it knew them. A build has no host."""

    target: str | None = None
    model: str | None = None
    host: str | None = None
    release: str | None = None
    toolchain: str | None = None
    compiled: bool = False
    bytes_sent: int = 0
    simulated: bool = False
    smoke: Smoke | None = None
    error: Failure | None = None
    seconds: float = 0.0
    changed: bool = False  # Whether this command left another release live than it found.
    previous: str | None = None  # The release that a rollback would return to.
    status: Status | None = None

    @property
    def ok(self) -> bool:
        return self.error is None

    @property
    def outcome(self) -> str:
        return self.error.code if self.error else "ok"

    def own_fields(self) -> dict[str, object]:
        """What its task adds to the report."""
        return {}


@dataclass(frozen=True)
class _ReportedWhole(Result):
    def own_fields(self) -> dict[str, object]:
        own = fields(self)[len(fields(Result)) :]
        return {each.name: msgspec.to_builtins(getattr(self, each.name), enc_hook=os.fspath) for each in own}


@dataclass(frozen=True)
class BuildResult(Result):
    bundle: Path | None = None  # In the `out` folder, or else in the cache.
    size: int | None = None  # In bytes.


@dataclass(frozen=True)
class PackageResult(_ReportedWhole):
    file: Path | None = None
    size: int | None = None  # In bytes.
    image: str | None = None  # The name that `docker load` gives it.


@dataclass(frozen=True)
class PublishResult(_ReportedWhole):
    bundle: str | None = None  # By digest, as `deploy` takes it.
    image: str | None = None  # By digest, as Docker takes it.
    tag: str | None = None


@dataclass(frozen=True)
class BenchResult(Result):
    """Times are None on a simulated board."""

    runs: int | None = None
    mode: str | None = None
    threads: int | None = None
    latency_ms: Latency | None = None
    latency_without_copies_ms: Latency | None = None
    power_mode: str | None = None
    latency_from_buffers_ms: Latency | None = None
    frames_per_second: float | None = None
    frames_per_second_two_in_flight: float | None = None
    load_ms: float | None = None
    peak_memory_mib: float | None = None
    gpu_memory_mib: float | None = None
    gpu_clock_mhz: ClockLimits | None = None
    sizes: tuple[SizeBenchmark, ...] = ()  # If there are several. The times above are the first one's.


@dataclass(frozen=True)
class Disagreement:
    file: str
    agreement: float


@dataclass(frozen=True)
class EvaluateResult(_ReportedWhole):
    """The figures are there also where the agreement is too low."""

    agreement: float | None = None
    measure: str | None = None
    inputs: int | None = None  # Files.
    min_agreement: float | None = None
    worst: tuple[Disagreement, ...] = ()

    @property
    def verdict(self) -> str:
        return f"agreement {self.agreement:.4f} ({self.measure}) on {self.inputs} inputs"


def exit_status(results: Iterable[Result]) -> int:
    """The first failure decides."""
    return next((r.error.exit_status for r in results if r.error and r.error.exit_status), 0)


def to_json(results: list[Result]) -> str:
    names = ["ok", *(field.name for field in fields(Result))]
    report = {
        "format": FORMAT,
        "ok": all(result.ok for result in results),
        "simulated": any(result.simulated for result in results),
        "results": msgspec.to_builtins(
            [{name: getattr(r, name) for name in names} | r.own_fields() for r in results]
        ),
    }
    # Not msgspec's encoder, which refuses the lone surrogates of a file name that is not UTF-8.
    return json.dumps(report, indent=2) + "\n"
