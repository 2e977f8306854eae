import pickle
from collections import namedtuple
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest

from fandhe import errors, grad, jit, save, stop_gradient, tree, vmap

Point = namedtuple("Point", "x y")
TREE = {"b": [1, (2, None)], "a": Point(3, 4)}


def test_round_trip_sorts_keys_and_keeps_containers():
    leaves, structure = tree.flatten(TREE)
    assert leaves == [3, 4, 1, 2]
    rebuilt = tree.unflatten(structure, leaves)
    assert (rebuilt, list(rebuilt), type(rebuilt["a"])) == (TREE, ["b", "a"], Point)


def test_paths_reduce_and_transpose():
    assert tree.leaves_with_path(TREE)[-1] == (("b", 1, 0), 2)
    assert tree.map_with_path(lambda path, x, y: (path, x + y), {"k": [1]}, {"k": [2]}) == {
        "k": [(("k", 0), 3)]
    }
    assert tree.reduce(lambda a, b: a * b, TREE, 10) == 240
    assert tree.all(TREE)
    assert tree.transpose(tree.structure([0, 0]), None, [{"a": 1}, {"a": 2}]) == {"a": [1, 2]}
    assert tree.leaves(TREE, is_leaf=lambda node: isinstance(node, tuple)) == [Point(3, 4), 1, (2, None)]


def test_registered_node():
    class Box:
        def __init__(self, item):
            self.item = item

    tree.register_node(Box, lambda box: ([box.item], None), lambda _, items: Box(*items))
    assert tree.map(lambda x: x + 1, Box([1, 2])).item == [2, 3]


def test_mismatches_show_both_structures():
    with pytest.raises(errors.TreeError, match=r"\{'a': \*\} and \{'b': \*\}"):
        tree.map(max, {"a": 1}, {"b": 1})
    with pytest.raises(errors.TreeError, match="4 leaves, not 1"):
        tree.unflatten(tree.structure(TREE), [1])


def test_transpose_refuses_branches_that_differ():
    outer = tree.structure([0, 0])
    for branches in ([{"a": 1}, {"b": 2}], [{"a": 1}]):
        with pytest.raises(errors.TreeError, match=r"tree\.transpose: the trees must have one structure"):
            tree.transpose(outer, None, branches)


def test_meta_fields_are_whole_names_of_fields():
    @dataclass
    class Sample:
        a: float
        name: str

    with pytest.raises(errors.ArgumentError, match="must divide up"):
        tree.register_dataclass(Sample, meta_fields=["title"])
    tree.register_dataclass(Sample, meta_fields="name")
    assert tree.leaves(Sample(1.0, "first")) == [1.0]


@pytest.mark.parametrize("walk", [tree.leaves, jit(len), grad(len), vmap(len), stop_gradient])
def test_a_tree_that_cannot_be_walked(walk):
    deep, cyclic = 1.0, {}
    cyclic["self"] = [cyclic]
    for _ in range(5000):
        deep = [deep]
    for bad in deep, cyclic:
        with pytest.raises(errors.TreeError, match="contains itself, or is nested too deeply"):
            walk(bad)


def test_saving_a_tree_that_contains_itself(tmp_path):
    cyclic = []
    cyclic.append(cyclic)
    with pytest.raises(errors.TreeError, match="contains itself"):
        save(tmp_path / "tree.safetensors", cyclic)
    assert not list(tmp_path.iterdir())


def test_path_entries():
    @partial(tree.register_dataclass, data_fields=["z", "a"], meta_fields=["name"])
    @dataclass
    class Layer:
        a: float
        name: str
        z: float

    @tree.register_pytree_node_class
    class Box:
        def tree_flatten(self):
            return [0], None

        @classmethod
        def tree_unflatten(cls, aux, children):
            return cls()

    model = {"k": [Layer(1, "first", 2), Point(3, {7: Box()})]}
    names = ["['k'][0].z", "['k'][0].a", "['k'][1].x", "['k'][1].y[7][<flat index 0>]"]
    plain, exact = (
        [path for path, _ in f(model)] for f in (tree.leaves_with_path, tree.tree_leaves_with_path)
    )
    assert list(map(tree.keystr, plain)) == ["".join(map(str, path)) for path in exact] == names
    for key, position, field in (plain[0], exact[0]):
        assert (key.key, position.idx, field.name) == ("k", 0, "z")
        assert (key, field) == (tree.DictKey("k"), tree.GetAttrKey("z"))
    assert ("/".join(map(str, plain[1])), repr(plain[1])) == ("k/0/1", "('k', 0, 1)")
    assert pickle.loads(pickle.dumps((plain, exact))) == (plain, exact)


def test_nodes_with_keys_static_nodes_and_partials():
    @tree.register_static
    @dataclass(frozen=True)
    class Power:
        n: int

    @dataclass
    class Box:
        item: float

    tree.register_pytree_with_keys(
        Box, lambda x: ([(tree.GetAttrKey("item"), x.item)], 0), lambda _, xs: Box(*xs)
    )
    assert tree.tree_map_with_path(lambda path, _: tree.keystr(path), [Box(1)]) == [Box("[0].item")]
    f = tree.Partial(lambda power, box, x: box.item * x**power.n, Power(2), Box(5.0))
    assert tree.leaves(grad(lambda f: f(3.0))(f)) == [9]


def test_ravel():
    model = {"w": np.ones((1, 2), np.float32), "n": np.int32([3]), "rate": 0.5}
    vector, unravel = tree.ravel(model)
    assert (vector.tolist(), vector.dtype) == ([3, 0.5, 1, 1], np.float32)
    assert tree.map(lambda x: x.dtype, unravel(vector)) == {"w": "f4", "n": "i4", "rate": "f4"}
    assert grad(lambda v: unravel(v)["w"].sum())(vector).tolist() == [0, 0, 1, 1]
    assert vmap(lambda x: tree.ravel([x, 2 * x])[0])(np.eye(2)).tolist() == [[1, 0, 2, 0], [0, 1, 0, 2]]
    assert unravel == tree.ravel(model)[1]
    vector, unravel = tree.ravel({"none": None})
    assert unravel(vector) == {"none": None}
    with pytest.raises(errors.ShapeError, match="the tree has 0 elements"):
        unravel(np.ones(3))
