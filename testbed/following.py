"""Deploys again and again under a running application."""

import json
import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from pipeline.bundle.read import Bundle
from pipeline.config.types import Files, Model, Target
from pipeline.delivery.deploy import deploy_to
from pipeline.device.local import LocalTransport
from pipeline.progress import Reporter
from testbed.models import bundle_of


def gain_bundle(folder: Path, gain: int, **keys: str) -> Bundle:
    """y = gain * x, with the gain as its label. Gains share their kernels."""
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 256]) for name in "xy")
    weight = numpy_helper.from_array(gain * np.eye(256, dtype=np.float32), "w")
    graph = helper.make_graph([helper.make_node("MatMul", ["x", "w"], ["y"])], "gain", [x], [y], [weight])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    onnx.save(model, folder / "gain.onnx")
    (folder / "labels.txt").write_text(f"{gain}\n")
    files = Files(str(folder), ("labels.txt",))
    return bundle_of(Model("net", str(folder / "gain.onnx"), files=files), **keys)


def deploy_under_frames(folder: Path, frames: int, deploys: int) -> list[dict[str, int]]:
    """What testbed.follower says at its start, at each switch and at its end. Old releases are pruned."""
    bundles = [gain_bundle(folder, gain) for gain in (2, 3, 5)]
    target = Target("cpu", bundles[0].manifest.platform, (), root=str(folder / "device"), keep=1)

    def deploy(number: int) -> None:
        with closing(LocalTransport()) as transport:
            deploy_to(transport, bundles[number % len(bundles)], target, Reporter())

    deploy(0)
    command = [
        sys.executable,
        "-m",
        "testbed.follower",
        f"{target.root}/net/current",
        str(frames),
        str(deploys),
    ]
    said = []
    # malloc counts the freed blocks in its threads' caches as handed out.
    exact = {**os.environ, "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, cwd=Path(__file__).parents[1], env=exact
    ) as application:
        try:
            for line in application.stdout or ():
                said.append(json.loads(line))
                if len(said) <= deploys:
                    deploy(len(said))
            if application.wait():
                raise RuntimeError(f"the application ended with status {application.returncode}")
        finally:
            application.kill()
    return said
