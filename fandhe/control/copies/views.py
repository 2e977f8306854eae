"""Takes a few elements of a large view from the array under it, and writes them there.

`y.diagonal()[i]` would otherwise make the whole diagonal, or a whole cotangent for it. A write through a view
is recorded as a read of the view, a write to that, and a write of all of it back. Chains of basic indices
never get here, since `numpy/regions.py` folds them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fandhe.control.copies.choices import worth_avoiding
from fandhe.control.in_place import COSTLY_TO_COPY, READS, as_read, edited_operand
from fandhe.control.switch import cond_p
from fandhe.core.dtypes import INT64
from fandhe.core.spec import Shape, Value
from fandhe.core.tape import Equation, Tape, Var, record, tapes_in
from fandhe.interpreters.higher_order import HigherOrder, map_tapes
from fandhe.interpreters.schedule_reads import schedule_reads
from fandhe.interpreters.tape_edits import all_equations, spliced
from fandhe.primitives import layout
from fandhe.primitives.arithmetic import floor_divide
from fandhe.primitives.indexing import Window, gather_p, scatter_p, slice_p
from fandhe.primitives.layout import broadcast_p, reshape_p, transpose_p
from fandhe.primitives.windows import gather_window_p

_VIEWS = {*READS.values(), reshape_p, transpose_p, broadcast_p}
# Each element is then found by its own index, which pays only for a small share of them.
_SMALL_SHARE = 32

# For each axis of an array, positions along it. They broadcast together.
Places = list[Value]


def _at(indices: Value, places: Places) -> Value:
    """The elements of an index array, which may have been broadcast along some axes."""
    long = [(size, place) for size, place in zip(indices.shape, places, strict=True) if size > 1]
    indices = layout.reshape(indices, tuple(size for size, _ in long))
    return gather_p(indices, *_of_one_rank([place for _, place in long])) if long else indices


def _of_one_rank(places: Places) -> Places:
    rank = max(place.ndim for place in places)
    return [layout.reshape(place, (1,) * (rank - place.ndim) + place.shape) for place in places]


def _in_window(places: Places, window: Window) -> Places:
    rest = iter(places)
    return [np.array(x, INT64) if isinstance(x, int) else next(rest) * x.step + x.start for x in window]


def _reshaped(places: Places, shape: Shape, under: Shape) -> Places:
    if shape == under:
        return places
    flat: Value = np.zeros((), INT64)
    for place, size in zip(places, shape, strict=True):
        flat = flat * size + place
    found = []
    for size in under[:0:-1]:
        rest = floor_divide(flat, np.array(size, INT64))
        found.append(flat - rest * size)
        flat = rest
    return [flat, *found[::-1]]


def _under(view: Equation, places: Places, indices: Sequence[Value]) -> Places:
    """Where some elements of a view are in the array under it."""
    primitive, params, shape = view.primitive, view.params, view.inputs[0].shape
    if primitive is slice_p:
        return _in_window(places, params["window"])
    if primitive is transpose_p:
        return [places[axis] for axis in layout.inverse_permutation(params["axes"])]
    if primitive is reshape_p:
        return _reshaped(places, params["shape"], shape)
    if primitive is broadcast_p:
        pairs = zip(places[len(places) - len(shape) :], shape, strict=True)
        return [place if size > 1 else np.zeros((), INT64) for place, size in pairs]
    rank = indices[0].ndim
    shifts = [_at(each, places[:rank]) for each in indices]
    if primitive is gather_p:
        return [*shifts, *places[rank:]]
    found = _in_window(places[rank:], params["window"])
    for axis, shift in zip(params["axes"], shifts, strict=True):
        found[axis] = found[axis] + shift
    return _reshaped(found, params["shape"], shape)


def _is_small(part: Var, whole: Var) -> bool:
    return 0 < _SMALL_SHARE * part.size <= whole.size


class _Edited(NamedTuple):
    """The result of some small `writes` to a `view`."""

    view: Var
    writes: list[Equation]


class _Narrower:
    def __init__(self, tape: Tape) -> None:
        self.constants, self.equations = dict(tape.constants), list[Equation]()
        self.views: dict[Var, Equation] = {}
        self.edited: dict[Var, _Edited] = {}
        self.overwritten: set[Var] = set()
        # An array that is read whole anyway has nothing to gain.
        self.whole = set(tape.outputs)
        # The reshapes that are links in a chain of edits, and so are the array itself.
        self.links: set[Var] = set()
        for each in reversed(tape.equations):
            self.links.update(each.inputs[i] for i in _edited_operands(each))
            if each.primitive is reshape_p and each.outputs[0] in self.links:
                self.links.add(each.inputs[0])
            is_view = each.primitive in _VIEWS and self.whole.isdisjoint(each.outputs)
            is_part = each.primitive in _VIEWS and _is_small(each.outputs[0], each.inputs[0])
            if not (is_view or is_part or each.primitive in READS or _takes_views(each)):
                self.whole.update(each.inputs)
        self.least, self.changed = worth_avoiding(tape), False

    def _chain(self, var: Var) -> list[Equation]:
        """The views down from `var`, as far as an array that would not have to be copied for it."""
        chain = []
        while var not in self.whole and (view := self.views.get(var)):
            if view.inputs[0] in self.overwritten or (view.primitive is reshape_p and var in self.links):
                break
            chain.append(view)
            var = view.inputs[0]
        return chain

    def _direct(self, access: Equation, chain: list[Equation], x: Var, out: Var) -> Equation:
        """The read or write `access`, made through the views of `chain` on `x`, with the result `out`."""
        is_write = access.primitive in READS
        read = as_read(access) if is_write else access
        (part,), chain = read.outputs, [read, *chain]
        # A last reshape needs no divisions, since a window can see an array in any shape.
        is_reshaped = chain[-1].primitive is reshape_p and not is_write
        shape = chain.pop().outputs[0].shape if is_reshaped else x.shape
        indices = list(dict.fromkeys(var for view in chain for var in view.inputs[1:]))

        def function(whole: Value, new: Value, *values: Value) -> list[Value]:
            given = dict(zip(indices, values, strict=True))
            places = [layout.iota(part.shape, axis) for axis in range(part.ndim)]
            for view in chain:
                places = _under(view, places, [given[var] for var in view.inputs[1:]])
            places = _of_one_rank([layout.broadcast(places[0], part.shape), *places[1:]])
            if not is_write:
                window = {"window": (0,) * len(shape), "axes": tuple(range(len(shape)))}
                return [gather_window_p(whole, *places, shape=shape, **window)]
            # A view that can be written to has no element twice.
            params = {"add": access.params["add"], "unique": access.params.get("unique", True)}
            return [scatter_p(whole, new, *places, **params)]

        operands = [x, part if is_write else x, *indices]
        equations = spliced(record("jit", function, operands)[0], operands, self.constants)[0]
        self.changed = True
        for each in equations[:-1]:
            self.add(each)
        return replace(equations[-1], outputs=(out,))

    def _is_same(self, a: Var, b: Var) -> bool:
        known = self.constants
        return a is b or (a in known and b in known and np.array_equal(known[a], known[b]))

    def _puts_back(self, equation: Equation) -> _Edited | None:
        """If it gives the array under a view the writes that were made to that view, those."""
        is_write = equation.primitive in READS
        if not (equation.inputs and (edited := self.edited.get(equation.inputs[is_write]))):
            return None
        view = self.views[edited.view]
        if is_write:
            read = as_read(equation)
            is_same = read.params == view.params and len(read.inputs) == len(view.inputs)
            is_same = is_same and all(map(self._is_same, read.inputs, view.inputs))
            is_once = not equation.params["add"] and equation.params.get("unique", True)
            fits = read.primitive is view.primitive and is_same and is_once
        elif equation.primitive is view.primitive is transpose_p:
            fits = equation.params["axes"] == layout.inverse_permutation(view.params["axes"])
        else:
            is_back = equation.outputs[:1] and equation.outputs[0].shape == view.inputs[0].shape
            fits = equation.primitive is view.primitive is reshape_p and bool(is_back)
            fits = fits and view.inputs[0] in self.views and self._is_indirect(view.inputs[0])
        return edited if fits else None

    def _is_indirect(self, var: Var) -> bool:
        """Whether it is a view, and more than a reshape."""
        while (view := self.views.get(var)) and view.primitive is reshape_p:
            var = view.inputs[0]
        return view is not None

    def _sunk(self, equation: Equation) -> Equation:
        """A loop or a branch that makes its views for itself, where it then needs only parts of them."""
        assert isinstance(equation.primitive, HigherOrder)
        is_loop, params = equation.primitive.loops, equation.params
        tapes, first = tapes_in(params), int(not is_loop)
        carry = equation.primitive.carry(params)
        edited = {equation.inputs[i] for i in _edited_operands(equation)}
        for i in range(carry.start if is_loop else len(equation.inputs)):
            chain = self._chain(equation.inputs[i])
            if not chain or chain[-1].inputs[0] in edited:
                continue
            indices = (x for each in chain for x in each.inputs[1:])
            extra = list(dict.fromkeys([chain[-1].inputs[0], *indices]))
            views = Tape(extra, {}, chain[::-1], [equation.inputs[i]])
            found = [new for tape in tapes if (new := _with_view_inside(tape, i - first, views))]
            if len(found) == len(tapes):
                inputs = (*equation.inputs[:i], *extra, *equation.inputs[i + 1 :])
                changed = map_tapes(params, dict(zip(tapes, found, strict=True)).__getitem__)
                changed |= {"num_consts": carry.start + len(extra) - 1} if is_loop else {}
                self.changed = True
                return self._sunk(replace(equation, inputs=inputs, params=changed))
        return equation

    def add(self, equation: Equation) -> None:
        primitive, inputs, outputs = equation.primitive, equation.inputs, equation.outputs
        if edited := self._puts_back(equation):
            view = self.views[edited.view]
            x = view.inputs[0]
            for write in edited.writes:
                out = outputs[0] if write is edited.writes[-1] else Var(x)
                self.add(self._direct(write, [view], x, out))
                x = out
            return
        if (
            primitive in READS.values()
            and _is_small(outputs[0], inputs[0])
            and (chain := self._chain(inputs[0]))
        ):
            equation = self._direct(equation, chain, chain[-1].inputs[0], outputs[0])
        elif primitive in READS and _is_small(inputs[1], inputs[0]):
            before = self.edited.get(inputs[0], _Edited(inputs[0], []))
            if before.view in self.views:
                self.edited[outputs[0]] = _Edited(before.view, [*before.writes, equation])
        elif primitive is cond_p:
            branches = tuple(map(through_views, equation.params["branches"]))
            self.changed |= branches != equation.params["branches"]
            equation = replace(equation, params={"branches": branches})
        if _takes_views(equation):
            equation = self._sunk(equation)
        if primitive in _VIEWS and outputs[0].size >= self.least and inputs[0].shape:
            self.views[outputs[0]] = equation
        else:
            self.overwritten.update(equation.inputs[i] for i in _edited_operands(equation))
        self.equations.append(equation)


def _edited_operands(equation: Equation) -> set[int]:
    found = (edited_operand(equation, j) for j, var in enumerate(equation.outputs) if var.shape)
    return {i for i in found if i is not None and equation.primitive is not reshape_p}


def _takes_views(equation: Equation) -> bool:
    """A loop with loops inside may read each element often, and is better off with a compact copy."""
    if getattr(equation.primitive, "loops", False):
        inner = all_equations(equation.params["body"])
        return not any(getattr(each.primitive, "loops", False) for each in inner)
    return equation.primitive is cond_p


def _with_view_inside(tape: Tape, position: int, views: Tape) -> Tape | None:
    """The tape with the inputs of `views` in place of one of its own, if it need not then make that one."""
    extra, constants = list(map(Var, views.inputs)), dict[Var, Value]()
    first, (view,) = spliced(views, extra, constants)
    before, after = tape.inputs[:position], tape.inputs[position + 1 :]
    rest, outputs = spliced(tape, [*before, view, *after], constants)
    found = through_views(Tape([*before, *extra, *after], constants, [*first, *rest], outputs))
    found = found.pruned(found.outputs)
    return None if any(view in each.outputs for each in found.equations) else found


def through_views(tape: Tape) -> Tape:
    """The tape itself, if it has no such access."""
    if not any(x.primitive in _VIEWS and x.outputs[0].size >= COSTLY_TO_COPY for x in all_equations(tape)):
        return tape
    narrower = _Narrower(tape)
    for equation in tape.equations:
        narrower.add(equation)
    if not narrower.changed:
        return tape
    found = Tape(tape.inputs, narrower.constants, narrower.equations, tape.outputs)
    return schedule_reads(found.pruned(found.outputs))
