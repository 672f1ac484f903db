"""Finds a model's files and hashes them. It imports onnx only for a file that it has not seen before."""

import glob
import hashlib
import json
import os
import re
import time
from collections.abc import Iterable
from io import BufferedReader
from pathlib import Path, PurePath, PurePosixPath

from pipeline.cache import cached_folder
from pipeline.config.types import Model
from pipeline.errors import InputError
from pipeline.model import hub
from pipeline.model.hub import EXAMPLE_SCHEME, EXAMPLES
from pipeline.model.sidecars import find_sidecars
from pipeline.progress import Reporter

MOST_PICTURES = 8  # Each travels with the release, as a whole frame.
_PICTURE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".heic", ".tif", ".tiff", ".gif")
_LARGE_BYTES = 2**24
_SETTLED_SECONDS = 3  # Longer than a tick of any file system's clock, in which a second write would not show.


def locate(model: Model, reporter: Reporter) -> tuple[Path, ...]:
    """The model's file on this machine, then its external data files."""
    if model.path.startswith(EXAMPLE_SCHEME):
        return (_example(model.path.removeprefix(EXAMPLE_SCHEME), reporter),)
    if model.path.startswith(hub.SCHEME):
        remote = hub.parse_url(model.path)
        file = hub.download(remote, reporter)
        return file, *(hub.download(remote.beside(name), reporter) for name in _external_names(file))
    file = Path(model.path)
    if not file.is_file():
        what = "is a folder, not an ONNX file" if file.is_dir() else "does not exist"
        raise InputError(
            "model-not-found",
            f"The model {model.name}: {file} {what}.",
            "Correct its `path`: a .onnx file, relative to targets.yaml, or hf://OWNER/REPO/FILE.onnx.",
        )
    data_files = [file.parent / name for name in _external_names(file)]
    if missing := [str(data) for data in data_files if not data.is_file()]:
        raise InputError(
            "missing-external-data",
            f"{file} keeps its weights in other files, and {', '.join(missing[:3])} is missing.",
            "Copy the data files that the exporter wrote beside the model, under the same names.",
        )
    return file, *data_files


def sample_files(model: Model) -> list[Path]:
    """The user's sample files, in a fixed order. Of many pictures, a few that are evenly spread."""
    files: list[Path] = []
    for pattern in model.samples:
        if not (found := _matching(pattern)):
            raise InputError(
                "bad-samples",
                f"The model {model.name}: no file matches {pattern}.",
                "Correct `samples`, as in pictures/*.jpg, or leave it out to test with seeded inputs.",
            )
        files += found
    pictures = list(filter(is_picture, dict.fromkeys(files)))
    spread = {pictures[step * len(pictures) // MOST_PICTURES] for step in range(MOST_PICTURES) if pictures}
    return [file for file in dict.fromkeys(files) if file in spread or not is_picture(file)]


def input_files(patterns: Iterable[str], key: str) -> list[Path]:
    """The pictures and .npz files that `key` names by globs or folders, in a fixed order."""
    files: list[Path] = []
    for pattern in patterns:
        plain = _with_plain_brackets(pattern)
        readings = (plain, f"{plain}/**/*", pattern, f"{pattern}/**/*")
        if not (found := next(filter(None, map(_matching_inputs, readings)), None)):
            raise InputError(
                "bad-samples",
                f"No picture or .npz file matches {pattern}.",
                f"Correct {key}: a glob, as in 'pictures/*.jpg', or a folder, for all that lies under it.",
            )
        files += found
    return list(dict.fromkeys(files))


def calibration_files(model: Model) -> list[Path]:
    return input_files(model.calibration, "`calibration`") if model.precision == "int8" else []


def is_picture(file: PurePath) -> bool:
    return file.suffix.lower() in _PICTURE_SUFFIXES


def takes_pictures(model: Model) -> bool:
    files = (*sample_files(model), *calibration_files(model))
    return bool(model.frames or model.preprocess or any(map(is_picture, files)))


def picture_sidecars(model: Model, reporter: Reporter) -> dict[str, Path]:
    """None, unless the model's settings may depend on them."""
    return find_sidecars(model, reporter) if model.postprocess or takes_pictures(model) else {}


def _matching(pattern: str) -> list[Path]:
    matches = [pattern] if Path(pattern).is_file() else glob.glob(_in_any_case(pattern), recursive=True)  # noqa: PTH207
    return sorted(Path(match) for match in matches if Path(match).is_file())


def _matching_inputs(pattern: str) -> list[Path]:
    return [file for file in _matching(pattern) if is_picture(file) or file.suffix.lower() == ".npz"]


def _with_plain_brackets(pattern: str) -> str:
    """As for a folder called "set [1]". What is escaped already stays so."""
    return re.sub(r"\[(?:[\[*?]\])?", lambda found: "[[]" if found[0] == "[" else found[0], pattern)


def _in_any_case(pattern: str) -> str:
    """Cameras write .JPG."""
    suffix = PurePath(pattern).suffix if is_picture(PurePath(pattern)) else ""
    return pattern.removesuffix(suffix) + "".join(f"[{c.lower()}{c.upper()}]" for c in suffix)


def fingerprint(model: Model, reporter: Reporter) -> str:
    """A hash of the contents of the model's files, samples and calibration inputs."""
    digest = hashlib.sha256()
    for file in (*locate(model, reporter), *sample_files(model), *picture_sidecars(model, reporter).values()):
        digest.update(file_hash(file))
    for file in calibration_files(model):
        digest.update(b"calibration" + file_hash(file))
    return digest.hexdigest()


def file_hash(file: Path) -> bytes:
    try:
        stream = file.open("rb")
    except OSError as error:
        raise _unreadable(file, error) from error
    with stream:
        return _content_hash(stream)


def _content_hash(stream: BufferedReader) -> bytes:
    """A large file is read again only once its inode has changed, which no write can avoid."""
    stat = os.fstat(stream.fileno())
    if stat.st_size < _LARGE_BYTES or time.time() - stat.st_ctime < _SETTLED_SECONDS:
        return hashlib.file_digest(stream, "sha256").digest()

    def fill(folder: Path) -> None:
        (folder / "sha256").write_bytes(hashlib.file_digest(stream, "sha256").digest())

    key = f"{stat.st_dev}-{stat.st_ino}-{stat.st_size}-{stat.st_mtime_ns}-{stat.st_ctime_ns}"
    return (cached_folder("hashes", key, fill)[0] / "sha256").read_bytes()


def _external_names(file: Path) -> list[str]:
    """The data files that a model names, remembered by its contents."""

    def fill(folder: Path) -> None:
        from pipeline.model.data_files import data_file_names

        (folder / "names.json").write_text(json.dumps(data_file_names(file)))

    folder, _ = cached_folder("data-files", file_hash(file).hex(), fill)
    names: list[str] = json.loads((folder / "names.json").read_text())
    for name in names:
        if name.startswith("/") or ".." in PurePosixPath(name).parts or "\0" in name:
            raise InputError(
                "bad-external-data",
                f"{file} keeps weights in {name!r}, outside its own folder.",
                "Save the model again with its data files beside it.",
            )
    return names


def _unreadable(file: Path, error: OSError) -> InputError:
    return InputError("unreadable-file", f"Cannot read {file}: {error.strerror}.", "Check its permissions.")


def _example(name: str, reporter: Reporter) -> Path:
    if name not in EXAMPLES:
        known = ", ".join(EXAMPLE_SCHEME + example for example in EXAMPLES)
        raise InputError("model-not-found", f"There is no example called {name!r}.", f"Use one of {known}.")

    def fill(folder: Path) -> None:
        from pipeline.model.resnet import write_resnet

        weights = hub.download(hub.HubFile(EXAMPLES[name], "main", "model.safetensors"), reporter)
        write_resnet(weights, folder / f"{name}.onnx")

    return cached_folder("examples", f"{name}-2", fill)[0] / f"{name}.onnx"
