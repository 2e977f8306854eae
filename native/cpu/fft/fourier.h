/* Fourier transforms along one axis of an array. A real transform is a complex one, of which half is kept. */
#pragma once
#include "fourier_plans.h"

/* A shorter line cannot fill the lanes by itself. */
enum { SHORTEST_ALONE = 6 * LANES };
/* Up to this length, lines that lie side by side stay in the first-level cache. */
enum { LONGEST_SIDE_BY_SIDE = 16384 / sizeof(cvec) };

typedef struct {
    const fd_fourier *problem;
    const fourier_plan *plan;
    int64_t in_length, out_length, in_parts, out_parts; /* an element has 1 part if it is real, or else 2 */
    bool inverse;
    real scale;
    int threads_per_line;
    atomic_bool *out_of_memory;
} fourier_job;

/* The constant term of a real signal, and the one that alternates, have no imaginary part. */
INLINE bool is_real_term(const fd_fourier *p, int64_t k) {
    return p->kind >= FD_RFFT && (k == 0 || 2 * k == p->n);
}

/* Where a line starts, in an array whose lines have `length` elements. */
INLINE int64_t line_start(const fd_fourier *p, int64_t line, int64_t length) {
    return p->inner == 1 ? line * length : line / p->inner * length * p->inner + line % p->inner;
}

INLINE bool are_adjacent(const fd_fourier *p, int64_t line, int count) {
    return line % p->inner + count <= p->inner;
}

/* Puts `count` contiguous rows of `size` reals in the lanes of vectors that are `step` apart. */
static void rows_to_lanes(vec *to, int64_t step, const real *from, int64_t size, int count) {
    for (int64_t k = 0; k < size; k += LANES) {
        const int width = (int)min(LANES, size - k);
        vec x[LANES];
        UNROLL for (int i = 0; i < LANES; i++) x[i] = load_first(from + min(i, count - 1) * size + k, width);
        transpose_square(x);
        UNROLL for (int i = 0; i < LANES; i++) if (i < width) to[(k + i) * step] = x[i];
    }
}

static void rows_from_lanes(real *to, const vec *from, int64_t step, int64_t size, int count) {
    for (int64_t k = 0; k < size; k += LANES) {
        const int width = (int)min(LANES, size - k);
        vec x[LANES];
        UNROLL for (int i = 0; i < LANES; i++) x[i] = from[(k + min(i, width - 1)) * step];
        transpose_square(x);
        UNROLL for (int i = 0; i < LANES; i++) if (i < count) store_first(to + i * size + k, x[i], width);
    }
}

static void load_lines(const fourier_job *job, cvec *x, int64_t line, int count) {
    const fd_fourier *p = job->problem;
    const int64_t parts = job->in_parts, length = job->in_length, step = parts * p->inner;
    if (are_adjacent(p, line, count)) {
        const real *from = (const real *)p->x + parts * line_start(p, line, length);
        for (int64_t k = 0; k < length; k++)
            x[k] = parts == 2 ? load_pairs(from + k * step, count) : (cvec){load_first(from + k * step, count), {0}};
    } else if (p->inner == 1) {
        for (int64_t k = 0; parts == 1 && k < length; k++) x[k].im = splat(0);
        rows_to_lanes((vec *)x, 2 / parts, (const real *)p->x + parts * line * length, parts * length, count);
    } else {
        memset(x, 0, length * sizeof *x);
        for (int lane = 0; lane < count; lane++) {
            const real *from = (const real *)p->x + parts * line_start(p, line + lane, length);
            real *to = (real *)x + lane;
            for (int64_t k = 0; k < length; k++, from += step, to += 2 * LANES) {
                to[0] = from[0];
                if (parts == 2) to[LANES] = from[1];
            }
        }
    }
    if (p->kind == FD_IRFFT) {
        x[0].im = splat(0);
        if (p->n % 2 == 0) x[p->n / 2].im = splat(0);
        for (int64_t k = length; k < p->n; k++) x[k] = (cvec){x[p->n - k].re, -x[p->n - k].im};
    }
    if (job->inverse)
        for (int64_t k = 0; k < p->n; k++) x[k] = swapped(x[k]);
}

static void store_lines(const fourier_job *job, cvec *x, int64_t line, int count) {
    const fd_fourier *p = job->problem;
    const int64_t parts = job->out_parts, length = job->out_length, step = parts * p->inner;
    for (int64_t k = 0; k < length; k++) {
        x[k] = scaled(job->inverse ? swapped(x[k]) : x[k], job->scale);
        if (is_real_term(p, k)) x[k].im = splat(0);
    }
    if (are_adjacent(p, line, count)) {
        real *to = (real *)p->result + parts * line_start(p, line, length);
        for (int64_t k = 0; k < length; k++, to += step) {
            if (parts == 2) store_pairs(to, x[k], count);
            else store_first(to, x[k].re, count);
        }
        return;
    }
    if (p->inner == 1) {
        rows_from_lanes((real *)p->result + parts * line * length, (vec *)x, 2 / parts, parts * length, count);
        return;
    }
    for (int lane = 0; lane < count; lane++) {
        real *to = (real *)p->result + parts * line_start(p, line + lane, length);
        const real *from = (const real *)x + lane;
        for (int64_t k = 0; k < length; k++, from += 2 * LANES, to += step) {
            to[0] = from[0];
            if (parts == 2) to[1] = from[LANES];
        }
    }
}

static void transform_side_by_side(const void *context, int64_t start, int64_t end, char *memory) {
    const fourier_job *job = context;
    const fd_fourier *p = job->problem;
    cvec *const x = (cvec *)memory;
    for (int64_t line = start * LANES; line < end * LANES; line += LANES) {
        const int count = (int)min(LANES, p->outer * p->inner - line);
        load_lines(job, x, line, count);
        store_lines(job, transform_lanes(&job->plan->columns, x, x + p->n), line, count);
    }
}

/* Sets `to` to `from` times `factors`, or times their conjugates, and `scale`. */
static void multiply_pairs(real *to, const real *from, const real *factors, int64_t n, bool conjugate, real scale) {
    for (int64_t k = 0; k < n; k += LANES) {
        const int count = (int)min(LANES, n - k);
        cvec factor = load_pairs(factors + 2 * k, count);
        if (conjugate) factor.im = -factor.im;
        store_pairs(to + 2 * k, scaled(times(load_pairs(from + 2 * k, count), factor), scale), count);
    }
}

/* `padded` has room for the convolution, and may be the job's own memory. */
static int transform_line(line_job job, real *padded, cvec *passes, int threads) {
    const fourier_plan *plan = job.plan;
    if (!plan->chirp) return four_steps(job, passes, threads);
    const int64_t n = plan->n, length = padded_length(plan);
    multiply_pairs(padded, job.from, plan->chirp, n, job.inverse, 1);
    memset(padded + 2 * n, 0, 2 * (length - n) * sizeof(real));
    if (four_steps((line_job){plan, padded, padded, false, 1, job.middle}, passes, threads)) return 1;
    /* The kernel is even, so conjugating it conjugates its spectrum. */
    multiply_pairs(padded, padded, plan->kernel, length, job.inverse, 1);
    if (four_steps((line_job){plan, padded, padded, true, 1, job.middle}, passes, threads)) return 1;
    multiply_pairs(job.to, padded, plan->chirp, n, job.inverse, job.scale);
    return 0;
}

/* Copies a line that is real, half a spectrum or strided, to contiguous pairs. */
static void unpack_line(const fourier_job *job, real *restrict z, const real *restrict from) {
    const fd_fourier *p = job->problem;
    const int64_t n = p->n, step = job->in_parts * p->inner;
    int64_t k = 0;
    if (p->kind == FD_RFFT) {
        for (; step == 1 && k + LANES <= n; k += LANES) store_pairs(z + 2 * k, (cvec){load(from + k), {0}}, LANES);
        for (; k < n; k++) z[2 * k] = from[k * step], z[2 * k + 1] = 0;
        return;
    }
    if (p->inner == 1) memcpy(z, from, (k = job->in_length) * sizeof(root));
    for (; k < job->in_length; k++) memcpy(z + 2 * k, from + k * step, sizeof(root));
    if (p->kind != FD_IRFFT) return;
    /* Doubling each term gives the same real part as adding its mirror image. */
    memset(z + 2 * k, 0, (n - k) * sizeof(root));
    _Pragma("omp simd") for (int64_t i = 2; i < 2 * ((n + 1) / 2); i++) z[i] *= 2;
    z[1] = 0;
    if (n % 2 == 0) z[n + 1] = 0;
}

static void pack_line(const fourier_job *job, real *restrict to, real *restrict z) {
    const fd_fourier *p = job->problem;
    const int64_t n = p->n, step = job->out_parts * p->inner;
    int64_t k = 0;
    if (p->kind == FD_IRFFT) {
        for (; step == 1 && k + LANES <= n; k += LANES) store(to + k, load_pairs(z + 2 * k, LANES).re);
        for (; k < n; k++) to[k * step] = z[2 * k];
        return;
    }
    if (is_real_term(p, 0)) z[1] = 0;
    if (is_real_term(p, n / 2)) z[n / 2 * 2 + 1] = 0;
    if (p->inner == 1) memcpy(to, z, (k = job->out_length) * sizeof(root));
    for (; k < job->out_length; k++) memcpy(to + k * step, z + 2 * k, sizeof(root));
}

static void transform_one_by_one(const void *context, int64_t start, int64_t end, char *memory) {
    const fourier_job *job = context;
    const fd_fourier *p = job->problem;
    cvec *const middle = (cvec *)memory, *const passes = middle + middle_size(job->plan);
    real *const pairs = (real *)(passes + pass_size(job->plan));
    const bool direct = p->inner == 1 && p->kind < FD_RFFT;
    for (int64_t line = start; line < end; line++) {
        const real *from = (const real *)p->x + job->in_parts * line_start(p, line, job->in_length);
        real *to = (real *)p->result + job->out_parts * line_start(p, line, job->out_length);
        const line_job one = {job->plan, direct ? from : pairs, direct ? to : pairs, job->inverse, job->scale, middle};
        if (!direct) unpack_line(job, pairs, from);
        if (transform_line(one, pairs, passes, job->threads_per_line)) atomic_store(job->out_of_memory, true);
        if (!direct) pack_line(job, to, pairs);
    }
}

static int fourier(const fd_fourier *p) {
    const int64_t n = p->n, half = n / 2 + 1, lines = p->outer * p->inner;
    if (!lines) return 0;
    const bool fills = 2 * p->inner > LANES || (lines >= LANES && n <= LONGEST_SIDE_BY_SIDE);
    const bool in_lanes = (n < SHORTEST_ALONE || fills) && is_smooth(n);
    const fourier_plan *plan = plan_for(n, in_lanes);
    if (!plan) return 1;
    atomic_bool out_of_memory = false;
    fourier_job job = {
        p, plan, p->kind == FD_IRFFT ? half : n, p->kind == FD_RFFT ? half : n,
        p->kind == FD_RFFT ? 1 : 2, p->kind == FD_IRFFT ? 1 : 2, p->kind == FD_IFFT || p->kind == FD_IRFFT,
        (real)(p->half_powers == 0 ? 1 : 1 / (p->half_powers == 1 ? sqrt((double)n) : (double)n)), 1, &out_of_memory,
    };
    const int64_t length = padded_length(plan);
    const double cycles = (double)length * (66 - __builtin_clzll(length)) * (plan->chirp ? 8.0 : 3.0) / LANES;
    const int threads = fd_threads_for(cycles * (double)lines);
    if (in_lanes) return share_out(transform_side_by_side, &job, ceil_div(lines, LANES), 2 * n * sizeof(cvec), threads);
    if (lines < threads) job.threads_per_line = fd_threads_for(cycles / 4);
    const size_t bytes = (middle_size(plan) + pass_size(plan)) * sizeof(cvec) + length * sizeof(root);
    return share_out(transform_one_by_one, &job, lines, bytes, job.threads_per_line > 1 ? 1 : threads) ||
           atomic_load(&out_of_memory);
}
