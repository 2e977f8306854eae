"""The elements of a ragged array as a function of their position, and the loops that consume them.

Only the ragged axes are looped over. At each position along them, the static axes make an ordinary value.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fandhe.control.for_loop import for_values
from fandhe.control.scratch import scratch
from fandhe.core.array import Array, View
from fandhe.core.devices import gpu_in_use
from fandhe.core.dtypes import INT64, DType
from fandhe.core.errors import ShapeError
from fandhe.core.spec import Shape, Spec, Value
from fandhe.core.trace import Tracer
from fandhe.interpreters.affine import Form, Integer, at_most, form_of, same
from fandhe.interpreters.flags import Values
from fandhe.numpy.regions import NEW_AXIS, Axis, Region, as_value, sized, times
from fandhe.primitives import layout
from fandhe.primitives.checks import require
from fandhe.primitives.elementwise import convert, where

Axes = tuple[Axis, ...]
Positions = tuple[Value, ...]

# A static axis up to this size is never looped over, as its strided elements are all in the cache at once.
_SHORT_AXIS = 8


def filling(axes: Sequence[Axis]) -> Region:
    """The region with these sizes at the start of an array that has their bounds for its shape."""
    own = tuple(axis._replace(source=i, step=1) for i, axis in enumerate(axes))
    return Region(tuple(axis.bound for axis in axes), (0,) * len(axes), own)


def static_shape(axes: Sequence[Axis]) -> Shape:
    return tuple(axis.size for axis in axes if not axis.is_ragged)


def at(region: Region, positions: Positions) -> Region:
    """What is left of a region at a position along each of its ragged axes."""
    given = iter(positions)
    starts = tuple(next(given) if axis.is_ragged else 0 for axis in region.axes)
    rest = tuple(axis for axis in filling(region.axes).axes if not axis.is_ragged)
    return region.then(Region(region.shape, starts, rest))


class Leaf(NamedTuple):
    """A region of a value. None stands for the integers from 0."""

    value: Value | None
    region: Region

    def read(self, positions: Positions) -> Value:
        region = at(self.region, positions)
        if self.value is not None:
            return region.get(self.value)
        shape = tuple(1 if axis.source is None else axis.size for axis in region.axes)
        steps = (times(axis.step, layout.iota(shape, i)) for i, axis in enumerate(region.axes))
        return (
            as_value(region.starts[0]) + sum(steps, np.zeros(shape, INT64))
            if shape
            else as_value(region.starts[0])
        )


class Read(NamedTuple):
    """The value that an array had when a formula was made from it. One that is `gathered` is in no leaf."""

    array: Array
    value: Value
    gathered: bool = False

    @classmethod
    def of(cls, x: Array, gathered: bool = False) -> Read:
        root = x._root if isinstance(x, View) else x
        return cls(root, root._value, gathered)


class Formula(NamedTuple):
    """An elementwise `function` of `leaves`, which all have these `axes`. `cost` counts its operations."""

    axes: Axes
    dtype: DType
    leaves: tuple[Leaf, ...]
    function: Callable[..., Value] = lambda x: x
    cost: int = 1
    reads: tuple[Read, ...] = ()

    @classmethod
    def of(cls, value: Value, region: Region | None = None) -> Formula:
        region = region or Region.whole(value.shape)
        return cls(region.axes, value.dtype, (Leaf(value, region),))

    def element(self, positions: Positions) -> Value:
        result = self.function(*(leaf.read(positions) for leaf in self.leaves))
        return layout.broadcast(result, static_shape(self.axes))

    def then(self, region: Region) -> Formula:
        """A region of these elements."""
        leaves = tuple(Leaf(leaf.value, leaf.region.then(region)) for leaf in self.leaves)
        return self._replace(axes=region.axes, leaves=leaves)

    def stretched(self, axes: Axes) -> Formula:
        """Broadcast to `axes`. Each of its sizes must be the same as theirs, or 1."""
        extra = len(axes) - len(self.axes)
        inner = [axis._replace(source=None, step=0) for axis in axes]
        for i, (own, axis) in enumerate(zip(self.axes, axes[extra:], strict=True)):
            if same(own.size, axis.size) or at_most(2, own.size):
                inner[extra + i] = axis._replace(source=i, step=1)
            elif own.bound > 1:
                inner[extra + i] = axis._replace(source=i, step=convert(own.size != 1, INT64))
        return self.then(Region((), (0,) * len(self.axes), tuple(inner)))


def combined(function: Callable[..., Value], dtype: DType, operands: Sequence[Formula]) -> Formula:
    """An elementwise function of formulas that have the same axes."""
    ends = list(itertools.accumulate((len(each.leaves) for each in operands), initial=0))

    def composed(*elements: Value) -> Value:
        spans = zip(operands, itertools.pairwise(ends), strict=True)
        return function(*(each.function(*elements[start:stop]) for each, (start, stop) in spans))

    leaves = tuple(leaf for each in operands for leaf in each.leaves)
    cost, reads = 1 + sum(each.cost for each in operands), tuple(x for each in operands for x in each.reads)
    return Formula(operands[0].axes, dtype, leaves, composed, cost, reads)


def looped(axis: Axis) -> Axis:
    """The axis as one that is looped over, even if its size is known."""
    return axis._replace(size=as_value(axis.size)) if axis.bound else axis


def by_rows(formula: Formula) -> Formula:
    """The formula with the long axes before a ragged one looped over too, so that loops follow C order."""
    last = max((i for i, axis in enumerate(formula.axes) if axis.is_ragged), default=0)
    axes = [looped(x) if i < last and x.bound > _SHORT_AXIS else x for i, x in enumerate(formula.axes)]
    return formula if gpu_in_use() else formula.then(filling(axes))


def is_traced_axis(axis: Axis) -> bool:
    return isinstance(axis.size, Tracer)


def check_lengths(operation: str, holds: Value, error: type[Exception] = ShapeError) -> None:
    advice = "the lengths of the arrays do not match. One of them comes from a traced slice or mask."
    require(operation, np.asarray(holds) if type(holds) is bool else holds, advice, error)


def joint_axis(operation: str, a: Axis, b: Axis) -> Axis:
    """The axis that two broadcast to."""
    for one, other in ((a, b), (b, a)):
        if not one.is_ragged and one.size == 1:
            return other
    if same(a.size, b.size):
        return (a if a.is_ragged else b)._replace(bound=min(a.bound, b.bound))
    if not (a.is_ragged or b.is_ragged):
        raise ShapeError(f"{operation}: axes of sizes {a.size} and {b.size} cannot be broadcast together.")
    check_lengths(operation, (a.size == b.size) | (a.size == 1) | (b.size == 1))
    for one in (a, b):
        if one.bound == 0 or at_most(2, one.size):
            return looped(one)
    size = where(as_value(a.size) == 1, as_value(b.size), as_value(a.size))
    return looped(sized(None, 1, size, max(a.bound, b.bound)))._replace(is_window=a.is_window and b.is_window)


def broadcast(operation: str, operands: Sequence[Formula]) -> list[Formula]:
    axes = [NEW_AXIS] * max(len(each.axes) for each in operands)
    for each in operands:
        for i, axis in enumerate(each.axes, len(axes) - len(each.axes)):
            axes[i] = joint_axis(operation, axes[i], axis)
    return [each.stretched(tuple(axes)) for each in operands]


def fitted(part: Formula, target: Axes) -> Formula:
    """The right-hand side of an assignment, broadcast to its target. An axis is ragged if either's is."""
    extra = max(len(part.axes) - len(target), 0)
    axes = [NEW_AXIS] * extra + list(target)
    for i, own in enumerate(part.axes, len(axes) - len(part.axes)):
        size = axes[i].size
        if own.is_ragged or axes[i].is_ragged:
            if not same(own.size, size) and not same(own.size, 1):
                check_lengths("assignment", (own.size == size) | (own.size == 1))
            axes[i] = looped(axes[i])
        elif own.size not in (1, size):
            raise ShapeError(f"assignment: an axis of size {own.size} does not fit one of size {size}.")
    part = part.stretched(tuple(axes))
    return part.then(Region((), (0,) * len(axes), filling(axes).axes[extra:]))


def loop_over(axes: Sequence[Axis], step: Callable[[Positions, Values], Values], carry: Values) -> Values:
    """The last `carry = step(positions, carry)`, over the positions of the ragged axes in C order."""
    counts = [axis.size for axis in axes if axis.is_ragged]

    def nest(positions: Positions, values: Values) -> Values:
        if len(positions) == len(counts):
            return step(positions, values)
        return for_values(lambda k, state: nest((*positions, k), state), counts[len(positions)], values)

    return nest((), carry) if all(axis.bound for axis in axes if axis.is_ragged) else carry


def loop(axes: Sequence[Axis], step: Callable[[Positions, Value], Value], carry: Value) -> Value:
    """`loop_over`, with one carry."""
    return loop_over(axes, lambda positions, values: [step(positions, values[0])], [carry])[0]


def room(axes: Sequence[Axis], dtype: DType) -> Value:
    """A value that has the bounds for its shape, and any elements."""
    return scratch(Spec(filling(axes).under, dtype), [axis.size for axis in axes])


def tabulate(axes: Axes, blank: Value, element: Callable[[Positions], Value]) -> Value:
    """`blank`, with the elements in `filling(axes)`."""
    region = filling(axes)
    return loop(axes, lambda k, value: at(region, k).put(value, element(k)), blank) if blank.size else blank


def table_of(formula: Formula, fill: complex | None = None) -> Value:
    """The elements at the start of a value that has the bounds for its shape. The rest are `fill`, if any."""
    rows, dtype = by_rows(formula), formula.dtype
    blank = room(rows.axes, dtype) if fill is None else layout.full(filling(rows.axes).under, fill, dtype)
    return tabulate(rows.axes, blank, rows.element)


def stored(formula: Formula) -> Formula:
    return Formula.of(table_of(formula), filling(formula.axes))


def _extent(region: Region, source: int) -> tuple[Form, Form] | None:
    """The lowest and the highest position along an axis of the array under the region."""
    first = form_of(region.starts[source])
    axis = next((axis for axis in region.axes if axis.source == source), NEW_AXIS)
    if type(axis.step) is not int:
        return None
    last = first.plus(form_of(axis.size).shifted(-1), axis.step)
    return (first, last) if axis.step >= 0 else (last, first)


def _reads_no_earlier_write(source: Region, target: Region) -> bool:
    """Whether a loop that writes `target` finds the old elements in `source` at every step."""
    if source.under != target.under:
        return False
    if all(
        a.source == b.source
        and (
            a.source is None
            or (same(a.step, b.step) and same(source.starts[a.source], target.starts[a.source]))
        )
        for a, b in zip(source.axes, target.axes, strict=True)
        if b.is_ragged
    ):
        return True
    for axis in range(len(target.under)):
        one, other = _extent(source, axis), _extent(target, axis)
        if one and other and min(one[1].minus(other[0]).highest(), other[1].minus(one[0]).highest()) < 0:
            return True
    return False


def _set_aside(leaf: Leaf) -> Leaf:
    """A copy of a leaf, which holds each element once however far it is broadcast."""
    own = tuple(NEW_AXIS if axis.source is None else axis for axis in leaf.region.axes)
    (copy,) = stored(Formula.of(leaf.value, leaf.region._replace(axes=own))).leaves
    pairs = zip(leaf.region.axes, copy.region.axes, strict=True)
    return Leaf(copy.value, copy.region._replace(axes=tuple(a if a.source is None else b for a, b in pairs)))


def assigned(value: Value, region: Region, part: Formula, add: bool) -> Value:
    """`value` with `part` set or added in `region`, by a loop that changes it in place."""
    if any(read.gathered and read.value is value for read in part.reads):
        part = stored(part)
    part = by_rows(fitted(part, region.axes))
    if any(axis.bound == 0 for axis in part.axes):
        return value
    region = region.then(filling(part.axes))
    leaves = [
        _set_aside(leaf) if leaf.value is value and not _reads_no_earlier_write(leaf.region, region) else leaf
        for leaf in part.leaves
    ]

    def step(positions: Positions, current: Value) -> Value:
        # Reading the old value instead would keep it alive, and so have the whole array copied.
        live = tuple(Leaf(current, leaf.region) if leaf.value is value else leaf for leaf in leaves)
        return at(region, positions).put(current, part._replace(leaves=live).element(positions), add)

    return loop(region.axes, step, value)


def counting(axis: Axis, start: Integer = 0, step: Integer = 1) -> Formula:
    """The integers from `start`, `step` apart."""
    region = Region((), (start,), (axis._replace(source=0, step=step),))
    return Formula(region.axes, INT64, (Leaf(None, region),))
