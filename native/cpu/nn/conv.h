/* States a convolution or one of its gradients as passes over staged input. */
#pragma once
#include "conv_inner.h"
#include "conv_outer.h"

/* Elements in a plane of x, of w and of y. */
typedef struct {
    int64_t x, w, y;
} planes;

/* The strides of axis `first - 1`, or the sizes of whole planes if `first` is 0. */
static planes planes_from(const fd_conv *c, int64_t first) {
    planes size = {1, 1, 1};
    for (const fd_window *v = c->windows + first; v < c->windows + c->rank; v++)
        size.x *= v->input, size.w *= v->kernel, size.y *= v->output;
    return size;
}

/* The geometry is left for the caller to fill. */
static void begin_pass(pass *p, const fd_conv *c, const real *x, int64_t channels, int64_t x_plane,
                       int64_t rows, int64_t target_plane) {
    p->geometry.rank = 0, p->stages_target = false;
    p->x = (source){x, c->images * c->groups * channels * x_plane};
    p->groups = c->groups, p->channels = channels, p->rows = rows;
    p->x_plane = x_plane, p->target_plane = target_plane, p->zero_wins = c->zero_wins;
}

static void end_pass(pass *p, const fd_conv *c) {
    add_images(&p->geometry, pointwise(c->images, p->groups * p->channels * p->x_plane,
                                       p->groups * p->rows * p->target_plane));
}

static void read_windows(pass *p, const fd_conv *c, planes size) {
    begin_pass(p, c, c->a, c->inputs, size.x, c->outputs, size.y);
    for (int64_t i = 0; i < c->rank; i++) {
        const fd_window *v = &c->windows[i];
        const planes stride = planes_from(c, i + 1);
        add_axis(&p->geometry, (axis){.length = v->input, .count = v->output, .taps = v->kernel,
                                      .first = -v->padding, .step = v->stride, .gap = v->dilation,
                                      .source = stride.x, .weight = stride.w, .target = stride.y});
    }
    end_pass(p, c);
}

static int give_y(const fd_conv *c, planes size) {
    outer_plan plan;
    read_windows(&plan.pass, c, size);
    plan.weights = (matrix){c->b, c->inputs * size.w, size.w};
    plan.weights_per_group = c->outputs * c->inputs * size.w;
    plan.target = c->result;
    return convolve(&plan);
}

static int give_w(const fd_conv *c, planes size) {
    inner_plan plan;
    read_windows(&plan.pass, c, size);
    plan.y = (source){c->b, c->images * c->groups * c->outputs * size.y};
    return sum_weights(&plan, c->result);
}

/* The elements of x that are `phases` apart are reached by the same taps. With one output, each has its
 * own tap. */
INLINE int64_t phases(const fd_window *v) { return v->output == 1 ? v->input : min(v->input, v->stride); }

/* The taps that reach a phase: `count` of them, `period` apart, up to `last`. */
typedef struct {
    int64_t count, period, last;
} tap_set;

static tap_set taps_reaching(const fd_window *v, int64_t phase) {
    const int64_t at = phase + v->padding, period = v->stride / gcd(v->stride, v->dilation);
    if (v->output == 1)
        return (tap_set){at % v->dilation == 0 && at / v->dilation < v->kernel, period, at / v->dilation};
    for (int64_t k = v->kernel - 1; k >= max(0, v->kernel - period); k--)
        if ((at - k * v->dilation) % v->stride == 0) return (tap_set){k / period + 1, period, k};
    return (tap_set){0};
}

/* One phase of x is a convolution of y, at stride 1, with some of the taps in reverse. */
static int give_phase(const fd_conv *c, planes size, const int64_t *phase) {
    outer_plan plan;
    begin_pass(&plan.pass, c, c->b, c->outputs, size.y, c->inputs, size.x);
    plan.weights = (matrix){c->a, size.w, c->inputs * size.w};
    plan.weights_per_group = c->outputs * c->inputs * size.w;
    plan.target = c->result;
    for (int64_t i = 0; i < c->rank; i++) {
        const fd_window *v = &c->windows[i];
        const planes stride = planes_from(c, i + 1);
        const tap_set taps = taps_reaching(v, phase[i]);
        if (!taps.count) return 0;
        plan.weights.data += taps.last * stride.w, plan.target += phase[i] * stride.x;
        add_axis(&plan.pass.geometry, (axis){
            .length = v->output, .count = ceil_div(v->input - phase[i], phases(v)), .taps = taps.count,
            .first = (phase[i] + v->padding - taps.last * v->dilation) / v->stride,
            .step = 1, .gap = v->dilation / gcd(v->stride, v->dilation),
            .source = stride.y, .weight = -taps.period * stride.w, .target = phases(v) * stride.x,
        });
    }
    end_pass(&plan.pass, c);
    return convolve(&plan);
}

static bool misses_a_phase(const fd_conv *c) {
    for (const fd_window *v = c->windows; v < c->windows + c->rank; v++)
        for (int64_t phase = 0; phase < phases(v); phase++)
            if (!taps_reaching(v, phase).count) return true;
    return false;
}

static int give_x(const fd_conv *c, planes size) {
    int64_t phase[MAX_RANK] = {0};
    for (int64_t i = 0; i >= 0;) {
        if (give_phase(c, size, phase)) return 1;
        for (i = c->rank - 1; i >= 0 && ++phase[i] == phases(&c->windows[i]); i--) phase[i] = 0;
    }
    return 0;
}

static int conv(const fd_conv *c) {
    const planes size = planes_from(c, 0);
    const int64_t elements[] = {
        [FD_GIVES_X] = c->images * c->groups * c->inputs * size.x,
        [FD_GIVES_W] = c->groups * c->outputs * c->inputs * size.w,
        [FD_GIVES_Y] = c->images * c->groups * c->outputs * size.y,
    };
    if (!elements[c->gives]) return 0;
    const bool empty = !elements[FD_GIVES_X] || !elements[FD_GIVES_W] || !elements[FD_GIVES_Y];
    if (empty || (c->gives == FD_GIVES_X && misses_a_phase(c)))
        memset(c->result, 0, elements[c->gives] * sizeof(real));
    if (empty) return 0;
    return (c->gives == FD_GIVES_X ? give_x : c->gives == FD_GIVES_W ? give_w : give_y)(c, size);
}
