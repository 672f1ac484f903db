"""Runs a simplified graph in ONNX Runtime, to learn its values' ranges and what rounding does to them."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper

from pipeline.graph.values import Array, Value, dtype, known, sizes
from pipeline.kernels.operators import MOVES, PRODUCTS
from pipeline.model.session import literal_options

_OPSET = 22  # The operators that remain mean the same from here on, and ONNX Runtime lags behind onnx.
_EXACT = {*MOVES, "Abs", "Cast", "Clip", "Max", "MaxPool", "Min", "Neg", "ReduceMax", "Relu", "TopK", "Where"}
_SUMS = ("AveragePool", "GlobalAveragePool", "ReduceMean", "ReduceSum")
_NUMBERS = ("jetship spread", "jetship splitter", "jetship gain")  # Inputs beside the model's own.
# A rounding error is drawn as that of an 11-bit significand, and scaled by one of these.
_SPLITTER = 2.0**13 + 1
_HALF_RESULT = 1.0
_HALF_SUM = 4.0  # On each input of a product whose partial sums are fp16.
_COARSE_SILU = 1.0  # On its sigmoid.
_TF32_SUM = 2**0.5  # On each input of a product, whose weights are rounded as well.
_SINGLE_RESULT = 4 * 2.0**-13  # Maths libraries are a few last bits apart.
_SINGLE_SUM = 16 * 2.0**-13  # On each input of a product: long sums, in any order, or Winograd's.


class ReplicaError(Exception):
    """ONNX Runtime cannot run the graph, as where it lacks an operator for some type."""


class Replica:
    """A copy of the graph that computes in fp32, and can imitate its own types' rounding."""

    def __init__(
        self, model: ir.Model, *, half_sums: bool = False, tf32: bool = False, coarse_silu: bool = False
    ) -> None:
        self._graph, self._half_sums, self._coarse_silu = model.graph.clone(), half_sums, coarse_silu
        self._single_sum = _TF32_SUM if tf32 else _SINGLE_SUM

    def exact(self, inputs: Sequence[Array]) -> list[Array]:
        return self._run(self._exact, inputs, {})

    def rounded(self, inputs: Sequence[Array], gain: float, seed: int) -> list[Array]:
        """With a seeded draw of rounding errors, `gain` times as large, on top of fp16's own rounding."""
        spread = np.float32(np.random.RandomState(seed).uniform(0.55, 0.95))
        numbers = zip(_NUMBERS, (spread, _SPLITTER, gain / spread), strict=True)
        return self._run(self._rounded, inputs, {name: np.array(n, "float32") for name, n in numbers})

    def ranges(self, samples: Sequence[Sequence[Array]]) -> dict[str, float]:
        """The largest magnitude of each float value, by its name."""
        nodes = self._nodes(rounds=False)
        values = [
            x
            for x in (*self._graph.inputs, *(y for node in self._graph for y in node.outputs))
            if _is_float(x)
        ]
        names = [str(value.name) for value in values]
        for name in names:
            nodes.append(helper.make_node("Abs", [name], [f"{name} size"]))
            nodes.append(helper.make_node("ReduceMax", [f"{name} size"], [f"{name} range"], keepdims=0))
        if not names or not samples:
            return {}
        session = self._session(nodes, [f"{name} range" for name in names], ())
        found = np.fmax.reduce(np.array([self._run(session, inputs, {}) for inputs in samples], float))
        return dict(zip(names, found.tolist(), strict=True))

    @cached_property
    def _exact(self) -> Any:
        return self._session(self._nodes(rounds=False), [str(x.name) for x in self._graph.outputs], ())

    @cached_property
    def _rounded(self) -> Any:
        return self._session(self._nodes(rounds=True), [str(x.name) for x in self._graph.outputs], _NUMBERS)

    @cached_property
    def _weights(self) -> dict[str, Array]:
        """Fed as inputs, so that a model of any size fits in a protobuf."""
        return {name: _as_single(known(value, name)) for name, value in self._graph.initializers.items()}

    def _nodes(self, *, rounds: bool) -> list[onnx.NodeProto]:
        nodes: list[onnx.NodeProto] = []
        for number, node in enumerate(self._graph):
            proto = ir.serde.serialize_node(node)
            proto.name = ""
            result = node.outputs[0]
            half = dtype(result) == np.float16
            if node.op_type == "Cast" and dtype(result).kind == "f":
                proto.attribute[0].i = onnx.TensorProto.FLOAT
            after: list[onnx.NodeProto] = []
            if rounds and _is_float(result):
                if node.op_type in PRODUCTS and (not half or self._half_sums):
                    size = _HALF_SUM if half else self._single_sum
                    nodes += _disturb(proto.input[0], f"term {number}", size, whole_numbers_stay=False)
                    proto.input[0] = f"term {number}"
                if node.op_type not in _EXACT or (half and node.op_type == "Cast"):
                    proto.output[0] = f"{result.name} unrounded"
                    ends = proto.output[0], str(result.name)
                    size = (
                        _COARSE_SILU
                        if self._coarse_silu and _is_quantized_silu(node)
                        else _result_error(node)
                    )
                    after = _round_half(*ends) if half else _disturb(*ends, size, whole_numbers_stay=True)
            nodes += [proto, *after]
        return nodes

    def _session(self, nodes: list[onnx.NodeProto], outputs: list[str], numbers: Sequence[str]) -> Any:
        import onnxruntime

        def declared(value: Value) -> onnx.ValueInfoProto:
            kind = helper.np_dtype_to_tensor_dtype(_as_single(np.empty(0, dtype(value))).dtype)
            return helper.make_tensor_value_info(str(value.name), kind, None)

        inputs = [*map(declared, (*self._graph.inputs, *self._graph.initializers.values()))]
        inputs += [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, []) for name in numbers]
        graph = helper.make_graph(
            nodes, "replica", inputs, list(map(helper.make_empty_tensor_value_info, outputs))
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=10)
        try:
            return onnxruntime.InferenceSession(
                model.SerializeToString(), literal_options(), providers=["CPUExecutionProvider"]
            )
        except Exception as error:  # ONNX Runtime's errors share no base class.
            raise ReplicaError(str(error)) from error

    def _run(self, session: Any, inputs: Sequence[Array], numbers: dict[str, Array]) -> list[Array]:
        given = {str(value.name): _as_single(x) for value, x in zip(self._graph.inputs, inputs, strict=True)}
        try:
            return [np.asarray(output) for output in session.run(None, given | self._weights | numbers)]
        except Exception as error:
            raise ReplicaError(str(error)) from error


def _disturb(source: str, result: str, size: float, *, whole_numbers_stay: bool) -> list[onnx.NodeProto]:
    """Adds the error of rounding `source * spread`, by Veltkamp's splitting.

    Equal values get equal errors, as on a device, so those of a flat picture do not average out.
    """
    nodes: list[onnx.NodeProto] = []

    def add(op_type: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(op_type, inputs, [f"{result} {len(nodes)}"], **attributes))
        return f"{result} {len(nodes) - 1}"

    spread, splitter, gain = _NUMBERS
    scaled = add("Mul", source, spread)
    large = add("Mul", scaled, splitter)
    error = add("Sub", add("Sub", large, add("Sub", large, scaled)), scaled)
    factor = add("Mul", gain, add("Constant", value_float=size))
    moved = add("Add", source, add("Mul", error, factor))
    if whole_numbers_stay:  # They are usually exact, and a mask's infinity is one.
        add("Where", add("Equal", add("Floor", source), source), source, moved)
    nodes[-1].output[0] = result
    return nodes


def _round_half(source: str, result: str) -> list[onnx.NodeProto]:
    return [
        *_disturb(source, f"{result} moved", _HALF_RESULT, whole_numbers_stay=True),
        helper.make_node("Cast", [f"{result} moved"], [f"{result} half"], to=onnx.TensorProto.FLOAT16),
        helper.make_node("Cast", [f"{result} half"], [result], to=onnx.TensorProto.FLOAT),
    ]


def _result_error(node: ir.Node) -> float:
    """The error of a long sum grows with the root of its length."""
    if node.op_type not in _SUMS or node.inputs[0] is None:
        return _SINGLE_RESULT
    terms = math.prod(map(abs, sizes(node.inputs[0]))) / max(math.prod(map(abs, sizes(node.outputs[0]))), 1)
    return _SINGLE_RESULT * max(1, math.sqrt(terms) / 2)


def _is_quantized_silu(node: ir.Node) -> bool:
    """Whether it is the sigmoid of a SiLU that is quantized, perhaps after a residual is added."""
    users = [user for user in node.successors() if user.op_type == "Mul" and node.inputs[0] in user.inputs]
    users += [add for user in users for add in user.successors() if add.op_type == "Add"]
    return node.op_type == "Sigmoid" and any(
        after.op_type == "QuantizeLinear" for user in users for after in user.successors()
    )


def _is_float(value: Value) -> bool:
    return dtype(value) in (np.float16, np.float32)


def _as_single(array: Array) -> Array:
    return array.astype("float32", copy=False) if array.dtype.kind == "f" else array
