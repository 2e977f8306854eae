"""Factorisations on the device, by a block for each matrix and by cuSOLVER, against NumPy and the CPU."""

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe.backends.cuda.dialect import CudaDialect
from fandhe.backends.gpu.routines import lapack
from fandhe.primitives.linalg.solve import solve
from tests.gpu.comparing import assert_close, device_calls, host_calls, normal, on_cpu

pytestmark = pytest.mark.usefixtures("one_architecture")


@pytest.fixture
def cuda(device):
    if device == "metal":
        pytest.skip("Metal factorises on the host")
    return device


@pytest.fixture(params=["blocks", "library"])
def way(request, cuda, monkeypatch):
    """Small matrices go either way, so that the emulator is quick."""
    if request.param == "library" and not CudaDialect().has_library("cusolver"):
        pytest.skip("cuSOLVER is not installed")
    monkeypatch.setattr(lapack, "is_large", lambda *_, **__: request.param == "library")
    monkeypatch.setenv("FANDHE_CUDA_ANY_SIGN", "1")
    return request.param


def matrices(dtype, *shape, seed=0):
    x = normal(*shape, seed=seed) + 1j * normal(*shape, seed=seed + 9)
    return (x if dtype is complex else x.real).astype(dtype)


def dagger(x):
    return x.conj().mT


def run(cuda, way, function, *args):
    compiled = fd.jit(lambda *xs: function(*xs))
    assert not host_calls(cuda, compiled, *args)
    assert ("cusolver" in device_calls(cuda, compiled, *args)) == (way == "library")
    return fd.tree.map(np.array, compiled(*fd.device_put(args, cuda)))


@pytest.mark.parametrize(("dtype", "n"), [(float, 35), (complex, 6)])
def test_lu_cholesky_and_qr_have_lapacks_results(cuda, way, dtype, n):
    def work(a, b, definite, tall):
        adjoint = fd.Array(solve(a._value, b._value, adjoint=True))
        return (
            xp.linalg.solve(a, b),
            adjoint,
            xp.linalg.slogdet(a),
            xp.linalg.cholesky(definite),
            xp.linalg.qr(tall),
        )

    a, b, tall = matrices(dtype, 2, n, n), matrices(dtype, 2, n, 34, seed=1), matrices(dtype, 3, n + 2, 5)
    definite = a @ dagger(a) + np.eye(n)
    tall[1], tall[2, :, 2] = np.triu(tall[1].real), 1e-200 * tall[2, :, 2]
    want = [np.linalg.solve(x, b) for x in (a, dagger(a))]
    want += [np.linalg.slogdet(a), np.linalg.cholesky(definite), np.linalg.qr(tall)]
    assert_close(run(cuda, way, work, a, b, np.tril(definite), tall), want)


@pytest.mark.parametrize("dtype", [float, complex])
def test_eigh_and_svd(cuda, way, dtype):
    def work(hermitian, a):
        return xp.linalg.eigh(hermitian), xp.linalg.svd(a, full_matrices=False)

    x, a = matrices(dtype, 3, 5, 5), matrices(dtype, *((3, 34, 4) if dtype is float else (3, 3, 4)))
    hermitian = x + dagger(x)
    # The second of each has repeated values and falls short in rank, and the third is not finite.
    hermitian[1], a[1] = 1e200 * x[1, :, :1] @ dagger(x[1, :, :1]), np.ones_like(a[1])
    hermitian[2, 3, 1] = a[2, 1, 1] = np.inf
    results = run(cuda, way, work, hermitian, a)
    assert all(np.isnan(each[2]).all() for each in fd.tree.leaves(results))
    (w, z), (u, s, vh) = fd.tree.map(lambda each: each[:2], results)
    hermitian[1], w[1] = hermitian[1] / 1e200, w[1] / 1e200
    assert_close((w, s), (np.linalg.eigvalsh(hermitian[:2]), np.linalg.svdvals(a[:2])))
    assert_close((z * w[:, None] @ dagger(z), u * s[:, None] @ vh), (hermitian[:2], a[:2]))
    for columns in (z, u, dagger(vh)):
        assert abs(dagger(columns) @ columns - np.eye(columns.shape[-1])).max() < 1e-13


def test_failures_are_those_of_the_cpu(cuda, way):
    work = fd.jit(lambda a, definite: (xp.linalg.inv(a), xp.linalg.cholesky(definite)))
    good = np.eye(5) + matrices(float, 5, 5) / 9
    singular, infinite = good[[0, 1, 2, 3, 1]], np.where(np.eye(5, k=-2), np.nan, good)
    if way == "library":
        singular[4] = 0  # Nothing says that cuSOLVER's rounding lets equal rows cancel exactly.
    for args, message in [
        ((singular, good), "inv: Singular matrix"),
        ((good, -good), "not positive definite"),
    ]:
        with pytest.raises(np.linalg.LinAlgError, match=message):
            np.asarray(work(*fd.device_put(args, cuda))[0])
    assert all(np.isnan(np.asarray(x)).all() for x in work(*fd.device_put((infinite, infinite), cuda)))


def test_gradients_in_single_precision(cuda):
    def loss(a):
        return xp.linalg.slogdet(a)[1] + xp.sum(xp.linalg.eigvalsh(a + a.T) ** 3) / 50

    a = normal(5, 5)
    assert not host_calls(cuda, fd.grad(loss), a)
    assert_close(fd.jit(fd.grad(loss))(fd.device_put(a, cuda)), on_cpu(fd.grad(loss), a))


def test_op_by_op(cuda):
    for n in (6, 9):
        a = matrices(float, n, n)
        assert_close(xp.linalg.det(fd.device_put(a, cuda)), np.linalg.det(a))


def test_what_goes_where(cuda, monkeypatch):
    def calls(function, *shape):
        a = fd.ShapeDtypeStruct(shape, "float32")
        return set(device_calls(cuda, lambda a: function(a), a)) or host_calls(cuda, lambda a: function(a), a)

    assert calls(xp.linalg.eigh, 8, 8) == {"eigh"}, "its signs must be LAPACK's"
    monkeypatch.setattr(CudaDialect, "has_library", lambda *_: True)
    assert calls(xp.linalg.cholesky, 500, 100, 100) == {"factorise"}
    assert calls(xp.linalg.cholesky, 100, 100) == {"cusolver"}
    monkeypatch.setattr(CudaDialect, "has_library", lambda *_: False)
    assert calls(xp.linalg.cholesky, 100, 100) == {"cholesky"}
