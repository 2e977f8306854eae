"""SciPy's methods of a distribution, from the formulas of its standard form.

A formula gets float64 arrays, and need only be right inside the support and for valid shapes. Elsewhere its
result is masked, and since zero beats NaN in the chain rule, so is its derivative.
"""

from __future__ import annotations

import dataclasses
import functools
import importlib
import math
import operator
from collections.abc import Sequence
from typing import Any

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.core.dtypes import FLOAT64
from fandhe.core.errors import ArgumentError, DTypeError, UnsupportedError
from fandhe.core.precision import methods_compute_in_double
from fandhe.core.trace import Tracer
from fandhe.numpy.operands import as_operand, cast
from fandhe.numpy.ragged.elementwise import any_ragged, elementwise
from fandhe.primitives import layout
from fandhe.primitives.checks import require
from fandhe.scipy.special.definitions import frozen, select, times
from fandhe.scipy.stats import numerics
from fandhe.scipy.stats.numerics import Function

# Below this the mass of a tail makes no difference to a sum over the support.
_NEGLIGIBLE = 1e-18


class MissingFormulaError(UnsupportedError):
    """A distribution has no formula for a method."""


@dataclasses.dataclass
class Formulas:
    """Each takes the point or probability, if any, and then the shapes. Those left out are derived."""

    # For a discrete distribution these two are the mass.
    logpdf: Function
    pdf: Function | None = None
    # The ends, or a function of the shapes that gives them. With `is_open`, the density there is 0.
    support: tuple[float, float] | Function = (-math.inf, math.inf)
    is_open: bool = False
    # Whether the shapes are valid. By default they must be positive.
    valid: Function | None = None
    symmetric: bool = False
    cdf: Function | None = None
    sf: Function | None = None
    logcdf: Function | None = None
    logsf: Function | None = None
    ppf: Function | None = None
    isf: Function | None = None
    # The mean, variance, skewness and excess kurtosis.
    moments: Function | None = None
    entropy: Function | None = None


def _replaced(out: Array, mask: Array | bool, value: ArrayLike) -> Array:
    """`where(mask, value, out)`, which costs nothing if the mask is known to be false."""
    if mask is False or (
        isinstance(mask, Array)
        and not isinstance(mask._value, Tracer)
        and mask.shape in ((), out.shape)
        and not mask._value.any()
    ):
        return out
    return xp.where(mask, value, out)


def _method(doc: str, compute: str, **options: bool) -> Function:
    """An elementwise method, of a point or a probability and then the parameters."""

    def method(self: Distribution, *args: ArrayLike, **kwargs: ArrayLike) -> Array:
        point = "q" if compute == "_quantile" else self.point
        given = self._bind((point, *self.parameters), args, kwargs)

        def run(*xs: ArrayLike) -> Array:
            x, *rest = self._doubles(xs)
            shapes, loc, scale, invalid = self._split(rest)
            return _replaced(getattr(self, compute)(x, shapes, loc, scale, **options), invalid, math.nan)

        return elementwise(self.name, run, *given) if any_ragged(*given) else run(*given)

    method.__doc__ = doc
    return method


@methods_compute_in_double
class Distribution:
    """What continuous and discrete distributions share. Results are float64, and NaN if invalid."""

    point: str
    shifts: tuple[str, ...]

    def __init__(self, signature: str, doc: str = "", /, **formulas: Any) -> None:
        self.name, *shapes = signature.split()
        self.shapes, self.numargs = ", ".join(shapes) or None, len(shapes)
        self.parameters = (*shapes, *self.shifts)
        self.formulas, self.__doc__ = Formulas(**formulas), doc

    def __repr__(self) -> str:
        return f"<fandhe.scipy.stats.{self.name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _named, (self.name,)

    def __call__(self, *args: ArrayLike, **kwargs: ArrayLike) -> Frozen:
        """The distribution with its parameters fixed."""
        self._bind(self.parameters, args, kwargs)
        return Frozen(self, args, kwargs)

    freeze = __call__

    def _bind(self, names: Sequence[str], args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        rest = names[len(args) :]
        given = {"loc": 0.0, "scale": 1.0, "moments": "mv"} | kwargs
        if len(args) > len(names) or not kwargs.keys() <= set(rest) or not given.keys() >= set(rest):
            keywords = "".join(f", {name}=" for name in kwargs)
            raise TypeError(
                f"{self.name}: takes ({', '.join(names)}), but got {len(args)} by position{keywords}."
            )
        return [*args, *(given[name] for name in rest)]

    def _doubles(self, xs: Sequence[ArrayLike]) -> list[Array]:
        operands = [as_operand(self.name, x) for x in xs]
        if any(isinstance(x, complex) or (isinstance(x, Array) and x.dtype.kind == "c") for x in operands):
            raise DTypeError(f"{self.name}: needs real arguments. Take xp.real or xp.abs first.")
        values = [cast(self.name, x, FLOAT64) for x in operands]
        layout.broadcast_shapes(self.name, *(x.shape for x in values))
        return list(map(Array, values))

    def _split(self, parameters: Sequence[Array]) -> tuple[Sequence[Array], Array, Array, Array]:
        """The shapes, the location, the scale, and where they are invalid."""
        shapes, loc = parameters[: self.numargs], parameters[self.numargs]
        scale = parameters[-1] if "scale" in self.shifts else xp.asarray(1.0)
        tests = [x > 0 for x in shapes] if self.formulas.valid is None else [self.formulas.valid(*shapes)]
        return shapes, loc, scale, ~functools.reduce(operator.and_, tests, scale > 0)

    def _parse(
        self, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> tuple[Sequence[Array], Array, Array, Array]:
        """`_split` for a method with no point, whose result has the shape of all the parameters together."""
        parameters = self._doubles(self._bind(self.parameters, args, kwargs))
        shapes, loc, scale, invalid = self._split(parameters)
        return shapes, loc, scale, xp.broadcast_arrays(invalid | xp.isnan(loc), *parameters)[0]

    def _ends(self, shapes: Sequence[Array]) -> tuple[Any, Any]:
        support = self.formulas.support
        return support(*shapes) if callable(support) else support

    def _missing(self, method: str) -> MissingFormulaError:
        return MissingFormulaError(
            f"{self.name}.{method}: fandhe has no formula for it, so it cannot be compiled or batched."
        )

    def _tail(self, z: Array, shapes: Sequence[Array], upper: bool, log: bool) -> Array:
        """The mass on one side of `z`, or its logarithm, from the formulas that lose the fewest digits."""
        f = self.formulas
        if f.symmetric and upper:
            return self._tail(-z, shapes, False, log)
        (own, own_log), (other, other_log) = [(f.cdf, f.logcdf), (f.sf, f.logsf)][:: -1 if upper else 1]
        if (given := own_log if log else own) is not None:
            return xp.asarray(given(z, *shapes))
        if log:
            mass = self._tail(z, shapes, upper, False)
            return select(
                mass < 0.75, lambda: xp.log(mass), lambda: xp.log1p(-self._tail(z, shapes, not upper, False))
            )
        if own_log is not None:
            return xp.exp(own_log(z, *shapes))
        if other_log is not None:
            return 0 - xp.expm1(other_log(z, *shapes))
        if other is not None:
            return xp.subtract(1, other(z, *shapes))
        raise self._missing("sf" if upper else "cdf")

    def _standardised(self, x: Array, loc: Array, scale: Array) -> Array:
        return (x - loc) / scale

    def _outside(self, z: Array, shapes: Sequence[Array]) -> Array | bool:
        """Where the density is 0."""
        raise NotImplementedError

    def _density(self, x: Array, shapes: Sequence[Array], loc: Array, scale: Array, log: bool) -> Array:
        f, z = self.formulas, (x - loc) / scale
        if log:
            out = f.logpdf(z, *shapes) - xp.log(scale)
        else:
            out = (xp.exp(f.logpdf(z, *shapes)) if f.pdf is None else f.pdf(z, *shapes)) / scale
        out = _replaced(out, self._outside(z, shapes), -math.inf if log else 0)
        # The formula of a flat density does not read its point.
        return out if f.support == Formulas.support else _replaced(out, xp.isnan(z), math.nan)

    def _probability(
        self, x: Array, shapes: Sequence[Array], loc: Array, scale: Array, upper: bool, log: bool
    ) -> Array:
        z, (low, high) = self._standardised(x, loc, scale), self._ends(shapes)
        left, right = ((-math.inf, 0.0) if log else (0.0, 1.0))[:: -1 if upper else 1]
        before = z < low if self.point == "k" else z <= low
        return _replaced(_replaced(self._tail(z, shapes, upper, log), before, left), z >= high, right)

    def _invert(self, q: Array, shapes: Sequence[Array], upper: bool) -> Array:
        """The standard point with the mass `q` on one side of it."""
        raise NotImplementedError

    def _quantile(self, q: Array, shapes: Sequence[Array], loc: Array, scale: Array, upper: bool) -> Array:
        low, high = self._ends(shapes)
        z = _replaced(self._invert(q, shapes, upper), q == int(upper), low - (self.point == "k"))
        z = _replaced(z, q == int(not upper), high)
        return _replaced(z * scale + loc, ~((q >= 0) & (q <= 1)), math.nan)

    def _entropy(self, shapes: Sequence[Array]) -> Array:
        raise NotImplementedError

    def _surprise(self, z: Array, *shapes: Array) -> Array:
        log_density = self.formulas.logpdf(z, *shapes)
        return -times(xp.exp(log_density), log_density)

    cdf = _method("The mass at or below the point.", "_probability", upper=False, log=False)
    sf = _method(
        "The mass above the point, accurate where it is small.", "_probability", upper=True, log=False
    )
    logcdf = _method("The logarithm of `cdf`.", "_probability", upper=False, log=True)
    logsf = _method("The logarithm of `sf`.", "_probability", upper=True, log=True)
    ppf = _method("The inverse of `cdf`.", "_quantile", upper=False)
    isf = _method("The inverse of `sf`.", "_quantile", upper=True)

    def nnlf(self, theta: Sequence[ArrayLike], x: ArrayLike) -> Array:
        """Minus the log likelihood of `x`. `theta` has the shapes, the location and any scale."""
        total = -xp.sum(getattr(self, "logpdf" if self.point == "x" else "logpmf")(x, *theta), axis=0)
        return xp.where(xp.isnan(total), math.inf, total)

    def median(self, *args: ArrayLike, **kwargs: ArrayLike) -> Array:
        """`ppf(0.5)`."""
        return xp.asarray(self.ppf(0.5, *args, **kwargs))

    def interval(self, confidence: ArrayLike, *args: ArrayLike, **kwargs: ArrayLike) -> tuple[Array, Array]:
        """The ends of the central interval that has this mass."""
        (mass,) = self._doubles([confidence])
        require("interval", (~((mass < 0) | (mass > 1)))._value, "the confidence must be between 0 and 1.")
        return self.ppf((1 - mass) / 2, *args, **kwargs), self.ppf((1 + mass) / 2, *args, **kwargs)

    def support(self, *args: ArrayLike, **kwargs: ArrayLike) -> tuple[Array, ...]:
        """The ends of the support."""
        shapes, loc, scale, invalid = self._parse(args, kwargs)
        return tuple(xp.where(invalid, math.nan, end * scale + loc) for end in self._ends(shapes))

    def stats(self, *args: Any, **kwargs: Any) -> Any:
        """The mean, variance, skewness or excess kurtosis, for each letter of "mvsk" in `moments`."""
        *parameters, wanted = self._bind((*self.parameters, "moments"), args, kwargs)
        shapes, loc, scale, invalid = self._parse(parameters, {})
        if self.formulas.moments is None:
            raise self._missing("stats")
        mean, var, *rest = self.formulas.moments(*shapes)
        found = zip("mvsk", (mean * scale + loc, var * scale * scale, *rest), strict=True)
        results = [xp.where(invalid, math.nan, x) for letter, x in found if letter in wanted]
        return results[0] if len(results) == 1 else tuple(results)

    def mean(self, *args: ArrayLike, **kwargs: ArrayLike) -> Array:
        """The mean."""
        return xp.asarray(self.stats(*args, **kwargs, moments="m"))

    def var(self, *args: ArrayLike, **kwargs: ArrayLike) -> Array:
        """The variance."""
        return xp.asarray(self.stats(*args, **kwargs, moments="v"))

    def std(self, *args: ArrayLike, **kwargs: ArrayLike) -> Array:
        """The standard deviation."""
        return xp.sqrt(self.var(*args, **kwargs))

    def moment(self, order: int, *args: ArrayLike, **kwargs: ArrayLike) -> Array:
        """The moment about 0, of an order up to 4."""
        if order != int(order) or order < 0:
            raise ArgumentError(f"moment: the order must be a whole number, not {order!r}.")
        if order > 4:
            raise self._missing(f"moment({order})")
        mean, var, skew, kurtosis = self.stats(*args, **kwargs, moments="mvsk")
        central = {0: 1.0, 2: var, 3: skew * var**1.5, 4: (kurtosis + 3) * var * var}
        terms = (
            math.comb(int(order), k) * x * mean ** int(order - k) for k, x in central.items() if k <= order
        )
        return xp.asarray(sum(terms))

    def entropy(self, *args: ArrayLike, **kwargs: ArrayLike) -> Array:
        """The entropy, in nats."""
        shapes, _, scale, invalid = self._parse(args, kwargs)
        standard = self._entropy(shapes) if self.formulas.entropy is None else self.formulas.entropy(*shapes)
        return xp.where(invalid, math.nan, standard + xp.log(scale))


@methods_compute_in_double
class Continuous(Distribution):
    """A distribution with a density, a location `loc` and a `scale`."""

    point, shifts = "x", ("loc", "scale")
    pdf = _method("The density.", "_density", log=False)
    logpdf = _method("The logarithm of the density.", "_density", log=True)

    def _outside(self, z: Array, shapes: Sequence[Array]) -> Array | bool:
        if self.formulas.support == Formulas.support:
            return False if self.formulas.symmetric else xp.isinf(z)
        low, high = self._ends(shapes)
        beyond: Array = (z <= low) | (z >= high) if self.formulas.is_open else (z < low) | (z > high)
        return beyond | xp.isinf(z)

    def _invert(self, q: Array, shapes: Sequence[Array], upper: bool) -> Array:
        f = self.formulas
        if f.symmetric and upper:
            return -self._invert(q, shapes, False)
        own, other = (f.isf, f.ppf) if upper else (f.ppf, f.isf)
        if own is not None:
            return xp.asarray(own(q, *shapes))
        if other is not None:
            return xp.asarray(other(1 - q, *shapes))
        if f.support not in (Formulas.support, (0, math.inf)):
            raise self._missing("ppf")
        below, above = (1 - q, q) if upper else (q, 1 - q)

        def excess(z: Array) -> Array:
            return select(
                below < 0.5,
                lambda: self._tail(z, shapes, False, False) - below,
                lambda: above - self._tail(z, shapes, True, False),
            )

        like = xp.broadcast_arrays(q, *shapes)[0]
        return numerics.rising_root(excess, like, positive=f.support != Formulas.support)

    def _entropy(self, shapes: Sequence[Array]) -> Array:
        fixed = list(map(frozen, shapes))
        low, middle, high = (
            self._invert(xp.asarray(q), fixed, upper)
            for q, upper in ((_NEGLIGIBLE, False), (0.5, False), (_NEGLIGIBLE, True))
        )
        left, right = (
            numerics.integrate(lambda z: self._surprise(z, *shapes), middle, end) for end in (low, high)
        )
        return right - left


@methods_compute_in_double
class Discrete(Distribution):
    """A distribution on the whole numbers, shifted by `loc`. Its quantiles are steps, whose slope is 0."""

    point, shifts = "k", ("loc",)
    pmf = _method("The mass at the point.", "_density", log=False)
    logpmf = _method("The logarithm of the mass at the point.", "_density", log=True)

    def _standardised(self, x: Array, loc: Array, scale: Array) -> Array:
        return xp.floor(x - loc)

    def _outside(self, z: Array, shapes: Sequence[Array]) -> Array:
        low, high = self._ends(shapes)
        beyond: Array = (z < low) | (z > high)
        return beyond | (z != xp.floor(z)) | xp.isinf(z)

    def _tail(self, z: Array, shapes: Sequence[Array], upper: bool, log: bool) -> Array:
        f = self.formulas
        if log or f.cdf or f.sf or f.logcdf or f.logsf:
            return super()._tail(z, shapes, upper, log)
        low, high = map(xp.asarray, self._ends(shapes))
        first, last = (xp.maximum(z + 1, low), high) if upper else (low, xp.minimum(z, high))
        return numerics.sum_between(lambda *args: xp.exp(f.logpdf(*args)), first, last, *shapes)

    def _invert(self, q: Array, shapes: Sequence[Array], upper: bool) -> Array:
        q, *fixed = map(frozen, (q, *shapes))
        # The slack lets a quantile of a rounded probability give back its point.
        rounding = xp.where(q > 0.5, 2.0**-53, 0)
        below, above = (1 - q, q) if upper else (q, 1 - q)

        def holds(k: Array) -> Array:
            return select(
                below < 0.5,
                lambda: ~(self._tail(k, fixed, False, False) < below * (1 - 1e-14) - rounding),
                lambda: ~(self._tail(k, fixed, True, False) > above * (1 + 1e-14) + rounding),
            )

        low, high, *_ = xp.broadcast_arrays(*(xp.asarray(end) * 1.0 for end in self._ends(fixed)), q, *fixed)
        return numerics.first_where(holds, xp.where((q > 0) & (q < 1), low, math.nan), high)

    def _entropy(self, shapes: Sequence[Array]) -> Array:
        first, last = (self._invert(xp.asarray(_NEGLIGIBLE), shapes, upper) for upper in (False, True))
        return numerics.sum_between(self._surprise, first, last, *shapes)


@dataclasses.dataclass
class Frozen:
    """A distribution with its parameters fixed. It has the methods of `dist`, without those arguments."""

    dist: Any
    args: Sequence[Any]
    kwds: dict[str, Any]

    def stats(self, moments: str = "mv") -> Any:
        """The moments whose letters, of "mvsk", are given."""
        return self.dist.stats(*self.args, **self.kwds, moments=moments)

    def __getattr__(self, name: str) -> Function:
        if name.startswith("_") or not callable(method := getattr(vars(self).get("dist"), name, None)):
            raise AttributeError(f"a frozen distribution has no attribute {name!r}")
        return lambda *point, **named: method(*point, *named.values(), *self.args, **self.kwds)


def _named(name: str) -> Any:
    return getattr(importlib.import_module(__package__), name)
