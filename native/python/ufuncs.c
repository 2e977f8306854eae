/* Ufuncs for the primitives that every backward pass uses, and that NumPy would take several passes over. */

#include "dispatch.h"

/* Operand i at element `at`. */
#define AT(type, i, step) (*(type *)(places[i] + at * (step)))
#define LOOP(name) \
    static void NAME(name)(char **given, const npy_intp *count, const npy_intp *steps, void *Py_UNUSED(data))
#define INLINE static inline __attribute__((always_inline))

#define real float
#define NAME(name) name##_f32
#include "ufunc_loops.h"

#define real double
#define NAME(name) name##_f64
#include "ufunc_loops.h"

enum { B = NPY_BOOL, F = NPY_FLOAT, D = NPY_DOUBLE };

static struct {
    const char *name;
    int operands;
    PyUFuncGenericFunction loops[2];
    char types[8];
} table[] = {
    {"chain", 2, {chain_f32, chain_f64}, {F, F, F, D, D, D}},
    {"where", 3, {where_f32, where_f64}, {B, F, F, F, B, D, D, D}},
    {"relu", 1, {relu_f32, relu_f64}, {F, F, D, D}},
};

int fd_add_ufuncs(PyObject *module) {
    static void *data[2];
    for (size_t i = 0; i < sizeof table / sizeof *table; i++) {
        PyObject *ufunc = PyUFunc_FromFuncAndData(table[i].loops, data, table[i].types, 2, table[i].operands,
                                                  1, PyUFunc_None, table[i].name, NULL, 0);
        const int failed = PyModule_AddObjectRef(module, table[i].name, ufunc);
        Py_XDECREF(ufunc);
        if (failed) return -1;
    }
    return 0;
}
