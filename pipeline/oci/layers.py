"""Splits a release into layers, so that what changes together travels together.

The published bundle and the image are made of the same ones.
"""

import os
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from pipeline.bundle import contents
from pipeline.bundle.read import Bundle
from pipeline.oci.blobs import Blobs, Entry, Layer

RELEASE_FOLDER = "release"
# Two neighbouring groups hold more than one share, so there are at most 81. Docker allows 125 layers.
_SHARES_OF_WEIGHTS = 40
_SMALLEST_SHARE = 2**18


def release_layers(bundle: Bundle, blobs: Blobs) -> list[Layer]:
    modes = bundle.modes()

    def layer(part: tuple[str, list[str]]) -> Layer:
        kind, names = part
        entries = {
            f"{RELEASE_FOLDER}/{name}": Entry(
                bundle.files[name].size, partial(bundle.chunks, name), modes[name]
            )
            for name in names
        }
        # Weights hardly shrink, however hard one tries.
        return blobs.add_layer(kind, entries, effort=1 if kind == "weights" else 6)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(layer, _parts(bundle)))


def _parts(bundle: Bundle) -> list[tuple[str, list[str]]]:
    """What changes least comes first."""

    def matching(pattern: str) -> list[str]:
        return sorted(filter(re.compile(pattern).fullmatch, bundle.files), key=lambda name: (len(name), name))

    weights = matching("weights/.*")  # By their numbers, which follow the model's layers.
    groups = weight_groups([bundle.files[name].size for name in weights])
    parts = [
        ("runtime", matching(r"run|serve|probe|install\.sh|(lib|include|python|licenses)/.*")),
        ("code", matching(r"[^/]*\.so")),
        ("samples", matching(r"smoke/.*/input-[^/]*")),
        *(("weights", [weights[index] for index in group]) for group in groups),
        ("files", matching(f"{contents.FILES_FOLDER}/.*")),
    ]
    placed = {name for _, names in parts for name in names}
    parts.append(("description", [name for name in bundle.files if name not in placed]))
    return [part for part in parts if part[1]]


def weight_groups(sizes: Sequence[int]) -> list[list[int]]:
    """Runs of neighbours. They depend on sizes alone, so retraining keeps them."""
    share = max(_SMALLEST_SHARE, 1 << (sum(sizes) // _SHARES_OF_WEIGHTS).bit_length())
    groups: list[list[int]] = []
    filled = 0
    for index, size in enumerate(sizes):
        if not groups or filled + size > share:
            groups.append([])
            filled = 0
        groups[-1].append(index)
        filled += size
    return groups
