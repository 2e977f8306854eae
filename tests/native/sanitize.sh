#!/usr/bin/env bash
# native/cpu, native/python and generated code under ASan and UBSan, with gcc and with clang, and the NEON kernels under
# qemu-user. For Debian or Ubuntu on x86-64; it installs the tools that are missing.
# Arguments choose among the jobs with_gcc, with_clang and neon; `tools` only installs.
# Takes PYTHON, and for a longer search PROGRAMS (for each compiler) and QUICKER=1.
set -euo pipefail
cd "$(dirname "$0")/../.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
programs=${PROGRAMS:-16}
quicker=-DFD_QUICKER=${QUICKER:-10}
sanitizers="-fsanitize=address,undefined -fno-sanitize-recover=all"

clang_runtime() { clang -print-file-name=libclang_rt.asan-x86_64.so; }

install_tools() {
    local missing=() apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
    { command -v clang && [ -f "$(clang_runtime)" ]; } >/dev/null || missing+=(clang libclang-rt-dev)
    command -v aarch64-linux-gnu-gcc >/dev/null || missing+=(gcc-aarch64-linux-gnu libc6-dev-arm64-cross)
    command -v qemu-aarch64 >/dev/null || missing+=(qemu-user)
    [ ${#missing[@]} -gt 0 ] || return 0
    [ "$(id -u)" = 0 ] || apt=(sudo "${apt[@]}")
    "${apt[@]}" update
    "${apt[@]}" install -y --no-install-recommends "${missing[@]}"
}

# Arguments: a name, the compiler, its ASan runtime, and the first seed.
sanitized() {
    # A copy of the sources, with both libraries built anew in it.
    local tree=$scratch/$1 python
    python=$(command -v "${PYTHON:-python3}" | xargs realpath --no-symlinks)
    mkdir "$tree"
    find fandhe native tests conftest.py pyproject.toml -name __pycache__ -prune -o -type f ! -name '*.so' \
        -exec cp --parents -t "$tree" {} +
    export LD_LIBRARY_PATH=${3%/*}
    # Optimising the unrolled kernels with checks in them takes clang minutes for each.
    CC=$2 CFLAGS="$sanitizers -O0 -fPIC -DFD_EXACT_SCRATCH $quicker" LIBRARY=$tree/fandhe/backends/cpu/libfandhe.so \
        tests/native/check.sh
    $2 $sanitizers -std=gnu11 -O1 -Wall -Wextra -Werror -shared -fPIC native/python/*.c \
        -isystem "$("$python" -c 'import sysconfig; print(sysconfig.get_path("include"))')" \
        -isystem "$("$python" -c 'import numpy; print(numpy.get_include())')" -o "$tree/fandhe/core/dispatch.so"
    cd "$tree"
    # Python never frees much of its memory. The compiler is kept clear of the preloaded runtime.
    export CC="env -u LD_PRELOAD $2 $sanitizers" ASAN_OPTIONS=detect_leaks=0 FANDHE_CACHE_DIR=$scratch/cache
    LD_PRELOAD=$3 "$python" -m tests.native.sanitized_programs "$4" "$programs"
    LD_PRELOAD=$3 "$python" -m tests.native.sanitized_kernels
    # With malloc in place of Python's allocator, ASan sees the use of an object that was freed.
    LD_PRELOAD=$3 PYTHONMALLOC=malloc "$python" -m pytest -q -p no:cacheprovider tests/core/test_dispatch.py
}

with_gcc() { sanitized gcc gcc "$(gcc -print-file-name=libasan.so)" 0; }
with_clang() { sanitized clang "clang -shared-libsan -Wno-unused-command-line-argument" "$(clang_runtime)" "$programs"; }
neon() { CC=aarch64-linux-gnu-gcc CFLAGS="-static $quicker" RUN=qemu-aarch64 tests/native/check.sh; }

declare -A running
start() {
    "$1" >"$scratch/$1.log" 2>&1 &
    running[$1]=$!
}
finish() {
    if wait "${running[$1]}"; then echo "$1: passed"; else cat "$scratch/$1.log" && echo "$1: FAILED" && failed=1; fi
}

failed=0
start install_tools
finish install_tools
[ $failed = 0 ] && [ "$*" != tools ] || exit $failed
[ $# -gt 0 ] || set -- with_gcc with_clang neon
for job; do start "$job"; done
for job; do finish "$job"; done
exit $failed
