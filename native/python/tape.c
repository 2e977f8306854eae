/* The two inner loops of reverse mode: recording an operation, and running the record backwards.
 * They are `ReverseTrace.process` and `sweep` of fandhe/interpreters/vjp.py, made faster. */

#include "dispatch.h"

/* Sets an attribute, and consumes the reference to `value`, which may be NULL. */
static int give(PyObject *object, PyObject *name, PyObject *value) {
    const int failed = !value || PyObject_SetAttr(object, name, value) < 0;
    Py_XDECREF(value);
    return -failed;
}

/* Fills three tuples: each operand without this trace's tracer, its slot or None, and whether it has one. */
static int unwrap(PyObject *trace, PyObject *type, PyObject *args, PyObject *primals, PyObject *parents,
                  PyObject *needs) {
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(args); i++) {
        PyObject *arg = PyTuple_GET_ITEM(args, i);
        int own = 0;
        if ((PyObject *)Py_TYPE(arg) == type) {
            PyObject *owner = PyObject_GetAttr(arg, fd_name.trace);
            if (!owner) return -1;
            own = owner == trace;
            Py_DECREF(owner);
        }
        PyTuple_SET_ITEM(needs, i, PyBool_FromLong(own));
        PyTuple_SET_ITEM(primals, i, own ? PyObject_GetAttr(arg, fd_name.primal) : Py_NewRef(arg));
        if (!PyTuple_GET_ITEM(primals, i)) return -1;
        PyTuple_SET_ITEM(parents, i, own ? PyObject_GetAttr(arg, fd_name.slot) : Py_NewRef(Py_None));
        if (!PyTuple_GET_ITEM(parents, i)) return -1;
    }
    return 0;
}

/* Whether a traced operand is float16 or bfloat16, the only floats of two bytes. -1 on error. */
static int traces_half(PyObject *args, PyObject *needs) {
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(args); i++) {
        if (PyTuple_GET_ITEM(needs, i) != Py_True) continue;
        PyObject *dtype = PyObject_GetAttr(PyTuple_GET_ITEM(args, i), fd_name.dtype);
        if (!dtype) return -1;
        const int half = PyArray_DescrCheck(dtype) && PyDataType_ELSIZE((PyArray_Descr *)dtype) == 2;
        Py_DECREF(dtype);
        if (half) return 1;
    }
    return 0;
}

/* `out` in a tracer with `slot`, unless its dtype has no derivatives. */
static PyObject *wrap(PyObject *trace, PyTypeObject *type, PyObject *out, PyObject *slot) {
    PyObject *dtype = PyObject_GetAttr(out, fd_name.dtype), *tracer = NULL;
    if (!dtype) return NULL;
    if (!PyArray_DescrCheck(dtype)) {
        PyErr_Format(PyExc_TypeError, "record: %R is not a NumPy dtype.", dtype);
    } else if (!strchr("fcV", ((PyArray_Descr *)dtype)->kind)) { /* bfloat16's kind is V */
        tracer = Py_NewRef(out);
    } else if ((tracer = type->tp_alloc(type, 0))) {
        if (PyObject_SetAttr(tracer, fd_name.trace, trace) || PyObject_SetAttr(tracer, fd_name.primal, out) ||
            PyObject_SetAttr(tracer, fd_name.slot, slot) || PyObject_SetAttr(tracer, fd_name.dtype, dtype) ||
            give(tracer, fd_name.shape, PyObject_GetAttr(out, fd_name.shape)))
            Py_CLEAR(tracer);
    }
    Py_DECREF(dtype);
    return tracer;
}

static PyObject *record_one(PyObject *trace, PyObject *type, PyObject *out, PyObject *pullback,
                            PyObject *parents) {
    /* Nothing between reading the count and raising it lets another thread run. */
    const Py_ssize_t number = fd_integer(trace, fd_name.slots);
    if (number < 0 || give(trace, fd_name.slots, PyLong_FromSsize_t(number + 1))) return NULL;
    PyObject *slot = PyLong_FromSsize_t(number), *result = NULL;
    PyObject *node = slot ? PyTuple_Pack(3, pullback, parents, slot) : NULL;
    PyObject *nodes = node ? PyObject_GetAttr(trace, fd_name.nodes) : NULL;
    if (nodes && PyList_Append(nodes, node) == 0) result = wrap(trace, (PyTypeObject *)type, out, slot);
    Py_XDECREF(slot);
    Py_XDECREF(node);
    Py_XDECREF(nodes);
    return result;
}

static int note_roots(PyObject *trace, PyObject *primitive, PyObject *args, PyObject *params, PyObject *out) {
    const int makes_roots = fd_flag(primitive, fd_name.makes_roots);
    if (makes_roots <= 0) return makes_roots;
    PyObject *nothing = PyObject_VectorcallMethod(
        fd_name.note_roots, (PyObject *[]){trace, primitive, args, params, out}, 5, NULL);
    Py_XDECREF(nothing);
    return nothing ? 0 : -1;
}

PyObject *fd_record(PyObject *Py_UNUSED(module), PyObject *const *given, Py_ssize_t count) {
    if (count != 4 || !PyTuple_Check(given[2]) || !PyDict_Check(given[3]))
        return PyErr_Format(PyExc_TypeError, "record: expected a trace, a primitive, a tuple and a dict.");
    PyObject *trace = given[0], *primitive = given[1], *args = given[2], *params = given[3];
    PyObject *type = NULL, *keep = NULL, *pulled = NULL, *result = NULL;
    count = PyTuple_GET_SIZE(args);
    PyObject *primals = PyTuple_New(count), *parents = PyTuple_New(count), *needs = PyTuple_New(count);
    if (!primals || !parents || !needs || !(type = PyObject_GetAttr(trace, fd_name.tracer))) goto done;
    if (unwrap(trace, type, args, primals, parents, needs) < 0) goto done;

    const int differentiable = fd_flag(primitive, fd_name.differentiable);
    if (differentiable == 0) result = PyObject_Call(primitive, primals, params);
    if (differentiable <= 0 || !(keep = PyObject_GetAttr(trace, fd_name.keep))) goto done;
    const int multiple = fd_flag(primitive, fd_name.multiple);
    const int indirect = multiple ? multiple : traces_half(args, needs);
    if (indirect < 0) goto done;
    PyObject *to_trace[] = {trace, primitive, primals, parents, params};
    PyObject *to_primitive[] = {primitive, primals, needs, params, keep};
    pulled = PyObject_VectorcallMethod(fd_name.pull, indirect ? to_trace : to_primitive, 5, NULL);
    PyObject *out, *pullback;
    if (!pulled || !PyArg_UnpackTuple(pulled, "pull", 2, 2, &out, &pullback)) goto done;

    if (!multiple)
        result = record_one(trace, type, out, pullback, parents);
    else
        result = PyObject_VectorcallMethod(fd_name.record_several,
                                           (PyObject *[]){trace, out, pullback, parents}, 4, NULL);
    if (result && note_roots(trace, primitive, args, params, result) < 0) Py_CLEAR(result);
done:
    Py_XDECREF(primals);
    Py_XDECREF(parents);
    Py_XDECREF(needs);
    Py_XDECREF(type);
    Py_XDECREF(keep);
    Py_XDECREF(pulled);
    return result;
}

/* Where a slot's sum is kept, or NULL on error. */
static PyObject **sum_at(PyObject *sums, PyObject *slot) {
    const Py_ssize_t i = PyLong_AsSsize_t(slot);
    if (i >= 0 && i < PyList_GET_SIZE(sums)) return &PyList_GET_ITEM(sums, i);
    if (!PyErr_Occurred()) PyErr_Format(PyExc_IndexError, "sweep: there is no slot %zd.", i);
    return NULL;
}

/* Takes the cotangent of a slot out of `sums`, or a list for a range of slots. None if there is none. */
static PyObject *take(PyObject *sums, PyObject *slots) {
    if (PyLong_Check(slots)) {
        PyObject **place = sum_at(sums, slots), *sum = place ? *place : NULL;
        if (place) *place = Py_NewRef(Py_None);
        if (sum && PyCallable_Check(sum)) Py_SETREF(sum, PyObject_CallNoArgs(sum)); /* a WatchedSum */
        return sum;
    }
    PyObject *each = PySequence_List(slots);
    int found = 0;
    for (Py_ssize_t i = 0; each && i < PyList_GET_SIZE(each); i++) {
        PyObject *sum = take(sums, PyList_GET_ITEM(each, i));
        found |= sum != Py_None;
        if (!sum || PyList_SetItem(each, i, sum) < 0) Py_CLEAR(each);
    }
    if (each && !found) Py_SETREF(each, Py_NewRef(Py_None));
    return each;
}

static int distribute(PyObject *sums, PyObject *parents, PyObject *terms, PyObject *accumulate) {
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(parents); i++) {
        PyObject *slot = PyTuple_GET_ITEM(parents, i);
        if (slot == Py_None) continue;
        PyObject *term = PySequence_GetItem(terms, i), **place = term ? sum_at(sums, slot) : NULL;
        int failed = !place;
        if (place && term != Py_None) {
            if (*place == Py_None && (PyArray_CheckExact(term) || PyArray_IsScalar(term, Generic))) {
                Py_SETREF(*place, Py_NewRef(term));
            } else {
                PyObject *nothing =
                    PyObject_Vectorcall(accumulate, (PyObject *[]){sums, slot, term}, 3, NULL);
                failed = !nothing;
                Py_XDECREF(nothing);
            }
        }
        Py_XDECREF(term);
        if (failed) return -1;
    }
    return 0;
}

static int run_node(PyObject *node, PyObject *sums, PyObject *accumulate) {
    if (!PyTuple_Check(node) || PyTuple_GET_SIZE(node) != 3 || !PyTuple_Check(PyTuple_GET_ITEM(node, 1)))
        return PyErr_Format(PyExc_TypeError, "sweep: %R is not a node.", node), -1;
    PyObject *cotangent = take(sums, PyTuple_GET_ITEM(node, 2));
    if (!cotangent) return -1;
    if (cotangent == Py_None) {
        Py_DECREF(cotangent);
        return 0;
    }
    PyObject *terms = PyObject_CallOneArg(PyTuple_GET_ITEM(node, 0), cotangent);
    /* A patch can work in place only once nothing here refers to the cotangent. */
    Py_DECREF(cotangent);
    const int failed = !terms || distribute(sums, PyTuple_GET_ITEM(node, 1), terms, accumulate);
    Py_XDECREF(terms);
    return -failed;
}

PyObject *fd_sweep(PyObject *Py_UNUSED(module), PyObject *const *given, Py_ssize_t count) {
    if (count != 3 || !PyList_Check(given[0]) || !PyList_Check(given[1]))
        return PyErr_Format(PyExc_TypeError, "sweep: expected two lists and a function.");
    PyObject *nodes = given[0];
    while ((count = PyList_GET_SIZE(nodes))) {
        PyObject *node = Py_NewRef(PyList_GET_ITEM(nodes, count - 1));
        const int failed =
            PyList_SetSlice(nodes, count - 1, count, NULL) || run_node(node, given[1], given[2]);
        Py_DECREF(node);
        if (failed || PyErr_CheckSignals()) return NULL;
    }
    Py_RETURN_NONE;
}
