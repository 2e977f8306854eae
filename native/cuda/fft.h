/* What fandhe uses of cufft.h, for cffi. It follows blas.h. */
typedef int cufftHandle;
typedef struct float2 cufftComplex;
typedef struct double2 cufftDoubleComplex;

typedef enum {
    CUFFT_SUCCESS = 0,
    CUFFT_INVALID_PLAN = 1,
    CUFFT_ALLOC_FAILED = 2,
    CUFFT_INVALID_VALUE = 4,
    CUFFT_INTERNAL_ERROR = 5,
    CUFFT_EXEC_FAILED = 6,
    CUFFT_SETUP_FAILED = 7,
    CUFFT_INVALID_SIZE = 8,
    CUFFT_NO_WORKSPACE = 13,
    CUFFT_NOT_SUPPORTED = 16
} cufftResult;
typedef enum { CUFFT_R2C = 42, CUFFT_C2R = 44, CUFFT_C2C = 41, CUFFT_D2Z = 106, CUFFT_Z2D = 108, CUFFT_Z2Z = 105 } cufftType;

cufftResult cufftCreate(cufftHandle *plan);
cufftResult cufftDestroy(cufftHandle plan);
cufftResult cufftSetAutoAllocation(cufftHandle plan, int allocates);
cufftResult cufftMakePlanMany64(cufftHandle plan, int rank, long long *sizes, long long *in_sizes, long long in_stride,
                                long long in_distance, long long *out_sizes, long long out_stride,
                                long long out_distance, cufftType type, long long batch, size_t *work_bytes);
cufftResult cufftSetStream(cufftHandle plan, cudaStream_t stream);
cufftResult cufftSetWorkArea(cufftHandle plan, void *work);
cufftResult cufftExecC2C(cufftHandle plan, cufftComplex *x, cufftComplex *out, int direction);
cufftResult cufftExecR2C(cufftHandle plan, float *x, cufftComplex *out);
cufftResult cufftExecC2R(cufftHandle plan, cufftComplex *x, float *out);
cufftResult cufftExecZ2Z(cufftHandle plan, cufftDoubleComplex *x, cufftDoubleComplex *out, int direction);
cufftResult cufftExecD2Z(cufftHandle plan, double *x, cufftDoubleComplex *out);
cufftResult cufftExecZ2D(cufftHandle plan, cufftDoubleComplex *x, double *out);
