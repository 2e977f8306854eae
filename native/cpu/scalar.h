/* What the elementwise table's C expressions may call. Generated source embeds this after vmath.h.
 *
 * Each name works on float and double, as NumPy's function does. Operands are always plain variables or
 * literals, so a macro may repeat them. No system header is included: parsing one takes longer than
 * compiling a small kernel.
 */
#define FD_SCALAR static inline __attribute__((always_inline, unused))

#define FD_LIBM(name, x, ...) \
    _Generic((x), float: __builtin_##name##f(x, ##__VA_ARGS__), default: __builtin_##name(x, ##__VA_ARGS__))
/* vmath_derived.h replaces these, and `pow`. */
#define FD_DERIVED FD_LIBM
#define FD_OURS(name, x, ...) _Generic((x), float: fd_##name##_f32, default: fd_##name##_f64)(x, ##__VA_ARGS__)

double erfc(double); /* `(erfc)(x)` is always libm's. */

#define acos(x) FD_DERIVED(acos, x)
#define acosh(x) FD_DERIVED(acosh, x)
#define asin(x) FD_DERIVED(asin, x)
#define asinh(x) FD_DERIVED(asinh, x)
#define atan(x) FD_DERIVED(atan, x)
#define atan2(x, y) FD_DERIVED(atan2, x, y)
#define atanh(x) FD_DERIVED(atanh, x)
#define cbrt(x) FD_DERIVED(cbrt, x)
#define ceil(x) FD_LIBM(ceil, x)
#define copysign(x, y) FD_LIBM(copysign, x, y)
#define cosh(x) FD_DERIVED(cosh, x)
#define erfc(x) FD_DERIVED(erfc, x)
#define exp2(x) FD_LIBM(exp2, x)
#define fabs(x) _Generic((x), float: __builtin_fabsf((float)(x)), default: __builtin_fabs((double)(x)))
#define floor(x) FD_LIBM(floor, x)
#define fmod(x, y) FD_LIBM(fmod, x, y)
#define hypot(x, y) FD_DERIVED(hypot, x, y)
#define lgamma(x) FD_LIBM(lgamma, x)
#define log10(x) FD_DERIVED(log10, x)
#define log2(x) FD_DERIVED(log2, x)
#define nextafter(x, y) FD_LIBM(nextafter, x, y)
#define pow(x, y) FD_LIBM(pow, x, y)
#define rint(x) FD_LIBM(rint, x)
#define sinh(x) FD_DERIVED(sinh, x)
#define sqrt(x) FD_LIBM(sqrt, x)
#define trunc(x) FD_LIBM(trunc, x)

#define chain(x, y) FD_OURS(chain, x, y)
#define erf(x) FD_OURS(erf, x)
#define exp(x) FD_OURS(exp, x)
#define expm1(x) FD_OURS(expm1, x)
#define log(x) FD_OURS(log, x)
#define log1p(x) FD_OURS(log1p, x)
#define logaddexp(x, y) FD_OURS(logaddexp, x, y)
#define sech2(x) FD_OURS(sech2, x)
#define sigmoid(x) FD_OURS(sigmoid, x)
#define sign_bit(x) FD_OURS(sign_bit, x)
#define tanh(x) FD_OURS(tanh, x)

/* A call to libm would stop a loop from being vectorised. So a kernel only notes in `far` that it met
 * an angle too large for the vector code, and the program is then built again with FD_FAR_ANGLES.
 * A kernel that runs when it is too late to start again declares its own `fd_far_angles`. */
#ifdef FD_FAR_ANGLES
enum { fd_far_angles = 1 };
#else
enum { fd_far_angles = 0 };
#endif
#define FD_TRIG(name, x) \
    (fd_far_angles ? (FD_OURS(trig_far, x) ? FD_LIBM(name, x) : FD_OURS(name, x)) \
                   : (far |= FD_OURS(trig_far, x), FD_OURS(name, x)))
#define sin(x) FD_TRIG(sin, x)
#define cos(x) FD_TRIG(cos, x)
#define tan(x) FD_TRIG(tan, x)

#define FD_REAL_FUNCTIONS(T, suffix, BITS) \
    FD_SCALAR T fd_chain_##suffix(T x, T y) { \
        T product = x * y; \
        return ((x != 0) & (y != 0)) ? product : 0; \
    } \
    /* Its slope is sech2(x / 2) / 4. Written alike, the two share one exponential and one division. */ \
    FD_SCALAR T fd_sigmoid_##suffix(T x) { \
        T small = fd_exp_##suffix(-2 * fabs((T)0.5 * x)); \
        return (x < 0 ? small : 1) * (1 / (1 + small)); \
    } \
    FD_SCALAR T fd_sech2_##suffix(T x) { \
        T small = fd_exp_##suffix(-2 * fabs(x)), inverse = 1 / (1 + small); \
        return 4 * small * (inverse * inverse); \
    } \
    FD_SCALAR T fd_tan_##suffix(T x) { return fd_sin_##suffix(x) / fd_cos_##suffix(x); } \
    FD_SCALAR T fd_logaddexp_##suffix(T x, T y) { \
        T gap = x == y ? 0 : x - y; \
        return (x > y ? x : y) + fd_log1p_##suffix(fd_exp_##suffix(-fabs(gap))); \
    } \
    FD_SCALAR int fd_sign_bit_##suffix(T x) { return (int)(fd_vm_bits_##suffix(x) >> (BITS - 1)); } \
    FD_SCALAR T fd_floor_mod_##suffix(T x, T y) { \
        T rest = fmod(x, y); \
        return rest == 0 ? copysign((T)0, y) : (rest < 0) != (y < 0) ? rest + y : rest; \
    } \
    /* floor(x / y) would disagree with the remainder where the quotient rounds up to a whole number. */ \
    FD_SCALAR T fd_floor_divide_##suffix(T x, T y) { \
        if (y == 0) return x / y; \
        T rest = fmod(x, y), whole = (x - rest) / y - (rest != 0 && (rest < 0) != (y < 0)); \
        T below = floor(whole); \
        return whole == 0 ? copysign((T)0, x / y) : below + (whole - below > (T)0.5); \
    }
FD_REAL_FUNCTIONS(float, f32, 32)
FD_REAL_FUNCTIONS(double, f64, 64)

/* Dividing by zero gives 0, and the most negative number over -1 wraps. In C both would trap. */
FD_SCALAR int64_t fd_floor_divide_i64(int64_t x, int64_t y) {
    return y == 0 ? 0 : y == -1 ? (int64_t)-(uint64_t)x : x / y - (x % y != 0 && (x < 0) != (y < 0));
}
FD_SCALAR int64_t fd_floor_mod_i64(int64_t x, int64_t y) {
    return y == 0 || y == -1 ? 0 : x % y + (x % y != 0 && (x < 0) != (y < 0) ? y : 0);
}
FD_SCALAR uint64_t fd_floor_divide_u64(uint64_t x, uint64_t y) { return y ? x / y : 0; }
FD_SCALAR uint64_t fd_floor_mod_u64(uint64_t x, uint64_t y) { return y ? x % y : 0; }

#define FD_ANY_REAL(name, x, y) \
    _Generic((x), float: fd_##name##_f32, double: fd_##name##_f64, uint64_t: fd_##name##_u64, \
             default: fd_##name##_i64)(x, y)
#define floor_divide(x, y) FD_ANY_REAL(floor_divide, x, y)
#define floor_mod(x, y) FD_ANY_REAL(floor_mod, x, y)

/* An integer that sorts as x does, with NaN last or first. A maximum or a minimum along a loop is taken of these:
 * vector instructions for floats drop NaN, and clang will not use them without fast-math. */
#define FD_RANKS(T, BITS) \
    FD_SCALAR int##BITS##_t fd_rank_f##BITS(T x, int nan_last) { \
        const int##BITS##_t bits = (int##BITS##_t)fd_vm_bits_f##BITS(x), most = __INT##BITS##_MAX__; \
        const int##BITS##_t rank = bits < 0 ? bits ^ most : bits; \
        return x != x ? (nan_last ? most : -most) : rank; \
    } \
    FD_SCALAR T fd_from_rank_f##BITS(int##BITS##_t rank) { \
        const T x = fd_vm_real_f##BITS((uint##BITS##_t)(rank < 0 ? rank ^ __INT##BITS##_MAX__ : rank)); \
        return x != x ? (T)__builtin_nan("") : x; \
    }
FD_RANKS(float, 32)
FD_RANKS(double, 64)

/* Before a loop that must stay scalar. Having unrolled a short running sum, clang 14 vectorises the loop
 * around it, and moves loads ahead of the stores that they depend on. */
#if defined(__clang__)
#define FD_NO_VECTORS _Pragma("clang loop vectorize(disable)")
#else
#define FD_NO_VECTORS
#endif

#if defined(__AVX512F__)
#define FD_VECTOR_BYTES 64
#elif defined(__AVX__)
#define FD_VECTOR_BYTES 32
#else
#define FD_VECTOR_BYTES 16
#endif

/* Hides a stride's value from gcc. clang would vectorise the loop only for the case that the stride is 1. */
#if defined(__clang__)
#define FD_HIDE(stride)
#else
#define FD_HIDE(stride) __asm__("" : "+r"(stride))
#endif

#define magnitude(x) ((x) < 0 ? -(uint64_t)(x) : (uint64_t)(x))

/* It wraps round, as NumPy's does. The exponent is not negative. */
FD_SCALAR uint64_t integer_pow(uint64_t x, uint64_t y) {
    uint64_t product = 1;
    for (; y; y >>= 1, x *= x) product *= y & 1 ? x : 1;
    return product;
}

#define FD_SHIFT_FITS(x, y) ((uint64_t)(y) < 8 * sizeof(x))
#define shift_left(x, y) (FD_SHIFT_FITS(x, y) ? (uint64_t)(x) << ((y) & 63) : 0)
#define shift_right(x, y) (FD_SHIFT_FITS(x, y) ? (x) >> ((y) & (8 * sizeof(x) - 1)) : (x) < 0 ? -1 : 0)

/* NaN in any operand gives NaN. */
#define clip(x, low, high) \
    ({ \
        __typeof__(x) raised = (x > low) | (x != x) ? x : low; \
        (raised < high) | (raised != raised) ? raised : high; \
    })

/* Threefry-2x32 with 20 rounds (Salmon et al., 2011). Each operand holds two words, the first on top. */
FD_SCALAR uint64_t threefry(uint64_t key, uint64_t counter) {
    const uint32_t k0 = (uint32_t)(key >> 32), k1 = (uint32_t)key, k2 = k0 ^ k1 ^ 0x1BD11BDA;
    uint32_t a = (uint32_t)(counter >> 32) + k0, b = (uint32_t)counter + k1;
#define FD_MIX(r) a += b, b = (b << r | b >> (32 - r)) ^ a
#define FD_ROUNDS(p, q, r, s, first, second) FD_MIX(p), FD_MIX(q), FD_MIX(r), FD_MIX(s), a += first, b += second
    FD_ROUNDS(13, 15, 26, 6, k1, k2 + 1);
    FD_ROUNDS(17, 29, 16, 24, k2, k0 + 2);
    FD_ROUNDS(13, 15, 26, 6, k0, k1 + 3);
    FD_ROUNDS(17, 29, 16, 24, k1, k2 + 4);
    FD_ROUNDS(13, 15, 26, 6, k2, k0 + 5);
    return (uint64_t)a << 32 | b;
}

/* Half precision is kept as its bits. Conversions round to nearest, ties to even. */
FD_SCALAR float from_bfloat16(uint16_t x) { return fd_vm_real_f32((uint32_t)x << 16); }

FD_SCALAR uint16_t to_bfloat16(float x) {
    uint32_t bits = fd_vm_bits_f32(x);
    return (uint16_t)((x != x ? bits | 0x400000 : bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

FD_SCALAR float from_float16(uint16_t x) {
    uint32_t fields = (uint32_t)(x & 0x7FFF) << 13;
    /* The product moves the exponent's bias, and normalises a subnormal. */
    uint32_t finite = fd_vm_bits_f32(fd_vm_real_f32(fields) * 0x1p112f);
    return fd_vm_real_f32((fields >= 0x0F800000 ? fields | 0x7F800000 : finite) | (uint32_t)(x & 0x8000) << 16);
}

FD_SCALAR uint16_t to_float16(double x) {
    double size = fabs(x);
    uint64_t bits = fd_vm_bits_f64(size);
    /* Adding 2^28 rounds to a multiple of 2^-24, the spacing of the subnormals. */
    uint64_t subnormal = fd_vm_bits_f64(size + 0x1p28) & 0x7FF;
    uint64_t normal = ((bits + (1ull << 41) - 1 + (bits >> 42 & 1)) >> 42) - ((1023 - 15) << 10);
    uint64_t fields = x != x ? 0x7E00 : size >= 65520 ? 0x7C00 : size < 0x1p-14 ? subnormal : normal;
    return (uint16_t)(fields | (fd_vm_bits_f64(x) >> 48 & 0x8000));
}
