"""Lets a NumPy array receive traced values.

At the first such store, the array that owns the memory gets a shadow: an `Array` with the same elements. From
then on adapted code reads and writes the shadow, whichever view of that memory it names. The memory itself is
out of date, so it is made unusable until the transform returns: code that is not adapted fails on it.
"""

from __future__ import annotations

import functools
import weakref
from typing import Any

import numpy as np

from fandhe.adapt.values import ATOMS, SEQUENCES, is_traced, reaches
from fandhe.core import dtypes
from fandhe.core.array import Array, View, view
from fandhe.core.errors import AliasingError, UnsupportedError
from fandhe.core.ownership import address_of
from fandhe.numpy import views
from fandhe.numpy.arrays.manipulation import permute_dims

NDArray = np.ndarray[Any, Any]

# By the id of the array that owns the memory.
SHADOWS: dict[int, Shadow] = {}
# The same, by the id of the `Array`.
BY_HANDLE: dict[int, Shadow] = {}


# What owns the memory of an array that was unpickled, or that an extension allocated.
_PRIVATE_OWNERS = ("bytes", "PyCapsule", "_memoryviewslice")
# The bit in `flags.num`. To read `flags.writeable` of a broadcast can make NumPy warn.
_WRITEABLE = 0x400
MARK = "this array holds traced values"


@functools.cache
def _unusable_dtype(itemsize: int) -> np.dtype[Any]:
    """A dtype that nothing can compute with or convert. NumPy's errors print its fields."""
    names = [MARK, "so only code under fd.adapt can use it"]
    return np.dtype({"names": names, "formats": ["u1", "u1"], "offsets": [0, 0], "itemsize": itemsize})


def _set_dtype(array: NDArray, dtype: np.dtype[Any]) -> None:
    if hasattr(array, "_set_dtype"):  # NumPy 2.5 deprecates the attribute.
        array._set_dtype(dtype)
    else:
        array.dtype = dtype  # type: ignore[misc]


def _operands(iterator: Any) -> Any:
    try:
        return iterator.operands
    except ValueError:  # It has been closed.
        return ()


def _is_lent(owner: NDArray) -> bool:
    """Whether the memory belongs to an object through which it could be read without NumPy."""
    return owner.base is not None and type(owner.base).__name__ not in _PRIVATE_OWNERS


def owner_of(array: NDArray) -> NDArray:
    """The last array in the chain of bases, which `as_strided`, `memoryview` and `nditer` also join."""
    base: Any = array.base
    while base is not None:
        if isinstance(base, np.ndarray):
            array = base
        if isinstance(base, np.nditer):
            base = next((x for x in _operands(base) if np.may_share_memory(x, array)), None)
        else:
            base = base.obj if isinstance(base, memoryview) else getattr(base, "base", None)
    return array


def _window(shape: tuple[int, ...], offset: int, sizes: list[int], steps: list[int]) -> Any:
    """The slices that give a view with these sizes and steps, and the order of its axes, or None."""
    dense = views.dense_strides(shape)
    window: list[Any] = [int(i) for i in np.unravel_index(offset, shape)]
    axes = []
    for size, step in zip(sizes, steps, strict=True):
        axis = next((axis for axis, each in enumerate(dense) if step % each == 0 and shape[axis] > 1), None)
        if axis is None or not step or type(window[axis]) is range:
            return None
        stride = step // dense[axis]
        window[axis] = range(window[axis], window[axis] + size * stride, stride)
        if not 0 <= window[axis][-1] < shape[axis]:
            return None
        axes.append(axis)
    whole = [
        slice(i.start, i.stop if i.stop >= 0 else None, i.step) if type(i) is range else i for i in window
    ]
    return (*whole, ...), [sorted(axes).index(axis) for axis in axes]


class Shadow:
    """`root` has the elements of a NumPy array's memory, in the order that they have there."""

    def __init__(self, owner: NDArray) -> None:
        self.axes = tuple(range(owner.ndim))
        if not owner.flags.c_contiguous:
            self.axes = tuple(sorted(self.axes, key=lambda axis: -owner.strides[axis]))
        memory = owner.transpose(self.axes)
        if (
            type(owner) is not np.ndarray
            or not memory.flags.c_contiguous
            or owner.dtype not in dtypes.SUPPORTED
        ):
            raise UnsupportedError(
                f"assignment: a traced value cannot be stored in the memory of this {type(owner).__name__} "
                f"of {owner.dtype}. Store it in a plain NumPy array of numbers."
            )
        if _is_lent(owner):
            raise UnsupportedError(
                f"assignment: a traced value cannot be stored in memory that a {type(owner.base).__name__} "
                "owns. Store it in a copy of the array."
            )
        self.before, self.is_writeable = memory.copy(), owner.flags.writeable
        self.shape = owner.shape  # Only an array in C order can be given another.
        self.root = Array(self.before)
        self.handle = self.root if owner.ndim else View(self.root, None)
        if self.axes != tuple(range(owner.ndim)):
            self.handle = permute_dims(self.root, tuple(map(int, np.argsort(self.axes))))
        self.keys = id(owner), id(self.handle)
        self.owner = weakref.ref(owner, functools.partial(_forget, self.keys))
        SHADOWS[id(owner)] = BY_HANDLE[id(self.handle)] = self
        # Views that were made earlier keep their dtype, so they get NaN to read.
        if dtypes.is_inexact(owner.dtype):
            owner.fill(np.nan)
        _set_dtype(owner, _unusable_dtype(owner.itemsize))
        owner.flags.writeable = False

    def release(self, value: NDArray) -> NDArray | None:
        """Gives the memory back with `value` in it. Returns it, laid out as `root`, if it is still in use."""
        owner = self.owner()
        if owner is None:
            return None
        _forget(self.keys)
        owner.flags.writeable = True
        _set_dtype(owner, self.before.dtype)
        memory = owner.transpose(self.axes) if owner.shape == self.shape else owner
        was_written = dtypes.is_inexact(owner.dtype) and not np.isnan(memory).all()
        memory[...] = value.reshape(memory.shape)
        owner.flags.writeable = self.is_writeable and views.is_writeable(self.handle)
        if was_written:
            raise AliasingError(
                "adapt: code that fd.adapt does not follow wrote to a NumPy array while it held traced "
                "values, and the write was lost. Pass that code a copy, or adapt it too."
            )
        return memory

    def view_like(self, array: NDArray, owner: NDArray) -> Array:
        """The view of `root` that has the elements of `array`."""
        root, start = self.root, address_of(array) - address_of(owner)
        dtype = root.dtype if array.dtype == owner.dtype else array.dtype
        is_part = root.dtype.kind == "c" and dtype == dtypes.real_dtype(root.dtype)
        offset, inside = divmod(start, owner.itemsize)
        is_aligned = not any(stride % owner.itemsize for stride in array.strides) and (is_part or not inside)
        if type(array) is not np.ndarray or not is_aligned or not (is_part or dtype == root.dtype):
            raise UnsupportedError(
                f"adapt: this {type(array).__name__} of {array.dtype} shares its memory with an array of "
                f"{root.dtype} that holds traced values, and cannot show them. Make it from a copy."
            )
        if not array.size:
            return Array(np.empty(array.shape, dtype))
        long = [axis for axis, size in enumerate(array.shape) if size > 1]
        steps = tuple(stride // owner.itemsize for stride in array.strides)
        found = _window(root.shape, offset, [array.shape[i] for i in long], [steps[i] for i in long])
        if not root.shape:
            result = self.handle
            result = view(result, views.Broadcast(array.shape)) if long else result.reshape(array.shape)
        elif found is not None:
            result = root[found[0]]
            result = result if found[1] == sorted(found[1]) else permute_dims(result, found[1])
            result = result if result.shape == array.shape else view(result, views.Reshaped(array.shape))
        elif array.flags.c_contiguous and not is_part:
            result = root.reshape(-1)[offset : offset + array.size].reshape(array.shape)
        else:
            result = view(root, views.Strided(offset, array.shape, steps, True), permutes=True)
        result = (result.imag if inside else result.real) if is_part else result
        # A view that was made since the shadow has the owner's unusable dtype, and its flag.
        is_locked = not array.flags.num & _WRITEABLE and array.dtype != owner.dtype
        return view(result, views.ReadOnly()) if is_locked else result


def _forget(keys: tuple[int, int], _: object = None) -> None:
    SHADOWS.pop(keys[0], None)
    BY_HANDLE.pop(keys[1], None)


def live(x: Any) -> Any:
    """`x`, or the `Array` that has its elements now if it is a NumPy array with a shadow."""
    if not SHADOWS or not isinstance(x, np.ndarray):
        return x
    if x.base is None:
        shadow = SHADOWS.get(id(x))
        return x if shadow is None else shadow.handle
    owner = owner_of(x)
    shadow = SHADOWS.get(id(owner))
    return x if shadow is None else shadow.handle if owner is x else shadow.view_like(x, owner)


def all_live(x: Any) -> Any:
    """`live` through nested lists, tuples and dicts. A container is copied only if a part changes."""
    if not SHADOWS or type(x) in ATOMS:
        return x
    if isinstance(x, SEQUENCES) and (type(x) in SEQUENCES or hasattr(x, "_make")):
        if ATOMS.issuperset(map(type, x)):
            return x
        parts = list(map(all_live, x))
        return x if list(map(id, parts)) == list(map(id, x)) else getattr(x, "_make", type(x))(parts)
    if type(x) is dict:
        old = list(x.values())
        return x if (new := all_live(old)) is old else dict(zip(x, new, strict=True))
    return live(x)


def original(result: Any) -> Any:
    """The NumPy array whose shadow `result` is, or else `result`. So `np.asarray(y) is y` stays true."""
    shadow = BY_HANDLE.get(id(result))
    owner = None if shadow is None else shadow.owner()
    return result if owner is None else owner


def has_shadow(x: Any) -> bool:
    return bool(SHADOWS) and isinstance(x, np.ndarray) and id(owner_of(x)) in SHADOWS


def reaches_traced(*roots: Any) -> bool:
    return reaches(roots, lambda x: is_traced(x) or has_shadow(x))
