/* Reverse mode for an elementwise primitive: saving what its partial derivatives read, and multiplying by
 * them later. It is `Elementwise.pull` of fandhe/primitives/elementwise.py, made faster. */

#include "dispatch.h"

enum { MOST_OPERANDS = 3 };

/* The pullback. An operand that needs no cotangent has no `partial`. */
typedef struct {
    PyObject_HEAD
    PyObject *primitive;
    Py_ssize_t count;
    struct {
        PyObject *partial, *saved, *shape;
    } links[MOST_OPERANDS];
} Links;

/* `keep` would return these as they are. */
static int needs_no_snapshot(PyObject *value) {
    return PyArray_CheckExact(value) ? PyArray_ISWRITEABLE((PyArrayObject *)value)
                                     : PyArray_IsScalar(value, Generic);
}

/* `reads` numbers the result 0, and the operands from 1. */
static PyObject *save(PyObject *reads, PyObject *out, PyObject *args, PyObject *keep) {
    const Py_ssize_t count = PyTuple_Size(reads);
    PyObject *saved = count < 0 ? NULL : PyTuple_New(count);
    for (Py_ssize_t i = 0; saved && i < count; i++) {
        const Py_ssize_t place = PyLong_AsSsize_t(PyTuple_GET_ITEM(reads, i));
        PyObject *value = place ? PyTuple_GetItem(args, place - 1) : out;
        if (value) value = needs_no_snapshot(value) ? Py_NewRef(value) : PyObject_CallOneArg(keep, value);
        PyTuple_SET_ITEM(saved, i, value);
        if (!value) Py_CLEAR(saved);
    }
    return saved;
}

static int fill(Links *self, PyObject *out, PyObject *args, PyObject *needs, PyObject *keep) {
    PyObject *partials = PyObject_GetAttr(self->primitive, fd_name.partials);
    PyObject *reads = partials ? PyObject_GetAttr(self->primitive, fd_name._reads) : NULL;
    int failed = !reads;
    for (Py_ssize_t i = 0; !failed && i < self->count; i++) {
        PyObject *partial = PyTuple_GetItem(partials, i),
                 *places = partial ? PyTuple_GetItem(reads, i) : NULL;
        if ((failed = !places) || partial == Py_None || PyTuple_GET_ITEM(needs, i) != Py_True) continue;
        self->links[i].partial = Py_NewRef(partial);
        failed = !(self->links[i].saved = save(places, out, args, keep)) ||
                 !(self->links[i].shape = PyObject_GetAttr(PyTuple_GET_ITEM(args, i), fd_name.shape));
    }
    Py_XDECREF(partials);
    Py_XDECREF(reads);
    return -failed;
}

PyObject *fd_pull_partials(PyObject *Py_UNUSED(module), PyObject *const *given, Py_ssize_t count) {
    if (count != 5 || !PyTuple_Check(given[1]) || !PyTuple_Check(given[2]) ||
        PyTuple_GET_SIZE(given[1]) != PyTuple_GET_SIZE(given[2]) ||
        PyTuple_GET_SIZE(given[1]) > MOST_OPERANDS)
        return PyErr_Format(PyExc_TypeError, "pull: expected tuples of up to %d operands and flags.",
                            MOST_OPERANDS);
    PyObject *primitive = given[0], *args = given[1], *out = PyObject_Call(primitive, args, NULL),
             *pair = NULL;
    Links *links = out ? (Links *)fd_links_type.tp_alloc(&fd_links_type, 0) : NULL;
    if (links) {
        links->primitive = Py_NewRef(primitive);
        links->count = PyTuple_GET_SIZE(args);
        if (fill(links, out, args, given[2], given[4]) == 0) pair = PyTuple_Pack(2, out, links);
    }
    Py_XDECREF(out);
    Py_XDECREF(links);
    return pair;
}

static int has_shape(PyObject *term, PyObject *shape) {
    PyObject *own = PyObject_GetAttr(term, fd_name.shape);
    const int same = own ? PyObject_RichCompareBool(own, shape, Py_EQ) : -1;
    Py_XDECREF(own);
    return same;
}

/* `primitive.name(first, second)`. It consumes the reference to `first`, which may be NULL. */
static PyObject *ask(PyObject *primitive, PyObject *name, PyObject *first, PyObject *second) {
    PyObject *result =
        first ? PyObject_VectorcallMethod(name, (PyObject *[]){primitive, first, second}, 3, NULL) : NULL;
    Py_XDECREF(first);
    return result;
}

static PyObject *term_for(const Links *self, Py_ssize_t i, PyObject *cotangent) {
    PyObject *partial = self->links[i].partial, *term;
    if (!partial) Py_RETURN_NONE;
    if (PyLong_Check(partial) && PyLong_AsLong(partial) == 1) {
        term = Py_NewRef(cotangent);
    } else {
        PyObject *slope = PyCallable_Check(partial) ? PyObject_Call(partial, self->links[i].saved, NULL)
                                                    : Py_NewRef(partial);
        term = ask(self->primitive, fd_name.scale_back, slope, cotangent);
    }
    const int fits = term ? has_shape(term, self->links[i].shape) : -1;
    if (fits < 0) Py_CLEAR(term);
    return fits ? term : ask(self->primitive, fd_name.sum_to, term, self->links[i].shape);
}

static PyObject *call(PyObject *object, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    const Links *self = (Links *)object;
    PyObject *cotangent = PyTuple_GetItem(args, 0), *terms = cotangent ? PyTuple_New(self->count) : NULL;
    for (Py_ssize_t i = 0; terms && i < self->count; i++) {
        PyTuple_SET_ITEM(terms, i, term_for(self, i, cotangent));
        if (!PyTuple_GET_ITEM(terms, i)) Py_CLEAR(terms);
    }
    return terms;
}

/* A saved tracer leads back to its trace, and so to an outer record: cycles are possible. */
static int traverse(PyObject *object, visitproc visit, void *arg) {
    for (int i = 0; i < MOST_OPERANDS; i++) Py_VISIT(((Links *)object)->links[i].saved);
    return 0;
}

static void destroy(PyObject *object) {
    Links *self = (Links *)object;
    PyObject_GC_UnTrack(object);
    Py_XDECREF(self->primitive);
    for (int i = 0; i < MOST_OPERANDS; i++) {
        Py_XDECREF(self->links[i].partial);
        Py_XDECREF(self->links[i].saved);
        Py_XDECREF(self->links[i].shape);
    }
    Py_TYPE(object)->tp_free(object);
}

PyTypeObject fd_links_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "fandhe.core.dispatch.Links",
    .tp_basicsize = sizeof(Links),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .tp_traverse = traverse,
    .tp_dealloc = destroy,
    .tp_call = call,
};
