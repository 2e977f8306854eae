/* The C library's float functions. Metal has them in a namespace, and lacks some. */
#define FD_UNARY(name, space) \
    FD_FUNCTION float name(float x) { return space::name(x); }
#define FD_BINARY(name, space) \
    FD_FUNCTION float name(float x, float y) { return space::name(x, y); }

FD_UNARY(acos, metal::precise)
FD_UNARY(acosh, metal::precise)
FD_UNARY(asin, metal::precise)
FD_UNARY(asinh, metal::precise)
FD_UNARY(atan, metal::precise)
FD_UNARY(atanh, metal::precise)
FD_UNARY(cos, metal::precise)
FD_UNARY(cosh, metal::precise)
FD_UNARY(exp, metal::precise)
FD_UNARY(log, metal::precise)
FD_UNARY(log10, metal::precise)
FD_UNARY(log2, metal::precise)
FD_UNARY(sin, metal::precise)
FD_UNARY(sinh, metal::precise)
FD_UNARY(sqrt, metal::precise)
FD_UNARY(tan, metal::precise)
FD_UNARY(tanh, metal::precise)
FD_UNARY(ceil, metal)
FD_UNARY(fabs, metal)
FD_UNARY(floor, metal)
FD_UNARY(rint, metal)
FD_UNARY(trunc, metal)
FD_BINARY(atan2, metal::precise)
FD_BINARY(fmod, metal::precise)
FD_BINARY(pow, metal::precise)
FD_BINARY(copysign, metal)

FD_FUNCTION float fma(float x, float y, float z) { return metal::fma(x, y, z); }
FD_FUNCTION bool sign_bit(float x) { return fd_bits(x) >> 31; }

FD_FUNCTION float nextafter(float x, float y) {
    if (x != x || y != y) return x + y;
    if (x == y) return y;
    if (x == 0) return fd_float(uint32_t(sign_bit(y)) << 31 | 1u);
    return fd_float((x < y) == (x > 0) ? fd_bits(x) + 1 : fd_bits(x) - 1);
}

/* The quotient makes up for the rounding of 1 + x (Goldberg, 1991, theorem 4). */
FD_FUNCTION float log1p(float x) {
    float sum = 1 + x;
    return sum == 1 || x == INFINITY ? x : log(sum) * (x / (sum - 1));
}

FD_FUNCTION float expm1(float x) {
    if (!(fabs(x) < 0.5f)) return exp(x) - 1;
    float sum = 1;
    for (int i = 9; i > 1; i--) sum = metal::fma(sum, x * (1.0f / float(i)), 1.0f);
    return x * sum;
}

FD_FUNCTION float hypot(float x, float y) {
    x = fabs(x), y = fabs(y);
    if (x == INFINITY || y == INFINITY) return INFINITY;
    if (x == 0 || y == 0) return x + y;
    float large = x > y ? x : y, ratio = (x > y ? y : x) / large;
    return large * sqrt(metal::fma(ratio, ratio, 1.0f));
}

FD_FUNCTION float cbrt(float x) {
    if (x == 0 || !metal::isfinite(x)) return x;
    float root = pow(fabs(x), 1.0f / 3);
    return copysign(root + (fabs(x) / (root * root) - root) / 3, x);
}

FD_FUNCTION float erfc(float x) {
    float size = fabs(x) > 10.5f ? 10.5f : fabs(x), t = 2 / (2 + size), u = 2 * t - 1;
    /* exp(size^2) erfc(size) / t, fitted by least squares in relative error, which is at most 3e-8. */
    const float terms[] = {4.1087671e-05f,  -3.08815979e-05f, -0.000302970671f, 0.000424299709f,
                           0.00153396721f,  -0.00324104261f,  -0.0107533755f,   0.0182213206f,
                           0.139735922f,    0.343580335f,     0.510791361f};
    float sum = 0, square = size * size;
    for (int i = 0; i < 11; i++) sum = metal::fma(sum, u, terms[i]);
    float tail = t * sum * (1 - metal::fma(size, size, -square)) * exp(-square);
    return x < 0 ? 2 - tail : tail;
}

FD_FUNCTION float erf(float x) {
    if (!(fabs(x) < 1)) return copysign(1 - erfc(fabs(x)), x);
    /* Taylor's series. Each factor is the ratio of a term to the one before. */
    float sum = 1;
    for (int i = 11; i > 0; i--) sum = metal::fma(sum, x * x * (float(1 - 2 * i) / float(i * (2 * i + 1))), 1.0f);
    return 1.12837917f * x * sum;
}
