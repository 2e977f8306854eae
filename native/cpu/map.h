/* The functions of vmath.h over contiguous arrays. */
#pragma once
#include "simd.h"
#include "vmath.h"

#define TYPED(name) BY_TYPE(name##_f32, name##_f64)

enum { MAP_CHUNK = 2048, MAP_CYCLES_PER_VECTOR = 16 };

typedef void (*map_loop)(const real *restrict x, real *restrict y, int count);

#define DEFINE_MAP(name)                                                                   \
    static void map_##name(const real *restrict x, real *restrict y, int count) {          \
        _Pragma("omp simd") for (int i = 0; i < count; i++) y[i] = TYPED(fd_##name)(x[i]); \
    }

#define DEFINE_TRIG_MAP(name)                                                     \
    static void map_##name(const real *restrict x, real *restrict y, int count) { \
        lane_bits far = 0;                                                        \
        _Pragma("omp simd reduction(|:far)") for (int i = 0; i < count; i++) {    \
            y[i] = TYPED(fd_##name)(x[i]);                                        \
            far |= TYPED(fd_trig_far)(x[i]);                                      \
        }                                                                         \
        for (int i = 0; far && i < count; i++)                                    \
            if (TYPED(fd_trig_far)(x[i])) y[i] = (real)name(x[i]);                \
    }

DEFINE_MAP(exp)
DEFINE_MAP(log)
DEFINE_MAP(tanh)
DEFINE_TRIG_MAP(sin)
DEFINE_TRIG_MAP(cos)
DEFINE_MAP(log1p)
DEFINE_MAP(expm1)
DEFINE_MAP(erf)

typedef struct {
    map_loop loop;
    const real *x;
    real *y;
    int64_t count;
} map_job;

static void run_map_task(void *context, int64_t task) {
    const map_job *job = context;
    const int64_t start = task * MAP_CHUNK;
    job->loop(job->x + start, job->y + start, (int)min(MAP_CHUNK, job->count - start));
}

static void map(int function, const void *x, void *y, int64_t count) {
    static const map_loop loops[] = {
        [FD_EXP] = map_exp, [FD_LOG] = map_log,     [FD_TANH] = map_tanh,   [FD_SIN] = map_sin,
        [FD_COS] = map_cos, [FD_LOG1P] = map_log1p, [FD_EXPM1] = map_expm1, [FD_ERF] = map_erf,
    };
    map_job job = {loops[function], x, y, count};
    const int64_t tasks = ceil_div(count, MAP_CHUNK);
    const double cycles = (double)count * MAP_CYCLES_PER_VECTOR / LANES;
    if (fd_threads_for(cycles) > 1) fd_parallel(run_map_task, &job, tasks);
    else for (int64_t task = 0; task < tasks; task++) run_map_task(&job, task);
}
