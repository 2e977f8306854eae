/* One 64 by 64 tile of a float32 matrix product, by a threadgroup of 256 threads.
 *
 * Slices of both operands, 16 deep, pass through threadgroup memory. Each of the 8 SIMD-groups keeps 16 by
 * 32 of the sums in 8 by 8 matrices. The finished tile is left in the same memory, row by row, so that the
 * kernel's epilogue can store it with neighbouring threads on neighbouring elements.
 */
#define FD_TILE 64
#define FD_DEPTH 16
/* Keeps the rows of a slice from falling on the same memory banks. */
#define FD_PAD 4

/* The part of a matrix from some element on. Strides count elements. */
struct fd_matrix {
    const device float *start;
    int64_t rows, columns, row, column;
};

/* Threads run along whichever axis is dense in memory. Past the matrix's edge the slice holds zeros. */
template <int ROWS, int COLUMNS, class Shared> FD_FUNCTION void fd_stage(Shared slice, fd_matrix x, int own) {
    const int rows = int(x.rows < ROWS ? x.rows : ROWS), columns = int(x.columns < COLUMNS ? x.columns : COLUMNS);
#pragma unroll
    for (int first = 0; first < ROWS * COLUMNS; first += 256) {
        const int i = first + own;
        const int row = x.column == 1 ? i / COLUMNS : i % ROWS, column = x.column == 1 ? i % COLUMNS : i / ROWS;
        const bool inside = row < rows && column < columns;
        slice[row * (COLUMNS + FD_PAD) + column] = inside ? x.start[row * x.row + column * x.column] : 0.0f;
    }
}

template <class Shared> FD_FUNCTION void fd_multiply_tile(Shared tile, fd_matrix a, fd_matrix b, int own) {
    const int a_row = FD_DEPTH + FD_PAD, b_row = FD_TILE + FD_PAD, top = own / 64 * 16, left = own / 32 % 2 * 32;
    Shared a_slice = tile, b_slice = tile + FD_TILE * a_row;
    metal::simdgroup_float8x8 sums[8], a_parts[2], b_parts[4];
#pragma unroll
    for (int i = 0; i < 8; i++) sums[i] = metal::make_filled_simdgroup_matrix<float, 8>(0.0f);
    for (; a.columns > 0; a.columns -= FD_DEPTH, b.rows -= FD_DEPTH) {
        fd_stage<FD_TILE, FD_DEPTH>(a_slice, a, own);
        fd_stage<FD_DEPTH, FD_TILE>(b_slice, b, own);
        a.start += FD_DEPTH * a.column, b.start += FD_DEPTH * b.row;
        metal::threadgroup_barrier(metal::mem_flags::mem_threadgroup);
#pragma unroll
        for (int k = 0; k < FD_DEPTH; k += 8) {
#pragma unroll
            for (int i = 0; i < 2; i++)
                metal::simdgroup_load(a_parts[i], a_slice + (top + 8 * i) * a_row + k, a_row);
#pragma unroll
            for (int i = 0; i < 4; i++)
                metal::simdgroup_load(b_parts[i], b_slice + k * b_row + left + 8 * i, b_row);
#pragma unroll
            for (int i = 0; i < 8; i++)
                metal::simdgroup_multiply_accumulate(sums[i], a_parts[i / 4], b_parts[i % 4], sums[i]);
        }
        metal::threadgroup_barrier(metal::mem_flags::mem_threadgroup);
    }
#pragma unroll
    for (int i = 0; i < 8; i++)
        metal::simdgroup_store(sums[i], tile + (top + i / 4 * 8) * FD_TILE + left + i % 4 * 8, FD_TILE);
    metal::threadgroup_barrier(metal::mem_flags::mem_threadgroup);
}
