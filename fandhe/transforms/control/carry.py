"""Checks that a loop's carry keeps its structure, shapes and dtypes from step to step."""

from __future__ import annotations

from fandhe.core import dtypes, pytree
from fandhe.core.array import Array, WeakScalar
from fandhe.core.dtypes import DType
from fandhe.core.errors import DTypeError, ShapeError, TreeError
from fandhe.core.pytree import Tree
from fandhe.core.spec import Spec, Value, describe, spec_of
from fandhe.numpy.operands import cast
from fandhe.transforms.boundary import Flat


def holds_weak(dtype: DType, weak: DType) -> bool:
    """Whether a Python scalar, whose own dtype is `weak`, takes `dtype` beside an array of it."""
    return dtypes.promote(dtype, dtypes.PYTHON_TYPES[dtypes.kind(weak)]) == dtype


class Carry:
    """The type of a carry. A leaf that starts as a Python scalar takes the dtype that the body gives it."""

    def __init__(self, operation: str, init: Tree, index: Array | None = None) -> None:
        """With an `index` the carry is the pair `(index, init)`, and errors speak only of `init`."""
        self.operation, self._indexed = operation, index is not None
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
        return [cast(self.operation, WeakScalar(x), to.dtype) if weak else x for x, weak, to in triples]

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
        if kind is WeakScalar and holds_weak(old.dtype, value.dtype):
            return cast(self.operation, WeakScalar(value), old.dtype)
        if value.dtype == old.dtype and not was_weak:
            return value
        if was_weak:
            widens = holds_weak(value.dtype, old.dtype)
        else:
            widens = self._started_weak[i] and dtypes.promote(old.dtype, value.dtype) == value.dtype
        if not widens:
            raise DTypeError(f"{self._problem(i, value)} Start it in its final dtype, or use xp.astype.")
        self.specs[i], self.flat.kinds[i], self._changed = Spec((), value.dtype), kind, True
        return value

    def _problem(self, i: int, value: Value) -> str:
        path = pytree.path_of(self._shown, i - self._indexed)
        return (
            f"{self.operation}: the carry{path} goes into the body as "
            f"{describe(self.specs[i])} and comes out as {describe(value)}."
        )
