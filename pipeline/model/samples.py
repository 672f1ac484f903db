"""Smoke inputs: the user's own, or seeded ones that exercise the model."""

import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from pipeline.errors import InputError
from pipeline.model import diagnose
from pipeline.model.signature import did_you_mean, real_inputs
from pipeline.tensors import TensorSpec

Arrays = list[NDArray[Any]]

RANDOM_SAMPLES = 2
_KEEP_VALUES = {
    "Cast",
    "Expand",
    "Flatten",
    "Identity",
    "Reshape",
    "Slice",
    "Squeeze",
    "Transpose",
    "Unsqueeze",
}
_SAVE_THEM = "Save each sample with numpy.savez(file, **{input name: array})."


def random_samples(graph: ir.Graph, inputs: Sequence[TensorSpec]) -> list[Arrays]:
    rows = [_table_rows(value) for value in real_inputs(graph)]
    return [
        [
            _random_input(spec, limit, sample, position)
            for position, (spec, limit) in enumerate(zip(inputs, rows, strict=True))
        ]
        for sample in range(RANDOM_SAMPLES)
    ]


def read_sample(file: Path, inputs: Sequence[TensorSpec]) -> Arrays:
    arrays = _read_archive(file)
    names = [spec.name for spec in inputs]
    for name in arrays:
        if name not in names:
            raise InputError(
                "bad-samples",
                f"{file} holds {name!r}, which is no input of the model.{did_you_mean(name, names)}",
                f"The inputs are: {', '.join(names)}. {_SAVE_THEM}",
            )
    if missing := [name for name in names if name not in arrays]:
        raise InputError("bad-samples", f"{file} lacks the input {', '.join(missing)}.", _SAVE_THEM)
    return [_fitted(arrays[spec.name], spec, file) for spec in inputs]


def _random_input(spec: TensorSpec, table_rows: int | None, sample: int, position: int) -> NDArray[Any]:
    random = np.random.RandomState([sample, position])  # Its stream is the same in every NumPy.
    dtype = np.dtype(spec.dtype)
    values: Any
    if "mask" in spec.name.lower() and spec.shape:
        # The first sample is whole, and the next ends in padding.
        values = np.ones(spec.shape)
        values[..., spec.shape[-1] - spec.shape[-1] * sample // 4 :] = 0
    elif dtype.kind == "f":
        values = random.standard_normal(spec.shape)
    elif dtype.kind == "b":
        values = random.random_sample(spec.shape) < 0.75
    elif table_rows:
        values = random.randint(0, min(table_rows, np.iinfo(dtype).max), spec.shape)
    elif dtype.itemsize == 1:
        values = random.randint(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, spec.shape)
    else:
        values = random.randint(1, 10, spec.shape)
    return np.asarray(values, dtype)


def _table_rows(value: ir.Value) -> int | None:
    """How many rows the smallest table has that this value indexes, as token ids do."""
    sizes: list[int | None] = []
    for node, position in value.uses():
        table = node.inputs[0]
        if node.op_type in _KEEP_VALUES and position == 0:
            sizes.append(_table_rows(node.outputs[0]))
        elif node.op_type in ("Gather", "GatherElements") and position == 1:
            while table is not None and table.shape is None and (source := table.producer()) is not None:
                if source.op_type not in ("Cast", "DequantizeLinear", "Identity"):
                    break
                table = source.inputs[0]
            if table is not None and table.shape:
                size = table.shape[node.attributes.get_int("axis", 0)]
                sizes.append(size if isinstance(size, int) else None)
    return min(filter(None, sizes), default=None)


def _read_archive(file: Path) -> dict[str, NDArray[Any]]:
    try:
        if pointer := diagnose.lfs_pointer(file):
            raise pointer
        if not zipfile.is_zipfile(file):
            raise InputError("bad-samples", f"{file} is not a whole .npz file.", _SAVE_THEM)
        with np.load(file, allow_pickle=False) as archive:
            return {name: np.asarray(archive[name]) for name in archive.files}
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError("bad-samples", f"Cannot read {file}: {error}", _SAVE_THEM) from error


def _fitted(array: NDArray[Any], spec: TensorSpec, file: Path) -> NDArray[Any]:
    """NumPy's default float64 and int64 are narrowed, but no value may change its meaning."""
    if array.shape != spec.shape:
        raise InputError(
            "bad-samples",
            f"{file}: {spec.name!r} is {list(array.shape)}, but the model takes {list(spec.shape)}.",
            "Save the sample at the model's shape, batch axis included, or correct `inputs`.",
        )
    kinds = "f" if spec.dtype.startswith("float") else "biu"
    if array.dtype.kind in kinds:
        with np.errstate(over="ignore"):
            fitted = array.astype(spec.dtype, order="C")
        kept = np.isinf(fitted) == np.isinf(array) if kinds == "f" else fitted == array
        if kept.all():
            return fitted
    raise InputError(
        "bad-samples",
        f"{file}: {spec.name!r} holds {array.dtype.name} values, but the model takes {spec.dtype}.",
        f"Preprocess it as your application does, and save it as {spec.dtype}.",
    )
