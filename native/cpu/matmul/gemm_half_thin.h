/* Products of a few float32 rows x by half-precision weights w, which are widened in registers.
 *
 * Much of the time goes to reading the weights, so each is read from memory once, for all the rows. A core reads
 * several distant streams faster than one. So the lines of w (its rows or its columns, whichever are contiguous)
 * that a tile takes together are a `gap` apart, and the next tile takes the line after each.
 *
 * An element's terms are added in the same order in every shape of tile.
 */
#pragma once
#include "../halves.h"
#include "gemm_inner.h"

#if FD_BITS == 32

enum {
    THIN_SIDE = 4,    /* the most rows in a tile, and the most columns or vectors */
    THIN_STREAMS = 8, /* rows of w that are summed in registers, or twice as many if there are several passes */
    CACHE_LINE_HALVES = 32,
    HALVES_AHEAD = 128,
};

typedef struct {
    real *sums;
    int64_t sums_row;
    matrix x;
    halves w;
    int64_t cols, depth, gap;
    int64_t ahead, pace; /* where in each line prefetching starts, and how far it goes in each step */
} thin_tile;

/* With several passes over a line, each prefetches its share of the next one, so that memory is never idle. */
INLINE int64_t prefetch_start(int64_t length, int64_t stride, int64_t pass, int64_t passes) {
    const bool runs_on = stride == length || length > 8 * HALVES_AHEAD;
    return passes == 1 && runs_on ? HALVES_AHEAD : stride + pass * length / passes;
}

/* The columns across a tile of inner products, or the vectors across one of weighted sums. */
INLINE int thin_width(int64_t rows) { return REGISTERS == 16 && rows > 2 ? 3 : THIN_SIDE; }

#define EACH_COLUMN UNROLL for (int c = 0; c < THIN_SIDE; c++) if (c < thin_width(m))

INLINE void add_half_dots(vec *parts, const thin_tile *t, const uint16_t *const *column, int64_t at,
                          const bool tail, const int m, const bool brain) {
    vec y[THIN_SIDE];
    EACH_COLUMN y[c] = widen_first(column[c] + at, 1, tail ? t->depth - at : LANES, brain);
    UNROLL for (int i = 0; i < m; i++) {
        const vec x = load_terms(t->x.data + i * t->x.row + at, tail, (int)(t->depth - at));
        EACH_COLUMN parts[i * thin_width(m) + c] = multiply_add(x, y[c], parts[i * thin_width(m) + c]);
    }
}

/* Inner products, for rows of x and columns of w that are contiguous. */
INLINE void half_dots(const thin_tile *given, const int m, const bool brain) {
    enum { PARTS = THIN_SIDE * THIN_SIDE };
    const thin_tile t = *given;
    const uint16_t *column[THIN_SIDE];
    EACH_COLUMN column[c] = t.w.data + min(c * t.gap, t.cols - 1) * t.w.col;
    vec parts[PARTS];
    UNROLL for (int ic = 0; ic < PARTS; ic++) parts[ic] = (vec){0};
    int64_t at = 0;
    for (int64_t ahead = t.ahead; at + CACHE_LINE_HALVES <= t.depth; ahead += t.pace) {
        EACH_COLUMN prefetch_halves(column[c], ahead);
        _Pragma("GCC unroll 1") for (const int64_t end = at + CACHE_LINE_HALVES; at < end; at += LANES)
            add_half_dots(parts, &t, column, at, false, m, brain);
    }
    for (; at + LANES <= t.depth; at += LANES) add_half_dots(parts, &t, column, at, false, m, brain);
    if (at < t.depth) add_half_dots(parts, &t, column, at, true, m, brain);
    real totals[PARTS];
    sum_each(totals, parts, PARTS);
    UNROLL for (int i = 0; i < m; i++)
        EACH_COLUMN t.sums[i * t.sums_row + c * t.gap] = totals[i * thin_width(m) + c];
}

#define EACH_ACROSS UNROLL for (int c = 0; c < THIN_SIDE; c++) if (c < (tail ? 1 : thin_width(m)))

INLINE void add_half_rows(const thin_tile *t, int64_t j, const bool tail, const int m, const bool brain) {
    vec sums[THIN_SIDE][THIN_SIDE];
    UNROLL for (int i = 0; i < m; i++) EACH_ACROSS sums[i][c] = (vec){0};
    for (int64_t at = 0; at < t->depth; at++) {
        const uint16_t *const row = t->w.data + at * t->gap * t->w.row;
        EACH_ACROSS if (c * LANES % CACHE_LINE_HALVES == 0) prefetch_halves(row, t->ahead + c * LANES);
        vec y[THIN_SIDE];
        EACH_ACROSS y[c] = widen_first(row + j + c * LANES, 1, tail ? t->cols - j : LANES, brain);
        UNROLL for (int i = 0; i < m; i++) {
            const vec x = splat(t->x.data[at * t->x.col + i * t->x.row]);
            EACH_ACROSS sums[i][c] = multiply_add(x, y[c], sums[i][c]);
        }
    }
    UNROLL for (int i = 0; i < m; i++) EACH_ACROSS {
        real *const to = t->sums + i * t->sums_row + j + c * LANES;
        store(to, load(to) + sums[i][c]);
    }
}

/* Adds weighted sums of some rows of w, which are contiguous. */
INLINE void half_rows(const thin_tile *given, const int m, const bool brain) {
    thin_tile t = *given;
    const int width = thin_width(m) * LANES;
    int64_t j = 0;
    for (; j + width <= t.cols; j += width, t.ahead += t.pace) add_half_rows(&t, j, false, m, brain);
    for (; j < t.cols; j += LANES) add_half_rows(&t, j, true, m, brain);
}

#define THIN_SHAPES(X, name) \
    X(name, 1, 0) X(name, 2, 0) X(name, 3, 0) X(name, 4, 0) X(name, 1, 1) X(name, 2, 1) X(name, 3, 1) X(name, 4, 1)
#define DEFINE_THIN(name, m, brain) \
    static void half_##name##_##m##_##brain(const thin_tile *t) { half_##name(t, m, brain); }
#define LIST_THIN(name, m, brain) [brain][m - 1] = half_##name##_##m##_##brain,

typedef void (*thin_kernel)(const thin_tile *);
THIN_SHAPES(DEFINE_THIN, dots)
THIN_SHAPES(DEFINE_THIN, rows)
static const thin_kernel half_dot_kernels[2][THIN_SIDE] = {THIN_SHAPES(LIST_THIN, dots)};
static const thin_kernel half_sum_kernels[2][THIN_SIDE] = {THIN_SHAPES(LIST_THIN, rows)};

/* sums[m, cols] = x w, if x's rows and w's columns are contiguous. A row of `sums` has THIN_SIDE to spare. */
static void thin_by_dots(real *sums, int64_t sums_row, matrix x, halves w, int64_t m, int64_t cols, int64_t k,
                         bool brain) {
    const int64_t passes = ceil_div(m, THIN_SIDE), rows = ceil_div(m, passes);
    thin_tile t = {.sums_row = sums_row, .w = w, .depth = k, .pace = ceil_div(CACHE_LINE_HALVES, passes)};
    t.gap = ceil_div(cols, thin_width(rows));
    for (int64_t j = 0; j < t.gap; j++) {
        t.w.data = w.data + j * w.col, t.cols = cols - j;
        for (int64_t pass = 0; pass < passes; pass++) {
            const int64_t i = min(pass * rows, m - rows); /* the last may take some rows again */
            t.sums = sums + i * sums_row + j, t.x = from(x, i, 0);
            t.ahead = prefetch_start(k, w.col, pass, passes);
            half_dot_kernels[brain][rows - 1](&t);
        }
    }
}

/* The same if w's rows are contiguous. A row of `sums` is whole vectors. */
static void thin_by_rows(real *sums, int64_t sums_row, matrix x, halves w, int64_t m, int64_t cols, int64_t k,
                         bool brain) {
    const int64_t passes = ceil_div(m, THIN_SIDE), rows = ceil_div(m, passes);
    thin_tile t = {.sums_row = sums_row, .w = w, .cols = cols};
    t.gap = ceil_div(k, passes == 1 ? THIN_STREAMS : 2 * THIN_STREAMS);
    memset(sums, 0, m * sums_row * sizeof(real));
    for (int64_t at = 0; at < t.gap; at++) {
        t.w.data = w.data + at * w.row, t.depth = ceil_div(k - at, t.gap);
        for (int64_t pass = 0, i = 0; i < m; pass++, i += rows) {
            const int64_t count = min(rows, m - i);
            t.x = (matrix){from(x, i, at).data, x.row, t.gap * x.col};
            t.sums = sums + i * sums_row, t.ahead = prefetch_start(cols, w.row, pass, passes);
            t.pace = ceil_div(thin_width(count) * LANES, passes);
            half_sum_kernels[brain][count - 1](&t);
        }
    }
}

#endif
