/* Hermitian eigenproblems and SVDs of small matrices by Jacobi's method, with one matrix in each lane.
 *
 * The signs of its vectors are not LAPACK's, so it serves only callers that take `any_sign`. A lane that has
 * converged is turned by exactly zero while the others go on.
 */
#pragma once
#include "linalg_lanes.h"
#include "linalg_lapack.h"

enum { MOST_SWEEPS = 40 };

typedef struct {
    vec cosine, sine, shift; /* the shift moves from the first diagonal element to the second */
} rotation;

/* The rotation that makes [[first, off], [conj(off), second]] diagonal. False if no lane needs one. */
INLINE bool find_rotation(rotation *r, vec first, vec second, vec off, double tolerance) {
    const vec square = squares(off), gap = second - first;
    const mask needed = square > tolerance * tolerance * absolute(first * second) + 1e-290;
    if (!any(needed)) return false;
    const vec ratio = where(gap < 0, splat(-2), splat(2)) / (absolute(gap) + root(gap * gap + 4 * square));
    const vec tangent = zero_where(~needed, ratio); /* over `off` */
    r->shift = tangent * square;
    r->cosine = 1 / root(1 + tangent * r->shift);
    r->sine = r->cosine * tangent * off;
    return true;
}

INLINE void rotate(rotation r, lanes *p, lanes *q) {
    const vec x = *p, y = *q;
    *p = minus_product(r.cosine * x, conjugates(r.sine), y), *q = minus_product(r.cosine * y, -r.sine, x);
}

/* Divides each matrix by a power of two near its largest element, and returns that. */
static vec normalise(lanes *a, int64_t size) {
    vec largest = splat(0x1p-1000);
    for (int64_t i = 0; i < size; i++) largest = larger(sizes(a[i]), largest);
    const vec power = (vec)((mask)where(largest < 0x1p1000, largest, splat(0x1p1000)) & (0x7ffLL << 52));
    const vec inverse = 1 / power;
    for (int64_t i = 0; i < size; i++) a[i] *= inverse;
    return power;
}

static void set_identity(lanes *v, int64_t n) {
    for (int64_t i = 0; i < n * n; i++) v[i] = (vec){0};
    for (int64_t i = 0; i < n; i++) v[i * n + i] = broadcast(1);
}

/* Sorts `sign * w` upwards, and with it the columns of z [rows, n]. */
static void sort_columns(lanes *w, double sign, lanes *z, int64_t rows, int64_t n) {
    for (int64_t end = n - 1; end > 0; end--)
        for (int64_t j = 0; j < end; j++) {
            const mask swap = sign * w[j] > sign * w[j + 1];
            swap_where(swap, w + j, w + j + 1, 1);
            for (int64_t i = 0; i < rows; i++) swap_where(swap, z + i * n + j, z + i * n + j + 1, 1);
        }
}

static void store_values(double *to, const lanes *w, vec scale, int64_t n, int64_t count) {
    for (int64_t lane = 0; lane < count; lane++)
        for (int64_t j = 0; j < n; j++) to[lane * n + j] = __real__ in_lane(w + j, lane) * scale[lane * PARTS];
}

/* It reads both triangles. */
static int eigh_in_lanes(const fd_linalg *problem, int64_t first, int64_t count, char *memory) {
    const int64_t n = problem->cols, rows = problem->y ? n : 0;
    const number *given = (const number *)problem->a + first * n * n;
    lanes *a = (lanes *)memory, *v = a + n * n, *w = v + n * n;
    to_lanes(a, given, n * n, count);
    const vec scale = normalise(a, n * n);
    set_identity(v, rows);
    for (int64_t j = 0; j < n; j++) w[j] = real_parts(a[j * n + j]);
    for (int sweep = 0, turned = true; turned && sweep < MOST_SWEEPS; sweep++) {
        turned = false;
        for (int64_t p = 0; p < n; p++)
            for (int64_t q = p + 1; q < n; q++) {
                rotation r;
                const bool turns = find_rotation(&r, w[p], w[q], a[p * n + q], DBL_EPSILON / 2);
                a[p * n + q] = a[q * n + p] = (vec){0};
                if (!turns) continue;
                turned = true, w[p] -= r.shift, w[q] += r.shift;
                for (int64_t k = 0; k < n; k++) {
                    if (k == p || k == q) continue;
                    rotate(r, a + k * n + p, a + k * n + q);
                    a[p * n + k] = conjugates(a[k * n + p]), a[q * n + k] = conjugates(a[k * n + q]);
                }
                for (int64_t k = 0; k < rows; k++) rotate(r, v + k * n + p, v + k * n + q);
            }
    }
    sort_columns(w, 1, v, rows, n);
    const results out = results_of(problem, first);
    store_values(out.x, w, scale, n, count);
    if (rows) from_lanes((number *)out.y, v, n * n, count);
    if (!all_finite(given, count * n * n))
        for (int64_t matrix = first; matrix < first + count; matrix++) bypasses_lapack(problem, matrix);
    return 0;
}

/* The one-sided method: the columns of the tall one of `a` and its adjoint are turned until orthogonal. */
static int svd_in_lanes(const fd_linalg *problem, int64_t first, int64_t count, char *memory) {
    const int64_t rows = problem->rows, cols = problem->cols, m = max(rows, cols), n = min(rows, cols);
    lanes *z = (lanes *)memory, *w = z + (m + n) * n, *given = w + n;
    lanes *u = rows < cols ? z + n * n : z, *v = rows < cols ? z : z + m * n;
    to_lanes(rows < cols ? given : u, (const number *)problem->a + first * m * n, m * n, count);
    for (int64_t i = 0; rows < cols && i < m; i++)
        for (int64_t j = 0; j < n; j++) u[i * n + j] = conjugates(given[j * m + i]);
    const vec scale = normalise(u, m * n);
    set_identity(v, n);
    for (int sweep = 0, turned = true; turned && sweep < MOST_SWEEPS; sweep++) {
        turned = false;
        for (int64_t p = 0; p < n; p++)
            for (int64_t q = p + 1; q < n; q++) {
                vec left = {0}, right = {0}, off = {0};
                for (const lanes *row = u; row < u + m * n; row += n)
                    left += squares(row[p]), right += squares(row[q]), off += times(conjugates(row[p]), row[q]);
                rotation r;
                if (!find_rotation(&r, left, right, off, 4 * DBL_EPSILON)) continue;
                turned = true;
                for (int64_t k = 0; k < m + n; k++) rotate(r, z + k * n + p, z + k * n + q);
            }
    }
    vec total = {0};
    for (int64_t j = 0; j < n; j++) {
        vec sum = {0};
        for (int64_t i = 0; i < m; i++) sum += squares(u[i * n + j]);
        total += w[j] = root(sum);
        for (int64_t i = 0; problem->y && i < m; i++) u[i * n + j] /= w[j];
    }
    sort_columns(w, -1, z, problem->y ? m + n : 0, n);
    const results out = results_of(problem, first);
    store_values(out.x, w, scale, n, count);
    if (problem->y) from_lanes((number *)out.y, z, (m + n) * n, count);
    /* A column that has vanished has no direction, and NaN ends here too. */
    const mask is_sound = w[n - 1] > 1e-100 * total;
    for (int64_t lane = 0; lane < count; lane++)
        if (!is_sound[lane * PARTS]) decompose_group(problem, first + lane, 1, NULL);
    return 0;
}

static int spectrum(const fd_linalg *p) {
    const int64_t m = max(p->rows, p->cols), n = min(p->rows, p->cols);
    /* Jacobi's method takes several times the work, which only full lanes make up for. */
    const int64_t most = p->count >= WIDTH ? 4 + WIDTH : 4;
    if (!p->any_sign || n > most || m > MOST_IN_LANES) return decompose(p);
    const size_t bytes = (2 * m + n + 1) * n * sizeof(vec);
    const group_function run = p->routine == FD_SVD ? svd_in_lanes : eigh_in_lanes;
    return for_groups(run, p, WIDTH, bytes, 20 * (m + 8) * n * n);
}
