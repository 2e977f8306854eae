/* Chooses an instruction set at load, and routes calls to its kernels. */
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "kernels.h"
#include "runtime/pool.h"

typedef struct {
    const char *name;
    const fd_kernels *f32, *f64;
    fd_linalg_function *linalg[2];
} variant;

#define VARIANT(name) \
    (variant) { #name, &fd_##name##_f32, &fd_##name##_f64, {fd_##name##_real, fd_##name##_complex} }

static variant variants[3];
static int variant_count;
static atomic_int chosen;

__attribute__((constructor)) static void find_variants(void) {
#if defined(__x86_64__)
    __builtin_cpu_init();
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl"))
        variants[variant_count++] = VARIANT(avx512);
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        variants[variant_count++] = VARIANT(avx2);
#elif defined(__aarch64__)
    variants[variant_count++] = VARIANT(neon);
#endif
    variants[variant_count++] = VARIANT(plain);
}

const char *fd_variant_name(int index) {
    return index >= 0 && index < variant_count ? variants[index].name : NULL;
}

int fd_get_variant(void) { return atomic_load(&chosen); }

void fd_set_variant(int index) {
    if (fd_variant_name(index)) atomic_store(&chosen, index);
}

static const fd_kernels *kernels_for(int itemsize) {
    const variant *v = &variants[fd_get_variant()];
    return itemsize == sizeof(float) ? v->f32 : v->f64;
}

void fd_map_f32(int function, const float *x, float *y, int64_t count) {
    kernels_for(sizeof *x)->map(function, x, y, count);
}

void fd_map_f64(int function, const double *x, double *y, int64_t count) {
    kernels_for(sizeof *x)->map(function, x, y, count);
}

static int fourier_f32(const fd_fourier *p) { return kernels_for(sizeof(float))->fourier(p); }
static int fourier_f64(const fd_fourier *p) { return kernels_for(sizeof(double))->fourier(p); }
static int argsort(const fd_argsort *p) { return kernels_for(sizeof(double))->argsort(p); }
static int gemm_f32(const fd_gemm *problem) { return kernels_for(sizeof(float))->gemm(problem); }
static int gemm_f64(const fd_gemm *problem) { return kernels_for(sizeof(double))->gemm(problem); }
static int conv_f32(const fd_conv *problem) { return kernels_for(sizeof(float))->conv(problem); }
static int conv_f64(const fd_conv *problem) { return kernels_for(sizeof(double))->conv(problem); }
static int max_pool_f32(const fd_max_pool *p) { return kernels_for(sizeof(float))->max_pool(p); }
static int max_pool_f64(const fd_max_pool *p) { return kernels_for(sizeof(double))->max_pool(p); }
static int attention_f32(const fd_attention *p) { return kernels_for(sizeof(float))->attention(p); }
static int attention_f64(const fd_attention *p) { return kernels_for(sizeof(double))->attention(p); }
static int attention_gradient_f32(const fd_attention *p) { return kernels_for(4)->attention_gradient(p); }
static int attention_gradient_f64(const fd_attention *p) { return kernels_for(8)->attention_gradient(p); }
static int rowwise_f32(const fd_rowwise *p) { return kernels_for(sizeof(float))->rowwise(p); }
static int rowwise_f64(const fd_rowwise *p) { return kernels_for(sizeof(double))->rowwise(p); }

fd_lapack_loop fd_lapack_loops[FD_LOOPS][2];

void fd_set_lapack_loop(int number, int is_complex, fd_lapack_loop loop) {
    fd_lapack_loops[number][is_complex] = loop;
}

static int linalg(const fd_linalg *p) { return variants[fd_get_variant()].linalg[p->is_complex](p); }

static char *tile_memory(void) {
    static _Thread_local char memory[FD_TILE_BYTES + 63];
    return memory + -(uintptr_t)memory % 64;
}

static int resize_stack(fd_stack *stack, int64_t size) {
    if (size > stack->limit) return 1;
    int64_t capacity = size > stack->limit / 2 ? stack->limit : 2 * size;
    /* The bytes start on a cache line. The one before them says how far into their block that is. */
    const int before = stack->bytes ? stack->bytes[-1] : 0;
    char *block = stack->bytes ? stack->bytes - before : NULL;
    if (!size) return free(block), stack->bytes = NULL, stack->capacity = 0, 0;
    if (!(block = realloc(block, (size_t)capacity + 64))) return 1;
    const int after = 64 - (int)((uintptr_t)block % 64);
    if (after != before) memmove(block + after, block + before, (size_t)stack->capacity);
    stack->bytes = block + after, stack->bytes[-1] = (char)after, stack->capacity = capacity;
#ifdef MADV_HUGEPAGE
    /* A stack is swept from end to end. Advice for less than its whole mapping would make realloc copy it. */
    if (capacity >= 1 << 22) {
        const uintptr_t skew = (uintptr_t)block % (uintptr_t)sysconf(_SC_PAGESIZE);
        madvise((void *)((uintptr_t)block - skew), (size_t)capacity + 64 + skew, MADV_HUGEPAGE);
    }
#endif
    return 0;
}

const fd_runtime *fd_get_runtime(void) {
    static const fd_runtime runtime = {
        fd_parallel, fourier_f32, fourier_f64, argsort, fd_special_function, fd_partial_derivative, fd_ufunc_loop,
        gemm_f32, gemm_f64, conv_f32, conv_f64, max_pool_f32, max_pool_f64,
        attention_f32, attention_f64, attention_gradient_f32, attention_gradient_f64,
        rowwise_f32, rowwise_f64,
        tile_memory, .linalg = linalg, .structured = fd_structured_routine, .resize_stack = resize_stack,
        .index_sets = fd_operate_on_sets,
    };
    return &runtime;
}

const fd_library *fd_get_library(void) {
    static const fd_library library = {fd_parallel, kernels_for};
    return &library;
}
