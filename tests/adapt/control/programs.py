"""Functions of a vector. In those named `rolled_`, every long loop must roll."""

# ruff: noqa: B007, B023, B905, C408

import contextlib
import dataclasses
import itertools
import math
import types
from collections import namedtuple

import numpy as np

TABLE = np.linspace(0.5, 2, 12)
Point = namedtuple("Point", "x y")


def rolled_sum(x):
    s = 0
    for i in range(len(x)):
        s += x[i] * i
    return s, i


def rolled_lu(x):
    a = np.outer(x, x[::-1]) + 20 * np.eye(len(x))
    for i in range(len(a)):
        for j in range(i):
            a[i, j] = (a[i, j] - a[i, :j] @ a[:j, j]) / a[j, j]
        for j in range(i, len(a)):
            a[i, j] -= a[i, :i] @ a[:i, j]
    return a


def rolled_branches(x):
    y = np.zeros(len(x))
    for i, v in enumerate(x):
        if v < 0:
            y[i] = -v
        elif 0.5 < v <= 1 or i == 3:
            continue
        elif not v > 1.5 and i % 2:
            y[i] = math.sqrt(v)
        else:
            y[i] = v * v if i > 5 else max(v, x[i - 1], 1.7)
        y[i] += 1
    return y


def rolled_break_and_else(x):
    total = 0.0
    for i in range(len(x)):
        total += x[i]
        if total > 7:
            break
    else:
        total = -total
    return total, i


def rolled_return_from_a_nest(x):
    for i in range(len(x)):
        for j in range(i):
            if x[i] * x[j] > 2.9:
                return x[i] - x[j], i, j
            if x[j] < -0.9:
                break
        x[i] *= 1.05
    return x[0], -1, -1


def rolled_newton(x):
    a, root, steps = 2 + x[0], 1, 0
    while abs(root * root - a) > 1e-13:
        root = (root + a / root) / 2
        steps += 1
    return root


def rolled_while_true(x):
    k = 0
    while True:
        term = x[k % 12] ** 2 / (k + 1) ** 2
        k += 1
        if term < 1e-3:
            break
    return term, k


def rolled_short_circuit(x):
    i = 0
    while i < len(x) and x[i] < 1.99:
        i += 1
    return (i < len(x) and x[i]) or x[0]


def rolled_insertion_sort(x):
    for i in range(1, len(x)):
        key, j = x[i], i - 1
        while j >= 0 and x[j] > key:
            x[j + 1] = x[j]
            j -= 1
        x[j + 1] = key
    return x


def _smooth(new, old):
    for i in range(1, len(old) - 1):
        new[i] = (old[i - 1] + old[i] ** 2 / 2 + old[i + 1]) / 3


def rolled_swap(x):
    a, b = x, np.zeros(len(x))
    u, v = a, b
    for _ in range(11):
        _smooth(v, u)
        u, v = v, u
    u[0] = 5
    return a, b, u, v


def rolled_swap_a_traced_number_of_times(x):
    a, b = x, np.zeros(len(x))
    u, v = a, b
    for _ in range(int(3 * x[1] + 3)):
        _smooth(v, u)
        u, v = v, u
    u[0] = 5
    b[1] = 6
    return a, b, u, v


def rolled_three_buffers(x):
    old, now, new = x.copy(), x, np.zeros_like(x)
    for _ in range(10):
        new[1:-1] = 2 * now[1:-1] - old[1:-1] + 0.1 * (now[2:] - 2 * now[1:-1] + now[:-2])
        old, now, new = now, new, old
    return now, x


def rolled_write_and_then_rebind(x):
    u = x
    for _ in range(int(2 * x[2] + 1)):
        u[0] += 1
        u = np.sin(u)
    u[1] = 3
    return u, x


def rolled_alias_that_the_body_reads(x):
    y = x
    for i in range(10):
        y[i] += x[i - 1]
        if i == 4:
            y = y * 0.5
    return x, y


def rolled_choice_of_array(x):
    a, b = np.ones(12), x * 2
    target = a if x[0] > 0 else b
    for i in range(12):
        target[i] += x[i]
    a[0] = 7
    return a, b, target


def rolled_views(x):
    grid = np.zeros((12, 3))
    column = grid[:, 1]
    for i, row in enumerate(grid):
        row[0] = x[i]
        column[i] = row[0] * column[i - 1] + 1
        grid[i][2] = row[1]
    return grid


def rolled_view_of_a_new_array(x):
    for i in range(12):
        work = np.zeros((2, 2))
        row = work[i % 2]
        work[0, 0] = 3.0
        work[1] = x[i]
        x[i] = row[0] * x[i]
    return x


class Simulation:
    def __init__(self, x):
        self.position, self.speed, self.time = x, np.zeros(len(x)), 0.0
        self.work = {"force": np.zeros(len(x)), "calls": 0}

    def step(self):
        self.work["force"][:] = -np.sin(self.position)
        self.work["calls"] += 1
        self.speed += 0.1 * self.work["force"]
        self.position = self.position + 0.1 * self.speed
        self.time += 0.1


def rolled_object(x):
    simulation = Simulation(x)
    for _ in range(20):
        simulation.step()
    return simulation.position, simulation.time, np.ones(simulation.work["calls"])


@dataclasses.dataclass
class Vector:
    x: float
    y: float

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y)


def rolled_records(x):
    total, point, state = Vector(0.0, 0.0), Point(0, 1.0), {"a": 1.0}
    for v in x:
        total = total + Vector(v, total.x)
        point = Point(point.y, point.x + v) if v > 0 else point
        state = {"a": state["a"] * v}
    return total.x, total.y, *point, state["a"]


def rolled_new_containers(x):
    total = 0.0
    for v in x:
        parts = []
        for k in (1, 2):
            parts.append(v**k)
        named = dict(first=parts[0])
        named["second"] = parts.pop()
        total += sum(named.values()) * np.array(parts)[0]
    return total


def rolled_none_at_first(x):
    previous = best = found = None
    for i in range(len(x)):
        if previous is not None:
            x[i] += previous
        previous = np.sin(x[i])
        if best is None or x[i] > best:
            best = x[i]
        if found is None and x[i] > 2.5:
            found = i
    return best, -1 if found is None else found


def rolled_scalar_becomes_array(x):
    a, out = np.outer(x, x[:3]), np.zeros((12, 3))
    total = 0
    for i in range(12):
        total = total + a[i]
        force = 0.0
        for j in range(i):
            if x[j] > 0:
                force += a[j] - a[i]
        out[i] = force / 2
    return total, out


def rolled_bound_in_the_body(x):
    for i in range(12):
        if x[i] > 0:
            last = x[i]
    for j in range(int(abs(x[0])) + 1):
        inner = last * j
    return last, inner, j


def rolled_ranges(x):
    start, step, total = int(x[0] * 3 + 4), int(abs(x[1]) * 2) + 1, 0.0
    for i in range(start, -3, -step):
        total = total / 2 + x[i] * (i // 2) + i % -3
    for i in reversed(range(start)):
        total = total / 2 + x[i]
    for i in range(11, 0, -1):
        total = total / 2 + x[-i]
    return total


def rolled_iterators(x):
    total, grid = 0.0, np.outer(x[:4], x[4:8])
    for k, (a, b, c) in enumerate(zip(x, reversed(x), TABLE), 1):
        total += k * a * b / c
    for i, j in itertools.product(range(3), range(1, 5)):
        total = total / 2 + x[i] * j
    for place in np.ndindex(grid.shape):
        total = total / 2 + grid[place]
    for (i, j), v in np.ndenumerate(grid):
        total += v * (i - j)
    for k in itertools.count(1):
        if k * k > 30 + x[0]:
            break
    for v in x[:k]:
        total *= v
    return total


def rolled_counters_stay_known(x):
    n, ticks = 0, np.zeros(12, int)
    for i in range(12):
        ticks[i] = i % 3
        for _ in range(i):
            n += 1
            x[i] *= 0.99
    return np.ones(n), x[: ticks.sum()], np.ones(i)


def rolled_membership(x):
    total = 0.0
    for i in range(12):
        if i in (1, 5, 7) or i not in range(0, 12, 3):
            total += x[i] * (-1) ** i * 2**-i
    return total


def rolled_guards_that_hold(x):
    total = 0.0
    for i in range(14):
        assert i < 14, "too far"
        if i >= 12:
            continue
        if x[i] > 5:
            raise ValueError(f"{x[i]:.1f} at {i}")
        with np.errstate(all="ignore"):
            total += np.log(x[i]) if x[i] > 0 else 0
    return total


def _sign(v):
    if v > 1:
        return 1
    if v < 0:
        return -1.5
    return v


def rolled_helper_that_returns(x):
    total = 0
    for v in x:
        try:
            total += _sign(v)
        finally:
            total *= 0.9
    return total


def rolled_bits(x):
    crc = 0xFFFF
    for byte in (x * 50 + 60).astype(np.uint8):
        current = int(byte)
        for _ in range(9):
            crc = (crc >> 1) ^ 0x8408 if (crc ^ current) & 1 else crc >> 1
            current >>= 1
    return crc


def rolled_reductions(x):
    n = int(x[0] + 10)
    total = sum(x[i] * x[j] for i in range(n) for j in range(i) if x[j] > 0)
    product = math.prod([1 + a * b / 9 for a, b in zip(x, TABLE)], start=2)
    largest = max((v * i for i, v in enumerate(x) if v > 1.9), default=-1.0)
    place = min(range(len(x)), key=lambda i: abs(x[i]))
    tests = any(x[i] > 1.9 for i in range(99) if i < 12), all(x[i] < 1.9 for i in range(12)), any(x > 1.9)
    return total, product, largest, place, *tests, sum(x), max(x), sum(np.outer(x, x))


def rolled_comprehensions(x):
    squares = [v * v for v in x]
    grid = np.array([[a * j if j else 0 for j in range(10)] for a in squares])
    return grid, squares, np.array([(v, i) for i, v in enumerate(x)]), np.sum([x * i for i in range(9)], 0)


def rolled_list_of_numbers(x):
    weights, pairs = [0.5 * i for i in range(12)], [(i, (3 * i) % 12) for i in range(12)]
    y = [0] * 12
    y[0] = x[0]
    for i in range(1, len(y)):
        y[i] = y[i - 1] * weights[i] / 5 + x[i]
        y[0] += 1
    for a, b in pairs:
        if y[a] > y[b]:
            y[a], y[b] = y[b], y[a]
    y[int(x[0] + 1)] = 9.0
    return np.array(y), y[3], sum(y)


def rolled_list_of_lists(x):
    cost = [[0.0] * 12 for _ in range(3)] + [[1.0] * 12 for _ in range(8)]
    for i in range(1, len(cost)):
        row = cost[i]
        for j in range(1, len(row)):
            row[j] = abs(x[i] - x[j]) + min(cost[i - 1][j], row[j - 1], cost[0][j] + 5)
        assert isinstance(row, list)
    return cost


def rolled_list_of_arrays(x):
    states, forces = [x[:3] * 1 for _ in range(2)] * 5, [np.zeros(3) for _ in range(10)]
    for t in range(9):
        states[t + 1] = np.sin(states[t]) + x[t]
    for t in range(10):
        forces[t] += states[t]
        forces[t - 1] -= 2 * states[t]
    return states, forces


def rolled_identity(x):
    a, b = x, x * 2
    u, v = a, b
    for _ in range(int(3 * x[1] + 3)):
        u, v = v, u
    return a if u is a else -b


def python_list_of_shared_arrays(x):
    shared = np.zeros(2)
    parts, rows = [shared] * 12, [[0.0] * 2] * 12
    for i in range(12):
        parts[i] += x[i]
    for i in range(12):
        rows[i][0] += x[i]
    for i in range(12):
        x *= 1.1
        parts[i] = x
    return shared, rows, parts


def rolled_adaptive_steps(x):
    t, h, y = (0.0, 0.1, x[:2].copy())
    n = 0
    while t < 1:
        h = min(h, 1 - t)
        a = y + h * np.sin(y)
        b = y + h / 2 * (np.sin(y) + np.sin(a))
        e = np.linalg.norm(a - b)
        if e < 0.001:
            t += h
            y = b
            n += 1
            h *= 1.5
        else:
            h /= 2
        if n > 1000:
            raise RuntimeError(f"too many steps: {n}")
    return y


def rolled_pivoting(x):
    A = np.sin(np.outer(x, np.arange(1, 13)) ** 2) + np.eye(12)
    b = x.copy()
    n = 12
    for k in range(n - 1):
        p = k + np.argmax(np.abs(A[k:, k]))
        if p != k:
            A[[k, p]] = A[[p, k]]
            b[k], b[p] = (b[p], b[k])
        if A[k, k] == 0:
            raise np.linalg.LinAlgError("singular")
        for i in range(k + 1, n):
            m = A[i, k] / A[k, k]
            A[i, k:] -= m * A[k, k:]
            b[i] -= m * b[k]
    y = np.zeros(n)
    for i in range(n - 1, -1, -1):
        y[i] = (b[i] - np.dot(A[i, i + 1 :], y[i + 1 :])) / A[i, i]
    return y / 10


def rolled_conjugate_gradients(x):
    A = np.outer(x, x) + 5 * np.eye(12)
    b = np.cos(x)
    u = np.zeros_like(b)
    r = b - A @ u
    p = r
    rs = r @ r
    for it in range(100):
        Ap = A @ p
        al = rs / (p @ Ap)
        u += al * p
        r = r - al * Ap
        new = r @ r
        if np.sqrt(new) < 1e-10:
            break
        p = r + new / rs * p
        rs = new
    return u


def rolled_strings(x):
    s = 0.0
    for v in x:
        if v > 1:
            kind = "high"
        elif v > 0:
            kind = "mid"
        else:
            kind = "low"
        if kind == "high":
            s += v * v
        elif kind in ("mid",):
            s += v
    return s


def _find(x, t):
    for i in range(len(x)):
        if x[i] > t:
            return i
    return None


def rolled_result_or_none(x):
    i = _find(x, 1.9)
    if i is None:
        return x[0]
    return x[i]


def rolled_stack(x):
    st = np.zeros(12)
    top = 0
    out = 0.0
    for v in x:
        while top > 0 and st[top - 1] < v:
            top -= 1
            out += st[top] * v
        st[top] = v
        top += 1
    return (out, st[:top].sum())


def rolled_walrus(x):
    s = 0
    i = 0
    while i < 12 and (v := x[i]) < 1.99:
        s += v
        i += 1
        if (w := (v * v)) > 1 and (u := (w + 1)) > 2.5:
            s += u
    return s


def rolled_match(x):
    s = 0
    for i in range(12):
        match i % 3:
            case 0:
                s += x[i]
            case 1 | 2 if i > 4:
                s *= x[i]
            case _:
                pass
    return s


def rolled_tuples_compared(x):
    return min(((abs(v), i) for i, v in enumerate(x)))


def rolled_view_of_a_swapped_buffer(x):
    u = np.zeros(14)
    v = np.zeros(14)
    inner = u[1:-1]
    inner[:] = x
    for n in range(11):
        v[1:-1] = (u[2:] + u[:-2]) / 2
        u, v = (v, u)
    return (u, inner)


def rolled_chosen_key(x):
    d = {"a": 0.0, "b": 0.0}
    for v in x:
        d["a" if v > 0 else "b"] += v
    return (d["a"], d["b"])


def rolled_pairs(x):
    total = 0
    for i, j in itertools.combinations(range(12), 2):
        activation = np.sin if x[i] > x[j] else math.cos
        total += activation(x[i] - 2 * x[j])
    for i, j in itertools.pairwise(range(12)):
        total += x[i] * x[j]
    return total


def rolled_array_of_no_axes(x):
    s = np.zeros(())
    t = s
    for i in range(12):
        s += x[i]
    return (s, t)


def rolled_small_integers(x):
    s = 0
    with np.errstate(all="ignore"):
        for v in (abs(x) * 100).astype(np.uint8):
            if v > 20:
                s = s + v
    return s


def rolled_test_of_type(x):
    s = 0
    r = 0
    for i in range(12):
        r += 1 if isinstance(s, int) else 0
        s = s + x[i]
    return (r, s)


def rolled_list_changed_ahead(x):
    items = [1.0] * 12
    s = 0
    for i, v in enumerate(items):
        items[(i + 1) % 12] = v + x[i]
        s += v
    return (s, items)


def python_default_argument(x):
    for i in range(12):

        def f(i=i):
            return x[i]

    return f()


def rolled_return_through_finally(x):

    def h():
        try:
            for i in range(12):
                t = x[i]
                if t > 1:
                    return t
        finally:
            x[0] = t
        return 0.0

    return (h(), x)


def rolled_returned_alias(x):

    def pick(a, b):
        if a[0] > b[0]:
            return a
        return b

    a, b = (x[:6].copy(), x[6:].copy())
    for i in range(12):
        pick(a, b)[0] -= 0.3
    return (a, b)


def python_swapped_objects(x):
    a, b = (types.SimpleNamespace(v=x[0]), types.SimpleNamespace(v=x[1]))
    k = a
    for i in range(11):
        a.v += x[i]
        a, b = (b, a)
    return (a.v, b.v, k.v)


def python_integer_arithmetic(x):
    s = 0
    for i in range(12):
        s += (
            x[i] * 2 ** (i - 3)
            + (i - 5) // 3
            + (i - 5) % -4
            + (-i >> 1)
            + abs(i - 7) ** 0.5
            + divmod(i - 4, 3)[1]
            + round(i / 2)
            + int(-i / 2)
        )
    return s


def python_memo(x):
    memo = {}

    def f(k):
        if k not in memo:
            memo[k] = x[k] ** 2
        return memo[k]

    s = 0
    for i in range(24):
        s += f(i % 12)
        x[i % 12] *= 0.5
    return s


def rolled_break_from_a_nest(x):
    for i in range(12):
        for j in range(12):
            if x[i] + x[j] < -1.5:
                break
        else:
            continue
        break
    return (i, j)


def rolled_view_after_the_loop(x):
    a = np.outer(x, x[:2])
    for row in a:
        row *= 2
    row[0] = 5
    return a


def rolled_counter_beside_small_integers(x):
    small, k = (abs(x) * 9).astype(np.uint8), 0
    for i in range(12):
        x[i] = k if x[i] > 0 else small[i]
        k += 100
    return x


def rolled_alias_that_only_the_condition_reads(x):
    y, steps = x if x[0] > 0 else x * 1, 0
    while x[0] < 3 and steps < 9:
        y[0] += 1
        steps += 1
    return steps, x, y


def python_append(x):
    out = []
    for i in range(12):
        total = 0.0
        for j in range(12):
            total += x[j] * i
        out.append(total)
    return out


def python_large_integers(x):
    factorial, total = 1, 0.0
    for k in range(1, 30):
        factorial *= k
        total += x[0] ** k / float(factorial) + x[1] / float(2**k) ** 3
    return total


def python_keys(x):
    weights, total = {f"w{i}": i for i in range(0, 12, 2)}, 0.0
    for i in range(12):
        total += weights.get(f"w{i}", -1) * x[i]
    for i in range(12):
        total += {2: 5.0}.get(i, 1.0) * x[i] + len([0] * i)
    return total


def python_growing_shapes(x):
    y = x[:1]
    for i in range(12):
        y = np.concatenate([y, np.ones(i) * x[i]])
    while len(x) > 1:
        x = x[::2][: len(x) // 2] + x[1::2]
    return y, x


def python_caught_errors(x):
    total = 0.0
    for i in range(14):
        try:
            total += x[i] + 1 / (i - 3)
        except (IndexError, ZeroDivisionError):
            total *= 2
    with contextlib.suppress(IndexError):
        for i in range(20):
            total += x[i]
    return total


def python_clipped_slices(x):
    k, total = 0, 0.0
    while k < 12:
        total += x[k : k + 5].mean()
        k += 1
    return total


def python_closure(x):
    calls, functions = 0, []

    def count(v):
        nonlocal calls
        calls += 1
        return v * calls

    for i in range(12):
        x[i] = count(x[i])
        functions.append(lambda: i)
    return x, calls, functions[0]()


def python_iterator(x):
    items, rng = iter(range(100)), np.random.default_rng(0)
    for i in range(12):
        x[i] *= next(items)
    for i in range(12):
        x[i] += rng.normal()
    return x


def python_earlier_view(x):
    a = np.outer(x, x[:2])
    previous = a[0]
    for i in range(1, 12):
        a[i - 1] *= 0.5
        a[i] += previous
        previous = a[i]
    return a


def python_generator(x):
    def values():
        for v in x[:4]:
            if v > 0:
                v = v * v
            yield v

    return list(values())


def python_short_loop_with_break(x):
    for name, limit in {"a": 1.5, "b": 0.5, "c": -2}.items():
        if x[0] > limit:
            break
    return limit * x[1]


ROLLED = [function for name, function in list(globals().items()) if name.startswith("rolled_")]
ALL = ROLLED + [function for name, function in list(globals().items()) if name.startswith("python_")]
