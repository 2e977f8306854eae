"""Devices, on a machine that need have none."""

import subprocess
import sys

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe.backends.cuda import libraries


def test_working_on_the_cpu_loads_nothing_for_a_gpu():
    code = """if True:
        import sys, fandhe as fd
        fd.grad(lambda x: x * x)(fd.device_put(fd.numpy.ones(()), "cpu"))
        print([name for name in sys.modules if any(part in name for part in ("cuda", "metal", ".gpu"))])
    """
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"


def test_a_missing_driver_is_named(monkeypatch, tmp_path):
    monkeypatch.setattr(libraries, "locate", lambda name: str(tmp_path / name))
    monkeypatch.setattr(libraries, "driver", libraries.driver.__wrapped__)
    with pytest.raises(fd.errors.DeviceError, match=r"zeros: cuda:9 cannot be used. libcuda.so.1 .* driver"):
        xp.zeros(2, device="cuda:9")
    with pytest.raises(fd.errors.DeviceError, match=r"pip install 'fandhe\[cuda\]'"):
        libraries.nvrtc.__wrapped__()
    assert not any(name.startswith("cuda") for name in fd.devices())


@pytest.mark.parametrize("name", ["gpu", "cuda:", "cuda:-1", "cpu:0", "CUDA", 0])
def test_unknown_names(name):
    with pytest.raises(fd.errors.ArgumentError, match="device_put: there is no device"):
        fd.device_put(np.ones(2), name)


def test_no_device_leaves_arrays_on_the_cpu():
    moved = fd.device_put(np.ones(2), None)
    assert (type(moved), moved.device, moved.tolist()) == (fd.Array, "cpu", [1, 1])


def test_device_put_copies():
    source = np.ones(2)
    first = fd.device_put(source, "cpu")
    second = fd.device_put(first, "cpu")
    source[0], first[1] = 5, 7
    assert (first.tolist(), second.tolist()) == ([1, 7], [1, 1])


@pytest.mark.parametrize(("device", "word"), [("cuda:3", "__global__"), ("metal", "metal_stdlib")])
def test_source_for_a_device_that_is_not_here(device, word):
    assert word in fd.jit(xp.tanh).lower(np.ones(9, np.float32), device=device).source


@pytest.mark.parametrize("device", ["cuda:3", "metal"])
def test_a_function_is_traced_for_a_device_that_is_not_here(device):
    seen = []

    def f(x):
        y = x + xp.ones(9, x.dtype, device=x.device)
        seen.extend([x.device, y.device])
        return xp.sum(y)

    fd.jit(fd.grad(f)).lower(np.ones(9, np.float32), device=device)
    assert seen == [device, device]


def test_lowering_for_metal_refuses_float64():
    lower = fd.jit(lambda x: x.astype(xp.float64).sum().astype(x.dtype)).lower
    assert "double" in lower(np.ones(9, np.float32), device="cuda").source
    with pytest.raises(fd.errors.DTypeError, match="astype: Metal has no float64"):
        lower(np.ones(9, np.float32), device="metal")
