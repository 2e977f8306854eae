import dataclasses
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fandhe as fd
import fandhe.numpy as xp
from fandhe import errors

X = np.array([0.5, -1.0, 2.0])


def counted(function, **options):
    """The compiled function, and a list that grows each time that it is traced."""
    traces = []

    def traced(*args, **kwargs):
        traces.append(args)
        return function(*args, **kwargs)

    traced.__wrapped__ = function
    return fd.jit(traced, **options), traces


def test_python_scalars_do_not_recompile_and_stay_weak():
    function, traces = counted(lambda x, rate, n, flag: xp.where(flag, x * (rate / 2) + n, x))
    for rate, n, flag in [(0.5, 1, True), (3.0, -7, True), (1e-3, 0, False)]:
        result = function(X.astype(np.float32), rate, n, flag)
        assert result.dtype == np.float32
        assert_allclose(result, X * rate / 2 + n if flag else X, rtol=1e-6)
    assert len(traces) == 1


def test_a_new_shape_dtype_or_structure_traces_again():
    function, traces = counted(lambda tree: fd.tree.map(lambda x: x * np.float32(2), tree))
    arguments = [X, X[:2], X.astype(np.float32), [X], (X,), 1.0, np.float64(1.0)]
    for argument in arguments * 2:
        assert fd.tree.structure(function(argument)) == fd.tree.structure(argument)
    assert len(traces) == len(arguments)


def test_the_order_of_a_dict_is_kept():
    function = fd.jit(lambda d: (xp.stack(list(d.values())), dict(d)))
    assert_array_equal(function({"a": 1.0, "b": 2.0})[0], [1, 2])
    stacked, same = function({"b": 2.0, "a": 1.0})
    assert_array_equal(stacked, [2, 1])
    assert list(same) == ["b", "a"]


@pytest.mark.parametrize(
    "options", [{"static_argnums": 1}, {"static_argnums": -1}, {"static_argnames": "mode"}]
)
def test_static_arguments_by_position_or_name(options):
    function, traces = counted(lambda x, mode: x * 2 if mode == "double" else -x, **options)
    assert_array_equal(function(X, "double"), 2 * X)
    assert_array_equal(function(X, "double"), 2 * X)
    assert_array_equal(function(X, mode="negate"), -X)
    assert len(traces) == 2


def test_static_values_that_compare_equal_are_told_apart():
    function = fd.jit(lambda x, n: x * n, static_argnums=1)
    assert [function(np.arange(2), n).dtype.kind for n in (1, 1.0, True)] == ["i", "f", "i"]
    assert [np.signbit(function(X, zero)[0]) for zero in (0.0, -0.0)] == [False, True]


def test_methods_and_registered_classes():
    @fd.tree.register_dataclass
    @dataclasses.dataclass
    class Line:
        slope: object
        name: str = dataclasses.field(default="line", metadata={"static": True})

        @fd.jit
        def at(self, x):
            return Line(self.slope * x, self.name.upper())

    result = Line(X).at(2.0)
    assert_array_equal(result.slope, 2 * X)
    assert result.name == "LINE"


def test_results_alias_nothing():
    x, table = np.ones(5000), np.arange(5000.0)
    function = fd.jit(lambda x: (x, x, y := x + 1, y, table, x[::-1]))
    results = [*function(x), *function(x), *function(x), *function(x), x, table]
    for i, result in enumerate(results):
        assert result.flags.writeable
        assert not any(np.shares_memory(result, other) for other in results[:i])


def test_a_view_of_a_result_keeps_its_memory_from_being_reused():
    function = fd.jit(lambda x, n: x + n)
    views = [function(np.zeros(5000), n)[10:20] for n in range(6)]
    assert [view[0] for view in views] == list(range(6))


def test_the_memory_of_a_dead_result_is_reused():
    function, x = fd.jit(lambda x: x + 1), np.zeros(50_000)
    addresses = set()
    for _ in range(10):
        x = function(x)
        addresses.add(x.ctypes.data)
    assert len(addresses) == 2
    assert_array_equal(x, 10)


def test_arguments_are_never_changed():
    def function(x):
        x[0] = 9
        x += 1
        return x

    for x in (X.copy(), xp.asarray(X)):
        assert_array_equal(fd.jit(function)(x), [10, 0, 3])
        assert_array_equal(x, X)


def test_closed_over_arrays_are_captured_once():
    table, handle = X.copy(), xp.asarray(X)
    function = fd.jit(lambda x: x * table + handle)
    function(X)
    table[:] = 0
    handle[:] = 0
    assert_array_equal(function(X), X * X + X)
    function.clear_cache()
    assert_array_equal(function(X), 0)


def test_a_buffer_reused_while_tracing_gives_numpy_s_result():
    def function(x):
        buffer, total = np.zeros(3), 0
        for i in range(3):
            buffer[i] = i + 1
            total = total + x * buffer
        return total

    assert_array_equal(fd.jit(function)(X), function(X))


def test_transforms_of_a_compiled_function_stay_compiled_and_trace_it_once():
    function, traces = counted(lambda x, n: (xp.sum(xp.sin(x) ** 2) * n, xp.argmax(x)))
    for _ in range(2):
        assert_allclose(fd.grad(lambda x: function(x, 3)[0])(X), 3 * np.sin(2 * X))
        assert_allclose(fd.hessian(lambda x: function(x, 3)[0])(X), np.diag(6 * np.cos(2 * X)))
        assert_array_equal(fd.vmap(function, (0, None))(np.stack([X, -X]), 3)[1], [2, 1])
    assert len(traces) == 1
    tape = fd.make_tape(fd.grad(lambda x: function(x, 3)[0]))(X)
    assert [equation.primitive.name for equation in tape.equations] == ["call", "call"]


def test_a_closure_over_a_traced_value_is_differentiated_and_not_cached():
    box = []
    inner = fd.jit(lambda x: xp.sum(x * box[-1] ** 2))
    gradient = fd.grad(lambda w: (box.append(w), inner(X))[1])
    assert [float(gradient(w)) for w in (1.0, 3.0)] == [2 * X.sum(), 6 * X.sum()]


def test_a_result_that_is_constant_in_the_argument_is_not_traced():
    pair = fd.jit(lambda x, y: (x * y, y + 1))
    assert fd.grad(lambda x: (both := pair(x, 2.0))[0] * float(both[1]))(5.0) == 6


@pytest.mark.parametrize("index", [3, -4, 2**62, -(2**63)])
@pytest.mark.parametrize("write", [False, True])
def test_an_index_out_of_range_raises_and_the_function_still_works(index, write):
    function = fd.jit(lambda x, i: x.at[i].set(0.0) if write else x[i])
    with pytest.raises(IndexError, match=f"index {index} is out of bounds for axis 0 with size 3"):
        function(X, np.array([0, index]))
    assert_array_equal(function(X, np.array([0, -1])), [0, -1, 0] if write else [0.5, 2])


def test_an_error_in_a_host_call_reaches_the_caller():
    with pytest.raises(ValueError, match="negative integer powers"):
        fd.jit(xp.pow)(np.arange(3), np.array([1, -1, 1]))


def test_threads_share_one_compiled_function():
    function = fd.jit(lambda x, n: xp.sum(xp.exp(x * n), 0) @ (x + n).T)
    x = np.random.default_rng(0).random((300, 200))
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda n: function(x, n / 50), range(60)))
    for n, result in enumerate(results):
        assert_allclose(result, np.exp(x * n / 50).sum(0) @ (x + n / 50).T)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda: fd.jit(lambda x: x if x[0] > 0 else -x)(X),
            errors.TracerBoolError,
            r"bool\[\].*jit.*\n.*xp.where",
        ),
        (lambda: fd.jit(lambda n: xp.zeros(n))(3), errors.TracerConversionError, "static_argnums"),
        (lambda: fd.jit(lambda x: x[x > 0])(X), errors.TracerConversionError, "boolean mask"),
        (lambda: fd.jit(lambda x: x + x[:2])(X), errors.ShapeError, r"add: shapes \(3,\) and \(2,\)"),
        (
            lambda: fd.jit(lambda x, y: x)(X, {"a": "text"}),
            errors.DTypeError,
            r"argument 1\['a'\].*str.*static",
        ),
        (lambda: fd.jit(lambda x: "text")(X), errors.DTypeError, "result must be an array"),
        (lambda: fd.jit(lambda x: x, static_argnums=0)([1]), errors.DTypeError, "hashable"),
        (lambda: fd.jit(lambda x: x, static_argnums=1), errors.ArgumentError, "no parameter 1"),
        (lambda: fd.jit(lambda x: x, static_argnames="y"), errors.ArgumentError, "no parameter 'y'"),
        (lambda: fd.jit(X), errors.DTypeError, "expected a function"),
        (lambda: fd.jit(lambda x, n: x + n)(np.int8([1]), 300), OverflowError, "300 out of bounds for int8"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_lower_takes_shapes_and_runs_nothing():
    lowered = fd.jit(lambda x: xp.exp(x)).lower(fd.ShapeDtypeStruct((10**6, 10**6), np.float32))
    assert "fd_run" in lowered.source


def test_profile_prints_each_kernel_and_returns_the_result(capsys):
    x = np.random.default_rng(0).random((50, 50))
    result = fd.profile(lambda x: fd.fori_loop(0, 7, lambda i, y: xp.tanh(y @ x), xp.cumsum(x, 0)))(x)
    want = x.cumsum(0)
    for _ in range(7):
        want = np.tanh(want @ x)
    assert_allclose(result, want)
    assert "     7  matmul 50x50 over 50: tanh" in capsys.readouterr().out


def test_an_unused_result_needs_no_derivative():
    def function(x):
        return xp.sum(x**2), fd.pure_callback(np.sin, x, x), xp.sqrt(x)

    assert_array_equal(fd.grad(lambda x: fd.jit(function)(x)[0])(X), 2 * X)


@pytest.mark.parametrize("through_a_view", [False, True])
def test_a_write_to_an_outer_array_is_refused_since_it_would_happen_once(through_a_view):
    counter = xp.zeros(2)

    def count(*args):
        (counter[:] if through_a_view else counter)[0] += 1
        return args[-1]

    with pytest.raises(errors.AliasingError, match="made outside the function that jit is tracing"):
        fd.jit(count)(X)
    with pytest.raises(errors.AliasingError, match="in its carry"):
        fd.fori_loop(0, 3, count, 0.0)
    assert_array_equal(counter, 0)
    fd.grad(count)(1.0)
    assert_array_equal(counter, [1, 0])
