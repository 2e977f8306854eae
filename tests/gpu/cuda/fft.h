/* The cuFFT part of driver.cpp, against our declarations, which a test checks against NVIDIA's header. */
#include <complex>

extern "C" {
#include "../../../native/cuda/fft.h"
}

namespace {
struct FftPlan {
    bool alive = true, allocates = true;
    long long n = 0, batch, stride;
    cufftType type;
    CUstream stream = nullptr;
    void *work = nullptr;

    size_t work_bytes() const { return 16 * n * batch; }
};
std::vector<FftPlan> plans(1, {false});

bool is_plan(cufftHandle plan) { return !stack.empty() && plan < (int)plans.size() && plans[plan].alive; }

/* As the real library may, the transform to real numbers overwrites its operand, and is wrong if that is not
 * the half of a Hermitian spectrum. */
template <class Real, class In, class Out> cufftResult transform(cufftHandle handle, In *x, Out *out, int sign, cufftType type) {
    if (!is_plan(handle) || plans[handle].type != type || !plans[handle].n) return CUFFT_INVALID_PLAN;
    const FftPlan p = plans[handle];
    constexpr bool from_real = sizeof(In) < sizeof(Out), to_real = sizeof(In) > sizeof(Out);
    const long long taken = to_real ? p.n / 2 + 1 : p.n, made = from_real ? p.n / 2 + 1 : p.n;
    const auto fits = [=] {
        return on_device((CUdeviceptr)x, taken * p.batch * sizeof(In)) && on_device((CUdeviceptr)out, made * p.batch * sizeof(Out));
    };
    if (!p.stream || p.stream->context != stack.back()) return CUFFT_EXEC_FAILED;
    if (!on_device((CUdeviceptr)p.work, p.work_bytes())) return CUFFT_NO_WORKSPACE;
    if (!fits() || ((CUdeviceptr)x | (CUdeviceptr)out) % (2 * sizeof(Real)) || (void *)x == out || sign * sign != 1)
        return CUFFT_INVALID_VALUE;
    enqueue(p.stream, "transforms", 1, [=] {
        NEED(plans[handle].alive && fits() && on_device((CUdeviceptr)p.work, p.work_bytes()), ILLEGAL_ADDRESS);
        memset(p.work, -1, p.work_bytes());
        const auto at = [&](long long line, long long i, long long size) { return p.stride > 1 ? i * p.stride + line : line * size + i; };
        for (long long line = 0; line < p.batch; line++)
            for (long long k = 0; k < made; k++) {
                std::complex<double> sum;
                for (long long j = 0; j < p.n; j++) {
                    const Real *parts = (Real *)(x + at(line, j < taken ? j : p.n - j, taken));
                    const std::complex<double> term(parts[0], from_real ? 0 : j < taken ? parts[1] : -parts[1]);
                    sum += term * std::polar(1.0, sign * 2 * M_PI * (j * k % p.n) / p.n);
                }
                Real *parts = (Real *)(out + at(line, k, made));
                if (to_real) parts[0] = sum.real() + sum.imag();
                else parts[0] = sum.real(), parts[1] = sum.imag();
            }
        if (to_real) memset(x, -1, taken * p.batch * sizeof(In));
        return CUDA_SUCCESS;
    });
    return CUFFT_SUCCESS;
}
}  // namespace

cufftResult cufftCreate(cufftHandle *plan) {
    if (stack.empty()) return CUFFT_SETUP_FAILED;
    return *plan = plans.size(), plans.emplace_back(), counts["plans"]++, CUFFT_SUCCESS;
}
cufftResult cufftDestroy(cufftHandle plan) {
    if (!is_plan(plan) || capturing) return CUFFT_INVALID_PLAN;
    return plans[plan].alive = false, counts["plans"]--, CUFFT_SUCCESS;
}
cufftResult cufftSetAutoAllocation(cufftHandle plan, int allocates) {
    if (!is_plan(plan) || plans[plan].n) return CUFFT_INVALID_PLAN;
    return plans[plan].allocates = allocates, CUFFT_SUCCESS;
}
cufftResult cufftMakePlanMany64(cufftHandle plan, int rank, long long *sizes, long long *in_sizes, long long in_stride,
                                long long in_distance, long long *out_sizes, long long out_stride, long long out_distance,
                                cufftType type, long long batch, size_t *work_bytes) {
    if (!is_plan(plan) || plans[plan].n || capturing) return CUFFT_INVALID_PLAN;
    if (sizes[0] < 1 || batch < 1) return CUFFT_INVALID_SIZE;
    const bool interleaved = in_sizes && out_sizes && in_stride == batch && out_stride == batch && in_distance == 1 &&
                             out_distance == 1 && (type == CUFFT_C2C || type == CUFFT_Z2Z);
    if (rank != 1 || plans[plan].allocates || ((in_sizes || out_sizes) && !interleaved)) return CUFFT_NOT_SUPPORTED;
    plans[plan] = {true, false, sizes[0], batch, interleaved ? batch : 1, type};
    return *work_bytes = plans[plan].work_bytes(), CUFFT_SUCCESS;
}
cufftResult cufftSetStream(cufftHandle plan, cudaStream_t stream) {
    return is_plan(plan) ? (plans[plan].stream = stream, CUFFT_SUCCESS) : CUFFT_INVALID_PLAN;
}
cufftResult cufftSetWorkArea(cufftHandle plan, void *work) {
    return is_plan(plan) ? (plans[plan].work = work, CUFFT_SUCCESS) : CUFFT_INVALID_PLAN;
}
cufftResult cufftExecC2C(cufftHandle p, float2 *x, float2 *out, int sign) { return transform<float>(p, x, out, sign, CUFFT_C2C); }
cufftResult cufftExecR2C(cufftHandle p, float *x, float2 *out) { return transform<float>(p, x, out, -1, CUFFT_R2C); }
cufftResult cufftExecC2R(cufftHandle p, float2 *x, float *out) { return transform<float>(p, x, out, 1, CUFFT_C2R); }
cufftResult cufftExecZ2Z(cufftHandle p, double2 *x, double2 *out, int sign) { return transform<double>(p, x, out, sign, CUFFT_Z2Z); }
cufftResult cufftExecD2Z(cufftHandle p, double *x, double2 *out) { return transform<double>(p, x, out, -1, CUFFT_D2Z); }
cufftResult cufftExecZ2D(cufftHandle p, double2 *x, double *out) { return transform<double>(p, x, out, 1, CUFFT_Z2D); }
