#undef _FORTIFY_SOURCE /* Its longjmp refuses to change stacks. */
#include "emulator.h"

#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include <mutex>

unsigned emulator_block, emulator_thread;

namespace {
constexpr unsigned WARP = 32, MOST_THREADS = 1024, STACK = 1 << 18;
enum State { AT_BARRIER, AT_SHUFFLE, DONE };

struct Fiber {
    jmp_buf resume;
    bool made;
} fibers[MOST_THREADS];

struct Thread {
    State state;
    Fiber *fiber;
    unsigned long long sent, received;
    unsigned mask;
    void *site;
} threads[MOST_THREADS];

jmp_buf scheduler;
Fiber *current;
void (*body)(void *);
void *argument;
unsigned count, started, admitted, order;
const char *failure;

/* With a number in FANDHE_TEST_ORDER, it seeds another order of blocks, warps and threads. */
const char *const given_seed = getenv("FANDHE_TEST_ORDER");
unsigned seed = given_seed ? atoi(given_seed) : 0;

/* Odd blocks take their threads backwards, so that a missing barrier shows whichever way the data flows. */
void choose_order() { order = (given_seed ? rand_r(&seed) : -(emulator_block % 2)) & (count - 1); }

/* A warp's threads stay together. */
unsigned nth(unsigned n) { return n ^ order; }

void yield() {
    if (!_setjmp(current->resume)) _longjmp(scheduler, 1);
}

/* A fiber goes on to the next new thread until one waits, so a kernel that never waits needs only one. */
void work() {
    for (;; yield())
        while (started < admitted) {
            Thread &thread = threads[emulator_thread = nth(started++)];
            thread.fiber = current;
            body(argument);
            thread.state = DONE;
        }
}

__attribute__((noinline)) void enter(Fiber *fiber) {
    current = fiber;
    if (_setjmp(scheduler)) return;
    if (current->made) _longjmp(current->resume, 1);
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = malloc(STACK), context.uc_stack.ss_size = STACK;
    makecontext(&context, work, 0);
    current->made = true;
    setcontext(&context);
}

bool all_at(State state, unsigned first, unsigned end) {
    for (unsigned i = first; i < end; i++)
        if (threads[i].state != state || (state != DONE && threads[i].site != threads[first].site)) return false;
    return true;
}

void resume_warp(unsigned first) {
    for (unsigned n = first; n < first + WARP; n++) enter(threads[emulator_thread = nth(n)].fiber);
}

/* A warp runs on to its next barrier before another warp moves, since a shuffle does not wait for the others. */
void run_through_shuffles(unsigned first) {
    for (const unsigned low = nth(first) / WARP * WARP; all_at(AT_SHUFFLE, low, low + WARP); resume_warp(first))
        for (unsigned i = low; i < low + WARP; i++) threads[i].received = threads[i ^ threads[i].mask % WARP].sent;
}

void run_block() {
    Fiber *fiber = fibers;
    choose_order();
    for (started = 0; started < count; run_through_shuffles(started - WARP))
        for (admitted = started + WARP; started < admitted;) enter(fiber++);
    while (all_at(AT_BARRIER, 0, count)) {
        choose_order();
        for (unsigned first = 0; first < count; first += WARP) resume_warp(first), run_through_shuffles(first);
    }
}

Thread &wait(State state, void *site) {
    Thread &thread = threads[emulator_thread];
    thread.state = state, thread.site = site;
    yield();
    return thread;
}
}  // namespace

void emulator_fail(const char *why) { failure = why; }

void emulator_spoil(void *shared, unsigned long bytes) {
    if (started == 1) memset(shared, -1, bytes);
}

void emulator_barrier() { wait(AT_BARRIER, __builtin_return_address(0)); }

unsigned long long emulator_shuffle_xor(unsigned long long bits, unsigned mask) {
    threads[emulator_thread].sent = bits, threads[emulator_thread].mask = mask;
    return wait(AT_SHUFFLE, __builtin_return_address(0)).received;
}

const char *emulator_run(unsigned blocks, unsigned size, void (*kernel)(void *), void *context) {
    static std::mutex mutex;
    std::lock_guard<std::mutex> lock(mutex);
    if (size < WARP || size > MOST_THREADS || size & (size - 1)) return "a block has 32, 64, ... or 1024 threads";
    body = kernel, argument = context, count = size, failure = nullptr;
    const bool forwards = given_seed && rand_r(&seed) % 2;
    for (unsigned n = 0; n < blocks; n++) {
        emulator_block = forwards ? n : blocks - 1 - n;
        run_block();
        if (!all_at(DONE, 0, count)) {
            for (Fiber &fiber : fibers) fiber.made = false;
            return "some threads wait at a barrier or a shuffle that others never reach";
        }
        if (failure) return failure;
    }
    return nullptr;
}
