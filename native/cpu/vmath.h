/* Elementary functions that a compiler can vectorise: no branches, tables or system headers.
 *
 * Each is within 4 ULP, with or without fused multiply-add. The includer supplies the fixed-width
 * integer types and compiles with -ffp-contract=off; vectorising also needs -fno-trapping-math.
 * Names with fd_vm_ are internal. coefficients.py derives the constants.
 */
#ifndef FD_VMATH_H
#define FD_VMATH_H

#define FD_VM static inline __attribute__((always_inline, unused))

#if !defined(FD_HAS_FMA) && (defined(__FMA__) || defined(__ARM_FEATURE_FMA) || defined(__FP_FAST_FMA))
#define FD_HAS_FMA 1
#endif
#ifdef FD_HAS_FMA
#define FD_FMA_F32(x, y, z) __builtin_fmaf(x, y, z)
#define FD_FMA_F64(x, y, z) __builtin_fma(x, y, z)
#else
#define FD_FMA_F32(x, y, z) ((x) * (y) + (z))
#define FD_FMA_F64(x, y, z) ((x) * (y) + (z))
#endif

/* fd_sin and fd_cos are right up to these magnitudes, and for infinities and NaN. */
#define FD_TRIG_LIMIT_F32 0x1p19f
#define FD_TRIG_LIMIT_F64 0x1p24

/* Adding one of these rounds to an integer, and leaves that integer in the low bits of the sum. */
#define FD_ROUND_F32 0x1.8p23f
#define FD_ROUND_F64 0x1.8p52

/* ---- float32 ---- */

FD_VM uint32_t fd_vm_bits_f32(float x) { return (union { float f; uint32_t u; }){.f = x}.u; }
FD_VM float fd_vm_real_f32(uint32_t x) { return (union { uint32_t u; float f; }){.u = x}.f; }

/* Splits x into n ln 2 + r. Returns exp(r) - 1; `*rounded` becomes FD_ROUND + n. */
FD_VM float fd_vm_exp_reduce_f32(float x, float *rounded) {
    *rounded = FD_FMA_F32(x, 0x1.715476p+0f, FD_ROUND_F32);
    float n = *rounded - FD_ROUND_F32;
    float r = FD_FMA_F32(n, -0x1.7f7d1cp-20f, FD_FMA_F32(n, -0x1.62e4p-1f, x));
    float p = FD_FMA_F32(0x1.6d7c3p-10f, r, 0x1.122f1p-7f);
    p = FD_FMA_F32(p, r, 0x1.5554a6p-5f);
    p = FD_FMA_F32(p, r, 0x1.5554a6p-3f);
    p = FD_FMA_F32(p, r, 0x1p-1f);
    return FD_FMA_F32(p, r * r, r);
}

/* 2^(n + shift), which must be a normal number. */
FD_VM float fd_vm_power_f32(float rounded, int shift) {
    return fd_vm_real_f32((fd_vm_bits_f32(rounded) + (uint32_t)(127 + shift)) << 23);
}

FD_VM float fd_exp_f32(float x) {
    /* Clamped just past underflow and overflow. NaN fails both tests and passes through. */
    x = x < -105.0f ? -105.0f : x;
    x = x > 89.0f ? 89.0f : x;
    float rounded, y = 1 + fd_vm_exp_reduce_f32(x, &rounded);
    /* 2^n may not exist although the result does, so it is applied in two halves. */
    uint32_t both = fd_vm_bits_f32(rounded) - fd_vm_bits_f32(FD_ROUND_F32) + 2 * 127, half = both >> 1;
    return y * fd_vm_real_f32(half << 23) * fd_vm_real_f32((both - half) << 23);
}

FD_VM float fd_expm1_f32(float x) {
    float clamped = x < -20.0f ? -20.0f : x;
    clamped = clamped > 89.0f ? 89.0f : clamped;
    float rounded, q = fd_vm_exp_reduce_f32(clamped, &rounded);
    float half = fd_vm_power_f32(rounded, -1);
    float y = 2 * FD_FMA_F32(half, q, half - 0.5f);
    return __builtin_fabsf(x) < 0x1p-25f ? x : y;
}

FD_VM float fd_tanh_f32(float x) {
    float a = __builtin_fabsf(x);
    a = a > 10.0f ? 10.0f : a;
    float rounded, q = fd_vm_exp_reduce_f32(2 * a, &rounded);
    float scale = fd_vm_power_f32(rounded, 0);
    float e = FD_FMA_F32(scale, q, scale - 1);
    return __builtin_copysignf(e / (e + 2), x);
}

/* log(x) + offset ln 2 + correction, for a positive normal x. */
FD_VM float fd_vm_log_f32(float x, float offset, float correction) {
    /* x = 2^n (1 + f), with 1 + f between sqrt(1/2) and sqrt(2). */
    const uint32_t low = fd_vm_bits_f32(0x1.6a09e6p-1f);
    uint32_t shifted = fd_vm_bits_f32(x) + (fd_vm_bits_f32(1) - low);
    float biased = fd_vm_real_f32(fd_vm_bits_f32(FD_ROUND_F32) + (shifted >> 23));
    float n = biased - (FD_ROUND_F32 + 127) + offset;
    float f = fd_vm_real_f32((shifted & 0x7fffff) + low) - 1;
    /* log(1 + f) = 2 atanh(s), and 2 s = f - s f, which keeps the leading term exact. */
    float s = f / (2 + f), z = s * s;
    float p = FD_FMA_F32(0x1.31ef82p-2f, z, 0x1.995e2ep-2f);
    p = FD_FMA_F32(p, z, 0x1.55557ap-1f);
    float tail = FD_FMA_F32(s, FD_FMA_F32(p, z, -f), FD_FMA_F32(n, 0x1.7f7d1cp-20f, correction));
    return FD_FMA_F32(n, 0x1.62e4p-1f, f + tail);
}

/* y, unless x is a special argument of the logarithm. */
FD_VM float fd_vm_log_special_f32(float x, float y) {
    y = x < __builtin_inff() ? y : x;
    y = x == 0 ? -__builtin_inff() : y;
    return x < 0 ? __builtin_nanf("") : y;
}

FD_VM float fd_log_f32(float x) {
    float scale = x < 0x1p-126f ? 0x1p23f : 1, offset = x < 0x1p-126f ? -23.0f : 0;
    return fd_vm_log_special_f32(x, fd_vm_log_f32(x * scale, offset, 0));
}

FD_VM float fd_log1p_f32(float x) {
    float u = 1 + x, lost = x - (u - 1);
    float y = fd_vm_log_special_f32(u, fd_vm_log_f32(u, 0, lost / u));
    return x == 0 ? x : y;
}

/* 1 where fd_sin and fd_cos are not to be trusted. */
FD_VM int fd_trig_far_f32(float x) {
    return (__builtin_fabsf(x) > FD_TRIG_LIMIT_F32) & (__builtin_fabsf(x) < __builtin_inff());
}

/* sin(a + quarters pi/2), for a >= 0. */
FD_VM float fd_vm_sin_f32(float a, uint32_t quarters) {
    float rounded = FD_FMA_F32(a, 0x1.45f306p-1f, FD_ROUND_F32), n = rounded - FD_ROUND_F32;
#ifdef FD_HAS_FMA
    float r = FD_FMA_F32(n, -0x1.921fb6p+0f, a);
    r = FD_FMA_F32(n, 0x1.777a5cp-25f, r);
    r = FD_FMA_F32(n, 0x1.ee59dap-50f, r);
#else
    float r = (float)((double)a + (double)n * -0x1.921fb544p+0 + (double)n * -0x1.0b4611a626331p-34);
#endif
    float z = r * r;
    float s = FD_FMA_F32(-0x1.98ab82p-13f, z, 0x1.11057p-7f);
    s = FD_FMA_F32(s, z, -0x1.55554p-3f);
    s = FD_FMA_F32(s, z * r, r);
    float c = FD_FMA_F32(0x1.9890a6p-16f, z, -0x1.6c05b4p-10f);
    c = FD_FMA_F32(c, z, 0x1.555536p-5f);
    c = FD_FMA_F32(c, z, -0x1p-1f);
    c = FD_FMA_F32(c, z, 1);
    quarters += fd_vm_bits_f32(rounded);
    uint32_t odd = -(quarters & 1), sign = quarters >> 1 << 31;
    return fd_vm_real_f32(((fd_vm_bits_f32(c) & odd) | (fd_vm_bits_f32(s) & ~odd)) ^ sign);
}

FD_VM float fd_sin_f32(float x) { return fd_vm_sin_f32(__builtin_fabsf(x), fd_vm_bits_f32(x) >> 31 << 1); }
FD_VM float fd_cos_f32(float x) { return fd_vm_sin_f32(__builtin_fabsf(x), 1); }

FD_VM float fd_erf_f32(float x) {
    float a = __builtin_fabsf(x), z = a * a;
    float p = FD_FMA_F32(0x1.4a9dacp-14f, z, -0x1.a46b4p-11f);
    p = FD_FMA_F32(p, z, 0x1.541636p-8f);
    p = FD_FMA_F32(p, z, -0x1.b7fb38p-6f);
    p = FD_FMA_F32(p, z, 0x1.ce2d18p-4f);
    p = FD_FMA_F32(p, z, -0x1.81273ep-2f);
    p = FD_FMA_F32(p, z, 0x1.06eba8p-3f);
    float inner = FD_FMA_F32(p, a, a);
    /* From 1 on, q is log(erfc(1 + t)). */
    float t = (a > 4.0f ? 4.0f : a) - 1;
    float q = FD_FMA_F32(0x1.4172a6p-13f, t, -0x1.bfe45ep-10f);
    q = FD_FMA_F32(q, t, 0x1.3f328cp-7f);
    q = FD_FMA_F32(q, t, -0x1.534e68p-5f);
    q = FD_FMA_F32(q, t, -0x1.afaf9ep-1f);
    q = FD_FMA_F32(q, t, -0x1.51c99ep+1f);
    q = FD_FMA_F32(q, t, -0x1.d97fcp+0f);
    float rounded, e = 1 + fd_vm_exp_reduce_f32(q, &rounded);
    float outer = FD_FMA_F32(-e, fd_vm_power_f32(rounded, 0), 1);
    return __builtin_copysignf(a < 1 ? inner : outer, x);
}

/* ---- float64: the same methods ---- */

FD_VM uint64_t fd_vm_bits_f64(double x) { return (union { double f; uint64_t u; }){.f = x}.u; }
FD_VM double fd_vm_real_f64(uint64_t x) { return (union { uint64_t u; double f; }){.u = x}.f; }

/* (exp(r) - 1 - r) / r^2 */
FD_VM double fd_vm_exp_tail_f64(double r) {
    double p = FD_FMA_F64(0x1.1f8e6769cb997p-29, r, 0x1.af643e90af2bdp-26);
    p = FD_FMA_F64(p, r, 0x1.27e4ca30ee07dp-22);
    p = FD_FMA_F64(p, r, 0x1.71ddf5577c205p-19);
    p = FD_FMA_F64(p, r, 0x1.a01a01ae9756ap-16);
    p = FD_FMA_F64(p, r, 0x1.a01a01b101f85p-13);
    p = FD_FMA_F64(p, r, 0x1.6c16c16c14af4p-10);
    p = FD_FMA_F64(p, r, 0x1.111111110f412p-7);
    p = FD_FMA_F64(p, r, 0x1.5555555555559p-5);
    p = FD_FMA_F64(p, r, 0x1.5555555555559p-3);
    return FD_FMA_F64(p, r, 0x1p-1);
}

FD_VM double fd_vm_exp_reduce_f64(double x, double *rounded) {
    *rounded = FD_FMA_F64(x, 0x1.71547652b82fep+0, FD_ROUND_F64);
    double n = *rounded - FD_ROUND_F64;
    double r = FD_FMA_F64(n, 0x1.8432a1b0e2634p-43, FD_FMA_F64(n, -0x1.62e42fefa4p-1, x));
    return FD_FMA_F64(fd_vm_exp_tail_f64(r), r * r, r);
}

FD_VM double fd_vm_power_f64(double rounded, int shift) {
    return fd_vm_real_f64((fd_vm_bits_f64(rounded) + (uint64_t)(1023 + shift)) << 52);
}

FD_VM double fd_vm_times_power_f64(double y, double rounded) {
    uint64_t both = fd_vm_bits_f64(rounded) - fd_vm_bits_f64(FD_ROUND_F64) + 2 * 1023, half = both >> 1;
    return y * fd_vm_real_f64(half << 52) * fd_vm_real_f64((both - half) << 52);
}

FD_VM double fd_exp_f64(double x) {
    x = x < -746.0 ? -746.0 : x;
    x = x > 710.0 ? 710.0 : x;
    double rounded, y = 1 + fd_vm_exp_reduce_f64(x, &rounded);
    return fd_vm_times_power_f64(y, rounded);
}

FD_VM double fd_expm1_f64(double x) {
    double clamped = x < -40.0 ? -40.0 : x;
    clamped = clamped > 710.0 ? 710.0 : clamped;
    double rounded, q = fd_vm_exp_reduce_f64(clamped, &rounded);
    double half = fd_vm_power_f64(rounded, -1);
    double y = 2 * FD_FMA_F64(half, q, half - 0.5);
    return __builtin_fabs(x) < 0x1p-54 ? x : y;
}

FD_VM double fd_tanh_f64(double x) {
    double a = __builtin_fabs(x);
    a = a > 20.0 ? 20.0 : a;
    double rounded, q = fd_vm_exp_reduce_f64(2 * a, &rounded);
    double scale = fd_vm_power_f64(rounded, 0);
    double e = FD_FMA_F64(scale, q, scale - 1);
    return __builtin_copysign(e / (e + 2), x);
}

FD_VM double fd_vm_log_f64(double x, double offset, double correction) {
    const uint64_t low = fd_vm_bits_f64(0x1.6a09e667f3bcdp-1);
    uint64_t shifted = fd_vm_bits_f64(x) + (fd_vm_bits_f64(1) - low);
    double biased = fd_vm_real_f64(fd_vm_bits_f64(FD_ROUND_F64) + (shifted >> 52));
    double n = biased - (FD_ROUND_F64 + 1023) + offset;
    double f = fd_vm_real_f64((shifted & 0xfffffffffffff) + low) - 1;
    double s = f / (2 + f), z = s * s;
    double p = FD_FMA_F64(0x1.2f0fc2ec39caap-3, z, 0x1.39a0a1fa40bbcp-3);
    p = FD_FMA_F64(p, z, 0x1.74664aaf8ccfbp-3);
    p = FD_FMA_F64(p, z, 0x1.c71c51c9d654ap-3);
    p = FD_FMA_F64(p, z, 0x1.249249424a709p-2);
    p = FD_FMA_F64(p, z, 0x1.999999997f626p-2);
    p = FD_FMA_F64(p, z, 0x1.5555555555594p-1);
    double tail = FD_FMA_F64(s, FD_FMA_F64(p, z, -f), FD_FMA_F64(n, -0x1.8432a1b0e2634p-43, correction));
    return FD_FMA_F64(n, 0x1.62e42fefa4p-1, f + tail);
}

FD_VM double fd_vm_log_special_f64(double x, double y) {
    y = x < __builtin_inf() ? y : x;
    y = x == 0 ? -__builtin_inf() : y;
    return x < 0 ? __builtin_nan("") : y;
}

FD_VM double fd_log_f64(double x) {
    double scale = x < 0x1p-1022 ? 0x1p52 : 1, offset = x < 0x1p-1022 ? -52.0 : 0;
    return fd_vm_log_special_f64(x, fd_vm_log_f64(x * scale, offset, 0));
}

FD_VM double fd_log1p_f64(double x) {
    double u = 1 + x, lost = x - (u - 1);
    double y = fd_vm_log_special_f64(u, fd_vm_log_f64(u, 0, lost / u));
    return x == 0 ? x : y;
}

FD_VM int64_t fd_trig_far_f64(double x) {
    return (__builtin_fabs(x) > FD_TRIG_LIMIT_F64) & (__builtin_fabs(x) < __builtin_inf());
}

FD_VM double fd_vm_sin_f64(double a, uint64_t quarters) {
    double rounded = FD_FMA_F64(a, 0x1.45f306dc9c883p-1, FD_ROUND_F64), n = rounded - FD_ROUND_F64;
#ifdef FD_HAS_FMA
    double r = FD_FMA_F64(n, -0x1.921fb54442d18p+0, a);
    r = FD_FMA_F64(n, -0x1.1a62633145c07p-54, r);
    r = FD_FMA_F64(n, 0x1.f1976b7ed8fbcp-110, r);
#else
    /* The first three parts of pi/2 are short enough for their products with n to be exact. */
    double r = a + n * -0x1.921fb54p+0 + n * -0x1.10b4612p-30;
    r = r + n * 0x1.676733bp-60 + n * -0x1.701b839a25205p-92;
#endif
    double z = r * r;
    double s = FD_FMA_F64(0x1.5d3fa0a740308p-33, z, -0x1.ae5d4281fd4dfp-26);
    s = FD_FMA_F64(s, z, 0x1.71de33fe569afp-19);
    s = FD_FMA_F64(s, z, -0x1.a01a019a59712p-13);
    s = FD_FMA_F64(s, z, 0x1.111111110ea93p-7);
    s = FD_FMA_F64(s, z, -0x1.555555555554p-3);
    s = FD_FMA_F64(s, z * r, r);
    double c = FD_FMA_F64(-0x1.8f210c441474dp-37, z, 0x1.1ee8beca04856p-29);
    c = FD_FMA_F64(c, z, -0x1.27e4f613d8787p-22);
    c = FD_FMA_F64(c, z, 0x1.a01a01997619ep-16);
    c = FD_FMA_F64(c, z, -0x1.6c16c16c125f9p-10);
    c = FD_FMA_F64(c, z, 0x1.5555555555529p-5);
    c = FD_FMA_F64(c, z, -0x1p-1);
    c = FD_FMA_F64(c, z, 1);
    quarters += fd_vm_bits_f64(rounded);
    uint64_t odd = -(quarters & 1), sign = quarters >> 1 << 63;
    return fd_vm_real_f64(((fd_vm_bits_f64(c) & odd) | (fd_vm_bits_f64(s) & ~odd)) ^ sign);
}

FD_VM double fd_sin_f64(double x) { return fd_vm_sin_f64(__builtin_fabs(x), fd_vm_bits_f64(x) >> 63 << 1); }
FD_VM double fd_cos_f64(double x) { return fd_vm_sin_f64(__builtin_fabs(x), 1); }

FD_VM double fd_erf_f64(double x) {
    double a = __builtin_fabs(x), z = a * a;
    double p = FD_FMA_F64(-0x1.acbabf57ef501p-31, z, 0x1.d777c51831224p-27);
    p = FD_FMA_F64(p, z, -0x1.5c14fc0842667p-23);
    p = FD_FMA_F64(p, z, 0x1.b982295083cfcp-20);
    p = FD_FMA_F64(p, z, -0x1.f4ca8c11f4161p-17);
    p = FD_FMA_F64(p, z, 0x1.f9a2bee1b1f05p-14);
    p = FD_FMA_F64(p, z, -0x1.c02db06ca928fp-11);
    p = FD_FMA_F64(p, z, 0x1.565bccfa6f4bep-8);
    p = FD_FMA_F64(p, z, -0x1.b82ce31204d17p-6);
    p = FD_FMA_F64(p, z, 0x1.ce2f21a040fbfp-4);
    p = FD_FMA_F64(p, z, -0x1.812746b0379c1p-2);
    p = FD_FMA_F64(p, z, 0x1.06eba8214db68p-3);
    double inner = FD_FMA_F64(p, a, a);
    double t = (a > 6.0 ? 6.0 : a) - 1;
    double q = FD_FMA_F64(-0x1.410baef3fe43ep-39, t, 0x1.1790f6ffd21aap-34);
    q = FD_FMA_F64(q, t, -0x1.ad7f821dcec9bp-31);
    q = FD_FMA_F64(q, t, 0x1.767e5e13532e6p-28);
    q = FD_FMA_F64(q, t, -0x1.771b4e2fb8863p-26);
    q = FD_FMA_F64(q, t, 0x1.db9024a603673p-26);
    q = FD_FMA_F64(q, t, 0x1.193e68db04a7cp-22);
    q = FD_FMA_F64(q, t, -0x1.28a72cd58c3f7p-19);
    q = FD_FMA_F64(q, t, 0x1.472650495365ap-17);
    q = FD_FMA_F64(q, t, -0x1.c9483d0dce3b8p-16);
    q = FD_FMA_F64(q, t, 0x1.b9ae599578957p-16);
    q = FD_FMA_F64(q, t, 0x1.f1aa6464eb201p-13);
    q = FD_FMA_F64(q, t, -0x1.033f4296c5bbep-9);
    q = FD_FMA_F64(q, t, 0x1.48c9d28fa1b01p-7);
    q = FD_FMA_F64(q, t, -0x1.5477f0940deefp-5);
    q = FD_FMA_F64(q, t, -0x1.afabc11a2f5b2p-1);
    q = FD_FMA_F64(q, t, -0x1.51c9b0006c1c7p+1);
    q = FD_FMA_F64(q, t, -0x1.d97fbf27aa2a2p+0);
    double rounded, e = 1 + fd_vm_exp_reduce_f64(q, &rounded);
    double outer = FD_FMA_F64(-e, fd_vm_power_f64(rounded, 0), 1);
    return __builtin_copysign(a < 1 ? inner : outer, x);
}

#endif
