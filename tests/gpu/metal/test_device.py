"""The host code, as the stand-in sees it."""

import os
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fandhe as fd
from fandhe import optim
from fandhe.backends import metal
from fandhe.backends.gpu.device import Address
from fandhe.backends.gpu.executable import read, store, write
from fandhe.backends.gpu.thread_statements import Body
from fandhe.backends.gpu.trace import GpuTrace
from fandhe.backends.metal import commands, objc
from fandhe.core.devices import OPENED
from fandhe.core.dtypes import INT64
from fandhe.core.errors import CompileError, DeviceError
from tests.gpu.comparing import assert_close, normal
from tests.gpu.test_programs import training

BYTES = np.arange(1000).astype(np.uint8)


def kernel(gpu, *lines, buffers=1, shared=()):
    body = Body(((INT64, True),) * buffers, 0, shared, lines)
    return gpu.compile(f"#include <metal_stdlib>\n{gpu.dialect.kernel('f', body)}", ["f"])[0]


def test_importing_loads_nothing_of_metal():
    code = "import sys, fandhe; sys.exit(any('metal' in name for name in sys.modules))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_what_is_missing_is_named(mac, monkeypatch, tmp_path):
    assert metal.count() == 1 and mac.gpu.references == 1
    mac.gpu.families = (5001,)
    for path, problem in [
        (objc.METAL_LIBRARY, "no Apple GPU with Metal 3"),
        (tmp_path / "Metal", "did not load"),
        (tmp_path / "Metal.framework/Metal", "no Metal framework"),
    ]:
        with monkeypatch.context() as patch:
            patch.setattr(objc, "METAL_LIBRARY", str(path))
            assert metal.count() == 0
            with pytest.raises(DeviceError, match=f"Apple silicon and macOS 13.*{problem}"):
                metal.open_device(0)


def test_a_training_step_is_one_command_buffer_and_leaks_nothing(mac, monkeypatch):
    monkeypatch.setitem(OPENED, "metal", None)
    del OPENED["metal"]
    optimizer = optim.adamw(1e-2)
    step, start, batch = training("mlp", optimizer)
    step, params = fd.jit(step), fd.device_put(start, "metal")
    state, seen = optimizer.init(params), []
    for _ in range(6):
        before = mac.gpu.counts["commits"]
        params, state, loss = step(params, state, *batch)
        float(loss)
        made = Counter(type(each) for handle, each in mac.objects.items() if handle > mac.gpu.handle)
        seen.append((mac.gpu.counts["commits"] - before, made))
    assert seen[-1][0] == 1 and seen[-1] == seen[-2] == seen[-3]
    alive = {kind.__name__ for kind in seen[-1][1]}
    assert not alive & {"NSString", "NSArray", "MTLLibrary", "MTLFunction", "MTLCompileOptions"}


@pytest.mark.parametrize(("start", "length"), [(0, 1000), (4, 600), (3, 301)])
def test_copies_keep_their_place_in_the_queue(gpu, start, length):
    with gpu.active():
        source, target = store(gpu, BYTES), store(gpu, BYTES * 0)
        gpu.copy(Address(target), Address(source, start), length)
        write(gpu, Address(source), ~BYTES)
        np.testing.assert_array_equal(read(gpu, Address(source), BYTES), ~BYTES)
        copied = read(gpu, Address(target), BYTES)
    np.testing.assert_array_equal(copied, np.pad(BYTES[start : start + length], (0, 1000 - length)))


def test_a_dropped_buffer_is_reused_after_its_queued_reader(gpu, mac):
    with gpu.active():
        target = gpu.allocate(1000)
        gpu.copy(Address(target), Address(store(gpu, BYTES)), 1000)
        allocated = mac.gpu.allocated
        reused = gpu.allocate(1000)
        assert mac.gpu.allocated == allocated
        write(gpu, Address(reused), ~BYTES)
        np.testing.assert_array_equal(read(gpu, Address(target), BYTES), BYTES)


@pytest.mark.parametrize("count", [40, 600])
def test_a_kernel_takes_more_buffers_than_metal_binds(gpu, count):
    terms = " + ".join(f"b{i}[0]" for i in range(1, count))
    with gpu.active():
        memory = store(gpu, np.arange(count))
        add = kernel(gpu, f"if (fd_thread == 0) b0[0] = {terms};", buffers=count)
        gpu.launch(add, 1, [Address(memory, 8 * i) for i in range(count)], [])
        assert read(gpu, Address(memory), np.int64(0)) == sum(range(count))


def test_threads_queue_more_than_metal_holds_at_once(gpu, mac, monkeypatch):
    monkeypatch.setattr(commands, "MOST_LAUNCHES", 2)
    with gpu.active():
        count, memory = kernel(gpu, "if (fd_thread == 0) b0[0]++;"), store(gpu, np.int64(0))

    def work(_):
        with gpu.active():
            for _ in range(3):
                gpu.launch(count, 1, [Address(memory)], [])

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(100)))
    with gpu.active():
        assert read(gpu, Address(memory), np.int64(0)) == 300 and mac.gpu.counts["commits"] == 200


def test_the_cache_is_emptied_before_memory_runs_out(gpu, mac):
    mac.gpu.capacity = 3 << 20
    with gpu.active():
        target = gpu.allocate(1000)
        gpu.copy(Address(target), Address(gpu.allocate(2 << 20)), 1000)
        kept = gpu.allocate(5 << 19)
        with pytest.raises(MemoryError, match="out of memory"):
            gpu.allocate(1 << 20)
        with pytest.raises(MemoryError, match="past this GPU's limit"):
            gpu.allocate(1 << 40)
        del kept
        gpu.allocate(1 << 20)
        gpu.synchronize()


def copy_of(gpu, source):
    with gpu.active():
        target = gpu.allocate(1000)
        gpu.copy(Address(target), Address(source), 1000)
    return target


@pytest.mark.parametrize(("code", "error"), [(8, MemoryError), (2, DeviceError)])
def test_a_failure_loses_only_what_may_depend_on_it(gpu, mac, code, error):
    with gpu.active():
        earlier = copy_of(gpu, store(gpu, BYTES))
        gpu.synchronize()
    with gpu.active():
        constant = store(gpu, BYTES)
        failed = copy_of(gpu, constant)
    later, mac.gpu.failure = copy_of(gpu, failed), (code, "Metal's reason")
    with pytest.raises(error, match="Metal's reason"), gpu.active():
        gpu.synchronize()
    mac.gpu.failure = None
    for lost in (failed, later):
        with pytest.raises(error, match="Metal's reason"), gpu.active():
            read(gpu, Address(lost), BYTES)
        with pytest.raises(error, match="Metal's reason"):
            copy_of(gpu, lost)
    for intact in (earlier, constant):
        with gpu.active():
            np.testing.assert_array_equal(read(gpu, Address(copy_of(gpu, intact)), BYTES), BYTES)
            gpu.synchronize()


def test_no_command_buffer_runs_long_enough_to_be_stopped(gpu, mac, monkeypatch):
    mac.gpu.patience = 4

    def numbered():
        with gpu.active():
            number = kernel(gpu, "if (fd_thread == 0) b0[fd_block] += fd_block;")
            memory = copy_of(gpu, store(gpu, BYTES * 0))
            for blocks in (11, 2, 3):
                gpu.launch(number, blocks, [Address(memory)], [])
            return read(gpu, Address(memory), np.zeros(11, int)).tolist()

    with monkeypatch.context() as patch:
        patch.setattr(commands, "MOST_BLOCKS", 4)
        assert numbered() == [0, 3, 4, *range(3, 11)]
    with pytest.raises(DeviceError, match="Timeout"):
        numbered()


@pytest.mark.parametrize(("limit", "value"), [("MOST_BLOCKS", 2), ("MOST_LAUNCHES", 2), ("INLINE_BYTES", 16)])
def test_a_recording_keeps_to_the_limits(gpu, mac, monkeypatch, limit, value):
    monkeypatch.setattr(commands, limit, value)
    mac.gpu.patience, table = commands.MOST_BLOCKS, normal(1500)

    def function(x):
        return fd.scan(lambda y, _: (y[::-1] * table + 1, None), x, None, length=3)[0]

    compiled, trace = fd.jit(function), GpuTrace(gpu)
    inputs = [normal(1500, seed=i) for i in range(2)]
    assert_close([compiled(fd.Array(trace.put(x))) for x in inputs], list(map(function, inputs)))
    assert gpu.counts["replays"] == (0 if limit == "INLINE_BYTES" else 2)
    assert mac.gpu.counts["commits"] >= mac.gpu.counts["launches"] / commands.MOST_LAUNCHES


def test_a_forked_process_is_refused(gpu, monkeypatch):
    monkeypatch.setattr(os, "getpid", lambda: -1)
    with pytest.raises(DeviceError, match="forked"), gpu.active():
        pass


@pytest.mark.parametrize(
    ("line", "shared", "reason"),
    [
        ("double x = 1;", (), "double"),
        ("b0[0] *= 0.5;", (), "double literal"),
        ("b0[0] = metal::erf(1.0f);", (), "erf"),
        ("b0[0] = 1; int64_t *p = b0;", (), "address space"),
        ("", ((INT64, 4097),), "threadgroup memory"),
    ],
)
def test_what_metal_would_not_compile_is_refused(gpu, line, shared, reason):
    with pytest.raises(CompileError, match=reason), gpu.active():
        kernel(gpu, line, shared=shared)


def test_the_stand_in_is_strict(gpu, monkeypatch):
    monkeypatch.setattr(commands, "MOST_BLOCKS", 2**32)
    send = gpu.runtime.send
    with gpu.active():
        clear, memory = kernel(gpu, "b0[0] = 0;"), gpu.allocate(16)
        for blocks, offset, reason in [
            (1, BYTES.ctypes.data - memory.buffer.address, "not the GPU's address"),
            (1, 4, "not aligned"),
            (2**32, 0, "past the limits"),
        ]:
            with pytest.raises(AssertionError, match=reason):
                gpu.launch(clear, blocks, [Address(memory, offset)], [])
        gpu.launch(clear, 1, [Address(memory)], [])
        send(memory.buffer.handle, "release")
        with pytest.raises(AssertionError, match="freed object"):
            send(memory.buffer.handle, "contents")
        with pytest.raises(AssertionError, match="freed while queued"):
            gpu.synchronize()
    with pytest.raises(AssertionError, match="no pool"):
        gpu.runtime.string("")
