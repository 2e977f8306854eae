import numpy as np
import pytest
import torch

from tests.peers.nn import compare


@pytest.fixture(autouse=True)
def repeatable():
    """Each test draws the same numbers whatever ran before it. Threads only slow these small cases down."""
    compare.rng.bit_generator.state = np.random.default_rng(1).bit_generator.state
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
