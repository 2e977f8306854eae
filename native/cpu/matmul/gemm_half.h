/* Products of float32 rows x by float16 or bfloat16 weights w, which are widened as they are read.
 *
 * With a few rows the time goes to reading the weights, and they are widened in registers. With more, a panel
 * of them is widened into the first-level cache. If the weights are A, the product is taken transposed.
 */
#pragma once
#include "gemm.h"
#include "gemm_small.h"
#include "../runtime/shares.h"

#if FD_BITS == 32

enum { HALF_ROWS = DOT_COLS, PANEL_COLS = 64, PANEL_DEPTH = 96, PANEL_ROWS = 256 };

typedef struct {
    const uint16_t *data;
    int64_t row, col;
} halves;

INLINE vec widen(const uint16_t *p, const bool brain) {
#if defined(FD_AVX512)
    const __m256i x = _mm256_loadu_si256((const void *)p);
    return brain ? (vec)_mm512_slli_epi32(_mm512_cvtepu16_epi32(x), 16) : (vec)_mm512_cvtph_ps(x);
#elif defined(FD_AVX2)
    const __m128i x = _mm_loadu_si128((const void *)p);
    return brain ? (vec)_mm256_slli_epi32(_mm256_cvtepu16_epi32(x), 16) : (vec)_mm256_cvtph_ps(x);
#elif defined(FD_NEON)
    return brain ? (vec)vshll_n_u16(vld1_u16(p), 16) : (vec)vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(p)));
#else
    typedef uint32_t bits __attribute__((vector_size(VECTOR_BYTES)));
    const bits x = {p[0], p[1], p[2], p[3]}, size = x & 0x7fff, moved = size << 13;
    if (brain) return (vec)(x << 16);
    const mask subnormal = (mask)((vec)(moved + (113 << 23)) - 0x1p-14f);
    const mask normal = (mask)(moved + (112 << 23)) | ((size >= 0x7c00) & 0x7f800000);
    return (vec)(choose(size < 0x400, subnormal, normal) | (mask)((x ^ size) << 16));
#endif
}

/* `count` elements that are `step` apart, then zeros. */
INLINE vec widen_first(const uint16_t *p, int64_t step, int64_t count, const bool brain) {
    if (step == 1 && count >= LANES) return widen(p, brain);
    uint16_t some[LANES] = {0};
    for (int64_t i = 0; i < min(LANES, count); i++) some[i] = p[i * step];
    return widen(some, brain);
}

INLINE void prefetch_halves(const uint16_t *p, int64_t offset) {
    __builtin_prefetch((const void *)((uintptr_t)p + (uintptr_t)offset * sizeof *p));
}

/* sums[m, cols] = x w, by inner products. x's rows and w's columns are contiguous. */
INLINE void half_dots(real *sums, int64_t sums_row, matrix x, halves w, const int m, int64_t cols, int64_t k,
                      const bool brain) {
    for (int64_t j = 0; j < cols; j += DOT_ROWS) {
        const uint16_t *column[DOT_ROWS];
        UNROLL for (int c = 0; c < DOT_ROWS; c++) column[c] = w.data + min(j + c, cols - 1) * w.col;
        vec parts[HALF_ROWS * DOT_ROWS];
        UNROLL for (int ic = 0; ic < m * DOT_ROWS; ic++) parts[ic] = (vec){0};
        int64_t at = 0;
        for (; at + LANES <= k; at += LANES) {
            UNROLL for (int c = 0; c < DOT_ROWS; c++) {
                prefetch_halves(column[c], at + DOT_ROWS * w.col);
                const vec y = widen(column[c] + at, brain);
                UNROLL for (int i = 0; i < m; i++) {
                    vec *const part = parts + i * DOT_ROWS + c;
                    *part = multiply_add(load(x.data + i * x.row + at), y, *part);
                }
            }
        }
        if (at < k) UNROLL for (int c = 0; c < DOT_ROWS; c++) {
            const vec y = widen_first(column[c] + at, 1, k - at, brain);
            UNROLL for (int i = 0; i < m; i++) {
                const vec tail = load_first(x.data + i * x.row + at, (int)(k - at));
                parts[i * DOT_ROWS + c] = multiply_add(tail, y, parts[i * DOT_ROWS + c]);
            }
        }
        real totals[HALF_ROWS * DOT_ROWS];
        sum_each(totals, parts, m * DOT_ROWS);
        UNROLL for (int i = 0; i < m; i++)
            memcpy(sums + i * sums_row + j, totals + i * DOT_ROWS, sizeof(real[DOT_ROWS]));
    }
}

/* The same as weighted sums of w's rows, which are contiguous. */
INLINE void half_rows(real *sums, int64_t sums_row, matrix x, halves w, const int m, int64_t cols, int64_t k,
                      const bool brain) {
    enum { ROWS = STREAMS / 2 };
    memset(sums, 0, m * sums_row * sizeof(real));
    for (int64_t at = 0; at < k; at += ROWS) {
        const int count = (int)min(ROWS, k - at);
        const uint16_t *const rows = w.data + at * w.row;
        int64_t j = 0;
        if (count == ROWS) {
            vec factors[HALF_ROWS][ROWS];
            UNROLL for (int ir = 0; ir < m * ROWS; ir++)
                factors[ir / ROWS][ir % ROWS] = splat(*from(x, ir / ROWS, at + ir % ROWS).data);
            for (; j + LANES <= cols; j += LANES) {
                vec y[ROWS];
                UNROLL for (int r = 0; r < ROWS; r++) {
                    prefetch_halves(rows, (r + 2 * ROWS) * w.row + j);
                    y[r] = widen(rows + r * w.row + j, brain);
                }
                UNROLL for (int i = 0; i < m; i++) {
                    vec sum = {0};
                    UNROLL for (int r = 0; r < ROWS; r++) sum = multiply_add(factors[i][r], y[r], sum);
                    store(sums + i * sums_row + j, load(sums + i * sums_row + j) + sum);
                }
            }
        }
        for (; j < cols; j += LANES) {
            for (int i = 0; i < m; i++) {
                vec sum = {0};
                for (int r = 0; r < count; r++) {
                    const vec y = widen_first(rows + r * w.row + j, 1, cols - j, brain);
                    sum = multiply_add(splat(*from(x, i, at + r).data), y, sum);
                }
                store(sums + i * sums_row + j, load(sums + i * sums_row + j) + sum);
            }
        }
    }
}

typedef void (*half_kernel)(real *sums, int64_t sums_row, matrix x, halves w, int64_t cols, int64_t k);

#if REGISTERS == 32
#define HALF_SHAPES(X) X(1, 0) X(2, 0) X(3, 0) X(4, 0) X(1, 1) X(2, 1) X(3, 1) X(4, 1)
#else
#define HALF_SHAPES(X) X(1, 0) X(2, 0) X(1, 1) X(2, 1)
#endif
#define DEFINE_HALF(m, brain)                                                                                \
    static void half_##m##_##brain(real *sums, int64_t sums_row, matrix x, halves w, int64_t cols, int64_t k) { \
        if (w.row == 1) half_dots(sums, sums_row, x, w, m, cols, k, brain);                                  \
        else half_rows(sums, sums_row, x, w, m, cols, k, brain);                                             \
    }
#define LIST_HALF(m, brain) [brain][m - 1] = half_##m##_##brain,

HALF_SHAPES(DEFINE_HALF)
static const half_kernel half_kernels[2][HALF_ROWS] = {HALF_SHAPES(LIST_HALF)};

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

/* In terms of x w. A unit of work is `cols` columns and up to PANEL_ROWS rows of one matrix. */
typedef struct {
    const fd_gemm *all;
    bool flipped, brain, in_registers;
    int64_t m, n, cols, col_blocks, row_blocks;
} half_plan;

static void multiply_half_blocks(const void *context, int64_t start, int64_t end, char *memory) {
    const half_plan *plan = context;
    const fd_gemm *g = plan->all;
    real *const panel = (real *)memory, *const sums = panel + PANEL_DEPTH * PANEL_COLS;
    real *const packed = sums + min(plan->m, PANEL_ROWS) * plan->cols;
    for (int64_t unit = start; unit < end; unit++) {
        const int64_t j = unit % plan->col_blocks * plan->cols, band = unit / plan->col_blocks;
        const int64_t i = band % plan->row_blocks * PANEL_ROWS, batch = band / plan->row_blocks;
        const int64_t m = min(PANEL_ROWS, plan->m - i), cols = min(plan->cols, plan->n - j);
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
        if (plan->in_registers) half_kernels[plan->brain][m - 1](sums, plan->cols, x, w, cols, g->k);
        else half_panels(sums, plan->cols, x, w, m, cols, g->k, plan->brain, false, panel);
        /* Blocks are whole panels, so whether a panel is taken again does not depend on the threads. */
        for (int64_t at = 0; g->zero_wins && at < cols; at += PANEL_COLS) {
            const halves part = {w.data + at * w.col, w.row, w.col};
            const int64_t n = min(PANEL_COLS, cols - at);
            if (!all_finite((matrix){sums + at, plan->cols, 1}, m, n))
                half_panels(sums + at, plan->cols, x, part, m, n, g->k, plan->brain, true, panel);
        }

        const block whole = {
            .m = g->m, .n = g->n, .a.data = panel, .b.data = panel, .c = (real *)g->c + batch * g->m * g->n,
            .c_row = g->n, .bias = g->bias, .relu = g->activation == FD_RELU,
            .epilogue = g->epilogue, .context = g->context, .batch = batch,
        };
        const block p = plan->flipped ? sub_block(&whole, j, cols, i, m) : sub_block(&whole, i, m, j, cols);
        for (int64_t r = 0; !plan->flipped && r < m; r++)
            memcpy(p.c + r * p.c_row, sums + r * plan->cols, cols * sizeof(real));
        for (int64_t r = 0; plan->flipped && r < m; r += LANES) {
            const int count = (int)min(LANES, m - r);
            pack_columns(p.c + r, p.c_row, sums + r * plan->cols, plan->cols, cols, count, count);
        }
        finish(&p);
        run_epilogue(&p, 0, p.m);
    }
}

static int gemm_any(const fd_gemm *g) {
    if (!g->a_format && !g->b_format) return gemm(g);
    const bool flipped = g->a_format;
    half_plan plan = {.all = g, .flipped = flipped, .brain = (g->a_format | g->b_format) == FD_BFLOAT16};
    plan.m = flipped ? g->n : g->m, plan.n = flipped ? g->m : g->n;
    int64_t batches = 1;
    for (int64_t axis = 0; axis < g->batch_rank; axis++) batches *= g->batch_shape[axis];
    const int64_t along_k = flipped ? g->a_col : g->b_row, along_n = flipped ? g->a_row : g->b_col;
    plan.in_registers = plan.m <= HALF_ROWS && (along_k == 1 || along_n == 1);
    const int threads = fd_threads_for((double)batches * plan.n * g->k * (2 + plan.m / 2.0) / LANES);
    /* Rows of weights are read fastest in long runs. */
    const int64_t share = min(EPILOGUE_ELEMENTS, ceil_div(plan.n, ceil_div(threads, batches)));
    plan.cols = plan.in_registers && along_k != 1 ? round_up(share, PANEL_COLS) : PANEL_COLS;
    plan.col_blocks = ceil_div(plan.n, plan.cols), plan.row_blocks = ceil_div(plan.m, PANEL_ROWS);
    const int64_t room = PANEL_DEPTH * PANEL_COLS + min(plan.m, PANEL_ROWS) * plan.cols +
                         plan.in_registers * plan.m * round_up(g->k, LANES);
    const int64_t units = batches * plan.row_blocks * plan.col_blocks;
    return share_out(multiply_half_blocks, &plan, units, room * sizeof(real), threads);
}

#else
static int gemm_any(const fd_gemm *g) { return gemm(g); }
#endif
