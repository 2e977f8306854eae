"""Sliding-window geometry for convolution, pooling and `unfold`, in any number of spatial axes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from fandhe.core.array import Array
from fandhe.core.errors import ShapeError
from fandhe.core.spec import Shape
from fandhe.nn.operands import Sizes, check_rank, per_axis
from fandhe.numpy.ufuncs import named
from fandhe.transforms.boundary import Function


class Window(NamedTuple):
    """A sliding window along one axis."""

    kernel: int
    stride: int
    padding: int
    dilation: int

    @property
    def span(self) -> int:
        return self.dilation * (self.kernel - 1) + 1

    def covered(self, count: int) -> int:
        """The length of the shortest input that has `count` windows."""
        return (count - 1) * self.stride - 2 * self.padding + self.span


def windows(
    operation: str, rank: int, kernel_size: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes
) -> list[Window]:
    """A checked window for each axis."""
    kernels = per_axis(operation, "kernel_size", kernel_size, rank)
    strides = per_axis(operation, "stride", stride, rank)
    paddings = per_axis(operation, "padding", padding, rank, least=0)
    return list(map(Window, kernels, strides, paddings, per_axis(operation, "dilation", dilation, rank)))


def as_params(axes: list[Window], *names: str) -> dict[str, Shape]:
    """The windows as keyword parameters of a primitive."""
    return {name: tuple(getattr(w, name) for w in axes) for name in (*names, "stride", "padding", "dilation")}


def output_shape(operation: str, shape: Shape, axes: list[Window], ceil_mode: bool = False) -> Shape:
    """How many windows fit along each axis. With `ceil_mode` the last may overhang."""
    counts = []
    for length, w in zip(shape, axes, strict=True):
        count = (length + 2 * w.padding - w.span + (w.stride - 1) * ceil_mode) // w.stride + 1
        counts.append(count - (ceil_mode and (count - 1) * w.stride >= length + w.padding))
    if min(counts) < 1:
        raise ShapeError(
            f"{operation}: a window spanning {tuple(w.span for w in axes)} does not fit in an input of size "
            f"{shape} with padding {tuple(w.padding for w in axes)}. Pad more, or use a smaller kernel."
        )
    return tuple(counts)


def split_shape(operation: str, x: Array, rank: int) -> tuple[Shape, Shape]:
    """The batch and channel axes of `x`, and the spatial ones. The batch axis may be missing."""
    spatial = ", ".join(["length"] if rank == 1 else ["depth", "height", "width"][-rank:])
    check_rank(operation, x, rank + 1, rank + 2, f"[batch, channels, {spatial}] or [channels, {spatial}]")
    return x.shape[:-rank], x.shape[-rank:]


def for_ranks(make: Callable[[str, int], Function], stem: str, most: int) -> Iterator[Function]:
    """The public functions that `make(name, rank)` gives: `conv1d` and `conv2d` for "conv" and 2."""
    for rank in range(1, most + 1):
        function = make(name := f"{stem}{rank}d", rank)
        yield named(function, name, function.__doc__, "fandhe.nn")
