"""Makes a subclass of one of NumPy's series classes that computes with our functions.

NumPy's base class reaches a family through hooks such as `_add` and `_val`. The methods below replace those
that also convert to NumPy arrays.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fandhe.core import pytree
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import DTypeError, ShapeError
from fandhe.numpy.arithmetic import elementwise_standard as ew
from fandhe.numpy.arrays import creation, datatypes
from fandhe.numpy.compaction import known_elements
from fandhe.numpy.polynomial import polyutils
from fandhe.primitives.checks import require

_HOOKS = ("add", "sub", "mul", "div", "pow", "val", "int", "der", "fit", "line", "roots", "fromroots")


class Series:
    """The methods that all six classes override."""

    coef: Any
    domain: Any
    window: Any
    symbol: Any
    _numpy: Any
    _val: Any
    _fit: Any
    _roots: Any
    _fromroots: Any

    def __init__(self, coef: ArrayLike, domain: Any = None, window: Any = None, symbol: str = "x") -> None:
        self._numpy.__init__(self, 0, symbol=symbol)
        (self.coef,) = polyutils.as_series([coef], trim=False)
        for name, interval in {"domain": domain, "window": window}.items():
            if interval is not None:
                (ends,) = polyutils.as_series([interval], trim=False)
                if len(ends) != 2:
                    raise ShapeError(
                        f"{type(self).__name__}: the {name} must have two ends, not {len(ends)}."
                    )
                setattr(self, name, ends)

    def _get_coefficients(self, other: Any) -> Any:
        if not hasattr(other, "coef"):
            return other
        if not isinstance(other, self._numpy) or self.symbol != other.symbol:
            raise DTypeError(f"{type(self).__name__}: the other series has another family or symbol.")
        for name in ("domain", "window"):
            same = ew.equal(getattr(self, name), getattr(other, name))
            require(type(self).__name__, same._value, f"the other series has another {name}.", DTypeError)
        return other.coef

    def __call__(self, arg: Any) -> Any:
        return self._val(polyutils.mapdomain(arg, self.domain, self.window), self.coef)

    def __truediv__(self, other: Any) -> Any:
        if hasattr(other, "coef") or datatypes.ndim(other):
            raise DTypeError(f"{type(self).__name__}: / takes a number. Use // or divmod for a series.")
        return type(self)(self.coef / other, self.domain, self.window, self.symbol)

    def _in_numpy(self, show: Callable[[Any], str]) -> str:
        parts: list[Any] = [known_elements(creation.asarray(x)._value) for x in _split(self)[0]]
        if any(part is None for part in parts):
            return f"{type(self).__name__}({self.coef!r})"
        return show(self._numpy(*parts, self.symbol))

    def __repr__(self) -> str:
        return self._in_numpy(repr)

    def __str__(self) -> str:
        return self._in_numpy(str)

    def __format__(self, spec: str) -> str:
        return self._in_numpy(lambda series: format(series, spec))

    def _repr_latex_(self) -> str:
        return self._in_numpy(lambda series: series._repr_latex_())

    def trim(self, tol: float = 0) -> Any:
        """The series without the coefficients at its end that are no larger than `tol`."""
        return type(self)(polyutils.trimcoef(self.coef, tol), self.domain, self.window, self.symbol)

    def roots(self) -> Any:
        """The roots, in the domain."""
        return polyutils.mapdomain(self._roots(self.coef), self.window, self.domain)

    @classmethod
    def _intervals(cls, points: Array, domain: Any, window: Any) -> tuple[Any, Any]:
        """A domain of None fits the points, and one of `[]` is the class's own."""
        if domain is None:
            domain = polyutils.getdomain(points)
            domain = ew.where(domain[0] == domain[1], domain + np.array([-1, 1], np.int8), domain)
        return domain if len(domain) else cls.domain, cls.window if window is None else window

    @classmethod
    def fit(
        cls,
        x: ArrayLike,
        y: ArrayLike,
        deg: Any,
        domain: Any = None,
        rcond: Any = None,
        full: bool = False,
        w: ArrayLike = None,
        window: Any = None,
        symbol: str = "x",
    ) -> Any:
        """The series that fits `y` at `x` by least squares, by default over the domain that `x` spans."""
        domain, window = cls._intervals(x, domain, window)
        found = cls._fit(polyutils.mapdomain(x, domain, window), y, deg, rcond, full, w)
        return (
            (cls(found[0], domain, window, symbol), found[1]) if full else cls(found, domain, window, symbol)
        )

    @classmethod
    def fromroots(cls, roots: ArrayLike, domain: Any = (), window: Any = None, symbol: str = "x") -> Any:
        """The series of the product of `x - r`, over the `roots`."""
        (zeros,) = polyutils.as_series([roots], trim=False)
        domain, window = cls._intervals(zeros, domain, window)
        offset, scale = polyutils.mapparms(domain, window)
        return cls(cls._fromroots(zeros * scale + offset) / scale ** len(zeros), domain, window, symbol)


def _split(series: Series) -> tuple[tuple[Any, ...], str]:
    return (series.coef, series.domain, series.window), series.symbol


def _join(cls: Any, symbol: str, parts: Any) -> Any:
    """Skips the constructor, since the leaves of a pytree need not be vectors."""
    series = object.__new__(cls)
    vars(series).update(zip(("coef", "domain", "window"), parts, strict=True), _symbol=symbol)
    return series


def series_class(theirs: type, module: str, functions: dict[str, Callable[..., Any]]) -> Any:
    """Our subclass of `theirs`. It is a pytree of its coefficients, domain and window."""
    members = {f"_{name}": staticmethod(functions[name]) for name in _HOOKS}
    doc = f"NumPy's `{theirs.__name__}`, whose coefficients, domain and window may be traced."
    cls = type(theirs)(
        theirs.__name__, (Series, theirs), members | {"_numpy": theirs, "__module__": module, "__doc__": doc}
    )
    pytree.register(cls, _split, functools.partial(_join, cls))
    return cls
