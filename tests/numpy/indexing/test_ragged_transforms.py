"""Arrays of traced length under `adapt`, `jit`, `vmap` and derivatives, in listed and in random programs."""

import os

import numpy as np
import pytest

import fandhe as fd
from fandhe.control import scratch
from fandhe.numpy.ragged import formulas
from tests.numpy.indexing.ragged_cases import ENDS, SOURCES, A, X, assert_as_numpy, outcome, statements

# With this set, every listed case is tried too, rather than a sample.
SEARCH = int(os.environ.get("FANDHE_TEST_PROGRAMS", 0))
DX, DA = np.cos(np.arange(6.0)), np.sin(np.arange(30.0)).reshape(6, 5)


@pytest.fixture(autouse=True)
def as_for_large_arrays(monkeypatch):
    monkeypatch.setattr(scratch, "CHEAP_TO_CLEAR", 0)
    monkeypatch.setattr(formulas, "_SHORT_AXIS", 2)


@pytest.mark.parametrize("source", SOURCES)
def test_under_adapt(source):
    assert_as_numpy(statements(source), ENDS[::3], fd.adapt)


def random_source(seed):
    """Statements in which the lengths match, for the most part."""
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    def end():
        return pick("", "", "i", "j", "-i", "1 - j", "i - j", "2 * i", "1", "-2")

    def span():
        return f"{pick(f'{end()}:j', f'i:{end()}')}{pick('', '', '', ':2', ':-1', ':-2')}"

    def place(part):
        return pick(
            "x[{}]", "x[::-1][{}]", "a[{}, 1]", "a[:, 3][{}]", "a.T[0, {}]", "a.reshape(5, 6)[2, {}]"
        ).format(part)

    def vector(part, depth):
        if not depth:
            return pick(
                place(part), place(part), f"x[c[{part}]]", f"np.flip({place(part)})", f"a[{part}].sum(1)"
            )
        forms = "np.sin({})", "({} * {})", "({} - {})", "np.cumsum({})", "np.maximum({}, {} / 3)", "{}.copy()"
        return pick(*forms).format(vector(part, depth - 1), vector(part, depth - 1))

    def statement():
        part = pick(span(), span(), span(), "m")
        u, v = vector(part, rng.integers(3)), vector(pick(*[part] * 9, span()), rng.integers(2))
        return pick(
            f"{place(part)} {pick('=', '+=', '*=')} {u}",
            f"{place(part)} -= {v}",
            f"r = r + {u} @ {v}",
            f"r = r + {u}.{pick('sum()', 'prod()', 'max(initial=-9.0)')}",
            f"t = {u}; {place(span())} *= x[0]; r = r + t.sum()",
            f"t = {place(part)}; t[t > 0.1] *= 0.5; r = r + t[t < 0.7].sum()",
            f"a[{part}, {span()}] += {u}[:, None] / 4",
            f"a[{part}] -= np.outer({u}, a[0]) / 4",
            f"r = r + np.sin({u} @ a[{part}, {span()}]).sum()",
        )

    return "; ".join(["m = x > i / 3 - j / 2", *(statement() for _ in range(3))])


@pytest.mark.parametrize("seed", range(SEARCH or 40))
def test_random_programs(seed):
    ends = np.random.default_rng(seed).integers(-7, 8, (6, 2))
    assert_as_numpy(statements(random_source(seed)), ends)


def sample(stride, count):
    return [*SOURCES[:: 1 if SEARCH else stride], *map(random_source, range(SEARCH or count))]


def on_a_line(source):
    """The case as a function of a number, and the ends at which it has a finite value."""
    case = statements(source)

    def along(t, i, j):
        return case(X + t * DX, A + t * DA, i, j)

    found = {ends: outcome(along, 0.0, *ends) for ends in ENDS}
    return along, [
        ends for ends, value in found.items() if not isinstance(value, type) and np.isfinite(value)
    ]


def assert_derivatives(along, ends, *found):
    """The value and one or two derivatives, against NumPy's differences."""
    below, value, above = (outcome(along, t, *ends) for t in (-1e-4, 0.0, 1e-4))
    wanted = (above - below) / 2e-4, (above - 2 * value + below) / 1e-8
    np.testing.assert_allclose(found[0], value, rtol=1e-12)
    np.testing.assert_allclose(found[1:], wanted[: len(found) - 1], rtol=1e-4, atol=1e-5 * (1 + abs(value)))


@pytest.mark.parametrize("source", sample(16, 3))
def test_batches_of_second_derivatives(source):
    along, valid = on_a_line(source)

    def derivatives(ends):
        (value, slope), (forward, second) = fd.jvp(
            lambda t: fd.value_and_grad(along)(t, *ends), (0.0,), (1.0,)
        )
        return value, slope, forward, second

    batch = fd.vmap(derivatives)(np.array(valid)) if valid else ()
    for ends, value, slope, forward, second in zip(valid, *batch, strict=True):
        assert_derivatives(along, ends, value, slope, second)
        np.testing.assert_allclose(forward, slope, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("source", sample(45, 1))
def test_compiled_gradients(source):
    along, valid = on_a_line(source)
    compiled = fd.jit(fd.value_and_grad(along))
    for ends in valid:
        assert_derivatives(along, ends, *compiled(0.0, *np.array(ends)))
