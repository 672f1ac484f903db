"""The name, type and shape of a model's input, output or weight."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TensorSpec:
    name: str
    dtype: str  # NumPy's name: "float32", "int64", "bool"
    shape: tuple[int, ...]  # -1 stands for an output axis that depends on the data.
