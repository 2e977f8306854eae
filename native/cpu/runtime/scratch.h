/* Working memory that a thread keeps from call to call, and frees when it exits. */
#pragma once
#include <stddef.h>

enum { FD_SCRATCH_BYTES = 1 << 20 };

/* A page-aligned buffer of FD_SCRATCH_BYTES, or NULL. A thread may hold several at once. */
void *fd_scratch_take(void);
void fd_scratch_return(void *buffer);

/* The same for any size. A buffer larger than FD_SCRATCH_BYTES is not kept. */
void *fd_scratch_take_sized(size_t bytes);
void fd_scratch_return_sized(void *buffer, size_t bytes);
