/* Max pooling, with vectors along the last axis of the result.
 *
 * The pieces that a stretch of the result reads are listed once, and then read from many planes.
 */
#pragma once
#include "../runtime/pieces.h"
#include "../runtime/shares.h"

enum { POOL_PIECES = 1024 }; /* in a stretch, unless one vector has more taps */

typedef uint64_t wide_places __attribute__((vector_size(8 * LANES), aligned(8), may_alias));

/* A vector of the result. Its pieces follow those of the one before. */
typedef struct {
    int64_t to, lanes, pieces;
} pooled_vector;

typedef struct {
    const fd_max_pool *problem;
    source x;
    int64_t x_plane, plane, per_line, vectors, stretch;
    size_t pieces; /* where they lie in a thread's memory, after the vectors */
} pool_plan;

/* Appends, in row-major order, the taps that have a lane inside the plane. */
static piece *list_taps(piece *to, const fd_max_pool *p, const int64_t *position, int64_t lanes, int64_t i,
                        int64_t from) {
    const fd_window *v = &p->windows[i];
    int64_t first = position[i] * v->stride - v->padding;
    for (int64_t k = 0; k < v->kernel; k++, first += v->dilation) {
        if (i == p->rank - 1) {
            *to = piece_of(from * v->input + first, v->stride, inside(first, v->stride, lanes, v->input), 0);
            to += to->high > 0;
        } else if (first >= 0 && first < v->input) {
            to = list_taps(to, p, position, lanes, i + 1, from * v->input + first);
        }
    }
    return to;
}

static void list_stretch(const pool_plan *plan, int64_t first, int64_t count, pooled_vector *to,
                         piece *pieces) {
    const fd_max_pool *p = plan->problem;
    const int64_t last = p->rank - 1, width = p->windows[last].output;
    for (int64_t index = first; index < first + count; index++, to++) {
        int64_t position[MAX_RANK], line = index / plan->per_line;
        position[last] = index % plan->per_line * LANES;
        to->to = line * width + position[last], to->lanes = min(LANES, width - position[last]);
        for (int64_t i = last - 1; i >= 0; line /= p->windows[i--].output)
            position[i] = line % p->windows[i].output;
        to->pieces = list_taps(pieces, p, position, to->lanes, 0, 0) - pieces;
        pieces += to->pieces;
    }
}

INLINE void pool_stretch(const pool_plan *plan, int64_t plane, const pooled_vector *v, int64_t count,
                         const piece *tap, const int64_t step) {
    const source x = plan->x;
    const int64_t start = plane * plan->x_plane, end = v[count - 1].to + v[count - 1].lanes;
    real *const values = (real *)plan->problem->values + plane * plan->plane;
    int64_t *const places = (int64_t *)plan->problem->places + plane * plan->plane;
    /* Lanes outside the plane may wrap round. */
    typedef BY_TYPE(uint32_t, uint64_t) place;
    typedef place place_vec __attribute__((vector_size(VECTOR_BYTES)));
    const place_vec offsets = (place_vec)lane_numbers() * (place)step;

    for (; count > 0; count--, v++) {
        /* In reverse, and with ties replacing, the first wins without a test for having none yet. */
        vec best = splat(-INFINITY);
        mask where = {0};
        for (const piece *p = tap + v->pieces; p-- > tap;) {
            const int64_t at = start + p->from;
            prefetch_piece(x.data, at + plan->x_plane, step);
            real lanes[LANES];
            const vec value = __builtin_expect(loads_whole(x, at, step), true)
                                  ? load_whole(x.data + at, step)
                                  : (copy_lanes(lanes, x.data, at, step, p), load(lanes));
            const mask wins = ((value >= best) | (value != value)) & lanes_of(p);
            best = (vec)choose(wins, (mask)value, (mask)best);
            where = choose(wins, (mask)(offsets + (place)p->from), where);
        }
        tap += v->pieces;
        if (v->to + LANES <= end) { /* later vectors overwrite the excess */
            store(values + v->to, best);
            *(wide_places *)(places + v->to) = __builtin_convertvector((place_vec)where, wide_places);
        } else {
            store_first(values + v->to, best, (int)v->lanes);
            lane_bits each[LANES];
            memcpy(each, &where, sizeof each);
            for (int i = 0; i < v->lanes; i++) places[v->to + i] = each[i];
        }
    }
}

/* A unit is one stretch of one plane. */
static void pool_units(const void *context, int64_t start, int64_t end, char *memory) {
    const pool_plan *plan = context;
    const fd_window *last = &plan->problem->windows[plan->problem->rank - 1];
    const int64_t count = plan->problem->planes, step = last->output > 1 ? last->stride : 1;
    pooled_vector *const vectors = (pooled_vector *)memory;
    piece *const pieces = (piece *)(memory + plan->pieces);
    for (int64_t index = start / count; index * count < end; index++) {
        const int64_t length = min(plan->stretch, plan->vectors - index * plan->stretch);
        list_stretch(plan, index * plan->stretch, length, vectors, pieces);
        for (int64_t i = max(0, start - index * count); i < min(count, end - index * count); i++) {
            if (step == 1) pool_stretch(plan, i, vectors, length, pieces, 1);
            else if (step == 2) pool_stretch(plan, i, vectors, length, pieces, 2);
            else pool_stretch(plan, i, vectors, length, pieces, step);
        }
    }
}

static int max_pool(const fd_max_pool *p) {
    pool_plan plan = {.problem = p, .x_plane = 1, .plane = 1};
    int64_t taps = 1;
    for (const fd_window *v = p->windows; v < p->windows + p->rank; v++)
        plan.x_plane *= v->input, plan.plane *= v->output, taps *= v->kernel;
    if (!p->planes || !plan.plane) return 0;
    const int64_t width = p->windows[p->rank - 1].output;
    plan.x = (source){p->x, p->planes * plan.x_plane};
    plan.per_line = ceil_div(width, LANES), plan.vectors = plan.plane / width * plan.per_line;
    plan.stretch = even_part(plan.vectors, max(1, POOL_PIECES / taps));

    size_t bytes = 0;
    reserve(&bytes, plan.stretch, sizeof(pooled_vector));
    plan.pieces = reserve(&bytes, plan.stretch * taps, sizeof(piece));
    const int threads = fd_threads_for((double)p->planes * plan.vectors * (5 * taps + 8));
    return share_out(pool_units, &plan, ceil_div(plan.vectors, plan.stretch) * p->planes, bytes, threads);
}
