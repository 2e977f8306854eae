/* Fourier transforms of one length, one in each lane, by Stockham's passes. */
#pragma once
#include "../simd.h"

enum { LARGEST_RADIX = 61 };

typedef struct {
    vec re, im;
} cvec;

typedef struct {
    real re, im;
} root;

/* exp(-2 pi i k / n). The angle is reduced in integers, so symmetric roots agree and 1 and i are exact. */
static root unit_root(int64_t k, int64_t n) {
    const int64_t quarter = (8 * k + n) / (2 * n), rest = 4 * k - quarter * n;
    const double angle = M_PI_2 * (double)rest / (double)n;
    const real c = (real)cos(angle), s = (real)sin(angle);
    return (root[]){{c, -s}, {-s, -c}, {-c, s}, {s, c}}[quarter % 4];
}

INLINE cvec plus(cvec x, cvec y) { return (cvec){x.re + y.re, x.im + y.im}; }
INLINE cvec minus(cvec x, cvec y) { return (cvec){x.re - y.re, x.im - y.im}; }
INLINE cvec over_i(cvec x) { return (cvec){x.im, -x.re}; }
INLINE cvec swapped(cvec x) { return (cvec){x.im, x.re}; }
INLINE cvec scaled(cvec x, real y) { return (cvec){x.re * y, x.im * y}; }
INLINE cvec times(cvec x, cvec y) {
    return (cvec){multiply_add(x.re, y.re, -(x.im * y.im)), multiply_add(x.re, y.im, x.im * y.re)};
}
INLINE cvec turned(cvec x, root w) { return times(x, (cvec){splat(w.re), splat(w.im)}); }
INLINE cvec add_scaled(cvec total, cvec x, real y) {
    return (cvec){multiply_add(x.re, splat(y), total.re), multiply_add(x.im, splat(y), total.im)};
}

/* `count` complex numbers, which lie in memory as pairs. */
INLINE cvec load_pairs(const real *p, int count) {
    vec low, high = {0};
    if (count == LANES) low = load(p), high = load(p + LANES);
    else if (2 * count <= LANES) low = load_first(p, 2 * count);
    else low = load(p), high = load_first(p + LANES, 2 * count - LANES);
    return (cvec){even_lanes(low, high), SHUFFLE(low, high, RAMP(1, 2))};
}

INLINE void store_pairs(real *p, cvec x, int count) {
    const vec low = zip_low(x.re, x.im), high = zip_high(x.re, x.im);
    if (count == LANES) store(p, low), store(p + LANES, high);
    else if (2 * count <= LANES) store_first(p, low, 2 * count);
    else store(p, low), store_first(p + LANES, high, 2 * count - LANES);
}

INLINE void four_points(cvec *y, int step, cvec a, cvec b, cvec c, cvec d) {
    const cvec even = plus(a, c), odd = plus(b, d), first = minus(a, c), second = over_i(minus(b, d));
    y[0] = plus(even, odd), y[step] = plus(first, second);
    y[2 * step] = minus(even, odd), y[3 * step] = minus(first, second);
}

/* The transform of `radix` points that are `step` apart. Root k of order `radix` is at `roots[k * step]`. */
INLINE void butterfly(const int radix, cvec *restrict y, const cvec *x, int64_t step, const root *roots) {
    if (radix == 2) {
        y[0] = plus(x[0], x[step]), y[1] = minus(x[0], x[step]);
    } else if (radix == 4) {
        four_points(y, 1, x[0], x[step], x[2 * step], x[3 * step]);
    } else if (radix == 8) {
        cvec s[4], d[4];
        UNROLL for (int k = 0; k < 4; k++)
            s[k] = plus(x[k * step], x[(k + 4) * step]), d[k] = minus(x[k * step], x[(k + 4) * step]);
        four_points(y, 2, s[0], s[1], s[2], s[3]);
        four_points(y + 1, 2, d[0], scaled(plus(d[1], over_i(d[1])), (real)M_SQRT1_2), over_i(d[2]),
                    scaled(minus(over_i(d[3]), d[3]), (real)M_SQRT1_2));
    } else {
        /* Points k and radix - k meet conjugate roots, so their sum and difference halve the work. */
        cvec s[LARGEST_RADIX / 2 + 1], d[LARGEST_RADIX / 2 + 1];
        y[0] = x[0];
        _Pragma("GCC unroll 2") for (int k = 1; k <= radix / 2; k++) {
            s[k] = plus(x[k * step], x[(radix - k) * step]), d[k] = minus(x[k * step], x[(radix - k) * step]);
            y[0] = plus(y[0], s[k]);
        }
        _Pragma("GCC unroll 2") for (int j = 1; j <= radix / 2; j++) {
            cvec even = x[0], odd = {{0}, {0}};
            int at = j;
            _Pragma("GCC unroll 2") for (int k = 1; k <= radix / 2; k++) {
                even = add_scaled(even, s[k], roots[at * step].re);
                odd = add_scaled(odd, d[k], roots[at * step].im);
                at += at + j >= radix ? j - radix : j;
            }
            y[j] = minus(even, over_i(odd)), y[radix - j] = plus(even, over_i(odd));
        }
    }
}

/* Turns `done` interleaved transforms of length n / done into `radix` times as many shorter ones. */
INLINE void stockham_pass(const int radix, cvec *restrict to, const cvec *restrict from, int64_t n,
                          int64_t done, const root *roots) {
    const int64_t step = n / radix;
    for (int64_t p = 0; p < step; p += done)
        for (int64_t q = 0; q < done; q++) {
            cvec y[LARGEST_RADIX];
            butterfly(radix, y, from + p + q, step, roots);
            to[radix * p + q] = y[0];
            /* Only a loop of fixed length is sure to be unrolled, which keeps `y` in registers. */
            UNROLL for (int k = 1; k < 8; k++)
                if (k < radix) to[radix * p + q + k * done] = p ? turned(y[k], roots[p * k]) : y[k];
            for (int k = 8; k < radix; k++) to[radix * p + q + k * done] = p ? turned(y[k], roots[p * k]) : y[k];
        }
}

/* The radix for the next pass, or 0 if what is left of the length has only large factors. */
static int next_radix(int64_t n) {
    if (n % 8 == 0 && n != 16 && REGISTERS > 16) return 8;
    if (n % 4 == 0) return 4;
    for (int radix = 2; radix <= LARGEST_RADIX; radix++)
        if (n % radix == 0) return radix;
    return 0;
}

typedef struct {
    int64_t n;
    root *roots;               /* all n of order n */
    unsigned char radices[48]; /* then 0 */
} lane_plan;

/* Returns `x` or `spare`, whichever holds the result. */
static cvec *transform_lanes(const lane_plan *plan, cvec *x, cvec *spare) {
    int64_t done = 1;
    for (const unsigned char *radix = plan->radices; *radix; done *= *radix++) {
        switch (*radix) {
        case 2: stockham_pass(2, spare, x, plan->n, done, plan->roots); break;
        case 3: stockham_pass(3, spare, x, plan->n, done, plan->roots); break;
        case 4: stockham_pass(4, spare, x, plan->n, done, plan->roots); break;
        case 5: stockham_pass(5, spare, x, plan->n, done, plan->roots); break;
        case 8: stockham_pass(8, spare, x, plan->n, done, plan->roots); break;
        default: stockham_pass(*radix | 1, spare, x, plan->n, done, plan->roots);
        }
        cvec *const result = spare;
        spare = x, x = result;
    }
    return x;
}
