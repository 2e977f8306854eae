"""Compiling with a broken compiler, from unusual threads, and under Ctrl-C."""

import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import fandhe as fd
from fandhe.core.errors import CompileError


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FANDHE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def script(path, text, mode=0o700):
    path.write_text(text)
    path.chmod(mode)
    return str(path)


def run(code):
    done = subprocess.run([sys.executable, "-W", "error", "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


WRITES_RUBBISH = '#!/bin/sh\nwhile [ $# -gt 0 ]; do [ "$1" = -o ] && echo rubbish >"$2"; shift; done\n'
BROKEN = {
    "failed with status 3.*out of order": lambda path: script(path, "#!/bin/sh\necho out of order; exit 3"),
    "wrote no library": lambda path: "true",
    "wrote a library that cannot be used": lambda path: script(path, WRITES_RUBBISH),
    "cannot be started": lambda path: script(path, "#!/no/such/shell\n"),
    "is not executable": lambda path: script(path, "", 0o600),
    "is a directory": lambda path: str(path.parent),
    "is not a command": lambda path: "gcc 'unclosed",
}


@pytest.mark.parametrize("problem", BROKEN)
def test_a_broken_compiler_is_named_and_spoils_nothing(problem, cache, tmp_path, monkeypatch):
    double = fd.jit(lambda x: 2 * x)
    with monkeypatch.context() as patch:
        patch.setenv("CC", BROKEN[problem](tmp_path / "compiler"))
        with pytest.raises(CompileError, match=f"(?s)CC=.*{problem}"):
            double(np.ones(2))
    assert not list(cache.glob("*"))
    np.testing.assert_array_equal(double(np.ones(2)), [2, 2])


def test_a_thread_may_compile_after_the_main_one_has_ended(cache, monkeypatch):
    monkeypatch.setenv("FANDHE_NUM_THREADS", "2")  # The source is then compiled in two parts.
    code = """
import threading, numpy as np, fandhe as fd
loss = lambda x: fd.nn.softmax(fd.nn.layer_norm(x, np.ones(4096), np.ones(4096))).std()
def work():
    threading.main_thread().join()
    x = np.eye(256, 4096)
    print(np.allclose(fd.jit(fd.grad(loss))(x), fd.grad(loss)(x), atol=1e-15))
threading.Thread(target=work).start()
"""
    assert run(code) == ["True"]


def test_a_stack_of_128_kib_is_enough():
    code = """
import threading, numpy as np, fandhe as fd, fandhe.numpy as xp
from fandhe import nn
def rows(x):
    return (nn.softmax(nn.softmax(x) * x) ** 2).sum()
def products(x):
    return nn.softmax(xp.tanh(x @ x.T) @ xp.sin(x)).max()
def unrolled(x):
    for i in range(100):
        x = xp.tanh(x * (1 + i / 100))
    return x.sum()
def work():
    for f, shape in [(rows, (256, 8000)), (rows, (64, 1500)), (products, (70, 2100)), (unrolled, (3,))]:
        x = np.random.default_rng(0).normal(size=shape)
        print(np.allclose(fd.jit(fd.grad(f))(x), fd.grad(f)(x), rtol=1e-7, atol=1e-12))
    forward, back = (xp.linalg.expm(sign * x) for x in [np.tri(300) / 300] for sign in (1, -1))
    print(np.allclose(xp.linalg.inv(forward), back))
threading.stack_size(128 * 1024)
threads = [threading.Thread(target=work) for _ in range(2)]
[thread.start() for thread in threads]
[thread.join() for thread in threads]
"""
    assert "".join(run(code)) == "True" * 10


def test_a_deep_pytree_on_a_small_stack():
    code = """
import threading, fandhe as fd
def work():
    for depth in (99, 900):
        tree, cycle = 3.0, []
        for _ in range(depth):
            tree = {"inner": tree}
        cycle += cycle, cycle
        for f in (fd.grad(lambda t: fd.tree.leaves(t)[0] ** 2), fd.jit(lambda t: t)):
            for each in (tree, cycle):
                try:
                    print(float(fd.tree.leaves(f(each))[0]))
                except fd.errors.TreeDepthError:
                    print("refused")
threading.stack_size(128 * 1024)
threading.Thread(target=work).start()
"""
    assert run(code) == ["6.0", "refused", "3.0", *["refused"] * 5]


def test_a_rule_that_never_ends_on_a_small_stack():
    code = """
import threading, fandhe as fd, fandhe.numpy as xp
endless, sine = fd.custom_jvp(xp.sin), fd.custom_jvp(xp.sin)
endless.defjvp(lambda xs, ts: fd.jvp(fd.checkpoint(endless), xs, ts))
sine.defjvp(lambda xs, ts: (sine(*xs), sine(xs[0] + xp.pi / 2) * ts[0]))
loop = fd.custom_vjp(lambda x: loop(x))
def work():
    for f in (fd.grad(endless), fd.jit(fd.grad(endless)), loop, fd.grad(fd.hessian(sine))):
        try:
            print(round(float(f(0.0))))
        except fd.errors.RuleRecursionError:
            print("refused")
threading.stack_size(128 * 1024)
threading.Thread(target=work).start()
"""
    assert run(code) == [*["refused"] * 3, "-1"]


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")


# As gcc does, it makes a temporary file and leaves the work to a child.
SLOW = """#!/bin/sh
[ "$1" = --version ] && exit
mktemp
sleep 60 &
echo $$ $! >"$0.draft"; mv "$0.draft" "$0.pids"
wait
"""


# Any thread may take a signal, and then no system call of the main one is interrupted.
TAKEN_ELSEWHERE = """threading.Thread(target=time.sleep, args=(60,), daemon=True).start()
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
work()"""


@pytest.mark.parametrize(
    "start",
    ["work()", "threading.Thread(target=work, daemon=True).start(); time.sleep(60)", TAKEN_ELSEWHERE],
    ids=["main", "daemon", "taken_elsewhere"],
)
def test_ctrl_c_leaves_no_file_and_no_process(start, cache, tmp_path):
    scratch, pids = tmp_path / "scratch", tmp_path / "compiler.pids"
    scratch.mkdir()
    code = f"""
import signal, threading, time, fandhe as fd
signal.signal(signal.SIGINT, signal.default_int_handler)
work = lambda: fd.jit(lambda x: 2 * x)(1.0)
{start}
"""
    settings = os.environ | {"CC": script(tmp_path / "compiler", SLOW), "TMPDIR": str(scratch)}
    with subprocess.Popen([sys.executable, "-c", code], env=settings, stderr=subprocess.PIPE) as child:
        while not pids.exists():
            assert child.poll() is None, child.stderr.read()
            time.sleep(0.01)
        child.send_signal(signal.SIGINT)
        assert b"KeyboardInterrupt" in child.communicate(timeout=30)[1]
    assert not any(map(is_running, pids.read_text().split()))
    assert not [*scratch.iterdir(), *cache.glob("*")]


@pytest.mark.skipif(sys.platform != "linux", reason="prctl is Linux's")
def test_callbacks_need_no_memory_that_is_both_writable_and_executable():
    """From Linux 6.3, PR_SET_MDWE makes the kernel refuse such memory. An older one runs this unguarded."""
    code = """
import ctypes, mmap, numpy as np, fandhe as fd
if ctypes.CDLL(None).prctl(65, 1, 0, 0, 0) == 0:
    try:
        mmap.mmap(-1, 4096, prot=mmap.PROT_WRITE | mmap.PROT_EXEC)
        raise SystemExit("the kernel did not refuse")
    except PermissionError:
        pass
print(fd.jit(lambda x: 2 * fd.pure_callback(np.sum, fd.ShapeDtypeStruct((), float), x))(np.ones(3)))
"""
    assert run(code) == ["6.0"]
