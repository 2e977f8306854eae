/* The solvers of structured.c, which includes this file once for real numbers and once for complex ones. */

/* x -= factor y */
static inline void NAMED(subtract)(number *x, number factor, const number *y, int64_t count) {
    for (int64_t i = 0; i < count; i++) x[i] -= factor * y[i];
}

static inline void NAMED(scale)(number *x, number factor, int64_t count) {
    for (int64_t i = 0; i < count; i++) x[i] *= factor;
}

static inline void NAMED(swap)(number *x, number *y, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        const number held = x[i];
        x[i] = y[i], y[i] = held;
    }
}

/* Clears each column of x that is zero in b, whatever the matrix held. */
static void NAMED(keep_zeros)(number *x, const number *b, int64_t n, int64_t k) {
    for (int64_t column = 0; column < k; column++) {
        int64_t i = 0;
        while (i < n && b[i * k + column] == 0) i++;
        if (i == n)
            while (i--) x[i * k + column] = 0;
    }
}

/* Gaussian elimination by columns. Element (i, j) is at [j, lower + upper + i - j] of the factors, which
 * leaves room for what row swaps add to U. The diagonal holds the reciprocals of the pivots. */
static int NAMED(band_lu)(const fd_structured *p, int64_t matrix) {
    const int64_t n = p->rows, l = p->lower, u = p->upper, height = 2 * l + u + 1;
    const number *band = (const number *)p->a + matrix * (l + u + 1) * n;
    number *factors = (number *)p->x + matrix * n * height;
    int64_t *swaps = (int64_t *)p->y + matrix * n, last = 0;
    bool failed = false;
    for (int64_t j = 0; j < n; j++)
        for (int64_t d = -l; d <= l + u; d++)
            factors[j * height + l + d] = d >= 0 && j + d >= u && j + d - u < n ? band[d * n + j] : 0;
    for (int64_t j = 0; j < n; j++) {
        number *column = factors + j * height + l + u;
        const int64_t below = least(l, n - 1 - j);
        int64_t best = 0;
        for (int64_t i = 1; i <= below && !p->definite; i++)
            if (SIZE(column[i]) > SIZE(column[best])) best = i;
        swaps[j] = j + best, last = most(last, least(j + best + u, n - 1));
        for (int64_t t = 0; best && t <= last - j; t++)
            NAMED(swap)(column + t * (height - 1), column + t * (height - 1) + best, 1);
        const bool is_unusable = p->definite ? creal(column[0]) <= 0 : column[0] == 0;
        failed |= is_unusable;
        column[0] = is_unusable ? NAN : 1 / column[0];
        NAMED(scale)(column + 1, column[0], below);
        for (int64_t t = 1; t <= last - j; t++) {
            number *other = column + t * (height - 1);
            NAMED(subtract)(other + 1, other[0], column + 1, below);
        }
    }
    ((bool *)p->z)[matrix] = failed;
    return 0;
}

/* Inlined, so that one column gets loops of its own. */
static inline __attribute__((always_inline)) void NAMED(band_sweeps)(const fd_structured *p, const number *diagonal,
                                                                    const int64_t *swaps, number *x, int64_t k) {
    const int64_t n = p->rows, l = p->lower, reach = l + p->upper, height = l + reach + 1;
    if (p->adjoint) {
        for (int64_t j = 0; j < n; j++) {
            for (int64_t i = least(reach, j); i > 0; i--)
                NAMED(subtract)(x + j * k, CONJ(diagonal[j * height - i]), x + (j - i) * k, k);
            NAMED(scale)(x + j * k, CONJ(diagonal[j * height]), k);
        }
        for (int64_t j = n - 2; j >= 0; j--) {
            for (int64_t i = least(l, n - 1 - j); i > 0; i--)
                NAMED(subtract)(x + j * k, CONJ(diagonal[j * height + i]), x + (j + i) * k, k);
            if (swaps[j] != j) NAMED(swap)(x + j * k, x + swaps[j] * k, k);
        }
        return;
    }
    for (int64_t j = 0; j < n - 1; j++) {
        if (swaps[j] != j) NAMED(swap)(x + j * k, x + swaps[j] * k, k);
        for (int64_t i = 1; i <= least(l, n - 1 - j); i++)
            NAMED(subtract)(x + (j + i) * k, diagonal[j * height + i], x + j * k, k);
    }
    for (int64_t j = n - 1; j >= 0; j--) {
        NAMED(scale)(x + j * k, diagonal[j * height], k);
        for (int64_t i = 1; i <= least(reach, j); i++)
            NAMED(subtract)(x + (j - i) * k, diagonal[j * height - i], x + j * k, k);
    }
}

static int NAMED(band_substitute)(const fd_structured *p, int64_t matrix) {
    const int64_t n = p->rows, k = p->cols, reach = p->lower + p->upper;
    const number *diagonal = (const number *)p->a + matrix * n * (p->lower + reach + 1) + reach;
    const number *b = (const number *)p->b + matrix * n * k;
    const int64_t *swaps = (const int64_t *)p->c + matrix * n;
    number *x = memcpy((number *)p->x + matrix * n * k, b, n * k * sizeof *b);
    if (k == 1) NAMED(band_sweeps)(p, diagonal, swaps, x, 1);
    else NAMED(band_sweeps)(p, diagonal, swaps, x, k);
    NAMED(keep_zeros)(x, b, n, k);
    return 0;
}

/* The entries of a lower triangle are visited in order, and those of an upper one from the last, so a row's
 * diagonal comes after the rest of it. The adjoint takes the same steps backward. */
static int NAMED(sparse_substitute)(const fd_structured *p, int64_t matrix) {
    const int64_t n = p->rows, k = p->cols, entries = p->entries;
    const number *data = (const number *)p->a + matrix * entries, *b = (const number *)p->b + matrix * n * k;
    const int64_t *rows = (const int64_t *)p->c + matrix * entries, *cols = (const int64_t *)p->d + matrix * entries;
    number *x = memcpy((number *)p->x + matrix * n * k, b, n * k * sizeof *b);
    const int64_t step = p->upper != p->adjoint ? -1 : 1;
    if (p->adjoint) rows = cols, cols = (const int64_t *)p->c + matrix * entries;
    for (int64_t e = step < 0 ? entries - 1 : 0; 0 <= e && e < entries; e += step) {
        const number entry = p->adjoint ? CONJ(data[e]) : data[e];
        if (rows[e] == cols[e]) NAMED(scale)(x + rows[e] * k, entry == 0 ? NAN : 1 / entry, k);
        else if (k == 1) x[rows[e]] -= entry * x[cols[e]];
        else NAMED(subtract)(x + rows[e] * k, entry, x + cols[e] * k, k);
    }
    NAMED(keep_zeros)(x, b, n, k);
    return 0;
}

/* The newest term comes last, so that the next step waits for one product only. */
static int NAMED(recurrence)(const fd_structured *p, int64_t matrix) {
    const int64_t n = p->rows, k = p->cols, step = p->adjoint ? -k : k;
    const number *a = (const number *)p->a + matrix * p->entries, *b = (const number *)p->b + matrix * n * k;
    number *x = memcpy((number *)p->x + matrix * n * k, b, n * k * sizeof *b);
    for (int64_t i = 1; i < n; i++) {
        number *row = x + (p->adjoint ? n - 1 - i : i) * k, first = row[0];
        for (int64_t j = least(p->entries, i); j > 0; j--) {
            const number entry = p->adjoint ? CONJ(a[j - 1]) : a[j - 1];
            if (k == 1) first -= entry * row[-j * step];
            else NAMED(subtract)(row, entry, row - j * step, k);
        }
        if (k == 1) row[0] = first;
    }
    NAMED(keep_zeros)(x, b, n, k);
    return 0;
}

/* Levinson's recursion. `first` and `last` are those columns of the inverse of each leading block. The second
 * is stored from its end, so that both grow by a zero after their last element. */
static int NAMED(levinson)(const fd_structured *p, int64_t matrix) {
    const int64_t n = p->rows, k = p->cols;
    const number *t = (const number *)p->a + matrix * (2 * n - 1) + n - 1, *b = (const number *)p->b + matrix * n * k;
    number *x = memcpy((number *)p->x + matrix * n * k, b, n * k * sizeof *b), *first = calloc(2 * n, sizeof *b);
    if (!first) return 1;
    number *last = first + n;
    bool failed = t[0] == 0;
    first[0] = last[0] = 1 / t[0];
    for (int64_t m = 0; m < n; m++) {
        number below = 0, above = 0;
        for (int64_t i = 0; i < m; i++) below += t[m - i] * first[i], above += t[i - m] * last[i];
        failed |= below * above == 1;
        const number scale = 1 / (1 - below * above);
        for (int64_t i = 0; m && i <= m; i++) {
            const number f = first[i], g = last[m - i];
            first[i] = (f - below * g) * scale, last[m - i] = (g - above * f) * scale;
        }
        for (int64_t column = 0; column < k; column++) {
            number *y = x + column, miss = y[m * k];
            for (int64_t i = 0; i < m; i++) miss -= t[m - i] * y[i * k];
            y[m * k] = 0;
            for (int64_t i = 0; i <= m; i++) y[i * k] += miss * last[m - i];
        }
    }
    ((bool *)p->y)[matrix] = failed;
    free(first);
    return 0;
}

/* The substitution of Bartels and Stewart (1972). Zero over zero is zero. */
static int NAMED(sylvester)(const fd_structured *p, int64_t matrix) {
    const int64_t m = p->rows, n = p->cols;
    const number *a = (const number *)p->a + matrix * m * m, *b = (const number *)p->b + matrix * n * n;
    number *x = memcpy((number *)p->x + matrix * m * n, (const number *)p->c + matrix * m * n, m * n * sizeof *a);
    for (int64_t i = m - 1; i >= 0; i--) {
        number *row = x + i * n;
        for (int64_t j = i + 1; j < m; j++)
            if (a[i * m + j] != 0) NAMED(subtract)(row, a[i * m + j], x + j * n, n);
        for (int64_t j = 0; j < n; j++) {
            if (row[j] == 0) continue;
            row[j] /= a[i * m + i] + b[j * n + j];
            NAMED(subtract)(row + j + 1, row[j], b + j * n + j + 1, n - j - 1);
        }
    }
    NAMED(keep_zeros)(x, (const number *)p->c + matrix * m * n, m * n, 1);
    return 0;
}

#undef number
#undef NAMED
#undef CONJ
#undef SIZE
