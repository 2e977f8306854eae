import collections
import dataclasses
import json
import os
import pickle
import signal
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

import fandhe as fd
import fandhe.numpy as xp
from fandhe import nn, optim, random
from fandhe.core.dtypes import SUPPORTED
from fandhe.core.errors import DTypeError, FileFormatError, ShapeError, TracerConversionError, TreeError


class Pair(NamedTuple):
    first: object
    second: object


@fd.tree.register_dataclass
@dataclasses.dataclass
class Box:
    contents: object
    label: str = dataclasses.field(metadata={"static": True})


@pytest.fixture
def path(tmp_path):
    return tmp_path / "tree.safetensors"


def assert_identical(got, want):
    if hasattr(want, "shape"):
        assert isinstance(got, fd.Array)
        got, want = np.asarray(got), np.asarray(want)
        assert (got.shape, got.dtype, got.tobytes()) == (want.shape, want.dtype, want.tobytes())
        return
    assert type(got) is type(want)
    if isinstance(want, dict):
        assert list(got) == list(want)
        got, want = list(got.values()), list(want.values())
    if isinstance(want, (list, tuple)):
        for a, b in zip(got, want, strict=True):
            assert_identical(a, b)
    else:
        assert repr(got) == repr(want)


KEYS = st.sampled_from(["", "a", "a.a", "0", 0, ".", "a#2", "array", "__metadata__", "\ud800"]) | st.text(
    max_size=3
)
LEAVES = (
    st.integers(0, 99).map(lambda n: np.arange(n % 4, dtype=np.float32) + n)
    | st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.complex_numbers()
    | st.text(max_size=3)
)
TREES = st.recursive(
    LEAVES,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.lists(inner, max_size=3).map(tuple)
        | st.dictionaries(KEYS, inner, max_size=3)
        | st.dictionaries(KEYS, inner, max_size=3).map(collections.OrderedDict)
        | st.builds(Pair, inner, inner)
    ),
    max_leaves=10,
)


@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(TREES)
def test_any_tree_comes_back(tmp_path_factory, tree):
    path = tmp_path_factory.getbasetemp() / "any.safetensors"
    fd.save(path, tree)
    assert_identical(fd.load(path), tree)
    assert_identical(fd.load(path, like=tree), tree)


def test_keys_that_spell_one_name_stay_apart(path):
    a, b, c, d, e = np.arange(5.0)[:, None]
    tree = {"a": {"0": a, 0: b}, "a.0": c, "a.0#2": d, "__metadata__": e}
    fd.save(path, tree)
    assert_identical(fd.load(path), tree)


def test_every_dtype_and_layout(path):
    x = np.arange(24).reshape(2, 3, 4)
    tree = []
    for dtype in [*SUPPORTED, xp.bfloat16]:
        y = (x * (1 - 2j) if np.dtype(dtype).kind == "c" else x).astype(dtype)
        tree += [
            y,
            y.T,
            y[::-1, 1],
            y[0, 1, 2],
            y[:0],
            np.broadcast_to(y[0, 0], (2, 4)),
            xp.asarray(y)[:, ::2],
        ]
    fd.save(path, tree)
    assert_identical(fd.load(path), tree)
    fd.save(path, x.astype(">i4"))
    assert_identical(fd.load(path), x.astype("<i4"))


def test_a_weak_scalar_stays_weak(path):
    fd.save(path, fd.jit(lambda x, rate: rate)(xp.ones(1), 0.5))
    assert (fd.load(path) * xp.ones(2, xp.float32)).dtype == xp.float32


def test_loaded_arrays_are_independent_of_the_file(path):
    fd.save(path, [np.zeros(3)])
    (x,) = fd.load(path)
    x[0] = 1
    path.write_bytes(b"")
    assert x.tolist() == [1, 0, 0]


VERSION_1 = (
    '{"version":1,"tree":{"dict":[["w",{"list":[{"array":"w.0"},null]}],[{"int":"3"},{"tuple":[true,"s",'
    '{"float":"-inf"},{"complex":["0.0","1.0"]}]}],["z",{"named_tuple":[["first",{"array":"z.first",'
    '"pairs":true}],["second",{"ordered_dict":[]}]],"module":"MODULE","class":"Pair"}]]}}'
).replace("MODULE", __name__)


def test_the_format_is_frozen(path):
    tree = {
        "w": [np.ones(2, np.float32), None],
        3: (True, "s", -np.inf, 1j),
        "z": Pair(np.array([1 + 2j]), collections.OrderedDict()),
    }
    tensors = {"w.0": np.ones(2, np.float32), "z.first": np.array([[1.0, 2.0]])}
    fd.save(path, tree)
    assert path.read_bytes() == safetensors.numpy.save(tensors, {"fandhe": VERSION_1})
    assert_identical(fd.load(path), tree)


def write(path, tree, version=1, **tensors):
    safetensors.numpy.save_file(tensors, path, {"fandhe": json.dumps({"version": version, "tree": tree})})


def test_a_named_tuple_of_an_unknown_class_imports_nothing(path):
    write(path, {"named_tuple": [["x", True]], "module": "this", "class": "Point"})
    point = fd.load(path)
    assert (type(point).__name__, point.x) == ("Point", True)
    assert "this" not in sys.modules
    write(path, {"named_tuple": [["x", "text"]], "module": "builtins", "class": "print"})
    assert fd.load(path) == ("text",)


def test_a_registered_class_needs_like(path):
    fd.save(path, {"box": Box([np.ones(2)], "old")})
    with pytest.raises(TreeError, match=r"holds a Box.*like="):
        fd.load(path)
    box = fd.load(path, like={"box": Box([fd.ShapeDtypeStruct((2,), xp.float64)], "new")})["box"]
    assert (box.contents[0].tolist(), box.label) == ([1, 1], "new")


@pytest.mark.parametrize(
    ("like", "error", "message"),
    [
        ({"a": [np.ones(3)]}, ShapeError, r"tree\['a'\]\[0\] is float64\[2\] in the file, but float64\[3\]"),
        ({"a": [np.ones(2, np.float32)]}, DTypeError, r"float64\[2\] in the file, but float32\[2\]"),
        ({"a": [1.0]}, ShapeError, r"float64\[2\] in the file, but float64\[\]"),
        ({"b": [np.ones(2)]}, TreeError, r"\['a'\].*\['b'\]"),
        ({"a": []}, TreeError, "a list of 1 entries.*a list of 0 entries"),
    ],
)
def test_like_must_fit(path, like, error, message):
    fd.save(path, {"a": [np.ones(2)]})
    with pytest.raises(error, match=message):
        fd.load(path, like=like)


def test_another_tools_file(path):
    tensors = {"h.0.w": np.ones(2, xp.bfloat16), "h.1.w": np.zeros(3, np.int8)}
    safetensors.numpy.save_file(tensors, path, {"format": "pt"})
    assert_identical(fd.load(path), tensors)
    like = {"h": [{"w": tensor} for tensor in tensors.values()]}
    assert_identical(fd.load(path, like=like), like)
    with pytest.raises(TreeError, match=r"lacks 1 .*'h\.2'"):
        fd.load(path, like={"h": [*like["h"], 1.0]})
    with pytest.raises(ShapeError, match=r"'h\.0\.w' is bfloat16\[2\]"):
        fd.load(path, like={"h": like["h"][::-1]})


def test_every_truncation_is_refused(path):
    fd.save(path, {"w": np.ones(3)})
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(FileFormatError, match="truncated"):
            fd.load(path)


def test_foreign_files_are_refused(path):
    header = b'{"w":{"dtype":"F8_E4M3","shape":[1],"data_offsets":[0,1]}}'
    for contents, message in [
        (pickle.dumps(list(range(9))), "pickle"),
        (b"version https://git-lfs", "Git LFS"),
        (b"just some text", "not a safetensors file"),
        (len(header).to_bytes(8, "little") + header + b"\0", "F8_E4M3"),
    ]:
        path.write_bytes(contents)
        with pytest.raises(FileFormatError, match=message):
            fd.load(path)
    with pytest.raises(FileNotFoundError):
        fd.load(path.with_name("absent"))


@pytest.mark.parametrize(
    ("tree", "version", "message"),
    [
        ({"array": "w"}, 2, "version 2.*Upgrade"),
        ({"array": "v"}, 1, "'v' is missing"),
        (None, 1, "'w' has no place"),
        ({"set": []}, 1, "describes no node"),
        ({"dict": [1]}, 1, "damaged"),
        ({"array": "w", "pairs": True}, 1, "pairs"),
    ],
)
def test_a_bad_outline_is_refused(path, tree, version, message):
    write(path, tree, version, w=np.ones(3))
    with pytest.raises(FileFormatError, match=message):
        fd.load(path)


def test_a_refused_save_leaves_the_old_file(path):
    fd.save(path, "old")
    with pytest.raises(DTypeError, match=r"tree\['f'\] is a function"):
        fd.save(path, {"f": lambda: 0})
    with pytest.raises(DTypeError, match="keys"):
        fd.save(path, {(1, 2): 0})
    with pytest.raises(DTypeError, match="must be a path"):
        fd.save({"w": 1.0}, path)
    with pytest.raises(TracerConversionError):
        fd.grad(lambda x: fd.save(path, x))(1.0)
    with pytest.raises(FileNotFoundError, match="absent/file"):
        fd.save(path.parent / "absent" / "file", 1)
    with pytest.raises(OSError, match="not a regular file"):
        fd.save(path.parent, 1)
    assert fd.load(path) == "old"
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize("killed", [False, True])
def test_a_save_that_stops_half_way_leaves_the_old_file(path, killed):
    """A limit on the size of files stops the write: with an error, or with a fatal signal."""
    fd.save(path, "old")
    script = f"""
import resource, signal, fandhe as fd, safetensors.numpy
signal.signal(signal.SIGXFSZ, signal.SIG_DFL if {killed} else signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
fd.save({str(path)!r}, fd.numpy.ones(100_000))
"""
    run = subprocess.run([sys.executable, "-B", "-c", script], capture_output=True, text=True, check=False)
    assert fd.load(path) == "old"
    if killed:
        assert run.returncode == -signal.SIGXFSZ
    else:
        assert "OSError: save: could not write" in run.stderr
        assert os.listdir(path.parent) == [path.name]


def test_saving_keeps_links_and_permissions(path):
    path.with_name("plain").touch()
    fd.save(path, 1)
    assert path.stat().st_mode == path.with_name("plain").stat().st_mode
    path.chmod(0o640)
    link = path.with_name("link")
    link.symlink_to(path)
    fd.save(link, 2)
    assert (link.is_symlink(), fd.load(path), path.stat().st_mode & 0o777) == (True, 2, 0o640)


def test_training_resumes_bit_for_bit(path):
    model = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm(8), nn.relu, nn.Dropout(0.3), nn.Linear(8, 1))
    x = np.random.default_rng(0).normal(size=(32, 3)).astype(np.float32)
    optimizer = optim.chain(optim.clip_by_global_norm(1.0), optim.adamw(optim.cosine_decay_schedule(0.1, 20)))
    options = {"loss": nn.mse_loss, "optimizer": optimizer, "batch_size": 8, "progress": False}
    start, data = model.init(random.key(0)), (x, x[:, :1] ** 2)

    whole = nn.fit(model, start, data, epochs=4, **options)
    fd.save(path, nn.fit(model, start, data, epochs=2, **options))
    half = fd.load(path)
    rest = nn.fit(
        model,
        half.params,
        data,
        epochs=2,
        key=half.key,
        stats=half.stats,
        opt_state=half.opt_state,
        **options,
    )
    assert_identical(rest._replace(history={"loss": half.history["loss"] + rest.history["loss"]}), whole)


def write_index(folder, weight_map):
    index = folder / "model.safetensors.index.json"
    index.write_text(json.dumps({"metadata": {}, "weight_map": weight_map}, indent=2))
    return index


def test_a_sharded_checkpoint(tmp_path):
    tree = {"block": [np.arange(3.0), np.ones(2, xp.bfloat16)], "phase": np.array([1j])}
    (tmp_path / "more").mkdir()
    first = {"block.1": tree["block"][1], "block.0": np.zeros(1), "unlisted": np.zeros(1)}
    safetensors.numpy.save_file(first, tmp_path / "first")
    fd.save(tmp_path / "more/second", {"block": tree["block"][:1], "phase": tree["phase"]})
    index = write_index(tmp_path, {"phase": "more/second", "block.1": "./first", "block.0": "more/second"})
    assert list(fd.load(index)) == ["phase", "block.1", "block.0"]
    assert_identical(fd.load(index, like=tree), tree)


def test_shards_that_are_links_into_a_cache(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots/main"
    blobs.mkdir()
    snapshot.mkdir(parents=True)
    safetensors.numpy.save_file({"w": np.ones(2)}, blobs / "1f3a")
    (snapshot / "shard").symlink_to("../../blobs/1f3a")
    (snapshot / "index.json").symlink_to(write_index(blobs, {"w": "shard"}))
    assert_identical(fd.load(snapshot / "index.json"), {"w": np.ones(2)})


def test_an_index_cannot_leave_its_folder(tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    (folder / "link").symlink_to(tmp_path)
    safetensors.numpy.save_file({"w": np.ones(2)}, tmp_path / "outside")
    for file in [
        "../outside",
        str(tmp_path / "outside"),
        "link/outside",
        "..\\outside",
        "C:outside",
        "",
        "\0",
    ]:
        with pytest.raises(FileFormatError, match="inside its folder"):
            fd.load(write_index(folder, {"w": file}))


def test_a_bad_index_is_refused(tmp_path):
    safetensors.numpy.save_file({"w": np.ones(2)}, tmp_path / "shard")
    for weight_map, message in [
        ({"v": "shard"}, "'v' in shard"),
        ({"w": 1}, "weight_map"),
        (None, "weight_map"),
    ]:
        with pytest.raises(FileFormatError, match=message):
            fd.load(write_index(tmp_path, weight_map))
    index = write_index(tmp_path, {"w": "absent"})
    with pytest.raises(FileNotFoundError, match="absent"):
        fd.load(index)
    index.write_text(index.read_text()[:-3])
    with pytest.raises(FileFormatError, match="truncated"):
        fd.load(index)
