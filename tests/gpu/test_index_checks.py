"""An index out of range raises, late if need be, and the host does not wait to find out."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe import nn, optim
from fandhe.backends.devices import counters
from tests.gpu.comparing import assert_close, normal
from tests.gpu.cuda import standin
from tests.gpu.test_programs import training

GOOD, BAD, FAR = np.array([0, -5]), np.array([1, 5]), np.array([2**40, 0])
MESSAGE = r"(?s)index 5 is out of bounds for axis 0 with size 5.*return x\[index\]"


def take(x, index):
    return x[index] + x.at[index].add(1)[0]


compiled = fd.jit(take)


@pytest.fixture
def x(device):
    return fd.device_put(normal(5), device)


def test_a_training_step_does_not_wait(device):
    optimizer = optim.adamw(1e-2, eps=1e-4)
    step, params, batch = training("mlp", optimizer)
    step, params = fd.jit(step), fd.device_put(params, device)
    state, before = optimizer.init(params), counters(device)
    for each in (batch, fd.device_put(batch, device), batch):
        params, state, loss = step(params, state, *each)
    assert (counters(device) - before)["waits"] == 0
    assert np.isfinite(float(loss))


@pytest.mark.parametrize("function", [take, compiled], ids=["op by op", "compiled"])
def test_whatever_depends_on_a_failed_call_raises_every_time(device, x, function):
    good, bad, far = fd.device_put((GOOD, BAD, FAR), device)
    before, results = function(x, good), []
    # Real hardware may be quick enough for any later operation to raise.
    with pytest.raises(IndexError, match=MESSAGE):
        results.append(function(x, bad))
        results.append(xp.reshape(results[0] * function(x, good), (2, 1)))
        results.append(function(x, far))
        results[0].tolist()
    for result in results[:2]:
        for use in (np.asarray, xp.sin, fd.jit(lambda y: fd.pure_callback(pytest.fail, y, y))):
            with pytest.raises(IndexError, match=MESSAGE):
                use(result)
    assert_close([before, function(x, good)], [take(xp.asarray(normal(5)), GOOD)] * 2)


def test_a_failure_whose_results_are_dropped_is_raised_once_in_its_own_thread(device, x):
    compiled(x, fd.device_put(BAD, device))
    with ThreadPoolExecutor(1) as other:
        assert_close(other.submit(lambda: np.asarray(x.block_until_ready())).result(), normal(5))
    with pytest.raises(IndexError, match=f"{MESSAGE}.*an earlier call"):
        x.block_until_ready()
    assert_close(x + x, 2 * normal(5))


def test_a_replayed_call_reports_its_own_failure(device, x):
    good, bad = fd.device_put((GOOD, BAD), device)
    before = counters(device)
    kept = [compiled(x, good) for _ in range(3)]
    assert (counters(device) - before)["waits"] == 0
    with pytest.raises(IndexError, match=MESSAGE):
        np.asarray(compiled(x, bad))
    assert_close([*kept, compiled(x, good)], [take(xp.asarray(normal(5)), GOOD)] * 4)


def test_indices_from_the_host_raise_from_their_own_call(device, x):
    logits, loss = fd.device_put(normal(2, 5), device), fd.jit(nn.cross_entropy)
    ignoring, shifted = np.array([-100, 4], np.int32), fd.jit(lambda x, i: x[i + 1])
    assert_close(loss(logits, ignoring), nn.cross_entropy(normal(2, 5), ignoring))
    before = counters(device)
    for call, message in [
        (lambda: compiled(x, BAD), MESSAGE),
        (lambda: loss(logits, np.array([-1, 4], np.int32)), "-1 is out of range"),
        (lambda: shifted(x, 4), "index 5 is out of bounds"),
    ]:
        with pytest.raises(IndexError, match=message):
            call()
    assert (counters(device) - before)["launches"] == 0


def test_other_errors_are_raised_on_time(device):
    with pytest.raises(np.linalg.LinAlgError) as caught:
        fd.jit(xp.linalg.cholesky)(fd.device_put(-np.eye(2, dtype=np.float32), device))
    assert not hasattr(caught.value, "__notes__")


@pytest.mark.usefixtures("emulated_cuda")
def test_a_failure_that_nothing_has_raised_is_raised_at_exit():
    code = """if True:
        import numpy as np, fandhe as fd
        from tests.gpu.cuda import standin
        standin._path = lambda: PATH
        with standin.installed():
            fd.jit(lambda x, i: x[i])(*fd.device_put((np.ones(5), np.array(7)), "cuda"))
        print("end")
    """
    command = [sys.executable, "-c", code.replace("PATH", repr(standin._path()))]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.stdout == "end\n" and "IndexError: index 7 is out of bounds" in done.stderr
