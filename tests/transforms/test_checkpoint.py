import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from benchmarks import checkpoint_memory
from fandhe.core.errors import TracerBoolError, TracerConversionError, UnsupportedError
from tests.transforms.comparing import assert_close, both_ways, normal, second_derivatives


def model(wrap):
    def loss(w, x):
        def layer(h, scale):
            return {"h": xp.tanh(wrap(lambda h: h @ w)(h)) * scale, "n": xp.argmax(h)}

        return xp.sum(wrap(layer)(wrap(layer)(x, 2.0)["h"], scale=x)["h"])

    return loss


@both_ways
def test_it_changes_no_derivative(run):
    def everything(wrap, w, xs):
        f = model(wrap)
        batched = fd.grad(lambda w: xp.sum(fd.vmap(f, (None, 0))(w, xs)))(w)
        third = second_derivatives(fd.grad(lambda t: f(t * w, xs[0])), xs[0, 0])
        return f(w, xs[0]), fd.vmap(fd.grad(f, (0, 1)), (None, 0))(w, xs), batched, third

    args = normal(2, 2), normal(3, 2)
    assert_close(run(lambda *args: everything(fd.checkpoint, *args))(*args), everything(lambda f: f, *args))


@pytest.mark.parametrize("measure", [checkpoint_memory.peak_bytes, checkpoint_memory.compiled_bytes])
def test_64_layers_in_8_segments_take_a_third_of_the_memory(measure):
    args = checkpoint_memory.problem(batch=2048, width=16)
    whole, segmented = (measure(checkpoint_memory.gradient(flag), *args) for flag in (False, True))
    assert whole > 3 * segmented


def test_second_derivatives_are_checkpointed_too():
    def arena(wrap):
        def segment(h):
            for _ in range(6):
                h = xp.sin(h @ np.eye(64)[::-1])
            return h

        def loss(h):
            for _ in range(6):
                h = wrap(segment)(h)
            return xp.sum(h)

        return (
            fd.jit(fd.grad(lambda h: xp.sum(fd.grad(loss)(h) ** 2)))
            .lower(np.ones((256, 64)))
            .program.arena_bytes
        )

    assert arena(lambda f: f) > 2 * arena(fd.checkpoint)


def test_python_control_flow_and_masks():
    @fd.checkpoint
    def f(x):
        y = x * xp.asarray([1.0, -1.0])
        while y[0] < 10:
            y = fd.checkpoint(lambda y: y * x if y[0] > 0 else y)(y)
        return xp.sum(y[y > 0])

    assert_close((f(2.0), *second_derivatives(f, 2.0), fd.hessian(f)(2.0)), (16, *(48,) * 5))
    with pytest.raises(TracerBoolError, match="jit"):
        fd.jit(f)(2.0)
    with pytest.raises(TracerConversionError, match="would drop the derivative"):
        fd.grad(fd.checkpoint(lambda x: x * float(x) if x > 0 else x))(2.0)


def test_options_and_borrowed_buffers():
    x, scale = np.array([1.0, 2.0]), np.array([3.0, 4.0])
    f = fd.checkpoint(lambda op, x: op(x) * scale, static_argnums=0, prevent_cse=False)
    _, pullback = fd.vjp(lambda x: f(xp.square, x), x)
    x[:], scale[:] = 0, 0
    assert_close(pullback(np.ones(2)), ([6, 16],))
    with pytest.raises(UnsupportedError, match="policies"):
        fd.checkpoint(abs, policy=abs)
