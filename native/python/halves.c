/* Conversions between float32 and half precision, which NumPy and ml_dtypes do an element at a time.
 * Op by op, every operation in half precision has some. */

#include "dispatch.h"

#include "../cpu/vmath.h"

#include "../cpu/scalar.h"

/* Letting go of the GIL costs as much as converting about this many elements. */
enum { LARGE = 1 << 14 };

static void convert(const void *restrict x, void *restrict out, npy_intp size, int narrows, int brain) {
    const float *wide = x;
    const uint16_t *half = x;
    if (narrows && brain)
        for (npy_intp i = 0; i < size; i++) ((uint16_t *)out)[i] = to_bfloat16(wide[i]);
    else if (narrows)
        for (npy_intp i = 0; i < size; i++) ((uint16_t *)out)[i] = to_float16(wide[i]);
    else if (brain)
        for (npy_intp i = 0; i < size; i++) ((float *)out)[i] = from_bfloat16(half[i]);
    else
        for (npy_intp i = 0; i < size; i++) ((float *)out)[i] = from_float16(half[i]);
}

/* Of the dtypes that fandhe takes, bfloat16 is the only one from outside NumPy. */
static int is_half(const PyArray_Descr *dtype) {
    const int is_float = dtype->type_num == NPY_HALF || PyTypeNum_ISUSERDEF(dtype->type_num);
    return is_float && PyDataType_ELSIZE(dtype) == 2;
}

/* `x.astype(dtype)`, or None unless `x` is contiguous and goes between float32 and half precision. */
PyObject *fd_convert_half(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    if (count != 2 || !PyArray_CheckExact(args[0]) || !PyArray_DescrCheck(args[1])) Py_RETURN_NONE;
    PyArrayObject *x = (PyArrayObject *)args[0];
    PyArray_Descr *source = PyArray_DESCR(x), *target = (PyArray_Descr *)args[1];
    const int narrows = source->type_num == NPY_FLOAT && is_half(target);
    if (!narrows && !(is_half(source) && target->type_num == NPY_FLOAT)) Py_RETURN_NONE;
    if (!PyArray_ISONESEGMENT(x) || !PyArray_ISBEHAVED_RO(x) || !PyArray_ISNBO(target->byteorder))
        Py_RETURN_NONE;
    Py_INCREF(target);
    PyArrayObject *out = (PyArrayObject *)PyArray_NewLikeArray(x, NPY_KEEPORDER, target, 0);
    if (!out) return NULL;
    const int brain = (narrows ? target : source)->type_num != NPY_HALF;
    const npy_intp size = PyArray_SIZE(x);
    PyThreadState *thread = size >= LARGE ? PyEval_SaveThread() : NULL;
    convert(PyArray_DATA(x), PyArray_DATA(out), size, narrows, brain);
    if (thread) PyEval_RestoreThread(thread);
    return (PyObject *)out;
}
