/* The passes that give a plane for each channel: weights times staged input, on the product's tiles. */
#pragma once
#include "conv_pass.h"
#include "gemm_tile.h"

enum {
    CONV_ROWS = 240,  /* rows of the target that share one staging of the input */
    CONV_BAND = 48,   /* rows whose weights stay cached while the positions pass */
    CONV_DEPTH = 288, /* terms in a chunk of channels, so that a tile's input stays in the first cache */
    CONV_CHANNELS = 128,
    CONV_BLOCK = (192 << 10) / sizeof(real), /* elements of staged input, and of target, in use at once */
};

typedef struct {
    pass pass;
    matrix weights; /* rows by channels, in the first group */
    int64_t weights_per_group;
    real *target;
    int64_t block_rows, row_blocks;
    workspace_plan workspace;
} outer_plan;

/* What a tile kernel does, but with NaN sums taken again without the terms that have a zero. */
static void run_careful_tile(const tile *t, int64_t rows, int64_t vectors) {
    for (int64_t i = 0; i < rows; i++) {
        for (int64_t j = 0; j < vectors; j++) {
            vec plain = {0}, careful = {0};
            for (const term *at = t->terms; at < t->terms + t->depth; at++) {
                const vec x = splat(t->a.data[i * t->a.row + at->a]), y = load(t->b + at->b + j * LANES);
                plain = multiply_add(x, y, plain);
                careful = multiply_add_zero_wins(x, y, careful);
            }
            const int lanes = j == vectors - 1 ? t->last_lanes : LANES;
            real *const c = t->c + i * t->c_row + j * LANES;
            const vec sum = replace_nan(plain, careful);
            store_first(c, t->accumulate ? sum + load_first(c, lanes) : sum, lanes);
        }
    }
}

/* Covers `rows` by `positions` with tiles like `t`, and returns whether any may have met a NaN. */
INLINE bool run_tiles(tile t, int64_t rows, int64_t positions, bool careful) {
    const real *const a = t.a.data, *const b = t.b;
    real *const c = t.c;
    bool suspect = false;
    for (int64_t band = 0; band < rows; band += CONV_BAND) {
        const int64_t band_end = min(rows, band + CONV_BAND);
        for (int64_t j = 0, left = ceil_div(positions, LANES), vectors; left; left -= vectors) {
            /* A tile of one vector is slow, so the last two share what is left. */
            vectors = left == TILE_VECTORS + 1 ? (left + 1) / 2 : min(left, TILE_VECTORS);
            const int64_t tile_rows = tile_rows_for(vectors * LANES);
            t.b = b + j, t.last_lanes = (int)min(LANES, positions - j - (vectors - 1) * LANES);
            for (int64_t i = band; i < band_end; i += tile_rows) {
                const int64_t count = min(tile_rows, band_end - i);
                t.a.data = a + i * t.a.row, t.c = c + i * t.c_row + j;
                if (careful) run_careful_tile(&t, count, vectors);
                else suspect |= tile_kernels[vectors - 1][count - 1](&t);
            }
            j += vectors * LANES;
        }
    }
    return suspect;
}

static void convolve_block(const outer_plan *plan, workspace *w, int64_t group, int64_t row) {
    const pass *p = &plan->pass;
    const int64_t rows = min(plan->block_rows, p->rows - row), staged_stride = plan->workspace.target_stride;
    real *const target = plan->target + target_offset(w, p, group, row);
    tile t = {.b = w->x, .terms = w->terms, .c = w->target, .c_row = staged_stride};
    if (!staged_stride) t.c = target + w->box.offset, t.c_row = p->target_plane;

    for (bool careful = false;; careful = true) {
        bool suspect = false;
        for (int64_t channel = 0; channel < p->channels; channel += plan->workspace.chunk) {
            const int64_t count = min(plan->workspace.chunk, p->channels - channel);
            stage_input(w, &plan->workspace, p, group, channel, count);
            t.a = from(plan->weights, row, channel);
            t.a.data += group * plan->weights_per_group;
            t.depth = count * p->geometry.taps, t.accumulate = channel > 0;
            t.check_nan = p->zero_wins && channel + count == p->channels;
            suspect = run_tiles(t, rows, w->box.positions, careful);
        }
        if (!suspect) break;
    }
    if (staged_stride) unstage(w->target, staged_stride, &w->target_staging, target, p->target_plane, rows);
}

/* A unit is a block of rows of one group, in one box. */
static void convolve_units(const void *context, int64_t start, int64_t end, char *memory) {
    const outer_plan *plan = context;
    const int64_t per_box = plan->pass.groups * plan->row_blocks;
    workspace w;
    open_workspace(&w, &plan->workspace, memory);
    for (int64_t index = start / per_box; index * per_box < end; index++) {
        enter_box(&w, &plan->workspace, &plan->pass.geometry, index);
        for (int64_t i = max(0, start - index * per_box); i < min(per_box, end - index * per_box); i++)
            convolve_block(plan, &w, i / plan->row_blocks, i % plan->row_blocks * plan->block_rows);
    }
}

static bool box_is_contiguous(const geometry *g) {
    int64_t stride = 1;
    for (int i = g->rank - 1; i >= 0; i--) {
        if (g->axes[i].box > 1 && g->axes[i].target != stride) return false;
        stride *= g->axes[i].box;
    }
    return true;
}

/* Only the chunk of channels affects rounding, and it follows from the shapes alone. */
static int convolve(outer_plan *plan) {
    const pass *p = &plan->pass;
    geometry *g = &plan->pass.geometry;
    const int64_t most_rows = even_part(p->rows, CONV_ROWS);
    choose_box(g, CONV_BLOCK / max(most_rows, 24), 2 * TILE_COLS);
    const int64_t fit = min(CONV_DEPTH / g->taps, CONV_BLOCK / measure(g).elements);
    const int64_t chunk = even_part(p->channels, clamp(fit, 1, CONV_CHANNELS));

    const int threads = fd_threads_for(pass_cycles(p));
    const int64_t blocks = p->groups * g->boxes;
    plan->row_blocks = ceil_div(p->rows, most_rows);
    if (blocks * plan->row_blocks < 4 * threads && blocks % threads)
        plan->row_blocks = round_up(plan->row_blocks, threads / gcd(blocks, threads));
    plan->block_rows = min(p->rows, round_up(ceil_div(p->rows, plan->row_blocks), TILE_ROWS));
    plan->row_blocks = ceil_div(p->rows, plan->block_rows);

    plan_workspace(&plan->workspace, g, chunk, plan->weights.col, box_is_contiguous(g) ? 0 : plan->block_rows);
    return share_out(convolve_units, plan, blocks * plan->row_blocks, plan->workspace.bytes, threads);
}
