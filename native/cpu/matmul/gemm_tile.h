/* The microkernel: a few rows by a few vectors of C, summed in registers.
 *
 * A is read an element at a time, so any strides will do. Rows of B must be contiguous. Every shape
 * of tile adds an element's terms in the same order, so results do not depend on the tiling.
 */
#pragma once
#include "gemm_block.h"

enum {
    TILE_VECTORS = REGISTERS / 8,
    TILE_COLS = TILE_VECTORS * LANES,
    TILE_ROWS = 6,
    NARROW_TILE_ROWS = 8, /* with fewer vectors there are registers for more rows */
    /* One cache line from each row of B or C is too little for a hardware prefetcher to follow. */
    ONE_LINE_WIDE = TILE_COLS * sizeof(real) <= 64,
};

INLINE int tile_rows_for(int64_t cols) { return cols > TILE_COLS - LANES ? TILE_ROWS : NARROW_TILE_ROWS; }

typedef struct {
    int64_t depth;
    matrix a;
    const real *b;
    int64_t b_row;
    real *b_copy; /* if set, B is packed here as it is read; if not, B's rows are whole vectors */
    const term *terms; /* if set, where A's columns and B's rows start, in place of their strides */
    real *c;
    int64_t c_row;
    int last_lanes; /* columns in the last vector */
    bool accumulate, relu, check_nan;
    const real *bias;
} tile;

#define EACH_ROW UNROLL for (int i = 0; i < rows; i++)
#define EACH_VECTOR UNROLL for (int j = 0; j < vectors; j++)
#define EACH_SUM EACH_ROW EACH_VECTOR

INLINE vec load_column(const real *row, int j, int vectors, int last_lanes) {
    return j == vectors - 1 ? load_first(row + j * LANES, last_lanes) : load(row + j * LANES);
}

INLINE void add_outer_product(vec sums[][TILE_VECTORS], const real *a, int64_t a_row, const vec *b, int rows,
                              int vectors) {
    EACH_ROW {
        const vec x = splat(a[i * a_row]);
        EACH_VECTOR sums[i][j] = multiply_add(x, b[j], sums[i][j]);
    }
}

/* The loop over a packed B of full width, for when one stride of A is a constant too. */
INLINE void add_packed_terms(vec sums[][TILE_VECTORS], matrix a, const real *b, int64_t depth, int rows) {
    const int vectors = TILE_VECTORS;
    _Pragma("GCC unroll 4") for (; depth > 0; depth--, a.data += a.col, b += TILE_COLS) {
        vec y[TILE_VECTORS];
        EACH_VECTOR y[j] = load(b + j * LANES);
        add_outer_product(sums, a.data, a.row, y, rows, vectors);
    }
}

/* Returns true if it was asked to check and may have met a NaN. C then holds the plain sums. */
INLINE bool run_tile(const tile *t, const int rows, const int vectors) {
    const real *a = t->a.data, *b = t->b;
    const int64_t a_row = t->a.row, a_col = t->a.col, b_row = t->b_row;
    const int last_lanes = t->last_lanes;
    vec sums[NARROW_TILE_ROWS][TILE_VECTORS];
    EACH_SUM sums[i][j] = (vec){0};
    /* With 16 registers a step is so short that its pointers and its count are an eighth of it. That shows
     * when two threads share a core. */
    const bool unrolls = REGISTERS == 16 && rows >= 4 && vectors == TILE_VECTORS && b_row == TILE_COLS;

    if (t->b_copy) {
        real *copy = t->b_copy;
        for (int64_t left = t->depth; left > 0; left--, a += a_col, b += b_row, copy += vectors * LANES) {
            if (ONE_LINE_WIDE) prefetch(b, 2 * TILE_COLS - 1); /* the next panel's part of this row */
            vec y[TILE_VECTORS];
            EACH_VECTOR y[j] = load_column(b, j, vectors, last_lanes);
            EACH_VECTOR store(copy + j * LANES, y[j]);
            add_outer_product(sums, a, a_row, y, rows, vectors);
        }
    } else if (t->terms) {
        for (const term *at = t->terms, *end = at + t->depth; at < end; at++) {
            vec y[TILE_VECTORS];
            EACH_VECTOR y[j] = load(b + at->b + j * LANES);
            add_outer_product(sums, a + at->a, a_row, y, rows, vectors);
        }
    } else if (unrolls && a_col == 1) {
        add_packed_terms(sums, (matrix){a, a_row, 1}, b, t->depth, rows);
    } else if (unrolls && a_row == 1) {
        add_packed_terms(sums, (matrix){a, 1, a_col}, b, t->depth, rows);
    } else {
        for (int64_t left = t->depth; left > 0; left--, a += a_col, b += b_row) {
            vec y[TILE_VECTORS];
            EACH_VECTOR y[j] = load(b + j * LANES);
            add_outer_product(sums, a, a_row, y, rows, vectors);
        }
    }

    real *const c = t->c;
    const int64_t c_row = t->c_row;
    if (t->accumulate) EACH_SUM sums[i][j] += load_column(c + i * c_row, j, vectors, last_lanes);
    bool suspect = false;
    if (t->check_nan) {
        vec total = {0};
        EACH_VECTOR {
            vec column = sums[0][j];
            UNROLL for (int i = 1; i < rows; i++) column += sums[i][j];
            total += column;
        }
        suspect = has_nan(total);
    }
    if (t->bias && !suspect) EACH_SUM sums[i][j] += load_column(t->bias, j, vectors, last_lanes);
    if (t->relu && !suspect) EACH_SUM sums[i][j] = relu(sums[i][j]);
    if (last_lanes == LANES) {
        EACH_SUM store(c + i * c_row + j * LANES, sums[i][j]);
    } else {
        EACH_SUM store_first(c + i * c_row + j * LANES, sums[i][j], j == vectors - 1 ? last_lanes : LANES);
    }
    return suspect;
}

#define WIDE_SHAPES(X, vectors) \
    X(1, vectors) X(2, vectors) X(3, vectors) X(4, vectors) X(5, vectors) X(6, vectors)
#define NARROW_SHAPES(X, vectors) WIDE_SHAPES(X, vectors) X(7, vectors) X(8, vectors)
#if REGISTERS == 32
#define TILE_SHAPES(X) NARROW_SHAPES(X, 1) NARROW_SHAPES(X, 2) NARROW_SHAPES(X, 3) WIDE_SHAPES(X, 4)
#else
#define TILE_SHAPES(X) NARROW_SHAPES(X, 1) WIDE_SHAPES(X, 2)
#endif

#define DEFINE_TILE(rows, vectors) \
    static bool tile_##rows##x##vectors(const tile *t) { return run_tile(t, rows, vectors); }
#define LIST_TILE(rows, vectors) [vectors - 1][rows - 1] = tile_##rows##x##vectors,

TILE_SHAPES(DEFINE_TILE)
static bool (*const tile_kernels[TILE_VECTORS][NARROW_TILE_ROWS])(const tile *) = {TILE_SHAPES(LIST_TILE)};
