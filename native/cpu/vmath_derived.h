/* Vectorisable forms of the functions that scalar.h leaves to libm. Generated source embeds this after
 * scalar.h if one of them is in a long loop, where a single call would make the whole body scalar.
 *
 * Each works in double precision and is within 4 ULP. `pow`, `cbrt`, `log2` and `log10` are exact where
 * the true result is a number. Without fused multiply-add, libm's stay. coefficients.py derives the
 * constants.
 */
#ifdef FD_HAS_FMA

/* The unevaluated sum of two doubles. */
typedef struct {
    double high, low;
} fd_pair;

/* For |x| >= |y|, or x == 0. */
FD_VM fd_pair fd_vm_sum(double x, double y) { return (fd_pair){x + y, (x - (x + y)) + y}; }

FD_VM fd_pair fd_vm_product(fd_pair x, double high, double low) {
    double product = x.high * high;
    return (fd_pair){product, FD_FMA_F64(x.high, high, -product) + FD_FMA_F64(x.high, low, x.low * high)};
}

/* log(x) to 64 bits, for a positive finite x. The method is that of fd_vm_log_f64. */
FD_VM fd_pair fd_vm_long_log(double x) {
    const uint64_t least = fd_vm_bits_f64(0x1.6a09e667f3bcdp-1);
    double scale = x < 0x1p-1022 ? 0x1p52 : 1, offset = x < 0x1p-1022 ? -52.0 : 0;
    uint64_t shifted = fd_vm_bits_f64(x * scale) + (fd_vm_bits_f64(1) - least);
    double n = fd_vm_real_f64(fd_vm_bits_f64(FD_ROUND_F64) + (shifted >> 52)) - (FD_ROUND_F64 + 1023) + offset;
    double f = fd_vm_real_f64((shifted & 0xfffffffffffff) + least) - 1;
    double inverse = 1 / (2 + f), s = f * inverse, rest = FD_FMA_F64(-s, f, f - 2 * s) * inverse;
    fd_pair z = fd_vm_product((fd_pair){s, rest}, s, rest);
    double p = FD_FMA_F64(0x1.eb3ddcea0232dp-4, z.high, 0x1.de2d9369b22bep-4);
    p = FD_FMA_F64(p, z.high, 0x1.1120de6bb6e6fp-3);
    p = FD_FMA_F64(p, z.high, 0x1.3b136186d6d0ap-3);
    p = FD_FMA_F64(p, z.high, 0x1.745d18375e24bp-3);
    p = FD_FMA_F64(p, z.high, 0x1.c71c71c574362p-3);
    p = FD_FMA_F64(p, z.high, 0x1.24924924930afp-2);
    p = FD_FMA_F64(p, z.high, 0x1.9999999999995p-2);
    fd_pair series = fd_vm_sum(0x1.5555555555555p-1, FD_FMA_F64(p, z.high, 0x1.5555555555555p-55));
    fd_pair tail = fd_vm_product(fd_vm_product(z, s, rest), series.high, series.low);
    fd_pair part = fd_vm_sum(2 * s, tail.high), whole = fd_vm_sum(n * 0x1.62e42fefa4p-1, part.high);
    double low = FD_FMA_F64(n, -0x1.8432a1b0e2634p-43, whole.low + (part.low + FD_FMA_F64(2, rest, tail.low)));
    return fd_vm_sum(whole.high, low);
}

FD_VM double fd_vm_scaled_log(double x, double high, double low) {
    fd_pair y = fd_vm_product(fd_vm_long_log(x), high, low);
    return fd_vm_log_special_f64(x, y.high + y.low);
}

FD_VM double fd_log2(double x) { return fd_vm_scaled_log(x, 0x1.71547652b82fep+0, 0x1.777d0ffda0d24p-56); }
FD_VM double fd_log10(double x) { return fd_vm_scaled_log(x, 0x1.bcb7b1526e50ep-2, 0x1.95355baaafad3p-57); }

/* a^y for a >= 0. Only its last addition rounds by as much as a quarter of the last place. */
FD_VM double fd_vm_long_power(double a, double y) {
    fd_pair log_a = fd_vm_long_log(a);
    fd_pair t = fd_vm_product((fd_pair){fd_vm_log_special_f64(a, log_a.high), log_a.low}, y, 0);
    double low = __builtin_fabs(t.high) < 746 ? t.low : 0, high = t.high < -746.0 ? -746.0 : t.high;
    high = high > 710.0 ? 710.0 : high;
    double rounded = FD_FMA_F64(high, 0x1.71547652b82fep+0, FD_ROUND_F64), n = rounded - FD_ROUND_F64;
    fd_pair r = fd_vm_sum(FD_FMA_F64(n, -0x1.62e42fefa4p-1, high), FD_FMA_F64(n, 0x1.8432a1b0e2634p-43, low));
    fd_pair head = fd_vm_sum(1, r.high);
    double rest = FD_FMA_F64(r.low, head.high, head.low);
    return fd_vm_times_power_f64(head.high + FD_FMA_F64(fd_vm_exp_tail_f64(r.high), r.high * r.high, rest), rounded);
}

/* x^y, given `size`, which is |x|^y but for the special cases. */
FD_VM double fd_vm_signed_power(double x, double y, double size) {
    size = (y == 0) | (x == 1) | ((x == -1) & (y == y)) ? 1 : size;
    /* One comparison: gcc cannot vectorise a choice by two that are both the same for the whole loop. */
    double result = __builtin_fabs(y - 2 * __builtin_trunc(0.5 * y)) == 1 ? __builtin_copysign(size, x) : size;
    return (x < 0) & (x > -__builtin_inf()) & (__builtin_trunc(y) != y) ? __builtin_nan("") : result;
}

FD_VM double fd_pow_f64(double x, double y) {
    return fd_vm_signed_power(x, y, fd_vm_long_power(__builtin_fabs(x), y));
}

FD_VM float fd_pow_f32(double x, double y) {
    return (float)fd_vm_signed_power(x, y, fd_exp_f64(y * fd_log_f64(__builtin_fabs(x))));
}

FD_VM double fd_hypot(double x, double y) {
    double a = __builtin_fabs(x), b = __builtin_fabs(y), large = a < b ? b : a, small = a < b ? a : b;
    double scale = large > 0x1p300 ? 0x1p-600 : 1, back = large > 0x1p300 ? 0x1p600 : 1;
    scale = large < 0x1p-300 ? 0x1p600 : scale, back = large < 0x1p-300 ? 0x1p-600 : back;
    large *= scale, small *= scale;
    double root = __builtin_sqrt(FD_FMA_F64(large, large, small * small)) * back;
    return (a == __builtin_inf()) | (b == __builtin_inf()) ? __builtin_inf() : root;
}

/* The angle is a whole number of eighths of a turn, plus or minus atan(t) for |t| <= tan(pi / 8). */
FD_VM double fd_atan2(double y, double x) {
    double a = __builtin_fabs(y), b = __builtin_fabs(x), large = a > b ? a : b, small = a > b ? b : a;
    double scale = large > 0x1p1000 ? 0.5 : 1;
    scale = large < 0x1p-900 ? 0x1p100 : scale;
    large *= scale, small *= scale;
    double edge = 0x1.a827999fcef32p-2 * large, eighths = (small > edge) | (small == __builtin_inf()) ? 1 : 0;
    double t = (eighths == 1 ? small - large : small) / (eighths == 1 ? small + large : large);
    t = small == large ? 0 : t;
    double z = t * t, p = FD_FMA_F64(-0x1.24f891f6f929dp-6, z, 0x1.379f8a4cbf78fp-5);
    p = FD_FMA_F64(p, z, -0x1.9cbc7604a828ep-5);
    p = FD_FMA_F64(p, z, 0x1.df0a17ed5e307p-5);
    p = FD_FMA_F64(p, z, -0x1.10eb576768a44p-4);
    p = FD_FMA_F64(p, z, 0x1.3b1110022ea8p-4);
    p = FD_FMA_F64(p, z, -0x1.745cf84eeaeb1p-4);
    p = FD_FMA_F64(p, z, 0x1.c71c70e0a8c42p-4);
    p = FD_FMA_F64(p, z, -0x1.249249229dd39p-3);
    p = FD_FMA_F64(p, z, 0x1.9999999995587p-3);
    p = FD_FMA_F64(p, z, -0x1.555555555553bp-2);
    double angle = FD_FMA_F64(p, z * t, t), side = __builtin_copysign(1, x);
    eighths = a > b ? 2 - eighths : eighths, angle = a > b ? -angle : angle;
    eighths = side < 0 ? 4 - eighths : eighths;
    angle = FD_FMA_F64(eighths, 0x1.1a62633145c07p-55, side * angle);
    return __builtin_copysign(FD_FMA_F64(eighths, 0x1.921fb54442d18p-1, angle), y);
}

FD_VM double fd_atan(double x) { return fd_atan2(x, 1); }
FD_VM double fd_asin(double x) { return fd_atan2(x, __builtin_sqrt(FD_FMA_F64(-x, x, 1))); }
FD_VM double fd_acos(double x) { return fd_atan2(__builtin_sqrt(FD_FMA_F64(-x, x, 1)), x); }

/* Near overflow, exp(|x|) is taken as a square. */
FD_VM double fd_sinh(double x) {
    double a = __builtin_fabs(x), e = fd_expm1_f64(a > 700 ? 0.5 * a : a);
    return __builtin_copysign(a > 700 ? 0.5 * e * e : 0.5 * (e + e / (e + 1)), x);
}

FD_VM double fd_cosh(double x) {
    double a = __builtin_fabs(x), e = fd_exp_f64(a > 700 ? 0.5 * a : a);
    return a > 700 ? 0.5 * e * e : FD_FMA_F64(0.5, e, 0.5 / e);
}

FD_VM double fd_asinh(double x) {
    double a = __builtin_fabs(x), rise = a + a * a / (1 + __builtin_sqrt(FD_FMA_F64(a, a, 1)));
    double y = fd_log1p_f64(a > 0x1p60 ? a : rise);
    return __builtin_copysign(y + (a > 0x1p60 ? 0x1.62e42fefa39efp-1 : 0), x);
}

FD_VM double fd_acosh(double x) {
    double y = fd_log1p_f64(x > 0x1p60 ? x : x - 1 + __builtin_sqrt(FD_FMA_F64(x, x, -1)));
    return x < 1 ? __builtin_nan("") : y + (x > 0x1p60 ? 0x1.62e42fefa39efp-1 : 0);
}

FD_VM double fd_atanh(double x) {
    double a = __builtin_fabs(x);
    return __builtin_copysign(0.5 * fd_log1p_f64(2 * a / (1 - a)), x);
}

/* One step of Newton's method, with an exact residual, from an estimate by logarithms. */
FD_VM double fd_cbrt(double x) {
    double a = __builtin_fabs(x), size = a * (a < 1 ? 0x1p300 : 0x1p-300);
    double y = fd_exp_f64(fd_vm_log_f64(size, 0, 0) * (1.0 / 3)), z = y * y;
    y += FD_FMA_F64(FD_FMA_F64(-y, y, z), y, FD_FMA_F64(-z, y, size)) / (3 * z);
    return (a > 0) & (a < __builtin_inf()) ? __builtin_copysign(y * (a < 1 ? 0x1p-100 : 0x1p100), x) : x;
}

/* (1 + 2 a) exp(a^2) erfc(a) is a smooth function of a / (a + 4), as in Shepherd and Laframboise (1981). */
FD_VM double fd_erfc(double x) {
    double a = __builtin_fabs(x) > 28 ? 28 : __builtin_fabs(x), u = a / (a + 4), t = u - 0.4375;
    double p = FD_FMA_F64(-0x1.eb6cba78d3f19p-8, t, -0x1.e7b68ae54fcd2p-7);
    p = FD_FMA_F64(p, t, 0x1.db51372af8e73p-6);
    p = FD_FMA_F64(p, t, 0x1.311adcf4dca0ap-5);
    p = FD_FMA_F64(p, t, -0x1.1b3bf5f19adf5p-4);
    p = FD_FMA_F64(p, t, -0x1.d6e7c46f3c435p-5);
    p = FD_FMA_F64(p, t, 0x1.40c7037614654p-3);
    p = FD_FMA_F64(p, t, 0x1.5211f38f7386p-5);
    p = FD_FMA_F64(p, t, -0x1.667e6af8d0bd4p-2);
    p = FD_FMA_F64(p, t, 0x1.7977b8c7435f7p-3);
    p = FD_FMA_F64(p, t, 0x1.3a3e17df9fc7fp-1);
    p = FD_FMA_F64(p, t, -0x1.2e1d3373ab19cp+0);
    p = FD_FMA_F64(p, t, 0x1.8652d103a6cfcp-3);
    p = FD_FMA_F64(p, t, 0x1.6d7cfaa72557cp+1);
    p = FD_FMA_F64(p, t, -0x1.bd730d03f3ed8p+2);
    p = FD_FMA_F64(p, t, 0x1.48441909b20c1p+3);
    p = FD_FMA_F64(p, t, -0x1.6a577d4e0ee9ep+3);
    p = FD_FMA_F64(p, t, 0x1.3fea472c25d53p+3);
    p = FD_FMA_F64(p, t, -0x1.ce34221af1528p+2);
    p = FD_FMA_F64(p, t, 0x1.0ff2daac52ca6p+2);
    p = FD_FMA_F64(p, t, -0x1.f228f8670278bp+0);
    p = FD_FMA_F64(p, t, 0x1.2530400ad34dcp-1);
    double square = a * a, scaled = FD_FMA_F64(p, u, 1) / FD_FMA_F64(2, a, 1);
    double y = FD_FMA_F64(scaled, FD_FMA_F64(-a, a, square), scaled) * fd_exp_f64(-square);
    return x < 0 ? 2 - y : y;
}

#undef FD_DERIVED
#undef pow
#define FD_DERIVED(name, x, ...) ((__typeof__(x))fd_##name(x, ##__VA_ARGS__))
#define pow(x, y) FD_OURS(pow, x, y)

#endif
