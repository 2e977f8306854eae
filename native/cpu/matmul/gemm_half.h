/* Products of float32 rows x by float16 or bfloat16 weights w, which are widened as they are read.
 *
 * With a few rows they are widened in registers (gemm_half_thin.h). With more, a panel of them is widened into
 * the first-level cache. If the weights are A, the product is taken transposed.
 */
#pragma once
#include "gemm.h"
#include "gemm_half_thin.h"
#include "gemm_small.h"
#include "../runtime/shares.h"

#if FD_BITS == 32

enum {
    THIN_ROWS = 32,
    SPARE_COLS = 16, /* after a row of sums: whole vectors, and at least THIN_SIDE */
    DOT_BLOCK = 1024,
    HALF_SLICES = 4,
    SLICED_DEPTH = 256,
    PANEL_COLS = 64,
    PANEL_DEPTH = 96,
    PANEL_ROWS = 256,
};

/* Fills [depth, PANEL_COLS], and prefetches the panel below. */
static void widen_panel(real *panel, halves w, int64_t depth, int64_t cols, bool brain) {
    for (int64_t at = 0; w.row != 1 && at < depth; at++) {
        for (int64_t j = 0; j < cols; j += LANES) {
            prefetch_halves(w.data, (at + 2 * ROWS_AHEAD) * w.row + j * w.col);
            const vec x = widen_first(w.data + at * w.row + j * w.col, w.col, cols - j, brain);
            store(panel + at * PANEL_COLS + j, x);
        }
    }
    for (int64_t j = 0; w.row == 1 && j < cols; j += LANES) {
        for (int64_t at = 0; at < depth; at += LANES) {
            vec x[LANES];
            UNROLL for (int c = 0; c < LANES; c++) {
                const uint16_t *const column = w.data + min(j + c, cols - 1) * w.col + at;
                prefetch_halves(column, PANEL_DEPTH);
                x[c] = widen_first(column, 1, depth - at, brain);
            }
            transpose_square(x);
            UNROLL for (int r = 0; r < LANES; r++) store(panel + (at + r) * PANEL_COLS + j, x[r]);
        }
    }
}

static void half_panels(real *sums, int64_t sums_row, matrix x, halves w, int64_t m, int64_t cols, int64_t k,
                        bool brain, bool zero_wins, real *panel) {
    for (int64_t j = 0; j < cols; j += PANEL_COLS) {
        const int64_t n = min(PANEL_COLS, cols - j);
        for (int64_t at = 0; at < k; at += PANEL_DEPTH) {
            const int64_t depth = min(PANEL_DEPTH, k - at);
            widen_panel(panel, (halves){w.data + at * w.row + j * w.col, w.row, w.col}, depth, n, brain);
            const matrix part = from(x, 0, at);
            if (zero_wins)
                careful_product(sums + j, sums_row, part, panel, PANEL_COLS, m, n, depth, at > 0, NULL);
            else block_product(sums + j, sums_row, part, panel, PANEL_COLS, m, n, depth, at > 0);
        }
    }
}

/* In terms of x w. A unit of work is `cols` columns and `rows` rows of one matrix. */
typedef struct {
    const fd_gemm *all;
    bool flipped, brain, in_registers;
    int64_t m, n, rows, cols, col_blocks, row_blocks;
} half_plan;

static void multiply_half_blocks(const void *context, int64_t start, int64_t end, char *memory) {
    const half_plan *plan = context;
    const fd_gemm *g = plan->all;
    real *const panel = (real *)memory, *const sums = panel + PANEL_DEPTH * PANEL_COLS;
    const int64_t row = plan->cols + SPARE_COLS;
    real *const packed = sums + plan->rows * row;
    for (int64_t unit = start; unit < end; unit++) {
        const int64_t j = unit % plan->col_blocks * plan->cols, band = unit / plan->col_blocks;
        const int64_t i = band % plan->row_blocks * plan->rows, batch = band / plan->row_blocks;
        const int64_t m = min(plan->rows, plan->m - i), cols = min(plan->cols, plan->n - j);
        int64_t a = 0, b = 0;
        for (int64_t axis = g->batch_rank - 1, left = batch; axis >= 0; left /= g->batch_shape[axis--]) {
            a += left % g->batch_shape[axis] * g->a_batch[axis];
            b += left % g->batch_shape[axis] * g->b_batch[axis];
        }
        matrix x = plan->flipped ? (matrix){(const real *)g->b + b, g->b_col, g->b_row}
                                 : (matrix){(const real *)g->a + a, g->a_row, g->a_col};
        halves w = plan->flipped ? (halves){(const uint16_t *)g->a + a, g->a_col, g->a_row}
                                 : (halves){(const uint16_t *)g->b + b, g->b_row, g->b_col};
        x = from(x, i, 0), w.data += j * w.col;
        if (plan->in_registers && w.row == 1 && x.col != 1) {
            pack(packed, round_up(g->k, LANES), x, m, g->k);
            x = (matrix){packed, round_up(g->k, LANES), 1};
        }
        if (plan->in_registers && w.row == 1) thin_by_dots(sums, row, x, w, m, cols, g->k, plan->brain);
        else if (plan->in_registers) thin_by_rows(sums, row, x, w, m, cols, g->k, plan->brain);
        else half_panels(sums, row, x, w, m, cols, g->k, plan->brain, false, panel);
        /* Blocks are then whole panels, so whether a panel is taken again does not depend on the threads. */
        for (int64_t at = 0; g->zero_wins && at < cols; at += PANEL_COLS) {
            const halves part = {w.data + at * w.col, w.row, w.col};
            const int64_t n = min(PANEL_COLS, cols - at);
            if (!all_finite((matrix){sums + at, row, 1}, m, n))
                half_panels(sums + at, row, x, part, m, n, g->k, plan->brain, true, panel);
        }

        const block whole = {
            .m = g->m, .n = g->n, .a.data = panel, .b.data = panel, .c = (real *)g->c + batch * g->m * g->n,
            .c_row = g->n, .bias = g->bias, .relu = g->activation == FD_RELU,
            .epilogue = g->epilogue, .context = g->context, .batch = batch,
        };
        const block p = plan->flipped ? sub_block(&whole, j, cols, i, m) : sub_block(&whole, i, m, j, cols);
        for (int64_t r = 0; !plan->flipped && r < m; r++)
            memcpy(p.c + r * p.c_row, sums + r * row, cols * sizeof(real));
        for (int64_t r = 0; plan->flipped && r < m; r += LANES) {
            const int count = (int)min(LANES, m - r);
            pack_columns(p.c + r, p.c_row, sums + r * row, row, cols, count, count);
        }
        finish(&p);
        run_epilogue(&p, 0, p.m);
    }
}

static int multiply_halves(const fd_gemm *g, int64_t batches) {
    const bool flipped = g->a_format;
    half_plan plan = {.all = g, .flipped = flipped, .brain = (g->a_format | g->b_format) == FD_BFLOAT16};
    plan.m = flipped ? g->n : g->m, plan.n = flipped ? g->m : g->n;
    const int64_t along_k = flipped ? g->a_col : g->b_row, along_n = flipped ? g->a_row : g->b_col;
    plan.in_registers = plan.m <= THIN_ROWS && (along_k == 1 || along_n == 1);
    plan.rows = min(plan.m, PANEL_ROWS);
    const int threads = fd_threads_for((double)batches * plan.n * g->k * (2 + plan.m / 2.0) / LANES);
    /* Weights are read fastest in long runs, so each thread gets one block of equal size, or several large ones. */
    const int64_t across = ceil_div(threads, batches), most = along_k == 1 ? DOT_BLOCK : EPILOGUE_ELEMENTS;
    const int64_t share = even_part(ceil_div(plan.n, across), most);
    plan.cols = plan.in_registers ? round_up(share, g->zero_wins ? PANEL_COLS : SPARE_COLS) : PANEL_COLS;
    plan.col_blocks = ceil_div(plan.n, plan.cols), plan.row_blocks = ceil_div(plan.m, plan.rows);
    const int64_t room = PANEL_DEPTH * PANEL_COLS + plan.rows * (plan.cols + SPARE_COLS) +
                         plan.in_registers * plan.rows * round_up(g->k, LANES);
    const int64_t units = batches * plan.row_blocks * plan.col_blocks;
    return share_out(multiply_half_blocks, &plan, units, room * sizeof(real), threads);
}

/* Threads that divided the rows of the weights between them would each read short runs. They divide k instead. */
static int multiply_half_slices(const fd_gemm *g) {
    real *const partial_sums = fd_scratch_take();
    if (!partial_sums) return 1;
    const int64_t count = HALF_SLICES, k = g->k / count, a_batch = k * g->a_col, b_batch = k * g->b_row;
    fd_gemm slices = *g;
    slices.k = k, slices.c = partial_sums;
    slices.bias = NULL, slices.activation = FD_IDENTITY, slices.epilogue = NULL;
    slices.batch_rank = 1, slices.batch_shape = &count, slices.a_batch = &a_batch, slices.b_batch = &b_batch;
    const int failed = multiply_halves(&slices, count);
    if (!failed) {
        const block p = {
            .m = g->m, .n = g->n, .c = g->c, .c_row = g->n, .bias = g->bias, .relu = g->activation == FD_RELU,
            .a.data = partial_sums, .b.data = partial_sums, .epilogue = g->epilogue, .context = g->context,
        };
        add_arrays(p.c, partial_sums, count, p.m * p.n);
        finish(&p);
        run_epilogue(&p, 0, p.m);
    }
    fd_scratch_return(partial_sums);
    return failed;
}

static int gemm_any(const fd_gemm *g) {
    if ((!g->a_format && !g->b_format) || g->k == 0) return gemm(g);
    int64_t batches = 1;
    for (int64_t axis = 0; axis < g->batch_rank; axis++) batches *= g->batch_shape[axis];
    if (batches == 0 || g->m == 0 || g->n == 0) return 0;
    const bool by_rows = (g->a_format ? g->a_row : g->b_col) == 1 && (g->a_format ? g->n : g->m) <= THIN_SIDE;
    const bool divides = batches == 1 && g->k >= SLICED_DEPTH && g->k % HALF_SLICES == 0;
    const bool sliced = by_rows && divides && g->m * g->n <= 2 * SLICED_ELEMENTS;
    return sliced ? multiply_half_slices(g) : multiply_halves(g, batches);
}

#else
static int gemm_any(const fd_gemm *g) { return gemm(g); }
#endif
