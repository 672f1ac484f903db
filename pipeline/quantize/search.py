"""Quantizes every layer, then gives the costliest back to float until the model agrees with its file."""

from collections.abc import Iterator, Mapping, Sequence, Set
from pathlib import Path
from typing import TypeVar

import onnx_ir as ir

from pipeline.accuracy.examples import Example, read_examples
from pipeline.config.types import Model
from pipeline.errors import InputError, RefusedError
from pipeline.graph.precision import named_nodes
from pipeline.graph.values import Array
from pipeline.model.sizes import AtSize
from pipeline.progress import Reporter
from pipeline.quantize.comparing import Check, Probe
from pipeline.quantize.folding import folded
from pipeline.quantize.placement import Range, find_layers, place
from pipeline.quantize.qdq import quantized
from pipeline.quantize.ranges import candidate_ranges
from pipeline.quantize.running import Feed, runner
from pipeline.rounding import ceil_div

_PROBES = 6  # The calibration inputs on which ranges and layers are compared.
_NAMED = 8

Ranges = Mapping[str, Range]
Item = TypeVar("Item")


class Search:
    """A layer is known by its place in the graph. `folder` is for scratch files."""

    def __init__(self, sizes: Sequence[AtSize], model: Model, folder: Path, reporter: Reporter) -> None:
        self._sizes, self._model, self._folder, self._reporter = sizes, model, folder, reporter
        self._float = folded(sizes[0].loaded, folder)
        self._nodes = list(self._float.graph)
        layers = set(find_layers(self._float.graph))
        pinned = named_nodes(self._float.graph, model.fp32_nodes)
        self._layers = {n for n, node in enumerate(self._nodes) if node in layers}
        self._free = {n for n in self._layers if self._nodes[n] not in pinned}
        if not self._free:
            raise InputError(
                "nothing-to-quantize",
                f"{model.name} has no convolution or matrix product with fp32 weights"
                f"{' outside `fp32_nodes`' * bool(layers)}.",
                "Use the model's fp32 file, or remove `precision: int8`.",
            )

    def run(self, calibration: Sequence[Path], held_out: Sequence[Path]) -> tuple[ir.Model, str]:
        """The QDQ model, and what to tell the user of it."""
        check = Check(self._sizes, self._model, self._shown("Run the original", held_out))
        candidates = self._calibrate(calibration)
        probe = Probe(self._float, self._folder, self._layers, self._probe_feeds(calibration))
        losses = {
            percentile: probe.loss(self._variant(self._free, ranges))
            for percentile, ranges in self._counted("Compare ranges", list(candidates.items()))
        }
        self._reporter.log(f"Loss by the percentile that is kept: {losses}")
        ranges = candidates[min(losses, key=losses.__getitem__)]

        ranked: list[int] = []
        best = 0.0
        for count in _counts(len(self._free) // 2):
            if count and not ranked:
                ranked = self._by_cost(probe, ranges)
            variant = self._variant(self._free - set(ranked[:count]), ranges)
            examples = self._shown(f"Check with {count} layers in float", held_out)
            agreement = check.agreement(runner(variant, self._folder), examples)
            self._reporter.log(f"Agreement with {count} layers in float: {agreement}")
            if agreement >= check.least:
                kept = f" For accuracy, these stay in float: {self._listed(ranked[:count])}." * bool(count)
                return variant, (
                    f"{len(self._free) - count} of {len(self._layers)} layers are in int8, calibrated on "
                    f"{len(calibration)} inputs. The agreement is {check.describe(agreement)}.{kept}"
                )
            best = max(best, agreement)
        raise RefusedError(
            "low-agreement",
            f"In int8, {self._model.name} does not reach a `min_agreement` of {check.least:g}, even with "
            f"half of its layers in float. Its best is {check.describe(best)}. The layers that cost the most "
            f"are {self._listed(ranked or sorted(self._free))}.",
            "Use `precision: fp16`, give more and more typical inputs under `calibration`, or lower "
            "`min_agreement`.",
        )

    def _calibrate(self, files: Sequence[Path]) -> dict[float, dict[str, Range]]:
        # Layer by layer, since an add after two convolutions has as its skip whichever is not in int8.
        placements = (place(self._float.graph, [self._nodes[n]], set()) for n in sorted(self._free))
        names = list(dict.fromkeys(str(value.name) for each in placements for value in each.readers))
        run = runner(self._float, self._folder, names)
        titles = iter(("Find the ranges", "Count the values"))

        def sweep() -> Iterator[tuple[Path, list[Array]]]:
            return ((each.files[0], each.through(run)) for each in self._shown(next(titles), files))

        return candidate_ranges(names, sweep)

    def _by_cost(self, probe: Probe, ranges: Ranges) -> list[int]:
        """The layers, by what each alone in int8 does to the results."""
        costs = {
            n: probe.loss(quantized(self._float, {n}, set(), ranges))
            for n in self._counted("Measure each layer", sorted(self._free))
        }
        ranked = sorted(costs, key=lambda n: -costs[n])
        self._reporter.log("\n".join(f"{costs[n]:.3g} is lost in {self._listed([n])}" for n in ranked))
        return ranked

    def _variant(self, in_int8: Set[int], ranges: Ranges) -> ir.Model:
        return quantized(self._float, in_int8, self._layers - in_int8, ranges)

    def _probe_feeds(self, files: Sequence[Path]) -> list[Feed]:
        return [each.feed() for each in read_examples(files[:: ceil_div(len(files), _PROBES)], self._sizes)]

    def _shown(self, title: str, files: Sequence[Path]) -> Iterator[Example]:
        with self._reporter.bar(title, len(files)) as advance:
            for example in read_examples(files, self._sizes):
                yield example
                advance(len(example.files))

    def _counted(self, title: str, items: Sequence[Item]) -> Iterator[Item]:
        with self._reporter.bar(title, len(items)) as advance:
            for item in items:
                yield item
                advance(1)

    def _listed(self, layers: Sequence[int]) -> str:
        more = f" and {len(layers) - _NAMED} more" * (len(layers) > _NAMED)
        return ", ".join(str(self._nodes[n].name).split("\n")[0] for n in layers[:_NAMED]) + more


def _counts(most: int) -> Iterator[int]:
    """0, 1, 2, 3, 4, 6, 9, 13 and so on, up to `most`."""
    count = 0
    while count < most:
        yield count
        count += max(count // 2, 1)
    yield most
