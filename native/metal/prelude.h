/* The start of every Metal source: what `GpuDialect` asks of a prelude. math.h and wide.h follow it. */
#include <metal_stdlib>

/* Even with fast-math off, Metal would fuse a * b + c, and undo the compensation in wide.h. */
#pragma METAL fp contract(off)

#define FD_FUNCTION inline
#define FD_INLINE inline
#define FD_DEVICE device
#define FD_THREAD thread
#define FD_INFINITY INFINITY
#define FD_NAN NAN
#define fd_barrier() metal::threadgroup_barrier(metal::mem_flags::mem_device | metal::mem_flags::mem_threadgroup)

/* The bits of two float64. */
struct fd_complex128 {
    uint64_t real, imag;
};

FD_FUNCTION uint32_t fd_bits(float x) { return as_type<uint32_t>(x); }
FD_FUNCTION float fd_float(uint32_t bits) { return as_type<float>(bits); }

/* A `Place` is a pointer to any address space. */
template <int N, class T> struct fd_vector {
    T at[N];
};
template <int N, class T, class Place> FD_INLINE fd_vector<N, T> fd_load(Place place) {
    fd_vector<N, T> x;
    for (int i = 0; i < N; i++) x.at[i] = place[i];
    return x;
}
template <int N, class T, class Place> FD_INLINE void fd_store(Place place, fd_vector<N, T> x) {
    for (int i = 0; i < N; i++) place[i] = x.at[i];
}

/* Metal shuffles neither bool nor 64-bit integers. */
template <class T> FD_FUNCTION T fd_shuffle_xor(T x, uint32_t mask) {
    uint64_t bits = uint64_t(x), low = metal::simd_shuffle_xor(uint32_t(bits), uint16_t(mask));
    uint64_t high = sizeof(T) > 4 ? metal::simd_shuffle_xor(uint32_t(bits >> 32), uint16_t(mask)) : 0;
    return T(high << 32 | low);
}
FD_FUNCTION float fd_shuffle_xor(float x, uint32_t mask) { return metal::simd_shuffle_xor(x, uint16_t(mask)); }

#define FD_RELAXED metal::memory_order_relaxed
#define FD_ATOMIC(name, theirs, T) \
    FD_FUNCTION void fd_atomic_##name(device T *place, T x) { \
        metal::atomic_fetch_##theirs##_explicit((device metal::atomic<T> *)place, x, FD_RELAXED); \
    }
FD_ATOMIC(add, add, float)
FD_ATOMIC(add, add, int32_t)
FD_ATOMIC(add, add, uint32_t)
FD_ATOMIC(maximum, max, int32_t)
FD_ATOMIC(maximum, max, uint32_t)
FD_ATOMIC(minimum, min, int32_t)
FD_ATOMIC(minimum, min, uint32_t)

/* Metal has no atomic maximum of floats. NaN wins, as in NumPy. */
FD_FUNCTION void fd_atomic_extremum(device float *place, float x, bool largest) {
    device metal::atomic<uint32_t> *word = (device metal::atomic<uint32_t> *)place;
    uint32_t seen = metal::atomic_load_explicit(word, FD_RELAXED);
    while (fd_float(seen) == fd_float(seen) && !(largest ? fd_float(seen) >= x : fd_float(seen) <= x))
        if (metal::atomic_compare_exchange_weak_explicit(word, &seen, fd_bits(x), FD_RELAXED, FD_RELAXED)) break;
}
FD_FUNCTION void fd_atomic_maximum(device float *place, float x) { fd_atomic_extremum(place, x, true); }
FD_FUNCTION void fd_atomic_minimum(device float *place, float x) { fd_atomic_extremum(place, x, false); }
