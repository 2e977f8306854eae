"""Native convolution and max pooling against the NumPy references, on every instruction set."""

import functools
import tracemalloc

import numpy as np
import pytest

import fandhe as fd
from fandhe import nn
from fandhe.primitives.spatial.convolution import conv_input_p, conv_p, conv_weight_p
from fandhe.primitives.spatial.pooling import max_pool_p

FAMILY = (conv_p, conv_input_p, conv_weight_p)

# Images, groups, inputs and outputs in a group, then each axis's input, kernel, stride, padding, dilation.
LAYERS = {
    "dense": (3, 1, 37, 13, [(9, 3, 1, 1, 1), (17, 3, 1, 1, 1)]),
    "stem": (2, 1, 3, 10, [(61, 7, 2, 3, 1), (90, 7, 2, 3, 1)]),
    "depthwise": (2, 9, 1, 1, [(70, 3, 1, 1, 1), (45, 3, 1, 1, 1)]),
    "pointwise": (5, 1, 600, 7, [(5, 1, 1, 0, 1), (7, 1, 1, 0, 1)]),
    "shortcut": (2, 1, 6, 9, [(14, 1, 2, 0, 1), (14, 1, 2, 0, 1)]),
    "many rows": (1, 1, 70, 250, [(4, 3, 1, 1, 1), (5, 3, 1, 1, 1)]),
    "many groups": (1, 50, 2, 3, [(6, 3, 2, 1, 1), (6, 3, 1, 1, 1)]),
    "many images": (701, 1, 1, 1, [(5, 3, 2, 1, 1), (6, 3, 2, 1, 1)]),
    "long signal": (2, 1, 1, 2, [(9000, 33, 3, 40, 2)]),
    "wide lines": (1, 1, 2, 1, [(3, 2, 1, 1, 1), (2500, 5, 1, 2, 1)]),
    "large image": (1, 1, 1, 1, [(45, 5, 1, 2, 1), (1100, 5, 1, 2, 1)]),
    "wide gaps": (1, 1, 3, 4, [(3000, 2, 1, 1500, 1500)]),
    "gaps as wide as a skipped line": (1, 1, 1, 1, [(6, 2, 2, 1, 2), (2, 3, 1, 1, 1)]),
    "one window": (19, 1, 4, 5, [(5, 5, 1, 0, 1), (4, 4, 1, 0, 1)]),
    "large kernel": (1, 1, 2, 1, [(50, 41, 1, 2, 1), (70, 41, 1, 0, 1)]),
    "patches": (2, 1, 3, 8, [(20, 4, 4, 0, 1), (23, 4, 4, 0, 1)]),
    "volume": (1, 2, 2, 3, [(7, 3, 1, 1, 1), (40, 3, 1, 1, 1), (60, 2, 1, 1, 1)]),
}


def layer(images, groups, inputs, outputs, axes, extra=0):
    """The shapes of x, w and y, and the parameters. `extra` windows overhang, or if negative are dropped."""
    lengths, kernel, stride, padding, dilation = zip(*axes, strict=True)
    size = [max(1, (n + 2 * p - d * (k - 1) - 1) // s + 1 + extra) for n, k, s, p, d in axes]
    shapes = {
        "x": (images, groups * inputs, *lengths),
        "w": (groups * outputs, inputs, *kernel),
        "y": (images, groups * outputs, *size),
    }
    return shapes, {"groups": groups, "stride": stride, "padding": padding, "dilation": dilation}


def random_layer(rng):
    rank = rng.integers(1, 5)
    longest = (150, 24, 9, 5)[rank - 1]
    axes = [rng.integers((1, 1, 1, 0, 1), (longest, 5, 5, 4, 4)).tolist() for _ in range(rank)]
    axes = [(n, 1, 1, 0, 1) if rng.random() < 0.2 else (n, *rest) for n, *rest in axes]
    return layer(*rng.integers(1, (5, 4, 7, 10)).tolist(), axes, int(rng.integers(-1, 2)))


def apply(function, member, arrays, params, zero_wins=False):
    size = arrays[member.gives].shape[2:]
    return function(*(arrays[role] for role in member.takes), size=size, zero_wins=zero_wins, **params)


def cast(arrays, dtype):
    return {role: array.astype(dtype) for role, array in arrays.items()}


@functools.cache
def solved(key, zero_wins=False):
    """A named or seeded layer, on whole numbers that sum exactly in any order, and the three results."""
    rng = np.random.default_rng(0 if key in LAYERS else key)
    shapes, params = layer(*LAYERS[key]) if key in LAYERS else random_layer(rng)
    arrays = {role: rng.integers(-3, 4, shape).astype(float) for role, shape in shapes.items()}
    for array in arrays.values() if zero_wins else ():
        array.flat[rng.integers(array.size, size=3)] = np.inf, -np.inf, np.nan
    with np.errstate(invalid="ignore"):
        return arrays, params, [apply(each.evaluate, each, arrays, params, zero_wins) for each in FAMILY]


@pytest.mark.parametrize("zero_wins", [False, True])
def test_convolutions_match_the_reference(dtype, zero_wins):
    for key in [*LAYERS, *range(60)]:
        arrays, params, results = solved(key, zero_wins)
        for member, expected in zip(FAMILY, results, strict=True):
            actual = apply(member, member, cast(arrays, dtype), params, zero_wins)
            assert actual.dtype == dtype
            assert np.array_equal(actual, expected, equal_nan=True), (key, member)


@pytest.mark.parametrize("name", ["dense", "stem", "pointwise", "long signal"])
def test_rounding_is_within_a_few_units_of_the_sum_of_magnitudes(dtype, rng, name):
    shapes, params = layer(*LAYERS[name])
    arrays = {role: rng.standard_normal(shape).astype(dtype) for role, shape in shapes.items()}
    magnitudes = {role: abs(array) for role, array in arrays.items()}
    wide = cast(arrays, np.float64 if dtype == np.float32 else np.longdouble)
    for member in FAMILY:
        error = apply(member, member, arrays, params) - apply(member.evaluate, member, wide, params)
        assert (abs(error) <= 4 * np.finfo(dtype).eps * apply(member, member, magnitudes, params)).all()


@pytest.mark.parametrize("zero_wins", [False, True])
def test_bits_do_not_depend_on_the_threads(dtype, rng, set_threads, zero_wins):
    for name in ("stem", "depthwise", "many rows", "many images", "volume"):
        shapes, params = layer(*LAYERS[name])
        arrays = {role: rng.standard_normal(shape).astype(dtype) for role, shape in shapes.items()}
        for array in arrays.values() if zero_wins else ():
            array.flat[0] = np.inf
        for member in FAMILY:
            results = set()
            for threads in (1, 2, 3, 7):
                set_threads(threads)
                results.add(apply(member, member, arrays, params, zero_wins).tobytes())
            assert len(results) == 1, (name, member)


def test_a_nan_in_the_data_reaches_only_its_windows(dtype):
    for name in ("dense", "stem", "many images"):
        arrays, params, _ = solved(name)
        for member, role in ((conv_p, "x"), (conv_input_p, "y"), (conv_weight_p, "x")):
            spoiled = cast(arrays, dtype)
            spoiled[role].flat[[0, -1]] = np.nan
            expected = apply(member.evaluate, member, spoiled, params)
            np.testing.assert_array_equal(apply(member, member, spoiled, params), expected)


def test_strided_and_broadcast_operands():
    arrays, params, _ = solved("dense")
    views = {"x": np.asfortranarray(arrays["x"]), "w": arrays["w"][::-1]}
    views["y"] = np.broadcast_to(arrays["y"][:1], arrays["y"].shape)
    for member in FAMILY:
        expected = apply(member.evaluate, member, views, params)
        np.testing.assert_array_equal(apply(member, member, views, params), expected)


@pytest.mark.parametrize("sizes", [(0, 2, 2, 2, 4), (2, 2, 0, 2, 4), (2, 2, 2, 0, 4), (2, 2, 2, 2, 0)])
def test_an_empty_sum_is_zero(sizes):
    shapes, params = layer(*sizes[:4], [(sizes[4], 2, 1, 2, 1)])
    arrays = {role: np.ones(shape) for role, shape in shapes.items()}
    for member in FAMILY:
        actual = apply(member, member, arrays, params)
        np.testing.assert_array_equal(actual, np.zeros(shapes[member.gives]), strict=True)


def test_operands_that_do_not_fit_never_reach_the_library():
    shapes, params = layer(2, 1, 3, 4, [(8, 3, 1, 0, 1)])
    arrays = {role: np.ones(shape) for role, shape in (shapes | {"w": (4, 5, 3)}).items()}
    with pytest.raises(ValueError, match=r"reshape|broadcast"):
        apply(conv_p, conv_p, arrays, params)


def test_python_allocates_only_the_result():
    arrays, params, _ = solved("stem")
    for member in FAMILY:
        apply(member, member, arrays, params)
        tracemalloc.start()
        nbytes = apply(member, member, arrays, params).nbytes
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < nbytes + 10_000


def random_pooling(rng):
    rank = rng.integers(1, 4)
    axes = []
    for _ in range(rank):
        kernel, stride, dilation = rng.integers(1, (5, 5, 3)).tolist()
        length = int(rng.integers(kernel * dilation, (3000, 90, 20)[rank - 1]))
        axes.append((length, kernel, stride, int(rng.integers(kernel // 2 + 1)), dilation))
    shapes, params = layer(1, 1, 1, 1, axes)
    del params["groups"]
    return (rng.integers(1, 6), *shapes["x"][2:]), params | {
        "size": shapes["y"][2:],
        "kernel": shapes["w"][2:],
    }


@functools.cache
def pooled(seed):
    rng = np.random.default_rng(seed)
    shape, params = random_pooling(rng)
    rare = [-np.inf, -0.0, 0.0, np.inf, np.nan]
    x = rng.choice(rare, shape, p=[0.7, 0.1, 0.1, 0.05, 0.05]) if seed % 2 else rng.integers(-9, 0, shape) / 2
    return x, params, max_pool_p.evaluate(x, **params)


@pytest.mark.parametrize("threads", [1, 3])
def test_max_pool_matches_the_reference_through_ties_and_nan(dtype, set_threads, threads):
    set_threads(threads)
    for seed in range(80):
        x, params, (values, places) = pooled(seed)
        actual = max_pool_p(x.astype(dtype), **params)
        assert actual[0].tobytes() == values.astype(dtype).tobytes(), seed
        np.testing.assert_array_equal(actual[1], places, strict=True)


def test_max_pool_over_a_whole_plane_and_over_no_planes(dtype, rng):
    x = rng.standard_normal((3, 300, 310)).astype(dtype)
    params = {"size": (1, 1), "kernel": x.shape[1:], "stride": (1, 1), "padding": (0, 0), "dilation": (1, 1)}
    np.testing.assert_array_equal(max_pool_p(x, **params)[1].ravel(), x.reshape(3, -1).argmax(1))
    assert [out.shape for out in max_pool_p(x[:0], **params)] == [(0, 1, 1)] * 2


@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_compiled_code_calls_the_kernels_without_python(kind, rng, monkeypatch):
    def loss(operands):
        pooled = nn.max_pool2d(nn.conv2d(*operands, stride=(2, 1), padding=1, groups=2), 3, 2, 1)
        return fd.numpy.sum(pooled * pooled)

    operands = [rng.integers(-3, 4, shape).astype(kind) for shape in [(2, 4, 9, 20), (6, 2, 3, 3)]]
    expected = fd.grad(loss)(operands)
    for primitive in (*FAMILY, max_pool_p):
        monkeypatch.setattr(primitive, "kernel", None)
    for actual, wanted in zip(fd.jit(fd.grad(loss))(operands), expected, strict=True):
        np.testing.assert_array_equal(np.asarray(actual), np.asarray(wanted), strict=True)
