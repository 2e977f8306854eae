/* Products as inner products, with vectors along k: for a C with very few rows or columns. */
#pragma once
#include "gemm_pack.h"

enum {
    DOT_ROWS = 4,
    DOT_COLS = REGISTERS / 8,
    DOT_DEPTH = 4096,
    MAX_THIN = 8, /* the most rows or columns that count as very few */
};
_Static_assert(MAX_THIN * DOT_DEPTH * sizeof(real) <= FD_SCRATCH_BYTES, "scratch is too small");

/* out[i, j] is the inner product of row i of x and row j of y, both contiguous. */
typedef struct {
    int64_t depth;
    const real *x, *y;
    int64_t x_row, y_row;
    real *out;
    int64_t out_row, out_col;
    bool accumulate;
    const term *x_rows; /* if set, row i of x starts at x_rows[i].b */
} dots;

INLINE vec load_terms(const real *p, bool tail, int count) {
    vec x = tail ? load_first(p, count) : load(p);
#if defined(FD_AVX2) && !defined(__clang__)
    __asm__("" : "+x"(x)); /* or gcc loads it again for each product that uses it */
#endif
    return x;
}

INLINE void add_products(vec sums[][DOT_COLS], const dots *d, const real *const x[], int64_t at,
                         const bool tail, const int rows, const int cols) {
    const int count = (int)(d->depth - at);
    UNROLL for (int ij = 0; ij < rows * cols; ij++) {
        const int i = ij / cols, j = ij % cols;
        if (cols == 1 && !tail) prefetch(x[i], at + DOT_ROWS * d->x_row); /* the next rows */
        sums[i][j] = multiply_add(load_terms(x[i] + at, tail, count),
                                  load_terms(d->y + j * d->y_row + at, tail, count), sums[i][j]);
    }
}

/* Stores the sum of each vector's lanes. Interleaving two vectors and adding the halves serves both at
 * once, and adds a vector's lanes in the same order whatever `count` is. */
INLINE void sum_each(real *totals, const vec *vectors, const int count) {
    UNROLL for (int start = 0; start < count; start += LANES) {
        vec x[LANES];
        UNROLL for (int i = 0; i < LANES; i++) x[i] = start + i < count ? vectors[start + i] : (vec){0};
        UNROLL for (int round = 1; round <= __builtin_ctz(LANES); round++) {
            const int half = LANES >> round;
            UNROLL for (int i = 0; i < LANES / 2; i++)
                if (i < half && start + i < count)
                    x[i] = zip_low(x[i], x[i + half]) + zip_high(x[i], x[i + half]);
        }
        store(totals + start, x[0]);
    }
}

INLINE void run_dots(const dots *d, int64_t row, const int rows, const int cols) {
    const real *x[DOT_ROWS];
    UNROLL for (int i = 0; i < rows; i++)
        x[i] = d->x + (d->x_rows ? d->x_rows[row + i].b : (row + i) * d->x_row);
    vec sums[DOT_ROWS][DOT_COLS];
    UNROLL for (int i = 0; i < rows; i++) UNROLL for (int j = 0; j < cols; j++) sums[i][j] = (vec){0};
    int64_t at = 0;
    for (; at + LANES <= d->depth; at += LANES) add_products(sums, d, x, at, false, rows, cols);
    if (at < d->depth) add_products(sums, d, x, at, true, rows, cols);

    vec by_column[DOT_ROWS * DOT_COLS];
    real totals[DOT_ROWS * DOT_COLS];
    UNROLL for (int ij = 0; ij < rows * cols; ij++) by_column[ij] = sums[ij % rows][ij / rows];
    sum_each(totals, by_column, rows * cols);
    UNROLL for (int j = 0; j < cols; j++) {
        real *const out = d->out + row * d->out_row + j * d->out_col;
        if (d->accumulate && d->out_row == 1) {
            UNROLL for (int i = 0; i < rows; i++) out[i] += totals[j * rows + i];
        } else {
            UNROLL for (int i = 0; i < rows; i++)
                out[i * d->out_row] = totals[j * rows + i] + (d->accumulate ? out[i * d->out_row] : 0);
        }
    }
}

INLINE void run_dot_rows(const dots *d, int64_t rows, const int cols) {
    int64_t i = 0;
    for (; i + DOT_ROWS <= rows; i += DOT_ROWS) run_dots(d, i, DOT_ROWS, cols);
    for (; i < rows; i++) run_dots(d, i, 1, cols);
}

static void dots_1(const dots *d, int64_t rows) { run_dot_rows(d, rows, 1); }
static void dots_2(const dots *d, int64_t rows) { run_dot_rows(d, rows, 2); }
#if REGISTERS == 32
static void dots_3(const dots *d, int64_t rows) { run_dot_rows(d, rows, 3); }
static void dots_4(const dots *d, int64_t rows) { run_dot_rows(d, rows, 4); }
static void (*const dot_kernels[])(const dots *, int64_t) = {dots_1, dots_2, dots_3, dots_4};
#else
static void (*const dot_kernels[])(const dots *, int64_t) = {dots_1, dots_2};
#endif

/* Multiplies x, whose rows are contiguous, by the transpose of y, which has few rows. */
static void multiply_thin(matrix x, int64_t rows, matrix y, int64_t cols, int64_t k, real *out,
                          int64_t out_row, int64_t out_col, real *scratch) {
    for (int64_t start = 0; start < k; start += DOT_DEPTH) {
        const int64_t depth = min(DOT_DEPTH, k - start);
        matrix thin = from(y, 0, start);
        if (thin.col != 1) {
            pack(scratch, round_up(depth, LANES), thin, cols, depth);
            thin = (matrix){scratch, round_up(depth, LANES), 1};
        }
        /* With several passes over x, take few rows at a time so that the later ones find it cached. */
        const int64_t band = cols > DOT_COLS ? DOT_ROWS : rows;
        for (int64_t i = 0; i < rows; i += band) {
            for (int64_t j = 0; j < cols; j += DOT_COLS) {
                const dots d = {depth, from(x, i, start).data, from(thin, j, 0).data, x.row, thin.row,
                                out + i * out_row + j * out_col, out_row, out_col, start > 0, NULL};
                dot_kernels[min(DOT_COLS, cols - j) - 1](&d, min(band, rows - i));
            }
        }
    }
}

static void multiply_few_cols(const block *whole, real *scratch) {
    const int64_t rows = EPILOGUE_ELEMENTS / 4;
    for (int64_t i = 0; i < whole->m; i += rows) {
        const block p = sub_block(whole, i, rows, 0, whole->n);
        multiply_thin(p.a, p.m, transposed(p.b), p.n, p.k, p.c, p.c_row, 1, scratch);
        finish(&p);
        run_epilogue(&p, 0, p.m);
    }
}

static void multiply_few_rows(const block *whole, real *scratch) {
    const int64_t cols = EPILOGUE_ELEMENTS / 4;
    for (int64_t j = 0; j < whole->n; j += cols) {
        const block p = sub_block(whole, 0, whole->m, j, cols);
        multiply_thin(transposed(p.b), p.n, p.a, p.m, p.k, p.c, 1, p.c_row, scratch);
        finish(&p);
        run_epilogue(&p, 0, p.m);
    }
}
