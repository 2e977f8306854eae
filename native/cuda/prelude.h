/* Starts every CUDA source: see `GpuDialect`. It includes nothing, since NVRTC comes without headers. */
#ifdef __CUDACC_RTC__
typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long long int64_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned int uint32_t;
typedef unsigned long long uint64_t;
#else
#include <stdint.h>
#endif

#define FD_FUNCTION __device__ inline
#define FD_INLINE __device__ __forceinline__
#define FD_DEVICE
#define FD_THREAD
#define FD_INFINITY __uint_as_float(0x7F800000u)
#define FD_NAN __uint_as_float(0x7FC00000u)

FD_FUNCTION uint32_t fd_bits(float x) { return __float_as_uint(x); }
FD_FUNCTION float fd_float(uint32_t bits) { return __uint_as_float(bits); }

/* The emulator defines this, to refuse a misaligned address as a GPU does. */
#ifndef FD_ALIGNED
#define FD_ALIGNED(place, bytes) (place)
#endif

/* Its alignment lets the compiler move it with one instruction, or for four doubles with two. */
template <int N, class T> struct alignas(N * sizeof(T) < 16 ? N * sizeof(T) : 16) fd_vector { T at[N]; };
template <int N, class T> FD_INLINE fd_vector<N, T> fd_load(const T *place) {
    return *(const fd_vector<N, T> *)FD_ALIGNED(place, alignof(fd_vector<N, T>));
}
template <int N, class T> FD_INLINE void fd_store(T *place, fd_vector<N, T> x) {
    *(fd_vector<N, T> *)FD_ALIGNED(place, alignof(fd_vector<N, T>)) = x;
}

#define fd_barrier() __syncthreads()

/* The unary plus widens what is narrower than the 32 bits that a shuffle moves. */
#define fd_shuffle_xor(value, mask) (decltype(value))__shfl_xor_sync(0xFFFFFFFFu, +(value), mask)

template <class T> FD_FUNCTION void fd_atomic_add(T *place, T x) { atomicAdd(place, x); }
FD_FUNCTION void fd_atomic_add(uint64_t *place, uint64_t x) {
    atomicAdd((unsigned long long *)place, (unsigned long long)x);
}
FD_FUNCTION void fd_atomic_add(int64_t *place, int64_t x) { fd_atomic_add((uint64_t *)place, (uint64_t)x); }

template <int BYTES> struct fd_word { typedef unsigned int type; };
template <> struct fd_word<8> { typedef unsigned long long type; };

/* CUDA's own atomic extrema take only integers, and NaN has to win. */
template <bool LARGEST, class T> FD_FUNCTION void fd_atomic_extremum(T *place, T x) {
    typedef typename fd_word<sizeof(T)>::type Word;
    Word wanted, seen = *(volatile Word *)place;
    memcpy(&wanted, &x, sizeof x);
    for (;;) {
        T old;
        memcpy(&old, &seen, sizeof old);
        if (old != old || (LARGEST ? old >= x : old <= x)) return;
        const Word expected = seen;
        seen = atomicCAS((Word *)place, expected, wanted);
        if (seen == expected) return;
    }
}
#define fd_atomic_maximum fd_atomic_extremum<true>
#define fd_atomic_minimum fd_atomic_extremum<false>
