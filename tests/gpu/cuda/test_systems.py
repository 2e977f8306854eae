"""Other drivers, GPUs and installations than the stand-in's usual ones."""

import multiprocessing
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import fandhe as fd
from fandhe.backends import cuda
from fandhe.backends.cuda import compiler, libraries
from fandhe.backends.cuda.libraries import locate
from fandhe.backends.gpu.trace import GpuTrace
from fandhe.core.errors import DeviceError
from tests.gpu import emulator
from tests.gpu.comparing import assert_close
from tests.gpu.cuda.standin import setting

pytestmark = pytest.mark.usefixtures("emulated_cuda")


def test_a_gpu_that_is_too_old_is_refused_and_not_listed():
    with setting("capability 0", 70):
        assert cuda.indices() == [1]
        with pytest.raises(DeviceError, match=r"capability is 7\.0, and with CUDA 13 .* 7\.5.*cuda12"):
            cuda.open_device(0)


@pytest.mark.parametrize(("capability", "start"), [(75, "sm_75"), (95, "sm_90"), (990, "compute_")])
def test_each_gpu_gets_code_that_it_can_run(capability, start):
    a = np.arange(400).reshape(20, 20) % 3
    with setting("capability 0", capability):
        gpu = GpuTrace(cuda.open_device(0))
        assert gpu.device.architecture.startswith(start)
        x = fd.Array(gpu.put(a.astype(ml_dtypes.bfloat16)))
        assert_close(fd.jit(lambda x: x @ x)(x), (a @ a).astype(x.dtype))


def test_an_old_driver_is_refused():
    with setting("version", 11080), pytest.raises(DeviceError, match="supports CUDA 11, and 12 is needed"):
        libraries.driver.__wrapped__()


@pytest.fixture
def wheels(tmp_path, monkeypatch):
    """Makes a library in the only wheels of NVIDIA's that can be found."""
    libraries.usable_devices()
    monkeypatch.setattr(libraries, "locate", locate)
    monkeypatch.delitem(sys.modules, "nvidia", raising=False)
    monkeypatch.setattr(sys, "path", [str(tmp_path)])

    def install(path, text):
        target = tmp_path / "nvidia" / path
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(Path(emulator.build(text, f"-Wl,-soname,{target.name}")).read_bytes())

    return install


def version_of(library):
    major = libraries.ffi().new("int *")
    library.nvrtcVersion(major, major)
    return major[0]


def test_the_libraries_suit_the_driver_and_the_gpu(wheels):
    for folder, major in [("cuda_trial", 12), ("cu13", 13)]:
        text = f'extern "C" void nvrtcVersion(int *major, int *) {{ *major = {major}; }}'
        wheels(f"{folder}/lib/libtrial.so.{major}", text)
        assert version_of(libraries.load("trial")) == major
    with setting("version", 12080):
        assert version_of(libraries.load("trial")) == 12
    with setting("capability 0", 70), setting("capability 1", 60):
        assert version_of(libraries.load("trial")) == 12


def test_every_reason_for_not_loading_is_given(wheels):
    wheels("broken/lib/libbroken.so.12", 'extern "C" void absent(); void f() { absent(); }')
    with pytest.raises(
        DeviceError,
        match=r"fandhe\[cuda\]'.\n  CUDA 13: .*No such file.*\n  CUDA 12: .*undefined symbol: absent$",
    ):
        libraries.load("broken")


def test_nvrtc_finds_its_builtins_beside_it(wheels):
    """As in NVRTC 13.0's wheel, the library opens them by name, and has no search path of its own."""
    wheels("cu13/lib/libnvrtc-builtins.so.13.999", "")
    opens = '*major = !!dlopen("libnvrtc-builtins.so.13.999", RTLD_NOW);'
    wheels(
        "cu13/lib/libnvrtc.so.13",
        f'#include <dlfcn.h>\nextern "C" void nvrtcVersion(int *major, int *) {{ {opens} }}',
    )
    assert version_of(libraries.load("nvrtc")) == 1


def test_ptx_is_text():
    assert b".entry" in compiler.build("__global__ void f() {}", "compute_80")


@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_a_forked_process_is_refused():
    x = fd.device_put(np.ones(3), "cuda")

    def child():
        assert cuda.indices() == []
        for use in (x.tolist, lambda: cuda.open_device(1), libraries.driver.__wrapped__):
            with pytest.raises(DeviceError, match='Use the "spawn" start method'):
                use()

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert process.exitcode == 0 and x.tolist() == [1] * 3
