/* The matrix exponential, as `_exponential` in fandhe/primitives/linalg/expm.py states it. */
#pragma once
#include "linalg_solve.h"

/* Working matrices: one in each lane, or else a single one that is padded to whole vectors. */
typedef struct {
    int64_t n, count, vectors; /* `count` is WIDTH in lanes, and otherwise 1 */
    bool in_lanes;
    bool is_doubled; /* each matrix has the form [[a, b], [0, a]], as for a derivative */
    int failed;
} layout;

INLINE number *element(const layout *l, lanes *x, int64_t lane, int64_t i, int64_t j) {
    return (number *)x + (i * l->n + j) * l->count + lane;
}

static double one_norm(const layout *l, lanes *x, int64_t lane) {
    enum { COLUMNS = 32 }; /* at a time, since one alone would use little of each cache line */
    double norm = 0;
    for (int64_t first = 0; first < l->n; first += COLUMNS) {
        const int64_t count = min(COLUMNS, l->n - first);
        double sums[COLUMNS];
        for (int64_t j = 0; j < count; j++) sums[j] = size_of(*element(l, x, lane, 0, first + j));
        for (int64_t i = 1; i < l->n; i++)
            for (int64_t j = 0; j < count; j++) sums[j] += size_of(*element(l, x, lane, i, first + j));
        for (int64_t j = 0; j < count; j++)
            if (sums[j] > norm) norm = sums[j];
    }
    return norm;
}

/* to = from * 2^(k * exponent), with an exponent for each matrix, even if that power is out of range. */
static void scale_by_powers(const layout *l, lanes *to, const lanes *from, const int64_t *exponents, int k) {
    mask left = {0};
    for (int i = 0; i < LANES; i++) left[i] = k * exponents[l->in_lanes ? i / PARTS : 0];
    do {
        const mask step = choose(left > 1000, (mask){0} + 1000, choose(left < -1000, (mask){0} - 1000, left));
        for (int64_t i = 0; i < l->vectors; i++) to[i] = from[i] * (vec)((step + 1023) << 52);
        left -= step, from = to;
    } while (any(left != 0));
}

static bool is_doubled(const number *a, int64_t n) {
    const int64_t half = n / 2;
    if (n % 2) return false;
    for (int64_t i = 0; i < half; i++)
        for (int64_t j = 0; j < half; j++)
            if (a[(half + i) * n + j] != 0 || a[(half + i) * n + half + j] != a[i * n + j]) return false;
    return true;
}

/* It takes three products of blocks in place of eight. */
static void subtract_doubled_product(layout *l, number *c, const number *a, const number *b) {
    const int64_t n = l->n, half = n / 2;
    l->failed |= subtract_product((update){c, a, b, half, n, half, n, false});
    l->failed |= subtract_product((update){c + half, a + half, b, half, half, half, n, false});
    for (int64_t i = 0; i < half; i++) memcpy(c + (half + i) * n + half, c + i * n, half * ITEM);
}

static void subtract_square_product(layout *l, lanes *c, const lanes *a, const lanes *b) {
    const int64_t n = l->n;
    if (l->in_lanes) subtract_product_in_lanes(c, a, b, n);
    else if (l->is_doubled) subtract_doubled_product(l, (number *)c, (number *)a, (number *)b);
    else l->failed |= subtract_product((update){(number *)c, (number *)a, (number *)b, n, n, n, n, false});
}

static void multiply(layout *l, lanes *c, const lanes *a, const lanes *b) {
    memset(c, 0, l->vectors * sizeof(vec));
    subtract_square_product(l, c, a, b);
    for (int64_t i = 0; i < l->vectors; i++) c[i] = 0 - c[i];
}

/* The sum of c[2k] A^2k, for k up to 6. */
static void even_series(layout *l, lanes *sum, const double *c, lanes *const powers[3], lanes *spare) {
    for (int64_t i = 0; i < l->vectors; i++) {
        sum[i] = c[2] * powers[0][i] + c[4] * powers[1][i] + c[6] * powers[2][i];
        spare[i] = -(c[8] * powers[0][i] + c[10] * powers[1][i] + c[12] * powers[2][i]);
    }
    for (int64_t i = 0; i < l->n; i++)
        for (int64_t lane = 0; lane < l->count; lane++) *element(l, sum, lane, i, i) += c[0];
    subtract_square_product(l, sum, powers[2], spare);
}

/* x = inv(a) b. Both a and b are overwritten. */
static void divide(layout *l, lanes *x, lanes *a, lanes *b, char *memory) {
    const int64_t n = l->n;
    if (l->in_lanes) {
        lu_in_lanes(a, n, b, n);
        for (int upper = 0; upper < 2; upper++)
            substitute_in_lanes(a, triangle_of(n, n, !upper, false, !upper), b, n, n);
        memcpy(x, b, l->vectors * sizeof(vec));
        return;
    }
    elimination e = {(number *)a, n, (int64_t *)(memory + panel_bytes(n)), 1, (number *)memory};
    substitution s = system_of(e.a, e.order, n, n, true, false);
    s.b = (number *)b, s.x = (number *)x;
    l->failed |= lu_blocked(&e) || substitute(&s);
}

static layout layout_of(const fd_linalg *p) {
    const int64_t n = p->rows;
    if (n <= (p->count >= WIDTH ? 8 : 4)) return (layout){n, WIDTH, n * n, true, false, 0};
    return (layout){n, 1, ceil_div(n * n, WIDTH), false, false, 0};
}

enum { EXPM_MATRICES = 7 };

static int expm_group(const fd_linalg *p, int64_t first, int64_t count, char *memory) {
    layout l = layout_of(p);
    const int64_t n = l.n, size = l.vectors;
    const number *given = (const number *)p->a + first * n * n;
    lanes *a = (lanes *)memory, *powers[] = {a + size, a + 2 * size, a + 3 * size};
    lanes *even = a + 4 * size, *odd = a + 5 * size, *spare = a + 6 * size;
    if (l.in_lanes) to_lanes(a, given, n * n, count);
    else a[size - 1] = (vec){0}, memcpy(a, given, n * n * ITEM), l.is_doubled = is_doubled(given, n);

    int64_t exponents[WIDTH], squarings[WIDTH], most = 0;
    for (int64_t lane = 0; lane < l.count; lane++) exponents[lane] = exponent_of(one_norm(&l, a, lane));
    scale_by_powers(&l, spare, a, exponents, -1);
    multiply(&l, powers[0], spare, spare);
    multiply(&l, powers[1], powers[0], powers[0]);
    multiply(&l, powers[2], powers[1], powers[0]);
    for (int64_t lane = 0; lane < l.count; lane++) {
        const double fourth = one_norm(&l, powers[1], lane), sixth = one_norm(&l, powers[2], lane);
        const double radius = sqrt(fmax(sqrt(fourth), cbrt(sixth)));
        squarings[lane] = radius > 0 ? max(exponent_of(radius / 5.371920351148152) + exponents[lane], 0) : 0;
        exponents[lane] -= squarings[lane], most = max(most, squarings[lane]);
    }
    for (int k = 0; k < 3; k++) scale_by_powers(&l, powers[k], powers[k], exponents, 2 * k + 2);
    scale_by_powers(&l, a, a, squarings, -1);

    double pade[14] = {1};
    UNROLL for (int k = 1; k < 14; k++) pade[k] = pade[k - 1] * (14 - k) / (k * (27 - k));
    even_series(&l, even, pade + 1, powers, spare);
    multiply(&l, odd, a, even);
    even_series(&l, even, pade, powers, spare);
    for (int64_t i = 0; i < size; i++) spare[i] = even[i] + odd[i], even[i] -= odd[i];
    divide(&l, a, even, spare, (char *)(a + EXPM_MATRICES * size));

    for (int64_t step = 0; step < most; step++) {
        mask wanted = {0};
        for (int i = 0; i < LANES; i++) wanted[i] = -(step < squarings[l.in_lanes ? i / PARTS : 0]);
        multiply(&l, spare, a, a);
        for (int64_t i = 0; i < size; i++) a[i] = where(wanted, spare[i], a[i]);
    }
    number *out = (number *)p->x + first * n * n;
    if (l.in_lanes) from_lanes(out, a, n * n, count);
    else memcpy(out, a, n * n * ITEM);
    for (int64_t lane = 0; lane < count; lane++)
        if (!all_finite(given + lane * n * n, n * n)) fill_nan(out + lane * n * n, PARTS * n * n);
    return l.failed;
}

static int expm(const fd_linalg *p) {
    const layout l = layout_of(p);
    const size_t bytes = EXPM_MATRICES * l.vectors * sizeof(vec) + panel_bytes(l.n) + l.n * sizeof(int64_t);
    return for_groups(expm_group, p, l.count, bytes, 1000 + 8.0 * l.vectors * (l.n + 10));
}
