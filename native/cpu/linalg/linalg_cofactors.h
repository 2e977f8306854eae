/* Cofactors from the SVD, as `_from_singular_values` in fandhe/primitives/linalg/determinants.py states. */
#pragma once
#include "linalg_solve.h"

static number shifted(number x, int64_t exponent) {
    double *parts = (double *)&x;
    for (int i = 0; i < PARTS; i++) parts[i] = ldexp(parts[i], clamp(exponent, -5000, 5000));
    return x;
}

/* The exponent that brings each row to size 1, or with the strides swapped each column, and their sum. */
static int64_t balance(number *a, int64_t n, int64_t row, int64_t col, int64_t *exponents) {
    double overall = 0;
    int64_t sum = 0;
    for (int64_t i = 0; i < n * n; i++) overall = fmax(overall, size_of(a[i]));
    for (int64_t i = 0; i < n; i++) {
        double largest = 0;
        for (int64_t j = 0; j < n; j++) largest = fmax(largest, size_of(a[i * row + j * col]));
        sum += exponents[i] = exponent_of(largest == 0 ? overall : largest);
        for (int64_t j = 0; j < n; j++) a[i * row + j * col] = shifted(a[i * row + j * col], -exponents[i]);
    }
    return sum;
}

/* middle = left middle right */
static int sandwich(const number *left, number *middle, const number *right, int64_t n, number *spare) {
    memset(spare, 0, n * n * ITEM);
    if (subtract_product((update){spare, left, middle, n, n, n, n, false})) return 1;
    memset(middle, 0, n * n * ITEM);
    return subtract_product((update){middle, spare, right, n, n, n, n, false});
}

/* Singular values as fractions and powers of two. A zero counts as 1 in the product of the fractions. */
typedef struct {
    double *fractions, product;
    int64_t *powers, zeros;
} split_values;

/* The product of all the values but i and j, which may be one, over 2^(sum of all powers - least). */
static double product_of_others(const split_values *s, int64_t i, int64_t j, int64_t least) {
    const double first = s->fractions[i], second = i == j ? 1 : s->fractions[j];
    if (s->zeros > (first == 0) + (second == 0)) return 0;
    const double rest = s->product / (first == 0 ? 1 : first) / (second == 0 ? 1 : second);
    return ldexp(rest, least - s->powers[i] - (i == j ? 0 : s->powers[j]));
}

static int cofactors_one(const fd_linalg *p, int64_t matrix, int64_t count, char *memory) {
    const int64_t n = p->rows, size = n * n;
    const number *a = (const number *)p->a + matrix * size, *b = (const number *)p->b + matrix * size;
    number *core = (number *)p->x + matrix * size;
    if (!p->along && all_finite(b, size)) return memcpy(core, b, count * size * ITEM), 0;
    if (!all_finite(a, size)) return fill_nan(core, PARTS * size), 0;

    number *u = (number *)(memory + panel_bytes(n)), *v = u + size, *turned = v + size, *spare = turned + size;
    int64_t *by_row = (int64_t *)(spare + size), *by_col = by_row + n, *order = by_col + n;
    split_values s = {.fractions = (double *)(order + 2 * n), .product = 1, .powers = order + n};
    memcpy(spare, a, size * ITEM);
    int64_t overall = balance(spare, n, n, 1, by_row);
    overall += balance(spare, n, 1, n, by_col);
    lapack_svd(spare, 1, n, n, s.fractions, u);

    int64_t least = INT32_MAX, next = INT32_MAX;
    for (int64_t i = 0; i < n; i++) {
        const int power = s.powers[i] = exponent_of(s.fractions[i]);
        s.fractions[i] = ldexp(s.fractions[i], -power);
        s.zeros += s.fractions[i] == 0, s.product *= s.fractions[i] == 0 ? 1 : s.fractions[i];
        const int carried = exponent_of(s.product);
        s.product = ldexp(s.product, -carried), overall += power + carried;
        next = min(next, max(least, power)), least = min(least, power);
    }
    number phase = 1;
    for (int side = 0; side < 2; side++) {
        elimination e = {memcpy(spare, side ? v : u, size * ITEM), n, order, 1, (number *)memory};
        if (lu_blocked(&e)) return 1;
        phase *= side ? conjugate(phase_of(spare, n, e.sign)) : phase_of(spare, n, e.sign);
    }

    /* The cofactors are linear in conj(U) and V^T, so `core` holds their conjugate until the end. */
    memset(core, 0, size * ITEM);
    if (p->along) {
        least += next;
        for (int64_t i = 0; i < size; i++) core[i] = shifted(b[i], -by_row[i / n] - by_col[i % n]);
        store_adjoint(turned, u, n, n, n);
        if (sandwich(turned, core, v, n, spare)) return 1;
        store_adjoint(spare, core, n, n, n);
    }
    for (int64_t i = 0; i < n; i++) {
        number diagonal = p->along ? 0 : product_of_others(&s, i, i, least);
        for (int64_t j = 0; p->along && j < n; j++) {
            const double pair = i == j ? 0 : product_of_others(&s, i, j, least);
            diagonal += pair * spare[j * n + j], core[i * n + j] = -pair * spare[i * n + j];
        }
        core[i * n + i] = diagonal;
    }
    store_adjoint(turned, v, n, n, n);
    if (sandwich(u, core, turned, n, spare)) return 1;
    for (int64_t i = 0; i < size; i++)
        core[i] = shifted(phase * conjugate(core[i]), overall - least - by_row[i / n] - by_col[i % n]);
    return 0;
}

static int cofactors(const fd_linalg *p) {
    const int64_t n = p->rows;
    const double cycles = !p->along ? n * n : n > MOST_SHARED ? 0 : 5000 + (400.0 + 8 * n) * n * n;
    return for_groups(cofactors_one, p, 1, panel_bytes(n) + 4 * n * n * ITEM + 5 * n * sizeof(int64_t), cycles);
}
