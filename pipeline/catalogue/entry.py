from dataclasses import dataclass
from enum import Enum, auto


class Role(Enum):
    """What it means to find an entry in a log."""

    CAUSE = auto()
    CANDIDATE = auto()  # A cause, except where a tuner met it in some trials and others succeeded.
    SYMPTOM = auto()  # Counts as the cause only where the log shows no other.
    HARMLESS = auto()


@dataclass(frozen=True)
class Entry:
    code: str
    looks_like: str  # For the manual.
    cause: str
    cure: str
    # Regular expressions for lower-case text. Each starts with a literal, which is searched for first.
    signs: tuple[str, ...] = ()
    role: Role = Role.CAUSE
    signal: int | None = None
