"""Random nests of loops and branches, against Python. The data are integers, so results are exact."""

import os
import random

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe.compiler.region_passes import distribute, parallelise
from tests.compiler.looping import branch, repeat, until

PROGRAMS = int(os.environ.get("FANDHE_TEST_PROGRAMS", "20"))
SHAPES = {"a": (24,), "b": (24,), "m": (12, 12), "few": (3,)}


class Generator:
    """Writes Python in which `s` is a dict of all the state, and each block is a function of it."""

    def __init__(self, seed):
        self.random, self.names, self.lines = random.Random(seed), 0, []

    def pick(self, *options):
        return self.random.choice(options)

    def index(self, counters):
        i, j = (self.pick(*counters[-2:], *counters) for _ in range(2))
        usual = self.pick(i, i, i, f"{i} + 1", f"{i} - 1", f"{i} + {j}", f"{i} + p", "2", f"n - {i} - 1")
        rare = self.pick(
            *(f"2 * {i}", f"{i} - {j}", f"({i} + p) % 12", f"{i} // 2", f"order[{i}]", "s['t'] & 7", "p"),
            *(f"np.minimum({i} + p, 11)", f"np.maximum({i} - 2, 0)", f"{i} * {j} % 5"),
        )
        return usual if self.random.random() < 0.75 else rare

    def element(self, counters):
        name = self.pick("a", "a", "b", "m", "m")
        return f"s['{name}'][{', '.join(self.index(counters) for _ in SHAPES[name])}]"

    def value(self, counters, depth=2):
        if depth and self.random.random() < 0.6:
            return (
                f"({self.value(counters, depth - 1)} {self.pick(*'+-*^')} {self.value(counters, depth - 1)})"
            )
        element, i = self.element(counters), self.pick(*counters)
        rare = self.pick("s['t']", "s['u']", f"s['m'][{i}].sum()", f"s['few'][{i} % 3]", "s['few'][1]")
        return self.pick(element, element, element, f"order[{i}]", i, rare)

    def condition(self, counters):
        x, y = self.index(counters), self.index(counters)
        ordered = f"({x} {self.pick('<', '<=', '>', '==', '!=')} {y} + n * 0)"
        return self.pick(ordered, f"({self.value(counters, 1)} & 1 == 0)", f"{ordered} & ({y} + n * 0 >= 0)")

    def function(self, counters, depth, indent, counter=None):
        self.names += 1
        name = f"block{self.names}"
        self.lines.append(f"{indent}def {name}({f'{counter}, ' if counter else ''}s):")
        for _ in range(self.pick(1, 1, 1, 2, 3)):
            self.statement([*counters, counter] if counter else counters, depth, indent + " ")
        self.lines.append(f"{indent} return s")
        return name

    def statement(self, counters, depth, indent):
        kinds = ("write", "write", "add", "sum", "scalar", "row") if counters else ()
        kind = self.pick(*kinds, *(("for",) * 5 + ("while",) + ("if", "if") * bool(counters)) * bool(depth))
        k, i = f"k{len(counters)}", self.pick(*counters or ["p"])
        if kind == "for":
            count = self.pick("n", "n", "n - 1", "3", "9", "11", i, f"n - {i}", f"order[{i}]")
            body = self.function(counters, depth - 1, indent, k)
            line = f"s = repeat({count}, {body}, s, {self.pick(False, False, True)})"
        elif kind == "while":
            body, stride = self.function(counters, depth - 1, indent, k), self.pick(1, 1, 2)
            test = self.pick("c[0] < n", "c[0] <= 9", "(c[0] < n) & (c[1]['t'] & 3 != 3)")
            start = self.pick("n * 0", "n * 0 + 1", f"n * 0 + {i}")
            line = f"_, s = until(lambda c: {test}, lambda c: (c[0] + {stride}, {body}(*c)), ({start}, s))"
        elif kind == "if":
            then = self.function(counters, depth - 1, indent)
            otherwise = self.function(counters, 0, indent) if self.pick(0, 1) else "lambda s: s"
            line = f"s = branch({self.condition(counters)}, {then}, {otherwise}, s)"
        else:
            value = self.value(counters)
            line = {
                "write": f"{self.element(counters)} = {value}",
                "add": f"{self.element(counters)} += {value}",
                "sum": self.pick(f"s['u'] = s['u'] + {value}", f"s['u'] = np.maximum(s['u'], {value})"),
                "scalar": self.pick(
                    f"s['t'] = n * 0 + {value}", "s['t'] = s['t'] + 2", f"s['few'][1] = {value}"
                ),
                "row": f"s['m'][{i}] = s['m'][{self.index(counters)}][::-1] + {value}",
            }[kind]
        self.lines.append(indent + line)


def outcome(function, *args):
    try:
        return {name: np.asarray(x).tolist() for name, x in function(*args).items()}
    except IndexError as error:
        return str(error).splitlines()[0]


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_a_random_nest_does_what_python_does(seed, monkeypatch):
    monkeypatch.setattr(parallelise, "_TASK_WORK", 4 if seed % 2 else parallelise._TASK_WORK)
    monkeypatch.setattr(parallelise, "_WORK_PER_SUMMED", 0)
    monkeypatch.setattr(distribute, "_STRIP", 8)
    monkeypatch.setattr(distribute, "_FEWEST_STEPS", 2)
    generator = Generator(seed)
    generator.statement([], 3, " ")
    source = "\n".join(["def program(s, order, n, p):", *generator.lines, " return s"])
    scope = {"np": np, "repeat": repeat, "until": until, "branch": branch}
    exec(source, scope)
    compiled = fd.jit(lambda s, *rest: scope["program"](fd.tree.map(xp.copy, s), *rest))
    rng = np.random.default_rng(seed)
    for n, p in [
        (5, 0),
        (6, 1),
        (10, 1),
        (11, 0),
        (12, -2),
        (22, 1),
        (30, 3),
        (0, 0),
        (-3, 2),
        (4, 2**63 - 2),
    ]:
        state = {name: rng.integers(-99, 99, shape) for name, shape in (SHAPES | {"t": (), "u": ()}).items()}
        rest = rng.integers(-1, 11, 24), np.int64(n), np.int64(p)
        if p > 99 and any(f"{word}p" in source for word in ("repeat(", "repeat(n - ", "(n * 0 + ")):
            continue
        with np.errstate(over="ignore"):
            wanted = outcome(scope["program"], {name: np.copy(x)[()] for name, x in state.items()}, *rest)
        assert outcome(compiled, state, *rest) == wanted, (source, n, p)
