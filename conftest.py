import gc
import os
import tempfile

import pytest

os.environ.setdefault("FANDHE_VERIFY_IR", "1")
# A full collection visits every test and every library that the tests import. At Python's default rate, those
# would take a tenth of the run. The younger generations are collected as usual.
gc.set_threshold(*gc.get_threshold()[:2], 200)


@pytest.fixture(scope="session", autouse=True)
def private_compile_cache():
    """Tests compile for real, and leave nothing in the user's cache. FANDHE_CACHE_DIR overrides this."""
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("FANDHE_CACHE_DIR", os.environ.get("FANDHE_CACHE_DIR", folder))
        yield


def pytest_addoption(parser):
    parser.addoption("--device", help='also run tests/gpu, on a real "cuda", "cuda:1" or "metal"')


def pytest_ignore_collect(collection_path, config):
    """tests/gpu needs NVIDIA's wheels and a C++ compiler, so it runs only when it is asked for."""
    if collection_path == config.rootpath / "tests" / "gpu" and not config.getoption("device"):
        return True
    return None
