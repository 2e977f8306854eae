"""Tests that take `device` run on each emulated back end, or with `--device`, on that real one."""

import contextlib
import importlib

import pytest

import fandhe as fd
from fandhe.core.devices import OPENED, full_name
from tests.gpu import emulator


def pytest_configure():
    emulator.shared_folder()  # before xdist starts its workers


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        real = metafunc.config.getoption("device")
        names = [real] if real else ["cuda", "metal"]
        ids = [name if real else f"emulated_{name}" for name in names]
        metafunc.parametrize("device", names, ids=ids, indirect=True)


@pytest.fixture(scope="session")
def emulate():
    """Call it with "cuda" or "metal" to have that back end's stand-ins for the rest of the session."""
    with contextlib.ExitStack() as stack:
        installed = set()

        def install(backend):
            standin = importlib.import_module(f"tests.gpu.{backend}.standin")
            if backend not in installed:
                stack.enter_context(standin.installed())
                installed.add(backend)
            if backend == "cuda":
                standin.controls().standin_recover()  # One test's faulty kernel need not fail the rest.

        yield install
        OPENED.clear()


@pytest.fixture
def emulated_cuda(request, emulate):
    """For tests of what only the stand-in can show."""
    if request.config.getoption("device"):
        pytest.skip("the stand-in cannot share a process with real hardware")
    emulate("cuda")


@pytest.fixture
def device(request, emulate):
    if not request.config.getoption("device"):
        emulate(request.param)
    fd.device_put((), request.param)
    return full_name("--device", request.param)


@pytest.fixture
def one_architecture(monkeypatch):
    """Halves the time that NVRTC takes. The table and the benchmarks are compiled for every architecture."""
    monkeypatch.setattr("tests.gpu.cuda.standin.ARCHITECTURES", ())
