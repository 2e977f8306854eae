/* Products of blocks that are already in cache, on one thread, with no plan and no packing. */
#pragma once
#include "gemm_tile.h"

static bool all_finite(matrix x, int64_t rows, int64_t cols) {
    if (x.row == 1 && x.col != 1) return all_finite(transposed(x), cols, rows);
    mask found = {0};
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < cols; j += LANES)
            found |= gather(from(x, i, j).data, x.col, (int)min(LANES, cols - j)) * 0 != 0;
    return !has_nan((vec)found); /* a true lane is all ones, which is a NaN */
}

/* c = a b, or c += a b. The rows of b are whole vectors. */
static void block_product(real *c, int64_t c_row, matrix a, const real *b, int64_t b_row, int64_t m, int64_t n,
                          int64_t k, bool accumulate) {
    tile t = {.depth = k, .b_row = b_row, .c_row = c_row, .accumulate = accumulate};
    for (int64_t j = 0; j < n; j += TILE_COLS) {
        const int cols = (int)min(TILE_COLS, n - j), vectors = (cols + LANES - 1) / LANES;
        const int64_t rows = even_part(m, tile_rows_for(cols));
        t.b = b + j, t.last_lanes = cols - (vectors - 1) * LANES;
        for (int64_t i = 0; i < m; i += rows) {
            t.a = from(a, i, 0), t.c = c + i * c_row + j;
            tile_kernels[vectors - 1][min(rows, m - i) - 1](&t);
        }
    }
}

/* `block_product` without some terms: those for which `bias`, laid out as b is, holds -inf; or with no `bias`,
 * those with a factor of zero. */
static void careful_product(real *c, int64_t c_row, matrix a, const real *b, int64_t b_row, int64_t m,
                            int64_t n, int64_t k, bool accumulate, const real *bias) {
    enum { ROWS = 4 };
    for (int64_t j = 0; j < n; j += LANES) {
        const int count = (int)min(LANES, n - j);
        for (int64_t i = 0; i < m; i += ROWS) {
            vec sums[ROWS] = {{0}};
            for (int64_t at = 0; at < k; at++) {
                const vec y = load(b + at * b_row + j);
                const mask skipped = bias ? load(bias + at * b_row + j) == -(real)INFINITY : y == 0;
                UNROLL for (int r = 0; r < ROWS; r++) {
                    const vec x = splat(*from(a, min(i + r, m - 1), at).data);
                    sums[r] = multiply_add(zero_where(skipped, x), bias ? y : zero_where(x == 0, y), sums[r]);
                }
            }
            for (int64_t r = 0; r < min(ROWS, m - i); r++) {
                real *const to = c + (i + r) * c_row + j;
                store_first(to, accumulate ? sums[r] + load_first(to, count) : sums[r], count);
            }
        }
    }
}
