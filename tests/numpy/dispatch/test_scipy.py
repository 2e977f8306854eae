import json
import os
import subprocess
import sys
from pathlib import Path


def test_scipy_and_scikit_learn_are_differentiated_as_they_are():
    output = subprocess.run(
        [sys.executable, "-m", "tests.numpy.dispatch.scipy_samples"],
        cwd=Path(__file__).parents[3],
        env=os.environ | {"SCIPY_ARRAY_API": "1"},
        stdout=subprocess.PIPE,
        check=True,
    ).stdout
    errors = json.loads(output)
    assert errors
    for name, error in errors.items():
        assert isinstance(error, float), f"{name}: {error}"
        assert error < 1e-7, name
