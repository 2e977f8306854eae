/* A place for one thread to sleep until a condition holds.
 *
 * A sleeper closes the gate, tests its condition again, and waits. A waker makes the condition true
 * and opens the gate, which costs one load when nobody sleeps.
 */
#pragma once
#include <stdatomic.h>

#ifdef __linux__
#include <sys/syscall.h>
#include <unistd.h>

/* FUTEX_WAIT_PRIVATE and FUTEX_WAKE_PRIVATE. They are in linux/futex.h, which musl does not ship. */
enum { GATE_WAIT = 128, GATE_WAKE = 129 };

/* A futex, because signalling a condition variable can block on a sleeper that has lost its CPU. */
typedef struct {
    atomic_int closed;
} gate;

static inline void gate_init(gate *g) { atomic_store(&g->closed, 0); }

static inline void gate_wait(gate *g) {
    syscall(SYS_futex, &g->closed, GATE_WAIT, 1, NULL, NULL, 0);
}

static inline void gate_wake(gate *g) {
    syscall(SYS_futex, &g->closed, GATE_WAKE, 1, NULL, NULL, 0);
}
#else
#include <pthread.h>

typedef struct {
    atomic_int closed;
    pthread_mutex_t lock;
    pthread_cond_t opened;
} gate;

static inline void gate_init(gate *g) {
    atomic_store(&g->closed, 0);
    pthread_mutex_init(&g->lock, NULL);
    pthread_cond_init(&g->opened, NULL);
}

static inline void gate_wait(gate *g) {
    pthread_mutex_lock(&g->lock);
    if (atomic_load(&g->closed)) pthread_cond_wait(&g->opened, &g->lock);
    pthread_mutex_unlock(&g->lock);
}

static inline void gate_wake(gate *g) {
    pthread_mutex_lock(&g->lock);
    pthread_cond_signal(&g->opened);
    pthread_mutex_unlock(&g->lock);
}
#endif

static inline void gate_close(gate *g) { atomic_store(&g->closed, 1); }

static inline void gate_open(gate *g) {
    if (atomic_load(&g->closed) && atomic_exchange(&g->closed, 0)) gate_wake(g);
}
