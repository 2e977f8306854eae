"""A pytest plugin that runs another project's tests through `fd.adapt`, inside a transform.

With `--traced`, the floating-point arrays that a test makes are traced too, and its assertions get their
values. A test that `fd.adapt` refuses is then skipped. With `--staged`, the tests are rewritten as for `jit`.
"""

import sys
from types import CodeType, FunctionType

import numpy as np
import pytest

import fandhe as fd
from fandhe.adapt import calls, refusals, rewrite, shadows, values

MAKERS = (np.array, np.asarray, np.arange, np.linspace, np.ones, np.eye)
zero = None


def pytest_addoption(parser):
    parser.addoption("--traced", action="store_true")
    parser.addoption("--staged", action="store_true")


def plain(x):
    x = shadows.live(x)
    if isinstance(x, (list, tuple)) and values.arrays_in(shadows.all_live(x)):
        return getattr(type(x), "_make", type(x))([plain(part) for part in x])
    return values.known_value(x)


def trace_results(maker):
    make = calls.callee(maker)

    def call(*args, **kwargs):
        result = make(*args, **kwargs)
        is_new = type(result) is np.ndarray and result.ndim and not any(result is x for x in args)
        in_test = "/tests/test_" in sys._getframe(1).f_code.co_filename
        if is_new and in_test and zero is not None and result.dtype in (float, complex):
            return result - zero
        return result

    calls.replace(maker, call)


def pytest_terminal_summary(terminalreporter):
    outcomes = list(rewrite.REWRITTEN.values())
    count = sum(isinstance(each, CodeType) for each in outcomes)
    terminalreporter.line(
        f"fd.adapt rewrote {count} functions, and had no source for {outcomes.count(None)}."
    )


def pytest_configure(config):
    of_numpy = calls.BY_PACKAGE["numpy"]

    def follow_tests(thing):
        """NumPy's own functions are left alone while nothing is traced, which must not include its tests."""
        is_test = isinstance(thing, FunctionType) and "/tests/" in thing.__code__.co_filename
        return calls.followed(thing) if is_test else of_numpy(thing)

    calls.BY_PACKAGE["numpy"] = follow_tests
    if config.getoption("traced"):
        for maker in MAKERS:
            trace_results(maker)
        checks = [getattr(np.testing, name) for name in dir(np.testing) if name.startswith("assert_")]
        for check in (
            each for each in checks if "raises" not in each.__name__ and "warn" not in each.__name__
        ):
            calls.replace(check, lambda *args, check=check, **kwargs: check(*map(plain, args), **kwargs))


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    arguments = {name: pyfuncitem.funcargs[name] for name in pyfuncitem._fixtureinfo.argnames}

    def run(x):
        global zero
        zero = x
        try:
            fd.adapt(pyfuncitem.obj)(**arguments)
        finally:
            zero = None
        return x

    try:
        fd.make_tape(run)(0.0) if pyfuncitem.config.getoption("staged") else fd.jvp(run, (0.0,), (1.0,))
    except refusals.REFUSALS as error:
        if not pyfuncitem.config.getoption("traced"):
            raise
        pytest.skip(f"refused: {str(error).splitlines()[0][:110]}")
    return True
