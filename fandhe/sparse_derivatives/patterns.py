"""The sparsity pattern of a tape's Jacobian or Hessian, as a SciPy matrix."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from fandhe.backends.cpu.graphs import SetStore
from fandhe.control.reverse_loop import reverse_loop_p
from fandhe.core.errors import TooDenseError
from fandhe.core.primitive import Flags
from fandhe.core.spec import Shaped, Value
from fandhe.core.tape import Equation, Tape
from fandhe.core.trace import Tracer
from fandhe.interpreters.flags import groups, merged
from fandhe.sparse_derivatives import array_rules, control_rules, index_sets  # noqa: F401  (they add rules)
from fandhe.sparse_derivatives.dependence import Abstract, Interpreter, Sets, dense, ids_of, is_known, rule

# With their indices and the tables that recover them, so many entries take about 6 GB.
MAX_ENTRIES = 200_000_000


def too_dense(operation: str, shape: tuple[int, int], what: str = "entries") -> TooDenseError:
    return TooDenseError(
        f"{operation}: this {shape[0]:,} by {shape[1]:,} matrix is too dense to hold: it needs over "
        f"{MAX_ENTRIES:,} {what}. A sum over all the inputs, a solve, or an index that depends on them "
        "couples everything. Use fd.jvp or fd.hvp for products, or pass sparsity= if you know the pattern."
    )


def _flat(values: Sequence[Abstract], likes: Sequence[Shaped]) -> Value:
    return np.concatenate([index_sets.empty((0,)), *map(np.ravel, map(ids_of, values, likes))])


def _split(ids: Value, likes: Sequence[Shaped]) -> list[Sets]:
    parts = np.split(ids, np.cumsum([like.size for like in likes])[:-1])
    return [Sets(part.reshape(like.shape)) for part, like in zip(parts, likes, strict=False)]


def find_pattern(operation: str, tape: Tape, args: Sequence[Abstract], wrt: Flags, *, hessian: bool) -> Any:
    """Where a derivative in the flagged inputs may be other than zero. `args` has the others, or None."""
    chosen = list(compress(tape.inputs, wrt))
    size = sum(var.size for var in chosen)
    shape = size if hessian else sum(var.size for var in tape.outputs), size

    def expanded(ids: Value) -> Any:
        if (found := store.expand(ids, MAX_ENTRIES)) is None:
            raise too_dense(operation, shape)
        return csr_array((np.ones(found[0].size, bool), *found), (ids.size, size))

    with SetStore(size) as store:
        inputs = merged(wrt, _split(np.arange(1, size + 1, dtype=index_sets.ID), chosen), args)
        outs = Interpreter(second_order=hessian).run(tape, inputs)
        if not hessian:
            return expanded(_flat(outs, tape.outputs)).sorted_indices()
        left, right = map(expanded, store.interactions())
    blocks = np.diff(left.indptr).astype(np.int64) * np.diff(right.indptr)
    if blocks.max(initial=0) > MAX_ENTRIES or blocks.sum() > 20 * MAX_ENTRIES:
        raise too_dense(operation, shape)
    half = left.T.tocsr() @ right
    return (half + half.T).tocsr().sorted_indices()


@rule(reverse_loop_p)
def _reverse_loop(interpreter: Interpreter, equation: Equation, *args: Abstract) -> list[Abstract]:
    """A pullback has the pattern of the loop's Hessian in its operands, and of its Jacobian in the rest."""
    if any(isinstance(x.ids if isinstance(x, Sets) else x, Tracer) for x in args):
        return dense(interpreter, equation, *args)
    tape, needs, seeded = (equation.params[name] for name in ("tape", "needs", "seeded"))
    tape, (primals, seeds) = tape.pruned(list(compress(tape.outputs, seeded))), groups(args, len(needs))
    wrt = tuple(need or isinstance(x, Sets) for need, x in zip(needs, primals, strict=True))
    given = [x if is_known(x) else None for x in primals]
    sources = [(True, _flat(list(compress(primals, wrt)), list(compress(tape.inputs, wrt))))]
    sources.append((False, _flat(seeds, tape.outputs)))
    whole = index_sets.empty(sources[0][1].shape)
    for hessian, ids in sources:
        if ids.any():
            entries = find_pattern("sparsity", tape, given, wrt, hessian=hessian).tocoo()
            whole = index_sets.unite(whole, index_sets.scatter(ids[entries.row], entries.col, whole.shape))
    outs = list(compress(_split(whole, list(compress(tape.inputs, wrt))), compress(needs, wrt)))
    for x in outs:
        interpreter.interact(x, x)
    return outs
