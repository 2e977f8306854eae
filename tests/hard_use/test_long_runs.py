"""Time and memory do not creep."""

import gc
import weakref

import numpy as np
import pytest

import fandhe as fd
from fandhe.interpreters import tape_edits
from fandhe.transforms import jit
from tests.hard_use.processes import run_python


def test_a_million_operations_take_linear_time_and_memory():
    run_python("""
def cost_of_each(count):
    def f(x):
        y = x
        for _ in range(count):
            y = y + x
        return y[0]
    start = time.process_time()
    assert fd.grad(f)(np.ones(1)) == count + 1
    return (time.process_time() - start) / count, (peak_bytes() - base) / count

fd.grad(xp.sin)(1.0)
base = peak_bytes()
sys.setrecursionlimit(100)
(short_time, short_bytes), (long_time, long_bytes) = cost_of_each(100_000), cost_of_each(1_000_000)
assert long_time < 3 * short_time, (short_time, long_time)
assert long_bytes < min(2 * short_bytes, 1500), (short_bytes, long_bytes)
""")


def test_100_000_steps_leak_nothing():
    run_python("""
import gc
x, opt = np.eye(16), fd.optim.sgd(0.1, momentum=0.5)

def step(w, state):
    updates, state = opt.update(fd.grad(lambda w: xp.sum(xp.tanh(x @ w) ** 2))(w), state)
    return fd.optim.apply_updates(w, updates), state

compiled = fd.jit(step)
w = xp.ones((16, 16))
carry = w, opt.init(w)

def run(steps):
    global carry
    for i in range(steps):
        carry = compiled(*carry) if i % 50 else step(*carry)
    gc.collect()
    return sys.getallocatedblocks(), peak_bytes()

run(2000)
(blocks, size), (more_blocks, more_size) = run(2000), run(100_000)
assert more_blocks - blocks < 200, more_blocks - blocks
assert more_size - size < 2**20, more_size - size
""")


def test_a_function_keeps_only_its_latest_signatures(monkeypatch):
    monkeypatch.setattr(jit, "_CACHE_SIZE", 4)
    function, tapes = fd.jit(lambda x: x + 1), []
    for n in range(10):
        tapes.append(weakref.ref(fd.make_tape(function)(np.ones(n)).equations[0].params["tape"]))
    gc.collect()
    assert [tape() is not None for tape in tapes] == [False] * 6 + [True] * 4


def test_a_tape_keeps_only_its_latest_transforms(monkeypatch):
    monkeypatch.setattr(tape_edits, "MOST_KEPT", 4)
    function, tapes = fd.vmap(fd.jit(lambda x: x + 1)), []
    for n in range(10):
        tapes.append(weakref.ref(fd.make_tape(function)(np.ones(n)).equations[0].params["tape"]))
    gc.collect()
    assert [tape() is not None for tape in tapes] == [False] * 6 + [True] * 4


@pytest.fixture
def no_building(monkeypatch):
    monkeypatch.setattr(jit, "executable", lambda tape: lambda values: tape(*values))


def loss(params, batch, *, mode=0):
    return params


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda f, n: f(np.ones(n % 2), {"x": np.ones(n), "y": 1.0}),
            r"loss has been compiled 17 times, since argument batch\['x'\] keeps changing: .*float64\[16\]",
        ),
        (lambda f, n: f(1.0, 1.0, mode=n), "static argument mode keeps changing: 14, then 15, then 16"),
        (lambda f, n: f(1.0, batch=[1.0] * n), "structure of argument batch keeps changing"),
    ],
)
def test_repeated_compilation_warns_once_and_names_the_argument(no_building, call, message):
    function = fd.jit(loss, static_argnames="mode")
    with pytest.warns(RuntimeWarning, match=message) as caught:
        for n in range(40):
            call(function, n)
    assert [warning.filename for warning in caught] == [__file__]


def test_ordinary_use_does_not_warn(no_building, recwarn):
    function = fd.jit(loss, static_argnames="mode")
    for step in range(200):
        function(float(step), np.ones(step % 8), mode=step // 100)
    fd.jit(lambda: [function(np.ones(n), 1.0) for n in range(40)])()
    assert not recwarn.list
