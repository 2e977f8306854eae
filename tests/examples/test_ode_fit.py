import numpy as np
from scipy import integrate, optimize

from examples import ode_fit as example


def solved_by_scipy(rates):
    def change(_, y):
        return y * [rates[0] - rates[1] * y[1], rates[2] * y[0] - rates[3]]

    times = example.STEP * np.arange(1, example.STEPS + 1)[example.OBSERVED]
    return integrate.solve_ivp(
        change, (0, times[-1]), example.START, "DOP853", times, rtol=1e-10, atol=1e-12
    ).y.T


def test_the_fit_is_the_one_that_scipy_finds():
    counts = example.observations()
    best = optimize.least_squares(
        lambda rates: np.log(solved_by_scipy(rates) / counts).ravel(), example.TRUTH
    )
    rates, losses = example.fit(counts)
    np.testing.assert_allclose(rates, best.x, rtol=1e-3)
    np.testing.assert_allclose(rates, example.TRUTH, rtol=0.05)
    assert losses[-1] < losses[0] / 10


def test_it_draws_the_plot(tmp_path):
    example.main(tmp_path / "fit.png")
    assert (tmp_path / "fit.png").read_bytes().startswith(b"\x89PNG")
