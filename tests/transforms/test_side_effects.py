"""`fd.debug`: each call runs once, in order, whatever transforms and passes the code goes through."""

import math
import os
import random
import sys

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe.core import errors


def random_program(rng, depth):
    """Nested tuples, which `in_python` and `in_fandhe` both run as a function of one number."""
    if not depth:
        return rng.choice(["log", "log", "sin", "root"]), rng.randrange(100)
    kinds = "then then scan for while bounded test cond jit checkpoint jvp vjp unused twice"
    return (
        rng.choice(kinds.split()),
        random_program(rng, depth - 1),
        random_program(rng, rng.randrange(depth)),
    )


def in_python(program, x, log):
    kind, a, *b = program
    if kind in ("log", "sin", "root"):
        log(a, x)
        return x if kind == "log" else math.sin(3 * x) if kind == "sin" else math.sqrt(x * x + 0.1)
    if kind == "cond":
        return in_python(a if x > 0.4 else b[0], x, log)
    if kind in ("then", "unused"):
        y = in_python(a, x, log)
        return in_python(b[0], y if kind == "then" else x, log)
    if kind == "twice":
        return in_python(a, x, log) * in_python(a, x, log)
    for i in range(
        {"scan": 2, "for": 2 * (x > 0.4), "while": 1 + (x > 0.4), "bounded": 1 + (x > 0.4)}.get(kind, 1)
    ):
        if kind == "test":
            for _ in range(1 + (x > 0.4)):
                in_python(a, x, log)
                x = x / 2
            in_python(a, x, log)
        else:
            x = in_python(a, x, log) + 0.1 * i
    return x


def in_fandhe(program, x, log):
    kind, a, *b = program
    if kind in ("log", "sin", "root"):
        log(a, x)
        return x if kind == "log" else xp.sin(3 * x) if kind == "sin" else xp.sqrt(x * x + 0.1)
    f, g = (lambda x: in_fandhe(a, x, log)), (lambda x: in_fandhe(b[0], x, log))
    count = xp.where(x > 0.4, 2, 1)
    match kind:
        case "then":
            return g(f(x))
        case "unused":
            fd.jit(f)(x)
            return g(x)
        case "twice":
            compiled = fd.jit(f)
            return compiled(x) * compiled(x)
        case "cond":
            return fd.cond(x > 0.4, f, g, x)
        case "scan":
            return fd.scan(lambda x, shift: (f(x) + shift, None), x, np.array([0.0, 0.1]))[0]
        case "for":
            return fd.fori_loop(0, 2 * (count - 1), lambda i, x: f(x) + 0.1 * i, x)
        case "while" | "bounded":
            step = lambda state: (state[0] + 1, f(state[1]) + 0.1 * state[0])  # noqa: E731
            limit = 3 if kind == "bounded" else None
            return fd.while_loop(lambda state: state[0] < count, step, (0, x), max_steps=limit)[1]
        case "test":
            holds = lambda state: (f(state[1]), state[0] < count)[1]  # noqa: E731
            return fd.while_loop(holds, lambda state: (state[0] + 1, state[1] / 2), (0, x))[1]
        case "jit" | "checkpoint":
            return getattr(fd, kind)(f)(x)
        case "jvp":
            rule = fd.custom_jvp(f)
            rule.defjvp(lambda primals, tangents: (rule(*primals), 2 * tangents[0]))
            return rule(x)
    rule = fd.custom_vjp(f)
    rule.defvjp(lambda x: (rule(x), None), lambda _, cotangent: (2 * cotangent,))
    return rule(x)


POINTS = np.array([0.23, 0.91, 0.57])
FOR_ONE = {
    "plain": lambda f: f,
    "grad": fd.grad,
    "jvp": lambda f: lambda x: fd.jvp(f, (x,), (1.0,)),
    "linearize": lambda f: lambda x: fd.linearize(f, x)[1](1.0),
    "squared": lambda f: fd.grad(lambda x: f(x) ** 2),
    "second": lambda f: fd.grad(fd.grad(f)),
}
FOR_ALL = {
    "vmap": fd.vmap,
    "vmap of grad": lambda f: fd.vmap(fd.grad(f)),
    "grad of vmap": lambda f: fd.grad(lambda *xs: xp.sum(fd.vmap(f)(*xs))),
}


@pytest.mark.parametrize("seed", range(int(os.environ.get("FANDHE_TEST_PROGRAMS", "3"))))
def test_random_programs_log_what_python_does(seed):
    rng = random.Random(seed)
    program, expected, seen = random_program(rng, 2 + (seed > 3 and seed % 2)), [], []
    for lane, x in enumerate(POINTS):
        in_python(program, x, lambda tag, x, lane=lane: expected.append((lane, tag, x)))

    def f(x, lane=0):
        def note(tag, x):
            fd.debug.callback(lambda *values: seen.append([float(each) for each in values]), lane, tag, x)

        return in_fandhe(program, x, note)

    for name, compiled in zip(rng.sample([*FOR_ONE, *FOR_ALL], 3), (True, False, False), strict=True):
        args = (POINTS, np.arange(3)) if name in FOR_ALL else (POINTS[0],)
        transformed = (FOR_ONE | FOR_ALL)[name](f)
        transformed = fd.jit(transformed) if compiled else transformed
        for _ in range(1 + compiled):
            seen.clear()
            transformed(*args)
            wanted = [row for row in expected if name in FOR_ALL or row[0] == 0]
            found = sorted(seen, key=lambda row: row[0])
            np.testing.assert_allclose(found, wanted, atol=1e-9, err_msg=f"{name}, {compiled}: {program}")


def test_calls_on_constants_and_in_unused_loops_run_at_each_call(capsys):
    inner = fd.jit(lambda: fd.debug.print("inner"))

    @fd.jit
    def f(x):
        fd.debug.print("start")
        inner(), inner()
        fd.fori_loop(0, 2, lambda i, _: fd.debug.print("{} {}", i, x), None)
        fd.scan(lambda c, _: (fd.debug.print("same"), None), None, length=2)
        fd.fori_loop(0, x.astype(int), lambda i, _: fd.debug.print("traced bound"), None)
        fd.debug.print("{z} {empty}", z=x * 1j, empty=x * xp.ones(0))

    f.lower(1.0), fd.eval_shape(f, 1.0)
    assert not capsys.readouterr().out
    for x in (1.0, 1.5):
        f(x)
        lines = ["start", "inner", "inner", f"0 {x}", f"1 {x}", "same", "same", "traced bound", f"{x}j []"]
        assert capsys.readouterr().out.splitlines() == [line.replace("1.0j", "1j") for line in lines]


def test_formats_and_pytrees(capsys):
    fd.debug.print("{0:.2f} {0!r} {t} {t[a][0]} {name:>4} {0.dtype}", 0.5, t={"a": [np.ones(1)]}, name="x")
    fd.debug.print(ordered=True)("{ordered} {fmt}", ordered=1, fmt=True)
    first = "0.50 Array(0.5, dtype=float64) {'a': [Array([1.], dtype=float64)]} [1.]    x float64"
    assert capsys.readouterr().out.splitlines() == [first, "1 True"]
    for args, kwargs in [(("{} {}", 1), {}), (("x", 1), {}), (("{x}",), {"x": 1, "y": 2}), (("{", 1), {})]:
        with pytest.raises(errors.ArgumentError, match=r"debug\.print: the format"):
            fd.make_tape(lambda args=args, kwargs=kwargs: fd.debug.print(*args, **kwargs))()
    with pytest.raises(errors.DTypeError, match="expected a format"):
        fd.debug.print(xp.ones(2))
    with pytest.raises(errors.DTypeError, match="expected a function"):
        fd.debug.callback("text")


def test_under_vmap_a_call_with_no_mapped_argument_runs_once(capsys):
    def f(x, y):
        fd.debug.print("shared")
        fd.debug.print("{}{}", x, y)
        return fd.cond(y > 0, lambda: fd.debug.print("taken") or x, lambda: x)

    fd.vmap(fd.vmap(f, (None, 0)), (0, None))(np.arange(2), np.arange(3))
    assert capsys.readouterr().out.split() == ["shared", "00", "01", "02", "10", "11", "12", "taken", "taken"]


def test_a_backward_rule_prints_cotangents():
    seen = []
    spy = fd.custom_vjp(lambda x: x)
    spy.defvjp(lambda x: (x, None), lambda _, g: (fd.debug.callback(seen.append, g) or g,))
    loops = (
        lambda x: fd.fori_loop(0, 3, lambda i, x: 2 * spy(x), x),
        lambda x: fd.while_loop(lambda x: x < 5, lambda x: 2 * spy(x), x),
        fd.checkpoint(lambda x: 2 * spy(2 * spy(2 * spy(x)))),
    )
    fd.jit(lambda x: [fd.grad(f)(x) for f in loops])(1.0)
    assert list(map(float, seen)) == [2, 4, 8] * 3


def test_an_error_reaches_the_caller_and_stops_the_loop():
    seen = []

    def note(i):
        seen.append(int(i))
        if i == 2:
            raise KeyError("two")

    with pytest.raises(KeyError) as caught:
        fd.jit(lambda n: fd.fori_loop(0, n, lambda i, x: fd.debug.callback(note, i) or x, 0))(9)
    assert seen == [0, 1, 2] and caught.value.args == ("two",)


def test_a_run_that_starts_again_within_the_memory_budget_repeats_nothing():
    seen = []

    def f(x, n):
        return fd.fori_loop(0, n, lambda i, x: fd.debug.callback(seen.append, i) or xp.sin(x), x)

    before = fd.set_memory_budget(512)
    try:
        fd.jit(fd.grad(f))(1.0, 3000)
    finally:
        fd.set_memory_budget(before)
    assert list(map(int, seen)) == list(range(3000))


def talkative(x):
    print("start", f"{x[0]:.1f}")
    count = 0
    for i in range(len(x)):
        count += 1
        if x[i] > 97:
            print(f"{i}: {x[i]:.2f}", x[i], sep=" | ")
            fd.debug.print("then {}", i)
        print(end="")
    print("end", [count], file=sys.stderr)
    return np.zeros(count) + x[0]


def test_adapted_code_prints_what_python_does(capsys):
    compiled = fd.jit(fd.adapt(talkative))
    assert [note.rolled for note in compiled.lower(np.ones(100)).loops] == [True]
    for x in (np.arange(100.0), np.arange(100.0)[::-1]):
        talkative(x)
        expected = capsys.readouterr()
        compiled(x)
        assert capsys.readouterr() == expected and expected.out.count("|") == 2


@pytest.mark.parametrize("name", ["sparse_jacobian", "sparse_hessian"])
def test_sparse_derivatives_call_once(name):
    seen = []

    def f(x):
        fd.debug.callback(lambda first: seen.append(float(first)), x[0])
        fd.debug.callback(lambda: seen.append(0))
        # A full row and a full column take products in both modes.
        y = xp.concat([x * x[0], xp.sum(x * x)[None]])
        return y if name == "sparse_jacobian" else xp.sum(y)

    x = np.arange(2.0, 14.0)
    pattern = getattr(fd, name)(f)(x)
    getattr(fd, name)(f, sparsity=pattern)(x)
    fd.sparsity(f)(x)
    assert seen == [2, 0, 2, 0]
