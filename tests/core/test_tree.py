from collections import namedtuple
from dataclasses import dataclass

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

    with pytest.raises(errors.ArgumentError, match="must be among"):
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
