"""Functions of a vector `x`, a matrix `a` and integers `i` and `j`, in which a length is traced."""

import warnings

import numpy as np
import scipy.special

import fandhe as fd
import fandhe.numpy as xp

X = np.array([0.51, -1.27, 2.03, 0.77, -0.52, 1.56])
A = np.random.default_rng(0).standard_normal((6, 5))
COLUMNS = np.array([3, 0, -1, 2, 2, 1])
ENDS = [(0, 3), (1, 4), (2, 2), (-2, -1), (4, 1), (1, 1), (9, -9), (-1, 0)]


def own(table, like):
    return xp.asarray(table) if isinstance(like, fd.Array) else table


def digest(r):
    """A number that depends on each element of an array, on its position, and on the shape."""
    if isinstance(r, tuple):
        return sum((k + 1) * digest(each) for k, each in enumerate(r))
    r, module = r * 1.0, xp if isinstance(r, fd.Array) else np
    for axis in reversed(range(np.ndim(r))):
        r = np.sum(r * np.cos(module.arange(r.shape[axis]) + axis), axis=-1) + r.shape[axis]
    return np.real(r) + 2 * np.imag(r)


def statements(source):
    """A case that runs `source`, and gives the arrays that it may have changed."""

    def case(x, a, i, j):
        scope = {"np": np, "x": x, "a": a, "i": i, "j": j, "c": own(COLUMNS, x)}
        scope |= {"xp": xp if isinstance(x, fd.Array) else np, "r": 0, "COLUMNS": COLUMNS}
        scope["special"] = xp.special if isinstance(x, fd.Array) else scipy.special
        exec(source, scope)
        return digest((scope["r"], x, a))

    return case


def outcome(function, *args):
    """The result, or the built-in class of the error."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return function(*args)
    except (IndexError, ValueError) as error:
        return IndexError if isinstance(error, IndexError) else ValueError


def assert_as_numpy(case, ends, wrap=lambda case: case):
    """One tape gives NumPy's result, or its error, for each pair of integers."""
    tape = fd.make_tape(wrap(case))(X, A, 0, 0)
    for i, j in ends:
        want = outcome(case, X.copy(), A.copy(), i, j)
        got = outcome(lambda *args: tape(*args)[0], X.copy(), A.copy(), np.int64(i), np.int64(j))
        if isinstance(want, type) or isinstance(got, type):
            assert got is want, (i, j)
        else:
            np.testing.assert_allclose(got, want, rtol=1e-12, err_msg=str((i, j)))


SLICES = """
    r = x[i:j]
    r = x[:i], x[j:], x[i::2], x[:j:-1], x[i:j:-2], x[-2:j], x[i:100]
    r = x[::j], x[i::j], x[:4:j][1:]
    r = x[i:][:j][::-1][1:]
    r = a[i:j], a[:, :j], a[i:, j:].T, a[None, ..., :i], a[2, i:], a.reshape(5, 6)[1:, i:]
    r = x[i:j][0], x[i:][-1]
    r = x[:i][j]
    r = a[i:, 1:][0], a[:i][:, 2], a[i:, j:][-1]
    r = x[i:j].size, a[i:].shape[0], a[i:, :j].size
    r = np.sin(x[i:]) * 2 + x[i:] ** 2 / a[i:, 0], -abs(x[:j]), x[:j] // 0.3
    r = x[:i] + x[:j]
    r = x[i:j] * a[0, :3]
    r = a[:i] * a[0] - x[:i, None], a[i:, :j] + x[i:, None]
    r = np.where(x[i:] > 0, x[i:], a[i:, 1]), np.clip(x[:j], 0, 1), np.logical_and(x[i:] > 0, x[i:] < 1)
    r = np.hypot(x[i:], 2), np.fmax(x[i:], 0), np.round(x[i:], 1), np.isfinite(x[i:]), np.exp2(x[i:])
    r = x[i:j].sum(), x[i:j].prod(), (x[i:j] > 0).any(), (x[i:j] > 0).all(), (x[i:] > 0).sum()
    r = x[i:].mean(), x[i:].var(), np.std(a[i:, :j], ddof=1)
    r = x[i:j].max(), x[i:j].min(), x[i:j].argmax(), np.argmin(x[i:j])
    r = a[i:, j:].argmax(), a[i:].argmin(0), a[i:, j:].argmax(1)
    r = np.max(x[i:j], initial=0.6), np.sum(x[i:j], initial=2.0, where=x[i:j] > 0), c[i:].sum()
    r = a[i:].sum(0), a[i:].sum(1), a[i:, :j].sum(0), a[i:, :j].sum(1, keepdims=True), a[:, :j].prod(0)
    r = a[i:, j:].max(0), a[i:].min(1), a[i:].mean(0), a[:, j:].std(1, keepdims=True)
    r = np.linalg.norm(x[i:j]), np.linalg.norm(a[i:, :j]), np.linalg.norm(a[i:], 1, axis=0)
    r = np.linalg.norm(x[i:], np.inf), np.linalg.norm(x[i:], 3)
    r = x[:i] @ a[:i, 0], np.dot(a[0, :j], a[:j, 0]), np.vdot(x[i:] * 1j, x[i:] + 1j)
    r = x[i:] @ a[i:], a[:, :j] @ x[:j], a[i:] @ a[0], x @ a[:, j:]
    r = a[i:, :j].T @ a[i:], a[:i] @ a.T, np.inner(a[:, j:], a[:2, j:])
    r = x[i:j] @ a[0, :3]
    r = np.outer(x[i:], a[0, :j]), np.outer(x, x[:j]), np.add.outer(x[i:], x[:j])
    r = np.flip(x[:i]), np.flip(a[i:, :j], 1), x[i:].copy(), x[i:].astype(complex), x[i:].reshape(-1, 1)
    z = x[i:] * (1 + 2j); r = z.real, z.imag, z.conj(), abs(z), np.exp(z).sum()
    r = x[c[i:j]], a[c[i:]], a[1, c[:j]], a[:, c[i:]], a[c[i:], c[i:]], a[c[i:], :j], a.T[2][c[i:]]
    r = x[:j][c[i:]]
    r = x[i:][[0, -1]], a[[1, 2], :j]
    r = np.zeros_like(x[i:]), np.full_like(a[:j], 2), xp.ones((x[i:].size, 2)), xp.arange(1, x[:j].size, 2)
    x[i:j] = 1
    x[i:] = a[i:, 0]; a[:j, 1:] = x[:j, None]; a[i:] = x[:5]
    x[:i] = a[:j, 0]
    x[i:j] = a[0, :3]
    x[:3] = a[i:j, 0]
    x[i:] += 2 * a[i:, 1]; a[1, :j] *= x[1]; a[:i, j:] /= 3
    x[:i] += a[0, :j]
    x[:i] += np.flip(x[:i])
    x[i:][1:] = x[i:][:-1]; x[:j][:-1] = x[:j][1:]
    a[i:, j:] -= np.outer(a[i:, 0], a[0, j:])
    a[:j, :j] = a[:j, :j].T
    a[0, i:], a[1, i:] = a[1, i:].copy(), a[0, i:].copy()
    v = x[i:]; t = v * 2; x[-1] = 7; r = v, t
    v = a[i:].T; v[1] = 5; w = v[::2]; w *= 2
    t = x[i:] * 2; u = t[1:]; t += 1; u *= 3; t[0] = 4; r = t, u
    t = a[i:] * 2; row = t[0]; row += 1; r = t
    t = xp.zeros(x[i:].size); t[::2] = 3; r = t
    z = x + 0j; z[i:].imag = 2; z.real[:j] += 1; r = z
    x[c[i:j]] += 1; a[c[i:], 0] = x[i:]; np.add.at(a, (1, c[:j]), x[:j])
    np.multiply(x[i:], 3, out=a[i:, 0])
    v = x[i:]; r = v[v > 0].sum(); v[v < 0] = 0; v[v > 1] *= 2
    r = np.cumsum(x[i:j]), np.cumprod(a[i:, :j], 1), a[i:].cumsum(0), a[i:, j:].cumsum(), c[i:].cumsum()
    r = np.concatenate([x[:i], x[:2], c[j:]]), np.hstack([a[:, :i], a[:, j:]]), np.append(x[i:], 3)
    r = np.stack([x[i:], x[j:]], 1), np.vstack([x[:i], a[:i, 0]]), np.concatenate([x[i:], x[:i]])
    r = np.sort(x[i:j]), np.argsort(a[i:, :j], 0), np.sort(c[i:]), np.diff(a[i:].T), a[i:, j:].flatten()
    r = np.median(x[i % 6 :]), np.quantile(a[i % 6 :, j:], [0.1, 0.7], axis=0), np.median(c[: i % 6 + 1])
    r = np.count_nonzero(c[i:]), np.nanmean(a[i:], 0), np.isclose(x[i:], 1, 0.3), np.take(x, c[i:])
    r = np.average(x[i % 6 :], weights=a[i % 6 :, 0] ** 2), np.trapezoid(x[i:], a[i:, 0]), np.ptp(x[i:])
    v = x[i % 6 :]; r = special.softmax(v), special.logsumexp(a[i % 6 :], axis=1), special.log_softmax(v)
    r = x[i:][:4].reshape(2, 2), np.nan_to_num(x[i:])
    r = np.nonzero(a[i:, :j] > 0), np.flatnonzero(c[i:]), np.argwhere(x[i:] > 0)
    b = a[i:, :j]; r = b[b > 0], b[x[i:] > 0]; b[b < 0] **= 2; a[x > 0, j:] = 1
    r = x[i % 6 :][x[j % 6 :] > 0]
    x[i:] += x[c[i:]]; x[c[:j]] = x[:j]
    t = x[i:]; exec("t = t * 0.5 + np.sin(t);" * 12); r = t
"""

MASKS = """
    r = x[x > i], a[a > j], a[x > i], a[:, a[0] > j], a[x > i, 1], a[1, a[0] > j], a[None, x > i, 1:]
    b = a.reshape(2, 3, 5); r = b[0, :, a[0] > j], b[..., b[0] > j], x[0][x[1] > i]
    m = x > i; r = x[m].sum(), x[m].prod(), x[m].size, (x[m] > 1).any(), a[m].sum(0), a[m].sum(1)
    m = a > j; r = a[m].mean(), a[m].std(), a[m].max(), a[m].argmin(), np.linalg.norm(a[m])
    m = x > i; r = np.log(x[m] - i).sum(), (a[m] - a[m].mean(0)) * x[m][:, None], a[m][:, 0], a[m].T
    m = x > i; r = x[m] @ a[m], a[m].T @ a[m], a[m] @ a[0], a[0] @ a[m].T, np.outer(x[m], x[m])
    r = x[x > i][0], x[x > i][::-1], x[x > i][-1]
    r = x[x > i] + a[x > j, 0]
    r = x[x > i] @ x[:j]
    r = x[(c + 100 * (x <= i))[x > i]], 2 ** (c - 100 * (x <= i) + 1)[x > i]
    t = x[x > i]; r = t[t < 1]; t[t > 1] = 0; r = r, t
    m = x > i; x[m] = np.sqrt(x[m] - i) + a[m, 0]
    a[a > j] = a[a > j] ** 2; x[x > i] *= 2; a[x > i] += x[:5]; a[:, a[0] > j] -= 1
    a[x > i, 2] = 3; a.T[1, x > j] = x[x > j]
    x[x > i] = a[0, :3]
    x[x > i] = a[:j, 0]
    x[:j] = x[x > i]
    t = x[x > i]; t[1:] += 1; u = t[::2]; t *= 2; r = t, u
    m = x > i; t = x[m]; m[:] = False; x[:] = 0; r = t
    a[c[x > i], 0] = x[x > i]
    k = np.where(x > i)[0]; r = k, x[k], a[k]; x[k] *= 2; a[k, 0] = x[k]
    rows, columns = np.nonzero(a > j); r = a[rows, columns], np.argwhere(a > j); a[rows, columns] = x[rows]
    r = a[x > i, c[x > i]], x[i:][np.flatnonzero(x > 9)]; a[x > i, c[x > i]] += 1
    m = x > i % 2; r = np.median(x[m]), np.percentile(a[m], 30, axis=0), np.sort(x[m]), x[m].cumsum()
"""

# These need `fd.adapt`.
BUILT_INS = """
    r = len(x[i:j]), len(x[x > i]), np.shape(a[i:, :j]), np.size(a[i:]), np.ndim(a[i:])
    r = sum(x[i:j]), sum(x[x > i], 2), sum(x[i:] > 0), any(x[i:j] > 1), all(x[i:j] > 0), sum(a[i % 6 :])
    r = max(x[i:j]), min(c[i:j]), min(x[x > i])
    x[2] = np.nan; r = np.nan_to_num([max(x[i:j], default=9.0), min(x[i % 6 :])], nan=5); x[2] = 0
    n = len(x[i:]); t = np.zeros(n); t[::2] = 1; r = t, np.ones((n, 2)), np.full(n, x[0]), np.empty(n).size
    r = x[i : i + 3], a[j - 2 : j, [0, 1]]; x[j : j + 2] = 0
    r = COLUMNS[i:j], x[COLUMNS[i:]], COLUMNS[x > i]
    t = np.ones(6); t[i:] += x[i:]; r = t
    t = np.ones(6); v = t[i:]; t[-1] = x[0]; r = v * 1; v *= 2; r = r, t
    t = np.ones((6, 2)); v = t.T[:, i:]; w = v[1]; w += x[i:]; r = v, t
    t = np.ones(6); v = t[i:]; u = v * 2; t[-1] = 5; r = v, u
    t = np.ones(6); t[x > i] += x[x > i]; t[:j] = 3; r = t
"""


def lines(text):
    return [line.strip() for line in text.splitlines() if line.strip()]


SOURCES, ADAPTED = lines(SLICES + MASKS), lines(BUILT_INS)
