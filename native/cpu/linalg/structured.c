/* Banded, triangular and Toeplitz systems, and the factorisations that come from SciPy's LAPACK.
 *
 * They are recurrences that vector instructions do little for, so they are compiled for one instruction set.
 */
#include <complex.h>
#include <math.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "../kernels.h"
#include "../runtime/pool.h"

static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
static int64_t most(int64_t a, int64_t b) { return a > b ? a : b; }

#define number double
#define NAMED(name) real_##name
#define CONJ(x) (x)
#define SIZE(x) fabs(x)
#include "structured_systems.h"

#define number double complex
#define NAMED(name) complex_##name
#define CONJ(x) conj(x)
#define SIZE(x) (fabs(creal(x)) + fabs(cimag(x)))
#include "structured_systems.h"

#include "structured_lapack.h"

/* The principal root of an upper triangle, row by row (Björck and Hammarling, 1983). */
static int triangular_root(const fd_structured *p, int64_t matrix) {
    const int64_t n = p->rows;
    double complex *r = (double complex *)p->x + matrix * n * n;
    memcpy(r, (const double complex *)p->a + matrix * n * n, n * n * sizeof *r);
    for (int64_t i = n - 1; i >= 0; i--) {
        double complex *row = r + i * n;
        memset(row, 0, i * sizeof *r);
        row[i] = csqrt(row[i]);
        for (int64_t j = i + 1; j < n; j++) {
            if (row[j] == 0) continue;
            row[j] /= row[i] + r[j * n + j];
            complex_subtract(row + j + 1, row[j], r + j * n + j + 1, n - j - 1);
        }
    }
    return 0;
}

static int order_of_swaps(const fd_structured *p, int64_t matrix) {
    const int64_t *swaps = (const int64_t *)p->a + matrix * p->cols;
    int64_t *order = (int64_t *)p->x + matrix * p->rows;
    for (int64_t i = 0; i < p->rows; i++) order[i] = i;
    for (int64_t i = 0; i < p->cols; i++) {
        const int64_t other = most(0, least(swaps[i], p->rows - 1)), held = order[i];
        order[i] = order[other], order[other] = held;
    }
    return 0;
}

/* Does one matrix of the problem. Nonzero means that memory ran out. */
typedef int (*routine)(const fd_structured *problem, int64_t matrix);

typedef struct {
    routine run;
    const fd_structured *problem;
    int64_t shares;
    atomic_bool failed;
} job;

static void run_share(void *context, int64_t share) {
    job *j = context;
    const int64_t count = j->problem->count;
    for (int64_t matrix = count * share / j->shares; matrix < count * (share + 1) / j->shares; matrix++)
        if (j->run(j->problem, matrix)) atomic_store(&j->failed, true);
}

int fd_structured_routine(const fd_structured *p) {
    static const routine routines[][2] = {
        [FD_BAND_LU] = {real_band_lu, complex_band_lu},
        [FD_BAND_SUBSTITUTE] = {real_band_substitute, complex_band_substitute},
        [FD_SPARSE_SUBSTITUTE] = {real_sparse_substitute, complex_sparse_substitute},
        [FD_LEVINSON] = {real_levinson, complex_levinson},
        [FD_SYLVESTER] = {real_sylvester, complex_sylvester},
        [FD_TRIANGULAR_ROOT] = {NULL, triangular_root},
        [FD_ORDER_OF_SWAPS] = {order_of_swaps},
        [FD_RECURRENCE] = {real_recurrence, complex_recurrence},
        [FD_SCHUR] = {schur, schur},
        [FD_PACKED_LU] = {packed_lu, packed_lu},
        [FD_QR_ORDER] = {qr_order, qr_order},
        [FD_TRIDIAGONAL_EIGH] = {tridiagonal_eigh},
    };
    /* LAPACK has its own threads. */
    const bool is_shared = p->count > 1 && p->routine < FD_SCHUR;
    const int threads = is_shared ? fd_threads_for(20.0 * p->count * p->rows * p->cols) : 1;
    job j = {routines[p->routine][p->is_complex], p, threads > 1 ? least(p->count, 8 * threads) : 1, false};
    if (j.shares > 1) fd_parallel(run_share, &j, j.shares);
    else run_share(&j, 0);
    return atomic_load(&j.failed);
}
