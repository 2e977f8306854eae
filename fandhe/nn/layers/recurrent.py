"""Recurrent layers. Their parameters have the names and layouts of PyTorch's."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.core.pytree import Tree
from fandhe.nn import operands
from fandhe.nn.layer import Layer, Part, Scope, check_sizes, uniform
from fandhe.nn.layers.basic import apply_dropout
from fandhe.nn.ops import rnn_cells
from fandhe.nn.ops.linear import linear
from fandhe.nn.ops.rnn_cells import Cell, State
from fandhe.transforms.control.loops import scan

__all__ = ["GRU", "LSTM", "RNN"]


@dataclass(frozen=True)
class _Recurrent(Layer):
    input_size: int
    hidden_size: int
    num_layers: int = 1
    _: KW_ONLY
    bias: bool = True
    batch_first: bool = True
    dropout: float = 0.0
    bidirectional: bool = False

    _CELL: ClassVar[Cell]

    def __post_init__(self) -> None:
        check_sizes(self, "input_size", "hidden_size", "num_layers")
        operands.check_probability(type(self).__name__, "dropout", self.dropout)
        self._cell()

    def _cell(self) -> Cell:
        return self._CELL

    def _directions(self) -> tuple[str, ...]:
        return ("", "_reverse") if self.bidirectional else ("",)

    def parts(self) -> Mapping[str, Part]:
        hidden, rows = self.hidden_size, self._cell().gates * self.hidden_size
        found = {}
        for depth in range(self.num_layers):
            width = hidden * len(self._directions()) if depth else self.input_size
            shapes = {"weight_ih": (rows, width), "weight_hh": (rows, hidden)}
            biases = {"bias_ih": (rows,), "bias_hh": (rows,)} if self.bias else {}
            for direction in self._directions():
                for name, shape in {**shapes, **biases}.items():
                    found[f"{name}_l{depth}{direction}"] = shape, uniform(hidden)
        return found

    def _run_direction(self, params: Tree, suffix: str, x: Array, start: State) -> tuple[State, Array]:
        def affine(x: Array, source: str) -> Array:
            weight = xp.matrix_transpose(params[f"weight_{source}{suffix}"])
            return linear(x, weight, params.get(f"bias_{source}{suffix}"))

        def step(state: State, from_input: Array) -> tuple[State, Array]:
            state = self._cell().step(from_input, affine(state[0], "hh"), state)
            return state, state[0]

        # The input projections of all steps are one matrix product, outside the loop.
        return scan(step, start, affine(x, "ih"), reverse=suffix.endswith("_reverse"))

    def forward(self, scope: Scope, x: ArrayLike, /, hx: Any = None) -> tuple[Array, Any]:
        name, count = type(self).__name__, self._cell().states
        given = [None] * count if hx is None else rnn_cells.state_pair(name, hx) if count == 2 else [hx]
        dtype, (x, *rest) = operands.promote_floats(name, x, *given, *scope.params.values())
        params = dict(zip(scope.params, rest[count:], strict=True))
        axes = "batch, time" if self.batch_first else "time, batch"
        operands.check_rank(name, x, 2, 3, f"[{axes}, features] or [time, features]")
        operands.check_shape(name, "the input", x, (*x.shape[:-1], self.input_size), params["weight_ih_l0"])
        time = x.ndim - 2 if self.batch_first else 0
        y = xp.swapaxes(x, 0, time)
        shape = (self.num_layers * len(self._directions()), *y.shape[1:-1], self.hidden_size)
        starts = [xp.zeros_like(x, shape=shape) if each is None else each for each in rest[:count]]
        for each in starts:
            operands.check_shape(name, "the state", each, shape, x)

        ends: list[State] = []
        for depth in range(self.num_layers):
            y, outputs = apply_dropout(scope, y, self.dropout) if depth else y, []
            for direction in self._directions():
                start = tuple(each[len(ends)] for each in starts)
                end, output = self._run_direction(params, f"_l{depth}{direction}", y, start)
                ends.append(end)
                outputs.append(output)
            y = xp.concat(outputs, axis=-1) if self.bidirectional else outputs[0]
        state = tuple(operands.cast_result(xp.stack(each), dtype) for each in zip(*ends, strict=True))
        return operands.cast_result(xp.swapaxes(y, 0, time), dtype), state if count == 2 else state[0]


@dataclass(frozen=True)
class RNN(_Recurrent):
    """An Elman network. `apply(params, x, hx=None)` returns `(outputs, last state)`.

    `x` is `[batch, time, input_size]`, and a state is `[layers * directions, batch, hidden_size]`. The batch
    axis may be missing from both.
    """

    nonlinearity: str = "tanh"

    def _cell(self) -> Cell:
        operands.check_choice("RNN", "nonlinearity", self.nonlinearity, rnn_cells.RNN_CELLS)
        return rnn_cells.RNN_CELLS[self.nonlinearity]


class LSTM(_Recurrent):
    """Long short-term memory. It is called as `RNN` is, with a pair `(h, c)` as its state."""

    _CELL = rnn_cells.LSTM_CELL


class GRU(_Recurrent):
    """Gated recurrent units. It is called as `RNN` is."""

    _CELL = rnn_cells.GRU_CELL
