"""Where the windows of a convolution or a reduction lie."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from fandhe.core.errors import ArgumentError
from fandhe.core.spec import Shape, Value
from fandhe.lax.shapes import dilated, padded
from fandhe.numpy.operands import as_integers, check_choice

Padding: TypeAlias = str | Sequence[Sequence[int]]


class Window(NamedTuple):
    """Windows along one axis. The input's elements are `base_dilation` apart, and the taps `dilation`."""

    length: int
    kernel: int
    stride: int = 1
    low: int = 0
    high: int = 0
    base_dilation: int = 1
    dilation: int = 1

    @property
    def span(self) -> int:
        return dilated(self.kernel, self.dilation)

    @property
    def padded_length(self) -> int:
        return self.low + dilated(self.length, self.base_dilation) + self.high

    @property
    def positions(self) -> int:
        return max((self.padded_length - self.span) // self.stride + 1, 0)


def per_axis(operation: str, name: str, given: Any, rank: int) -> Shape:
    found = (1,) * rank if given is None else as_integers(operation, given)
    if len(found) != rank or min(found, default=1) < 1:
        raise ArgumentError(f"{operation}: {name} must be {rank} positive integers, not {given!r}.")
    return found


def explicit_padding(operation: str, padding: Any, rank: int) -> list[Shape]:
    pairs = [as_integers(operation, each) for each in padding] if hasattr(padding, "__iter__") else None
    if pairs is None or list(map(len, pairs)) != [2] * rank:
        raise ArgumentError(
            f"{operation}: padding must be a string or {rank} (low, high) pairs, not {padding!r}."
        )
    return pairs


def with_padding(operation: str, axes: Sequence[Window], padding: Padding) -> list[Window]:
    """The windows with their padding. "SAME" puts an odd one at the end, and "SAME_LOWER" at the start."""
    if not isinstance(padding, str):
        pairs = explicit_padding(operation, padding, len(axes))
        return [w._replace(low=low, high=high) for w, (low, high) in zip(axes, pairs, strict=True)]
    check_choice(operation, "padding, if a string,", kind := padding.upper(), ("VALID", "SAME", "SAME_LOWER"))

    def same(w: Window) -> Window:
        total = max((w.length - 1) // w.stride * w.stride + w.span - w.length, 0)
        low = (total + (kind == "SAME_LOWER")) // 2
        return w._replace(low=low, high=total - low)

    return list(axes if kind == "VALID" else map(same, axes))


def padded_input(operation: str, x: Value, fill: Value, axes: Sequence[Window]) -> tuple[Value, list[Window]]:
    """`x` with the padding and the gaps of its last axes filled in, and the windows on that."""
    config = [(0, 0, 0)] * (x.ndim - len(axes)) + [(w.low, w.high, w.base_dilation - 1) for w in axes]
    plain = [Window(w.padded_length, w.kernel, w.stride, dilation=w.dilation) for w in axes]
    return padded(operation, x, fill, config), plain


def as_params(axes: Sequence[Window]) -> dict[str, Shape]:
    """The windows as parameters of the convolution and pooling primitives."""
    fields = {"size": "positions", "stride": "stride", "padding": "low", "dilation": "dilation"}
    return {name: tuple(getattr(w, field) for w in axes) for name, field in fields.items()}
