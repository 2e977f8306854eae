import numpy as np
import scipy.special

import fandhe.numpy as xp
from fandhe import Array
from fandhe.numpy.ufuncs import apply
from fandhe.primitives import arithmetic, elementwise, threefry, transcendental
from fandhe.primitives.casts import convert_value_p
from tests.primitives.table import Row, booleans, complex_, integers, positive, real


def standard(name, *operands, label=""):
    return Row(name, getattr(xp, name), getattr(np, name), operands, label)


def internal(primitive, reference, *operands):
    return Row(primitive.name, lambda *xs: apply(primitive, *xs), reference, operands)


def threefry_reference(key, counter):
    """The cipher on Python integers, as its paper gives it."""

    def block(key, counter):
        keys = [key >> 32, key % 2**32, 0x1BD11BDA ^ key >> 32 ^ key % 2**32]
        a, b = (counter >> 32) + keys[0], counter % 2**32 + keys[1]
        for group in range(1, 6):
            for shift in (13, 15, 26, 6) if group % 2 else (17, 29, 16, 24):
                b %= 2**32
                a = (a + b) % 2**32
                b = (b << shift | b >> 32 - shift) ^ a
            a, b = a + keys[group % 3], b % 2**32 + keys[(group + 1) % 3] + group
        return a % 2**32 << 32 | b % 2**32

    return np.array([block(int(key), int(each)) for each in counter], np.uint64)


ANYWHERE = "negative square exp expm1 sin cos atan sinh cosh tanh asinh abs sign round"
POSITIVE = "sqrt log log1p log2 log10"
WITHIN_ONE = "tan asin acos atanh"
BINARY = "add subtract multiply maximum minimum equal not_equal less less_equal"
HOLOMORPHIC = f"negative square exp expm1 sin cos atan sinh cosh tanh asinh acosh {POSITIVE} {WITHIN_ONE}"
WORDS = {"low": 0, "high": 2**64, "dtype": np.uint64}

ROWS = [
    *(standard(name, real(5)) for name in f"{ANYWHERE} floor ceil trunc signbit".split()),
    *(standard(name, positive(5)) for name in POSITIVE.split()),
    *(standard(name, real(5, low=-0.9, high=0.9)) for name in WITHIN_ONE.split()),
    standard("acosh", real(5, low=1.2, high=3)),
    *(standard(name, complex_(2), label="complex") for name in f"{HOLOMORPHIC} abs conj imag".split()),
    *(
        standard(name, real(2, 1), real(3))
        for name in f"{BINARY} copysign nextafter hypot atan2 logaddexp".split()
    ),
    *(standard(name, positive(2, 1), positive(3)) for name in ["divide", "pow", "floor_divide", "remainder"]),
    *(standard(name, complex_(2), complex_(2), label="complex") for name in ["multiply", "divide", "pow"]),
    *(standard(name, integers(4, 1), integers(5), label="int") for name in BINARY.split()),
    *(standard(name, integers(9), label="int") for name in ["negative", "square", "abs", "sign"]),
    *(
        standard(name, integers(9), integers(9, high=0), label="int")
        for name in ["floor_divide", "remainder"]
    ),
    *(standard(f"bitwise_{name}", integers(9), integers(9)) for name in ["and", "or", "xor"]),
    *(
        standard(f"bitwise_{side}_shift", integers(9), integers(9, low=0, high=80))
        for side in ["left", "right"]
    ),
    standard("bitwise_invert", integers(9)),
    standard("bitwise_invert", booleans(9), label="bool"),
    standard("add", booleans(9), booleans(9), label="bool"),
    standard("pow", integers(9), integers(9, low=0), label="int"),
    standard("where", booleans(2, 3), real(3), real(2, 1)),
    standard("clip", real(6), real(6, high=0), real(low=0)),
    internal(elementwise.chain, np.multiply, real(2, 1), real(3)),
    internal(arithmetic.relu, lambda x: np.where(x > 0, x, 0), real(6)),
    internal(arithmetic.stop_gradient, lambda x: x, integers(3)),
    internal(transcendental.sigmoid, scipy.special.expit, real(5)),
    internal(transcendental.sech2, lambda x: 1 - np.tanh(x) ** 2, real(5)),
    internal(threefry.threefry, threefry_reference, integers(**WORDS), integers(5, **WORDS)),
    internal(transcendental.integer_power, np.power, integers(5), integers(5, low=0, high=40)),
    internal(arithmetic.complex_p, lambda x, y: x + 1j * y, real(2, 1), real(3)),
    Row("imaginary", lambda x: Array(arithmetic.imaginary(x._value)), lambda x: 1j * x, (real(3),)),
    Row("convert", lambda x: x.astype(complex), lambda x: x + 0j, (real(3),), "to-complex"),
    Row(
        "convert_value",
        lambda x: Array(convert_value_p(x._value, dtype=np.dtype(complex))),
        lambda x: x + 0j,
        (real(3),),
    ),
    Row("convert", xp.real, np.real, (complex_(3),), "to-real"),
    Row("convert", lambda x: x.astype(np.int8), lambda x: x.astype(np.int8), (real(5),), "to-int"),
    Row("convert", lambda x: x.astype(bool), lambda x: x != 0, (integers(9, low=-1, high=2),), "to-bool"),
]
