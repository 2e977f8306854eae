/* What kernels.c provides, once for each instruction set and element type. */
#pragma once
#include "exports.h"

enum { MAX_RANK = 64 }; /* NumPy's limit */

/* An index for one axis of `size` elements, as a matrix with strides. */
typedef struct {
    const int64_t *data;
    int64_t row, col, size;
} fd_index;

/* x is [size of each index..., width] and part is [rows, cols, width]. */
typedef struct {
    int scatter, count;
    const fd_index *indices;
    int64_t rows, cols, width;
    void *x, *part;
} fd_indexing;

typedef struct {
    int (*fourier)(const fd_fourier *problem);
    int (*argsort)(const fd_argsort *problem); /* with the doubles alone, for every dtype */
    int (*gemm)(const fd_gemm *problem);
    void (*map)(int function, const void *x, void *y, int64_t count);
    int (*conv)(const fd_conv *problem);
    int (*max_pool)(const fd_max_pool *problem);
    int (*index)(const fd_indexing *problem);
    int (*attention)(const fd_attention *problem);
    int (*attention_gradient)(const fd_attention *problem);
    int (*rowwise)(const fd_rowwise *problem);
} fd_kernels;

extern const fd_kernels fd_avx512_f32, fd_avx512_f64, fd_avx2_f32, fd_avx2_f64;
extern const fd_kernels fd_neon_f32, fd_neon_f64, fd_plain_f32, fd_plain_f64;

/* What linalg.c provides and needs. */
typedef int fd_linalg_function(const fd_linalg *problem);
fd_linalg_function fd_avx512_real, fd_avx512_complex, fd_avx2_real, fd_avx2_complex;
fd_linalg_function fd_neon_real, fd_neon_complex, fd_plain_real, fd_plain_complex;
extern fd_lapack_loop fd_lapack_loops[FD_LOOPS][2];

/* From structured.c. */
int fd_structured_routine(const fd_structured *problem);

/* From special.c. */
int fd_special_function(const fd_special *problem);
int fd_partial_derivative(const fd_partial *problem);
int fd_ufunc_loop(const fd_ufunc *problem);

/* What native/python reaches the library through, so that it needs no linking. */
struct fd_library {
    void (*parallel)(fd_task run, void *context, int64_t count);
    /* The kernels of the chosen variant for elements of 4 or 8 bytes. */
    const fd_kernels *(*kernels_for)(int itemsize);
};
