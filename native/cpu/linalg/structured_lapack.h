/* The routines of structured.c that NumPy's LAPACK does not offer, by way of scipy.linalg.cython_lapack. */
#pragma once

static void *scipy_lapack[FD_SCIPY_ROUTINES];

void fd_set_scipy_lapack(int number, void *function) { scipy_lapack[number] = function; }

/* Every argument of LAPACK's is an address. */
#define V4 void *, void *, void *, void *
#define LAPACK(name, ...) ((void (*)(__VA_ARGS__))scipy_lapack[name])

enum { BLOCK = 64 }; /* working memory for each row, with which LAPACK takes its blocked paths */

static bool is_finite(const double *x, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        if (!isfinite(x[i])) return false;
    return true;
}

static void set_nan(void *x, int64_t doubles) {
    for (int64_t i = 0; i < doubles; i++) ((double *)x)[i] = NAN;
}

/* `from` is [m, n], and a number is `parts` doubles. */
static void transpose(double *to, const double *from, int64_t m, int64_t n, int parts) {
    for (int64_t i = 0; i < m; i++)
        for (int64_t j = 0; j < n; j++)
            for (int part = 0; part < parts; part++) to[(j * m + i) * parts + part] = from[(i * n + j) * parts + part];
}

static void rotate(double complex *x, double complex *y, int64_t count, int64_t step, double complex c, double s) {
    for (int64_t i = 0; i < count * step; i += step) {
        const double complex held = x[i];
        x[i] = c * held + s * y[i], y[i] = conj(c) * y[i] - s * held;
    }
}

/* Makes a real Schur form triangular. Each 2 x 2 block has equal diagonal elements, and is rotated so that
 * one of its eigenvectors is the first axis. */
static void split_blocks(double complex *t, double complex *u, int64_t n) {
    for (int64_t i = 0; i < n - 1; i++) {
        double complex *top = t + i * n + i, *bottom = top + n;
        if (bottom[0] == 0) continue;
        const double below = creal(bottom[0]), frequency = sqrt(fabs(creal(top[1]))) * sqrt(fabs(below));
        const double length = hypot(frequency, below), s = below / length;
        const double complex c = I * (frequency / length);
        rotate(top, bottom, n - i, 1, conj(c), s);
        rotate(t + i, t + i + 1, i + 2, n, c, s);
        rotate(u + i, u + i + 1, n, n, c, s);
        bottom[0] = 0;
    }
}

/* A matrix with no imaginary part takes the real path, so that its real eigenvalues stay exactly real and
 * cannot fall on the wrong side of a branch cut. */
static int schur(const fd_structured *p, int64_t matrix) {
    int n = p->rows, parts = 1, selected, info, room = (BLOCK + 3) * n;
    const int64_t size = (int64_t)n * n, given = 1 + p->is_complex;
    const double *a = (const double *)p->a + matrix * size * given;
    double complex *t = (double complex *)p->x + matrix * size, *u = (double complex *)p->y + matrix * size;
    for (int64_t i = 0; p->is_complex && i < size; i++)
        if (a[2 * i + 1] != 0) parts = 2;
    double *form = malloc((2 * size + 3 * n + room) * parts * sizeof *form);
    if (!form) return 1;
    double *basis = form + size * parts, *w = basis + size * parts, *more = w + 2 * n, *work = more + n;
    for (int64_t i = 0; i < n; i++)
        for (int64_t j = 0; j < n; j++) memcpy(form + (j * n + i) * parts, a + (i * n + j) * given, parts * sizeof *a);
    if (!is_finite(form, size * parts)) info = 1;
    else if (parts == 1)
        LAPACK(FD_DGEES, V4, V4, V4, void *, void *, void *)("V", "N", NULL, &n, form, &n, &selected, w, more, basis,
                                                             &n, work, &room, NULL, &info);
    else
        LAPACK(FD_ZGEES, V4, V4, V4, void *, void *, void *)("V", "N", NULL, &n, form, &n, &selected, w, basis, &n,
                                                             work, &room, more, NULL, &info);
    if (info) {
        set_nan(t, 2 * size), set_nan(u, 2 * size);
    } else if (parts == 2) {
        transpose((double *)t, form, n, n, 2), transpose((double *)u, basis, n, n, 2);
    } else {
        for (int64_t i = 0; i < n; i++)
            for (int64_t j = 0; j < n; j++) t[i * n + j] = form[j * n + i], u[i * n + j] = basis[j * n + i];
        split_blocks(t, u, n);
    }
    free(form);
    return 0;
}

static int packed_lu(const fd_structured *p, int64_t matrix) {
    int m = p->rows, n = p->cols, parts = 1 + p->is_complex, k = least(m, n), info;
    const int64_t size = (int64_t)m * n * parts;
    double *factors = malloc((size + k) * sizeof *factors);
    if (!factors) return 1;
    int *swaps = (int *)(factors + size);
    transpose(factors, (const double *)p->a + matrix * size, m, n, parts);
    LAPACK(FD_DGETRF + p->is_complex, V4, void *, void *)(&m, &n, factors, &m, swaps, &info);
    transpose((double *)p->x + matrix * size, factors, n, m, parts);
    for (int i = 0; i < k; i++) ((int64_t *)p->y)[matrix * k + i] = swaps[i] - 1;
    free(factors);
    return 0;
}

static int qr_order(const fd_structured *p, int64_t matrix) {
    int m = p->rows, n = p->cols, parts = 1 + p->is_complex, room = (BLOCK + 2) * (n + 1), info;
    const int64_t size = (int64_t)m * n * parts;
    double *a = calloc(size + 5 * (int64_t)n + (int64_t)room * parts, sizeof *a);
    if (!a) return 1;
    double *tau = a + size, *norms = tau + 2 * n, *work = norms + 3 * n;
    int *order = (int *)(norms + 2 * n);
    transpose(a, (const double *)p->a + matrix * size, m, n, parts);
    if (p->is_complex)
        LAPACK(FD_ZGEQP3, V4, V4, void *, void *)(&m, &n, a, &m, order, tau, work, &room, norms, &info);
    else LAPACK(FD_DGEQP3, V4, V4, void *)(&m, &n, a, &m, order, tau, work, &room, &info);
    for (int i = 0; i < n; i++) ((int64_t *)p->x)[matrix * n + i] = order[i] - 1;
    free(a);
    return 0;
}

/* Divide and conquer for the whole spectrum, and bisection with inverse iteration for a part. */
static int tridiagonal_eigh(const fd_structured *p, int64_t matrix) {
    int n = p->rows, k = p->cols, first = p->lower + 1, last = p->lower + k, found = k, info = 1;
    double *w = (double *)p->x + matrix * k, *v = p->y ? (double *)p->y + matrix * k * n : NULL, zero = 0;
    const int64_t doubles = 5 * (int64_t)n + 1 + (k == n && v ? (int64_t)n * n : 0);
    double *d = doubles > INT32_MAX ? NULL : malloc((doubles + 7 * (int64_t)n + 2) * sizeof *d);
    if (!d) return 1;
    double *e = d + n, *values = e + n, *work = values + n;
    int room = doubles, integer_room = 5 * n + 3, *integers = (int *)(work + doubles);
    memcpy(d, (const double *)p->a + matrix * 2 * n, 2 * n * sizeof *d);
    if (is_finite(d, 2 * n) && k == n)
        LAPACK(FD_DSTEVD, V4, V4, void *, void *, void *)(v ? "V" : "N", &n, d, e, v ? v : &zero, &n, work, &room,
                                                          integers, &integer_room, &info);
    else if (is_finite(d, 2 * n))
        LAPACK(FD_DSTEVX, V4, V4, V4, V4, void *, void *)(v ? "V" : "N", "I", &n, d, e, &zero, &zero, &first, &last,
                                                          &zero, &found, values, v ? v : &zero, &n, work, integers,
                                                          integers + 5 * n, &info);
    if (info || found != k) set_nan(w, k), set_nan(v, v ? (int64_t)k * n : 0);
    else memcpy(w, k == n ? d : values, k * sizeof *w);
    free(d);
    return 0;
}
