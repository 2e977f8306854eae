"""Compiled code that converts a traced value ends in our error, whatever it does with that error."""

import math
import struct

import numpy as np
import pytest
from fandhe.errors import TracerConversionError
from scipy import integrate, optimize

import fandhe as fd

CALLS = {
    "brentq": lambda p: optimize.brentq(lambda x: x * x - p, 0, 5),
    "brentq, after the ends": lambda p: optimize.brentq(lambda x: x - p if 0 < x < 5 else x - 2, 0, 5),
    "brentq, as an end": lambda p: optimize.brentq(lambda x: x - 1, 0, p),
    "bisect": lambda p: optimize.bisect(lambda x: x * x - p, 0, 5),
    "fsolve": lambda p: optimize.fsolve(lambda x: x * x - p, 1.0),
    "minimize": lambda p: optimize.minimize(lambda x: (x[0] - p) ** 2, [1.0]),
    "evolution": lambda p: optimize.differential_evolution(lambda x: (x[0] - p) ** 2, [(0, 5)], rng=0),
    "quad": lambda p: integrate.quad(lambda x: x * p, 0, 1),
    "odeint": lambda p: integrate.odeint(lambda y, t: -p * y, 1.0, [0, 1]),
    "fsum": lambda p: math.fsum([p, p]),
    "pack": lambda p: struct.pack("d", p),
    "store": lambda p: np.zeros(2).__setitem__(0, p),
}
TRANSFORMS = [fd.grad, fd.jit, lambda f: lambda p: fd.vmap(f)(np.array([p])), lambda f: fd.jit(fd.hessian(f))]


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_the_error_is_ours(call):
    for transform in TRANSFORMS:
        with pytest.raises(TracerConversionError, match="traced by"):
            transform(call)(3.0)


def test_the_program_s_own_errors_are_left_alone():
    def rewords(p):
        try:
            return float(p)
        except TypeError as error:
            raise KeyError("mine") from error

    def fails_later(p):
        with pytest.raises(TypeError):
            float(p)
        return optimize.brentq(lambda x: 1.0, 0, 1)

    with pytest.raises(KeyError, match="mine"):
        fd.grad(rewords)(3.0)
    with pytest.raises(ValueError, match="different signs"):
        fd.grad(fails_later)(3.0)
