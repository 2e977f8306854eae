"""Loops whose cost should be linear in their steps: each pattern of writes, in each kind of loop.

    python benchmarks/growth.py [--steps 2000] [NAME ...]

Prints the time at ten times the steps over the time at one. Linear is 10, and quadratic is 100.
"""

import argparse
import timeit

import numpy as np

import fandhe as fd
import fandhe.numpy as xp

WIDTH, BATCH = 12, 3

# Each write changes a few elements of `y`, which has a row for each step, or a column if it is in COLUMNS.


def one_cell(y, i, x):
    y[i, 0] = 0.5 * np.sin(y[i - 1, 0]) + x[i]


def inner_row(y, i, x):
    y[i, 1:-1] = 0.5 * np.sin(y[i - 1, 2:]) + x[i]


def column(y, i, x):
    y[:, i] = 0.5 * np.sin(y[:, i - 1]) + x[i]


def read_after_write(y, i, x):
    y[i, 0] = x[i]
    y[i, 1] = y[i, 0] * y[i - 1, 0]
    y[i - 1, 2] += y[i, 1] * y[i, 0]


def fancy(y, i, x):
    y[i - np.array([0, 1, 0]), np.array([1, 2, 1])] = np.sin(y[i - 1, [0, 3, 5]]) * x[i]


def add_at(y, i, x):
    np.add.at(y, (i - np.array([0, 1, 0]), 2), np.sin(y[i - 1, :3]) * x[i])


def maximum_at(y, i, x):
    np.maximum.at(y, (i - np.array([0, 1, 0]), 2), np.sin(y[i - 1, 3:6]) * x[i])


def multiply_at(y, i, x):
    np.multiply.at(y, (i, slice(2, 5)), np.cos(x[i]))
    np.multiply.at(y, (i - np.array([0, 1, 0]), 7), np.cos(x[i]))


def put(y, i, x):
    np.put(y, WIDTH * i, np.sin(y.flat[i]) * x[i])
    y.flat[WIDTH * i + 1] = x[i]


def out(y, i, x):
    np.multiply(np.sin(y[i - 1]), x[i], out=y[i])


def masked_row(y, i, x):
    low = y[i - 1] < x[i]
    y[i, low] = np.sin(y[i - 1, low]) * x[i]
    y[i][~low] += x[i]


def imaginary(y, i, x):
    y[i, 1:] += 0.5j * np.sin(x[i]) * y[i - 1, :-1]
    y.real[_window(i, x), 0] *= np.cos(x[i])


def rare_rescaling(y, i, x):
    """Two of the steps replace the whole array."""
    one_cell(y, i, x)
    y[...] = fd.cond((i == 7) | (i == len(x) - 2), np.tanh, lambda y: y, y)


def _window(i, x):
    """Up to four positions that end at `i`, by a start that depends on the data."""
    return slice(np.maximum(i - 1 - 3 * (x[i] > 0), 0) * (x[0] < 99), i)


def segment(y, i, x):
    part = _window(i, x)
    y[i, 0] = np.sin(y[part, 0]) @ x[part] / 4


def reversed_segment(y, i, x):
    part = _window(i, x)
    y[part, 1] += 0.1 * x[i] * np.sin(np.flip(y[part, 1]))


def copied_segment(y, i, x):
    part = _window(i, x)
    old = y[part].copy()
    y[part] = x[i]
    y[i] = np.sin(old).mean(0)


def stale_segment(y, i, x):
    part = _window(i, x)
    old = np.sin(y[part, 2])
    y[i - 1, 2] = x[i]
    y[i, 3] = old.max()


def first_row_into_segment(y, i, x):
    y[_window(i, x)][1:] -= 0.1 * np.sin(y[0]) * x[i]


def gathered_segment(y, i, x):
    rows = i - (x[_window(i, x)] > 0)
    y[rows, 4] += 0.1 * np.sin(y[rows - 1, 4]) * x[i]


def masked_segment(y, i, x):
    part = y[_window(i, x), 5]
    part[part < x[i]] *= np.cos(x[i])
    y[i, 5] = np.sin(part[part > 0].sum())


def running_segment(y, i, x):
    part = _window(i, x)
    y[part, 6] = np.sin(np.cumsum(np.concatenate([x[part], y[part, 6]]))[1::2])


def sorted_segment(y, i, x):
    """Nothing bounds the length of this one."""
    part = slice(i - 1, i + np.abs(x[i]).astype(int))
    y[part, 7] = np.sort(y[part, 7]) * np.cos(np.median(x[part]))


COLUMNS, COMPLEX = {column}, {imaginary}
WRITES = [
    *(one_cell, inner_row, column, read_after_write, fancy, add_at, maximum_at, multiply_at, put, out),
    *(masked_row, imaginary, segment, reversed_segment, copied_segment, stale_segment),
    *(first_row_into_segment, gathered_segment, masked_segment, running_segment),
]

# Each loop does some writes to `y`, and returns it.


def _stepping(write, x):
    def step(i, y):
        write(y, i, x)
        return y

    return step


def _stop(x):
    """The number of steps, as a traced value."""
    return len(x) - (x[0] > 0)


def fori(write, y, x):
    return fd.fori_loop(1, len(x), _stepping(write, x), y)


def traced_fori(write, y, x):
    return fd.fori_loop(1, _stop(x), _stepping(write, x), y)


def while_loop(write, y, x):
    step = _stepping(write, x)
    return fd.while_loop(lambda s: s[0] < _stop(x), lambda s: (s[0] + 1, step(*s)), (xp.asarray(1), y))[1]


def scan(write, y, x):
    def step(y, i):
        return _stepping(write, x)(i, y), y[3, 3] * x[i]

    y, seen = fd.scan(step, y, np.arange(1, len(x)))
    return y + seen.mean()


def under_cond(write, y, x):
    def step(i, y):
        return fd.cond(x[i] > -0.5, lambda y: _stepping(write, x)(i, y), lambda y: y, y)

    return fd.fori_loop(1, len(x), step, y)


def nested(write, y, x):
    def step(i, y):
        return fd.fori_loop(i, i + 1 + (x[i] > 0), _stepping(write, x), y)

    return fd.fori_loop(1, len(x) - 1, step, y)


def _swapping(write, x):
    def step(i, pair):
        write(pair[0], i, x)
        pair[0][2, 2] = pair[1][2, 2] * np.cos(x[i])
        return pair[::-1]

    return step


def swapped(write, y, x):
    first, second = fd.fori_loop(1, len(x), _swapping(write, x), (y, 2 * y))
    return first + 2 * second


def swapped_in_while(write, y, x):
    step = _swapping(write, x)
    start = xp.asarray(1), (y, 2 * y)
    first, second = fd.while_loop(lambda s: s[0] < _stop(x), lambda s: (s[0] + 1, step(*s)), start)[1]
    return first + 2 * second


@fd.adapt
def python_for(write, y, x):
    for i in range(1, len(x)):
        write(y, i, x)
    return y


@fd.adapt
def python_while(write, y, x):
    i = 1
    while i < _stop(x):
        if x[i] > -0.5:
            write(y, i, x)
        i += 1
    return y


@fd.adapt
def python_swapped(write, y, x):
    other = 2 * y
    for i in range(1, len(x)):
        write(y, i, x)
        y[2, 2] = other[2, 2] * np.cos(x[i])
        y, other = other, y
    return y + 2 * other


def accepted(write, y, x):
    def step(i, y):
        new = _stepping(write, x)(i, y.copy())
        return xp.where(new[i, 1] > y[i, 1], new, y)

    return fd.fori_loop(1, len(x), step, y)


@fd.adapt
def python_shuffled(write, y, x):
    a, b, c, d = 2 * y, 3 * y, 4 * y, 5 * y
    for i in range(1, len(x)):
        write(y, i, x)
        y, a, b, c, d = (a, b, c, d, y) if x[i] > 0 else (a, y, b, c, d)
    return y + a * b + c * d


@fd.adapt
def python_listed(write, y, x):
    arrays = [k * y for k in range(1, 7)]
    for i in range(1, len(x)):
        write(arrays[int(99 * x[i]) % 6], i, x)
    return sum(arrays)


# These choose among several arrays, or between the old elements of one and the new.
CHOOSING = [accepted, python_shuffled, python_listed]
LOOPS = [fori, traced_fori, while_loop, scan, under_cond, nested, swapped, swapped_in_while]
LOOPS += [python_for, python_while, python_swapped]


def _batched(f):
    return lambda x: fd.vmap(f)(x * np.linspace(-1, 1.5, BATCH)[:, None])


TRANSFORMS = {
    "value": lambda f: f,
    "grad": fd.grad,
    "jvp": lambda f: lambda x: fd.jvp(f, (x,), (np.cos(x),))[1],
    "hvp": lambda f: lambda x: fd.jvp(fd.grad(f), (x,), (np.cos(x),))[1],
    "vmap": _batched,
    "vmap(grad)": lambda f: _batched(fd.grad(f)),
    "grad(vmap)": lambda f: fd.grad(lambda x: _batched(f)(x).sum()),
}


def program(write, loop):
    """A function of a vector that has an element for each step."""

    def function(x):
        y = np.sin(x[:, None] + np.arange(WIDTH)) + (0j if write in COMPLEX else 0)
        return np.sum(abs(loop(write, y.T.copy() if write in COLUMNS else y, x)) ** 2)

    return function


def signal(steps):
    return np.random.default_rng(0).standard_normal(steps)


def ratio(function, steps):
    def seconds(x):
        compiled(x)
        return min(timeit.repeat(lambda: compiled(x), number=1, repeat=7))

    compiled = fd.jit(function)
    return seconds(signal(10 * steps)) / seconds(signal(steps))


def cases():
    """Every write in the plainest loop, and one write under every transform in every loop."""
    for write in [*WRITES, rare_rescaling, sorted_segment]:
        yield write, fori, ["value", "grad"]
    for loop in LOOPS + CHOOSING:
        yield inner_row, loop, list(TRANSFORMS)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the writes and loops to time; by default, all")
    parser.add_argument("--steps", type=int, default=2000)
    options = parser.parse_args()
    for write, loop, names in cases():
        label = (loop if len(names) > 2 else write).__name__
        if label in options.names or not options.names:
            ratios = (ratio(TRANSFORMS[name](program(write, loop)), options.steps) for name in names)
            print(
                f"{label:24}",
                *(f"{name} {r:4.1f} " for name, r in zip(names, ratios, strict=True)),
                flush=True,
            )


if __name__ == "__main__":
    main()
