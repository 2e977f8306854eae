"""Gives the functions of a family NumPy's names: `chebval` for `CHEBYSHEV.val`, and so on."""

from __future__ import annotations

import functools
import importlib
import inspect
from collections.abc import Callable
from typing import Any

from fandhe.core.array import Array, ArrayLike
from fandhe.core.placement import composite
from fandhe.numpy.error_names import names_its_errors
from fandhe.numpy.numerics.polynomial_algebra import floating
from fandhe.numpy.polynomial.classes import series_class
from fandhe.numpy.polynomial.families import POWER, Family
from fandhe.numpy.ufuncs import named

Function = Callable[..., Any]

_SHARED = """
    line add sub mulx mul div pow fromroots companion roots trim der fit
    val val2d val3d valnd grid2d grid3d vander vander2d vander3d
""".split()  # noqa: SIM905


def _public(module: str, name: str, method: Function) -> Function:
    def function(*args: Any, **kwargs: Any) -> Any:
        return method(*args, **kwargs)

    vars(function)["__signature__"] = inspect.signature(method)
    return composite(names_its_errors(named(function, name, method.__doc__, module)))


def _of_orthogonal(family: Family, formula: Callable[[Array], Array]) -> dict[str, Function]:
    def to_power(c: ArrayLike) -> Array:
        """The same polynomial as a series in powers of `x`."""
        return family.convert(POWER, c)

    def from_power(pol: ArrayLike) -> Array:
        """A series in powers of `x`, as a series of this family."""
        return POWER.convert(family, pol)

    def weight(x: ArrayLike) -> Array:
        """The weight function, under which the family is orthogonal."""
        return formula(floating(x))

    return {
        f"{family.prefix}2poly": to_power,
        f"poly2{family.prefix}": from_power,
        f"{family.prefix}weight": weight,
    }


def export(
    namespace: dict[str, Any], family: Family, weight: Callable[[Array], Array] | None, **own: Function
) -> Callable[[str], Any]:
    """Fills a module as NumPy's of the same name is, with its `own` functions too. Returns its `__getattr__`.

    Constants and quadrature rules, which take no floats, are NumPy's own.
    """
    module = namespace["__name__"]
    theirs = importlib.import_module(module.removeprefix("fandhe."))
    methods = {name: getattr(family, name) for name in _SHARED} | {"int": family.integ}
    functions = {family.prefix + name: method for name, method in methods.items()} | own
    functions |= _of_orthogonal(family, weight) if weight else {}
    namespace.update({name: _public(module, name, function) for name, function in functions.items()})
    (cls,) = (getattr(theirs, name) for name in theirs.__all__ if name[0].isupper())
    hooks = {name: namespace[family.prefix + name] for name in methods}
    namespace[cls.__name__] = series_class(cls, module, hooks)
    namespace["__all__"] = [name for name in theirs.__all__ if name in namespace]
    return functools.partial(_constant, theirs)


def _constant(theirs: Any, name: str) -> Any:
    if not name.endswith(("zero", "one", "x", "domain", "gauss", "pts1", "pts2")):
        raise AttributeError(f"module 'fandhe.{theirs.__name__}' has no attribute {name!r}")
    return getattr(theirs, name)
