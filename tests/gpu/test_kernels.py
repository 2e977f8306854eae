"""Each way in which the schedule deals out work, at sizes that need it."""

import re

import ml_dtypes
import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe import nn, random
from fandhe.backends.gpu.schedule import Grid
from fandhe.compiler import ir
from fandhe.compiler.ir import indices
from tests.gpu.comparing import assert_close, check_compiled, host_calls, normal, on_cpu


def grids(device, function, *args):
    steps = fd.jit(function).lower(*args, device=device).program.all_steps()
    return [step for step in steps if isinstance(step, Grid)]


def test_reductions_along_every_set_of_axes(device):
    def reduce(x, long):
        results = [xp.sum(x, axis=axes) for axes in (0, 1, 2, (0, 1), (0, 2), (1, 2), None)]
        results += [xp.max(x, axis=0), xp.argmin(x, axis=1), xp.any(x > 4, axis=2), xp.sum(x > 0, axis=0)]
        return (
            results,
            xp.min(long),
            xp.sum(long, axis=0),
            xp.sum(xp.astype(9 * long, xp.int8), dtype=xp.int8),
        )

    args = normal(140, 5, 70), normal(13000, 3)
    assert {(grid.across, grid.lanes > 32, grid.parts > 1) for grid in grids(device, reduce, *args)} >= {
        (False, False, False),
        (False, True, False),
        (False, True, True),
        (True, False, False),
        (True, False, True),
    }
    check_compiled(device, reduce, *args)


@pytest.mark.parametrize(
    "function",
    [xp.sin, nn.softmax, lambda x: x + x[0], lambda x: xp.sum(x, axis=0), lambda x: xp.max(x, axis=1)],
)
def test_neighbouring_threads_touch_neighbouring_elements(device, function):
    steps = set()
    for grid in grids(device, function, normal(100, 300)):
        for nest, outer in zip(grid.nests, grid.outer, strict=True):
            # The threads of a row share its loops. A row that has one thread is beside the next row's.
            by_rows = grid.across or grid.lanes == 1
            loops = [loop for loop in range(len(nest.extents)) if (loop in outer) == by_rows]
            steps |= {indices.step_along(index, loops[-1]) for _, index in nest.accesses() if loops}
    assert {1} <= steps <= {0, 1}


@pytest.mark.parametrize(("shape", "axis"), [((1 << 24,), 0), ((1 << 16, 128), 0), ((4, 1 << 22), 1)])
def test_a_large_reduction_fills_the_gpu(device, shape, axis):
    first, *_ = grids(device, lambda x: xp.sum(x, axis=axis), fd.ShapeDtypeStruct(shape, "float32"))
    assert first.tasks * 256 == 1 << 18


def test_vectors_where_they_are_aligned(device):
    def work(x, half, places):
        rows = nn.layer_norm(x), xp.sum(x), x[places] + x[0]
        return rows, x[:, 4:] * x[:, :1], x[:, 1:-3] + x[:, 4:], x[:, 1:] > 0, xp.where(half > 0, half, 0)

    args = normal(36, 136), normal(2, 2056).astype(np.float16), np.arange(32) * 7 % 36
    widths = {width for grid in grids(device, work, *args) for width in grid.widths}
    assert widths == ({1} if device == "metal" else {1, 4, 8})
    check_compiled(device, work, *args)


def test_independent_kernels_share_a_launch(device):
    def work(xs, w):
        return [x - xp.sin(x) for x in xs], xp.tanh(xs[0] @ w), xp.max(xs[1], axis=1)

    args = [normal(20 + i, 30) for i in range(5)], normal(30, 40)
    assert len(fd.jit(work).lower(*args, device=device).program.steps) == 1
    check_compiled(device, work, *args)


def test_sums_are_compensated_and_extrema_keep_nan(device):
    x = np.zeros((2, 600), np.float32)
    x[0, [0, 301, 599]], x[1, 77] = (1e8, 1, -1e8), np.nan
    total, largest = fd.jit(lambda x: (xp.sum(x[0]), xp.max(x, axis=1)))(fd.device_put(x, device))
    assert float(total) == 1
    np.testing.assert_array_equal(largest, np.float32([1e8, np.nan]))


@pytest.mark.parametrize("function", [nn.softmax, nn.layer_norm])
def test_row_operations_are_one_kernel_with_nothing_in_device_memory(device, function):
    x = normal(3, 7, 90)
    program = fd.jit(function).lower(x, device=device).program
    assert (len(program.steps), program.arena_bytes) == (1, 0)
    check_compiled(device, lambda *xs: list(map(function, xs)), x, normal(5, 3000), normal(300, 7))


def test_gather_scatter_and_running_totals(device):
    def work(x, part, places, long):
        return [
            x[places],
            x.at[places].add(part),
            x.at[places].set(part),
            x.at[places[:50]].set(part[:50]),
            x.at[places].max(part),
            x.at[places, places[::-1] % 6].set(part[:, 0]),
            xp.astype(x, xp.int16).at[places].add(3),
            xp.bincount(places % 40, length=40),
            xp.cumulative_sum(long),
            xp.cumulative_sum(part, axis=0),
            xp.cumulative_prod(1 + part / 50, axis=0),
        ]

    args = normal(40, 6), normal(300, 6), np.random.default_rng(0).integers(-30, 30, 300), normal(17000)
    assert not host_calls(device, work, *args)
    assert any(grid.atomic for grid in grids(device, work, *args))
    check_compiled(device, work, *args)


def test_products_in_every_layout(device):
    def products(a, b, batch, v):
        return [
            a @ b,
            b.T @ a.T,
            a[1:, 3:] @ b[3:, 2:],
            a[::2, ::2] @ b[::-2],
            batch @ batch.mT,
            batch[:, :1] @ batch[:1].mT,
            xp.permute_dims(batch, (1, 0, 2, 3)) @ xp.permute_dims(batch, (1, 0, 3, 2)),
            nn.relu(a @ (2 * b) + b[0]),
            xp.tanh(a @ (3 * b)) * a[:, :1],
            v @ v[0],
            v[:, 0] @ v,
        ]

    args = normal(70, 34), normal(34, 67), normal(2, 3, 9, 20), normal(130, 140)
    check_compiled(device, products, *(x / 4 for x in args))


def test_zero_beats_nan_in_a_product(device):
    x = normal(20, 30)
    x[3, 5] = np.inf
    gradient = fd.grad(lambda w, x: xp.sum((x @ w)[4:]))
    assert np.isfinite(on_cpu(gradient, normal(30, 10), x)).all()
    check_compiled(device, gradient, normal(30, 10), x)


def test_convolution_and_pooling_with_every_option(device):
    def loss(x, w, line, volume):
        y = nn.conv2d(x, w, stride=(2, 1), padding=(2, 1), dilation=(1, 2), groups=2)
        results = [
            nn.max_pool2d(y, 3, stride=2, padding=1),
            nn.conv_transpose2d(y, w, stride=2, groups=2),
            nn.conv1d(line, w[:, :, 0]),
            nn.conv3d(volume, w[..., None], padding=1),
        ]
        return sum(xp.mean(xp.sin(each)) for each in results), results

    args = normal(2, 4, 9, 8), normal(6, 2, 3, 2) / 4, normal(1, 2, 11), normal(2, 2, 4, 5, 3)
    both = fd.grad(loss, (0, 1, 2, 3), has_aux=True)
    assert not host_calls(device, both, *args)
    check_compiled(device, both, *args)


def test_random_bits_are_the_same_as_on_the_cpu(device):
    def draw(key):
        return random.split(key, 3), random.randint(key, (300,), 0, 1000), random.bernoulli(key, 0.3, (7, 50))

    assert not host_calls(device, draw, random.key(7))
    check_compiled(device, draw, random.key(7))


def test_awkward_integers(device):
    def work(x, y):
        return [x + y, x * y, -x, abs(x), x // y, x % y, x << y, x >> y, xp.clip(x, max=y), xp.sign(x)]

    pairs = []
    for dtype in (np.int8, np.uint8, np.int32, np.int64, np.uint64):
        ends = np.iinfo(dtype)
        values = np.array([ends.min, ends.max, 0, 1, 7, 64, ends.max - 2, -1 if ends.min else 3], dtype)
        pairs.append((values[:, None], values))
    check_compiled(device, lambda pairs: [work(*pair) for pair in pairs], pairs)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_precision(device, dtype):
    every = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    wide = every.astype(np.float32)
    # Every tie between neighbours, and what lies just beside it.
    with np.errstate(all="ignore"):
        ties = np.stack([np.nextafter(wide[:-1] / 2 + wide[1:] / 2, np.float32(to)) for to in (0, np.inf)])
        ties = np.append(ties, wide[:-1] / 2 + wide[1:] / 2)
        ties = np.append(ties[abs(ties) > 1e-37], np.float32([65519.9, 65520, 1e-9, 3.4e38]))
        a, b = (np.round(4 * normal(*shape)).astype(dtype) for shape in [(20, 30), (30, 40)])
        want = wide, ties.astype(dtype), (a.astype(np.float32) @ b.astype(np.float32)).astype(dtype)
    work = fd.jit(lambda every, ties, a, b: (xp.astype(every, xp.float32), xp.astype(ties, dtype), a @ b))
    for got, wanted in zip(work(*fd.device_put((every, ties, a, b), device)), want, strict=True):
        np.testing.assert_array_equal(np.asarray(got, np.float32), wanted.astype(np.float32))


def test_control_flow(device):
    def work(x, w, pick):
        last, history = fd.scan(lambda h, row: (xp.tanh(h @ w + row @ w), xp.sum(h)), x[0], x, reverse=True)
        count, _ = fd.while_loop(lambda s: xp.max(s[1]) < 100, lambda s: (s[0] + 1, s[1] * 2), (0, abs(last)))
        return history, count, fd.switch(pick, [xp.sin, xp.cos, xp.special.gamma], last)

    args = normal(5, 20, 12), normal(12, 12) / 3
    kinds = {type(step) for step in fd.jit(work).lower(*args, 1, device=device).program.all_steps()}
    assert kinds >= {ir.For, ir.While, ir.Switch, ir.Gemm, ir.HostCall}
    compiled = fd.jit(work)
    for pick in range(3):
        assert_close(compiled(*fd.device_put(args, device), pick), on_cpu(work, *args, pick))


def test_the_first_bad_index_is_reported_and_nothing_runs_on(device):
    seen = []

    @fd.jit
    def work(x, first, second):
        y = x[first] + x.at[second].add(1)[0]
        return fd.pure_callback(lambda y: seen.append(y) or y, fd.ShapeDtypeStruct(y.shape, y.dtype), y)

    x, good = fd.device_put(normal(5), device), np.array([0, -5])
    with pytest.raises(
        IndexError, match=r"(?s)index 5 is out of bounds for axis 0 with size 5.*y = x\[first"
    ):
        work(x, np.array([0, 5]), np.array([-9, 0]))
    with pytest.raises(IndexError, match="index -1099511627776 is out"):
        work(x, good, np.array([-(2**40), 0]))
    assert not seen
    assert_close(work(x, good, good), 2 * normal(5)[[0, 0]] + 2)


def test_indices_are_wide_only_where_they_must_be(device):
    def source(rows):
        text = (
            fd.jit(lambda x: x.T + 1)
            .lower(fd.ShapeDtypeStruct((rows, 70000), "float32"), device=device)
            .source
        )
        return text[text.index("lanes =") :]

    assert "int64_t" not in source(100)
    assert "const uint64_t team" in source(70000)
    assert re.search(r"const int64_t v0 = \(int64_t\)i0 \+ 70000 \* \(int64_t\)\(?i1", source(70000))
