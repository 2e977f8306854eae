"""A stack of bytes that grows, on which a compiled loop saves values for its reverse.

The compiler brings these in after the transforms have run, so they have no rules and no op-by-op kernel.
The height of the stack is an ordinary int64, which the loops carry.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from fandhe.core.lowering import StackPop, StackPush, always
from fandhe.core.primitive import Primitive
from fandhe.core.spec import Spec


@dataclass(eq=False, frozen=True)
class Stack:
    """Names one stack. If it is `limited`, growing past the memory budget stops the program."""

    limited: bool
    # Whether it is meant to stay in the cache. Its records are then padded, so that vectors are aligned.
    in_cache: bool = False
    # The reverse of the loop that saves all its steps here, if that could run them again instead.
    loop: Any = None


class Push(Primitive):
    """Writes `x` from byte `top` on."""

    multiple = True
    effectful = True
    lower = always(StackPush())

    def infer(self, top: Spec, x: Spec, *, stack: Stack) -> list[Spec]:
        return []


class Pop(Primitive):
    """Reads what was written from byte `top` on."""

    lower = always(StackPop())

    def infer(self, top: Spec, *, stack: Stack, like: Spec) -> Spec:
        return like


push_p = Push("push")
pop_p = Pop("pop")
