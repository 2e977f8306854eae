"""Affine analysis: what can be proved about traced integers while a tape is being recorded.

An integer is a linear form over atoms. An atom is anything else, such as an input or an element of an array.
Atoms are value-numbered, so the same operation on the same operands gives the same one. Some have bounds,
which may be forms over earlier atoms: a loop's index is below its count. Overflow of int32 and int64 is
ignored, and narrower integers are atoms.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np

from fandhe.core.spec import Value
from fandhe.core.tape import Equation, TapeTrace, TapeTracer, Var
from fandhe.core.trace import Tracer
from fandhe.interpreters.batch import BatchTracer
from fandhe.primitives import arithmetic, elementwise, indexing, layout

# A Python integer, or a traced int64 scalar.
Integer: TypeAlias = Any
Number: TypeAlias = int | Fraction

# How many operations back a value is followed, and how many substitutions one bound may take.
_DEEPEST, _MOST_STEPS = 48, 200
_serials = itertools.count()


class Bound(NamedTuple):
    """Candidates for a bound. With `each` all of them hold, and otherwise at least one does."""

    forms: tuple[Form, ...]
    each: bool = True


class Atom:
    __slots__ = ("__weakref__", "high", "is_batched", "low", "serial")

    def __init__(self, is_batched: bool) -> None:
        self.serial, self.is_batched = next(_serials), is_batched
        self.low = self.high = Bound(())


class Form(NamedTuple):
    """The sum of each atom times its factor, plus `constant`."""

    terms: frozenset[tuple[Atom, Number]] = frozenset()
    constant: Number = 0

    def plus(self, other: Form, factor: Number = 1) -> Form:
        total = dict(self.terms)
        for atom, coefficient in other.terms:
            total[atom] = total.get(atom, 0) + factor * coefficient
        terms = frozenset(pair for pair in total.items() if pair[1])
        return Form(terms, self.constant + factor * other.constant)

    def minus(self, other: Form) -> Form:
        return self.plus(other, -1)

    def times(self, factor: Number) -> Form:
        return Form().plus(self, factor)

    def shifted(self, offset: Number) -> Form:
        return Form(self.terms, self.constant + offset)

    def highest(self) -> float:
        """An upper bound, which is infinite if none is known."""
        found = _highest(self, iter(range(_MOST_STEPS)))
        return math.inf if found == math.inf else math.floor(found)

    def lowest(self) -> float:
        return -self.times(-1).highest()


def _highest(form: Form, fuel: Iterator[int]) -> Any:
    """Puts a bound in place of the latest atom, so that what it shares with the others cancels."""
    if not form.terms:
        return form.constant
    atom, factor = term = max(form.terms, key=lambda pair: pair[0].serial)
    bound = atom.high if factor > 0 else atom.low
    if not bound.forms or next(fuel, None) is None:
        return math.inf
    rest = Form(form.terms - {term}, form.constant)
    return (min if bound.each else max)(_highest(rest.plus(each, factor), fuel) for each in bound.forms)


_ATOMS: WeakValueDictionary[Any, Atom] = WeakValueDictionary()


def _alone(atom: Atom) -> Form:
    return Form(frozenset({(atom, 1)}))


def _interned(key: Any, is_batched: bool) -> Atom:
    return _ATOMS.setdefault(key, Atom(is_batched))


def _is_wide_integer(x: Value) -> bool:
    return bool(x.dtype.kind == "i" and x.dtype.itemsize >= 4)


def _linear(equation: Equation, operands: list[Form]) -> Form | None:
    primitive, (x, *rest) = equation.primitive, operands
    if primitive is indexing.check_range_p:
        return x
    if primitive is elementwise.convert_p:
        return x if equation.inputs[0].dtype.itemsize <= equation.outputs[0].dtype.itemsize else None
    if primitive is elementwise.negative:
        return x.times(-1)
    if primitive is elementwise.add or primitive is arithmetic.subtract:
        return x.plus(rest[0], 1 if primitive is elementwise.add else -1)
    if primitive is elementwise.multiply and not (x.terms and rest[0].terms):
        return x.times(rest[0].constant) if x.terms else rest[0].times(x.constant)
    return None


def _set_bounds(atom: Atom, equation: Equation, operands: list[Form]) -> None:
    primitive, choices = equation.primitive, tuple(operands[-2:])
    if primitive in (arithmetic.minimum, arithmetic.maximum, elementwise.where):
        atom.low = Bound(choices, primitive is arithmetic.maximum)
        atom.high = Bound(choices, primitive is arithmetic.minimum)
    elif primitive is elementwise.multiply:
        ends = [(each.lowest(), each.highest()) for each in operands]
        if all(map(math.isfinite, itertools.chain(*ends))):
            corners = [int(a * b) for a, b in itertools.product(*ends)]
            atom.low, atom.high = (Bound((Form(constant=end(corners)),)) for end in (min, max))
    elif primitive in (elementwise.convert_p, layout.sum_p):
        (source,) = equation.inputs
        if source.dtype.kind == "b" or (operands[0].lowest() >= 0 and operands[0].highest() <= 1):
            most = source.size // max(equation.outputs[0].size, 1)  # It counts the elements of a mask.
            atom.low, atom.high = Bound((Form(),)), Bound((Form(constant=most),))
    elif primitive in (arithmetic.floor_divide, arithmetic.remainder):
        x, (terms, divisor) = operands
        if terms or divisor <= 0:
            return
        low, high = Form(), Form(constant=divisor - 1)
        if primitive is arithmetic.floor_divide:
            low, high = x.minus(high).times(1 / Fraction(divisor)), x.times(1 / Fraction(divisor))
        atom.low, atom.high = Bound((low,)), Bound((high,))


class _Facts:
    """The forms of one trace's variables, found on demand."""

    def __init__(self) -> None:
        self.forms: dict[Var, Form] = {}
        self._producers: dict[Var, Equation] = {}
        self._seen = 0

    def of(self, trace: TapeTrace, var: Var, depth: int = 0) -> Form:
        if var not in self.forms:
            self._producers.update(
                (out, each) for each in trace.equations[self._seen :] for out in each.outputs
            )
            self._seen = len(trace.equations)
            self.forms[var] = self._find(trace, var, depth) or _alone(Atom(bool(var.shape)))
        return self.forms[var]

    def _find(self, trace: TapeTrace, var: Var, depth: int) -> Form | None:
        if var in trace.constants:
            value = trace.constants[var]
            return form_of(value) if isinstance(value, Tracer) or var.size <= 1 else None
        equation = self._producers.get(var)
        if equation is None or equation.primitive.multiple or depth > _DEEPEST:
            return None
        if equation.primitive.effectful and equation.primitive is not indexing.check_range_p:
            return None
        operands = [self.of(trace, each, depth + 1) for each in equation.inputs]
        is_integral = operands and all(map(_is_wide_integer, (var, *equation.inputs)))
        if is_integral and (form := _linear(equation, operands)) is not None:
            return form
        types = [(each.shape, each.dtype) for each in equation.inputs]
        atom = _interned((equation.primitive, *operands, *types, *equation.params.items()), bool(var.shape))
        if _is_wide_integer(var):
            _set_bounds(atom, equation, operands)
        return _alone(atom)


_FACTS: WeakKeyDictionary[TapeTrace, _Facts] = WeakKeyDictionary()


def _facts(trace: TapeTrace) -> _Facts:
    if trace not in _FACTS:
        _FACTS[trace] = _Facts()
    return _FACTS[trace]


def _of_elements(value: Value) -> Form:
    """Known elements. A batch of integers is the first of them, plus an atom for the differences."""
    elements, first = np.asarray(value), 0
    if _is_wide_integer(elements) and elements.size:
        first = int(elements.flat[0])
        if not elements.shape:
            return Form(constant=first)
        elements = elements.astype(np.int64) - first
    atom = _interned((elements.dtype, elements.shape, elements.tobytes()), bool(elements.shape))
    if _is_wide_integer(elements) and elements.size:
        atom.low, atom.high = (Bound((Form(constant=int(end)),)) for end in (elements.min(), elements.max()))
    return _alone(atom).shifted(first)


def _in_lanes(form: Form, level: int) -> Form:
    """The form of one example. Two calls of `vmap` over the same array do not have the same examples."""
    result = Form(constant=form.constant)
    for atom, factor in form.terms:
        if atom.is_batched:
            whole, atom = _alone(atom), _interned((level, atom), True)
            atom.low, atom.high = (
                Bound((Form(constant=int(end)),) if math.isfinite(end) else ())
                for end in (whole.lowest(), whole.highest())
            )
        result = result.plus(_alone(atom), factor)
    return result


def form_of(value: Integer) -> Form:
    """Values of one shape and dtype with equal forms are equal, whatever that dtype is."""
    if type(value) is int:
        return Form(constant=value)
    if isinstance(value, TapeTracer):
        return _facts(value.trace).of(value.trace, value.var)
    if type(value) is BatchTracer:
        return _in_lanes(form_of(value.batch), value.trace.level)
    return _alone(Atom(True)) if isinstance(value, Tracer) else _of_elements(value)


def same(x: Integer, y: Integer) -> bool:
    return x is y or form_of(x) == form_of(y)


def at_most(x: Integer, y: Integer) -> bool:
    """Whether `x <= y` is certain."""
    return form_of(x).minus(form_of(y)).highest() <= 0


def note_range(index: Value, start: Integer, stop: Integer) -> None:
    """States that `index`, an input of a loop's body, is in `range(start, stop)` whenever that body runs."""
    if (
        not isinstance(index, TapeTracer)
        or index.var not in index.trace.inputs
        or not _is_wide_integer(index)
    ):
        return
    low, high = form_of(start), form_of(stop)
    for atom, factor in high.terms:
        if len(high.terms) == 1 and factor == 1 and atom.low.each and atom.low.forms == atom.high.forms:
            # The stop is a maximum, and the body does not run for a choice that leaves the range empty.
            choices = [each.shifted(high.constant) for each in atom.low.forms]
            possible = [each for each in choices if each.minus(low).highest() > 0]
            high = possible[0] if len(possible) == 1 else high
    atom = Atom(False)
    atom.low, atom.high = Bound((low,)), Bound((high.shifted(-1),))
    _facts(index.trace).forms[index.var] = _alone(atom)
