/* What kernels.c provides, once for each instruction set and element type. */
#pragma once
#include "exports.h"

typedef struct {
    int (*gemm)(const fd_gemm *problem);
    void (*map)(int function, const void *x, void *y, int64_t count);
} fd_kernels;

extern const fd_kernels fd_avx512_f32, fd_avx512_f64, fd_avx2_f32, fd_avx2_f64;
extern const fd_kernels fd_neon_f32, fd_neon_f64, fd_plain_f32, fd_plain_f64;

/* The kernels of the chosen variant for elements of 4 or 8 bytes. */
const fd_kernels *fd_kernels_for(int itemsize);
