"""Convolution and its two gradients, for any number of spatial axes, channels first.

With the input `x` as `[n, g*c, *spatial]`, the weight `w` as `[g*o, c, *kernel]` and the output `y` as
`[n, g*o, *positions]`, all three are derivatives of one trilinear form:

    the sum of y[n, g, o, p] * w[g, o, c, k] * x[n, g, c, p*stride + k*dilation - padding]

Terms that fall outside `x` are left out. Each primitive takes two of the arrays, in the order x, w, y, and
gives the derivative in the third, whose spatial shape is `size`. So the family is closed under
differentiation. `padding` is what comes before the input; what comes after follows from the sizes.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from fandhe.core.dtypes import FLOAT32, FLOAT64
from fandhe.core.lowering import Lowering, NativeCall, PythonCall
from fandhe.core.primitive import Flags
from fandhe.core.spec import Shape, Spec, Value
from fandhe.primitives import layout
from fandhe.primitives.contraction import Product, matmul_p
from fandhe.primitives.elementwise import conj, plus
from fandhe.primitives.spatial import im2col
from fandhe.primitives.spatial.pooling import native_windows

# The two leading axes of each array, as the indices that each is a product of.
_AXES = {"x": ("n", "gc"), "w": ("go", "c"), "y": ("n", "go")}

# How many elements of unfolded input the NumPy reference holds at once, unless one example needs more.
_BLOCK = 1 << 22


def _taps(
    x: Shape, w: Shape, y: Shape, stride: Shape, padding: Shape, dilation: Shape
) -> Iterator[tuple[tuple[Any, ...], tuple[Any, ...]]]:
    """Each kernel position's part of `[channel, *kernel, n, *positions]`, and of the input."""
    per_axis = []
    for length, taps, count, step, before, gap in zip(x, w, y, stride, padding, dilation, strict=True):
        spans = []
        for k in range(taps):
            start = k * gap - before
            low, high = max(0, -(start // step)), min(count, -((start - length) // step))
            if low < high:
                spans.append((k, slice(low, high), slice(start + low * step, start + high * step, step)))
        per_axis.append(spans)
    for combination in itertools.product(*per_axis):
        kernel, positions, sources = zip(*combination, strict=True)
        yield (slice(None), *kernel, slice(None), *positions), (..., *sources)


class Convolution(Product):
    """The member of the family that gives the array called `gives`. `zero_wins` is as in `Matmul`."""

    def __init__(self, name: str, gives: str, by_im2col: Callable[..., Value]) -> None:
        super().__init__(name)
        self.gives, self._by_im2col = gives, by_im2col
        self.takes = "xwy".replace(gives, "")

    def _sizes(self, operands: Sequence[Value], groups: int) -> dict[str, int]:
        sizes = {"g": groups}
        for role, operand in zip(self.takes, operands, strict=True):
            for letters, size in zip(_AXES[role], operand.shape, strict=False):
                sizes[letters[-1]] = size // groups if len(letters) == 2 else size
        return sizes

    def infer(self, a: Spec, b: Spec, *, size: Shape, groups: int, **params: Any) -> Spec:
        return Spec(_leading(self.gives, self._sizes((a, b), groups)) + size, a.dtype)

    def evaluate(
        self, a: Value, b: Value, *, size: Shape, groups: int, zero_wins: bool, **geometry: Shape
    ) -> Value:
        out = np.zeros(self.infer(a, b, size=size, groups=groups).shape, a.dtype)
        if not (a.size and b.size and out.size):
            return out
        arrays = {self.takes[0]: a, self.takes[1]: b, self.gives: out}
        x, w, y = (arrays[role] for role in "xwy")
        taps = list(_taps(x.shape[2:], w.shape[2:], y.shape[2:], **geometry))
        depth, positions = math.prod(w.shape[1:]), math.prod(y.shape[2:])
        filters = w.reshape(groups, -1, depth)
        count = max(1, _BLOCK // (groups * depth * positions))
        for start in range(0, len(x), count):
            xs, ys = (each[start : start + count].swapaxes(0, 1) for each in (x, y))
            unfolded = (len(xs), *w.shape[2:], *ys.shape[1:])
            if self.gives == "x":
                rows = ys.reshape(groups, len(ys) // groups, -1)
                columns = matmul_p.kernel(filters.mT, rows, zero_wins=zero_wins).reshape(unfolded)
                for place, source in taps:
                    xs[source] += columns[place]
                continue
            columns = np.zeros(unfolded, a.dtype)
            for place, source in taps:
                columns[place] = xs[source]
            columns = columns.reshape(groups, depth, -1)
            if self.gives == "y":
                ys[...] = matmul_p.kernel(filters, columns, zero_wins=zero_wins).reshape(ys.shape)
            else:
                rows = ys.reshape(groups, len(ys) // groups, -1)
                filters += matmul_p.kernel(rows, columns.mT, zero_wins=zero_wins)
        return out

    def jvp(self, tangents: Sequence[Any], out: Value, a: Value, b: Value, **params: Any) -> Value:
        params["zero_wins"] = True
        da, db = tangents
        left = None if da is None else self(da, b, **params)
        return plus(left, None if db is None else self(a, db, **params))

    def saves(self, needs: Flags) -> Flags:
        return False, needs[1], needs[0]

    def vjp(self, cotangent: Value, needs: Flags, out: Spec, *operands: Value, **params: Any) -> list[Any]:
        def adjoint(i: int) -> Value:
            member = _FAMILY[self.takes[i]]
            known = {self.gives: cotangent, self.takes[1 - i]: conj(operands[1 - i])}
            changed = {"size": operands[i].shape[2:], "zero_wins": True}
            return member(*(known[role] for role in member.takes), **params | changed)

        return [adjoint(i) if need else None for i, need in enumerate(needs)]

    def batch(self, batched: Flags, *operands: Value, groups: int, **params: Any) -> Value:
        """The batch joins the index that the unbatched operand lacks, or else the groups."""
        pairs = list(zip(operands, batched, strict=True))
        sizes = self._sizes([Spec(x.shape[flag:], x.dtype) for x, flag in pairs], groups)
        count = layout.batch_size(batched, operands)
        letter = "g" if all(batched) else {"x": "o", "w": "n", "y": "c"}[self.takes[batched.index(False)]]
        merged = sizes | {letter: count * sizes[letter]}
        if not count:
            return layout.full((0, *_leading(self.gives, sizes), *params["size"]), 0, operands[0].dtype)

        def fold(role: str, x: Value) -> Value:
            letters, spatial = "".join(_AXES[role]), x.shape[3:]
            x = layout.reshape(x, (count, *(sizes[each] for each in letters), *spatial))
            return layout.reshape(
                layout.move_axis(x, 0, letters.index(letter)), _leading(role, merged) + spatial
            )

        folded = [fold(role, x) if flag else x for role, (x, flag) in zip(self.takes, pairs, strict=True)]
        out = self(*folded, groups=merged["g"], **params)
        letters = "".join(_AXES[self.gives])
        split, place = [sizes[each] for each in letters], letters.index(letter)
        out = layout.reshape(out, (*split[:place], count, *split[place:], *out.shape[2:]))
        return layout.reshape(
            layout.move_axis(out, place, 0), (count, *_leading(self.gives, sizes), *params["size"])
        )

    def lower(
        self, a: Spec, b: Spec, *, size: Shape, groups: int, zero_wins: bool, **geometry: Shape
    ) -> Lowering:
        out = self.infer(a, b, size=size, groups=groups)
        shapes = {self.takes[0]: a.shape, self.takes[1]: b.shape, self.gives: out.shape}
        x, w, y = (shapes[role] for role in "xwy")
        fits = size and x[1] == groups * w[1] and y[:2] == (x[0], w[0]) and not w[0] % groups
        if not fits or a.dtype != b.dtype or a.dtype not in (FLOAT32, FLOAT64):
            return PythonCall("the native kernel takes float32 or float64", parallel=self._by_im2col)
        numbers = {"gives": "xwy".index(self.gives), "zero_wins": int(zero_wins), "rank": len(size)}
        return NativeCall(
            f"conv_f{8 * a.dtype.itemsize}",
            "fd_conv",
            ("a", "b", "result"),
            numbers | {"images": x[0], "groups": groups, "inputs": w[1], "outputs": w[0] // groups},
            native_windows(x[2:], w[2:], y[2:], **geometry),
            parallel=self._by_im2col,
        )


def _leading(role: str, sizes: dict[str, int]) -> Shape:
    return tuple(math.prod(sizes[letter] for letter in letters) for letters in _AXES[role])


conv_p = Convolution("conv", "y", im2col.conv)
conv_input_p = Convolution("conv_input", "x", im2col.conv_input)
conv_weight_p = Convolution("conv_weight", "w", im2col.conv_weight)
_FAMILY = {member.gives: member for member in (conv_p, conv_input_p, conv_weight_p)}
