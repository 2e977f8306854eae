"""Fits the four rates of a predator and prey model to noisy counts, by differentiating through the solver.

Run `python examples/ode_fit.py [plot.png]`. It needs matplotlib.
"""

import sys

import numpy as np
from matplotlib.figure import Figure

import fandhe as fd
import fandhe.numpy as xp
from fandhe import optim

NAMES = ("prey growth", "predation", "predator growth", "predator death")
TRUTH = np.array([1.1, 0.4, 0.1, 0.4])
GUESS = np.array([0.8, 0.3, 0.15, 0.5])
START = np.array([10.0, 5.0])
STEP, STEPS = 0.05, 400
OBSERVED = slice(9, None, 10)


def change(populations, rates):
    """The Lotka-Volterra equations."""
    prey, predators = populations
    return xp.stack([prey * (rates[0] - rates[1] * predators), predators * (rates[2] * prey - rates[3])])


def solve(rates):
    """Both populations after each step of the classical Runge-Kutta method."""

    def step(y, _):
        k1 = change(y, rates)
        k2 = change(y + STEP / 2 * k1, rates)
        k3 = change(y + STEP / 2 * k2, rates)
        k4 = change(y + STEP * k3, rates)
        y = y + STEP / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        return y, y

    return fd.scan(step, START, length=STEPS)[1]


def observations():
    exact = solve(TRUTH)[OBSERVED]
    return exact * np.random.default_rng(0).lognormal(0, 0.1, exact.shape)


@fd.jit
def fit(counts):
    """The rates, and the loss at each step of Adam. The solver, its gradient and Adam are one C function."""
    optimizer = optim.adam(optim.cosine_decay_schedule(0.05, 2000))

    def loss(log_rates):
        return xp.mean(xp.log(solve(xp.exp(log_rates))[OBSERVED] / counts) ** 2)

    def step(carry, _):
        log_rates, state = carry
        value, gradient = fd.value_and_grad(loss)(log_rates)
        updates, state = optimizer.update(gradient, state, log_rates)
        return (optim.apply_updates(log_rates, updates), state), value

    first = xp.log(GUESS)
    (log_rates, _), losses = fd.scan(step, (first, optimizer.init(first)), length=2000)
    return xp.exp(log_rates), losses


def plot(counts, rates, losses, path):
    figure = Figure(figsize=(10, 4), layout="constrained")
    curves, progress = figure.subplots(1, 2, width_ratios=(2, 1))
    times, guessed, fitted = STEP * np.arange(1, STEPS + 1), solve(GUESS), solve(rates)
    for i, name in enumerate(("prey", "predators")):
        curves.plot(times[OBSERVED], counts[:, i], f"C{i}o", markersize=4, label=f"{name}, counted")
        curves.plot(times, guessed[:, i], f"C{i}:", label="first guess")
        curves.plot(times, fitted[:, i], f"C{i}-", label="fit")
    curves.set(xlabel="time", ylabel="population")
    figure.legend(loc="outside upper center", ncols=6, frameon=False)
    progress.semilogy(losses, "k")
    progress.set(xlabel="step of Adam", ylabel="mean squared error of the logarithms")
    figure.savefig(path)


def main(path="ode_fit.png"):
    counts = observations()
    rates, losses = fit(counts)
    for name, guess, rate, truth in zip(NAMES, GUESS, rates, TRUTH, strict=True):
        print(f"{name:16} guessed {guess:.3f}  fitted {rate:.3f}  true {truth:.3f}")
    plot(counts, rates, losses, path)
    print(f"The plot is in {path}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
