"""The first stages. Each needs one thing more than the one before, so the first to fail names the cause.

python -m tests.gpu.check.probes kernel cuda
"""

import importlib.metadata
import importlib.util
import os
import platform
import shutil
import subprocess
import sys

import numpy as np

import fandhe as fd
import fandhe.numpy as xp
from fandhe import nn, optim, random
from fandhe.backends.cuda import compiler as cuda_compiler
from fandhe.backends.cuda import libraries
from fandhe.backends.cuda.dialect import CudaDialect
from fandhe.backends.devices import counters
from fandhe.core.devices import full_name, open_gpu
from tests.gpu.check.emulation import install_if_asked
from tests.gpu.comparing import assert_close, check_compiled, normal


def machine(device):
    wanted = ("numpy", "scipy", "cffi", "torch", "jax", "nvidia-cu")
    found = {f"{each.name} {each.version}" for each in importlib.metadata.distributions()}
    print(*sorted(each for each in found if each.lower().startswith(wanted)), sep="\n", flush=True)
    for command in (["nvidia-smi"], ["system_profiler", "SPDisplaysDataType"]):
        if shutil.which(command[0]):
            subprocess.run(command)
    print(f"Python {platform.python_version()} on {platform.platform()}, {os.cpu_count()} processors")


def driver(device):
    if device != "metal":
        print("the driver supports CUDA", libraries.driver().get("cuDriverGetVersion", "int") / 1000)
    print("opened", open_gpu("check-gpu", device).device.name)


def compiler(device):
    source = fd.jit(xp.tanh).lower(normal(4), device=device).source
    if device == "metal":
        open_gpu("check-gpu", device).device.compile(source, [])
    else:
        assert cuda_compiler.build(source, "sm_90").startswith(b"\x7fELF")
    print(f"compiled {len(source.splitlines())} lines")


def copy(device):
    for count in (1, 1000, 5_000_000):
        x = np.arange(count, dtype=np.float32)
        np.testing.assert_array_equal(np.asarray(fd.device_put(x, device)), x)
    print("up to 20 MB went there and back")


def kernel(device):
    check_compiled(device, lambda x: 2 * x + 1, normal(1001))
    print("an elementwise kernel agrees with the CPU")
    check_compiled(device, xp.sum, abs(normal(100_001)))
    print("so does a sum")


def product(device):
    check_compiled(device, xp.matmul, normal(70, 33), normal(33, 90))
    print("a matrix product agrees with the CPU")


def training(device):
    model, optimizer = nn.Sequential(nn.Linear(20, 32), nn.relu, nn.Linear(32, 3)), optim.sgd(0.1)

    def step(params, state, x, y):
        loss, grads = fd.value_and_grad(lambda p: nn.cross_entropy(model.apply(p, x), y))(params)
        updates, state = optimizer.update(grads, state, params)
        return optim.apply_updates(params, updates), state, loss

    def losses(step, place):
        params = fd.device_put(model.init(random.key(0)), place)
        state = optimizer.init(params)
        for seed in range(12):
            x = normal(16, 20, seed=seed)
            params, state, loss = step(params, state, *fd.device_put((x, x[:, :3].argmax(1)), place))
            yield loss

    assert_close(list(losses(fd.jit(step), device)), list(losses(step, "cpu")))
    counts = counters(device)
    print("12 steps agree with the CPU:", dict(sorted(counts.items())))
    assert counts["replays"] and not counts["failed_graphs"], "but they were not replayed from a recording"


def mathematics(device):
    """Without these libraries, the tests of FFTs and factorisations pass by using the host."""
    loaded = []
    for name, load in (("cufft", libraries.cufft), ("cusolver", libraries.cusolver)):
        if any(each.name.startswith(f"nvidia-{name}") for each in importlib.metadata.distributions()):
            load()
        loaded.append(f"{name} is {'loaded' if CudaDialect().has_library(name) else 'ABSENT'}")
    print(", and ".join(loaded))


def dlpack(device):
    if not importlib.util.find_spec("torch"):
        return print("PyTorch is not installed, so nothing was exchanged")
    torch = importlib.import_module("torch")
    tensor = torch.arange(1 << 24, dtype=torch.float32, device=device) / 2
    doubled = torch.from_dlpack(2 * xp.from_dlpack(tensor))
    assert torch.equal(doubled, 2 * tensor)
    print("an array went from PyTorch to fandhe and back, in stream order")


if __name__ == "__main__":
    install_if_asked()
    globals()[sys.argv[1]](full_name("check-gpu", sys.argv[2]))
