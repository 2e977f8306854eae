/* The hypergeometric functions 0F1, 1F1 and 2F1 and the classical orthogonal polynomials, on jets.
 *
 * The power series is summed where it converges without cancelling. From there, Taylor steps along the
 * differential equation reach any other point. Unlike the connection formulas, they have no degenerate cases.
 */

typedef struct {
    int count; /* of the upper parameters */
    jet upper[2], lower;
} hypergeometric;

/* The function and x times its slope, both over exp(scale). */
typedef struct {
    jet value, slope;
    double scale;
} solution;

static bool ends_series(jet a) { return a.c[0] <= 0 && a.c[0] == rint(a.c[0]) && is_constant(a); }

static double rescale(solution *s) {
    const double size = norm(s->value) + norm(s->slope);
    if (!(size > 1e100 || (size < 1e-100 && size > 0))) return 1;
    s->value = times(s->value, 1 / size), s->slope = times(s->slope, 1 / size), s->scale += log(size);
    return 1 / size;
}

/* Returns the factor by which cancellation has magnified the rounding errors. */
static double power_series(const hypergeometric *f, jet x, solution *s) {
    jet term = number(1);
    double largest = 1;
    *s = (solution){term, number(0), 0};
    for (int n = 0; n < MAX_TERMS; n++) {
        jet ratio = over(x, times(plus(f->lower, n), n + 1));
        double bound = fabs(ratio.c[0]);
        for (int i = 0; i < f->count; i++)
            ratio = mul(ratio, plus(f->upper[i], n)), bound *= fabs(f->upper[i].c[0]) + n;
        term = mul(term, ratio);
        s->value = add(s->value, term), s->slope = add(s->slope, times(term, n + 1));
        const double factor = rescale(s);
        term = times(term, factor), largest = fmax(largest * factor, norm(term));
        const bool falls = bound < 1 && f->lower.c[0] + n > 0 && n >= DEGREE;
        if (!(norm(term) > 0) || (falls && negligible(times(term, n + 1), s->value))) return largest / norm(s->value);
    }
    return NAN;
}

/* Carries the solution of P y'' + Q y' + R y = 0 from `x` to `end`. */
static bool continue_solution(const hypergeometric *f, double x, jet end, solution *s) {
    const double p2 = -(f->count == 2);
    const jet q1 = f->count == 2 ? times(plus(add(f->upper[0], f->upper[1]), 1), -1) : number(-f->count);
    jet r = number(-1);
    for (int i = 0; i < f->count; i++) r = mul(r, f->upper[i]);
    for (int steps = 0; steps < MAX_TERMS / 20; steps++) {
        const double far = 1 + p2 * x, p1 = far + p2 * x;
        const jet q0 = add(f->lower, times(q1, x));
        const double rate = fabs(q0.c[0] / x / far) + sqrt((fabs(r.c[0]) + fabs(q1.c[0])) / fabs(x)) / sqrt(far);
        const double reach = fmin(0.4 * fmin(fabs(x), p2 ? far : INFINITY), 2 / rate);
        const bool last = fabs(end.c[0] - x) <= reach;
        const double step = (x + copysign(reach, x)) - x;
        const jet part = last ? times(plus(end, -x), 1 / step) : number(1);
        jet before = s->value, now = times(s->slope, step / x), power = part, slope = now;
        s->value = add(before, mul(now, part));
        for (int n = 0, quiet = 0; quiet < 2 && n < 1000; n++) {
            const jet first = times(mul(plus(q0, p1 * n), now), n + 1);
            const jet second = times(mul(plus(add(times(q1, n), r), p2 * n * (n - 1)), before), step);
            before = now, now = times(add(first, second), -step / x / far / ((n + 1) * (n + 2)));
            const jet term = mul(now, power = mul(power, part));
            s->value = add(s->value, term), slope = add(slope, times(now, n + 2));
            quiet = n >= DEGREE && negligible(times(term, n + 2), s->value) ? quiet + 1 : 0;
        }
        if (last) return true;
        x += step;
        s->slope = times(slope, x / step);
        rescale(s);
    }
    return false;
}

/* The function times exp(log_factor), or NaN if fewer than nine digits would be left. */
static jet hypergeometric_value(const hypergeometric *f, jet x, jet log_factor) {
    const double size = fabs(x.c[0]);
    const bool converges = f->count < 2 || size <= 0.75 || ends_series(f->upper[0]) || ends_series(f->upper[1]);
    if (!isfinite(size)) return number(NAN);
    solution s, near;
    double loss = converges ? power_series(f, x, &s) : INFINITY;
    if (!(loss < 100) && (f->count < 2 || x.c[0] < 1)) {
        double start = f->count == 2 && size > 1 ? -0.5 : x.c[0] / 2, near_loss;
        while ((near_loss = power_series(f, number(start), &near)) > 100) start /= 2;
        /* The equation's other solution grows like x^(1 - c), until the function's own oscillations begin. */
        const double growth = near_loss * pow(fmin(size / fabs(start), 1e3), fmax(0, -f->lower.c[0]));
        if (growth < loss && continue_solution(f, start, x, &near)) s = near, loss = growth;
    }
    return loss < 1e7 ? mul(s.value, exponential(plus(log_factor, s.scale))) : number(NAN);
}

static jet hyp0f1(jet c, jet x) { return hypergeometric_value(&(hypergeometric){.lower = c}, x, number(0)); }

/* Kummer's transformation keeps the terms of one sign. */
static jet hyp1f1(jet a, jet c, jet x) {
    if (x.c[0] >= 0 || ends_series(a)) return hypergeometric_value(&(hypergeometric){1, {a}, c}, x, number(0));
    return hypergeometric_value(&(hypergeometric){1, {sub(c, a)}, c}, times(x, -1), x);
}

/* The logarithm of |gamma(x)|, whose sign it multiplies into *sign. */
static jet signed_log_gamma(jet x, double *sign) {
    if (!(x.c[0] <= 0)) return log_gamma(x);
    const jet wave = sinpi(x, 0);
    *sign *= copysign(1, wave.c[0]);
    return times(add(logarithm(times(wave, copysign(1 / PI, wave.c[0]))), log_gamma(plus(times(x, -1), 1))), -1);
}

static jet hyp2f1(jet a, jet b, jet c, jet x) {
    const jet ca = sub(c, a), cb = sub(c, b), excess = sub(ca, b);
    const bool is_polynomial = ends_series(a) || ends_series(b);
    if (x.c[0] == 1 && !is_polynomial) { /* Gauss's sum */
        double sign = 1;
        if (!(excess.c[0] > 0 && is_constant(x))) return number(NAN);
        const jet above = add(signed_log_gamma(c, &sign), log_gamma(excess));
        const jet below = add(signed_log_gamma(ca, &sign), signed_log_gamma(cb, &sign));
        return times(exponential(sub(above, below)), sign);
    }
    /* Here the function is the smaller of the equation's solutions, and Euler's transformation a polynomial. */
    if (!is_polynomial && (ends_series(ca) || ends_series(cb)))
        return hypergeometric_value(&(hypergeometric){2, {ca, cb}, c}, x, mul(excess, logarithm(plus(times(x, -1), 1))));
    return hypergeometric_value(&(hypergeometric){2, {a, b}, c}, x, number(0));
}

/* Jacobi's, Gegenbauer's or Laguerre's polynomial, by the three-term recurrence. Only Jacobi's reads `b`. */
static jet orthogonal(int function, double degree, jet a, jet b, jet x) {
    if (!(degree == rint(degree) && degree < MAX_TERMS)) return number(NAN);
    if (degree <= 0) return number(0);
    const jet sum = add(a, b);
    jet before = number(1), now = function == FD_GEGENBAUER ? times(mul(a, x), 2) : sub(plus(a, 1), x);
    if (function == FD_JACOBI) now = times(add(sub(a, b), mul(plus(sum, 2), x)), 0.5);
    for (double n = 1; n < degree; n++) {
        jet first = sub(plus(a, 2 * n + 1), x), second = plus(a, n);
        if (function == FD_GEGENBAUER) first = times(mul(plus(a, n), x), 2), second = plus(times(a, 2), n - 1);
        if (function == FD_JACOBI) {
            const jet middle = plus(sum, 2 * n), top = plus(middle, 2), below = mul(plus(sum, n + 1), middle);
            first = mul(plus(middle, 1), add(mul(mul(top, middle), x), mul(sum, sub(a, b))));
            first = over(first, times(below, 2)), second = over(mul(mul(second, plus(b, n)), top), below);
        }
        const jet next = times(sub(mul(first, now), mul(second, before)), 1 / (n + 1));
        before = now, now = next;
    }
    return now;
}
