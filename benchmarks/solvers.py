"""Times compiled gradients through plain SciPy solvers under `fd.adapt`, against Diffrax and Optimistix.

    python solvers.py             # all
    python solvers.py stiff_ode

For an ODE, each library runs at the loosest tolerance, in steps of half a decade, from which on its gradient
is within 1e-5 of a reference. A peer's time is that of the fastest of its methods.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from typing import Any

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import optimistix
from scipy.integrate import solve_ivp
from scipy.optimize import brentq, newton

import fandhe as fd

jax.config.update("jax_enable_x64", True)
Function = Callable[..., Any]
ACCURACY = 1e-5
TOLERANCES = 10.0 ** -np.arange(2, 10.5, 0.5)


def predators(t: Any, y: Any, k: Any) -> list[Any]:
    return [y[0] * (k[0] - k[1] * y[1]), y[1] * (k[2] * y[0] - k[3])]


def robertson(t: Any, y: Any, k: Any) -> list[Any]:
    slow, fast, back = k[0] * y[0], k[1] * y[1] ** 2, k[2] * y[1] * y[2]
    return [back - slow, slow - fast - back, fast]


def ode_fit(
    rhs: Function, rates: Any, y0: Any, times: Any, method: str, floor: float, peers: list[Any]
) -> dict[str, Function]:
    """The gradient of a squared misfit in the logarithms of the rates. `atol` is `floor` times `rtol`."""

    def solution(logs: Any, tolerance: Any) -> Any:
        options = {"args": (np.exp(logs),), "rtol": tolerance, "atol": floor * tolerance}
        return solve_ivp(rhs, (0, times[-1]), y0, method, times, **options).y

    logs = np.log(rates)
    data = solution(logs + 0.1 * np.cos(np.arange(logs.size)), 1e-8)

    def loss(logs: Any, tolerance: Any) -> Any:
        return np.sum((solution(logs, tolerance) - data) ** 2)

    def peer(solver: Any, adjoint: Any, derivative: Function) -> Function:
        def loss(logs: Any, tolerance: Any) -> Any:
            found = diffrax.diffeqsolve(
                diffrax.ODETerm(lambda *args: jnp.stack(rhs(*args))), solver, 0, times[-1], None,
                jnp.array(y0), jnp.exp(logs), saveat=diffrax.SaveAt(ts=times), adjoint=adjoint,
                stepsize_controller=diffrax.PIDController(tolerance, floor * tolerance),
            )  # fmt: skip
            return jnp.sum((found.ys.T - data) ** 2)

        return jax.jit(derivative(loss))

    steps = 1e-4 * np.eye(logs.size)
    reference = np.array([(loss(logs + h, 1e-12) - loss(logs - h, 1e-12)) / 2e-4 for h in steps])
    gradients = {"fandhe": fd.jit(fd.grad(fd.adapt(loss)))}
    for solver in peers:
        name = type(solver).__name__
        gradients[f"{name}, reverse"] = peer(solver, diffrax.RecursiveCheckpointAdjoint(), jax.grad)
        gradients[f"{name}, forward"] = peer(solver, diffrax.ForwardMode(), jax.jacfwd)

    def tuned(gradient: Function) -> Function:
        chosen = None
        for tolerance in TOLERANCES[::-1][2:]:
            if np.linalg.norm(gradient(logs, tolerance) - reference) > ACCURACY * np.linalg.norm(reference):
                break
            chosen = tolerance
        assert chosen is not None, "the gradient is never accurate"
        return lambda: gradient(logs, chosen)

    return {name: lambda each=each: tuned(each) for name, each in gradients.items()}


def smooth_ode() -> dict[str, Function]:
    peers = [diffrax.Tsit5(), diffrax.Dopri8()]
    return ode_fit(predators, [1.1, 0.4, 0.1, 0.4], [10.0, 5.0], np.linspace(1, 40, 40), "RK45", 1, peers)


def stiff_ode() -> dict[str, Function]:
    times = np.logspace(-2, 4, 30)
    return ode_fit(robertson, [0.04, 3e7, 1e4], [1.0, 0.0, 0.0], times, "Radau", 1e-4, [diffrax.Kvaerno5()])


def roots(is_bracketed: bool) -> dict[str, Function]:
    """Kepler's equation for 10,000 orbits, with the gradient of each root in both its parameters."""
    orbits = np.random.default_rng(0).uniform((0, 0), (0.8, 2 * np.pi), (10_000, 2))

    def ours(p: Any) -> Any:
        def kepler(x: Any) -> Any:
            return x - p[0] * np.sin(x) - p[1]

        if is_bracketed:
            return brentq(kepler, 0, 2 * np.pi, xtol=1e-10)
        return newton(kepler, p[1], lambda x: 1 - p[0] * np.cos(x), tol=1e-10)

    def theirs(p: Any) -> Any:
        solver = (optimistix.Bisection if is_bracketed else optimistix.Newton)(rtol=0, atol=1e-10)
        options = {"lower": 0, "upper": 2 * np.pi} if is_bracketed else {}
        found = optimistix.root_find(lambda x, p: x - p[0] * jnp.sin(x) - p[1], solver, p[1], p, options)
        return found.value

    def checked(function: Function, given: Any) -> Function:
        x, slopes = map(np.asarray, function(given))
        np.testing.assert_allclose(x - orbits[:, 0] * np.sin(x), orbits[:, 1], atol=1e-9)
        np.testing.assert_allclose(slopes[:, 1], 1 / (1 - orbits[:, 0] * np.cos(x)), rtol=1e-8)
        return lambda: function(given)

    return {
        "fandhe": lambda: checked(fd.jit(fd.vmap(fd.value_and_grad(fd.adapt(ours)))), orbits),
        "Optimistix": lambda: checked(jax.jit(jax.vmap(jax.value_and_grad(theirs))), jnp.asarray(orbits)),
    }


CASES: dict[str, Function] = {"smooth_ode": smooth_ode, "stiff_ode": stiff_ode}
CASES |= {"newton_roots": lambda: roots(False), "bracketed_roots": lambda: roots(True)}


def seconds(function: Function) -> float:
    start = time.perf_counter()
    jax.block_until_ready(function())
    return time.perf_counter() - start


def main(names: list[str]) -> None:
    for case in names or CASES:
        ready, first = {}, {}
        for name, prepare in CASES[case]().items():
            start = time.perf_counter()
            ready[name], first[name] = prepare(), time.perf_counter() - start
        rounds = [[min(seconds(each) for _ in range(5)) for each in ready.values()] for _ in range(5)]
        best = dict(zip(ready, np.min(rounds, axis=0), strict=True))
        for name, taken in best.items():
            print(f"{case:17}{name:20}{1e3 * taken:9.3f} ms, ready after {first[name]:4.1f} s")
        print(f"{case:17}{'speed-up':20}{1 / best.pop('fandhe') * min(best.values()):9.2f}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
