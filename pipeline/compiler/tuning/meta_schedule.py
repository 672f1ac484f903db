"""Runs the search on MetaSchedule: its tuning loop, with a scheduler, strategy, builder and runner of ours.

A rule writes TIR directly, so a candidate is a setting of knobs and not a trace. It travels through
MetaSchedule as a module that holds only its number.
"""

import logging
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

import tvm
from tvm.ir.utils import derived_object
from tvm.s_tir import Schedule
from tvm.s_tir import meta_schedule as ms

from pipeline.compiler.tuning.builders import Builders, BuildFailure
from pipeline.compiler.tuning.candidates import Product, build_default, build_setting
from pipeline.compiler.tuning.channel import Channel
from pipeline.compiler.tuning.messages import Built, Dropped, Exhausted, Start
from pipeline.compiler.tuning.tasks import TaskSearch, Trial, next_search, round_size
from pipeline.compiler.tvm_target import tvm_target

_TRIAL = "jetship.trial"
_UNLIMITED = 2**30
# Enough that the builders stay busy while a device works through a batch.
_TRIALS_A_BUILDER = 8


class _Shared:
    """What the four parts below have in common."""

    def __init__(self, start: Start, builders: Builders, channel: Channel) -> None:
        self.platform = start.platform
        self.builders = builders
        self.channel = channel
        self.capacity = _TRIALS_A_BUILDER * builders.count
        self.searches = [TaskSearch(task) for task in start.tasks]
        self.trials: list[tuple[TaskSearch, Trial]] = []
        self.builds: dict[int, Future[Product]] = {}
        self.answered = threading.Event()


@derived_object
class _Scheduler(ms.task_scheduler.PyTaskScheduler):  # type: ignore[misc]
    """Unlike the gradient scheduler, it never waits for one workload while another could be built."""

    def __init__(self, shared: _Shared) -> None:
        self.shared = shared

    def next_task_id(self) -> int:
        searches = self.shared.searches
        while not all(search.finished for search in searches):
            self.shared.answered.clear()
            for number, search in enumerate(searches):
                if search.round and all(trial.answer.done() for trial in search.round):
                    self.join_running_task(number)
                    self.shared.answered.set()
            if chosen := next_search(searches, self.shared.capacity):
                return searches.index(chosen)
            self.shared.answered.wait()
        return -1


@derived_object
class _Strategy(ms.search_strategy.PySearchStrategy):  # type: ignore[misc]
    def __init__(self, shared: _Shared, search: TaskSearch) -> None:
        self.shared = shared
        self.search = search

    def _initialize_with_tune_context(self, context: Any) -> None:
        """The rule's settings are the design space, so MetaSchedule's own is not used."""

    def pre_tuning(self, *limits_and_spaces: Any) -> None:
        """Time ends the search, not a count of trials."""

    def post_tuning(self) -> None:
        """The results are kept outside the toolchain."""

    def generate_measure_candidates(self) -> list[Any] | None:
        searches, candidates = self.shared.searches, []
        size = round_size(self.search, searches, self.shared.capacity)
        for trial in self.search.begin_round(size, searches):
            module = tvm.IRModule().with_attr(_TRIAL, len(self.shared.trials))
            self.shared.trials.append((self.search, trial))
            trial.answer.add_done_callback(lambda _: self.shared.answered.set())
            candidates.append(ms.MeasureCandidate(Schedule(module), []))
        return candidates or None

    def notify_runner_results(self, candidates: Sequence[Any], results: Sequence[Any]) -> None:
        self.search.end_round()


@derived_object
class _Builder(ms.builder.PyBuilder):  # type: ignore[misc]
    """Only starts each build. The runner takes it up when it is ready."""

    def __init__(self, shared: _Shared) -> None:
        self.shared = shared

    def build(self, build_inputs: Sequence[Any]) -> list[Any]:
        numbers = [int(build_input.mod.attrs[_TRIAL]) for build_input in build_inputs]
        builders, platform = self.shared.builders, self.shared.platform
        for number in numbers:
            search, trial = self.shared.trials[number]
            workload = search.task.workload
            self.shared.builds[number] = (
                builders.submit(build_default, workload, platform)
                if trial.knobs is None
                else builders.submit(build_setting, workload, platform, trial.knobs)
            )
        return [ms.builder.BuilderResult(str(number), None) for number in numbers]


@derived_object
class _Runner(ms.runner.PyRunner):  # type: ignore[misc]
    def __init__(self, shared: _Shared) -> None:
        self.shared = shared

    def run(self, runner_inputs: Sequence[Any]) -> list[Any]:
        return [self._start(int(runner_input.artifact_path)) for runner_input in runner_inputs]

    def _start(self, number: int) -> Any:
        answer = self.shared.trials[number][1].answer
        self.shared.builds.pop(number).add_done_callback(lambda build: self._send(number, build))

        def result() -> Any:
            if (microseconds := answer.result()) is None:
                return ms.runner.RunnerResult(None, "failed")
            return ms.runner.RunnerResult([microseconds * 1e-6], None)

        return ms.runner.RunnerFuture(answer.done, result)

    def _send(self, number: int, build: Future[Product]) -> None:
        search, trial = self.shared.trials[number]
        channel, default = self.shared.channel, trial.knobs is None
        try:
            product = build.result()
        except BuildFailure as failure:
            reason, harmless = str(failure), False
        else:
            trial.knobs, trial.space = product.knobs, product.space
            if not product.problems:
                built = Built(number, search.key, product.knobs, default, product.arguments, product.library)
                return channel.measure(built, trial.answer)
            reason, harmless = "; ".join(product.problems), not default
        channel.send(Dropped(search.key, trial.knobs or {}, default, reason, harmless))
        trial.answer.set_result(None)


def _context(target: Any, strategy: Any, name: str) -> Any:
    # TuneContext() itself imports every tensor intrinsic, which takes longer than a short tuning run.
    context = ms.TuneContext.__new__(ms.TuneContext)
    space = ms.space_generator.ScheduleFn(lambda schedule: None, [], [], {})
    log = ms.logging.get_logging_func(logging.getLogger(__name__))
    constructor = tvm.get_global_func("s_tir.meta_schedule.TuneContext")
    context.__init_handle_by_constructor__(
        constructor, tvm.IRModule(), target, space, strategy, name, 1, 1, log
    )
    return context


def search(start: Start, builders: Builders, channel: Channel) -> None:
    shared = _Shared(start, builders, channel)
    target = tvm_target(start.platform)
    ms.TaskScheduler.tune(
        _Scheduler(shared),
        tasks=[_context(target, _Strategy(shared, search), search.key) for search in shared.searches],
        task_weights=[task.calls for task in start.tasks],
        max_trials_global=_UNLIMITED,
        max_trials_per_task=_UNLIMITED,
        num_trials_per_iter=shared.capacity,
        builder=_Builder(shared),
        runner=_Runner(shared),
        measure_callbacks=[],
        database=None,
        cost_model=None,
    )
    channel.send(Exhausted())
