/* Products as sums of outer products: the general case, with vectors along the rows of C.
 *
 * A slab of B is packed into panels that stay in the second-level cache, while the rows of A pass
 * over it a tile at a time.
 */
#pragma once
#include "gemm_pack.h"
#include "gemm_tile.h"

/* Processors with AVX-512 have about 1 MB of second-level cache; others may have half that. */
enum {
    MAX_DEPTH = (VECTOR_BYTES == 64 ? 4096 : 2048) / sizeof(real),
    SLAB_ELEMENTS = (VECTOR_BYTES == 64 ? 512 << 10 : 256 << 10) / sizeof(real),
    BAND_ROWS = 48, /* rows of A packed at once: whole tiles, and whole cache lines */
    /* From one packed tile of A to the next. The extra lines keep them in different sets of the cache. */
    PACKED_TILE = (MAX_DEPTH + 4) * NARROW_TILE_ROWS,
};
_Static_assert((SLAB_ELEMENTS + BAND_ROWS / TILE_ROWS * PACKED_TILE) * sizeof(real) <= FD_SCRATCH_BYTES,
               "scratch is too small");

/* A slab is `depth` rows by `cols` columns of B. Only the depth affects rounding. */
typedef struct {
    int64_t depth, cols;
} slab_shape;

/* A transposed A gives a tile one cache line for each term, and the next tiles need the same lines.
 * They are lost if there are many, or if the stride maps them to a few sets. */
INLINE bool crowds_cache(matrix a, int64_t depth) {
    const int64_t bytes = a.col * (int64_t)sizeof(real);
    return a.row == 1 && bytes >= 256 && (depth > 128 || bytes % 512 == 0);
}

/* An A that is packed is packed again for each slab, so where the cache is small its slabs are wider. */
static slab_shape choose_slab(matrix a, int64_t n, int64_t k) {
    const int64_t most = VECTOR_BYTES < 64 && crowds_cache(a, k) ? MAX_DEPTH / 2 : MAX_DEPTH;
    const int64_t depth = k <= most ? k : even_part(k, most);
    if (n <= TILE_COLS) return (slab_shape){depth, TILE_COLS};
    return (slab_shape){depth, min(SLAB_ELEMENTS / max(depth, 1), 2048) / TILE_COLS * TILE_COLS};
}

/* Copies rows of a transposed A, so that each tile's terms are consecutive and NARROW_TILE_ROWS apart. */
static void pack_band(real *to, matrix a, int64_t rows, int64_t depth, int64_t tile_rows) {
    const int64_t line = 64 / sizeof(real);
    for (int64_t k = 0; k < depth; k++, to += NARROW_TILE_ROWS, a.data += a.col) {
        for (int64_t i = 0; i < rows + line - 1; i += line) prefetch(a.data, ROWS_AHEAD * a.col + i);
        real *term = to;
        int64_t i = 0;
        for (; i + NARROW_TILE_ROWS <= rows; i += tile_rows, term += PACKED_TILE)
            memcpy(term, a.data + i, NARROW_TILE_ROWS * sizeof(real));
        for (; i < rows; i += tile_rows, term += PACKED_TILE)
            UNROLL for (int r = 0; r < NARROW_TILE_ROWS - 1; r++) if (i + r < rows) term[r] = a.data[i + r];
    }
}

/* Adds the terms [start, start + depth) to a block no wider than a slab. */
INLINE void multiply_slab(const block *p, int64_t start, int64_t depth, real *scratch) {
    const bool last = start + depth == p->k;
    const int64_t tile_rows = tile_rows_for(p->n);
    const matrix a = from(p->a, 0, start), b = from(p->b, start, 0);
    real *const panels = scratch, *const packed_band = scratch + SLAB_ELEMENTS;
    const bool pack_a = p->m > 2 * tile_rows && crowds_cache(a, depth);

    tile t = {.depth = depth, .c_row = p->c_row, .accumulate = start > 0};
    t.relu = last && p->relu;
    t.check_nan = last && p->zero_wins;
    int64_t reported = 0;
    for (int64_t band_start = 0; band_start < p->m; band_start += BAND_ROWS) {
        const int64_t band_end = min(band_start + BAND_ROWS, p->m);
        if (pack_a) pack_band(packed_band, from(a, band_start, 0), band_end - band_start, depth, tile_rows);
        const real *packed = packed_band;
        for (int64_t i = band_start; i < band_end; i += tile_rows, packed += PACKED_TILE) {
            const int64_t rows = min(tile_rows, band_end - i);
            t.a = pack_a ? (matrix){packed, 1, NARROW_TILE_ROWS} : from(a, i, 0);
            for (int64_t j = 0; j < p->n; j += TILE_COLS) {
                const int cols = (int)min(TILE_COLS, p->n - j), vectors = (cols + LANES - 1) / LANES;
                real *const panel = panels + j * depth;
                t.last_lanes = cols - (vectors - 1) * LANES;
                t.b = panel, t.b_row = vectors * LANES, t.b_copy = NULL;
                if (i == 0 && b.col == 1) { /* the first tile packs as it goes, behind its arithmetic */
                    t.b = b.data + j, t.b_row = b.row;
                    if (rows < p->m || t.last_lanes < LANES) t.b_copy = panel;
                } else if (i == 0) {
                    pack(panel, t.b_row, from(b, 0, j), depth, cols);
                }
                t.c = p->c + i * p->c_row + j;
                for (int64_t r = 0; ONE_LINE_WIDE && r < rows; r++) prefetch(t.c, r * p->c_row + cols - 1);
                t.bias = last && p->bias ? p->bias + j : NULL;
                if (tile_kernels[vectors - 1][rows - 1](&t)) {
                    const block suspect = sub_block(p, i, rows, j, cols);
                    finish(&suspect);
                }
            }
            const int64_t done = i + rows;
            if (last && p->epilogue && ((done - reported) * p->n >= EPILOGUE_ELEMENTS || done == p->m)) {
                run_epilogue(p, reported, done);
                reported = done;
            }
        }
    }
}

static void multiply_outer(const block *whole, slab_shape slab, real *scratch) {
    for (int64_t j = 0; j < whole->n; j += slab.cols) {
        block part;
        const block *p = whole;
        if (whole->n > slab.cols) part = sub_block(whole, 0, whole->m, j, slab.cols), p = &part;
        int64_t start = 0;
        do { /* once even when k is 0, to write the zeros */
            multiply_slab(p, start, min(slab.depth, p->k - start), scratch);
            start += slab.depth;
        } while (start < p->k);
    }
}

/* For a C narrower than a vector and an A with contiguous columns: computes B'A' and transposes it. */
static void multiply_outer_transposed(const block *whole, slab_shape slab, real *scratch) {
    real sums[EPILOGUE_ELEMENTS] __attribute__((aligned(64)));
    const int64_t rows = EPILOGUE_ELEMENTS / whole->n / TILE_COLS * TILE_COLS;
    for (int64_t i = 0; i < whole->m; i += rows) {
        const block p = sub_block(whole, i, rows, 0, whole->n);
        const block swapped = {.m = p.n, .n = p.m, .k = p.k, .a = transposed(p.b), .b = transposed(p.a),
                               .c = p.c_row == 1 ? p.c : sums, .c_row = round_up(p.m, LANES)};
        multiply_outer(&swapped, slab, scratch);
        if (p.c_row != 1) pack_columns(p.c, p.c_row, sums, swapped.c_row, p.m, (int)p.n, (int)p.n);
        finish(&p);
        run_epilogue(&p, 0, p.m);
    }
}
