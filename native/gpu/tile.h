/* One tile of a matrix product, by a block of 256 threads.
 *
 * A `Problem` has the pointers `a` and `b`, the sizes `rows`, `columns` and `depth`, and the methods
 * `left(row, k)` and `right(column, k)`. These give a position in `a` or `b`, or -1 for a zero that is not
 * stored, so a convolution needs no copy of its windows.
 *
 * Slabs of both operands pass through shared memory, and each thread keeps 4 by 4 sums in registers. A tile
 * smaller than 64 by 64 needs only some of the threads, so several teams share its depth.
 */
#ifndef FD_TILE_H
#define FD_TILE_H

template <class T> struct fd_matrices {
    const FD_DEVICE T *a, *b;
    uint32_t rows, columns, depth, a_row, a_column, b_row, b_column;

    FD_INLINE int32_t left(uint32_t row, uint32_t k) const { return row * a_row + k * a_column; }
    FD_INLINE int32_t right(uint32_t column, uint32_t k) const { return k * b_row + column * b_column; }
};

/* One thread's share of `LINES` rows of `a` or columns of `b`, on its way to shared memory. If the operand is
 * `DEEP`, that is dense along the depth, a warp reads 8 steps of 4 lines. Either way no two of its threads
 * write to one bank. */
template <class T, bool LEFT, bool DEEP, uint32_t LINES, uint32_t DEPTH> struct fd_slab {
    T held[LINES * DEPTH / 256];

    FD_INLINE uint32_t line(uint32_t i) const { return DEEP ? i / 8 % LINES : i % LINES; }
    FD_INLINE uint32_t step(uint32_t i) const { return DEEP ? i / (8 * LINES) * 8 + i % 8 : i / LINES; }

    template <class Problem>
    FD_INLINE void fetch(Problem p, uint32_t first, uint32_t begin, uint32_t end, uint32_t own) {
#pragma unroll
        for (uint32_t e = 0; e < LINES * DEPTH / 256; e++) {
            const uint32_t i = first + line(256 * e + own), k = begin + step(256 * e + own);
            const int32_t place = LEFT ? p.left(i, k) : p.right(i, k);
            const bool stored = (i < (LEFT ? p.rows : p.columns)) & (k < end) & (place >= 0);
            held[e] = stored ? (LEFT ? p.a : p.b)[place] : (T)0;
        }
    }

    template <class Shared> FD_INLINE void stage(Shared slab, uint32_t own) const {
#pragma unroll
        for (uint32_t e = 0; e < LINES * DEPTH / 256; e++)
            slab[step(256 * e + own) * (LINES + 4) + line(256 * e + own)] = held[e];
    }
};

/* Sums the steps from `begin` to `end` for the tile whose corner is at `top` and `left`. Each team's sums are
 * left in `shared`, for `fd_tile_element`. */
template <class T, uint32_t ROWS, uint32_t COLUMNS, uint32_t DEPTH, bool A_DEEP, bool B_DEEP, class Problem, class Shared>
FD_INLINE void fd_tile_product(Problem p, Shared shared, uint32_t top, uint32_t left, uint32_t begin, uint32_t end,
                               uint32_t own) {
    const uint32_t SIZE = ROWS * COLUMNS / 16, TEAMS = 256 / SIZE;
    const uint32_t team = own / SIZE, row = own % SIZE / (COLUMNS / 4) * 4, column = own % (COLUMNS / 4) * 4;
    const Shared a_slab = shared, b_slab = shared + DEPTH * (ROWS + 4);
    fd_slab<T, true, A_DEEP, ROWS, DEPTH> a;
    fd_slab<T, false, B_DEEP, COLUMNS, DEPTH> b;
    fd_vector<4, T> sums[4] = {};
    /* Each turn multiplies the slabs that the turn before fetched, while its own are on their way. */
#pragma unroll 1
    for (uint32_t k = begin;; k += DEPTH) {
        a.fetch(p, top, k, end, own);
        b.fetch(p, left, k, end, own);
        if (k > begin) {
#pragma unroll 8
            for (uint32_t turn = 0; turn < DEPTH / TEAMS; turn++) {
                const fd_vector<4, T> x = fd_load<4, T>(a_slab + (turn * TEAMS + team) * (ROWS + 4) + row);
                const fd_vector<4, T> y = fd_load<4, T>(b_slab + (turn * TEAMS + team) * (COLUMNS + 4) + column);
#pragma unroll
                for (int i = 0; i < 16; i++) sums[i / 4].at[i % 4] = fma(x.at[i / 4], y.at[i % 4], sums[i / 4].at[i % 4]);
            }
            fd_barrier();
        }
        if (k >= end) break;
        a.stage(a_slab, own);
        b.stage(b_slab, own);
        fd_barrier();
    }
#pragma unroll
    for (uint32_t i = 0; i < 4; i++) fd_store(shared + (team * ROWS + row + i) * COLUMNS + column, sums[i]);
    fd_barrier();
}

/* The element at `place` of a tile of `SIZE` elements, counted row by row. */
template <class T, uint32_t SIZE, class Shared> FD_INLINE T fd_tile_element(Shared shared, uint32_t place) {
    T sum = shared[place];
#pragma unroll
    for (uint32_t team = 1; team < 4096 / SIZE; team++) sum += shared[team * SIZE + place];
    return sum;
}

/* Adds one term of an element. Zeros that are not stored are left out, and with `zero_wins` so are the others. */
template <class T, class Problem>
FD_INLINE T fd_add_term(Problem p, T sum, uint32_t row, uint32_t column, uint32_t k, bool zero_wins) {
    const int32_t place = p.right(column, k);
    const T x = p.a[p.left(row, k)], y = place < 0 ? (T)0 : p.b[place];
    return place < 0 || (zero_wins && (x == 0 || y == 0)) ? sum : fma(x, y, sum);
}
#endif
