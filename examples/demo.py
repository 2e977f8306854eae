"""A fit of another package's function, derivatives beside closed forms, and a network that reads digits."""

import fluids
import numpy as np
from scipy.optimize import least_squares
from sklearn.datasets import load_digits
from tqdm import trange

import fandhe as fd
import fandhe.numpy as xp
from fandhe import nn, optim, random

FLOWS = np.geomspace(0.2, 20, 25)  # kg/s
PIPE = np.array([50.0, 0.15])  # its diameter and roughness, in mm


def pressure_drops(pipe):
    """Across 100 m of pipe, for water. `fluids` is written with `math`, and solves an implicit equation."""
    diameter, roughness = pipe / 1000
    return np.array([fluids.one_phase_dP(flow, 998.0, 1e-3, diameter, roughness, L=100.0) for flow in FLOWS])


def fit_pipe():
    """The pipe that best explains simulated measurements with 2% noise, and its standard errors."""
    measured = pressure_drops(PIPE) * np.random.default_rng(0).normal(1, 0.02, len(FLOWS))

    def residuals(pipe):
        return np.log(pressure_drops(pipe) / measured)

    jacobian = fd.jacfwd(fd.adapt(residuals))
    fit = least_squares(residuals, [40.0, 0.05], jacobian, bounds=(0, np.inf))
    variance = 2 * fit.cost / (len(FLOWS) - len(PIPE))
    return fit.x, np.sqrt(variance * np.diag(np.linalg.inv(fit.jac.T @ fit.jac)))


def derivatives():
    """For `f(x) = sum(x**2 * sin(x))`, each derivative as `(fandhe's, the closed form)`."""
    x, v = np.array([0.5, 1.0, 2.0]), np.array([1.0, -1.0, 0.5])

    def terms(x):
        return x**2 * xp.sin(x)

    def f(x):
        return xp.sum(terms(x))

    slope = 2 * x * np.sin(x) + x**2 * np.cos(x)
    curvature = (2 - x**2) * np.sin(x) + 4 * x * np.cos(x)
    product = fd.jvp_create_graph(terms, (x,), (v,))
    return {
        "grad": (fd.grad(f)(x), slope),
        "hessian": (fd.hessian(f)(x), np.diag(curvature)),
        "jvp_create_graph: J v": (product[1], slope * v),
        "jvp_create_graph: gradient of sum(J v)": (product.vjp(np.ones(3))[0], curvature * v),
    }


def train(epochs=40, batch_size=64, dtype=xp.float32):
    """The held-out accuracy of an MLP on scikit-learn's digits, with activations in `dtype`."""
    images, labels = load_digits(return_X_y=True)
    images = xp.asarray(images / 16, dtype)
    rng = np.random.default_rng(0)
    held_out, seen = np.split(rng.permutation(len(labels)), [len(labels) // 5])

    model = nn.Sequential(nn.Linear(64, 256), nn.relu, nn.Linear(256, 10))
    params = model.init(random.key(0))
    opt = optim.adamw(5e-3)
    state = opt.init(params)

    @fd.jit
    def step(params, state, x, y):
        loss, grads = fd.value_and_grad(lambda p: nn.cross_entropy(model.apply(p, x), y))(params)
        updates, state = opt.update(optim.clip_grad_norm(grads, 1.0), state, params)
        return optim.apply_updates(params, updates), state, loss

    for _ in (bar := trange(epochs, desc="training", unit="epoch")):
        order = rng.permutation(seen)
        for rows in order[: len(order) - len(order) % batch_size].reshape(-1, batch_size):
            params, state, loss = step(params, state, images[rows], labels[rows])
        bar.set_postfix(loss=f"{loss:.4f}", refresh=False)
    guesses = xp.argmax(model.apply(params, images[held_out]), axis=1)
    return float(xp.mean(guesses == labels[held_out]))


def main():
    print("Fitting fluids.one_phase_dP, unchanged, to 25 simulated pressure drops with exact Jacobians")
    for name, value, error, truth in zip(("diameter ", "roughness"), *fit_pipe(), PIPE, strict=True):
        print(f"  {name}  {value:6.3f} ± {error:.3f} mm  (simulated with {truth})")
    print("\nf(x) = sum(x**2 * sin(x)) at x = [0.5, 1, 2], with v = [1, -1, 0.5]")
    for name, pair in derivatives().items():
        print(f"\n{name}")
        for label, value in zip(("  fandhe       ", "  closed form  "), pair, strict=True):
            print(label + np.array2string(np.asarray(value) + 0, precision=10, prefix=label))
    print("\nAn MLP on 1,797 handwritten digits, a fifth of them held out", flush=True)
    print(f"held-out accuracy: {train():.1%}")


if __name__ == "__main__":
    main()
