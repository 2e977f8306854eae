"""Small programs written directly in the loop IR, so that a pass can be run with no other before it."""

import math

from fandhe.compiler import ir
from fandhe.compiler.ir import expressions, indices
from fandhe.core.dtypes import FLOAT64, INT64
from fandhe.primitives.elementwise import add
from fandhe.primitives.transcendental import exp


def buffers(size, *roles):
    return [ir.Buffer(size, FLOAT64, role) for role in roles]


def own_element(shape):
    return indices.ravel([indices.axis(*loop) for loop in enumerate(shape)], shape)


def exponential(target, source, shape=None, *, backwards=False):
    """`target = exp(source)`, or of `source` reversed."""
    shape = shape or (target.size,)
    index = own_element(shape)
    read = indices.combine([(index, -1)], math.prod(shape) - 1) if backwards else index
    return ir.Nest(shape, [ir.Store(target, index, expressions.apply(exp, expressions.load(source, read)))])


def total(target, source, shape, kept_axis):
    """The sums of a matrix along its other axis."""
    element = expressions.load(source, own_element(shape))
    return ir.Nest(shape, [ir.Store(target, indices.axis(kept_axis, shape[kept_axis]), element, add)])


def program(*steps):
    touched = dict.fromkeys(buffer for step in steps for buffer in (*step.reads(), *step.writes()))
    inputs, outputs = ([each for each in touched if each.role == role] for role in ("input", "output"))
    return ir.Program(inputs, {}, outputs, list(steps))


def loop(carries, *body):
    return ir.For(ir.Buffer(1, INT64), 5, False, carries, list(body))
