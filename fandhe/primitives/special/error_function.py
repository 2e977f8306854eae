"""The error function, the normal distribution function, and their inverses."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from fandhe.core.spec import Value
from fandhe.primitives.arithmetic import absolute, sqrt
from fandhe.primitives.elementwise import Elementwise, constant, where
from fandhe.primitives.formulas import Formula, horner, piecewise, repeatable_log
from fandhe.primitives.transcendental import exp

# Numerators and denominators from Wichura (1988), "Algorithm AS 241: the percentage points of the normal
# distribution". They are good to about 1e-16. The stream of `random.normal` depends on every digit.
# fmt: off
_CENTRE = (
    (3.3871328727963665, 133.14166789178438, 1971.5909503065513, 13731.69376550946,
     45921.95393154987, 67265.7709270087, 33430.57558358813, 2509.0809287301227),
    (1.0, 42.31333070160091, 687.1870074920579, 5394.196021424751,
     21213.794301586597, 39307.89580009271, 28729.085735721943, 5226.495278852854),
)
_NEAR_TAIL = (
    (1.4234371107496835, 4.630337846156546, 5.769497221460691, 3.6478483247632045,
     1.2704582524523684, 0.2417807251774506, 0.022723844989269184, 0.0007745450142783414),
    (1.0, 2.053191626637759, 1.6763848301838038, 0.6897673349851,
     0.14810397642748008, 0.015198666563616457, 0.0005475938084995345, 1.0507500716444169e-09),
)
_FAR_TAIL = (
    (6.657904643501103, 5.463784911164114, 1.7848265399172913, 0.29656057182850487,
     0.026532189526576124, 0.0012426609473880784, 2.7115555687434876e-05, 2.0103343992922881e-07),
    (1.0, 0.599832206555888, 0.1369298809227358, 0.014875361290850615,
     0.0007868691311456133, 1.8463183175100548e-05, 1.421511758316446e-07, 2.0442631033899397e-15),
)
# fmt: on


def _from_c_library(function: Callable[[float], float]) -> Callable[[Value], Value]:
    """A reference from a function of `math` that NumPy lacks."""

    def reference(x: Value) -> Value:
        return np.fromiter(map(function, x.ravel().tolist()), x.dtype, x.size).reshape(x.shape)

    return reference


def _erf_slope(x: Value) -> Value:
    return exp(-(x * x)) * (2 / math.sqrt(math.pi))


def _rational(x: Value, coefficients: tuple[tuple[float, ...], ...]) -> Value:
    return horner(x, coefficients[0]) / horner(x, coefficients[1])


def _central_quantile(centred: Value, tail: Value) -> Value:
    return centred * _rational(0.180625 - centred * centred, _CENTRE)


def _tail_quantile(centred: Value, tail: Value) -> Value:
    depth = sqrt(-repeatable_log(tail))
    size = piecewise(
        depth <= 5, lambda r: _rational(r - 1.6, _NEAR_TAIL), lambda r: _rational(r - 5, _FAR_TAIL), depth
    )
    size = where(tail > 0, size, where(tail == 0, constant(math.inf, tail), constant(math.nan, tail)))
    return where(centred < 0, -size, size)


def _probit(centred: Value, tail: Value) -> Value:
    return piecewise(absolute(centred) <= 0.425, _central_quantile, _tail_quantile, centred, tail)


def _probit_slope(out: Value) -> Value:
    return exp(0.5 * out * out) * math.sqrt(2 * math.pi)


erf = Elementwise("erf", _from_c_library(math.erf), "erf({x})", _erf_slope, kinds="f", cost=30)
erfc = Elementwise(
    "erfc", _from_c_library(math.erfc), "erfc({x})", lambda x: -_erf_slope(x), kinds="f", cost=60
)
# The stream of `random.truncated_normal` depends on the last bits, which differ in the vectorised `erfc`.
library_erfc = Elementwise(
    "library_erfc", erfc.reference, "(erfc)({x})", lambda x: -_erf_slope(x), kinds="f", cost=60
)
# The normal quantile of p, given both as p - 1/2 and as min(p, 1 - p): each keeps digits that the other
# has lost. The first carries the derivative.
probit = Formula("probit", _probit, _probit_slope, None)


def erfinv(x: Value) -> Value:
    return probit(0.5 * x, 0.5 * (1 - absolute(x))) * math.sqrt(0.5)


def ndtr(x: Value, complement: Elementwise = erfc) -> Value:
    return 0.5 * complement(x * -math.sqrt(0.5))
