"""What a user's type checker sees. Strict mypy fails on an `ignore` that hides no error."""

from typing import Any, assert_type

import fandhe as fd
import fandhe.numpy as xp


def loss(w: fd.Array, *, scale: float = 1.0) -> fd.Array:
    return xp.sum(w) * scale


def results_keep_their_types(w: fd.Array) -> None:
    assert_type(fd.jit(loss)(w, scale=2.0), fd.Array)
    assert_type(fd.vmap(fd.checkpoint(loss))(w), fd.Array)
    assert_type(fd.jit(fd.value_and_grad(loss))(w), tuple[fd.Array, Any])
    assert_type(fd.distributed.rank(), int)


def parameters_are_checked(w: fd.Array) -> None:
    fd.jit(loss)("text")  # type: ignore[arg-type]
    fd.grad(loss)(w, scale="text")  # type: ignore[arg-type]
    fd.jit(fd.grad(loss))(w, scael=2.0)  # type: ignore[call-arg]
    fd.hessian(loss)()  # type: ignore[call-arg]
    fd.gard(loss)  # type: ignore[attr-defined]
