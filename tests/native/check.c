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

#include "kernels.h"

/* Divides the number of random cases, for slow builds. */
#ifndef FD_QUICKER
#define FD_QUICKER 1
#endif

enum { SAMPLES = 20000 / FD_QUICKER + 1 };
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

static int same(double x, double y) { return x == y || (isnan(x) && isnan(y)); }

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

/* The same small whole numbers and NaN in half precision. */
static uint16_t *narrowed(const float *x, int64_t count, int format) {
    uint16_t *halves = malloc(count ? count * sizeof *halves : 1);
    for (int64_t i = 0; i < count; i++) {
        uint32_t bits;
        memcpy(&bits, x + i, sizeof bits);
        const uint32_t fields = isnan(x[i]) ? 0x7e00 : x[i] == 0 ? 0 : ((bits & 0x7fffffff) >> 13) - (112 << 10);
        halves[i] = (uint16_t)(format == FD_BFLOAT16 ? bits >> 16 : (bits >> 16 & 0x8000) | fields);
    }
    return halves;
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
    fd_gemm given = g;
    uint16_t *halves = NULL;
    if (size == 4 && below(4) == 0) {
        halves = narrowed((float *)a, batch * m * k, given.a_format = FD_FLOAT16 + (int)below(2));
        given.a = halves + ((const float *)g.a - (float *)a);
    } else if (size == 4 && below(3) == 0) {
        halves = narrowed((float *)b, (batch - 1) * b_batch + k * n, given.b_format = FD_FLOAT16 + (int)below(2));
        given.b = halves + ((const float *)g.b - (float *)b);
    }
    require(!(size == 4 ? fd_get_runtime()->gemm_f32 : fd_get_runtime()->gemm_f64)(&given), "out of memory");

    for (int64_t at = 0; at < batch * m * n; at++) {
        const int64_t matrix = at / (m * n), i = at / n % m, j = at % n;
        double sum = g.bias ? get(bias, size, j) : 0, actual = get(c, size, at);
        for (int64_t p = 0; p < k; p++) {
            double x = get(g.a, size, matrix * a_batch + i * g.a_row + p * g.a_col);
            double y = get(g.b, size, matrix * b_batch + p * g.b_row + j * g.b_col);
            if (!g.zero_wins || (x != 0 && y != 0)) sum += x * y;
        }
        if (g.activation == FD_RELU && sum < 0) sum = 0;
        require(same(actual, sum), "product");
    }
    free(a), free(b), free(c), free(bias), free(halves);
}

/* Whether tap `tap` of output `position` is inside the input, and if so where. All three are flat. */
static int find_input(const fd_window *windows, int64_t rank, int64_t position, int64_t tap, int64_t *at) {
    *at = 0;
    for (int64_t i = rank - 1, stride = 1; i >= 0; i--) {
        const fd_window v = windows[i];
        const int64_t q = position % v.output * v.stride + tap % v.kernel * v.dilation - v.padding;
        if (q < 0 || q >= v.input) return 0;
        *at += q * stride, stride *= v.input, position /= v.output, tap /= v.kernel;
    }
    return 1;
}

static int64_t random_size(int64_t largest) { return 1 + below(1 + below(1 + below(largest))); }

/* Returns the rank, and the products of the sizes in `total`. Windows may overhang or stop short. */
static int64_t random_windows(fd_window *windows, fd_window *total) {
    static const int64_t longest[] = {9000, 200, 30};
    const int64_t rank = 1 + below(3);
    *total = (fd_window){.input = 1, .kernel = 1, .output = 1};
    for (fd_window *v = windows; v < windows + rank; v++) {
        *v = (fd_window){random_size(longest[rank - 1]), 1 + below(4), 1, random_size(6), below(3),
                         random_size(6)};
        if (below(8)) v->output = v->input / v->stride + 1 + below(2);
        total->input *= v->input, total->kernel *= v->kernel, total->output *= v->output;
    }
    return rank;
}

static void check_convolution(int size) {
    fd_window windows[3], plane;
    fd_conv c = {.gives = (int)below(3), .zero_wins = (int)below(2), .windows = windows};
    int64_t work;
    do {
        c.rank = random_windows(windows, &plane);
        c.images = random_size(20), c.groups = random_size(6);
        c.inputs = random_size(100), c.outputs = random_size(100);
        work = c.images * c.groups * c.inputs * c.outputs * (plane.output * plane.kernel + plane.input);
    } while (work > 300000);
    const int64_t x_planes = c.images * c.groups * c.inputs, y_planes = c.images * c.groups * c.outputs;
    const int64_t counts[] = {x_planes * plane.input, c.groups * c.outputs * c.inputs * plane.kernel,
                              y_planes * plane.output};
    char *arrays[3];
    for (int i = 0; i < 3; i++) arrays[i] = random_array(size, counts[i]);
    const int a = c.gives == FD_GIVES_X, b = c.gives == FD_GIVES_Y ? FD_GIVES_W : FD_GIVES_Y;
    /* Unless zero wins, a NaN that meets the padding counts. */
    const int unpadded = c.gives == FD_GIVES_W ? FD_GIVES_Y : FD_GIVES_W;
    for (int64_t i = 0; !c.zero_wins && i < counts[unpadded]; i++)
        set(arrays[unpadded], size, i, below(5) - 2);
    c.a = arrays[a], c.b = arrays[b], c.result = arrays[c.gives];
    require(!(size == 4 ? fd_get_runtime()->conv_f32 : fd_get_runtime()->conv_f64)(&c), "out of memory");

    double *sums = calloc(counts[c.gives], sizeof *sums);
    for (int64_t pair = 0, q; pair < plane.output * plane.kernel; pair++) {
        const int64_t p = pair / plane.kernel, k = pair % plane.kernel;
        if (!find_input(windows, c.rank, p, k, &q)) continue;
        for (int64_t row = 0; row < y_planes; row++) {
            for (int64_t i = 0; i < c.inputs; i++) {
                const int64_t at[] = {(row / c.outputs * c.inputs + i) * plane.input + q,
                                      (row % (c.groups * c.outputs) * c.inputs + i) * plane.kernel + k,
                                      row * plane.output + p};
                const double x = get(c.a, size, at[a]), y = get(c.b, size, at[b]);
                if (!c.zero_wins || (x != 0 && y != 0)) sums[at[c.gives]] += x * y;
            }
        }
    }
    for (int64_t i = 0; i < counts[c.gives]; i++)
        require(same(get(c.result, size, i), sums[i]), "convolution");
    free(sums), free(arrays[0]), free(arrays[1]), free(arrays[2]);
}

static void check_max_pool(int size) {
    fd_window windows[3], plane;
    fd_max_pool m = {.windows = windows};
    do m.rank = random_windows(windows, &plane), m.planes = random_size(30);
    while (m.planes * (plane.output * plane.kernel + plane.input) > 60000);
    char *x = random_array(size, m.planes * plane.input), *values = malloc(m.planes * plane.output * size);
    int64_t *places = malloc(m.planes * plane.output * sizeof *places);
    m.x = x, m.values = values, m.places = places;
    const fd_runtime *runtime = fd_get_runtime();
    require(!(size == 4 ? runtime->max_pool_f32 : runtime->max_pool_f64)(&m), "out of memory");
    for (int64_t i = 0; i < m.planes * plane.output; i++) {
        double best = 0;
        int64_t place = -1;
        for (int64_t k = 0, q; k < plane.kernel && !isnan(best); k++) {
            if (!find_input(windows, m.rank, i % plane.output, k, &q)) continue;
            const double value = get(x, size, i / plane.output * plane.input + q);
            if (place < 0 || !(value <= best)) best = value, place = q;
        }
        require(place < 0 || (same(get(values, size, i), best) && places[i] == place), "max pooling");
    }
    free(x), free(values), free(places);
}

/* Two indices, of which the first may be constant along each row. */
static void check_indexing(int size) {
    const int64_t rows = random_size(60), cols = random_size(600), width = below(2) ? 1 : random_size(90);
    const int64_t steps[] = {below(2), 1};
    fd_index indices[2];
    for (int i = 0; i < 2; i++) {
        const int64_t length = random_size(40), row = steps[i] ? cols : 1;
        int64_t *data = malloc(rows * row * sizeof *data);
        for (int64_t j = 0; j < rows * row; j++) data[j] = below(length);
        indices[i] = (fd_index){data, row, steps[i], length};
    }
    const int64_t count = indices[0].size * indices[1].size * width;
    char *x = random_array(size, count), *expected = memcpy(malloc(count * size), x, count * size);
    char *part = random_array(size, rows * cols * width);
    const fd_indexing p = {(int)below(2), 2, indices, rows, cols, width, x, part};
    require(!fd_get_library()->kernels_for(size)->index(&p), "indices in range");
    for (int64_t i = 0; i < rows * cols * width; i++) {
        const int64_t position = i / width, first = indices[0].data[steps[0] ? position : position / cols];
        const int64_t at = (first * indices[1].size + indices[1].data[position]) * width + i % width;
        if (p.scatter) set(expected, size, at, get(expected, size, at) + get(part, size, i));
        else require(same(get(part, size, i), get(x, size, at)), "gather");
    }
    for (int64_t i = 0; i < count; i++) require(same(get(x, size, i), get(expected, size, i)), "scatter");
    free(x), free(expected), free(part), free((void *)indices[0].data), free((void *)indices[1].data);
}

static void *check_kernels(void *start) {
    seed = (uintptr_t)start;
    for (int i = 0; i < 300 / FD_QUICKER; i++) {
        const int size = i % 2 ? 4 : 8;
        check_product(size), check_convolution(size);
        if (i < 100) check_max_pool(size), check_indexing(size);
    }
    return NULL;
}

static void increment(void *counts, int64_t task) { ((int *)counts)[task]++; }

static void check_pool(void) {
    int counts[200] = {0}, expected[200] = {0};
    for (int round = 0; round < 20000 / FD_QUICKER; round++) {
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
        const double f32 = exhaustive ? exhaustive_error(function) : sampled_error(function, 4, SAMPLES);
        const double f64 = sampled_error(function, 8, exhaustive ? 10000000 : SAMPLES);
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
        check_kernels((void *)1);
        pthread_t callers[CALLERS];
        for (uintptr_t i = 0; i < CALLERS; i++)
            pthread_create(&callers[i], NULL, check_kernels, (void *)(i + 2));
        for (int i = 0; i < CALLERS; i++) pthread_join(callers[i], NULL);
    }
    check_pool();
    puts("ok");
}
