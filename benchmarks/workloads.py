"""The work that fandhe is timed on. Each returns a pure function and its NumPy arguments."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

Workload = tuple[Callable[..., Any], tuple[Any, ...]]
rng = np.random.default_rng(0)


def normal(*shape: int, scale: float = 1.0, dtype: Any = np.float32) -> np.ndarray:
    return (scale * rng.standard_normal(shape)).astype(dtype)


def dense(n_in: int, n_out: int, dtype: Any = np.float32) -> list[np.ndarray]:
    return [normal(n_in, n_out, scale=n_in**-0.5, dtype=dtype), normal(n_out, scale=0.1, dtype=dtype)]


def sgd_step(lib: Any, loss: Callable[..., Any]) -> Callable[..., Any]:
    value_and_grad = lib.value_and_grad(loss)

    def step(params: Any, *batch: Any) -> Any:
        value, grads = value_and_grad(params, *batch)
        return value, lib.tree_map(lambda p, g: p - 0.5 * g, params, grads)

    return step


def mlp(lib: Any) -> Callable[..., Any]:
    relu = lib.op("relu")

    def forward(params: Any, x: Any) -> Any:
        for w, b in params[:-1]:
            x = relu(x @ w + b)
        return x @ params[-1][0] + params[-1][1]

    return forward


def matmul(lib: Any, n: int = 1024, dtype: Any = np.float32) -> Workload:
    return (lambda a, b: a @ b), (normal(n, n, dtype=dtype), normal(n, n, dtype=dtype))


def mlp_predict(lib: Any, sizes: tuple[int, ...] = (784, 256, 10), batch: int = 64) -> Workload:
    params = [dense(a, b) for a, b in pairwise(sizes)]
    return mlp(lib), (params, normal(batch, sizes[0]))


def mlp_train(lib: Any, sizes: tuple[int, ...] = (784, 256, 10), batch: int = 64) -> Workload:
    forward, (params, x) = mlp_predict(lib, sizes, batch)
    cross_entropy = lib.op("cross_entropy")
    step = sgd_step(lib, lambda p, x, y: cross_entropy(forward(p, x), y))
    return step, (params, x, rng.integers(0, sizes[-1], batch))


def cnn_train(lib: Any, batch: int = 32, side: int = 32, width: int = 32) -> Workload:
    conv, pool, relu, cross_entropy = map(lib.op, ["conv2d", "max_pool2d", "relu", "cross_entropy"])

    def loss(params: Any, x: Any, y: Any) -> Any:
        for w, b in params[:-1]:
            x = pool(relu(conv(x, w, b, padding=1)), 2)
        return cross_entropy(lib.xp.reshape(x, (batch, -1)) @ params[-1][0] + params[-1][1], y)

    channels = [(3, width), (width, 2 * width)]
    params = [[normal(o, i, 3, 3, scale=(9 * i) ** -0.5), normal(o, scale=0.1)] for i, o in channels]
    params.append(dense(2 * width * (side // 4) ** 2, 10))
    return sgd_step(lib, loss), (params, normal(batch, 3, side, side), rng.integers(0, 10, batch))


def gpt_train(lib: Any, batch: int = 8, time: int = 128, width: int = 128, layers: int = 4) -> Workload:
    xp, heads, vocabulary = lib.xp, 4, 256
    norm, gelu, cross_entropy = map(lib.op, ["layer_norm", "gelu", "cross_entropy"])
    attend = lib.op("scaled_dot_product_attention")

    def linear(x: Any, layer: Any) -> Any:
        return x @ layer[0] + layer[1]

    def loss(params: Any, tokens: Any, targets: Any) -> Any:
        x = params["embed"][tokens] + params["position"]
        for block in params["blocks"]:
            qkv = xp.reshape(linear(norm(x, *block["norm1"]), block["qkv"]), (batch, time, 3, heads, -1))
            q, k, v = xp.unstack(xp.permute_dims(qkv, (2, 0, 3, 1, 4)))
            mixed = xp.permute_dims(attend(q, k, v, is_causal=True), (0, 2, 1, 3))
            x = x + linear(xp.reshape(mixed, x.shape), block["out"])
            x = x + linear(gelu(linear(norm(x, *block["norm2"]), block["up"])), block["down"])
        return cross_entropy(xp.reshape(linear(x, params["head"]), (-1, vocabulary)), targets)

    def block() -> dict[str, Any]:
        return {
            "down": dense(4 * width, width),
            "norm1": [1 + normal(width, scale=0.1), normal(width, scale=0.1)],
            "norm2": [1 + normal(width, scale=0.1), normal(width, scale=0.1)],
            "out": dense(width, width),
            "qkv": dense(width, 3 * width),
            "up": dense(width, 4 * width),
        }

    params = {
        "blocks": [block() for _ in range(layers)],
        "embed": normal(vocabulary, width),
        "head": dense(width, vocabulary),
        "position": normal(time, width),
    }
    tokens = rng.integers(0, vocabulary, (batch, time))
    return sgd_step(lib, loss), (params, tokens, rng.integers(0, vocabulary, batch * time))


def lstm_train(lib: Any, batch: int = 16, time: int = 100, width: int = 64) -> Workload:
    xp, sigmoid = lib.xp, lib.op("sigmoid")

    def loss(params: Any, xs: Any, start: Any) -> Any:
        def cell(state: Any, x: Any) -> Any:
            gates = xp.concat([x, state[0]], axis=1) @ params[0] + params[1]
            i, f, g, o = (gates[:, k * width : (k + 1) * width] for k in range(4))
            c = sigmoid(f) * state[1] + sigmoid(i) * xp.tanh(g)
            h = sigmoid(o) * xp.tanh(c)
            return (h, c), h

        return xp.mean((lib.scan(cell, (start, start), xs)[1] - xs) ** 2)

    params = dense(2 * width, 4 * width)
    return sgd_step(lib, loss), (params, normal(time, batch, width), normal(batch, width))


def per_example_grads(lib: Any, sizes: tuple[int, ...] = (64, 128, 10), batch: int = 128) -> Workload:
    forward, (params, x) = mlp_predict(lib, sizes, batch)
    grad = lib.grad(lambda p, x, y: lib.xp.sum((forward(p, x) - y) ** 2))
    return lib.vmap(grad, (None, 0, 0)), (params, x, normal(batch, sizes[-1]))


def pinn_train(lib: Any, points: int = 1024, width: int = 32) -> Workload:
    """Poisson residual: a gradient through a vmapped Hessian, so third order."""
    xp = lib.xp

    def field(x: Any, params: Any) -> Any:
        for w, b in params[:-1]:
            x = xp.tanh(x @ w + b)
        return xp.sum(x @ params[-1][0])

    def loss(params: Any, xs: Any) -> Any:
        h = lib.vmap(lib.hessian(field), (0, None))(xs, params)
        return xp.mean((h[:, 0, 0] + h[:, 1, 1] - xp.sin(xs[:, 0])) ** 2)

    params = [dense(2, width), dense(width, width), dense(width, width), dense(width, 1)[:1]]
    return sgd_step(lib, loss), (params, normal(points, 2))


def mixture_grad(lib: Any, n: int = 10_000, d: int = 10, k: int = 25) -> Workload:
    """Log-likelihood of a Gaussian mixture with full precision factors."""
    xp, logsumexp = lib.xp, lib.op("logsumexp")

    def likelihood(params: Any, x: Any, identity: Any) -> Any:
        weights, means, log_diagonal, lower = params
        factor = xp.tril(lower, k=-1) + identity * xp.exp(log_diagonal)[:, :, None]
        whitened = (x[None] - means[:, None]) @ factor.mT
        scores = (weights + xp.sum(log_diagonal, axis=1))[:, None] - 0.5 * xp.sum(whitened**2, axis=2)
        return xp.sum(logsumexp(scores, axis=0)) - n * logsumexp(weights)

    wide = partial(normal, dtype=np.float64)
    params = [wide(k), wide(k, d), wide(k, d, scale=0.1), wide(k, d, d, scale=0.1)]
    return lib.value_and_grad(likelihood), (params, wide(n, d), np.eye(d))


def particles_grad(lib: Any, n: int = 1000) -> Workload:
    """Forces of a softened Lennard-Jones potential over all pairs."""
    xp = lib.xp

    def energy(x: Any) -> Any:
        inverse6 = (1 / (xp.sum((x[:, None] - x[None]) ** 2, axis=-1) + 0.5)) ** 3
        return xp.sum(inverse6**2 - inverse6)

    return lib.value_and_grad(energy), (normal(n, 3, scale=4, dtype=np.float64),)


def ode_grad(lib: Any, steps: int = 1000) -> Workload:
    """Sensitivity of a Runge-Kutta solution of the Lorenz system."""
    xp, h = lib.xp, 1e-3

    def loss(p: Any, start: Any) -> Any:
        def slope(s: Any) -> Any:
            return xp.stack([p[0] * (s[1] - s[0]), s[0] * (p[1] - s[2]) - s[1], s[0] * s[1] - p[2] * s[2]])

        def step(s: Any, _: None) -> Any:
            k1 = slope(s)
            k2 = slope(s + h / 2 * k1)
            k3 = slope(s + h / 2 * k2)
            s = s + h / 6 * (k1 + 2 * k2 + 2 * k3 + slope(s + h * k3))
            return s, s

        return xp.mean(lib.scan(step, start, None, length=steps)[1] ** 2)

    return lib.value_and_grad(loss), (np.array([10, 28, 8 / 3]), np.ones(3))


def camera_jacobians(lib: Any, n: int = 30_000) -> Workload:
    """Bundle adjustment: one small Jacobian for each observation."""
    xp = lib.xp

    def project(v: Any) -> Any:
        angle = xp.sqrt(xp.sum(v[:3] ** 2))
        axis, point = v[:3] / angle, v[6:9] - v[3:6]
        turned = (
            point * xp.cos(angle)
            + xp.linalg.cross(axis, point) * xp.sin(angle)
            + axis * xp.sum(axis * point) * (1 - xp.cos(angle))
        )
        image = turned[:2] / (turned[2] + 20)
        radius2 = xp.sum(image**2)
        return v[9] * image * (1 + v[10] * radius2 + v[11] * radius2**2)

    return lib.vmap(lib.jacfwd(project)), (normal(n, 12, dtype=np.float64),)


def rosenbrock_hessian(lib: Any, n: int = 200) -> Workload:
    def rosenbrock(x: Any) -> Any:
        return lib.xp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    return lib.hessian(rosenbrock), (normal(n, dtype=np.float64),)


def logistic_grad(lib: Any, n: int = 200, d: int = 10) -> Workload:
    """A small log-density, as a sampler or an optimiser calls it millions of times."""
    xp = lib.xp

    def density(w: Any, x: Any, sign: Any) -> Any:
        return -xp.sum(xp.log1p(xp.exp(-sign * (x @ w)))) - 0.5 * xp.sum(w * w)

    wide = partial(normal, dtype=np.float64)
    return lib.value_and_grad(density), (wide(d), wide(n, d), np.sign(wide(n)))


def python_loop_grad(lib: Any, steps: int = 250) -> Workload:
    """A thousand tiny operations: the cost of dispatch alone."""

    def iterate(x: Any) -> Any:
        for _ in range(steps):
            x = x + 0.01 * lib.xp.sin(x * x)
        return lib.xp.sum(x)

    return lib.value_and_grad(iterate), (normal(8, dtype=np.float64),)


WORKLOADS: dict[str, Callable[[Any], Workload]] = {
    f.__name__: f
    for f in [
        matmul,
        mlp_predict,
        mlp_train,
        cnn_train,
        gpt_train,
        lstm_train,
        per_example_grads,
        pinn_train,
        mixture_grad,
        particles_grad,
        ode_grad,
        camera_jacobians,
        rosenbrock_hessian,
        logistic_grad,
        python_loop_grad,
    ]
}
