/* The passes that give a plane for each channel: weights times staged input, on the product's tiles. */
#pragma once
#include "conv_pass.h"
#include "../matmul/gemm_tile.h"

enum {
    CONV_ROWS = 240,  /* rows of the target that share one staging of the input */
    CONV_BAND = 48,   /* rows whose weights stay cached while the positions pass */
    CONV_DEPTH = 288, /* terms in a chunk of channels, so that a tile's input stays in the first cache */
    CONV_CHANNELS = 128,
    SPAN_COLS = 8 * LANES,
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

/* A tile of one row has too few sums to hide the latency of each. This does the same on wider spans. */
static bool run_spans(const tile *t, int64_t positions) {
    const int vectors = SPAN_COLS / LANES;
    vec total = {0};
    for (int64_t start = 0; start < positions; start += SPAN_COLS) {
        vec sums[SPAN_COLS / LANES];
        real *const c = t->c + start;
        EACH_VECTOR sums[j] = (vec){0};
        for (const term *at = t->terms, *end = at + t->depth; at < end; at++) {
            const vec x = splat(t->a.data[at->a]);
            EACH_VECTOR sums[j] = multiply_add(x, load(t->b + start + at->b + j * LANES), sums[j]);
        }
        if (t->accumulate) EACH_VECTOR sums[j] += load(c + j * LANES);
        EACH_VECTOR store(c + j * LANES, sums[j]);
        UNROLL for (int j = 1; j < vectors; j++) sums[0] += sums[j];
        total += sums[0];
    }
    return t->check_nan && has_nan(total);
}

/* Transposed weights come in short stretches that hardware prefetchers do not follow. */
INLINE void prefetch_weights(const outer_plan *plan, const tile *t, int64_t row, int64_t end) {
    if (plan->weights.row >= plan->weights.col || plan->weights_per_group <= CONV_BLOCK) return;
    for (const term *at = t->terms; at < t->terms + t->depth; at += plan->pass.geometry.taps)
        for (int64_t i = row * t->a.row; i < end * t->a.row; i += 64 / sizeof(real))
            prefetch(t->a.data, at->a + i);
}

/* Covers `rows` by `positions` with tiles like `t`, and returns whether any may have met a NaN. */
INLINE bool run_tiles(const outer_plan *plan, tile t, int64_t rows, int64_t positions, bool careful) {
    const real *const a = t.a.data, *const b = t.b;
    real *const c = t.c;
    const int64_t spanned = rows == 1 && !careful ? positions / SPAN_COLS * SPAN_COLS : 0;
    bool suspect = spanned && run_spans(&t, spanned);
    for (int64_t band = 0; band < rows; band += CONV_BAND) {
        const int64_t band_end = min(rows, band + CONV_BAND);
        t.a.data = a;
        prefetch_weights(plan, &t, band, band_end);
        for (int64_t j = spanned, left = ceil_div(positions - j, LANES), vectors; left; left -= vectors) {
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
    if (!staged_stride) t.c = target, t.c_row = p->target_plane;

    for (bool careful = false;; careful = true) {
        bool suspect = false;
        for (int64_t channel = 0; channel < p->channels; channel += plan->workspace.chunk) {
            const int64_t count = min(plan->workspace.chunk, p->channels - channel);
            stage_input(w, &plan->workspace, p, group, channel, count);
            t.a = from(plan->weights, row, channel);
            t.a.data += group * plan->weights_per_group;
            t.depth = count * p->geometry.taps, t.accumulate = channel > 0;
            t.check_nan = p->zero_wins && channel + count == p->channels;
            suspect = run_tiles(plan, t, rows, w->box.run, careful);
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

/* Only the chunk of channels affects rounding, and it follows from the shapes alone. */
static int convolve(outer_plan *plan) {
    const pass *p = &plan->pass;
    const geometry *g = &p->geometry;
    const int64_t most_rows = even_part(p->rows, CONV_ROWS);
    choose_box(&plan->pass, (box_style){CONV_BLOCK / max(most_rows, 24), 2 * TILE_COLS, true});
    const int64_t fit = min(CONV_DEPTH / g->taps, CONV_BLOCK / measure(g).elements);
    const int64_t chunk = even_part(p->channels, clamp(fit, 1, CONV_CHANNELS));

    const int threads = fd_threads_for(pass_cycles(p));
    const int64_t blocks = p->groups * g->boxes;
    plan->row_blocks = ceil_div(p->rows, most_rows);
    if (blocks * plan->row_blocks < 4 * threads && blocks % threads)
        plan->row_blocks = round_up(plan->row_blocks, threads / gcd(blocks, threads));
    plan->block_rows = min(p->rows, round_up(ceil_div(p->rows, plan->row_blocks), TILE_ROWS));
    plan->row_blocks = ceil_div(p->rows, plan->block_rows);

    const int64_t staged_rows = runs_match_target(g) ? 0 : plan->block_rows;
    plan_workspace(&plan->workspace, g, chunk, plan->weights.col, staged_rows);
    return share_out(convolve_units, plan, blocks * plan->row_blocks, plan->workspace.bytes, threads);
}
