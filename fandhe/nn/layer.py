"""`Layer`, the base class of layers, and `Scope`, which passes parameters, keys and statistics to them."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import fandhe.numpy as xp
from fandhe import random
from fandhe.core import dtypes, pytree
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ArgumentError, DTypeError, UnsupportedError
from fandhe.core.pytree import Tree
from fandhe.core.spec import Shape, Spec, Value, spec_of
from fandhe.core.trace import Trace, open_traces
from fandhe.core.tracebacks import entry_point
from fandhe.nn import initializers
from fandhe.nn.initializers import Initializer
from fandhe.nn.operands import check_size
from fandhe.nn.trees import by_key, check_tree, children
from fandhe.random.sampling import key_bits
from fandhe.transforms.boundary import follow

__all__ = ["Layer", "Scope"]

Name: TypeAlias = str | int | tuple[Any, ...]
# A layer, a container of layers, or a parameter as `(shape, initializer)`.
Part: TypeAlias = Any

# These trace their body once, so a side effect in it would happen once for all steps.
_LOOPS = ("scan", "fori_loop", "while_loop")


class Layer:
    """A frozen description of a function with parameters. It holds no arrays.

    To write your own, subclass this as a frozen dataclass and define `forward`. Fields that are layers, or
    containers of layers, become its parts. Override `parts` to declare parameters too.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if vars(cls).keys() & {"apply", "apply_train"}:
            raise UnsupportedError(
                f"{cls.__name__}: an enclosing layer would skip this apply. Define forward(self, scope, x)."
            )

    def parts(self) -> Mapping[Any, Part]:
        """The sublayers, containers of layers and parameters, by name.

        A parameter is `(shape, initializer)`. It starts as `initializer(key, shape, dtype)`.
        """
        return {name: value for name, value in self._attributes().items() if _layers_in(value)}

    def forward(self, scope: Scope, x: Any, /) -> Any:
        """The output, from the parameters, statistics and keys in `scope`."""
        raise NotImplementedError(f"{type(self).__name__}: a layer must define forward(self, scope, x).")

    @entry_point
    def init(self, key: ArrayLike, dtype: Any = dtypes.FLOAT32) -> Tree:
        """New parameters: a dict with an entry for each part."""
        dtype = dtypes.as_dtype("init", dtype)
        if not dtypes.is_inexact(dtype):
            raise DTypeError(f"init: parameters must be floating-point, not {dtype}.")
        entries = {}
        for (name, part), each in zip(self._parts.items(), random.split(key, len(self._parts)), strict=True):
            is_layer = isinstance(part, Layer)
            entries[name] = part.init(each, dtype) if is_layer else part[1](each, part[0], dtype)
        return self._gather(entries)

    def init_stats(self) -> Tree:
        """New running statistics, laid out as the parameters are. Most layers have none."""
        return self._gather({name: layer.init_stats() for name, layer in self._layers.items()})

    @entry_point
    def apply(
        self, params: Tree, x: Any, /, *args: Any, key: ArrayLike = None, stats: Tree = None, **options: Any
    ) -> Any:
        """The output for inference: nothing is dropped, and running statistics are read from `stats`.

        `key` is for a model that samples at inference too.
        """
        if "training" in options:
            raise ArgumentError(
                f"{type(self).__name__}.apply: this is inference. "
                "To train, write y, stats = model.apply_train(params, x, key=key, stats=stats)."
            )
        if key is not None:
            # Attention's keys, passed by this name, would otherwise be ignored.
            key_bits(f"{type(self).__name__}.apply", key)
        x, args, options, stats = follow(type(self).__name__, params, x, args, options, stats)
        return self.forward(self._root_scope("apply", params, stats, key), x, *args, **options)

    @entry_point
    def apply_train(
        self, params: Tree, x: Any, /, *args: Any, key: ArrayLike = None, stats: Tree = None, **options: Any
    ) -> tuple[Any, Tree]:
        """`(output, new running statistics)` for training. `key` and `stats` are needed only if used."""
        x, args, options, stats = follow(type(self).__name__, params, x, args, options, stats)
        scope = self._root_scope("apply_train", params, stats, key)
        out = self.forward(scope, x, *args, **options)
        return out, None if stats is None else scope.stats

    @property
    def num_params(self) -> int:
        """The total number of elements in the parameters."""
        return sum(spec.size for spec in pytree.flatten(self._param_specs)[0])

    def __str__(self) -> str:
        rows = list(self._summary_rows("", 0))
        first, second = max(len(row[0]) for row in rows), max(len(row[1]) for row in rows)
        lines = [f"{a:<{first}}  {b:<{second}}  {f'{n:,}' if n else '':>11}".rstrip() for a, b, n in rows]
        return "\n".join([*lines, f"{self.num_params:,} parameters"])

    def __getstate__(self) -> Any:
        # The cached parts are left out: they hold initializers, which may not be picklable.
        state = {name: value for name, value in vars(self).items() if name not in vars(Layer)}
        return (state, slots) if (slots := self._slots()) else state

    def _slots(self) -> dict[str, Any]:
        state = object.__getstate__(self)
        return state[1] if isinstance(state, tuple) else {}

    def _attributes(self) -> dict[str, Any]:
        """The instance's attributes and slots, except containers that a `cached_property` has stored."""
        return {
            name: value
            for name, value in vars(self).items()
            if isinstance(value, Layer)
            or not isinstance(getattr(type(self), name, None), functools.cached_property)
        } | self._slots()

    def _gather(self, entries: dict[Any, Any]) -> Tree:
        """The node of the parameter tree that holds `entries`, which has one for each part."""
        return entries

    def _title(self) -> str:
        """The class name, with the options that are neither sublayers nor defaults."""
        fields: Any = dataclasses.fields(self) if dataclasses.is_dataclass(self) else ()
        shown = [
            repr(value) if field.default is dataclasses.MISSING else f"{field.name}={value!r}"
            for field in fields
            if field.repr and not _layers_in(value := getattr(self, field.name)) and value != field.default
        ]
        return f"{type(self).__name__}({', '.join(shown)})" if shown else type(self).__name__

    def _summary_rows(self, label: str, depth: int) -> Iterator[tuple[str, str, int]]:
        own = {name: part[0] for name, part in self._parts.items() if not isinstance(part, Layer)}
        shapes = ", ".join(f"{name} {list(shape)}" for name, shape in own.items())
        yield "  " * depth + label + self._title(), shapes, sum(map(math.prod, own.values()))
        for name, layer in self._layers.items():
            yield from layer._summary_rows(f"{name}: ", depth + 1)

    @functools.cached_property
    def _parts(self) -> dict[Any, Any]:
        """`parts()`, with each container wrapped in a layer."""
        parts, own = dict(self.parts()), self._attributes()
        fields = [name for name, part in parts.items() if name in own and part is own[name]]
        listed = {id(layer) for name in parts.keys() - fields for layer in _descendants(parts[name])}
        for name in fields:
            if not isinstance(parts[name], Layer) and _layers_in(parts[name]):
                # A part's position chooses its random key, so containers go last and leave the others' keys
                # alone. One is dropped if an override of `parts` already lists its layers.
                container = parts.pop(name)
                if listed.isdisjoint(map(id, _layers_in(container))):
                    parts[name] = container
        return {
            name: as_layer(part) if _layers_in(part) or not part else part for name, part in parts.items()
        }

    @functools.cached_property
    def _layers(self) -> dict[Name, Layer]:
        return {name: part for name, part in self._parts.items() if isinstance(part, Layer)}

    @functools.cached_property
    def _param_specs(self) -> Tree:
        specs = {
            name: part._param_specs if isinstance(part, Layer) else Spec(tuple(part[0]), dtypes.FLOAT32)
            for name, part in self._parts.items()
        }
        return self._gather(specs)

    @functools.cached_property
    def _stat_specs(self) -> Tree:
        return pytree.map_leaves(spec_of, self.init_stats())

    def _root_scope(self, method: str, params: Tree, stats: Tree, key: ArrayLike) -> Scope:
        operation = f"{type(self).__name__}.{method}"
        check_tree(operation, "params", params, self._param_specs)
        if stats is not None:
            check_tree(operation, "stats", stats, self._stat_specs)
        elif pytree.flatten(self._stat_specs)[0]:
            raise ArgumentError(
                f"{operation}: this model has running statistics. Pass them as stats=: at first "
                "model.init_stats(), and then those that apply_train returns."
            )
        return Scope(self, params, stats, method == "apply_train", None if key is None else lambda: key)


@dataclasses.dataclass(frozen=True)
class _Function(Layer):
    function: Callable[[Any], Any]

    def forward(self, scope: Scope, x: Any, /) -> Any:
        return self.function(x)

    def _title(self) -> str:
        inner = getattr(self.function, "func", self.function)
        return getattr(inner, "__name__", type(inner).__name__)


@dataclasses.dataclass(frozen=True)
class _Container(Layer):
    """A container of layers. Its parameters are a list, or a dict if its entries have names."""

    kind: str
    entries: dict[Any, Any] | list[Any]

    def parts(self) -> Mapping[Any, Part]:
        return {name: as_layer(entry) for name, entry in by_key(self.entries).items()}

    def _gather(self, entries: dict[Any, Any]) -> Tree:
        return entries if isinstance(self.entries, dict) else list(entries.values())

    def _title(self) -> str:
        return self.kind


def as_layer(part: Any) -> Layer:
    """`part` if it is a layer. Otherwise a layer that wraps the container or plain function."""
    if isinstance(part, Layer):
        return part
    entries = children(part)
    return _Function(part) if entries is None else _Container(type(part).__name__, entries)


def _layers_in(value: Any, ancestors: tuple[int, ...] = ()) -> list[Layer]:
    """`value` if it is a layer, or the layers in it if it is a container, at any depth."""
    if isinstance(value, Layer):
        return [value]
    entries = None if id(value) in ancestors else children(value)
    return [x for entry in by_key(entries or ()).values() for x in _layers_in(entry, (*ancestors, id(value)))]


def _descendants(part: Part) -> Iterator[Layer]:
    for layer in _layers_in(part):
        yield layer
        yield from _descendants(layer._layers)


class Scope:
    """The parameters, running statistics and random keys for one call of a layer's `forward`.

    `params` and `stats` are the layer's own, and `training` tells `apply_train` from `apply`. A layer
    updates its running statistics by assigning new ones to `stats`.
    """

    def __init__(
        self, layer: Layer, params: Tree, stats: Tree, training: bool, key: Callable[[], ArrayLike] | None
    ) -> None:
        self.params = params
        self._stats = stats
        self.training = training
        self._layer = layer
        self._key = key
        self._draws = 0
        self._depth = len(open_traces())

    @property
    def stats(self) -> Tree:
        return self._stats

    @stats.setter
    def stats(self, stats: Tree) -> None:
        for trace in reversed(open_traces()[self._depth :]):
            if trace.side_outputs is not None:
                trace.side_outputs[self] = self._side_output(trace, stats)
                break
            trace.reusable = False
            traced = any(_is_owned(trace, leaf) for leaf in pytree.flatten(stats)[0])
            if traced or trace.transform in (*_LOOPS, "cond", "switch"):
                raise UnsupportedError(
                    f"{type(self._layer).__name__}.forward: running statistics that are updated inside "
                    f"{trace.transform} cannot leave it. Inside, write y, new = part.apply_train(params, x, "
                    "stats=old), and return or carry the new ones. Outside, assign them to scope.stats."
                )
        self._stats = stats

    def _side_output(
        self, trace: Trace, stats: Tree
    ) -> tuple[list[Value], Callable[[Iterator[Value]], None]]:
        """The statistics that `trace` computed, and a callback that stores them once it has returned."""
        leaves, structure = pytree.flatten(stats)

        def deliver(outputs: Iterator[Value]) -> None:
            found = [Array(next(outputs)) if _is_owned(trace, x) else x for x in leaves]
            self.stats = structure.unflatten(found)

        return [x._value for x in leaves if _is_owned(trace, x)], deliver

    @property
    def has_key(self) -> bool:
        """Whether the model was given a key, so that `next_key` can be called."""
        return self._key is not None

    def _reserve_key(self) -> Callable[[], Array] | None:
        """A function that derives the next key, if there is one. It is lazy: most layers need no key."""
        self._draws += 1
        number, parent = self._draws, self._key
        if parent is None:
            return None

        def derive() -> Array:
            key = parent()
            for trace in open_traces()[self._depth :]:
                if trace.transform in (*_LOOPS, "vmap"):
                    raise UnsupportedError(
                        f"{type(self._layer).__name__}.forward: a key drawn inside {trace.transform} would "
                        "be the same at every step or lane. Outside it, split scope.next_key(). Inside, "
                        "write part.apply_train(scope.params[name], x, key=keys[i])."
                    )
                trace.reusable = False
            return random.fold_in(key, number)

        return derive

    def next_key(self) -> Array:
        """A random key that nothing else in the model gets."""
        derive = self._reserve_key()
        if derive is None:
            raise ArgumentError(
                f"{'apply_train' if self.training else 'apply'}: this model draws random numbers. "
                "Pass a new key=random.key(...) each step."
            )
        return derive()

    def call(self, name: Name, /, *args: Any, **options: Any) -> Any:
        """Runs the sublayer called `name` and returns its output. Its new statistics go into `stats`.

        A layer in a container is named by its path, such as `("blocks", 0)`.
        """
        layers, path = self._layer._layers, None
        if name not in layers and isinstance(name, tuple) and name:
            name, *path = name
        if name not in layers or bool(path) != isinstance(layers[name], _Container):
            wanted = (name, *path) if path else name
            raise ArgumentError(
                f"call: {self._layer._title()} has the layers {_paths(self._layer)}, not {wanted!r}."
            )
        stats = None if self._stats is None else self._stats[name]
        inner = Scope(layers[name], self.params[name], stats, self.training, self._reserve_key())
        if path:
            out = inner.call(tuple(path), *args, **options)
        else:
            out = layers[name].forward(inner, *args, **options)
        if inner._stats is not stats:
            self.stats = self._layer._gather({**by_key(self._stats), name: inner._stats})
        return out


def _is_owned(trace: Trace, leaf: Any) -> bool:
    return isinstance(leaf, Array) and trace.owns(leaf._value)


def _paths(layer: Layer) -> list[Name]:
    """The names that `Scope.call` takes."""
    paths: list[Name] = []
    for name, part in layer._layers.items():
        inner = _paths(part) if isinstance(part, _Container) else None
        paths += [name] if inner is None else [(name, *(x if type(x) is tuple else (x,))) for x in inner]
    return paths


def check_sizes(layer: Layer, *names: str) -> None:
    for name in names:
        check_size(type(layer).__name__, name, getattr(layer, name))


def check_initializers(layer: Layer, *names: str) -> None:
    for name in names:
        given = getattr(layer, name)
        is_factory = getattr(initializers, getattr(given, "__name__", ""), None) is given
        if given is not None and (
            not callable(given) or (is_factory and given not in (initializers.zeros, initializers.ones))
        ):
            raise DTypeError(
                f"{type(layer).__name__}: {name} must be a function of (key, shape, dtype), such as "
                f"nn.initializers.he_normal(), not {given!r}."
            )


def uniform(fan_in: float) -> Initializer:
    """PyTorch's default: uniform within `1 / sqrt(fan_in)` of zero."""
    bound = fan_in**-0.5
    return lambda key, shape, dtype: xp.astype(random.uniform(key, shape, xp.float32, -bound, bound), dtype)


def weight_and_bias(
    shape: Shape,
    fan_in: int,
    outputs: int,
    bias: bool,
    weight_init: Initializer | None = None,
    bias_init: Initializer | None = None,
) -> dict[str, Part]:
    weight = {"weight": (shape, weight_init or uniform(fan_in))}
    return weight | {"bias": ((outputs,), bias_init or uniform(fan_in))} if bias else weight
