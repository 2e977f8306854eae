/* A block of a product, and the last steps on it for kernels that do not take them in registers. */
#pragma once
#include "../simd.h"

typedef struct {
    const real *data;
    int64_t row, col; /* strides */
} matrix;

INLINE matrix from(matrix x, int64_t row, int64_t col) {
    return (matrix){x.data + row * x.row + col * x.col, x.row, x.col};
}

INLINE matrix transposed(matrix x) { return (matrix){x.data, x.col, x.row}; }

/* Where one term of a sum lies in each operand, if the terms are not evenly spaced. */
typedef struct {
    int64_t a, b;
} term;

typedef struct {
    int64_t m, n, k;
    matrix a, b;
    real *c;
    int64_t c_row;
    const real *bias;
    bool relu, zero_wins;
    fd_epilogue epilogue;
    void *context;
    int64_t batch, row, col; /* where the block lies in the whole result */
} block;

/* Elements that make a call of the epilogue worth while, and still fit the first-level cache. */
enum { EPILOGUE_ELEMENTS = 4096 };

INLINE block sub_block(const block *whole, int64_t row, int64_t rows, int64_t col, int64_t cols) {
    block part = *whole;
    part.m = min(rows, whole->m - row);
    part.n = min(cols, whole->n - col);
    part.a = from(whole->a, row, 0);
    part.b = from(whole->b, 0, col);
    part.c += row * whole->c_row + col;
    if (part.bias) part.bias += col;
    part.row += row;
    part.col += col;
    return part;
}

INLINE vec relu(vec x) { return zero_where(x <= 0, x); }

INLINE vec gather(const real *p, int64_t stride, int count) {
    if (stride == 1) return load_first(p, count);
    vec x = {0};
    for (int i = 0; i < count; i++) x[i] = p[i * stride];
    return x;
}

/* Sums the NaN lanes of `sums`, which start at (row, col), again without the terms that have a zero. */
static vec repair(const block *p, int64_t row, int64_t col, int count, vec sums) {
    const matrix a = from(p->a, row, 0), b = from(p->b, 0, col);
    vec again = {0};
    for (int64_t i = 0; i < p->k; i++) {
        real x = a.data[i * a.col];
        if (x == 0) continue;
        vec y = gather(b.data + i * b.row, b.col, count);
        again = multiply_add(zero_where(y == 0, splat(x)), y, again);
    }
    return replace_nan(sums, again);
}

/* Turns plain sums into results: zero_wins, bias, activation. */
static void finish(const block *p) {
    if (!p->zero_wins && !p->bias && !p->relu) return;
    for (int64_t i = 0; i < p->m; i++) {
        for (int64_t j = 0; j < p->n; j += LANES) {
            const int count = (int)min(LANES, p->n - j);
            real *c = p->c + i * p->c_row + j;
            vec x = load_first(c, count);
            if (p->zero_wins && has_nan(x)) x = repair(p, i, j, count, x);
            else if (!p->bias && !p->relu) continue;
            if (p->bias) x += load_first(p->bias + j, count);
            store_first(c, p->relu ? relu(x) : x, count);
        }
    }
}

/* Adds up `count` consecutive arrays of `size` elements, in order. */
static void add_arrays(real *total, const real *arrays, int64_t count, int64_t size) {
    for (int64_t i = 0; i < size; i += LANES) {
        const int lanes = (int)min(LANES, size - i);
        vec sum = {0};
        for (int64_t j = 0; j < count; j++) sum += load_first(arrays + j * size + i, lanes);
        store_first(total + i, sum, lanes);
    }
}

INLINE void run_epilogue(const block *p, int64_t row_start, int64_t row_end) {
    if (!p->epilogue) return;
    p->epilogue(p->context, p->batch, p->row + row_start, p->row + row_end, p->col, p->col + p->n);
}
