"""Random programs. A program is a seed: running it draws the same operations whatever the values are."""

import math
import random

import numpy as np

import fandhe as fd
import fandhe.numpy as xp

SMALL_SIZES = [1, 2, 3, 4, 5, 7, 13, 17]
LARGE_SIZES = [2, 3, 16, 37, 64, 131, 257]
LARGEST = 400_000


def draw_arguments(seed, dtype, sizes):
    """Arrays that share sizes, so that they broadcast and multiply: empty, scalar and strided ones too."""
    rng, pick = np.random.default_rng(seed), random.Random(seed)
    pool = [pick.choice(sizes) for _ in range(3)] + [0] * (pick.random() < 0.1)
    arguments = []
    while len(arguments) < 3:
        shape = [pick.choice([*pool, 1]) for _ in range(pick.choice([0, 1, 2, 2, 2, 3, 3]))]
        if math.prod(shape) > LARGEST:
            continue
        x = np.asarray(rng.uniform(-1, 1, shape), dtype)
        layout = (
            pick.choice(["plain", "plain", "fortran", "reversed", "spaced", "broadcast"])
            if x.ndim
            else "plain"
        )
        if layout == "broadcast" and x.size:
            x = np.broadcast_to(x[:1], x.shape)
        elif layout == "spaced":
            x = np.repeat(x, 2, -1)[..., ::2]
        arguments.append(
            np.asfortranarray(x) if layout == "fortran" else x[::-1] if layout == "reversed" else x
        )
    return arguments


class Program:
    """Values stay near 1, and kinks are met only on smooth sides or exact ties, so rounding stays small."""

    def __init__(self, seed, values, depth):
        self.pick, self.values, self.depth = random.Random(seed), list(values), depth

    def run(self, length):
        operations = PLAIN + (NESTED if self.depth else [])
        for _ in range(length):
            result = self.pick.choice(operations)(self, self.any())
            if result.size <= LARGEST:
                self.values.append(result)
        return self.values

    def any(self):
        return self.values[-1] if self.pick.random() < 0.5 else self.pick.choice(self.values)

    def axis(self, x):
        return self.pick.randrange(x.ndim)

    def fitted(self, shape):
        """Some value, made to broadcast to `shape`."""
        y = self.pick.choice(self.values)
        if y.ndim <= len(shape) and all(
            a in (1, b) for a, b in zip(y.shape[::-1], shape[::-1], strict=False)
        ):
            return y
        return self.filled(y, shape)

    def filled(self, y, shape):
        count = math.prod(shape)
        if not y.size:
            return xp.full(shape, 0.25, dtype=y.dtype)
        flat = xp.reshape(y, -1)
        return xp.reshape(flat[:count] if count <= y.size else flat[np.arange(count) % y.size], shape)

    def window(self, x):
        def entry(size):
            if size and self.pick.random() < 0.25:
                return self.pick.randrange(-size, size)
            start = self.pick.choice([None, None, 1, size // 2])
            return slice(start, self.pick.choice([None, None, -1]), self.pick.choice([1, 1, 1, 2, -1]))

        return tuple(map(entry, x.shape))

    def positions(self, x, axis):
        """Indices along an axis that repeat, and that are computed from an argument."""
        size = x.shape[axis]
        picked = np.array([self.pick.randrange(-size, size) for _ in range(self.pick.choice([1, 3, 6]))])
        return (slice(None),) * axis + (picked * xp.astype(xp.all(self.values[0] < 9), xp.int64),)

    def body(self):
        """A random function that returns an array like its first argument, and closes over our values."""
        seed, outer = self.pick.getrandbits(32), self.pick.choice(self.values)

        def function(x, *rest):
            inner = Program(seed, [self.values[0], outer, *rest, x], self.depth - 1)
            return xp.tanh(inner.filled(inner.run(3)[-1], x.shape) + x)

        return function


def unary(p, x):
    functions = [xp.sin, xp.cos, xp.tanh, xp.negative, lambda x: xp.exp(-x * x), lambda x: xp.log1p(x**2)]
    functions += [lambda x: (1 + x * x) ** -1.5, lambda x: xp.sqrt(1 + x * x), lambda x: xp.atan(x) ** 3]
    return p.pick.choice(functions)(x)


def binary(p, x):
    functions = [xp.add, xp.subtract, xp.multiply, xp.logaddexp, lambda x, y: x / (1 + y * y)]
    return p.pick.choice(functions)(x, p.fitted(x.shape)) * 0.7


def select(p, x):
    mask = np.random.default_rng(p.pick.getrandbits(32)).random(x.shape[-1:]) < 0.5
    return xp.where(mask & (x < 9), x, p.fitted(x.shape))


def reduce(p, x):
    axes = tuple(axis for axis in range(x.ndim) if p.pick.random() < 0.5)
    keepdims, count = p.pick.random() < 0.5, math.prod(x.shape[axis] for axis in axes)
    if p.pick.random() < 0.2 and count < 20:
        return xp.prod(xp.cos(x), axis=axes, keepdims=keepdims)
    return xp.sum(x, axis=axes, keepdims=keepdims) / max(count, 1)


def softmax(p, x):
    if not x.ndim or not x.size:
        return x
    axis = p.axis(x)
    weights = xp.exp(x - fd.stop_gradient(xp.max(x, axis=axis, keepdims=True)))
    return weights / xp.sum(weights, axis=axis, keepdims=True) + fd.stop_gradient(xp.min(x))


def transpose(p, x):
    return xp.permute_dims(x, p.pick.sample(range(x.ndim), x.ndim))


def reshape(p, x):
    shapes = [(x.size,), x.shape[::-1], (1, *x.shape)[-4:] if x.ndim < 4 else x.shape]
    if x.ndim > 1:
        shapes += [(x.shape[0] * x.shape[1], *x.shape[2:]), (*x.shape[:-2], x.shape[-2] * x.shape[-1])]
    return xp.reshape(x, p.pick.choice(shapes))


def outer(p, x):
    y = p.fitted((p.pick.choice([2, 3, 6]),))
    return x[..., None] * y if x.ndim < 4 else x


def cut(p, x):
    return x[p.window(x)] * 1


def join(p, x):
    y = xp.broadcast_to(p.fitted(x.shape), x.shape)
    if x.ndim and p.pick.random() < 0.6:
        return xp.concat([x, y, x][: p.pick.choice([2, 3])], axis=p.axis(x))
    return xp.stack([x, y], axis=p.pick.randint(0, x.ndim)) if x.ndim < 4 else x


def gather(p, x):
    return x[p.positions(x, p.axis(x))] if x.ndim and x.size else x


def assign(p, x):
    y = xp.asarray(x, copy=True)
    for _ in range(p.pick.choice([1, 1, 3])):
        index = p.positions(x, p.axis(x)) if x.ndim and x.size and p.pick.random() < 0.4 else p.window(x)
        part = p.fitted(y[index].shape)
        if p.pick.random() < 0.5:
            y = y.at[index].add(0.3 * part)
        else:
            y[index] = part if p.pick.random() < 0.5 else xp.sin(y[index]) * part
    return y


def running_sum(p, x):
    return xp.cumulative_sum(x, axis=(axis := p.axis(x))) / max(x.shape[axis], 1) if x.ndim else x


def matmul(p, x):
    if not x.ndim:
        return x
    depth, width = x.shape[-1], p.pick.choice([1, 3, 9, 20])
    if depth * width > LARGEST:
        return x
    batch = x.shape[:-2] if p.pick.random() < 0.3 else ()
    y = p.filled(p.pick.choice(p.values), (*batch, width, depth)).mT
    product = x @ (y / max(depth, 1))
    return product if p.pick.random() < 0.5 else fd.nn.relu(product + 4 + p.fitted((width,)) ** 2) / 4


def dense(p, x):
    if x.ndim < 2 or x.shape[-1] > 300:
        return x
    y = p.filled(p.pick.choice(p.values), (x.shape[-1], 11))
    return xp.tanh((x / max(x.shape[-1], 1)) @ y + p.filled(p.values[0], (11,)))


def whole_numbers(p, x):
    """Integer and boolean work. It starts from constants, since rounding would make a computed one jump."""
    dtype = p.pick.choice([xp.int8, xp.uint8, xp.int16, xp.int32, xp.uint32, xp.int64, xp.uint64])
    drawn = np.random.default_rng(p.pick.getrandbits(32)).integers(-300, 300, x.shape).astype(dtype)
    n = xp.where(x < 9, drawn, 0)
    functions = [lambda n: n * n + 77, lambda n: -n, lambda n: n // (n % 5), lambda n: n << 3, xp.abs]
    functions += [lambda n: n >> (n % 9), lambda n: ~n ^ 21, lambda n: xp.clip(n, 3, 90), xp.sign]
    functions += [lambda n: n * ((n > 9) ^ (n % 2 == 0)), lambda n: n + xp.any(n == 7) + xp.all(n != 8)]
    if x.ndim and x.size:
        axis = p.axis(x)
        functions += [
            lambda n: n + xp.sum(n, axis=axis, keepdims=True, dtype=dtype),
            lambda n: n - xp.max(n, axis=axis, keepdims=True),
            lambda n: n * xp.prod(n | 1, axis=axis, keepdims=True, dtype=dtype),
            lambda n: xp.cumulative_sum(n, axis=axis, dtype=dtype),
            lambda n: n + xp.astype(xp.argmin(n, axis=axis, keepdims=True), dtype),
            lambda n: n * xp.any(n > 100, axis=axis, keepdims=True),
            lambda n: xp.take_along_axis(n, xp.astype(n % 101, xp.int64) % x.shape[axis], axis=axis),
        ]
    for _ in range(3):
        n = p.pick.choice(functions)(n)
    return x * xp.astype(n % 13, x.dtype) / 12


def half(p, x):
    """Half precision, on values that are exactly the same either way."""
    drawn = np.random.default_rng(p.pick.getrandbits(32)).uniform(-1, 1, x.shape).astype(np.float16)
    h = xp.where(x < 9, drawn, 0)
    functions = [lambda h: h * h - h, lambda h: xp.flip(h) / (2 + h), lambda h: h.at[p.window(h)].add(0.3)]
    return x * xp.astype(p.pick.choice(functions)(h), x.dtype)


def sparse(p, x):
    """A constant that is mostly zeros, as the basis of a Jacobian is."""
    if not x.ndim or x.shape[-1] > 16:
        return x
    table = np.eye(x.shape[-1], k=p.pick.choice([0, 0, 1]), dtype=x.dtype) * p.pick.choice([1, -0.5])
    if x.ndim > 3 or p.pick.random() < 0.3:
        return x @ table
    return p.pick.choice([xp.add, xp.subtract, xp.multiply])(table, x[..., None]) * 0.7


def pool(p, x):
    """A reduction over the middle of an array with a short last axis, and perhaps a batch of one."""
    if not 1 < x.ndim < 4 or not x.size:
        return x
    y = xp.exp(-(xp.stack([x, 0.5 * x, -x], axis=-1) ** 2))[(None,) * (x.ndim < 3)]
    return xp.mean(y, axis=p.pick.choice([(0, 2), (1,), (0, 1), (2,)]))


def recur(p, x):
    """Products inside a scan: with the carry, with the rows, and with neither."""
    width, rows, reverse = p.pick.choice([3, 9, 20]), p.pick.choice([1, 2, 9]), p.pick.random() < 0.5
    w, u = (p.filled(p.pick.choice(p.values), (width, width)) / width for _ in range(2))

    def step(h, item):
        new = xp.tanh(h @ w + xp.sin(item) @ (u @ w).T + w[0])
        return new, (h @ u)[::-1]

    last, ys = fd.scan(step, p.filled(x, (rows, width)), p.filled(x, (4, rows, width)), reverse=reverse)
    return ys + last


def edit(p, x):
    """Branches in a loop that change parts of some arrays, swap them, and also return their old elements."""
    if not x.ndim or not x.size:
        return x
    changes = [
        lambda i, a, b: (a, b, a),
        lambda i, a, b: (a.at[i].set(xp.sin(a[i - 1])), b, a),
        lambda i, a, b: (a.at[i].multiply(0.5), b.at[i].set(a[i]), b[::-1]),
        lambda i, a, b: (a, b.at[-i].set(0.2), a.at[i].set(b[0])),
        lambda i, a, b: (fd.fori_loop(0, 2, lambda _, a: 0.5 * a[::-1], a), b, a.at[i].set(0.1)),
        lambda i, a, b: (b, a.at[i].set(b[i]), 0.5 * b),
    ]
    branches, order = p.pick.choices(changes, k=3), p.pick.sample(range(3), 3)
    order = order if p.pick.random() < 0.5 else range(3)

    def step(i, state):
        new = fd.switch(i % 3, branches, i % len(x), *state[:2])
        new = (*new[:2], (new[2] + state[2]) / 2)
        return tuple(new[k] for k in order)

    a, b, c = fd.fori_loop(0, 4, step, (xp.cos(x), x, x))
    return (a + 2 * b - c) / 3


def scan(p, x):
    first, second, xs, reverse = p.body(), p.body(), p.pick.choice(p.values), p.pick.random() < 0.5
    xs = xs[:5] if xs.ndim else xp.stack([xs, -xs])

    def step(carry, item):
        return (carry[1], first(carry[0], item)), second(item, carry[1])

    (a, b), ys = fd.scan(step, (x, 0.5 * x), xs, reverse=reverse)
    p.values.append(ys)
    return (a + b) / 2


def fill(p, x):
    if not x.ndim or not x.size:
        return x
    body = p.body()
    return fd.fori_loop(0, min(x.shape[0], 4), lambda i, y: y.at[i].set(body(y[i - 1])), x)


def loop(p, x):
    body, steps = p.body(), xp.astype(xp.all(p.values[0] < 9), xp.int64) * p.pick.randint(0, 3)
    return fd.while_loop(lambda s: s[0] < steps, lambda s: (s[0] + 1, body(s[1])), (0, x), max_steps=3)[1]


def branch(p, x):
    return fd.switch(xp.sum(p.values[0] > 0) % 3, [p.body(), lambda x: x, p.body()], x)


def transform(p, x):
    body = p.body()
    choices = [
        lambda: fd.grad(lambda x: xp.sum(body(x)))(x) / max(x.size, 1),
        lambda: fd.jvp(body, (x,), (xp.cos(x),))[1],
        lambda: fd.vmap(body)(x[:3]) if x.ndim else x,
        lambda: fd.jit(body)(x) if isinstance(x._value, fd.core.trace.Tracer) and compiling() else body(x),
        lambda: fd.checkpoint(body)(x),
    ]
    return xp.tanh(p.pick.choice(choices)())


def compiling():
    """An inner jit is inlined under an outer one. Op by op it would compile, and so be no reference."""
    return any(trace.transform == "jit" for trace in fd.core.trace.open_traces())


PLAIN = [unary, unary, binary, binary, select, reduce, reduce, softmax, transpose, reshape, outer]
PLAIN += [cut, join, gather, assign, running_sum, matmul, dense, whole_numbers, half, sparse, pool]
NESTED = [scan, recur, fill, edit, loop, branch, transform, transform]


def values_and_gradients(seed, length, depth):
    """A function that returns some of a program's values, and the gradients of a sum over them."""

    def loss(*arguments):
        values = Program(seed, arguments, depth).run(length)
        shown = [values[-1], values[len(values) // 2], values[-2]]
        return sum(xp.sum(xp.sin(value + 0.3)) for value in shown), shown

    return fd.value_and_grad(loss, argnums=(0, 1, 2), has_aux=True)


def mapped(function, count):
    """`function` over a batch of `count` scaled copies of its first argument."""

    def run(x, *rest):
        scales = xp.linspace(0.5, 1, count, dtype=x.dtype)
        return fd.vmap(lambda scale: function(scale * x, *rest))(scales)

    return run


def jacobians(seed, length, depth):
    """A function that returns a batch of a program's Jacobians in a few numbers that scale its arguments."""

    def run(*arguments):
        def result(v):
            scaled = [x * xp.cos(v[i] - v[-1 - i]) for i, x in enumerate(arguments)]
            program = Program(seed, [*scaled, v], depth)
            return program.filled(program.run(length)[-1], (3,))

        shape = (67, 3 + seed % 10)
        points = np.random.default_rng(seed).uniform(-1, 1, shape) * xp.all(arguments[0] < 9)
        return fd.vmap(fd.jacfwd(result))(xp.astype(points, arguments[0].dtype))

    return run
