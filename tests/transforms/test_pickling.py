"""Transformed functions can be pickled and deep-copied, so they can go to other processes."""

import copy
import functools
import inspect
import pickle
import subprocess
import sys

import cloudpickle
import numpy as np
import pytest

import fandhe as fd

COPIES = {
    "deepcopy": copy.deepcopy,
    "pickle": lambda f: pickle.loads(pickle.dumps(f)),
    "cloudpickle": lambda f: pickle.loads(cloudpickle.dumps(f)),
}
each_copy = pytest.mark.parametrize("duplicate", COPIES.values(), ids=COPIES)


def power(x, n=4):
    return x**n


def sevenfold(tangent, *_):
    return 7 * tangent


def forward(x, n):
    return x**n, None


def backward(n, _, g):
    return (7 * g,)


with_jvp = fd.custom_jvp(power)
with_jvp.defjvps(sevenfold, None)
with_vjp = fd.custom_vjp(power, nondiff_argnames="n")
with_vjp.defvjp(forward, backward)


@fd.jit
@fd.grad
def decorated(x):
    return x**4


@fd.custom_jvp
def decorated_rule(x):
    return x**4


decorated_rule.defjvp(lambda xs, ts: (decorated_rule(*xs), 7 * ts[0]))


class Model:
    def __init__(self, scale):
        self.scale = scale
        self.fast = fd.jit(fd.grad(self.loss))

    def loss(self, x):
        return self.scale * x**4

    slope = fd.grad(loss, 1)

    @functools.partial(fd.hessian, argnums=1)
    def curvature(self, x):
        return self.loss(x)

    @functools.partial(fd.jit, static_argnums=0)
    def compiled(self, x):
        return self.loss(x)


# Each with its value at 2.
FUNCTIONS = {
    "grad": (fd.grad(power), 32),
    "value_and_grad": (fd.value_and_grad(fun=power, argnums=0), (16, 32)),
    "jacobians": (fd.jacfwd(fd.jacrev(fd.jacobian(power), chunk_size=1)), 48),
    "hessian": (fd.jit(fd.hessian(fd.checkpoint(power))), 48),
    "vmap": (fd.vmap(power, None, axis_size=2), [16, 16]),
    "static": (functools.partial(fd.jit(power, static_argnums=1), n=3), 8),
    "ufunc": (fd.grad(np.square), 4),
    "custom_jvp": (fd.grad(with_jvp), 7),
    "custom_vjp": (fd.jit(fd.grad(with_vjp)), 7),
    "decorated": (fd.grad(decorated), 48),
    "decorated rule": (fd.grad(decorated_rule), 7),
    "attribute": (Model(2).fast, 64),
    "renamed method": (Model(2).slope, 64),
    "decorated method": (Model(2).curvature, 96),
    "compiled method": (Model(2).compiled, 32),
}


@each_copy
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_copy_gives_the_same_result_before_and_after_a_call(name, duplicate):
    f, wanted = FUNCTIONS[name]
    for each in duplicate(f), f:
        np.testing.assert_allclose(each(2.0), wanted)
    np.testing.assert_allclose(duplicate(duplicate(f))(2.0), wanted)


@each_copy
def test_a_copy_keeps_its_name_signature_and_attributes(duplicate):
    f = fd.make_tape(power)
    f.label = "mine"
    twin = duplicate(f)
    assert (twin.__name__, twin.label, str(inspect.signature(twin))) == ("power", "mine", "(x, n=4)")
    assert inspect.getfullargspec(twin).args == ["x", "n"]
    assert duplicate(decorated) is decorated


@each_copy
def test_a_copied_object_does_not_call_the_original(duplicate):
    model = Model(1)
    assert model.fast(2.0) == 32
    twin = duplicate(model)
    twin.scale = 3
    assert (twin.fast(2.0), model.fast(2.0)) == (96, 32)


SCRIPT = """
import multiprocessing, sys
import cloudpickle, fandhe as fd

@fd.custom_jvp
def rule(x):
    return x**4
rule.defjvp(lambda xs, ts: (rule(*xs), 7 * ts[0]))

@fd.jit
@fd.grad
def slope(x):
    return rule(x) + x * x

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.map(slope, [2.0, 3.0]) == [11, 13]
    sys.stdout.buffer.write(cloudpickle.dumps(slope))
"""


def test_a_script_sends_its_decorated_functions_to_other_processes(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    done = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, timeout=120)
    assert done.returncode == 0, done.stderr.decode()
    assert pickle.loads(done.stdout)(2.0) == 11
