/* Compensated arithmetic, in which the sums, norms and optimisers of float32 data do their float64 work.
 *
 * In memory a number is IEEE's 64 bits. In a variable it is (high + low) 2^power, where `low` is what
 * rounding took from `high` (Dekker, 1971). That keeps 48 of the 53 bits, and `power` keeps the range,
 * which the square of a float32 needs. It relies on fast-math and contraction being off.
 */
struct fd_wide {
    float high, low;
    int power;

    fd_wide() = default;
    fd_wide(float x) { set(x, 0, 0); }
    fd_wide(int32_t x) { set_whole(x < 0, x < 0 ? -uint64_t(x) : uint64_t(x)); }
    fd_wide(int64_t x) { set_whole(x < 0, x < 0 ? -uint64_t(x) : uint64_t(x)); }
    fd_wide(uint32_t x) { set_whole(false, x); }
    fd_wide(uint64_t x) { set_whole(false, x); }
    fd_wide(float large, float small, int exponent) { set(large, small, exponent); }

    void set(float large, float small, int exponent) {
        high = small == 0 || !metal::isfinite(large) ? large : large + small;
        low = small - (high - large), power = exponent;
        /* Between these sizes, no part of a product or a quotient leaves float32's normal range. */
        float size = metal::fabs(high);
        if (size > 2.0e-10f && size < 4.0e9f && power > -990 && power < 990) return;
        if (size > 0 && size < INFINITY) {
            int shift;
            high = metal::frexp(high, shift), low = metal::ldexp(low, -shift), power += shift;
            if (power <= 1024 && power >= -1073) return;
            high *= power > 0 ? INFINITY : 0.0f;
        }
        low = 0, power = 0;
    }

    void set_whole(bool negative, uint64_t size) {
        float top = float(size >> 40 << 40), middle = float(size >> 16 << 40 >> 24), sum = top + middle;
        float rest = (middle - (sum - top)) + float(size & 0xFFFF);
        set(negative ? -sum : sum, negative ? -rest : rest, 0);
    }
};

/* x 2^n, for any n. */
FD_FUNCTION float fd_scale(float x, int n) { return metal::ldexp(x, n < -250 ? -250 : n > 250 ? 250 : n); }
FD_FUNCTION float fd_narrow(fd_wide x) { return fd_scale(x.high, x.power); }

FD_FUNCTION fd_wide fd_unpack(uint64_t bits) {
    int field = int(bits >> 52 & 0x7FF), power = (field ? field : 1) - 1075;
    uint64_t fraction = bits << 12 >> 12;
    float sign = bits >> 63 ? -1.0f : 1.0f;
    if (field == 0x7FF) return fd_wide(fraction ? NAN : sign * INFINITY);
    fd_wide whole = fd_wide(fraction | uint64_t(field != 0) << 52);
    power += whole.power;
    /* Numbers of everyday size all get the power 0, and so add without being aligned. */
    int folded = power > -30 && power < 30 ? power : 0;
    return fd_wide(sign * fd_scale(whole.high, folded), sign * fd_scale(whole.low, folded), power - folded);
}

FD_FUNCTION uint64_t fd_pack(fd_wide x) {
    const uint64_t sign = uint64_t(sign_bit(x.high)) << 63, infinity = uint64_t(0x7FF) << 52;
    if (x.high == 0) return sign;
    if (!metal::isfinite(x.high)) return sign | infinity | uint64_t(x.high != x.high) << 51;
    int shift;
    float top = metal::frexp(metal::fabs(x.high), shift), rest = sign ? -x.low : x.low;
    /* One bit to spare, since a negative rest takes a power of two down to the next exponent. */
    int64_t digits = int64_t(fd_scale(top, 54)) + int64_t(metal::rint(fd_scale(rest, 54 - shift)));
    int field = shift + x.power + 1021;
    if (digits >> 53) digits = (digits + 1) >> 1, field++;
    if (field < 1) return sign | (field < -60 ? 0 : uint64_t(digits) >> (1 - field));
    return sign | (field >= 0x7FF ? infinity : (uint64_t(field - 1) << 52) + uint64_t(digits));
}

/* A part of a complex number. Those of a complex128 are held as the bits of float64. */
FD_FUNCTION float fd_part(float x) { return x; }
FD_FUNCTION fd_wide fd_part(uint64_t bits) { return fd_unpack(bits); }

/* What a kernel indexes in place of a pointer to float64, in device or in threadgroup memory. */
template <class Pointer> struct fd_wide_array {
    Pointer bits;

    fd_wide_array operator[](int64_t i) const { return fd_wide_array{bits + i}; }
    operator fd_wide() const { return fd_unpack(*bits); }
    void operator=(fd_wide x) const { *bits = fd_pack(x); }
};

template <class Pointer> FD_FUNCTION fd_wide_array<Pointer> fd_wides(Pointer bits) {
    return fd_wide_array<Pointer>{bits};
}

FD_FUNCTION fd_wide fd_shuffle_xor(fd_wide x, uint32_t mask) {
    x.high = fd_shuffle_xor(x.high, mask), x.low = fd_shuffle_xor(x.low, mask);
    x.power = fd_shuffle_xor(x.power, mask);
    return x;
}

FD_FUNCTION fd_wide operator-(fd_wide x) {
    x.high = -x.high, x.low = -x.low;
    return x;
}

FD_FUNCTION fd_wide fd_aligned(fd_wide x, int power) {
    x.high = fd_scale(x.high, x.power - power), x.low = fd_scale(x.low, x.power - power), x.power = power;
    return x;
}

FD_FUNCTION fd_wide operator+(fd_wide x, fd_wide y) {
    if (x.power != y.power) {
        if (x.high == 0 || y.high == 0) return x.high == 0 ? y : x;
        int power = x.power > y.power ? x.power : y.power;
        x = fd_aligned(x, power), y = fd_aligned(y, power);
    }
    float sum = x.high + y.high, part = sum - x.high;
    return fd_wide(sum, ((x.high - (sum - part)) + (y.high - part)) + (x.low + y.low), x.power);
}

FD_FUNCTION fd_wide operator-(fd_wide x, fd_wide y) { return x + -y; }

FD_FUNCTION fd_wide operator*(fd_wide x, fd_wide y) {
    float product = x.high * y.high, lost = metal::fma(x.high, y.high, -product);
    return fd_wide(product, lost + (x.high * y.low + x.low * y.high), x.power + y.power);
}

FD_FUNCTION fd_wide operator/(fd_wide x, fd_wide y) {
    float first = x.high / y.high, rest = metal::fma(-first, y.high, x.high) + (x.low - first * y.low);
    return fd_wide(first, first == 0 ? 0.0f : rest / y.high, x.power - y.power);
}

/* A float that compares with 0 as x does with y. */
FD_FUNCTION float fd_order(fd_wide x, fd_wide y) {
    return metal::isfinite(x.high) || x.high != y.high ? (x - y).high : 0.0f;
}
FD_FUNCTION bool operator==(fd_wide x, fd_wide y) { return fd_order(x, y) == 0; }
FD_FUNCTION bool operator!=(fd_wide x, fd_wide y) { return fd_order(x, y) != 0; }
FD_FUNCTION bool operator<(fd_wide x, fd_wide y) { return fd_order(x, y) < 0; }
FD_FUNCTION bool operator<=(fd_wide x, fd_wide y) { return fd_order(x, y) <= 0; }
FD_FUNCTION bool operator>(fd_wide x, fd_wide y) { return fd_order(x, y) > 0; }
FD_FUNCTION bool operator>=(fd_wide x, fd_wide y) { return fd_order(x, y) >= 0; }

FD_FUNCTION bool sign_bit(fd_wide x) { return sign_bit(x.high); }
FD_FUNCTION fd_wide fabs(fd_wide x) { return sign_bit(x) ? -x : x; }
FD_FUNCTION fd_wide copysign(fd_wide x, fd_wide y) { return sign_bit(x) != sign_bit(y) ? -x : x; }

FD_FUNCTION fd_wide floor(fd_wide x) {
    float high = fd_narrow(x), whole = metal::floor(high);
    if (x.high == 0 || !metal::isfinite(high)) return x;
    if (high == 0) return fd_wide(x.high < 0 ? -1.0f : 0.0f);
    return fd_wide(whole, whole == high ? metal::floor(fd_scale(x.low, x.power)) : 0.0f, 0);
}
FD_FUNCTION fd_wide ceil(fd_wide x) { return -floor(-x); }
FD_FUNCTION fd_wide trunc(fd_wide x) { return copysign(floor(fabs(x)), x); }

FD_FUNCTION bool fd_is_odd(fd_wide whole) { return floor(whole * 0.5f) * 2.0f != whole; }

FD_FUNCTION fd_wide rint(fd_wide x) {
    fd_wide below = floor(x), rest = x - below;
    return copysign(rest > 0.5f || (rest == 0.5f && fd_is_odd(below)) ? below + 1.0f : below, x);
}

/* Towards zero, modulo 2^64. */
FD_FUNCTION uint64_t fd_whole(fd_wide x) {
    fd_wide size = floor(fabs(x));
    uint64_t whole = 2 * uint64_t(0.5f * fd_narrow(size)) + uint64_t(int64_t(fd_scale(size.low, size.power)));
    whole += metal::floor(0.5f * fd_narrow(size)) != 0.5f * fd_narrow(size);
    return sign_bit(x) ? -whole : whole;
}

FD_FUNCTION fd_wide sqrt(fd_wide x) {
    x = fd_aligned(x, x.power & ~1);
    float root = sqrt(x.high), rest = metal::fma(-root, root, x.high) + x.low;
    return fd_wide(root, root == 0 ? 0.0f : rest / (2 * root), x.power / 2);
}

/* Learning-rate schedules and Adam's corrections need these, for a few numbers a step. So they are plain
 * series. The error of `exp`, `sin` and `cos` grows with the operand, as its own rounding would make it. */
#define FD_LN2 fd_unpack(0x3FE62E42FEFA39EFul)
#define FD_HALF_PI fd_unpack(0x3FF921FB54442D18ul)

FD_FUNCTION fd_wide exp(fd_wide x) {
    float near = fd_narrow(x), n = metal::rint(near * 1.442695f);
    if (!(metal::fabs(near) < 800)) return fd_wide(exp(near));
    fd_wide rest = x - FD_LN2 * n, sum = 1.0f;
    for (int i = 12; i > 0; i--) sum = sum * rest / float(i) + 1.0f;
    return fd_wide(sum.high, sum.low, sum.power + int(n));
}

FD_FUNCTION fd_wide log(fd_wide x) {
    if (!(x.high > 0 && x.high < INFINITY)) return fd_wide(log(x.high));
    int shift = int(metal::rint(log2(x.high)));
    fd_wide near = fd_wide(fd_scale(x.high, -shift), fd_scale(x.low, -shift), 0);
    fd_wide ratio = (near - 1.0f) / (near + 1.0f), sum = 0.0f;
    for (int i = 19; i > 0; i -= 2) sum = sum * ratio * ratio + fd_wide(2.0f) / float(i);
    return sum * ratio + FD_LN2 * float(shift + x.power);
}

FD_FUNCTION fd_wide log2(fd_wide x) { return log(x) / FD_LN2; }
FD_FUNCTION fd_wide log10(fd_wide x) { return log(x) / log(fd_wide(10.0f)); }

/* Near 0, both correct for the rounding of the number near 1 that they go through. */
FD_FUNCTION fd_wide log1p(fd_wide x) {
    fd_wide sum = x + 1.0f;
    return sum == 1.0f ? x : fabs(x) < 1.0f ? log(sum) * (x / (sum - 1.0f)) : log(sum);
}

FD_FUNCTION fd_wide expm1(fd_wide x) {
    fd_wide grown = exp(x);
    return grown == 1.0f ? x : fabs(x) < 1.0f ? (grown - 1.0f) * (x / log(grown)) : grown - 1.0f;
}

FD_FUNCTION fd_wide pow(fd_wide x, fd_wide y) {
    bool fractional = floor(y) != y;
    if (y.high == 0 || x == 1.0f) return fd_wide(1.0f);
    if (x.high < 0 && x.high > -INFINITY && fractional) return fd_wide(NAN);
    fd_wide size = x == -1.0f ? fd_wide(1.0f) : exp(y * log(fabs(x)));
    return sign_bit(x) && !fractional && fd_is_odd(y) ? -size : size;
}

/* sin(x + quarters pi/2). Past 2^40 too few digits of the angle are left, and it gives NaN. */
FD_FUNCTION fd_wide fd_sine(fd_wide x, int quarters) {
    if (!(fabs(x) < 1.1e12f)) return fd_wide(NAN);
    fd_wide turns = rint(x / FD_HALF_PI), rest = x.high == 0 ? x : x - turns * FD_HALF_PI, sum = 1.0f;
    quarters += int(fd_whole(turns) & 3);
    for (int i = 15 + (quarters & 1); i > 1; i -= 2) sum = 1.0f - sum * rest * rest / float(i * (i - 1));
    if (!(quarters & 1)) sum = sum * rest;
    return quarters & 2 ? -sum : sum;
}
FD_FUNCTION fd_wide sin(fd_wide x) { return fd_sine(x, 0); }
FD_FUNCTION fd_wide cos(fd_wide x) { return fd_sine(x, 1); }

/* For the tails of truncated_normal. Near 0 it is 1 less the series for erf, and further out Laplace's
 * continued fraction (Abramowitz and Stegun, 7.1.6 and 7.1.14). */
FD_FUNCTION fd_wide erfc(fd_wide x) {
    fd_wide size = fabs(x) > 30.0f ? fd_wide(30.0f) : fabs(x), square = size * size, sum = 1.0f;
    fd_wide bell = exp(-square) / sqrt(FD_HALF_PI * 2.0f);
    if (size < 1.5f) {
        for (int i = 30; i > 0; i--) sum = sum * square / (float(i) + 0.5f) + 1.0f;
        return 1.0f - 2.0f * x * bell * sum;
    }
    for (int i = 80; i > 0; i--) sum = size + 0.5f * float(i) / sum;
    return sign_bit(x) ? 2.0f - bell / sum : bell / sum;
}
