"""Trials of `serve`, images and registries: `python -m benchmarks.serving TRIAL`."""

import argparse
import gzip
import json
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from pipeline import api
from pipeline.progress import Reporter
from pipeline.runtime.recipe import compiler_command, server_units
from pipeline.sim.programs import layer
from testbed.following import gain_bundle
from testbed.models import RESNET18, retrained
from testbed.registry import running_registry
from testbed.serving import INFER, deploy_under_clients, gain_request, send_malformed, serving

_WARM_UP = 3  # Deploys.


def deploys(folder: Path, arguments: argparse.Namespace) -> bool:
    keys = {key: value for key in ("toolchain", "arch", "cuda") if (value := getattr(arguments, key))}
    mtriple = f"{os.uname().machine}-linux-gnu"
    storm = deploy_under_clients(folder, clients=64, deploys=20, mtriple=mtriple, **keys)
    answers = storm.answers
    print(f"{answers.total():,} requests: {answers['failed']} failed, {answers['wrong']} wrong")
    print("resident MB after each deploy:", *(f"{size / 1e6:.1f}" for size in storm.resident_bytes))
    growth = storm.resident_bytes[-1] - storm.resident_bytes[_WARM_UP]
    return not (answers["failed"] or answers["wrong"]) and growth < 2**20


def malformed(folder: Path, arguments: argparse.Namespace) -> bool:
    """With this machine's g++, and with tvm-ffi's JSON parser compiled in, so that it is watched too."""
    import tvm_ffi

    release = gain_bundle(folder, 2).unpack(folder / "release")
    ffi = Path(tvm_ffi.__file__).parent
    includes = [ffi / "include", layer("http", Reporter()) / "include"]
    command = [
        word
        for word in compiler_command(["g++"], includes, folder)
        if word not in ("-s", "-static-libstdc++")
    ]
    command += ["-O0", "-w", "-g1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-pthread"]
    parser = folder / "parser.cc"  # The library has registered its names already.
    parser.write_text((ffi / "src/ffi/extra/json_parser.cc").read_text().replace('"ffi.json.', '"watched.'))
    command += map(str, [*server_units(folder), parser, "-o", release / "serve"])
    subprocess.run(
        [*command, f"-L{release}/lib", "-ljetship", "-ltvm_ffi", "-Wl,-rpath,$ORIGIN/lib"], check=True
    )
    with serving(release / "serve", "--threads", "1") as server:
        try:
            print(dict(send_malformed(server, range(arguments.requests))))
            status = server.ask(INFER, *gain_request(1))[0]
            server.process.terminate()
            return (status, server.process.wait()) == (200, 0)
        finally:
            print(server.log.read_text())


def _project(folder: Path, model: dict[str, object], target: dict[str, str]) -> Path:
    file = folder / "targets.yaml"
    file.write_text(json.dumps({"models": {"net": model}, "targets": {"test": target}}))
    return file


def size(folder: Path, arguments: argparse.Namespace) -> bool:
    """Of the Nano's image of --model in fp16."""
    model: dict[str, object] = {"path": str(arguments.model.absolute()), "precision": "fp16"}
    file = _project(folder, model, {"board": "jetson-nano", "jetpack": "4.6"})
    (result,) = api.package(file=file, all=True, toolchain="native", out=folder)
    if not result.file or not result.size:
        raise SystemExit(result.error)
    with tarfile.open(result.file) as archive:
        blobs = [stream.read() for member in archive if (stream := archive.extractfile(member))]
    unpacked = sum(len(gzip.decompress(blob)) for blob in blobs if blob.startswith(b"\x1f\x8b"))
    print(f"{result.size / 1e6:.1f} MB, and {unpacked / 1e6:.1f} MB unpacked")
    subprocess.run(["skopeo", "copy", "-q", f"oci-archive:{result.file}", f"dir:{folder}/copy"], check=True)
    return unpacked < 60e6


def retrain(folder: Path, arguments: argparse.Namespace) -> bool:
    """Publishes ResNet-18 for this CPU, and again with another last layer."""
    sent = []
    with running_registry(folder / "registry") as registry:
        for model in (RESNET18, retrained(RESNET18, folder)):
            file = _project(
                folder, {"path": model.path, "inputs": model.inputs}, {"mtriple": "x86_64-linux-gnu"}
            )
            before = registry.stored_bytes()
            (result,) = api.publish(
                file=file, all=True, toolchain="native", to=f"oci://{registry.address}/models"
            )
            if result.error:
                raise SystemExit(result.error)
            sent.append(registry.stored_bytes() - before)
            print(f"sent {result.bytes_sent / 1e6:.2f} MB; the registry grew by {sent[-1] / 1e6:.2f} MB")
    print(f"{sent[1] / sent[0]:.1%} of the first")
    return sent[1] < 0.1 * sent[0]


def main() -> int:
    trials = {trial.__name__: trial for trial in (deploys, malformed, size, retrain)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trial", choices=trials)
    parser.add_argument("--requests", type=int, default=10_000, help="for malformed")
    parser.add_argument("--model", type=Path, help="an ONNX file, for size")
    parser.add_argument("--arch", help="of this machine's GPU, for deploys; default: its CPU")
    parser.add_argument("--cuda", help="that its driver reports, for deploys")
    parser.add_argument("--toolchain", default="native", help="for deploys")
    arguments = parser.parse_args()
    if arguments.trial == "size" and not arguments.model:
        parser.error("size needs --model")
    with tempfile.TemporaryDirectory() as scratch:
        return int(not trials[arguments.trial](Path(scratch), arguments))


if __name__ == "__main__":
    sys.exit(main())
