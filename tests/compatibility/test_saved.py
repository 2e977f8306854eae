"""Files and pickles from commit 474957d open, hold the same values, and still work."""

import pickle

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe import random
from tests.compatibility import samples


def unpickled(name):
    return pickle.loads((samples.SAVED / f"{name}.pickle").read_bytes())


@pytest.fixture(scope="module", params=["pickle", "safetensors"])
def data(request):
    return unpickled("data") if request.param == "pickle" else fd.load(samples.SAVED / "data.safetensors")


def assert_same(found, wanted):
    assert fd.tree.structure(found) == fd.tree.structure(wanted)
    for a, b in zip(fd.tree.leaves(found), fd.tree.leaves(wanted), strict=True):
        if isinstance(b, fd.Array):
            assert isinstance(a, fd.Array)
            assert (a.shape, a.dtype) == (b.shape, b.dtype)
            np.testing.assert_allclose(a.tolist(), b.tolist(), rtol=1e-6)
        else:
            assert (type(a), a) == (type(b), b)


def assert_values(found, lists):
    for a, b in zip(fd.tree.leaves(found), fd.tree.structure(found).flatten_up_to(lists), strict=True):
        np.testing.assert_allclose(np.asarray(a), b, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("kind", ["arrays", "containers", "results"])
def test_values_and_classes(data, kind):
    assert_same(data[kind], getattr(samples, kind)())


def test_arrays_work(data):
    arrays = data["arrays"]
    assert (arrays["weak"] * xp.ones(1, dtype=xp.float32)).dtype == xp.float32
    assert np.signbit(np.asarray(arrays["special"])[2])
    assert_values(random.normal(arrays["key"], (3,)), unpickled("expected")["draws"])
    assert fd.grad(lambda x: xp.sum(x * x))(arrays["view"]).tolist() == [[0, 6], [4, 10]]


@pytest.mark.parametrize("name", samples.layers())
def test_layers(data, name):
    layer, (new, x) = unpickled("layers")[name], samples.layers()[name]
    assert (type(layer), str(layer)) == (type(new), str(new))
    if name != "Sequential":  # a partial is equal only to itself
        assert (layer, hash(layer)) == (new, hash(new))
    assert_same(data["weights"][name], (layer.init(random.key(0)), layer.init_stats()))
    assert_values(samples.run_layer(layer, *data["weights"][name], x), unpickled("expected")["outputs"][name])


@pytest.mark.parametrize("name", samples.optimizers())
def test_optimizers_go_on_from_their_states(data, name):
    found = samples.step(samples.optimizers()[name], data["states"][name])
    assert_values(found, unpickled("expected")["next_steps"][name])


def test_public_functions_and_classes():
    for prefix, members in unpickled("public").items():
        for name, member in members.items():
            today = getattr(samples.NAMESPACES[prefix], name)
            assert callable(member)
            assert member.__name__ == today.__name__, f"{prefix}.{name}"


def test_public_functions_work():
    public = unpickled("public")
    assert float(public["fd"]["grad"](public["xp"]["square"])(3.0)) == 6
    assert public["xp"]["allclose"](public["linalg"]["inv"](2 * xp.eye(2)), xp.eye(2) / 2)


def test_errors_descriptions_and_custom_rules():
    others = unpickled("others")
    for error in others["errors"]:
        assert type(error) is getattr(fd.errors, type(error).__name__)
        assert "a message" in str(error)
    found, wanted = others["descriptions"], samples.descriptions()
    assert found.pop("info").default_device() == wanted.pop("info").default_device()
    assert fd.eval_shape(xp.sum, found["struct"]).dtype == xp.float32
    assert found == wanted
    for rule in others["rules"]:
        assert [float(x) for x in fd.value_and_grad(rule)(1.0)] == [2, 3]


def test_a_store_to_a_numpy_array_is_still_a_value_error():
    def f(x):
        out = np.zeros(3)
        out[0] = x
        return out.sum()

    with pytest.raises(ValueError, match="would drop the derivative") as caught:
        fd.grad(f)(1.0)
    assert isinstance(caught.value, fd.errors.TracerConversionError)
