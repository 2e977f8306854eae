/* Ufuncs for the primitives that every backward pass uses, and that NumPy would take several passes over. */

#include "dispatch.h"

#define INLINE static inline __attribute__((always_inline))

/* Operand i at step `at`. The compiler vectorises the cases where the steps are constants. */
#define AT(type, i, step) (*(type *)(places[i] + at * (step)))

#define LOOPS(T)                                                                                             \
    INLINE void chain_##T(char *const *places, npy_intp count, npy_intp a, npy_intp b, npy_intp c) {         \
        _Pragma("omp simd") for (npy_intp at = 0; at < count; at++) {                                        \
            const T x = AT(T, 0, a), y = AT(T, 1, b), product = x * y;                                       \
            AT(T, 2, c) = ((product != product) & ((x == 0) | (y == 0))) ? 0 : product;                      \
        }                                                                                                    \
    }                                                                                                        \
    static void chain_loop_##T(char **given, const npy_intp *count, const npy_intp *steps, void *Py_UNUSED(data)) { \
        char *const places[] = {given[0], given[1], given[2]};                                               \
        const npy_intp a = steps[0], b = steps[1], c = steps[2], one = sizeof(T);                            \
        if (a == one && b == one && c == one) chain_##T(places, *count, one, one, one);                      \
        else if (a == 0 && b == one && c == one) chain_##T(places, *count, 0, one, one);                     \
        else if (a == one && b == 0 && c == one) chain_##T(places, *count, one, 0, one);                     \
        else chain_##T(places, *count, a, b, c);                                                             \
    }                                                                                                        \
    INLINE void where_##T(char *const *places, npy_intp count, npy_intp m, npy_intp a, npy_intp b, npy_intp c) { \
        _Pragma("omp simd") for (npy_intp at = 0; at < count; at++) {                                        \
            const T x = AT(T, 1, a), y = AT(T, 2, b);                                                        \
            AT(T, 3, c) = AT(npy_bool, 0, m) ? x : y;                                                        \
        }                                                                                                    \
    }                                                                                                        \
    static void where_loop_##T(char **given, const npy_intp *count, const npy_intp *steps, void *Py_UNUSED(data)) { \
        char *const places[] = {given[0], given[1], given[2], given[3]};                                     \
        const npy_intp m = steps[0], a = steps[1], b = steps[2], c = steps[3], one = sizeof(T);              \
        const int dense = m == 1 && c == one;                                                                \
        if (dense && a == one && b == one) where_##T(places, *count, 1, one, one, one);                      \
        else if (dense && a == one && b == 0) where_##T(places, *count, 1, one, 0, one);                     \
        else if (dense && a == 0 && b == one) where_##T(places, *count, 1, 0, one, one);                     \
        else if (dense && a == 0 && b == 0) where_##T(places, *count, 1, 0, 0, one);                         \
        else where_##T(places, *count, m, a, b, c);                                                          \
    }                                                                                                        \
    INLINE void relu_##T(char *const *places, npy_intp count, npy_intp a, npy_intp b) {                      \
        _Pragma("omp simd") for (npy_intp at = 0; at < count; at++) {                                        \
            const T x = AT(T, 0, a);                                                                         \
            AT(T, 1, b) = x <= 0 ? 0 : x;                                                                    \
        }                                                                                                    \
    }                                                                                                        \
    static void relu_loop_##T(char **given, const npy_intp *count, const npy_intp *steps, void *Py_UNUSED(data)) { \
        char *const places[] = {given[0], given[1]};                                                         \
        const npy_intp one = sizeof(T);                                                                      \
        if (steps[0] == one && steps[1] == one) relu_##T(places, *count, one, one);                          \
        else relu_##T(places, *count, steps[0], steps[1]);                                                   \
    }

LOOPS(float)
LOOPS(double)

enum { B = NPY_BOOL, F = NPY_FLOAT, D = NPY_DOUBLE };

static struct {
    const char *name;
    int operands;
    PyUFuncGenericFunction loops[2];
    char types[8];
} table[] = {
    {"chain", 2, {chain_loop_float, chain_loop_double}, {F, F, F, D, D, D}},
    {"where", 3, {where_loop_float, where_loop_double}, {B, F, F, F, B, D, D, D}},
    {"relu", 1, {relu_loop_float, relu_loop_double}, {F, F, D, D}},
};

int fd_add_ufuncs(PyObject *module) {
    static void *data[2];
    for (size_t i = 0; i < sizeof table / sizeof *table; i++) {
        PyObject *ufunc = PyUFunc_FromFuncAndData(table[i].loops, data, table[i].types, 2, table[i].operands, 1,
                                                  PyUFunc_None, table[i].name, NULL, 0);
        const int failed = PyModule_AddObjectRef(module, table[i].name, ufunc);
        Py_XDECREF(ufunc);
        if (failed) return -1;
    }
    return 0;
}
