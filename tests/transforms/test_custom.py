import functools
import itertools
import math

import numpy as np
import pytest
import scipy.special

import fandhe as fd
import fandhe.numpy as xp
from fandhe.core.errors import ArgumentError, DTypeError, ShapeError, TreeError, UnsupportedError
from tests.transforms.comparing import assert_close, both_ways, forward, normal, second_derivatives


def with_slope(kind, function, slope):
    """`function` of one argument, whose rule says that its derivative is `slope(result)`."""
    f = kind(function)
    if kind is fd.custom_jvp:
        f.defjvps(lambda t, out, x: t * slope(out))
    else:
        f.defvjp(lambda x: (f(x), f(x)), lambda out, g: (g * slope(out),))
    return f


def in_vmap(f):
    return lambda x: fd.vmap(f)(xp.stack([x, 2 * x]))[0]


def in_scan(f):
    return lambda x: fd.scan(lambda c, _: (f(c), None), x, length=1)[0]


def in_cond(f):
    return lambda x: fd.vmap(lambda x: fd.cond(x > 0, f, xp.negative, x))(xp.stack([x, -x]))[0]


def as_it_is(f):
    return f


each_kind = pytest.mark.parametrize("kind", [fd.custom_jvp, fd.custom_vjp])
WRAPPERS = [as_it_is, in_vmap, in_scan, in_cond, fd.checkpoint]


def wrong_on_purpose(kind):
    """The identity, with a rule by which its nth derivative is 3**n times its value."""
    return with_slope(kind, lambda x: x * 1.0, lambda out: 3 * out)


@each_kind
@pytest.mark.parametrize(("outer", "inner"), list(itertools.product(WRAPPERS, repeat=2)))
def test_the_rule_is_kept_through_other_transforms(kind, outer, inner):
    f = outer(inner(wrong_on_purpose(kind)))
    assert_close((f(2.0), fd.grad(f)(2.0), forward(f)(2.0)), (2, 6, 6))
    assert_close(second_derivatives(f, 2.0), (18,) * 4)


@each_kind
def test_the_rule_is_kept_through_jit_and_at_third_order(kind):
    f = in_scan(in_vmap(wrong_on_purpose(kind)))
    assert_close(fd.jit(lambda x: second_derivatives(fd.grad(fd.jit(f)), x))(2.0), (54,) * 4)
    assert_close((fd.grad(fd.jit(f))(2.0), fd.linearize(f, 2.0)[1](1.0)), (6, 6))
    assert_close(fd.linearize(wrong_on_purpose(kind), 2.0)[1](1.0), 6)


@each_kind
def test_python_and_numpy_in_the_function(kind):
    def exp(x):
        return math.exp(x) if x > 0 else 1 / scipy.special.expit(-np.asarray(x)) - 1

    f = with_slope(kind, exp, lambda out: out if out > 0 else 0)
    for x in (0.5, -0.5):
        assert_close((*second_derivatives(f, x), fd.hessian(f)(x), f(x)), (math.exp(x),) * 6)


@each_kind
@pytest.mark.parametrize("wrap", [*WRAPPERS, fd.jit])
def test_closing_over_a_differentiated_value(kind, wrap):
    def f(x):
        def g(y):
            # 5 * a is not the true slope, so that the two parts of the derivative can be told apart.
            a = y * y
            return with_slope(kind, lambda z: a * z, lambda _: 5 * a)(y)

        return wrap(g)(x)

    # The first derivative is 5 a + z a', which is 7 x**2.
    assert_close((fd.grad(f)(2.0), forward(f)(2.0)), (28, 28))
    assert_close(second_derivatives(f, 2.0), (28,) * 4)


@each_kind
def test_closing_over_values_of_inner_and_outer_transforms(kind):
    def f(a, x):
        return with_slope(kind, lambda z: a * z, lambda out: a * out)(x)

    scales = np.array([1.0, 3.0])

    def over_scales(x):
        return xp.sum(fd.vmap(f, (0, None))(scales, x))

    def over_steps(x):
        return fd.scan(lambda total, a: (total + f(a, x), None), 0.0, scales)[0]

    for g in (over_scales, over_steps):
        assert_close((fd.grad(g)(2.0), *second_derivatives(g, 2.0)), (20, *(56,) * 4))
    assert_close(fd.vmap(fd.grad(f, 1), (0, None))(scales, 2.0), [2, 18])
    assert_close(fd.grad(f)(3.0, 2.0), 2)
    assert_close(fd.grad(lambda a: fd.grad(f, 1)(a, 2.0))(3.0), 12)
    assert_close(fd.grad(lambda x: fd.grad(f)(3.0, x))(2.0), 1)


@each_kind
@pytest.mark.parametrize("differentiated", [False, True])
def test_a_closure_made_inside_a_rule(kind, differentiated):
    def square(a):
        scaled = with_slope(kind, lambda z: a * z, lambda _: a)
        return a * fd.grad(scaled)(a) if differentiated else scaled(a)

    f = with_slope(kind, lambda x: x, square)
    # By the rule, y' = y**2.
    assert_close(second_derivatives(fd.grad(in_scan(f)), 2.0), (6 * 16,) * 4)


def test_a_backward_rule_that_outlives_its_closure_says_so():
    def f(x):
        identity = fd.custom_vjp(lambda z: z)
        identity.defvjp(lambda z: (z, None), lambda _, g: (g * x,))
        return identity(x)

    with pytest.raises(UnsupportedError, match=r"closes over a traced value .* residuals"):
        fd.grad(f)(3.0)
    assert_close(fd.jit(fd.grad(f))(3.0), 3)


@both_ways
def test_nondiff_arguments_keywords_and_pytrees(run):
    @functools.partial(fd.custom_jvp, nondiff_argnums=(1,))
    def f(p, op, n=2):
        return {"y": op(p["a"]) * p["b"] * n, "n": n}

    @f.defjvp
    def _(op, primals, tangents):
        (p, n), (dp, _) = primals, tangents
        return f(p, op, n), {"y": 10 * dp["a"] + op(dp["b"]) * n, "n": None}

    @functools.partial(fd.custom_vjp, nondiff_argnames="mode")
    def g(mode, p, x):
        return p["a"] * x, p["b"]

    def backward(mode, residuals, cotangents):
        return {"a": cotangents[0] * len(mode) * residuals["op"](residuals["x"]), "b": None}, None

    g.defvjp(lambda mode, p, x: (g(mode, p, x), {"op": xp.square, "x": x}), backward)

    def everything(p):
        return fd.grad(lambda p: f(p, op=xp.negative)["y"])(p), fd.grad(lambda p: g("abc", p, x=p["b"])[0])(p)

    assert_close(run(everything)({"a": 1.0, "b": 2.0}), (10, -2, 12, 0))


@both_ways
def test_a_rule_that_is_not_linear_runs_for_each_example(run):
    clip = fd.custom_vjp(lambda x, y: x * y)
    clip.defvjp(lambda x, y: (x * y, y), lambda y, g: (xp.clip(g * y, -1, 1), None))
    loss = fd.grad(lambda x, ys: xp.sum(fd.vmap(clip, (None, 0))(x, ys)))
    assert_close(run(loss)(1.0, np.array([0.5, 7.0, 9.0])), 2.5)
    with pytest.raises(UnsupportedError, match=r"custom_vjp: forward mode .* applies clip"):
        run(forward(lambda x: clip(x, 2.0)))(1.0)
    assert_close(run(fd.jacobian(lambda x: clip(x, 3.0) * xp.ones(2)))(1.0), [1, 1])


@pytest.mark.parametrize("wrap", [as_it_is, in_scan, fd.checkpoint])
def test_a_forward_rule_that_is_not_linear_is_refused_in_reverse(wrap):
    def halved_until_small(t):
        return fd.while_loop(lambda t: t > 1, lambda t: t / 2, t, max_steps=3)

    def later_squared(t):
        return fd.fori_loop(0, 3, lambda _, c: (c[1] * c[0], t), (1.0, 1.0))[0]

    for slope in (
        xp.square,
        xp.sign,
        xp.reciprocal,
        lambda t: xp.max(t * xp.ones(2)),
        halved_until_small,
        later_squared,
    ):
        f = fd.custom_jvp(lambda x: x)
        f.defjvps(lambda t, *_, slope=slope: wrap(slope)(t))
        with pytest.raises(UnsupportedError, match="linear in the tangents"):
            fd.grad(f)(1.0)


@both_ways
def test_a_rule_with_loops_and_transforms_in_it(run):
    def cubed(x):
        return fd.fori_loop(0, 2, lambda _, y: y * x, x)

    f = fd.custom_jvp(cubed)

    @f.defjvp
    def _(primals, tangents):
        y, dy = fd.jvp(cubed, primals, tangents)
        return y, dy * xp.sign(y)

    assert_close(run(lambda x: second_derivatives(f, x))(-2.0), (12,) * 4)


@both_ways
def test_implicit_differentiation_of_an_unbounded_loop(run):
    def newton(a):
        return fd.while_loop(lambda x: abs(x * x - a) > 1e-13, lambda x: (x + a / x) / 2, a)

    root = with_slope(fd.custom_vjp, newton, lambda out: 0.5 / out)
    assert_close(
        run(fd.vmap(lambda a: second_derivatives(root, a)))(np.array([4.0, 1.0])), ([-1 / 32, -1 / 4],) * 4
    )


def test_rules_that_make_new_functions_without_end():
    def power(n):
        f = fd.custom_jvp(lambda x: x**n)
        f.defjvps(lambda t, _, x: t * n * power(n - 1)(x))
        return f

    assert_close(second_derivatives(fd.grad(in_scan(power(5))), 2.0), (240,) * 4)


def test_complex_rules_agree_with_the_built_in_one():
    for kind, slope in ((fd.custom_jvp, as_it_is), (fd.custom_vjp, xp.conj)):
        fd.gradcheck(with_slope(kind, xp.exp, slope), (normal(2) * (1 + 0.5j),))


@each_kind
def test_a_rule_is_not_needed_until_a_derivative_is(kind):
    f = kind(xp.sin)
    assert_close(fd.vmap(f)(np.zeros(2)), [0, 0])
    for g in (f, in_scan(f)):
        with pytest.raises(UnsupportedError, match="has no rule yet"):
            fd.grad(g)(1.0)


def test_residuals_are_copied_and_arguments_left_alone():
    @fd.custom_vjp
    def f(x):
        x *= 2
        return x

    weights, x = np.array([1.0, 2.0]), np.ones(2)
    f.defvjp(lambda x: (f(x), weights), lambda w, g: (g * w,))
    y, pullback = fd.vjp(f, x)
    weights[:] = 0
    assert_close((pullback(np.ones(2)), y, f(x), x), ([1, 2], [2, 2], [2, 2], [1, 1]))
    assert type(f(x)) is np.ndarray


@pytest.mark.parametrize(
    ("rules", "error", "message"),
    [
        ([lambda p, t: t[0]], TreeError, r"must return a pair \(result, tangent\)"),
        ([lambda p, t: (p[0], t[0][:1])], ShapeError, r"tangent from the rule .* float64\[1\]"),
        ([lambda p, t: (p[0], t)], TreeError, "tangent from the rule must have the structure"),
        ([lambda x: x, abs], TreeError, r"must return a pair \(result, residuals\)"),
        ([lambda x: (x, None), lambda _, g: g], TreeError, r"write \(g,\)"),
        ([lambda x: (x, None), lambda _, g: (g, None)], TreeError, "structure"),
        (
            [lambda x: (x, None), lambda _, g: (g.sum(),)],
            ShapeError,
            r"float64\[\] stands against float64\[3\]",
        ),
    ],
)
@pytest.mark.parametrize("wrap", [as_it_is, in_scan])
def test_a_rule_that_returns_the_wrong_thing(rules, error, message, wrap):
    f = (fd.custom_jvp if len(rules) == 1 else fd.custom_vjp)(lambda x: x)
    (f.defjvp if len(rules) == 1 else f.defvjp)(*rules)
    with pytest.raises(error, match=f"^custom_.*{message}"):
        fd.jacrev(wrap(f))(np.ones(3))


def test_bad_input():
    with pytest.raises(DTypeError, match="nondiff_argnums"):
        fd.custom_jvp(lambda x, mode: x)(1.0, "fast")
    with pytest.raises(ArgumentError, match="only by keyword"):
        fd.custom_vjp(lambda x, *, y: x)(1.0, y=2.0)
    with pytest.raises(ArgumentError, match="nondiff_argnames"):
        fd.custom_vjp(lambda x: x, nondiff_argnames=["y"])
    f = fd.custom_jvp(lambda x: x)
    f.defjvp(lambda p, t: (p[0][:1], t[0][:1]))
    with pytest.raises(ShapeError, match="result of the rule"):
        fd.jacrev(in_scan(f))(np.ones(3))
