"""Donated arguments are overwritten only where nothing else can tell."""

import pickle

import numpy as np
import pytest
from fandhe.errors import ArgumentError, DonatedArrayError
from numpy.testing import assert_allclose, assert_array_equal

import fandhe as fd
import fandhe.numpy as xp
from fandhe.compiler import ir
from tests.compiler.helpers import normal, steps

START = normal(64, 32)


def own(x=START):
    return xp.asarray(x, copy=True)


def address(x):
    return np.asarray(x).ctypes.data


def with_row(i, value=7.0):
    out = START.copy()
    out[i] = value
    return out


def write_row(cache, other, i):
    return cache.at[i].set(7.0), xp.sum(other, axis=0)


write = fd.jit(write_row, donate_argnums=0)


def test_a_row_is_written_in_place_and_the_argument_is_gone():
    x = own()
    before = address(x)
    y, _ = write(x, START, 3)
    z, _ = write(y, START, 3)
    assert address(z) == before
    assert_array_equal(z, with_row(3))
    assert not steps(write.lower(z, START, 3).program, ir.Copy)
    assert (x.is_deleted(), y.is_deleted(), z.is_deleted()) == (True, True, False)
    assert (x.shape, x.dtype, repr(x)) == ((64, 32), np.float64, "Array(donated float64[64,32])")
    uses = [np.asarray, xp.sin, pickle.dumps, fd.grad(xp.sum), lambda x: x[0], lambda x: x.__setitem__(0, 1)]
    for use in [*uses, lambda x: write(x, START, 0), lambda x: x + 1, lambda x: x @ START.T]:
        with pytest.raises(DonatedArrayError, match="donated to write_row"):
            use(x)


@pytest.mark.parametrize(
    "share", [np.asarray, np.from_dlpack, lambda x: x.T, lambda x: x[:40], lambda x: x[3], fd.stop_gradient]
)
def test_what_shares_the_buffer_keeps_its_values(share):
    x = own()
    other = share(x)
    old = np.array(other)
    assert_array_equal(write(x, START, 3)[0], with_row(3))
    assert_array_equal(other, old)


def test_buffers_that_are_not_the_arrays_own_are_copied():
    held, whole = START.copy(), own()
    for x in held, xp.asarray(held, copy=False), whole[:], own(START.T.copy()).T:
        assert_array_equal(write(x, own(), 3)[0], with_row(3))
        assert_array_equal(x, START)
    assert_array_equal(write(held, held, 3)[0], with_row(3))
    assert_array_equal([held, whole], [START, START])


def test_an_array_that_is_passed_twice_or_closed_over_is_read_unchanged():
    x = own()
    y, total = write(x, x, 3)
    assert_allclose(total, START.sum(0))
    assert_array_equal([x, y], [START, with_row(3)])
    both = fd.jit(lambda a, b: (a.at[1].set(7.0), b.at[2].set(7.0) + x), donate_argnums=(0, 1))
    for _ in range(2):
        y = own()
        for args in (x, x), (y, y):
            assert_array_equal(both(*args), [with_row(1), with_row(2) + START])


def test_only_safe_results_share_memory_with_arguments():
    def f(p, m, g):
        new_m = 0.9 * m + g
        moved = {"w": p["w"] - new_m, "flipped": p["flipped"][::-1] * 2, "rolled": xp.roll(p["rolled"], 1, 0)}
        moved |= {
            "a": p["b"],
            "b": p["a"] + 1,
            "square": p["square"] @ p["square"],
            "old": p["old"].at[0].set(1.0),
        }
        moved["rows"] = p["rows"] / xp.sum(p["rows"] ** 2, axis=1, keepdims=True)
        moved["loop"] = fd.fori_loop(0, 3, lambda i, x: x.at[i].add(p["loop"][0]), p["loop"])
        return moved, new_m, p["old"].T @ moved["old"], m - moved["w"]

    names = ["w", "flipped", "rolled", "a", "b", "square", "old", "rows", "loop"]
    p, m, g = {name: own(normal(40, 40, seed=i)) for i, name in enumerate(names)}, own(normal(40, 40)), 0.5
    wanted, before = fd.tree.map(np.array, f(p, m, g)), {address(p["w"]), address(m)}
    found = fd.jit(f, donate_argnames=("p", "m"))(p, g=g, m=m)
    for got, want in zip(fd.tree.leaves(found), fd.tree.leaves(wanted), strict=True):
        assert_allclose(got, want, 1e-12, 1e-12)
    assert before <= set(map(address, fd.tree.leaves(found)))


def test_an_error_leaves_the_argument_whole_or_says_that_it_is_lost():
    x = own()
    with pytest.raises(IndexError):
        write(x, START, 64)
    assert_array_equal(x, START)
    fill = fd.jit(lambda x, n: fd.fori_loop(0, n, lambda i, x: x.at[i].set(0.0), x), donate_argnums=0)
    with pytest.raises(IndexError, match="so they are lost"):
        fill(x, 65)
    assert x.is_deleted()


def test_a_call_that_starts_again_does_not_update_twice():
    def f(x, angle):
        x = x.at[0].add(1.0)
        return x, xp.sin(x[0, :2] * angle)

    y, sines = fd.jit(f, donate_argnums=0)(own(), 1e12)
    assert_array_equal(y, with_row(0, START[0] + 1))
    assert_allclose(sines, np.sin((START[0, :2] + 1) * 1e12))


def test_donation_is_ignored_under_a_transform():
    x = own()
    slope = fd.grad(lambda x: xp.sum(write(x, START, 3)[0] * x))(x)
    assert_array_equal(slope, with_row(3) + with_row(3, 0))
    assert_array_equal(fd.jit(lambda x: write(x, START, 3)[0] + x)(x), with_row(3) + START)
    assert_array_equal(x, START)


def test_profile_times_the_update_in_place_and_keeps_the_argument(capsys):
    x = own()
    assert_array_equal(fd.profile(write)(x, START, 3)[0], with_row(3))
    assert_array_equal(x, START)
    assert "  copy" not in capsys.readouterr().out


def test_options():
    with pytest.raises(ArgumentError, match="no parameter 3 to donate"):
        fd.jit(write_row, donate_argnums=3)
    with pytest.raises(ArgumentError, match="both static and donated"):
        fd.jit(write_row, donate_argnums=-1, static_argnames="i")
    x, other = own(), own()
    pickle.loads(pickle.dumps(fd.jit(write_row, donate_argnums=(0, 2))))(i=3, other=other, cache=x)
    assert (x.is_deleted(), other.is_deleted()) == (True, False)
