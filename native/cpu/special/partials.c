/* Partial derivatives of special functions that have no closed form, such as those in a parameter.
 *
 * Each function's series, continued fraction or quadrature is run on truncated Taylor series, or jets. setup.py
 * compiles this file once for each number of coefficients, FD_JET_SIZE.
 */
#include <math.h>
#include <stdbool.h>

#include "../kernels.h"
#include "special.h"

#define SIZE FD_JET_SIZE
#define PI 3.14159265358979323846

enum { MAX_TERMS = 10000000 }; /* past this the result is NaN, not an unconverged guess */

/* Coefficient i has the exponents that are the digits of i, so a product's place is the sum of its factors'. */
typedef struct {
    int size, degree, pairs;
    /* The factors whose product is kept, in the order of its place. The right one is never the constant. */
    unsigned char left[SIZE * SIZE / 2], right[SIZE * SIZE / 2];
} monomials;

static _Thread_local const monomials *basis;

#include "jets.h"

#include "jets_bessel.h"
#include "jets_elliptic.h"
#include "jets_hypergeometric.h"
#include "jets_incomplete.h"

static jet evaluate(const fd_partial *p, const jet *v) {
    switch (p->function) {
    case FD_LOWER_GAMMA: return incomplete_gamma(v[0], v[1], (int)p->orders[1]);
    case FD_LOWER_BETA: return incomplete_beta(v[0], v[1], v[2], (int)p->orders[2]);
    case FD_ZETA: return zeta(v[0], v[1]);
    case FD_RD: return carlson_rd(v[0], v[1], v[2]);
    case FD_RJ: return carlson_rj(v[0], v[1], v[2], v[3]);
    case FD_HYP0F1: return hyp0f1(v[0], v[1]);
    case FD_HYP1F1: return hyp1f1(v[0], v[1], v[2]);
    case FD_HYP2F1: return hyp2f1(v[0], v[1], v[2], v[3]);
    case FD_JACOBI: return orthogonal(p->function, v[0].c[0], v[1], v[2], v[3]);
    case FD_GEGENBAUER:
    case FD_LAGUERRE: return orthogonal(p->function, v[0].c[0], v[1], v[1], v[2]);
    default: return bessel(p->function, v[0], v[1].c[0]);
    }
}

static bool divides(const fd_partial *p, int factor, int product) {
    for (int k = 0; k < p->operands; k++) {
        const int base = (int)p->orders[k] + 1;
        if (factor % base > product % base) return false;
        factor /= base, product /= base;
    }
    return true;
}

void FD_PARTIALS(const fd_partial *p, int64_t start, int64_t end) {
    const double *const operands[] = {p->a, p->b, p->c, p->d};
    monomials m = {.size = 1};
    jet v[4] = {0};
    double factorials = 1;
    for (int k = 0; k < p->operands; k++) {
        if (p->orders[k]) v[k].c[m.size] = 1;
        for (int n = 2; n <= p->orders[k]; n++) factorials *= n;
        m.size *= (int)p->orders[k] + 1, m.degree += (int)p->orders[k];
    }
    for (int product = 1; product < m.size; product++)
        for (int factor = 1; factor <= product; factor++)
            if (divides(p, factor, product))
                m.left[m.pairs] = (unsigned char)(product - factor), m.right[m.pairs++] = (unsigned char)factor;
    basis = &m;
    for (int64_t i = start; i < end; i++) {
        bool has_nan = false;
        for (int k = 0; k < p->operands; k++) has_nan |= isnan(v[k].c[0] = operands[k][i * p->steps[k]]);
        ((double *)p->result)[i] = has_nan ? NAN : evaluate(p, v).c[m.size - 1] * factorials;
    }
    basis = NULL;
}
