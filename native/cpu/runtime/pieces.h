/* Vectors read from the lines of an array at a stride, where some lanes fall outside the line. */
#pragma once
#include "../simd.h"

/* Lane i, if it is in [low, high), is element `from + i*step` of a plane. */
typedef struct {
    int64_t from;
    lane_bits low, high;
} piece;

/* A whole array. Reading past a line is harmless, and quicker, as long as it stays in here. */
typedef struct {
    const real *data;
    int64_t size;
} source;

typedef struct {
    int64_t low, high;
} interval;

/* The i below `count` for which `first + i*step` is in [0, length). */
INLINE interval inside(int64_t first, int64_t step, int64_t count, int64_t length) {
    const int64_t low = first >= 0 ? 0 : min(count, ceil_div(-first, step));
    if (first + (count - 1) * step < length) return (interval){low, count};
    return (interval){low, first >= length ? low : ceil_div(length - first, step)};
}

/* The vector at position `at` of a line that starts at `from` and exists in `valid`. */
INLINE piece piece_of(int64_t from, int64_t step, interval valid, int64_t at) {
    const lane_bits low = clamp(valid.low - at, 0, LANES), high = clamp(valid.high - at, 0, LANES);
    return low < high ? (piece){from + at * step, low, high} : (piece){0};
}

INLINE mask lanes_of(const piece *p) { return (lane_numbers() >= p->low) & (lane_numbers() < p->high); }

static __attribute__((noinline)) void copy_lanes(real *to, const real *data, int64_t at, int64_t step,
                                                 const piece *p) {
    store(to, (vec){0});
    for (int64_t i = p->low; i < p->high; i++) to[i] = data[at + i * step];
}

INLINE bool loads_whole(source x, int64_t at, int64_t step) {
    return step <= 2 && at >= 0 && at + step * LANES <= x.size;
}

INLINE vec load_whole(const real *p, int64_t step) {
    return step == 1 ? load(p) : even_lanes(load(p), load(p + LANES));
}

/* Work moves on to the same part of the next plane, a jump that hardware prefetchers do not foresee. */
INLINE void prefetch_piece(const real *data, int64_t at, int64_t step) {
    prefetch(data, at);
    if (step > 1) prefetch(data, at + LANES);
}
