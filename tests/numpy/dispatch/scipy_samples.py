"""Unmodified SciPy and scikit-learn functions. SciPy reads SCIPY_ARRAY_API=1 on import, hence a program.

It prints, as JSON, how far each Jacobian is from central differences of the function run on NumPy arrays.
"""

import json
import traceback

import numpy as np
import sklearn
from scipy import integrate, signal, special, stats
from scipy.spatial.transform import Rotation
from sklearn.decomposition import PCA
from sklearn.metrics.pairwise import rbf_kernel

import fandhe as fd
from tests.numpy.support import central_differences

SAMPLES = {
    "logsumexp under adapt": fd.adapt(lambda x: special.logsumexp(x[0], b=x[1] ** 2)),
    "j0 and stdtr": lambda x: special.j0(x) + special.stdtr(x**2 + 1, x),
    "softmax": lambda x: special.softmax(x, axis=0),
    "erf": special.erf,
    "zscore": stats.zscore,
    "skew": stats.skew,
    "pearsonr": lambda x: stats.pearsonr(x[:, 0], x[:, 1]).statistic,
    "pearsonr's p-value": lambda x: stats.pearsonr(x[:, 0], x[:, 1]).pvalue,
    "fftconvolve": lambda x: signal.fftconvolve(x, x[:2, :2]),
    "cumulative_trapezoid": lambda x: integrate.cumulative_trapezoid(x[:, 0], x[:, 1], initial=0),
    "Rotation": lambda x: Rotation.from_rotvec(x[0]).apply(x[1:]),
    "rbf_kernel": lambda x: rbf_kernel(x, x[:2] / 2),
    "rbf_kernel with itself": rbf_kernel,
    "PCA": lambda x: PCA(2, svd_solver="full").fit_transform(x),
    "PCA by covariance": lambda x: PCA(2, svd_solver="covariance_eigh").fit(x).transform(x),
}


def error(function):
    x = np.random.default_rng(0).normal(size=(5, 3))
    want = central_differences(function, x)
    try:
        return max(abs(mode(function)(x) - want).max() for mode in (fd.jacfwd, fd.jacrev)) / abs(want).max()
    except Exception:
        return traceback.format_exc()


if __name__ == "__main__":
    with sklearn.config_context(array_api_dispatch=True):
        print(json.dumps({name: error(function) for name, function in SAMPLES.items()}))
