"""Source that is missing, edited, generated or typed into a notebook."""

import importlib.util
import linecache
import math
import re
import subprocess
import sys

import numpy as np
import pytest
from fandhe.errors import TracerConversionError

import fandhe as fd
from tests.adapt.checks import check

MODULE = "import math\ndef f(x):\n    if x > 0:\n        return {}\n    return x\n"


def load(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    exec(compile(path.read_text(), str(path), "exec"), vars(module))
    return module


def generated(text):
    namespace = {"math": math, "np": np, "check": check}
    exec(text, namespace)
    return namespace["f"]


@pytest.mark.parametrize("edited", ["3 * math.sin(x)", "2 * math.cos(x)", "(", None])
def test_source_that_was_edited_is_not_used(tmp_path, edited):
    path = tmp_path / "edited.py"
    path.write_text(MODULE.format("2 * math.sin(x)"))
    f = load(path).f
    path.write_text(MODULE.format(edited)) if edited else path.unlink()
    with pytest.raises(TracerConversionError, match=r"edited\.f, whose source is missing, or was edited"):
        fd.grad(fd.adapt(f))(1.0)


def test_a_reloaded_module_is_read_again(tmp_path):
    path = tmp_path / "reloaded.py"
    for factor in (2, 30):
        path.write_text(MODULE.format(f"{factor} * math.sin(x)"))
        assert fd.grad(fd.adapt(load(path).f))(1.0) == pytest.approx(factor * math.cos(1))
        linecache.getlines(str(path))


@pytest.mark.parametrize(
    "text",
    [
        "f = lambda p: np.array([math.sin(p[0]) * -p[1], 2, *p[1:], *p[::2]], dtype=float)",
        "def f(p, /, *rest, scale=2.0, **options):\n a, b = p[:2]\n return scale * b + math.hypot(a, *p)",
        "def f(p):\n y = np.zeros((2, 2))\n y[0, :] = p[1:]\n y.flat = y * p[0]\n"
        " return np.sum(y, axis=0, dtype=float)",
        "def f(p):\n y = np.ones(3)\n s = 0\n for i, x in enumerate(p):\n  for j in range(i):\n"
        "   y[j] *= math.sin(x)\n   y[1:] += s\n  s += float(x)\n y[:1] = s\n return y",
        "def g(a):\n return lambda p, **k: np.clip(*(p, 0), a_max=a, **k)\nf = g(1.0)",
    ],
)
def test_simple_code_needs_no_source(text):
    check(generated(text))


def test_a_function_without_source_runs_as_it_is():
    check(generated("def f(p):\n for x in p:\n  p = np.sin(p) * x if x > 1 else p\n return p"))


@pytest.mark.parametrize(
    "text",
    [
        "def f(x):\n return x * x if isinstance(x, float) else x",
        "def f(x):\n try:\n  return math.exp(x)\n except TypeError:\n  return x",
        "def g(x):\n return x * x if np.isscalar(x) else x\ndef f(x):\n return g(x) if x else x",
    ],
)
def test_a_function_without_source_may_not_take_another_branch(text):
    with pytest.raises(TracerConversionError, match="source is missing"):
        fd.grad(fd.adapt(generated(text)))(2.0)


def test_ipython_cells(tmp_path, monkeypatch):
    cell = "%precision 3\nimport math\ndef f(x):\n return {}**2 * math.sin(x) if x < 1 else x"
    script = (
        "import fandhe as fd\n"
        "from IPython.core.interactiveshell import InteractiveShell\n"
        "shell = InteractiveShell.instance()\n"
        "for factor, magic in enumerate(['', '', '%%time\\n\\n'], 2):\n"
        f"    shell.run_cell(magic + {cell!r}.format(factor), store_history=True)\n"
        "    print('slope', fd.grad(fd.adapt(shell.user_ns['f']))(0.0))"
    )
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert re.findall("slope (.*)", printed) == ["4.0", "9.0", "16.0"]
