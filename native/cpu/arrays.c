/* Entry points that read NumPy's array objects directly.
 *
 * Asking for a strided array's address from Python costs more than a small product does.
 */
#include "kernels.h"

/* The fields after the object header of a PyArrayObject. NumPy's accessors are compiled into every
 * extension, which fixes this layout; kernels.py checks it all the same. */
typedef struct {
    void *data;
    int rank;
    const intptr_t *shape, *strides;
} array;

static const array *at(int64_t address) { return (const array *)(intptr_t)address; }

static int64_t stride(const array *x, int axis, int itemsize) {
    return x->shape[axis] == 1 ? 0 : x->strides[axis] / itemsize;
}

int fd_array_matmul(int itemsize, int64_t a_address, int64_t b_address, int64_t c_address, int64_t bias,
                    int activation, int zero_wins) {
    const array *a = at(a_address), *b = at(b_address), *c = at(c_address);
    const int row = c->rank - 2, col = c->rank - 1;
    int64_t batch_shape[MAX_RANK], a_batch[MAX_RANK], b_batch[MAX_RANK];
    for (int axis = 0; axis < row; axis++) {
        batch_shape[axis] = c->shape[axis];
        a_batch[axis] = stride(a, axis, itemsize);
        b_batch[axis] = stride(b, axis, itemsize);
    }
    const fd_gemm problem = {
        .m = c->shape[row], .n = c->shape[col], .k = a->shape[col],
        .a = a->data, .a_row = stride(a, row, itemsize), .a_col = stride(a, col, itemsize),
        .b = b->data, .b_row = stride(b, row, itemsize), .b_col = stride(b, col, itemsize),
        .c = c->data,
        .batch_rank = row, .batch_shape = batch_shape, .a_batch = a_batch, .b_batch = b_batch,
        .bias = bias ? at(bias)->data : NULL, .activation = activation, .zero_wins = zero_wins,
    };
    return fd_kernels_for(itemsize)->gemm(&problem);
}

void fd_array_map(int itemsize, int function, int64_t x, int64_t y, int64_t count) {
    fd_kernels_for(itemsize)->map(function, at(x)->data, at(y)->data, count);
}

int fd_array_index(int itemsize, int scatter, int64_t x_address, int64_t part, int count,
                   const int64_t *addresses) {
    const array *x = at(x_address), *first = at(addresses[0]);
    fd_index indices[MAX_RANK];
    for (int axis = 0; axis < count; axis++) {
        const array *index = at(addresses[axis]);
        indices[axis] = (fd_index){index->data, stride(index, 0, sizeof(int64_t)),
                                   stride(index, 1, sizeof(int64_t)), x->shape[axis]};
    }
    fd_indexing problem = {
        .scatter = scatter, .count = count, .indices = indices,
        .rows = first->shape[0], .cols = first->shape[1], .width = 1, .x = x->data, .part = at(part)->data,
    };
    for (int axis = count; axis < x->rank; axis++) problem.width *= x->shape[axis];
    return fd_kernels_for(itemsize)->index(&problem);
}
