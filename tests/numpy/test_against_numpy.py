"""Each case is an expression, which is run with `np` as NumPy and as fandhe.numpy."""

import zlib

import numpy as np
import pytest

import fandhe.numpy as xp
from tests.numpy.checks import assert_batches, assert_compiles, assert_differentiates, assert_same

# The names that stand for random operands. Those from `z` on are complex.
SHAPES = {"s": (), "u": (3,), "v": (5,), "w": (5,), "A": (3, 3), "B": (3, 5), "C": (5, 3), "T": (2, 3, 3)}
SHAPES |= {"z": (3,), "Z": (3, 3)}
METHODS = [
    "linear",
    "lower",
    "higher",
    "nearest",
    "midpoint",
    "inverted_cdf",
    "averaged_inverted_cdf",
    "closest_observation",
    "interpolated_inverted_cdf",
    "hazen",
    "weibull",
    "median_unbiased",
    "normal_unbiased",
]

TRANSFORMED = {
    "shapes": """
        np.atleast_1d(s), np.atleast_2d(s, u, T), np.append(A, u), np.append(B, A, axis=1)
        np.hstack([u, s, v]), np.hstack([A, B]), np.vstack([u, A]), np.column_stack([u, B])
        np.split(B, 3), np.split(v, [1, -1, 9]), np.array_split(B, 3, axis=1)
        [np.rot90(T, k, (2, 0)) for k in range(-1, 3)]
        np.diag(u), np.diag(u, -2), np.diag(B, 1), np.diagonal(T, -1, 2, 0), np.trace(T, 1, -2, -1)
        np.pad(A, ((1, 2), (0, 1)), constant_values=((s, 1), (2, 3))), np.pad(u, 2), np.pad(T, {-1: (1, 0)})
        np.pad(u, (7, 8), "reflect"), np.pad(u, (7, 1), "wrap"), np.pad(u, (2, 7), "symmetric")
        np.pad(A, (1, 2), "edge"), np.pad(A, [[1], [2]], "reflect")
        np.pad(A, 1, "reflect", reflect_type="odd")
    """,
    "products": """
        np.dot(u, u), np.dot(s, A), np.dot(T, u), np.dot(u, T), np.dot(T, B), np.dot(A, T)
        np.inner(T, C), np.inner(z, u), np.vdot(Z, A), np.outer(A, u)
        np.kron(u, A), np.kron(s, u), np.cross(u, C), np.cross(B, C, axisa=0, axisc=0)
        np.cross(A, A.T, axis=0)
        np.einsum("ij,jk,kl,l", A, B, C, u), np.einsum("bii->b", T), np.einsum("...ii,i->...i", T, u)
        np.einsum("bij,bkj->kbi", T, T), np.einsum("i,j", z, v), np.einsum("ij,ij->i", A, Z)
        np.einsum("ij,jk", A[:, :1], B), np.einsum(T, [..., 0, 1], u, [0], [1, ...]), np.einsum(",Ba", s, B)
    """,
    "curves": """
        np.cbrt(v), np.exp2(v), np.sinc(v), np.sinc(z), np.nan_to_num(v + [np.nan, np.inf, 0, 0, 0], posinf=2)
        np.isclose(u, A, rtol=0.5, atol=0.2), np.allclose(v, w), np.polyval(u, A), np.polyval(A, u)
        np.interp(A, np.sort(v), w), np.interp(v, np.sort(u), z, left=s, right=7)
        np.interp(u, v, w, period=1.5)
        np.trapezoid(B, v), np.trapezoid(B, dx=s, axis=0), np.trapezoid(T, T * T, axis=1)
        np.convolve(u, v), np.convolve(v, w[:4], "same"), np.convolve(z, v, "valid")
    """,
    "statistics": """
        np.average(B), np.average(B, 1, v * v, True), np.average(T, (1, 0), T[:, 0].T ** 2, keepdims=True)
        np.nansum(A + [0, np.nan, 0], 1), np.nanmean(A + [0, np.nan, 0], -1, keepdims=True)
        np.cov(B), np.cov(v, w, bias=True), np.cov(v), np.cov(Z, ddof=2)
        np.cov(C, rowvar=False, fweights=[1, 2, 3, 0, 1], aweights=v * v)
        np.median(v), np.median(T, (0, 2), keepdims=True), np.quantile(T, [0, 0.3, 1], axis=1)
        np.quantile(v, 1 / (2 + s * s)), np.quantile(B, [[0.6]], keepdims=True, method="hazen")
        np.bincount([0, 3, 3, 1, 0], v, 6), np.digitize(A, np.sort(v))
        np.digitize(A, -np.sort(v), right=True)
        np.histogram(B, 3), np.histogram(v, [-1, 0, 0.5, 2], weights=w)
        np.histogram(v, 2, (-3, 4), True, w * w)
    """,
}
VALUES_ONLY = f"""
    [np.quantile(v[:n], np.linspace(0, 1, 41), method=m) for m in {METHODS} for n in (1, 2, 4, 5)]
    np.quantile([1, 5, 2], 0.4), np.quantile([1, 5, 2], 0.4, method="lower"), np.median([[1, 2], [4, 8]], 0)
    np.quantile(v.astype("f4"), 0.3), np.median(v.astype("f2")), np.median([np.inf, np.inf, 1, np.inf])
    np.median([[1, np.nan, 2], [1, 2, 3]], 1), np.quantile([1, np.nan, 2], [0, 0.1])
    [np.pad(v[:n], (i, 8 - i), "reflect") for n in (1, 2, 4) for i in range(9)]
    [np.pad(v[:n], (i, 8 - i), "wrap") for n in (1, 2, 4) for i in range(9)]
    [np.pad(v[:n], (i, 8 - i), "symmetric") for n in (1, 2, 4) for i in range(9)]
    [np.pad(v[:n], (i, 8 - i), "edge") for n in (1, 2, 4) for i in range(9)]
    [np.pad(v[:n], (9, 7), m, reflect_type="odd") for n in (1, 2, 4) for m in ("reflect", "symmetric")]
    np.nansum(A + [0, np.nan, 0], 1, initial=2, where=A > 0)
    np.nanmean(v + [0, np.nan, 0, 0, 0], where=v < max(v))
    np.pad([1, 2], 1, constant_values=2.7), np.pad([True], 1), np.pad(s, 1), np.pad(np.zeros((0, 2)), 1)
    np.interp([-9, 0, 1, 2, 3, np.nan, np.inf], [0, 1, 1, 3], [0.1, 5, 7, 0.3])
    np.interp([0, 1, 2], [1], [4], -1)
    np.interp(np.arange(9) / 2, np.arange(5), [1, np.inf, np.inf, 2, np.nan])
    np.interp(1, [0, 1, 1], [1, 2, 3])
    np.isclose([np.inf, np.inf, np.nan, 1, 9], [np.inf, -np.inf, np.nan, 1+1e-6, np.inf], equal_nan=True)
    np.isclose(np.asarray([1, 3], "u1"), np.asarray([2, 1], "u1"), atol=1), np.isclose(z, z + 1e-9j)
    np.nan_to_num(np.asarray([np.nan, np.inf, -np.inf], "f4"))
    np.nan_to_num([complex(np.inf, np.nan)], nan=1)
    np.nan_to_num([1, 2]), np.cbrt([-8, 27]), np.exp2([-1074, 10]), np.sinc([0, 0.5]), np.sinc(v.astype("f4"))
    np.convolve([1, 2, 3], [4, 5]), np.convolve([1, np.inf, 1, 1], [0, 1]), np.convolve(2, [True, False])
    np.convolve(np.cos(np.arange(3000)), np.arange(2900) % 2 / 1e3, "same")
    np.polyval([], u), np.polyval([2], u), np.polyval([1, 2], [3]), np.trapezoid([1, 2]), np.trapezoid(v[:1])
    np.histogram([1, 1]), np.histogram([], 2), np.histogram(B, "auto"), np.histogram(v.astype("f4"), 3)
    np.histogram([0, 1, 2, 3, np.nan, 9], 3, (0, 3)), np.histogram([1, 2, 2], [1, 2, 2], weights=[1, 2, 3])
    np.bincount([1, 1, 4]), np.bincount(np.zeros(0, int), minlength=2), np.bincount([1], weights=[2])
    [np.digitize([0, 1, 2, np.nan], b, right) for b in ([0, 1, 1], [1, 1, 0], []) for right in (False, True)]
    np.unique([[3, 1], [3, 2]], True, True, True), np.unique([[1, 2, 1], [0, 0, 0]], False, True, axis=-1)
    np.unique([np.nan, 1, np.nan]), np.unique([np.nan, np.nan], equal_nan=False), np.unique([])
    np.average([1, 2], returned=True), np.average(v.astype("f4"), weights=w.astype("f4") ** 2)
    np.nanmean([1, 2])
    np.cov(v.astype("f4"), w), np.cov(B, dtype="f4"), np.cov([[1, 2, 4]]), np.nansum([True, True])
    np.diag([], 1), np.diagonal(A, 7), np.diag([True]), np.trace(np.eye(2, dtype="i1")), np.kron(2, 3)
    np.hstack([[1], [2]], dtype=float), np.array_split(u, 5), np.split(v, np.asarray([2])), np.outer([], u)
    np.einsum("i,i", np.asarray([True, True]), np.asarray([True, False])), np.einsum("i->", np.ones(3, "i1"))
    np.einsum("ij,jk", np.ones((2, 0)), np.ones((0, 3)))
    np.einsum("i,i", u.astype("f4"), u.astype("f4"), dtype="f8")
    np.einsum("ij,jk,kl", A, B, C, optimize=["einsum_path", (1, 2), (0, 1)]), np.einsum("iii", T[[0, 1, 0]])
    np.einsum("ij,jk,ki", A, B, C, optimize="optimal"), np.einsum("i,i", u.astype("f2"), np.ones(3, "f2"))
"""


class Case:
    def __init__(self, text):
        self.text = text.strip()
        mentioned = compile(self.text, "case", "eval")
        names = {*mentioned.co_names, *(n for c in mentioned.co_consts for n in getattr(c, "co_names", ()))}
        self.names = [name for name in SHAPES if name in names]

    def draw(self, seed=0):
        rng = np.random.default_rng([zlib.crc32(self.text.encode()), seed])
        parts = [rng.normal(size=(2, *SHAPES[name])) for name in self.names]
        return [
            np.asarray(a + 1j * b if name in "zZ" else a)
            for name, (a, b) in zip(self.names, parts, strict=True)
        ]

    def __call__(self, *args, module=xp):
        return eval(self.text, {"np": module, **dict(zip(self.names, args, strict=True))})


def cases(*texts):
    return [Case(line) for text in texts for line in text.strip().splitlines()]


def each(*texts):
    return pytest.mark.parametrize("case", cases(*texts), ids=lambda case: case.text[:40])


@each(*TRANSFORMED.values(), VALUES_ONLY)
def test_value(case):
    assert_same(case(*map(xp.asarray, case.draw())), case(*case.draw(), module=np))


@each(*TRANSFORMED.values(), "np.unique(B), np.unique(A, axis=1), np.histogram(v, 'sturges')")
def test_derivatives(case):
    assert_differentiates(case, case.draw())


@each(*TRANSFORMED.values())
def test_batched(case):
    assert_batches(case, [case.draw(seed) for seed in range(2)])


@pytest.mark.parametrize("group", TRANSFORMED)
def test_compiled(group):
    listed = cases(TRANSFORMED[group])
    assert_compiles(listed, [case.draw() for case in listed])


def test_random_contractions():
    rng = np.random.default_rng(0)
    for _ in range(150):
        sizes = dict(zip("abcdE", rng.integers(1, 4, 5), strict=True))
        terms = ["".join(rng.choice(list(sizes), rng.integers(4))) for _ in range(rng.integers(1, 5))]
        leading = [[(), (1,), (2,), (3, 1)][rng.integers(4)] for _ in terms]
        operands = [
            rng.integers(-3, 4, lead + tuple(map(sizes.get, term)))
            for lead, term in zip(leading, terms, strict=True)
        ]
        equation = ",".join(f"...{term}" for term in terms)
        if rng.random() < 0.7:
            used = sorted(set("".join(terms)))
            equation += "->" + "".join(rng.permutation(["...", *(c for c in used if rng.random() < 0.5)]))
        assert_same(xp.einsum(equation, *operands), np.einsum(equation, *operands))
