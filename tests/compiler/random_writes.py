"""Seeded programs whose steps each touch a few elements of large arrays, in every way of naming those.

`python_program` writes Python for `fd.adapt`. `functional_program` writes `fd`'s loops, and the same source
runs on NumPy with `PLAIN` in place of `fd`.
"""

import linecache
import random
import textwrap
from types import SimpleNamespace

import numpy as np

SIZE = 4096


def compiled(text, **scope):
    name = f"<program {hash(text)}>"
    linecache.cache[name] = len(text), None, text.splitlines(True), name
    exec(compile(text, name, "exec"), scope := {"__name__": __name__, "np": np} | scope)
    scope["program"].text = text  # for a failing test to print
    return scope["program"]


def _indented(lines):
    return textwrap.indent("\n".join(lines), "    ")


PYTHON = """
class Fields:
    def __init__(self, u, v):
        self.u, self.v = u, v

    def exchange(self):
        self.u, self.v = self.v, self.u

def bump(y, i, value):
    y[i] = 0.5 * y[i] + value

def pick(flag, y, z):
    if flag:
        return y
    return z

def program(x):
    grid = np.arange({size})
    a, b, c, d, e, u, v, p, q = (np.sin(grid * k + x[k]) for k in range(9))
    fields, state, rows = Fields(u, v), dict(p=p, q=q), [np.cos(k * a) for k in range(6)]
    del u, v, p, q
    s, t = x[0], a
    for i in range(3, len(x)):
        j = i
{step}
    arrays = a, b, c, d, e, t, fields.u, fields.v, *state.values(), rows[0], rows[1], rows[5]
    return s + np.sum(np.sin(np.arange(len(arrays))[:, None] + np.array(arrays)[:, :40]))
"""
NAMES = ["a", "b", "c", "d", "e", "t", "fields.u", "fields.v", "state['p']", "state['q']"]
WRITES = [
    "{y}[j] = {value}",
    "{y}[j - 1] += {value}",
    "bump({y}, j, {value})",
    "{y}[j - 1 : j + 1] = 0.5 * {z}[j - 2 : j] + {value}",
    "{y}[max(j - 1 - 2 * ({test}), 0) : j] *= np.cos({value})",
    "np.add.at({y}, [j, j - 1, j], {value})",
    "{y}[j + np.arange(36) % 7] = {value} * np.linspace(0, 1, 36)",
    "{y}.reshape(-1, 4)[j // 4, 1:] = {value}",
    "{y}.reshape(-1, 4).T[j % 4, j // 4] -= {value}",
    "w = {y}[j - 2 : j + 1]; w[w > 0] = {value}",
    "{y}[j], {z}[j - 1] = {z}[j], {y}[j - 2]",
    "s = 0.5 * s + {value}",
]


def python_program(seed):
    rng = random.Random(seed)
    names = rng.sample(NAMES, rng.choice([2, 3, 5, 6]))

    def test():
        return rng.choice(["x[j] > 0", "x[i - 1] < 0.4", "j % 3 == 0", f"{rng.choice(names)}[j] > 0"])

    def array():
        y, z = rng.sample(names, 2)
        chosen = [f"({y} if {test()} else {z})", f"pick({test()}, {y}, {z})", "rows[j % 6]", "rows[1]"]
        return rng.choice([y] * 6 + chosen)

    def statement(depth):
        kind = rng.choice(["write"] * 4 + ["move"] * 2 + ["branch", "branch", "loop"] * (depth < 2))
        if kind == "write":
            value = f"np.sin({array()}[j - 1] + s * x[j])"
            return rng.choice(WRITES).format(y=array(), z=array(), value=value, test=test())
        if kind == "move":
            moved = rng.sample(names, rng.randint(2, len(names)))
            shuffle = f"{', '.join(moved)} = {', '.join(moved[1:] + moved[:1])}"
            return rng.choice([shuffle, shuffle, shuffle, f"{moved[0]} = {moved[1]}", "fields.exchange()"])
        body = _indented(statement(depth + 1) for _ in range(rng.randint(1, 2)))
        if kind == "branch":
            return f"if {test()}:\n{body}" + rng.choice(["", f"\nelse:\n{_indented([statement(depth + 1)])}"])
        stop = rng.choice(["", f"\n    if {test()}: break"])
        return f"for j in range(i - ({test()}), i + 1):\n{body}{stop}"

    step = _indented([_indented(statement(0) for _ in range(rng.randint(2, 4)))])
    return compiled(PYTHON.format(size=SIZE, step=step))


FUNCTIONAL = """
def program(x):
    start = tuple(xp.asarray(np.sin(np.arange({size}) * k + x[k])) for k in range(5))

    def step(j, arrays):
        a, b, c, d, e = arrays
{step}
        return a, b, c, d, e

    arrays = {loop}
    return np.sum(np.sin(np.arange(5)[:, None] + np.stack(arrays)[:, :40]))
"""
LOOPS = [
    "fd.fori_loop(4, len(x), step, start)",
    "fd.scan(lambda arrays, j: (step(j, arrays), arrays[0][j]), start, np.arange(4, len(x)))[0]",
    "fd.while_loop(lambda s: s[0] < len(x) - (x[0] > 0), lambda s: (s[0] + 1, step(*s)), (4, start))[1]",
]
EDITS = [
    "{y}.at[j].set({value})",
    "{y}.at[j - 1].add({value})",
    "{y}.at[j + np.array([0, 1, 0])].add({value})",
    "{y}.at[j - np.array([0, 1, 0])].set({value} * np.arange(3))",
    "{y}.reshape(-1, 4).at[j // 4, 1:].set({value}).reshape(-1)",
    "{y}.at[2].multiply({value})",
]


def functional_program(seed):
    """The source of a program, which `compiled` makes a function of, given `fd` and `xp`."""
    rng = random.Random(seed)
    names = rng.sample("abcde", rng.choice([2, 2, 3, 5]))

    def test(*others):
        return rng.choice(["x[j] > 0", "j % 3 == 0", f"{rng.choice([*names, *others])}[j] > 0"])

    def edit(y, *others):
        return rng.choice(EDITS).format(y=y, value=f"np.sin({rng.choice([*names, *others])}[j - 1] * x[j])")

    def statement():
        y, moved = rng.choice(names), rng.sample(names, rng.randint(2, len(names)))
        old, new = ", ".join(moved), ", ".join(moved[1:] + moved[:1])
        trial = f"new = {edit(y)}\n" + rng.choice(["", f"new = {edit('new', 'new')}\n"])
        return rng.choice(
            [
                f"{y} = {edit(y)}",
                f"{y} = xp.where({test()}, {edit(y)}, {rng.choice([y, edit(y)])})",
                f"{trial}{y} = xp.where({test('new')}, new, {y})",
                f"{trial}{y} = fd.cond({test('new')}, lambda: {edit('new')}, lambda: {y})",
                f"{y} = fd.cond({test()}, lambda: {edit(y)}, lambda: {y})",
                f"{y} = fd.checkpoint(lambda {y}: {edit(y)})({y})",
                f"{y} = fd.fori_loop(j - ({test()}), j + 1, lambda j, {y}: {edit(y)}, {y})",
                f"{old} = {new}",
                f"{old} = fd.cond({test()}, lambda: ({new}), lambda: ({old}))",
            ]
        )

    step = _indented([_indented(statement() for _ in range(rng.randint(2, 4)))])
    return FUNCTIONAL.format(size=SIZE, step=step, loop=rng.choice(LOOPS))


class _Edit:
    def __init__(self, array, index=None):
        self.array, self.index = array, index

    def __getitem__(self, index):
        return _Edit(self.array, index)

    def set(self, value):
        (new := self.array.copy())[self.index] = value
        return new

    def add(self, value):
        np.add.at(new := self.array.copy(), self.index, value)
        return new

    def multiply(self, value):
        return self.set(self.array[self.index] * value)


class _WithAt(np.ndarray):
    at = property(_Edit)


def _fori(start, stop, step, carry):
    for i in range(start, stop):
        carry = step(i, carry)
    return carry


def _while(holds, step, carry):
    while holds(carry):
        carry = step(carry)
    return carry


PLAIN = SimpleNamespace(
    fori_loop=_fori,
    scan=lambda step, carry, xs: (_fori(0, len(xs), lambda i, state: step(state, xs[i])[0], carry), None),
    while_loop=_while,
    cond=lambda flag, first, second: first() if flag else second(),
    checkpoint=lambda function: function,
    where=lambda flag, x, y: x if flag else y,
    asarray=lambda x: x.view(_WithAt),
)
