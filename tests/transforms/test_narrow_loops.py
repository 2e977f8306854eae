"""Random loops over a half-precision state, whose derivatives must be those of the same loop in float64.

Each step is linear in the state, with small whole slopes. The seeds are whole too, but need more bits than
half precision has. The state comes from float32 and goes back to it. So any rounding of a derivative shows.
"""

import os
import random

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe import lax

PROGRAMS = int(os.environ.get("FANDHE_TEST_PROGRAMS", "3"))
SIZE, STEPS = 6, 5
ORDER, MASK = np.array([2, 0, 5, 1, 3, 4]), np.arange(SIZE) % 2 == 0
SEED = 4099.0 + 2 * np.arange(SIZE)


def like(x, c):
    return xp.astype(x, c.dtype)


def assigned(c, w, i):
    c = c.copy()
    c[0] = c[1] - w[2]
    c[2:4] += w[:2]
    return c


def assigned_at(c, w, i):
    c = c.copy()
    c[i] += c[(i + 1) % SIZE]
    return c


@fd.custom_jvp
def with_jvp(c):
    return c


@with_jvp.defjvp
def _(primals, tangents):
    assert tangents[0].dtype == primals[0].dtype
    return with_jvp(*primals), tangents[0]


@fd.custom_vjp
def with_vjp(c):
    return c


def _backward(c, g):
    assert g.dtype == c.dtype
    return (g * 1,)


with_vjp.defvjp(lambda c: (c, c), _backward)

MOVES = {
    "add": lambda c, w, i: c + w,
    "negate": lambda c, w, i: w - c,
    "assigned": assigned,
    "assigned_at": assigned_at,
    "at_set": lambda c, w, i: c.at[ORDER[:3]].set(c[:3]),
    "at_add": lambda c, w, i: c.at[np.array([0, 0, 3])].add(w[:3]),
    "at_multiply": lambda c, w, i: c.at[ORDER[:2]].multiply(-1),
    "at_max": lambda c, w, i: c.at[ORDER[:2]].max(-np.inf),
    "window": lambda c, w, i: lax.dynamic_update_slice(c, lax.dynamic_slice(c, (i % 3,), (2,)), (3,)),
    "elements": lambda c, w, i: xp.stack([c[k] for k in ORDER]),
    "small_part": lambda c, w, i: xp.tile(c, 50)[SIZE : 2 * SIZE],
    "gather": lambda c, w, i: c[ORDER],
    "roll": lambda c, w, i: xp.roll(c, 1),
    "pad": lambda c, w, i: xp.pad(c, 1, mode="reflect")[:SIZE],
    "transpose": lambda c, w, i: c.reshape(2, 3).T.reshape(-1),
    "where": lambda c, w, i: xp.where(MASK, c, w),
    "product": lambda c, w, i: c @ like(np.eye(SIZE)[ORDER], c),
    "einsum": lambda c, w, i: xp.einsum("ij,j", like(np.eye(SIZE)[ORDER], c), c),
    "sum": lambda c, w, i: xp.sum(xp.diag(c), 0),
    "cumsum": lambda c, w, i: xp.cumsum(xp.stack([c, w]), axis=0)[1],
    "max": lambda c, w, i: xp.max(xp.stack([c, xp.full_like(c, -np.inf)]), axis=0),
    "cumprod": lambda c, w, i: xp.cumprod(xp.stack([c, xp.ones_like(c)]), axis=0)[1],
    "convolution": lambda c, w, i: fd.nn.conv1d(c[None, None], like(np.ones((1, 1, 1)), c))[0, 0],
    "pool": lambda c, w, i: fd.nn.max_pool2d(c[None, None, None], 1)[0, 0, 0],
    "custom_jvp": lambda c, w, i: with_jvp(c),
    "custom_vjp": lambda c, w, i: with_vjp(c),
    "rows": lambda c, w, i: fd.scan(lambda before, x: (x, before), w[0], c)[1],
}


def sideways(f):
    """The state crosses into one call in half precision, and out of it in a wider dtype."""

    def run(c, w, i):
        return like(fd.jit(lambda *args: xp.astype(f(*args), np.float64))(c, w, i), c)

    return run


HOLDERS = {
    "jit": fd.jit,
    "checkpoint": fd.checkpoint,
    "sideways": sideways,
    "cond": lambda f: lambda c, w, i: fd.cond(i % 3 > 0, lambda: f(c, w, i), lambda: c),
    "scan": lambda f: lambda c, w, i: fd.scan(lambda c, _: (f(c, w, i), None), c, length=2)[0],
    "fori_loop": lambda f: lambda c, w, i: fd.fori_loop(0, i % 2, lambda _, c: f(c, w, i), c),
    "vmap": lambda f: lambda c, w, i: fd.vmap(lambda c: f(c, w, i))(c[None])[0],
}


def in_python(step, state, zero):
    for i in range(STEPS):
        state = step(zero + i, state)
    return state


def to_a_traced_end(step, state, zero):
    for i in range(zero + STEPS):
        state = step(i, state)
    return state


LOOPS = {
    "python": in_python,
    "adapt": to_a_traced_end,
    "scan": lambda step, state, zero: fd.scan(lambda s, i: (step(i, s), None), state, np.arange(STEPS))[0],
    "fori_loop": lambda step, state, zero: fd.fori_loop(0, zero + STEPS, step, state),
    "while_loop": lambda step, state, zero: fd.while_loop(
        lambda s: s[0] < STEPS, lambda s: (s[0] + 1, step(*s)), (zero, state), max_steps=STEPS
    )[1],
}


def program(body, loop, dtype):
    """From the start and the weights, to the sum of all states."""

    def run(x, zero):
        start, w = xp.astype(x, dtype)

        def step(i, state):
            c = body(state[0], w, i)
            return c, state[1] + like(c, x)

        return LOOPS[loop](step, (start, xp.zeros_like(x[0])), zero)[1]

    return fd.adapt(run) if loop == "adapt" else run


def derivatives(run, dtype, zero):
    x, seed = xp.ones((2, SIZE), dtype=dtype), xp.asarray(SEED, dtype=dtype)
    return (
        fd.vjp(lambda x: run(x, zero), x)[1](seed)[0],
        fd.jvp(lambda x: run(x, zero), (x,), (xp.stack([seed, seed - 4096]),))[1],
    )


def check(body, loop, dtype, compiled):
    def narrow(zero):
        return derivatives(program(body, loop, dtype), np.float32, zero)

    got = (fd.jit(narrow) if compiled else narrow)(xp.asarray(0))
    with fd.disable_jit():
        want = derivatives(program(body, "python", np.float64), np.float64, 0)
    for a, b in zip(got, want, strict=True):
        np.testing.assert_array_equal(a, b)


@pytest.mark.parametrize("name", MOVES)
def test_each_operation_in_a_python_loop(name):
    check(MOVES[name], "python", "bfloat16", False)


def random_body(rng, depth):
    parts, names = [], []
    for _ in range(rng.randint(1, 2)):
        if depth and rng.random() < 0.6:
            holder, (inner, name) = rng.choice(list(HOLDERS)), random_body(rng, depth - 1)
            parts.append(HOLDERS[holder](inner))
            names.append(f"{holder}({name})")
        else:
            names.append(rng.choice(list(MOVES)))
            parts.append(MOVES[names[-1]])

    def body(c, w, i):
        for part in parts:
            c = part(c, w, i)
        return c

    return body, ", ".join(names)


@pytest.mark.parametrize("seed", range(PROGRAMS * len(LOOPS) // 3))
def test_random_bodies(seed):
    rng = random.Random(seed)
    (body, name), loop = random_body(rng, 2), list(LOOPS)[seed % len(LOOPS)]
    print(loop, name)
    # A rule is given its derivatives in half precision, and these may pass the largest float16.
    dtype = "bfloat16" if "custom" in name else rng.choice(["float16", "bfloat16"])
    check(body, loop, dtype, seed < len(LOOPS) or rng.random() < 0.6)
