/* Elementwise functions that iterate or branch too much to be part of a fused loop.
 *
 * The series are those of chapters 5 and 8 of the NIST Digital Library of Mathematical Functions.
 */
#include <complex.h>
#include <float.h>
#include <math.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "../kernels.h"
#include "../runtime/pool.h"
#include "special.h"

#define EULER_GAMMA 0.57721566490153286061
/* Below this `a`, an incomplete function is so near 1 that its complement needs a series of its own. */
#define TINY 0.01

enum {
    /* Enough for gamma's `a` up to about 1e8, and beta's parameters up to about 1e10. Past that the result
     * is NaN near the mean, not an unconverged guess. */
    GAMMA_TERMS = 100000,
    BETA_TERMS = 20000,
};

/* The C library does not promise whole factorials. */
static double gamma_function(double x) {
    if (!(x >= 1 && x <= 23 && x == floor(x))) return tgamma(x);
    double product = 1;
    while (--x > 1) product *= x;
    return product;
}

/* lgamma(x) - (x - 1/2) log(x) + x - log(2 pi) / 2, for x > 0. `lgamma` itself writes to a global. */
static double stirling_error(double x) {
    if (x < LARGE) return log(tgamma(x + 1)) - (x + 0.5) * log(x) + x - HALF_LOG_TAU;
    double total = 0;
    for (int k = 16; k; k -= 2) total = total * (1 / (x * x)) + BERNOULLI[k / 2 - 1] / (k * (k - 1));
    return total / x;
}

/* ---- polygamma ---- */

/* The sum of (x + k)^-s over k >= 0, times x^(s - 1), for large x, by Euler and Maclaurin. */
static double zeta_tail(double s, double x) {
    const double inverse = 1 / x;
    double term = 1 / (s - 1), total = term + 0.5 * inverse;
    _Pragma("GCC unroll 8") for (int k = 2; k <= 16; k += 2) {
        term *= (s + (k - 3)) * (s + (k - 2)) * (1.0 / (k * (k - 1))) * inverse * inverse;
        total += BERNOULLI[k / 2 - 1] * term;
    }
    return total;
}

/* n! zeta(n + 1, x), for x >= 0. */
static double polygamma_size(double n, double x) {
    if (n <= 8) {
        const double factorial = gamma_function(n + 1);
        double total = 0;
        for (int k = LARGE; k >= 0; k--) {
            const double inverse = 1 / (x + k);
            double term = factorial * (k == LARGE ? zeta_tail(n + 1, x + k) : inverse);
            for (int power = 0; power < n; power++) term *= inverse;
            total += term;
        }
        return total;
    }
    /* The factorial goes inside the powers, where it cannot overflow. */
    const double s = n + 1, root = s * exp((HALF_LOG_TAU + stirling_error(s) - 0.5 * log(s)) / s - 1);
    /* At a high order the series diverges. It is negligible there, but could overflow with the wrong sign. */
    double total = pow(root / (x + LARGE), n) * root * zeta_tail(s, x + LARGE);
    if (total < 0) total = 0;
    for (int k = LARGE - 1; k >= 0; k--) total += pow(root / (x + k), s);
    return total;
}

/* For a whole n from 1 up. Below 0 it is the sum over all the poles, less those above 0. */
static double polygamma(double n, double x) {
    if (!(n >= 1)) return NAN;
    const double parity = floor(n / 2) == n / 2 ? -1 : 1, z = x - rint(x);
    if (!(x < 0)) return parity * polygamma_size(n, x);
    const double both_sides = polygamma_size(n, fabs(z)) + parity * polygamma_size(n, 1 - fabs(z));
    return (z < 0 ? both_sides : parity * both_sides) - polygamma_size(n, 1 - x);
}

/* lgamma(x + a) - lgamma(x), for x >= 1 and a tiny `a`, by its Taylor series. */
static double gammaln_rise(double x, double a) {
    double digamma = log(x + LARGE) - 0.5 / (x + LARGE), power = 1;
    for (int k = 2; k <= 16; k += 2) digamma -= BERNOULLI[k / 2 - 1] / k * (power /= (x + LARGE) * (x + LARGE));
    for (int k = LARGE - 1; k >= 0; k--) digamma -= 1 / (x + k);
    double total = 0;
    for (int n = 7; n; n--) total = (total + polygamma(n, x)) * a / (n + 1);
    return a * ((x == 1 ? -EULER_GAMMA : digamma) + total);
}

/* ---- the incomplete gamma functions ---- */

/* The lower function over the kernel, for x < a + 1. */
static double gamma_series(double a, double x) {
    double term = 1 / a, total = term;
    for (int n = 1; n < GAMMA_TERMS; n++) {
        total += term *= x / (a + n);
        if (!(term > 1e-18 * total)) return total;
    }
    return NAN;
}

/* The upper function over the kernel, for x >= a + 1: Legendre's continued fraction, by Lentz's method. */
static double gamma_fraction(double a, double x) {
    double value = x - a + 1, ratio = value, inverse = 0;
    for (int n = 1; n < GAMMA_TERMS; n++) {
        const double above = n * (a - n), below = x - a + (2 * n + 1);
        inverse = 1 / (below + above * inverse), ratio = below + above / ratio;
        value *= ratio * inverse;
        if (!(fabs(ratio * inverse - 1) > DBL_EPSILON)) return 1 / value;
    }
    return NAN;
}

static double incomplete_gamma(double a, double x, bool upper) {
    const bool full = a == 0 || x == INFINITY, empty = x == 0 || a == INFINITY, below = x - a < 1;
    if (!(a >= 0 && x >= 0) || (full && empty)) return NAN;
    if (full || empty) return full != upper;
    if (upper && below && a < TINY) {
        double term = 1, series = 0;
        for (int n = 1; n <= 20; n++) series += (term *= -x / n) / (a + n);
        return -expm1(a * log(x) - gammaln_rise(1, a) + log1p(a * series));
    }
    /* x^a exp(-x) / gamma(a), measured from the mean so that a large `a` keeps its digits. */
    const double ratio = 2 * fabs(x - a) < a ? log1p((x - a) / a) : log(x) - log(a);
    const double kernel = exp(a * ratio - (x - a) + 0.5 * log(a) - HALF_LOG_TAU - stirling_error(a));
    double near = kernel * (below ? gamma_series(a, x) : gamma_fraction(a, x));
    if (near > 1) near = 1;
    return below != upper ? near : 1 - near;
}

/* ---- the incomplete beta functions ---- */

/* x^a (1 - x)^b / beta(a, b), measured from the mean. */
static double beta_kernel(double a, double b, double x) {
    const double excess = x * b - (1 - x) * a, log_a = log(a), log_b = log(b), log_sum = log(a + b);
    const double left = 2 * fabs(excess) < a ? log1p(excess / a) : log(x) + (log_sum - log_a);
    const double right = 2 * fabs(excess) < b ? log1p(-excess / b) : log1p(-x) + (log_sum - log_b);
    const double errors = stirling_error(a + b) - stirling_error(a) - stirling_error(b);
    return exp(a * left + b * right + 0.5 * (log_a + log_b - log_sum) - HALF_LOG_TAU + errors);
}

/* DiDonato and Morris's continued fraction (1992), by Lentz's method. `shortfall` is a - (a + b) x. */
static double beta_fraction(double a, double b, double x, double shortfall) {
    double value = a / (a + 1) * (shortfall + 1), ratio = value, inverse = 0;
    for (int m = 1; m < BETA_TERMS; m++) {
        const double span = a + (2 * m - 1), step = m * (b - m) * x / span;
        const double above = (a + (m - 1)) / span * ((a + b + (m - 1)) * x) * step;
        const double below = m + step + (a + m) / (span + 2) * (shortfall + 1 + m * (2 - x));
        inverse = 1 / (below + above * inverse), ratio = below + above / ratio;
        value *= ratio * inverse;
        if (!(fabs(ratio * inverse - 1) > DBL_EPSILON)) return value;
    }
    return NAN;
}

/* The upper function for a tiny `a`, and x below the mean. */
static double beta_complement(double a, double b, double x, double log_x) {
    double term = 1, series = 0;
    for (int n = 1; n < 56; n++) series += (term *= (n - b) * x / n) / (a + n);
    const double scale = gammaln_rise(b + 1, a) - gammaln_rise(1, a) - log1p(a / b); /* -log(a beta(a, b)) */
    return -expm1(a * log_x + scale + log1p(a * series));
}

static double incomplete_beta(double a, double b, double x, bool upper) {
    const bool at_zero = a == 0 || b == INFINITY, at_one = b == 0 || a == INFINITY; /* where all the mass is */
    if (!(a >= 0 && b >= 0 && x >= 0 && x <= 1) || (at_zero && at_one)) return NAN;
    if (x == 0 || x == 1 || at_zero || at_one) return (x == 1 || (at_zero && x > 0)) != upper;
    /* The fraction converges quickly on the near side of the mean. The other side is its mirror image. */
    const double shortfall = (1 - x) * a - x * b;
    const bool mirror = shortfall + 1 - 2 * x < 0;
    double out;
    if (mirror != upper && (mirror ? b : a) < TINY) {
        out = mirror ? beta_complement(b, a, 1 - x, log1p(-x)) : beta_complement(a, b, x, log(x));
    } else {
        out = beta_kernel(a, b, x) / (mirror ? beta_fraction(b, a, 1 - x, -shortfall) : beta_fraction(a, b, x, shortfall));
        if (mirror != upper) out = 1 - out;
    }
    return out < 0 ? 0 : out > 1 ? 1 : out;
}

/* ---- complex numbers ---- */

/* With NumPy's special cases: a base of 0, and small whole exponents, which are multiplied out. */
static double complex complex_power(double complex z, double complex exponent) {
    const double count = fabs(creal(exponent));
    if (exponent == 0) return 1;
    if (z == 0) return creal(exponent) > 0 ? 0 : __builtin_complex((double)NAN, (double)NAN);
    if (cimag(exponent) != 0 || !(count < 100) || count != floor(count)) return cpow(z, exponent);
    double complex product = z;
    for (int bit = 30 - __builtin_clz((unsigned)count); bit >= 0; bit--)
        product = (int)count >> bit & 1 ? product * product * z : product * product;
    return creal(exponent) < 0 ? 1 / product : product;
}

#define ELEMENT(operand, kind) \
    (p->single ? ((const float kind *)p->operand)[i * p->operand##_step] \
               : ((const double kind *)p->operand)[i * p->operand##_step])

static double real_function(const fd_special *p, int64_t i) {
    const double a = ELEMENT(a, );
    switch (p->function) {
    case FD_GAMMA: return gamma_function(a);
    case FD_POLYGAMMA: return polygamma(a, ELEMENT(b, ));
    case FD_GAMMAINC:
    case FD_GAMMAINCC: return incomplete_gamma(a, ELEMENT(b, ), p->function == FD_GAMMAINCC);
    default: return incomplete_beta(a, ELEMENT(b, ), ELEMENT(c, ), p->function == FD_BETAINCC);
    }
}

/* Each part of atan(z) and atanh(z) has the sign of that part of z. On the branch cuts, musl's do not. */
static double complex with_signs_of(double complex z, double complex w) {
    return __builtin_complex(copysign(creal(w), creal(z)), copysign(cimag(w), cimag(z)));
}

static double complex complex_function(const fd_special *p, int64_t i) {
    const double complex z = ELEMENT(a, complex);
    switch (p->function) {
    case FD_CPOW: return complex_power(z, ELEMENT(b, complex));
    case FD_CASIN: return casin(z);
    case FD_CACOS: return cacos(z);
    case FD_CATAN: return with_signs_of(z, catan(z));
    case FD_CASINH: return casinh(z);
    case FD_CACOSH: return cacosh(z);
    default: return with_signs_of(z, catanh(z));
    }
}

/* ---- running them ---- */

enum { PER_TASK = 128, CYCLES_EACH = 300 };

static int64_t task_end(int64_t task, int64_t count) {
    return count < (task + 1) * PER_TASK ? count : (task + 1) * PER_TASK;
}

static int run_tasks(fd_task run, const void *problem, int64_t count, double cycles_each) {
    const int64_t tasks = (count + PER_TASK - 1) / PER_TASK;
    if (tasks > 1 && fd_threads_for((double)count * cycles_each) > 1) fd_parallel(run, (void *)problem, tasks);
    else for (int64_t task = 0; task < tasks; task++) run((void *)problem, task);
    return 0;
}

static void run_special_task(void *context, int64_t task) {
    const fd_special *p = context;
    const int64_t end = task_end(task, p->count);
    for (int64_t i = task * PER_TASK; i < end; i++) {
        if (p->function < FD_CPOW) {
            const double y = real_function(p, i);
            if (p->single) ((float *)p->result)[i] = (float)y;
            else ((double *)p->result)[i] = y;
        } else {
            const double complex w = complex_function(p, i);
            if (p->single) ((float complex *)p->result)[i] = (float complex)w;
            else ((double complex *)p->result)[i] = w;
        }
    }
}

int fd_special_function(const fd_special *p) { return run_tasks(run_special_task, p, p->count, CYCLES_EACH); }

static void run_partial_task(void *context, int64_t task) {
    const fd_partial *p = context;
    int64_t size = 1;
    for (int k = 0; k < p->operands; k++) size *= p->orders[k] + 1;
    (size <= 2 ? fd_partials_2 : size <= 4 ? fd_partials_4 : fd_partials_64)(p, task * PER_TASK, task_end(task, p->count));
}

int fd_partial_derivative(const fd_partial *p) { return run_tasks(run_partial_task, p, p->count, 10 * CYCLES_EACH); }

/* ---- the inner loops of ufuncs ---- */

enum { LOOP_SLOTS = 1024 }; /* several times the number of loops that fandhe.scipy.special uses */

static struct {
    atomic_int key;
    fd_lapack_loop run;
    void *data;
} loops[LOOP_SLOTS];

/* The slot that holds `key`, or else the free one for it. */
static int find_loop(int key) {
    int slot = key % LOOP_SLOTS;
    for (int found; (found = atomic_load(&loops[slot].key)) && found != key;) slot = (slot + 1) % LOOP_SLOTS;
    return slot;
}

void fd_set_ufunc_loop(int key, fd_lapack_loop loop, void *data) {
    const int slot = find_loop(key);
    if (atomic_load(&loops[slot].key)) return;
    loops[slot].run = loop, loops[slot].data = data;
    atomic_store(&loops[slot].key, key);
}

static void run_ufunc_task(void *context, int64_t task) {
    const fd_ufunc *p = context;
    const void *const operands[] = {p->a, p->b, p->c, p->d}, *const results[] = {p->w, p->x, p->y, p->z};
    /* The spare sizes and steps are those of a gufunc's core axes, which have one element. */
    long sizes[] = {task_end(task, p->count) - task * PER_TASK, 1, 1}, steps[10] = {0};
    char *arrays[8];
    for (int i = 0; i < p->operands + p->results; i++) {
        steps[i] = p->steps[i];
        arrays[i] = (char *)(i < p->operands ? operands[i] : results[i - p->operands]) + task * PER_TASK * steps[i];
    }
    const int slot = find_loop(p->key);
    loops[slot].run(arrays, sizes, steps, loops[slot].data);
}

int fd_ufunc_loop(const fd_ufunc *p) {
    return !atomic_load(&loops[find_loop(p->key)].key) || run_tasks(run_ufunc_task, p, p->count, CYCLES_EACH);
}
