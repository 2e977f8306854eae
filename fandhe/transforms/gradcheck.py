"""`gradcheck`: derivatives against finite differences."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from fandhe.core import dtypes, pytree
from fandhe.core.array import Array
from fandhe.core.errors import ArgumentError
from fandhe.core.foreign import NDArray
from fandhe.core.precision import computes_in_double
from fandhe.core.tracebacks import entry_point
from fandhe.transforms import boundary, options
from fandhe.transforms.boundary import Flat
from fandhe.transforms.forward import jvp
from fandhe.transforms.reverse import vjp

# From arrays to a list of arrays.
Function = Callable[..., list[Any]]

# A larger argument is checked along this many random directions rather than one element at a time.
_ELEMENTS = 32
_MODES = ("forward", "reverse")


class _Checker:
    def __init__(self, names: list[str], modes: Sequence[str], eps: float, rtol: float, atol: float) -> None:
        self.modes = modes
        self.names, self.eps, self.rtol, self.atol = names, eps, rtol, atol
        self.rng = np.random.default_rng(0)

    def random(self, like: Any) -> NDArray:
        real, imaginary = self.rng.standard_normal((2, *like.shape))
        return np.asarray(real + 1j * imaginary if like.dtype.kind == "c" else real, like.dtype)

    def directions(self, x: NDArray) -> Iterator[tuple[str, NDArray]]:
        if x.size > _ELEMENTS:
            yield from (("along a random direction", self.random(x) / x.size**0.5) for _ in range(3))
            return
        for index in np.ndindex(x.shape):
            for unit in (1, 1j) if x.dtype.kind == "c" else (1,):
                direction = np.zeros_like(x)
                direction[index] = unit
                yield f"element {index}{' (imaginary part)' * (unit != 1)}", direction

    def difference(self, f: Function, xs: list[NDArray], i: int, direction: NDArray) -> list[NDArray]:
        """A central difference of fourth order."""
        step = self.eps * max(1.0, float(np.abs(xs[i] * direction).max()) / 100)

        def at(t: int) -> list[NDArray]:
            moved = [x + t * step * direction if j == i else x for j, x in enumerate(xs)]
            return [np.array(y) for y in f(*(Array(np.array(x)) for x in moved))]

        samples = zip(at(-2), at(-1), at(1), at(2), strict=True)
        return [(8 * (c - b) - (d - a)) / (12 * step) for a, b, c, d in samples]

    def compare(self, mode: str, i: int, cases: list[tuple[str, NDArray, NDArray]]) -> None:
        """Raises for the worst element of all the cases, if it is out of tolerance."""
        worst, report = 1.0, ""
        for place, got, want in cases:
            excess = np.abs(got - want) / (self.atol + self.rtol * np.abs(want))
            excess = np.where(got == want, 0, np.nan_to_num(excess, nan=np.inf))
            if excess.size and excess.max() > worst:
                index = tuple(map(int, np.unravel_index(excess.argmax(), excess.shape)))
                worst = excess.max()
                report = f"{place}{f', at {index}' if index else ''}: {got[index]} against {want[index]}"
        if report:
            raise AssertionError(
                f"gradcheck: {mode} mode differs from finite differences in {self.names[i]}, "
                f"worst for {report}."
            )

    def check(self, f: Function, xs: list[NDArray], order: int, inner: str) -> None:
        weights = [self.random(y) for y in f(*xs)]

        def pushed(tangents: list[NDArray]) -> Function:
            return lambda *args: jvp(f, args, tangents)[1]

        def pulled(*args: Any) -> list[Any]:
            return list(vjp(f, *args)[1](weights))

        gradients = pulled(*xs) if "reverse" in self.modes else None
        for i, x in enumerate(xs):
            forward, reverse = [], []
            for place, direction in self.directions(x):
                wanted = self.difference(f, xs, i, direction)
                if "forward" in self.modes:
                    tangents = [direction if j == i else np.zeros_like(z) for j, z in enumerate(xs)]
                    slopes = pushed(tangents)(*xs)
                    forward += [(f"{place}, result {k}", slopes[k], want) for k, want in enumerate(wanted)]
                if gradients is not None:
                    weighted = sum(np.vdot(*pair).real for pair in zip(weights, wanted, strict=True))
                    along = np.vdot(gradients[i], direction).real
                    reverse.append((place, np.asarray(along), np.asarray(weighted)))
            self.compare(f"forward{inner}", i, forward)
            self.compare(f"reverse{inner}", i, reverse)
        if order > 1:
            derivatives = {"forward": pushed([self.random(x) for x in xs]), "reverse": pulled}
            for mode in self.modes:
                self.check(derivatives[mode], xs, order - 1, f" over {mode}{inner}")


@entry_point
@computes_in_double
def gradcheck(
    f: Callable[..., Any],
    args: Sequence[Any],
    order: int = 2,
    *,
    modes: Sequence[str] = _MODES,
    eps: float = 1e-4,
    rtol: float = 1e-5,
    atol: float = 1e-7,
) -> None:
    """Checks forward and reverse mode, nested in every way up to `order`, against finite differences.

    Floating-point arguments are checked in double precision, with steps of `eps`, and the others are held
    constant. It raises an `AssertionError` that names the mode, the argument and the worst element.
    `modes=["reverse"]` suits a `custom_vjp` that has no forward mode.

    >>> gradcheck(lambda x, y: x**3 * y, (np.array([1.0, 2.0]), 0.5))
    """
    boundary.check_callable("gradcheck", f)
    options.check_sequence("gradcheck", "args", args)
    options.as_count("gradcheck", "order", order, 1)
    if not modes or not set(modes) <= set(_MODES):
        raise ArgumentError(f"gradcheck: modes must be a list of some of {_MODES}, not {modes!r}.")
    if not (eps > 0 and rtol >= 0 and atol >= 0):
        raise ArgumentError(
            f"gradcheck: eps must be positive, and rtol and atol at least 0, not {eps, rtol, atol}."
        )
    leaves, structure = pytree.flatten((tuple(args), {}))
    moving = {}
    for i, leaf in enumerate(leaves):
        if boundary.is_array(leaf):
            x = np.asarray(boundary.as_handle("gradcheck", "argument", leaf))
            if dtypes.is_inexact(x.dtype):
                moving[i] = x.astype(dtypes.accumulator(x.dtype))
    if not moving:
        raise ArgumentError("gradcheck: no argument is floating-point, so there is nothing to check.")

    def flat(*xs: Any) -> list[Any]:
        given = dict(zip(moving, xs, strict=True))
        args, _ = structure.unflatten(
            boundary.adopt("gradcheck", given.get(i, x)) for i, x in enumerate(leaves)
        )
        results = Flat.of("gradcheck", "result", f(*args)).values
        outs = [Array(y) for y in results if dtypes.is_inexact(y.dtype)]
        if not outs:
            raise ArgumentError("gradcheck: no result is floating-point, so there is nothing to check.")
        return outs

    names = [boundary.argument_name(structure, i) for i in moving]
    with np.errstate(all="ignore"):
        _Checker(names, modes, eps, rtol, atol).check(flat, list(moving.values()), order, "")
