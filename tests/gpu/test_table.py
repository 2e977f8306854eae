"""The table of primitives, many rows to a program, since each program takes a while to compile."""

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe.backends.cuda.dialect import CudaDialect
from fandhe.core.placement import internal_steps
from tests.gpu.comparing import assert_close, check_compiled, host_calls, single
from tests.primitives.table import all_rows, rows_by_family

ROWS = all_rows()
GROUPS = {
    f"family_{name}_from_{rows[start].id}": rows[start : start + 28]
    for name, rows in rows_by_family().items()
    for start in range(0, len(rows), 28)
}
each_group = pytest.mark.parametrize("rows", GROUPS.values(), ids=list(GROUPS))


@internal_steps()
def with_gradient(row, args):
    """Some rows have constants in double precision, which Metal takes only in steps of our own."""
    moving = [i for i, x in enumerate(args) if x.dtype.kind in "fc"]

    def smooth(*xs):
        given = dict(zip(moving, xs, strict=True))
        outs = fd.tree.leaves(row.function(*(given.get(i, x) for i, x in enumerate(args))))
        return [y for y in outs if y.dtype.kind in "fc"]

    ys, pullback = fd.vjp(smooth, *(args[i] for i in moving))
    return row.function(*args), pullback(ys) if moving and ys else None


@each_group
def test_values_and_gradients_in_single_precision(device, rows):
    operands = [list(map(single, row.draw())) for row in rows]
    check_compiled(device, lambda xs: fd.tree.map(single, list(map(with_gradient, rows, xs))), operands)


@each_group
def test_values_op_by_op(device, rows):
    """These kernels are not those of a compiled function: their sizes are arguments."""
    for row in rows:
        args = list(map(single, row.draw()))
        with internal_steps():
            assert_close(
                *(fd.tree.map(single, row.function(*fd.device_put(args, to))) for to in (device, "cpu"))
            )


@each_group
def test_values_in_double_precision(device, rows):
    operands = [row.draw() for row in rows]
    if device == "metal" and any(x.dtype in (np.float64, np.complex128) for xs in operands for x in xs):
        with pytest.raises(TypeError, match="Metal has no"):
            fd.device_put(operands, device)
        return
    check_compiled(device, lambda xs: [row.function(*x) for row, x in zip(rows, xs, strict=True)], operands)


def test_what_goes_through_the_host(device):
    """docs/devices.md lists these."""
    found = set()
    for row in ROWS:
        operands = list(map(single, row.draw()))
        if not any(x.dtype.kind == "c" for x in operands):
            found |= host_calls(
                device,
                internal_steps()(lambda *xs, row=row: fd.tree.map(single, row.function(*xs))),
                *operands,
            )
    # On CUDA, the vectors of `eigh` and `svd` go there only to get LAPACK's signs.
    factorisations = "eigh expm svd" + " aligned qr resolvent" * (device == "metal")
    factorisations += " fourier" * (device == "metal" or not CudaDialect().has_library("cufft"))
    others = "all_gather betainc betaincc gamma gammainc gammaincc polygamma pure_callback"
    others += " debug_callback progress"
    of_scipy = "native_band_lu native_schur structured_solve triangular_root triangular_sylvester"
    assert found == set(f"{factorisations} {others} {of_scipy} scipy_ufunc special_partial".split())


def test_complex_arithmetic_between_calls_on_the_host(device):
    def work(z):
        on_host = xp.linalg.solve(z, z * z), xp.linalg.svdvals(z), xp.asin(z), xp.fft.fft(z), xp.sort(z)
        return on_host, xp.cumprod(z, axis=1)

    parts = np.random.default_rng(0).normal(size=(6, 12)).astype(np.float32)
    check_compiled(device, work, parts.view(np.complex64))
