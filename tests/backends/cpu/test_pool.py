"""The thread pool, and the loading of the library."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fandhe.backends.cpu import library
from fandhe.backends.cpu.kernels import matmul
from fandhe.backends.headers import header

ffi, lib = library.load()
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and CPU affinity")

PRELUDE = """
import os, signal, sys, threading, time
import numpy as np
from fandhe.backends.cpu import library
from fandhe.backends.cpu.kernels import matmul

big = np.ones((300, 300))
def threads(): return set(os.listdir("/proc/self/task"))
def status(thread):
    with open(f"/proc/self/task/{thread}/status") as file:
        return dict(line.strip().partition(":")[::2] for line in file)
"""


@pytest.fixture(autouse=True)
def four_threads():
    before = lib.fd_get_threads()
    lib.fd_set_threads(4)
    yield
    lib.fd_set_threads(before)


def parallel(function, count):
    lib.fd_get_runtime().parallel(ffi.callback("fd_task", lambda _, task: function(task)), ffi.NULL, count)


def run_python(code, threads="3"):
    environment = {**os.environ, "FANDHE_NUM_THREADS": threads}
    done = subprocess.run(
        [sys.executable, "-c", PRELUDE + code], env=environment, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("count", [0, 1, 2, 3, 5, 128, 129, 1001])
def test_each_task_runs_once(count):
    seen = []
    parallel(seen.append, count)
    assert sorted(seen) == list(range(count))


def test_threads_start_on_contiguous_ranges():
    barrier, owners = threading.Barrier(4, timeout=60), {}

    def task(index):
        owners[index] = threading.get_ident()
        barrier.wait()

    parallel(task, 12)
    assert owners[0] == threading.get_ident()
    assert len(set(owners.values())) == 4
    assert all(owners[index] == owners[index - index % 3] for index in range(12))


def test_a_stalled_thread_loses_its_other_tasks():
    others_done, seen, released = threading.Event(), [], []

    def task(index):
        if index == 0:
            released.append(others_done.wait(60))
        seen.append(index)
        if len(seen) == 39:
            others_done.set()

    parallel(task, 40)
    assert released == [True]


def test_nested_calls_are_serial():
    seen = []

    def outer(i):
        thread = threading.get_ident()
        parallel(lambda j: seen.append((i, j, threading.get_ident() == thread)), 5)

    parallel(outer, 6)
    assert sorted(seen) == [(i, j, True) for i in range(6) for j in range(5)]


def test_concurrent_callers():
    def work(seed):
        a = np.random.default_rng(seed).integers(-4, 5, (150 + seed, 150)).astype(np.float32)
        expected = a @ a.T
        return all(np.array_equal(matmul(a, a.T), expected) for _ in range(100))

    with ThreadPoolExecutor(6) as executor:
        assert all(executor.map(work, range(12)))


def test_fork_while_another_thread_is_in_a_job():
    run_python("""
ffi, lib = library.load()
def product_loop():
    while True: matmul(big, big)
matmul(big, big)
threading.Thread(target=product_loop, daemon=True).start()
for _ in range(5):
    time.sleep(0.002)
    if (child := os.fork()) == 0:
        signal.alarm(60)
        barrier = threading.Barrier(3)  # passes only if the child has workers of its own
        def meet(context, task): barrier.wait()
        lib.fd_get_runtime().parallel(ffi.callback("fd_task", meet), ffi.NULL, 3)
        os._exit(int(not (matmul(big, big) == 300).all()))
    assert os.waitpid(child, 0)[1] == 0
""")


@linux_only
def test_workers_start_late_block_signals_and_sleep():
    run_python("""
before = threads()
matmul(big[:16, :16], big[:16, :16])
assert threads() == before
matmul(big, big)
workers = threads() - before
assert len(workers) == 2
signal.alarm(60)
for worker in workers:
    while "sleeping" not in status(worker)["State"]: time.sleep(0.01)
    assert int(status(worker)["SigBlk"], 16) >> (signal.SIGINT - 1) & 1
""")


@linux_only
def test_default_size_follows_affinity():
    run_python(
        """
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
assert library.load()[1].fd_get_threads() == 1
""",
        threads="",
    )


@pytest.mark.parametrize("value", ["0", "-1", "two", "1.5", "100000"])
def test_bad_thread_count_is_explained(monkeypatch, value):
    monkeypatch.setenv("FANDHE_NUM_THREADS", value)
    with pytest.raises(ValueError, match="FANDHE_NUM_THREADS must be a whole number"):
        library.load.__wrapped__()


def test_missing_library_is_explained(monkeypatch, tmp_path):
    monkeypatch.setattr(library, "_LIBRARY", str(tmp_path / "libfandhe.so"))
    with pytest.raises(ImportError, match=r"is missing.*pip install"):
        library.load.__wrapped__()


def test_unknown_header_and_variant_are_refused():
    with pytest.raises(FileNotFoundError, match=r"native/cpu/absent\.h"):
        header("cpu", "absent.h")
    with pytest.raises(ValueError, match="plain"):
        library.use_variant("mmx")


def test_importing_loads_nothing():
    run_python("assert 'cffi' not in sys.modules")
