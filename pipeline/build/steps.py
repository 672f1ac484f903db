"""From a model to a checked bundle, step by step. An unchanged build is one look in the cache."""

import importlib.metadata
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import msgspec

from pipeline.build.extras import Extras, gather_extras
from pipeline.build.formats import release_format
from pipeline.build.parts import (
    COMPILER_SOURCES,
    build_runtime,
    compile_graph,
    index_kept_sources,
    keep_cuda_sources,
)
from pipeline.build.tuned import coverage, passed_over, unused_records, usable_records
from pipeline.bundle.manifest import Manifest
from pipeline.bundle.read import Bundle, open_bundle
from pipeline.cache import cache_path, cached_folder, forget_unused
from pipeline.checks.kernels import speed_warnings
from pipeline.config.types import Model, Target
from pipeline.errors import BuildError, InputError
from pipeline.hardware import Platform
from pipeline.kernels.records import Record
from pipeline.model.source import fingerprint
from pipeline.progress import Reporter
from pipeline.tensors import describe_shapes
from pipeline.toolchain.base import Toolchain
from pipeline.toolchain.choose import choose_toolchain
from pipeline.toolchain.pins import digest
from pipeline.toolchain.sources import source_digest

_BUNDLE_FILE = "bundle.tar"
_NOTES_FILE = "notes.json"
_KEEP_DAYS = 14  # Each retraining leaves a bundle as large as the model.
_SOURCES = (
    *COMPILER_SOURCES,
    "accuracy",
    "build",
    "bundle",
    "checks",
    "config",
    "graph",
    "model",
    "quantize",
    "runtime",
    "smoke",
    "toolchain",
    "vision",
)
_LIBRARIES = ("onnx", "onnx-ir", "onnxruntime", "pillow")


@dataclass(frozen=True)
class Built:
    bundle: Bundle
    toolchain: str  # Its kind.
    compiled: bool  # Whether kernels were compiled in this run.


@dataclass(frozen=True)
class _Order:
    target: str
    model: Model
    platform: Platform
    records: dict[str, Record]


@dataclass(frozen=True)
class _Notes:
    """What a build has to say, kept so that an unchanged one says it too."""

    records_passed_over: tuple[str, ...]
    warnings: tuple[str, ...]
    remarks: tuple[str, ...]


def build(
    target: Target,
    model: Model,
    toolchain_kind: str | None,
    reporter: Reporter,
    records: Mapping[str, Record] | None = None,
) -> Built:
    """`records` stand in for those of the target's tuning.json."""
    toolchain = choose_toolchain(target.platform, toolchain_kind)
    reporter.info(f"Toolchain: {toolchain.kind} ({toolchain.description})")
    platform = toolchain.reachable(target.platform)
    order = _Order(
        target.name, model, platform, dict(usable_records(target, reporter) if records is None else records)
    )
    compiled = False

    def fill(folder: Path) -> None:
        nonlocal compiled
        compiled = _make_bundle(order, extras, toolchain, folder, reporter)

    try:
        extras = gather_extras(model, reporter)
        key = digest(_bundle_key(order, toolchain, reporter), extras.fingerprint())
        bundle, fresh = _cached_bundle(key, fill)
    except OSError as error:
        raise BuildError(
            "cache-unwritable",
            f"Could not write the build's files: {error}",
            f"Make room in {cache_path()} and the temporary folder, or set JETSHIP_CACHE to another folder.",
        ) from error
    if not fresh:
        reporter.info(f"{model.name} for {target.name} is unchanged: release {bundle.release}")
    notes = msgspec.json.decode(bundle.path.with_name(_NOTES_FILE).read_bytes(), type=_Notes)
    results = [size.compiled for size in bundle.manifest.sizes]
    for warning in dict.fromkeys(chain(notes.warnings, *map(speed_warnings, results))):
        reporter.warn(warning)
    for remark in notes.remarks:
        reporter.info(remark)
    if order.records:
        reporter.info(coverage(*results))
    if notes.records_passed_over:
        # With several models, each passes over the others' records.
        tell = reporter.warn if len(target.models) == 1 else reporter.info
        tell(passed_over(notes.records_passed_over, model.name, target.name))
    return Built(bundle, toolchain.kind, compiled)


def _cached_bundle(key: str, fill: Callable[[Path], None]) -> tuple[Bundle, bool]:
    folder, fresh = cached_folder("bundles", key, fill)
    forget_unused("bundles", folder, _KEEP_DAYS)
    index_kept_sources(folder)
    try:
        return open_bundle(folder / _BUNDLE_FILE), fresh
    except InputError:  # The disk itself has changed it.
        return open_bundle(cached_folder("bundles", key, fill, thorough=True)[0] / _BUNDLE_FILE), True


def _bundle_key(order: _Order, toolchain: Toolchain, reporter: Reporter) -> str:
    model = order.model
    settings = replace(
        model, path="", files=None, samples=("",) * bool(model.samples), calibration=()
    )  # Files count by content.
    makers = (toolchain.identity, source_digest(*_SOURCES), *map(importlib.metadata.version, _LIBRARIES))
    return digest(replace(order, model=settings), fingerprint(model, reporter), makers)


def _make_bundle(order: _Order, extras: Extras, toolchain: Toolchain, out: Path, reporter: Reporter) -> bool:
    """Whatever can refuse the model comes before the toolchain, which may take minutes."""
    # These bring in onnx, ONNX Runtime and NumPy, which an unchanged build does without.
    from pipeline.build import assemble
    from pipeline.bundle.write import write_bundle
    from pipeline.graph.prepare import prepare_sizes
    from pipeline.graph.sizes import convert_sizes, sample_sizes
    from pipeline.model.reference import tolerance_for
    from pipeline.model.sizes import load_sizes, naming_size, unsampled_sizes
    from pipeline.quantize.precision import in_precision
    from pipeline.smoke.expect import expect

    target_name, platform = order.target, order.platform
    model, cautions, remarks, sizes, converted = in_precision(order.model, platform, reporter)
    with reporter.step(f"Load {model.name}"):
        sizes = sizes or load_sizes(model, reporter)
        inputs = sample_sizes(sizes)
    with reporter.step("Prepare the graph"):
        converted = converted or convert_sizes(sizes, platform, inputs)
        loaded, head = converted[0].loaded, converted[0].head
        if head:
            extras.check_labels(model, head.classes or loaded.hints.named_classes)
        prepared = prepare_sizes(converted, platform, order.records)
    with reporter.step("Compute the references, and what rounding does"):
        smokes = []
        for size, graph, samples in zip(sizes, converted, inputs, strict=True):
            with naming_size(size.model):
                smokes.append(expect(graph.loaded, size.model, graph, platform, samples))
    with reporter.step(f"Set up the {toolchain.kind} toolchain"):
        toolchain.ensure(reporter)
    compiled = []
    for size, ready in zip(sizes, prepared, strict=True):
        where = f", at {describe_shapes(size.model.inputs)}" if model.sizes else ""
        with reporter.step(f"Compile for {target_name}{where}"), naming_size(size.model):
            compiled.append(compile_graph(ready.graph, ready.request, toolchain, reporter))
    with reporter.step("Build the runtime"):
        runtime = build_runtime(toolchain, reporter)
    with reporter.step("Bundle"), tempfile.TemporaryDirectory(dir=out) as scratch:
        folder = Path(scratch)
        made = list(map(assemble.Made, converted, prepared, smokes, compiled))
        assemble.write_runtime(folder, runtime, made)
        first, *others = assemble.write_sizes(folder, made)
        extras.write(folder, loaded.hints.metadata)
        manifest = Manifest(
            format=release_format(model),
            model=model.name,
            target=target_name,
            platform=platform,
            inputs=first.inputs,
            outputs=first.outputs,
            weights=first.weights,
            samples=first.samples,
            tolerance=tolerance_for(loaded, model),
            compiled=first.compiled,
            checkpoints=first.checkpoints,
            tolerances=smokes[0].tolerances,
            rules=first.rules,
            frames=model.frames,
            frame_stripes=first.frame_stripes,
            postprocess=head.kind if head else None,
            other_sizes=tuple(others),
        )
        assemble.write_manifest(folder, manifest)
        bundle = write_bundle(folder, out / _BUNDLE_FILE)
    with reporter.step(f"Check against {target_name}"):
        _check(bundle, reporter)
    used = {key: today for each in prepared for key, today in each.records_used.items()}
    warnings = chain(cautions, unsampled_sizes(model, sizes), *(smoke.warnings for smoke in smokes))
    notes = _Notes(
        unused_records(order.records, used, *(x.result for x in compiled)), tuple(warnings), remarks
    )
    (out / _NOTES_FILE).write_bytes(msgspec.json.encode(notes))
    keep_cuda_sources(compiled, out)
    return any(each.fresh for each in compiled)


def _check(bundle: Bundle, reporter: Reporter) -> None:
    from pipeline.checks.finding import enforce
    from pipeline.checks.inspect import inspect_bundle
    from pipeline.checks.target import check_target

    facts = inspect_bundle(bundle.manifest, bundle.read, bundle.files)
    enforce(check_target(facts, bundle.manifest.platform), reporter)
