"""Every form of index against NumPy, for reading and for assignment, under each transform."""

import collections

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import fandhe as fd
import fandhe.numpy as xp
from fandhe.core.errors import DTypeError, ShapeError, TracerConversionError
from tests.numpy.support import affine_jacobian, assert_same, replayed, seeded


def random_index(rng, shape):
    """Integers, slices, None, an ellipsis, masks and index arrays, in any mixture. A few are invalid."""
    joint = tuple(rng.choice([1, 2, 2, 3, 3, 0], rng.integers(1, 3), p=[0.2] * 4 + [0.17, 0.03]))
    items, axis, has_ellipsis = [], 0, False
    while axis < len(shape) and rng.random() < 0.9:
        size = shape[axis]
        kind = rng.choice(["int", "slice", "slice", "array", "array", "mask", "none", "ellipsis", "flag"])
        if kind == "int":
            items.append(
                [int, np.int32][rng.integers(2)](
                    rng.integers(-size, size + (rng.random() < 0.05 or not size))
                )
            )
        elif kind == "slice":
            bounds = [None if rng.random() < 0.6 else int(rng.integers(-5, 5)) for _ in range(2)]
            items.append(slice(*bounds, [None, None, 2, -1, -2][rng.integers(5)]))
        elif kind == "array":
            sizes = [n if rng.random() < 0.7 else 1 for n in joint[rng.integers(len(joint)) :]]
            array = rng.integers(-size, size + (rng.random() < 0.05 or not size), sizes)
            items.append(array.tolist() if rng.random() < 0.3 else array.astype(rng.choice(["i1", "i8"])))
        elif kind == "mask":
            items.append(rng.random(shape[axis : axis + rng.integers(1, 3)]) < 0.6)
            axis += items[-1].ndim - 1
        elif kind == "ellipsis" and not has_ellipsis:
            items.append(...)
            has_ellipsis = True
            axis += rng.integers(len(shape) - axis + 1) - 1
        else:
            items.append(bool(rng.random() < 0.8) if kind == "flag" else None)
            axis -= 1
        axis += 1
    return items[0] if len(items) == 1 and rng.random() < 0.5 else tuple(items)


def random_case(seed):
    """An array, an index, and values that broadcast to what it selects: None if NumPy refuses the index."""
    rng = np.random.default_rng(seed)
    shape = tuple(map(int, rng.choice([0, 1, 2, 3, 4], rng.integers(5), p=[0.02, 0.18, 0.35, 0.35, 0.1])))
    x, index = rng.integers(-9, 9, shape).astype(float), random_index(rng, shape)
    try:
        selected = np.shape(x[index])
    except IndexError:
        return x, index, None
    sizes = [
        n if rng.random() < 0.8 else 1 for n in selected[rng.integers(len(selected) + 1) * rng.integers(2) :]
    ]
    return x, index, rng.integers(-9, 9, sizes).astype(float)


def assigned(x, index, values):
    x = x.copy()
    x[index] = values
    return x


def in_order(x, index, values, combine):
    """The reference for updates: one selected element at a time. NumPy leaves the order of repeats open."""
    places, flat = np.arange(x.size).reshape(x.shape)[index], x.flatten()
    for place, value in zip(np.ravel(places), np.broadcast_to(values, np.shape(places)).ravel(), strict=True):
        flat[place] = combine(flat[place], value)
    return flat.reshape(x.shape)


def last(old, new):
    return new


def with_arrays_as_arguments(function, index):
    """`function` of an index, as one of the integer arrays in that index, so that those are traced too."""
    items = list(index) if type(index) is tuple else [index]
    places = [
        i for i, item in enumerate(items) if isinstance(item, (np.ndarray, np.integer)) and item.dtype != bool
    ]

    def rebuilt(*arrays):
        given = dict(zip(places, arrays, strict=True))
        return function(tuple(given.get(i, item) for i, item in enumerate(items)))

    return rebuilt, [np.asarray(items[i]) for i in places]


seeds = st.integers(0, 2**32)


@seeded(600)
@given(seeds)
def test_values(seed):
    x, index, values = random_case(seed)
    ours = xp.asarray(x)
    if values is None:
        for attempt in (lambda: ours[index], lambda: assigned(ours, index, 0.0)):
            with pytest.raises(IndexError):
                attempt()
        return
    assert_same(ours[index], x[index])
    assert_same(assigned(ours, index, values), in_order(x, index, values, last))
    for name, combine in {
        "set": last,
        "add": np.add,
        "multiply": np.multiply,
        "min": min,
        "max": max,
    }.items():
        assert_same(getattr(ours.at[index], name)(values), in_order(x, index, values, combine))
    assert_same(ours, x)


@seeded(100)
@given(st.data())
def test_basic_indices_alias_as_in_numpy(data):
    shape = data.draw(hnp.array_shapes(max_dims=3, max_side=3))
    index = data.draw(hnp.basic_indices(shape, allow_newaxis=True))
    x = np.arange(np.prod(shape), dtype=float).reshape(shape)
    results = []
    for whole in (x.copy(), xp.asarray(x)):
        part = whole[index]
        part += 100
        whole *= 2
        results.append((whole, part))
    assert_same(*results)


@seeded(120)
@given(seeds)
def test_jacobians(seed):
    x, index, values = random_case(seed)
    if values is None:
        return
    for ours, reference, point in [
        (lambda x: x[index], lambda x: x[index], x),
        (lambda x: assigned(x, index, values), lambda x: in_order(x, index, values, last), x),
        (lambda v: assigned(xp.asarray(x), index, v), lambda v: in_order(x, index, v, last), values),
        (lambda v: xp.asarray(x).at[index].add(v), lambda v: in_order(x, index, v, np.add), values),
    ]:
        want = affine_jacobian(reference, point)
        assert_same([fd.jacfwd(ours)(point), fd.jacrev(ours)(point)], [want, want])


def read_and_write(x, index, values):
    if isinstance(x, np.ndarray):
        return x[index], in_order(x, index, values, last), in_order(x, index, values, np.multiply)
    return x[index], assigned(x, index, values), x.at[index].multiply(values)


@seeded(200)
@given(seeds)
def test_traced_and_batched_indices(seed):
    x, index, values = random_case(seed)
    if values is None:
        return
    arrays = with_arrays_as_arguments(None, index)[1]

    def function(x, values, *arrays):
        return with_arrays_as_arguments(lambda index: read_and_write(x, index, values), index)[0](*arrays)

    args = [x, values, *arrays]
    assert_same(replayed(function, *args), function(*args))
    rng = np.random.default_rng(seed)
    axes = [0 if rng.random() < 0.5 else None for _ in args]
    axes[rng.integers(len(args))] = 0
    others = [np.asarray(x + 1), np.asarray(values - 1), *(np.asarray(-1 - array) for array in arrays)]
    second = [arg if axis is None else other for arg, other, axis in zip(args, others, axes, strict=True)]
    batch = [a if axis is None else np.stack([a, b]) for a, b, axis in zip(args, second, axes, strict=True)]
    want = list(map(np.stack, zip(function(*args), function(*second), strict=True)))
    assert_same(fd.vmap(function, tuple(axes))(*batch), want)


def test_compiled_indices():
    cases = [case for case in map(random_case, range(30)) if case[2] is not None]

    def everything(arguments):
        return [
            with_arrays_as_arguments(lambda index, x=x, v=v: read_and_write(x, index, v), case[1])[0](*arrays)
            for case, (x, v, arrays) in zip(cases, arguments, strict=True)
        ]

    arguments = [(x, v, with_arrays_as_arguments(None, index)[1]) for x, index, v in cases]
    assert_same(fd.jit(everything)(arguments), everything(arguments))


def test_a_traced_mask_can_be_assigned_to_but_its_selection_not_returned():
    def clipped(x):
        x = x.copy()
        x[x < 0] = 0
        x[:, x[0] > 1] = -x[0, 0]
        return x

    x = np.array([[1.0, -2, 3], [-4, 5, 6]])
    assert_same(fd.jit(clipped)(x), clipped(x))
    assert_same(fd.vmap(clipped)(np.stack([x, -x])), np.stack([clipped(x), clipped(-x)]))
    assert_same(
        fd.jit(lambda x: x.at[x > 2].multiply(2).at[x < 0].max(-3))(x), np.array([[1.0, -2, 6], [-3, 10, 12]])
    )
    with pytest.raises(TracerConversionError, match=r"boolean mask.*\n.*xp\.where"):
        fd.jit(lambda x: x[x > 0])(x)


def test_repeats_in_products_and_extrema_have_the_right_gradients():
    def slope(name, values):
        return fd.grad(lambda v: getattr(xp.full(2, 2.0).at[[0, 0, 0]], name)(v).sum())(np.array(values))

    assert_same(slope("multiply", [0.0, 3, 5]), np.array([30.0, 0, 0]))
    assert_same(slope("max", [4.0, 4, 4]), np.full(3, 1 / 3))
    assert_same(slope("min", [2.0, 7, 9]), np.array([0.5, 0, 0]))


def test_an_empty_mask_fits_any_axis():
    assert xp.ones((2, 3))[np.zeros(0, bool)].shape == (0, 3)


def test_a_0d_index_array_copies_and_a_scalar_does_not():
    x = xp.zeros((3, 1))
    for index in (np.array(0), xp.asarray(1), xp.argmax([0, 0, 1])):
        x[index][0] = 1
    assert x.tolist() == [[0], [0], [1]]


def test_a_named_tuple_is_one_index_for_each_axis():
    place = collections.namedtuple("Place", "row column")(1, 0)
    assert xp.asarray([[1, 2], [3, 4]])[place].tolist() == 3


@pytest.mark.parametrize("run", [lambda f: f, fd.jit], ids=["op by op", "compiled"])
def test_out_of_range(run):
    read, write = run(lambda x, i: xp.asarray(x)[i]), run(lambda x, i: xp.asarray(x).at[i].set(1.0))
    for function in (read, write):
        for position in (3, -4):
            with pytest.raises(IndexError, match=f"index {position} is out of bounds for axis 0 with size 3"):
                function(np.zeros(3), np.array([0, position]))
    with pytest.raises(IndexError):
        read(np.zeros(3), np.array([2**64 - 1], np.uint64))


@pytest.mark.parametrize(
    ("index", "value", "error", "message"),
    [
        (1.0, 0, IndexError, "no index"),
        (np.array([1.0]), 0, IndexError, r"integers or booleans, not float64\[1\]"),
        ((0, 0), 0, IndexError, "too many indices"),
        ((..., ...), 0, IndexError, "one ellipsis"),
        ([True, False], 0, IndexError, r"mask of shape \(2,\)"),
        (slice(2), [1, 2, 3], ShapeError, r"int8\[3\] does not fit a place of shape \(2,\)"),
        (0, np.complex64(1j), DTypeError, "imaginary part"),
        (0, 1j, DTypeError, "complex"),
        (0, 300, OverflowError, "300"),
        (slice(2), [1, 300], OverflowError, "300"),
        (0, "1", DTypeError, "not str"),
    ],
)
def test_a_refused_assignment_changes_nothing(index, value, error, message):
    x = xp.ones(3, xp.int8)
    with pytest.raises(error, match=message):
        x[index] = value
    assert x.tolist() == [1, 1, 1]


def test_an_integer_array_does_not_swallow_a_derivative():
    for function in (lambda t: assigned(xp.arange(3), 0, t), lambda t: xp.full_like(xp.arange(3), t)):
        with pytest.raises(DTypeError, match="lose its fraction and its derivative"):
            fd.jvp(function, (1.5,), (1.0,))
