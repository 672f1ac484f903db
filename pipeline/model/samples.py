"""Smoke inputs: the user's own, or seeded ones that exercise the model."""

import io
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.lib import format as npy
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
_MOST_HEADER_BYTES = 2**14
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


def is_mask(spec: TensorSpec) -> bool:
    """A seeded one holds ones, and not noise."""
    return "mask" in spec.name.lower()


def read_sample(file: Path, inputs: Sequence[TensorSpec]) -> Arrays:
    """No data is read until every name, shape and type is known to fit."""
    with _open_sample(file, inputs) as (archive, members):
        for spec in inputs:
            _check_header(*_read_header(archive, members[spec.name]), spec, file)
        return [_fitted(_read_array(archive, members[spec.name]), spec, file) for spec in inputs]


def sample_shapes(file: Path, inputs: Sequence[TensorSpec]) -> dict[str, tuple[int, ...]]:
    with _open_sample(file, inputs) as (archive, members):
        return {spec.name: _read_header(archive, members[spec.name])[0] for spec in inputs}


@contextmanager
def _open_sample(
    file: Path, inputs: Sequence[TensorSpec]
) -> Iterator[tuple[zipfile.ZipFile, dict[str, zipfile.ZipInfo]]]:
    try:
        if pointer := diagnose.lfs_pointer(file):
            raise pointer
        if not zipfile.is_zipfile(file):
            raise InputError("bad-samples", f"{file} is not a whole .npz file.", _SAVE_THEM)
        with zipfile.ZipFile(file) as archive:
            members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
            _check_names(list(members), inputs, file)
            yield archive, members
    except (OSError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError("bad-samples", f"Cannot read {file}: {error}", _SAVE_THEM) from error


def _check_names(arrays: Sequence[str], inputs: Sequence[TensorSpec], file: Path) -> None:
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


def _random_input(spec: TensorSpec, table_rows: int | None, sample: int, position: int) -> NDArray[Any]:
    random = np.random.RandomState([sample, position])  # Its stream is the same in every NumPy.
    dtype = np.dtype(spec.dtype)
    values: Any
    if is_mask(spec) and spec.shape:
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


def _read_header(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> tuple[tuple[int, ...], np.dtype[Any]]:
    # zipfile unpacks the other methods without bound, however little is asked for.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{member.filename} is compressed by a method that NumPy does not use")
    with archive.open(member) as stream:
        start = io.BytesIO(stream.read(_MOST_HEADER_BYTES))  # NumPy would read whatever length it claims.
    read = npy.read_array_header_1_0 if npy.read_magic(start) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read(start)
    if dtype.hasobject:
        raise ValueError(f"{member.filename} holds pickled objects")
    return shape, dtype


def _read_array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> NDArray[Any]:
    with archive.open(member) as stream:
        return npy.read_array(stream, allow_pickle=False)


def _check_header(shape: tuple[int, ...], dtype: np.dtype[Any], spec: TensorSpec, file: Path) -> None:
    if shape != spec.shape:
        raise InputError(
            "bad-samples",
            f"{file}: {spec.name!r} is {list(shape)}, but the model takes {list(spec.shape)}.",
            "Save the sample at the model's shape, batch axis included, or correct `inputs`.",
        )
    if dtype.kind not in ("f" if spec.dtype.startswith("float") else "biu"):
        raise _wrong_type(dtype, spec, file)


def _fitted(array: NDArray[Any], spec: TensorSpec, file: Path) -> NDArray[Any]:
    """NumPy's default float64 and int64 are narrowed, but no value may change its meaning."""
    with np.errstate(over="ignore"):
        fitted = array.astype(spec.dtype, order="C")
    kept = np.isinf(fitted) == np.isinf(array) if array.dtype.kind == "f" else fitted == array
    if not kept.all():
        raise _wrong_type(array.dtype, spec, file)
    return fitted


def _wrong_type(dtype: np.dtype[Any], spec: TensorSpec, file: Path) -> InputError:
    return InputError(
        "bad-samples",
        f"{file}: {spec.name!r} holds {dtype.name} values, but the model takes {spec.dtype}.",
        f"Preprocess it as your application does, and save it as {spec.dtype}.",
    )
