"""Collective primitives. Their transposes treat the job as one function of all ranks' operands."""

from __future__ import annotations

from typing import Any

import numpy as np

from fandhe.backends import control_kernels as control_kernels  # It sets the kernels that are wrapped below.
from fandhe.control.call import call_p
from fandhe.control.for_loop import for_p
from fandhe.control.reverse_loop import reverse_loop_p
from fandhe.control.scan import scan_p
from fandhe.control.while_loop import while_p
from fandhe.core.lowering import Composition, Lowering, PythonCall, always
from fandhe.core.primitive import Flags, Pointwise, Primitive
from fandhe.core.spec import Spec, Value
from fandhe.core.tape import Collective, communicates
from fandhe.distributed.world import world
from fandhe.interpreters.jvp import recording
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


def _record_on_constants(primitive: Primitive) -> None:
    """Makes a call that communicates go on the tape, even when its operands are constants.

    It would otherwise run once for each trace, and ranks need not trace at the same moments.
    """
    run = primitive.kernel

    def kernel(*args: Value, **params: Any) -> Any:
        trace = recording()
        if trace is not None and communicates(primitive, params):
            return trace.handle(primitive, args, params)
        return run(*args, **params)

    primitive.kernel = kernel


# The other primitives that hold a tape simply replay it, which reaches these.
for _primitive in (all_reduce_p, from_root_p, all_gather_p, call_p, scan_p, for_p, while_p, reverse_loop_p):
    _record_on_constants(_primitive)
