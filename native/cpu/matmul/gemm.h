/* Plans a product and shares it among threads.
 *
 * Whatever affects rounding (the method, the depth of a slab, the slices of k) follows from shapes
 * and strides alone. The number of threads decides only how C is cut into blocks.
 */
#pragma once
#include "gemm_inner.h"
#include "gemm_outer.h"
#include "gemm_vector.h"

typedef enum { OUTER, OUTER_TRANSPOSED, FEW_COLS, FEW_ROWS, ONE_COL, ONE_ROW } method;

enum {
    TALL_BLOCK = 1024,      /* rows over which packing B costs next to nothing */
    UNPLANNED_SIDE = 32,    /* up to here, planning would take about as long as multiplying */
    MAX_SLICES = 32,
    SLICE_DEPTH = 1024,     /* the least k worth a slice of its own */
    SLICED_ELEMENTS = 4096, /* a C no larger has too few blocks to share, so k is cut instead */
};
_Static_assert(MAX_SLICES * SLICED_ELEMENTS * sizeof(real) <= FD_SCRATCH_BYTES, "scratch is too small");

typedef struct {
    block first; /* the whole of the first matrix */
    int64_t batches, batch_rank;
    const int64_t *batch_shape, *a_batch, *b_batch;
    method method;
    slab_shape slab;
    /* A task is one block of `group` consecutive matrices, in one slice of k. */
    int64_t group, groups, block_rows, row_blocks, block_cols, col_blocks, slice_depth, slices;
    real *partial_sums; /* [slices, batches, m, n], if there are several slices */
    atomic_bool out_of_memory;
} plan;

static void read_problem(plan *plan, const fd_gemm *g) {
    block *p = &plan->first;
    *p = (block){
        .m = g->m, .n = g->n, .k = g->k,
        .a = {g->a, g->a_row, g->a_col}, .b = {g->b, g->b_row, g->b_col}, .c = g->c, .c_row = g->n,
        .bias = g->bias, .relu = g->activation == FD_RELU, .zero_wins = g->zero_wins,
        .epilogue = g->epilogue, .context = g->context,
    };
    /* Matrices that share B and continue A's rows are one tall matrix, unless an epilogue counts them. */
    int64_t rank = g->batch_rank;
    for (; rank > 0; rank--) {
        const int64_t size = g->batch_shape[rank - 1], step = g->a_batch[rank - 1];
        if (size == 1) continue;
        if (p->epilogue || g->b_batch[rank - 1] != 0 || (p->m != 1 && step != p->m * p->a.row)) break;
        if (p->m == 1) p->a.row = step;
        p->m *= size;
    }
    /* The stride of a single row or column means nothing, and must not steer the plan. */
    if (p->m == 1) p->a.row = 0;
    if (p->n == 1) p->b.col = 1;
    if (p->k == 1) p->a.col = p->b.row = 1;

    plan->batch_rank = rank;
    plan->batch_shape = g->batch_shape, plan->a_batch = g->a_batch, plan->b_batch = g->b_batch;
    plan->batches = 1;
    for (int64_t axis = 0; axis < rank; axis++) plan->batches *= g->batch_shape[axis];
}

static method choose_method(const block *p) {
    /* An inner product ends by adding up its lanes, which only a long k pays for. */
    if (p->a.col == 1 && p->n <= min(MAX_THIN, LANES / 2) && p->k >= max(LANES, 12 * p->n) &&
        (p->b.row == 1 || p->m >= DOT_ROWS))
        return FEW_COLS;
    if (p->b.row == 1 && p->b.col != 1 && p->m <= MAX_THIN && p->k >= max(LANES, 16 * p->m)) return FEW_ROWS;
    if (p->m == 1 && p->b.col == 1 && p->n > TILE_COLS) return ONE_ROW;
    if (p->n == 1 && p->a.row == 1 && p->m > TILE_COLS) return ONE_COL;
    if (p->a.row == 1 && p->n <= LANES * 3 / 4 && p->m >= 2 * LANES && (p->n == 1 || p->k >= LANES))
        return OUTER_TRANSPOSED;
    return OUTER;
}

/* Two vector multiply-adds a cycle, and a few cycles to move each vector of the operands. */
static double estimate_cycles(const plan *plan) {
    const block *p = &plan->first;
    const double m = p->m, k = p->k, n = plan->method == OUTER ? round_up(p->n, LANES) : p->n;
    return plan->batches * (50 + (m * n * k / 2 + 2 * (m * k + k * n + m * n)) / LANES);
}

static void choose_slices(plan *plan) {
    const block *p = &plan->first;
    plan->slices = 1, plan->slice_depth = p->k;
    if (p->k < 2 * SLICE_DEPTH || plan->batches * p->m * p->n > SLICED_ELEMENTS) return;
    const int64_t most = min(p->k / SLICE_DEPTH, (int64_t)(estimate_cycles(plan) / 8192));
    while (2 * plan->slices <= min(most, MAX_SLICES)) plan->slices *= 2;
    if (plan->slices == 1) return;
    plan->slice_depth = round_up(ceil_div(p->k, plan->slices), LANES);
    plan->slices = ceil_div(p->k, plan->slice_depth);
}

typedef struct {
    int64_t rows, cols;
} extent;

/* Blocks are multiples of this, so that a cut adds no partial tile. */
static extent block_unit(const plan *plan) {
    const block *p = &plan->first;
    switch (plan->method) {
    case OUTER: return (extent){tile_rows_for(p->n), TILE_COLS};
    case FEW_ROWS:
    case ONE_ROW: return (extent){p->m, TILE_COLS};
    default: return (extent){TILE_COLS, p->n};
    }
}

/* Cuts each matrix into the grid that `threads` threads finish soonest. */
static void choose_grid(plan *plan, int64_t threads) {
    const block *p = &plan->first;
    const int64_t row_unit = block_unit(plan).rows, col_unit = block_unit(plan).cols;
    /* A block pays to fetch its share of each operand, which is priced here as extra rows or columns. */
    const int64_t extra_rows = p->b.col == 1 ? 8 : 24, extra_cols = LANES / 2;
    const int64_t matrices = plan->batches * plan->slices;
    double best = INFINITY;
    for (int64_t across = 1; across <= threads && (across - 1) * col_unit < p->n; across++) {
        const int64_t cols = min(p->n, round_up(ceil_div(p->n, across), col_unit));
        const int64_t rows = min(p->m, round_up(ceil_div(p->m, threads / across), row_unit));
        const int64_t rounds = ceil_div(matrices * ceil_div(p->m, rows) * ceil_div(p->n, cols), threads);
        const double cost = (double)rounds * (rows + extra_rows) * (cols + extra_cols);
        if (cost < best) best = cost, plan->block_rows = rows, plan->block_cols = cols;
    }
    /* Further cuts that cost nothing let a fast thread take over from a slow one. */
    if (plan->method == OUTER && plan->block_cols > plan->slab.cols) {
        const int64_t slabs = ceil_div(plan->block_cols, plan->slab.cols);
        plan->block_cols = round_up(ceil_div(plan->block_cols, slabs), TILE_COLS);
    }
    if (plan->method != ONE_COL && plan->block_rows >= 2 * TALL_BLOCK)
        plan->block_rows = round_up(ceil_div(plan->block_rows, plan->block_rows / TALL_BLOCK), row_unit);
    plan->row_blocks = ceil_div(p->m, plan->block_rows);
    plan->col_blocks = ceil_div(p->n, plan->block_cols);
}

static void choose_tasks(plan *plan, int64_t threads) {
    plan->group = plan->batches;
    plan->groups = plan->row_blocks = plan->col_blocks = 1;
    plan->block_rows = plan->first.m, plan->block_cols = plan->first.n;
    if (threads == 1) return;
    plan->group = ceil_div(plan->batches, 8 * threads);
    plan->groups = ceil_div(plan->batches, plan->group);
    const int64_t matrices = plan->batches * plan->slices;
    if (matrices < 4 * threads && matrices % threads != 0) choose_grid(plan, threads);
}

/* Moves a block of the first matrix to matrix `batch`, and returns how many matrices from there on
 * are evenly spaced. */
static int64_t move_to_batch(const plan *plan, block *p, int64_t batch) {
    p->batch = batch;
    p->c += batch * plan->first.m * plan->first.n;
    int64_t run = 1;
    for (int64_t axis = plan->batch_rank - 1; axis >= 0; axis--) {
        const int64_t index = batch % plan->batch_shape[axis];
        batch /= plan->batch_shape[axis];
        p->a.data += index * plan->a_batch[axis];
        p->b.data += index * plan->b_batch[axis];
        if (axis == plan->batch_rank - 1) run = plan->batch_shape[axis] - index;
    }
    return run;
}

static void multiply_batches(plan *plan, const block *first, int64_t batch, int64_t end) {
    real *scratch = fd_scratch_take();
    if (!scratch) {
        atomic_store(&plan->out_of_memory, true);
        return;
    }
    while (batch < end) {
        block p = *first;
        for (const int64_t stop = min(end, batch + move_to_batch(plan, &p, batch));;) {
            switch (plan->method) {
            case OUTER: multiply_outer(&p, plan->slab, scratch); break;
            case OUTER_TRANSPOSED: multiply_outer_transposed(&p, plan->slab, scratch); break;
            case FEW_COLS: multiply_few_cols(&p, scratch); break;
            case FEW_ROWS: multiply_few_rows(&p, scratch); break;
            case ONE_COL: multiply_one_col(&p); break;
            case ONE_ROW: multiply_one_row(&p); break;
            }
            if (++batch == stop) break;
            p.batch = batch;
            p.a.data += plan->a_batch[plan->batch_rank - 1];
            p.b.data += plan->b_batch[plan->batch_rank - 1];
            p.c += plan->first.m * plan->first.n;
        }
    }
    fd_scratch_return(scratch);
}

static void run_gemm_task(void *context, int64_t task) {
    plan *plan = context;
    const int64_t row = task % plan->row_blocks * plan->block_rows;
    task /= plan->row_blocks;
    const int64_t col = task % plan->col_blocks * plan->block_cols;
    task /= plan->col_blocks;
    const int64_t batch = task % plan->groups * plan->group, slice = task / plan->groups;

    block whole = plan->first;
    if (plan->slices > 1) {
        const int64_t start = slice * plan->slice_depth;
        whole = (block){
            .m = whole.m, .n = whole.n, .k = min(plan->slice_depth, whole.k - start),
            .a = from(whole.a, 0, start), .b = from(whole.b, start, 0),
            .c = plan->partial_sums + slice * plan->batches * whole.m * whole.n, .c_row = whole.n,
        };
    }
    const block p = sub_block(&whole, row, plan->block_rows, col, plan->block_cols);
    multiply_batches(plan, &p, batch, min(batch + plan->group, plan->batches));
}

static void add_slices(const plan *plan) {
    const int64_t size = plan->batches * plan->first.m * plan->first.n;
    add_arrays(plan->first.c, plan->partial_sums, plan->slices, size);
    for (int64_t batch = 0; batch < plan->batches; batch++) {
        block p = plan->first;
        move_to_batch(plan, &p, batch);
        finish(&p);
        run_epilogue(&p, 0, p.m);
    }
}

static int gemm(const fd_gemm *problem) {
    plan plan;
    read_problem(&plan, problem);
    const block *p = &plan.first;
    if (plan.batches == 0 || p->m == 0 || p->n == 0) return 0;

    plan.method = choose_method(p);
    if (plan.method == OUTER && plan.batches == 1 && max(p->m, max(p->n, p->k)) <= UNPLANNED_SIDE) {
        real *scratch = fd_scratch_take();
        if (!scratch) return 1;
        multiply_outer(p, (slab_shape){p->k, p->n}, scratch);
        fd_scratch_return(scratch);
        return 0;
    }
    choose_slices(&plan);
    plan.slab = plan.method == OUTER_TRANSPOSED ? choose_slab(transposed(p->b), p->m, plan.slice_depth)
                                                : choose_slab(p->a, p->n, plan.slice_depth);
    const int threads = fd_threads_for(estimate_cycles(&plan));
    choose_tasks(&plan, threads);
    atomic_init(&plan.out_of_memory, false);
    if (plan.slices > 1 && !(plan.partial_sums = fd_scratch_take())) return 1;

    const int64_t tasks = plan.slices * plan.groups * plan.col_blocks * plan.row_blocks;
    if (threads > 1) fd_parallel(run_gemm_task, &plan, tasks);
    else for (int64_t task = 0; task < tasks; task++) run_gemm_task(&plan, task);

    const bool failed = atomic_load(&plan.out_of_memory);
    if (plan.slices > 1) {
        if (!failed) add_slices(&plan);
        fd_scratch_return(plan.partial_sums);
    }
    return failed;
}
