"""Real releases of a chosen size."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from pipeline.build.steps import build
from pipeline.bundle.read import Bundle
from pipeline.config.platforms import resolve_platform
from pipeline.config.types import Model, Target
from pipeline.model.load import load_model
from pipeline.progress import Reporter

RESNET18 = Model("net", "example://resnet18", {"input": (1, 3, 224, 224)})


def bundle_of(model: Model, toolchain: str = "native", **platform: str) -> Bundle:
    """With no keys, for a plain CPU."""
    return build(Target("cpu", resolve_platform(**platform), (model,)), model, toolchain, Reporter()).bundle


def retrained(model: Model, folder: Path) -> Model:
    """The same model with another last layer."""
    network = onnx.load(load_model(model, Reporter()).file)
    last = [node for node in network.graph.node if node.op_type in ("Gemm", "MatMul")][-1]
    for weight in network.graph.initializer:
        if weight.name in last.input:
            weight.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weight)[::-1], weight.name))
    onnx.save(network, folder / "retrained.onnx")
    return Model(model.name, str(folder / "retrained.onnx"), model.inputs)


def dense_bundle(folder: Path, seed: int, *, layers: int = 2, width: int = 512) -> Bundle:
    """Dense layers of 4 * width**2 bytes each. Seeds share their kernels and nothing else."""
    random = np.random.default_rng(seed)
    nodes, weights = [], []
    for layer in range(layers):
        matrix = random.standard_normal((width, width), dtype=np.float32) * np.float32((2 / width) ** 0.5)
        weights.append(numpy_helper.from_array(matrix, f"w{layer}"))
        nodes.append(helper.make_node("MatMul", [f"x{layer}", f"w{layer}"], [f"y{layer}"]))
        nodes.append(helper.make_node("Relu", [f"y{layer}"], [f"x{layer + 1}"]))
    first, last = (helper.make_tensor_value_info(f"x{n}", TensorProto.FLOAT, [1, width]) for n in (0, layers))
    graph = helper.make_graph(nodes, "dense", [first], [last], weights)
    path = folder / f"dense-{seed}-{layers}-{width}.onnx"
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), path)
    return bundle_of(Model("net", str(path)))
