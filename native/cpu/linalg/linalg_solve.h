/* LU, Cholesky and substitution for a batch: in lanes if the matrices are small, or else one at a time. */
#pragma once
#include "linalg_blocked.h"
#include "linalg_lapack.h"

/* Whether matrices of n rows are quicker in lanes, if need be with most of them idle. */
INLINE bool suits_lanes(int64_t count, int64_t n) {
    return n <= (count >= WIDTH && WIDTH > 2 ? MOST_IN_LANES : 8);
}

/* The product of `sign` and the phases of the pivots. */
static number phase_of(const number *lu, int64_t n, number sign) {
    for (int64_t i = 0; i < n; i++) {
        const number pivot = lu[i * n + i];
        if (pivot == 0) return 0;
        sign *= FD_COMPLEX ? pivot / modulus(pivot) : __real__ pivot < 0 ? -1 : 1;
    }
    return sign;
}

static void finish_lu(const fd_linalg *p, int64_t matrix, double sign) {
    const int64_t n = p->rows;
    number *lu = (number *)p->x + matrix * n * n;
    double *pivots = (double *)p->z + matrix * n, smallest = INFINITY, largest = 0;
    int64_t weakest = 0;
    for (int64_t i = 0; i < n; i++) {
        pivots[i] = modulus(lu[i * n + i]);
        if (pivots[i] < smallest) smallest = pivots[i], weakest = i;
        if (pivots[i] > largest) largest = pivots[i];
    }
    /* Rounding decides whether a singular matrix gets a pivot of zero, and so is an error. Op-by-op code has
     * the last word, at the cost of a change to the matrix as small as rounding. */
    if (smallest < 1024 * DBL_EPSILON * largest) {
        if (lapack_finds_singular((const number *)p->a + matrix * n * n, n))
            lu[weakest * (n + 1)] = pivots[weakest] = 0;
        else
            for (int64_t i = 0; i < n; i++)
                if (pivots[i] == 0) lu[i * (n + 1)] = pivots[i] = DBL_EPSILON * largest;
    }
    ((number *)p->w)[matrix] = phase_of(lu, n, sign);
}

static int lu_group(const fd_linalg *p, int64_t first, int64_t count, char *memory) {
    const int64_t n = p->rows;
    lanes *a = (lanes *)memory, *order = a + n * n;
    to_lanes(a, (const number *)p->a + first * n * n, n * n, count);
    for (int64_t i = 0; i < n; i++) order[i] = splat(i);
    const vec sign = lu_in_lanes(a, n, order, 1);
    from_lanes((number *)p->x + first * n * n, a, n * n, count);
    for (int64_t lane = 0; lane < count; lane++) {
        for (int64_t i = 0; i < n; i++)
            ((int64_t *)p->y)[(first + lane) * n + i] = __real__ in_lane(order + i, lane);
        finish_lu(p, first + lane, sign[lane * PARTS]);
    }
    return 0;
}

static int lu_one(const fd_linalg *p, int64_t matrix, int64_t count, char *memory) {
    const int64_t n = p->rows;
    elimination e = {(number *)p->x + matrix * n * n, n, (int64_t *)p->y + matrix * n, 1, (number *)memory};
    memcpy(e.a, (const number *)p->a + matrix * n * n, count * n * n * ITEM);
    if (lu_blocked(&e)) return 1;
    finish_lu(p, matrix, e.sign);
    return 0;
}

static int lu(const fd_linalg *p) {
    const int64_t n = p->rows;
    if (suits_lanes(p->count, n))
        return for_groups(lu_group, p, WIDTH, (n + 1) * n * sizeof(vec), (n + 3 * WIDTH) * n * n);
    return for_groups(lu_one, p, 1, panel_bytes(n), product_cycles(n, n, n / 3 + 100));
}

/* A singular matrix gives NaN. For a rule, a column of zeros in b gives zeros whatever the matrix. */
static void finish_solutions(const fd_linalg *p, int64_t first, int64_t count) {
    const int64_t n = p->rows, cols = p->cols, size = n * cols;
    if (!p->zero_wins || all_finite((number *)p->x + first * size, count * size)) return;
    for (int64_t matrix = first; matrix < first + count; matrix++) {
        const number *b = (const number *)p->b + matrix * size;
        number *x = (number *)p->x + matrix * size;
        if (phase_of((const number *)p->a + matrix * n * n, n, 1) == 0) fill_nan(x, PARTS * size);
        for (int64_t j = 0; j < cols; j++) {
            int64_t zeros = 0;
            while (zeros < n && b[zeros * cols + j] == 0) zeros++;
            for (int64_t i = 0; zeros == n && i < n; i++) x[i * cols + j] = 0;
        }
    }
}

static substitution system_for(const fd_linalg *p, int64_t matrix) {
    const int64_t n = p->rows, *order = p->c ? (const int64_t *)p->c + matrix * n : NULL;
    substitution s = system_of((const number *)p->a + matrix * n * n, order, n, p->cols, !p->upper, p->adjoint);
    s.b = (const number *)p->b + matrix * n * p->cols, s.x = (number *)p->x + matrix * n * p->cols;
    return s;
}

static int solve_group(const fd_linalg *p, int64_t first, int64_t count, char *memory) {
    const substitution s = system_for(p, first);
    const int64_t n = s.n, cols = s.cols;
    lanes *a = (lanes *)memory, *x = a + n * n;
    to_lanes(a, s.a, n * n, count);
    for (int64_t lane = 0; lane < WIDTH; lane++)
        for (int64_t i = 0, row = min(lane, count - 1) * n; i < n; i++) {
            const number *b = s.b + (row + (s.b_rows ? s.b_rows[row + i] : i)) * cols;
            for (int64_t j = 0; j < cols; j++)
                ((number *)(x + i * cols + j))[lane] = s.conjugated ? conjugate(b[j]) : b[j];
        }
    for (int pass = 0; pass < s.passes; pass++) substitute_in_lanes(a, s.triangles[pass], x, n, cols);
    for (int64_t lane = 0; lane < count; lane++)
        for (int64_t i = 0, row = lane * n; i < n; i++) {
            number *to = s.x + (row + (s.x_rows ? s.x_rows[row + i] : i)) * cols;
            for (int64_t j = 0; j < cols; j++) {
                const number found = in_lane(x + i * cols + j, lane);
                to[j] = s.conjugated ? conjugate(found) : found;
            }
        }
    finish_solutions(p, first, count);
    return 0;
}

/* Every strip reads the whole matrix, which is slow down the columns of one that is not in cache. */
INLINE bool repays_transposing(const fd_linalg *p) {
    return p->adjoint && p->rows > 400 && p->cols > 4 * STRIP;
}

static int solve_one(const fd_linalg *p, int64_t matrix, int64_t count, char *memory) {
    substitution s = system_for(p, matrix);
    if (repays_transposing(p)) {
        store_adjoint((number *)memory, s.a, s.n, s.n, s.n);
        s.a = (number *)memory, s.conjugated = false;
        for (triangle *t = s.triangles; t < s.triangles + s.passes; t++)
            *t = (triangle){t->first, t->col, t->row, t->unit, t->backward};
    }
    if (substitute(&s)) return 1;
    finish_solutions(p, matrix, count);
    return 0;
}

static int solve(const fd_linalg *p) {
    const int64_t n = p->rows, cols = p->cols;
    /* With columns enough to fill a vector, that is the better use of the lanes. */
    if (p->count >= WIDTH / 2 && n <= MOST_IN_LANES && cols <= WIDTH / 2)
        return for_groups(solve_group, p, WIDTH, (n + cols) * n * sizeof(vec), (2 * cols + WIDTH) * n * n);
    const size_t bytes = repays_transposing(p) ? n * n * ITEM : 0;
    return for_groups(solve_one, p, 1, bytes, product_cycles(n, round_up(cols, WIDTH), n + 50));
}

/* A factor with NaN on its diagonal is a failure, unless the matrix was not finite. */
static void finish_cholesky(const fd_linalg *p, int64_t matrix) {
    const int64_t n = p->rows;
    const number *a = (const number *)p->a + matrix * n * n;
    number *factor = (number *)p->x + matrix * n * n;
    double zero = 0;
    for (int64_t i = 0; i < n; i++) zero += 0 * __real__ factor[i * n + i];
    bool failed = zero != 0;
    for (int64_t i = 0; failed && i < n; i++) failed = all_finite(a + i * n, i + 1);
    if (zero != 0) fill_nan(factor, PARTS * n * n);
    ((bool *)p->y)[matrix] = failed;
}

static int cholesky_group(const fd_linalg *p, int64_t first, int64_t count, char *memory) {
    const int64_t size = p->rows * p->rows;
    to_lanes((lanes *)memory, (const number *)p->a + first * size, size, count);
    cholesky_in_lanes((lanes *)memory, p->rows);
    from_lanes((number *)p->x + first * size, (lanes *)memory, size, count);
    for (int64_t matrix = first; matrix < first + count; matrix++) finish_cholesky(p, matrix);
    return 0;
}

static int cholesky_one(const fd_linalg *p, int64_t matrix, int64_t count, char *memory) {
    (void)count;
    const int64_t n = p->rows;
    number *factor = (number *)p->x + matrix * n * n;
    store_adjoint(factor, (const number *)p->a + matrix * n * n, n, n, n);
    if (cholesky_blocked(factor, n, 0, n, (lanes *)memory)) return 1;
    for (int64_t i = 0; i < n; i++) memset(factor + i * n + i + 1, 0, (n - i - 1) * ITEM);
    finish_cholesky(p, matrix);
    return 0;
}

static int cholesky(const fd_linalg *p) {
    const int64_t n = p->rows;
    if (suits_lanes(p->count, n))
        return for_groups(cholesky_group, p, WIDTH, n * n * sizeof(vec), (n + 3 * WIDTH) * n * n);
    return for_groups(cholesky_one, p, 1, PANEL * PANEL * sizeof(vec), product_cycles(n, n, n / 6 + 100));
}
