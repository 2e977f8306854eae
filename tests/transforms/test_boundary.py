"""What goes into a transform and what comes out: libraries, aliasing, escapes, exceptions and threads."""

import gc
import inspect
import math
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import array_api_strict
import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe.core.errors import EscapedTracerError, TracerConversionError
from fandhe.core.trace import open_traces
from tests.transforms.comparing import assert_close, both_ways, normal


def with_aux(f):
    return lambda x: (xp.sum(f(x)), f(x))


def pulled_back(f, x):
    y, pullback = fd.vjp(f, x)
    return y, pullback(x), pullback(x)


def linearized(f, x):
    y, linear = fd.linearize(f, x)
    return y, linear(x), linear(x)


DERIVATIVES = {
    "value_and_grad": lambda f, x: fd.value_and_grad(with_aux(f), has_aux=True)(x),
    "jvp": lambda f, x: fd.jvp(f, (x,), (x,)),
    "vjp": pulled_back,
    "linearize": linearized,
    "jacfwd": lambda f, x: fd.jacfwd(with_aux(f), has_aux=True)(x),
    "jacrev": lambda f, x: fd.jacrev(with_aux(f), has_aux=True)(x),
    "hvp": lambda f, x: fd.hvp(lambda x: xp.sum(f(x)), (x,), (x,)),
    "jvp_create_graph": lambda f, x: fd.jvp_create_graph(f, (x,), (x,)),
}
TRACING = {
    **DERIVATIVES,
    "vmap": lambda f, x: fd.vmap(lambda x: (f(x), f(x)))(x),
    "scan": lambda f, x: fd.scan(lambda c, row: (f(c), f(row)), x, x),
}
ALL = {
    **TRACING,
    "cond": lambda f, x: fd.cond(True, lambda x: (f(x), x), f, x),
    "while_loop": lambda f, x: fd.while_loop(lambda c: c[0] < 1, lambda c: (1, f(c[1]), c[2]), (0, x, x))[1:],
    "checkpoint": lambda f, x: fd.checkpoint(lambda x: (f(x), x))(x),
    "stop_gradient": lambda f, x: fd.stop_gradient((x, x)),
}


def each(transforms):
    return pytest.mark.parametrize("apply", transforms.values(), ids=transforms)


def doubled_in_place(x):
    x *= 2
    return x


@each(ALL)
@pytest.mark.parametrize("library", [np, xp, array_api_strict])
def test_results_come_in_the_library_and_dtype_of_the_arguments(apply, library):
    x = library.ones((2, 2), dtype=library.float32)
    for leaf in fd.tree.leaves(apply(lambda x: np.sin(x) * 2.0, x)):
        assert isinstance(leaf, fd.Array if library is xp else type(x)) and leaf.dtype == x.dtype


@each(ALL)
@pytest.mark.parametrize("f", [lambda x: x, lambda x: x.T, doubled_in_place, xp.zeros_like])
@pytest.mark.parametrize("library", [np, xp])
def test_results_alias_neither_arguments_nor_each_other(apply, f, library):
    x = library.asarray([[1.0, 2.0], [3.0, 4.0]])
    arrays = [x, *(leaf for leaf in fd.tree.leaves(apply(f, x)) if leaf.shape)]
    assert_close(x, [[1, 2], [3, 4]])
    for i, array in enumerate(arrays):
        array[...] = i
    assert [np.unique(np.asarray(array)).tolist() for array in arrays] == [[i] for i in range(len(arrays))]


def test_mixed_libraries_and_python_scalars():
    slope = fd.grad(lambda a, b: xp.sum(a * b))
    assert isinstance(slope(np.ones(2), xp.ones(2)), fd.Array) and isinstance(slope(1.0, 2.0), fd.Array)
    assert type(slope(1.0, np.ones(2))) is type(slope(np.float32(1), 2.0)) is np.ndarray
    assert fd.jvp(lambda a: a * np.ones(2, np.float32), (1.0,), (1.0,))[1].dtype == np.float32


@pytest.mark.parametrize("size", [2, 1000])
@pytest.mark.parametrize("make", [fd.vjp, fd.linearize])
def test_buffers_changed_after_the_forward_pass(make, size):
    x, closed_over = np.ones(size), np.full(size, 3.0)
    y, linear = make(lambda x: xp.exp(x * x * closed_over), x)
    x[:], closed_over[:], y[:] = 0, 0, 0
    assert_close(linear(np.ones(size)), np.full(size, 6 * math.exp(3)))


@pytest.mark.parametrize("size", [2, 1000])
def test_a_buffer_reused_in_a_loop(size):
    def f(x):
        buffer, total = np.empty(size), 0
        for i in range(4):
            buffer[:] = i
            total = total + x @ buffer + xp.sum(x * buffer[::-1])
        return total

    for jacobian in (fd.grad, fd.jacfwd, lambda f: fd.grad(fd.checkpoint(f))):
        assert_close(jacobian(f)(np.ones(size)), np.full(size, 12))


def test_a_result_is_not_copied_needlessly():
    addresses = []

    def f(x):
        y = xp.exp(x)
        addresses.append(y._value.batch.ctypes.data)
        return y

    assert fd.vmap(f)(np.ones(5)).ctypes.data == addresses[0]


def into_numpy(x):
    out = np.zeros(x.shape)
    out[...] = x
    return out


@each(DERIVATIVES)
@pytest.mark.parametrize(
    "lose",
    [lambda x: float(x[0]), lambda x: math.sin(x[0]), np.asarray, np.array, into_numpy, lambda x: x.tolist()],
)
def test_a_derivative_is_never_dropped_silently(apply, lose):
    with pytest.raises(TracerConversionError, match=r"(?s)would drop the derivative.*stop_gradient"):
        apply(lambda x: x * lose(x), np.ones(2))


@each(TRACING)
def test_a_value_that_escapes_is_an_error(apply):
    leaked = []
    apply(lambda x: leaked.append(x) or x, np.ones((2, 2)))
    uses = [
        xp.sin,
        np.asarray,
        lambda x: fd.grad(xp.sum)(x),
        lambda x: fd.grad(lambda y: xp.sum(x * y))(1.0),
        lambda x: fd.jvp(lambda y: x, (1.0,), (1.0,)),
        lambda x: fd.grad(lambda y: (y, x), has_aux=True)(1.0),
        lambda x: fd.vmap(lambda y: x + y)(np.ones(2)),
        lambda x: fd.make_tape(lambda y: x + y)(1.0),
    ]
    for use in uses:
        with pytest.raises(EscapedTracerError, match="has returned"):
            use(leaked[0])


def test_an_inner_value_that_escapes_to_an_outer_function():
    def outer(x):
        inner = []
        fd.grad(lambda y: inner.append(x * y) or y)(1.0)
        return inner[0]

    with pytest.raises(EscapedTracerError):
        fd.grad(outer)(1.0)


@each(TRACING)
def test_state_after_an_exception(apply):
    def fail(x):
        raise KeyError

    def recover(x):
        with pytest.raises(KeyError):
            apply(fail, x)
        return xp.sum(x * x)

    assert_close(fd.grad(recover)(np.ones(2)), [2, 2])
    assert not open_traces()
    assert type(fd.grad(xp.sum)(np.ones(2))) is np.ndarray


@each(TRACING)
def test_nothing_waits_for_the_cycle_collector(apply):
    x = np.ones((2, 2))
    alive = weakref.ref(x)
    gc.disable()
    try:
        apply(xp.sin, x)
        del x
        assert alive() is None
    finally:
        gc.enable()


@both_ways
def test_threads_in_step_do_not_see_each_other(run):
    barrier = threading.Barrier(3, timeout=60)

    def work(n):
        def power(x):
            barrier.wait()
            return fd.fori_loop(0, n, lambda _, y: (barrier.wait(), y * x)[1], xp.ones(()))

        return run(fd.vmap(fd.grad(fd.grad(power))))(np.array([2.0]))

    with ThreadPoolExecutor(3) as pool:
        found = tuple(pool.map(work, (2, 3, 4)))
    assert_close(found, ([2], [12], [48]))
    assert all(type(x) is np.ndarray for x in found)


def test_one_pullback_from_many_threads():
    x = normal(50)
    pullback = fd.vjp(lambda x: xp.sin(x)[::-1], x)[1]
    with ThreadPoolExecutor(4) as pool:
        assert_close(np.stack([row for (row,) in pool.map(pullback, np.eye(50))]), np.diag(np.cos(x))[::-1])


def test_a_transformed_function_keeps_its_name_and_signature():
    def loss(w, x=1):
        """Words."""

    for transform in (fd.grad, fd.vmap, fd.hessian, fd.checkpoint, fd.custom_vjp):
        f = transform(loss)
        assert (f.__name__, f.__doc__, inspect.signature(f)) == ("loss", "Words.", inspect.signature(loss))


def test_eval_shape_and_make_tape():
    huge = fd.ShapeDtypeStruct((10**6, 10**6), np.float32)
    shapes = fd.eval_shape(lambda p, *, s: {"g": fd.grad(lambda x: xp.sum(x @ x) * s)(p[0])}, [huge], s=2.0)
    assert shapes == {"g": huge}
    tape = fd.make_tape(lambda op, x: op(x), static_argnums=0)(xp.sin, huge)
    assert "sin(v0)" in str(tape)
