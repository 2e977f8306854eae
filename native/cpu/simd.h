/* The element type, its vector, and the few operations that vector extensions cannot spell. */
#pragma once

#define INLINE static inline __attribute__((always_inline))
#ifdef __clang__
#define UNROLL _Pragma("clang loop unroll(full)")
#else
#define UNROLL _Pragma("GCC unroll 16")
#endif
#define EACH_LANE(i, count) _Pragma("omp simd") for (int64_t i = 0; i < (count); i++)

#if FD_BITS == 32
typedef float real;
typedef int32_t lane_bits;
#define BY_TYPE(f32, f64) f32
#else
typedef double real;
typedef int64_t lane_bits;
#define BY_TYPE(f32, f64) f64
#endif

#if defined(FD_AVX512)
#define VECTOR_BYTES 64
#define REGISTERS 32
#elif defined(FD_AVX2)
#define VECTOR_BYTES 32
#define REGISTERS 16
#elif defined(FD_NEON)
#define VECTOR_BYTES 16
#define REGISTERS 32
#else
#define VECTOR_BYTES 16
#define REGISTERS 16
#endif

#define LANES (VECTOR_BYTES * 8 / FD_BITS)

typedef real vec __attribute__((vector_size(VECTOR_BYTES)));
typedef real unaligned_vec __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(real)), may_alias));
typedef lane_bits mask __attribute__((vector_size(VECTOR_BYTES)));

/* Lane indices that interleave two vectors, starting at lane i of each. */
#define ZIP2(i) i, LANES + i
#define ZIP4(i) ZIP2(i), ZIP2(i + 1)
#define ZIP8(i) ZIP4(i), ZIP4(i + 2)
#define ZIP16(i) ZIP8(i), ZIP8(i + 4)
/* Lane indices from i, s apart. */
#define RAMP2(i, s) i, i + s
#define RAMP4(i, s) RAMP2(i, s), RAMP2(i + 2 * s, s)
#define RAMP8(i, s) RAMP4(i, s), RAMP4(i + 4 * s, s)
#define RAMP16(i, s) RAMP8(i, s), RAMP8(i + 8 * s, s)
#if LANES == 16
#define ZIP ZIP16
#define RAMP RAMP16
#elif LANES == 8
#define ZIP ZIP8
#define RAMP RAMP8
#elif LANES == 4
#define ZIP ZIP4
#define RAMP RAMP4
#else
#define ZIP ZIP2
#define RAMP RAMP2
#endif

#ifdef __clang__
#define SHUFFLE(x, y, ...) __builtin_shufflevector(x, y, __VA_ARGS__)
#else
#define SHUFFLE(x, y, ...) __builtin_shuffle(x, y, (mask){__VA_ARGS__})
#endif

INLINE int64_t min(int64_t x, int64_t y) { return x < y ? x : y; }
INLINE int64_t max(int64_t x, int64_t y) { return x > y ? x : y; }
INLINE int64_t ceil_div(int64_t x, int64_t y) { return (x + y - 1) / y; }
INLINE int64_t round_up(int64_t x, int64_t y) { return ceil_div(x, y) * y; }
INLINE int64_t clamp(int64_t x, int64_t low, int64_t high) { return max(low, min(x, high)); }

/* The size of the fewest equal parts of `count` that are no larger than `most`. */
INLINE int64_t even_part(int64_t count, int64_t most) { return ceil_div(count, ceil_div(count, most)); }

/* The address may lie outside the array, so it is not formed as a pointer. */
INLINE void prefetch(const real *p, int64_t offset) {
    __builtin_prefetch((const void *)((uintptr_t)p + (uintptr_t)offset * sizeof(real)));
}

INLINE vec splat(real x) { return x - (vec){0}; }
INLINE vec load(const real *p) { return *(const unaligned_vec *)p; }
INLINE void store(real *p, vec x) { *(unaligned_vec *)p = x; }
INLINE vec zip_low(vec x, vec y) { return SHUFFLE(x, y, ZIP(0)); }
INLINE vec zip_high(vec x, vec y) { return SHUFFLE(x, y, ZIP(LANES / 2)); }
INLINE vec even_lanes(vec x, vec y) { return SHUFFLE(x, y, RAMP(0, 2)); }
INLINE mask lane_numbers(void) { return (mask){RAMP(0, 1)}; }
INLINE vec zero_where(mask condition, vec x) { return (vec)((mask)x & ~condition); }
INLINE mask choose(mask condition, mask x, mask y) { return (x & condition) | (y & ~condition); }
INLINE vec replace_nan(vec x, vec y) { return (vec)choose(x == x, (mask)x, (mask)y); }

/* Left to itself, clang unrolls a loop over one vector, and then does not vectorise it. Two steps it always unrolls. */
#if defined(__clang__) && LANES > 2
#define IN_ONE_VECTOR(i) _Pragma("clang loop vectorize(assume_safety) vectorize_width(LANES) unroll(disable)") \
    for (int i = 0; i < LANES; i++)
#else
#define IN_ONE_VECTOR(i) EACH_LANE(i, LANES)
#endif

/* Each round of interleaving rotates the bits of (row, lane) by one, so log2(LANES) rounds swap them. */
INLINE void transpose_square(vec x[LANES]) {
    UNROLL for (int round = 0; round < __builtin_ctz(LANES); round++) {
        vec y[LANES];
        UNROLL for (int i = 0; i < LANES / 2; i++) {
            y[2 * i] = zip_low(x[i], x[i + LANES / 2]);
            y[2 * i + 1] = zip_high(x[i], x[i + LANES / 2]);
        }
        UNROLL for (int i = 0; i < LANES; i++) x[i] = y[i];
    }
}

/* Explicit, because a compiler left to contract might round two shapes of tile differently. */
INLINE vec multiply_add(vec x, vec y, vec z) {
#if defined(FD_AVX512)
    return BY_TYPE(_mm512_fmadd_ps, _mm512_fmadd_pd)(x, y, z);
#elif defined(FD_AVX2)
    return BY_TYPE(_mm256_fmadd_ps, _mm256_fmadd_pd)(x, y, z);
#elif defined(FD_NEON)
    return BY_TYPE(vfmaq_f32, vfmaq_f64)(z, x, y);
#else
    return x * y + z;
#endif
}

INLINE real zero_wins_product(real x, real y) { return (y == 0 ? 0 : x) * (x == 0 ? 0 : y); }

/* `multiply_add`, with zero times anything as zero. */
INLINE vec multiply_add_zero_wins(vec x, vec y, vec z) {
    return multiply_add(zero_where(y == 0, x), zero_where(x == 0, y), z);
}

#if defined(FD_AVX2)
INLINE __m256i first_lanes(int count) { return (__m256i)(lane_numbers() < (lane_bits)count); }
#endif

/* The first `count` lanes, then zeros. Memory past them is not touched. */
INLINE vec load_first(const real *p, int count) {
#if defined(FD_AVX512)
    return BY_TYPE(_mm512_maskz_loadu_ps, _mm512_maskz_loadu_pd)((1u << count) - 1, p);
#elif defined(FD_AVX2)
    return BY_TYPE(_mm256_maskload_ps, _mm256_maskload_pd)(p, first_lanes(count));
#else
    if (count == LANES) return load(p);
    vec x = {0};
    UNROLL for (int i = 0; i < LANES - 1; i++) if (i < count) x[i] = p[i];
    return x;
#endif
}

INLINE void store_first(real *p, vec x, int count) {
#if defined(FD_AVX512)
    BY_TYPE(_mm512_mask_storeu_ps, _mm512_mask_storeu_pd)(p, (1u << count) - 1, x);
#else
    /* AVX2 has a masked store, but it is microcoded on AMD. */
    if (count == LANES) store(p, x);
    else UNROLL for (int i = 0; i < LANES - 1; i++) if (i < count) p[i] = x[i];
#endif
}

INLINE real sum_lanes(vec x) {
#if defined(FD_AVX512)
    return BY_TYPE(_mm512_reduce_add_ps, _mm512_reduce_add_pd)(x);
#else
    UNROLL for (int width = LANES / 2; width; width /= 2)
        UNROLL for (int i = 0; i < width; i++) x[i] += x[i + width];
    return x[0];
#endif
}

INLINE bool has_nan(vec x) {
#if defined(FD_AVX512)
    return BY_TYPE(_mm512_cmp_ps_mask, _mm512_cmp_pd_mask)(x, x, _CMP_UNORD_Q);
#elif defined(FD_AVX2)
    return BY_TYPE(_mm256_movemask_ps, _mm256_movemask_pd)((vec)(x != x));
#else
    return sum_lanes(zero_where(x == x, splat(1))) != 0;
#endif
}
