"""einops and matplotlib do with our arrays what they do with NumPy's."""

import einops
import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

import fandhe as fd
import fandhe.numpy as xp
from fandhe.core import errors

DATA = np.random.default_rng(0).random((4, 4))


def with_einops(x):
    packed, shapes = einops.pack([x, x[:, 0] * 2], "a *")
    assert einops.parse_shape(packed, "_ b") == {"b": 5}
    return [
        einops.rearrange(x, "(a b) c -> c b a", a=2),
        einops.rearrange([x, x * x], "n a b -> a (b n)"),
        einops.repeat(x, "a b -> b (a 2) 3"),
        einops.einsum(x, x, "row inner, column inner -> column row"),
        *(einops.reduce(x, "(a 2) b -> a", name) for name in ("sum", "mean", "max", "min", "prod")),
        *einops.unpack(packed, shapes, "a *"),
    ]


def test_einops_under_transforms():
    def total(x):
        return sum((part**2).sum() for part in with_einops(x))

    batch, step = np.stack([DATA, DATA.T]), 1e-6 * DATA[::-1]
    parts, slope = fd.vmap(with_einops)(batch), fd.jit(fd.grad(total))(DATA)
    for plain, mapped, expected in zip(
        with_einops(xp.asarray(DATA.T)), parts, with_einops(DATA.T), strict=True
    ):
        assert isinstance(plain, fd.Array)
        np.testing.assert_allclose([plain, mapped[1]], [expected] * 2)
    np.testing.assert_allclose(np.sum(slope * step), (total(DATA + step) - total(DATA - step)) / 2, rtol=1e-6)


def picture(m):
    figure = Figure(figsize=(2, 1), dpi=40)
    left, right = figure.subplots(1, 2)
    x, y = m[0].cumsum(), m[1]
    left.bar(x, y, width=y[0], yerr=y / 9, color=list("rgbk"))
    left.hist(y, bins=x - x[0], weights=y)
    left.hist(m), left.boxplot(m), left.plot(list(y)), left.scatter(x, y, c=y)
    (
        left.errorbar(x, y, yerr=m[:2]),
        left.fill_between(x, y, y + 1, where=y > 0.5),
        left.text(x[0], y[0], y[0]),
    )
    right.imshow(m), right.contourf(x, x, m), right.quiver(x, x, m, m), right.pie(y)
    left.set_axis_off()
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.asarray(canvas.buffer_rgba())


def test_matplotlib_draws_the_same_picture():
    np.testing.assert_array_equal(picture(xp.asarray(DATA)), picture(DATA))


def test_numpy_takes_over_for_text_and_objects_unless_a_value_is_traced():
    assert np.column_stack([["a", "b"], xp.arange(2)]).tolist() == [["a", "0"], ["b", "1"]]
    with pytest.raises(errors.DTypeError, match="not NoneType"):
        fd.vmap(lambda x: np.broadcast_arrays(x, None))(DATA)
    assert not fd.vmap(lambda x: hasattr(x, "to_numpy"))(DATA).any()
