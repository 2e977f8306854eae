/* A NumPy memory handler (NEP 49) that keeps large freed buffers for the next operation.
 *
 * The C library gives such buffers back to the system, and a fresh page costs more than the arithmetic on it.
 * NumPy calls a handler with the GIL held.
 */

#include "dispatch.h"

enum { SMALLEST = 1 << 16, LARGEST = 1 << 25, MOST_IDLE_BYTES = 1 << 27, MOST_IDLE = 512 };

static struct {
    void *address;
    size_t size;
} idle[MOST_IDLE]; /* oldest first */
static int idle_count;
static size_t idle_bytes, live_bytes, peak_bytes;
static PyDataMemAllocator *numpy;

static int is_kept(size_t size) { return size >= SMALLEST && size <= LARGEST; }

static void *take(int i) {
    void *address = idle[i].address;
    idle_bytes -= idle[i].size;
    memmove(idle + i, idle + i + 1, (size_t)(--idle_count - i) * sizeof idle[0]);
    return address;
}

static void release_oldest(void) {
    const size_t size = idle[0].size;
    numpy->free(numpy->ctx, take(0), size);
}

/* Idle buffers make way, so that they add at most a quarter to the most memory that was ever in use. */
static void *counted(void *address, size_t size) {
    if (!address || size < SMALLEST) return address;
    live_bytes += size;
    peak_bytes = Py_MAX(peak_bytes, live_bytes);
    while (idle_count && idle_bytes + live_bytes > peak_bytes + peak_bytes / 4) release_oldest();
    return address;
}

static void *allocate(void *Py_UNUSED(context), size_t size) {
    /* The newest is the likeliest to be in cache. */
    for (int i = is_kept(size) ? idle_count : 0; i--;)
        if (idle[i].size == size) return counted(take(i), size);
    return counted(numpy->malloc(numpy->ctx, size), size);
}

static void *allocate_zeros(void *Py_UNUSED(context), size_t count, size_t size) {
    return counted(numpy->calloc(numpy->ctx, count, size), count * size);
}

static void *reallocate(void *Py_UNUSED(context), void *address, size_t size) {
    return numpy->realloc(numpy->ctx, address, size);
}

static void release(void *Py_UNUSED(context), void *address, size_t size) {
    if (size >= SMALLEST) live_bytes -= Py_MIN(live_bytes, size); /* it may have been resized */
    if (!address || !is_kept(size)) {
        numpy->free(numpy->ctx, address, size);
        return;
    }
    while (idle_count == MOST_IDLE || idle_bytes + size > MOST_IDLE_BYTES) release_oldest();
    idle[idle_count].address = address, idle[idle_count++].size = size;
    idle_bytes += size;
}

PyObject *fd_recycle_buffers(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored)) {
    static PyDataMem_Handler handler = {"fandhe", 1, {NULL, allocate, allocate_zeros, reallocate, release}};
    PyDataMem_Handler *fallback = PyCapsule_GetPointer(PyDataMem_DefaultHandler, "mem_handler");
    if (!fallback) return NULL;
    numpy = &fallback->allocator;
    PyObject *capsule = PyCapsule_New(&handler, "mem_handler", NULL);
    PyObject *before = capsule ? PyDataMem_SetHandler(capsule) : NULL;
    Py_XDECREF(capsule);
    if (!before) return NULL;
    Py_DECREF(before);
    Py_RETURN_NONE;
}

PyObject *fd_new_result(int rank, const npy_intp *shape, int type, npy_intp size) {
    if (size < SMALLEST / (npy_intp)sizeof(double)) return PyArray_SimpleNew(rank, shape, type);
    PyObject *context = PyContext_Copy(fd_quiet), *result = NULL;
    if (context && !PyContext_Enter(context)) {
        result = PyArray_SimpleNew(rank, shape, type);
        if (PyContext_Exit(context)) Py_CLEAR(result);
    }
    Py_XDECREF(context);
    return result;
}
