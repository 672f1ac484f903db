"""The layers of docker/layers.toml and their pinned packages."""

import hashlib
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec

from pipeline.errors import BuildError

FORMAT = 1

_IN_WHEEL = Path(__file__).with_name("docker_files")
DOCKER_FILES = _IN_WHEEL if _IN_WHEEL.is_dir() else Path(__file__).parents[2] / "docker"


@dataclass(frozen=True)
class Recipe:
    """One table of layers.toml, which explains the fields."""

    conda: tuple[str, ...] = ()
    solve: bool = True
    keep: tuple[str, ...] = ("*",)
    wheels: tuple[str, ...] = ()
    machine: str = "x86_64"
    site: str = "site"
    keep_of_wheels: tuple[str, ...] = ("*",)
    drop: tuple[str, ...] = ()
    portable: bool = False


@dataclass(frozen=True)
class Pin:
    source: Literal["conda-forge", "pypi"]
    name: str
    version: str
    file: str  # A conda package's starts with its subdir.
    size: int
    sha256: str


@dataclass(frozen=True)
class PinFile:
    format: int
    packages: tuple[Pin, ...]


@dataclass(frozen=True)
class Layer:
    name: str
    recipe: Recipe
    pins: tuple[Pin, ...]

    @property
    def key(self) -> str:
        """Changes whenever the layer's content would."""
        return f"{self.name}-{digest(self)}"

    @property
    def download_size(self) -> int:
        return sum(pin.size for pin in self.pins)


def digest(*parts: object) -> str:
    """A short, stable hash of anything that msgspec can write as JSON."""
    return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()[:16]


def load_recipes() -> dict[str, Recipe]:
    return msgspec.convert(tomllib.loads((DOCKER_FILES / "layers.toml").read_text()), dict[str, Recipe])


def pin_file(name: str) -> Path:
    return DOCKER_FILES / "pins" / f"{name}.json"


def load_layer(name: str) -> Layer:
    pinned = msgspec.json.decode(pin_file(name).read_bytes(), type=PinFile)
    if pinned.format > FORMAT:
        raise BuildError(
            "newer-format",
            f"{pin_file(name)} has format {pinned.format}, and this jetship reads format {FORMAT}.",
            "Upgrade jetship.",
        )
    return Layer(name, load_recipes()[name], pinned.packages)
