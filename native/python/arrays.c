/* The native library's kernels, on NumPy arrays. Reading an array's address and strides from Python would
 * cost more than a small product does. */

#include "dispatch.h"

static PyObject *library_finder;

PyObject *fd_use_library(PyObject *Py_UNUSED(module), PyObject *finder) {
    Py_XSETREF(library_finder, Py_NewRef(finder));
    Py_RETURN_NONE;
}

static const fd_library *find_library(void) {
    static const fd_library *library;
    if (library) return library;
    if (!library_finder)
        return PyErr_Format(PyExc_ImportError, "fandhe.backends has not been imported."), NULL;
    PyObject *address = PyObject_CallNoArgs(library_finder);
    if (!address) return NULL;
    library = PyLong_AsVoidPtr(address);
    Py_DECREF(address);
    return library;
}

int fd_run_tasks(fd_task run, void *context, int64_t count, int large) {
    if (!large) {
        for (int64_t task = 0; task < count; task++) run(context, task);
        return 0;
    }
    const fd_library *library = find_library();
    if (!library) return -1;
    Py_BEGIN_ALLOW_THREADS
    library->parallel(run, context, count);
    Py_END_ALLOW_THREADS
    return 0;
}

static int is_real(PyArrayObject *x) {
    return (PyArray_TYPE(x) == NPY_FLOAT || PyArray_TYPE(x) == NPY_DOUBLE) && PyArray_ISBEHAVED_RO(x);
}

/* Of the dtypes that fandhe takes, bfloat16 is the only one from outside NumPy. */
static int half_format(PyArrayObject *x) {
    if (PyArray_ITEMSIZE(x) != 2 || !PyArray_ISBEHAVED_RO(x)) return FD_AS_RESULT;
    return PyArray_TYPE(x) == NPY_HALF ? FD_FLOAT16 : PyArray_ISUSERDEF(x) ? FD_BFLOAT16 : FD_AS_RESULT;
}

static const fd_kernels *kernels_for(PyArrayObject *x) {
    const fd_library *library = find_library();
    return library ? library->kernels_for((int)PyArray_ITEMSIZE(x)) : NULL;
}

static int64_t stride(PyArrayObject *x, int axis) {
    return PyArray_DIM(x, axis) == 1 ? 0 : PyArray_STRIDE(x, axis) / PyArray_ITEMSIZE(x);
}

/* Raises ValueError. `format` has a %S for an attribute of each array. */
static PyObject *refuse(const char *format, PyObject *name, PyArrayObject *a, PyArrayObject *b) {
    PyObject *first = PyObject_GetAttr((PyObject *)a, name);
    PyObject *second = first ? PyObject_GetAttr((PyObject *)b, name) : NULL;
    if (second) PyErr_Format(PyExc_ValueError, format, first, second);
    Py_XDECREF(first);
    Py_XDECREF(second);
    return NULL;
}

PyObject *fd_array_matmul(PyObject *Py_UNUSED(module), PyObject *const *given, Py_ssize_t count) {
    if (count != 5 || !PyArray_Check(given[0]) || !PyArray_Check(given[1]) ||
        (given[3] != Py_None && !PyArray_Check(given[3])))
        return PyErr_Format(PyExc_TypeError, "matmul: expected NumPy arrays.");
    PyArrayObject *a = (PyArrayObject *)given[0], *b = (PyArrayObject *)given[1];
    PyArrayObject *bias = given[3] == Py_None ? NULL : (PyArrayObject *)given[3];
    const int row = PyArray_NDIM(a) - 2, col = row + 1, a_format = half_format(a), b_format = half_format(b);
    PyArrayObject *wide = a_format ? b : a;
    const int type = PyArray_TYPE(wide);
    const int mixed = (a_format || b_format) && type == NPY_FLOAT && PyArray_SIZE(a) && PyArray_SIZE(b);
    if (!is_real(wide) || !(mixed || (is_real(b) && PyArray_TYPE(a) == PyArray_TYPE(b))))
        return refuse("matmul: expected two aligned float32 or float64 arrays, got %S and %S.", fd_name.dtype,
                      a, b);
    if (row < 0 || PyArray_NDIM(b) != col + 1)
        return refuse("matmul: expected equal ranks of at least 2, got shapes %S and %S.", fd_name.shape, a,
                      b);
    if (PyArray_DIM(a, col) != PyArray_DIM(b, row))
        return refuse("matmul: the inner sizes of shapes %S and %S differ.", fd_name.shape, a, b);
    if (bias && (PyArray_TYPE(bias) != type || !PyArray_ISCARRAY_RO(bias) || PyArray_NDIM(bias) != 1 ||
                 PyArray_DIM(bias, 0) != PyArray_DIM(b, col)))
        return refuse("matmul: the bias, of shape %S, must be like a row of shape %S, in dtype too.",
                      fd_name.shape, bias, b);

    npy_intp shape[MAX_RANK];
    int64_t batch_shape[MAX_RANK], a_batch[MAX_RANK], b_batch[MAX_RANK];
    for (int axis = 0; axis < row; axis++) {
        const npy_intp p = PyArray_DIM(a, axis), q = PyArray_DIM(b, axis);
        if (p != q && p != 1 && q != 1)
            return refuse("matmul: the batch axes of shapes %S and %S do not broadcast.", fd_name.shape, a,
                          b);
        batch_shape[axis] = shape[axis] = p == 1 ? q : p;
        a_batch[axis] = stride(a, axis), b_batch[axis] = stride(b, axis);
    }
    shape[row] = PyArray_DIM(a, row), shape[col] = PyArray_DIM(b, col);
    const fd_kernels *kernels = kernels_for(wide);
    PyObject *out = kernels ? PyArray_SimpleNew(col + 1, shape, type) : NULL;
    if (!out) return NULL;
    const fd_gemm problem = {
        .m = shape[row],
        .n = shape[col],
        .k = PyArray_DIM(a, col),
        .a = PyArray_DATA(a),
        .a_row = stride(a, row),
        .a_col = stride(a, col),
        .b = PyArray_DATA(b),
        .b_row = stride(b, row),
        .b_col = stride(b, col),
        .c = PyArray_DATA((PyArrayObject *)out),
        .batch_rank = row,
        .batch_shape = batch_shape,
        .a_batch = a_batch,
        .b_batch = b_batch,
        .bias = bias ? PyArray_DATA(bias) : NULL,
        .activation = given[4] == Py_True ? FD_RELU : FD_IDENTITY,
        .zero_wins = given[2] == Py_True,
        .a_format = a_format,
        .b_format = b_format,
    };
    int failed;
    Py_BEGIN_ALLOW_THREADS
    failed = kernels->gemm(&problem);
    Py_END_ALLOW_THREADS
    if (failed) Py_SETREF(out, PyErr_Format(PyExc_MemoryError, "matmul: there is no working memory."));
    return out;
}

PyObject *fd_array_map(PyObject *Py_UNUSED(module), PyObject *args) {
    PyArrayObject *x;
    int function;
    if (!PyArg_ParseTuple(args, "iO!:vector_map", &function, &PyArray_Type, &x)) return NULL;
    if (!is_real(x) || !PyArray_IS_C_CONTIGUOUS(x))
        return PyErr_Format(PyExc_ValueError, "vector_map: expected a float32 or float64 array, got %S.",
                            PyArray_DESCR(x));
    const fd_kernels *kernels = kernels_for(x);
    PyObject *out = kernels ? PyArray_SimpleNew(PyArray_NDIM(x), PyArray_DIMS(x), PyArray_TYPE(x)) : NULL;
    if (!out) return NULL;
    const int64_t size = PyArray_SIZE(x);
    Py_BEGIN_ALLOW_THREADS
    kernels->map(function, PyArray_DATA(x), PyArray_DATA((PyArrayObject *)out), size);
    Py_END_ALLOW_THREADS
    return out;
}

static int is_index_matrix(PyObject *index, PyObject *first) {
    PyArrayObject *matrix = (PyArrayObject *)index;
    return PyArray_Check(index) && PyArray_NDIM(matrix) == 2 && PyArray_ISSIGNED(matrix) &&
           PyArray_ITEMSIZE(matrix) == sizeof(int64_t) && PyArray_ISBEHAVED_RO(matrix) &&
           PyArray_SAMESHAPE(matrix, (PyArrayObject *)first);
}

PyObject *fd_array_rows(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *name;
    PyArrayObject *x, *part;
    PyObject *matrices;
    if (!PyArg_ParseTuple(args, "sO!O!O!:move_rows", &name, &PyArray_Type, &x, &PyArray_Type, &part,
                          &PyTuple_Type, &matrices))
        return NULL;
    if (!is_real(x) || !PyArray_IS_C_CONTIGUOUS(x))
        return PyErr_Format(PyExc_ValueError, "%s: expected a C-ordered float32 or float64 array, got %S.",
                            name, PyArray_DESCR(x));
    const Py_ssize_t count = PyTuple_GET_SIZE(matrices);
    int fits = count > 0 && count <= PyArray_NDIM(x);
    for (int axis = 0; fits && axis < count; axis++)
        fits = is_index_matrix(PyTuple_GET_ITEM(matrices, axis), PyTuple_GET_ITEM(matrices, 0));
    if (!fits)
        return PyErr_Format(PyExc_ValueError, "%s: expected 1 to %d int64 indices.", name, PyArray_NDIM(x));

    fd_index indices[MAX_RANK];
    fd_indexing problem = {
        .scatter = strcmp(name, "gather") != 0,
        .count = (int)count,
        .indices = indices,
        .width = 1,
        .x = PyArray_DATA(x),
        .part = PyArray_DATA(part),
    };
    for (int axis = 0; axis < count; axis++) {
        PyArrayObject *index = (PyArrayObject *)PyTuple_GET_ITEM(matrices, axis);
        indices[axis] =
            (fd_index){PyArray_DATA(index), stride(index, 0), stride(index, 1), PyArray_DIM(x, axis)};
        problem.rows = PyArray_DIM(index, 0), problem.cols = PyArray_DIM(index, 1);
    }
    for (int axis = (int)count; axis < PyArray_NDIM(x); axis++) problem.width *= PyArray_DIM(x, axis);
    if (PyArray_TYPE(part) != PyArray_TYPE(x) || !PyArray_ISCARRAY_RO(part) ||
        PyArray_SIZE(part) != problem.rows * problem.cols * problem.width ||
        !PyArray_ISWRITEABLE(problem.scatter ? x : part))
        return PyErr_Format(PyExc_ValueError,
                            "%s: expected a writeable target, and a part of its dtype that fits.", name);

    const fd_kernels *kernels = kernels_for(x);
    if (!kernels) return NULL;
    int failed;
    Py_BEGIN_ALLOW_THREADS
    failed = kernels->index(&problem);
    Py_END_ALLOW_THREADS
    return failed ? PyErr_Format(PyExc_IndexError, "%s: an index is out of bounds.", name)
                  : Py_NewRef(Py_None);
}
