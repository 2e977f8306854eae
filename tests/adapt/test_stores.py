"""Stores into NumPy's arrays, their aliases, and what is left in them and in objects afterwards."""

import functools
import math
import threading
import types

import numpy as np
import pytest
from fandhe.errors import AliasingError, TracerConversionError, UnsupportedError
from numpy.lib.stride_tricks import as_strided, sliding_window_view

import fandhe as fd
import fandhe.numpy as xp
from tests.adapt.checks import POINT, check, check_batched, programs


def fill(out, x):
    out[...] = x
    return 1.0


def batched_earlier_views(p):
    y = np.arange(12.0)
    a = y.reshape(3, 4)
    aliases = [y, a.T, a[1], a[::-1, 1::2], y[2:9], a.diagonal(), sliding_window_view(y, 2), a[1, 1, ...]]
    aliases += [np.broadcast_to(a[1], (2, 4)), as_strided(y[1:], (2, 2), (40, 32)), a[:, None, 1], y[:0]]
    aliases[2][1] = p[0]
    aliases[3] *= p[1]
    aliases[1][0] += p
    return np.concatenate([x.ravel() for x in aliases])


def batched_fortran_order(p):
    a = np.zeros((2, 3), order="F")
    flat = a.ravel(order="F")
    a[0] = p
    a.T.reshape(-1)[1] = p[2] ** 2
    a.ravel()[0] = 7  # a copy
    return np.r_[flat, a.ravel()]


def batched_in_place_operators(p):
    total = alias = np.ones(3)
    holder = types.SimpleNamespace(total=total, table={"total": total})
    total += p
    holder.total *= p[0]
    holder.table["total"][1:] **= 2
    scalar = other = np.float64(1)
    scalar += p[0]
    zero_d = same = np.zeros(())
    zero_d += p[1]
    return np.r_[alias, total is alias, holder.total is alias, np.asarray(alias) is total, other, same]


def batched_operand_is_written_while_it_waits(p):
    y = np.zeros(3)
    return y + fill(y, p)


def batched_writes_during_iteration(p):
    y, a = np.ones(4), np.ones((3, 2))
    for i, x in enumerate(y[:-1]):
        y[i + 1] = x * p[i]
    for row, x in zip(a, p, strict=True):
        row *= x
    first, (second, third) = y[0], y[1:3]
    return np.r_[y, a.ravel(), first, second, third, [u * v for u, v in a], sum(y), max(y)]


def batched_numpy_s_writers(p):
    a, b, c, d, e, f, g, h = (np.ones(3) for _ in range(8))
    square, total = np.zeros((3, 3)), b.sum
    assert np.multiply(p, 2, out=a) is a
    np.exp(p, b)
    np.add.at(c, [0, 0, 1], p)
    np.copyto(d, p, where=[True, False, True])
    e.fill(p[0])
    np.putmask(f, [True, False, True], p)
    np.fill_diagonal(square, p)
    square.flat[1] = p[0]
    np.dot(square, p, out=g)
    h.put([2], p[1])
    np.sqrt(a, out=a)
    return np.r_[a, b, c, d, e, f, g, h, list(square.flat), total()]


def batched_aliases_through_functions(p):
    y, z = np.zeros(3), np.ones(3)
    same, other = np.broadcast_arrays(y, p)
    y[0] = 5
    np.clip(z, 0, p[0], z)
    w = np.arange(4.0)
    np.multiply(w[1:], p, out=w[:3])
    return np.r_[same * other, z, w]


def batched_unpacking(p):
    y = np.ones((2, 2))
    rows, seen = [y[0], y[1]], []
    for i, x in enumerate(y.flat):
        y[0, i % 2] = p[i % 3] * x
        seen.append(x)
    (a, b), _ = rows
    _ = c, _ = rows[0]
    return [a * b, c, *seen, *(i * u * v for i, (u, v) in enumerate(rows))]


def batched_complex_parts(p):
    z = np.zeros(3, complex)
    real, imag = z.real, z.imag
    imag[1:] = p[:2]
    z.real = p
    z *= 1 + 2j
    return np.r_[real, imag]


def batched_integer_arrays(p):
    counts, flags = np.zeros(3, int), np.zeros(3, bool)
    counts[:] = 2 * p
    counts[0] += 1
    flags[1] = p[1] > 1
    np.add.at(counts, p.astype(int), 1)
    return p * counts + flags


def batched_swapped_buffers(p):
    old, new = np.zeros(4), np.zeros(4)
    old[1] = 1
    for x in p:
        new[1:-1] = old[1:-1] + x * np.diff(old, 2)
        old, new = new, old
    return np.r_[old, new]


def batched_copies_are_apart(p):
    y = np.ones(3)
    before, product = y.copy(), y * p
    y[0] = p[0]
    after = np.array(y)
    y[1] = p[1]
    like = np.zeros_like(p)
    like[2] = y[1]
    return np.r_[before, product, after, y, like]


def branching_masks_and_truth(p):
    y, one = np.zeros(3), np.ones(1)
    y[p > 1] = p[p > 1] ** 2
    np.putmask(y, y == 0, p[:1])
    one[0] = 0 * p[0]
    y.sort()
    return y + (1 if one else 2) + (not one)


@pytest.mark.parametrize("function", programs(globals(), ("batched_", "branching_")))
def test_values_and_derivatives(function):
    check(function)


@pytest.mark.parametrize("function", programs(globals(), "batched_"))
def test_under_vmap(function):
    check_batched(function)


@pytest.mark.parametrize("seed", range(40))
def test_random_views_and_stores(seed):
    def function(p):
        rng = np.random.default_rng(seed)
        arrays = [np.array(rng.normal(size=(4, 3, 2)), order=rng.choice(["C", "F"]))]
        for step in range(14):
            a = arrays[rng.integers(len(arrays))]
            index = tuple(slice(rng.integers(n), None, rng.choice([1, 2, -1])) for n in a.shape)
            choice = rng.integers(5 if step < 5 else 8)
            if choice < 5:
                arrays.append(
                    [a[*index, ...], a.T, a.reshape(-1), a[-1, ...] if a.ndim else a, a[None]][choice]
                )
            elif choice == 5:
                a[index] = p[step % 3] * a[index]
            elif choice == 6:
                a += np.sin(p[step % 3] * arrays[0].sum())
            else:
                a[index] = step
        return np.concatenate([np.ravel(a) for a in arrays])

    check(function)


WORKSPACE = np.zeros(3)
CACHE = {}
LAST = None


@functools.lru_cache
def grid(n):
    return np.linspace(0, 1, n)


@functools.lru_cache
def cached_exp(x):
    return math.exp(x)


def caching(p):
    global LAST
    if "ones" not in CACHE:
        CACHE["ones"] = np.ones_like(p)
    WORKSPACE[:2] = p[:2] * grid(2) + CACHE["ones"][:2]
    LAST = {"p": 2 * p, "view": WORKSPACE[1:]}
    return WORKSPACE.sum() * cached_exp(p[2])


@pytest.mark.parametrize("transform", [fd.grad, fd.jacfwd, fd.hessian])
def test_globals_and_caches_hold_plain_arrays_afterwards(transform):
    CACHE.clear()
    WORKSPACE[:] = 5
    transform(fd.adapt(caching))(POINT)
    assert {type(x) for x in (CACHE["ones"], grid(2), *LAST.values())} == {np.ndarray}
    assert WORKSPACE.tolist() == [1, 2.3, 5]
    assert LAST["p"].tolist() == (2 * POINT).tolist()
    assert np.shares_memory(LAST["view"], WORKSPACE)
    check(caching)


def test_a_compiled_function_leaves_a_workspace_as_it_was():
    WORKSPACE[:] = 5
    compiled = fd.jit(fd.grad(fd.adapt(caching)))(POINT)
    assert WORKSPACE.tolist() == [5, 5, 5]
    np.testing.assert_allclose(compiled, fd.grad(fd.adapt(caching))(POINT))


def test_a_workspace_is_given_back_after_an_error():
    def failing(p):
        WORKSPACE[:] = p
        raise KeyError

    with pytest.raises(KeyError):
        fd.grad(fd.adapt(failing))(POINT)
    assert WORKSPACE.tolist() == POINT.tolist()
    assert WORKSPACE.flags.writeable


class Model:
    def __init__(self):
        self.work, self.history, self.key = np.zeros(3), [], None

    def update(self, p):
        self.work[:] = np.sin(p)
        self.rate = float(p[0])
        self.history.append(p[1])

    def remembering(self, p):
        if not np.array_equal(p, self.key):
            self.key, self.result = p.copy(), np.sin(p)
        return self.result

    @functools.lru_cache  # noqa: B019
    def power(self, n):
        return 1 if n == 0 else math.sqrt(self.power(n - 1) + self.power(n - 1)) * self.rate


def test_objects_hold_plain_values_afterwards():
    model = Model()
    work = model.work

    def loss(p):
        fd.adapt(model.update)(p)
        return model.work.sum() + fd.adapt(lambda: math.exp(work[0]))()

    want = np.cos(POINT) * [1 + np.exp(np.sin(0.7)), 1, 1]
    np.testing.assert_allclose(fd.grad(loss)(POINT), want)
    assert model.work is work
    assert work.tolist() == np.sin(POINT).tolist()
    assert [(type(x), x) for x in (model.rate, *model.history)] == [(float, 0.7), (np.float64, 1.3)]


def test_a_closure_holds_plain_values_afterwards():
    last = None

    def function(p):
        nonlocal last
        last = 2 * p
        return last[0]

    fd.grad(fd.adapt(function))(POINT)
    assert (type(last), last.tolist()) == (np.ndarray, [1.4, 2.6, 4.2])


def test_a_result_saved_under_its_argument_is_computed_again():
    check(Model().remembering)


def test_a_cached_method_of_a_traced_object():
    def function(p):
        model = Model()
        model.update(p)
        return model.power(40)

    check(function)


def test_arguments_that_are_not_traced_are_numpy_s():
    def function(p, data, out):
        assert {type(data["t"]), type(out)} == {np.ndarray}
        out[0] = p * memoryview(data["t"])[1]
        return out.sum()

    out = np.zeros(2)
    assert fd.grad(fd.adapt(function))(2.0, {"t": np.array([1.0, 3.0])}, out) == 3
    assert not out.any()


def test_a_caller_sees_writes_to_its_own_array():
    def loss(p):
        out = xp.zeros(3)
        fd.adapt(fill)(out, p)
        return (out**2).sum()

    np.testing.assert_allclose(fd.grad(loss)(POINT), 2 * POINT)


def test_code_that_is_not_adapted_cannot_read_stale_elements():
    def loss(p):
        out = np.zeros(3)
        fd.adapt(fill)(out, p)
        return out.sum() + p[0]

    with pytest.raises(TypeError, match="holds traced values"):
        fd.grad(loss)(POINT)


def test_code_without_source_cannot_read_stale_elements():
    def function(p):
        y = np.zeros(3)
        read = eval(compile("lambda: np.nansum(view) or 0.0", "", "eval"), {"np": np, "view": y[1:]})
        y[:] = p
        return read() + p[0]

    with pytest.raises(TracerConversionError, match="source is missing"):
        fd.grad(fd.adapt(function))(POINT)


def test_a_loop_body_cannot_store_to_an_outer_array():
    def function(p):
        y = np.zeros(3)
        fd.fori_loop(0, 3, lambda i, x: x * fill(y, x), p[0])
        return y.sum()

    with pytest.raises(AliasingError, match="from outside"):
        fd.grad(fd.adapt(function))(POINT)


@pytest.mark.parametrize(
    "make",
    [
        np.ma.zeros,
        lambda n: np.zeros(n, "f8,f8"),
        lambda n: np.zeros(n).view("f4"),
        lambda n: np.frombuffer(bytearray(8 * n)),
    ],
)
def test_arrays_that_cannot_hold_traced_values(make):
    with pytest.raises(UnsupportedError, match="traced value"):
        fd.grad(fd.adapt(lambda x: fill(y := make(2), x) + y.sum()))(1.0)


def test_a_read_only_array_stays_so():
    with pytest.raises(ValueError, match="read-only"):
        fd.grad(fd.adapt(lambda x: fill(np.broadcast_to(np.zeros(1), 2), x)))(1.0)


def test_other_threads_see_numpy_as_it_is():
    def look():
        seen.extend([np.zeros, np.array, math.exp, type(np.zeros(2))])

    def function(x):
        fill(np.zeros(2), x)
        thread = threading.Thread(target=look)
        thread.start()
        thread.join()
        return x

    seen = []
    fd.grad(fd.adapt(function))(1.0)
    assert seen == [np.zeros, np.array, math.exp, np.ndarray]
