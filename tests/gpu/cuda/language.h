/* What CUDA C++ has beyond C++, on the emulator. It goes in front of an unchanged source. */
#include "emulator.h"
#include "kernel.h"

#define __CUDACC_RTC__
#define __device__
#define __global__
#define __forceinline__ inline
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __shared__ static
#define __launch_bounds__(threads)
#define __syncthreads emulator_barrier
#define memcpy __builtin_memcpy

struct Position {
    const unsigned &x;
};
static const Position blockIdx{emulator_block}, threadIdx{emulator_thread};

template <class To, class From> To with_bits(From x) {
    To result{};
    memcpy(&result, &x, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
    return result;
}
#define __float_as_uint with_bits<unsigned, float>
#define __uint_as_float with_bits<float, unsigned>
#define __double_as_longlong with_bits<long long, double>
#define __longlong_as_double with_bits<double, long long>

inline void *checked_alignment(const void *place, unsigned long bytes) {
    if ((unsigned long)place % bytes) emulator_fail("a vector is misaligned");
    return (void *)((unsigned long)place / bytes * bytes);
}
#define FD_ALIGNED checked_alignment

template <class T> __attribute__((always_inline)) inline T __shfl_xor_sync(unsigned lanes, T x, int mask) {
    static_assert(sizeof(T) >= 4);
    if (lanes != 0xFFFFFFFF) __builtin_trap();
    return with_bits<T>(emulator_shuffle_xor(with_bits<unsigned long long>(x), mask));
}

template <class T> void atomicAdd(T *place, T x) { *place += x; }
template <class T> T atomicCAS(T *place, T expected, T x) {
    T old = *place;
    if (old == expected) *place = x;
    return old;
}

namespace libm {
#define UNARY(name) \
    inline float name(float x) { return __builtin_##name##f(x); } \
    inline double name(double x) { return __builtin_##name(x); }
#define BINARY(name) \
    inline float name(float x, float y) { return __builtin_##name##f(x, y); } \
    inline double name(double x, double y) { return __builtin_##name(x, y); }
UNARY(acos) UNARY(acosh) UNARY(asin) UNARY(asinh) UNARY(atan) UNARY(atanh) UNARY(cbrt) UNARY(ceil) UNARY(cos)
UNARY(cosh) UNARY(erf) UNARY(erfc) UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(fabs) UNARY(floor) UNARY(lgamma)
UNARY(log) UNARY(log10) UNARY(log1p) UNARY(log2) UNARY(rint) UNARY(sin) UNARY(sinh) UNARY(sqrt) UNARY(tan)
UNARY(tanh) UNARY(trunc) BINARY(atan2) BINARY(copysign) BINARY(fmod) BINARY(hypot) BINARY(nextafter) BINARY(pow)
inline float fma(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
inline double fma(double x, double y, double z) { return __builtin_fma(x, y, z); }
}  // namespace libm
using namespace libm;

template <class T> constexpr bool is_pointer = false;
template <class T> constexpr bool is_pointer<T *> = true;

/* Calls a kernel with the words of `context` as its arguments. */
template <auto kernel> struct Entry;
template <class... T, void (*kernel)(T...)> struct Entry<kernel> {
    static_assert(((sizeof(T) % 8 == 0) && ...));
    template <class U> static U next(const char *&word) { return word += sizeof(U), *(U *)(word - sizeof(U)); }
    static void run(void *context) {
        const char *word = (char *)context;
        Call{next<T>(word)...}; /* Braces fix the order. */
    }
    struct Call {
        Call(T... arguments) { kernel(arguments...); }
    };
    static constexpr Kernel described{run, sizeof...(T), (is_pointer<T> + ...), ((sizeof(T) > 8 ? sizeof(T) / 8 : 0) + ...)};
};
#define DESCRIBE(name) extern "C" const Kernel name##_described = Entry<name>::described;
