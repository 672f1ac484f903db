"""Scores answers against those of the user's own file, by the measure that suits the model."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import onnx_ir as ir

from pipeline.accuracy import measures
from pipeline.accuracy.examples import Example
from pipeline.accuracy.measures import Score
from pipeline.config.types import Model, Postprocess
from pipeline.errors import InputError, RefusedError
from pipeline.graph.postprocess import head_for
from pipeline.model.load import LoadedModel
from pipeline.model.samples import Arrays
from pipeline.model.session import open_session
from pipeline.tensors import TensorSpec
from pipeline.vision.heads import Head
from pipeline.vision.intake import picture_inputs
from pipeline.vision.reference_results import results

_NAMES_OF_SCORES = re.compile("logit|prob|class", re.IGNORECASE)
_NAMES_OF_FEATURES = re.compile("embed|feat|pool|hidden", re.IGNORECASE)
_RESHAPES = {"Cast", "DequantizeLinear", "Flatten", "Identity", "QuantizeLinear", "Reshape", "Squeeze"}


@dataclass
class Tally:
    """The scores so far, by input file."""

    scores: dict[Path, Score] = field(default_factory=dict)

    def add(self, example: Example, scores: Sequence[Score]) -> None:
        for place, score in enumerate(scores):
            if file := example.file_at(place):
                before = self.scores.get(file, Score(0, 0))
                self.scores[file] = Score(before.agreed + score.agreed, before.total + score.total)

    def agreement(self, model: Model) -> float:
        if not (total := sum(score.total for score in self.scores.values())):
            raise InputError(
                "bad-samples",
                f"{model.name} finds nothing clearly in the {len(self.scores)} inputs that it is judged on, "
                "so its agreement would prove nothing.",
                "Give pictures in which it finds something. If these are such, check `preprocess`."
                + " Or set `agreement_by: cosine`." * (model.postprocess is None),
            )
        return sum(score.agreed for score in self.scores.values()) / total

    def worst(self, most: int) -> list[tuple[Path, float]]:
        """The files that agree least, each with its agreement."""
        short = [(file, s.agreed / s.total) for file, s in self.scores.items() if s.agreed < s.total]
        return sorted(short, key=lambda pair: pair[1])[:most]


@dataclass(frozen=True)
class Answer:
    """What the user's file makes of an example. Other answers are scored against it."""

    arrays: Arrays
    head: Head | None  # How the model's own outputs are read, if they are classes or detections.
    batch: int
    output_bytes: int  # Of the model's own outputs.
    output_shapes: Sequence[tuple[int, ...]]
    near_ties: Sequence[bool]  # For each place in the batch.

    @property
    def measure(self) -> str:
        return "cosine" if self.head is None else "top-1" if self.head.kind == "classify" else "detections"

    def scores_of_outputs(self, outputs: Arrays) -> list[Score]:
        """Of a model's own outputs."""
        if self.head and self.head.classes:  # Otherwise the number of rows may depend on the data.
            require_shapes((outputs[n].shape, self.output_shapes[n]) for n in self.head.sources)
        return self.scores(results(self.head, outputs) if self.head else outputs)

    def scores(self, given: Arrays) -> list[Score]:
        """For each place in the batch. Classes and detections are given as `postprocess` gives them."""
        right, batch = self.arrays, self.batch
        if self.head:
            require_shapes((ours.shape, x.shape) for ours, x in zip(given, right, strict=True))
        if self.head and self.measure == "detections":
            return measures.matched_detections(self.head, right, given)
        if self.head:
            best, score, ours = (x.reshape(batch, -1)[:, 0] for x in (right[1], *given))
            return measures.same_top_class(best, np.where(np.isfinite(score), ours, -1))
        if batch > 1 and all(x.shape[:1] == (batch,) for x in (*right, *given)):
            return [measures.cosine([x[n] for x in right], [x[n] for x in given]) for n in range(batch)]
        return [measures.cosine(right, given)] * batch


class Judge:
    def __init__(self, loaded: LoadedModel, model: Model) -> None:
        self._model, self._session = model, open_session(loaded)
        self._heads: dict[tuple[TensorSpec, ...], Head | None] = {}

    def answer(self, example: Example) -> Answer:
        loaded = example.loaded
        outputs = example.through(lambda feed: list(map(np.asarray, self._session.run(None, feed))))
        if loaded.inputs not in self._heads:
            specs = (
                TensorSpec(spec.name, x.dtype.name, x.shape)
                for spec, x in zip(loaded.outputs, outputs, strict=True)
            )
            self._heads[loaded.inputs] = _head(loaded, self._model, list(specs))
        head = self._heads[loaded.inputs]
        batch = head.batch if head else loaded.intake.picture.batch if loaded.intake else 1
        return Answer(
            results(head, outputs) if head else outputs,
            head,
            batch,
            sum(x.nbytes for x in outputs),
            [x.shape for x in outputs],
            _near_ties(head, outputs) if head and head.kind == "classify" else [False] * batch,
        )


def _near_ties(head: Head, outputs: Arrays) -> list[bool]:
    """Where a second class is at least half as likely as the best."""
    scores, _ = results(replace(head, limit=2), outputs)
    return [bool(2 * second >= best) for best, second in scores.reshape(-1, 2)]


def require_shapes(pairs: Iterable[tuple[tuple[int, ...], tuple[int, ...]]]) -> None:
    """Each pair is the live release's shape, and the right one."""
    for given, right in pairs:
        if given != right:
            raise RefusedError(
                "release-differs",
                f"The live release gives {list(given)} where the targets file makes it {list(right)}.",
                "Run `jetship deploy` first, or give the --file that it came from.",
            )


def _head(loaded: LoadedModel, model: Model, outputs: Sequence[TensorSpec]) -> Head | None:
    """How to read the outputs as classes or detections, if they are either."""

    def head_as(kind: str) -> Head:
        return head_for(loaded, replace(model, postprocess=Postprocess(kind)), outputs)

    if model.postprocess:
        return head_for(loaded, model, outputs)
    if model.agreement_by:
        kind = {"top-1": "classify", "detections": "detect"}.get(model.agreement_by)
        try:
            return head_as(kind) if kind else None
        except InputError as error:
            error.cure = "Correct `agreement_by`, or remove it."
            raise
    with suppress(InputError):
        return head_as("classify" if _classifies(loaded) else "detect")
    return None


def _classifies(loaded: LoadedModel) -> bool:
    """Features have the same shape as classes, so this goes by the files' word, names and the last node."""
    if loaded.hints.kind:
        return loaded.hints.kind == "classify"
    name = loaded.outputs[0].name
    if len(loaded.outputs) > 1 or _NAMES_OF_FEATURES.search(name):
        return False
    last = _last_step(loaded.read().graph.outputs[0])
    dense = last in ("Gemm", "QGemm") and bool(picture_inputs(loaded.inputs))
    return dense or last.endswith("Softmax") or bool(_NAMES_OF_SCORES.search(name))


def _last_step(value: ir.Value | None) -> str:
    node = value.producer() if value else None
    if node is None:
        return ""
    return _last_step(node.inputs[0]) if node.op_type in _RESHAPES else node.op_type
