"""Against NVIDIA's real headers, libraries and compilers. None of it needs a GPU."""

import ctypes
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import fandhe as fd
from fandhe.backends.cuda import compiler, libraries
from fandhe.backends.headers import header
from tests.gpu import emulator
from tests.gpu.cuda import standin
from tests.gpu.test_table import ROWS, with_gradient

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="NVIDIA's wheels are for Linux")
# `make test-gpu` puts the headers of cuFFT and cuSOLVER here, without the rest of their large wheels.
OPTIONAL = Path(sys.prefix, "nvidia-headers")


def declarations(name):
    return re.sub(r"/\*.*?\*/", "", header("cuda", name), flags=re.DOTALL)


def functions(name):
    return re.findall(r"(\w+)\(", declarations(name))


def check_declarations(text, real):
    """Compiles only if each function, type and constant in `text` is what the header `real` says."""
    enums = re.findall(r"typedef enum \{(.*?)\} (\w+);", text, re.DOTALL)
    # In C++, a second declaration of a C function or of a typedef must agree with the first.
    lines = [
        f"#include <{real}>",
        'extern "C" {',
        re.sub(r"typedef enum \{.*?;", "", text, flags=re.DOTALL),
        "}",
    ]
    for members, kind in enums:
        lines.append(f"static_assert(sizeof({kind}) == sizeof(int));")
        for name, value in re.findall(r"(\w+) = (-?\d+)", members):
            lines.append(f"static_assert({name} == {value} && __is_same(decltype({name}), {kind}));")
    for name in re.findall(r"(\w+)\(", text):
        plain = re.sub(r"_v\d+$", "", name)
        lines.append(f'static_assert(same(SPELL({plain}), "{name}"));')
        lines.insert(1, f"namespace declared_already {{ using ::{name}; }}")
    helpers = """
        #define QUOTE(name) #name
        #define SPELL(name) QUOTE(name)
        constexpr bool same(const char *a, const char *b) { return *a == *b && (!*a || same(a + 1, b + 1)); }
    """
    emulator.build("\n".join([helpers, *lines]), f"-I{standin.headers()}", f"-I{OPTIONAL}")


@pytest.mark.parametrize(
    ("ours", "real"), [("driver.h", "cuda.h"), ("compiler.h", "nvrtc.h"), ("blas.h", "cublas_v2.h")]
)
def test_declarations_match_the_headers(ours, real):
    assert not re.search(r"struct[^;]*\{", declarations(ours)), "a struct's layout would need checking too"
    check_declarations(declarations(ours), real)


@pytest.mark.parametrize(("ours", "real"), [("fft.h", "cufft.h"), ("solver.h", "cusolverDn.h")])
def test_declarations_of_the_optional_libraries_match_the_headers(pytestconfig, ours, real):
    is_there = any((folder / real).is_file() for folder in (OPTIONAL, standin.headers()))
    if pytestconfig.getoption("device") and not is_there:
        pytest.skip("a run on hardware does not need these headers")
    assert is_there, f"{real} is missing: run make test-gpu"
    check_declarations("typedef struct CUstream_st *cudaStream_t;" + declarations(ours), real)


@pytest.mark.parametrize(
    ("right", "wrong"), [("cuMemFree_v2", "cuMemFree"), ("size_t bytes", "int bytes"), ("= 75", "= 74")]
)
def test_a_wrong_declaration_is_noticed(right, wrong):
    with pytest.raises(AssertionError, match="error"):
        check_declarations(declarations("driver.h").replace(right, wrong), "cuda.h")


@pytest.mark.parametrize(("ours", "name"), [("compiler.h", libraries.NVRTC), ("blas.h", libraries.CUBLAS)])
def test_the_wheels_export_every_function(ours, name):
    library = ctypes.CDLL(str(standin.headers().parent / "lib" / name))
    assert [each for each in functions(ours) if not hasattr(library, each)] == []


def test_the_drivers_of_cuda_12_have_every_function():
    """Each function's type is declared once for each version of CUDA that changed it."""
    types = (standin.headers() / "cudaTypedefs.h").read_text()
    for name in functions("driver.h"):
        plain, _, version = name.partition("_v")
        since = sorted(map(int, re.findall(rf"\*\s*PFN_{plain}_v(\d+)(?:_pt[sd][sz])?\)", types)))
        assert since[int(version or 1) - 1] <= 12000, name


def test_a_compile_error_shows_the_log():
    with pytest.raises(fd.errors.CompileError, match='"nonsense" is undefined'):
        compiler.build("__global__ void f() { nonsense(); }", "sm_80")


@pytest.fixture(scope="module")
def workload_sources():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parents[3] / "benchmarks")
        from libraries import fandhe
        from workloads import WORKLOADS

    made = (workload(fandhe(compiled=True, device="cpu")) for workload in WORKLOADS.values())
    return [fd.jit(function).lower(*args, device="cuda").source for function, args in made]


def test_nvrtc_compiles_the_benchmarks(workload_sources):
    for source in workload_sources:
        for architecture in standin.ARCHITECTURES:
            assert compiler.build(source, architecture).startswith(b"\x7fELF")


@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not installed")
def test_nvcc_compiles_the_table_and_the_benchmarks(workload_sources, tmp_path):
    """As one file with one prelude, since nvcc takes a second to start."""
    table = fd.jit(lambda operands: list(map(with_gradient, ROWS, operands)))
    sources = [table.lower([row.draw() for row in ROWS], device="cuda").source, *workload_sources]
    prelude = fd.jit(lambda: None).lower(device="cuda").source
    kernels = (each.removeprefix(prelude).replace(") kernel", f") k{i}_") for i, each in enumerate(sources))
    (tmp_path / "all.cu").write_text("\n".join([prelude, *kernels]))
    command = ["nvcc", *compiler.OPTIONS, "-arch=sm_90", "-cubin", "-o", "all.cubin", "all.cu"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]
