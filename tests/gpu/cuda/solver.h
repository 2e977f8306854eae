/* The cuSOLVER part of driver.cpp, and cuBLAS's triangular solver, against our declarations, which a test checks
 * against NVIDIA's headers. SciPy's LAPACK does the arithmetic. */
extern "C" {
#include "../../../native/cuda/solver.h"
}

struct cusolverDnContext {
    CUstream stream;
};

namespace {
std::map<std::string, void *> lapack_routines;

/* Fortran takes everything by address. */
template <class T> T *by_address(T *&x) { return x; }
template <class T> T *by_address(T &x) { return &x; }
template <class... A> void lapack(const std::string &name, A... args) {
    ((void (*)(decltype(by_address(args))...))lapack_routines.at(name))(by_address(args)...);
}

template <class T> bool holds(const T *x, long long count) { return on_device((CUdeviceptr)x, count * sizeof(T)); }
int work_size(int m, int n) { return 64 * (m + n) + 4 * n * n + 64; }

cusolverStatus_t report_size(cusolverDnHandle_t handle, int m, int n, int *size) {
    if (!alive.count(handle)) return CUSOLVER_STATUS_NOT_INITIALIZED;
    return *size = work_size(m, n), CUSOLVER_STATUS_SUCCESS;
}

/* Some of the real routines wait for the GPU, so none may be captured. */
template <class T, class Run>
cusolverStatus_t solve(cusolverDnHandle_t handle, int m, int n, T *a, int lda, T *work, int size, int *info, bool valid, Run run) {
    if (stack.empty() || !alive.count(handle) || !handle->stream || handle->stream->context != stack.back())
        return CUSOLVER_STATUS_NOT_INITIALIZED;
    if (capturing) return CUSOLVER_STATUS_EXECUTION_FAILED;
    if (!valid || n < 1 || m < n || lda < m || size < work_size(m, n) || !holds(a, (long long)lda * n) ||
        !holds(work, size) || !holds(info, 1))
        return CUSOLVER_STATUS_INVALID_VALUE;
    enqueue(handle->stream, "factorisations", 1, [=] {
        NEED(holds(a, (long long)lda * n) && holds(work, size), ILLEGAL_ADDRESS);
        return run(), CUDA_SUCCESS;
    });
    return CUSOLVER_STATUS_SUCCESS;
}

char letter(cublasFillMode_t fill) { return fill == CUBLAS_FILL_MODE_UPPER ? 'U' : 'L'; }

template <class T>
cublasStatus_t substitute(const char *name, cublasHandle_t handle, cublasSideMode_t side, cublasFillMode_t fill,
                          cublasOperation_t turn, cublasDiagType_t diagonal, int m, int n, T alpha, const T *a, int lda, T *b, int ldb) {
    const int k = side == CUBLAS_SIDE_LEFT ? m : n;
    if (stack.empty() || !alive.count(handle) || !handle->stream) return CUBLAS_STATUS_NOT_INITIALIZED;
    if (m < 1 || n < 1 || lda < k || ldb < m || !holds(a, (long long)lda * k) || !holds(b, (long long)ldb * n))
        return CUBLAS_STATUS_INVALID_VALUE;
    enqueue(handle->stream, "substitutions", 1, [=] {
        return lapack(name, "LR"[side], letter(fill), "NTC"[turn], "NU"[diagonal], m, n, alpha, a, lda, b, ldb), CUDA_SUCCESS;
    });
    return CUBLAS_STATUS_SUCCESS;
}
}  // namespace

extern "C" void standin_lend(const char *name, void *routine) { lapack_routines[name] = routine; }

cusolverStatus_t cusolverDnCreate(cusolverDnHandle_t *handle) {
    if (stack.empty()) return CUSOLVER_STATUS_NOT_INITIALIZED;
    return make(handle, {}), CUSOLVER_STATUS_SUCCESS;
}
cusolverStatus_t cusolverDnSetStream(cusolverDnHandle_t handle, cudaStream_t stream) {
    return handle->stream = stream, CUSOLVER_STATUS_SUCCESS;
}

#define SIZE(name, rows, ...) \
    cusolverStatus_t cusolverDn##name##_bufferSize(cusolverDnHandle_t h, __VA_ARGS__, int *size) { return report_size(h, rows, n, size); }
#define RUN(name, ...) cusolverStatus_t cusolverDn##name(cusolverDnHandle_t h, __VA_ARGS__, int *info)
#define ROUTINES(X, x, T, orgqr, syevd) \
    SIZE(X##getrf, m, int m, int n, T *, int) \
    RUN(X##getrf, int m, int n, T *a, int lda, T *work, int *swaps) { \
        return solve(h, m, n, a, lda, work, work_size(m, n), info, holds(swaps, n), [=] { lapack(x "getrf", m, n, a, lda, swaps, info); }); \
    } \
    SIZE(X##potrf, n, cublasFillMode_t, int n, T *, int) \
    RUN(X##potrf, cublasFillMode_t fill, int n, T *a, int lda, T *work, int size) { \
        return solve(h, n, n, a, lda, work, size, info, true, [=] { lapack(x "potrf", letter(fill), n, a, lda, info); }); \
    } \
    SIZE(X##geqrf, m, int m, int n, T *, int) \
    RUN(X##geqrf, int m, int n, T *a, int lda, T *tau, T *work, int size) { \
        return solve(h, m, n, a, lda, work, size, info, holds(tau, n), [=] { lapack(x "geqrf", m, n, a, lda, tau, work, size, info); }); \
    } \
    SIZE(X##orgqr, m, int m, int n, int, const T *, int, const T *) \
    RUN(X##orgqr, int m, int n, int k, T *a, int lda, const T *tau, T *work, int size) { \
        return solve(h, m, n, a, lda, work, size, info, k <= n && holds(tau, k), \
                     [=] { lapack(x #orgqr, m, n, k, a, lda, tau, work, size, info); }); \
    } \
    SIZE(X##syevd, n, cusolverEigMode_t, cublasFillMode_t, int n, const T *, int, const double *) \
    RUN(X##syevd, cusolverEigMode_t job, cublasFillMode_t fill, int n, T *a, int lda, double *w, T *work, int size) { \
        return solve(h, n, n, a, lda, work, size, info, holds(w, n), [=] { \
            if (sizeof(T) == 8) lapack("dsyev", "NV"[job], letter(fill), n, a, lda, w, work, size, info); \
            else lapack("zheev", "NV"[job], letter(fill), n, a, lda, w, work, size, std::vector<double>(3 * n).data(), info); \
        }); \
    } \
    SIZE(X##gesvd, m, int m, int n) \
    RUN(X##gesvd, signed char job_u, signed char job_v, int m, int n, T *a, int lda, double *s, T *u, int ldu, T *vh, int ldvh, \
        T *work, int size, double *) { \
        const bool sides = job_u == 'N' || (job_u == 'S' && holds(u, (long long)ldu * n) && holds(vh, (long long)ldvh * n)); \
        return solve(h, m, n, a, lda, work, size, info, job_u == job_v && sides && ldu >= m && ldvh >= n && holds(s, n), [=] { \
            if (sizeof(T) == 8) lapack("dgesvd", job_u, job_v, m, n, a, lda, s, u, ldu, vh, ldvh, work, size, info); \
            else lapack("zgesvd", job_u, job_v, m, n, a, lda, s, u, ldu, vh, ldvh, work, size, std::vector<double>(5 * n).data(), info); \
        }); \
    } \
    cublasStatus_t cublas##X##trsm_v2(cublasHandle_t h, cublasSideMode_t side, cublasFillMode_t fill, cublasOperation_t turn, \
                                      cublasDiagType_t diagonal, int m, int n, const T *alpha, const T *a, int lda, T *b, int ldb) { \
        return substitute(x "trsm", h, side, fill, turn, diagonal, m, n, *alpha, a, lda, b, ldb); \
    }
ROUTINES(D, "d", double, orgqr, syevd)
ROUTINES(Z, "z", cuDoubleComplex, ungqr, heevd)
