/* Runs a GPU kernel on the CPU: blocks one after another, and a block's threads as coroutines.
 *
 * A block's shared array is a `static` one. This file includes nothing, so that kernels compile quickly.
 */
#pragma once

extern "C" {
extern unsigned emulator_block, emulator_thread;
/* Calls `kernel(context)` for each thread. Returns null, or says how the threads fell out of step. */
const char *emulator_run(unsigned blocks, unsigned threads, void (*kernel)(void *), void *context);
/* Makes the launch fail, once its block has ended. */
void emulator_fail(const char *why);
/* Each thread calls it as it starts. The first fills a shared array with NaN, where a GPU may leave anything. */
void emulator_spoil(void *shared, unsigned long bytes);
void emulator_barrier();
/* The `bits` that lane `own ^ mask` of this warp passes. */
unsigned long long emulator_shuffle_xor(unsigned long long bits, unsigned mask);
}
