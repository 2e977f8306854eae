import numpy as np
import pytest

from fandhe.backends.cpu import library


@pytest.fixture(params=library.variants())
def variant(request):
    library.use_variant(request.param)
    yield
    library.use_variant(library.variants()[0])


@pytest.fixture(params=[np.float32, np.float64])
def dtype(request, variant):
    return request.param


@pytest.fixture
def set_threads():
    lib = library.load()[1]
    before = lib.fd_get_threads()
    yield lib.fd_set_threads
    lib.fd_set_threads(before)


@pytest.fixture
def rng():
    return np.random.default_rng(0)
