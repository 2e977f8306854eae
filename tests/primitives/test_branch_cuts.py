"""On a branch cut, derivatives are the limits from the side that the sign of zero gives the value."""

import mpmath
import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe.core.primitive import PRIMITIVES
from fandhe.primitives.elementwise import Elementwise

ON_REAL_AXIS = [complex(x, zero) for x in (-3, -1.25, -0.5, 0.5, 1.25, 3) for zero in (0.0, -0.0)]
POINTS = np.array(ON_REAL_AXIS + [complex(z.imag, z.real) for z in ON_REAL_AXIS])
NAMES = ["sqrt", "log", "log10", "log1p", "asin", "acos", "atan", "asinh", "acosh", "atanh"]
FUNCTIONS = {name: (getattr(xp, name), getattr(mpmath, name)) for name in NAMES} | {
    "log2": (xp.log2, lambda z: mpmath.log(z, 2)),
    "rsqrt": (xp.rsqrt, lambda z: 1 / mpmath.sqrt(z)),
    "root": (lambda z: z**0.5,) * 2,
    "power": (lambda z: z ** (0.3 - 1j),) * 2,
    "pow": (lambda z: xp.pow(z, -1.5), lambda z: z**-1.5),
    "float_power": (lambda z: xp.astype(xp.float_power(z, 2.5), z.dtype), lambda z: z**2.5),
    "angle": (lambda z: xp.log(abs(z)) + 1j * xp.angle(z), mpmath.log),
    "tower": (lambda z: z**z,) * 2,
    "xlogy": (lambda z: xp.special.xlogy(z, z), lambda z: z * mpmath.log(z)),
    "xlog1py": (lambda z: xp.special.xlog1py(z, z), lambda z: z * mpmath.log1p(z)),
}


def limits(f, z):
    """The value and two derivatives just off the cut, by differences along it."""
    with mpmath.workdps(50):
        near = mpmath.mpc(*(part or np.copysign(1e-25, part) for part in (z.real, z.imag)))
        step = mpmath.mpf("1e-12") * (1 if z.real else 1j)
        before, here, after = (f(near + k * step) for k in (-1, 0, 1))
        return [
            complex(x) for x in (here, (after - before) / (2 * step), (after - 2 * here + before) / step**2)
        ]


def forward(f):
    return lambda z: fd.jvp(f, (z,), (xp.ones_like(z),))[1]


def reverse(f):
    return lambda z: xp.conj(fd.vjp(f, z)[1](xp.ones_like(z))[0])


@pytest.mark.parametrize("name", FUNCTIONS)
def test_derivatives_are_on_the_side_of_the_value(name):
    f, reference = FUNCTIONS[name]
    wanted = np.array([limits(reference, z) for z in POINTS]).T[[0, 1, 1, 2, 2, 2]]

    def derivatives(z):
        seconds = forward(forward(f)), forward(reverse(f)), reverse(reverse(f))
        return xp.stack([g(z) for g in (f, forward(f), reverse(f), *seconds)])

    for run in derivatives, fd.jit(derivatives), fd.vmap(derivatives, out_axes=1):
        np.testing.assert_allclose(run(POINTS), wanted, rtol=1e-12, atol=1e-13)
    np.testing.assert_allclose(derivatives(POINTS.astype(np.complex64)), wanted, rtol=1e-4, atol=1e-6)


def test_every_function_with_a_cut_is_in_the_table():
    found = set()
    for name, each in PRIMITIVES.items():
        if isinstance(each, Elementwise) and "c" in each.kinds and each.differentiable:
            above, below = each(*[POINTS] * len(each.partials)).reshape(-1, 2).T
            found |= set() if np.allclose(above, below) else {name}
    assert {"sqrt", "atan"} <= found <= FUNCTIONS.keys()


def test_the_compiler_keeps_apart_constants_that_differ_in_the_sign_of_zero():
    above, below = complex(-4, 0.0), complex(-4, -0.0)

    def slopes(y):
        bases = above, below, np.array([above, below])
        return xp.concat([forward(lambda y, base=base: base**y)(y) for base in bases])

    upper = 2j * (np.log(4) + np.pi * 1j)
    lower = np.conj(upper)
    found = fd.jit(slopes)(np.full(2, 0.5 + 0j))
    np.testing.assert_allclose(found, [upper, upper, lower, lower, upper, lower])
