/* The C side of the stand-in: Apple's entry points, which pass each message to framework.py, and memory. */
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "emulator.h"

struct Size {
    unsigned long width, height, depth;
};

struct Matrix {
    float elements[8][8];
};

extern "C" {
long (*standin_call)(const char *function, const char *name);
long (*standin_send)(long receiver, const char *selector, va_list *arguments);

long objc_lookUpClass(const char *name) { return standin_call("objc_lookUpClass", name); }
long MTLCopyAllDevices() { return standin_call("MTLCopyAllDevices", ""); }
const char *sel_registerName(const char *name) { return strdup(name); }

/* On Linux, integers and structs reach a variadic function as they do any other. */
long objc_msgSend(long receiver, const char *selector, ...) {
    va_list arguments;
    va_start(arguments, selector);
    long result = standin_send(receiver, selector, &arguments);
    va_end(arguments);
    return result;
}
long standin_word(va_list *arguments) { return va_arg(*arguments, long); }
Size standin_size(va_list *arguments) { return va_arg(*arguments, Size); }

/* One memory at two addresses, the CPU's and the GPU's. The GPU's ends at a page that faults. */
void standin_map(long bytes, char **cpu, char **gpu) {
    *cpu = (char *)mmap(0, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    *gpu = (char *)mmap(0, bytes + getpagesize(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mremap(*cpu, 0, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, *gpu);
    memset(*cpu, 0xFF, bytes);
}
void standin_unmap(long bytes, char *cpu, char *gpu) { munmap(cpu, bytes), munmap(gpu, bytes + getpagesize()); }

/* Subnormal floats count as zero, as Metal allows. */
const char *standin_run(unsigned blocks, unsigned threads, void (*kernel)(void *), void *arguments) {
#ifdef __x86_64__
    unsigned mode = __builtin_ia32_stmxcsr();
    __builtin_ia32_ldmxcsr(mode | 0x8040);
#endif
    const char *failure = emulator_run(blocks, threads, kernel, arguments);
#ifdef __x86_64__
    __builtin_ia32_ldmxcsr(mode);
#endif
    return failure;
}

/* Here rather than in metal_stdlib, so that it is optimised. */
void simdgroup_multiply_accumulate(Matrix &result, const Matrix &a, const Matrix &b, const Matrix &c) {
    if (emulator_thread % 32) return;
    Matrix sum = c;
    for (int i = 0; i < 8; i++)
        for (int k = 0; k < 8; k++)
            for (int j = 0; j < 8; j++) sum.elements[i][j] += a.elements[i][k] * b.elements[k][j];
    result = sum;
}
}
