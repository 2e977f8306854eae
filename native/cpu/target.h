/* Opens a file that is compiled once for each instruction set. Functions up to FD_END_TARGET use it.
 *
 * The build defines one of FD_AVX512, FD_AVX2, FD_NEON and FD_PLAIN. An instruction set of another
 * architecture compiles to nothing, and targets are set here and not by flags, so that one command can
 * build a universal binary.
 */
#include <math.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "kernels.h"
#include "runtime/pool.h"
#include "runtime/scratch.h"

#if defined(FD_PLAIN) || (defined(FD_NEON) && defined(__aarch64__)) || \
    ((defined(FD_AVX512) || defined(FD_AVX2)) && defined(__x86_64__))
#define FD_TARGET_EXISTS 1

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
#pragma clang attribute push(__attribute__((target("avx2,fma,f16c"))), apply_to = function)
#elif defined(FD_AVX2)
#pragma GCC target("avx2,fma,f16c")
#endif

#if (defined(FD_AVX512) || defined(FD_AVX2)) && defined(__clang__)
#define FD_END_TARGET _Pragma("clang attribute pop")
#else
#define FD_END_TARGET
#endif

#endif
