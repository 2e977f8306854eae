/* fandhe.core.dispatch: the few steps that every operation of an uncompiled program takes.
 *
 * It only speeds up what Python also states. fandhe/core/dispatch.pyi lists what it exports.
 */

#pragma once
#define PY_SSIZE_T_CLEAN
#include <Python.h>

/* Built with any NumPy 2, it loads with any other. */
#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL fd_array_api
#define PY_UFUNC_UNIQUE_SYMBOL fd_ufunc_api
#ifndef FD_MODULE
#define NO_IMPORT_ARRAY
#define NO_IMPORT_UFUNC
#endif
#include <numpy/arrayobject.h>
#include <numpy/arrayscalars.h>
#include <numpy/ufuncobject.h>

#include "../cpu/kernels.h"

#define FD_NAMES(X) \
    X(_reads) X(differentiable) X(dtype) X(handle) X(infer) X(keep) X(kernel) X(level) X(makes_roots) \
    X(multiple) X(nodes) X(note_roots) X(partials) X(primal) X(pull) X(record_several) X(scale_back) \
    X(shape) X(slot) X(slots) X(sum_to) X(trace) X(tracer)

/* The attributes that are looked up, as interned strings. */
typedef struct {
#define FD_FIELD(name) PyObject *name;
    FD_NAMES(FD_FIELD)
} fd_names;

extern fd_names fd_name;
extern PyObject *fd_quiet, *fd_watchers;
extern PyTypeObject *fd_tracer_type;
extern PyTypeObject fd_dispatcher_type, fd_links_type, fd_ufunc_kernel_type;

/* Sets *out and returns 1 if the kernel's own loops took the call, 0 if they do not fit it, -1 on error. */
int fd_run_loop(PyObject *kernel, PyObject *args, PyObject **out);
int fd_add_ufuncs(PyObject *module);
/* A `large` job releases the GIL, and runs on the native library's threads. -1 on error. */
int fd_run_tasks(fd_task run, void *context, int64_t count, int large);

int fd_call_host(void *host, int64_t number, void *const *addresses);
PyObject *fd_take_host_error(PyObject *module, PyObject *ignored);

PyObject *fd_unwatched(PyObject *module, PyObject *args, PyObject *params);
PyObject *fd_recycle_buffers(PyObject *module, PyObject *ignored);
/* A new array of `size` elements. A large one is made in the context that recycles buffers. */
PyObject *fd_new_result(int rank, const npy_intp *shape, int type, npy_intp size);
PyObject *fd_use_library(PyObject *module, PyObject *finder);
PyObject *fd_array_matmul(PyObject *module, PyObject *const *args, Py_ssize_t count);
PyObject *fd_array_map(PyObject *module, PyObject *args);
PyObject *fd_convert_half(PyObject *module, PyObject *const *args, Py_ssize_t count);
PyObject *fd_array_rows(PyObject *module, PyObject *args);
PyObject *fd_reduce(PyObject *module, PyObject *const *args, Py_ssize_t count);
PyObject *fd_pull_partials(PyObject *module, PyObject *const *args, Py_ssize_t count);
PyObject *fd_record(PyObject *module, PyObject *const *args, Py_ssize_t count);
PyObject *fd_sweep(PyObject *module, PyObject *const *args, Py_ssize_t count);

/* The truth of an attribute, or -1 on error. */
static inline int fd_flag(PyObject *object, PyObject *name) {
    PyObject *value = PyObject_GetAttr(object, name);
    if (!value) return -1;
    const int truth = PyObject_IsTrue(value);
    Py_DECREF(value);
    return truth;
}

/* An integer attribute. On error it is -1, with an exception set. */
static inline Py_ssize_t fd_integer(PyObject *object, PyObject *name) {
    PyObject *value = PyObject_GetAttr(object, name);
    if (!value) return -1;
    const Py_ssize_t number = PyLong_AsSsize_t(value);
    Py_DECREF(value);
    return number;
}
