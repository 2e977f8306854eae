/* Products of a few float32 rows x by half-precision weights w, which are widened in registers.
 *
 * Much of the time goes to reading the weights. So each is read from memory once, for all the rows, and the next
 * ones are prefetched at an even pace. An element's terms are added in the same order in every shape of tile.
 */
#pragma once
#include "../halves.h"
#include "gemm_inner.h"

#if FD_BITS == 32

enum {
    THIN_DOT_ROWS = 4,
    THIN_SUM_ROWS = 6,
    THIN_COLS = 4,
    THIN_DEPTH = 16, /* rows of w that are summed in registers */
    LINE_HALVES = 32,
    HALVES_AHEAD = 2048,
};

typedef struct {
    real *sums;
    int64_t sums_row;
    matrix x;
    halves w;
    int64_t cols, depth;
    /* Prefetching follows the order of memory, from w + ahead + across, by `pace` elements at each step. */
    int64_t ahead, across, pace;
} thin_tile;

/* The columns in a tile of inner products. */
INLINE int dot_cols(int64_t rows) { return REGISTERS == 16 && rows > 2 ? 3 : THIN_COLS; }

INLINE void add_half_dots(vec *parts, const thin_tile *t, const uint16_t *const *column, int64_t at,
                          const bool tail, const int m, const bool brain) {
    const int n = dot_cols(m);
    vec y[THIN_COLS];
    UNROLL for (int c = 0; c < THIN_COLS; c++)
        if (c < n) y[c] = widen_first(column[c] + at, 1, tail ? t->depth - at : LANES, brain);
    UNROLL for (int i = 0; i < m; i++) {
        const vec x = load_terms(t->x.data + i * t->x.row + at, tail, (int)(t->depth - at));
        UNROLL for (int c = 0; c < THIN_COLS; c++)
            if (c < n) parts[i * THIN_COLS + c] = multiply_add(x, y[c], parts[i * THIN_COLS + c]);
    }
}

/* Inner products, for rows of x and columns of w that are contiguous. */
INLINE void half_dots(const thin_tile *given, const int m, const bool brain) {
    const thin_tile t = *given;
    const uint16_t *column[THIN_COLS];
    UNROLL for (int c = 0; c < THIN_COLS; c++) column[c] = t.w.data + min(c, t.cols - 1) * t.w.col;
    vec parts[THIN_DOT_ROWS * THIN_COLS];
    UNROLL for (int ic = 0; ic < m * THIN_COLS; ic++) parts[ic] = (vec){0};
    int64_t at = 0;
    for (int64_t ahead = t.ahead; at + LANES <= t.depth; at += LANES, ahead += t.pace) {
        UNROLL for (int line = 0; line < THIN_COLS * LANES; line += LINE_HALVES)
            prefetch_halves(t.w.data, ahead + line);
        add_half_dots(parts, &t, column, at, false, m, brain);
    }
    if (at < t.depth) add_half_dots(parts, &t, column, at, true, m, brain);
    real totals[THIN_DOT_ROWS * THIN_COLS];
    sum_each(totals, parts, m * THIN_COLS);
    UNROLL for (int i = 0; i < m; i++)
        memcpy(t.sums + i * t.sums_row, totals + i * THIN_COLS, sizeof(real[THIN_COLS]));
}

/* The vectors across a tile of weighted sums. */
INLINE int sum_vectors(int64_t rows) { return REGISTERS == 16 && rows > 2 ? 2 : THIN_COLS; }

INLINE void add_half_rows(thin_tile *t, int64_t j, const bool tail, const int m, const bool brain) {
    const int n = tail ? 1 : sum_vectors(m);
    vec sums[THIN_SUM_ROWS][THIN_COLS];
    UNROLL for (int i = 0; i < m; i++) UNROLL for (int c = 0; c < THIN_COLS; c++) sums[i][c] = (vec){0};
    for (int64_t at = 0; at < t->depth; at++) {
        const uint16_t *const row = t->w.data + at * t->w.row + j;
        UNROLL for (int line = 0; line < THIN_COLS * LANES; line += LINE_HALVES)
            if (line < n * LANES) prefetch_halves(t->w.data, t->ahead + t->across + line);
        if ((t->across += t->pace) >= t->cols) t->across = 0, t->ahead += t->w.row;
        vec y[THIN_COLS];
        UNROLL for (int c = 0; c < THIN_COLS; c++)
            if (c < n) y[c] = widen_first(row + c * LANES, 1, tail ? t->cols - j : LANES, brain);
        UNROLL for (int i = 0; i < m; i++) {
            const vec x = splat(t->x.data[at * THIN_SUM_ROWS + i]);
            UNROLL for (int c = 0; c < THIN_COLS; c++) if (c < n) sums[i][c] = multiply_add(x, y[c], sums[i][c]);
        }
    }
    UNROLL for (int i = 0; i < m; i++) UNROLL for (int c = 0; c < THIN_COLS; c++) {
        real *const to = t->sums + i * t->sums_row + j + c * LANES;
        if (c < n) store(to, load(to) + sums[i][c]);
    }
}

/* Adds weighted sums of some rows of w, which are contiguous. x is [depth, THIN_SUM_ROWS]. */
INLINE void half_rows(const thin_tile *given, const int m, const bool brain) {
    thin_tile t = *given;
    const int width = sum_vectors(m) * LANES;
    int64_t j = 0;
    for (; j + width <= t.cols; j += width) add_half_rows(&t, j, false, m, brain);
    for (; j < t.cols; j += LANES) add_half_rows(&t, j, true, m, brain);
}

#define DOT_SHAPES(X, brain) X(dots, 1, brain) X(dots, 2, brain) X(dots, 3, brain) X(dots, 4, brain)
#define SUM_SHAPES(X, brain) \
    X(rows, 1, brain) X(rows, 2, brain) X(rows, 3, brain) X(rows, 4, brain) X(rows, 5, brain) X(rows, 6, brain)
#define DEFINE_THIN(name, m, brain) \
    static void half_##name##_##m##_##brain(const thin_tile *t) { half_##name(t, m, brain); }
#define LIST_THIN(name, m, brain) [brain][m - 1] = half_##name##_##m##_##brain,

typedef void (*thin_kernel)(const thin_tile *);
DOT_SHAPES(DEFINE_THIN, 0) DOT_SHAPES(DEFINE_THIN, 1) SUM_SHAPES(DEFINE_THIN, 0) SUM_SHAPES(DEFINE_THIN, 1)
static const thin_kernel half_dot_kernels[2][THIN_DOT_ROWS] = {DOT_SHAPES(LIST_THIN, 0) DOT_SHAPES(LIST_THIN, 1)};
static const thin_kernel half_sum_kernels[2][THIN_SUM_ROWS] = {SUM_SHAPES(LIST_THIN, 0) SUM_SHAPES(LIST_THIN, 1)};

/* sums[m, cols] = x w, if x's rows and w's columns are contiguous. A row of `sums` has THIN_COLS to spare. */
static void thin_by_dots(real *sums, int64_t sums_row, matrix x, halves w, int64_t m, int64_t cols, int64_t k,
                         bool brain) {
    const int64_t rows = even_part(m, THIN_DOT_ROWS), passes = ceil_div(m, rows), n = dot_cols(rows);
    thin_tile t = {.sums_row = sums_row, .w = w, .depth = k, .pace = n * LANES / passes};
    for (int64_t j = 0; j < cols; j += n) {
        t.w.data = w.data + j * w.col, t.cols = min(n, cols - j), t.ahead = max(n * w.col, HALVES_AHEAD);
        for (int64_t i = 0; i < m; i += rows, t.ahead += n * k / passes) {
            t.sums = sums + i * sums_row + j, t.x = from(x, i, 0);
            half_dot_kernels[brain][min(rows, m - i) - 1](&t);
        }
    }
}

/* The same if w's rows are contiguous. A row of `sums` is whole vectors. */
static void thin_by_rows(real *sums, int64_t sums_row, matrix x, halves w, int64_t m, int64_t cols, int64_t k,
                         bool brain) {
    const int64_t rows = even_part(m, THIN_SUM_ROWS), passes = ceil_div(m, rows);
    const int64_t lead = max(THIN_DEPTH, 2 * HALVES_AHEAD / cols);
    real factors[THIN_DEPTH * THIN_SUM_ROWS];
    thin_tile t = {.sums_row = sums_row, .x.data = factors, .w = w, .cols = cols, .pace = ceil_div(sum_vectors(rows) * LANES, passes)};
    memset(sums, 0, m * sums_row * sizeof(real));
    for (int64_t at = 0; at < k; at += THIN_DEPTH) {
        t.w.data = w.data + at * w.row, t.depth = min(THIN_DEPTH, k - at);
        for (int64_t i = 0; i < m; i += rows) {
            const int64_t count = min(rows, m - i);
            for (int64_t r = 0; r < count; r++)
                for (int64_t d = 0; d < t.depth; d++)
                    factors[d * THIN_SUM_ROWS + r] = *from(x, i + r, at + d).data;
            t.sums = sums + i * sums_row, t.ahead = (lead + i / rows * THIN_DEPTH / passes) * w.row;
            half_sum_kernels[brain][count - 1](&t);
        }
    }
}

#endif
