/* Eigenproblems, the SVD and QR, by the LAPACK that NumPy was built with.
 *
 * The inner loops of NumPy's gufuncs need no GIL, and give the very vectors and signs that op-by-op code
 * gets. A loop takes the addresses of its arrays; the count and then the sizes in its signature; and the
 * bytes between matrices for each array, followed by the strides of each.
 */
#pragma once
#include "linalg_numbers.h"

enum { ITEM = sizeof(number), REAL_ITEM = sizeof(double), COMPLEX_ITEM = 2 * sizeof(double) };
enum { LAPACK_GROUP = 32, MOST_SHARED = 96 }; /* LAPACK has its own threads for a matrix with more rows */

#define ADDRESSES(...) (char *[]){__VA_ARGS__}
#define NUMBERS(...) (const long[]){__VA_ARGS__}

static void call_lapack(int loop, char **arrays, const long *sizes, const long *steps) {
    fd_lapack_loops[loop][FD_COMPLEX](arrays, sizes, steps, NULL);
}

static bool lapack_finds_singular(const number *a, int64_t n) {
    number sign;
    double logarithm;
    call_lapack(FD_LOOP_SLOGDET, ADDRESSES((char *)a, (char *)&sign, (char *)&logarithm), NUMBERS(1, n),
                NUMBERS(0, 0, 0, n * ITEM, ITEM));
    return sign == 0;
}

/* s [count, k] and, unless it is NULL, z [count, m + n, k], which has U on top of V. */
static void lapack_svd(const number *a, int64_t count, int64_t m, int64_t n, double *s, number *z) {
    const int64_t k = min(m, n), apart = (m + n) * k;
    if (!z) {
        call_lapack(FD_LOOP_SVDVALS, ADDRESSES((char *)a, (char *)s), NUMBERS(count, m, n, k),
                    NUMBERS(m * n * ITEM, k * REAL_ITEM, n * ITEM, ITEM, REAL_ITEM));
        return;
    }
    call_lapack(FD_LOOP_SVD, ADDRESSES((char *)a, (char *)z, (char *)s, (char *)(z + m * k)),
                NUMBERS(count, m, n, k),
                NUMBERS(m * n * ITEM, apart * ITEM, k * REAL_ITEM, apart * ITEM, n * ITEM, ITEM, k * ITEM, ITEM,
                        REAL_ITEM, ITEM, k * ITEM));
    for (int64_t matrix = 0; FD_COMPLEX && matrix < count; matrix++)
        for (int64_t i = matrix * apart + m * k; i < (matrix + 1) * apart; i++) z[i] = conjugate(z[i]);
}

/* Values of `item` bytes, and unless v is NULL vectors of `v_item` bytes. */
static void lapack_eigen(int loop, const number *a, int64_t count, int64_t n, char *w, int64_t item, char *v,
                         int64_t v_item) {
    if (v)
        call_lapack(loop, ADDRESSES((char *)a, w, v), NUMBERS(count, n),
                    NUMBERS(n * n * ITEM, n * item, n * n * v_item, n * ITEM, ITEM, item, n * v_item, v_item));
    else
        call_lapack(loop, ADDRESSES((char *)a, w), NUMBERS(count, n),
                    NUMBERS(n * n * ITEM, n * item, n * ITEM, ITEM, item));
}

/* For m >= n. `tau` is working memory for [count, n]. */
static void lapack_qr(const number *a, int64_t count, int64_t m, int64_t n, number *q, number *r,
                      bool *reflected, number *tau) {
    memcpy(q, a, count * m * n * ITEM);
    call_lapack(FD_LOOP_QR_RAW, ADDRESSES((char *)q, (char *)tau), NUMBERS(count, m, n, n),
                NUMBERS(m * n * ITEM, n * ITEM, n * ITEM, ITEM, ITEM));
    for (int64_t matrix = 0; matrix < count; matrix++)
        for (int64_t i = 0; i < n; i++) {
            reflected[matrix * n + i] = tau[matrix * n + i] != 0;
            for (int64_t j = 0; j < n; j++)
                r[(matrix * n + i) * n + j] = j < i ? 0 : q[(matrix * m + i) * n + j];
        }
    /* The loop copies each matrix before it writes one. */
    call_lapack(FD_LOOP_QR_REDUCED, ADDRESSES((char *)q, (char *)tau, (char *)q), NUMBERS(count, m, n, n),
                NUMBERS(m * n * ITEM, n * ITEM, m * n * ITEM, n * ITEM, ITEM, ITEM, n * ITEM, ITEM));
}

/* The results of one matrix, and how many doubles each has. */
typedef struct {
    double *x, *y;
    int64_t x_size, y_size;
} results;

static results results_of(const fd_linalg *p, int64_t matrix) {
    const int64_t m = p->rows, n = p->cols, k = min(m, n);
    results r = {.x_size = k, .y_size = PARTS * n * n};
    if (p->routine == FD_EIG) r.x_size = 2 * n, r.y_size = 2 * n * n;
    if (p->routine == FD_SVD) r.y_size = PARTS * (m + n) * k;
    if (p->routine == FD_QR) r.x_size = PARTS * m * n;
    if (!p->y) r.y_size = 0;
    r.x = (double *)p->x + matrix * r.x_size, r.y = p->y ? (double *)p->y + matrix * r.y_size : NULL;
    return r;
}

/* Writes the results for a diagonal matrix in ascending order, if that is what `a` is. */
static bool solve_diagonal(const number *a, int64_t n, results r) {
    for (int64_t i = 1; i < n; i++) {
        if (__real__ a[i * n + i] < __real__ a[(i - 1) * (n + 1)]) return false;
        for (int64_t j = 0; j < i; j++)
            if (a[i * n + j] != 0) return false;
    }
    memset(r.y, 0, n * n * ITEM);
    for (int64_t i = 0; i < n; i++) r.x[i] = __real__ a[i * n + i], ((number *)r.y)[i * n + i] = 1;
    return true;
}

static void decompose_finite(const fd_linalg *p, int64_t first, int64_t count, char *memory) {
    const int64_t m = p->rows, n = p->cols;
    const number *a = (const number *)p->a + first * m * n;
    const results r = results_of(p, first);
    if (p->routine == FD_SVD) {
        lapack_svd(a, count, m, n, r.x, (number *)r.y);
    } else if (p->routine == FD_QR) {
        lapack_qr(a, count, m, n, (number *)r.x, (number *)r.y, (bool *)p->z + first * n, (number *)memory);
    } else if (p->routine == FD_EIG) {
        lapack_eigen(r.y ? FD_LOOP_EIG : FD_LOOP_EIGVALS, a, count, n, (char *)r.x, COMPLEX_ITEM, (char *)r.y,
                     COMPLEX_ITEM);
    } else {
        const int loop = r.y ? FD_LOOP_EIGH_LOWER + p->upper : FD_LOOP_EIGVALSH_LOWER + p->upper;
        lapack_eigen(loop, a, count, n, (char *)r.x, REAL_ITEM, (char *)r.y, ITEM);
    }
}

/* Writes the results of a matrix that LAPACK need not or must not see. Given one that is not finite, it may
 * return numbers, or never return. */
static bool bypasses_lapack(const fd_linalg *p, int64_t matrix) {
    const number *a = (const number *)p->a + matrix * p->rows * p->cols;
    const results r = results_of(p, matrix);
    if (all_finite(a, p->rows * p->cols))
        return p->routine == FD_EIGH && p->any_sign && r.y && solve_diagonal(a, p->cols, r);
    fill_nan(r.x, r.x_size), fill_nan(r.y, r.y_size);
    if (p->routine == FD_QR) memset((bool *)p->z + matrix * p->cols, true, p->cols);
    return true;
}

static int decompose_group(const fd_linalg *p, int64_t first, int64_t count, char *memory) {
    for (int64_t matrix = first, start = first; matrix <= first + count; matrix++) {
        if (matrix < first + count && !bypasses_lapack(p, matrix)) continue;
        if (matrix > start) decompose_finite(p, start, matrix - start, memory);
        start = matrix + 1;
    }
    return 0;
}

static int decompose(const fd_linalg *p) {
    const int64_t m = p->rows, n = p->cols, group = clamp(p->count / 16, 1, LAPACK_GROUP);
    const double cycles = max(m, n) > MOST_SHARED ? 0 : 2000 + (200.0 + 4 * max(m, n)) * min(m, n) * min(m, n);
    return for_groups(decompose_group, p, group, group * n * ITEM, group * cycles);
}
