/* Checks the library without Python, so that it can run under sanitizers and emulators.
 *
 * check.sh builds and runs it. With the argument "exhaustive" it instead measures the elementary
 * functions at every float32, and densely in float64.
 */
#include <float.h>
#include <math.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "abi.h"

enum { FUNCTIONS = FD_ERF + 1, MAX_ULPS = 4, CALLERS = 3, BLOCK = 1 << 16 };
static const char *const names[] = {"exp", "log", "tanh", "sin", "cos", "log1p", "expm1", "erf"};
static long double (*const references[])(long double) = {expl, logl, tanhl, sinl, cosl, log1pl, expm1l, erfl};

static _Thread_local uint64_t seed = 1;

static int64_t below(int64_t limit) {
    seed = seed * 6364136223846793005u + 1442695040888963407u;
    return (int64_t)(seed >> 11) % limit;
}

static double uniform(double low, double high) { return low + (high - low) * below(1ll << 53) * 0x1p-53; }

static void require(int condition, const char *what) {
    if (condition) return;
    printf("FAILED on %s: %s\n", fd_variant_name(fd_get_variant()), what);
    exit(1);
}

static double get(const void *x, int size, int64_t i) {
    return size == 4 ? ((float *)x)[i] : ((double *)x)[i];
}

static void set(void *x, int size, int64_t i, double value) {
    if (size == 4) ((float *)x)[i] = (float)value;
    else ((double *)x)[i] = value;
}

/* Small whole numbers and a few NaN, in an allocation with no slack. */
static char *random_array(int size, int64_t count) {
    char *x = malloc(count ? count * size : 1);
    for (int64_t i = 0; i < count; i++) set(x, size, i, below(3000) ? below(9) - 4 : NAN);
    return x;
}

/* Picks a layout, and returns the offset of the first element. */
static int64_t random_strides(int64_t rows, int64_t cols, int64_t *row, int64_t *col) {
    if (below(2)) *row = cols, *col = 1;
    else *row = 1, *col = rows;
    if (below(5) || !rows || !cols) return 0;
    *row = -*row, *col = -*col;
    return rows * cols - 1;
}

static void check_product(int size) {
    static const int64_t limits[] = {3, 10, 40, 150, 1200, 9000};
    int64_t batch, m, n, k;
    do {
        batch = 1 + below(3);
        m = below(limits[below(6)]), n = below(limits[below(6)]), k = below(limits[below(6)]);
    } while (batch * (m + 1) * (n + 1) * (k + 1) > 600000);
    const int64_t a_batch = m * k, b_batch = below(2) * k * n;
    char *a = random_array(size, batch * m * k), *b = random_array(size, (batch - 1) * b_batch + k * n);
    char *c = random_array(size, batch * m * n), *bias = random_array(size, n);
    fd_gemm g = {.m = m, .n = n, .k = k, .c = c, .batch_rank = 1, .batch_shape = &batch};
    g.a_batch = &a_batch, g.b_batch = &b_batch;
    g.a = a + size * random_strides(m, k, &g.a_row, &g.a_col);
    g.b = b + size * random_strides(k, n, &g.b_row, &g.b_col);
    g.bias = below(2) ? bias : NULL, g.activation = (int)below(2), g.zero_wins = (int)below(2);
    require(!(size == 4 ? fd_get_runtime()->gemm_f32 : fd_get_runtime()->gemm_f64)(&g), "out of memory");

    for (int64_t at = 0; at < batch * m * n; at++) {
        const int64_t matrix = at / (m * n), i = at / n % m, j = at % n;
        double sum = g.bias ? get(bias, size, j) : 0, actual = get(c, size, at);
        for (int64_t p = 0; p < k; p++) {
            double x = get(g.a, size, matrix * a_batch + i * g.a_row + p * g.a_col);
            double y = get(g.b, size, matrix * b_batch + p * g.b_row + j * g.b_col);
            if (!g.zero_wins || (x != 0 && y != 0)) sum += x * y;
        }
        if (g.activation == FD_RELU && sum < 0) sum = 0;
        require(actual == sum || (isnan(actual) && isnan(sum)), "product");
    }
    free(a), free(b), free(c), free(bias);
}

static void *check_products(void *start) {
    seed = (uintptr_t)start;
    for (int i = 0; i < 300; i++) check_product(i % 2 ? 4 : 8);
    return NULL;
}

static void increment(void *counts, int64_t task) { ((int *)counts)[task]++; }

static void check_pool(void) {
    int counts[200] = {0}, expected[200] = {0};
    for (int round = 0; round < 20000; round++) {
        const int count = (int)below(round % 10 ? 6 : 200);
        fd_get_runtime()->parallel(increment, counts, count);
        for (int i = 0; i < count; i++) require(counts[i] == ++expected[i], "each task runs once");
    }
}

static double ulps(double actual, long double exact, int size) {
    const double rounded = size == 4 ? (float)exact : (double)exact;
    if (isnan(rounded)) return isnan(actual) ? 0 : INFINITY;
    if (isnan(actual) || !signbit(actual) != !signbit(rounded)) return INFINITY;
    if (isinf(rounded)) return actual == rounded ? 0 : INFINITY;
    const int exponent = ilogb(fmax(fabs(rounded), size == 4 ? FLT_MIN : DBL_MIN));
    return (double)ldexpl(fabsl(actual - exact), (size == 4 ? 23 : 52) - exponent);
}

static double random_argument(int size) {
    static const double specials[] = {0, 1, INFINITY, NAN};
    const double sign = below(2) ? 1 : -1;
    switch (below(8)) {
    case 0: return sign * specials[below(4)];
    case 1: return sign * exp2(size == 4 ? uniform(-150, 128) : uniform(-1075, 1024));
    case 2: return sign * exp2(uniform(-30, 25));
    case 3: return sign * uniform(0, size == 4 ? 110 : 750);
    case 4: return sign * (double)(below(11000000) * 1.57079632679489661923L);
    case 5: return sign * uniform(0, 8);
    default: return sign * uniform(0, 1.5);
    }
}

static double sampled_error(int function, int size, int count) {
    void *x = malloc(count * size), *y = malloc(count * size);
    for (int i = 0; i < count; i++) set(x, size, i, random_argument(size));
    if (size == 4) fd_map_f32(function, x, y, count);
    else fd_map_f64(function, x, y, count);
    double worst = 0;
    for (int i = 0; i < count; i++)
        worst = fmax(worst, ulps(get(y, size, i), references[function](get(x, size, i)), size));
    free(x), free(y);
    return worst;
}

/* The reference is the library's own float64, which sampled_error holds against libm. */
static double exhaustive_error(int function) {
    static float x[BLOCK], y[BLOCK];
    static double wide[BLOCK], exact[BLOCK];
    const int variant = fd_get_variant();
    double worst = 0;
    for (uint64_t start = 0; start < 1ull << 32; start += BLOCK) {
        for (uint32_t i = 0; i < BLOCK; i++) {
            const uint32_t bits = (uint32_t)start + i;
            memcpy(&x[i], &bits, sizeof bits);
            wide[i] = x[i];
        }
        const int in_libm = (function == FD_SIN || function == FD_COS) && fabsf(x[0]) > 0x1p20f;
        if (in_libm) continue;
        fd_map_f32(function, x, y, BLOCK);
        fd_set_variant(0);
        fd_map_f64(function, wide, exact, BLOCK);
        fd_set_variant(variant);
        for (int i = 0; i < BLOCK; i++)
            if (y[i] != (float)exact[i] && !(isnan(y[i]) && isnan(exact[i])) &&
                !(fabs(y[i] - exact[i]) <= worst * 0x1p-24 * fabs(exact[i])))
                worst = fmax(worst, ulps(y[i], exact[i], 4));
    }
    return worst;
}

static void check_functions(int exhaustive) {
    for (int function = 0; function < FUNCTIONS; function++) {
        const double f32 = exhaustive ? exhaustive_error(function) : sampled_error(function, 4, 20001);
        const double f64 = sampled_error(function, 8, exhaustive ? 10000000 : 20001);
        printf("  %-6s %.2f ULP in float32, %.2f in float64\n", names[function], f32, f64);
        fflush(stdout);
        require(f32 <= MAX_ULPS && f64 <= MAX_ULPS, names[function]);
    }
}

int main(int argc, char **argv) {
    const int exhaustive = argc > 1 && !strcmp(argv[1], "exhaustive");
    fd_set_threads(exhaustive ? 1 : 4);
    for (int variant = 0; fd_variant_name(variant); variant++) {
        fd_set_variant(variant);
        puts(fd_variant_name(variant));
        check_functions(exhaustive);
        check_products((void *)1);
        pthread_t callers[CALLERS];
        for (uintptr_t i = 0; i < CALLERS; i++)
            pthread_create(&callers[i], NULL, check_products, (void *)(i + 2));
        for (int i = 0; i < CALLERS; i++) pthread_join(callers[i], NULL);
    }
    check_pool();
    puts("ok");
}
