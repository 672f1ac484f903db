"""What a check has to say, and what follows from it."""

from collections.abc import Iterable
from dataclasses import dataclass

from pipeline.errors import RefusedError
from pipeline.progress import Reporter


@dataclass(frozen=True)
class Finding:
    code: str  # The catalogue's code for the failure that this foresees.
    message: str
    cure: str = ""
    fatal: bool = True


def enforce(findings: Iterable[Finding], reporter: Reporter) -> None:
    """Refuse with the first fatal finding, and warn of all the others."""
    found = list(findings)
    refusal = next((finding for finding in found if finding.fatal), None)
    for finding in found:
        if finding is not refusal:
            reporter.warn(f"{finding.message} {finding.cure}".strip())
    if refusal:
        raise RefusedError(refusal.code, refusal.message, refusal.cure)
