/* Calling a primitive: through this thread's watcher if it has one, then to the innermost trace among the
 * operands, or with none to the kernel. It is `Primitive.__call__` of fandhe/core/primitive.py, made faster. */

#include "dispatch.h"

/* Sets *top to a new reference to the trace, or to NULL if no operand is traced. */
static int find_innermost(PyObject *args, PyObject **top) {
    *top = NULL;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(args); i++) {
        PyObject *arg = PyTuple_GET_ITEM(args, i);
        if (PyArray_CheckExact(arg) || !PyObject_TypeCheck(arg, fd_tracer_type)) continue;
        PyObject *trace = PyObject_GetAttr(arg, fd_name.trace);
        if (trace && *top && trace != *top) {
            const Py_ssize_t level = fd_integer(trace, fd_name.level);
            if (!PyErr_Occurred() && level <= fd_integer(*top, fd_name.level))
                Py_SETREF(trace, Py_NewRef(*top));
        }
        Py_XSETREF(*top, trace);
        if (PyErr_Occurred()) {
            Py_CLEAR(*top);
            return -1;
        }
    }
    return 0;
}

/* `handler(primitive, args, params)`. It consumes the reference to `handler`, which may be NULL. */
static PyObject *hand_to(PyObject *handler, PyObject *primitive, PyObject *args, PyObject *params) {
    if (!handler) return NULL;
    /* A handler may keep the dict, and the caller of `primitive(*args, **params)` may go on to change its
     * own. */
    PyObject *call[] = {NULL, primitive, args, params ? PyDict_Copy(params) : PyDict_New()}, *out = NULL;
    if (call[3]) out = PyObject_Vectorcall(handler, call + 1, 3 | PY_VECTORCALL_ARGUMENTS_OFFSET, NULL);
    Py_XDECREF(call[3]);
    Py_DECREF(handler);
    return out;
}

static PyObject *call_quietly(PyObject *kernel, PyObject *args, PyObject *params) {
    PyObject *context = PyContext_Copy(fd_quiet), *out = NULL;
    if (context && PyContext_Enter(context) == 0) {
        out = PyObject_Call(kernel, args, params);
        if (PyContext_Exit(context) < 0) Py_CLEAR(out);
    }
    Py_XDECREF(context);
    return out;
}

/* Shapes are checked only once NumPy has objected, so that the usual case pays nothing. If `infer` finds
 * a fault, its error replaces NumPy's. */
static void explain(PyObject *primitive, PyObject *args, PyObject *params) {
    if (!PyErr_ExceptionMatches(PyExc_ValueError) && !PyErr_ExceptionMatches(PyExc_TypeError)) return;
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyObject *infer = PyObject_GetAttr(primitive, fd_name.infer);
    PyObject *spec = infer ? PyObject_Call(infer, args, params) : NULL;
    Py_XDECREF(infer);
    if (spec) {
        Py_DECREF(spec);
        PyErr_Restore(type, error, traceback);
    } else {
        Py_XDECREF(type);
        Py_XDECREF(error);
        Py_XDECREF(traceback);
    }
}

static PyObject *apply(PyObject *primitive, PyObject *args, PyObject *params) {
    PyObject *top, *out = NULL;
    if (find_innermost(args, &top) < 0) return NULL;
    if (top) {
        out = hand_to(PyObject_GetAttr(top, fd_name.handle), primitive, args, params);
        Py_DECREF(top);
        return out;
    }
    PyObject *kernel = PyObject_GetAttr(primitive, fd_name.kernel);
    if (!kernel) return NULL;
    /* An inner loop never warns, so it needs no context. */
    if (!Py_IS_TYPE(kernel, &fd_ufunc_kernel_type) || !fd_run_loop(kernel, args, &out))
        out = call_quietly(kernel, args, params);
    Py_DECREF(kernel);
    if (!out) explain(primitive, args, params);
    return out;
}

static PyObject *call(PyObject *primitive, PyObject *args, PyObject *params) {
    if (PyDict_GET_SIZE(fd_watchers)) {
        PyObject *thread = PyLong_FromUnsignedLong(PyThread_get_thread_ident());
        PyObject *watcher = thread ? PyDict_GetItemWithError(fd_watchers, thread) : NULL;
        Py_XDECREF(thread);
        if (watcher || PyErr_Occurred()) return hand_to(Py_XNewRef(watcher), primitive, args, params);
    }
    return apply(primitive, args, params);
}

PyObject *fd_unwatched(PyObject *Py_UNUSED(module), PyObject *args, PyObject *params) {
    PyObject *primitive = PyTuple_GetItem(args, 0);
    PyObject *operands = primitive ? PyTuple_GetSlice(args, 1, PY_SSIZE_T_MAX) : NULL;
    PyObject *out = operands ? apply(primitive, operands, params) : NULL;
    Py_XDECREF(operands);
    return out;
}

PyTypeObject fd_dispatcher_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "fandhe.core.dispatch.Dispatcher",
    .tp_basicsize = sizeof(PyObject),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_new = PyType_GenericNew,
    .tp_call = call,
};
