/* A stable argsort along one axis of an array.
 *
 * Each element becomes an unsigned key in the same order. The leading bits of a key and its position are
 * packed in one word, so no two words are equal, and a bitonic network sorts the words as doubles, which
 * every instruction set can compare. Words whose leading bits tie are then sorted by the bits that follow.
 */
#pragma once
#include "runtime/shares.h"

/* With bit 61 set and those above it clear, a word is a normal, positive double. */
enum { WORD_BITS = 61, FEW_KEYS = 12 };
#define WORD_BASE ((uint64_t)1 << WORD_BITS)
#define LAST_WORD (2 * WORD_BASE)

typedef uint64_t __attribute__((may_alias)) word;

INLINE vec smaller(vec x, vec y) {
#if defined(FD_AVX512)
    return _mm512_min_pd(x, y);
#elif defined(FD_AVX2)
    return _mm256_min_pd(x, y);
#elif defined(FD_NEON)
    return vminq_f64(x, y);
#else
    return (vec)choose(x < y, (mask)x, (mask)y);
#endif
}

INLINE vec larger(vec x, vec y) {
#if defined(FD_AVX512)
    return _mm512_max_pd(x, y);
#elif defined(FD_AVX2)
    return _mm256_max_pd(x, y);
#elif defined(FD_NEON)
    return vmaxq_f64(x, y);
#else
    return (vec)choose(x < y, (mask)y, (mask)x);
#endif
}

INLINE void order_pair(vec *x, vec *y) {
    const vec low = smaller(*x, *y);
    *y = larger(*x, *y), *x = low;
}

/* The last stages of a merge, on `count` vectors in registers. */
INLINE void merge_registers(vec *x, const int count) {
    UNROLL for (int gap = 4; gap; gap /= 2)
        UNROLL for (int i = 0; i < 8; i++)
            if (i + gap < count && !(i & gap)) order_pair(x + i, x + i + gap);
}

INLINE void merge_stages(vec *rows, int64_t step, const int count) {
    for (int64_t i = 0; i < step; i++) {
        vec x[8];
        UNROLL for (int k = 0; k < count; k++) x[k] = rows[i + k * step];
        merge_registers(x, count);
        UNROLL for (int k = 0; k < count; k++) rows[i + k * step] = x[k];
    }
}

/* Sorts each lane, which is bitonic. `count` is a power of two, and at least 8. */
static void merge_rows(vec *rows, int64_t count) {
    const int parts = count == 16 ? 2 : count == 32 ? 4 : 8;
    if (parts == 2) merge_stages(rows, 8, 2);
    else if (parts == 4) merge_stages(rows, 8, 4);
    else merge_stages(rows, count / 8, 8);
    const int64_t each = count / parts;
    for (int k = 0; k < parts && each > 1; k++) {
        if (each == 8) merge_stages(rows + 8 * k, 1, 8);
        else merge_rows(rows + k * each, each);
    }
}

/* Sorts each lane. */
static void sort_rows(vec *rows, int64_t count) {
    if (count == 8) {
        /* The smallest network for 8 (Knuth, volume 3, section 5.3.4). */
        static const int pairs[19][2] = {{0, 2}, {1, 3}, {4, 6}, {5, 7}, {0, 4}, {1, 5}, {2, 6}, {3, 7}, {0, 1}, {2, 3},
                                         {4, 5}, {6, 7}, {2, 4}, {3, 5}, {1, 4}, {3, 6}, {1, 2}, {3, 4}, {5, 6}};
        vec x[8];
        UNROLL for (int k = 0; k < 8; k++) x[k] = rows[k];
        _Pragma("GCC unroll 19") for (int k = 0; k < 19; k++) order_pair(x + pairs[k][0], x + pairs[k][1]);
        UNROLL for (int k = 0; k < 8; k++) rows[k] = x[k];
        return;
    }
    const int64_t half = count / 2;
    sort_rows(rows, half), sort_rows(rows + half, half);
    for (int64_t i = 0; i < half; i++) order_pair(rows + i, rows + count - 1 - i);
    merge_rows(rows, half), merge_rows(rows + half, half);
}

/* Each lane i gets lane i ^ flip. */
INLINE vec flip_lanes(vec x, const int flip) {
#if LANES == 8
#define FLIPPED(k) SHUFFLE(x, x, k, 1 ^ k, 2 ^ k, 3 ^ k, 4 ^ k, 5 ^ k, 6 ^ k, 7 ^ k)
    return flip == 1 ? FLIPPED(1) : flip == 2 ? FLIPPED(2) : flip == 3 ? FLIPPED(3) : FLIPPED(7);
#elif LANES == 4
    return flip == 1 ? SHUFFLE(x, x, 1, 0, 3, 2) : SHUFFLE(x, x, 3, 2, 1, 0);
#else
    return (void)flip, SHUFFLE(x, x, 1, 0);
#endif
}

/* The larger in the lanes whose number has `bit`, and the smaller in the others. */
INLINE vec order_lanes(vec x, vec y, const int bit) {
    return (vec)choose((lane_numbers() & bit) != 0, (mask)larger(x, y), (mask)smaller(x, y));
}

/* Merges neighbouring groups of `width` sorted lanes. */
INLINE void merge_lanes(vec *rows, int64_t count, const int width) {
    for (vec *low = rows, *high = rows + count - 1; low < high; low++, high--) {
        vec x = order_lanes(*low, flip_lanes(*high, 2 * width - 1), width);
        vec y = order_lanes(*high, flip_lanes(*low, 2 * width - 1), width);
        UNROLL for (int gap = 2; gap; gap /= 2)
            if (gap < width) x = order_lanes(x, flip_lanes(x, gap), gap), y = order_lanes(y, flip_lanes(y, gap), gap);
        *low = x, *high = y;
    }
    merge_rows(rows, count);
}

INLINE int bit_length(uint64_t x) { return x ? 64 - __builtin_clzll(x) : 0; }
INLINE int64_t network_size(int64_t count) { return max(8 * LANES, (int64_t)1 << bit_length(count - 1)); }

/* Sorts `count` different words into `sorted`. `words` has room for `network_size`, and is used up. */
static void sort_words(word *restrict sorted, word *restrict words, int64_t count) {
    if (count <= FEW_KEYS) {
        for (int64_t i = 0; i < count; i++) {
            int64_t rank = 0;
            for (int64_t j = 0; j < count; j++) rank += words[j] < words[i];
            sorted[rank] = words[i];
        }
        return;
    }
    /* The order runs down one lane and then the next, so that few stages move words between lanes. */
    const int64_t size = network_size(count), rows = size / LANES;
    _Pragma("omp simd") for (int64_t i = count; i < size; i++) words[i] = LAST_WORD;
    sort_rows((vec *)words, rows);
    merge_lanes((vec *)words, rows, 1);
    if (LANES > 2) merge_lanes((vec *)words, rows, 2);
    if (LANES > 4) merge_lanes((vec *)words, rows, 4);
    for (int64_t row = 0; row < rows; row += 8)
        for (int lane = 0; lane < LANES && lane * rows + row < count; lane++) {
            word *const to = sorted + lane * rows + row;
            const word *const from = words + row * LANES + lane;
            if (lane * rows + row + 8 <= count) UNROLL for (int k = 0; k < 8; k++) to[k] = from[k * LANES];
            else for (int k = 0; lane * rows + row + k < count; k++) to[k] = from[k * LANES];
        }
}

/* Sorts `order`, which holds rising positions of `index_bits` bits, by `keys`. With `all` they are 0, 1, ... */
static void sort_positions(word *restrict order, int64_t count, bool all, const uint64_t *keys, int index_bits,
                           word *restrict words) {
    uint64_t low = UINT64_MAX, high = 0;
    if (all) memcpy(words, keys, count * sizeof *keys);
    else for (int64_t i = 0; i < count; i++) words[i] = keys[order[i]];
    _Pragma("omp simd reduction(min:low) reduction(max:high)") for (int64_t i = 0; i < count; i++) {
        low = words[i] < low ? words[i] : low;
        high = words[i] > high ? words[i] : high;
    }
    if (low == high) return;
    const int dropped = (int)max(0, bit_length(high - low) + index_bits - WORD_BITS);
    const uint64_t index_mask = ((uint64_t)1 << index_bits) - 1;
    _Pragma("omp simd") for (int64_t i = 0; i < count; i++)
        words[i] = WORD_BASE | (words[i] - low) >> dropped << index_bits | order[i];
    sort_words(order, words, count);

    uint64_t ties = 0;
    if (dropped) {
        _Pragma("omp simd reduction(|:ties)") for (int64_t i = 1; i < count; i++)
            ties |= (order[i] ^ order[i - 1]) <= index_mask;
    }
    if (!ties) {
        _Pragma("omp simd") for (int64_t i = 0; i < count; i++) order[i] &= index_mask;
        return;
    }
    for (int64_t start = 0, end = 0; start < count; start = end) {
        for (const uint64_t first = order[start]; end < count && (order[end] ^ first) <= index_mask; end++)
            order[end] &= index_mask;
        if (end - start > 1) sort_positions(order + start, end - start, false, keys, index_bits, words);
    }
}

/* Zeros of either sign are equal, as are all NaNs, which come last. */
#define REAL_KEY(U, infinity) \
    ({ \
        const U sign = (U)1 << (8 * sizeof(U) - 1), size = x & ~sign; \
        size > infinity ? sign + infinity + 1 : x & sign ? sign - size : sign + size; \
    })
#define READ_KEYS(T, key) \
    { \
        const T *const from = (const T *)p->x + start; \
        if (step == 1) { \
            _Pragma("omp simd") for (int64_t i = 0; i < n; i++) { \
                const T x = from[i]; \
                keys[i] = (uint64_t)(key) ^ flip; \
            } \
        } else { \
            for (int64_t i = 0; i < n; i++) { \
                const T x = from[i * step]; \
                keys[i] = (uint64_t)(key) ^ flip; \
            } \
        } \
    }

static void read_keys(uint64_t *restrict keys, const fd_argsort *p, int64_t start) {
    const int64_t n = p->n, step = p->inner;
    const uint64_t sign = p->kind == 'i' ? (uint64_t)1 << (8 * p->itemsize - 1) : 0;
    const uint64_t flip = p->descending ? ~sign : sign;
    if (p->kind == 'f' && p->itemsize == 8) READ_KEYS(uint64_t, REAL_KEY(uint64_t, 0x7FF0000000000000))
    else if (p->kind == 'f') READ_KEYS(uint32_t, REAL_KEY(uint32_t, 0x7F800000))
    else if (p->itemsize == 8) READ_KEYS(uint64_t, x)
    else if (p->itemsize == 4) READ_KEYS(uint32_t, x)
    else if (p->itemsize == 2) READ_KEYS(uint16_t, x)
    else READ_KEYS(uint8_t, x)
}

/* Lists some positions, among which are those of the `wanted` least keys, and returns how many. The keys are
 * dealt into `wanted` groups, and no wanted key is above the greatest of the groups' minima. */
static int64_t shortlist(word *restrict order, const uint64_t *keys, int64_t n, int64_t wanted, word *restrict least) {
    const int64_t width = wanted * ceil_div(32, wanted);
    memcpy(least, keys, width * sizeof *keys);
    for (int64_t start = width; start + width <= n; start += width) {
        _Pragma("omp simd") for (int64_t i = 0; i < width; i++)
            least[i] = keys[start + i] < least[i] ? keys[start + i] : least[i];
    }
    for (int64_t i = width - 1; i >= wanted; i--)
        if (least[i] < least[i - wanted]) least[i - wanted] = least[i];
    uint64_t bound = 0;
    for (int64_t i = 0; i < wanted; i++) bound = least[i] > bound ? least[i] : bound;
    int64_t count = 0;
    for (int64_t i = 0; i < n; i++) order[count] = i, count += keys[i] <= bound;
    return count;
}

static void sort_lines(const void *context, int64_t start, int64_t end, char *memory) {
    const fd_argsort *p = context;
    const int64_t n = p->n, inner = p->inner;
    word *const words = (word *)memory, *const keys = words + network_size(n);
    const bool in_place = inner == 1 && p->count == n, selects = n >= 64 && 16 * p->count <= n;
    for (int64_t line = start; line < end; line++) {
        const int64_t outer = inner == 1 ? line : line / inner, at = line - outer * inner;
        word *const result = (word *)p->result + outer * p->count * inner + at;
        word *const order = in_place ? result : keys + n;
        read_keys(keys, p, outer * n * inner + at);
        int64_t count = n;
        if (selects) {
            count = shortlist(order, keys, n, p->count, words);
        } else {
            _Pragma("omp simd") for (int64_t i = 0; i < n; i++) order[i] = i;
        }
        sort_positions(order, count, !selects, keys, bit_length(n - 1), words);
        for (int64_t i = 0; !in_place && i < p->count; i++) result[i * inner] = order[i];
    }
}

static int argsort(const fd_argsort *p) {
    const int64_t lines = p->outer * p->inner, depth = bit_length(p->n);
    if (!lines || !p->count) return 0;
    const int threads = fd_threads_for((double)lines * (double)p->n * (6 + (double)(depth * depth) / LANES));
    return share_out(sort_lines, p, lines, (network_size(p->n) + 2 * p->n) * sizeof(word), threads);
}
