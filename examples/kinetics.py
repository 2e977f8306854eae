"""Fits a stiff model of chemical kinetics, written in plain SciPy, to data, and gives standard errors.

Run `python examples/kinetics.py [plot.png]`. It needs SciPy and matplotlib.
"""

import sys

import numpy as np
from matplotlib.figure import Figure
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares

import fandhe as fd

NAMES = ("A -> B", "2 B -> B + C", "B + C -> A + C")
TRUTH = np.array([0.04, 3e7, 1e4])
GUESS = np.array([0.2, 5e6, 1e3])
TIMES = np.logspace(-4, 5, 37)
# B is scarce, and is measured on a finer scale.
ERRORS = np.array([[1e-2], [5e-7], [1e-2]])


def reactions(t, y, k):
    """Robertson's reactions, whose rates span nine orders of magnitude."""
    a, b, c = y
    return [k[2] * b * c - k[0] * a, k[0] * a - k[1] * b**2 - k[2] * b * c, k[1] * b**2]


def concentrations(rates, times=TIMES):
    solution = solve_ivp(
        reactions, (0, times[-1]), [1, 0, 0], "Radau", times, args=(rates,), rtol=1e-7, atol=1e-12
    )
    return solution.y


def residuals(log_rates, data):
    return ((concentrations(np.exp(log_rates)) - data) / ERRORS).ravel()


def measurements():
    exact = concentrations(TRUTH)
    return exact + ERRORS * np.random.default_rng(0).normal(size=exact.shape)


def fit(data):
    """The rates and their standard errors. The code above knows nothing of fandhe."""
    model = fd.adapt(residuals)
    best = least_squares(fd.jit(model), np.log(GUESS), fd.jit(fd.jacfwd(model)), args=(data,))
    rates = np.exp(best.x)
    return rates, rates * np.sqrt(np.diag(np.linalg.inv(best.jac.T @ best.jac)))


def plot(data, rates, path):
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes, times = figure.subplots(), np.logspace(-4, 5, 300)
    guessed, fitted = concentrations(GUESS, times), concentrations(rates, times)
    for i, (name, scale) in enumerate({"A": 1, "B times 20,000": 2e4, "C": 1}.items()):
        axes.errorbar(TIMES, scale * data[i], scale * ERRORS[i, 0], fmt=f"C{i}o", markersize=3, label=name)
        axes.plot(times, scale * guessed[i], f"C{i}:", times, scale * fitted[i], f"C{i}-")
    axes.set(xscale="log", xlabel="time", ylabel="concentration", ylim=(-0.05, 1.1))
    axes.set_title("Data, first guess (dotted) and fit")
    axes.legend(frameon=False)
    figure.savefig(path)


def main(path="kinetics.png"):
    data = measurements()
    rates, errors = fit(data)
    for name, rate, error, truth in zip(NAMES, rates, errors, TRUTH, strict=True):
        print(f"{name:16} fitted {rate:.3e} +- {error:.1e}  true {truth:.3e}")
    plot(data, rates, path)
    print(f"The plot is in {path}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
