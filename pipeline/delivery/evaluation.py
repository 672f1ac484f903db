"""Runs the user's inputs through the live release, beside the user's own file."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from glob import escape
from pathlib import Path

from pipeline.accuracy.examples import Example, read_examples
from pipeline.accuracy.judge import Answer, Judge, Tally, require_shapes
from pipeline.config.types import Model
from pipeline.delivery.live_model import LiveModel
from pipeline.errors import RefusedError
from pipeline.model.samples import is_mask
from pipeline.model.sizes import load_sizes
from pipeline.model.source import is_picture
from pipeline.progress import Reporter
from pipeline.tensors import TensorSpec

_LOT_BYTES = 2**26  # Of inputs and outputs that are under way at once. The model is loaded for each lot.
_LOT_RUNS = 64


def compare(live: LiveModel, model: Model, files: Sequence[Path], reporter: Reporter) -> tuple[str, Tally]:
    """The measure's name, and the scores."""
    pictures = tuple(escape(str(file)) for file in filter(is_picture, files))
    sizes = load_sizes(replace(model, samples=pictures[:1], calibration=()), reporter)
    manifest, loaded = live.manifest(), sizes[0].loaded
    deployed = _listed(size.inputs for size in manifest.sizes)
    _require_same(live, "inputs", deployed, _listed(size.loaded.release_inputs for size in sizes))
    inputs, outputs = ([spec.name for spec in specs] for specs in (manifest.inputs, manifest.outputs))
    fixed = [n for n, spec in enumerate(manifest.outputs) if -1 not in spec.shape]  # Whatever the data.
    tally = Tally()
    with reporter.bar(f"Evaluate {model.name}", len(files)) as advance:
        for lot in _lots(Judge(loaded, model), read_examples(files, sizes)):
            head = lot[0][1].head if model.postprocess else None
            described = head.outputs if head else [spec.name for spec in loaded.outputs]
            _require_same(live, "outputs", ", ".join(outputs), ", ".join(described))
            answers = live.run_each([dict(zip(inputs, example.inputs, strict=True)) for example, _ in lot])
            for (example, right), given in zip(lot, answers, strict=True):
                if not head:
                    require_shapes((given[n].shape, right.output_shapes[n]) for n in fixed)
                tally.add(example, right.scores(given) if head else right.scores_of_outputs(given))
                advance(len(example.files))
    if (now := LiveModel.find(live.transport, live.target, live.name, live.host).release) != live.release:
        message = f"{now} took the place of {live.release} during the evaluation."
        raise RefusedError("release-differs", message, "Run it again.")
    unmasked = [spec.name for spec in manifest.inputs if not is_mask(spec)]
    if pictures and len(unmasked) > 1:
        reporter.warn(
            f"Pictures fill one of the inputs {', '.join(unmasked)}, and seeded noise the rest, which may "
            "distort the agreement. Give .npz files that hold every input."
        )
    return right.measure, tally


def _lots(judge: Judge, examples: Iterable[Example]) -> Iterator[list[tuple[Example, Answer]]]:
    lot, size = [], 0
    for example in examples:
        lot.append((example, right := judge.answer(example)))
        size += right.output_bytes + sum(x.nbytes for x in (*example.inputs, *right.arrays))
        if size >= _LOT_BYTES or len(lot) == _LOT_RUNS:
            yield lot
            lot, size = [], 0
    if lot:
        yield lot


def _listed(sizes: Iterable[Iterable[TensorSpec]]) -> str:
    return "; ".join(", ".join(f"{x.name} {x.dtype}{list(x.shape)}" for x in specs) for specs in sizes)


def _require_same(live: LiveModel, what: str, deployed: str, described: str) -> None:
    if deployed != described:
        raise RefusedError(
            "release-differs",
            f"The live release has the {what} {deployed}, and the targets file makes them {described}.",
            f"Run `jetship deploy --target {live.target.name}` first, or give the --file that it came from.",
        )
