/* Gather and scatter-add of the rows of an array.
 *
 * Threads share a gather by its positions. They share a scatter by the first axis of its destination,
 * so each element gets its terms in the order of the positions, as in NumPy, on any number of threads.
 */
#pragma once
#include "simd.h"

enum { INDEX_CHUNK = 256 }; /* positions whose rows are worked out at once */

typedef struct {
    const fd_indexing *problem;
    int64_t tasks;
    atomic_bool out_of_range;
} index_job;

INLINE int64_t from_start(int64_t index, int64_t size) { return index < 0 ? index + size : index; }

INLINE bool add_index(uint64_t *restrict rows, const int64_t *data, const int64_t step, int64_t size,
                      int count) {
    uint64_t outside = 0;
    _Pragma("omp simd reduction(|:outside)") for (int i = 0; i < count; i++) {
        const uint64_t at = from_start(data[i * step], size);
        outside |= at >= (uint64_t)size;
        rows[i] = rows[i] * size + at;
    }
    return !outside;
}

/* The rows of x for `count` positions from (row, col) on. Returns whether all are in range. */
INLINE bool find_rows(uint64_t *rows, const fd_indexing *p, int64_t row, int64_t col, int count) {
    bool valid = true;
    memset(rows, 0, count * sizeof *rows);
    for (const fd_index *index = p->indices; index < p->indices + p->count; index++) {
        const int64_t *const data = index->data + row * index->row + col * index->col;
        valid &= index->col == 0   ? add_index(rows, data, 0, index->size, count)
                 : index->col == 1 ? add_index(rows, data, 1, index->size, count)
                                   : add_index(rows, data, index->col, index->size, count);
    }
    return valid;
}

INLINE void copy_rows(real *part, const real *x, const uint64_t *rows, int count, int64_t width) {
    if (width == 1) {
        for (int i = 0; i < count; i++) part[i] = x[rows[i]];
    } else if (width <= LANES) {
        for (int i = 0; i < count; i++, part += width)
            store_first(part, load_first(x + rows[i] * width, (int)width), (int)width);
    } else {
        for (int i = 0; i < count; i++, part += width) memcpy(part, x + rows[i] * width, width * sizeof *x);
    }
}

/* Adds to those of the rows that are in [low, high). */
INLINE void add_to_rows(real *x, const real *part, const uint64_t *rows, int count, const int64_t width,
                        uint64_t low, uint64_t high) {
    for (int i = 0; i < count; i++, part += width) {
        if (rows[i] - low >= high - low) continue;
        real *const to = x + rows[i] * width;
        int64_t j = 0;
        for (; j + LANES <= width; j += LANES) store(to + j, load(to + j) + load(part + j));
        for (; j < width; j++) to[j] += part[j];
    }
}

static void run_index_task(void *context, int64_t task) {
    index_job *job = context;
    const fd_indexing *p = job->problem;
    const fd_index *first = p->indices;
    int64_t at = 0, end = p->rows * p->cols, low = 0, high = first->size, inner = 1;
    if (p->scatter) low = high * task / job->tasks, high = high * (task + 1) / job->tasks;
    else at = end * task / job->tasks, end = end * (task + 1) / job->tasks;
    for (int i = 1; i < p->count; i++) inner *= p->indices[i].size;

    for (int64_t row = at / p->cols, col = at % p->cols; at < end; row++, col = 0) {
        const int64_t stop = min(end, (row + 1) * p->cols);
        const int64_t owner = from_start(first->data[row * first->row], first->size);
        if (first->col == 0 && owner >= 0 && owner < first->size && (owner < low || owner >= high)) at = stop;
        for (int count; at < stop; at += count, col += count) {
            uint64_t rows[INDEX_CHUNK];
            real *const part = (real *)p->part + at * p->width;
            count = (int)min(INDEX_CHUNK, stop - at);
            if (!find_rows(rows, p, row, col, count)) {
                atomic_store(&job->out_of_range, true);
                return;
            }
            if (!p->scatter) copy_rows(part, p->x, rows, count, p->width);
            else if (p->width == 1) add_to_rows(p->x, part, rows, count, 1, low * inner, high * inner);
            else add_to_rows(p->x, part, rows, count, p->width, low * inner, high * inner);
        }
    }
}

static int gather_or_scatter(const fd_indexing *p) {
    if (!p->rows || !p->cols) return 0;
    index_job job = {p, 1, false};
    /* Every thread of a scatter reads every index, unless it can skip whole rows of them. */
    if (!p->scatter || p->width >= 16 || p->indices->col == 0)
        job.tasks = fd_threads_for((double)p->rows * p->cols * (3 + 2.0 * p->width / LANES));
    fd_parallel(run_index_task, &job, job.tasks);
    return atomic_load(&job.out_of_range);
}
