"""Loops and branches that are Python's on NumPy's values, and primitives on traced ones."""

import numpy as np

import fandhe as fd
import fandhe.numpy as xp
from fandhe.control.for_loop import for_values


def _is_plain(*values):
    return not any(isinstance(value, fd.Array) for value in fd.tree.leaves(values))


def repeat(count, step, carry, reverse=False):
    """`for k in range(count): carry = step(k, carry)`."""
    if _is_plain(count, carry):
        for k in reversed(range(count)) if reverse else range(count):
            carry = step(np.int64(k), carry)
        return carry
    leaves, structure = fd.tree.flatten(carry)

    def wrapped(values):
        return fd.tree.unflatten(structure, list(map(fd.Array, values)))

    def flat(k, values):
        return [xp.asarray(x)._value for x in fd.tree.leaves(step(fd.Array(k), wrapped(values)))]

    start = [xp.asarray(x)._value for x in leaves]
    return wrapped(for_values(flat, xp.asarray(count)._value, start, reverse))


def until(holds, step, carry):
    if not _is_plain(carry):
        return fd.while_loop(holds, step, carry)
    while holds(carry):
        carry = step(carry)
    return carry


def branch(condition, then, otherwise, operand):
    if _is_plain(condition):
        return then(operand) if condition else otherwise(operand)
    return fd.cond(condition, then, otherwise, operand)


def put(array, index, value):
    array[index] = value
    return array


def assert_as_python(function, *args, rtol=1e-12):
    """The compiled function gives what Python does on NumPy's arrays."""
    wanted = fd.tree.leaves(function(*fd.tree.map(np.copy, args)))
    compiled = fd.jit(lambda *given: function(*fd.tree.map(xp.copy, given)))
    for got, want in zip(fd.tree.leaves(compiled(*args)), wanted, strict=True):
        if np.asarray(want).dtype.kind == "f":
            np.testing.assert_allclose(got, want, rtol=rtol, atol=rtol)
        else:
            np.testing.assert_array_equal(got, want)
