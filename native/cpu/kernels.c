/* The kernels, compiled once for each instruction set and element type.
 *
 * The build defines one of FD_AVX512, FD_AVX2, FD_NEON and FD_PLAIN, FD_BITS as 32 or 64, and
 * FD_KERNELS as the name to define. An instruction set of another architecture compiles to nothing,
 * and targets are set here and not by flags, so that one command can build a universal binary.
 */
#include <math.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "kernels.h"
#include "pool.h"
#include "scratch.h"

#if defined(FD_PLAIN) || (defined(FD_NEON) && defined(__aarch64__)) || \
    ((defined(FD_AVX512) || defined(FD_AVX2)) && defined(__x86_64__))

#if defined(FD_NEON)
#include <arm_neon.h>
#elif !defined(FD_PLAIN)
#include <immintrin.h>
#define FD_HAS_FMA 1
#endif

#if defined(FD_AVX512) && defined(__clang__)
#pragma clang attribute push(__attribute__((target("avx512f,avx512dq,avx512vl,fma"))), apply_to = function)
#elif defined(FD_AVX512)
#pragma GCC target("avx512f,avx512dq,avx512vl,fma,prefer-vector-width=512")
#elif defined(FD_AVX2) && defined(__clang__)
#pragma clang attribute push(__attribute__((target("avx2,fma"))), apply_to = function)
#elif defined(FD_AVX2)
#pragma GCC target("avx2,fma")
#endif

#include "attention.h"
#include "attention_gradient.h"
#include "conv.h"
#include "gemm.h"
#include "indexing.h"
#include "map.h"
#include "max_pool.h"

#if (defined(FD_AVX512) || defined(FD_AVX2)) && defined(__clang__)
#pragma clang attribute pop
#endif

const fd_kernels FD_KERNELS = {gemm, map, conv, max_pool, gather_or_scatter, attention, attention_gradient};

#endif
