"""One entry of `models`."""

import glob
import math
import re
from collections.abc import Set
from dataclasses import replace

from pipeline.config.field import Field
from pipeline.config.files import read_files
from pipeline.config.problem import suggest
from pipeline.config.sizes import read_sizes
from pipeline.config.target_strings import Warn
from pipeline.config.types import MEASURES, Model, Precision, Written
from pipeline.config.vision import one_of, read_frames, read_postprocess, read_preprocess, read_share

MODEL_KEYS = (
    "path",
    "inputs",
    "sizes",
    "outputs",
    "samples",
    "precision",
    "fp32_nodes",
    "calibration",
    "min_agreement",
    "agreement_by",
    "tolerance",
    "frames",
    "preprocess",
    "postprocess",
    "files",
)
SCHEMES = ("hf://", "example://")
PRECISIONS: dict[str, Precision] = {
    **dict.fromkeys(("fp32", "f32", "float32", "float", "single", "32"), "fp32"),
    "tf32": "tf32",
    **dict.fromkeys(("fp16", "f16", "float16", "half", "16"), "fp16"),
    **dict.fromkeys(("int8", "i8", "8"), "int8"),
}


def read_model(name: str, field: Field) -> Model:
    only_path = isinstance(field.node.value, str) and not field.node.is_null
    keys = {"path": field} if only_path else field.keys(MODEL_KEYS, "path: model.onnx")
    if "path" not in keys:
        raise field.error("This model has no path.", "Add `path: FILE.onnx`, indented under its name.")
    sizes = read_sizes(keys)
    shared, by_output = _tolerances(keys["tolerance"]) if "tolerance" in keys else ((None, None), {})
    if "agreement_by" in keys and "postprocess" in keys:
        raise keys["agreement_by"].error("`postprocess` says how agreement is measured.", "Remove this.")
    return Model(
        name=name,
        path=_path(keys["path"]),
        inputs=sizes[0],
        sizes=tuple(sizes) if len(sizes) > 1 else (),
        samples=tuple(map(_pattern, keys["samples"].items())) if "samples" in keys else (),
        outputs=tuple(item.text() for item in keys["outputs"].items()) if "outputs" in keys else (),
        precision=read_precision(keys["precision"]) if "precision" in keys else None,
        files=read_files(keys["files"]) if "files" in keys else None,
        rtol=shared[0],
        atol=shared[1],
        output_tolerances=by_output,
        fp32_nodes=tuple(item.text() for item in keys["fp32_nodes"].items()) if "fp32_nodes" in keys else (),
        calibration=tuple(map(_pattern, keys["calibration"].items())) if "calibration" in keys else (),
        min_agreement=read_share(keys["min_agreement"]) if "min_agreement" in keys else None,
        agreement_by=one_of(MEASURES, keys["agreement_by"]) if "agreement_by" in keys else None,
        frames=read_frames(keys["frames"]) if "frames" in keys else None,
        preprocess=read_preprocess(keys["preprocess"]) if "preprocess" in keys else None,
        postprocess=read_postprocess(keys["postprocess"]) if "postprocess" in keys else None,
    )


def check_precision_keys(field: Field, precisions: Set[Precision | None], warn: Warn) -> None:
    """`precisions` are the model's own, and those that targets give it."""
    keys = field.keys(MODEL_KEYS, "path: model.onnx") if isinstance(field.node.value, dict) else {}
    if "fp32_nodes" in keys and precisions.isdisjoint(("fp16", "int8")):
        raise keys["fp32_nodes"].error(
            "This only applies under `precision: fp16` or `int8`.", "Add that, or remove this."
        )
    if "calibration" in keys and "int8" not in precisions:
        warn(f"{keys['calibration'].place}: This is not used without `precision: int8`.")


def _path(field: Field) -> str:
    url = re.fullmatch(r"([A-Za-z][A-Za-z0-9]*://)(.*)", field.text())
    if url is None:
        return str(field.file_path())
    if url[1].lower() not in SCHEMES:
        cure = "Download the file and give its path, or write hf://OWNER/REPO/FILE.onnx."
        raise field.error(f"jetship does not fetch {url[1]} addresses.", cure)
    return url[1].lower() + url[2]


def _pattern(field: Field) -> str:
    """An absolute glob, in which only what the user typed is special."""
    folder, path = field.file.absolute().parent, field.file_path()
    if path.is_relative_to(folder):
        return f"{glob.escape(str(folder))}/{path.relative_to(folder)}"
    return str(path)


def read_precision(field: Field) -> Precision:
    text = re.sub(r"[-_ ]", "", field.text().lower())
    if text not in PRECISIONS:
        cure = suggest(text, ("fp32", "tf32", "fp16", "int8"))
        raise field.error(f"{field.text()!r} is not a precision that jetship converts to.", cure)
    return PRECISIONS[text]


def _tolerances(field: Field) -> tuple[Written, dict[str, Written]]:
    """That of every output, and those of single ones, which have keys of their own."""
    entries = field.entries("rtol: 1e-3")
    own = {name: entry for name, entry in entries.items() if isinstance(entry.node.value, dict)}
    rest = {name: entry.node for name, entry in entries.items() if name not in own}
    shared = replace(field, node=replace(field.node, value=rest))
    return _written(shared), {name: _written(entry) for name, entry in own.items()}


def _written(field: Field) -> Written:
    keys = field.keys(("rtol", "atol"), "rtol: 1e-3")
    rtol, atol = (_tolerance(keys[name]) if name in keys else None for name in ("rtol", "atol"))
    return rtol, atol


def _tolerance(field: Field) -> float:
    try:
        number = float(field.text())
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise field.error(f"{field.text()!r} is not a number of 0 or more.", "Write it as 0.001 or 1e-3.")
    return number
