"""Ten loop programs from different fields, in plain Python and NumPy, which `loops.py` times.

Each returns one number, and is differentiated with respect to its first argument.
"""

import math

import numpy as np


def lu(matrix):
    """Linear algebra: a log-determinant by Doolittle's factorisation."""
    a = matrix.copy()
    total = 0.0
    for i in range(len(a)):
        for j in range(i):
            a[i, j] = (a[i, j] - np.sum(a[i, :j] * a[:j, j])) / a[j, j]
        for j in range(i, len(a)):
            a[i, j] -= np.sum(a[i, :i] * a[:i, j])
        total += math.log(a[i, i])
    return total


def lennard_jones(positions, cutoff):
    """Molecular dynamics: the energy of the pairs within a cutoff."""
    energy = 0.0
    for i in range(len(positions)):
        for j in range(i):
            squared = 0.0
            for axis in range(3):
                gap = positions[i, axis] - positions[j, axis]
                squared += gap * gap
            if squared < cutoff * cutoff:
                sixth = 1.0 / (squared * squared * squared)
                energy += 4.0 * sixth * (sixth - 1.0)
    return energy


def time_warping(a, b):
    """Signal processing: the dynamic time warping distance."""
    cost = np.full((len(a) + 1, len(b) + 1), np.inf)
    cost[0, 0] = 0.0
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            best = min(cost[i - 1, j], cost[i, j - 1], cost[i - 1, j - 1])
            cost[i, j] = (a[i - 1] - b[j - 1]) ** 2 + best
    return cost[-1, -1]


def garch(parameters, returns):
    """Econometrics: the likelihood of a GJR-GARCH model."""
    variance, total = 1.0, 0.0
    for shock in returns:
        total += math.log(variance) + shock * shock / variance
        weight = parameters[1] + parameters[2] if shock < 0 else parameters[1]
        variance = parameters[0] + weight * shock * shock + parameters[3] * variance
    return 0.5 * total


def relaxation(source, tolerance):
    """Electrostatics: Poisson's equation by successive over-relaxation, until it converges."""
    u = np.zeros_like(source)
    change = np.inf
    while change > tolerance:
        change = 0.0
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                step = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] + source[i, j]) - u[i, j]
                u[i, j] += 1.9 * step
                change += step * step
    return np.sum(u * u)


def pagerank(weights, columns, starts):
    """Networks: power iteration on a matrix in compressed rows."""
    size = len(starts) - 1
    rank, following = np.full(size, 1.0 / size), np.zeros(size)
    for _ in range(30):
        for row in range(size):
            total = 0.0
            for entry in range(starts[row], starts[row + 1]):
                total += weights[entry] * rank[columns[entry]]
            following[row] = 0.15 / size + 0.85 * total
        rank, following = following, rank
    return np.sum(rank * rank)


def kepler(eccentricities, means):
    """Astronomy: mean orbital distance, solving Kepler's equation by Newton's method."""
    total = 0.0
    for i in range(len(means)):
        e, anomaly = eccentricities[i], means[i]
        for _ in range(50):
            step = (anomaly - e * math.sin(anomaly) - means[i]) / (1.0 - e * math.cos(anomaly))
            anomaly -= step
            if abs(step) < 1e-12:
                break
        total += 1.0 - e * math.cos(anomaly)
    return total / len(means)


def hidden_markov(transitions, emissions, symbols):
    """Genomics: the likelihood of a sequence, by the scaled forward algorithm."""
    states = len(transitions)
    belief, total = np.full(states, 1.0 / states), 0.0
    for symbol in symbols:
        following = np.zeros(states)
        for i in range(states):
            for j in range(states):
                following[j] += belief[i] * transitions[i, j]
        following *= emissions[symbol]
        scale = following.sum()
        belief = following / scale
        total += math.log(scale)
    return total


def runoff(parameters, rain, temperature, observed):
    """Hydrology: the squared error of a model with stores for snow, soil and groundwater."""
    snow, soil, ground, error = 0.0, 50.0, 10.0, 0.0
    for day in range(len(rain)):
        if temperature[day] < 0.0:
            snow += rain[day]
            water = 0.0
        else:
            melt = min(snow, parameters[0] * temperature[day])
            snow -= melt
            water = rain[day] + melt
        soil += water - parameters[1] * soil
        if soil > parameters[2]:
            ground += soil - parameters[2]
            soil = parameters[2]
        flow = parameters[3] * ground
        ground -= flow
        error += (flow - observed[day]) ** 2
    return error


def american_put(market, values):
    """Finance: an option's price on a binomial tree, with a leaf for each of `values`."""
    spot, strike, rate, volatility = market[0], market[1], market[2], market[3]
    steps = len(values) - 1
    up, discount = math.exp(volatility / math.sqrt(steps)), math.exp(-rate / steps)
    chance = (1.0 / discount - 1.0 / up) / (up - 1.0 / up)
    prices, worth = np.zeros_like(values), np.zeros_like(values)
    for j in range(steps + 1):
        prices[j] = spot * up ** (2.0 * j - steps)
        worth[j] = max(strike - prices[j], 0.0)
    for level in range(steps - 1, -1, -1):
        for j in range(level + 1):
            prices[j] *= up
            held = discount * (chance * worth[j + 1] + (1.0 - chance) * worth[j])
            worth[j] = max(held, strike - prices[j])
    return worth[0]


def _shares(rng, rows, columns):
    return rng.dirichlet(np.ones(columns), rows)


def _lattice(rng, side):
    return 1.1 * np.indices((side,) * 3).reshape(3, -1).T.copy() + rng.uniform(-0.05, 0.05, (side**3, 3))


def _graph(rng, size):
    starts = np.concatenate([[0], np.cumsum(rng.integers(1, 20, size))])
    return rng.uniform(0, 0.2, starts[-1]), rng.integers(0, size, starts[-1]), starts


def _weather(rng, days):
    seasons = 5 + 12 * np.sin(np.arange(days) / 58.1) + rng.normal(0, 3, days)
    return rng.exponential(6, days) * (rng.random(days) < 0.4), seasons, rng.exponential(1, days)


# Each program's arguments, from a random generator.
PROGRAMS = {
    lu: lambda rng: (rng.random((200, 200)) + 200 * np.eye(200),),
    lennard_jones: lambda rng: (_lattice(rng, 11), 4.0),
    time_warping: lambda rng: tuple(rng.normal(size=(2, 800)).cumsum(axis=1)),
    garch: lambda rng: (np.array([0.05, 0.05, 0.08, 0.85]), rng.normal(size=200_000)),
    relaxation: lambda rng: (rng.normal(size=(64, 64)), 1e-10),
    pagerank: lambda rng: _graph(rng, 10_000),
    kepler: lambda rng: (rng.uniform(0, 0.8, 30_000), rng.uniform(0, 2 * np.pi, 30_000)),
    hidden_markov: lambda rng: (
        _shares(rng, 16, 16),
        _shares(rng, 16, 4).T.copy(),
        rng.integers(0, 4, 10_000),
    ),
    runoff: lambda rng: (np.array([3.0, 0.02, 80.0, 0.05]), *_weather(rng, 200_000)),
    american_put: lambda rng: (np.array([100.0, 105.0, 0.05, 0.3]), np.zeros(1501)),
}
