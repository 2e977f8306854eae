/* Factorisations of small matrices, with one matrix in each lane. An element is a vector.
 *
 * No lane affects another, and LU and substitution round exactly as they do in linalg_blocked.h.
 */
#pragma once
#include "linalg_numbers.h"

enum { MOST_IN_LANES = 16 }; /* rows or columns */

INLINE void swap_where(mask condition, lanes *x, lanes *y, int64_t count) {
    for (int64_t j = 0; j < count; j++) {
        const vec first = x[j], second = y[j];
        x[j] = where(condition, second, first), y[j] = where(condition, first, second);
    }
}

/* LU with partial pivoting, in place. Swaps the rows of `along` [n, cols] too. Returns the swaps' sign. */
static vec lu_in_lanes(lanes *a, int64_t n, lanes *along, int64_t cols) {
    vec sign = splat(1);
    for (int64_t k = 0; k < n - 1; k++) {
        lanes *top = a + k * n;
        vec best = sizes(top[k]), chosen = splat(k);
        for (int64_t i = k + 1; i < n; i++) {
            const vec size = sizes(a[i * n + k]);
            chosen = where(size > best, splat(i), chosen), best = larger(size, best);
        }
        sign = where(chosen == splat(k), sign, -sign);
        for (int64_t i = k + 1; i < n; i++) {
            const mask swap = chosen == splat(i);
            if (!any(swap)) continue;
            swap_where(swap, top, a + i * n, n);
            swap_where(swap, along + k * cols, along + i * cols, cols);
        }
        const vec pivot = where(best == 0, broadcast(1), top[k]);
        for (lanes *row = top + n; row < a + n * n; row += n) {
            const vec factor = row[k] = quotient(row[k], pivot);
            for (int64_t j = k + 1; j < n; j++) row[j] = minus_product(row[j], factor, top[j]);
        }
    }
    return sign;
}

/* Solves in place for x [n, cols]. */
static void substitute_in_lanes(const lanes *a, triangle t, lanes *x, int64_t n, int64_t cols) {
    const int64_t step = t.backward ? -cols : cols;
    a += t.first, x += t.backward ? (n - 1) * cols : 0;
    for (int64_t i = 0; i < n; i++)
        for (int64_t j = 0; j < cols; j++) {
            vec rest = x[i * step + j];
            for (int64_t k = 0; k < i; k++)
                rest = minus_product(rest, a[i * t.row + k * t.col], x[k * step + j]);
            x[i * step + j] = t.unit ? rest : quotient(rest, a[i * (t.row + t.col)]);
        }
}

/* The lower Cholesky factor, in place. It has NaN on its diagonal if the matrix is not positive definite. */
static void cholesky_in_lanes(lanes *a, int64_t n) {
    for (int64_t j = 0; j < n; j++) {
        vec pivot = {0};
        for (int64_t i = j; i < n; i++) {
            vec rest = a[i * n + j];
            for (int64_t k = 0; k < j; k++) rest = minus_product(rest, a[i * n + k], conjugates(a[j * n + k]));
            a[j * n + i] = (vec){0};
            if (i == j) pivot = where(real_parts(rest) > 0, root(real_parts(rest)), splat(NAN));
            a[i * n + j] = i == j ? from_real(pivot) : rest / pivot;
        }
    }
}

/* c -= a b, for square matrices. */
static void subtract_product_in_lanes(lanes *c, const lanes *a, const lanes *b, int64_t n) {
    for (int64_t i = 0; i < n; i++)
        for (int64_t j = 0; j < n; j++) {
            vec rest = c[i * n + j];
            for (int64_t k = 0; k < n; k++) rest = minus_product(rest, a[i * n + k], b[k * n + j]);
            c[i * n + j] = rest;
        }
}
