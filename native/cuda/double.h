/* The double-precision counterparts of what native/gpu/scalar.h has for floats. It follows that file. */
struct fd_complex128 {
    double real, imag;
};

FD_FUNCTION uint64_t fd_bits(double x) { return __double_as_longlong(x); }

FD_REAL_DIVISION(double)

/* Rounding to an odd float on the way keeps the two roundings from adding up (Boldo and Melquiond, 2008). */
FD_FUNCTION uint16_t to_float16(double x) {
    const float near = (float)x;
    if (near == x || x != x) return to_float16(near);
    return to_float16(fd_float((fd_bits(near) - (fabs(near) > fabs(x))) | 1));
}
