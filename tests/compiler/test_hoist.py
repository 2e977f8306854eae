import numpy as np

import fandhe as fd
import fandhe.numpy as xp
from tests.compiler.helpers import assert_compiles_right, loop_bodies, names, normal, simplified


def recurrent_loss(w, table, bias, xs):
    def step(h, x):
        return xp.tanh(h @ w.T + x @ table + xp.exp(bias)), None

    return xp.sum(fd.scan(step, xp.zeros((6, 12)), xs)[0])


def test_work_leaves_the_body_of_a_scan():
    args = normal(12, 12) / 4, normal(9, 12) / 3, normal(12) - 2, normal(7, 6, 9)
    gradient = fd.grad(recurrent_loss, (0, 1, 2))
    bodies = list(map(names, loop_bodies(simplified(gradient, *args))))
    # What is left is the product with the carry, and its adjoint.
    assert [body.count("matmul") for body in bodies] == [1, 1]
    assert not any("exp" in body for body in bodies)
    assert_compiles_right(gradient, *args)


def body_of(function, *args):
    (body,) = loop_bodies(simplified(function, *args))
    return names(body)


def test_cheap_work_on_the_rows_stays_and_costly_work_leaves():
    def function(xs):
        return fd.scan(lambda total, x: (total * xp.exp(x) + xp.square(x), None), 0.0, xs)[0]

    assert sorted(body_of(function, normal(7))) == ["add", "multiply", "square"]


def test_work_stays_if_its_stack_would_be_too_large(monkeypatch):
    monkeypatch.setattr("fandhe.compiler.tape_passes.hoist._STACK_BYTES", 48)
    assert "exp" in body_of(lambda xs: fd.scan(lambda c, x: (c * xp.exp(x), None), 1.0, xs)[0], normal(7))


def test_a_check_stays_in_the_loop():
    def function(x, i):
        return fd.scan(lambda total, _: (total + x[i], None), 0.0, length=3)[0]

    assert "check_range" in body_of(function, normal(5), np.array(2))


def test_a_loop_of_unknown_length_factorises_a_fixed_matrix_once():
    def function(a, b, count):
        step = lambda x: xp.linalg.solve(a @ a.T + xp.eye(20), b + x)  # noqa: E731
        x = fd.while_loop(lambda x: xp.sum(x * x) < 1e-3 * xp.sum(xp.exp(b)), step, 0 * b)
        return fd.fori_loop(0, count, lambda i, x: step(x) + i, x)

    args = normal(20, 20) / 4, normal(20), np.array(3)
    for body in map(names, loop_bodies(simplified(function, *args))):
        assert "native_substitute" in body
        assert not {"native_lu", "matmul"} & set(body)
    assert_compiles_right(function, *args)


def test_a_singular_matrix_raises_nothing_in_a_loop_of_no_steps():
    def function(a, x):
        return fd.while_loop(lambda x: x[0] > 5, lambda x: xp.linalg.solve(a, x), x)

    assert fd.jit(function)(np.zeros((20, 20)), np.ones(20)).tolist() == [1] * 20
