/* Functions of a network that would take many passes op by op, and their gradients, in one pass each.
 * fandhe/control/fused_rows.py states them as compositions. */
#pragma once
#include "../map.h"
#include "../runtime/shares.h"

INLINE real normal_cdf(real x) { return (real)0.5 + (real)0.5 * TYPED(fd_erf)(x * (real)0.7071067811865476); }

static void gelu_row(real *restrict out, const real *x, const real *cotangent, int64_t count) {
    if (!cotangent) EACH_LANE(i, count) out[i] = x[i] * normal_cdf(x[i]);
    else EACH_LANE(i, count) {
        const real density = TYPED(fd_exp)((real)-0.5 * x[i] * x[i]) * (real)0.3989422804014327;
        out[i] = zero_wins_product(cotangent[i], normal_cdf(x[i]) + zero_wins_product(x[i], density));
    }
}

enum { DOUBLES = VECTOR_BYTES / sizeof(double) };
typedef double doubles __attribute__((vector_size(VECTOR_BYTES)));
typedef real few_reals __attribute__((vector_size(DOUBLES * sizeof(real)), aligned(sizeof(real)), may_alias));

INLINE doubles load_doubles(const real *x) { return __builtin_convertvector(*(const few_reals *)x, doubles); }

/* An `omp simd` reduction would add up its lanes one at a time, which takes longer than a short row does. */
INLINE real row_mean(const real *x, int64_t count) {
    doubles sums = {0}, others = {0};
    int64_t i = 0;
    for (; i + 2 * DOUBLES <= count; i += 2 * DOUBLES)
        sums += load_doubles(x + i), others += load_doubles(x + i + DOUBLES);
    sums += others;
    double lanes[DOUBLES], rest = 0;
    UNROLL for (int lane = 0; lane < DOUBLES; lane++) lanes[lane] = sums[lane];
    UNROLL for (int k = DOUBLES - 1; k > 0; k--) lanes[k & (k - 1)] += lanes[k];
    for (; i < count; i++) rest += x[i];
    return (real)((lanes[0] + rest) / count);
}

static void standardize_row(real *restrict out, const real *x, const real *cotangent, int64_t count, real eps) {
    const real mean = row_mean(x, count);
    EACH_LANE(i, count) out[i] = (x[i] - mean) * (x[i] - mean);
    const real factor = 1 / BY_TYPE(sqrtf, sqrt)(row_mean(out, count) + eps);
    if (!cotangent) {
        EACH_LANE(i, count) out[i] = (x[i] - mean) * factor;
        return;
    }
    EACH_LANE(i, count) out[i] = zero_wins_product(cotangent[i], (x[i] - mean) * factor);
    const real along = row_mean(out, count);
    EACH_LANE(i, count) out[i] = cotangent[i] - zero_wins_product((x[i] - mean) * factor, along);
    const real shift = row_mean(out, count);
    EACH_LANE(i, count) out[i] = zero_wins_product(out[i] - shift, factor);
}

static void run_rows(const void *plan, int64_t start, int64_t end, char *memory) {
    (void)memory;
    const fd_rowwise *p = plan;
    for (int64_t at = start * p->length; at < end * p->length; at += p->length) {
        real *const out = (real *)p->out + at;
        const real *const x = (const real *)p->x + at;
        const real *const cotangent = p->cotangent ? (const real *)p->cotangent + at : NULL;
        if (p->function == FD_GELU) gelu_row(out, x, cotangent, p->length);
        else standardize_row(out, x, cotangent, p->length, (real)p->eps);
    }
}

static int rowwise(const fd_rowwise *p) {
    const double cycles = (double)p->rows * p->length * MAP_CYCLES_PER_VECTOR / LANES;
    return share_out(run_rows, p, p->rows, 0, fd_threads_for(cycles));
}
