"""`cond` and `switch`: branches that stay branches when compiled."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from fandhe.control.switch import switch_values
from fandhe.core import devices, dtypes, pytree
from fandhe.core.array import Array, WeakScalar
from fandhe.core.errors import ArgumentError, DTypeError, NonScalarError, ShapeError, TreeError
from fandhe.core.pytree import Tree
from fandhe.core.spec import Value, describe
from fandhe.core.tape import Tape
from fandhe.core.trace import concrete
from fandhe.interpreters import tape_edits
from fandhe.numpy.operands import cast, common_dtype
from fandhe.primitives import arithmetic
from fandhe.primitives.elementwise import constant, convert
from fandhe.transforms import boundary, tracing
from fandhe.transforms.boundary import Flat


class Widening(partial[Any]):
    """A body or a branch of `fandhe.lax`. Where its results meet in 32 and 64 bits, they take 64.

    JAX makes both 32 bits wide by default, so its programs mix the two freely.
    """

    @staticmethod
    def joins(a: dtypes.DType, b: dtypes.DType) -> bool:
        return {a.name, b.name} in ({"int32", "int64"}, {"float32", "float64"}, {"complex64", "complex128"})


def scalar(operation: str, name: str, given: Any, kinds: str) -> Array:
    """Converts an argument to a 0-d `Array`, or raises. `kinds` are the dtype kinds that it may have."""
    handle = boundary.as_handle(operation, name, given)
    if handle.shape:
        raise NonScalarError(
            f"{operation}: the {name} must be a scalar, not {describe(handle)}. Reduce it with xp.any or "
            "xp.all, choose for each element with xp.where, or map over it with fd.vmap."
        )
    if dtypes.kind(handle.dtype) not in kinds:
        wanted = "a boolean or a real number" if "f" in kinds else "an integer"
        raise DTypeError(f"{operation}: the {name} must be {wanted}, not {describe(handle)}.")
    return handle


def truth(operation: str, predicate: Any) -> Value:
    """A predicate as a boolean value. As in Python, any number but zero is true."""
    value = scalar(operation, "predicate", predicate, "biuf")._value
    return value if value.dtype == dtypes.BOOL else value != 0


def _common_result(operation: str, names: Sequence[str], outs: Sequence[Flat], widens: bool) -> list[Array]:
    """Checks that the branches' results agree, and returns an example of each leaf, for its dtype."""
    structure, models = outs[0].structure, []
    for name, out in zip(names, outs, strict=True):
        if out.structure != structure:
            raise TreeError(
                f"{operation}: {names[0]} returns {pytree.show(structure)} and {name} returns "
                f"{pytree.show(out.structure)}. Every branch must return the same structure."
            )
    for i in range(structure.num_leaves):
        leaves = [out.kinds[i](out.values[i]) for out in outs]
        dtype, strong = common_dtype(*leaves), [leaf for leaf in leaves if type(leaf) is Array]
        strong = [x for x in strong if not (widens and Widening.joins(x.dtype, dtype))]
        same_shape = len({leaf.shape for leaf in leaves}) == 1
        if not same_shape or any(leaf.dtype != dtype for leaf in strong):
            found = " and ".join(f"{describe(x)} from {name}" for x, name in zip(leaves, names, strict=True))
            problem = f"{operation}: the result{pytree.path_of(structure, i)} is {found}."
            if same_shape:
                raise DTypeError(f"{problem} Give them one dtype with xp.astype.")
            raise ShapeError(f"{problem} Give them one shape.")
        models.append(strong[0] if strong else next(leaf for leaf in leaves if leaf.dtype == dtype))
    return models


def _choose(operation: str, index: Value, branches: dict[str, Callable[..., Any]], operands: Tree) -> Tree:
    arguments = Flat.of(operation, "operand", operands)
    if not devices.is_traced(index):
        taken = list(branches.values())[int(concrete(index, operation))]
        out = Flat.of(operation, "result", taken(*arguments.rebuild(arguments.values)))
        return out.rebuild(out.values)
    traced = [tracing.trace_tree(partial(_apply, branch), arguments) for branch in branches.values()]
    outs = [out for _, _, out in traced]
    models = _common_result(operation, list(branches), outs, Widening in map(type, branches.values()))
    tapes, captured = tape_edits.share_captured([each[:2] for each in traced])

    def converted(tape: Tape, out: Flat, *values: Value) -> list[Value]:
        triples = zip(out.kinds, tape(*values), models, strict=True)
        return [cast(operation, kind(value), model.dtype) for kind, value, model in triples]

    alike = [partial(converted, tape, out) for tape, out in zip(tapes, outs, strict=True)]
    results = switch_values(index, alike, [*captured, *arguments.values])
    pairs = zip(models, results, strict=True)
    return outs[0].structure.unflatten(WeakScalar(x) if type(m) is WeakScalar else Array(x) for m, x in pairs)


def _apply(branch: Callable[..., Any], operands: Sequence[Any]) -> Any:
    return branch(*operands)


def cond(pred: Any, true_fun: Callable[..., Any], false_fun: Callable[..., Any], *operands: Tree) -> Any:
    """`true_fun(*operands)` if the scalar `pred` holds, or else `false_fun(*operands)`.

    If `pred` is known, only that function is called. If it is compiled or batched both are traced, and
    their results must agree in structure, shapes and dtypes.

    >>> cond(3 > 2, lambda x: x + 1, lambda x: x - 1, 10.0)
    Array(11., dtype=float64)
    """
    branches = {"false_fun": false_fun, "true_fun": true_fun}
    for branch in branches.values():
        boundary.check_callable("cond", branch)

    def run(pred: Any, operands: Tree) -> Tree:
        return _choose("cond", truth("cond", pred), branches, operands)

    return boundary.outermost("cond", run)(pred, operands)


def switch(index: Any, branches: Sequence[Callable[..., Any]], *operands: Tree) -> Any:
    """`branches[index](*operands)`, as `cond` does for two. As in JAX, `index` is clamped to the range.

    >>> switch(1, [lambda x: x, lambda x: 2 * x, lambda x: 3 * x], 10.0)
    Array(20., dtype=float64)
    """
    if not isinstance(branches, Sequence) or not branches:
        raise ArgumentError(f"switch: branches must be a list of one function or more, not {branches!r}.")
    for branch in branches:
        boundary.check_callable("switch", branch)

    def run(index: Any, operands: Tree) -> Tree:
        given = scalar("switch", "index", index, "biu")._value
        # The largest unsigned integers would turn negative as int64.
        wide = convert(given, dtypes.UINT64 if given.dtype.kind == "u" else dtypes.INT64)
        place = arithmetic.clip(wide, constant(0, wide), constant(len(branches) - 1, wide))
        return _choose("switch", place, {f"branch {k}": f for k, f in enumerate(branches)}, operands)

    return boundary.outermost("switch", run)(index, operands)
