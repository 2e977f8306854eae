/* UfuncKernel: runs a ufunc's inner loop directly. Promotion and the iterator, which a primitive does not
 * need, are most of the cost of a small call. A large one is shared among the native library's threads. */

#include "dispatch.h"

enum {
    MOST_OPERANDS = 3,
    MOST_AXES = 8,
    /* NumPy's iterator reorders and buffers awkward layouts. That pays past a few elements if rows are
     * strided, and past a few rows if they are short. */
    FEW = 256,
    LONG_ROW = 16,
    TASK = 1 << 15, /* elements */
};

typedef struct {
    PyObject_HEAD
    PyUFuncObject *ufunc;
    PyObject *otherwise;
    Py_ssize_t limit;
    int is_power;
    /* The place of a loop in the ufunc's table, plus one, by the type number of its last operand. */
    short loops[NPY_DOUBLE + 1];
} UfuncKernel;

/* One call. The result follows the operands, and axis 0 is the innermost. */
typedef struct {
    PyUFuncGenericFunction loop;
    void *data;
    int count, rank;
    char *starts[MOST_OPERANDS + 1];
    npy_intp size, shape[MOST_AXES], strides[MOST_AXES][MOST_OPERANDS + 1];
} Work;

/* Adds an operand to `work`. Returns its type number, or -1 if NumPy has to deal with it. */
static int add_operand(Work *work, PyObject *operand) {
    const int i = work->count++;
    if (Py_IS_TYPE(operand, &PyDoubleArrType_Type))
        return work->starts[i] = (char *)&PyArrayScalar_VAL(operand, Double), NPY_DOUBLE;
    if (Py_IS_TYPE(operand, &PyFloatArrType_Type))
        return work->starts[i] = (char *)&PyArrayScalar_VAL(operand, Float), NPY_FLOAT;
    if (Py_IS_TYPE(operand, &PyBoolArrType_Type))
        return work->starts[i] = (char *)&PyArrayScalar_VAL(operand, Bool), NPY_BOOL;
    PyArrayObject *array = (PyArrayObject *)operand;
    if (!PyArray_CheckExact(operand) || !PyArray_ISBEHAVED_RO(array) || PyArray_NDIM(array) > MOST_AXES)
        return -1;
    const int rank = PyArray_NDIM(array);
    while (work->rank < rank) work->shape[work->rank++] = 1;
    for (int axis = 0; axis < rank; axis++) {
        const npy_intp size = PyArray_DIM(array, rank - 1 - axis);
        if (size == 1) continue;
        if (work->shape[axis] != 1 && work->shape[axis] != size) return -1;
        work->shape[axis] = size;
        work->strides[axis][i] = PyArray_STRIDE(array, rank - 1 - axis);
    }
    work->starts[i] = PyArray_BYTES(array);
    return PyArray_TYPE(array);
}

/* Joins neighbouring axes that every operand steps through as one. At least one axis is left. */
static void merge_axes(Work *work) {
    int last = 0;
    if (!work->rank) work->shape[0] = 1;
    for (int axis = 1; axis < work->rank; axis++) {
        if (work->shape[axis] == 1) continue;
        int joins = 1;
        for (int i = 0; i < work->count; i++)
            joins &= work->strides[axis][i] == work->strides[last][i] * work->shape[last];
        if (joins) {
            work->shape[last] *= work->shape[axis];
        } else {
            last += work->shape[last] != 1;
            work->shape[last] = work->shape[axis];
            memmove(work->strides[last], work->strides[axis], sizeof work->strides[0]);
        }
    }
    work->rank = last + 1;
}

static int has_dense_rows(const Work *work, PyObject *args) {
    for (int i = 0; i < work->count; i++) {
        const npy_intp stride = work->strides[0][i];
        if (stride && stride != PyArray_ITEMSIZE((PyArrayObject *)PyTuple_GET_ITEM(args, i))) return 0;
    }
    return work->shape[0] >= LONG_ROW || work->size <= FEW * work->shape[0];
}

/* Whether an operand with axes would reach the loop as a scalar does, with a step of 0. */
static int passes_for_scalar(const Work *work, PyObject *args) {
    for (int i = 0; i < work->count; i++) {
        PyObject *operand = PyTuple_GET_ITEM(args, i);
        if (!work->strides[0][i] && PyArray_CheckExact(operand) && PyArray_NDIM((PyArrayObject *)operand))
            return 1;
    }
    return 0;
}

/* Computes the elements [task * TASK, (task + 1) * TASK) of the result. */
static void run_task(void *context, int64_t task) {
    const Work *work = context;
    npy_intp index[MOST_AXES] = {0}, left = Py_MIN(TASK, work->size - task * TASK);
    for (npy_intp axis = 0, rest = task * TASK; rest; rest /= work->shape[axis++])
        index[axis] = rest % work->shape[axis];
    while (left) {
        char *places[MOST_OPERANDS + 1];
        for (int i = 0; i <= work->count; i++) {
            places[i] = work->starts[i];
            for (int axis = 0; axis < work->rank; axis++) places[i] += index[axis] * work->strides[axis][i];
        }
        const npy_intp length = Py_MIN(left, work->shape[0] - index[0]);
        work->loop(places, &length, work->strides[0], work->data);
        left -= length;
        index[0] = 0;
        for (int axis = 1; axis < work->rank && ++index[axis] == work->shape[axis]; axis++) index[axis] = 0;
    }
}

int fd_run_loop(PyObject *self, PyObject *args, PyObject **out) {
    const UfuncKernel *kernel = (UfuncKernel *)self;
    const PyUFuncObject *ufunc = kernel->ufunc;
    if (PyTuple_GET_SIZE(args) != ufunc->nin) return 0;
    Work work = {.size = 1};
    int types[MOST_OPERANDS], last = -1;
    for (int i = 0; i < ufunc->nin; i++)
        if ((last = types[i] = add_operand(&work, PyTuple_GET_ITEM(args, i))) < 0) return 0;
    if (last < 0 || last > NPY_DOUBLE || !kernel->loops[last]) return 0;
    const int loop = kernel->loops[last] - 1, rank = work.rank;
    const char *signature = ufunc->types + loop * ufunc->nargs;
    for (int i = 0; i < ufunc->nin; i++)
        if (types[i] != signature[i]) return 0;

    npy_intp shape[MOST_AXES];
    for (int axis = 0; axis < rank; axis++) {
        shape[rank - 1 - axis] = work.shape[axis];
        if (__builtin_mul_overflow(work.size, work.shape[axis], &work.size)) return 0;
    }
    if (!work.size || work.size >= kernel->limit) return 0;
    merge_axes(&work);
    if (work.size > FEW && !has_dense_rows(&work, args)) return 0;
    /* These loops give other results for a scalar: a power of 0.5 becomes a square root, which is NaN at
     * -inf, and booleans are compared as bytes, though any byte but 0 is true. */
    if ((kernel->is_power || last == NPY_BOOL) && passes_for_scalar(&work, args)) return 0;

    PyArrayObject *result = (PyArrayObject *)fd_new_result(rank, shape, signature[ufunc->nin], work.size);
    if (!result) return -1;
    work.starts[work.count] = PyArray_BYTES(result);
    for (npy_intp axis = 0, stride = PyArray_ITEMSIZE(result); axis < work.rank; stride *= work.shape[axis++])
        work.strides[axis][work.count] = stride;
    work.loop = ufunc->functions[loop];
    work.data = ufunc->data ? ufunc->data[loop] : NULL;
    if (fd_run_tasks(run_task, &work, (work.size + TASK - 1) / TASK, work.size > TASK) < 0) {
        Py_DECREF(result);
        return -1;
    }
    return (*out = PyArray_Return(result)) ? 1 : -1;
}

static PyObject *call(PyObject *self, PyObject *args, PyObject *params) {
    PyObject *out = NULL;
    const int plain = !params || !PyDict_GET_SIZE(params);
    return plain && fd_run_loop(self, args, &out)
               ? out
               : PyObject_Call(((UfuncKernel *)self)->otherwise, args, params);
}

/* A loop is taken if its operands are all of one type of `kinds`, but for a leading mask. */
static void choose_loops(UfuncKernel *kernel, const char *kinds) {
    const PyUFuncObject *ufunc = kernel->ufunc;
    for (int loop = ufunc->ntypes - 1; loop >= 0; loop--) {
        const char *types = ufunc->types + loop * ufunc->nargs;
        const int last = types[ufunc->nin - 1];
        const char kind = last == NPY_BOOL           ? 'b'
                          : last >= NPY_FLOAT        ? 'f'
                          : PyTypeNum_ISSIGNED(last) ? 'i'
                                                     : 'u';
        int fits = last <= NPY_DOUBLE && strchr(kinds, kind) && ufunc->functions && ufunc->functions[loop];
        for (int i = 0; i < ufunc->nin; i++) fits &= types[i] == last || (i == 0 && types[i] == NPY_BOOL);
        if (fits) kernel->loops[last] = (short)(loop + 1);
    }
}

static PyObject *make(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    static char *names[] = {"ufunc", "kinds", "otherwise", "limit", NULL};
    PyUFuncObject *ufunc;
    PyObject *otherwise = NULL;
    const char *kinds;
    Py_ssize_t limit = PY_SSIZE_T_MAX;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "O!s|On:UfuncKernel", names, &PyUFunc_Type, &ufunc,
                                     &kinds, &otherwise, &limit))
        return NULL;
    if (ufunc->core_enabled || ufunc->nout != 1 || ufunc->nin < 1 || ufunc->nin > MOST_OPERANDS)
        return PyErr_Format(PyExc_ValueError,
                            "UfuncKernel: %s is not elementwise with one result and 1 to %d operands.",
                            ufunc->name, MOST_OPERANDS);
    UfuncKernel *kernel = (UfuncKernel *)type->tp_alloc(type, 0);
    if (!kernel) return NULL;
    kernel->ufunc = (PyUFuncObject *)Py_NewRef(ufunc);
    kernel->otherwise = Py_NewRef(otherwise ? otherwise : (PyObject *)ufunc);
    kernel->limit = limit;
    kernel->is_power = ufunc->name && !strcmp(ufunc->name, "power");
    choose_loops(kernel, kinds);
    return (PyObject *)kernel;
}

static void destroy(PyObject *self) {
    Py_DECREF(((UfuncKernel *)self)->ufunc);
    Py_DECREF(((UfuncKernel *)self)->otherwise);
    Py_TYPE(self)->tp_free(self);
}

PyTypeObject fd_ufunc_kernel_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "fandhe.core.dispatch.UfuncKernel",
    .tp_basicsize = sizeof(UfuncKernel),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = make,
    .tp_dealloc = destroy,
    .tp_call = call,
};
