"""An error that compiled code raises names the line of the user's code that it comes from."""

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe import nn


def read(x, i):
    return x[i]  # here


def write(x, i):
    y = xp.asarray(x, copy=True)
    y[i] = 0.0  # here
    return y


def accumulate(x, i):
    y = xp.asarray(x, copy=True)
    np.add.at(y, i, 1.0)  # here
    return y


def take(x, i):
    return xp.take(x, i[None], axis=0)  # here


def embed(x, i):
    return nn.embedding(i, x)  # here


def second_of_two(x, i):
    first = x[i * 0]
    return first + x[i]  # here


LOOKUPS = [read, write, accumulate, take, embed, second_of_two]


def in_scan(f):
    return lambda x, i: fd.scan(lambda total, j: (total + f(x, j).sum(), None), 0.0, xp.stack([i * 0, i]))[0]


def in_while(f):
    def step(state, x, i):
        return state[0] + 1, state[1] + f(x, state[0] * i).sum()

    return lambda x, i: fd.while_loop(lambda s: s[0] < i, lambda s: step(s, x, i), (0, 0.0))[1]


def batched(f):
    return lambda x, i: fd.vmap(f, (None, 0))(x, xp.stack([i * 0, i]))


def gradient(f):
    return fd.grad(lambda x, i: (f(x, i) ** 2).sum())


def in_cond(f):
    return lambda x, i: fd.cond(i > 0, lambda: f(x, i).sum(), x.sum)


NESTINGS = {
    "scan": in_scan,
    "vmap": batched,
    "grad": gradient,
    "jit": fd.jit,
    "grad of scan": lambda f: gradient(in_scan(f)),
    "grad of jit": lambda f: gradient(fd.jit(f)),
    "grad of checkpoint": lambda f: gradient(fd.checkpoint(f)),
    "vmap of while": lambda f: batched(in_while(f)),
    "vmap of cond": lambda f: batched(in_cond(f)),
}


def assert_names_its_line(function, lookup, x):
    with pytest.raises(IndexError, match="7") as caught:
        np.asarray(function(x, np.int64(7)))
    _, place, text = str(caught.value).splitlines()
    assert __file__ in place
    assert place.endswith(f"in {lookup.__name__}")
    assert text.endswith("# here")


@pytest.mark.parametrize("lookup", LOOKUPS)
def test_each_kind_of_lookup(lookup):
    assert_names_its_line(fd.jit(lookup), lookup, np.ones((3, 2)))


@pytest.mark.parametrize("nesting", NESTINGS)
def test_inside_other_transforms(nesting):
    assert_names_its_line(fd.jit(NESTINGS[nesting](second_of_two)), second_of_two, np.ones((3, 2)))


def test_a_loop_that_is_not_under_jit():
    assert_names_its_line(in_scan(read), read, xp.ones((3, 2)))


def test_functions_that_share_code_in_the_cache_each_name_their_own_line(tmp_path, monkeypatch):
    def twin(x, i):
        return x[i]  # here

    monkeypatch.setenv("FANDHE_CACHE_DIR", str(tmp_path))
    for lookup in (read, twin):
        assert_names_its_line(fd.jit(lookup), lookup, np.ones((3, 5)))
        assert len(list(tmp_path.rglob("*.so"))) == 1


def test_a_singular_matrix():
    def invert(a):
        return xp.linalg.inv(a)  # here

    for size in (2, 40):
        with pytest.raises(np.linalg.LinAlgError, match="# here"):
            fd.jit(invert)(np.zeros((size, size)))
