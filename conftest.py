import os
import tempfile

import pytest


@pytest.fixture(scope="session", autouse=True)
def private_compile_cache():
    """Tests compile for real, and leave nothing in the user's cache. FANDHE_CACHE_DIR overrides this."""
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("FANDHE_CACHE_DIR", os.environ.get("FANDHE_CACHE_DIR", folder))
        yield
