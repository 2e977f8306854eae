/* Bessel functions of a positive x, whose order is a jet. The formulas are from chapter 10 of the DLMF. */

/* K exp(x - *scale), by the trapezoidal rule on 10.32.9, outwards from the peak. */
static jet bessel_k(jet v, double x, double *scale) {
    const double step = fmin(0.2, 0.5 / sqrt(hypot(x, v.c[0])));
    const double peak = rint(fmin(asinh(v.c[0] / x), 700) / step);
    jet total = number(0);
    for (int way = 1; way >= -1; way -= 2) {
        for (double k = peak - (way < 0); k >= 0; k += way) {
            const double t = k * step, half = sinh(t / 2), decay = 2 * x * half * half;
            if (k == peak) *scale = v.c[0] * t - decay;
            const jet rising = exponential(plus(times(v, t), -decay - *scale));
            total = add(total, times(mul(rising, plus(exponential(times(v, -2 * t)), 1)), k ? 0.5 : 0.25));
            if (!(rising.c[0] > 1e-20 * pow(0.1, DEGREE))) break;
        }
    }
    return times(total, step);
}

/* The ratio of order v + 1 to order v, by backward recurrence: of I if `sign` is 1, and of J if it is -1. */
static jet bessel_ratio(jet v, double x, double sign, int terms) {
    jet ratio = number(0);
    for (int k = terms; k; k--) ratio = over(number(x), add(times(plus(v, k), 2), times(ratio, sign * x)));
    return ratio;
}

/* I exp(shift), from the Wronskian. */
static jet bessel_i(jet v, double x, double shift) {
    if (v.c[0] < 0) {
        double scale;
        const jet size = times(v, -1), k = bessel_k(size, x, &scale);
        return add(bessel_i(size, x, shift), times(mul(sinpi(size, 0), k), 2 / PI * exp(scale + (shift - x))));
    }
    double low, high;
    const jet k = bessel_k(v, x, &low), next = bessel_k(plus(v, 1), x, &high);
    const jet ratio = bessel_ratio(v, x, 1, 20 + DEGREE + (int)sqrt((45 + 5 * DEGREE) * x));
    return times(inverse(add(next, times(mul(ratio, k), exp(low - high)))), exp(x + shift - high - log(x)));
}

/* J and Y of the orders v and v + 1, for 0 <= v < 1. It integrates exp(-u) (u + i u^2 / 2x)^(v - 1/2), which
 * gives Hankel's function, by the trapezoidal rule in a variable in which both tails fall doubly exponentially. */
static void hankel_pair(jet v, double x, jet j[2], jet y[2]) {
    const double step = 0.15, knee = fmin(0, log(2 * x)) - 2;
    const jet power = plus(v, -0.5);
    jet real[2] = {number(0), number(0)}, imag[2] = {number(0), number(0)};
    for (int k = 0; k < (9.5 - knee) / step; k++) {
        const double t = knee - 5 + k * step, bend = exp(knee - t), log_u = t - bend, u = exp(log_u), w = u / (2 * x);
        const jet size = times(exponential(plus(times(power, log_u + log(hypot(1, w))), log_u - u)), 1 + bend);
        const jet turn = times(power, atan(w) / PI), c = mul(size, sinpi(turn, 1)), s = mul(size, sinpi(turn, 0));
        real[0] = add(real[0], c), real[1] = add(real[1], times(add(s, times(c, w)), u));
        imag[0] = add(imag[0], s), imag[1] = add(imag[1], times(sub(times(s, w), c), u));
    }
    const jet lag = plus(times(v, 0.5), 0.25), cos_lag = sinpi(lag, 1), sin_lag = sinpi(lag, 0);
    const jet c = add(times(cos_lag, cos(x)), times(sin_lag, sin(x)));
    const jet s = sub(times(cos_lag, sin(x)), times(sin_lag, cos(x)));
    for (int i = 0; i < 2; i++) {
        const jet size = times(exponential(times(log_gamma(plus(v, i + 0.5)), -1)), step * sqrt(2 / (PI * x)));
        j[i] = mul(size, sub(mul(real[i], c), mul(imag[i], s)));
        y[i] = mul(size, add(mul(real[i], s), mul(imag[i], c)));
    }
}

/* J, or Y if `second`. Forward recurrence would lose J past its turning point, so the Wronskian gives it there. */
static jet bessel_jy(jet v, double x, bool second) {
    const jet size = v.c[0] < 0 ? times(v, -1) : v;
    const int whole = (int)size.c[0];
    const jet part = plus(size, -whole);
    jet j[2], y[2];
    hankel_pair(part, x, j, y);
    for (int k = 1; k <= whole; k++) {
        const jet factor = times(plus(part, k), 2 / x);
        const jet next_j = sub(mul(factor, j[1]), j[0]), next_y = sub(mul(factor, y[1]), y[0]);
        j[0] = j[1], j[1] = next_j, y[0] = y[1], y[1] = next_y;
    }
    if (!isfinite(norm(y[1]))) {
        j[0] = number(0);
    } else if (x < size.c[0] + 1) {
        const jet ratio = bessel_ratio(size, x, -1, 20 + DEGREE + (int)((10 + DEGREE) * cbrt(x)));
        j[0] = over(number(2 / PI), times(sub(mul(ratio, y[0]), y[1]), x));
    }
    if (v.c[0] >= 0) return second ? y[0] : j[0];
    return sub(mul(sinpi(size, !second), j[0]), mul(sinpi(size, second ? 3 : 0), y[0]));
}

static jet bessel(int function, jet v, double x) {
    const bool vanishes = function == FD_JV || function == FD_IV || function == FD_IVE;
    if (x == 0 && vanishes && v.c[0] > 0) return number(0);
    if (x == INFINITY && function != FD_IV) return number(0);
    if (!(x > 0 && fabs(v.c[0]) < MAX_TERMS)) return number(NAN);
    if (function == FD_JV || function == FD_YV) return bessel_jy(v, x, function == FD_YV);
    if (vanishes) return x < 1e11 ? bessel_i(v, x, function == FD_IV ? 0 : -x) : number(NAN);
    double scale;
    const jet k = bessel_k(v.c[0] < 0 ? times(v, -1) : v, x, &scale);
    return times(k, exp(function == FD_KV ? scale - x : scale));
}
