"""`fit` and `evaluate`: loops over minibatches, with one compiled step."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import fandhe.numpy as xp
from fandhe import optim, random
from fandhe.core import pytree
from fandhe.core.array import Array, ArrayLike
from fandhe.core.devices import CPU
from fandhe.core.errors import ArgumentError, DTypeError, ShapeError
from fandhe.core.placement import as_batch, device_put
from fandhe.core.pytree import Tree
from fandhe.nn.layer import Layer
from fandhe.nn.operands import check_size
from fandhe.numpy.operands import as_array
from fandhe.optim.updates import as_double
from fandhe.transforms.jit import jit
from fandhe.transforms.reverse import value_and_grad

__all__ = ["FitResult", "evaluate", "fit"]

_DEFAULT_BATCH_SIZE = 32

# From a batch's outputs and targets to a number, or to one for each example.
Metric: TypeAlias = Callable[[Any, Any], ArrayLike]


def _count_examples(operation: str, batch: Tree) -> int:
    shapes = [tuple(getattr(leaf, "shape", ())) for leaf in pytree.flatten(batch)[0]]
    if len({shape[:1] for shape in shapes}) != 1 or shapes[0][:1] in ((), (0,)):
        raise ShapeError(
            f"{operation}: inputs and targets must be arrays with one entry for each example along their "
            f"first axis, and at least one, not of shapes {' and '.join(map(str, dict.fromkeys(shapes)))}."
        )
    return int(shapes[0][0])


def _check_batch_size(operation: str, batch_size: int | None, *sources: Any) -> int:
    if batch_size is None:
        return _DEFAULT_BATCH_SIZE
    if not any(isinstance(source, tuple) for source in sources):
        raise ArgumentError(
            f"{operation}: batch_size cuts up a tuple (inputs, targets). An iterable brings its own batches."
        )
    return check_size(operation, "batch_size", batch_size)


class _Batches:
    """The batches of `data`, which will be read for `epochs` epochs."""

    def __init__(self, operation: str, data: Any, batch_size: int, epochs: int) -> None:
        self._operation, self._data = operation, data
        self._boundaries: list[int] = []
        self.count = operator.length_hint(data) or None
        if isinstance(data, tuple):
            self._data = pytree.map_leaves(lambda leaf: as_array(operation, leaf), self._pair(data))
            total = _count_examples(operation, self._data)
            # A last example on its own joins the batch before it: batch statistics need two.
            self._boundaries = [*range(0, max(total - (batch_size > 1), 1), batch_size), total]
            self.count = len(self._boundaries) - 1
        elif not (isinstance(data, Iterable) or callable(data)):
            raise DTypeError(
                f"{operation}: data must be a tuple (inputs, targets), an iterable of such batches, or a "
                f"function that returns one, not {type(data).__name__}."
            )
        elif isinstance(data, Iterator) and epochs > 1:
            raise ArgumentError(
                f"{operation}: an iterator runs out after the first of {epochs} epochs. "
                "Pass a list, or a function that returns a new iterator."
            )

    def _pair(self, batch: Any) -> tuple[Tree, Tree]:
        if not isinstance(batch, (tuple, list)) or len(batch) != 2:
            found = f"{len(batch)} entries" if isinstance(batch, (tuple, list)) else type(batch).__name__
            raise DTypeError(f"{self._operation}: expected a tuple (inputs, targets), not {found}.")
        return batch[0], batch[1]

    def _take(self, rows: Any) -> tuple[Tree, Tree]:
        return self._pair(pytree.map_leaves(lambda leaf: leaf[rows], self._data))

    def epoch(self, key: ArrayLike = None) -> Iterator[tuple[Tree, Tree]]:
        """The batches of one epoch. With a key, arrays are shuffled."""
        if not self._boundaries:
            return map(self._pair, self._data if isinstance(self._data, Iterable) else self._data())
        # An order on a GPU would have all of the data copied there for each batch.
        order = None if key is None else random.permutation(device_put(key, CPU), self._boundaries[-1])
        spans = itertools.starmap(slice, itertools.pairwise(self._boundaries))
        return (self._take(span if order is None else order[span]) for span in spans)


class FitResult(NamedTuple):
    """What `fit` returns. `history` has a list for each metric, with an entry for each epoch.

    Passing the other four back to `fit` continues the run exactly.
    """

    params: Tree
    history: dict[str, list[float]]
    stats: Tree
    opt_state: Tree
    key: Array


class _MetricAverages:
    """Averages the loss and the metrics over examples. Sums stay in arrays, so no step waits for a GPU."""

    def __init__(self, operation: str, loss: Metric | None, metrics: Mapping[str, Metric] | None) -> None:
        self.operation = operation
        self.metrics = {**({} if loss is None else {"loss": loss}), **(metrics or {})}
        if not self.metrics or (loss is not None and "loss" in (metrics or {})):
            raise ArgumentError(f'{operation}: give a loss or metrics, and call no metric "loss".')

    def start(self) -> list[Array]:
        return [xp.zeros(()) for _ in range(1 + len(self.metrics))]

    def compute(self, out: Any, targets: Tree) -> dict[str, Array]:
        return {name: xp.mean(metric(out, targets)) for name, metric in self.metrics.items()}

    def add(self, sums: list[Array], scores: dict[str, Array], batch: Tree) -> list[Array]:
        row = [as_double(scores[name]) for name in self.metrics]
        count = _count_examples(self.operation, batch)
        return [sums[0] + count, *(total + count * mean for total, mean in zip(sums[1:], row, strict=True))]

    def means(self, sums: list[Array]) -> dict[str, float]:
        count, *totals = map(float, sums)
        if not count:
            raise ArgumentError(f"{self.operation}: the data gave no batches.")
        return {name: total / count for name, total in zip(self.metrics, totals, strict=True)}


def _evaluator(
    model: Layer, averages: _MetricAverages, batches: _Batches
) -> Callable[[Tree, Tree, ArrayLike], dict[str, float]]:
    @jit
    def step(params: Tree, stats: Tree, key: Any, sums: list[Array], x: Tree, y: Tree) -> Any:
        key, own = (None, None) if key is None else random.split(key)
        return key, averages.add(
            sums, averages.compute(model.apply(params, x, key=own, stats=stats), y), (x, y)
        )

    def run(params: Tree, stats: Tree, key: ArrayLike) -> dict[str, float]:
        sums = averages.start()
        for x, y in batches.epoch():
            key, sums = step(params, as_batch(stats), key, sums, *as_batch((x, y)))
        return averages.means(sums)

    return run


def evaluate(
    model: Layer,
    params: Tree,
    data: Any,
    *,
    loss: Metric | None = None,
    metrics: Mapping[str, Metric] | None = None,
    batch_size: int | None = None,
    key: ArrayLike = None,
    stats: Tree = None,
) -> dict[str, float]:
    """The loss and each metric of `model.apply`, averaged over the examples. Options are as in `fit`.

    `key` is for a model that samples at inference. Each batch gets a new one.
    """
    batches = _Batches("evaluate", data, _check_batch_size("evaluate", batch_size, data), 1)
    return _evaluator(model, _MetricAverages("evaluate", loss, metrics), batches)(params, stats, key)


def fit(
    model: Layer,
    params: Tree,
    data: Any,
    *,
    loss: Metric,
    optimizer: optim.GradientTransformation,
    epochs: int = 1,
    batch_size: int | None = None,
    shuffle: bool = True,
    validation: Any = None,
    metrics: Mapping[str, Metric] | None = None,
    key: ArrayLike = None,
    stats: Tree = None,
    opt_state: Tree = None,
    progress: bool = True,
) -> FitResult:
    """Trains `model` from `params`, and returns the new parameters with the history of the run.

    `data` and `validation` are each a tuple `(inputs, targets)`, which is cut into batches of `batch_size`
    (by default 32), an iterable of such batches, or a function that returns one. `loss` and the `metrics`
    take `(outputs, targets)`. `key` drives shuffling and dropout, and defaults to `random.key(0)`.
    """
    from tqdm import tqdm

    check_size("fit", "epochs", epochs, least=0)
    batch_size = _check_batch_size("fit", batch_size, data, validation)
    batches, averages = _Batches("fit", data, batch_size, epochs), _MetricAverages("fit", loss, metrics)
    validate = None
    if validation is not None:
        validate = _evaluator(model, averages, _Batches("fit", validation, batch_size, epochs))

    @jit
    def step(carry: tuple[Tree, Tree, Tree, Array, list[Array]], x: Tree, y: Tree) -> Any:
        params, stats, opt_state, key, sums = carry
        key, dropout_key = random.split(key)

        def objective(params: Tree) -> Any:
            out, new_stats = model.apply_train(params, x, key=dropout_key, stats=stats)
            scores = averages.compute(out, y)
            return scores["loss"], (new_stats, scores)

        (_, (stats, scores)), grads = value_and_grad(objective, has_aux=True)(params)
        updates, opt_state = optimizer.update(grads, opt_state, params)
        return optim.apply_updates(params, updates), stats, opt_state, key, averages.add(sums, scores, (x, y))

    key = random.key(0) if key is None else key
    stats = model.init_stats() if stats is None else stats
    opt_state = optimizer.init(params) if opt_state is None else opt_state
    history: dict[str, list[float]] = {}
    total = None if batches.count is None else epochs * batches.count
    with tqdm(total=total, unit="step", disable=not progress) as bar:
        for epoch in range(epochs):
            bar.set_description(f"epoch {epoch + 1}/{epochs}", refresh=False)
            key, shuffle_key = random.split(key)
            carry = params, as_batch(stats), opt_state, key, averages.start()
            for x, y in batches.epoch(shuffle_key if shuffle else None):
                carry = step(carry, *as_batch((x, y)))
                if bar.update():
                    latest = {name: values[-1] for name, values in history.items()}
                    bar.set_postfix(latest | averages.means(carry[-1]), refresh=False)
            params, stats, opt_state, key, sums = carry
            scores = averages.means(sums)
            if validate is not None:
                # Training takes only the first two keys that come from `key`.
                checked = validate(params, stats, random.fold_in(key, 2))
                scores |= {f"val_{name}": value for name, value in checked.items()}
            for name, value in scores.items():
                history.setdefault(name, []).append(value)
            bar.set_postfix(scores, refresh=False)
    return FitResult(params, history, stats, opt_state, key)
