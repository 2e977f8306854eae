/* The module's table of contents. */

#define FD_MODULE
#include "dispatch.h"

fd_names fd_name;
PyObject *fd_quiet, *fd_watchers;
PyTypeObject *fd_tracer_type;

#define FUNCTION(function) (PyCFunction)(void (*)(void)) function

static PyObject *loop_address(PyObject *Py_UNUSED(module), PyObject *args) {
    PyUFuncObject *ufunc;
    int number;
    if (!PyArg_ParseTuple(args, "O!i", &PyUFunc_Type, &ufunc, &number)) return NULL;
    if (number < 0 || number >= ufunc->ntypes || !ufunc->functions || !ufunc->functions[number])
        return PyErr_Format(PyExc_IndexError, "%s has no inner loop %d.", ufunc->name, number);
    return Py_BuildValue("NN", PyLong_FromVoidPtr((void *)ufunc->functions[number]),
                         PyLong_FromVoidPtr(ufunc->data ? ufunc->data[number] : NULL));
}

static PyObject *host_entry(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored)) {
    return PyLong_FromVoidPtr((void *)fd_call_host);
}

static PyObject *stack_address(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored)) {
    return PyLong_FromVoidPtr(__builtin_frame_address(0));
}

static PyMethodDef functions[] = {
    {"unwatched", FUNCTION(fd_unwatched), METH_VARARGS | METH_KEYWORDS, NULL},
    {"use_library", fd_use_library, METH_O, NULL},
    {"loop_address", loop_address, METH_VARARGS, NULL},
    {"host_entry", host_entry, METH_NOARGS, NULL},
    {"take_host_error", fd_take_host_error, METH_NOARGS, NULL},
    {"stack_address", stack_address, METH_NOARGS, NULL},
    {"recycle_buffers", fd_recycle_buffers, METH_NOARGS, NULL},
    {"matmul", FUNCTION(fd_array_matmul), METH_FASTCALL, NULL},
    {"vector_map", fd_array_map, METH_VARARGS, NULL},
    {"convert_half", FUNCTION(fd_convert_half), METH_FASTCALL, NULL},
    {"move_rows", fd_array_rows, METH_VARARGS, NULL},
    {"reduce", FUNCTION(fd_reduce), METH_FASTCALL, NULL},
    {"pull_partials", FUNCTION(fd_pull_partials), METH_FASTCALL, NULL},
    {"record", FUNCTION(fd_record), METH_FASTCALL, NULL},
    {"sweep", FUNCTION(fd_sweep), METH_FASTCALL, NULL},
    {0},
};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, .m_name = "fandhe.core.dispatch", .m_size = -1, .m_methods = functions,
};

static int find_tracer_type(void) {
    PyObject *traces = PyImport_ImportModule("fandhe.core.trace");
    if (!traces) return -1;
    fd_tracer_type = (PyTypeObject *)PyObject_GetAttrString(traces, "Tracer");
    Py_DECREF(traces);
    return fd_tracer_type ? 0 : -1;
}

/* Wrapped so, a function binds to an instance as one written in Python does. */
static int make_method(PyObject *module, const char *name) {
    PyObject *function = PyObject_GetAttrString(module, name);
    PyObject *method = function ? PyInstanceMethod_New(function) : NULL;
    const int failed = PyModule_AddObjectRef(module, name, method);
    Py_XDECREF(function);
    Py_XDECREF(method);
    return failed;
}

PyMODINIT_FUNC PyInit_dispatch(void) {
    if (PyArray_ImportNumPyAPI() < 0 || PyUFunc_ImportUFuncAPI() < 0 || find_tracer_type() < 0) return NULL;
#define INTERN(name) if (!(fd_name.name = PyUnicode_InternFromString(#name))) return NULL;
    FD_NAMES(INTERN)
    PyObject *module = PyModule_Create(&definition);
    if (!module) return NULL;
    if (PyModule_AddObjectRef(module, "QUIET", fd_quiet = PyContext_New()) < 0 ||
        PyModule_AddObjectRef(module, "WATCHERS", fd_watchers = PyDict_New()) < 0 ||
        PyModule_AddType(module, &fd_dispatcher_type) < 0 ||
        PyModule_AddType(module, &fd_ufunc_kernel_type) < 0 || PyType_Ready(&fd_links_type) < 0 ||
        make_method(module, "record") < 0 || make_method(module, "pull_partials") < 0 ||
        fd_add_ufuncs(module) < 0)
        Py_CLEAR(module);
    return module;
}
