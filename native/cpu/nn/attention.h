/* Attention a block of scores at a time, with a running softmax (Milakov and Gimelshein, 2018; Dao and others,
 * 2022). Blocks follow from the shapes alone, so the number of threads does not affect rounding. */
#pragma once
#include "attention_block.h"
#include "../halves.h"
#include "../matmul/gemm_inner.h"
#include "../matmul/gemm_vector.h"

enum { ROW_KEYS = 256 };

INLINE real shift_for(real largest) { return largest == -INFINITY ? 0 : largest; }

/* A query that its mask leaves nothing to see gives zeros. */
INLINE real divisor_for(const fd_attention *a, real total) {
    return total == 0 && (a->causal || a->allowed.data || a->bias.data) ? 1 : total;
}

/* Turns scores into weights, and moves `largest` and `total` on. Earlier sums must be multiplied by `decay`. */
static void update_softmax(real *restrict scores, const score_block *b, real *restrict largest,
                           real *restrict total, real *restrict decay) {
    for (int64_t lane = 0; lane < b->lanes; lane += LANES) {
        real *const column = scores + lane;
        vec top = load(largest + lane), sum = {0};
        for (int64_t j = 0; j < b->keys; j++) {
            const vec x = load(column + j * QUERIES);
            top = (vec)choose(x > top, (mask)x, (mask)top);
        }
        real shift[LANES];
        store(shift, zero_where(top == -(real)INFINITY, top));
        IN_ONE_VECTOR(i) decay[lane + i] = softmax_exp(largest[lane + i] - shift[i]);
        for (int64_t j = 0; j < b->keys; j++) {
            IN_ONE_VECTOR(i) column[j * QUERIES + i] = softmax_exp(column[j * QUERIES + i] - shift[i]);
            sum += load(column + j * QUERIES);
        }
        store(largest + lane, top);
        store(total + lane, multiply_add(load(total + lane), load(decay + lane), sum));
    }
}

static void attend_block(const head *h, score_block b, real *memory) {
    const fd_attention *a = h->all;
    real *const scores = memory, *const bias = scores + BLOCK_SCORES;
    real *const q = bias + BLOCK_SCORES, *const out = q + a->depth * QUERIES;
    real largest[QUERIES], total[QUERIES], decay[QUERIES];
    EACH_LANE(i, QUERIES) largest[i] = -INFINITY, total[i] = 0;
    pack_lanes(q, h->q, &b, a->depth, (real)a->scale);
    bool started = false;
    for (int64_t index = 0; move_to_keys(a, &b, index); index++) {
        const coverage covered = stage_bias(h, &b, bias, scores);
        if (covered == MASKED) continue;
        block_scores(scores, h, &b, q, covered == BIASED ? bias : NULL);
        update_softmax(scores, &b, largest, total, decay);
        if (a->seed.data) drop(scores, scores, h, &b);
        for (int64_t j = 0; started && j < a->width; j++)
            EACH_LANE(i, b.lanes) out[j * QUERIES + i] *= decay[i];
        const matrix v = transposed(from(h->v, b.key, 0));
        if (covered == BIASED && !all_finite(v, a->width, b.keys))
            careful_product(out, QUERIES, v, scores, QUERIES, a->width, b.lanes, b.keys, started, bias);
        else block_product(out, QUERIES, v, scores, QUERIES, a->width, b.lanes, b.keys, started);
        started = true;
    }
    if (!started) memset(out, 0, a->width * QUERIES * sizeof(real));
    EACH_LANE(i, QUERIES) total[i] = divisor_for(a, total[i]);
    for (int64_t j = 0; j < a->width; j++) EACH_LANE(i, b.lanes) out[j * QUERIES + i] /= total[i];
    const int64_t first = h->number * a->queries + b.query;
    unpack_lanes((real *)a->out + first * a->width, out, &b, a->width);
    real *const softmax = (real *)a->softmax + 2 * first;
    for (int64_t i = 0; i < b.queries; i++)
        softmax[2 * i] = shift_for(largest[i]), softmax[2 * i + 1] = total[i];
}

static void attend_blocks(const void *plan, int64_t start, int64_t end, char *memory) {
    const fd_attention *a = plan;
    const int64_t blocks = ceil_div(a->queries, QUERIES);
    for (int64_t unit = start; unit < end; unit++) {
        /* Early and late queries alternate, so that under a causal mask equal shares are equal work. */
        const int64_t turn = unit % blocks, index = turn % 2 ? turn / 2 : blocks - 1 - turn / 2;
        const head h = head_of(a, unit / blocks);
        attend_block(&h, query_block(a, index), (real *)memory);
    }
}

/* Some rows of a head's keys or values, contiguous. Those in half precision are widened into `room`. */
static matrix rows_of(const head *h, fd_strided x, int64_t first, int64_t rows, int64_t features, real *room) {
    const fd_attention *a = h->all;
#if FD_BITS == 32
    if (a->kv_format) {
        const int64_t row = x.strides[a->rank], col = x.strides[a->rank + 1], length = round_up(features, LANES);
        const uint16_t *p = (const uint16_t *)x.data + head_offset(a, x, h->number) + first * row;
        const bool brain = a->kv_format == FD_BFLOAT16;
        for (int64_t i = 0; i < rows; i++)
            for (int64_t j = 0; j < features; j += LANES)
                store(room + i * length + j, widen_first(p + i * row + j * col, col, features - j, brain));
        return (matrix){room, length, 1};
    }
#else
    (void)rows, (void)features, (void)room;
#endif
    return from(head_matrix(a, x, h->number), first, 0);
}

/* One query, with vectors along the features. The time goes to reading the keys and values. */
static void attend_row(const head *h, int64_t query, real *memory) {
    const fd_attention *a = h->all;
    const int64_t row = h->number * a->queries + query, keys = a->causal ? min(a->keys, query + 1) : a->keys;
    real *const scores = memory, *const bias = scores + ROW_KEYS, *const q = bias + ROW_KEYS;
    real *const part = q + a->depth, *const out = (real *)a->out + row * a->width;
    real *const room = scores + round_up(2 * ROW_KEYS + a->depth + a->width, LANES);
    for (int64_t i = 0; i < a->depth; i++) q[i] = *from(h->q, query, i).data * (real)a->scale;
    memset(out, 0, a->width * sizeof(real));
    real largest = -INFINITY, total = 0;
    for (int64_t key = 0; key < keys; key += ROW_KEYS) {
        score_block b = {.query = query, .queries = 1, .key = key, .keys = min(ROW_KEYS, keys - key)};
        const coverage covered = mask_coverage(h, &b);
        if (covered == MASKED) continue;
        if (covered == BIASED) mask_as_bias(bias, h, query, key, b.keys);
        while (covered == BIASED && bias[b.keys - 1] == -INFINITY) b.keys--;
        const matrix k = rows_of(h, a->k, key, b.keys, a->depth, room);
        dots_1(&(dots){a->depth, k.data, q, k.row, 0, scores, 1, 0, false, NULL}, b.keys);
        if (covered == BIASED) add_bias(scores, bias, b.keys);

        const int64_t padded = round_up(b.keys, LANES);
        for (int64_t j = b.keys; j < padded; j++) scores[j] = -INFINITY;
        vec tops = splat(largest), sums = {0};
        for (int64_t j = 0; j < padded; j += LANES)
            tops = (vec)choose(load(scores + j) > tops, (mask)load(scores + j), (mask)tops);
        real top = largest;
        for (int i = 0; i < LANES; i++) top = tops[i] > top ? tops[i] : top;
        const real shift = shift_for(top), decay = softmax_exp(largest - shift);
        EACH_LANE(j, padded) scores[j] = softmax_exp(scores[j] - shift);
        for (int64_t j = 0; j < padded; j += LANES) sums += load(scores + j);
        largest = top, total = total * decay + sum_lanes(sums);

        const matrix v = rows_of(h, a->v, key, b.keys, a->width, room);
        weigh_rows(part, (matrix){scores, 0, 1}, v, b.keys, a->width);
        if (covered == BIASED && !all_finite((matrix){part, 0, 1}, 1, a->width)) {
            memset(part, 0, a->width * sizeof(real));
            for (int64_t j = 0; j < b.keys; j++)
                if (bias[j] != -INFINITY) EACH_LANE(i, a->width) part[i] += scores[j] * v.data[j * v.row + i];
        }
        EACH_LANE(i, a->width) out[i] = out[i] * decay + part[i];
    }
    total = divisor_for(a, total);
    EACH_LANE(i, a->width) out[i] /= total;
    ((real *)a->softmax)[2 * row] = shift_for(largest), ((real *)a->softmax)[2 * row + 1] = total;
}

static void attend_rows(const void *plan, int64_t start, int64_t end, char *memory) {
    const fd_attention *a = plan;
    for (int64_t unit = start; unit < end; unit++) {
        const head h = head_of(a, unit / a->queries);
        attend_row(&h, unit % a->queries, (real *)memory);
    }
}

static int attention(const fd_attention *a) {
    const int64_t heads = count_heads(a), features = a->depth + a->width;
    const size_t bytes = (2 * BLOCK_SCORES + features * QUERIES) * sizeof(real);
    const bool contiguous = a->k.strides[a->rank + 1] == 1 && a->v.strides[a->rank + 1] == 1;
    const bool by_rows = a->queries <= FD_FEW_QUERIES && !a->seed.data && a->width <= EPILOGUE_ELEMENTS;
    if (by_rows && (contiguous || a->kv_format)) {
        const size_t room = a->kv_format ? ROW_KEYS * round_up(max(a->depth, a->width), LANES) * sizeof(real) : 0;
        const double cycles = (double)heads * a->queries * a->keys * (features + LANES) * 4 / LANES;
        return share_out(attend_rows, a, heads * a->queries, bytes + room, fd_threads_for(cycles));
    }
    const int threads = fd_threads_for(attention_cycles(a, 2));
    return share_out(attend_blocks, a, heads * ceil_div(a->queries, QUERIES), bytes, threads);
}
