/* What the convolution kernels share: a description of the work, and each thread's memory for it. */
#pragma once
#include "conv_staging.h"
#include "../runtime/shares.h"

/* A pass between the planes of `x` and those of a target, in `groups` of `channels` and of `rows`. */
typedef struct {
    geometry geometry;
    source x;
    int64_t groups, channels, rows, x_plane, target_plane;
    bool zero_wins, stages_target; /* otherwise the target is staged only if its layout calls for it */
} pass;

enum { STAGING_CYCLES = 4 };

/* Two vector multiply-adds a cycle, but one load, and a few cycles to stage a vector. */
static double pass_cycles(const pass *p) {
    const geometry *g = &p->geometry;
    const footprint x = measure(g);
    const double vectors = ceil_div(x.run, LANES);
    double target_pieces = 0;
    if (p->stages_target || !runs_match_target(g)) {
        geometry target;
        target_geometry(&target, g);
        target_pieces = measure(&target).pieces;
    }
    const double channel = STAGING_CYCLES * x.pieces + vectors * g->taps * max(p->rows, 2) / 2;
    return (p->channels * channel + p->rows * STAGING_CYCLES * target_pieces) * p->groups * g->boxes;
}

/* Gaps cost arithmetic and save copies, so they pay when few rows share a staging. */
static void choose_box(pass *p, box_style style) {
    double gapped = INFINITY;
    if (style.gapped) fit_box(&p->geometry, style), gapped = pass_cycles(p);
    style.gapped = false;
    fit_box(&p->geometry, style);
    style.gapped = gapped < pass_cycles(p);
    if (style.gapped) fit_box(&p->geometry, style);
}

/* What a thread keeps for the box that it is working on, and where that lies in its memory. */
typedef struct {
    geometry target;
    int64_t chunk, weight_stride; /* channels staged at once, and the distance between their weights */
    int64_t x_stride, target_stride;
    size_t bytes, terms, x_moves, target_moves, x, staged_target;
} workspace_plan;

typedef struct {
    box box;
    term *terms;
    staging x_staging, target_staging;
    real *x, *target;
} workspace;

/* `target_rows` is how many planes of the target are staged at once, if any. */
static void plan_workspace(workspace_plan *w, const geometry *g, int64_t chunk, int64_t weight_stride,
                           int64_t target_rows) {
    target_geometry(&w->target, g);
    const footprint x = measure(g), target = measure(&w->target);
    w->chunk = chunk, w->weight_stride = weight_stride;
    w->x_stride = x.elements, w->target_stride = target_rows ? target.elements : 0;
    w->bytes = 0;
    w->terms = reserve(&w->bytes, chunk * g->taps, sizeof(term));
    w->x_moves = reserve(&w->bytes, x.pieces, sizeof(move));
    w->target_moves = reserve(&w->bytes, target.pieces, sizeof(move));
    w->x = reserve(&w->bytes, chunk * x.elements, sizeof(real));
    w->staged_target = reserve(&w->bytes, target_rows * target.elements, sizeof(real));
}

static void open_workspace(workspace *w, const workspace_plan *plan, char *memory) {
    w->box.kind = -1;
    w->terms = (term *)(memory + plan->terms);
    w->x_staging.moves = (move *)(memory + plan->x_moves);
    w->target_staging.moves = (move *)(memory + plan->target_moves);
    w->x = (real *)(memory + plan->x), w->target = (real *)(memory + plan->staged_target);
}

static void enter_box(workspace *w, const workspace_plan *plan, const geometry *g, int64_t index) {
    if (!move_box(&w->box, g, index)) return;
    plan_staging(&w->x_staging, g, &w->box);
    if (plan->target_stride) plan_staging(&w->target_staging, &plan->target, &w->box);
    list_terms(w->terms, g, &w->box, plan->chunk, (term){plan->weight_stride, plan->x_stride});
}

/* Stages `count` channels of a group for the current box, from `channel` on. */
INLINE void stage_input(workspace *w, const workspace_plan *plan, const pass *p, int64_t group,
                        int64_t channel, int64_t count) {
    const int64_t plane = w->box.source + (group * p->channels + channel) * p->x_plane;
    stage(w->x, plan->x_stride, &w->x_staging, p->x, plane, p->x_plane, count);
}

INLINE int64_t target_offset(const workspace *w, const pass *p, int64_t group, int64_t row) {
    return w->box.target + (group * p->rows + row) * p->target_plane;
}
