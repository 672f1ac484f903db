"""Sends the installer what it lacks of a bundle, and no more."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from pipeline.bundle.read import Bundle
from pipeline.progress import Advance


@dataclass(frozen=True)
class Need:
    """A file that the device lacks, and what an earlier transfer left in its place."""

    path: str
    partial_sha256: str = ""
    partial_size: int = 0

    @classmethod
    def parse(cls, answer: str) -> "Need":
        match answer.split():
            case [path, digest, size]:
                return cls(path, digest, int(size))
            case _:
                return cls(answer.split()[0])


@dataclass(frozen=True)
class Send:
    path: str
    start: int
    size: int


@dataclass(frozen=True)
class Copy:
    """For content that stands twice in the release."""

    path: str
    source: str


def plan_push(bundle: Bundle, needs: Iterable[Need]) -> list[Send | Copy]:
    lacking = sorted(needs, key=lambda need: -need.partial_size)  # Of two twins, resume the longer.
    paths = {need.path for need in lacking}
    there = {member.sha256: path for path, member in bundle.files.items() if path not in paths}
    plan: list[Send | Copy] = []
    for need in lacking:
        member = bundle.files[need.path]
        if member.sha256 in there:
            plan.append(Copy(need.path, there[member.sha256]))
        else:
            start = need.partial_size if _can_resume(bundle, need) else 0
            plan.append(Send(need.path, start, member.size - start))
            there[member.sha256] = need.path
    return plan


def _can_resume(bundle: Bundle, need: Need) -> bool:
    """What is there may belong to another release, or have been garbled by a power cut."""
    if not 0 < need.partial_size < bundle.files[need.path].size:
        return False
    digest = hashlib.sha256()
    for chunk in bundle.chunks(need.path, stop=need.partial_size):
        digest.update(chunk)
    return digest.hexdigest() == need.partial_sha256


def payload_size(plan: Sequence[Send | Copy]) -> int:
    return sum(item.size for item in plan if isinstance(item, Send))


class Push:
    """One transfer, and how far it has got."""

    def __init__(self, bundle: Bundle) -> None:
        self.bundle = bundle
        self.bytes_sent = 0
        self.unfinished = False  # While this is true, the installer cannot have gone on.

    def stream(self, plan: Sequence[Send | Copy], advance: Advance) -> Iterator[bytes]:
        """What `receive_files` in the installer reads."""
        self.unfinished = True
        for item in plan:
            if isinstance(item, Copy):
                yield f"copy {item.path} {item.source}\n".encode()
                continue
            yield f"{'append' if item.start else 'write'} {item.path} {item.size}\n".encode()
            for chunk in self.bundle.chunks(item.path, item.start):
                yield chunk
                self.bytes_sent += len(chunk)
                advance(len(chunk))
        self.unfinished = False
        yield b"end\n"
