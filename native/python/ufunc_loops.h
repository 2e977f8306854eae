/* The inner loops of ufuncs.c, which includes this once for each `real`. A loop calls its body with
 * constant steps where it can, so that the compiler vectorises those cases. */

INLINE void NAME(chain_body)(char *const *places, npy_intp count, npy_intp a, npy_intp b, npy_intp c) {
    for (npy_intp at = 0; at < count; at++) {
        const real x = AT(real, 0, a), y = AT(real, 1, b), product = x * y;
        AT(real, 2, c) = ((product != product) & ((x == 0) | (y == 0))) ? 0 : product;
    }
}

LOOP(chain) {
    char *const places[] = {given[0], given[1], given[2]};
    const npy_intp a = steps[0], b = steps[1], c = steps[2], one = sizeof(real);
    if (a == one && b == one && c == one) NAME(chain_body)(places, *count, one, one, one);
    else if (a == 0 && b == one && c == one) NAME(chain_body)(places, *count, 0, one, one);
    else if (a == one && b == 0 && c == one) NAME(chain_body)(places, *count, one, 0, one);
    else NAME(chain_body)(places, *count, a, b, c);
}

INLINE void NAME(where_body)(char *const *places, npy_intp count, npy_intp m, npy_intp a, npy_intp b,
                             npy_intp c) {
    for (npy_intp at = 0; at < count; at++) {
        const real x = AT(real, 1, a), y = AT(real, 2, b);
        AT(real, 3, c) = AT(npy_bool, 0, m) ? x : y;
    }
}

LOOP(where) {
    char *const places[] = {given[0], given[1], given[2], given[3]};
    const npy_intp m = steps[0], a = steps[1], b = steps[2], c = steps[3], one = sizeof(real);
    const int dense = m == 1 && c == one;
    if (dense && a == one && b == one) NAME(where_body)(places, *count, 1, one, one, one);
    else if (dense && a == one && b == 0) NAME(where_body)(places, *count, 1, one, 0, one);
    else if (dense && a == 0 && b == one) NAME(where_body)(places, *count, 1, 0, one, one);
    else if (dense && a == 0 && b == 0) NAME(where_body)(places, *count, 1, 0, 0, one);
    else NAME(where_body)(places, *count, m, a, b, c);
}

INLINE void NAME(relu_body)(char *const *places, npy_intp count, npy_intp a, npy_intp b) {
    for (npy_intp at = 0; at < count; at++) {
        const real x = AT(real, 0, a);
        AT(real, 1, b) = x <= 0 ? 0 : x;
    }
}

LOOP(relu) {
    char *const places[] = {given[0], given[1]};
    const npy_intp one = sizeof(real);
    if (steps[0] == one && steps[1] == one) NAME(relu_body)(places, *count, one, one);
    else NAME(relu_body)(places, *count, steps[0], steps[1]);
}

#undef real
#undef NAME
