/* A vector times a matrix with contiguous rows, as a weighted sum of those rows.
 *
 * The time goes to reading the matrix, so it is read along its rows, a few at once, which is what
 * hardware prefetchers follow.
 */
#pragma once
#include "gemm_block.h"

enum { STREAMS = 8 };

INLINE void add_rows(vec *sums, const real *weights, int64_t step, matrix x, const int rows, int64_t cols) {
    vec w[STREAMS];
    UNROLL for (int i = 0; i < rows; i++) w[i] = splat(weights[i * step]);
    int64_t j = 0;
    for (; j + LANES <= cols; j += LANES) {
        vec sum = {0};
        UNROLL for (int i = 0; i < rows; i++) sum = multiply_add(w[i], load(x.data + i * x.row + j), sum);
        *sums++ += sum;
    }
    if (j == cols) return;
    vec sum = {0};
    UNROLL for (int i = 0; i < rows; i++)
        sum = multiply_add(w[i], load_first(x.data + i * x.row + j, (int)(cols - j)), sum);
    *sums += sum;
}

/* `weights` has one row, and x has at most EPILOGUE_ELEMENTS columns. */
static void weigh_rows(real *out, matrix weights, matrix x, int64_t rows, int64_t cols) {
    vec sums[EPILOGUE_ELEMENTS / LANES];
    for (int64_t j = 0; j < cols; j += LANES) sums[j / LANES] = (vec){0};
    int64_t i = 0;
    for (; i + STREAMS <= rows; i += STREAMS)
        add_rows(sums, from(weights, 0, i).data, weights.col, from(x, i, 0), STREAMS, cols);
    for (; i < rows; i++) add_rows(sums, from(weights, 0, i).data, weights.col, from(x, i, 0), 1, cols);
    for (int64_t j = 0; j < cols; j += LANES)
        store_first(out + j, sums[j / LANES], (int)min(LANES, cols - j));
}

static void multiply_one_row(const block *whole) {
    for (int64_t j = 0; j < whole->n; j += EPILOGUE_ELEMENTS) {
        const block p = sub_block(whole, 0, 1, j, EPILOGUE_ELEMENTS);
        weigh_rows(p.c, p.a, p.b, p.k, p.n);
        finish(&p);
        run_epilogue(&p, 0, 1);
    }
}

static void multiply_one_col(const block *whole) {
    for (int64_t i = 0; i < whole->m; i += EPILOGUE_ELEMENTS) {
        const block p = sub_block(whole, i, EPILOGUE_ELEMENTS, 0, 1);
        weigh_rows(p.c, transposed(p.b), transposed(p.a), p.k, p.m);
        finish(&p);
        run_epilogue(&p, 0, p.m);
    }
}
