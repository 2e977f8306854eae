import numpy as np
from scipy import optimize

from examples import least_squares as example


def superposed(hours, absorption, elimination, volume):
    """The closed form: each dose adds one Bateman curve."""
    since = np.maximum(hours[:, None] - example.HOURS, 0)
    curves = np.exp(-elimination * since) - np.exp(-absorption * since)
    return curves @ example.DOSES * absorption / (absorption - elimination) / volume


def test_both_fits_match_curve_fit_on_the_closed_form():
    measured = example.measurements()
    want, covariance = optimize.curve_fit(superposed, example.HOURS, measured, example.START)
    fits = example.fit(measured)
    for estimates, errors in fits.values():
        np.testing.assert_allclose(estimates, want, rtol=1e-5)
        assert (abs(estimates - example.TRUTH) < 3 * errors).all()
    np.testing.assert_allclose(fits["least_squares"][1], np.sqrt(np.diag(covariance)), rtol=1e-4)
    # The Hessian has a term in the residuals that Gauss-Newton leaves out.
    np.testing.assert_allclose(fits["minimize"][1], np.sqrt(np.diag(covariance)), rtol=0.05)


def test_it_prints_each_estimate(capsys):
    example.main()
    assert capsys.readouterr().out.count("±") == 6
