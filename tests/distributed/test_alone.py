"""A world of one."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

import fandhe as fd
from fandhe import distributed
from fandhe.compiler import ir
from fandhe.core.errors import ArgumentError, DTypeError
from fandhe.distributed.world import world
from tests.compiler.helpers import program_of, steps


def test_one_process_needs_no_mpi4py(monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    assert world.__wrapped__().size == 1
    monkeypatch.setenv("PMI_SIZE", "1")
    assert world.__wrapped__().size == 1
    assert (distributed.rank(), distributed.size()) == (0, 1)


def test_a_launcher_of_another_mpi_is_noticed(monkeypatch):
    lonely = SimpleNamespace(COMM_WORLD=SimpleNamespace(Get_size=lambda: 1))
    monkeypatch.setitem(sys.modules, "mpi4py", SimpleNamespace(MPI=lonely))
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "4")
    with pytest.raises(ImportError, match="started 4 processes, but MPI sees 1"):
        world.__wrapped__()


@pytest.mark.parametrize(
    "collective", [distributed.all_reduce, distributed.broadcast, distributed.all_gather]
)
def test_results_are_copies_in_the_caller_s_library(collective):
    x = np.arange(3.0)
    (y,) = collective([x])
    assert type(y) is np.ndarray
    assert not np.shares_memory(x, y)
    assert collective({"nothing": None}) == {"nothing": None}


def test_compiled_code_does_not_leave_c_for_a_world_of_one():
    program = program_of(lambda x: distributed.all_reduce(distributed.broadcast(x), "mean"), np.ones(3))
    assert not steps(program, ir.HostCall)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: distributed.all_reduce(1.0, "max"), ArgumentError, "all_reduce.*mean"),
        (lambda: distributed.broadcast(1.0, root=1), ArgumentError, "root must be a rank, from 0 to 0"),
        (lambda: distributed.broadcast(1.0, root=-1), ArgumentError, "root must be"),
        (lambda: fd.distributed.all_gather({"a": "text"}), DTypeError, r"all_gather.*\['a'\].*str"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()
