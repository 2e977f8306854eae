#!/bin/sh
# Builds native/cpu with check.c and runs it. Takes CC, CFLAGS, and RUN for an emulator.
# With LIBRARY set, it also links the shared library there, from the same objects.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
native=$here/../../native/cpu
build=$(mktemp -d)
trap 'rm -rf "$build"' EXIT

compile() {
    ${CC:-cc} -std=gnu11 -O2 -Wall -Wextra -Werror -pthread -I"$native" \
        -fopenmp-simd -fno-math-errno -fno-trapping-math -ffp-contract=off ${CFLAGS:-} "$@"
}

for variant in avx512 avx2 neon plain; do
    for bits in 32 64; do
        name=fd_${variant}_f$bits
        compile -c "$native/kernels.c" -o "$build/$name.o" \
            -DFD_"$(echo $variant | tr a-z A-Z)" -DFD_BITS=$bits -DFD_KERNELS=$name
    done
    for kind in real=0 complex=1; do
        name=fd_${variant}_${kind%=*}
        compile -c "$native/linalg/linalg.c" -o "$build/$name.o" \
            -DFD_"$(echo $variant | tr a-z A-Z)" -DFD_COMPLEX=${kind#*=} -DFD_LINALG=$name
    done
done
for size in 2 4 64; do
    compile -c "$native/special/partials.c" -o "$build/partials_$size.o" -DFD_JET_SIZE=$size -DFD_PARTIALS=fd_partials_$size
done
for name in dispatch runtime/pool runtime/scratch special/special linalg/structured sparsity/index_sets sparsity/colouring; do
    compile -c "$native/$name.c" -o "$build/${name#*/}.o"
done
[ -z "${LIBRARY:-}" ] || compile -shared "$build"/*.o -lm -o "$LIBRARY"
compile "$here/check.c" "$build"/*.o -lm -o "$build/check"
${RUN:-} "$build/check" "$@"
