"""Apple's own compiler, on the generated source. It needs Xcode, but no GPU."""

import subprocess
import sys

import pytest

import fandhe as fd
from fandhe import optim
from tests.gpu.comparing import single
from tests.gpu.test_programs import MODELS, training
from tests.gpu.test_table import each_group, with_gradient

pytestmark = pytest.mark.skipif(sys.platform != "darwin", reason="Apple's compiler runs on macOS")
# The options that `MetalDevice.compile` gives the same compiler.
COMMAND = ("xcrun", "-sdk", "macosx", "metal", "-std=metal3.0", "-fno-fast-math")


def check_compiles(folder, function, *args):
    (folder / "kernels.metal").write_text(fd.jit(function).lower(*args, device="metal").source)
    command = [*COMMAND, "kernels.metal", "-o", "kernels.metallib"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[:4000]


@each_group
def test_the_table_with_its_gradients(rows, tmp_path):
    operands = [list(map(single, row.draw())) for row in rows]
    check_compiles(tmp_path, lambda xs: fd.tree.map(single, list(map(with_gradient, rows, xs))), operands)


@pytest.mark.parametrize("name", MODELS)
def test_training_steps(name, tmp_path):
    optimizer = optim.adamw(1e-2)
    step, params, batch = training(name, optimizer)
    check_compiles(tmp_path, step, params, optimizer.init(params), *batch)
