"""Threads, fork and Ctrl-C."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

import fandhe as fd
from tests.hard_use.processes import run_python


def test_threads_race_through_the_first_import_trace_and_build():
    run_python("""
from concurrent.futures import ThreadPoolExecutor
sys.setswitchinterval(1e-5)
start = threading.Barrier(6)

def work(n):
    start.wait()
    a = np.eye(40) * (n + 1)
    first = [fd.grad, fd.jacrev, fd.jacfwd][n % 3](lambda a: xp.sum(a @ a))(a)
    return first, fd.jit(fd.grad(lambda a: xp.sum(a @ a)))(a), fd.random.normal(fd.random.key(0), (2,))

with ThreadPoolExecutor(6) as pool:
    for n, (first, second, _) in enumerate(pool.map(work, range(6))):
        assert (first == 2 * (n + 1)).all() and (second == first).all()
""")


def test_each_thread_gets_its_own_error():
    def echo(n):
        if n % 2:
            raise KeyError(int(n))
        return n

    function = fd.jit(lambda n: fd.pure_callback(echo, n, n))

    def attempt(n):
        try:
            return int(function(np.int64(n)))
        except KeyError as error:
            return -error.args[0]

    attempt(0)
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(attempt, range(600))) == [n * (-1) ** n for n in range(600)]


def test_a_forked_child_runs_old_functions_and_compiles_new_ones():
    run_python("""
import multiprocessing, warnings
warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
os.environ["FANDHE_NUM_THREADS"] = "3"
square, x = fd.jit(lambda x: xp.abs(x @ x)), np.ones((300, 300))
square(x)

def work(n):
    signal.alarm(120)
    return square(n * x)[0, 0], fd.jit(fd.grad(lambda x: xp.sum(x @ x)))(n * x)[0, 0]

with multiprocessing.get_context("fork").Pool(2) as pool:
    assert pool.map(work, [1, 2]) == [(300, 600), (1200, 1200)]
assert (square(x) == 300).all()
""")


def test_ctrl_c_stops_any_compiled_loop_and_the_function_still_works():
    run_python("""
signal.signal(signal.SIGINT, signal.default_int_handler)
step = lambda _, x: 0.5 * x + 1
nested = lambda x, depth: fd.fori_loop(0, 500, lambda i, x: nested(x, depth - 1), x) if depth else step(0, x)
climb = lambda x: fd.while_loop(lambda x: x < 3, lambda x: step(0, x), x)
loops = [
    lambda x: x + 1,
    lambda x: fd.fori_loop(0, 2**60, step, x),
    climb,
    lambda x: nested(x, 6),
    lambda x: fd.fori_loop(0, 2**60, lambda i, x: fd.while_loop(lambda y: y < 9, lambda y: y + 1, x) / 9, x),
    lambda x: fd.fori_loop(0, 2**60, lambda i, a: a @ a / 300, xp.full((300, 300), x))[0, 0],
    lambda x: fd.fori_loop(0, 2**60, lambda i, x: fd.pure_callback(abs, x, x), x),
    # Independent steps, on threads. Only the last never ends.
    lambda x: fd.fori_loop(0, 10**6, lambda i, s: s + climb(x + 9 * (i < 10**6 - 1)), x),
    lambda x: fd.fori_loop(0, 2**60, lambda i, s: s + xp.sqrt(x + i), x),
]
function = fd.jit(lambda k, x: fd.switch(k, loops, x))
for k in range(1, len(loops)):
    assert function(0, 1.0) == 2
    try:
        threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
        start = time.thread_time()
        function(k, 1.0)
    except KeyboardInterrupt:
        assert time.thread_time() - start < 1, k
    else:
        sys.exit(f"loop {k} ended")
assert function(0, 1.0) == 2
""")


def test_a_loop_that_runs_in_stretches_takes_every_step_in_order():
    def sums(xs):
        return [fd.scan(lambda c, x: (c + x, c), 0, xs, reverse=reverse) for reverse in (False, True)]

    xs = np.arange(1_000_003)
    compiled = fd.jit(sums)
    assert compiled.lower(xs).source.count("budget < 0") == 2
    assert "budget < 0" not in compiled.lower(xs[:1000]).source
    (total, before), (_, after) = compiled(xs)
    np.testing.assert_array_equal(before, np.cumsum(xs) - xs)
    np.testing.assert_array_equal(after, total - np.cumsum(xs))


def test_a_far_angle_does_not_repeat_a_callback():
    calls = []

    def step(_, x):
        return x + 0 * fd.pure_callback(lambda y: calls.append(float(y)) or y, x, fd.numpy.sin(x))

    fd.jit(lambda x: fd.numpy.cos(fd.fori_loop(0, 2, step, x)))(1e300)
    assert calls == [np.sin(1e300)] * 2
