/* The gradient of attention, which computes each block of scores again.
 *
 * A block adds to the gradients of both its queries and its keys. So a head's queries are dealt to `groups`,
 * and its keys too, and in each of as many rounds every group of queries meets a different group of keys. No
 * two threads then add to one element, and the order of the sums follows from the shapes alone.
 */
#pragma once
#include "attention_block.h"

enum { GRADIENT_TASKS = 16, BLOCKS_PER_GROUP = 4 };

/* The slope in a score whose weight is nearly 1 is a difference that cancels. In float64 it is taken instead as
 * minus the sum of the query's other slopes, which keeps its relative accuracy. */
typedef struct {
    real others;
    int64_t key; /* counted from 1, so that 0 is none */
} dominant;

typedef struct {
    const fd_attention *all;
    int64_t groups, round;
    dominant *dominants; /* for each query, or NULL */
} gradient_plan;

/* Turns scores into weights. */
static void block_weights(real *restrict scores, const score_block *b, const real *shift, const real *inverse) {
    for (int64_t j = 0; j < b->keys; j++, scores += QUERIES)
        EACH_LANE(i, b->lanes) {
            const real weight = softmax_exp(scores[i] - shift[i]) * inverse[i];
            scores[i] = scores[i] == -INFINITY ? 0 : weight;
        }
}

/* Takes the dominant slopes out of a block, and adds up the rest. */
static void set_dominants_aside(dominant *dominants, real *slopes, const real *weights, const score_block *b) {
    for (int64_t i = 0; i < b->queries; i += LANES) {
        vec sum = {0}, key = {0};
        for (int64_t j = 0; j < b->keys; j++) {
            const mask dominates = load(weights + j * QUERIES + i) > (real)0.75;
            const vec slope = zero_where(dominates, load(slopes + j * QUERIES + i));
            store(slopes + j * QUERIES + i, slope);
            sum += slope, key += zero_where(~dominates, splat(j + 1));
        }
        for (int64_t lane = 0; lane < min(LANES, b->queries - i); lane++) {
            dominants[i + lane].others += sum[lane];
            if (key[lane]) dominants[i + lane].key = b->key + (int64_t)key[lane];
        }
    }
}

static void add_dominants(const void *context, int64_t start, int64_t end, char *memory) {
    (void)memory;
    const gradient_plan *plan = context;
    const fd_attention *a = plan->all;
    for (int64_t number = start; number < end; number++) {
        const head h = head_of(a, number);
        for (int64_t query = 0, row = number * a->queries; query < a->queries; query++, row++) {
            const int64_t key = plan->dominants[row].key - 1;
            const real slope = -plan->dominants[row].others * (real)a->scale;
            for (int64_t i = 0; key >= 0 && i < a->depth; i++) {
                ((real *)a->dq)[row * a->depth + i] += zero_wins_product(slope, *from(h.k, key, i).data);
                ((real *)a->dk)[(number * a->keys + key) * a->depth + i] +=
                    zero_wins_product(slope, *from(h.q, query, i).data);
            }
        }
    }
}

INLINE void gradient_product(bool finite, real *c, int64_t c_row, matrix a, const real *b, int64_t b_row,
                             int64_t m, int64_t n, int64_t k, bool accumulate) {
    if (finite) block_product(c, c_row, a, b, b_row, m, n, k, accumulate);
    else careful_product(c, c_row, a, b, b_row, m, n, k, accumulate, NULL);
}

/* One block of queries against one group of keys. `finite_keys` says which blocks of keys and values are
 * finite: 1 or -1, or 0 before anyone has looked. */
static void pull_block(const gradient_plan *plan, const head *h, score_block b, int64_t key_group, real *memory,
                       signed char *finite_keys) {
    const fd_attention *a = h->all;
    const int64_t depth = a->depth, width = a->width, first = h->number * a->queries + b.query;
    const int64_t q_row = round_up(depth, LANES), d_row = round_up(width, LANES);
    real *const weights = memory, *const slopes = weights + BLOCK_SCORES;
    real *const q_lanes = slopes + BLOCK_SCORES, *const q_rows = q_lanes + q_row * QUERIES;
    real *const dq_lanes = q_rows + q_row * QUERIES, *const d_lanes = dq_lanes + q_row * QUERIES;
    real *const d_rows = d_lanes + d_row * QUERIES;
    real *const dq = (real *)a->dq + first * depth;

    const matrix cotangent = head_matrix(a, a->cotangent, h->number);
    const matrix out = from(head_matrix(a, a->saved_out, h->number), b.query, 0);
    const matrix softmax = from(head_matrix(a, a->saved_softmax, h->number), b.query, 0);
    pack_lanes(q_lanes, h->q, &b, depth, (real)a->scale);
    pack_lanes(d_lanes, cotangent, &b, width, 1);
    pack(q_rows, q_row, from(h->q, b.query, 0), b.queries, depth);
    EACH_LANE(i, b.queries * q_row) q_rows[i] *= (real)a->scale;
    pack(d_rows, d_row, from(cotangent, b.query, 0), b.queries, width);
    /* `mean` is the weighted mean of the slopes in a query's weights. */
    real shift[QUERIES] = {0}, inverse[QUERIES] = {0}, mean[QUERIES] = {0};
    for (int64_t i = 0; i < b.queries; i++) {
        vec sum = {0};
        for (int64_t j = 0; j < width; j += LANES) {
            const vec x = gather(from(out, i, j).data, out.col, (int)min(LANES, width - j));
            sum = multiply_add_zero_wins(x, load(d_rows + i * d_row + j), sum);
        }
        shift[i] = *from(softmax, i, 0).data, inverse[i] = 1 / *from(softmax, i, 1).data;
        mean[i] = sum_lanes(sum);
    }
    const bool finite_queries = all_finite((matrix){q_rows, q_row, 1}, b.queries, depth) &&
                                all_finite((matrix){d_rows, d_row, 1}, b.queries, width) &&
                                all_finite((matrix){inverse, 0, 1}, 1, b.queries) &&
                                all_finite((matrix){mean, 0, 1}, 1, b.queries);

    if (plan->round) pack(dq_lanes, QUERIES, (matrix){dq, 1, depth}, depth, b.queries);
    else memset(dq_lanes, 0, depth * QUERIES * sizeof(real));
    for (int64_t index = key_group; move_to_keys(a, &b, index); index += plan->groups) {
        const coverage covered = stage_bias(h, &b, slopes, weights);
        if (covered == MASKED) continue;
        const matrix k = from(h->k, b.key, 0), v = from(h->v, b.key, 0);
        const int64_t whole = min(KEYS, a->keys - b.key), first_key = h->number * a->keys + b.key;
        if (!finite_keys[index])
            finite_keys[index] = all_finite(k, whole, depth) && all_finite(v, whole, width) ? 1 : -1;
        const bool finite = finite_queries && finite_keys[index] > 0;

        block_scores(weights, h, &b, q_lanes, covered == BIASED ? slopes : NULL);
        block_weights(weights, &b, shift, inverse);
        gradient_product(finite, slopes, QUERIES, v, d_lanes, QUERIES, b.keys, b.lanes, width, false);
        real *kept = weights;
        if (a->seed.data) {
            kept = memcpy(d_rows + d_row * QUERIES, weights, b.keys * QUERIES * sizeof(real));
            drop(kept, slopes, h, &b);
        }
        for (int64_t at = 0; at < b.keys * QUERIES; at += QUERIES)
            EACH_LANE(i, b.lanes)
                slopes[at + i] = zero_wins_product(weights[at + i], slopes[at + i] - mean[i]);
        if (plan->dominants) set_dominants_aside(plan->dominants + first, slopes, weights, &b);

        gradient_product(finite, (real *)a->dv + first_key * width, width, (matrix){kept, QUERIES, 1},
                         d_rows, d_row, b.keys, width, b.queries, true);
        gradient_product(finite, (real *)a->dk + first_key * depth, depth, (matrix){slopes, QUERIES, 1},
                         q_rows, q_row, b.keys, depth, b.queries, true);
        gradient_product(finite, dq_lanes, QUERIES, transposed(k), slopes, QUERIES, depth, b.lanes,
                         b.keys, true);
    }
    for (int64_t j = 0; plan->round == plan->groups - 1 && j < depth; j++)
        EACH_LANE(i, b.lanes)
            dq_lanes[j * QUERIES + i] = zero_wins_product(dq_lanes[j * QUERIES + i], (real)a->scale);
    unpack_lanes(dq, dq_lanes, &b, depth);
}

/* What `pull_block` works in. */
INLINE size_t gradient_bytes(const fd_attention *a) {
    const int64_t features = 3 * round_up(a->depth, LANES) + 2 * round_up(a->width, LANES);
    return (3 * BLOCK_SCORES + features * QUERIES) * sizeof(real);
}

static void pull_groups(const void *context, int64_t start, int64_t end, char *memory) {
    const gradient_plan *plan = context;
    const fd_attention *a = plan->all;
    signed char *const finite_keys = (signed char *)memory + gradient_bytes(a);
    for (int64_t unit = start; unit < end; unit++) {
        const head h = head_of(a, unit / plan->groups);
        const int64_t group = unit % plan->groups, key_group = (group + plan->round) % plan->groups;
        for (int64_t key = key_group * KEYS; !plan->round && key < a->keys; key += plan->groups * KEYS) {
            const int64_t first = h.number * a->keys + key, count = min(KEYS, a->keys - key);
            memset((real *)a->dk + first * a->depth, 0, count * a->depth * sizeof(real));
            memset((real *)a->dv + first * a->width, 0, count * a->width * sizeof(real));
        }
        memset(finite_keys, 0, ceil_div(a->keys, KEYS));
        for (int64_t index = group; index * QUERIES < a->queries; index += plan->groups)
            pull_block(plan, &h, query_block(a, index), key_group, (real *)memory, finite_keys);
    }
}

static int attention_gradient(const fd_attention *a) {
    const int64_t heads = count_heads(a), key_blocks = ceil_div(a->keys, KEYS);
    const int64_t most = min(key_blocks / BLOCKS_PER_GROUP, ceil_div(a->queries, QUERIES));
    gradient_plan plan = {.all = a, .groups = 1};
    while (2 * plan.groups <= min(most, GRADIENT_TASKS / heads)) plan.groups *= 2;
    if (FD_BITS == 64 && !(plan.dominants = calloc(heads * a->queries, sizeof(dominant)))) return 1;
    const int threads = fd_threads_for(attention_cycles(a, 5) / plan.groups);
    int failed = 0;
    for (; !failed && plan.round < plan.groups; plan.round++)
        failed = share_out(pull_groups, &plan, heads * plan.groups, gradient_bytes(a) + key_blocks, threads);
    if (!failed && plan.dominants) failed = share_out(add_dominants, &plan, heads, 0, threads);
    free(plan.dominants);
    return failed;
}
