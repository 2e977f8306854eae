"""A workload of the benchmarks, at a size that the emulator can run."""

import importlib

from tests.gpu.check.emulation import install_if_asked


def small_mlp_train(lib):
    install_if_asked()
    return importlib.import_module("workloads").mlp_train(lib, sizes=(20, 30, 10), batch=8)


WORKLOADS = {"small_mlp_train": small_mlp_train}
