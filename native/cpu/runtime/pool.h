/* The thread pool. */
#pragma once
#include "../exports.h"

void fd_parallel(fd_task run, void *context, int64_t count);

/* How many threads are worth using for work that takes one thread about `cycles`. The answer depends
 * on the state of the pool, so it may decide who computes a result but never how. */
int fd_threads_for(double cycles);
