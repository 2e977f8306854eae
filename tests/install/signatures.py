"""What a user's type checker sees. Strict mypy fails on an `ignore` that hides no error."""

from typing import Any, assert_type

import fandhe as fd
import fandhe.numpy as xp


def loss(w: fd.Array, *, scale: float = 1.0) -> fd.Array:
    return xp.sum(w) * scale


@fd.jit(static_argnames="name")
def named(w: fd.Array, name: str) -> fd.Array:
    return w


class Model:
    @fd.jit
    def apply(self, x: fd.Array, *, training: bool = False) -> fd.Array:
        return x

    @fd.grad
    def slope(self, x: fd.typing.ArrayLike) -> fd.Array:
        return xp.sum(x)

    @staticmethod
    @fd.jit
    def alone(x: fd.Array) -> fd.Array:
        return x


def results_keep_their_types(w: fd.Array) -> None:
    assert_type(fd.jit(loss)(w, scale=2.0), fd.Array)
    assert_type(fd.vmap(fd.checkpoint(loss))(w), fd.Array)
    assert_type(fd.jit(fd.value_and_grad(loss))(w), tuple[fd.Array, Any])
    assert_type(named(w, "a"), fd.Array)
    assert_type(Model().apply(w, training=True), fd.Array)
    assert_type(Model.apply(Model(), w), fd.Array)
    assert_type(Model().alone(w), fd.Array)
    assert_type(fd.custom_jvp(loss)(w), fd.Array)
    assert_type(fd.jit(fd.adapt(loss))(w), fd.Array)
    assert_type(fd.block_until_ready([w]), list[fd.Array])
    assert_type(fd.distributed.rank(), int)


def parameters_are_checked(w: fd.Array) -> None:
    fd.jit(loss)("text")  # type: ignore[arg-type]
    fd.grad(loss)(w, scale="text")  # type: ignore[arg-type]
    fd.jit(fd.grad(loss))(w, scael=2.0)  # type: ignore[call-arg]
    fd.hessian(loss)()  # type: ignore[call-arg]
    named(w, 1)  # type: ignore[arg-type]
    Model().apply(w, training="yes")  # type: ignore[arg-type]
    Model().slope("text")  # type: ignore[arg-type]
    fd.custom_vjp(loss)(w, w)  # type: ignore[call-arg, arg-type]
    fd.adapt(loss)("text")  # type: ignore[arg-type]
    fd.remat(loss)("text")  # type: ignore[arg-type]
    fd.jacfwd(loss)("text")  # type: ignore[arg-type]
    fd.jit(static_argnum=1)  # type: ignore[call-overload]
    fd.gard(loss)  # type: ignore[attr-defined]
