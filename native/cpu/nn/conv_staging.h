/* Stages the input that a box reads.
 *
 * A channel is laid out so that each tap reads one contiguous run, with an element for each position of
 * the box. The runs are then the rows of a matrix. Along the box's outermost axis the taps slide over
 * one copy of the input for each phase of the stride. Along the others each tap has a copy of its own,
 * or else they slide too, and the runs have gaps between lines whose results are thrown away.
 */
#pragma once
#include "conv_boxes.h"
#include "../matmul/gemm_block.h"
#include "../runtime/pieces.h"

typedef struct {
    piece piece;
    int64_t to;
} move;

/* How to stage a channel. Each move writes a whole vector, and the next overwrites what is not needed. */
typedef struct {
    move *moves;
    int64_t count, step, end;
} staging;

static void add_lines(staging *s, const geometry *g, const box *b, const int64_t *first, int i, int64_t from,
                      bool exists) {
    const axis *a = &g->axes[i];
    const int64_t count = b->extent[i] + a->halo, used = a->taps > 1 ? count : b->extent[i];
    const interval valid = exists ? inside(first[i], a->step, used, a->length) : (interval){0};
    from += (first[i] - b->start[i] * a->step) * a->source;
    if (i < g->rank - 1) {
        for (int64_t p = 0; p < count; p++, from += a->step * a->source)
            add_lines(s, g, b, first, i + 1, from, valid.low <= p && p < valid.high);
        return;
    }
    for (int64_t p = 0; p < count; p += LANES)
        s->moves[s->count++] = (move){piece_of(from, s->step, valid, p), s->end + p};
    s->end += count;
}

static void add_copies(staging *s, const geometry *g, const box *b, int64_t *first, int i) {
    if (i == g->rank) {
        add_lines(s, g, b, first, 0, 0, true);
        s->moves[s->count++] = (move){.to = s->end}; /* zeros for the lanes past the last position */
        s->end = round_up(s->end, LANES);
        return;
    }
    const axis *a = &g->axes[i];
    for (int64_t copy = 0; copy < a->copies; copy++) {
        first[i] = a->first + b->start[i] * a->step + copy * a->gap;
        add_copies(s, g, b, first, i + 1);
    }
}

static void plan_staging(staging *s, const geometry *g, const box *b) {
    const axis *last = &g->axes[g->rank - 1];
    int64_t first[MAX_RANK];
    s->count = s->end = 0, s->step = last->step * last->source;
    add_copies(s, g, b, first, 0);
}

/* For each tap of `channels` channels, where its weight lies (a) and where its staged run starts (b). */
static void list_terms(term *terms, const geometry *g, const box *b, int64_t channels, term channel) {
    int64_t count = 1, position_stride = 1, copy_stride = 1;
    for (int i = 0; i < g->rank; i++) copy_stride *= b->extent[i] + g->axes[i].halo;
    copy_stride = round_up(copy_stride, LANES);
    terms[0] = (term){0};
    for (int i = g->rank - 1; i >= 0; i--) {
        const axis *a = &g->axes[i];
        for (int64_t k = 1; k < a->taps; k++) {
            const int64_t run = k % a->copies * copy_stride + k / a->copies * a->leap * position_stride;
            for (int64_t j = 0; j < count; j++)
                terms[k * count + j] = (term){terms[j].a + k * a->weight, terms[j].b + run};
        }
        count *= a->taps, copy_stride *= a->copies, position_stride *= b->extent[i] + a->halo;
    }
    for (int64_t j = count; j < channels * count; j++)
        terms[j] = (term){terms[j - count].a + channel.a, terms[j - count].b + channel.b};
}

INLINE void stage_channel(real *to, const staging *s, source x, int64_t plane, int64_t ahead,
                          const int64_t step) {
    for (const move *m = s->moves, *end = m + s->count; m < end; m++) {
        const int64_t at = plane + m->piece.from;
        prefetch_piece(x.data, at + ahead, step);
        if (__builtin_expect(loads_whole(x, at, step), true))
            store(to + m->to, zero_where(~lanes_of(&m->piece), load_whole(x.data + at, step)));
        else copy_lanes(to + m->to, x.data, at, step, &m->piece);
    }
}

/* Stages the planes that start at `plane`, `plane_stride` apart. */
static void stage(real *to, int64_t to_stride, const staging *s, source x, int64_t plane,
                  int64_t plane_stride, int64_t channels) {
    for (; channels > 0; channels--, to += to_stride, plane += plane_stride) {
        if (s->step == 1) stage_channel(to, s, x, plane, plane_stride, 1);
        else if (s->step == 2) stage_channel(to, s, x, plane, plane_stride, 2);
        else stage_channel(to, s, x, plane, plane_stride, s->step);
    }
}

#ifdef FD_AVX512
/* Stores the first `count` lanes at every other element. */
INLINE void store_apart(real *p, vec x, int count) {
    const uint32_t even = 0x55555555 & ((1ull << 2 * count) - 1);
    BY_TYPE(_mm512_mask_storeu_ps, _mm512_mask_storeu_pd)(p, even, zip_low(x, x));
    if (count > LANES / 2)
        BY_TYPE(_mm512_mask_storeu_ps, _mm512_mask_storeu_pd)(p + LANES, even >> LANES, zip_high(x, x));
}
#endif

/* The reverse, for a target geometry. */
static void unstage(const real *staged, int64_t staged_stride, const staging *s, real *plane,
                    int64_t plane_stride, int64_t channels) {
    const int64_t step = s->step;
    for (; channels > 0; channels--, staged += staged_stride, plane += plane_stride) {
        for (const move *m = s->moves, *end = m + s->count - 1; m < end; m++) {
            real *const to = plane + m->piece.from;
            const real *const from = staged + m->to;
            const int lanes = (int)m->piece.high;
            prefetch_piece(to, plane_stride, step);
            if (step == 1) store_first(to, load(from), lanes);
#ifdef FD_AVX512
            else if (step == 2) store_apart(to, load(from), lanes);
#endif
            else for (int i = 0; i < lanes; i++) to[i * step] = from[i];
        }
    }
}
