"""Squares of abs, norms, hypot and sqrt have exact derivatives where those are 0."""

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe.compiler import ir
from tests.transforms.comparing import assert_close, both_ways, forward, normal, second_derivatives

DATA = np.array([1 + 1j, 2.0, -0.5j])
WEIGHTS = np.array([1.0, 2.0, 3.0])

# Each root of x, with the polynomial that is its square. All are 0 at x = 0, in some element or in all.
ROOTS = {
    "abs": (lambda x: abs(x), lambda x: x * x),
    "complex": (lambda x: np.abs((x + 2) * DATA - 2 * DATA), lambda x: x * x * abs(DATA) ** 2),
    "partly_zero": (lambda x: abs(x + WEIGHTS - 2), lambda x: (x + WEIGHTS - 2) ** 2),
    "norm": (lambda x: np.linalg.norm(x * WEIGHTS), lambda x: 14 * x * x),
    "complex_norm": (lambda x: np.linalg.norm(x * DATA), lambda x: 6.25 * x * x),
    "frobenius": (lambda x: np.linalg.norm(x * np.eye(3)), lambda x: 3 * x * x),
    "rows": (lambda x: np.linalg.norm(x * np.ones((3, 2)), axis=1), lambda x: 2 * x * x * np.ones(3)),
    "hypot": (lambda x: np.hypot(x, 2 * x), lambda x: 5 * x * x),
    "nested_hypot": (lambda x: np.hypot(np.hypot(x, 2 * x), x), lambda x: 6 * x * x),
    "sqrt": (lambda x: np.sqrt(3 * x * x), lambda x: 3 * x * x),
    "half_power": (lambda x: (x + x * x) ** 0.5, lambda x: x + x * x),
    "std": (lambda x: np.std(x * WEIGHTS), lambda x: x * x * 2 / 3),
}


def twice(r):
    return r * r


def filled(r):
    out = xp.zeros((2, *r.shape))
    out[1] = r
    return out


# Ways to write the sum of the squares of r, or a function that is the same up to the second order.
SQUARES = {
    "power": lambda r: r**2,
    "float_power": lambda r: np.power(r, 2.0),
    "array_power": lambda r: r ** np.full(r.shape, 2.0),
    "square": np.square,
    "product": twice,
    "scaled": lambda r: (r / 2) ** 2 * 4,
    "factor_between": lambda r: -0.5 * r * -2 * r,
    "dot": lambda r: np.dot(np.ravel(r), np.ravel(r)),
    "einsum": lambda r: np.einsum("i,i", np.ravel(r), np.ravel(r)),
    "norm": lambda r: np.linalg.norm(np.ravel(r)) ** 2,
    "indexed": lambda r: np.ravel(r)[::-1, None].T ** 2,
    "gathered": lambda r: np.ravel(r)[np.arange(r.size)] ** 2,
    "stacked": lambda r: np.stack([r, 0 * r]) ** 2,
    "selected": lambda r: np.where(r >= 0, r, 1.0) ** 2,
    "stored": lambda r: filled(r) ** 2,
    "minus_zero": lambda r: (r - 0.0) ** 2,
    "amplitude": lambda r: abs(r * np.exp(1j)) ** 2,
    "added_to_zeros": lambda r: xp.zeros((2, *r.shape)).at[1].add(r) ** 2,
    "capped": lambda r: np.minimum(r, 100) ** 2,
    "clipped": lambda r: np.clip(r, -1, 100) ** 2,
    "slope_in_a_scale": lambda r: fd.grad(lambda s: np.sum((s * r) ** 2))(0.5),
    "two_arguments": lambda r: fd.jit(xp.multiply)(r, r),
    "indexed_twice": lambda r: fd.scan(
        lambda c, i: (c + r.ravel()[i] * r.ravel()[i], None), 0.0, np.arange(r.size)
    )[0],
    "in_jit": fd.jit(twice),
    "in_checkpoint": fd.checkpoint(twice),
    "in_vmap": lambda r: fd.vmap(twice)(np.ravel(r)),
    "in_scan": lambda r: fd.scan(lambda c, y: (c + y * y, None), 0.0, np.ravel(r))[0],
}


def check(f, polynomial, run=lambda f: f, at=0.0):
    got = run(lambda x: (f(x), fd.grad(f)(x), forward(f)(x), *second_derivatives(f, x)))(xp.asarray(at))
    low, middle, high = (float(np.sum(polynomial(at + step))) for step in (-1, 0, 1))
    assert_close(got, (middle, *[(high - low) / 2] * 2, *[high - 2 * middle + low] * 4))


@both_ways
@pytest.mark.parametrize("name", ROOTS)
def test_each_root(name, run):
    root, polynomial = ROOTS[name]
    check(lambda x: np.sum(root(x) ** 2), polynomial, run)


@pytest.mark.parametrize("at", [0.0, 0.3])
@pytest.mark.parametrize("spelling", SQUARES)
def test_each_way_to_write_a_square(spelling, at):
    # A compiled spelling costs a dozen compilations for each root.
    is_compiled = spelling in ("in_jit", "two_arguments")
    for name in ["partly_zero"] if is_compiled else ["complex", "partly_zero", "norm", "half_power"]:
        root, polynomial = ROOTS[name]
        check(lambda x, root=root: np.sum(SQUARES[spelling](root(x))), polynomial, at=at)


def test_compiled_ways_to_write_a_square():
    root, polynomial = ROOTS["partly_zero"]

    def f(x):
        return sum(np.sum(square(root(x))) for square in SQUARES.values()) / len(SQUARES)

    check(f, polynomial, fd.jit)
    assert_close(fd.hessian(fd.jit(f))(0.0), 6)
    assert_close(fd.grad(fd.jit(fd.grad(f)))(0.0), 6)


@pytest.mark.parametrize("name", ["complex", "norm", "hypot", "sqrt"])
def test_a_root_that_is_computed_twice(name):
    root, polynomial = ROOTS[name]
    check(lambda x: np.sum(root(x) * root(x)), polynomial)


def carried(root, x):
    """The root made in one step is squared in the next."""
    return fd.scan(lambda c, _: ((root(x), c[0] ** 2), None), (0.0, 0.0), np.ones(2))[0][1]


@both_ways
@pytest.mark.parametrize(
    "square",
    [
        lambda root, x: fd.jit(root)(x) ** 2,
        lambda root, x: fd.jit(root)(x) * fd.jit(root)(x),
        lambda root, x: fd.checkpoint(fd.jit(root))(x) ** 2,
        lambda root, x: fd.vmap(root)(x * np.ones(2))[0] ** 2,
        lambda root, x: fd.cond(x < 1, root, np.sin, x) ** 2,
        lambda root, x: fd.cond(x < 1, twice, np.sin, root(x)),
        lambda root, x: fd.scan(lambda c, _: (c, root(c)), x, np.ones(2))[1][1] ** 2,
        lambda root, x: fd.fori_loop(0, 2, lambda i, c: root(x), 1.0) ** 2,
        lambda root, x: fd.while_loop(lambda r: r > 0.5, lambda r: root(x), 1 + x, max_steps=2) ** 2,
        carried,
    ],
)
def test_across_calls_branches_and_loops(square, run):
    root, polynomial = ROOTS["norm"]
    check(lambda x: square(root, x), polynomial, run)


def test_an_exponent_that_is_traced():
    curvature = fd.jit(fd.hessian(lambda x, p: abs(x) ** p))
    assert_close([curvature(0.0, 2.0), curvature(0.0, 3.0), curvature(-2.0, 2.0)], (2, 0, 2))


@pytest.mark.parametrize(
    "square",
    [
        lambda r: r**1.5 * r**0.5,
        lambda r: 2 * r**1.3 * (2 * r) ** 0.7 / 2**1.7,
        lambda r: (r**1.5) ** (4 / 3),
        lambda r: r * np.sqrt(r) * np.sqrt(r),
    ],
)
def test_fractional_powers_that_make_a_square(square):
    for name in ("partly_zero", "norm"):
        root, polynomial = ROOTS[name]
        check(lambda x, root=root: np.sum(square(root(x))), polynomial)


def test_higher_powers_and_orders():
    def fourth(f):
        return fd.grad(forward(fd.grad(fd.grad(f))))(0.0)

    assert_close(fourth(lambda x: np.hypot(x, x) ** 4), 96)
    assert_close(fourth(lambda x: np.exp(-(abs(x) ** 2))), 12)
    assert_close(fd.hessian(lambda x: np.sqrt(x) ** 4)(0.0), 2)
    assert_close(fd.hessian(lambda x: np.sqrt(abs(x)) ** 4)(0.0), 2)


@both_ways
def test_a_kernel_on_pairwise_distances(run):
    def total(distance, points, scale):
        return np.sum(np.exp(-distance(points[:, None] - points[None], scale)))

    points = normal(3, 2)[[0, 0, 1]]
    got = run(fd.hessian(lambda *a: total(lambda d, s: (np.linalg.norm(d, axis=-1) / s) ** 2, *a), (0, 1)))
    want = fd.hessian(lambda *a: total(lambda d, s: np.sum(d * d, -1) / s**2, *a), (0, 1))
    assert_close(got(points, 1.5), want(points, 1.5))


def test_a_norm_of_magnitudes_of_which_one_is_zero():
    x = np.array([0.0, 3.0, 4.0])
    assert_close(fd.hessian(lambda x: np.linalg.norm(abs(x)))(x), (np.eye(3) - np.outer(x, x) / 25) / 5)


def test_true_kinks_keep_their_convention():
    for f in (lambda x: abs(x[0]) * abs(x[1]), lambda x: abs(x)[0] * abs(x)[1], lambda x: abs(x).sum() ** 2):
        assert not fd.hessian(f)(np.zeros(2)).any()


DIAGONAL = np.diag([2.0, -2.0, 3.0])
# Functions that are the same of x as of abs(x), though no one operation squares a root.
SUMS = {
    "quadratic_form": lambda r: r @ DIAGONAL @ r,
    "whitened": lambda r: np.sum((DIAGONAL[::-1] @ r) ** 2),
    "whitened_norm": lambda r: np.linalg.norm(1j * DIAGONAL @ r) ** 2,
    "whitened_magnitude": lambda r: abs(1j * (DIAGONAL @ r)[0] + (DIAGONAL @ r)[2]) ** 2,
    "hypot": lambda r: np.hypot(r[0] + r[::-1][2], r[2] + r[::-1][0]) ** 2,
    "doubled": lambda r: np.sum((r + 3 * r) ** 2 * r[0] * r[0]) + np.sum((r + r) ** 2),
    "outer": lambda r: np.trace(np.outer(r, r) * WEIGHTS),
    "correlate": lambda r: np.correlate(r, r)[0],
    "prod": lambda r: np.sum(np.prod(np.stack([r * WEIGHTS, r]), 0)),
    "difference_of_squares": lambda r: (r[0] - r[1]) * (r[0] + r[1]),
    "matrix": lambda r: np.sum(np.diag(r) @ np.diag(r)),
    "solve": lambda r: r @ np.linalg.solve(DIAGONAL, r),
    "two_ways_to_index": lambda r: r[1] * r[::-1][1],
}


@pytest.mark.parametrize("name", SUMS)
def test_a_square_within_a_sum_of_products(name):
    for x in (np.zeros(3), np.array([0.0, 0.0, 2.0], np.float32)):
        assert_close(fd.hessian(lambda x: SUMS[name](abs(x)))(x), fd.hessian(SUMS[name])(x))


@pytest.mark.parametrize("name", ["complex", "nested_hypot", "sqrt"])
def test_each_root_within_a_sum_of_products(name):
    root, polynomial = ROOTS[name]

    def f(x):
        r = np.ravel(root(x))
        return r @ np.eye(r.size) @ r

    check(f, polynomial)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_long_quadratic_form(dtype):
    w = np.arange(1, 151).astype(dtype)
    diagonal, full = (
        fd.hessian(lambda x, m: abs(x) @ m @ abs(x))(0 * w, m) for m in (np.diag(w), np.diag(w[:22], 128))
    )
    np.testing.assert_array_equal(diagonal, 2 * np.diag(w))
    assert not full.any()


def test_the_weights_of_a_sum_of_products_have_derivatives():
    def f(x, w):
        r = abs(x * WEIGHTS)
        return r @ np.diag(w * w * np.ones(3)) @ r

    assert_close(fd.grad(fd.hessian(f), 1)(0.0, 5.0), 2 * 14 * 10)
    assert_close(fd.hessian(fd.grad(f, 1))(0.0, 5.0), 2 * 14 * 10)
    assert_close(fd.grad(forward(fd.grad(fd.grad(lambda x: np.exp(f(x, 1.0))))))(0.0), 12 * 14**2)


def test_a_compiled_gradient_of_a_sum_of_products_can_be_differentiated():
    def f(x):
        return SUMS["quadratic_form"](abs(x))

    for slope in (fd.grad, fd.jacfwd):
        assert_close(fd.jacfwd(fd.jit(slope(f)))(np.zeros(3)), 2 * DIAGONAL)


@pytest.mark.parametrize("distance", [lambda d: abs(d[..., 0]), lambda d: np.sqrt(np.sum(d * d, -1))])
def test_distances_are_symmetric(distance):
    def f(x):
        d = distance(x[:, None] - x)
        return np.sum(d * d.T)

    assert_close(fd.hessian(f)(np.array([[1.0], [1.0], [4.0]]))[:, 0, :, 0], 12 * np.eye(3) - 4)


@pytest.mark.parametrize("root", [abs, lambda x: np.sqrt(x * x + 1)])
def test_sums_of_roots_add_nothing_to_a_compiled_gradient(root):
    def steps(f):
        return (
            fd.jit(fd.grad(lambda x, w: f(w @ root(x)))).lower(normal(40), normal(50, 40)).source.count("\n")
        )

    assert steps(lambda y: np.sum(y**2)) <= steps(lambda y: np.sum(y**3))


def test_a_compiled_gradient_takes_no_more_products_until_a_square_root_is_zero():
    slope = fd.jit(fd.grad(lambda x, w: np.sum((w @ np.sqrt(x)) ** 2)))
    x, w = np.arange(200.0) % 2, np.diag(np.arange(200.0))
    assert sum(isinstance(step, ir.Gemm) for step in slope.lower(x, w).program.steps) == 2
    assert_close(slope(x, w), np.arange(200.0) ** 2)


def test_a_recurrence_through_square_roots_is_expanded_only_once():
    def size(steps):
        def f(x):
            for _ in range(steps):
                x = x * x[::-1] + np.sqrt(x + 2)
            return np.sum(x)

        return [each.primitive.name for each in fd.make_tape(fd.grad(f))(WEIGHTS).equations].count("cond")

    assert size(8) == size(2) > 0


SHARES = np.array([0, 0.25, 0])
# Each has square roots at the edge of their domain, with the same function written without those.
EDGES = {
    "twice": (lambda p: np.sqrt(2 * p) @ np.diag(WEIGHTS) @ np.sqrt(2 * p), lambda p: 2 * p @ WEIGHTS),
    "trace": (lambda p: np.trace(np.outer(np.sqrt(p), np.sqrt(p))), np.sum),
    "hellinger": (
        lambda p: np.linalg.norm(p**0.5 - SHARES**0.5),
        lambda p: np.sqrt(p[0] + p[2] + (np.sqrt(p[1]) - 0.5) ** 2),
    ),
    "traced_offset": (lambda p: (p[1] + np.sqrt(p)) @ (p[1] - np.sqrt(p)), lambda p: 3 * p[1] ** 2 - p.sum()),
    "cubes": (
        lambda p: np.sum((1 + np.sqrt(p)) ** 3 * (1 - np.sqrt(p)) ** 3),
        lambda p: np.sum((1 - p) ** 3),
    ),
    "into_a_call": (lambda p: fd.jit(lambda r: (1 + r) @ (1 - r))(np.sqrt(p)), lambda p: np.sum(1 - p)),
    "out_of_a_call": (lambda p: np.sum((fd.jit(xp.sqrt)(p) - (SHARES > 0)) ** 2), lambda p: p[0] + p[2]),
    "four_factors": (
        lambda p: np.sum((1 + np.sqrt(p)) ** 2 * (1 - np.sqrt(p)) ** 2),
        lambda p: np.sum((1 - p) ** 2),
    ),
}


@pytest.mark.parametrize("name", EDGES)
def test_a_square_root_at_the_edge_of_its_domain(name):
    (f, g), p = EDGES[name], np.array([0, 1.0, 0])
    for slope in (fd.grad, fd.jacfwd):
        assert_close(slope(f)(p), slope(g)(p))


def test_slopes_that_are_infinite_or_undefined_at_the_edge_stay_so():
    def distance(p, q):
        return np.sum((np.sqrt(p) - np.sqrt(q)) ** 2)

    for slope in (fd.grad(distance), fd.jacfwd(distance), fd.jit(fd.grad(distance))):
        assert_close(slope(np.array([0, 0, 1.0]), np.array([0, 1, 0.25])), [1, -np.inf, 0.5])
    assert not fd.grad(lambda p: np.sqrt(p).sum() ** 2)(np.zeros(2)).any()


def test_roots_with_different_traced_scales_are_not_one_root():
    slope = fd.grad(lambda x, a, b: np.sqrt(a * x) * np.sqrt(b * x))
    assert fd.jit(slope)(0.0, 1.0, 4.0) == slope(0.0, 1.0, 4.0)


@both_ways
def test_other_ways_to_write_a_magnitude(run):
    check(lambda x: np.sum(np.sqrt((x * DATA) * np.conj(x * DATA)).real ** 2), ROOTS["complex"][1], run)
    check(lambda x: np.linalg.norm(x * WEIGHTS[None], 2) ** 2, ROOTS["norm"][1], run)


@pytest.mark.parametrize("x", [1e-320, 1e-160, 1e-17, 3e-9, 1e-7])
def test_a_square_root_of_a_tiny_number(x):
    assert_close(fd.hessian(lambda x: np.sqrt(x) ** 2 + x * x)(x), 2)
    assert_close(fd.hessian(lambda x: np.sqrt(x @ x) ** 2)(np.full(2, x)), 2 * np.eye(2))


def test_a_subnormal_magnitude():
    z = np.full(2, 1e-320)
    assert_close(fd.hessian(lambda x: abs(x[0] + 1j * x[1]) ** 2)(z), 2 * np.eye(2))
    np.testing.assert_allclose(fd.grad(lambda x: abs(x[0] + 1j * x[1]))(z), 0.5**0.5, rtol=1e-3)


@pytest.mark.parametrize("slope", [fd.grad, fd.jacfwd, fd.jacrev])
def test_a_first_derivative_of_a_root_that_is_computed_twice(slope):
    assert_close(slope(lambda x: np.sqrt(x[0] + 2 * x[1]) * np.sqrt(x[0] + 2 * x[1]))(np.zeros(2)), [1, 2])
    assert not slope(lambda x: np.sqrt(x[0] + 2 * x[1]) * np.sqrt(x[0] + x[1]))(np.zeros(2)).any()


def test_products_of_different_roots_keep_their_convention():
    for f in (lambda r: r @ np.ones((3, 3)) @ r, lambda r: np.sum(r[1:] * r[:-1]), lambda r: r.sum() ** 2):
        assert not fd.hessian(lambda x, f=f: f(abs(x)))(np.zeros(3)).any()
    assert_close(fd.hessian(lambda x: abs(x).sum() ** 2)(np.array([0.0, 1.0])), [[0, 0], [0, 2]])


def test_values_are_those_of_the_function_as_written():
    x = normal(50)
    got = fd.jvp(fd.value_and_grad(lambda x: np.sum(np.sqrt(abs(x)) ** 2)), (x,), (x,))[0][0]
    assert got == xp.sum(xp.sqrt(abs(x)) ** 2)
    assert np.isnan(fd.jit(fd.value_and_grad(lambda x: np.sqrt(x) ** 2))(-1.0)[0])


def test_a_scale_whose_square_overflows():
    assert_close(fd.jit(fd.grad(lambda x: (abs(x) * 1e200) ** 2))(1e-200), 2e200)


def test_an_array_filled_in_a_long_loop():
    def f(x):
        out = xp.zeros(1200)
        for i in range(1200):
            out[i] = np.sqrt(x)
        return np.sum(out**2)

    assert fd.grad(f)(0.0) == 1200


KINKS = {
    "abs": lambda x: (1 + abs(x)) * np.exp(-abs(x)),
    "length": lambda x: np.cos(np.linalg.norm(x * WEIGHTS)),
    "hypot": lambda x: np.hypot(x, x),
    "relu": lambda x: fd.nn.relu(x) ** 2,
    "maximum": lambda x: np.maximum(x, -x) ** 2,
    "max": lambda x: np.max(x * WEIGHTS) ** 2,
    "clip": lambda x: np.clip(x, 0, 1) ** 2,
    "less": lambda x: np.where(x < 0, 0, x * x),
    "sign": lambda x: (x * np.sign(x)) ** 2,
}


@pytest.mark.parametrize("name", KINKS)
@pytest.mark.parametrize(
    "inside", [lambda f: f, lambda f: lambda x: fd.scan(lambda c, _: (f(c), c), x, DATA[:1])[0]]
)
def test_strict_mode_points_at_other_kinks(name, inside):
    f = inside(KINKS[name])
    for outer in (forward, fd.grad):
        for inner in (forward, fd.grad):
            with fd.debug_nans(strict=True):
                with pytest.raises(FloatingPointError, match=rf'(?s)^{name}: .* kink.*"{name}": lambda'):
                    outer(inner(f))(0.0)
                assert np.isfinite(inner(f)(0.0) + outer(inner(f))(0.5))


TIES = {
    "sort": lambda x: np.sort(x)[0],
    "median": np.median,
    "topk": lambda x: xp.topk(x, 1).values[0],
    "cummax": lambda x: xp.cummax(x).values[2],
    "max_pool": lambda x: fd.nn.max_pool1d(x[None, None], 2, 1, padding=1).sum(),
    "at_max": lambda x: x[:1].at[np.zeros(2, int)].max(x[1:])[0],
    "angle": lambda x: np.cos(np.arctan2(x[0], x[1])) * np.hypot(x[0], x[1]),
    "interp": lambda x: np.interp(x[0], [-1, 0, 1], [1, 0, 1]),
}


@pytest.mark.parametrize("name", TIES)
def test_strict_mode_points_at_ties_and_knots(name):
    def f(x):
        return TIES[name](x) ** 2

    with fd.debug_nans(strict=True):
        for g in (f, fd.checkpoint(f)):
            with pytest.raises(FloatingPointError, match=r"(?s)kink.*test_squares"):
                fd.hessian(g)(np.zeros(3))
        assert np.isfinite(fd.grad(f)(np.zeros(3)) + fd.hessian(f)(np.array([0.5, -1, 2]))).all()


@pytest.mark.parametrize("spelling", ["power", "product", "scaled", "dot", "indexed", "in_scan"])
@pytest.mark.parametrize("name", ["abs", "complex", "norm"])
def test_strict_mode_accepts_squares(name, spelling):
    root, polynomial = ROOTS[name]
    with fd.debug_nans(strict=True):
        check(lambda x: np.sum(SQUARES[spelling](root(x))), polynomial)


def test_strict_mode_takes_convolutions():
    with fd.debug_nans(strict=True):
        assert_close(fd.grad(lambda x: np.convolve(x, x).sum())(WEIGHTS), [12, 12, 12])


@pytest.mark.parametrize(
    "name", ["softplus", "sigmoid", "silu", "gelu", "log_sigmoid", "softmax", "log_softmax"]
)
def test_strict_mode_finds_no_kink_in_smooth_functions(name):
    curvature = fd.hessian(lambda x: getattr(fd.nn, name)(x)[0])
    want = curvature(np.zeros(2))
    with fd.debug_nans(strict=True):
        assert_close(curvature(np.zeros(2)), want)


def test_dividing_by_a_norm_makes_no_root_for_a_loop_to_carry():
    def f(a):
        unit = fd.scan(lambda v, _: (a @ v / np.linalg.norm(a @ v), None), WEIGHTS, None, length=5)[0]
        return np.sum(unit**4)

    tape = fd.make_tape(fd.grad(f))(np.eye(3))
    assert [each.primitive.name for each in tape.equations].count("scan") == 2
