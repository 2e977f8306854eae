"""Loops that choose between large arrays, or index views of them, copy nothing and keep Python's meaning.

FANDHE_TEST_PROGRAMS sets how many random programs are tried.
"""

import functools
import os
import random
import textwrap
from unittest import mock

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from benchmarks.growth import BATCH, TRANSFORMS, signal
from fandhe.control import divergence
from fandhe.control.copies import pool, rotation, splitting
from fandhe.primitives.checks import require
from tests.compiler import random_writes
from tests.compiler.helpers import largest_step_in_loops
from tests.compiler.random_writes import PLAIN, compiled

COUNT = int(os.environ.get("FANDHE_TEST_PROGRAMS", "4"))
SIZE, STEPS = 1024, 12
PROGRAM = """
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

TABLES = np.linspace(0, 1, {size}), np.linspace(1, 2, {size})

def program(x):
    grid = np.arange({size})
    a, b, c = (np.sin(grid * k + x[k]) for k in range(3))
    m, z = np.cos(x[3] + grid[:260, None] * grid[:260]), a + 1j * b
    t, s, kept, state = a, x[4], {kept}, dict(u=2 * b, v=2 * c)
    {before}
    for i in range(3, len(x)):
{step}
    arrays = a, b, c, t, m, z.real, z.imag, *state.values(), *kept
    return s + sum(np.sum(np.sin(k + y[:16])) for k, y in enumerate(arrays))
"""
SHORT = "for j in range(i - 1 - (x[i - 1] > 0), i): "
CHOICES = {
    "read": "u = a if x[i] > 0 else b\ns += np.sin(s) * u[i]",
    "write": "u = a if x[i] > 0 else b\nu[i] = np.sin(u[i - 1]) * a[i - 1] + b[i]",
    "parity": "u, v = (a, b) if i % 2 else (b, a)\nu[i] = np.sin(v[i - 1]) * x[i]",
    "list": "[a, b, c][i % 3][i] = np.sin((a, b)[-(i % 2)][i - 1]) * x[i]",
    "key": "state['u' if x[i] > 0 else 'v'][i] = np.sin(state['u'][i - 1])",
    "tables": "s += x[i] * (TABLES[0] if x[i] > 0 else TABLES[1])[i]",
    "rows": "m[0, i] = np.sin((m[0] if x[i] > 0 else m[:, 1])[i - 1])",
    "in a branch": "if x[i - 1] < 0.5:\n u = a if x[i] > 0 else b\n u[i] += np.sin(u[i - 1])",
    "inner loop": f"u = a if x[i] > 0 else b\n{SHORT}u[j] = np.sin(a[j - 1]) * b[j + 1]",
    "swap": "c[i] = np.sin(b[i - 1]) * x[i]\nif x[i] > 0: c, b = b, c\nb[i - 1] += c[i]",
    "inner swap": f"{SHORT}\n c[j] = np.sin(b[j - 1])\n if x[j] > 0: c, b = b, c",
    "items swap": "state['u'][i] += x[i]\nif x[i] > 0: state['u'], state['v'] = state['v'], state['u']",
    "cursor": "t[i] = np.sin(a[i - 1]) + b[i - 1]\nif x[i] > 0.5: t = b\nelif x[i] < 0: t = a",
    "break": "t[i] = np.sin(t[i - 1]) * x[i]\nif x[i] > 1.2:\n t = b\n break",
    "never taken": "k, ok = 1, True\nif x[i] > 9: b, c, k, ok = c, b, 9999, False\nassert ok\nb[i] = c[k]",
}
VIEWS = {
    "diagonal": "m[i, i] = np.sin(m.diagonal()[i - 1] + np.diag(m, 1)[max(i - 5, 0) : i].sum())",
    "einsum": f"d = np.einsum('ii->i', m)\n{SHORT}d[j] += np.sin(d[j - 1])",
    "in a branch": "d = m.diagonal()\nif x[i] > 0: s += np.sin(d[i - 1])\nm[i, i] *= s",
    "windows": "a[i] = np.sin(sliding_window_view(a, 3)[i - 3].sum()) * x[i]",
    "broadcast": "a[i] = np.sin(np.broadcast_to(a, (3, len(a)))[1, i - 1]) * x[i]",
    "reshaped slice": "m[1:].reshape(-1)[i] = np.sin(m[:-1].reshape(-1, 4)[i + 63, 0]) * x[i]",
    "arrays": "m.T[[0, 3], i] = np.sin(m.T[[1, 2], i - 1])\nm[:, 2][[i, i - 1]] += m[::-1][[-i, 0], 1]",
    "at": "np.add.at(m[:, 1], [i, i - 1, i], np.sin(m.T.take(i, axis=1)[0]) * x[i])",
    "flat": "m.T.flat[i] = np.sin(m.T.flat[i - 1] + m[:, ::2].flat[i]) * x[i]",
    "parts": "z.real[[i, 0]] = np.sin(z.imag[[i - 1, 0]])\nnp.add.at(z.imag, [i, i], x[i])",
}
STEP_OF = {f"choice: {k}": x for k, x in CHOICES.items()} | {f"view: {k}": x for k, x in VIEWS.items()}


def program_of(step, before="", kept="()"):
    text = PROGRAM.format(size=SIZE, step=textwrap.indent(step, " " * 8), before=before, kept=kept)
    return compiled(text)


def assert_as_python(program, both):
    for x in (signal(STEPS), -signal(STEPS)):
        (value, gradient), step = both(x), 1e-6 * np.cos(np.arange(STEPS))
        np.testing.assert_allclose(value, program(x), rtol=1e-11)
        np.testing.assert_allclose(gradient @ step, (program(x + step) - program(x - step)) / 2, rtol=1e-5)


def replayed(function):
    """The function's tape, run op by op, which spares the C compiler."""
    tape = fd.make_tape(function)(signal(STEPS))
    return fd.value_and_grad(lambda x: fd.Array(tape(x._value)[0]))


def assert_copies_nothing(function, names=("grad",), **options):
    for name in names:
        assert largest_step_in_loops(TRANSFORMS[name](function), signal(STEPS), exempt=BATCH, **options) < 64


@pytest.mark.parametrize("name", STEP_OF)
def test_a_step_costs_what_it_touches(name):
    program = program_of(STEP_OF[name])
    assert_copies_nothing(fd.adapt(program))
    assert_as_python(program, replayed(fd.adapt(program)))


@pytest.mark.parametrize(
    ("step", "before", "kept"),
    [
        ("t[i] = np.sin(t[i - 1]) * a[i - 1] + b[i]", "t = a if x[0] > 0 else b", "()"),
        (CHOICES["swap"], "", "(b, c)"),
    ],
)
def test_names_from_before_the_loop_see_its_writes(step, before, kept):
    program = program_of(step, before, kept)
    assert_copies_nothing(fd.adapt(program), ["value", "hvp", "vmap"])
    assert_as_python(program, fd.jit(fd.value_and_grad(fd.adapt(program))))


def test_a_copy_in_a_branch_is_made_only_there():
    program = program_of("a[i] = np.sin(a[i - 1]) * c[i - 1]\nif i == 6: c = a.copy()")
    assert_copies_nothing(fd.adapt(program), branch=min)
    assert_as_python(program, replayed(fd.adapt(program)))


@pytest.mark.parametrize("loop", ["scan", "while_loop"])
def test_arrays_are_exchanged_under_cond(loop):
    def advance(x, i, a, b):
        a[i] = np.sin(b[i - 1]) * x[i]
        return fd.cond(x[i] > 0, lambda: (b, a), lambda: (a, b))

    def plain(x):
        a, b = np.sin(x[0] + np.arange(SIZE)), np.ones(SIZE)
        for i in range(len(x)):
            a[i] = np.sin(b[i - 1]) * x[i]
            a, b = (b, a) if x[i] > 0 else (a, b)
        return np.sum(a[:16] * b[:16] ** 2)

    def function(x):
        pair = np.sin(x[0] + np.arange(SIZE)), xp.ones(SIZE)
        if loop == "scan":
            (a, b), _ = fd.scan(lambda s, i: (advance(x, i, *s), s[0][i]), pair, np.arange(len(x)))
        else:
            holds = lambda s: (s[0] < len(x)) & (s[1][0] < 9)  # noqa: E731
            _, a, b = fd.while_loop(holds, lambda s: (s[0] + 1, *advance(x, *s)), (xp.asarray(0), *pair))
        return np.sum(a[:16] * b[:16] ** 2)

    assert_copies_nothing(function)
    assert_as_python(plain, replayed(function))


@pytest.mark.parametrize("seed", range(COUNT))
def test_a_mixture_of_steps_keeps_its_meaning(seed):
    rng = random.Random(seed)
    extra = ["if x[i] > 0.6: c = a.copy()", "a, b = b, a", "if x[i] < -0.6: b = np.cos(b)", "c[i] += t[i]"]
    steps = rng.sample([*CHOICES.values(), *extra], 2) + rng.sample([*VIEWS.values(), *extra], 1)
    before = rng.choice(["", "", "t = b if x[0] > 0 else c", "b = a"])
    program = program_of("\n".join(rng.sample(steps, 3)), before, rng.choice(["()", "(b, c)"]))
    both = fd.jit(fd.value_and_grad(fd.adapt(program))) if seed % 10 == 9 else replayed(fd.adapt(program))
    assert_as_python(program, both)


@pytest.mark.parametrize(
    "step",
    [
        "kept[j % 5][j] += np.sin(kept[0][j - 1]) * x[i]",
        "s += kept[j % 5][j]; kept[0][j] = np.sin(s / 99) * x[i]",
        "u = kept[j % 5]; kept[0][j] = np.sin(s / 99) * x[i]; s += u[j]",
        "s += kept[j % 5][j] * kept[(i + j) % 5][i] * kept[-(i % 5)][j]",
    ],
)
def test_a_long_list_of_arrays_takes_a_traced_index(step):
    program = program_of(f"for j in range(66): {step}", "kept = [np.cos(a * k) for k in range(5)]")
    assert_copies_nothing(fd.adapt(program), ["value"])
    assert_as_python(program, fd.jit(fd.value_and_grad(fd.adapt(program))))


def test_a_long_ring_of_arrays_is_rolled(no_copies_on_write):
    step = "kept[0][i] = np.sin(kept[1][i - 1]) * x[i]\nkept = kept[1:] + kept[:1]"
    program = program_of(step, "kept = [np.cos(a * k) for k in range(14)]")
    assert fd.jit(fd.adapt(program)).lower(signal(STEPS)).loops[-2].rolled
    assert_copies_nothing(fd.adapt(program), ["value"])
    assert_as_python(program, replayed(fd.adapt(program)))


def test_a_compiled_helper_may_choose_between_arrays():
    def pick(x, i, a, b):
        return (a if x[i] > 0 else b)[i - 1]

    def program(x, pick=pick):
        a, b = np.sin(x[0] + np.arange(SIZE)), np.ones(SIZE)
        for i in range(len(x)):
            a[i] = np.sin(pick(x, i, a, b)) * x[i]
            if x[i] < 0.5:
                b[i] += pick(x, i - 1, b, a)
        return np.sum(a[:16] * b[:16] ** 2)

    function = functools.partial(fd.adapt(program), pick=fd.jit(fd.adapt(pick)))
    assert_copies_nothing(function)
    assert_as_python(program, replayed(function))


@pytest.mark.parametrize("start", ["np.ones((260, 260))", "np.ones((260, 260), order='F')"])
def test_a_view_made_by_numpy_is_written_through_in_place(start):
    program = program_of("d[i] += np.sin(m[i - 1, i - 1]) * x[i]", f"m = {start}; d = np.einsum('ii->i', m)")
    assert_copies_nothing(fd.adapt(program))
    assert_as_python(program, replayed(fd.adapt(program)))


def test_flat_of_a_known_array_takes_a_traced_index():
    program = program_of("s += x[i] * TABLES[1].reshape(4, -1).T.flat[i + (x[i] > 0)]")
    assert all(x.rolled for x in fd.jit(fd.adapt(program)).lower(signal(STEPS)).loops if x.line.number == 13)
    assert_as_python(program, replayed(fd.adapt(program)))


@pytest.fixture
def no_copies_on_write(monkeypatch):
    """A pool's copy on write raises, where it would be a large step in a branch."""
    monkeypatch.setattr(pool, "only_if", lambda flag, _, values: require("pool", ~flag, "a copy") or values)


@pytest.mark.parametrize("name", ["write", "tables", "inner swap", "cursor", "break", "rows"])
def test_a_pool_takes_any_choice(name, monkeypatch, no_copies_on_write):
    monkeypatch.setattr(rotation, "_MOST_PHASES", 1)
    program = program_of(f"{CHOICES[name]}\nif x[i] < 0: a, c = c, a", "", "(b, c)")
    assert_copies_nothing(fd.adapt(program), ["value"])
    assert_as_python(program, replayed(fd.adapt(program)))


def test_five_arrays_are_shuffled_freely(no_copies_on_write):
    step = "kept[0][i] += x[i]\nkept = kept[1:] + kept[:1] if x[i] > 0 else kept[1::-1] + kept[2:]"
    program = program_of(step, "kept = [np.cos(k * a) for k in range(5)]")
    assert_copies_nothing(fd.adapt(program), ["hvp", "vmap"])
    assert_as_python(program, fd.jit(fd.value_and_grad(fd.adapt(program))))


def test_a_pool_copies_an_array_that_two_names_share_only_by_value(monkeypatch):
    monkeypatch.setattr(rotation, "_MOST_PHASES", 1)
    step = "if x[i] > 0.5: c = a.copy()\nif x[i] < 0: a, b = b, a\na[i - 1] += np.sin(c[i - 2]) * x[i]"
    program = program_of(f"{step}\nif x[i] < -0.6: b = TABLES[0].copy()")
    assert_copies_nothing(fd.adapt(program), branch=min)
    assert_as_python(program, fd.jit(fd.value_and_grad(fd.adapt(program))))


def test_a_choice_between_views_that_is_left_gives_a_warning():
    program = program_of("s += (a[1:] if x[i] > 0 else b[:-1])[i] * x[i]")
    with mock.patch.object(splitting, "_MOST_BRANCHES", 0), pytest.warns(RuntimeWarning, match="with a copy"):
        both = replayed(fd.adapt(program))
    assert_as_python(program, both)


ROWS = "kept = [np.cos(k * a) for k in range({})]"
LISTS = {
    "write": ("kept[k][i] = np.sin(kept[k - 1][i - 1]) * x[i]", ROWS.format(40)),
    "known index": ("s += np.sin(kept[k][i - 1] * s); kept[0][i] += x[i]", ROWS.format(40)),
    "put back": ("u = kept[k]; u[i] = u[i - 1] * x[i]; kept[k] = u", ROWS.format(6)),
    "NumPy's": ("kept[k][i] += x[i] * kept[0][i - 1]", "kept = [np.ones(20) * k for k in range(40)]"),
    "another name": ("kept[k][i] = np.sin(t[i - 1]) * x[i]", ROWS.format(6) + "; t = kept[1]"),
    "a name for later": ("kept[k][i] *= x[i]", ROWS.format(6) + "; t = kept[1]"),
    "twice in the list": ("kept[k][i] += x[i] * kept[0][i]", ROWS.format(5) + "; kept[1] = kept[0]"),
    "columns": ("kept[k][i] += x[i] * m[i, 1]", "kept = list(m.T[:40])"),
    "rows of NumPy's": ("kept[k][i] += x[i] * m[1, i]", "m = np.ones((40, 300)); kept = list(m)"),
    "exchange": ("kept[k], kept[0] = kept[0], kept[k]; kept[0][i] += x[i]", ROWS.format(4)),
}


@pytest.mark.parametrize("name", LISTS)
def test_a_list_of_arrays_is_written_through_a_traced_index(name, no_copies_on_write):
    step, before = LISTS[name]
    program = program_of(f"k = int(abs(x[i]) * 99) % len(kept)\n{step}", before)
    assert all(x.rolled for x in fd.make_tape(fd.adapt(program))(signal(STEPS)).loops if x.line.number == 13)
    assert_copies_nothing(fd.adapt(program), ["value"])
    assert_as_python(program, replayed(fd.adapt(program)))


@pytest.mark.parametrize(
    "step",
    ["kept[k] += x[i]", "kept[k][i] += x[i]; t[:] = s", "kept[k][i] += x[i]; kept[k - 1] = 2 * kept[k]"],
)
def test_whole_arrays_of_a_list_are_changed_at_a_traced_index(step):
    before = "kept = [np.cos(k * a[:20]) for k in range(5)]; t = kept[1]; kept[int(x[0] > 0)][3] = s"
    program = program_of(f"k = int(abs(x[i]) * 99) % 5\n{step}", before)
    assert_as_python(program, replayed(fd.adapt(program)))


RANDOM = [("functional", i) for i in range(2 * COUNT)] + [("python", 3 + i) for i in range(COUNT // 2)]


@pytest.mark.parametrize(("kind", "seed"), RANDOM)
def test_random_writes_cost_what_they_touch(kind, seed, no_copies_on_write, monkeypatch):
    if kind == "python":
        function = fd.adapt(plain := random_writes.python_program(seed))
    else:
        text = random_writes.functional_program(seed)
        function, plain = compiled(text, fd=fd, xp=xp), compiled(text, fd=PLAIN, xp=PLAIN)
    monkeypatch.setattr(divergence, "gpu_in_use", lambda: seed % 8 == 3)  # A batch then runs in lockstep.
    tape, name = fd.make_tape(function)(signal(STEPS)), ["grad", "value", "hvp", "vmap"][seed % 4]
    transformed = TRANSFORMS[name](lambda x: fd.Array(tape(x._value)[0]))
    assert largest_step_in_loops(transformed, signal(STEPS), exempt=BATCH) < random_writes.SIZE
    assert_as_python(plain, fd.value_and_grad(lambda x: fd.Array(tape(x._value)[0])))
