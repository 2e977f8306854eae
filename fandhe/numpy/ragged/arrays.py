"""The handle of a slice with traced ends, or of an array that was computed from one."""

from __future__ import annotations

from typing import Any

from fandhe.core.array import Array, ArrayLike, Lens, WeakScalar
from fandhe.core.dtypes import DType
from fandhe.core.errors import ShapeError
from fandhe.core.ownership import snapshot
from fandhe.core.ragged import Ragged, needs_static_shape
from fandhe.core.spec import Shape, Value
from fandhe.core.tape import recording_under
from fandhe.core.trace import open_traces
from fandhe.numpy.operands import value_of
from fandhe.numpy.ragged import formulas
from fandhe.numpy.ragged.formulas import Axes, Formula, Leaf, Read, filling, is_traced_axis
from fandhe.numpy.regions import Axis, Place, Region, as_value, is_recorded_view
from fandhe.primitives.checks import require

# A longer formula is stored, so that using a result twice cannot double the work again and again.
_LONGEST = 96


class Temporary:
    """The elements of a result. They are a formula until something needs them in memory."""

    def __init__(self, formula: Formula) -> None:
        self.dtype, self._depth, self._version = formula.dtype, len(open_traces()), Array(None)._version
        self.formula = formula
        self.buffer: Array | None = None

    @property
    def is_pending(self) -> bool:
        """Whether the formula is still the best way to its elements.

        In a loop that has begun since, it would be computed at each step. After a write to an array that it
        reads, it would keep the old value alive, and so have the whole array copied.
        """
        if self.buffer is not None or len(open_traces()) != self._depth:
            return False
        return all(read.array._value is read.value for read in self.formula.reads)

    def stored(self) -> Array:
        if self.buffer is None:
            # A loop that writes to it needs the buffer to exist before the first step.
            with recording_under(self._depth):
                self.buffer = Array(formulas.table_of(self.formula))
            self.buffer._version = self._version
        return self.buffer


class Lazy(Ragged):
    """A `region` of `base`, or the real or imaginary `parts` of one. It is read only when it is used."""

    __slots__ = ("_base", "_parts", "_region")

    def __init__(self, base: Array | Temporary, region: Region, parts: tuple[Lens, ...] = ()) -> None:
        self._base, self._region, self._parts, self._version = base, region, parts, 0

    @property
    def dtype(self) -> DType:
        return self._base.dtype.type().real.dtype if self._parts else self._base.dtype

    @property
    def ndim(self) -> int:
        return len(self._region.axes)

    @property
    def shape(self) -> tuple[Any, ...]:
        axes = self._region.axes
        return tuple(WeakScalar(axis.size) if is_traced_axis(axis) else int(axis.size) for axis in axes)

    def _pending(self) -> Temporary | None:
        """Its base, if that is still a formula."""
        return self._base if isinstance(self._base, Temporary) and self._base.is_pending else None

    def _place(self) -> Place:
        base = self._base.stored() if isinstance(self._base, Temporary) else self._base
        return Place(base, self._region, self._parts)

    def _formula(self) -> Formula:
        """Its elements as they are now."""
        if pending := self._pending():
            whole = pending.formula.then(self._region)
        else:
            base = self._place().base
            whole = Formula.of(base._value, self._region)._replace(reads=(Read.of(base),))
        for part in self._parts:
            whole = formulas.combined(part.get, self.dtype, [whole])
        return whole

    def _within(self, region: Region) -> Array:
        """The view of another region of its base."""
        other = Lazy(self._base, region, self._parts)
        return other if region.is_ragged else other._place().view()

    def _full_shape(self) -> Shape | None:
        axes = self._region.axes
        is_known = all(axis.is_window or not is_traced_axis(axis) for axis in axes)
        return tuple(x.bound if is_traced_axis(x) else int(x.size) for x in axes) if is_known else None

    def _with_shape(self, operation: str, shape: tuple[Any, ...]) -> Array:
        axes = list(filling(self._region.axes).axes)
        for i, (size, own) in enumerate(zip(shape, self._region.axes, strict=False)):
            advice = (
                f"this needs a slice or a selection of length {size}, but it has another. A slice is cut "
                "short at an end of its array."
            )
            require(operation, as_value(own.size) == size, advice, ShapeError)
            if size > own.bound or type(own.step) is not int:
                raise needs_static_shape(operation)
            axes[i] = Axis(i, 1, size, size)
        return self._within(self._region.then(Region(self._region.shape, (0,) * self.ndim, tuple(axes))))

    def _assign(self, part: Formula, add: bool = False) -> None:
        pending = self._pending()
        replaces = pending and self._region.equals(filling(pending.formula.axes))
        if pending and replaces and not (add or self._parts):
            part = formulas.fitted(part, self._region.axes)
            if [axis.is_ragged for axis in part.axes] == [axis.is_ragged for axis in self._region.axes]:
                pending.formula = _kept(part)
                return
        assign(self._place(), part, add)


def replace(x: Array, value: Value) -> None:
    """Within an edit the old value could be overwritten, while a batched loop still selects from it."""
    x._edit(lambda _: value)


def assign(place: Place, part: Formula, add: bool = False) -> None:
    base, region, parts = place
    if parts:
        (lens,), adds = parts, add

        def with_part(old: Value, new: Value) -> Value:
            return lens.put(old, lens.get(old) + new if adds else new)

        part = formulas.fitted(part, region.axes)
        wholes = Formula.of(base._value, region.then(filling(part.axes)))
        part, add = formulas.combined(with_part, base.dtype, [wholes, part]), False
    replace(base, formulas.assigned(base._value, region, part, add))


def viewed(place: Place) -> Array:
    return Lazy(*place) if place.region.is_ragged else place.view()


def formula_of(operation: str, x: ArrayLike) -> Formula:
    """The elements of a `Lazy` or of an array of static shape."""
    if isinstance(x, Lazy):
        return x._formula()
    if isinstance(x, Array) and is_recorded_view(x) and not (place := Place.of(x)).parts:
        # A loop that writes to the base can then read the part from there.
        return Lazy(*place)._formula()
    return Formula.of(value_of(operation, x))


def _kept(formula: Formula) -> Formula:
    """The formula, fit to be used later."""
    if formula.cost > _LONGEST:
        return formulas.stored(formula)
    leaves = (
        Leaf(leaf.value if leaf.value is None else snapshot(leaf.value), leaf.region)
        for leaf in formula.leaves
    )
    return formula._replace(leaves=tuple(leaves))


def from_table(table: Value, axes: Axes) -> Array:
    """The array of a result of `formulas.table_of`."""
    region = Region.whole(table.shape).then(filling(axes))
    if any(map(is_traced_axis, axes)):
        return Lazy(Array(table), region)
    return Array(snapshot(Region.whole(table.shape).then(Region.whole(filling(axes).under)).get(table)))


def computed(formula: Formula) -> Array:
    """A new array with these elements, computed now."""
    return from_table(formulas.table_of(formula), formula.axes)


def deferred(formula: Formula) -> Array:
    """A new array with these elements. It is lazy, unless its shape is static."""
    if not any(map(is_traced_axis, formula.axes)):
        return computed(formula)
    return Lazy(Temporary(_kept(formula)), filling(formula.axes))
