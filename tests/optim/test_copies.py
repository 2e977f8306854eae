"""Optimisers, schedules and their states can be copied, pickled, and sent to another process."""

import copy
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

import fandhe as fd
from fandhe import nn, optim, random

SCHEDULES = [
    optim.exponential_decay(0.1, 2, 0.5, staircase=True, end_value=0.01),
    optim.cosine_decay_schedule(0.1, 5),
    optim.warmup_cosine_decay_schedule(0.01, 0.1, 1, 5),
    optim.piecewise_constant_schedule(0.1, {1: 0.5}),
]
OPTIMIZERS = {
    "sgd": optim.sgd(SCHEDULES[0], 0.9, nesterov=True),
    "adam": optim.adam(SCHEDULES[1]),
    "adamw": optim.adamw(0.1, weight_decay=SCHEDULES[2], mask={"weight": True, "bias": False}),
    "adagrad": optim.adagrad(0.1),
    "rmsprop": optim.rmsprop(SCHEDULES[3], centered=True, momentum=0.5),
    "lion": optim.lion(0.1),
    "chain": optim.chain(optim.clip_by_global_norm(0.5), optim.chain(optim.sgd(0.1))),
}
MODEL = nn.Linear(2, 1)
PARAMS = MODEL.init(random.key(0))


def assert_equal(found, wanted):
    fd.tree.map(np.testing.assert_array_equal, found, wanted)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
@pytest.mark.parametrize("opt", OPTIMIZERS.values(), ids=OPTIMIZERS)
def test_a_copy_takes_the_same_step(opt, clone):
    _, state = opt.update(PARAMS, opt.init(PARAMS), PARAMS)
    other, other_state = clone((opt, state))
    assert_equal(other.init(PARAMS), opt.init(PARAMS))
    assert_equal(other.update(PARAMS, other_state, PARAMS), opt.update(PARAMS, state, PARAMS))


def test_a_process_pool():
    opt = OPTIMIZERS["adamw"]
    calls = [
        (opt.update, PARAMS, opt.init(PARAMS), PARAMS),
        (MODEL.apply, PARAMS, np.ones(2)),
        (SCHEDULES[0], 3),
    ]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for function, *args in calls:
            assert_equal(pool.submit(function, *args).result(), function(*args))
