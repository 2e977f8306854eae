"""The processes of a job, and the messages between them. The only user of mpi4py."""

from __future__ import annotations

import functools
import os
import signal
import sys
import time
from typing import Any

import numpy as np

from fandhe.backends.cpu import library
from fandhe.core.foreign import NDArray

# Environment variables that the launchers of MPICH, Intel MPI, Open MPI, MVAPICH, Cray and Slurm set.
_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_RANK_VARIABLES = ("PMI_RANK", "PMI_ID", "PMIX_RANK", "PALS_RANKID")
# Once a job is aborted, the launcher drops any output that it has not yet passed on.
_SECONDS_TO_FORWARD = 0.2
# Before MPI 4, a count is a C int. Some libraries also hold the bytes of a whole collective in one.
LARGEST_MESSAGE = 1 << 30


class World:
    """A job of one process, which sends nothing."""

    rank, size = 0, 1

    def sum(self, x: NDArray) -> NDArray:
        return x

    def broadcast(self, x: NDArray, root: int) -> NDArray:
        return x

    def gather(self, x: NDArray) -> NDArray:
        return x[None]


def _as_bytes(x: NDArray) -> NDArray:
    """MPI lacks some of our dtypes, and needs none to move data."""
    return np.ascontiguousarray(x).reshape(-1).view(np.uint8)


def _pieces(x: NDArray) -> list[NDArray]:
    """Consecutive parts of `x` that each fit in a message. They are views if `x` is contiguous."""
    flat, step = np.ascontiguousarray(x).reshape(-1), LARGEST_MESSAGE // x.itemsize
    return [flat[start : start + step] for start in range(0, max(1, flat.size), step)]


class _MPIWorld(World):
    def __init__(self, comm: Any) -> None:
        self.comm, self.rank, self.size = comm, comm.Get_rank(), comm.Get_size()

    def sum(self, x: NDArray) -> NDArray:
        total = np.empty(x.shape, x.dtype)
        for mine, summed in zip(_pieces(x), _pieces(total), strict=True):
            self.comm.Allreduce(mine, summed)
        return total

    def broadcast(self, x: NDArray, root: int) -> NDArray:
        shared = np.array(x, order="C") if self.rank == root else np.empty(x.shape, x.dtype)
        self._fill(shared, root)
        return shared

    def gather(self, x: NDArray) -> NDArray:
        rows = np.empty((self.size, *x.shape), x.dtype)
        if rows.nbytes <= LARGEST_MESSAGE:
            self.comm.Allgather(_as_bytes(x), _as_bytes(rows))
            return rows
        rows[self.rank] = x
        for root in range(self.size):
            self._fill(rows[root, ...], root)
        return rows

    def _fill(self, shared: NDArray, root: int) -> None:
        for piece in _pieces(_as_bytes(shared)):
            self.comm.Bcast(piece, root)


def _launcher_size() -> int | None:
    """How many processes a launcher started: 1 if there is none, and None if it does not say."""
    for name in _SIZE_VARIABLES:
        if name in os.environ:
            return int(os.environ[name])
    return None if any(name in os.environ for name in _RANK_VARIABLES) else 1


@functools.cache
def _end_job_on_exceptions() -> None:
    """Aborts the job on an uncaught exception. The other ranks would otherwise wait for this one forever."""
    report = sys.excepthook

    def end_job(*exception: Any) -> None:
        try:
            report(*exception)
            sys.stderr.flush()
            sys.stdout.flush()
            time.sleep(_SECONDS_TO_FORWARD)
        finally:
            mpi = sys.modules.get("mpi4py.MPI")
            if mpi is not None and mpi.Is_initialized() and not mpi.Is_finalized():
                mpi.COMM_WORLD.Abort(1)
            # Before MPI has started, MPICH's launcher heeds a signal but not an exit status.
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)

    sys.excepthook = end_job


def _share_cores(host: Any) -> None:
    """Divides each CPU among the ranks on this host that may run on it."""
    mine = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))
    everyone = host.allgather(mine)
    host.Free()
    share = sum(1 / sum(cpu in cpus for cpus in everyone) for cpu in mine)
    if not os.environ.get("FANDHE_NUM_THREADS", "").strip():
        library.set_threads(int(round(share, 6)))


@functools.cache
def world() -> World:
    """This job. MPI is started only under a launcher, since it is slow to start and does not survive fork."""
    launched = _launcher_size()
    if launched == 1 and "mpi4py.MPI" not in sys.modules:
        return World()
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise ImportError(
            "fandhe.distributed: an MPI launcher started this process, but mpi4py cannot be loaded, so each "
            "process would work alone. Run pip install 'fandhe[mpi]', and mpich too if there is no MPI."
        ) from error
    comm = MPI.COMM_WORLD
    if launched is not None and comm.Get_size() < launched:
        raise ImportError(
            f"fandhe.distributed: the launcher started {launched} processes, but MPI sees {comm.Get_size()}. "
            "Use the mpiexec of the MPI library that mpi4py loads."
        )
    if comm.Get_size() == 1:
        return World()
    _end_job_on_exceptions()
    _share_cores(comm.Split_type(MPI.COMM_TYPE_SHARED))
    return _MPIWorld(comm)


if _launcher_size() != 1:
    _end_job_on_exceptions()
