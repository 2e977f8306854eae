/* Copies of operands into the layout that the kernels read. */
#pragma once
#include "gemm_block.h"

enum { ROWS_AHEAD = 8 }; /* hardware prefetchers do not follow strides that cross pages */

/* Copies up to LANES columns, each contiguous in `source`, writing `written` elements to each row. */
static void pack_columns(real *to, int64_t to_row, const real *source, int64_t source_col, int64_t rows,
                         int cols, int written) {
    for (int64_t i = 0; i < rows; i += LANES) {
        const int count = (int)min(LANES, rows - i);
        vec x[LANES];
        if (count == LANES && cols == LANES) {
            UNROLL for (int j = 0; j < LANES; j++) x[j] = load(source + j * source_col + i);
        } else {
            UNROLL for (int j = 0; j < LANES; j++)
                x[j] = j < cols ? load_first(source + j * source_col + i, count) : (vec){0};
        }
        transpose_square(x);
        UNROLL for (int j = 0; j < LANES; j++)
            if (j < count) store_first(to + (i + j) * to_row, x[j], written);
    }
}

/* Copies `source` to contiguous rows `to_row` apart, each padded with zeros to whole vectors. */
static void pack(real *to, int64_t to_row, matrix source, int64_t rows, int64_t cols) {
    if (source.row == 1 && source.col != 1 && rows * cols > LANES) {
        for (int64_t j = 0; j < cols; j += LANES)
            pack_columns(to + j, to_row, from(source, 0, j).data, source.col, rows,
                         (int)min(LANES, cols - j), LANES);
        return;
    }
    const int64_t whole = source.col == 1 ? cols / LANES * LANES : 0;
    for (int64_t i = 0; i < rows; i++, to += to_row, source.data += source.row) {
        for (int64_t j = 0; j < whole; j += LANES) {
            prefetch(source.data, ROWS_AHEAD * source.row + j + LANES - 1);
            store(to + j, load(source.data + j));
        }
        for (int64_t j = whole; j < cols; j += LANES)
            store(to + j, gather(source.data + j * source.col, source.col, (int)min(LANES, cols - j)));
    }
}
