"""Aliasing: random programs of views and writes give NumPy's result, and loops that fill are linear."""

import copy
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fandhe as fd
import fandhe.numpy as xp
from fandhe.core.errors import AliasingError
from fandhe.core.primitive import PRIMITIVES
from tests.numpy.support import affine_jacobian, assert_same, replayed, seeded


def random_window(rng, shape):
    def item(size):
        start, step = int(rng.integers(size)), int(rng.choice([1, 2, -1]))
        return [start, slice(None), slice(start, None, step), slice(None, None, step)][rng.integers(4)]

    return tuple(map(item, shape[: rng.integers(len(shape) + 1)]))


def random_shape(rng, size):
    first = rng.choice([n for n in range(1, size + 1) if size % n == 0])
    return [(size,), (first, size // first), (first, 1, -1)][rng.integers(3)]


def run_program(seed, x, steps=14):
    """An affine function of `x`, in plain NumPy. The seed and the shapes alone decide what it does."""
    rng = np.random.default_rng(seed)
    live, buffer = [x.copy(), 2 * x[::-1].copy()], np.zeros(1)

    def like(shape):
        """Elements of a live array, which may overlap the place that they go to."""
        fitting = [b for b in live if b.shape == shape]
        source = live[rng.integers(len(live))]
        return fitting[rng.integers(len(fitting))] if fitting else source[(0,) * source.ndim]

    for _ in range(steps):
        a = live[rng.integers(len(live))]
        window, place = random_window(rng, a.shape), tuple(int(rng.integers(-n, n)) for n in a.shape)
        rows, axis = rng.permutation(len(a))[:2], int(rng.integers(a.ndim))
        new = None
        match rng.integers(21):
            case 0 | 1:
                new = a[window]
            case 2:
                new = np.transpose(a, rng.permutation(a.ndim))
            case 3 | 4:
                new = a.reshape(random_shape(rng, a.size), order="CCF"[rng.integers(3)])
            case 5:
                new = [a.ravel(), a.flatten(), a.ravel("F"), a.copy(), a.real, copy.copy(a.copy())][
                    rng.integers(6)
                ]
            case 6:
                new = [np.flip(a, axis), np.squeeze(a), np.expand_dims(a, axis), np.moveaxis(a, axis, 0)][
                    rng.integers(4)
                ]
            case 7:
                new = [a[rows], a + 1, +a, np.roll(a, 0), np.tile(a, 1)][rng.integers(5)]
            case 8 | 9:
                a[window] = like(a[window].shape) * 1 if rng.random() < 0.5 else like(a[window].shape).copy()
            case 10:
                a[window] += like(a[window].shape)
            case 11:
                a -= like(a.shape)
            case 12:
                a[place] = like(()) + a[place]
            case 13:
                a[rows] = like(a[rows].shape).copy()
            case 14:
                a[rng.random(a.shape) < 0.5] *= 2
            case 15:
                buffer[0] = rng.integers(-2, 3)
                a *= buffer
            case 16:
                np.add(a, like(a.shape), out=a)
            case 17:
                a.flat[int(rng.integers(a.size))] = like(())
            case 18:
                for row in a:
                    row += 1
            case 19:
                a[1:] = a[:-1]
            case 20:
                element = a[place]
                element += 1
                a[(0,) * a.ndim] -= element
        if new is not None and new.ndim:
            live.append(new)
    return np.concatenate([a.flatten() for a in live])


X = np.arange(12.0).reshape(2, 3, 2)
seeds = st.integers(0, 2**32)


@seeded(400)
@given(seeds)
def test_random_programs(seed):
    assert_same(run_program(seed, xp.asarray(X), 20), run_program(seed, X, 20))


@seeded(40)
@given(seeds)
def test_random_programs_under_transforms(seed):
    def program(x):
        return run_program(seed, x)

    jacobian = affine_jacobian(program, X)
    assert_same([fd.jacfwd(program)(X), fd.jacrev(program)(X)], [jacobian, jacobian])
    assert_same(replayed(program, X), [program(X)])
    assert_same(fd.vmap(program)(np.stack([X, -X])), np.stack([program(X), program(-X)]))


def test_random_programs_compiled():
    def programs(x):
        return np.concatenate([run_program(seed, x) for seed in range(6)])

    weights = np.arange(programs(X).size) % 5.0
    want = programs(X), np.tensordot(weights, affine_jacobian(programs, X), 1)
    assert_same(fd.jit(lambda x: (programs(x), fd.grad(lambda x: programs(x) @ weights)(x)))(X), want)


def test_real_and_imaginary_parts_are_views():
    def program(z):
        z = z.copy()
        real = z.real
        z.imag[1:] *= real[:-1]
        z *= 1j
        real[0] = 7
        z.imag = z.imag + real
        return z, real

    z = np.array([1 + 2j, 3 - 1j, 2 + 5j])
    assert_same(program(xp.asarray(z)), program(z))
    fd.gradcheck(program, (z,))
    with pytest.raises(AliasingError, match="no imaginary part"):
        xp.ones(2).imag[0] = 1


@pytest.mark.parametrize("shape", [(3,), (2, 3)])
def test_a_broadcast_follows_its_array_and_refuses_writes(shape):
    x = xp.zeros(3)
    wide = xp.broadcast_to(x, shape)
    x[1] = 4
    with pytest.raises(AliasingError, match="read-only"):
        wide[..., 0] = 1
    assert x.tolist() == [0, 4, 0]
    assert_same(wide, np.broadcast_to([0.0, 4, 0], shape))


def test_a_row_at_a_traced_position_is_a_view():
    def program(x, i):
        x = x.copy()
        row = x[i]
        row[1] = 9
        x[i][0] += row[1]
        return x, row

    assert_same(fd.jit(program)(X, 1), program(X, 1))


def test_a_reused_numpy_buffer_is_saved_as_it_was():
    def loss(x):
        buffer, places, total = np.zeros(600), np.zeros(1, int), 0
        for step in range(3):
            buffer[:], places[0] = step, step
            total = total + (x * buffer).sum() + x[places].sum()
        return total

    want = np.full(600, 3.0) + (np.arange(600) < 3)
    assert_same([fd.grad(loss)(want), fd.jit(fd.grad(loss))(want)], [want, want])


@pytest.mark.parametrize(
    "keep",
    [
        xp.asarray,
        xp.copy,
        xp.positive,
        xp.conj,
        xp.sort,
        lambda a: xp.full(3, a),
        lambda a: xp.zeros(3).at[:].set(a),
    ],
)
def test_a_result_does_not_follow_a_numpy_operand(keep):
    source = np.arange(3.0)
    kept = keep(source)
    source[:] = 9
    assert kept.tolist() == [0, 1, 2]


def recurrence(x, target):
    y = target(x)
    y[0] = x[0]
    for i in range(1, len(x)):
        y[i] = 0.5 * y[i - 1] + x[i]
    return y.sum()


def by_index_arrays(x):
    y = np.zeros_like(x)
    for i in range(len(x)):
        y[[i]] += x[[i]]
    return y.sum()


def by_functions(x):
    y = np.zeros_like(x)
    for i in range(len(x)):
        np.put(y, i, x[i])
        np.add.at(y, [0, i], y.flat[i])
    return y.sum()


def by_rows(x):
    y = np.zeros_like(x, shape=(len(x), 2))
    for i in range(1, len(x)):
        y[i][0] = x[i]
        y[i, 1] += y[i - 1, 0]
        y[i] *= 2
    return y.sum()


FILLS = {
    "array": lambda x: recurrence(x, np.zeros_like),
    "full": lambda x: recurrence(x, lambda x: xp.full(len(x), 1.0)),
    "slice": lambda x: recurrence(x, lambda x: xp.zeros(len(x) + 1)[1:]),
    "column": lambda x: recurrence(x, lambda x: xp.zeros((len(x), 5))[:, 1]),
    "reshape": lambda x: recurrence(x, lambda x: xp.zeros((len(x) // 2, 2)).reshape(-1)),
    "index arrays": by_index_arrays,
    "functions": by_functions,
    "rows": by_rows,
}
MODES = {
    "plain": lambda f, x: f(xp.asarray(x)),
    "jvp": lambda f, x: fd.jvp(f, (x,), (x,)),
    "grad": lambda f, x: fd.grad(f)(x),
    "hvp": lambda f, x: fd.hvp(lambda x: f(x) ** 2, (x,), (x,)),
    "vmap of grad": lambda f, x: fd.vmap(fd.grad(lambda x: f(x) ** 2))(np.stack([x, x])),
    "tape": lambda f, x: replayed(fd.grad(lambda x: f(x) ** 2), x),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("fill", FILLS)
def test_filling_an_array_is_linear(fill, mode, monkeypatch):
    """Counts the kernels that touch as many elements as the loop has steps. Their number must not grow."""
    large = []

    def counted(primitive):
        kernel = primitive.kernel

        def run(*args, **params):
            out = kernel(*args, **params)
            reused = any(np.may_share_memory(out, arg) for arg in args)
            written = args[1].size if primitive.updates and reused else 0 if reused else out.size
            large.append(written >= size // 2 and 0 not in np.asarray(out).strides)
            return out

        return run

    for primitive in PRIMITIVES.values():
        if not primitive.multiple:
            monkeypatch.setattr(primitive, "kernel", counted(primitive))
    counts = []
    for size in (16, 32):
        large.clear()
        MODES[mode](FILLS[fill], np.linspace(0, 1, size))
        counts.append(sum(large))
    assert len(large) > 32
    assert counts[0] == counts[1]


ALIASES = {
    "fftn": lambda lib: (x := lib.ones(2), lib.fft.fftn(x, axes=())),
    "diag_indices": lambda lib: lib.diag_indices(2),
    "nan_to_num": lambda lib: (x := lib.full((), np.nan), lib.nan_to_num(x, copy=False)),
    "pickled_fortran": lambda lib: (x := pickle.loads(pickle.dumps(lib.ones((2, 3)).T)), x.T.reshape(-1)),
    "pickled_c": lambda lib: (x := pickle.loads(pickle.dumps(lib.ones((2, 3)))), x.T.reshape(-1)),
}


@pytest.mark.parametrize("name", ALIASES)
def test_a_write_reaches_what_it_does_in_numpy(name):
    ours, theirs = ALIASES[name](xp), ALIASES[name](np)
    for first, _ in (ours, theirs):
        first[...] += 5
    for got, want in zip(ours, theirs, strict=True):
        assert_same(got, want)
