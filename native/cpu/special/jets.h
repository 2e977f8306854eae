/* Truncated Taylor series in up to four variables. Each has SIZE coefficients.
 *
 * With two coefficients a jet is a dual number. With more, `basis` says which monomial each stands for.
 */

typedef struct {
    double c[SIZE];
} jet;

#define EACH(i) for (int i = 0; i < SIZE; i++)
#define DEGREE (SIZE == 2 ? 1 : basis->degree)
/* Small jets live in registers. */
#if SIZE <= 4
#define OPERATION static inline
#else
#define OPERATION static __attribute__((noinline))
#endif

OPERATION jet number(double x) { return (jet){{x}}; }

OPERATION jet add(jet x, jet y) {
    EACH(i) x.c[i] += y.c[i];
    return x;
}

OPERATION jet sub(jet x, jet y) {
    EACH(i) x.c[i] -= y.c[i];
    return x;
}

OPERATION jet plus(jet x, double y) {
    x.c[0] += y;
    return x;
}

OPERATION jet times(jet x, double y) {
    EACH(i) x.c[i] *= y;
    return x;
}

OPERATION jet mul(jet x, jet y) {
    if (SIZE == 2) return (jet){{x.c[0] * y.c[0], x.c[0] * y.c[1] + x.c[1] * y.c[0]}};
    const monomials *const m = basis;
    jet z = times(x, y.c[0]);
    for (int p = 0; p < m->pairs; p++) z.c[m->left[p] + m->right[p]] += x.c[m->left[p]] * y.c[m->right[p]];
    return z;
}

OPERATION jet over(jet x, jet y) {
    const double first = x.c[0] / y.c[0];
    if (SIZE == 2) return (jet){{first, (x.c[1] - first * y.c[1]) / y.c[0]}};
    const monomials *const m = basis;
    for (int i = 0, p = 0; i < m->size; i++) {
        for (; p < m->pairs && m->left[p] + m->right[p] == i; p++) x.c[i] -= x.c[m->left[p]] * y.c[m->right[p]];
        x.c[i] /= y.c[0];
    }
    return x;
}

OPERATION jet inverse(jet x) { return over(number(1), x); }

OPERATION double norm(jet x) {
    double total = 0;
    EACH(i) total += fabs(x.c[i]);
    return total;
}

OPERATION bool is_constant(jet x) { return norm(plus(x, -x.c[0])) == 0; }

/* Whether adding `term` changes no coefficient of `total`. NaN counts, so that loops end. */
OPERATION bool negligible(jet term, jet total) {
    EACH(i) if (fabs(term.c[i]) > 1e-17 * fabs(total.c[i])) return false;
    return true;
}

/* The sum of series[k] ((x - x0) / unit)^k. */
OPERATION jet compose(jet x, double unit, const double *series) {
    x.c[0] = 0;
    if (norm(x) == 0) return number(series[0]);
    x = times(x, 1 / unit);
    jet total = times(x, series[DEGREE]);
    for (int k = DEGREE - 1; k > 0; k--) total = mul(plus(total, series[k]), x);
    return plus(total, series[0]);
}

OPERATION jet exponential(jet x) {
    double series[SIZE] = {0};
    series[0] = exp(x.c[0]);
    if (series[0] == 0) return number(0);
    for (int k = 1; k <= DEGREE; k++) series[k] = series[k - 1] / k;
    return compose(x, 1, series);
}

OPERATION jet logarithm(jet x) {
    double series[SIZE] = {0};
    series[0] = log(x.c[0]);
    for (int k = 1; k <= DEGREE; k++) series[k] = (k % 2 ? 1. : -1.) / k;
    return compose(x, x.c[0], series);
}

/* log(1 + x) - x, for |x| < 1/2. */
OPERATION jet log1pmx(jet x) {
    const double u = x.c[0], r = u / (2 + u);
    double series[SIZE] = {0}, odd = 0;
    for (int k = 37; k > 1; k -= 2) odd = (odd + 2. / k) * (r * r);
    series[0] = r * (odd - u), series[1] = -u;
    for (int k = 2; k <= DEGREE; k++) series[k] = (k % 2 ? 1. : -1.) / k;
    return compose(x, 1 + u, series);
}

OPERATION jet root(jet x) {
    double series[SIZE] = {0};
    series[0] = sqrt(x.c[0]);
    for (int k = 1; k <= DEGREE; k++) series[k] = series[k - 1] * (1.5 - k) / k;
    return compose(x, x.c[0], series);
}

/* sin(pi (x + quarters / 2)), with exact zeros. */
OPERATION jet sinpi(jet x, int quarters) {
    const double halves = rint(2 * x.c[0]), angle = PI * (x.c[0] - halves / 2), s = sin(angle), c = cos(angle);
    const double cycle[4] = {s, c, -s, -c};
    const int first = (int)fmod(halves, 4) + 4 + quarters;
    double series[SIZE] = {0}, factor = 1;
    for (int k = 0; k <= DEGREE; k++, factor *= PI / k) series[k] = factor * cycle[(first + k) % 4];
    return compose(x, 1, series);
}

/* lgamma(x) - (x - 1/2) log(x) + x, for x >= LARGE. */
static jet stirling(jet x) {
    const jet small = inverse(x), square = mul(small, small);
    jet total = number(0);
    for (int k = 16; k; k -= 2) total = plus(mul(total, square), BERNOULLI[k / 2 - 1] / (k * (k - 1)));
    return plus(mul(total, small), HALF_LOG_TAU);
}

/* For x > 0. Each derivative costs the asymptotic series a digit, so it starts further out. */
static jet log_gamma(jet x) {
    jet product = number(1);
    for (; x.c[0] < LARGE + DEGREE; x = plus(x, 1)) product = mul(product, x);
    return sub(add(sub(mul(plus(x, -0.5), logarithm(x)), x), stirling(x)), logarithm(product));
}
