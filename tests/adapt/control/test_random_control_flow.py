"""Random programs of Python's loops, branches and jumps, against plain Python and finite differences.

FANDHE_TEST_PROGRAMS sets how many are tried.
"""

import linecache
import math
import os
import random

import numpy as np
import pytest

import fandhe as fd
from tests.adapt.control.comparing import POINTS, as_vector, loss_of, replayed, slopes

COUNT = int(os.environ.get("FANDHE_TEST_PROGRAMS", "15"))
PRELUDE = """
def damp(v, limit):
    if v > limit:
        return limit + (v - limit) / 3
    for _ in range(9):
        if v > -limit:
            break
        v /= 2
    return v

def blend(target, source, i):
    target[i] = (target[i] + source[i - 1]) / 2

class State:
    def __init__(self, x):
        self.array, self.number = x[::-1].copy(), 0.5

def program(x):
    a, b, c = x, np.zeros(12), np.cos(x)
    kept = a, b
    s, t, n, last = 0, x[0], 1, None
    state, items = State(x), [0.25] * 12
"""
RESULT = "s, t, n, a, b, c, *kept, state.array, state.number, items, 0.0 if last is None else last"
ARRAYS = ("a", "b", "c", "state.array")


class Writer:
    """Every index is in range, and every value stays bounded."""

    def __init__(self, seed):
        self.rng, self.indices, self.serial = random.Random(seed), [], 0

    def pick(self, *choices):
        choice = self.rng.choice(choices)
        return choice() if callable(choice) else choice

    def index(self):
        known = [*self.indices, *self.indices, "n % 12", str(self.rng.randrange(-11, 12))]
        return self.pick(
            *known, *(f"{i} - 1" for i in self.indices), *(f"(5 * {i} + n) % 12" for i in self.indices)
        )

    def number(self, depth=2):
        simple = [
            "s",
            "t",
            "state.number",
            f"{self.rng.uniform(-1, 2):.3f}",
            lambda: f"items[{self.index()}]",
        ]
        simple += [lambda: f"{self.pick(*ARRAYS)}[{self.index()}]"] * 4
        if not depth:
            return self.pick(*simple)
        x, y = self.number(depth - 1), self.number(depth - 1)
        return self.pick(
            *(x, f"({x} + {y}) / 2", f"math.sin({x} * {y} + 0.3)", f"({x} - {y} + 0.1) * 0.4"),
            *(f"max({x}, {y} + 0.013)", f"damp({x}, 0.713)", f"math.cos({x} + n % 3)"),
            lambda: f"({x} if {self.test(0)} else {y})",
            lambda: f"np.tanh({self.pick(*ARRAYS)}[:{self.index()}].sum())",
            lambda: f"math.tanh(sum(v * {self.number(0)} for v in {self.pick(*ARRAYS)} if v > 0.123))",
        )

    def test(self, depth=1):
        def threshold():
            return f"{self.rng.uniform(-0.5, 1.2):.5f}"

        simple = [lambda: f"{self.number(0)} > {threshold()}"] * 3
        simple += [
            lambda: f"({self.index()}) % 3 == 1",
            lambda: f"-0.3117 < {self.number(0)} <= {threshold()}",
            "last is None",
        ]
        if not depth:
            return self.pick(*simple)
        x, y = self.test(0), self.test(0)
        return self.pick(x, x, f"not {x}", f"{x} and {y}", f"{x} or {y}")

    def simple(self):
        one, other = self.rng.sample(ARRAYS, 2)
        element = f"{one}[{self.index()}]"
        return self.pick(
            *[lambda: f"{self.pick('s', 't', 'last', 'state.number')} = {self.number()}"] * 3,
            *[lambda: f"{one}[{self.index()}] = {self.number()}"] * 3,
            lambda: f"{self.pick('s', 't', 'state.number', element)} *= math.cos({self.number(1)})",
            lambda: f"items[{self.index()}] = {self.number(1)}",
            lambda: f"n = (3 * n + {self.index()}) % 17",
            lambda: f"blend({one}, {other}, {self.index()})",
            lambda: f"{one}[{self.index()}:] *= 0.9",
            *("n += 1", "s, t = t, s", f"{one}, {other} = {other}, {one}", f"{one} = {other}"),
            *(f"{one} = np.sin({other})", f"{one} *= 0.9", f"{one}[1:] = {other}[:-1] / 2"),
        )

    def loop(self, depth):
        self.serial += 1
        i, bound = f"i{self.serial}", self.pick("12", "10", "3", "n % 12", *self.indices, *self.indices)
        head = self.pick(
            *[[f"for {i} in range({bound}):"]] * 2,
            [f"for {i} in reversed(range(1, {bound})):"],
            [f"for {i} in range({bound} - 1, -1, -2):"],
            [f"for {i}, t in enumerate({self.pick(*ARRAYS)}):"],
            [f"{i} = 0", f"while {i} < 11 and ({self.test(0)} or {i} < 2):", f"    {i} += 1"],
        )
        self.indices.append(i)
        lines = [*head, *self.block(depth - 1)]
        self.indices.pop()
        return [*lines, "else:", *self.block(0)] if self.rng.random() < 0.15 else lines

    def branch(self, depth):
        lines = [f"if {self.test()}:", *self.block(depth - 1, may_jump=True)]
        if self.rng.random() < 0.25:
            lines += [f"elif {self.test()}:", *self.block(depth - 1, may_jump=True)]
        return [*lines, "else:", *self.block(depth - 1, may_jump=True)] if self.rng.random() < 0.4 else lines

    def block(self, depth, may_jump=False):
        lines = []
        for _ in range(self.rng.randint(1, 3)):
            is_compound = depth > 0 and self.rng.random() < 0.6
            lines += self.rng.choice([self.loop, self.branch])(depth) if is_compound else [self.simple()]
        if may_jump and self.rng.random() < 0.35:
            jumps = [
                f"return {RESULT}",
                "assert t < 1.4, 'large'",
                *["break", "continue"] * 2 * bool(self.indices),
            ]
            lines.append(self.pick(*jumps))
        return [f"    {line}" for line in lines]


def generated(seed):
    writer, name = Writer(seed), f"<program {seed}>"
    text = PRELUDE + "\n".join([*writer.block(0), *("    " + x for x in writer.loop(3)), *writer.block(2)])
    text += f"\n    return {RESULT}\n"
    linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
    exec(compile(text, name, "exec"), namespace := {"np": np, "math": math, "__name__": "generated"})
    return text, namespace["program"]


def outcome(function, x):
    try:
        return function(x)
    except AssertionError as error:
        assert str(error).startswith("large")
        return np.nan


def compare(program, is_compiled):
    function, loss = as_vector(program), loss_of(program)
    wanted = [outcome(function, x) for x in POINTS]
    try:
        staged = fd.jit(fd.adapt(function)) if is_compiled else replayed(function, POINTS[0])
    except AssertionError:  # It fails before anything is traced.
        assert all(map(np.isscalar, wanted))
        return
    np.testing.assert_allclose(
        np.hstack([outcome(staged, x) for x in POINTS]), np.hstack(wanted), 1e-9, 1e-10
    )
    points = POINTS[[not np.isscalar(y) for y in wanted]]
    if is_compiled and len(points):
        gradient = fd.jit(fd.grad(fd.adapt(loss)))(points[0])
        np.testing.assert_allclose(gradient, slopes(loss, points[0]), rtol=1e-4, atol=1e-5)
    elif len(points):
        np.testing.assert_allclose(
            fd.vmap(fd.adapt(function))(points), list(map(function, points)), 1e-9, 1e-10
        )


@pytest.mark.filterwarnings("ignore:adapt. the loop")
@pytest.mark.parametrize("seed", range(COUNT))
def test_a_random_program_keeps_its_meaning(seed):
    text, program = generated(seed)
    print(text)
    compare(program, is_compiled=seed % 5 == 0)
