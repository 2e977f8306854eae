"""What the host code asks of the driver."""

import ctypes
import gc

import ml_dtypes
import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe import nn
from fandhe.backends.cuda import compiler, libraries, pinned
from fandhe.backends.cuda.device import CudaDevice
from fandhe.backends.cuda.libraries import driver
from fandhe.backends.gpu import executable
from fandhe.backends.gpu.device import Address
from fandhe.backends.gpu.routines import lapack
from fandhe.backends.gpu.trace import GpuTrace
from fandhe.compiler.ir import Gemm
from fandhe.core import foreign
from fandhe.core.devices import OPENED, open_gpu
from fandhe.core.errors import DeviceError
from fandhe.primitives.linalg.solve import solve_p
from tests.gpu.comparing import assert_close, normal
from tests.gpu.cuda.standin import controls, count, setting
from tests.gpu.cuda.test_toolchain import functions

pytestmark = pytest.mark.usefixtures("emulated_cuda")


@pytest.fixture(scope="module", autouse=True)
def lent_memory_is_taken_back():
    """Otherwise a later test would count the wait for it as its own."""
    yield
    gc.collect()
    if gpu := OPENED.get("cuda:0"):
        with gpu.device.active():
            gpu.device.pool._take_back(list(gpu.device.pool._free.values()))


def counted(work, *kinds):
    before = list(map(count, kinds))
    work()
    return [count(kind) - old for kind, old in zip(kinds, before, strict=True)]


def test_launches_do_not_wait_and_memory_is_reused():
    x = fd.device_put(normal(50, 50), "cuda")

    def work():
        for _ in range(10):
            xp.exp(x * x)

    work()
    assert counted(work, "launches", "waits", "allocations") == [20, 0, 0]


def test_out_of_memory_empties_the_cache_first():
    fd.device_put(np.ones(1 << 22, np.uint8), "cuda")
    controls().standin_leave_room(1 << 20)
    try:
        kept = fd.device_put(np.ones(3 << 20, np.uint8), "cuda")
        with pytest.raises(MemoryError, match="cuda:0 has no room for another 268,435,456 bytes"):
            fd.device_put(np.empty(1 << 28, np.uint8), "cuda")
        assert np.asarray(kept).all()
    finally:
        controls().standin_leave_room(1 << 30)


@pytest.mark.parametrize(("stalled", "most"), [(0, 32), (1, 32), (1, 2)])
def test_uploads_wait_only_when_the_ring_is_full(monkeypatch, stalled, most):
    monkeypatch.setattr(pinned, "_SEGMENT_BYTES", 1024)
    monkeypatch.setattr(pinned, "_MOST_SEGMENTS", most)
    gpu, batch, sent = GpuTrace(CudaDevice(0)), np.zeros(3000, np.uint8), []

    def send():
        for i, length in enumerate([100, 3000, 700, 700, 1, 2048]):
            batch[:] = np.arange(3000) % 251 + i
            sent.append((gpu.put(batch[:length]), batch[:length].copy()))

    with setting("stalled", stalled):
        assert counted(send, "waits") == [gpu.device.counts["waits"]] == [6 * (most == 2)]
        with setting("no pinned memory", 1):
            send()
    for value, want in sent:
        assert_close(fd.Array(value), want)


def test_keeping_many_scalars_takes_one_allocation():
    kept = []
    assert counted(lambda: kept.extend(fd.device_put(list(np.arange(200.0)), "cuda")), "allocations") <= [1]
    assert list(map(float, kept)) == list(range(200))


def test_code_is_unloaded_only_after_it_has_run():
    device = open_gpu("test", "cuda:0").device
    with device.active():
        memory, result = device.allocate(8), np.zeros(1, np.int64)
        source = 'extern "C" __global__ void __launch_bounds__(256) f(long long *b) { *b = 7; }'
        device.launch(device.compile(source, ["f"])[0], 1, [Address(memory)], [])
        gc.collect()
        assert counted(lambda: device.download(result, Address(memory)), "unloads")[0] >= 1
    assert result == 7


def test_precision_of_products(monkeypatch):
    a, kinds = normal(20, 20), ("products", "tf32 products", "half products")
    single, half = fd.device_put((a, a.astype(ml_dtypes.bfloat16)), "cuda")
    assert counted(lambda: single @ single, *kinds) == [1, 0, 0]
    assert counted(lambda: fd.jit(fd.grad(lambda x: xp.sum(xp.sin(x @ x))))(half), *kinds) == [0, 0, 3]
    assert counted(lambda: fd.grad(lambda x: xp.sum(xp.sin(x @ x)))(half), *kinds) == [0, 0, 3]
    monkeypatch.setenv("FANDHE_CUDA_TF32", "1")
    loose = fd.Array(GpuTrace(CudaDevice(0)).put(a))
    assert counted(lambda: loose @ loose, *kinds) == [0, 1, 0]
    monkeypatch.setenv("FANDHE_CUDA_TF32", "yes")
    with pytest.raises(ValueError, match="must be 0 or 1"):
        CudaDevice(0)


def gemms(steps):
    for step in steps:
        yield from [step] if isinstance(step, Gemm) else (x for block in step.blocks for x in gemms(block))


def test_derivatives_keep_products_in_half_precision():
    x, w = fd.device_put(tuple(normal(*s).astype(ml_dtypes.bfloat16) for s in [(9, 20), (2, 20, 20)]), "cuda")

    def block(x, w):
        return x + xp.sin(nn.linear(x, w, w[0]))

    def in_python(w, x):
        return xp.sum(fd.checkpoint(block)(block(x, w[0]), w[1]))

    def in_scan(w, x):
        return xp.sum(fd.scan(lambda x, w: (xp.sin(x @ w), None), x, w)[0])

    for derivative in fd.grad(in_python), fd.grad(in_scan), lambda *xs: fd.jvp(in_python, xs, xs):
        products = list(gemms(fd.jit(derivative).lower(w, x).program.steps))
        assert {x.buffer.dtype for gemm in products for x in (gemm.a, gemm.b)} == {w.dtype}


def test_the_gradient_of_a_half_precision_state():
    x, eye = fd.device_put((np.ones(2, np.float32), np.eye(2, dtype=ml_dtypes.bfloat16)), "cuda")

    def in_python(x):
        c, total = xp.astype(x, eye.dtype), 0
        for weight in 1, 1, 512:
            c = xp.roll(-(c * -1) + 0 * (eye @ c), 1)
            total += weight * xp.astype(c, x.dtype).sum()
        return total

    def in_scan(x):
        rows = fd.scan(lambda c, _: (eye @ c, c), xp.astype(x, eye.dtype), length=3)[1]
        return xp.sum(xp.astype(rows, x.dtype)[:2]) + 512 * xp.astype(rows, x.dtype)[2].sum()

    slopes = fd.jit(lambda x: [fd.grad(f)(x) for f in (in_python, in_scan)])(x)
    assert [slope.tolist() for slope in slopes] == [[514, 514]] * 2


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_precision_reaches_the_library_op_by_op(dtype):
    a, b = (np.round(2 * normal(*shape)).astype(dtype) for shape in [(2, 5, 6), (6, 7)])
    x, w = fd.device_put((a, b), "cuda")
    want = (a.astype(np.float32) @ b.astype(np.float32)).astype(dtype)
    for product in (xp.matmul, nn.linear, lambda x, w: xp.einsum("bij,kj", x, w.T)):
        assert counted(lambda f=product: assert_close(f(x, w), want), "products", "half products") == [0, 1]
    # The one kernel rounds the result. No operand is widened.
    assert counted(lambda: x @ w, "launches") == [1]
    # Nor is one transposed.
    turned = fd.device_put(b.T.copy(), "cuda")
    assert counted(lambda: assert_close(x @ turned.T, want), "launches") == [1]
    assert counted(lambda: assert_close(turned @ x.mT, want.mT), "launches") == [1]
    wide = xp.astype(w, xp.float32)
    mixed = counted(
        lambda: assert_close(a.astype("f4") @ wide, want.astype("f4")), "products", "half products"
    )
    assert mixed == [1, 0]
    assert_close(xp.from_dlpack(Peer(xp.astype(x, xp.float32).mT)), a.astype(np.float32).mT)


def test_half_precision_convolutions_are_products_of_the_library():
    half = [np.round(each).astype(np.float16) for each in (normal(2, 3, 9, 9), normal(8, 3, 3, 3))]
    exact = fd.grad(lambda x, w: xp.sum(xp.abs(nn.conv2d(x, w, padding=1))), (0, 1))
    for run in (exact, fd.jit(exact)):
        found = counted(
            lambda f=run: assert_close(f(*fd.device_put(half, "cuda")), exact(*half)), "half products"
        )
        assert found == [3]


class Failing:
    """A library in which one function fails. One that ends something still ends it, for the tests after."""

    def __init__(self, raw, name):
        self._raw, self._name = raw, name

    def __getattr__(self, name):
        found = getattr(self._raw, name)

        def fail(*args):
            if name in ("cuCtxPopCurrent_v2", "cuStreamEndCapture"):
                found(*args)
            return 999

        return fail if name == self._name else found


def use_everything():
    libraries.usable_devices()
    compiler.build("__global__ void f() {}", "sm_80")
    compiler.build("__global__ void f() {}", "compute_80")
    with pytest.raises(fd.errors.CompileError):
        compiler.build("nonsense", "sm_80")
    own = GpuTrace(CudaDevice(0))
    x, step = fd.Array(own.put(normal(20, 20))), fd.jit(lambda x, i: xp.tanh(x @ x)[i] @ x)
    with setting("stalled", 1):
        for _ in range(6):
            step(x, np.arange(20))
    if own.device.counts["failed_graphs"]:
        raise DeviceError("No graph was made.")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lapack, "is_large", lambda *_, **__: True)
        for dtype in (float, complex):
            solve_p(*[own.put(np.eye(5, dtype=dtype))] * 2, form="lower")
    x.__dlpack__(copy=True)
    del step
    executable._kernels.cache_clear()
    with own.device.active():
        own.device.pool.release()
    np.asarray(x)


@pytest.mark.parametrize(
    ("header", "loader"), [("driver.h", "driver"), ("compiler.h", "nvrtc"), ("blas.h", "cublas")]
)
def test_every_return_code_is_checked(monkeypatch, header, loader):
    libraries.usable_devices()
    load, failure = getattr(libraries, loader), "failed with code 999|NVRTC could not|No graph"
    monkeypatch.setattr(pinned, "_SEGMENT_BYTES", 1024)
    monkeypatch.setattr(pinned, "_MOST_SEGMENTS", 1)
    monkeypatch.setattr("fandhe.backends.cuda.blas._WORKSPACE_BYTES", 1024)
    # These only give the text of an error.
    for name in [name for name in functions(header) if not name.endswith("String")]:
        with monkeypatch.context() as patch:
            patch.setattr(load(), "raw", Failing(load().raw, name))
            for known in functions(header):
                patch.delitem(vars(load()), known, raising=False)
            patch.setattr(libraries, "_open", lambda *_: load().raw)
            with pytest.raises((DeviceError, fd.errors.CompileError), match=f"{name} {failure}"):
                load.__wrapped__()
                use_everything()
            for known in functions(header):
                vars(load()).pop(known, None)


def test_two_gpus():
    first, second = (fd.device_put(normal(5), name) for name in ("cuda:0", "cuda:1"))
    for call in (xp.add, xp.vdot, fd.jit(xp.add), fd.vmap(xp.add), lambda a, b: fd.jit(lambda a: a + b)(a)):
        with pytest.raises(DeviceError, match=r"is on cuda:[01], and a float32\[.*\] is on cuda:[01]"):
            call(first, second)
    assert (second + first.to_device("cuda:1")).device == "cuda:1"
    with pytest.raises(DeviceError, match=r"cuda:2 cannot be used. The driver sees 2 GPUs"):
        fd.device_put(first, "cuda:2")


class Peer:
    """Another library's array on the GPU: it passes on the capsules of one of ours."""

    def __init__(self, x):
        self.__dlpack_device__, self.x, self.dtype, self.streams = x.__dlpack_device__, x, x.dtype, []

    def __dlpack__(self, *, stream=None, **options):
        self.streams.append(stream)
        return self.x.__dlpack__(stream=stream, **options)


READ_ONLY, IS_COPIED = 1, 2


def exported(x, **options):
    """The capsule, its three floats, and its flags. The stand-in's memory can be read from here."""
    capsule = x.__dlpack__(max_version=(1, 0), **options)
    tensor = foreign.tensor_address(capsule)
    elements = (ctypes.c_float * 3).from_address(ctypes.c_size_t.from_address(tensor).value)
    return capsule, elements, ctypes.c_uint64.from_address(tensor - 8).value


@pytest.mark.parametrize("copy", [None, False, True])
def test_dlpack_export_is_in_stream_order_and_copies_only_on_request(copy):
    x = fd.device_put(np.arange(3, dtype=np.float32), "cuda:1") * 2
    pointer = x._value.memory.pointer
    assert x.__dlpack_device__() == (2, 1)
    capsule, elements, flags = exported(x, copy=copy)
    assert list((ctypes.c_int32 * 3).from_address(foreign.tensor_address(capsule) + 8)) == [2, 1, 1]
    # The stand-in's work runs only when something waits for it.
    assert list(elements) == [0, 2, 4]
    assert (ctypes.addressof(elements) == pointer, flags) == ((False, IS_COPIED) if copy else (True, 0))
    assert exported(x[:], copy=copy)[2] == (READ_ONLY if copy is False else IS_COPIED)
    assert exported(x, dl_device=(1, 0))[2] == IS_COPIED
    assert exported(x.to_device("cpu"), copy=copy)[2] == (IS_COPIED if copy else 0)
    with pytest.raises(ValueError, match="stream must be"):
        x.__dlpack__(stream=0)


def test_a_write_through_dlpack_changes_only_the_array_that_was_exported():
    x = fd.device_put(np.ones(3, np.float32), "cuda")
    earlier = xp.asarray(x, copy=True)
    _capsule, elements, _ = exported(x)
    later, pullback = xp.asarray(x, copy=True), fd.vjp(lambda x: x * x, x)[1]
    x.block_until_ready()
    elements[0] = 9
    assert [each.tolist() for each in (x, earlier, later, *pullback(later))] == [
        [9, 1, 1],
        [1] * 3,
        [1] * 3,
        [2] * 3,
    ]


def test_lent_memory_is_reused_only_after_other_streams_are_done():
    gpu = GpuTrace(CudaDevice(0))
    fd.Array(gpu.put(normal(300))).__dlpack__()
    assert counted(lambda: gpu.put(normal(300)), "waits", "allocations") == [1, 0]


@pytest.mark.parametrize("dtype", [np.float64, np.bool_, ml_dtypes.bfloat16])
def test_dlpack_import(dtype):
    want = np.arange(6).reshape(2, 3).astype(dtype)
    peer = Peer(fd.device_put(want, "cuda"))
    got = xp.from_dlpack(peer)
    assert (got.device, got.dtype, got.tolist()) == ("cuda:0", want.dtype, want.tolist())
    assert peer.streams[0] > 2
    with pytest.raises(BufferError, match="always copied"):
        xp.from_dlpack(peer, copy=False)


def test_the_stand_in_is_strict():
    device, cu, host = open_gpu("test", "cuda:0").device, driver(), np.zeros(1024, np.uint8)
    with pytest.raises(DeviceError, match="cuMemAlloc_v2 failed with code 201"):
        cu.get("cuMemAlloc_v2", "CUdeviceptr", 8)
    with device.active():
        source = """extern "C" __global__ void __launch_bounds__(256) f(char *b, long long n) {
            if (n < 0 && threadIdx.x) __syncthreads();
            b[n < 0 ? 0 : n] = 0;
        }"""
        (kernel,), good = device.compile(source, ["f"]), device.allocate(512)
        freed = cu.get("cuMemAlloc_v2", "CUdeviceptr", 8)
        cu.cuMemFree_v2(freed)
        for pointer, blocks, number, complaint in [
            (host.ctypes.data, 1, 0, "on_device"),
            (freed, 1, 0, "on_device"),
            (good.pointer, 2**31, 0, "blocks <"),
            (good.pointer, 1, 512, "guards_intact"),
            (device.pool.allocate(5000).pointer, 1, -1, "others never reach"),
        ]:
            with pytest.raises(DeviceError, match=complaint):
                device.launch(kernel, blocks, [Address(good, pointer - good.pointer)], [number])
                device.synchronize()
            controls().standin_recover()
        ctypes.c_int8.from_address(good.pointer + 512).value = -1
        with pytest.raises(DeviceError, match="on_device"):
            device.upload(Address(good), host)
        pageable = libraries.ffi().from_buffer(host)
        assert counted(
            lambda: cu.cuMemcpyHtoDAsync_v2(good.pointer, pageable, 8, device.stream), "waits"
        ) == [1]
        assert device.capture(lambda: cu.raw.cuStreamSynchronize(device.stream)) is None
        device.launch(kernel, 1, [Address(good)], [-1])
        for call in (device.synchronize, lambda: device.copy(Address(good), Address(good, 8), 8)):
            with pytest.raises(DeviceError, match=r"others never reach.*Start the process again"):
                call()
        controls().standin_recover()


def test_the_emulator_hides_no_missing_barrier():
    """Neither a shuffle nor an earlier block may make the last warp's word appear."""
    source = """extern "C" __global__ void __launch_bounds__(256) f(int *out, long long waits) {
        __shared__ int words[256];
        words[threadIdx.x] = 1;
        __shfl_xor_sync(0xFFFFFFFFu, 0, 1);
        if (waits) __syncthreads();
        out[blockIdx.x * 256 + threadIdx.x] = words[255 - threadIdx.x];
    }"""
    device, out = open_gpu("test", "cuda:0").device, np.empty((3, 256), np.int32)
    with device.active():
        (kernel,), place = device.compile(source, ["f"]), Address(device.allocate(out.nbytes))
        for waits in (0, 1):
            device.launch(kernel, 3, [place], [waits])
            device.download(out, place)
            assert (out == 1).sum(axis=1).tolist() == [256 if waits else 128] * 3
