"""The table of primitives. Each module in `rows/` has a list `ROWS`."""

import importlib
import pkgutil
import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tests.primitives import rows


@dataclass
class Row:
    """`function` of arrays must use the primitive called `name`, and agree with `reference`.

    Each of `operands` draws one argument from a NumPy generator.
    """

    name: str
    function: Callable
    reference: Callable
    operands: tuple[Callable, ...]
    label: str = ""

    @property
    def id(self):
        return f"{self.name}-{self.label}" if self.label else self.name

    def draw(self, seed=0):
        rng = np.random.default_rng([zlib.crc32(self.id.encode()), seed])
        return [np.asarray(operand(rng)) for operand in self.operands]


def real(*shape, low=-2.0, high=2.0):
    return lambda rng: rng.uniform(low, high, shape)


def positive(*shape):
    return real(*shape, low=0.3)


def complex_(*shape):
    return lambda rng: rng.uniform(0.2, 0.8, shape) + 1j * rng.uniform(-0.8, 0.8, shape)


def integers(*shape, low=-9, high=9, dtype=np.int64):
    return lambda rng: rng.integers(low, high, shape, dtype=dtype)


def booleans(*shape):
    return lambda rng: rng.random(shape) < 0.5


def rows_by_family():
    names = (module.name for module in pkgutil.iter_modules(rows.__path__))
    return {name: importlib.import_module(f"{rows.__name__}.{name}").ROWS for name in names}


def all_rows():
    return [row for family in rows_by_family().values() for row in family]
