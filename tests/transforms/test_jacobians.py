import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from benchmarks.checkpoint_memory import peak_bytes
from fandhe.core.errors import ArgumentError, DTypeError
from tests.transforms.comparing import assert_close, both_ways, normal

JACOBIANS = [fd.jacfwd, fd.jacrev, fd.jacobian]


def affine(p, s):
    return {"y": p["a"] @ p["x"] * s, "t": s * s}, p["x"] + 1


def expected(a, x, s):
    y = ({"a": s * np.einsum("ij,k->ijk", np.eye(2), x), "x": s * a}, a @ x)
    return {"y": y, "t": ({"a": np.zeros((2, 3)), "x": np.zeros(3)}, 2 * s)}, x + 1


@pytest.mark.parametrize("chunk_size", [None, 1, 2, 3, 5, 99])
@pytest.mark.parametrize("jacobian", JACOBIANS)
def test_layout_of_pytrees(jacobian, chunk_size):
    a, x = normal(2, 3), normal(3)
    found = jacobian(affine, (0, 1), True, chunk_size=chunk_size)({"a": a, "x": x}, 2.0)
    assert fd.tree.structure(found) == fd.tree.structure(expected(a, x, 2.0))
    assert_close(found, expected(a, x, 2.0))


def test_chunks_under_jit_vmap_and_grad():
    def everything(a, x, s):
        chunked = [
            fd.jacfwd(affine, (0, 1), True, chunk_size=3),
            fd.jacrev(affine, (0, 1), True, chunk_size=1),
        ]
        hessian = fd.hessian(lambda x: xp.sum(x**4), chunk_size=1)
        third = fd.vmap(fd.grad(lambda x: xp.sum(hessian(x))))(a)
        return tuple(each({"a": a, "x": x}, s) for each in chunked), third

    a, x = normal(2, 3), normal(3)
    assert_close(fd.jit(everything)(a, x, 2.0), ((expected(a, x, 2.0),) * 2, 24 * a))


@pytest.mark.parametrize("transform", [fd.jacfwd, fd.jacrev, fd.hessian])
def test_chunks_bound_memory(transform):
    times, mixing = xp.asarray(normal(200, 1)), xp.asarray(normal(64, 64) / 8)

    def f(x):
        y = xp.sum(xp.sin(xp.sin(times * x @ mixing) @ mixing), axis=0)
        return y @ y if transform is fd.hessian else y

    whole, chunked = transform(f), transform(f, chunk_size=4)
    x = normal(64)
    assert_close(chunked(x), whole(x), atol=1e-6)
    assert peak_bytes(whole, x) > 4 * peak_bytes(chunked, x)
    big, small = (fd.jit(each).lower(x) for each in (whole, chunked))
    assert big.program.arena_bytes > 4 * small.program.arena_bytes
    assert len(small.tape.equations) < 2 * len(big.tape.equations) + 20


def test_jacobian_picks_the_cheaper_mode():
    """The other mode's basis alone would take 800 MB."""
    t = np.linspace(0, 1, 10_000)
    tall, wide = fd.jacobian(lambda p: p[0] * t + p[1]), fd.jacobian(lambda x: xp.stack([x @ t, xp.sum(x)]))
    for jacobian, x, wanted in ((tall, np.ones(2), np.c_[t, t**0]), (wide, t, np.c_[t, t**0].T)):
        assert_close(jacobian(x), wanted)
        assert peak_bytes(jacobian, x) < 2e6
    assert tall(np.ones(2, np.float32)).dtype == wide(t.astype(np.float32)).dtype == np.float32


def test_hessian_of_pytrees_and_vectors():
    found = fd.hessian(lambda x, s: x * xp.sum(x) * s, (0, 1))(np.array([1.0, 2.0]), 3.0)
    mixed = [[4, 1], [2, 5]]
    assert_close(found, ([[[6, 3], [3, 0]], [[0, 3], [3, 6]]], mixed, mixed, [0, 0]))


@both_ways
def test_empty_arrays(run):
    def everything(x, empty):
        modes = [*JACOBIANS, fd.hessian]
        return [(mode(xp.sum, chunk_size=2)(empty), mode(lambda x: x[:0])(x)) for mode in modes]

    shapes = [(a.shape, b.shape) for a, b in run(everything)(np.ones(2), np.ones(0))]
    assert shapes == [((0,), (0, 2))] * 3 + [((0, 0), (0, 2, 2))]


def test_complex_on_one_side():
    assert_close((fd.jacfwd(lambda x: x * 1j)(1.0), fd.jacobian(lambda x: x * 1j)(1.0)), (1j, 1j))
    assert_close(fd.jacobian(lambda z: abs(z) * xp.ones(2))(3 + 4j), [0.6 + 0.8j] * 2)
    for jacobian in JACOBIANS:
        with pytest.raises(DTypeError, match="imaginary part"):
            jacobian(xp.sin)(1j)


def test_bad_input():
    with pytest.raises(ArgumentError, match="jacfwd: chunk_size must be an integer of at least 1"):
        fd.jacfwd(xp.sin, chunk_size=0)
    with pytest.raises(DTypeError, match="jacrev: the result is int64"):
        fd.jacrev(xp.argmax)(np.ones(2))
    with pytest.raises(DTypeError, match="hessian: the argument is int64"):
        fd.hessian(xp.sum)(np.arange(2))
