import numpy as np

from examples import minimal_surface as example


def test_it_finds_scherks_surface(tmp_path):
    exact = example.frame(32, lambda x, y: np.log(np.cos(y) / np.cos(x)))
    found = example.solve(example.film(0, exact))
    np.testing.assert_allclose(found, exact, atol=1e-4)
    example.plot(found, tmp_path / "film.png")
    assert (tmp_path / "film.png").read_bytes().startswith(b"\x89PNG")
