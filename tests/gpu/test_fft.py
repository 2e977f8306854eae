"""Fourier transforms and complex functions on the device, against NumPy."""

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe.backends.cuda.dialect import CudaDialect
from fandhe.core.devices import open_gpu
from tests.gpu.comparing import assert_close, check_compiled, host_calls, normal

pytestmark = pytest.mark.usefixtures("one_architecture")


def gaussian(*shape):
    return normal(*shape) + 1j * normal(*shape, seed=1)


def transforms(z):
    """Every kind and scaling, along each axis. `irfft` gets imaginary parts that it must ignore."""
    fft = np.fft if isinstance(z, np.ndarray) else xp.fft
    return [
        fft.fft(z, axis=0, norm="forward"),
        fft.ifft(z, axis=1, norm="ortho"),
        fft.fft(z, n=1),
        fft.rfft(z.real, axis=0),
        fft.irfft(z),
        fft.irfft(z, n=7, norm="forward"),
        z,
    ]


def test_every_kind_along_every_axis(device):
    zs = [gaussian(3, 5, 4), *[gaussian(2, 3, 4).astype(complex)] * (device != "metal")]
    work = fd.jit(lambda zs: list(map(transforms, zs)))
    on_device = device != "metal" and CudaDialect().has_library("cufft")
    assert host_calls(device, work, zs) == (set() if on_device else {"fourier"})
    # The later calls replay a graph.
    for _ in range(3):
        assert_close(work(fd.device_put(zs, device)), list(map(transforms, zs)))


def test_a_gradient(device):
    check_compiled(device, fd.grad(lambda x: xp.sum(xp.abs(xp.fft.rfft2(x)))), normal(4, 6))


def test_op_by_op_keeps_few_plans(emulated_cuda):
    from tests.gpu.cuda import standin

    before = standin.count("plans")
    for n in range(2, 30):
        assert_close(xp.fft.fft(fd.device_put(gaussian(n), "cuda")), np.fft.fft(gaussian(n)))
    assert 0 < standin.count("plans") - before <= 21


def test_transforms_of_one_size_share_a_work_area(emulated_cuda):
    def work(z):
        for _ in range(6):
            z = xp.fft.fft(z) / 6
        return z

    compiled, z = fd.jit(work), gaussian(37)
    assert_close(compiled(fd.device_put(z, "cuda")), work(z))
    held = open_gpu("test", "cuda:0").device._fourier._lasting
    areas = [area for call, (_, area) in held.items() if call.params["n"] == 37]
    assert len(areas) == 6 and len(set(areas)) == 1


def test_without_cufft_the_host_transforms(monkeypatch):
    monkeypatch.setattr(CudaDialect, "has_library", lambda *_: False)
    assert host_calls("cuda", lambda z: xp.fft.fft(z), gaussian(8)) == {"fourier"}


def test_inverse_functions_and_powers(device):
    def work(z, w):
        return xp.acosh(z), xp.atan(z), xp.asin(z), z**w

    z = np.append(gaussian(8), np.array([2, complex(2, -0.0), complex(-0.0, 3), 0], np.complex64))
    args = z, np.append(gaussian(8), np.complex64([3, -2, 0.5, 0]))
    assert not host_calls(device, work, *args)
    check_compiled(device, work, *args)
