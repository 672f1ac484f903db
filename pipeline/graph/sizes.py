"""Converts a model at all of its sizes, so that they can share their weights."""

import glob
from collections.abc import Sequence
from dataclasses import replace

from pipeline.graph.convert import Converted, convert
from pipeline.graph.sizing import refuse_oversized
from pipeline.hardware import Platform
from pipeline.model.samples import Arrays
from pipeline.model.sizes import AtSize, naming_size


def sample_sizes(sizes: Sequence[AtSize]) -> list[list[Arrays]]:
    """Each size's samples, once it is known that no size is too large."""
    for size in sizes:
        with naming_size(size.model):
            refuse_oversized(size.loaded)
    return [size.samples() for size in sizes]


def convert_sizes(
    sizes: Sequence[AtSize], platform: Platform, samples: Sequence[Sequence[Arrays]]
) -> list[Converted]:
    """A layer that one size's samples keep in fp32 stays so at every size."""

    def at(index: int, kept: Sequence[str] = ()) -> Converted:
        model = sizes[index].model
        with naming_size(model):
            settings = replace(model, fp32_nodes=(*model.fp32_nodes, *map(glob.escape, kept)))
            return convert(sizes[index].loaded, settings, platform, samples[index])

    converted = list(map(at, range(len(sizes))))
    anywhere = dict.fromkeys(layer for each in converted for layer in each.out_of_range)
    for index, each in enumerate(converted):
        own = {name for node in each.model.graph for name in str(node.name).split("\n")}
        if lacking := [layer for layer in anywhere if layer in own and layer not in each.out_of_range]:
            converted[index] = at(index, lacking)
    return converted
