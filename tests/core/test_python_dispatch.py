"""The Python statements of what native/python does pass the same tests."""

import os
import subprocess
import sys
from pathlib import Path

TESTS = Path(__file__).parents[1]
SELECTED = "(test_derivatives or test_debugging or test_each_root) and not compiled and not jit"


def run(*arguments):
    # These tests need no plugin, and pytest takes seconds to rewrite the assertions in Hypothesis.
    environment = os.environ | {"FANDHE_DISPATCH": "python", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_a_gradient_reaches_its_kernel_through_python():
    script = """
import sys, fandhe as fd
from fandhe.primitives.transcendental import sin
def kernel(x, frame=None):
    while frame := frame.f_back if frame else sys._getframe():
        print(frame.f_code.co_qualname)
    return sin.evaluate(x)
sin.kernel = kernel
fd.grad(fd.numpy.sin)(1.0)
"""
    assert {"unwatched", "Primitive.__call__", "Elementwise.pull", "ReverseTrace.process"} <= set(
        run("-c", script).split()
    )


def test_the_tests_of_reverse_mode_pass():
    files = [TESTS / "transforms" / f"test_{name}.py" for name in ("derivatives", "debugging", "squares")]
    assert " passed" in run("-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", SELECTED, *map(str, files))
