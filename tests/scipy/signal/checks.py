import numpy as np
from numpy.testing import assert_allclose

import fandhe as fd
import fandhe.numpy as xp


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape)


def same(ours, theirs, tolerance=1e-11):
    """Equal in structure, shapes and dtypes, and close in value."""
    for a, b in zip(fd.tree.leaves(ours), fd.tree.leaves(theirs), strict=True):
        a, b = np.asarray(a), np.asarray(b)
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        assert_allclose(a, b, rtol=tolerance, atol=tolerance)


def ways(point):
    return tuple(np.cos(1 + k + np.arange(np.size(x))).reshape(np.shape(x)) for k, x in enumerate(point))


def difference(f, point, step):
    ahead, behind = (
        f(*(x + h * way for x, way in zip(point, ways(point), strict=True))) for h in (step, -step)
    )
    return fd.tree.map(lambda a, b: (a - b) / (2 * step), ahead, behind)


def summary(results):
    """One real number that is not linear in any element of `results`."""
    flat = xp.concat([xp.ravel(x) for x in fd.tree.leaves(results)])
    return xp.sum(xp.sin(xp.real(flat) + xp.imag(flat) / 2 + np.arange(flat.size)))


def check(f, *point, second=False, step=1e-6):
    """Plain SciPy under `fd.adapt`, in both modes, against its own values and their differences."""
    point, adapted = tuple(np.asarray(x)[()] for x in point), fd.adapt(f)
    value, slope = fd.jvp(adapted, point, ways(point))
    same(value, f(*point))
    for ours, theirs in zip(fd.tree.leaves(slope), fd.tree.leaves(difference(f, point, step)), strict=True):
        assert_allclose(ours, theirs, rtol=1e-5, atol=1e-7)
    gradient = fd.grad(lambda *xs: summary(adapted(*xs)), argnums=tuple(range(len(point))))
    total = sum(np.sum(g * way) for g, way in zip(gradient(*point), ways(point), strict=True))
    assert_allclose(total, fd.jvp(summary, (value,), (slope,))[1], rtol=1e-9, atol=1e-10)
    if second:
        same(fd.jvp(gradient, point, ways(point))[1], difference(gradient, point, step), 1e-5)
