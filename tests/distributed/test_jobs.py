"""Real processes, on this machine."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fandhe as fd
from examples import data_parallel

ROOT = Path(__file__).parents[2]
MPIEXEC = Path(sys.executable).with_name("mpiexec")
# Shared memory, and loopback for whatever a library insists on opening.
LOCAL = {
    "UCX_TLS": "self,sm",
    "FI_PROVIDER": "tcp",
    "FI_TCP_IFACE": "lo0" if sys.platform == "darwin" else "lo",
}


def launch(*args):
    """The launcher ends its own processes if they hang."""
    env = os.environ | LOCAL | {"MPIEXEC_TIMEOUT": "120", "FANDHE_NUM_THREADS": "", "PYTHONPATH": str(ROOT)}
    command = [
        MPIEXEC,
        "-hosts",
        "127.0.0.1",
        "-localhost",
        "127.0.0.1",
        "-n",
        "2",
        sys.executable,
        "-W",
        "error",
    ]
    return subprocess.run([*command, *args], cwd=ROOT, env=env, capture_output=True, text=True)


def test_collectives_between_two_ranks():
    done = launch("-m", "tests.distributed.job")
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.endswith("all passed\n")


def test_two_ranks_train_as_one_does(tmp_path):
    done = launch("examples/data_parallel.py", "--save", tmp_path / "digits.safetensors")
    assert done.returncode == 0, done.stderr
    assert float(re.search(r"with 2 process\(es\): ([\d.]+)%", done.stdout)[1]) >= 96
    together, alone = fd.load(tmp_path / "digits.safetensors"), data_parallel.train()[0]
    for got, want in zip(fd.tree.leaves(together), fd.tree.leaves(alone), strict=True):
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    "start",
    ["d.rank()", "int(os.environ['PMI_RANK'])"],
    ids=["after MPI has started", "before MPI has started"],
)
def test_an_exception_on_one_rank_ends_the_job(start):
    done = launch(
        "-c", f"import os, fandhe.distributed as d; 1 / {start}; d.all_reduce(1.0); print('went on')"
    )
    assert done.returncode != 0
    assert "ZeroDivisionError" in done.stderr
    assert "went on" not in done.stdout
    assert "timed out" not in (done.stdout + done.stderr).lower()


def test_under_a_launcher_mpi4py_is_required():
    done = launch("-c", "import sys; sys.modules['mpi4py'] = None; import fandhe; fandhe.distributed.size()")
    assert done.returncode != 0
    assert "pip install 'fandhe[mpi]'" in done.stderr
