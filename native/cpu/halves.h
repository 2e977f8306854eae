/* Reading float16 and bfloat16 as float32. `brain` says which of the two it is. */
#pragma once
#include "simd.h"

#if FD_BITS == 32

typedef struct {
    const uint16_t *data;
    int64_t row, col;
} halves;

INLINE vec widen(const uint16_t *p, const bool brain) {
#if defined(FD_AVX512)
    const __m256i x = _mm256_loadu_si256((const void *)p);
    return brain ? (vec)_mm512_slli_epi32(_mm512_cvtepu16_epi32(x), 16) : (vec)_mm512_cvtph_ps(x);
#elif defined(FD_AVX2)
    const __m128i x = _mm_loadu_si128((const void *)p);
    return brain ? (vec)_mm256_slli_epi32(_mm256_cvtepu16_epi32(x), 16) : (vec)_mm256_cvtph_ps(x);
#elif defined(FD_NEON)
    return brain ? (vec)vshll_n_u16(vld1_u16(p), 16) : (vec)vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(p)));
#else
    typedef uint32_t bits __attribute__((vector_size(VECTOR_BYTES)));
    const bits x = {p[0], p[1], p[2], p[3]}, size = x & 0x7fff, moved = size << 13;
    if (brain) return (vec)(x << 16);
    const mask subnormal = (mask)((vec)(moved + (113 << 23)) - 0x1p-14f);
    const mask normal = (mask)(moved + (112 << 23)) | ((size >= 0x7c00) & 0x7f800000);
    return (vec)(choose(size < 0x400, subnormal, normal) | (mask)((x ^ size) << 16));
#endif
}

/* `count` elements that are `step` apart, then zeros. */
INLINE vec widen_first(const uint16_t *p, int64_t step, int64_t count, const bool brain) {
    if (step == 1 && count >= LANES) return widen(p, brain);
    uint16_t some[LANES] = {0};
    for (int64_t i = 0; i < min(LANES, count); i++) some[i] = p[i * step];
    return widen(some, brain);
}

INLINE void prefetch_halves(const uint16_t *p, int64_t offset) {
    __builtin_prefetch((const void *)((uintptr_t)p + (uintptr_t)offset * sizeof *p));
}

#endif
