/* Working memory that a thread keeps from call to call, and frees when it exits. */
#pragma once

enum { FD_SCRATCH_BYTES = 1 << 20 };

/* A page-aligned buffer of FD_SCRATCH_BYTES, or NULL. A thread may hold several at once. */
void *fd_scratch_take(void);
void fd_scratch_return(void *buffer);
