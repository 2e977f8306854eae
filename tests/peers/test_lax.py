"""`fandhe.lax`, `x.at` and the segment reductions against JAX: values, dtypes and gradients.

Each case is a function of a library and of arrays, in which it is differentiated if they hold floats.
`FANDHE_TEST_PROGRAMS` draws more random ones, and compiles all.
"""

import itertools
import os
from types import SimpleNamespace

import jax
import numpy as np

import fandhe as fd

COUNT = int(os.environ.get("FANDHE_TEST_PROGRAMS", "0"))
RNG = np.random.default_rng(0)
THEIRS, OURS = (SimpleNamespace(lax=m.lax, np=m.numpy, ops=m.ops, vmap=m.vmap, m=m) for m in (jax, fd))


def normal(*shape):
    return RNG.normal(size=shape)


def with_gradients(lib, case, *args):
    def total(args):
        outs = lib.m.tree.leaves(case(lib, *args))
        floats = [y for y in outs if y.dtype.kind == "f"]
        weights = (np.cos(np.arange(1.0, y.size + 1)).reshape(y.shape) for y in floats)
        return sum(((y * w).sum() for y, w in zip(floats, weights, strict=True)), 0.0), outs

    return lib.m.grad(total, has_aux=True)(args) if args and args[0].dtype.kind == "f" else total(args)[1]


def check(*cases, compiled=bool(COUNT)):
    """JAX compiles all the cases together. fandhe runs them op by op, and then if asked does the same."""

    def run(lib, arguments):
        return [with_gradients(lib, case[0], *args) for case, args in zip(cases, arguments, strict=True)]

    arguments = [case[1:] for case in cases]
    with jax.enable_x64(True):
        wanted = jax.jit(lambda xs: run(THEIRS, xs), compiler_options={"xla_backend_optimization_level": 0})(
            arguments
        )
    own = fd.tree.map(fd.numpy.asarray, arguments)
    for found in [run(OURS, own), *([fd.jit(lambda xs: run(OURS, xs))(own)] if compiled else [])]:
        for i, pair in enumerate(zip(found, wanted, strict=True)):
            name = f"case {i}, line {cases[i][0].__code__.co_firstlineno}: {cases[i][0].__doc__}"
            for ours, theirs in zip(*map(fd.tree.leaves, pair), strict=True):
                np.testing.assert_allclose(np.asarray(ours), theirs, 1e-9, 1e-11, err_msg=name, strict=True)


def draw(low, high, count):
    return tuple(RNG.integers(low, high + 1, count).tolist())


def random_padding(rank, strings=True):
    if strings and RNG.random() < 0.4:
        return str(RNG.choice(["SAME", "VALID", "SAME_LOWER"]))
    return tuple(draw(-1, 4, 2) for _ in range(rank))


def random_convolution():
    rank, (groups, inputs, outputs, batch) = int(RNG.choice([0, 1, 1, 2, 2, 2, 3])), draw(1, 2, 4)
    spread, by_batch = RNG.random() < 0.4, RNG.random() < 0.3
    sizes = dict(zip("XYZ", draw(3, 7, 3), strict=True)) | {"N": batch, "C": inputs}
    sizes["N" if by_batch else "C"] *= groups
    taps = dict(zip("XYZ", draw(1, 3, 3), strict=True)) | {"O": outputs * groups, "I": inputs}
    layouts = tuple("".join(RNG.permutation([*ends, *"XYZ"[:rank]])) for ends in ("NC", "OI", "NC"))
    options = {
        "window_strides": draw(1, 1 if spread and RNG.random() < 0.7 else 3, rank),
        "padding": random_padding(rank, not spread),
        "lhs_dilation": draw(1, 3, rank) if spread else None,
        "rhs_dilation": draw(1, 2, rank),
        "dimension_numbers": layouts,
        "batch_group_count" if by_batch else "feature_group_count": groups,
    }

    def case(m, x, w):
        return m.lax.conv_general_dilated(x, w, **options)

    case.__doc__ = str(options)
    return case, normal(*map(sizes.get, layouts[0])), normal(*map(taps.get, layouts[1]))


def test_convolutions():
    x, w = normal(2, 5, 4, 3), normal(3, 2, 3, 3)
    check(
        *(random_convolution() for _ in range(COUNT or 5)),
        (lambda m, x, w: m.lax.conv_transpose(x, w, (2, 3), "SAME"), x, w),
        (lambda m, x, w: m.lax.conv_transpose(x, w, (2, 3), "VALID", (2, 1), transpose_kernel=True), x, w),
        (lambda m: m.lax.conv_transpose(x, w, (2, 1), ((1, 0), (0, 1)), use_consistent_padding=True),),
        (lambda m: m.lax.conv(x, x[:, :, :2], (1, 2), "SAME", precision=m.lax.Precision.HIGHEST),),
        (lambda m: m.lax.conv(np.int8(50 * x), np.int8(9 * x), (1, 1), "SAME", None, np.int32),),
        (lambda m: m.lax.conv_with_general_padding(x * 1j, x + 1j, (1, 1), ((1, 1),) * 2, (2, 1), None),),
        (
            lambda m: m.lax.conv_general_dilated_patches(
                x, (2, 3), (1, 1), "SAME", None, None, ("NHWC", "HWIO", "NCHW")
            ),
        ),
        compiled=True,
    )


def random_window():
    rank, name = int(RNG.integers(1, 5)), str(RNG.choice(["max", "min", "add", "mul", "logaddexp"]))
    dilates = RNG.random() < 0.4
    window = draw(1, 6 if rank < 3 else 3, rank)
    options = (window, window if RNG.random() < 0.3 else draw(1, 2, rank), random_padding(rank))
    options += (draw(1, 2, rank), draw(1, 2, rank)) if dilates else ()
    init = {"min": np.inf, "add": 0.0, "mul": 1.0}.get(name, -np.inf)
    x = normal(*draw(3, 12 if rank < 3 else 5, rank))

    def case(m, *xs):
        function = getattr(m.lax, name, None) or getattr(m.np, name)
        out = m.lax.reduce_window(xs[0] if xs else x, init, function, *options)
        return m.np.clip(out, -1e6, 1e6)

    case.__doc__ = f"{name} {x.shape} {options}"
    # JAX has no gradient for the others.
    is_plain = not dilates and (isinstance(options[2], str) or np.min(options[2]) >= 0)
    return (case, x) if name == "add" or (name in ("max", "min") and is_plain) else (case,)


def first_largest(m, a, b):
    return tuple(m.np.where(a[0] >= b[0], p, q) for p, q in zip(a, b, strict=True))


def test_windows_and_reductions():
    x, tied = normal(2, 40), np.float64(RNG.integers(0, 3, (2, 5, 4, 3)))
    pair, inits = (np.round(x), np.arange(80).reshape(2, 40)), (-np.inf, np.int64(-1))
    check(
        *(random_window() for _ in range(COUNT or 5)),
        (lambda m, x: m.lax.reduce_window(x, -np.inf, m.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME"), tied),
        (lambda m, x: m.lax.reduce_window(x, 0.0, m.lax.add, (1, 30), (1, 2), "SAME"), x),
        (lambda m, x: m.lax.reduce_window(x, 0.0, m.lax.add, (2, 15), (2, 15)), x),
        (
            lambda m: m.lax.reduce_window(
                np.int32(tied), np.int32(1), m.lax.max, (1, 2, 2, 1), (1,) * 4, "SAME"
            ),
        ),
        (lambda m: m.lax.reduce_window(tied > 1, False, m.lax.bitwise_or, (1, 2, 2, 1)),),
        (lambda m: m.lax.reduce_window(pair, inits, lambda a, b: first_largest(m, a, b), (2, 15), (1, 4)),),
        (lambda m: m.lax.reduce(pair, inits, lambda a, b: first_largest(m, a, b), (1,)),),
        (lambda m, x: m.lax.reduce(x, 0.0, m.lax.add, (0,)), x),
        (
            lambda m: [
                f(np.int8(x * 30), (1,)) for f in (m.lax.reduce_sum, m.lax.reduce_or, m.lax.reduce_max)
            ],
        ),
        (lambda m, x: [f(x, 1, True) for f in (m.lax.cumsum, m.lax.cumprod, m.lax.cumlogsumexp)], x[:, :5]),
        (lambda m, x: (m.lax.cummax(x, 1), m.lax.cummin(x, 1, True)), tied),
        (lambda m: (m.lax.cumsum(np.int8(x * 30), 1), m.lax.argmax(tied, 1, np.int32)),),
        (
            lambda m, x: (
                m.lax.top_k(x, 2),
                m.lax.sort(x, 1),
                m.lax.sort((x, -x[::-1], 2 * x), 1, num_keys=2),
            ),
            tied,
        ),
        (lambda m: m.lax.sort_key_val(*pair),),
        compiled=True,
    )


UNARY = """abs acos asin asinh atan atanh bessel_i0e bessel_i1e cbrt ceil cos cosh digamma erf erf_inv erfc
    exp exp2 expm1 floor is_finite lgamma log log1p logistic neg reciprocal rsqrt sign sin sinh sqrt
    square tan tanh"""
BINARY = "add atan2 div eq ge gt le lt max min mul ne pow rem sub"
BITS = "bitwise_and bitwise_or bitwise_xor div rem shift_left shift_right_arithmetic shift_right_logical"


def test_elementwise_functions():
    x, y = RNG.uniform(0.1, 0.9, (2, 4))
    a, b = np.meshgrid(np.int8([-128, -7, 0, 6, 127]), np.int8([-2, -1, 0, 3, 9]))
    halves = np.array([-2.5, -0.5, 0.49999999999999994, 0.5, 1.5, 2.0**52 + 1])
    check(
        (lambda m: [getattr(m.lax, name)(x) for name in UNARY.split()],),
        (lambda m, x, y: [getattr(m.lax, name)(x, y) for name in BINARY.split()], x, y),
        (
            lambda m, a, b: [getattr(m.lax, f)(a.astype(t), b.astype(t)) for f in BITS.split() for t in "bH"],
            a,
            b,
        ),
        (lambda m, a: [f(a.astype(t)) for f in (m.lax.clz, m.lax.population_count) for t in "bIq"], a),
        (lambda m: [m.lax.round(halves, method) for method in m.lax.RoundingMethod],),
        (
            lambda m: (
                m.lax.igamma(x, y),
                m.lax.betainc(x, y, x),
                m.lax.polygamma(2.0, x),
                m.lax.complex(x, y),
            ),
        ),
        (lambda m, x, y: (m.lax.clamp(0.3, x, y), m.lax.integer_pow(-x, -3), m.lax.rem(-x, 0.3)), x, y),
        (lambda m, x, y: (m.lax.select(x > y, x, y), m.lax.select_n(np.int32([2, 0, 1, 2]), x, y, -x)), x, y),
        (lambda m: (m.lax.sqrt(4.0) * np.float32(x), m.lax.pow(np.float32(2), np.int32(3))),),
    )


def affine(a, b):
    return a[0] * b[0], b[0] * a[1] + b[1]


def test_shapes_products_and_loops():
    x, y, v = normal(2, 3, 4), normal(4, 2, 5), normal(7)
    check(
        (lambda m, x, y: m.lax.dot_general(x, y, (((2,), (0,)), ((0,), (1,)))), x, y),
        (lambda m, x: (m.lax.batch_matmul(x, x.mT), m.lax.dot(x[0], x[0, 0], precision="highest")), x),
        (
            lambda m: m.np.einsum(
                "abc,cad", np.int8(40 * x), np.int8(40 * y), preferred_element_type=np.int32
            ),
        ),
        (lambda m, x, v: m.lax.pad(x, v[0], [(1, -1, 0), (-1, 2, 2), (-4, -1, 1)]), x, v),
        (lambda m, x: m.lax.broadcast_in_dim(x[:1], (2, 3, 2, 4), (0, 1, 3)), x),
        (lambda m, x: (m.lax.rev(x, (0, 2)), m.lax.reshape(x, (6, 4), (2, 0, 1)), m.lax.collapse(x, 1)), x),
        (lambda m, x: (m.lax.broadcast(x, (2,)), m.lax.split(x, (1, 3), 2), m.lax.concatenate([x, x], 1)), x),
        (
            lambda m: (
                m.lax.iota(np.int32, 3),
                m.lax.broadcasted_iota(np.float32, (2, 3), 0),
                m.lax.full((2,), 1),
            ),
        ),
        (lambda m: (m.lax.full_like(v, 2, shape=(3,)), m.lax.convert_element_type(3 * v, np.int16)),),
        (lambda m, x: m.vmap(lambda i: m.lax.dynamic_slice(x, (1, i, -i), (1, 2, 2)))(np.arange(-5, 5)), x),
        (
            lambda m, x, y: m.vmap(
                lambda i, row: m.lax.dynamic_update_slice_in_dim(x, row[None, None], i, 2)
            )(np.arange(-3, 5, 2), y[:, 0, :2]),
            x,
            y,
        ),
        (lambda m, v: m.lax.associative_scan(affine, (v, v**2)), v),
        (lambda m, y: m.lax.associative_scan(m.np.matmul, y[..., :2], reverse=True), y),
        (lambda m, y: m.lax.associative_scan(m.lax.max, y, axis=2), y),
        (lambda m, v: [m.lax.map(lambda a: {"y": a * v}, v, batch_size=size) for size in (None, 3)], v),
        (lambda m, v: m.lax.cond(v[0] > 0, m.np.sin, m.np.cos, operand=v), v),
        (lambda m, v: m.lax.scan(lambda c, a: (c * a, c), 1.0, v, reverse=True, unroll=0), v),
    )


def test_collectives():
    def example(m, x):
        def loss(x):
            return (m.m.jit(lambda x: x - m.lax.pmean(x**2, "i"))(x) ** 3).sum()

        steps = m.lax.scan(lambda c, a: (m.lax.psum(c * a, "j"), c), 1.0, x)
        sums = m.lax.psum({"x": x, "n": x > 0}, ("i", "j")), x * m.lax.psum(1, "j")
        gathered = m.lax.all_gather(x, "i", axis=1), m.lax.all_gather(x, "j", tiled=True)
        return m.m.grad(loss)(x), steps, sums, gathered, m.lax.axis_index("i")

    x = normal(2, 3, 4)
    check(
        (lambda m, x: m.vmap(m.vmap(lambda x: example(m, x), axis_name="j"), axis_name="i")(x), x),
        (lambda m: m.vmap(lambda x: (m.lax.pmax(x, "i"), m.lax.pmin(x, "i")), 1, None, "i")(x),),
    )


ROWS, COLUMNS = np.array([[1], [7], [-1], [1]]), np.array([0, -9, 2])
INDICES = [
    np.array([2, 9, -1, -7, 2, 0]),
    (slice(None), ROWS, COLUMNS),
    (ROWS, slice(1, 3), COLUMNS),
    (None, ..., np.array([8, -8])),
    (np.array([True, False, True]), 7),
    (1, slice(None), -6),
]


def at_case(index, mode, wraps):
    def case(m, x):
        options = {"mode": mode, "wrap_negative_indices": wraps}
        new = x.at[index].get(mode="clip") ** 2
        outs = [x.at[index].add(new, **options), x.at[index].subtract(new**2, **options)]
        # JAX's gradients of the others fail for repeats, or are wrong for indices that are clipped.
        at, new = m.lax.stop_gradient(x).at[index], m.lax.stop_gradient(new)
        outs += [at.max(new, **options), at.min(new - 1, **options)]
        outs += [at.set(new, **options), at.multiply(new, **options), at.divide(new, **options)]
        return (
            *outs,
            at.power(2, **options),
            at.apply(m.np.cos, **options),
            x.at[index].get(fill_value=5, **options),
        )

    case.__doc__ = f"{index} {mode} {wraps}"
    return case, normal(3, 4, 5)


def test_at_and_take():
    modes = [("clip", False), ("drop", True), ("fill", False), ("clip", True)]
    pairs = itertools.product(INDICES, modes) if COUNT else zip(INDICES[1:5], modes, strict=True)
    x = normal(3, 4)
    check(*(at_case(index, *mode) for index, mode in pairs))
    check(
        (lambda m, x: x.at[ROWS[1:, 0]].set(x**2, mode="drop"), x),
        (lambda m, x: m.vmap(lambda i: x.at[i, 1:].set(x[0, :3], mode="drop"))(ROWS[:, 0]), x),
        (lambda m: [m.np.asarray(abs(x), t).at[COLUMNS].get(mode="fill") for t in (bool, "i1", "u2", "f4")],),
        (lambda m, x: m.np.take(x, COLUMNS, 1, fill_value=3), x),
        (lambda m, x: m.np.take_along_axis(x, ROWS[1:], 1, "fill", 2), x),
        (lambda m, x: m.np.fill_diagonal(x, 0, inplace=False), x),
        (lambda m, x: m.np.put_along_axis(x, ROWS[:3] % 4, 1, 1, inplace=False), x),
        (
            lambda m, x: m.np.vectorize(lambda a, b: (a @ a * b, a), signature="(n),()->(),(n)")(
                x, x[:2, :1]
            ),
            x,
        ),
    )


def test_segments():
    ids, x = np.array([2, 0, 2, -1, 9, 2, 4]), np.round(normal(7, 2)) + 0.5

    def each(m, x, names, mode=None):
        return [
            m.np.clip(getattr(m.ops, f"segment_{f}")(x, ids, 4, mode=mode), -99, 99) for f in names.split()
        ]

    check(
        (lambda m, x: each(m, x, "sum max min"), x),
        (lambda m: (each(m, x, "prod"), each(m, np.int16(x), "sum max", "clip")),),
        (lambda m, x: m.vmap(lambda x, k: m.ops.segment_min(x, ids % k, 2))(x.T, np.array([2, 3])), x),
    )
