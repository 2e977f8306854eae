/* Each thread has a list of idle buffers, linked through their first word. */
#include "scratch.h"

#include <pthread.h>
#include <stdlib.h>

/* A sanitizer sees an overrun only if the buffer ends where the request does. */
#ifdef FD_EXACT_SCRATCH
enum { MOST_KEPT = 0 };
#else
enum { MOST_KEPT = FD_SCRATCH_BYTES };
#endif

static pthread_key_t idle;
static int has_key;

static void free_list(void *buffer) {
    while (buffer) {
        void *next = *(void **)buffer;
        free(buffer);
        buffer = next;
    }
}

__attribute__((constructor)) static void initialise(void) { has_key = !pthread_key_create(&idle, free_list); }

static void *allocate(size_t bytes) {
    void *buffer;
    return posix_memalign(&buffer, 4096, bytes) ? NULL : buffer;
}

void *fd_scratch_take(void) {
    void *buffer = has_key ? pthread_getspecific(idle) : NULL;
    if (!buffer) return allocate(FD_SCRATCH_BYTES);
    pthread_setspecific(idle, *(void **)buffer);
    return buffer;
}

void fd_scratch_return(void *buffer) {
    *(void **)buffer = has_key ? pthread_getspecific(idle) : NULL;
    if (!has_key || pthread_setspecific(idle, buffer)) free(buffer);
}

void *fd_scratch_take_sized(size_t bytes) {
    return bytes > MOST_KEPT ? allocate(bytes) : fd_scratch_take();
}

void fd_scratch_return_sized(void *buffer, size_t bytes) {
    if (bytes > MOST_KEPT) free(buffer);
    else fd_scratch_return(buffer);
}
