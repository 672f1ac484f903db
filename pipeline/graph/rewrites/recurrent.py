"""RNN, GRU and LSTM, unrolled over time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from pipeline.graph.builder import Builder, Rewrite
from pipeline.graph.rewrites.control import check_turns, stack
from pipeline.graph.values import UnsupportedError, Value, shape


@dataclass(frozen=True)
class Cell:
    """One direction's weights, and its activations."""

    g: Builder
    weights: Value  # [hidden, gates * hidden]
    bias: Value
    peepholes: list[Value]
    activations: list[Callable[[Value], Value]]
    linear_before_reset: int

    def gates(self, x: Value) -> list[Value]:
        count = shape(self.weights)[1] // shape(self.weights)[0]
        return self.g.apply("Split", [x], {"axis": -1}, [True] * count)

    def fed_back(self, hidden: Value) -> Value:
        return self.g.Add(self.g.MatMul(hidden, self.weights), self.bias)


def _rnn(cell: Cell, x: Value, state: list[Value]) -> list[Value]:
    return [cell.activations[0](cell.g.Add(x, cell.fed_back(state[0])))]


def _gru(cell: Cell, x: Value, state: list[Value]) -> list[Value]:
    g, (gate, squash), (hidden,) = cell.g, cell.activations, state
    given, back = cell.gates(x), cell.gates(cell.fed_back(hidden))
    update, reset = (gate(g.Add(given[index], back[index])) for index in (0, 1))
    past = (
        g.Mul(reset, back[2])
        if cell.linear_before_reset
        else cell.gates(cell.fed_back(g.Mul(reset, hidden)))[2]
    )
    return [g.Add(g.Mul(g.Sub(1, update), squash(g.Add(given[2], past))), g.Mul(update, hidden))]


def _lstm(cell: Cell, x: Value, state: list[Value]) -> list[Value]:
    g, (gate, squash, emit), (hidden, memory) = cell.g, cell.activations, state
    sums = cell.gates(g.Add(x, cell.fed_back(hidden)))

    def opened(index: int, seen: Value) -> Value:
        return gate(g.Add(sums[index], g.Mul(cell.peepholes[index], seen)) if cell.peepholes else sums[index])

    memory = g.Add(g.Mul(opened(2, memory), memory), g.Mul(opened(0, memory), squash(sums[3])))
    return [g.Mul(opened(1, memory), emit(memory)), memory]


def unroll(
    step: Callable[[Cell, Value, list[Value]], list[Value]],
    usual_activations: list[str],
    g: Builder,
    x: Value,
    w: Value,
    r: Value,
    *optional: Value | None,
    hidden_size: int = 0,
    direction: str = "forward",
    layout: int = 0,
    activations: Sequence[str] = (),
    linear_before_reset: int = 0,
) -> list[Value]:
    bias, lengths, first_hidden, first_memory, peepholes = (*optional, *[None] * 5)[:5]
    if odd := set(activations) - {"Relu", "Sigmoid", "Tanh"}:
        raise UnsupportedError(f"its activation {min(odd)} is not supported")

    def swapped(value: Value) -> Value:
        return g.Transpose(value, perm=[1, 0, 2]) if layout else value

    x = swapped(x)
    (turns, batch, _), (directions, rows, size) = shape(x), shape(r)
    check_turns(turns)
    zeros = g.constant(np.zeros([directions, batch, size]), x)
    starts = [
        swapped(each) if each else zeros for each in (first_hidden, first_memory)[: 1 + (step is _lstm)]
    ]
    biases = g.Reshape(bias or g.constant(np.zeros(directions * 2 * rows), x), [directions, 2, rows])
    names = list(activations) or usual_activations * directions
    outputs, ends = [], []
    for side in map(np.int64, range(directions)):
        own_bias, back_bias = (g.Gather(g.Gather(biases, side), np.int64(part)) for part in (0, 1))
        peeps = g.apply("Split", [g.Gather(peepholes, side)], {}, [True] * 3) if peepholes else []
        functions = [
            getattr(g, name) for name in names[side * len(usual_activations) :][: len(usual_activations)]
        ]
        cell = Cell(g, g.Transpose(g.Gather(r, side)), back_bias, peeps, functions, linear_before_reset)
        projected = g.Add(g.MatMul(x, g.Transpose(g.Gather(w, side))), own_bias)
        state, seen = [g.Gather(start, side) for start in starts], {}
        for turn in range(turns)[:: -1 if side or direction == "reverse" else 1]:
            after = step(cell, g.Gather(projected, np.int64(turn)), state)
            live = lengths and g.Reshape(g.Greater(lengths, turn), [batch, 1])
            seen[turn] = g.Where(live, after[0], 0) if live else after[0]
            state = (
                [g.Where(live, new, old) for new, old in zip(after, state, strict=True)] if live else after
            )
        outputs.append(stack(g, [seen[turn] for turn in range(turns)]))
        ends.append(state)
    result = g.Transpose(stack(g, outputs, 1), perm=[2, 0, 1, 3] if layout else [0, 1, 2, 3])
    return [result, *(swapped(stack(g, parts)) for parts in zip(*ends, strict=True))]


REWRITES: dict[str, Rewrite] = {
    "GRU": partial(unroll, _gru, ["Sigmoid", "Tanh"]),
    "LSTM": partial(unroll, _lstm, ["Sigmoid", "Tanh", "Tanh"]),
    "RNN": partial(unroll, _rnn, ["Tanh"]),
}
