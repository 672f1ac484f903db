"""What `precision: int8` comes to on a platform: a QDQ file, which the cache keeps, or fp16."""

import importlib.metadata
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import onnx_ir as ir

from pipeline.cache import cached_folder, forget_unused
from pipeline.config.types import Model
from pipeline.errors import InputError
from pipeline.graph.convert import Converted
from pipeline.graph.precision import quantized_node
from pipeline.graph.replica import ReplicaError
from pipeline.graph.simplify import simplify
from pipeline.graph.sizes import convert_sizes, sample_sizes
from pipeline.hardware import Platform
from pipeline.kernels.gpu.instructions import int8_core
from pipeline.model.load import LoadedModel
from pipeline.model.reference import is_quantized
from pipeline.model.samples import is_mask
from pipeline.model.sizes import AtSize, load_sizes, naming_size
from pipeline.model.source import calibration_files, file_hash, fingerprint, is_picture
from pipeline.progress import Reporter
from pipeline.smoke.cures import bears_fp16
from pipeline.toolchain.pins import digest
from pipeline.toolchain.sources import source_digest

FEWEST_INPUTS = 8
MOST_INPUTS = 512
_HELD_OUT_EVERY = 4
_MODEL_FILE, _WEIGHTS_FILE, _OUTCOME_FILE = "model.onnx", "model.data", "outcome.txt"
_SMALL_BYTES = 1024  # Shapes and the like stay in the graph, where inference can read them.
_KEEP_DAYS = 14
_SOURCES = ("accuracy", "graph/postprocess.py", "model", "quantize", "vision")
_LIBRARIES = ("onnx-ir", "onnxruntime", "pillow")
_GIVE_INPUTS = (
    "Give inputs like those that the model will meet, 100 or more if you can, as in "
    "`calibration: pictures/*.jpg`, or .npz files keyed by input name."
)


class InPrecision(NamedTuple):
    model: Model
    warnings: tuple[str, ...] = ()
    remarks: tuple[str, ...] = ()
    # As far as the choice has had to make these, a build need not.
    sizes: Sequence[AtSize] = ()
    converted: Sequence[Converted] = ()


def in_precision(model: Model, platform: Platform, reporter: Reporter) -> InPrecision:
    """The model as it is to be built, and what to tell the user of that."""
    if model.precision is None and platform.gpu and int8_core(platform.gpu) is None:
        return _fp16_if_it_holds(model, platform, reporter)
    if model.precision != "int8":
        return InPrecision(model)
    sizes = load_sizes(replace(model, samples=()), reporter)
    if quantized_node(sizes[0].loaded.read().graph):
        unused = f"{model.name} is quantized already, so `calibration` is not used."
        return InPrecision(model, (unused,) * bool(model.calibration))
    if platform.gpu and int8_core(platform.gpu) is None:
        warning = (
            f"{platform.gpu.arch} has no fast int8 instruction, so {model.name} runs in fp16 on this target. "
            "Set `precision: fp16` in the target to say so."
        )
        return InPrecision(replace(model, precision="fp16"), (warning,))
    folder = _quantized_folder(sizes, model, reporter)
    remark = f"{model.name}: {(folder / _OUTCOME_FILE).read_text('utf-8')}"
    weak = (
        f"Smoke tests {model.name} on seeded inputs, which its int8 ranges may round or clip away. "
        "Name a calibration file or two under `samples`, which ship with the release."
    )
    model = replace(model, quantized=str(folder / _MODEL_FILE))
    return InPrecision(model, () if model.samples else (weak,), (remark,))


def _fp16_if_it_holds(model: Model, platform: Platform, reporter: Reporter) -> InPrecision:
    """A quantized file's layers run in fp16, if it keeps its results so."""
    sizes = load_sizes(model, reporter)
    if not is_quantized(sizes[0].loaded):
        return InPrecision(model, sizes=sizes)
    halves = [replace(size, model=replace(size.model, precision="int8")) for size in sizes]
    with reporter.step(f"Try {model.name} in fp16"), suppress(ReplicaError):
        samples = sample_sizes(sizes)
        converted = convert_sizes(halves, platform, samples)
        pairs = zip(converted, samples, strict=True)
        if all(bears_fp16(each, list(map(each.loaded.for_network, inputs))) for each, inputs in pairs):
            return InPrecision(replace(model, precision="int8"), sizes=halves, converted=converted)
    return InPrecision(model, sizes=sizes)


def _quantized_folder(sizes: Sequence[AtSize], model: Model, reporter: Reporter) -> Path:
    """One serves every target."""
    calibration, held_out = _split(sizes[0].loaded, model)

    def fill(folder: Path) -> None:
        from pipeline.quantize.search import Search  # Other builds do without the quantization tools.

        for size in sizes:  # What cannot be compiled is refused before the long work.
            with naming_size(size.model):
                simplify(size.loaded.read(), size.loaded.inputs)
        with reporter.step(f"Quantize {model.name}"), tempfile.TemporaryDirectory(dir=folder) as scratch:
            result, outcome = Search(sizes, model, Path(scratch), reporter).run(calibration, held_out)
            ir.save(
                result, folder / _MODEL_FILE, external_data=_WEIGHTS_FILE, size_threshold_bytes=_SMALL_BYTES
            )
        (folder / _OUTCOME_FILE).write_text(outcome, "utf-8")

    unread = replace(model, samples=(), files=None, rtol=None, atol=None, output_tolerances={})
    settings = replace(unread, name="", path="", calibration=(), check_layers=False)
    makers = (source_digest(*_SOURCES), *map(importlib.metadata.version, _LIBRARIES))
    folder, _ = cached_folder("quantized", digest(settings, fingerprint(unread, reporter), makers), fill)
    forget_unused("quantized", folder, _KEEP_DAYS)
    return folder


def _split(loaded: LoadedModel, model: Model) -> tuple[list[Path], list[Path]]:
    """The files to calibrate on, and those to check on. Copies count once, or one could be among both."""
    if not model.calibration:
        message = f"`precision: int8` needs real inputs to find the ranges of {model.name}, and it has none."
        raise InputError("no-calibration", message, _GIVE_INPUTS)
    files = list({file_hash(file): file for file in calibration_files(model)}.values())
    if len(files) < FEWEST_INPUTS:
        message = (
            f"`calibration` of {model.name} has too few different inputs: {len(files)}. It takes at least "
            f"{FEWEST_INPUTS}, since some are kept out to check the result."
        )
        raise InputError("no-calibration", message, _GIVE_INPUTS)
    if loaded.intake and any(map(is_picture, files)):
        for position, spec in enumerate(loaded.inputs):
            if position != loaded.intake.picture.position and not is_mask(spec):
                raise InputError(
                    "no-calibration",
                    f"Pictures leave the input {spec.name!r} of {model.name} to be filled with noise.",
                    "Calibrate on .npz files that hold every input.",
                )
    count = min(len(files), MOST_INPUTS)
    files = [files[step * len(files) // count] for step in range(count)]
    held_out = files[_HELD_OUT_EVERY - 1 :: _HELD_OUT_EVERY]
    return [file for file in files if file not in held_out], held_out
