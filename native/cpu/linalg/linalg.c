/* Linear algebra in double precision, compiled once for each instruction set, real and complex.
 *
 * The build defines what target.h needs, FD_COMPLEX as 0 or 1, and FD_LINALG as the name to define.
 */
#define FD_BITS 64
#include <float.h>

#include "../target.h"

#if FD_TARGET_EXISTS
#include "linalg_cofactors.h"
#include "linalg_expm.h"
#include "linalg_jacobi.h"
#include "linalg_solve.h"
FD_END_TARGET

int FD_LINALG(const fd_linalg *problem) {
    static int (*const routines[])(const fd_linalg *) = {
        [FD_LU] = lu,     [FD_SUBSTITUTE] = solve, [FD_CHOLESKY] = cholesky, [FD_COFACTORS] = cofactors,
        [FD_EXPM] = expm, [FD_EIGH] = spectrum,    [FD_SVD] = spectrum,      [FD_EIG] = decompose,
        [FD_QR] = decompose,
    };
    return routines[problem->routine](problem);
}
#endif
