/* What attention's two passes share: one block of the scores, with its mask and its dropout.
 *
 * A block is held transposed, with a row for each key and the queries along the vector lanes. Softmax then
 * needs no sums across lanes, and the keys and values are read where they lie, whatever their strides.
 */
#pragma once
#include "../matmul/gemm_pack.h"
#include "../matmul/gemm_small.h"
#include "../map.h"
#include "../runtime/shares.h"

enum { QUERIES = BY_TYPE(64, 32), KEYS = 64, BLOCK_SCORES = QUERIES * KEYS };

/* One problem of the batch. */
typedef struct {
    const fd_attention *all;
    int64_t number;
    matrix q, k, v, bias;
    const unsigned char *allowed;
    int64_t mask_row, mask_col;
    uint64_t seed, first_draw, threshold;
} head;

typedef struct {
    int64_t query, queries, key, keys;
    int64_t lanes; /* `queries`, rounded up to whole vectors */
} score_block;

static int64_t count_heads(const fd_attention *a) {
    int64_t count = 1;
    for (int64_t axis = 0; axis < a->rank; axis++) count *= a->shape[axis];
    return count;
}

static int64_t head_offset(const fd_attention *a, fd_strided x, int64_t number) {
    int64_t offset = 0;
    for (int64_t axis = a->rank - 1; axis >= 0; number /= a->shape[axis--])
        offset += number % a->shape[axis] * x.strides[axis];
    return offset;
}

static matrix head_matrix(const fd_attention *a, fd_strided x, int64_t number) {
    const int64_t *const strides = x.strides + a->rank;
    return (matrix){(const real *)x.data + head_offset(a, x, number), strides[0], strides[1]};
}

static head head_of(const fd_attention *a, int64_t number) {
    head h = {.all = a, .number = number};
    h.q = head_matrix(a, a->q, number), h.k = head_matrix(a, a->k, number);
    h.v = head_matrix(a, a->v, number);
    if (a->bias.data) h.bias = head_matrix(a, a->bias, number);
    h.mask_row = h.bias.row, h.mask_col = h.bias.col;
    if (a->allowed.data) {
        h.allowed = (const unsigned char *)a->allowed.data + head_offset(a, a->allowed, number);
        h.mask_row = a->allowed.strides[a->rank], h.mask_col = a->allowed.strides[a->rank + 1];
    }
    if (a->seed.data) {
        h.seed = ((const uint64_t *)a->seed.data)[head_offset(a, a->seed, number)];
        h.first_draw = ((const uint64_t *)a->first_draw.data)[head_offset(a, a->first_draw, number)];
        h.threshold = ((const uint64_t *)a->threshold.data)[head_offset(a, a->threshold, number)];
    }
    return h;
}

INLINE score_block query_block(const fd_attention *a, int64_t index) {
    const int64_t queries = min(QUERIES, a->queries - index * QUERIES);
    return (score_block){.query = index * QUERIES, .queries = queries, .lanes = round_up(queries, LANES)};
}

/* Moves to a block of keys. False if these queries come before it, or there is no such block. */
INLINE bool move_to_keys(const fd_attention *a, score_block *b, int64_t index) {
    b->key = index * KEYS;
    b->keys = min(KEYS, (a->causal ? min(a->keys, b->query + b->queries) : a->keys) - b->key);
    return b->keys > 0;
}

/* exp(x) for x <= 0 or NaN. What would be subnormal is 0, since arithmetic on those is very slow. */
INLINE real softmax_exp(real x) {
    const real least = BY_TYPE(-87.0f, -708.0);
    real rounded, y = 1 + TYPED(fd_vm_exp_reduce)(x < least ? 0 : x, &rounded);
    return x < least ? 0 : y * TYPED(fd_vm_power)(rounded, 0);
}

/* Copies some queries' rows of x, times `factor`, to the lanes of `to`, [features, QUERIES]. */
static void pack_lanes(real *to, matrix x, const score_block *b, int64_t features, real factor) {
    pack(to, QUERIES, transposed(from(x, b->query, 0)), features, b->queries);
    for (int64_t i = 0; factor != 1 && i < features; i++) EACH_LANE(j, b->lanes) to[i * QUERIES + j] *= factor;
}

/* The reverse, to contiguous rows. */
static void unpack_lanes(real *to, const real *x, const score_block *b, int64_t features) {
    for (int64_t j = 0; j < features; j += LANES) {
        const int count = (int)min(LANES, features - j);
        pack_columns(to + j, features, x + j * QUERIES, QUERIES, b->queries, count, count);
    }
}

typedef enum { MASKED, BIASED, OPEN } coverage;

/* What `attn_mask` does to a block: it hides all of it, changes some of it, or leaves it as it is. */
static coverage mask_coverage(const head *h, const score_block *b) {
    if (!h->allowed && !h->bias.data) return OPEN;
    const int64_t step = h->mask_col, keys = b->keys;
    unsigned char shown = 0, changed = 0;
    for (int64_t i = 0; i < (h->mask_row ? b->queries : 1) && !(shown && changed); i++) {
        const int64_t at = (b->query + i) * h->mask_row + b->key * step;
        if (h->allowed && step == 1) {
            const unsigned char *const row = h->allowed + at;
            _Pragma("omp simd reduction(|: shown, changed)") for (int64_t j = 0; j < keys; j++)
                shown |= row[j], changed |= !row[j];
        } else if (h->allowed) {
            for (int64_t j = 0; j < keys; j++)
                shown |= h->allowed[at + j * step], changed |= !h->allowed[at + j * step];
        } else {
            mask seen = {0}, added = {0};
            for (int64_t j = 0; j < keys; j += LANES) {
                const int count = (int)min(LANES, keys - j);
                const vec x = gather(h->bias.data + at + j * step, step, count);
                seen |= (x != -(real)INFINITY) & (lane_numbers() < count), added |= x != 0;
            }
            shown |= has_nan((vec)seen), changed |= has_nan((vec)added);
        }
    }
    return !shown ? MASKED : changed ? BIASED : OPEN;
}

/* What the mask adds to some scores of one query. */
static void mask_as_bias(real *restrict to, const head *h, int64_t query, int64_t key, int64_t keys) {
    const int64_t step = h->mask_col, at = query * h->mask_row + key * step;
    const unsigned char *const allowed = h->allowed;
    if (!allowed) for (int64_t j = 0; j < keys; j++) to[j] = h->bias.data[at + j * step];
    else if (step == 1) EACH_LANE(j, keys) to[j] = allowed[at + j] ? 0 : -INFINITY;
    else for (int64_t j = 0; j < keys; j++) to[j] = allowed[at + j * step] ? 0 : -INFINITY;
}

/* For a block that is BIASED, fills `bias` with what both masks add to it. `spare` is another block's room. */
static coverage stage_bias(const head *h, const score_block *b, real *bias, real *spare) {
    const coverage given = mask_coverage(h, b);
    const bool diagonal = h->all->causal && b->key + b->keys - 1 > b->query;
    if (given == MASKED || (given == OPEN && !diagonal)) return given;
    if (given == OPEN) {
        memset(bias, 0, b->keys * QUERIES * sizeof(real));
    } else if (!h->mask_row) {
        mask_as_bias(spare, h, 0, b->key, b->keys);
        for (int64_t j = 0; j < b->keys; j++) EACH_LANE(i, QUERIES) bias[j * QUERIES + i] = spare[j];
    } else if (h->allowed) {
        for (int64_t i = 0; i < b->queries; i++)
            mask_as_bias(spare + i * KEYS, h, b->query + i, b->key, b->keys);
        pack(bias, QUERIES, (matrix){spare, 1, KEYS}, b->keys, b->queries);
    } else {
        pack(bias, QUERIES, transposed(from(h->bias, b->query, b->key)), b->keys, b->queries);
    }
    for (int64_t j = 0; diagonal && j < b->keys; j++)
        EACH_LANE(i, min(QUERIES, b->key + j - b->query)) bias[j * QUERIES + i] = -INFINITY;
    return BIASED;
}

INLINE void add_bias(real *restrict scores, const real *restrict bias, int64_t count) {
    EACH_LANE(i, count) scores[i] = bias[i] == -INFINITY ? -INFINITY : scores[i] + bias[i];
}

/* `q` holds the scaled queries in lanes. `bias` may be NULL. */
static void block_scores(real *scores, const head *h, const score_block *b, const real *q, const real *bias) {
    block_product(scores, QUERIES, from(h->k, b->key, 0), q, QUERIES, b->keys, b->lanes, h->all->depth, false);
    for (int64_t j = 0; bias && j < b->keys; j++) add_bias(scores + j * QUERIES, bias + j * QUERIES, b->lanes);
}

typedef uint32_t words __attribute__((vector_size(LANES * 4)));

/* Threefry-2x32 with 20 rounds, as in fandhe/primitives/threefry.py: the exclusive or of its two words. */
INLINE words random_words(uint64_t seed, words a, words b) {
    static const int rotations[2][4] = {{13, 15, 26, 6}, {17, 29, 16, 24}};
    const uint32_t keys[3] = {seed >> 32, (uint32_t)seed, (uint32_t)(seed >> 32 ^ seed) ^ 0x1BD11BDA};
    a += keys[0], b += keys[1];
    UNROLL for (int group = 1; group <= 5; group++) {
        UNROLL for (int round = 0; round < 4; round++) {
            const int by = rotations[(group - 1) % 2][round];
            a += b, b = (b << by | b >> (32 - by)) ^ a;
        }
        a += keys[group % 3], b += keys[(group + 1) % 3] + (uint32_t)group;
    }
    return a ^ b;
}

/* Zeroes the elements of the blocks x and y that dropout removes. y may be x. */
static void drop(real *x, real *y, const head *h, const score_block *b) {
    const uint32_t least = (uint32_t)h->threshold;
    for (int64_t i = 0; i < b->lanes; i += LANES) {
        words high = {0}, low = {0};
        for (int lane = 0; lane < LANES; lane++) {
            const uint64_t draw = h->first_draw + (b->query + i + lane) * h->all->keys + b->key;
            high[lane] = draw >> 32, low[lane] = (uint32_t)draw;
        }
        for (int64_t at = i; at < b->keys * QUERIES; at += QUERIES, low += 1, high -= (words)(low == 0)) {
            const mask dropped = __builtin_convertvector(random_words(h->seed, high, low) >> 9 < least, mask);
            store(x + at, zero_where(dropped, load(x + at)));
            store(y + at, zero_where(dropped, load(y + at)));
        }
    }
}

/* For `products` products over every score that is not masked by position, and their exponentials. */
static double attention_cycles(const fd_attention *a, int products) {
    const double scores = (double)count_heads(a) * round_up(a->queries, LANES) * a->keys / (1 + !!a->causal);
    return scores * (products * (a->depth + a->width) / 4.0 + MAP_CYCLES_PER_VECTOR) / LANES;
}
