/* The pass that gives the weights: inner products, along the positions, of two staged arrays. */
#pragma once
#include "conv_pass.h"
#include "../matmul/gemm_inner.h"

enum {
    WEIGHT_ROWS = 64,   /* planes of y staged at once */
    WEIGHT_TERMS = 576, /* weights in each row that share one staging of y */
    WEIGHT_POSITIONS = 64 * LANES,
    WEIGHT_UNITS = 32,  /* with fewer blocks of weights than this, the boxes are cut into slices */
    WEIGHT_SLICE = 2048, /* the fewest positions worth a slice of their own */
};

typedef struct {
    pass pass;
    source y;
    real *sums; /* [slices, groups, rows, channels, taps] */
    int64_t block_rows, row_blocks, block_channels, channel_blocks, blocks, slices;
    workspace_plan workspace;
} inner_plan;

typedef struct {
    int64_t group, row, rows, channel, channels, row_stride;
    real *sums;
} weight_block;

static weight_block find_block(const inner_plan *plan, int64_t unit) {
    const pass *p = &plan->pass;
    const int64_t channel = unit % plan->channel_blocks * plan->block_channels;
    unit /= plan->channel_blocks;
    const int64_t row = unit % plan->row_blocks * plan->block_rows, matrix_index = unit / plan->row_blocks;
    const int64_t row_stride = p->channels * p->geometry.taps;
    return (weight_block){
        matrix_index % p->groups, row, min(plan->block_rows, p->rows - row),
        channel, min(plan->block_channels, p->channels - channel), row_stride,
        plan->sums + (matrix_index * p->rows + row) * row_stride + channel * p->geometry.taps,
    };
}

/* What a kernel of `dots` does, without the terms that have a zero. */
static void run_careful_dots(const dots *d, int64_t rows, int64_t cols) {
    for (int64_t i = 0; i < rows; i++) {
        for (int64_t j = 0; j < cols; j++) {
            const real *x = d->x + d->x_rows[i].b, *y = d->y + j * d->y_row;
            vec sum = {0};
            for (int64_t at = 0; at < d->depth; at += LANES) /* y is followed by zeros */
                sum = multiply_add_zero_wins(load(x + at), load(y + at), sum);
            real *out = d->out + i + j * d->out_col;
            *out = sum_lanes(sum) + (d->accumulate ? *out : 0);
        }
    }
}

static void add_box(const inner_plan *plan, workspace *w, weight_block b, bool accumulate, bool careful) {
    const pass *p = &plan->pass;
    const int64_t taps = p->geometry.taps, y_row = plan->workspace.target_stride;
    stage(w->target, y_row, &w->target_staging, plan->y, target_offset(w, p, b.group, b.row), p->target_plane,
          b.rows);
    dots d = {.depth = w->box.run, .x = w->x, .y_row = y_row, .out_row = 1, .out_col = b.row_stride,
              .accumulate = accumulate, .x_rows = w->terms};
    for (int64_t channel = 0; channel < b.channels; channel += plan->workspace.chunk) {
        const int64_t count = min(plan->workspace.chunk, b.channels - channel);
        stage_input(w, &plan->workspace, p, b.group, b.channel + channel, count);
        for (int64_t row = 0; row < b.rows; row += DOT_COLS) {
            const int64_t cols = min(DOT_COLS, b.rows - row);
            d.y = w->target + row * y_row, d.out = b.sums + row * b.row_stride + channel * taps;
            if (careful) run_careful_dots(&d, count * taps, cols);
            else dot_kernels[cols - 1](&d, count * taps);
        }
    }
}

/* Sums units of one slice. The boxes are the outer loop, since entering one takes time. */
static void sum_slice(const inner_plan *plan, workspace *w, int64_t start, int64_t end, bool careful) {
    const geometry *g = &plan->pass.geometry;
    const int64_t slice = start / plan->blocks, first = g->boxes * slice / plan->slices;
    for (int64_t index = first; index < g->boxes * (slice + 1) / plan->slices; index++) {
        enter_box(w, &plan->workspace, g, index);
        for (int64_t unit = start; unit < end; unit++)
            add_box(plan, w, find_block(plan, unit), index > first, careful);
    }
}

static bool block_has_nan(weight_block b, int64_t taps) {
    vec total = {0};
    for (int64_t row = 0; row < b.rows; row++)
        for (int64_t i = 0; i < b.channels * taps; i += LANES)
            total += load_first(b.sums + row * b.row_stride + i, (int)min(LANES, b.channels * taps - i));
    return has_nan(total);
}

/* A unit is a block of the weights of one group, summed over one slice of the boxes. */
static void sum_units(const void *context, int64_t start, int64_t end, char *memory) {
    const inner_plan *plan = context;
    workspace w;
    open_workspace(&w, &plan->workspace, memory);
    for (int64_t stop; start < end; start = stop) {
        stop = min(end, round_up(start + 1, plan->blocks));
        sum_slice(plan, &w, start, stop, false);
        for (int64_t unit = start; plan->pass.zero_wins && unit < stop; unit++)
            if (block_has_nan(find_block(plan, unit), plan->pass.geometry.taps))
                sum_slice(plan, &w, unit, unit + 1, true);
    }
}

/* Boxes, blocks and slices all affect rounding, so they follow from the shapes alone. */
static int sum_weights(inner_plan *plan, real *weights) {
    const pass *p = &plan->pass;
    const geometry *g = &p->geometry;
    plan->pass.stages_target = true;
    /* The gaps of y hold zeros, which hide a NaN in x only if zero wins. */
    choose_box(&plan->pass, (box_style){WEIGHT_POSITIONS, WEIGHT_POSITIONS, p->zero_wins});
    plan->block_rows = round_up(even_part(p->rows, WEIGHT_ROWS), DOT_COLS);
    plan->block_channels = round_up(even_part(p->channels, ceil_div(WEIGHT_TERMS, g->taps)), DOT_ROWS);
    plan->row_blocks = ceil_div(p->rows, plan->block_rows);
    plan->channel_blocks = ceil_div(p->channels, plan->block_channels);
    plan->blocks = p->groups * plan->row_blocks * plan->channel_blocks;
    const int64_t most = clamp(g->boxes * measure(g).run / WEIGHT_SLICE, 1, g->boxes);
    for (plan->slices = 1; 2 * plan->slices <= min(most, WEIGHT_UNITS / plan->blocks);) plan->slices *= 2;

    const int64_t fit = min(64 / g->taps, 2 * MAX_STAGED / measure(g).elements);
    const int64_t chunk = min(p->channels, round_up(max(fit, 1), DOT_ROWS));
    plan_workspace(&plan->workspace, g, chunk, g->taps, min(p->rows, plan->block_rows));

    const int64_t size = p->groups * p->rows * p->channels * g->taps;
    const size_t bytes = plan->slices * size * sizeof(real);
    plan->sums = plan->slices > 1 ? fd_scratch_take_sized(bytes) : weights;
    if (!plan->sums) return 1;
    const int failed = share_out(sum_units, plan, plan->slices * plan->blocks, plan->workspace.bytes,
                                 fd_threads_for(pass_cycles(p)));
    if (plan->slices > 1) {
        if (!failed) add_arrays(weights, plan->sums, plan->slices, size);
        fd_scratch_return_sized(plan->sums, bytes);
    }
    return failed;
}
