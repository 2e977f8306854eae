"""Plain Python loops, one for each way in which a loop or its reverse is made fast. Each takes a vector."""

import math

import numpy as np


def diffusion(x):
    u, n = x.copy(), len(x)
    for _ in range(10):
        v = np.zeros_like(u)
        for i in range(n):
            v[i] = u[i] + 0.1 * u[i] * (u[(i + 1) % n] - 2 * u[i] + u[i - 1])
        u = v
    return np.sum(u**3)


def likelihood(x):
    variance, total = 1.0, 0.0
    for shock in x:
        total += math.log(variance) + shock * shock / variance
        variance = 0.1 + 0.2 * shock * shock + 0.7 * variance
    return total


def pairs(x):
    points, energy = x.reshape(-1, 3), 0.0
    for i in range(len(points)):
        for j in range(i):
            squared = 0.1
            for axis in range(3):
                squared += (points[i, axis] - points[j, axis]) ** 2
            if squared < 0.3:
                energy += 1 / (squared * squared * squared) - 1 / squared
    return energy


def tree(x):
    prices, worth = x.copy(), x * x
    for level in range(len(x) - 1, len(x) - 20, -1):
        for j in range(level):
            prices[j] *= 1.01
            worth[j] = max(0.45 * worth[j + 1] + 0.5 * worth[j], 1.5 - prices[j])
    return np.sum(worth**2)


def insertion_sort(x):
    a = x.copy()
    for i in range(1, len(a)):
        value, j = a[i], i - 1
        while j >= 0 and a[j] > value:
            a[j + 1] = a[j]
            j -= 1
        a[j + 1] = value
    return np.sum(a * a * np.arange(len(a), dtype=a.dtype))


def counting(x):
    i, total = 1, x[0]
    while i < len(x) - (total < 0):
        total = total + x[i] * x[i - 1]
        i += 1
    return total


PROGRAMS = [diffusion, likelihood, pairs, tree, insertion_sort, counting]
X = np.random.default_rng(0).uniform(0.2, 1.2, 300)
