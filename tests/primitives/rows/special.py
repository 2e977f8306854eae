import numpy as np
import scipy.special

import fandhe.numpy as xp
import fandhe.scipy.special
from fandhe.core.array import Array
from fandhe.primitives.special.error_function import library_erfc
from fandhe.primitives.special.partials import derivative
from tests.primitives.table import Row, complex_, integers, positive, real


def special(name, *operands, primitive=None, label=""):
    return Row(primitive or name, getattr(xp.special, name), getattr(scipy.special, name), operands, label)


def incomplete(name, *parameters):
    fixed = list(map(np.array, parameters))
    ours, theirs = getattr(xp.special, name), getattr(scipy.special, name)
    return Row(name, lambda x: ours(*fixed, x), lambda x: theirs(*fixed, x), (real(2, 1, low=0.5, high=0.6),))


def slope_of_rd(*args):
    return Array(derivative("elliprd", 0, *(xp.asarray(x)._value for x in args)))


def slope_of_rd_by_identity(x, y, z):
    return (scipy.special.elliprd(y, z, x) - scipy.special.elliprd(x, y, z)) / (2 * (x - z))


def largest_at(x, places, part):
    return np.array([max([value, *part[places == i]]) for i, value in enumerate(x)])


def product_at(x, places, part):
    return np.array([value * part[places == i].prod() for i, value in enumerate(x)])


ROWS = [
    Row(
        "scatter_product",
        lambda x, places, part: xp.scatter(x, places, part, reduce="prod"),
        product_at,
        (real(4), integers(6, low=0, high=4), real(6)),
    ),
    Row(
        "scatter_extremum",
        lambda x, places, part: xp.scatter(x, places, part, reduce="max"),
        largest_at,
        (real(4), integers(6, low=0, high=4), real(6)),
    ),
    special("erf", real(5)),
    special("erfc", real(5)),
    Row("library_erfc", lambda x: Array(library_erfc(xp.asarray(x)._value)), scipy.special.erfc, (real(5),)),
    special("ndtri", real(9, low=0.02, high=0.98), primitive="probit"),
    special("xlogy", real(2, 1), positive(3)),
    special("xlogy", complex_(2), complex_(2), label="complex"),
    special("gammaln", real(6, low=0.3, high=20)),
    special("digamma", real(6, low=0.3, high=20)),
    special("polygamma", integers(2, 1, low=0, high=4), real(3, low=1, high=5)),
    special("betaln", real(2, 1, low=0.3, high=20), real(3, low=0.3, high=20)),
    *(incomplete(name, [0.5, 3.0, 400.0], [2.5, 0.7, 300.0]) for name in ("betainc", "betaincc")),
    *(incomplete(name, [0.005, 1.0, 3.0]) for name in ("gammainc", "gammaincc")),
    special("gamma", real(6, low=0.3, high=5)),
    Row("scipy_ufunc", fandhe.scipy.special.airy, scipy.special.airy, (complex_(3),), "several results"),
    Row("scipy_ufunc", fandhe.scipy.special.kv, scipy.special.kv, (real(2, 1), positive(3))),
    Row(
        "special_partial",
        slope_of_rd,
        slope_of_rd_by_identity,
        (real(2, 1, low=3, high=4), *[positive(3)] * 2),
    ),
    Row("cbrt", xp.cbrt, np.cbrt, (positive(5),)),
]
