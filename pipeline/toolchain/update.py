"""Writes docker/pins/ from docker/layers.toml: `python -m pipeline.toolchain.update [LAYER...]`."""

import argparse
import asyncio
import json
import tempfile
from dataclasses import asdict
from pathlib import Path

import rattler

from pipeline.cache import cached_folder
from pipeline.toolchain.download import conda_channel, file_sha256, pip_download
from pipeline.toolchain.pins import FORMAT, Pin, Recipe, load_recipes, pin_file

_OLDEST_BUILD_MACHINE = {"__glibc": "2.28", "__linux": "4.18", "__unix": "0"}
_ANY_MACHINE = {"__glibc": "2.99", "__linux": "99", "__unix": "0"}  # For packages taken only for some files.


async def _conda_records(recipe: Recipe) -> list[rattler.RepoDataRecord]:
    machine = [
        rattler.GenericVirtualPackage(
            rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
        )
        for name, version in (_OLDEST_BUILD_MACHINE if recipe.solve else _ANY_MACHINE).items()
    ]
    records = await rattler.solve(
        [conda_channel()], recipe.conda, platforms=["linux-64", "noarch"], virtual_packages=machine
    )
    named = {spec.split()[0] for spec in recipe.conda}
    return [record for record in records if recipe.solve or record.name.normalized in named]


def _conda_pins(recipe: Recipe) -> list[Pin]:
    pins = []
    for record in asyncio.run(_conda_records(recipe)):
        assert record.sha256 and record.size, f"{record.file_name} is listed without a hash"
        name, file = record.name.normalized, f"{record.subdir}/{record.file_name}"
        pins.append(Pin("conda-forge", name, str(record.version), file, record.size, record.sha256.hex()))
    return pins


def _wheel_pins(recipe: Recipe) -> list[Pin]:
    pins = []
    with tempfile.TemporaryDirectory() as folder:
        pip_download(recipe.wheels, recipe.machine, Path(folder))
        for wheel in sorted(Path(folder).iterdir()):
            name, version = wheel.name.split("-")[:2]
            size, sha256 = wheel.stat().st_size, file_sha256(wheel)
            pins.append(Pin("pypi", name.replace("_", "-"), version, wheel.name, size, sha256))
            _keep_download(wheel, sha256)
    return pins


def _keep_download(wheel: Path, sha256: str) -> None:
    def fill(folder: Path) -> None:
        (folder / wheel.name).write_bytes(wheel.read_bytes())

    cached_folder("downloads", sha256, fill)


def update(name: str, recipe: Recipe) -> None:
    pins = (_conda_pins(recipe) if recipe.conda else []) + (_wheel_pins(recipe) if recipe.wheels else [])
    lines = ",\n".join(sorted(f"  {json.dumps(asdict(pin))}" for pin in pins))
    pin_file(name).write_text(f'{{"format": {FORMAT}, "packages": [\n{lines}\n]}}\n')
    print(f"{name}: {len(pins)} packages, {sum(pin.size for pin in pins) / 1e6:.0f} MB")


def main() -> None:
    recipes = load_recipes()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("layers", nargs="*", metavar="LAYER", help="default: all")
    names = parser.parse_args().layers or list(recipes)
    if unknown := set(names) - set(recipes):
        parser.error(f"no layer {', '.join(sorted(unknown))}; there are {', '.join(recipes)}")
    for name in names:
        update(name, recipes[name])


if __name__ == "__main__":
    main()
