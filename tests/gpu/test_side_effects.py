"""Prints, progress bars and the default float, with arrays on a GPU."""

import numpy as np

import fandhe as fd
import fandhe.numpy as xp


def test_prints_run_at_each_call_and_step(device, capsys):
    shift = fd.device_put(np.ones(2, np.float32), device)
    inner = fd.jit(lambda shift: fd.debug.print("{}", shift))

    def f(x):
        fd.debug.print("start {}", shift)
        inner(shift)

        def step(i, x):
            fd.cond(x[0] > 1, lambda: fd.debug.print("{} {}", i, x), lambda: None)
            return 2 * x

        return xp.sum(fd.fori_loop(0, 3, step, x, progress=True))

    compiled = fd.jit(fd.grad(f))
    for function in (compiled, compiled, compiled, fd.grad(f)):
        assert function(shift).tolist() == [8, 8]
        shown = capsys.readouterr()
        assert shown.out.splitlines() == ["start [1. 1.]", "[1. 1.]", "1 [2. 2.]", "2 [4. 4.]"]
        assert "3/3" in shown.err
    fd.vmap(lambda x: fd.debug.print("{}", x))(shift)
    assert capsys.readouterr().out == "1.0\n1.0\n"
    assert fd.device_get(fd.block_until_ready([shift]))[0].tolist() == [1, 1]


def test_with_float32_as_the_default_numpy_s_doubles_go_to_any_device(device):
    batch = np.arange(3.0)
    with fd.default_float("float32"):
        w = fd.device_put(np.ones(3), device)
        slope = fd.grad(lambda w, x: xp.mean(xp.sin(w * x) / xp.arange(1, 4)))
        for found in (slope(w, batch), fd.jit(slope)(w, batch)):
            assert found.dtype == np.float32
            np.testing.assert_allclose(found, batch * np.cos(batch) / [3, 6, 9], rtol=1e-5)
