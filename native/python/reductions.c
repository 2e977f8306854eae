/* Sums and extrema of floats over neighbouring axes. NumPy's reductions take microseconds to set up, use one
 * thread, and sum float32 in double precision only by way of a buffer. */

#include "dispatch.h"

enum { SUM, MAXIMUM, MINIMUM };
enum { LANES = 8, STRIP = 256, TASK = 1 << 15 /* elements */, BANDS = 4 };

/* x is [outer, length, inner]. A unit of work is a strip of up to STRIP results that lie side by side. */
typedef struct {
    int operation;
    const void *x;
    void *out;
    npy_intp length, inner, strips, units, units_per_task;
} Reduction;

#define INLINE static inline __attribute__((always_inline))

/* NaN wins, as in NumPy. */
INLINE double combine(int operation, double total, double x) {
    if (operation == SUM) return total + x;
    const int stays = (operation == MAXIMUM ? total > x : total < x) | (total != total);
    return stays ? total : x;
}

INLINE double element(const void *x, npy_intp at, int single) {
    return single ? ((const float *)x)[at] : ((const double *)x)[at];
}

/* Leaves in totals[j] the fold of `rows` elements that are `step` apart, from start + j. */
INLINE void fold(double *totals, npy_intp width, const void *x, npy_intp start, npy_intp rows, npy_intp step,
                 int operation, int single) {
    for (npy_intp j = 0; j < width; j++) totals[j] = operation == SUM ? 0 : element(x, start + j, single);
    npy_intp row = 0;
    for (; width > LANES && row + 4 <= rows; row += 4, start += 4 * step)
        for (npy_intp j = 0; j < width; j++) {
            double total = totals[j];
            for (int k = 0; k < 4; k++) total = combine(operation, total, element(x, start + k * step + j, single));
            totals[j] = total;
        }
    for (; row < rows; row++, start += step)
        for (npy_intp j = 0; j < width; j++)
            totals[j] = combine(operation, totals[j], element(x, start + j, single));
}

INLINE double fold_row(const void *x, npy_intp start, npy_intp length, int operation, int single) {
    double total = operation == SUM ? 0 : element(x, start, single), lanes[LANES];
    const npy_intp whole = length / LANES;
    if (whole) {
        fold(lanes, LANES, x, start, whole, LANES, operation, single);
        for (int j = 0; j < LANES; j++) total = combine(operation, total, lanes[j]);
    }
    for (npy_intp at = whole * LANES; at < length; at++)
        total = combine(operation, total, element(x, start + at, single));
    return total;
}

INLINE void run_units(const Reduction *r, int64_t task, int operation, int single) {
    const npy_intp end = Py_MIN(r->units, (task + 1) * r->units_per_task);
    for (npy_intp unit = task * r->units_per_task; unit < end; unit++) {
        const npy_intp outer = r->strips > 1 ? unit / r->strips : unit,
                       first = (unit - outer * r->strips) * STRIP;
        const npy_intp start = outer * r->length * r->inner + first, width = Py_MIN(STRIP, r->inner - first);
        double totals[STRIP];
        if (r->inner == 1) totals[0] = fold_row(r->x, start, r->length, operation, single);
        else fold(totals, width, r->x, start, r->length, r->inner, operation, single);
        for (npy_intp j = 0, at = outer * r->inner + first; j < width; j++, at++) {
            if (single) ((float *)r->out)[at] = (float)totals[j];
            else ((double *)r->out)[at] = totals[j];
        }
    }
}

#define TASK_FUNCTION(name, single) \
    static void name(void *context, int64_t task) { \
        const Reduction *r = context; \
        if (r->operation == SUM) run_units(r, task, SUM, single); \
        else if (r->operation == MAXIMUM) run_units(r, task, MAXIMUM, single); \
        else run_units(r, task, MINIMUM, single); \
    }
TASK_FUNCTION(run_f32, 1)
TASK_FUNCTION(run_f64, 0)

/* A few long columns of float32 are too few strips for the threads, so each takes a band of the rows. */
static void sum_band(void *context, int64_t band) {
    const Reduction *r = context;
    const npy_intp first = r->length * band / BANDS, rows = r->length * (band + 1) / BANDS - first;
    fold((double *)r->out + band * r->inner, r->inner, r->x, first * r->inner, rows, r->inner, SUM, 1);
}

static int sum_in_bands(Reduction r) {
    double totals[BANDS * 2 * STRIP];
    float *const out = r.out;
    r.out = totals;
    if (fd_run_tasks(sum_band, &r, BANDS, 1) < 0) return -1;
    for (npy_intp j = 0; j < r.inner; j++) {
        for (int band = 1; band < BANDS; band++) totals[j] += totals[band * r.inner + j];
        out[j] = (float)totals[j];
    }
    return 0;
}

PyObject *fd_reduce(PyObject *Py_UNUSED(module), PyObject *const *given, Py_ssize_t count) {
    if (count != 3 || !PyTuple_Check(given[2]))
        return PyErr_Format(PyExc_TypeError, "reduce: expected an operation, a value and a tuple of axes.");
    PyArrayObject *x = (PyArrayObject *)given[1];
    const Py_ssize_t axes = PyTuple_GET_SIZE(given[2]);
    if (!axes || !PyArray_CheckExact(given[1]) || !PyArray_ISCARRAY_RO(x) || !PyArray_SIZE(x)) Py_RETURN_NONE;
    const int type = PyArray_TYPE(x), rank = PyArray_NDIM(x);
    const long operation = PyLong_AsLong(given[0]), first = PyLong_AsLong(PyTuple_GET_ITEM(given[2], 0));
    int fits = (type == NPY_FLOAT || type == NPY_DOUBLE) && first >= 0 && first <= rank - axes;
    for (Py_ssize_t i = 1; fits && i < axes; i++)
        fits = PyLong_AsLong(PyTuple_GET_ITEM(given[2], i)) == first + i;
    if (PyErr_Occurred()) return NULL;
    if (!fits) Py_RETURN_NONE;

    Reduction r = {(int)operation, PyArray_DATA(x), .length = 1, .inner = 1, .units = 1};
    npy_intp shape[NPY_MAXDIMS];
    for (int axis = 0, kept = 0; axis < rank; axis++) {
        const npy_intp size = PyArray_DIM(x, axis);
        *(axis < first ? &r.units : axis < first + axes ? &r.length : &r.inner) *= size;
        if (axis < first || axis >= first + axes) shape[kept++] = size;
    }
    /* Along a row, NumPy sums float64 pairwise, which is more accurate, and has wider vectors for extrema. */
    if (r.inner == 1 && (operation == SUM ? type == NPY_DOUBLE : r.length > 4 * LANES)) Py_RETURN_NONE;
    r.strips = (r.inner + STRIP - 1) / STRIP;
    r.units *= r.strips;
    r.units_per_task = Py_MAX(1, TASK / (r.length * Py_MIN(r.inner, STRIP)));

    PyArrayObject *out = (PyArrayObject *)PyArray_SimpleNew(rank - (int)axes, shape, type);
    if (!out) return NULL;
    r.out = PyArray_DATA(out);
    const int64_t tasks = (r.units + r.units_per_task - 1) / r.units_per_task;
    const int large = PyArray_SIZE(x) > TASK;
    const int banded = large && type == NPY_FLOAT && operation == SUM && r.units == r.strips && r.strips <= 2 &&
                       r.inner > LANES;
    if ((banded ? sum_in_bands(r) : fd_run_tasks(type == NPY_FLOAT ? run_f32 : run_f64, &r, tasks, large)) < 0)
        Py_CLEAR(out);
    return out ? PyArray_Return(out) : NULL;
}
