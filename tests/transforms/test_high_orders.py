"""Seventh derivatives through custom rules, and through the rules of built-in functions."""

import math
from concurrent.futures import ThreadPoolExecutor

import mpmath
import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe import nn
from tests.transforms.comparing import assert_close, forward
from tests.transforms.test_custom import each_kind, with_slope


def derivative(f, modes="frfrffr"):
    """One derivative for each letter, the innermost first: f in forward mode, and r in reverse."""
    for mode in modes:
        f = forward(f) if mode == "f" else fd.grad(f)
    return f


# Ways to call `f(a, x)`. With jit and scan, the trace of `a` ends before any derivative is taken.
CALLS = {
    "op by op": lambda f, a, x: f(a, x),
    "jit": lambda f, a, x: fd.jit(f)(a, x),
    "vmap": lambda f, a, x: fd.vmap(f, (0, None))(np.array([a, 1.0]), x)[0],
    "scan": lambda f, a, x: fd.scan(lambda x, a: (f(a, x), None), x, np.array([a]))[0],
}


def recursive(kind, a, x):
    """The identity, with a rule by which each derivative is `a` times the last."""
    return with_slope(kind, lambda z: z * 1.0, lambda out: a * out)(x)


def endless(kind, a, x):
    """Each rule makes a new function."""

    def power(n, z):
        f = kind(lambda z: a * z**n)
        if kind is fd.custom_jvp:
            f.defjvps(lambda t, _, z: t * n * power(n - 1, z))
        else:
            f.defvjp(lambda z: (a * z**n, z), lambda z, g: (g * n * power(n - 1, z),))
        return f(z)

    return power(9, x)


@each_kind
@pytest.mark.parametrize("call", CALLS)
def test_a_rule_that_closes_over_a_traced_value(kind, call):
    def slope(f, x):
        return derivative(lambda x: CALLS[call](lambda a, x: f(kind, a, x), 3.0, x))(x)

    assert_close(slope(recursive, 2.0), 2 * 3**7)
    if call in ("op by op", "scan"):
        assert_close(slope(endless, 2.0), 3 * math.perm(9, 7) * 2**2)


@each_kind
def test_rules_that_call_each_other(kind):
    def pair(a, x):
        """By the rules, even' = a odd and odd' = b even. Only the second rule closes over `b`."""
        b = a + 2
        even, odd = kind(lambda z: a * z), kind(lambda z: 7 * z)
        for f, slope in (even, lambda z: a * odd(z)), (odd, lambda z: b * even(z)):
            if kind is fd.custom_jvp:
                f.defjvp(lambda zs, ts, f=f, slope=slope: (f(*zs), ts[0] * slope(*zs)))
            else:
                f.defvjp(lambda z, f=f: (f(z), z), lambda z, g, slope=slope: (g * slope(z),))
        return even(x)

    assert_close(derivative(lambda x: CALLS["scan"](pair, 3.0, x))(2.0), 15**3 * 3 * 14)


@each_kind
def test_mixed_derivatives_in_an_array_that_is_closed_over(kind):
    def f(a):
        def exp(_, x):
            return with_slope(kind, lambda z: xp.exp(xp.sum(a) * z), lambda out: xp.sum(a) * out)(x)

        return derivative(lambda x: CALLS["scan"](exp, 0.0, x), "rfrfff")(0.5)

    # The derivative of s**6 exp(s / 2) at s = 3.
    assert_close(fd.grad(f)(np.array([1.0, 2.0])), [(6 * 3**5 + 3**6 / 2) * math.exp(1.5)] * 2)


@each_kind
@pytest.mark.parametrize("mode", [fd.grad, forward])
def test_a_derivative_in_the_closure_keeps_the_rule_for_an_outer_one(kind, mode):
    def value(x):
        def f(a):
            return with_slope(kind, lambda z: a * z, lambda _: 7.0)(x)

        return fd.jvp(f, (3.0,), (1.0,))[0] + fd.value_and_grad(f)(3.0)[0]

    assert_close(mode(value)(2.0), 14)


def test_threads_share_a_compiled_function_whose_rules_are_traced_on_demand():
    f = fd.jit(lambda a, x: recursive(fd.custom_jvp, a, x))
    f(3.0, 2.0)
    with ThreadPoolExecutor(3) as pool:
        found = pool.map(lambda a: derivative(lambda x: f(a, x), "fffff")(1.0), [1.0, 2.0, 3.0])
        assert_close(tuple(found), (1, 2**5, 3**5))


def test_a_value_that_escaped_is_still_refused_afterwards():
    leaked = []

    def f(a, x):
        leaked.append(a)
        return recursive(fd.custom_jvp, a, x)

    derivative(lambda x: CALLS["scan"](f, 3.0, x), "fffff")(1.0)
    with pytest.raises(fd.errors.EscapedTracerError):
        leaked[0] * 2


def vector(x):
    return x * np.array([1.0, -2.0, 0.5]) + np.array([0.0, 1.0, 0.25])


def exact_vector(x):
    return [x, 1 - 2 * x, x / 2 + 0.25]


def exact_softmax(x):
    terms = list(map(mpmath.exp, exact_vector(x)))
    return [term / sum(terms) for term in terms]


def exact_layer_norm(x):
    centred = [each - sum(exact_vector(x)) / 3 for each in exact_vector(x)]
    return centred[0] / mpmath.sqrt(sum(each**2 for each in centred) / 3 + 1e-5)


def attention(x):
    keys, mask = vector(x)[:, None], np.array([[True, True, False]])
    return nn.scaled_dot_product_attention(xp.ones((1, 1)), keys, np.eye(3)[:, :1], mask)[0, 0]


def matrix(x):
    return np.array([[2.0, 1.0], [1.0, -1.0]]) + x * np.array([[1.0, 0.0], [0.0, 3.0]])


def exact_det(x):
    return (2 + x) * (3 * x - 1) - 1


S, L = xp.special, xp.linalg
BUILT_IN = {
    "tanh": (xp.tanh, mpmath.tanh),
    "asin": (xp.asin, mpmath.asin),
    "atan": (xp.atan, mpmath.atan),
    "atan2": (lambda x: xp.atan2(x, 1 - x), lambda x: mpmath.atan2(x, 1 - x)),
    "hypot": (lambda x: xp.hypot(x, 1 - x), lambda x: mpmath.hypot(x, 1 - x)),
    "sinc": (xp.sinc, mpmath.sincpi),
    "expit": (S.expit, mpmath.sigmoid),
    "logit": (S.logit, lambda x: mpmath.log(x / (1 - x))),
    "xlogy": (lambda x: S.xlogy(x, x), lambda x: x * mpmath.log(x)),
    "erfinv": (S.erfinv, mpmath.erfinv),
    "log_ndtr": (S.log_ndtr, lambda x: mpmath.log(mpmath.ncdf(x))),
    "gammaln": (S.gammaln, mpmath.loggamma),
    "betaln": (lambda x: S.betaln(x, 2.5), lambda x: mpmath.log(mpmath.beta(x, 2.5))),
    "gammainc": (lambda x: S.gammainc(2.5, x), lambda x: mpmath.gammainc(2.5, 0, x, regularized=True)),
    "betainc": (
        lambda x: S.betainc(90.0, 150.0, x),
        lambda x: mpmath.betainc(90, 150, 0, x, regularized=True),
    ),
    "softplus": (nn.softplus, lambda x: mpmath.log1p(mpmath.exp(x))),
    "gelu": (nn.gelu, lambda x: x * mpmath.ncdf(x)),
    "softmax": (lambda x: S.softmax(vector(x))[0], lambda x: exact_softmax(x)[0]),
    "logsumexp": (lambda x: S.logsumexp(vector(x)), lambda x: x - mpmath.log(exact_softmax(x)[0])),
    "cross_entropy": (
        lambda x: nn.cross_entropy(vector(x)[None], [1]),
        lambda x: -mpmath.log(exact_softmax(x)[1]),
    ),
    "layer_norm": (lambda x: nn.layer_norm(vector(x))[0], exact_layer_norm),
    "attention": (attention, lambda x: mpmath.sigmoid(3 * x - 1)),
    "norm": (lambda x: L.norm(vector(x)), lambda x: mpmath.norm(exact_vector(x))),
    "slogdet": (lambda x: L.slogdet(matrix(x))[1], lambda x: mpmath.log(-exact_det(x))),
    "inv": (lambda x: L.inv(matrix(x))[0, 1], lambda x: -1 / exact_det(x)),
    "pinv": (lambda x: L.pinv(matrix(x))[0, 1], lambda x: -1 / exact_det(x)),
    "eigvalsh": (lambda x: L.eigvalsh(matrix(x))[1], lambda x: 0.5 + 2 * x + mpmath.hypot(1.5 - x, 1)),
}


@pytest.mark.parametrize(
    ("name", "call"),
    [*((name, "op by op") for name in BUILT_IN), ("gammaln", "jit"), ("norm", "scan"), ("logsumexp", "vmap")],
)
def test_built_in_rules(name, call):
    f, exact = BUILT_IN[name]
    with mpmath.workdps(30):
        wanted = float(mpmath.diff(exact, mpmath.mpf(0.375), 7))
    assert_close(derivative(lambda x: CALLS[call](lambda a, x: f(a * x), 1.0, x))(0.375), wanted, rtol=1e-8)
