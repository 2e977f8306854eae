/* What the native library offers to Python and to generated code.
 *
 * cffi parses this file and generated source embeds it, so it holds declarations only: no
 * preprocessor lines. The includer supplies int64_t.
 */

typedef void (*fd_task)(void *context, int64_t task);

/* Runs on the finished block [row_start, row_end) x [col_start, col_end) of matrix `batch` of C, on
 * the thread that computed it, while it is in cache. The blocks cover C exactly once, and the
 * product does not touch a block again, so the function may overwrite it. */
typedef void (*fd_epilogue)(void *context, int64_t batch, int64_t row_start, int64_t row_end,
                            int64_t col_start, int64_t col_end);

enum { FD_IDENTITY, FD_RELU };
enum { FD_AS_RESULT, FD_FLOAT16, FD_BFLOAT16 };

/* C = activation(A B + bias), for each matrix of a batch. Strides count elements, and may be zero or
 * negative. C is contiguous, [batch..., m, n], and overlaps no operand. */
typedef struct {
    int64_t m, n, k;
    const void *a;
    int64_t a_row, a_col;
    const void *b;
    int64_t b_row, b_col;
    void *c;
    int64_t batch_rank;
    const int64_t *batch_shape, *a_batch, *b_batch;
    const void *bias; /* n contiguous elements, or NULL */
    int activation;   /* FD_RELU keeps NaN */
    int zero_wins;    /* sums that come out NaN are taken again, with zero times anything as zero */
    fd_epilogue epilogue; /* after bias and activation, or NULL */
    void *context;
    int a_format, b_format; /* one may be half precision, if C is float32 and no size is zero */
} fd_gemm;

enum { FD_FFT, FD_IFFT, FD_RFFT, FD_IRFFT };

/* NumPy's transform of a signal of length n, along the middle axis of a contiguous [outer, length, inner].
 * The result is divided by n to the power `half_powers` / 2. */
typedef struct {
    int kind, half_powers;
    int64_t outer, n, inner;
    const void *x;
    void *result;
} fd_fourier;

/* The first `count` positions in the stable order of each line of a contiguous [outer, n, inner]. NaN is the
 * greatest. `kind` is NumPy's letter, and a float has 4 or 8 bytes. */
typedef struct {
    int kind, itemsize, descending;
    int64_t outer, n, inner, count;
    const void *x;
    void *result; /* int64 */
} fd_argsort;

enum {
    FD_GAMMA, FD_POLYGAMMA, FD_GAMMAINC, FD_GAMMAINCC, FD_BETAINC, FD_BETAINCC,
    FD_CPOW, FD_CASIN, FD_CACOS, FD_CATAN, FD_CASINH, FD_CACOSH, FD_CATANH /* these take complex numbers */
};

/* A function of up to three vectors, computed in double precision even if they are `single`. */
typedef struct {
    int function, single;
    int64_t count, a_step, b_step, c_step;
    const void *a, *b, *c;
    void *result;
} fd_special;

enum {
    FD_LOWER_GAMMA, FD_LOWER_BETA, FD_ZETA, FD_JV, FD_YV, FD_IV, FD_IVE, FD_KV, FD_KVE, FD_RD, FD_RJ,
    FD_HYP0F1, FD_HYP1F1, FD_HYP2F1, FD_JACOBI, FD_GEGENBAUER, FD_LAGUERRE
};

/* A partial derivative of a function of up to four vectors of doubles, whose steps are 0 or 1. There is an
 * order for each operand. The product of the orders, each plus 1, is from 2 to 64. */
typedef struct {
    int function, operands;
    int64_t count;
    const int64_t *orders, *steps;
    const void *a, *b, *c, *d;
    void *result;
} fd_partial;

/* The inner loop of a ufunc that `fd_set_ufunc_loop` has put under `key`. Steps count bytes. */
typedef struct {
    int key, operands, results;
    int64_t count;
    const int64_t *steps;
    const void *a, *b, *c, *d;
    void *w, *x, *y, *z;
} fd_ufunc;

/* One spatial axis. Tap k of output p reads input p*stride + k*dilation - padding, if there is one. */
typedef struct {
    int64_t input, kernel, output, stride, padding, dilation;
} fd_window;

enum { FD_GIVES_X, FD_GIVES_W, FD_GIVES_Y };

/* A convolution or one of its gradients: one of these contiguous arrays, from the other two in order.
 *   x [images, groups*inputs, input...]
 *   w [groups*outputs, inputs, kernel...]
 *   y [images, groups*outputs, output...] */
typedef struct {
    int gives, zero_wins;
    int64_t images, groups, inputs, outputs, rank;
    const fd_window *windows;
    const void *a, *b;
    void *result;
} fd_conv;

/* The first NaN or else the first maximum of each window of x [planes, input...], and its flat position
 * in the plane. Arrays are contiguous, a plane has under 2^31 elements, and no window misses it. */
typedef struct {
    int64_t planes, rank;
    const fd_window *windows;
    const void *x;
    void *values, *places; /* places are int64 */
} fd_max_pool;

enum { FD_LU, FD_SUBSTITUTE, FD_CHOLESKY, FD_COFACTORS, FD_EXPM, FD_EIGH, FD_SVD, FD_EIG, FD_QR };

/* A routine on each of `count` contiguous matrices of doubles, real or complex. None is empty. The size is
 * that of b if there is one, or else of a. A matrix that is not finite gives NaN.
 *   FD_LU          x = L and U, of the rows of a in the order y (int64); z = |pivots|; w = det / |det|, or 0
 *   FD_SUBSTITUTE  x solves a x = b, or the `adjoint` system. With an order c, a is from FD_LU; without, it
 *                  is a lower or `upper` triangle. With `zero_wins`, a column of zeros gives zeros.
 *   FD_CHOLESKY    x = the lower factor; y (bool) = whether a is finite but not positive definite
 *   FD_COFACTORS   x = b if that is finite, or else the cofactors of a. With `along`, their slope along b.
 *   FD_EXPM        x = exp(a)
 *   FD_EIGH        x = the values of a Hermitian a; y = the vectors, or NULL. Their signs are those that
 *                  LAPACK gets from the lower or `upper` triangle, unless `any_sign` will do.
 *   FD_SVD         the same, with U on top of V in y
 *   FD_EIG         x = the values; y = the vectors, or NULL. Both are complex.
 *   FD_QR          x = Q; y = R; z (bool) = which columns were reflected. a is not wide. */
typedef struct {
    int routine, is_complex, upper, adjoint, zero_wins, along, any_sign;
    int64_t count, rows, cols;
    const void *a, *b, *c;
    void *x, *y, *z, *w;
} fd_linalg;

enum {
    FD_BAND_LU, FD_BAND_SUBSTITUTE, FD_SPARSE_SUBSTITUTE, FD_LEVINSON, FD_SYLVESTER, FD_TRIANGULAR_ROOT,
    FD_ORDER_OF_SWAPS, FD_RECURRENCE,
    FD_SCHUR, FD_PACKED_LU, FD_QR_ORDER, FD_TRIDIAGONAL_EIGH /* these four call SciPy */
};

/* A routine on each of `count` contiguous problems in doubles, real or complex. None is empty. The matrix, or
 * the right-hand side if there is one, is [rows, cols]. A substitution gives zeros for a column of zeros.
 *   FD_BAND_LU            a is [lower + upper + 1, rows], with element (i, j) at [upper + i - j, j]. x = the
 *                         factors; y (int64) = the swaps; z (bool) = whether a is singular, or not `definite`
 *   FD_BAND_SUBSTITUTE    x solves a x = b, or the `adjoint` system, from the factors a and the swaps c
 *   FD_SPARSE_SUBSTITUTE  the same for a lower or `upper` triangle with `entries` a at the rows c and the
 *                         columns d (int64). They are sorted, in range, and include the whole diagonal.
 *   FD_LEVINSON           x solves the Toeplitz system whose element (i, j) is a[rows - 1 + i - j], for b.
 *                         y (bool) = whether a leading block is singular
 *   FD_SYLVESTER          x solves a x + x b = c, from the upper triangles of a and b
 *   FD_TRIANGULAR_ROOT    x = the principal square root of the upper triangle of a, which is complex
 *   FD_ORDER_OF_SWAPS     x (int64) = the order of the rows after the `cols` swaps a (int64)
 *   FD_RECURRENCE         x[i] = b[i] - the sum of a[j] x[i - 1 - j] over the `entries` of a. The `adjoint`
 *                         runs from the last row, with a conjugated
 *   FD_SCHUR              x = a triangle and y = a unitary matrix, both complex, with a = y x y'
 *   FD_PACKED_LU          x = L and U; y (int64) = LAPACK's swaps, counted from 0
 *   FD_QR_ORDER           x (int64) = the order in which pivoted QR takes the columns
 *   FD_TRIDIAGONAL_EIGH   a is [2, rows]: the diagonal and the next. x = `cols` eigenvalues, from the one
 *                         numbered `lower`; y = their vectors as rows, or NULL */
typedef struct {
    int routine, is_complex, adjoint, definite;
    int64_t count, rows, cols, lower, upper, entries;
    const void *a, *b, *c, *d;
    void *x, *y, *z;
} fd_structured;

/* An array with a stride for each axis. Strides count elements, and may be zero or negative. */
typedef struct {
    const void *data;
    const int64_t *strides;
} fd_strided;

enum { FD_FEW_QUERIES = 3 }; /* up to this many are taken one at a time, with other rounding */

/* softmax(q k' * scale + mask) v, for each problem of a batch of `shape`, or its gradient. No size is zero.
 * Results are contiguous, and have every axis of the batch. fandhe/primitives/attention.py says more. */
typedef struct {
    int64_t rank, queries, keys, depth, width;
    const int64_t *shape;
    double scale;
    int causal;
    int kv_format; /* of k and v. Half precision needs float32, at most FD_FEW_QUERIES, and no dropout */
    fd_strided q, k, v;                /* [..., queries, depth], [..., keys, depth], [..., keys, width] */
    fd_strided allowed, bias;          /* [..., queries, keys]: bytes, or reals, or neither */
    fd_strided seed, first_draw, threshold; /* [..., 1, 1] of uint64, if there is dropout */
    void *out, *softmax;               /* `softmax` is [..., queries, 2]: the shift and the divisor */
    fd_strided cotangent, saved_out, saved_softmax;
    void *dq, *dk, *dv;
} fd_attention;

enum { FD_GELU, FD_STANDARDIZE };

/* A function of each row of x, or if there is a cotangent, its pullback. Arrays are contiguous. */
typedef struct {
    int function;
    int64_t rows, length;
    double eps;
    const void *x, *cotangent;
    void *out;
} fd_rowwise;

/* What a loop saves for its reverse. It starts with no memory, and grows to `limit` bytes at most. */
typedef struct {
    char *bytes;
    int64_t capacity, limit;
} fd_stack;

enum {
    FD_SETS_UNITE, FD_SETS_REDUCE, FD_SETS_ACCUMULATE, FD_SETS_SCATTER, FD_SETS_INTERACT, FD_SETS_OPEN,
    FD_SETS_CLOSE
};

/* `count` results, in the thread's current sets. sparse_derivatives/index_sets.py describes the kinds. */
typedef struct {
    int kind;
    int64_t count, width;
    const void *a, *b;
    void *result;
} fd_set_operation;

enum { FD_TILE_BYTES = 524288 };

/* Generated code reaches the library through this table, so it needs no linking. */
typedef struct {
    /* Runs tasks 0 to count - 1 on the pool and waits. A call from inside a task runs serially. */
    void (*parallel)(fd_task run, void *context, int64_t count);
    /* Nonzero means that memory ran out. */
    int (*fourier_f32)(const fd_fourier *problem);
    int (*fourier_f64)(const fd_fourier *problem);
    int (*argsort)(const fd_argsort *problem);
    int (*special)(const fd_special *problem);
    int (*partial)(const fd_partial *problem);
    int (*ufunc)(const fd_ufunc *problem);
    int (*gemm_f32)(const fd_gemm *problem);
    int (*gemm_f64)(const fd_gemm *problem);
    int (*conv_f32)(const fd_conv *problem);
    int (*conv_f64)(const fd_conv *problem);
    int (*max_pool_f32)(const fd_max_pool *problem);
    int (*max_pool_f64)(const fd_max_pool *problem);
    int (*attention_f32)(const fd_attention *problem);
    int (*attention_f64)(const fd_attention *problem);
    int (*attention_gradient_f32)(const fd_attention *problem);
    int (*attention_gradient_f64)(const fd_attention *problem);
    int (*rowwise_f32)(const fd_rowwise *problem);
    int (*rowwise_f64)(const fd_rowwise *problem);
    /* FD_TILE_BYTES that belong to the calling thread, for tiles that a small stack has no room for. */
    char *(*tile_memory)(void);
    int (*linalg)(const fd_linalg *problem);
    int (*structured)(const fd_structured *problem);
    /* Makes room for `size` bytes, or with 0 frees the stack. Nonzero: past its limit, or out of memory. */
    int (*resize_stack)(fd_stack *stack, int64_t size);
    int (*index_sets)(const fd_set_operation *problem);
} fd_runtime;

const fd_runtime *fd_get_runtime(void);

/* The entry point of a generated library. source.py says what it takes. */
int fd_run(void *const *arrays, char *arena, const fd_runtime *runtime, int64_t *report,
           int (*host)(void *, int64_t, void *const *), void *caller);

/* The rest serves Python alone. */

/* The number of threads that share a job, the caller included. It starts as the number of CPUs that
 * the process may run on. Setting it waits for a running job, so a task must not. */
int fd_get_threads(void);
void fd_set_threads(int count);

/* The instruction sets that this machine can run, best first; NULL past the last. */
const char *fd_variant_name(int index);
int fd_get_variant(void);
void fd_set_variant(int index);

enum { FD_EXP, FD_LOG, FD_TANH, FD_SIN, FD_COS, FD_LOG1P, FD_EXPM1, FD_ERF };

/* y = function(x) on `count` contiguous elements, for any argument. x and y do not overlap. */
void fd_map_f32(int function, const float *x, float *y, int64_t count);
void fd_map_f64(int function, const double *x, double *y, int64_t count);

enum {
    FD_LOOP_EIGH_LOWER, FD_LOOP_EIGH_UPPER, FD_LOOP_EIGVALSH_LOWER, FD_LOOP_EIGVALSH_UPPER, FD_LOOP_EIG,
    FD_LOOP_EIGVALS, FD_LOOP_SVD, FD_LOOP_SVDVALS, FD_LOOP_QR_RAW, FD_LOOP_QR_REDUCED, FD_LOOP_SLOGDET, FD_LOOPS
};

/* An inner loop of a gufunc of numpy.linalg. All must be set before the first call of `linalg`. */
typedef void (*fd_lapack_loop)(char **arrays, const long *sizes, const long *steps, void *data);
void fd_set_lapack_loop(int number, int is_complex, fd_lapack_loop loop);

/* Keeps the inner loop of any ufunc, and its data, under a positive key. One thread at a time may call it. */
void fd_set_ufunc_loop(int key, fd_lapack_loop loop, void *data);

enum { FD_DGEES, FD_ZGEES, FD_DGETRF, FD_ZGETRF, FD_DGEQP3, FD_ZGEQP3, FD_DSTEVD, FD_DSTEVX, FD_SCIPY_ROUTINES };

/* A function of scipy.linalg.cython_lapack. All must be set before a routine of `structured` calls SciPy. */
void fd_set_scipy_lapack(int number, void *function);

/* Sets of input positions. Set k holds position k - 1 alone, for k up to `inputs`. NULL: out of memory. */
typedef struct fd_sets fd_sets;
fd_sets *fd_new_sets(int32_t inputs);
void fd_free_sets(fd_sets *sets);
/* Makes them the thread's current sets, and returns the ones that were. */
fd_sets *fd_use_sets(fd_sets *sets);
int fd_operate_on_sets(const fd_set_operation *problem);
/* The pairs of sets that have interacted, each in the two halves of a number. */
const int64_t *fd_interactions(const fd_sets *sets, int64_t *count);
/* Lists sets as compressed rows. Without `positions` it only counts. Nonzero: past the limit, or no memory. */
int fd_expand_sets(const fd_sets *sets, const int32_t *ids, int64_t count, int64_t limit, int64_t *starts,
                   int32_t *positions);

/* Compressed rows. */
typedef struct {
    const int32_t *starts, *targets;
} fd_graph;

/* These colour the vertices in `order`. The other arrays start at -1, and `shared` at 0. */
void fd_colour_columns(fd_graph columns, fd_graph rows, const int32_t *order, int64_t count, int32_t *colours,
                       int32_t *taken);
void fd_colour_stars(fd_graph graph, const int32_t *mirrors, const int32_t *order, int64_t count,
                     int32_t *colours, int32_t *taken, int32_t *twice, int32_t *shared);

/* For the extension module. kernels.h has its fields. */
typedef struct fd_library fd_library;
const fd_library *fd_get_library(void);
