"""The embedded headers, compiled the way generated code compiles them."""

import os
import platform
import re
import shlex
import shutil
import subprocess

import pytest

from fandhe.backends.cpu.kernels import MAPS
from fandhe.backends.headers import header

COMPILERS = [name for name in ("gcc", "clang") if shutil.which(name)] or [os.environ.get("CC", "cc")]
TARGETS = ["-march=haswell", "-march=skylake-avx512"] if platform.machine() == "x86_64" else [""]
FLAGS = (
    "-O2 -fopenmp-simd -fno-math-errno -fno-trapping-math -ffp-contract=off -nostdinc -Wall -Wextra -Werror"
)
TYPES = """
typedef __INT32_TYPE__ int32_t;
typedef __INT64_TYPE__ int64_t;
typedef __UINT32_TYPE__ uint32_t;
typedef __UINT64_TYPE__ uint64_t;
"""
LOOP = """
void {name}_{suffix}(const {real} *restrict x, {real} *restrict y, int64_t count) {{
#pragma omp simd
    for (int64_t i = 0; i < count; i++) y[i] = fd_{name}_{suffix}(x[i]);
}}
"""
VECTOR_ARITHMETIC = re.compile(r"vfn?madd\d+p[sd]|fmla.*\.(4s|2d)")


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("compiler", COMPILERS)
def test_every_function_vectorises_without_system_headers(compiler, target):
    loops = {
        f"{name}_{suffix}": LOOP.format(name=name, suffix=suffix, real=real)
        for name in MAPS
        for suffix, real in [("f32", "float"), ("f64", "double")]
    }
    done = subprocess.run(
        shlex.split(f"{compiler} {target} {FLAGS} -S -o - -x c -"),
        input=TYPES + header("cpu", "abi.h") + header("cpu", "vmath.h") + "".join(loops.values()),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    _, *pieces = re.split(rf"^_?({'|'.join(loops)}):", done.stdout, flags=re.MULTILINE)
    bodies = dict(zip(pieces[::2], pieces[1::2], strict=True))
    assert [name for name in loops if not VECTOR_ARITHMETIC.search(bodies[name])] == []
