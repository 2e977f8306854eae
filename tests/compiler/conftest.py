import pytest

from fandhe.compiler.ir.expressions import forget_expressions


@pytest.fixture(autouse=True)
def fresh_expressions():
    """Expressions built by hand would otherwise stay interned, and shift the numbers in later sources."""
    yield
    forget_expressions()
