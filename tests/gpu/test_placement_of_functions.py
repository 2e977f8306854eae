"""Every composed function, against the rules for what may go to a GPU.

The rules are applied before any kernel is chosen, so here NumPy stands in for Metal's kernels, and nothing
is compiled.
"""

import ast
import gc
import inspect
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe import nn, optim, random
from fandhe.backends.gpu.trace import GpuTrace
from fandhe.core.devices import OPENED, DeviceTrace, DeviceValue
from fandhe.core.errors import DTypeError
from fandhe.core.placement import composite, is_left_behind
from tests.gpu.comparing import assert_close, normal, on_cpu, single
from tests.nn import test_layers as layers
from tests.nn import test_transforms as functions
from tests.numpy import test_against_numpy as extras
from tests.numpy import test_namespace as namespace
from tests.numpy.linalg import test_derivatives as linalg

ROOT = Path(__file__).parents[2]


class OnNumPy(GpuTrace):
    half_gemm = False

    def __init__(self):
        DeviceTrace.__init__(self, "metal")

    def put(self, value):
        return DeviceValue(self, np.array(value), value)

    def fetch(self, value):
        return self.memory_of(value).reshape(value.shape).copy()

    def _run(self, tape, args, *, generic):
        return list(map(self.put, tape(*(self.fetch(x) if type(x) is DeviceValue else x for x in args))))


@pytest.fixture(autouse=True)
def metal(monkeypatch):
    monkeypatch.setitem(OPENED, "metal", OnNumPy())


def placements(args):
    """All the arrays on the device, and then each alone, with the others left to NumPy."""
    yield fd.device_put(args, "metal")
    for i in range(len(args) if len(args) > 1 else 0):
        yield [*args[:i], fd.device_put(args[i], "metal"), *args[i + 1 :]]


def with_gradient(function):
    def both(*args):
        smooth, xs = functions.of_floats(lambda *xs: fd.tree.leaves(function(*xs)), args)
        ys, pullback = fd.vjp(lambda *xs: [y for y in smooth(*xs) if y.dtype.kind in "fc"], *xs)
        return function(*args), pullback(ys), fd.jvp(smooth, xs, xs)[1]

    return both


def check_runs(function, args):
    want = on_cpu(function, *args)
    for given in placements(args):
        assert_close(function(*given), want)
    fd.jit(function).lower(*args, device="metal")


@functions.each_case
def test_nn_functions(name, function, operands):
    args = functions.draw(operands, dtype=np.float32)
    check_runs(function, args)
    assert_close(with_gradient(function)(*fd.device_put(args, "metal")), with_gradient(function)(*args))


@layers.each_layer
def test_layers_follow_their_parameters(layer, x):
    def loss(params):
        return xp.sum(fd.tree.leaves(layers.trained(layer, params, x))[0] ** 2)

    params = layer.init(layers.KEY)
    assert_close(fd.value_and_grad(loss)(fd.device_put(params, "metal")), fd.value_and_grad(loss)(params))
    fd.jit(fd.grad(loss)).lower(params, device="metal")


@linalg.each_case
def test_linalg(name, shape):
    function = linalg.CASES[name][0]
    check_runs(with_gradient(function), [normal(*shape)])


SCHEDULES = [
    optim.exponential_decay(0.1, 2, 0.5),
    optim.warmup_cosine_decay_schedule(0.1, 0.2, 1, 5),
    optim.piecewise_constant_schedule(0.1, {1: 0.5}),
    lambda count: 0.1 / (1 + count / 10),
]


@pytest.mark.parametrize("name", ["sgd", "adam", "adamw", "adagrad", "rmsprop", "lamb", "radam"])
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_optimisers(name, schedule):
    optimizer = optim.chain(optim.clip_by_global_norm(0.5), getattr(optim, name)(schedule))

    def two_steps(params):
        state = optimizer.init(params)
        for _ in range(2):
            updates, state = optimizer.update(params, fd.device_put(state, params.device), params)
            params = optim.apply_updates(params, updates)
        return params

    check_runs(two_steps, [normal(5)])


SAMPLERS = """
random.uniform(key, (5,), "f4", x[0] - 9, 9), random.uniform(key, (5,)), random.normal(key, (5,), "f4")
random.normal(key, (5,)), random.truncated_normal(key, -1, 1 + abs(x), dtype="f4")
random.bernoulli(key, 0.3, 5), random.split(key, 3)
random.bernoulli(key, 1 / (1 + x * x)), random.categorical(key, x, shape=(3,)), random.randint(key, 5, 0, 9)
random.choice(key, x, 3, p=x * x), random.choice(key, 5, 3, False, x * x), random.permutation(key, x)
random.gamma(key, x * x, dtype="f4"), random.dirichlet(key, x * x, dtype="f4"), random.poisson(key, 9 * x * x)
random.binomial(key, 90, 1 / (1 + x * x), dtype="f4"), random.gumbel(key, 5, "f4"), random.rademacher(key, 5)
"""
OTHERS = """
np.mean(x, dtype=float), np.mean(x, 0, where=normal(5) > 0), np.var(x > 0), np.std(x > 0, 1)
np.mean(x > 0), np.mean(x > 0, 0), np.var(x, 0), np.where(x > 0, 1.0, 0.0), np.sin(x > 0), (x > 0) / 2
x * np.float64(2), x + np.ones(5), x.astype(float), x.sum(dtype=float), np.cumsum(x, dtype=float), x * 2.0
np.zeros_like(x, float), np.full_like(x, 1, float), np.linalg.norm(x), np.linalg.norm(x > 0, axis=0)
np.fft.fft(x), np.fft.fft(x > 0), np.fft.irfft(x), xp.fft.stft(x[0], 4), np.round(x, 2), np.argmax(x, 0) * 0.5
xp.special.logsumexp(x, 1, x * x), xp.special.softmax(x), xp.special.erf(x), xp.special.erf(x > 0)
xp.special.gammaln(x), xp.special.digamma(x), xp.special.polygamma(1, x), xp.special.betaln(x * x, x * x)
xp.special.gammainc(2, x * x), xp.special.xlogy(x, x * x), xp.fft.istft(xp.fft.stft(x[0], 4), 4)
xp.special.log_ndtr(x)
"""


class _Watched(ast.NodeTransformer):
    def visit(self, node):
        node = self.generic_visit(node)
        if not isinstance(node, (ast.Call, ast.BinOp)):
            return node
        return ast.Call(ast.Name("seen", ast.Load()), [node], [])


def expressions(lines, draw):
    for line in lines:
        body = ast.parse(line.strip(), mode="eval").body
        for node in body.elts if isinstance(body, ast.Tuple) else [body]:
            yield pytest.param(ast.unparse(node), draw(line), id=ast.unparse(node)[:60])


def operands_of(line):
    case = extras.Case(line)
    return dict(zip(case.names, map(single, case.draw()), strict=True))


@pytest.mark.parametrize(
    ("text", "operands"),
    [
        *expressions(namespace.CALLS + namespace.DATA_DEPENDENT, lambda _: {"x": single(namespace.X)}),
        *expressions([case.text for case in extras.cases(*extras.TRANSFORMED.values())], operands_of),
        *expressions(SAMPLERS.strip().splitlines(), lambda _: {"key": random.key(0), "x": normal(5)}),
        *expressions(OTHERS.strip().splitlines(), lambda _: {"x": normal(3, 5)}),
    ],
)
def test_an_expression_is_refused_just_if_it_shows_an_array_of_float64(text, operands):
    code = compile(ast.fix_missing_locations(_Watched().visit(ast.parse(text, mode="eval"))), text, "eval")
    shown = []

    def run(operands):
        names = {
            "np": np,
            "xp": xp,
            "random": random,
            "normal": normal,
            "seen": lambda x: shown.append(x) or x,
        }
        return eval(code, names | namespace.CONSTANTS | operands)

    want = run(fd.device_put(operands, "cpu"))
    arrays = [x for x in fd.tree.leaves(shown) if isinstance(x, fd.Array)]
    if re.search("dtype=(float|complex)", text) or any(
        x.shape and x.dtype in (np.float64, np.complex128) for x in arrays
    ):
        with pytest.raises(DTypeError, match="Metal has no"):
            run(fd.device_put(operands, "metal"))
    else:
        got = run(fd.device_put(operands, "metal"))
        assert_close(got, want)
        for y in fd.tree.leaves(got):
            assert not isinstance(y, fd.Array) or y.device == "metal" or len(np.unique(np.asarray(y))) <= 1
            assert not isinstance(y, fd.Array) or not is_left_behind(y._value)
        names = [name for name, x in operands.items() if x.dtype.kind == "f"]
        both = with_gradient(lambda *xs: run(operands | dict(zip(names, xs, strict=True))))
        args = [operands[name] for name in names]
        assert_close(both(*fd.device_put(args, "metal")), on_cpu(both, *args))
        if not any(text in line for line in namespace.DATA_DEPENDENT):
            fd.jit(run).lower(operands, device="metal")


def test_a_gpu_is_in_use_only_while_something_is_on_it():
    code = """
import gc, numpy as np, fandhe as fd
from fandhe.core.devices import OPENED, gpu_in_use
from tests.gpu.test_placement_of_functions import OnNumPy
fd.jit(lambda x: print(gpu_in_use()) or x).lower(np.ones(2, "f4"), device="cuda")
print(gpu_in_use())
OPENED["metal"] = OnNumPy()
x = fd.grad(lambda x: (x * x).sum())(fd.device_put(np.ones(2, "f4"), "metal"))
print(gpu_in_use())
del x
gc.collect()
print(gpu_in_use())
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=ROOT)
    assert done.stdout.split() == ["True", "False", "True", "False"], done.stderr


def test_which_functions_are_one_operation():
    def is_composite(function):
        wrapper = composite(len).__code__
        return (
            getattr(inspect.unwrap(function, stop=lambda f: f.__code__ is wrapper), "__code__", 0) is wrapper
        )

    assert all(map(is_composite, [xp.mean, xp.einsum, xp.linalg.inv, xp.fft.stft, nn.linear, random.uniform]))
    # These would be slower, or would exempt the user's own code from the rules.
    assert not any(map(is_composite, [xp.sum, xp.linalg.matmul, nn.relu, random.split, nn.fit, nn.evaluate]))


def test_the_first_array_on_a_gpu_may_come_from_a_composite_function():
    gc.collect()
    assert_close(xp.linspace(0, 1, 5, dtype=xp.float32, device="metal"), np.linspace(0, 1, 5, dtype="f4"))
    with pytest.raises(DTypeError, match="linspace: Metal has no float64"):
        xp.linspace(0, 1, 5, device="metal")
