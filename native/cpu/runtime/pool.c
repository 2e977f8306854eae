/* The thread pool.
 *
 * A job is dealt out as one contiguous range of tasks per thread, so that a repeated job finds its
 * data in the same cache. A thread takes from the front of its own range, then from the back of the
 * others. The caller works too and can take everything, so it only ever waits for a running task.
 */
#define _GNU_SOURCE
#include "pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <time.h>
#include <unistd.h>

#include "gate.h"

enum {
    MAX_THREADS = 256,
    CHUNKS_PER_THREAD = 32, /* bounds the atomic operations spent on a job of many tiny tasks */
    STACK_BYTES = 16 << 20,
    CACHE_LINE = 128, /* Apple's line, and the pair that x86 prefetches */
    SPIN_NS = 20000,  /* after this a waiting thread offers its CPU to others */
    SLEEP_NS = 400000, /* long enough to bridge the Python between two steps of a loop */
    CYCLES_PER_THREAD = 5000,
    CYCLES_TO_WAKE = 100000,
};

typedef struct {
    fd_task run;
    void *context;
    int64_t count, chunk_size;
} job;

/* Each queue has a copy of the job, so a worker needs one cache line to start. The copy may be read
 * only after taking a chunk, which keeps the job from ending. */
typedef struct {
    _Alignas(CACHE_LINE) _Atomic uint64_t range; /* first chunk in the low half, end in the high */
    job job;
    gate gate; /* where the owner sleeps: a worker for work, the caller for the last chunk */
} queue;

static struct {
    queue queues[MAX_THREADS];
    _Alignas(CACHE_LINE) _Atomic int64_t finished; /* chunks run by workers, over all jobs */
    _Alignas(CACHE_LINE) atomic_bool busy;
    int64_t expected; /* `finished` once the current job ends; guarded by `busy` */
    int workers;      /* guarded by `busy` */
    _Atomic int64_t unshared_cycles; /* work done alone because the workers slept */
    _Alignas(CACHE_LINE) atomic_int threads;
} pool;

static int64_t now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (int64_t)time.tv_sec * 1000000000 + time.tv_nsec;
}

static inline void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

static inline bool spin(bool (*ready)(int64_t), int64_t argument) {
    for (int i = 0; i < 64; i++) {
        if (ready(argument)) return true;
        relax();
    }
    return false;
}

/* Returns once `ready` holds or the thread has been woken, whichever is first. */
static inline void await(bool (*ready)(int64_t), int64_t argument, gate *g) {
    if (spin(ready, argument)) return;
    for (int64_t start = now_ns(), waited = 0; waited < SLEEP_NS; waited = now_ns() - start) {
        if (waited > SPIN_NS) sched_yield();
        if (spin(ready, argument)) return;
    }
    gate_close(g);
    if (!ready(argument)) gate_wait(g);
}

static bool is_empty(uint64_t range) { return (uint32_t)range == range >> 32; }
static bool has_work(int64_t thread) { return !is_empty(atomic_load(&pool.queues[thread].range)); }
static bool has_finished(int64_t expected) { return atomic_load(&pool.finished) == expected; }

static bool run_chunk(queue *q, bool from_front) {
    uint64_t range = atomic_load(&q->range);
    do {
        if (is_empty(range)) return false;
    } while (!atomic_compare_exchange_weak(&q->range, &range, from_front ? range + 1 : range - (1ull << 32)));

    const job j = q->job;
    int64_t first = (int64_t)(from_front ? (uint32_t)range : (range >> 32) - 1) * j.chunk_size;
    for (int64_t task = first; task < first + j.chunk_size && task < j.count; task++) j.run(j.context, task);
    return true;
}

static int64_t drain(int thread, bool from_front) {
    int64_t chunks = 0;
    while (run_chunk(&pool.queues[thread], from_front)) chunks++;
    return chunks;
}

static void *work(void *argument) {
    const int self = (int)(intptr_t)argument;
    for (;;) {
        await(has_work, self, &pool.queues[self].gate);
        int64_t chunks = drain(self, true);
        if (!chunks) continue;
        /* Reporting last keeps the job open, so this cannot rob the next one before its owners start. */
        const int threads = fd_get_threads();
        for (int i = 1; i < threads; i++) chunks += drain((self + i) % threads, false);
        atomic_fetch_add(&pool.finished, chunks);
        gate_open(&pool.queues[0].gate);
    }
    return NULL;
}

/* A worker that cannot be started does no harm: its range is taken by the others. */
static void start_workers(int count) {
    pthread_attr_t attributes;
    if (pthread_attr_init(&attributes)) return;
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);

    /* Workers inherit the mask, which leaves asynchronous signals to the application's threads.
     * Faults stay open, so that a crash handler can report them. */
    sigset_t blocked, previous;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    sigdelset(&blocked, SIGFPE);
    sigdelset(&blocked, SIGILL);
    pthread_sigmask(SIG_SETMASK, &blocked, &previous);
    for (pthread_t thread; pool.workers < count; pool.workers++)
        if (pthread_create(&thread, &attributes, work, (void *)(intptr_t)(pool.workers + 1))) break;
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    pthread_attr_destroy(&attributes);
}

static bool try_lock(void) {
    return !atomic_load_explicit(&pool.busy, memory_order_relaxed) && !atomic_exchange(&pool.busy, true);
}

static void unlock(void) { atomic_store_explicit(&pool.busy, false, memory_order_release); }

void fd_parallel(fd_task run, void *context, int64_t count) {
    if (count <= 1 || fd_get_threads() == 1 || !try_lock()) {
        for (int64_t task = 0; task < count; task++) run(context, task);
        return;
    }
    const int threads = count < fd_get_threads() ? (int)count : fd_get_threads();
    if (pool.workers < threads - 1) start_workers(threads - 1);

    const int64_t chunk_size = (count - 1) / (threads * CHUNKS_PER_THREAD) + 1;
    const int64_t chunks = (count - 1) / chunk_size + 1;
    for (int i = threads - 1; i >= 0; i--) {
        uint64_t first = (chunks * i + threads - 1) / threads;
        uint64_t end = (chunks * (i + 1) + threads - 1) / threads;
        pool.queues[i].job = (job){run, context, count, chunk_size};
        atomic_store_explicit(&pool.queues[i].range, first | end << 32, memory_order_release);
    }
    atomic_thread_fence(memory_order_seq_cst);
    for (int i = 1; i < threads; i++) gate_open(&pool.queues[i].gate);

    pool.expected += chunks - drain(0, true);
    for (int i = 1; i < threads && !has_finished(pool.expected); i++) pool.expected -= drain(i, false);
    while (!has_finished(pool.expected)) await(has_finished, pool.expected, &pool.queues[0].gate);
    unlock();
}

int fd_threads_for(double cycles) {
    if (cycles < 2 * CYCLES_PER_THREAD || atomic_load(&pool.busy)) return 1;
    /* One small job does not repay waking the workers, but a run of them does. */
    if (cycles < CYCLES_TO_WAKE && atomic_load(&pool.queues[1].gate.closed)) {
        if (atomic_fetch_add(&pool.unshared_cycles, (int64_t)cycles) < 4 * CYCLES_TO_WAKE) return 1;
        atomic_store(&pool.unshared_cycles, 0);
    }
    int threads = fd_get_threads();
    return cycles < (double)threads * CYCLES_PER_THREAD ? (int)(cycles / CYCLES_PER_THREAD) : threads;
}

int fd_get_threads(void) { return atomic_load(&pool.threads); }

void fd_set_threads(int count) {
    while (!try_lock()) sched_yield();
    atomic_store(&pool.threads, count < 1 ? 1 : count > MAX_THREADS ? MAX_THREADS : count);
    unlock();
}

static int available_cpus(void) {
#ifdef __linux__
    cpu_set_t cpus;
    if (sched_getaffinity(0, sizeof cpus, &cpus) == 0) return CPU_COUNT(&cpus);
#endif
    return (int)sysconf(_SC_NPROCESSORS_ONLN);
}

/* Also runs in the child of a fork, which has no workers and may hold another thread's job. */
static void reset(void) {
    for (int i = 0; i < MAX_THREADS; i++) {
        atomic_store(&pool.queues[i].range, 0);
        gate_init(&pool.queues[i].gate);
    }
    gate_close(&pool.queues[1].gate); /* starting a worker costs at least as much as waking it */
    atomic_store(&pool.finished, 0);
    pool.expected = pool.workers = 0;
    unlock();
}

__attribute__((constructor)) static void initialise(void) {
    reset();
    fd_set_threads(available_cpus());
    pthread_atfork(NULL, NULL, reset);
}
