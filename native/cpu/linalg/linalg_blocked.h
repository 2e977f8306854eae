/* Substitution, LU and Cholesky for one matrix of any size. The factorisations halve it recursively.
 *
 * Every element has its products subtracted one at a time, in the order of plain elimination. So neither
 * blocks nor threads affect the rounding. The updates do not go through gemm.h, which is real, sums the
 * products first, and cannot write to a block of a matrix.
 */
#pragma once
#include "linalg_lanes.h"

/* A tile of TILE rows and up to VECTORS vectors stays in registers. A strip is the columns of one tile. */
enum { TILE = FD_COMPLEX ? 4 : 6, VECTORS = REGISTERS / 8, STRIP = VECTORS * WIDTH };
enum { DEPTH = 128, BLOCK_ROWS = 96, BLOCK_STRIPS = 4, PANEL = 8 };

/* Calls `function` with a constant first argument. */
#define WITH_VECTORS(vectors, function, ...)                    \
    (vectors == 1                   ? function(1, __VA_ARGS__) \
     : vectors == VECTORS           ? function(VECTORS, __VA_ARGS__) \
     : VECTORS == 2 || vectors == 2 ? function(2, __VA_ARGS__) \
                                    : function(VECTORS - 1, __VA_ARGS__))
#define EACH_IN_TILE(r, v) UNROLL for (int r = 0; r < TILE; r++) UNROLL for (int v = 0; v < vectors; v++)

INLINE double product_cycles(double m, double n, double k) { return m * n * k * PARTS / WIDTH / 1.5; }

INLINE void subtract_tile(const int vectors, vec tile[TILE][VECTORS], const number *const a[TILE], int64_t col,
                          const lanes *b, int64_t step, int64_t start, int64_t end) {
    for (int64_t k = start; k < end; k++)
        EACH_IN_TILE(r, v) tile[r][v] = minus_multiple(tile[r][v], a[r][k * col], b[k * step + v]);
}

/* c [m, n] -= a [m, k] b [k, n]. All three have rows `stride` apart. With `upper`, tiles below the diagonal
 * are skipped. */
typedef struct {
    number *c;
    const number *a, *b;
    int64_t m, n, k, stride;
    bool upper;
} update;

/* The update of a block that is one strip wide. */
INLINE void update_strip(const int vectors, const update *u, lanes *packed) {
    const int64_t stride = u->stride, m = u->m, n = u->n, depth = u->k;
    for (int64_t k = 0; k < depth; k++)
        UNROLL for (int v = 0; v < vectors; v++)
            packed[k * vectors + v] = load_numbers(u->b + k * stride + v * WIDTH, n - v * WIDTH);
    for (int64_t i = 0; i < m; i += TILE) {
        vec tile[TILE][VECTORS];
        const number *a[TILE];
        number *c = u->c + i * stride;
        const int64_t last = min(TILE, m - i) - 1;
        UNROLL for (int r = 0; r < TILE; r++) a[r] = u->a + (i + min(r, last)) * stride;
        EACH_IN_TILE(r, v) tile[r][v] = load_numbers(c + min(r, last) * stride + v * WIDTH,
                                                     v < vectors - 1 ? WIDTH : n - v * WIDTH);
        subtract_tile(vectors, tile, a, 1, packed, vectors, 0, depth);
        EACH_IN_TILE(r, v) if (r <= last)
            store_numbers(c + r * stride + v * WIDTH, tile[r][v], v < vectors - 1 ? WIDTH : n - v * WIDTH);
    }
}

static void update_blocks(const void *plan, int64_t start, int64_t end, char *memory) {
    const update *u = plan;
    const int64_t across = ceil_div(u->n, BLOCK_STRIPS * STRIP), s = u->stride;
    for (int64_t block = start; block < end; block++) {
        const int64_t i = block / across * BLOCK_ROWS, left = block % across * BLOCK_STRIPS * STRIP;
        for (int64_t k = 0; k < u->k; k += DEPTH)
            for (int64_t j = left; j < min(u->n, left + BLOCK_STRIPS * STRIP); j += STRIP) {
                const int64_t rows = min(BLOCK_ROWS, (u->upper ? min(u->m, j + STRIP) : u->m) - i);
                const update strip = {
                    u->c + i * s + j, u->a + i * s + k, u->b + k * s + j,
                    rows, min(STRIP, u->n - j), min(DEPTH, u->k - k), s, false,
                };
                const int vectors = ceil_div(strip.n, WIDTH);
                if (rows > 0) WITH_VECTORS(vectors, update_strip, &strip, (lanes *)memory);
            }
    }
}

static int subtract_product(update u) {
    const int64_t blocks = ceil_div(u.m, BLOCK_ROWS) * ceil_div(u.n, BLOCK_STRIPS * STRIP);
    const int threads = blocks > 1 ? fd_threads_for(product_cycles(u.m, u.n, u.k)) : 1;
    return share_unless_small(update_blocks, &u, blocks, min(DEPTH, u.k) * VECTORS * sizeof(vec), threads);
}

/* x [n, cols] from b, by one or two triangles of `a` in turn. x may be b, unless the rows are permuted. */
typedef struct {
    const number *a, *b;
    number *x;
    int64_t n, cols, stride;
    int passes;
    triangle triangles[2];
    const int64_t *b_rows, *x_rows; /* where each row comes from and goes to, or NULL */
    bool conjugated;                /* whether the conjugate of `a` is meant */
} substitution;

/* In a packed strip, solves for the unknowns [start, end) and eliminates them from the rest. Those before
 * `zeros` are zero. */
INLINE void substitute_strip(const int vectors, const number *matrix, triangle t, lanes *x, int64_t n,
                             int64_t zeros, int64_t start, int64_t end) {
    const int64_t step = t.backward ? -vectors : vectors;
    x += t.backward ? (n - 1) * vectors : 0;
    for (int64_t i = start; i < (zeros < end ? n : end); i += TILE) {
        vec tile[TILE][VECTORS];
        const number *a[TILE];
        const int64_t last = min(TILE, n - i) - 1;
        UNROLL for (int r = 0; r < TILE; r++) a[r] = matrix + t.first + (i + min(r, last)) * t.row;
        EACH_IN_TILE(r, v) tile[r][v] = x[(i + min(r, last)) * step + v];
        subtract_tile(vectors, tile, a, t.col, x, step, max(start, zeros), min(i, end));
        EACH_IN_TILE(r, v) if (r <= last) x[(i + r) * step + v] = tile[r][v];
        if (i >= end) continue;
        UNROLL for (int r = 0; r < TILE; r++) {
            if (r > last) continue;
            vec row[VECTORS];
            UNROLL for (int v = 0; v < vectors; v++) row[v] = x[(i + r) * step + v];
            UNROLL for (int k = 0; k < r; k++)
                UNROLL for (int v = 0; v < vectors; v++)
                    row[v] = minus_multiple(row[v], a[r][(i + k) * t.col], x[(i + k) * step + v]);
            UNROLL for (int v = 0; v < vectors; v++)
                x[(i + r) * step + v] = t.unit ? row[v] : quotient(row[v], broadcast(a[r][(i + r) * t.col]));
        }
    }
}

/* How many unknowns to take at a time: few enough that they stay in cache, and if the matrix is read down
 * its columns, that those rows do. */
INLINE int64_t unknowns_at_once(triangle t, int vectors, int64_t n) {
    if (t.col != 1 && t.col != -1) return vectors == 1 ? 12 : 48;
    return vectors == 1 ? n : 96;
}

static void substitute_strips(const void *plan, int64_t start, int64_t end, char *memory) {
    const substitution *s = plan;
    lanes *packed = (lanes *)memory;
    for (int64_t left = start * STRIP; left < end * STRIP; left += STRIP) {
        const int64_t cols = min(STRIP, s->cols - left), n = s->n;
        const int vectors = ceil_div(cols, WIDTH);
        /* Skipping the zeros of an identity saves a third of an inverse. It loses no NaN of an LU, whose
         * last pivot is then NaN too. */
        int64_t zeros = 0;
        for (int64_t i = 0; i < n; i++) {
            const number *b = s->b + (s->b_rows ? s->b_rows[i] : i) * s->stride + left;
            mask nonzero = {0};
            for (int v = 0; v < vectors; v++) {
                const vec x = load_numbers(b + v * WIDTH, cols - v * WIDTH);
                packed[i * vectors + v] = s->conjugated ? conjugates(x) : x, nonzero |= x != 0;
            }
            if (zeros == i && s->passes == 2 && !any(nonzero)) zeros++;
        }
        for (int pass = 0; pass < s->passes; pass++, zeros = 0) {
            const triangle t = s->triangles[pass];
            for (int64_t k = 0, depth = unknowns_at_once(t, vectors, n); k < n; k += depth)
                WITH_VECTORS(vectors, substitute_strip, s->a, t, packed, n, zeros, k, min(n, k + depth));
        }
        for (int64_t i = 0; i < n; i++) {
            number *x = s->x + (s->x_rows ? s->x_rows[i] : i) * s->stride + left;
            for (int v = 0; v < vectors; v++) {
                const vec found = packed[i * vectors + v];
                store_numbers(x + v * WIDTH, s->conjugated ? conjugates(found) : found, cols - v * WIDTH);
            }
        }
    }
}

static int substitute(const substitution *s) {
    const int64_t strips = ceil_div(s->cols, STRIP);
    const double cycles = s->passes * product_cycles(s->n, s->cols, s->n / 2 + 24);
    const int threads = strips > 1 ? fd_threads_for(cycles) : 1;
    return share_unless_small(substitute_strips, s, strips, s->n * VECTORS * sizeof(vec), threads);
}

/* With the `half` columns from (k, k) on factorised, eliminates them from the `rest` that follow. */
static int solve_for_upper(number *a, int64_t n, int64_t k, int64_t half, int64_t rest, bool unit) {
    number *corner = a + k * n + k;
    return substitute(&(substitution){
        .a = corner, .b = corner + half, .x = corner + half, .n = half, .cols = rest, .stride = n,
        .passes = 1, .triangles = {triangle_of(half, n, true, false, unit)},
    });
}

typedef struct {
    number *a;
    int64_t n, *order;
    double sign;
    number *panel; /* panel_bytes(n) */
} elimination;

INLINE size_t panel_bytes(int64_t n) { return PANEL * (round_up(n, WIDTH) + WIDTH) * sizeof(number); }

static void swap_rows(elimination *e, int64_t i, int64_t k) {
    number *x = e->a + i * e->n, *y = e->a + k * e->n;
    for (int64_t j = 0, n = e->n; j < n; j += WIDTH) {
        const vec first = load_numbers(x + j, n - j), second = load_numbers(y + j, n - j);
        store_numbers(x + j, second, n - j), store_numbers(y + j, first, n - j);
    }
    const int64_t place = e->order[i];
    e->order[i] = e->order[k], e->order[k] = place, e->sign = -e->sign;
}

/* Factorises a few columns in a transposed copy, so that vectors run down them. */
static void eliminate_panel(elimination *e, int64_t first, int64_t cols) {
    const int64_t n = e->n, m = n - first, stride = round_up(m, WIDTH) + WIDTH;
    number *corner = e->a + first * n + first, *panel = e->panel;
    for (int64_t j = 0; j < cols; j++) store((real *)(panel + j * stride + m), (vec){0});
    for (int64_t i = 0; i < m; i++)
        for (int64_t j = 0; j < cols; j++) panel[j * stride + i] = corner[i * n + j];
    for (int64_t k = 0; k < cols; k++) {
        number *column = panel + k * stride;
        int64_t chosen = k;
        double best = size_of(column[k]);
        for (int64_t i = k + 1; i < m; i += WIDTH) {
            if (!any(sizes(load((real *)(column + i))) > best)) continue;
            for (int64_t each = i; each < min(i + WIDTH, m); each++)
                if (size_of(column[each]) > best) best = size_of(column[each]), chosen = each;
        }
        if (chosen != k) {
            swap_rows(e, first + k, first + chosen);
            for (number *each = panel; each < panel + cols * stride; each += stride) {
                const number top = each[k];
                each[k] = each[chosen], each[chosen] = top;
            }
        }
        const vec pivot = broadcast(best == 0 ? 1 : column[k]);
        for (int64_t i = k + 1; i < m; i += WIDTH) {
            const vec factor = quotient(load((real *)(column + i)), pivot);
            store((real *)(column + i), factor);
            for (number *each = column + stride; each < panel + cols * stride; each += stride)
                store((real *)(each + i), minus_product(load((real *)(each + i)), factor, broadcast(each[k])));
        }
    }
    for (int64_t i = 0; i < m; i++)
        for (int64_t j = 0; j < cols; j++) corner[i * n + j] = panel[j * stride + i];
}

static int eliminate(elimination *e, int64_t k, int64_t cols) {
    if (cols <= PANEL) return eliminate_panel(e, k, cols), 0;
    const int64_t n = e->n, half = round_up(cols / 2, PANEL), rest = cols - half;
    number *top = e->a + k * n + k, *below = top + half * n;
    return eliminate(e, k, half) || solve_for_upper(e->a, n, k, half, rest, true) ||
           subtract_product((update){below + half, below, top + half, n - k - half, rest, half, n, false}) ||
           eliminate(e, k + half, rest);
}

/* LU with partial pivoting, in place. Row i of L U is row order[i] of the matrix. */
static int lu_blocked(elimination *e) {
    for (int64_t i = 0; i < e->n; i++) e->order[i] = i;
    e->sign = 1;
    return eliminate(e, 0, e->n);
}

/* The system for a triangle, or with an `order` for the factors of an LU. Only b and x are left to set. */
static substitution system_of(const number *a, const int64_t *order, int64_t n, int64_t cols, bool lower,
                              bool adjoint) {
    substitution s = {.a = a, .n = n, .cols = cols, .stride = cols, .passes = 1, .conjugated = adjoint};
    s.triangles[0] = triangle_of(n, n, lower, adjoint, false);
    if (!order) return s;
    s.passes = 2;
    s.triangles[adjoint] = triangle_of(n, n, true, adjoint, true);
    s.triangles[!adjoint] = triangle_of(n, n, false, adjoint, false);
    *(adjoint ? &s.x_rows : &s.b_rows) = order;
    return s;
}

/* Takes the upper triangle of the block of `size` from (k, k) on, and leaves the factor in the lower. */
static int cholesky_blocked(number *a, int64_t n, int64_t k, int64_t size, lanes *memory) {
    number *top = a + k * n + k;
    if (size <= PANEL) {
        for (int64_t i = 0; i < size; i++)
            for (int64_t j = 0; j <= i; j++) memory[i * size + j] = broadcast(conjugate(top[j * n + i]));
        cholesky_in_lanes(memory, size);
        for (int64_t i = 0; i < size; i++)
            for (int64_t j = 0; j <= i; j++) top[i * n + j] = in_lane(memory + i * size + j, 0);
        return 0;
    }
    const int64_t half = round_up(size / 2, PANEL), rest = size - half;
    number *below = top + half * n;
    if (cholesky_blocked(a, n, k, half, memory) || solve_for_upper(a, n, k, half, rest, false)) return 1;
    store_adjoint(below, top + half, half, rest, n);
    return subtract_product((update){below + half, below, top + half, rest, rest, half, n, true}) ||
           cholesky_blocked(a, n, k + half, rest, memory);
}
