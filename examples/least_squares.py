"""A model in plain NumPy, fitted by SciPy with exact derivatives, and its standard errors.

The model is a drug's concentration in blood after repeated doses by mouth. It is written as anyone
would write it: a Python loop that fills an array. Nothing in it knows about fandhe.
"""

import numpy as np
from scipy import optimize

import fandhe as fd

NAMES = ("absorption (1/h)", "elimination (1/h)", "volume (L)")
TRUTH = np.array([1.1, 0.16, 32.0])
START = np.array([2.0, 0.1, 20.0])
HOURS = np.arange(48.0)
DOSES = np.where(HOURS % 12 == 0, 400.0, 0.0)  # mg


def concentration(params):
    """In mg/L, each hour. The step from one hour to the next is the exact solution of the linear ODE."""
    absorption, elimination, volume = params
    gut_left, blood_left = np.exp(-params[:2])
    transfer = absorption / (absorption - elimination) * (blood_left - gut_left)
    blood = np.zeros_like(params, shape=len(HOURS))  # np.zeros(n) could not hold a derivative
    gut = 0.0
    for hour in range(1, len(HOURS)):
        gut += DOSES[hour - 1]
        blood[hour] = blood[hour - 1] * blood_left + gut * transfer
        gut *= gut_left
    return blood / volume


def fit(measured):
    """The estimates and their standard errors, by Gauss-Newton and by Newton's method."""

    def residuals(params):
        return concentration(params) - measured

    def loss(params):
        return np.sum(residuals(params) ** 2) / 2

    def with_errors(params, curvature):
        noise_variance = 2 * loss(params) / (len(measured) - len(params))
        return params, np.sqrt(noise_variance * np.diag(np.linalg.inv(curvature)))

    first = optimize.least_squares(residuals, START, jac=fd.jacfwd(residuals))
    second = optimize.minimize(loss, START, jac=fd.grad(loss), hess=fd.hessian(loss), method="trust-exact")
    return {
        "least_squares": with_errors(first.x, first.jac.T @ first.jac),
        "minimize": with_errors(second.x, second.hess),
    }


def measurements():
    return concentration(TRUTH) + np.random.default_rng(0).normal(0, 0.3, len(HOURS))


def main():
    for method, (estimates, errors) in fit(measurements()).items():
        print(method)
        for name, estimate, error, truth in zip(NAMES, estimates, errors, TRUTH, strict=True):
            print(f"  {name:18} {estimate:7.3f} ± {error:.3f}  (true value {truth})")


if __name__ == "__main__":
    main()
