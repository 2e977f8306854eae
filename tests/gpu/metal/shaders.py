"""Stands in for Metal's compiler: builds a source, unchanged, for the emulator."""

import functools
import re
from pathlib import Path
from typing import NamedTuple

from tests.gpu import emulator

HERE = Path(__file__).parent
FLAGS = (f"-I{HERE}", "-Wno-attributes", "-Wno-unknown-pragmas")
_THREADGROUP_BYTES = 32768
_KERNEL = re.compile(
    r"\[\[max_total_threads_per_threadgroup\((\d+)\)\]\] kernel void (\w+)\(\s*"
    r"constant (\w+) &\w+ \[\[buffer\(0\)\]\],\s*"
    r"uint32_t \w+ \[\[threadgroup_position_in_grid\]\],\s*"
    r"uint32_t \w+ \[\[thread_position_in_threadgroup\]\]\) \{\n(.*?)\n\}",
    re.DOTALL,
)
_ARRAY = r"threadgroup (\w+) \w+(\[\d+\]);"
# What C++ takes and Metal does not, beside the words that metal_stdlib poisons.
_NOT_METAL = {
    "long long": r"\blong long\b|\b\d+u?ll\b",
    "a double literal": r"(?<![\w.])(\d+\.\d*(e[-+]?\d+)?|\d+e[-+]?\d+)(?![\w.])",
    "a pointer or reference with no address space": r"[(,;{]\s*(const )?(float|int|bool|\w+_t) [*&]\w",
    "a lambda": r"(?<!operator)\[[&=]?\] ?\(",
    "a builtin": r"__builtin",
}


class Function(NamedTuple):
    most_threads: int
    # For each 8-byte field of its arguments, the alignment that it needs if it is a pointer, or else 0.
    fields: list[int]


def _size(kind):
    return 4 if kind in ("float", "fd_complex64") else min(8, int(re.search(r"\d+", kind)[0]) // 8)


@functools.cache
def runtime():
    return emulator.build((HERE / "runtime.cpp").read_text(), "-O3")


def build(source):
    """The library's path, and its functions, where `name` is run by `run_<name>`. Raises AssertionError."""
    code = re.sub(r"/\*.*?\*/", "", source, flags=re.DOTALL)
    for what, pattern in _NOT_METAL.items():
        found = re.search(pattern, code)
        assert not found, f"Metal does not take {what}: {found[0]}"
    functions, entries = {}, []
    for threads, name, struct, body in _KERNEL.findall(code):
        fields = re.findall(
            r"(\w+) (\*?)\w+;", re.search(rf"struct {struct} \{{(.*?)\}}", code, re.DOTALL)[1]
        )
        functions[name] = Function(int(threads), [_size(kind) if star else 0 for kind, star in fields])
        shared = " + ".join(["0", *(f"sizeof({a})" for a in map("".join, re.findall(_ARRAY, body)))])
        entries.append(
            f'static_assert({shared} <= {_THREADGROUP_BYTES}, "too much threadgroup memory");\n'
            f'extern "C" void run_{name}(void *p) '
            f"{{ {name}(*({struct} *)p, emulator_block, emulator_thread); }}"
        )
    source = emulator.spoiling(source, "threadgroup")
    library = emulator.build_kernels("\n".join([source, *entries]), *FLAGS, "-Wl,-Bsymbolic", runtime())
    return library, functions
