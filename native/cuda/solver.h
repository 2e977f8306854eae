/* What fandhe uses of cusolverDn.h, for cffi. It follows blas.h. */
typedef struct cusolverDnContext *cusolverDnHandle_t;

typedef enum {
    CUSOLVER_STATUS_SUCCESS = 0,
    CUSOLVER_STATUS_NOT_INITIALIZED = 1,
    CUSOLVER_STATUS_ALLOC_FAILED = 2,
    CUSOLVER_STATUS_INVALID_VALUE = 3,
    CUSOLVER_STATUS_ARCH_MISMATCH = 4,
    CUSOLVER_STATUS_EXECUTION_FAILED = 6,
    CUSOLVER_STATUS_INTERNAL_ERROR = 7,
    CUSOLVER_STATUS_NOT_SUPPORTED = 9
} cusolverStatus_t;
typedef enum { CUSOLVER_EIG_MODE_NOVECTOR = 0, CUSOLVER_EIG_MODE_VECTOR = 1 } cusolverEigMode_t;

cusolverStatus_t cusolverDnCreate(cusolverDnHandle_t *handle);
cusolverStatus_t cusolverDnSetStream(cusolverDnHandle_t handle, cudaStream_t stream);

cusolverStatus_t cusolverDnDgetrf_bufferSize(cusolverDnHandle_t handle, int m, int n, double *a, int lda,
    int *size);
cusolverStatus_t cusolverDnDgetrf(cusolverDnHandle_t handle, int m, int n, double *a, int lda, double *work,
    int *swaps, int *info);
cusolverStatus_t cusolverDnZgetrf_bufferSize(cusolverDnHandle_t handle, int m, int n, cuDoubleComplex *a,
    int lda, int *size);
cusolverStatus_t cusolverDnZgetrf(cusolverDnHandle_t handle, int m, int n, cuDoubleComplex *a, int lda,
    cuDoubleComplex *work, int *swaps, int *info);

cusolverStatus_t cusolverDnDpotrf_bufferSize(cusolverDnHandle_t handle, cublasFillMode_t fill, int n, double *a,
    int lda, int *size);
cusolverStatus_t cusolverDnDpotrf(cusolverDnHandle_t handle, cublasFillMode_t fill, int n, double *a, int lda,
    double *work, int size, int *info);
cusolverStatus_t cusolverDnZpotrf_bufferSize(cusolverDnHandle_t handle, cublasFillMode_t fill, int n,
    cuDoubleComplex *a, int lda, int *size);
cusolverStatus_t cusolverDnZpotrf(cusolverDnHandle_t handle, cublasFillMode_t fill, int n, cuDoubleComplex *a,
    int lda, cuDoubleComplex *work, int size, int *info);

cusolverStatus_t cusolverDnDgeqrf_bufferSize(cusolverDnHandle_t handle, int m, int n, double *a, int lda,
    int *size);
cusolverStatus_t cusolverDnDgeqrf(cusolverDnHandle_t handle, int m, int n, double *a, int lda, double *tau,
    double *work, int size, int *info);
cusolverStatus_t cusolverDnZgeqrf_bufferSize(cusolverDnHandle_t handle, int m, int n, cuDoubleComplex *a,
    int lda, int *size);
cusolverStatus_t cusolverDnZgeqrf(cusolverDnHandle_t handle, int m, int n, cuDoubleComplex *a, int lda,
    cuDoubleComplex *tau, cuDoubleComplex *work, int size, int *info);

cusolverStatus_t cusolverDnDorgqr_bufferSize(cusolverDnHandle_t handle, int m, int n, int k, const double *a,
    int lda, const double *tau, int *size);
cusolverStatus_t cusolverDnDorgqr(cusolverDnHandle_t handle, int m, int n, int k, double *a, int lda,
    const double *tau, double *work, int size, int *info);
cusolverStatus_t cusolverDnZungqr_bufferSize(cusolverDnHandle_t handle, int m, int n, int k,
    const cuDoubleComplex *a, int lda, const cuDoubleComplex *tau, int *size);
cusolverStatus_t cusolverDnZungqr(cusolverDnHandle_t handle, int m, int n, int k, cuDoubleComplex *a, int lda,
    const cuDoubleComplex *tau, cuDoubleComplex *work, int size, int *info);

cusolverStatus_t cusolverDnDsyevd_bufferSize(cusolverDnHandle_t handle, cusolverEigMode_t job,
    cublasFillMode_t fill, int n, const double *a, int lda, const double *w, int *size);
cusolverStatus_t cusolverDnDsyevd(cusolverDnHandle_t handle, cusolverEigMode_t job, cublasFillMode_t fill,
    int n, double *a, int lda, double *w, double *work, int size, int *info);
cusolverStatus_t cusolverDnZheevd_bufferSize(cusolverDnHandle_t handle, cusolverEigMode_t job,
    cublasFillMode_t fill, int n, const cuDoubleComplex *a, int lda, const double *w, int *size);
cusolverStatus_t cusolverDnZheevd(cusolverDnHandle_t handle, cusolverEigMode_t job, cublasFillMode_t fill,
    int n, cuDoubleComplex *a, int lda, double *w, cuDoubleComplex *work, int size, int *info);

cusolverStatus_t cusolverDnDgesvd_bufferSize(cusolverDnHandle_t handle, int m, int n, int *size);
cusolverStatus_t cusolverDnDgesvd(cusolverDnHandle_t handle, signed char job_u, signed char job_v, int m, int n,
    double *a, int lda, double *s, double *u, int ldu, double *vh, int ldvh, double *work, int size,
    double *unconverged, int *info);
cusolverStatus_t cusolverDnZgesvd_bufferSize(cusolverDnHandle_t handle, int m, int n, int *size);
cusolverStatus_t cusolverDnZgesvd(cusolverDnHandle_t handle, signed char job_u, signed char job_v, int m, int n,
    cuDoubleComplex *a, int lda, double *s, cuDoubleComplex *u, int ldu, cuDoubleComplex *vh, int ldvh,
    cuDoubleComplex *work, int size, double *unconverged, int *info);
