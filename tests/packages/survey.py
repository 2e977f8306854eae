"""Differentiates each function of `functions.py` through `fd.adapt`. Run it for a table of the outcomes."""

import importlib
import sys
import warnings
from collections import Counter

import numpy as np

import fandhe as fd


def flat(result):
    """All the numbers in a result, as one real vector."""
    if isinstance(result, dict):
        result = list(result.values())
    if isinstance(result, (tuple, list)):
        return np.concatenate([flat(part) for part in result])
    result = np.ravel(result)
    return np.concatenate([result.real, result.imag]) if np.iscomplexobj(result) else result * 1.0


def differences(function, p, step):
    """Central differences of fourth order, for relative changes of `p`."""

    def column(e):
        near, far = (function(p * (1 + k * step * e)) - function(p * (1 - k * step * e)) for k in (1, 2))
        return (8 * near - far) / (12 * step)

    return np.stack([column(e) for e in np.eye(len(p))], axis=-1)


def outcome(call, point):
    """ "works", "refused" or "wrong", and a line about it."""

    def function(p):
        return flat(call(p))

    p = np.array(point, float)
    want = function(p.copy())
    try:
        value = fd.jvp(fd.adapt(function), (p,), (p,))[0]
        jacobians = [transform(fd.adapt(function))(p) * p for transform in (fd.jacrev, fd.jacfwd)]
    except Exception as error:
        return "refused", f"{type(error).__name__}: {str(error).splitlines()[0]}"
    if not np.allclose(value, want, rtol=1e-9, atol=1e-12 * np.nanmax(np.abs(want)), equal_nan=True):
        return "wrong", f"value {value}, not {want}"
    if not np.array_equal(function(p.copy()), want, equal_nan=True):
        return "wrong", "the plain call has changed"
    estimates = [differences(function, p, step) for step in (1e-4, 1e-6)]
    scale = np.abs(estimates[0]).max(axis=1, keepdims=True)
    allowed = 1e-5 * scale + 1e-9 * np.abs(want)[:, None] + 1e-12 * np.nanmax(scale)
    for jacobian in jacobians:
        if not any(np.all((np.abs(jacobian - x) <= allowed) | np.isnan(x)) for x in estimates):
            return "wrong", f"derivatives {jacobian.tolist()}, not {estimates[0].tolist()}"
    return "works", ""


def staged_outcome(call, point):
    """The same for the tape that `jit` would compile, which is also tried at a second point."""

    def function(p):
        return flat(call(p))

    p = np.array(point, float)
    wants = [function(p * scale) for scale in (1, 1.01)]
    try:
        tape = fd.make_tape(fd.adapt(function))(p)
        values = [tape(p * scale)[0] for scale in (1, 1.01)]
    except Exception as error:
        return "refused", f"{type(error).__name__}: {' '.join(str(error).split())}"
    if not np.allclose(values, wants, rtol=1e-8, atol=1e-11 * np.nanmax(np.abs(wants)), equal_nan=True):
        return "wrong", f"values {values}, not {wants}"
    return "works", ""


def main(module="tests.packages.functions", pattern="", mode=""):
    warnings.simplefilter("ignore")
    counts = Counter()
    for name, call, point in importlib.import_module(module).FUNCTIONS:
        if pattern in name:
            verdict, detail = (staged_outcome if mode == "staged" else outcome)(call, point)
            counts[verdict] += 1
            if verdict != "works":
                print(f"{name}: {verdict}. {detail[:300]}", flush=True)
    print(dict(counts))


if __name__ == "__main__":
    main(*sys.argv[1:])
