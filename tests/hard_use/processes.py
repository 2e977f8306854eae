import subprocess
import sys

PRELUDE = """
import os, resource, signal, sys, threading, time
import numpy as np
import fandhe as fd
import fandhe.numpy as xp

def peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
"""


def run_python(code):
    """Runs code in a process of its own, which must succeed and print no complaint."""
    # Linux carries the peak of memory across exec, but not across the fork that the shell then makes.
    command = [
        "sh",
        "-c",
        '"$@"; exit $?',
        "sh",
        sys.executable,
        "-c",
        f"{PRELUDE}\nsignal.alarm(240)\n{code}",
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
