"""A model at each of its `sizes`, with the samples that belong there."""

import glob
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from pipeline.config.types import Model
from pipeline.errors import InputError, JetshipError
from pipeline.model.load import LoadedModel, load_model
from pipeline.model.reference import sample_inputs
from pipeline.model.samples import Arrays, sample_shapes
from pipeline.model.source import is_picture, sample_files
from pipeline.progress import Reporter
from pipeline.tensors import describe_shapes, shapes_of


@dataclass(frozen=True)
class AtSize:
    model: Model  # Its `inputs` and `samples` are this size's.
    loaded: LoadedModel

    def samples(self) -> list[Arrays]:
        with naming_size(self.model):
            return sample_inputs(self.loaded, self.model)


def load_sizes(model: Model, reporter: Reporter) -> list[AtSize]:
    """A model without `sizes` has one."""
    sizes = []
    for inputs in model.sizes or [model.inputs]:
        with naming_size(own := replace(model, inputs=inputs)):
            sizes.append(AtSize(own, load_model(own, reporter)))
    if not model.sizes:
        return sizes
    _require_distinct(sizes)
    files = sample_files(model)
    homes = {file: size_of(file, sizes) for file in files if not is_picture(file)}

    def with_own_samples(size: AtSize) -> AtSize:
        own = tuple(glob.escape(str(file)) for file in files if homes.get(file, size) is size)
        return replace(size, model=replace(size.model, samples=own))

    return list(map(with_own_samples, sizes))


def unsampled_sizes(model: Model, sizes: Sequence[AtSize]) -> Iterator[str]:
    """A warning for each size that none of the user's samples fits."""
    for size in sizes:
        if model.samples and not size.model.samples:
            shapes = describe_shapes(shapes_of(size.loaded.release_inputs))
            yield f"No sample of {model.name} has the size {shapes}, so that is tested on seeded inputs."


@contextmanager
def naming_size(model: Model) -> Iterator[None]:
    """Says in an error at which of a model's `sizes` it arose."""
    try:
        yield
    except JetshipError as error:
        if model.sizes:
            error.message = f"At the size {describe_shapes(model.inputs)}: {error.message}"
        raise


def _require_distinct(sizes: list[AtSize]) -> None:
    """The shapes that a release is given must tell which size is meant."""
    for index, size in enumerate(sizes):
        for earlier in sizes[:index]:
            if earlier.loaded.release_inputs == size.loaded.release_inputs:
                raise InputError(
                    "wrong-input-shape",
                    f"The model {size.model.name}: with `frames`, the sizes "
                    f"{describe_shapes(earlier.model.inputs)} and {describe_shapes(size.model.inputs)} both "
                    f"take {describe_shapes(shapes_of(size.loaded.release_inputs))}, so nothing tells them "
                    "apart.",
                    "With `frames`, let the sizes differ in their batch. For two resolutions, list the file "
                    "as two models.",
                )


def size_of(file: Path, sizes: Sequence[AtSize]) -> AtSize:
    shapes = sample_shapes(file, sizes[0].loaded.release_inputs)
    taken = [shapes_of(size.loaded.release_inputs) for size in sizes]
    if shapes not in taken:
        raise InputError(
            "bad-samples",
            f"{file} holds {describe_shapes(shapes)}, which is none of the model's sizes: "
            f"{'; '.join(map(describe_shapes, taken))}.",
            "Save the sample at one of them, batch axis included, or add its size to `sizes`.",
        )
    return sizes[taken.index(shapes)]
