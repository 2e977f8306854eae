"""Large results that are freed op by op lend their memory to later ones."""

import resource

import numpy as np
from numpy._core.multiarray import get_handler_name

import fandhe.numpy as xp


def test_a_repeated_computation_takes_no_fresh_pages():
    x = xp.ones(1 << 18)

    def faults():
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        results = [x + i for i in range(20)]
        assert [float(y[-1]) for y in results] == list(range(1, 21))
        return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

    faults()
    assert faults() < 500  # of 10,240 pages


def test_only_our_own_results_are_recycled():
    assert get_handler_name((xp.ones(1 << 14) + 1)._value) == "fandhe"
    assert get_handler_name(np.ones(1 << 14) + 1) != "fandhe"


def test_more_buffers_than_are_kept_stay_distinct():
    x = xp.ones(1 << 13)
    for _ in range(2):
        results = [x * i for i in range(600)]
        assert all(np.all(np.asarray(y) == i) for i, y in enumerate(results))
        del results
