/* How to transform a line of each length, and the roots of unity for it. Each thread keeps its latest plans.
 *
 * A line is a matrix of `columns.n` rows and `rows.n` columns, as in Bailey's four steps (1990). Its columns
 * are transformed side by side in the lanes, and then, after a twiddle and a transposition, its rows. A
 * length with a large prime factor is a convolution of a better length, by Bluestein's method (1970).
 */
#pragma once
#include <pthread.h>
#include <stdlib.h>

#include "fourier_lanes.h"
#include "../runtime/shares.h"

enum { KEPT_PLANS = 32, KEPT_PLAN_BYTES = 1 << 26 };

typedef struct fourier_plan {
    struct fourier_plan *next;
    size_t bytes;
    int64_t n;
    bool in_lanes; /* whole lines lie side by side, and only `columns` is used */
    lane_plan columns, rows;
    cvec *twiddles;        /* [blocks of columns, columns.n] */
    real *chirp, *kernel;  /* Bluestein's factors and the spectrum to convolve with, as pairs; or NULL */
} fourier_plan;

static bool is_smooth(int64_t n) {
    for (int radix; n > 1; n /= radix)
        if (!(radix = next_radix(n))) return false;
    return true;
}

/* The least length from n up that has no prime factor above 5, and fills the lanes. */
static int64_t good_length(int64_t n) {
    int64_t best = INT64_MAX;
    for (int64_t fives = 16; fives < 2 * n + 16; fives *= 5)
        for (int64_t threes = fives; threes < 2 * n + 16; threes *= 3) {
            int64_t length = threes;
            while (length < n) length *= 2;
            best = min(best, length);
        }
    return best;
}

/* The number of rows that leaves the fewest lanes idle, and of those the nearest to a square. */
static int64_t best_rows(int64_t n) {
    int64_t best = 1;
    double least = INFINITY;
    for (int64_t rows = 1; rows * rows <= n; rows++) {
        if (n % rows) continue;
        const int64_t cols = n / rows;
        const double cost = (double)(rows * round_up(cols, LANES) + cols * round_up(rows, LANES)) *
                            (1 + 0.02 * log2((double)cols / (double)rows));
        if (cost < least) least = cost, best = rows;
    }
    return best;
}

static void plan_lanes(lane_plan *plan, int64_t n, char *memory) {
    *plan = (lane_plan){n, (root *)memory, {0}};
    for (int64_t k = 0; k < n; k++) plan->roots[k] = unit_root(k, n);
    for (unsigned char *radix = plan->radices; n > 1; n /= *radix++) *radix = (unsigned char)next_radix(n);
}

INLINE int64_t padded_length(const fourier_plan *plan) { return plan->columns.n * plan->rows.n; }

/* What `four_steps` needs for the transposed matrix, and for the passes. */
INLINE int64_t middle_size(const fourier_plan *plan) {
    return ceil_div(plan->columns.n, LANES) * round_up(plan->rows.n, LANES);
}
INLINE int64_t pass_size(const fourier_plan *plan) { return 2 * max(plan->columns.n, plan->rows.n); }

/* One line, from pairs to pairs. They may be the same memory. */
typedef struct {
    const fourier_plan *plan;
    const real *from;
    real *to;
    bool inverse;
    real scale;
    cvec *middle;
} line_job;

/* The inverse transform is the forward one with the real and imaginary parts swapped, before and after. */
static void transform_columns(const void *context, int64_t start, int64_t end, char *memory) {
    const line_job job = *(const line_job *)context;
    const int64_t rows = job.plan->columns.n, cols = job.plan->rows.n;
    for (int64_t block = start; block < end; block++) {
        const int count = (int)min(LANES, cols - block * LANES);
        cvec *x = (cvec *)memory;
        for (int64_t i = 0; i < rows; i++) {
            const cvec z = load_pairs(job.from + 2 * (i * cols + block * LANES), count);
            x[i] = job.inverse ? swapped(z) : z;
        }
        x = transform_lanes(&job.plan->columns, x, x + rows);
        const cvec *const twiddles = job.plan->twiddles + block * rows;
        cvec *to = job.middle + block * LANES;
        for (int64_t i = 0; i < rows; i += LANES, to += round_up(cols, LANES)) {
            vec re[LANES], im[LANES];
            UNROLL for (int k = 0; k < LANES; k++) {
                const int64_t row = min(i + k, rows - 1);
                const cvec z = times(x[row], twiddles[row]);
                re[k] = z.re, im[k] = z.im;
            }
            transpose_square(re), transpose_square(im);
            UNROLL for (int k = 0; k < LANES; k++) to[k] = (cvec){re[k], im[k]};
        }
    }
}

static void transform_rows(const void *context, int64_t start, int64_t end, char *memory) {
    const line_job job = *(const line_job *)context;
    const int64_t rows = job.plan->columns.n, cols = job.plan->rows.n;
    for (int64_t block = start; block < end; block++) {
        const int count = (int)min(LANES, rows - block * LANES);
        const cvec *x = transform_lanes(&job.plan->rows, job.middle + block * round_up(cols, LANES), (cvec *)memory);
        for (int64_t j = 0; j < cols; j++)
            store_pairs(job.to + 2 * (j * rows + block * LANES), scaled(job.inverse ? swapped(x[j]) : x[j], job.scale), count);
    }
}

/* `passes` is the working memory of a single thread. Nonzero means that memory ran out. */
static int four_steps(line_job job, cvec *passes, int threads) {
    const int64_t across = ceil_div(job.plan->rows.n, LANES), down = ceil_div(job.plan->columns.n, LANES);
    const size_t bytes = pass_size(job.plan) * sizeof(cvec);
    if (threads > 1)
        return share_out(transform_columns, &job, across, bytes, threads) ||
               share_out(transform_rows, &job, down, bytes, threads);
    transform_columns(&job, 0, across, (char *)passes);
    transform_rows(&job, 0, down, (char *)passes);
    return 0;
}

static bool plan_convolution(fourier_plan *plan) {
    const int64_t n = plan->n, length = padded_length(plan);
    root *const chirp = (root *)plan->chirp, *const kernel = (root *)plan->kernel;
    memset(kernel, 0, length * sizeof *kernel);
    for (int64_t k = 0, square = 0; k < n; square = (square + 2 * k++ + 1) % (2 * n)) {
        chirp[k] = unit_root(square, 2 * n);
        kernel[k] = kernel[k ? length - k : 0] = (root){chirp[k].re, -chirp[k].im};
    }
    const size_t bytes = (middle_size(plan) + pass_size(plan)) * sizeof(cvec);
    cvec *const middle = fd_scratch_take_sized(bytes);
    if (!middle) return false;
    const line_job job = {plan, plan->kernel, plan->kernel, false, (real)(1 / (double)length), middle};
    four_steps(job, middle + middle_size(plan), 1);
    fd_scratch_return_sized(middle, bytes);
    return true;
}

static fourier_plan *new_plan(int64_t n, bool in_lanes) {
    const int64_t length = is_smooth(n) ? n : good_length(2 * n - 1);
    const int64_t rows = in_lanes ? n : best_rows(length), cols = length / rows;
    const int64_t blocks = in_lanes ? 0 : ceil_div(cols, LANES), convolves = length != n;
    size_t bytes = 0;
    reserve(&bytes, 1, sizeof(fourier_plan));
    const size_t down = reserve(&bytes, rows, sizeof(root)), across = reserve(&bytes, cols, sizeof(root));
    const size_t twiddles = reserve(&bytes, blocks * rows, sizeof(cvec));
    const size_t chirp = reserve(&bytes, convolves * n, sizeof(root));
    const size_t kernel = reserve(&bytes, convolves * length, sizeof(root));
    void *memory;
    if (posix_memalign(&memory, 64, bytes)) return NULL;

    fourier_plan *const plan = memory;
    char *const base = memory;
    *plan = (fourier_plan){.bytes = bytes, .n = n, .in_lanes = in_lanes, .twiddles = (cvec *)(base + twiddles)};
    plan_lanes(&plan->columns, rows, base + down);
    plan_lanes(&plan->rows, cols, base + across);
    for (int64_t at = 0; at < blocks * rows; at++)
        for (int lane = 0; lane < LANES; lane++) {
            const root w = unit_root(at % rows * min(at / rows * LANES + lane, cols - 1), length);
            plan->twiddles[at].re[lane] = w.re, plan->twiddles[at].im[lane] = w.im;
        }
    if (!convolves) return plan;
    plan->chirp = (real *)(base + chirp), plan->kernel = (real *)(base + kernel);
    if (plan_convolution(plan)) return plan;
    free(plan);
    return NULL;
}

static pthread_key_t kept_plans;
static pthread_once_t kept_plans_once = PTHREAD_ONCE_INIT;
static bool has_kept_plans;

static void free_plans(void *first) {
    for (fourier_plan *plan = first, *next; plan; plan = next) next = plan->next, free(plan);
}

static void create_kept_plans(void) { has_kept_plans = !pthread_key_create(&kept_plans, free_plans); }

/* A plan that lasts until this thread asks for another, or NULL if memory ran out. */
static const fourier_plan *plan_for(int64_t n, bool in_lanes) {
    pthread_once(&kept_plans_once, create_kept_plans);
    if (!has_kept_plans) return NULL;
    fourier_plan *const first = pthread_getspecific(kept_plans);
    for (const fourier_plan *plan = first; plan; plan = plan->next)
        if (plan->n == n && plan->in_lanes == in_lanes) return plan;
    fourier_plan *const plan = new_plan(n, in_lanes);
    if (!plan || pthread_setspecific(kept_plans, plan)) return free(plan), NULL;
    plan->next = first;
    /* The bound leaves out the two newest, so that a loop over two long lengths does not plan at each step. */
    fourier_plan *last = first ? first : plan;
    size_t bytes = 0;
    for (int count = 2; last->next && count < KEPT_PLANS && (bytes += last->next->bytes) <= KEPT_PLAN_BYTES; count++)
        last = last->next;
    free_plans(last->next);
    last->next = NULL;
    return plan;
}
