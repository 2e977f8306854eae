/* How compiled code calls Python.
 *
 * A cffi callback would need memory that is both writable and executable, which SELinux, systemd's
 * MemoryDenyWriteExecute and macOS's hardened runtime can refuse.
 */

#include "dispatch.h"

/* What this thread's last host call raised, until `fd_take_host_error`. */
static _Thread_local PyObject *failure;

/* Runs `host(number, addresses)`. Returns 1 if that raises. */
int fd_call_host(void *host, int64_t number, void *const *addresses) {
    const PyGILState_STATE state = PyGILState_Ensure();
    PyObject *result = PyObject_CallFunction(host, "LN", (long long)number, PyLong_FromVoidPtr((void *)addresses));
    const int failed = !result;
    Py_XDECREF(result);
    if (failed) {
        PyObject *kind, *error, *frames;
        PyErr_Fetch(&kind, &error, &frames);
        PyErr_NormalizeException(&kind, &error, &frames);
        if (frames) PyException_SetTraceback(error, frames);
        Py_XDECREF(kind);
        Py_XDECREF(frames);
        Py_XSETREF(failure, error);
    }
    PyGILState_Release(state);
    return failed;
}

PyObject *fd_take_host_error(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored)) {
    PyObject *error = failure ? failure : Py_NewRef(Py_None);
    failure = NULL;
    return error;
}
