/* The kernels, compiled once for each instruction set and element type.
 *
 * The build defines what target.h needs, FD_BITS as 32 or 64, and FD_KERNELS as the name to define.
 */
#include "target.h"

#if FD_TARGET_EXISTS
#include "attention.h"
#include "attention_gradient.h"
#include "conv.h"
#include "fourier.h"
#include "gemm_half.h"
#include "indexing.h"
#include "map.h"
#include "max_pool.h"
#include "rowwise.h"
#if FD_BITS == 64
#include "sort.h"
#endif
FD_END_TARGET

const fd_kernels FD_KERNELS = {
    fourier, BY_TYPE(NULL, argsort),
    gemm_any, map, conv, max_pool, gather_or_scatter, attention, attention_gradient, rowwise,
};

#endif
