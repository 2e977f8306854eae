"""Smooth functions of a root that is 0 have exact second derivatives, though no square is recognised."""

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from tests.transforms.comparing import assert_close, both_ways, normal

DIAGONAL = np.diag([2.0, -2.0, 3.0])
X = np.array([0.0, 0.0, 0.5])
MODES = {
    "forward_over_reverse": fd.hessian,
    "reverse_over_reverse": lambda f: fd.jacrev(fd.grad(f)),
    "forward_over_forward": lambda f: fd.jacfwd(fd.jacfwd(f)),
    "reverse_over_forward": lambda f: fd.jacrev(fd.jacfwd(f)),
}


@fd.custom_jvp
def square_forward(r):
    return r * r


@fd.custom_vjp
def square_backward(r):
    return r * r


square_forward.defjvp(lambda primals, tangents: (square_forward(*primals), 2 * primals[0] * tangents[0]))
square_backward.defvjp(lambda r: (square_backward(r), r), lambda r, g: (2 * r * g,))


def scaled_often(r):
    for _ in range(40):
        r = r * 1.01
    return xp.sum(r**2)


def read_in_a_loop(r):
    table = xp.concat([r] * 30)
    return fd.fori_loop(0, 90, lambda i, total: total + table[i] ** 2, 0.0)


def written_in_a_loop(r):
    return xp.sum(fd.fori_loop(0, 90, lambda i, table: table.at[i].set(r[i % 3]), xp.zeros(90)) ** 2)


# Each is an even function of each element, so it is the same of x as of abs(x).
EVEN = {
    "difference_of_squares": lambda r: xp.sum((1 + r) * (1 - r)),
    "expanded": lambda r: xp.sum((1 + r) ** 2 - 2 * r),
    "prod": lambda r: xp.sum(xp.prod(xp.stack([r, 2 + r * r, r]), 0)),
    "det": lambda r: xp.linalg.det(xp.eye(2) + r[0] * np.array([[0, 1], [3, 0]])),
    "target_of_zero": lambda r: xp.sum((r - np.array([0, 0, 1.0])) ** 2),
    "cosine": lambda r: xp.sum(xp.cos(r)),
    "custom_jvp": lambda r: xp.sum(square_forward(r)),
    "custom_vjp": lambda r: xp.sum(square_backward(r)),
    "scaled_often": scaled_often,
    "read_in_a_loop": read_in_a_loop,
    "written_in_a_loop": written_in_a_loop,
    "across_jit": lambda r: fd.jit(xp.matmul)(DIAGONAL @ r, r),
    "across_checkpoint": lambda r: fd.checkpoint(lambda r: DIAGONAL @ r)(r) @ r,
    "across_a_branch": lambda r: fd.cond(r[2] > 0, lambda r: r @ DIAGONAL @ r, xp.sum, r),
    "across_a_scan": lambda r: fd.scan(lambda c, row: (c, row @ r), 0.0, DIAGONAL)[1] @ r,
}


def together(r):
    names = "difference_of_squares prod custom_jvp custom_vjp read_in_a_loop across_jit across_a_branch"
    return sum(EVEN[name](r) for name in names.split())


@pytest.mark.parametrize("name", EVEN)
def test_each_form(name):
    want = fd.hessian(EVEN[name])(X)
    for mode in (MODES["forward_over_reverse"], MODES["reverse_over_forward"]):
        assert_close(mode(lambda x: EVEN[name](abs(x)))(X), want)


@pytest.mark.parametrize("mode", MODES)
def test_compiled(mode):
    curvature = fd.jit(MODES[mode](lambda x: together(abs(x))))
    for x in (X, X + 1):
        assert_close(curvature(x), fd.hessian(together)(x))


def test_a_compiled_function_and_a_compiled_gradient():
    def f(x):
        return EVEN["across_a_scan"](abs(x))

    for slope in (fd.grad(fd.jit(f)), fd.jit(fd.grad(f)), fd.jit(fd.jacfwd(f))):
        assert_close(fd.jacfwd(slope)(X), 2 * DIAGONAL)


def test_many_calls_of_compiled_code_agree():
    product = fd.jit(lambda x, v: fd.hvp(lambda x: xp.sum(xp.cos(abs(x))), (x,), (v,))[0])
    for k in range(20):
        assert_close(product(X, normal(3, seed=k)), -np.cos(X) * normal(3, seed=k))


# Each root of x, with the Hessian of its square at 0.
ROOTS = {
    "complex": (lambda x: abs(x[0] + 2j * x[1]), [2, 8]),
    "norm": (lambda x: xp.linalg.norm(x * np.array([1, 3])), [2, 18]),
    "complex_norm": (lambda x: xp.linalg.norm(x * np.array([1j, 3])), [2, 18]),
    "hypot": (lambda x: xp.hypot(x[0], 2 * x[1]), [2, 8]),
    "sqrt": (lambda x: xp.sqrt(xp.sum(x * x)), [2, 2]),
    "half_power": (lambda x: (1 - xp.cos(x[0]) + x[1] ** 2) ** 0.5, [1, 2]),
    "nested": (lambda x: xp.linalg.norm(DIAGONAL[:2, :2] @ abs(x)), [8, 8]),
    "sqrt_of_abs": (lambda x: xp.sqrt(abs(x @ x)), [2, 2]),
    "in_a_loop": (lambda x: fd.while_loop(lambda r: r > 0.5, lambda r: xp.hypot(*x), 1.0), [2, 2]),
}


@pytest.mark.parametrize("name", ROOTS)
def test_each_root_in_a_matern_kernel(name):
    root, diagonal = ROOTS[name]
    for mode in (MODES["reverse_over_reverse"], MODES["forward_over_forward"]):
        assert_close(mode(lambda x: (1 + root(x)) * xp.exp(-root(x)))(np.zeros(2)), -np.diag(diagonal) / 2)


@pytest.mark.parametrize(
    "f",
    [
        lambda z: abs(z * xp.conj(z)),
        lambda z: abs(z**2),
        lambda z: abs(xp.vdot(z, z)),
        lambda z: abs(2 * z) * abs(z / 2),
    ],
)
def test_other_ways_to_write_a_squared_magnitude(f):
    assert_close(fd.hessian(lambda x: f(x[0] + 2j * x[1]))(np.zeros(2)), np.diag([2.0, 8.0]))


def test_scales_that_are_traced():
    assert_close(fd.jit(fd.hessian(lambda x, a, b: abs(a * x) * abs(b * x)))(0.0, 2.0, -3.0), 12)


def test_many_roots():
    def f(x):
        return xp.cumsum(xp.stack([abs(x), 0 * x]), axis=0)[1] @ abs(x)

    v = normal(20_000)
    assert_close(fd.jvp(fd.jit(fd.grad(f)), (0 * v,), (v,))[1], 2 * v)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_narrow_floats(dtype):
    got = fd.hessian(lambda x: EVEN["expanded"](abs(x)))(X.astype(dtype))
    np.testing.assert_array_equal(got, 2 * np.eye(3, dtype=dtype), strict=True)


def test_a_mixed_derivative_in_a_closure():
    def slope(y):
        return fd.grad(lambda x: xp.cos(abs(x - 3 * y)))(3.0)

    assert_close([fd.grad(slope)(1.0), fd.jacfwd(slope)(1.0)], (3, 3))


@both_ways
def test_batches(run):
    def f(x, scale):
        return xp.cos(scale * abs(x)) + (scale > 2) * xp.exp(-abs(x))

    def slopes(x):
        return xp.sum(fd.vmap(fd.grad(f), (None, 0))(x, scales))

    # The last example has a true kink.
    scales = np.array([1.0, 2.0, 3.0])
    got = run(
        lambda x: (fd.vmap(fd.hessian(f))(x * scales, scales), fd.grad(slopes)(x), fd.jacfwd(slopes)(x))
    )
    assert_close(got(0.0), ([-1, -4, 0], -5, -5))


@both_ways
def test_a_gradient_inside_a_loop(run):
    def end(magnitude, x):
        force = fd.grad(lambda x: xp.cos(magnitude(x)))
        return fd.scan(lambda x, _: (x + force(x) / 2, None), x, None, length=3)[0]

    assert_close(run(fd.grad(lambda x: end(abs, x)))(0.0), 0.125)


def test_the_product_can_be_transposed():
    product = fd.linearize(fd.grad(lambda x: EVEN["cosine"](abs(x))), X)[1]
    assert_close(fd.jacrev(product)(X), -np.diag(np.cos(X)))


@pytest.mark.parametrize(
    ("f", "diagonal"),
    [
        (lambda x: xp.sum(abs(x)) + x @ x, 2),
        (lambda x: xp.sum((abs(x) - 1) ** 2), 0),
        (lambda x: xp.sum(xp.exp(-abs(x))), 0),
        (lambda x: xp.sum((x + abs(x)) ** 2), 2),
        (lambda x: xp.cos(xp.sum(abs(x))), 0),
        (lambda x: xp.sin(abs(x[0]) * abs(x[1])), 0),
        (lambda x: xp.cos(xp.max(abs(x))), 0),
    ],
)
def test_true_kinks_keep_their_convention(f, diagonal):
    for mode in MODES.values():
        assert_close(mode(f)(np.zeros(2)), diagonal * np.eye(2))


norm = xp.linalg.norm
# Each is the length of x.
GUARDED = {
    "radicand": lambda x: xp.sqrt(xp.maximum(x @ x, 0)),
    "rectified_radicand": lambda x: (fd.nn.relu(4 * x @ x) / 4) ** 0.5,
    "maximum": lambda x: xp.maximum(norm(x), 0),
    "minimum": lambda x: -xp.minimum(0, -norm(x)),
    "relu": lambda x: fd.jit(fd.nn.relu)(norm(x)),
    "clip": lambda x: norm(x) + xp.clip(-norm(x), 0, 1),
    "where": lambda x: xp.where(norm(x) > 0, norm(x), 0),
    "where_equal": fd.jit(lambda x: xp.where(abs(x) == 0, 0, abs(x))),
    "where_on_the_radicand": lambda x: xp.where(x @ x > 0, xp.sqrt(x @ x), 0),
    "where_in_the_radicand": lambda x: xp.sqrt(xp.where(x @ x > 0, x @ x, 0)),
    "where_that_does_more": lambda x: xp.where(norm(x) > 0, xp.sin(norm(x)), 0),
    "double_where": lambda x: xp.where(x @ x > 0, xp.sqrt(xp.where(x @ x > 0, x @ x, 1)), 0),
    "stand_in_alone": lambda x: (x @ x != 0) * xp.sqrt(x @ x + (x @ x == 0)),
    "stand_in_for_the_vector": lambda x: xp.where(norm(x) <= 0, 0, norm(xp.where(norm(x) <= 0, 1, x))),
    "compiled_double_where": fd.jit(lambda x: xp.where(x != 0, xp.sqrt(xp.where(x != 0, x * x, 1)), 0)),
    "signed": lambda x: xp.sign(x) * abs(x),
    "copied_sign": lambda x: xp.sin(xp.copysign(abs(x), x)),
    "masked": lambda x: (abs(x) > 0) * abs(x),
    "max": lambda x: xp.max(xp.stack([norm(x), 0 * x[0]])),
    "abs_as_a_maximum": lambda x: xp.maximum(x, -x),
    "abs_by_its_sign": lambda x: xp.sin(xp.sign(2 * x) * x),
    "branch": fd.jit(lambda x: fd.cond(x @ x > 0, lambda: xp.sqrt(x @ x), lambda: 0.0)),
    "dead_zone": lambda x: xp.maximum(abs(x) - 0.0, 0),
}


@pytest.mark.parametrize("name", GUARDED)
def test_a_guard_at_a_tie_is_decided_along_the_ray(name):
    for mode in (MODES["forward_over_reverse"], MODES["reverse_over_forward"]):
        assert_close(mode(lambda x: xp.sum(GUARDED[name](x) ** 2))(np.zeros(2)), 2 * np.eye(2))


@both_ways
def test_distances_from_a_gram_matrix(run):
    def gram(a):
        squares = xp.sum(a * a, axis=1)
        return xp.sum(xp.sqrt(xp.maximum(squares[:, None] + squares - 2 * a @ a.T, 0)) ** 2)

    points = np.array([[3.0, 0.75], [3.0, 0.75], [-1.0, 5.0]])
    assert_close(run(fd.hessian(gram))(points).reshape(6, 6), np.kron(12 * np.eye(3) - 4, np.eye(2)))


def test_compiled_guards():
    def f(x):
        return sum(xp.sum(GUARDED[name](x) ** 2) for name in ("double_where", "stand_in_alone", "signed"))

    assert_close(fd.jit(fd.hessian(f))(np.zeros(2)), 6 * np.eye(2))


def test_guards_in_adapted_code():
    def f(x):
        s = x * x
        mask = (s == 0).astype(float)
        r = np.where(x @ x > 0, np.sqrt(np.where(x @ x > 0, x @ x, 1)), 0)
        counts = {0: 0, 2: 1}[np.count_nonzero(s <= 0)] + {True: 1}[x[0] >= 0] + len(x[s == 0])
        return counts * np.sum((np.sqrt(s + mask) * (1 - mask)) ** 2 + (np.sign(x) * x) ** 2 + r**2)

    assert_close(fd.hessian(fd.adapt(f))(np.zeros(2)), 32 * np.eye(2))


def test_a_branch_that_was_made_safe_is_not_taken():
    def f(x):
        r = norm(x)
        safe = r + (r == 0)
        return xp.where(r > 0, x @ x * xp.sin(safe) / safe, x @ x) + xp.cos(r)

    assert_close(fd.hessian(f)(np.zeros(2)), np.eye(2))


def test_a_mask_that_was_written_to_is_not_its_comparison():
    def f(x):
        mask = abs(x) > 0
        mask[0] = True
        return xp.sum(xp.where(mask, abs(x), 0) ** 2)

    assert_close(fd.hessian(f)(np.zeros(2))[0, 0], 2)


def test_a_tie_away_from_the_roots_keeps_its_share():
    got = fd.hessian(lambda x: xp.cos(abs(x[0])) + xp.maximum(x[1], 0) ** 2)(np.zeros(2))
    assert_close(got, np.diag([-1, 0.5]))


@pytest.mark.parametrize(
    "length",
    [
        lambda x: xp.where(norm(x) > 0, xp.sin(norm(x)), 0),
        lambda x: xp.where(norm(x) == 0, 0, xp.sin(norm(x))),
        lambda x: xp.where(x @ x > 0, xp.sqrt(xp.where(x @ x > 0, x @ x, 1)), 0),
        lambda x: xp.sign(x) * abs(x),
        lambda x: xp.maximum(abs(x[0]), abs(x[1])),
    ],
)
def test_strict_mode_points_at_guards_that_tie(length):
    with fd.debug_nans(strict=True), pytest.raises(FloatingPointError, match="kink"):
        fd.hessian(lambda x: xp.sum(length(x) ** 2))(np.zeros(2))


def test_a_penalty_at_its_kink_leaves_the_rest_exact():
    a, fit = np.array([[1.0, 2.0], [3.0, -1.0], [0.5, 4.0]]), np.array([0.0, 2.0])

    def loss(x):
        return 2 - 2 * xp.cos(norm(a @ x - a @ fit)) + 0.1 * xp.sum(abs(x))

    for curvature in (fd.hessian(fd.jit(loss)), fd.jacrev(fd.grad(loss)), fd.jit(fd.hessian(loss))):
        assert_close(curvature(fit), 2 * a.T @ a)


@pytest.mark.parametrize(
    "penalty",
    [
        lambda x: fd.cond(x[0] < 1, lambda x: xp.sum(abs(x)), xp.sum, x),
        lambda x: fd.scan(lambda total, y: (total / 2 + abs(y), None), 0.0, x)[0],
        lambda x: xp.sum(xp.where(x > 0, x, -2 * x) + fd.nn.relu(x)),
    ],
)
def test_other_linear_kinks_in_the_same_variables(penalty):
    for mode in (MODES["forward_over_reverse"], MODES["reverse_over_forward"]):
        assert_close(mode(lambda x: xp.cos(norm(x)) + penalty(x))(np.zeros(2)), -np.eye(2))


def test_a_root_that_a_later_step_bends_is_not_held():
    def f(x):
        return fd.scan(lambda c, _: ((abs(x), xp.cos(c[0])), None), (x, x), None, length=2)[0][1] + abs(x)

    assert_close(fd.hessian(f)(0.0), -1)


@pytest.mark.parametrize("mode", MODES)
def test_a_kink_in_one_variable_leaves_the_others_exact(mode):
    def f(x):
        return xp.sum(xp.where(np.array([True, False, True]), xp.cos(abs(x)), xp.exp(-abs(x))))

    assert_close(MODES[mode](f)(np.zeros(3)), np.diag([-1, 0, -1]))


def test_an_infinite_slope_in_one_variable_leaves_the_others_exact():
    got = fd.hessian(lambda x: xp.cos(abs(x[0])) + xp.sqrt(x[1]) + xp.sqrt(x[2]) ** 4)(np.zeros(3))
    assert_close(got, np.diag([-1, -np.inf, 2]))


def test_variables_of_very_different_scales():
    got = fd.hessian(lambda x: xp.cos(abs(x[0])) + 1e7 * x[1] ** 2)(np.zeros(2, np.float32))
    np.testing.assert_allclose(got, np.diag([-1, 2e7]), rtol=1e-6)


def test_a_softplus_written_to_be_stable():
    assert_close(fd.hessian(lambda x: xp.maximum(x, 0) + xp.log1p(xp.exp(-abs(x))))(0.0), 0.25)


def test_a_tie_that_ends_a_loop_or_passes_a_check_is_not_decided():
    def f(x):
        r = fd.while_loop(lambda r: r > 0, lambda r: r - r * r, abs(x))
        return xp.cos(r) * xp.ones(1)[xp.astype(abs(x) > 0, int)]

    assert_close(fd.hessian(f)(0.0), -1)


def test_a_function_that_jumps_keeps_its_usual_slopes():
    assert fd.hessian(lambda x: xp.where(abs(x) > 0, xp.cos(abs(x)), 0))(0.0) == 0


@both_ways
def test_a_collective_warns(run):
    def f(x):
        return fd.distributed.all_reduce(xp.cos(abs(x)))

    curvature = run(fd.hessian(f))
    assert_close(curvature(1.0), -np.cos(1))
    with pytest.warns(RuntimeWarning, match=r"(?s)collective.*r\*\*2.*all_reduce"):
        curvature(0.0)


def test_a_linear_root_may_cancel_the_kink_of_another():
    for mode in (MODES["forward_over_reverse"], MODES["reverse_over_reverse"]):
        assert_close(mode(lambda x: xp.exp(-norm(x)) + norm(x))(np.zeros(2)), np.eye(2))


def test_the_advice_for_a_third_derivative_works():
    def cosine(x):
        r = abs(x)
        return xp.where(r < 1e-3, 1 - r**2 / 2 + r**4 / 24, xp.cos(xp.where(r < 1e-3, 1, r)))

    with pytest.raises(fd.errors.UnsupportedError, match=r"^third derivative: .*even powers"):
        fd.grad(fd.hessian(lambda x: xp.cos(abs(x))))(0.0)
    assert_close(fd.grad(fd.hessian(lambda x: x * cosine(x)))(0.0), -3)


def test_a_third_derivative_names_the_line():
    def f(x):
        return x * xp.cos(abs(x)) + xp.cos(abs(x))

    for g in (f, lambda x: x * xp.cos(abs(x))):
        with pytest.raises(fd.errors.UnsupportedError, match=r"(?s)second order only.*xp.cos\(abs\(x\)\)"):
            fd.grad(fd.hessian(g))(0.0)
    assert_close(fd.grad(fd.hessian(f))(1.0), 2 * np.sin(1) - 3 * np.cos(1))


@pytest.mark.parametrize("length", [xp.linalg.norm, lambda d: xp.sqrt(d @ d)])
def test_the_hessian_of_a_kernel_has_derivatives_in_its_parameters(length):
    def curvature(scale, x):
        def kernel(x):
            r = length(x / scale)
            return scale * (1 + r) * xp.exp(-r)

        return fd.hessian(kernel)(x)[0, 0]

    x = np.zeros(2)
    assert_close([mode(curvature)(2.0, x) for mode in (fd.grad, fd.jacfwd, fd.hessian)], (0.25, 0.25, -0.25))
    with pytest.raises(fd.errors.UnsupportedError, match="second order only"):
        fd.grad(curvature, 1)(2.0, x)


def test_a_rule_without_forward_mode_warns():
    clipped = fd.custom_vjp(lambda x: x)
    clipped.defvjp(lambda x: (x, None), lambda _, g: (xp.clip(g, -9, 9),))
    with pytest.warns(RuntimeWarning, match=r"(?s)could not be checked.*abs\(clipped"):
        fd.grad(fd.grad(lambda x: xp.cos(abs(clipped(x)))))(0.0)


def test_effects_happen_once():
    calls = []

    def noted(x):
        calls.append(x)
        return x

    def f(x):
        weight = fd.pure_callback(noted, x, fd.stop_gradient(x) + 2)
        return weight * xp.cos(abs(x))

    with fd.debug_nans():
        assert_close(fd.hessian(f)(0.0), -2)
    assert len(calls) == 1


def test_compiled_code_has_no_trace_of_it_where_it_cannot_matter():
    def source(transform, f):
        return str(fd.jit(transform(f)).lower(normal(4, 2)).program)

    def springs(x):
        return xp.sum((xp.linalg.norm(x[1:] - x[:-1], axis=1) - 1) ** 2)

    assert "pure_callback" in source(fd.hessian, springs)
    assert "pure_callback" not in source(fd.grad, springs)
    for f in (lambda x: xp.sum(abs(x)) + xp.sum((abs(x) / 2) ** 2), lambda x: 1 / xp.linalg.norm(x) ** 3):
        assert "pure_callback" not in source(fd.hessian, f)


def test_branches_and_calls_that_return_nothing():
    def check(x):
        fd.debug.callback(lambda _: None, abs(x))

    def f(x):
        fd.jit(check)(x)
        fd.cond(x > 1, check, lambda _: None, x)
        return fd.fori_loop(0, 2, lambda _, y: fd.cond(y > 9, check, lambda _: None, y) or y, xp.cos(abs(x)))

    for hessian in (fd.hessian(f), fd.jit(fd.hessian(f))):
        np.testing.assert_allclose(hessian(0.0), -1, rtol=1e-12)
