"""Arrays on a device, as a user meets them."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe import nn, optim
from fandhe.core.devices import open_gpu
from fandhe.core.errors import DeviceError
from tests.gpu.comparing import assert_close, normal, on_cpu
from tests.gpu.test_programs import training


@pytest.fixture
def x(device):
    return fd.device_put(normal(6, 7), device)


@pytest.fixture
def calls(device, monkeypatch):
    """The arguments of each call of the back end's `compile`, `put` and `download`."""
    backend, seen = open_gpu("test", device).device, {"compile": [], "put": [], "download": []}
    for name, made in seen.items():
        method = getattr(backend, name)
        monkeypatch.setattr(backend, name, lambda *args, m=method, made=made: made.append(args) or m(*args))
    return seen


def test_there_and_back(device):
    source = np.arange(6, dtype=np.int16).reshape(2, 3)
    tree = fd.device_put({"a": source.T, "empty": np.ones((0, 2), bool), "rate": 0.1, "name": "n"}, device)
    source[:] = 0
    a = tree["a"]
    assert (a.device, tree["empty"].device, tree["rate"], tree["name"]) == (device, device, 0.1, "n")
    assert device in fd.devices() == list(xp.__array_namespace_info__().devices())
    assert a.block_until_ready().to_device(device) is a
    assert a.to_device("cpu").device == pickle.loads(pickle.dumps(a)).device == "cpu"
    assert copy.deepcopy(a).device == device
    assert a.tolist() == np.from_dlpack(a, device="cpu").tolist() == [[0, 3], [1, 4], [2, 5]]
    assert repr(a).endswith(f"[2, 5]], dtype=int16, device='{device}')")
    assert str(a) == str(np.asarray(a))
    assert np.asarray(tree["empty"]).shape == (0, 2)


def test_creation(device, x):
    f = xp.float32
    made = {
        "asarray": lambda **to: xp.asarray([1, 2], **to),
        "zeros": lambda **to: xp.zeros(2, f, **to),
        "ones": lambda **to: xp.ones(2, f, **to),
        "empty": lambda **to: xp.empty(2, f, **to),
        "full": lambda **to: xp.full(2, 3.0, f, **to),
        "arange": lambda **to: xp.arange(3, **to),
        "eye": lambda **to: xp.eye(2, dtype=f, **to),
        "linspace": lambda **to: xp.linspace(0, 1, 3, dtype=f, **to),
        "fftfreq": lambda **to: xp.fft.fftfreq(4, dtype=f, **to),
        "astype": lambda **to: xp.astype(xp.ones(2), f, **to),
        "from_dlpack": lambda **to: xp.from_dlpack(np.ones(2, f), **to),
        "ones_like": lambda **to: xp.ones_like(np.ones(2, f), **to),
    }
    for name, make in made.items():
        assert make(device=device).device == device, name
        assert_close(make(device=device), make())
    assert {y.device for y in (xp.zeros_like(x), xp.ones_like(x), xp.empty_like(x), xp.asarray(x))} == {
        device
    }
    assert xp.full_like(x, 2, device="cpu").device == xp.asarray(x, device="cpu").device == "cpu"


def test_op_by_op(device):
    def work(x):
        y = xp.asarray(x, copy=True)
        row = y[1]
        y[1:3] = np.float32(2)
        count = 0
        while row[count] > count:
            count += 1
        found = xp.nonzero(x > 1), xp.unique_all(x[0] > 1)
        return [
            *fd.tree.leaves(found),
            x,
            row,
            x[x > 1],
            np.sin(x),
            xp.sort(x[0]),
            x[:count],
            xp.linalg.det(x[:, :6]),
            x + normal(7),
        ]

    got = work(fd.device_put(normal(6, 7), device))
    assert {y.device for y in got} == {device}
    assert_close(got, on_cpu(work, normal(6, 7)))


def test_transforms(device):
    @fd.custom_vjp
    def doubled(x):
        return x * x

    doubled.defvjp(lambda x: (x * x, x), lambda x, g: (g * x,))

    @fd.custom_jvp
    def branching(x):
        return x * x if x[0] > -9 else x

    branching.defjvp(lambda xs, ts: (branching(*xs), 3 * ts[0]))

    def work(x):
        return [
            fd.grad(lambda x: xp.sum(x * x) if x[0] > -9 else 0.0)(x),
            fd.grad(lambda x: xp.sum(doubled(x)))(x),
            fd.grad(xp.sum)(x),
            doubled(x),
            fd.value_and_grad(lambda x: xp.sum(branching(x)))(x),
            branching(x),
            fd.grad(fd.jit(lambda x: xp.sum(xp.sin(x))))(x),
            fd.jvp(lambda x: x * x, (x,), (x,)),
            fd.vmap(lambda x: x * x)(x),
            fd.jacfwd(lambda x: x * x)(x),
            fd.cond(x[0] > -9, lambda x: x * x, lambda x: x, x),
            fd.scan(lambda total, each: (total + each, total), np.float32(0), x),
        ]

    got = work(fd.device_put(normal(7), device))
    assert {y.device for y in fd.tree.leaves(got)} == {device}
    assert_close(got, on_cpu(work, normal(7)))


def test_jit_captures_an_array_on_the_device_once(device, x, calls):
    traces = []
    scaled = fd.jit(lambda a: traces.append(a) or a * x)
    assert scaled(2.0).device == device
    assert_close(scaled(3.0), 3 * normal(6, 7))
    assert len(traces) == 1
    assert [source.nbytes for (source,) in calls["put"]] == [8, 8]
    assert scaled.lower(2.0).source == scaled.lower(2.0, device=device).source


def test_a_training_step_copies_in_its_batch_and_nothing_else(device, calls):
    optimizer = optim.adamw(1e-2, eps=1e-4)
    step, params, batch = training("mlp", optimizer)
    step, params = fd.jit(step), fd.device_put(params, device)
    params, state, _ = step(params, optimizer.init(params), *batch)
    for made in calls.values():
        made.clear()
    step(params, state, *batch)
    assert [source.nbytes for (source,) in calls["put"]] == [each.nbytes for each in batch]
    assert not calls["compile"] and not calls["download"]


def test_fit_and_files(device, tmp_path):
    model, data = nn.Sequential(nn.Linear(7, 3), nn.BatchNorm(3)), (normal(8, 7), np.arange(8) % 3)
    start = model.init(fd.random.key(0))

    def fit(params):
        return nn.fit(
            model,
            params,
            data,
            loss=nn.cross_entropy,
            optimizer=optim.sgd(0.1),
            batch_size=4,
            validation=data,
        )[0]

    params = fit(fd.device_put(start, device))
    assert {y.device for y in fd.tree.leaves(params)} == {device}
    fd.save(tmp_path / "params", params)
    assert_close(fd.load(tmp_path / "params"), fit(start))
    assert {y.device for y in fd.tree.leaves(fd.load(tmp_path / "params", like=params))} == {device}


@pytest.mark.parametrize("make", [np.asarray, xp.asarray])
def test_fit_copies_in_only_batches(device, calls, make):
    model, data = nn.Linear(7, 3), (make(normal(40, 7)), make(np.arange(40) % 3))
    params = fd.device_put(model.init(fd.random.key(0)), device)
    nn.fit(model, params, data, loss=nn.cross_entropy, optimizer=optim.sgd(0.1), batch_size=4, epochs=2)
    assert max(source.nbytes for (source,) in calls["put"]) == 4 * 7 * 4


def test_threads(x):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda i: np.asarray(x * i), range(24)))
    assert_close(results, [normal(6, 7) * i for i in range(24)])


def test_debug_nans(x):
    with pytest.raises(fd.errors.NaNError, match="sqrt"), fd.debug_nans():
        xp.sqrt(x)


def test_refusals(device, x):
    host = normal(6, 7)
    with pytest.raises(DeviceError, match="cannot be updated in place"):
        host += x
    with pytest.raises(IndexError, match="index 6 is out of bounds"):
        x[np.array([0, 6])]
    with pytest.raises(fd.errors.ShapeError, match="cannot be broadcast"):
        x + x[:2]
    with pytest.raises(fd.errors.UnsupportedError, match="cannot be moved to cpu"):
        fd.grad(lambda x: xp.sum(x.to_device("cpu")))(x)
    with pytest.raises(fd.errors.UnsupportedError, match=f"a value on {device}"):
        np.array_repr(x)
    with pytest.raises(fd.errors.UnsupportedError, match="only the CPU"):
        fd.profile(xp.sin)(x)
    for share in (lambda: np.asarray(x, copy=False), lambda: xp.asarray(host, device=device, copy=False)):
        with pytest.raises(ValueError, match="copy=None"):
            share()


def test_filling_an_array_leaves_it_on_its_device(device, x):
    for fill in (2.0, normal(6, 7)):
        x[...] = fill
        assert x.device == device
        assert_close(x, np.broadcast_to(np.float32(fill), (6, 7)))
