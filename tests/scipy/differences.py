import numpy as np


def jacobian(f, x, step):
    """By central differences of the fourth order."""
    columns = [
        (8 * (f(x + move) - f(x - move)) - f(x + 2 * move) + f(x - 2 * move)) / (12 * step)
        for move in step * np.eye(x.size)
    ]
    return np.stack(columns, axis=-1)
