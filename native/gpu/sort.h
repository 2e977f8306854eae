/* A stable sort of the rows of a matrix. Each element becomes an unsigned key that sorts as it should, beside
 * its position. No two such pairs are equal, so any method is stable. Blocks sort runs in shared memory with a
 * bitonic network (Batcher, 1968), and each further launch merges pairs of runs.
 */
#ifndef FD_SORT_H
#define FD_SORT_H

/* NaN is the greatest, and the two zeros are equal. */
template <class Key> FD_FUNCTION Key fd_float_key(Key bits, Key infinity) {
    const Key sign = (Key)1 << (8 * sizeof(Key) - 1), size = bits & ~sign;
    return size > infinity ? ~(Key)0 : size && bits & sign ? ~bits : size | sign;
}
FD_FUNCTION uint32_t fd_sort_key(float x) { return fd_float_key<uint32_t>(fd_bits(x), 0x7F800000u); }
template <class Wide> FD_FUNCTION uint64_t fd_sort_key(Wide x) { return fd_float_key(fd_bits(x), (uint64_t)0x7FF << 52); }
FD_FUNCTION uint32_t fd_sort_key(uint32_t x) { return x; }
FD_FUNCTION uint64_t fd_sort_key(uint64_t x) { return x; }
FD_FUNCTION uint32_t fd_sort_key(int32_t x) { return (uint32_t)x ^ 0x80000000u; }
FD_FUNCTION uint64_t fd_sort_key(int64_t x) { return (uint64_t)x ^ (uint64_t)1 << 63; }

template <class Key> FD_FUNCTION bool fd_precedes(Key key, uint32_t place, Key other, uint32_t other_place) {
    return key < other || (key == other && place < other_place);
}

/* Cuts each of `rows` rows of `length` into runs of `run`, a power of two, and sorts `size / run` of them. */
template <class Key, class Source, class Keys, class Places>
FD_INLINE void fd_sort_runs(Source x, FD_DEVICE Key *out_keys, FD_DEVICE uint32_t *out_places, Keys keys, Places places,
                            int64_t rows, uint32_t length, uint32_t run, uint32_t size, bool descending, uint32_t block,
                            uint32_t own) {
    const uint32_t runs = (length + run - 1) / run;
    for (uint32_t i = own; i < size; i += 256) {
        const uint32_t number = block * (size / run) + i / run, row = number / runs, place = number % runs * run + i % run;
        const bool inside = row < rows && place < length;
        const Key key = inside ? fd_sort_key(x[(int64_t)row * length + place]) : 0;
        keys[i] = !inside ? ~(Key)0 : descending ? ~key : key, places[i] = place;
    }
    for (uint32_t span = 2; span <= run; span *= 2)
        for (uint32_t gap = span / 2; gap; gap /= 2) {
            fd_barrier();
            for (uint32_t pair = own; pair < size / 2; pair += 256) {
                /* The first round of a span pairs mirror images, so that every span ends up ascending. */
                const uint32_t i = 2 * pair - (pair & (gap - 1)), j = 2 * gap == span ? i ^ (span - 1) : i + gap;
                const Key key = keys[i], other = keys[j];
                const uint32_t place = places[i], other_place = places[j];
                if (fd_precedes(other, other_place, key, place))
                    keys[i] = other, places[i] = other_place, keys[j] = key, places[j] = place;
            }
        }
    fd_barrier();
    for (uint32_t i = own; i < size; i += 256) {
        const uint32_t number = block * (size / run) + i / run, row = number / runs, place = number % runs * run + i % run;
        if (row < rows && place < length)
            out_keys[(int64_t)row * length + place] = keys[i], out_places[(int64_t)row * length + place] = places[i];
    }
}

/* Merges each two sorted runs of `run` elements. An element finds its rank in the other run by bisection. */
template <class Key>
FD_INLINE void fd_merge_runs(const FD_DEVICE Key *keys, const FD_DEVICE uint32_t *places, FD_DEVICE Key *out_keys,
                             FD_DEVICE uint32_t *out_places, uint32_t size, uint32_t length, uint32_t run, uint32_t element) {
    if (element >= size) return;
    const uint32_t at = element % length, start = element - at, other = (at ^ run) & ~(run - 1);
    const Key key = keys[element];
    uint32_t low = 0, high = other >= length ? 0 : length - other < run ? length - other : run;
    while (low < high) {
        const uint32_t middle = (low + high) / 2;
        const Key found = keys[start + other + middle];
        /* Of equal keys, those of the earlier run come first. */
        if (found < key || (found == key && other < at)) low = middle + 1;
        else high = middle;
    }
    const uint32_t target = start + (at & ~run) + low;
    out_keys[target] = key, out_places[target] = places[element];
}
#endif
