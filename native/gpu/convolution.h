/* Convolution and its two gradients as matrix products whose operands are never stored (implicit GEMM). It
 * follows tile.h. fandhe/primitives/spatial/convolution.py defines x, w and y, and each has under 2^31 elements.
 *
 *   GIVES   rows      columns            depth
 *   y       outputs   images, positions  inputs, taps
 *   x       inputs    images, elements   outputs, taps
 *   w       outputs   inputs, taps       images, positions
 */
#ifndef FD_CONVOLUTION_H
#define FD_CONVOLUTION_H

/* One spatial axis: the sizes of x, w and y along it, and how they line up. */
struct fd_window {
    uint32_t length, taps, count, stride;
    int32_t padding;
    uint32_t dilation;
};

/* `inputs` and `outputs` count the channels of one group. `elements`, `taps` and `positions` are the sizes of
 * one channel of x, w and y. */
template <class T, char GIVES, int RANK> struct fd_convolution {
    const FD_DEVICE T *a, *b;
    uint32_t rows, columns, depth, groups, inputs, outputs, elements, taps, positions;
    fd_window axes[RANK];
    uint32_t group;

    /* In x: what a tap of an input reads at a position of an image. */
    FD_INLINE int32_t in_x(uint32_t position, uint32_t tap) const {
        uint32_t place = 0, step = 1;
        bool inside = true;
#pragma unroll
        for (int i = RANK - 1; i >= 0; i--) {
            const fd_window w = axes[i];
            const uint32_t at = position % w.count * w.stride - w.padding + tap % w.taps * w.dilation;
            inside &= at < w.length;
            place += at * step, step *= w.length, position /= w.count, tap /= w.taps;
        }
        return inside ? int32_t(((position * groups + group) * inputs + tap) * elements + place) : -1;
    }

    /* In y: where a tap of an output reads an element of an image. */
    FD_INLINE int32_t in_y(uint32_t element, uint32_t tap) const {
        uint32_t place = 0, step = 1;
        bool inside = true;
#pragma unroll
        for (int i = RANK - 1; i >= 0; i--) {
            const fd_window w = axes[i];
            const uint32_t start = element % w.length + w.padding - tap % w.taps * w.dilation, at = start / w.stride;
            inside &= (start < w.count * w.stride) & (at * w.stride == start);
            place += at * step, step *= w.count, element /= w.length, tap /= w.taps;
        }
        return inside ? int32_t(((element * groups + group) * outputs + tap) * positions + place) : -1;
    }

    /* In x or y, which has `channels` of `size` in each group. `place` runs over all the images. */
    FD_INLINE int32_t in_images(uint32_t channel, uint32_t channels, uint32_t place, uint32_t size) const {
        return ((place / size * groups + group) * channels + channel) * size + place % size;
    }

    FD_INLINE int32_t left(uint32_t row, uint32_t k) const {
        if (GIVES == 'w') return in_images(row, outputs, k, positions);
        if (GIVES == 'x') return ((group * outputs + k / taps) * inputs + row) * taps + k % taps;
        return (group * outputs + row) * depth + k;
    }
    FD_INLINE int32_t right(uint32_t column, uint32_t k) const {
        return GIVES == 'w' ? in_x(k, column) : GIVES == 'x' ? in_y(column, k) : in_x(column, k);
    }
    FD_INLINE int32_t result(uint32_t row, uint32_t column) const {
        if (GIVES == 'w') return (group * outputs + row) * columns + column;
        return in_images(row, rows, column, GIVES == 'x' ? elements : positions);
    }
};

/* The depth is cut into parts of `each` steps, and `out` has a whole result for each part. */
template <uint32_t ROWS, uint32_t COLUMNS, uint32_t DEPTH, class T, char GIVES, int RANK, class Shared>
FD_INLINE void fd_convolve_tiles(fd_convolution<T, GIVES, RANK> p, FD_DEVICE T *out, Shared shared, uint32_t each,
                                 bool zero_wins, uint32_t block, uint32_t own) {
    const uint32_t down = (p.rows + ROWS - 1) / ROWS, across = (p.columns + COLUMNS - 1) / COLUMNS;
    const uint32_t top = block % down * ROWS, left = block / down % across * COLUMNS;
    const uint32_t part = block / down / across / p.groups, begin = part * each;
    const uint32_t end = begin + each < p.depth ? begin + each : p.depth;
    p.group = block / down / across % p.groups;
    fd_tile_product<T, ROWS, COLUMNS, DEPTH, true, GIVES == 'w'>(p, shared, top, left, begin, end, own);
    out += (int64_t)part * p.groups * p.rows * p.columns;
#pragma unroll 1
    for (uint32_t place = own; place < ROWS * COLUMNS; place += 256) {
        const uint32_t row = top + place / COLUMNS, column = left + place % COLUMNS;
        if (row >= p.rows || column >= p.columns) continue;
        T sum = fd_tile_element<T, ROWS * COLUMNS>(shared, place);
        if (sum != sum) {
            sum = 0;
            /* This is rare. Unrolled, it also makes NVRTC 13.5 crash in some of its runs for sm_80. */
#pragma unroll 1
            for (uint32_t k = begin; k < end; k++) sum = fd_add_term(p, sum, row, column, k, zero_wins);
        }
        out[p.result(row, column)] = sum;
    }
}

/* A thread for each element, for groups with too few channels to fill a tile. */
template <class T, char GIVES, int RANK>
FD_INLINE void fd_convolve_elements(fd_convolution<T, GIVES, RANK> p, FD_DEVICE T *out, bool zero_wins, uint32_t element) {
    const uint32_t column = element % p.columns, row = element / p.columns % p.rows;
    p.group = element / p.columns / p.rows;
    if (p.group >= p.groups) return;
    T sum = 0;
    for (uint32_t k = 0; k < p.depth; k++) sum = fd_add_term(p, sum, row, column, k, zero_wins);
    out[p.result(row, column)] = sum;
}
#endif
