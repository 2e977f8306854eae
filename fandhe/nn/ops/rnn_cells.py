"""One step of a recurrent network. Weights are laid out as PyTorch's: `[gates * hidden, in]`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError
from fandhe.nn import operands
from fandhe.nn.ops.activations import relu, sigmoid, tanh
from fandhe.nn.ops.linear import linear

__all__ = ["gru_cell", "lstm_cell", "rnn_cell"]

State = tuple[Array, ...]


class Cell(NamedTuple):
    """A kind of cell. `step(projected input, projected hidden state, state)` returns the next state."""

    gates: int
    states: int
    step: Callable[[Array, Array, State], State]


def _split(x: Array, count: int) -> list[Array]:
    width = x.shape[-1] // count
    return [x[..., i * width : (i + 1) * width] for i in range(count)]


def _lstm_step(from_input: Array, from_hidden: Array, state: State) -> State:
    input_gate, forget_gate, candidate, output_gate = _split(from_input + from_hidden, 4)
    cell = sigmoid(forget_gate) * state[1] + sigmoid(input_gate) * tanh(candidate)
    return sigmoid(output_gate) * tanh(cell), cell


def _gru_step(from_input: Array, from_hidden: Array, state: State) -> State:
    x_reset, x_update, x_new = _split(from_input, 3)
    h_reset, h_update, h_new = _split(from_hidden, 3)
    candidate = tanh(x_new + sigmoid(x_reset + h_reset) * h_new)
    return (candidate + sigmoid(x_update + h_update) * (state[0] - candidate),)


LSTM_CELL, GRU_CELL = Cell(4, 2, _lstm_step), Cell(3, 1, _gru_step)
RNN_CELLS = {
    "tanh": Cell(1, 1, lambda a, b, state: (tanh(a + b),)),
    "relu": Cell(1, 1, lambda a, b, state: (relu(a + b),)),
}


def _apply_cell(
    name: str, cell: Cell, input: ArrayLike, state: Sequence[ArrayLike], *weights: ArrayLike
) -> State:
    dtype, arrays = operands.promote_floats(name, input, *state, *weights, required=3 + cell.states)
    x, *old, w_ih, w_hh, b_ih, b_hh = arrays
    for each in (x, old[0]):
        operands.check_rank(name, each, 1, None, "[..., features]")
    hidden = old[0].shape[-1]
    for each in old:
        operands.check_shape(name, "the state", each, (*x.shape[:-1], hidden), x)
    for label, source, weight, bias in (("ih", x, w_ih, b_ih), ("hh", old[0], w_hh, b_hh)):
        operands.check_shape(name, f"w_{label}", weight, (cell.gates * hidden, source.shape[-1]), source)
        operands.check_shape(name, f"b_{label}", bias, (cell.gates * hidden,), weight)
    new = cell.step(linear(x, w_ih.T, b_ih), linear(old[0], w_hh.T, b_hh), tuple(old))
    return tuple(operands.cast_result(each, dtype) for each in new)


def rnn_cell(
    input: ArrayLike,
    hx: ArrayLike,
    w_ih: ArrayLike,
    w_hh: ArrayLike,
    b_ih: ArrayLike = None,
    b_hh: ArrayLike = None,
    nonlinearity: str = "tanh",
) -> Array:
    """The next hidden state of an Elman network, through "tanh" or "relu"."""
    operands.check_choice("rnn_cell", "nonlinearity", nonlinearity, RNN_CELLS)
    return _apply_cell("rnn_cell", RNN_CELLS[nonlinearity], input, [hx], w_ih, w_hh, b_ih, b_hh)[0]


def state_pair(operation: str, hx: object) -> Sequence[ArrayLike]:
    if not isinstance(hx, (tuple, list)) or len(hx) != 2:
        raise ArgumentError(f"{operation}: the state must be a pair (h, c), not {type(hx).__name__}.")
    return hx


def lstm_cell(
    input: ArrayLike,
    hx: Sequence[ArrayLike],
    w_ih: ArrayLike,
    w_hh: ArrayLike,
    b_ih: ArrayLike = None,
    b_hh: ArrayLike = None,
) -> State:
    """The next `(h, c)` of an LSTM. The gates come in the order input, forget, cell, output."""
    return _apply_cell("lstm_cell", LSTM_CELL, input, state_pair("lstm_cell", hx), w_ih, w_hh, b_ih, b_hh)


def gru_cell(
    input: ArrayLike,
    hx: ArrayLike,
    w_ih: ArrayLike,
    w_hh: ArrayLike,
    b_ih: ArrayLike = None,
    b_hh: ArrayLike = None,
) -> Array:
    """The next hidden state of a GRU. The gates come in the order reset, update, new."""
    return _apply_cell("gru_cell", GRU_CELL, input, [hx], w_ih, w_hh, b_ih, b_hh)[0]
