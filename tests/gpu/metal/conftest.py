import pytest

from fandhe.backends import metal
from tests.gpu.metal import standin


@pytest.fixture
def mac(request):
    """The stand-in, with a GPU of its own that a test may break."""
    if request.config.getoption("device"):
        pytest.skip("it tests the stand-in's view of the host code")
    with standin.installed() as system, pytest.MonkeyPatch.context() as patch:
        patch.setattr(system, "gpu", type(system.gpu)(system))
        yield system


@pytest.fixture
def gpu(mac):
    return metal.open_device(0)


@pytest.fixture
def on_metal(request, emulate):
    """Has the device "metal" ready: the emulated one, or with `--device metal` the real one."""
    real = request.config.getoption("device")
    if real not in (None, "metal"):
        pytest.skip("it is for Metal")
    if not real:
        emulate("metal")
