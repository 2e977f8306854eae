/* Runs a range of independent units of work on the pool, with working memory. */
#pragma once
#include "../simd.h"

/* Does the units [start, end). */
typedef void (*share_function)(const void *plan, int64_t start, int64_t end, char *memory);

typedef struct {
    share_function run;
    const void *plan;
    int64_t units, shares;
    size_t bytes;
    atomic_bool out_of_memory;
} shared_job;

enum { SHARES_PER_THREAD = 8 }; /* enough for a fast thread to take over from a slow one */

static void run_share(void *context, int64_t share) {
    shared_job *job = context;
    char *memory = fd_scratch_take_sized(job->bytes);
    if (!memory) {
        atomic_store(&job->out_of_memory, true);
        return;
    }
    job->run(job->plan, job->units * share / job->shares, job->units * (share + 1) / job->shares, memory);
    fd_scratch_return_sized(memory, job->bytes);
}

/* Nonzero means that memory ran out. */
static int share_out(share_function run, const void *plan, int64_t units, size_t bytes, int threads) {
    const int64_t shares = threads > 1 ? min(units, SHARES_PER_THREAD * threads) : 1;
    shared_job job = {run, plan, units, shares, bytes, false};
    fd_parallel(run_share, &job, job.shares);
    return atomic_load(&job.out_of_memory);
}

/* Reserves aligned room in working memory that has `*bytes` so far, and returns its offset. */
INLINE size_t reserve(size_t *bytes, int64_t count, size_t itemsize) {
    const size_t offset = *bytes;
    *bytes += round_up(count * itemsize, 64);
    return offset;
}
