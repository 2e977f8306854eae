/* Real or complex doubles, and vectors of them. A complex number takes two neighbouring lanes. */
#pragma once
#include "../runtime/shares.h"

#if FD_COMPLEX
typedef double _Complex number;
#define PARTS 2
#else
typedef double number;
#define PARTS 1
#endif

/* How many numbers a vector holds. */
#define WIDTH (LANES / PARTS)

/* A vector in aligned working memory, which is also read as numbers. */
typedef vec lanes __attribute__((may_alias));

INLINE vec where(mask condition, vec x, vec y) { return (vec)choose(condition, (mask)x, (mask)y); }
INLINE bool any(mask condition) { return has_nan((vec)condition); }
INLINE vec absolute(vec x) { return (vec)((mask)x & INT64_MAX); }
INLINE vec larger(vec x, vec y) { return where(x > y, x, y); }

INLINE vec root(vec x) {
#if defined(FD_AVX512)
    return _mm512_sqrt_pd(x);
#elif defined(FD_AVX2)
    return _mm256_sqrt_pd(x);
#else
    return (vec){sqrt(x[0]), sqrt(x[1])};
#endif
}

/* z - x y. Compilers would negate a broadcast x before they spread it, which takes two more instructions. */
INLINE vec multiply_subtract(vec x, vec y, vec z) {
#if defined(FD_AVX512)
    return _mm512_fnmadd_pd(x, y, z);
#elif defined(FD_AVX2)
    return _mm256_fnmadd_pd(x, y, z);
#elif defined(FD_NEON)
    return vfmsq_f64(z, x, y);
#else
    return z - x * y;
#endif
}

/* `real_parts`, `sizes` and `squares` give a real number in both lanes of a complex one, so that it scales
 * or selects the whole. A size is |re| + |im|, as in LAPACK's choice of pivots. */
#if FD_COMPLEX
#define PAIRS2(i, j) i, j
#define PAIRS4(i, j) i, j, i + 2, j + 2
#define PAIRS8(i, j) PAIRS4(i, j), PAIRS4(i + 4, j + 4)
#if LANES == 8
#define PAIRS PAIRS8
#elif LANES == 4
#define PAIRS PAIRS4
#else
#define PAIRS PAIRS2
#endif

INLINE mask imaginary_lanes(void) { return (lane_numbers() & 1) != 0; }
INLINE vec real_parts(vec x) { return SHUFFLE(x, x, PAIRS(0, 0)); }
INLINE vec imaginary_parts(vec x) { return SHUFFLE(x, x, PAIRS(1, 1)); }
INLINE vec swapped(vec x) { return SHUFFLE(x, x, PAIRS(1, 0)); }
INLINE vec conjugates(vec x) { return (vec)((mask)x ^ (imaginary_lanes() & INT64_MIN)); }
INLINE vec times_i(vec x) { return swapped(conjugates(x)); }
INLINE vec from_real(vec x) { return zero_where(imaginary_lanes(), x); }
INLINE vec broadcast(number x) { return where(imaginary_lanes(), splat(__imag__ x), splat(__real__ x)); }
INLINE vec sizes(vec x) { return absolute(x) + absolute(swapped(x)); }
INLINE vec squares(vec x) { return x * x + swapped(x * x); }
INLINE vec times(vec a, vec b) { return real_parts(a) * b + imaginary_parts(a) * times_i(b); }

/* x - a b */
INLINE vec minus_product(vec x, vec a, vec b) {
    return multiply_subtract(imaginary_parts(a), times_i(b), multiply_subtract(real_parts(a), b, x));
}
INLINE vec minus_multiple(vec x, number a, vec b) {
    return multiply_subtract(splat(__imag__ a), times_i(b), multiply_subtract(splat(__real__ a), b, x));
}

/* The divisor is scaled first, so that its square stays in range. */
INLINE vec quotient(vec x, vec d) {
    const vec turn = conjugates(d / larger(absolute(d), absolute(swapped(d))));
    return times(turn, x) / real_parts(times(turn, d));
}

INLINE number conjugate(number x) { return __builtin_conj(x); }
INLINE double modulus(number x) { return hypot(__real__ x, __imag__ x); }
INLINE double size_of(number x) { return fabs(__real__ x) + fabs(__imag__ x); }
#else
INLINE vec real_parts(vec x) { return x; }
INLINE vec conjugates(vec x) { return x; }
INLINE vec from_real(vec x) { return x; }
INLINE vec broadcast(number x) { return splat(x); }
INLINE vec sizes(vec x) { return absolute(x); }
INLINE vec squares(vec x) { return x * x; }
INLINE vec times(vec a, vec b) { return a * b; }
INLINE vec minus_product(vec x, vec a, vec b) { return multiply_subtract(a, b, x); }
INLINE vec minus_multiple(vec x, number a, vec b) { return multiply_subtract(splat(a), b, x); }
INLINE vec quotient(vec x, vec d) { return x / d; }
INLINE number conjugate(number x) { return x; }
INLINE double modulus(number x) { return fabs(x); }
INLINE double size_of(number x) { return fabs(x); }
#endif

INLINE vec load_numbers(const number *p, int64_t count) {
    return count >= WIDTH ? load((const real *)p) : load_first((const real *)p, count * PARTS);
}

INLINE void store_numbers(number *p, vec x, int64_t count) {
    if (count >= WIDTH) store((real *)p, x);
    else store_first((real *)p, x, count * PARTS);
}

static bool all_finite(const number *x, int64_t count) {
    vec zeros = {0};
    for (int64_t i = 0; i < count; i += WIDTH) zeros += 0 * load_numbers(x + i, count - i);
    return !has_nan(zeros);
}

static void fill_nan(void *x, int64_t doubles) {
    for (int64_t i = 0; i < doubles; i++) ((double *)x)[i] = NAN;
}

/* The e for which x / 2^e is in [0.5, 1), or 0 if there is none. */
static int exponent_of(double x) {
    int exponent = 0;
    if (isfinite(x)) frexp(x, &exponent);
    return exponent;
}

/* Puts `count` arrays of `size` numbers side by side, one in each lane. Spare lanes repeat the last. */
static void to_lanes(lanes *to, const number *from, int64_t size, int64_t count) {
    if (count == 1)
        for (int64_t i = 0; i < size; i++) to[i] = broadcast(from[i]);
    else
        for (int64_t i = 0; i < size; i++)
            UNROLL for (int lane = 0; lane < WIDTH; lane++)
                ((number *)(to + i))[lane] = from[min(lane, count - 1) * size + i];
}

INLINE number in_lane(const lanes *x, int64_t lane) { return ((const number *)x)[lane]; }

static void from_lanes(number *to, const lanes *from, int64_t size, int64_t count) {
    for (int64_t lane = 0; lane < count; lane++)
        for (int64_t i = 0; i < size; i++) to[lane * size + i] = in_lane(from + i, lane);
}

/* The conjugate transpose of `from`, which is [rows, cols]. Both have rows `stride` apart. */
static void store_adjoint(number *to, const number *from, int64_t rows, int64_t cols, int64_t stride) {
    for (int64_t first = 0; first < rows; first += 8)
        for (int64_t j = 0; j < cols; j++)
            for (int64_t i = first; i < min(first + 8, rows); i++)
                to[j * stride + i] = conjugate(from[i * stride + j]);
}

/* A triangular matrix, read in the order of substitution: element (i, k), for k <= i, is at
 * first + i*row + k*col. If it is `backward`, i counts the unknowns from the last. */
typedef struct {
    int64_t first, row, col;
    bool unit, backward;
} triangle;

static triangle triangle_of(int64_t n, int64_t stride, bool lower, bool transposed, bool unit) {
    const int64_t row = transposed ? 1 : stride, col = transposed ? stride : 1;
    if (lower != transposed) return (triangle){0, row, col, unit, false};
    return (triangle){(n - 1) * (row + col), -row, -col, unit, true};
}

/* `share_out`, with none of its cost for a small job. */
static int share_unless_small(share_function run, const void *plan, int64_t units, size_t bytes, int threads) {
    lanes memory[8192 / sizeof(vec)];
    if (threads > 1 || bytes > sizeof memory) return share_out(run, plan, units, bytes, threads);
    run(plan, 0, units, (char *)memory);
    return 0;
}

/* Does the matrices [first, first + count) of a problem. Nonzero means that memory ran out. */
typedef int (*group_function)(const fd_linalg *problem, int64_t first, int64_t count, char *memory);

typedef struct {
    group_function run;
    const fd_linalg *problem;
    int64_t group;
    atomic_bool *failed;
} grouped_job;

static void run_groups(const void *plan, int64_t start, int64_t end, char *memory) {
    const grouped_job *job = plan;
    for (int64_t first = start * job->group; first < end * job->group; first += job->group)
        if (job->run(job->problem, first, min(job->group, job->problem->count - first), memory))
            atomic_store(job->failed, true);
}

/* Runs a function on each `group` of matrices, which takes about `cycles` and `bytes` of working memory.
 * If there are too few groups for the threads, those are left for the work inside each. */
static int for_groups(group_function run, const fd_linalg *p, int64_t group, size_t bytes, double cycles) {
    atomic_bool failed = false;
    const grouped_job job = {run, p, group, &failed};
    const int64_t groups = p->count <= group ? 1 : ceil_div(p->count, group);
    const int threads = groups > 1 ? fd_threads_for(groups * cycles) : 1;
    const int across = groups < threads && cycles > 1e6 ? 1 : threads;
    return share_unless_small(run_groups, &job, groups, bytes, across) || atomic_load(&failed);
}
