"""Collective primitives. Their transposes treat the job as one function of all ranks' operands."""

from __future__ import annotations

from typing import Any

import numpy as np

from fandhe.backends.control_kernels import record_on_constants
from fandhe.core.lowering import Composition, Lowering, PythonCall, always
from fandhe.core.primitive import Flags, Pointwise
from fandhe.core.spec import Spec, Value
from fandhe.core.tape import Collective
from fandhe.distributed.world import world
from fandhe.primitives import indexing, layout
from fandhe.primitives.elementwise import constant, where

_MPI = PythonCall("mpi4py")


class _ElementwiseCollective(Collective, Pointwise):
    """A collective that acts on each element separately, and keeps the shape of its operand."""

    def lower(self, x: Spec, **params: Any) -> Lowering:
        return Composition(lambda x, **_: x) if world().size == 1 else _MPI


class AllReduce(_ElementwiseCollective):
    def evaluate(self, x: Value) -> Value:
        return world().sum(x)

    def adjoint(self, cotangent: Value, x: Spec) -> Value:
        return self(cotangent)


class Broadcast(_ElementwiseCollective):
    def evaluate(self, x: Value, *, root: int) -> Value:
        return world().broadcast(x, root)

    def adjoint(self, cotangent: Value, x: Spec, *, root: int) -> Value:
        # A symbolic zero on the other ranks would keep them out of the collectives that come after.
        return where(np.array(world().rank == root), all_reduce_p(cotangent), constant(0, x))


class AllGather(Collective):
    def evaluate(self, x: Value) -> Value:
        return world().gather(x)

    def infer(self, x: Spec) -> Spec:
        return Spec((world().size, *x.shape), x.dtype)

    def adjoint(self, cotangent: Value, x: Spec) -> Value:
        return indexing.cut(all_reduce_p(cotangent), 0, world().rank)

    def batch(self, batched: Flags, x: Value) -> Value:
        return layout.move_axis(self(x), 1, 0)

    lower = always(_MPI)


all_reduce_p = AllReduce("all_reduce")
from_root_p = Broadcast("from_root")
all_gather_p = AllGather("all_gather")

for _primitive in (all_reduce_p, from_root_p, all_gather_p):
    record_on_constants(_primitive)
