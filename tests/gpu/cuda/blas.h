/* The cuBLAS part of driver.cpp. */
#include <cublas_v2.h>

#include <cmath>

struct cublasContext {
    CUstream stream;
    bool has_workspace;
};

namespace {
size_t width(cudaDataType type) { return type == CUDA_R_64F ? 8 : type == CUDA_R_32F ? 4 : 2; }

double element(const void *array, cudaDataType type, long long i) {
    if (width(type) > 2) return type == CUDA_R_64F ? ((double *)array)[i] : ((float *)array)[i];
    if (type == CUDA_R_16F) return (float)((const __half *)array)[i];
    return (float)((const __nv_bfloat16 *)array)[i];
}

/* A batch of matrices, each stored by columns. */
struct Operand {
    const void *start;
    cudaDataType type;
    bool turned;
    long long rows, columns, leading, stride;

    long long at(long long batch, long long i, long long j) const {
        return batch * stride + (turned ? j + i * leading : i + j * leading);
    }
    bool fits(int batches) const {
        const size_t bytes = (at(batches - 1, rows - 1, columns - 1) + 1) * width(type);
        return leading >= (turned ? columns : rows) && stride >= 0 && on_device((CUdeviceptr)start, bytes);
    }
};
}  // namespace

const char *cublasGetStatusString(cublasStatus_t) { return "refused by the stand-in"; }

cublasStatus_t cublasCreate(cublasHandle_t *handle) {
    if (stack.empty()) return CUBLAS_STATUS_NOT_INITIALIZED;
    return make(handle, {}), CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
    return *handle = {stream, false}, CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void *workspace, size_t bytes) {
    if ((CUdeviceptr)workspace % 256 || !on_device((CUdeviceptr)workspace, bytes)) return CUBLAS_STATUS_INVALID_VALUE;
    return handle->has_workspace = true, CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t turn_a, cublasOperation_t turn_b,
                                          int m, int n, int k, const void *alpha, const void *A, cudaDataType type_a,
                                          int lda, long long stride_a, const void *B, cudaDataType type_b, int ldb,
                                          long long stride_b, const void *beta, void *C, cudaDataType type_c, int ldc,
                                          long long stride_c, int batches, cublasComputeType_t compute,
                                          cublasGemmAlgo_t) {
    if (stack.empty() || !alive.count(handle) || !handle->stream || handle->stream->context != stack.back())
        return CUBLAS_STATUS_NOT_INITIALIZED;
    const bool wide = type_a == CUDA_R_64F, tf32 = compute == CUBLAS_COMPUTE_32F_FAST_TF32 && type_a == CUDA_R_32F;
    if (type_a != type_b || type_c != (wide ? CUDA_R_64F : CUDA_R_32F) || !handle->has_workspace ||
        (compute != (wide ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F) && !tf32))
        return CUBLAS_STATUS_NOT_SUPPORTED;
    if (type_a == CUDA_R_16BF && capability() < 80) return CUBLAS_STATUS_ARCH_MISMATCH;
    const Operand a{A, type_a, turn_a == CUBLAS_OP_T, m, k, lda, stride_a};
    const Operand b{B, type_b, turn_b == CUBLAS_OP_T, k, n, ldb, stride_b}, c{C, type_c, false, m, n, ldc, stride_c};
    if (m < 1 || n < 1 || k < 1 || batches < 1 || !a.fits(batches) || !b.fits(batches) || !c.fits(batches) ||
        element(alpha, type_c, 0) != 1 || element(beta, type_c, 0) != 0)
        return CUBLAS_STATUS_INVALID_VALUE;
    enqueue(handle->stream, tf32 ? "tf32 products" : width(type_a) == 2 ? "half products" : "products", 1, [=] {
        NEED(a.fits(batches) && b.fits(batches) && c.fits(batches), ILLEGAL_ADDRESS);
        for (int batch = 0; batch < batches; batch++)
            for (int i = 0; i < m; i++)
                for (int j = 0; j < n; j++) {
                    double sum = 0;
                    for (int p = 0; p < k; p++)
                        sum += element(A, type_a, a.at(batch, i, p)) * element(B, type_b, b.at(batch, p, j));
                    if (wide) ((double *)C)[c.at(batch, i, j)] = sum;
                    else ((float *)C)[c.at(batch, i, j)] = (float)sum;
                }
        return CUDA_SUCCESS;
    });
    return CUBLAS_STATUS_SUCCESS;
}
