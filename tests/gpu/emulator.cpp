#undef _FORTIFY_SOURCE /* Its longjmp refuses to change stacks. */
#include "emulator.h"

#include <setjmp.h>
#include <stdlib.h>
#include <ucontext.h>

#include <mutex>

unsigned emulator_block, emulator_thread;

namespace {
constexpr unsigned WARP = 32, MOST_THREADS = 1024, STACK = 1 << 18;
enum State { NEW, READY, AT_BARRIER, AT_SHUFFLE, DONE };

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
unsigned count, started;
const char *failure;

/* Odd blocks take their threads backwards, so that a missing barrier shows whichever way the data flows. */
unsigned nth(unsigned n) { return emulator_block % 2 ? count - 1 - n : n; }

void yield() {
    if (!_setjmp(current->resume)) _longjmp(scheduler, 1);
}

/* A fiber goes on to the next new thread until one waits, so a kernel that never waits needs only one. */
void work() {
    for (;; yield())
        while (started < count) {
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

bool release() {
    bool any = false;
    for (unsigned first = 0; first + WARP <= count; first += WARP)
        if (all_at(AT_SHUFFLE, first, first + WARP)) {
            for (unsigned i = first; i < first + WARP; i++)
                threads[i].received = threads[i ^ threads[i].mask % WARP].sent, threads[i].state = READY;
            any = true;
        }
    if (any || !all_at(AT_BARRIER, 0, count)) return any;
    for (unsigned i = 0; i < count; i++) threads[i].state = READY;
    return true;
}

Thread &wait(State state, void *site) {
    Thread &thread = threads[emulator_thread];
    thread.state = state, thread.site = site;
    yield();
    return thread;
}
}  // namespace

void emulator_fail(const char *why) { failure = why; }

void emulator_barrier() { wait(AT_BARRIER, __builtin_return_address(0)); }

unsigned long long emulator_shuffle_xor(unsigned long long bits, unsigned mask) {
    threads[emulator_thread].sent = bits, threads[emulator_thread].mask = mask;
    return wait(AT_SHUFFLE, __builtin_return_address(0)).received;
}

const char *emulator_run(unsigned blocks, unsigned size, void (*kernel)(void *), void *context) {
    static std::mutex mutex;
    std::lock_guard<std::mutex> lock(mutex);
    if (!size || size > MOST_THREADS) return "a block has from 1 to 1024 threads";
    body = kernel, argument = context, count = size, failure = nullptr;
    for (unsigned block = blocks; block--;) {
        emulator_block = block, started = 0;
        for (unsigned i = 0; i < count; i++) threads[i].state = NEW;
        for (Fiber *fiber = fibers; started < count; fiber++) enter(fiber);
        while (release())
            for (unsigned n = 0; n < count; n++)
                if (threads[nth(n)].state == READY) enter(threads[emulator_thread = nth(n)].fiber);
        if (!all_at(DONE, 0, count)) {
            for (Fiber &fiber : fibers) fiber.made = false;
            return "some threads wait at a barrier or a shuffle that others never reach";
        }
        if (failure) return failure;
    }
    return nullptr;
}
