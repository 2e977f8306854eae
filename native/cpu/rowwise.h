/* Functions of a network that would take many passes op by op, and their gradients, in one pass each.
 * fandhe/control/fused_rows.py states them as compositions. */
#pragma once
#include "map.h"
#include "shares.h"

INLINE real normal_cdf(real x) { return (real)0.5 + (real)0.5 * TYPED(fd_erf)(x * (real)0.7071067811865476); }

static void gelu_row(real *restrict out, const real *x, const real *cotangent, int64_t count) {
    if (!cotangent) EACH_LANE(i, count) out[i] = x[i] * normal_cdf(x[i]);
    else EACH_LANE(i, count) {
        const real density = TYPED(fd_exp)((real)-0.5 * x[i] * x[i]) * (real)0.3989422804014327;
        out[i] = zero_wins_product(cotangent[i], normal_cdf(x[i]) + zero_wins_product(x[i], density));
    }
}

static real row_mean(const real *x, int64_t count) {
    double sum = 0;
    _Pragma("omp simd reduction(+: sum)") for (int64_t i = 0; i < count; i++) sum += x[i];
    return (real)(sum / count);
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
