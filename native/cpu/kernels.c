/* The kernels, compiled once for each instruction set and element type.
 *
 * The build defines what target.h needs, FD_BITS as 32 or 64, and FD_KERNELS as the name to define.
 */
#include "target.h"

#if FD_TARGET_EXISTS
#include "nn/attention.h"
#include "nn/attention_gradient.h"
#include "nn/conv.h"
#include "fft/fourier.h"
#include "matmul/gemm_half.h"
#include "indexing.h"
#include "map.h"
#include "nn/max_pool.h"
#include "nn/rowwise.h"
#if FD_BITS == 64
#include "sort.h"
#endif
FD_END_TARGET

const fd_kernels FD_KERNELS = {
    fourier, BY_TYPE(NULL, argsort),
    gemm_any, map, conv, max_pool, gather_or_scatter, attention, attention_gradient, rowwise,
};

#endif
