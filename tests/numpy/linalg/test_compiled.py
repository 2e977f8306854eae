"""Linear algebra under jit, for matrices too large to unroll. The op-by-op results are tested elsewhere."""

from collections import Counter

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe.backends.cpu.factorise_once import remembering
from fandhe.backends.cpu.native_calls import native_kernel
from fandhe.compiler import ir
from fandhe.core.lowering import NativeCall
from fandhe.primitives.linalg.routines import lu
from tests.compiler.helpers import program_of
from tests.numpy.linalg.samples import assert_close, draw, positive_definite

la = xp.linalg


def calls(steps):
    found = [step for step in steps if isinstance(step, ir.HostCall)]
    assert all(isinstance(step.lowering, NativeCall) for step in found)
    return Counter(step.primitive.name.removeprefix("native_") for step in found)


def everything(a):
    definite = a @ xp.conj(a.mT)
    systems = (
        la.solve(a, a.mT),
        la.solve_triangular(a, a.mT),
        la.det(a / 4),
        la.slogdet(a),
        la.cholesky(definite),
    )
    spectra = la.eigh(a), la.svd(a), la.eig(a), la.eigvalsh(definite), la.svdvals(a)
    return systems, spectra, la.qr(a), la.expm(a / 4)


@pytest.mark.parametrize(("dtype", "tolerance"), [("f4", 1e-3), ("c16", 1e-9)])
def test_values_and_gradients(dtype, tolerance):
    def with_gradient(a):
        out, pullback = fd.vjp(everything, a)
        return out, pullback(fd.tree.map(xp.ones_like, out))

    a = draw(2, 5, 5, dtype=dtype) + 4 * np.eye(5, dtype=dtype)
    got, want = fd.jit(with_gradient)(a), with_gradient(a)
    assert [x.dtype for x in fd.tree.leaves(got)] == [x.dtype for x in fd.tree.leaves(want)]
    assert_close(got, want, tolerance)


def test_higher_derivatives_at_singular_and_tied_matrices():
    def along(f):
        return lambda a: fd.jvp(f, (a,), (v,))[1]

    def results(a):
        of_det = fd.grad(lambda a: la.det(a).sum())
        of_cubes = fd.grad(lambda a: (la.eigvalsh(a) ** 3).sum())
        return of_det(a), along(of_det)(a), along(along(of_det))(a), along(of_cubes)(a)

    a, v = np.stack([np.diag([0.0, 1, 1, 2, 3]), np.diag([0.0, 0, 1, 1, 1]), draw(5, 5)]), draw(3, 5, 5)
    got = fd.jit(results)(a)
    assert np.isfinite(got).all()
    assert_close(got, results(a), 1e-10)


@pytest.mark.parametrize("function", [la.inv, la.cholesky, lambda a: la.solve_triangular(a, a)])
def test_errors_are_those_of_op_by_op_code(function):
    a, messages = np.stack([np.eye(6), np.diag(np.arange(6.0))]), []
    for each in function, fd.jit(function):
        with pytest.raises(np.linalg.LinAlgError) as caught:
            each(a)
        messages.append(str(caught.value).splitlines()[0])
    assert messages[0] == messages[1]


@pytest.mark.parametrize("shape", [(0, 5, 5), (2, 0, 0)])
def test_empty_matrices(shape):
    a = np.zeros(shape)
    for got, want in zip(*(fd.tree.leaves(f(a)) for f in (fd.jit(everything), everything)), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_solves_determinants_and_their_derivatives_share_one_factorisation(dtype):
    def loss(a, b):
        return b @ la.solve(a, b) + la.slogdet(a).logabsdet + la.det(a) + la.inv(a).sum()

    def with_derivatives(a, b):
        return fd.jvp(lambda a: fd.value_and_grad(loss)(a, b), (a,), (a.T,))

    program = program_of(with_derivatives, draw(9, 9, dtype=dtype), draw(9, dtype=dtype))
    assert calls(program.all_steps())["lu"] == 1


def test_a_loop_does_not_factorise_a_constant_matrix_again():
    def march(a, x):
        return fd.scan(lambda x, _: (la.solve(a, x), None), x, None, length=4)[0]

    a, x = positive_definite(9, 9), draw(9)
    steps = program_of(march, a, x).steps
    (loop,) = (step for step in steps if isinstance(step, ir.For))
    assert (calls(steps), calls(loop.body)) == ({"lu": 1}, {"substitute": 1})
    assert_close(fd.jit(march)(a, x), np.linalg.solve(np.linalg.matrix_power(a, 4), x), 1e-10)


@pytest.mark.parametrize(("dtype", "tolerance"), [("f4", 1e-4), ("f8", 1e-11), ("c16", 1e-11)])
def test_op_by_op_code_factorises_a_large_matrix_once_too(dtype, tolerance, monkeypatch):
    def loss(a):
        return xp.real(b @ la.solve(a, b) + la.det(a)) + la.slogdet(a).logabsdet

    seen = []
    monkeypatch.setattr(lu, "kernel", remembering(lambda a: seen.append(a) or native_kernel(lu)(a)))
    a, b = np.eye(130, dtype=dtype) + draw(130, 130, dtype=dtype) / 50, draw(130, dtype=dtype)
    for count in 1, 2:
        with fd.debug_nans():
            got = fd.grad(loss)(a)
        inverse = np.linalg.inv(a).T
        want = (1 + np.linalg.det(a)) * inverse - np.outer(inverse @ b, b @ inverse)
        assert (got.dtype, len(seen)) == (a.dtype, count)
        assert_close(got, want.conj(), tolerance)
        a[-1, -1] += 1
    a[0] = 0
    assert la.det(a) == 0
    assert la.slogdet(a) == (0, -np.inf)
    with pytest.raises(np.linalg.LinAlgError, match="inv: Singular"):
        la.inv(a)
