"""What `debug.print` shows, and the dtypes that float32 as the default gives, against JAX."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np

import fandhe as fd
import fandhe.numpy as xp


def printing(library, numpy):
    def step(carry, x):
        library.debug.print(
            "{} {:.2f} {x} {t}", x, carry, x=x > 0.2, t={"row": [x * numpy.ones(2)]}, ordered=True
        )
        library.debug.print("shared {}", 1.5, ordered=True)
        return carry * x, None

    def total(xs):
        return library.lax.scan(step, 2.0, xs)[0]

    xs = np.array([[0.1, 0.3], [0.5, 0.7]])
    library.jit(total)(xs[0])
    library.vmap(total)(xs)
    library.effects_barrier()


def test_print_shows_the_same(capsys):
    with jax.enable_x64(False), fd.enable_x64(False):
        printing(jax, jnp)
        expected = capsys.readouterr().out
        printing(fd, xp)
    assert capsys.readouterr().out == expected and expected.count("shared") == 4


def test_floats_promote_alike():
    names = "bool int8 int32 uint32 float16 bfloat16 float32 float64 complex64 complex128".split()  # noqa: SIM905
    operands = [*(np.ones(2, name) for name in names), 1, 0.5, 1j, np.float64(2)]
    with jax.enable_x64(False), fd.default_float("float32"):
        for a, b in itertools.product(operands, repeat=2):
            expected = jax.eval_shape(jnp.multiply, a, b).dtype
            if jnp.issubdtype(expected, jnp.inexact):
                assert xp.multiply(a, b).dtype == expected, (a, b)
