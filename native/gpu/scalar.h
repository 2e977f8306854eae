/* What the elementwise table's expressions may call on a GPU, beside libm. It is both CUDA C++ and Metal.
 *
 * A dialect's prelude comes first: see `GpuDialect`. The operands of a call all have one type.
 */
struct fd_complex64 {
    float real, imag;
};

template <class T> FD_FUNCTION T chain(T x, T y) { return x != 0 && y != 0 ? x * y : (T)0; }

template <class T> FD_FUNCTION T sigmoid(T x) {
    T small = exp(-fabs(x));
    return (x < 0 ? small : (T)1) / (1 + small);
}

template <class T> FD_FUNCTION T sech2(T x) {
    T small = exp(-2 * fabs(x));
    return 4 * small / ((1 + small) * (1 + small));
}

template <class T> FD_FUNCTION T logaddexp(T x, T y) {
    T gap = x == y ? (T)0 : x - y;
    return (x > y ? x : y) + log1p(exp(-fabs(gap)));
}

template <class T> FD_FUNCTION bool sign_bit(T x) { return copysign((T)1, x) < 0; }

/* NaN in any operand gives NaN. */
template <class T> FD_FUNCTION T clip(T x, T low, T high) {
    T raised = x > low || x != x ? x : low;
    return raised < high || raised != raised ? raised : high;
}

/* Dividing an integer by zero gives 0, and the most negative one over -1 wraps. */
template <class T> FD_FUNCTION T floor_mod(T x, T y) {
    if (y == 0 || (y < 0 && y + 1 == 0)) return 0;
    T rest = x % y;
    return rest != 0 && (rest < 0) != (y < 0) ? (T)(rest + y) : rest;
}

template <class T> FD_FUNCTION T floor_divide(T x, T y) {
    if (y == 0 || (y < 0 && y + 1 == 0)) return y == 0 ? (T)0 : (T)(0 - (uint64_t)x);
    return x / y - (x % y != 0 && (x < 0) != (y < 0));
}

/* floor(x / y) would disagree with the remainder where the quotient rounds up to a whole number. */
#define FD_REAL_DIVISION(T) \
    FD_FUNCTION T floor_mod(T x, T y) { \
        T rest = fmod(x, y); \
        return rest == 0 ? copysign((T)0, y) : (rest < 0) != (y < 0) ? rest + y : rest; \
    } \
    FD_FUNCTION T floor_divide(T x, T y) { \
        if (y == 0) return x / y; \
        T rest = fmod(x, y), whole = (x - rest) / y - (T)(rest != 0 && (rest < 0) != (y < 0) ? 1 : 0); \
        T below = floor(whole); \
        return whole == 0 ? copysign((T)0, x / y) : below + (T)(2 * (whole - below) > 1 ? 1 : 0); \
    }
FD_REAL_DIVISION(float)

template <class T> FD_FUNCTION T magnitude(T x) { return x < 0 ? (T)(0 - (uint64_t)x) : x; }

template <class T> FD_FUNCTION T integer_pow(T x, T y) {
    uint64_t product = 1, square = (uint64_t)x;
    for (uint64_t rest = (uint64_t)y; rest; rest >>= 1, square *= square) product *= rest & 1 ? square : 1;
    return (T)product;
}

template <class T> FD_FUNCTION T shift_left(T x, T y) {
    return (uint64_t)y < 8 * sizeof(T) ? (T)((uint64_t)x << y) : (T)0;
}

template <class T> FD_FUNCTION T shift_right(T x, T y) {
    return (uint64_t)y < 8 * sizeof(T) ? (T)(x >> y) : x < 0 ? (T)-1 : (T)0;
}

/* Threefry-2x32 with 20 rounds (Salmon et al., 2011). Each operand holds two words, the first on top. */
FD_FUNCTION uint64_t threefry(uint64_t key, uint64_t counter) {
    uint32_t first = (uint32_t)(key >> 32), second = (uint32_t)key, third = first ^ second ^ 0x1BD11BDA;
    uint32_t a = (uint32_t)(counter >> 32) + first, b = (uint32_t)counter + second;
#pragma unroll
    for (uint32_t group = 1; group <= 5; group++) {
#pragma unroll
        for (uint32_t shift = 0; shift < 32; shift += 8) {
            /* A byte for each rotation: 13, 15, 26, 6, and in every other group 17, 29, 16, 24. */
            uint32_t rotation = (group % 2 ? 0x061A0F0Du : 0x18101D11u) >> shift & 31;
            a += b;
            b = (b << rotation | b >> (32 - rotation)) ^ a;
        }
        uint32_t spent = first;
        first = second, second = third, third = spent;
        a += first, b += second + group;
    }
    return (uint64_t)a << 32 | b;
}

/* Half precision is kept as its bits. Conversions round to nearest, ties to even, and none relies on
 * subnormal floats, which a GPU may flush. */
FD_FUNCTION float from_bfloat16(uint16_t x) { return fd_float((uint32_t)x << 16); }

FD_FUNCTION uint16_t to_bfloat16(float x) {
    uint32_t bits = fd_bits(x), odd = bits >> 16 & 1;
    return (uint16_t)((x != x ? bits | 0x400000 : bits + 0x7FFF + odd) >> 16);
}

FD_FUNCTION float from_float16(uint16_t x) {
    uint32_t fields = x & 0x7FFF, bias = fields >= 0x7C00 ? 224 : 112;
    uint32_t size = fields < 0x400 ? fd_bits((float)fields / 16777216) : (fields << 13) + (bias << 23);
    return fd_float(size | (uint32_t)(x & 0x8000) << 16);
}

FD_FUNCTION uint16_t to_float16(float x) {
    uint32_t size = fd_bits(x) & 0x7FFFFFFF;
    /* Adding a half rounds to a multiple of 2^-24, the spacing of the subnormals. */
    uint32_t subnormal = fd_bits(fd_float(size) + 0.5f) & 0x7FF;
    uint32_t normal = ((size + 0xFFF + (size >> 13 & 1)) >> 13) - (112 << 10);
    uint32_t fields = x != x ? 0x7E00 : size >= 0x477FF000 ? 0x7C00 : size < 0x38800000 ? subnormal : normal;
    return (uint16_t)(fields | (fd_bits(x) >> 16 & 0x8000));
}
