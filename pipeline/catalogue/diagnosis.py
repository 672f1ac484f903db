"""Tells the cause in a log from its symptoms, and from what every tuning run prints."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import BinaryIO

from pipeline.catalogue.entries import ENTRIES
from pipeline.catalogue.entry import Entry, Role
from pipeline.catalogue.reading import pieces
from pipeline.catalogue.scan import Tally, scan

# One line a trial from AutoTVM, auto_scheduler and MetaSchedule, or AutoTVM's progress line.
_GOOD_TRIALS = (r"gflops: +(?!0\.00 ?/)\d(?<!best gflops: .)", r"current/best: +[\d.]+/ *(?!0\.00 )\d")
_FAILED_TRIALS = (r"gflops: +0\.00 ?/", r"trial #\d+: error in", r"current/best: +0\.00/ *0\.00 ")
# What the tuners print after a trial's error, which may run over many lines.
_TRIAL_ENDS = (r"all_cost[=:]", r",none,\d", r"updated\] task #")
# How jetship prints and reports its own failures.
_OWN_CODES = {
    entry.code: rf"""{entry.code}(?:(?<=\[{entry.code})\]|(?<="{entry.code})")""" for entry in ENTRIES
}


@dataclass(frozen=True)
class Sighting:
    entry: Entry
    count: int
    line: int
    excerpt: str


@dataclass(frozen=True)
class Diagnosis:
    causes: tuple[Sighting, ...]  # The likeliest first.
    harmless: tuple[Sighting, ...]
    good_trials: bool
    failed_trials: bool


def diagnose(log: BinaryIO) -> Diagnosis:
    signs = (sign for entry in ENTRIES for sign in entry.signs)
    return _weigh(
        scan(pieces(log), [*signs, *_OWN_CODES.values(), *_GOOD_TRIALS, *_FAILED_TRIALS, *_TRIAL_ENDS])
    )


def _weigh(tallies: Mapping[str, Tally]) -> Diagnosis:
    def found(patterns: Iterable[str]) -> list[Tally]:
        return [tallies[pattern] for pattern in patterns if pattern in tallies]

    good, failed = found(_GOOD_TRIALS), found(_FAILED_TRIALS)
    end_of_tuning = max((tally.last_offset for tally in (*good, *failed, *found(_TRIAL_ENDS))), default=0)
    named: list[Sighting] = []  # By jetship itself, so they go first.
    causes: list[Sighting] = []
    symptoms, harmless = [], []
    for entry in ENTRIES:
        own, seen = found([_OWN_CODES[entry.code]]), found(entry.signs)
        if entry.code == "all-trials-failed" and not good:
            seen += failed
        if not own and not seen:
            continue
        sighting = _sighting(entry, seen or own)
        only_in_some_trials = good and not own and all(tally.last_offset < end_of_tuning for tally in seen)
        if entry.role is Role.HARMLESS or (entry.role is Role.CANDIDATE and only_in_some_trials):
            harmless.append(sighting)
        elif entry.role is not Role.SYMPTOM:
            (named if own else causes).append(sighting)
        elif entry.code == "all-trials-failed" or not only_in_some_trials:
            symptoms.append(sighting)
    return Diagnosis(tuple(named + causes or symptoms), tuple(harmless), bool(good), bool(failed))


def _sighting(entry: Entry, tallies: list[Tally]) -> Sighting:
    first = min(tallies, key=lambda tally: tally.line)
    # One failure often shows several of its signs, so they are not added up.
    return Sighting(entry, max(tally.count for tally in tallies), first.line, first.excerpt)
