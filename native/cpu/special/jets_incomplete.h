/* The incomplete gamma and beta functions and the Hurwitz zeta function, on jets.
 *
 * The value of a result may be off by a constant, since only derivatives are asked for.
 */

/* A continued fraction as a sum of differences, by Steed's method. */
typedef struct {
    jet value, change, ratio;
} fraction;

static fraction start_fraction(jet whole, jet above, jet below) {
    const jet ratio = inverse(below), change = mul(above, ratio);
    return (fraction){add(whole, change), change, ratio};
}

/* Takes in one more level, and says whether the fraction has converged. */
static bool extend_fraction(fraction *f, jet above, jet below) {
    const jet part = mul(above, f->ratio);
    f->ratio = inverse(add(below, part));
    f->change = times(mul(mul(part, f->ratio), f->change), -1);
    f->value = add(f->value, f->change);
    return negligible(f->change, f->value);
}

/* log(mean^a exp(-mean) / gamma(a + 1)). `excess` is mean - a, with the digits that a large `a` needs. */
static jet log_poisson(jet a, jet mean, jet excess) {
    if (a.c[0] < LARGE + DEGREE) return sub(sub(mul(a, logarithm(mean)), mean), log_gamma(plus(a, 1)));
    const jet log_a = logarithm(a), rest = add(times(log_a, 0.5), stirling(a));
    if (2 * fabs(excess.c[0]) < a.c[0]) return sub(mul(a, log1pmx(over(excess, a))), rest);
    return sub(sub(mul(a, sub(logarithm(mean), log_a)), excess), rest);
}

/* At an end of the range, where the function vanishes like distance^exponent. */
static jet at_end(double exponent, int order) { return number(!order || exponent > order ? 0 : NAN); }

static jet incomplete_gamma(jet a, jet x, int x_order) {
    if (!(a.c[0] >= 0 && x.c[0] >= 0)) return number(NAN);
    if (x.c[0] == 0) return at_end(a.c[0], x_order);
    if (x.c[0] == INFINITY || a.c[0] == INFINITY) return number(0);
    const jet excess = sub(x, a), kernel = exponential(log_poisson(a, x, excess));
    if (norm(kernel) == 0) return kernel;
    if (excess.c[0] < 1) {
        jet term = number(1), total = term;
        for (int n = 1; n < MAX_TERMS; n++) {
            total = add(total, term = mul(term, over(x, plus(a, n))));
            if (negligible(term, total)) return mul(kernel, total);
        }
        return number(NAN);
    }
    fraction f = start_fraction(plus(excess, 1), plus(a, -1), plus(excess, 3));
    for (int n = 2; n < MAX_TERMS; n++)
        if (extend_fraction(&f, times(plus(a, -n), n), plus(excess, 2 * n + 1)))
            return times(over(mul(kernel, a), f.value), -1);
    return number(NAN);
}

/* DiDonato and Morris's continued fraction (1992), for x below the mean. y is 1 - x. */
static jet beta_tail(jet a, jet b, jet x, jet y) {
    const jet n = add(a, b), shortfall = sub(mul(a, y), mul(b, x)), lead = plus(shortfall, 1);
    const jet logs = add(log_poisson(a, mul(n, x), times(shortfall, -1)), log_poisson(b, mul(n, y), shortfall));
    const jet kernel = mul(exponential(sub(logs, log_poisson(n, n, number(0)))), over(b, n));
    if (norm(kernel) == 0) return kernel;
    fraction f;
    for (int m = 1; m < MAX_TERMS; m++) {
        const jet span = plus(a, 2 * m - 1), step = over(mul(times(plus(b, -m), m), x), span);
        const jet above = over(mul(mul(plus(n, m - 1), x), step), span);
        const jet share = over(plus(a, m), plus(span, 2));
        const jet below = add(plus(step, m), mul(share, add(lead, times(plus(y, 1), m))));
        /* The factor `a` of the first level has been cancelled against the kernel's. */
        if (m == 1) f = start_fraction(over(lead, plus(a, 1)), above, below);
        else if (extend_fraction(&f, mul(above, plus(a, m - 1)), below)) return over(kernel, f.value);
    }
    return number(NAN);
}

static jet incomplete_beta(jet a, jet b, jet x, int x_order) {
    const jet y = plus(times(x, -1), 1);
    if (!(a.c[0] >= 0 && b.c[0] >= 0 && x.c[0] >= 0 && y.c[0] >= 0)) return number(NAN);
    if (x.c[0] == 0 || y.c[0] == 0) return at_end(x.c[0] == 0 ? a.c[0] : b.c[0], x_order);
    if (a.c[0] == INFINITY || b.c[0] == INFINITY) return number(0);
    if (y.c[0] * (a.c[0] + 1) >= x.c[0] * (b.c[0] + 1)) return beta_tail(a, b, x, y);
    return times(beta_tail(b, a, y, x), -1);
}

/* By the formula of Euler and Maclaurin. Left of the critical strip it is Riemann's, by reflection. */
static jet zeta(jet s, jet q) {
    if (!(q.c[0] > 0 && s.c[0] > -INFINITY)) return number(NAN);
    if (s.c[0] == INFINITY) return number(q.c[0] >= 1 ? 0 : NAN);
    if (s.c[0] < -0.5) {
        const jet mirrored = plus(times(s, -1), 1);
        const jet size = exponential(sub(log_gamma(mirrored), times(mirrored, 2 * HALF_LOG_TAU)));
        return mul(mul(size, times(sinpi(times(s, 0.5), 0), 2)), zeta(mirrored, q));
    }
    jet total = number(0), power;
    for (int n = 0;; n++, q = plus(q, 1)) {
        power = exponential(times(mul(s, logarithm(q)), -1));
        if (q.c[0] >= 15 + 2 * (s.c[0] + DEGREE)) break;
        total = add(total, power);
        if (s.c[0] > 20 && n && negligible(power, total)) return total;
    }
    jet term = times(over(s, q), 0.5), tail = plus(over(q, plus(s, -1)), 0.5);
    for (int k = 2; k <= 16; k += 2) {
        tail = add(tail, times(term, BERNOULLI[k / 2 - 1]));
        term = times(mul(term, mul(over(plus(s, k - 1), q), over(plus(s, k), q))), 1. / ((k + 1) * (k + 2)));
    }
    return add(total, mul(power, tail));
}
