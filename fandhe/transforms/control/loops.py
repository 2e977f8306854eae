"""`scan`, `fori_loop` and `while_loop`: loops that stay loops when compiled."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from fandhe.control.for_loop import for_values
from fandhe.control.reverse_loop import BUDGET
from fandhe.control.scan import row_of, scan_tape, scan_values
from fandhe.control.while_loop import while_values
from fandhe.core import dtypes, ownership, pytree
from fandhe.core.array import Array, WeakScalar
from fandhe.core.devices import is_traced
from fandhe.core.errors import ArgumentError, DTypeError, ShapeError, StepLimitError, TreeError
from fandhe.core.pytree import Tree
from fandhe.core.settings import settings
from fandhe.core.spec import Value, describe, spec_of
from fandhe.core.tape import Tape, record
from fandhe.interpreters.affine import note_range
from fandhe.interpreters.flags import Values, groups
from fandhe.interpreters.jvp import recording
from fandhe.numpy.operands import cast, common_dtype
from fandhe.primitives import concatenation, indexing, layout
from fandhe.primitives.casts import convert
from fandhe.transforms import boundary
from fandhe.transforms.boundary import Flat
from fandhe.transforms.control import progress as bars
from fandhe.transforms.control.branches import Widening, scalar, truth
from fandhe.transforms.control.progress import Bar
from fandhe.transforms.options import as_count


class Carry:
    """Checks that a loop's carry keeps its structure, shapes and dtypes from step to step.

    A leaf that starts as a Python scalar takes the dtype that the body gives it.
    """

    def __init__(self, operation: str, body: object, init: Tree, index: Array | None = None) -> None:
        """With an `index` the carry is the pair `(index, init)`, and errors speak only of `init`."""
        self.operation, self._indexed = operation, index is not None
        self._widens = type(body) is Widening
        self.flat = Flat.of(operation, "carry", init)
        self._shown = self.flat.structure
        if self._indexed:
            self.flat = Flat.of(operation, "carry", (index, init))
        self.specs = list(map(spec_of, self.flat.values))
        self._started_weak = [kind is WeakScalar for kind in self.flat.kinds]
        self._changed = False

    def start(self) -> list[Value]:
        """The first values, in the dtypes found so far."""
        triples = zip(self.flat.values, self._started_weak, self.specs, strict=True)
        return [
            cast(self.operation, WeakScalar(x), to.dtype) if weak else convert(x, to.dtype)
            for x, weak, to in triples
        ]

    def changed(self) -> bool:
        """Whether a leaf has taken a new type since the last call. The body must then be traced again."""
        changed, self._changed = self._changed, False
        return changed

    def accept(self, tree: Tree) -> list[Value]:
        """Checks the carry that the body returned, and returns its flat values."""
        leaves, structure = pytree.flatten(tree)
        if structure != self.flat.structure:
            found = structure.child(1) if self._indexed else structure
            raise TreeError(
                f"{self.operation}: the carry goes into the body as {pytree.show(self._shown)} and "
                f"comes out as {pytree.show(found)}. Return it in the structure of the initial value."
            )
        new = Flat(self.operation, "carry", leaves, structure)
        return [self._fit(i, *pair) for i, pair in enumerate(zip(new.values, new.kinds, strict=True))]

    def _fit(self, i: int, value: Value, kind: type[Array]) -> Value:
        old, was_weak = self.specs[i], self.flat.kinds[i] is WeakScalar
        if value.shape != old.shape:
            raise ShapeError(f"{self._problem(i, value)} Start it with the shape that it keeps.")
        if kind is WeakScalar and dtypes.holds_weak(old.dtype, value.dtype):
            return cast(self.operation, WeakScalar(value), old.dtype)
        if value.dtype == old.dtype and not was_weak:
            return value
        if was_weak:
            widens = dtypes.holds_weak(value.dtype, old.dtype)
        elif self._widens and Widening.joins(old.dtype, value.dtype):
            if not (widens := value.dtype.itemsize > old.dtype.itemsize):
                return convert(value, old.dtype)
        else:
            widens = self._started_weak[i] and dtypes.promote(old.dtype, value.dtype) == value.dtype
        if not widens:
            raise DTypeError(f"{self._problem(i, value)} Start it in its final dtype, or use xp.astype.")
        self.specs[i], self.flat.kinds[i], self._changed = spec_of(value), kind, True
        return value

    def _problem(self, i: int, value: Value) -> str:
        path = pytree.path_of(self._shown, i - self._indexed)
        return (
            f"{self.operation}: the carry{path} goes into the body as "
            f"{describe(self.specs[i])} and comes out as {describe(value)}."
        )


def _length(xs: Flat, length: int | None) -> int:
    sizes = {} if length is None else {"length": as_count("scan", "length", length)}
    for i, x in enumerate(xs.values):
        name = f"xs{pytree.path_of(xs.structure, i)}"
        if not x.shape:
            raise ShapeError(
                f"scan: {name} is {describe(x)}, with no axis to loop over. A list counts as a pytree, so "
                "make it an array with xp.asarray. Close over what every step shares."
            )
        sizes[name] = x.shape[0]
    if not sizes:
        raise ArgumentError("scan: xs holds no arrays, so pass length= to say how many steps to take.")
    if len(set(sizes.values())) > 1:
        found = ", ".join(f"{name} has {size}" for name, size in sizes.items())
        raise ShapeError(f"scan: the numbers of steps differ: {found}. The first axes must agree.")
    return sizes.popitem()[1]


def _trace_body(carry: Carry, body: Callable[..., Iterable[Value]], rows: Values) -> tuple[Tape, list[Value]]:
    while True:
        recorded = record(carry.operation, body, [*carry.specs, *rows])
        if not carry.changed():
            return recorded


# From the constants, the carry, some rows of `xs` and their number, to the results of a scan over those.
_Steps = Callable[[Values, Values, Values, int], list[Value]]


def _in_blocks(
    block: _Steps, rest: _Steps, size: int, reverse: bool, bar: Bar | None, *operands: Any
) -> list[Value]:
    """A scan that takes `size` steps at a time, and then those that are left over."""
    consts, carry, xs, length = operands
    n, rounds = len(carry), length // size
    done = rounds * size
    bulk, left = range(done), range(done, length)
    if reverse:
        bulk, left = range(length - done, length), range(length - done)

    def step(fixed: Values, state: Values, blocks: Values) -> list[Value]:
        outs = block(fixed, state, blocks[: len(xs)], size)
        if bar is not None:
            bar.reach(blocks[-1])
        return outs

    blocks = [layout.reshape(indexing.cut(x, 0, bulk), (rounds, size, *x.shape[1:])) for x in xs]
    if bar is not None:
        blocks.append(np.arange(size, done + 1, size, dtype=dtypes.INT64)[:: -1 if reverse else 1].copy())
    carry, stacked = groups(scan_values(step, consts, carry, blocks, rounds, reverse), n)
    ys = [layout.reshape(y, (done, *y.shape[2:])) for y in stacked]
    if left:
        carry, last = groups(rest(consts, carry, [indexing.cut(x, 0, left) for x in xs], len(left)), n)
        ys = [concatenation.concat(pair[::-1] if reverse else pair, 0) for pair in zip(ys, last, strict=True)]
        if bar is not None:
            bar.reach(length)
    return [*carry, *ys]


def _rolled(
    body: Tape, reverse: bool, unroll: int, consts: Values, carry: Values, xs: Values, length: int
) -> list[Value]:
    """A scan with `unroll` steps in each turn."""
    if min(unroll, length) <= 1:
        return scan_tape(body, consts, carry, xs, length, reverse)

    def block(fixed: Values, state: Values, blocks: Values, size: int) -> list[Value]:
        rows: list[Values] = [()] * size
        for i in reversed(range(size)) if reverse else range(size):
            outs = body(*fixed, *state, *(indexing.cut(x, 0, i) for x in blocks))
            state, rows[i] = groups(outs, len(carry))
        return [*state, *(concatenation.stack(column, 0) for column in zip(*rows, strict=True))]

    rest = partial(_rolled, body, reverse, 1)
    return _in_blocks(block, rest, min(unroll, length), reverse, None, consts, carry, xs, length)


def _in_python(
    carry: Carry, body: Callable[..., Values], xs: Values, length: int, reverse: bool, bar: Bar | None
) -> list[Value]:
    """A scan that calls its body at each step, as under `disable_jit`."""
    state, rows = carry.start(), list[Values]()
    for i in range(length)[:: -1 if reverse else 1]:
        outs = body(*state, *(indexing.cut(x, 0, i) for x in xs))
        state, row = map(list, groups(map(ownership.snapshot, outs), len(state)))
        rows.append(row)
        if bar is not None:
            bar.reach(len(rows))
    # A carry that starts as a Python scalar has its final dtype only in the later steps.
    ys = [[convert(y, column[-1].dtype) for y in column] for column in zip(*rows, strict=True)]
    return [*state, *(concatenation.stack(column[:: -1 if reverse else 1], 0) for column in ys)]


def _scan(
    carry: Carry,
    f: Callable[[Any, Any], Any],
    xs: Flat,
    length: int,
    reverse: bool,
    unroll: int | bool,
    progress: bool | str,
) -> tuple[Tree, Tree]:
    n, results = len(carry.specs), list[Flat]()

    def body(*values: Value) -> list[Value]:
        pair = f(carry.flat.rebuild(values[:n]), xs.rebuild(values[n:]))
        if not isinstance(pair, (tuple, list)) or len(pair) != 2:
            raise DTypeError(
                f"scan: the body must return a pair (carry, y), not {pytree.show(pytree.flatten(pair)[1])}. "
                "Return (carry, None) if there is nothing to stack."
            )
        results[1:] = [Flat.of(carry.operation, "output", pair[1])] * (1 if results else 2)
        if results[0].structure != results[-1].structure:
            first, last = (pytree.show(each.structure) for each in results)
            raise TreeError(f"scan: one step's output is {first}, and another's {last}.")
        return [*carry.accept(pair[0]), *results[-1].values]

    at_once = length if unroll is True else min(as_count(carry.operation, "unroll", unroll), length)
    with bars.showing(carry.operation, progress, length) as bar:
        if settings.jit_disabled and length and not recording():
            outs = _in_python(carry, body, xs.values, length, reverse, bar)
        else:
            tape, consts = _trace_body(carry, body, list(map(row_of, xs.values)))
            run = steps = partial(_rolled, tape, reverse, at_once)
            if bar is not None:
                run = partial(_in_blocks, steps, steps, bars.block_length(tape, length), reverse, bar)
            outs = run(consts, carry.start(), xs.values, length)
    return carry.flat.rebuild(outs[:n]), results[-1].rebuild(outs[n:])


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Tree,
    xs: Tree = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
    *,
    progress: bool | str = False,
) -> tuple[Any, Any]:
    """`(the last carry, the stacked outputs)` of `carry, y = f(carry, x)` for each row `x` of `xs`.

    The carry, `xs` and the outputs are pytrees. With no `xs`, `length` gives the number of steps.
    `reverse` starts from the last row, and `unroll` puts that many steps in each turn of the loop.
    `f` is traced, so its Python code cannot branch on its arguments. `progress` is True, or a label, to
    show a progress bar while the loop runs.

    >>> scan(lambda total, x: (total + x, total), 0.0, np.array([1.0, 2.0, 3.0]))
    (array(6.), array([0., 1., 3.]))
    """
    boundary.check_callable("scan", f)

    def run(init: Tree, xs: Tree) -> tuple[Tree, Tree]:
        rows = Flat.of("scan", "xs", xs)
        return _scan(Carry("scan", f, init), f, rows, _length(rows, length), bool(reverse), unroll, progress)

    return boundary.outermost("scan", run)(init, xs)


def _while(
    carry: Carry,
    cond_fun: Callable[[Any], Any],
    body_fun: Callable[[Any], Any],
    max_steps: int | None,
    bar: Bar | None,
) -> Tree:
    operation, rebuild = carry.operation, carry.flat.rebuild
    limit = None if max_steps is None else as_count(operation, "max_steps", max_steps)
    overrun = (
        f"{operation}: the loop is still running after max_steps={limit} steps. Raise max_steps, or check "
        "the condition."
    )
    # The body may write again to a buffer that it has returned.
    values, steps, going = list(map(ownership.snapshot, carry.start())), 0, None
    while not recording() and not is_traced(going := truth(operation, cond_fun(rebuild(values)))):
        if not going:
            return rebuild(values)
        if steps == limit:
            raise StepLimitError(overrun)
        # Once only the body holds the carry, it can update an array in place.
        state, values = [rebuild(values)], []
        values, steps = list(map(ownership.snapshot, carry.accept(body_fun(state.pop())))), steps + 1
        if bar is not None:
            bar.reach(steps)
    carry.flat.values = values
    body, consts = _trace_body(carry, lambda *xs: carry.accept(body_fun(rebuild(xs))), ())
    n = len(values)

    def holds(_: Values, state: Values) -> list[Value]:
        return [truth(operation, cond_fun(rebuild(state[:n])))]

    def step(fixed: Values, state: Values) -> list[Value]:
        if limit is None:
            return body(*fixed, *state)
        taken = indexing.check_range_p(state[n], low=0, high=limit, error=StepLimitError, message=overrun)
        return [*body(*fixed, *state[:n]), taken + 1]

    counter = [] if limit is None else [np.array(steps, dtypes.INT64)]
    run = while_values if bar is None else partial(bars.conditional, bar, body, steps)
    return rebuild(run(holds, step, consts, [*carry.start(), *counter], limit, going)[:n])


def while_loop(
    cond_fun: Callable[[Any], Any],
    body_fun: Callable[[Any], Any],
    init_val: Tree,
    *,
    max_steps: int | None = None,
    progress: bool | str = False,
) -> Any:
    """The carry at the end of `while cond_fun(carry): carry = body_fun(carry)`.

    A loop that is still running after `max_steps` raises `StepLimitError`. Reverse mode needs no bound,
    but without one a loop on a GPU is reversed on the CPU. `progress` shows a count of the steps.

    >>> while_loop(lambda x: x < 100, lambda x: 2 * x, 3.0)
    Array(192., dtype=float64)
    """
    boundary.check_callable("while_loop", cond_fun)
    boundary.check_callable("while_loop", body_fun)

    def run(init: Tree) -> Tree:
        with bars.showing("while_loop", progress) as bar:
            return _while(Carry("while_loop", body_fun, init), cond_fun, body_fun, max_steps, bar)

    return boundary.outermost("while_loop", run)(init_val)


def _bounds(lower: Any, upper: Any) -> list[Array]:
    bounds = scalar("fori_loop", "lower bound", lower, "iu"), scalar("fori_loop", "upper bound", upper, "iu")
    dtype = common_dtype(*bounds)
    if dtype.kind not in "iu":
        raise DTypeError(
            f"fori_loop: bounds of {bounds[0].dtype} and {bounds[1].dtype} need one integer dtype."
        )
    kind = WeakScalar if all(type(bound) is WeakScalar for bound in bounds) else Array
    return [kind(cast("fori_loop", bound, dtype)) for bound in bounds]


def _counted(carry: Carry, step: Callable[[Any], Any], lower: Value, upper: Value, bar: Bar | None) -> Tree:
    """A loop with traced bounds, whose carry starts with its index."""
    body, consts = _trace_body(carry, lambda *xs: carry.accept(step(carry.flat.rebuild(xs))), ())
    index, *state = carry.start()

    def advance(k: Value, values: Values) -> list[Value]:
        return body(*consts, convert(lower + k, index.dtype), *values)[1:]

    run = for_values if bar is None else partial(bars.counted, bar, body)
    return carry.flat.rebuild([index, *run(advance, upper - lower, state)])


def fori_loop(
    lower: Any,
    upper: Any,
    body_fun: Callable[[Any, Any], Any],
    init_val: Tree,
    *,
    unroll: int | bool | None = None,
    max_steps: int | None = None,
    progress: bool | str = False,
) -> Any:
    """The carry at the end of `for i in range(lower, upper): carry = body_fun(i, carry)`.

    With known bounds it is a `scan`, and takes `unroll`. With traced bounds it takes `max_steps`, as
    `while_loop` does. Either way `progress` shows a bar.

    >>> fori_loop(1, 5, lambda i, product: product * i, 1)
    Array(24, dtype=int64)
    """
    boundary.check_callable("fori_loop", body_fun)

    def run(lower: Any, upper: Any, init: Tree) -> Tree:
        first, end = _bounds(lower, upper)
        carry = Carry("fori_loop", body_fun, init, index=first)

        def step(state: Any) -> tuple[Any, Tree]:
            note_range(state[0]._value, first._value, end._value)
            return state[0] + 1, body_fun(*state)

        if is_traced(first._value) or is_traced(end._value):
            if unroll not in (None, False) and (unroll is True or unroll != 1):
                raise ArgumentError("fori_loop: unroll needs bounds that are known, and these are traced.")
            low, high = (convert(bound._value, dtypes.INT64) for bound in (first, end))
            with bars.showing("fori_loop", progress, high - low if progress else None) as bar:
                if max_steps is None:
                    return _counted(carry, step, low, high, bar)[1]
                return _while(carry, lambda state: state[0] < end, step, max_steps, bar)[1]
        length = max(int(end) - int(first), 0)
        if max_steps is not None and length > as_count("fori_loop", "max_steps", max_steps):
            raise StepLimitError(f"fori_loop: the loop has {length} steps, more than max_steps={max_steps}.")
        nothing = Flat.of("fori_loop", "xs", None)
        return _scan(
            carry, lambda state, _: (step(state), None), nothing, length, False, unroll or 1, progress
        )[0][1]

    return boundary.outermost("fori_loop", run)(lower, upper, init_val)


def set_memory_budget(nbytes: int) -> int:
    """Sets how many bytes a compiled loop may save for reverse mode, and returns the budget that it replaces.

    It starts at 2 GiB. A loop that would save more is checkpointed: it keeps a few copies of its carry, and
    runs its steps again from those. The budget holds for each outermost loop, together with the loops inside
    it. One of its steps is never split. Whether a `scan` fits is decided when it is traced.

    >>> before = set_memory_budget(500 * 2**20)
    >>> set_memory_budget(before)
    524288000
    """
    before, BUDGET.nbytes = BUDGET.nbytes, min(as_count("set_memory_budget", "nbytes", nbytes), sys.maxsize)
    return before
