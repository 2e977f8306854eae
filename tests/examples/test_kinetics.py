import numpy as np
from scipy import optimize

from examples import kinetics as example


def test_the_fit_and_its_errors_are_those_of_finite_differences(tmp_path):
    data = example.measurements()
    rates, errors = example.fit(data)
    best = optimize.least_squares(example.residuals, np.log(rates), diff_step=1e-4, args=(data,), max_nfev=2)
    np.testing.assert_allclose(rates, np.exp(best.x), rtol=1e-3)
    np.testing.assert_allclose(
        errors / rates, np.sqrt(np.diag(np.linalg.inv(best.jac.T @ best.jac))), rtol=0.02
    )
    assert np.all(np.abs(rates - example.TRUTH) < 3 * errors)
    example.plot(data, rates, tmp_path / "fit.png")
    assert (tmp_path / "fit.png").read_bytes().startswith(b"\x89PNG")
