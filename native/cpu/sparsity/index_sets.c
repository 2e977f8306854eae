/* Sets of input positions, for finding sparsity patterns. A set is named by an int32, and 0 is empty.
 *
 * A set is a sorted list of atoms. The inputs are atoms, and a list that grows past LONGEST becomes one, so a
 * union takes a bounded time however large the sets are. fd_expand_sets walks through atoms to the inputs. */
#include <stdlib.h>
#include <string.h>

#include "../exports.h"

enum { LONGEST = 32 };

typedef struct {
    int64_t offset;
    /* The set that this one last interacted with, to drop repeats. */
    int32_t partner;
    uint8_t size, is_atom, is_squared;
} record;

typedef struct {
    void *items;
    int64_t count, capacity;
} vector;

struct fd_sets {
    vector records, pool, pairs;
    int32_t inputs;
    int failed;
};

static _Thread_local fd_sets *current;

/* Room for `extra` more items, or NULL. */
static void *extend(fd_sets *sets, vector *v, int64_t extra, size_t itemsize) {
    if (v->count + extra > v->capacity) {
        int64_t capacity = 2 * (v->count + extra);
        void *items = sets->failed ? NULL : realloc(v->items, capacity * itemsize);
        if (!items) return sets->failed = 1, NULL;
        v->items = items, v->capacity = capacity;
    }
    v->count += extra;
    return (char *)v->items + (v->count - extra) * itemsize;
}

static record *record_of(const fd_sets *sets, int32_t id) { return (record *)sets->records.items + id; }

static int32_t *members(const fd_sets *sets, int32_t id) {
    return (int32_t *)sets->pool.items + record_of(sets, id)->offset;
}

static int32_t make(fd_sets *sets, const int32_t *list, int size, int is_atom) {
    if (sets->records.count == INT32_MAX) return sets->failed = 1, 0;
    int32_t *copy = extend(sets, &sets->pool, size, sizeof *copy);
    record *made = copy ? extend(sets, &sets->records, 1, sizeof *made) : NULL;
    if (!made) return 0;
    memcpy(copy, list, size * sizeof *copy);
    *made = (record){.offset = sets->pool.count - size, .size = size, .is_atom = is_atom};
    return sets->records.count - 1;
}

/* The union of `count` sets. It is one of them, if that one holds the others. */
static int32_t unite(fd_sets *sets, const int32_t *ids, int64_t count) {
    int32_t buffers[2][2 * LONGEST], *list = buffers[0], *merged = buffers[1], same = 0;
    int size = 0;
    for (int64_t k = 0; k < count; k++) {
        if (!ids[k] || ids[k] == same) continue;
        int is_atom = ids[k] <= sets->inputs || record_of(sets, ids[k])->is_atom;
        const int32_t *other = is_atom ? ids + k : members(sets, ids[k]);
        int length = is_atom ? 1 : record_of(sets, ids[k])->size, i = 0, j = 0, total = 0;
        while (i < size && j < length) {
            int32_t a = list[i], b = other[j];
            merged[total++] = a < b ? a : b;
            i += a <= b, j += b <= a;
        }
        while (i < size) merged[total++] = list[i++];
        while (j < length) merged[total++] = other[j++];
        if (total == size) continue;
        same = total == length ? ids[k] : 0;
        int32_t *old = list;
        list = merged, merged = old, size = total;
        if (size > LONGEST) same = list[0] = make(sets, list, size, 1), size = 1;
    }
    return same || !size ? same : make(sets, list, size, 0);
}

static int32_t unite_two(fd_sets *sets, int32_t a, int32_t b) {
    return !a ? b : !b || a == b ? a : unite(sets, (int32_t[]){a, b}, 2);
}

static void interact(fd_sets *sets, int32_t a, int32_t b) {
    int32_t high = a > b ? a : b, low = a > b ? b : a;
    record *r = record_of(sets, high);
    if (!low || (a == b ? r->is_squared : r->partner == low)) return;
    if (a == b) r->is_squared = 1;
    else r->partner = low;
    int64_t *pair = extend(sets, &sets->pairs, 1, sizeof *pair);
    if (pair) *pair = (int64_t)high << 32 | low;
}

/* Each result is the union of the sets that have its position as their target. */
static void scatter(fd_sets *sets, const fd_set_operation *p) {
    int64_t *ends = calloc(p->count + 1, sizeof *ends);
    int32_t *sorted = malloc((p->width + 1) * sizeof *sorted);
    const int32_t *a = p->a, *targets = p->b;
    if (ends && sorted) {
        for (int64_t i = 0; i < p->width; i++) ends[targets[i] + 1]++;
        for (int64_t i = 0; i < p->count; i++) ends[i + 1] += ends[i];
        for (int64_t i = 0; i < p->width; i++) sorted[ends[targets[i]]++] = a[i];
        for (int64_t i = 0, start = 0; i < p->count; start = ends[i++])
            ((int32_t *)p->result)[i] = unite(sets, sorted + start, ends[i] - start);
    } else {
        sets->failed = 1;
    }
    free(ends), free(sorted);
}

int fd_operate_on_sets(const fd_set_operation *p) {
    fd_sets *sets = current;
    const int32_t *a = p->a, *b = p->b;
    int32_t *out = p->result;
    if (!sets) return 1;
    if (p->kind == FD_SETS_SCATTER) return scatter(sets, p), sets->failed;
    for (int64_t i = 0; i < p->count && !sets->failed; i++) {
        switch (p->kind) {
        case FD_SETS_UNITE:
            out[i] = i && a[i] == a[i - 1] && b[i] == b[i - 1] ? out[i - 1] : unite_two(sets, a[i], b[i]);
            break;
        case FD_SETS_REDUCE: out[i] = unite(sets, a + i * p->width, p->width); break;
        case FD_SETS_ACCUMULATE: out[i] = i % p->width ? unite_two(sets, out[i - 1], a[i]) : a[i]; break;
        case FD_SETS_INTERACT: interact(sets, a[i], b[i]), out[i] = 0; break;
        case FD_SETS_OPEN: out[i] = make(sets, a + i, 1, 1); break;
        case FD_SETS_CLOSE: {
            int32_t whole = unite_two(sets, *members(sets, a[i]), b[i]);
            *members(sets, a[i]) = whole, out[i] = a[i];
        }
        }
    }
    return sets->failed;
}

fd_sets *fd_new_sets(int32_t inputs) {
    fd_sets *sets = calloc(1, sizeof *sets);
    record *first = sets ? extend(sets, &sets->records, (int64_t)inputs + 1, sizeof *first) : NULL;
    if (!first) return free(sets), NULL;
    memset(first, 0, sets->records.count * sizeof *first);
    sets->inputs = inputs;
    return sets;
}

fd_sets *fd_use_sets(fd_sets *sets) {
    fd_sets *before = current;
    current = sets;
    return before;
}

void fd_free_sets(fd_sets *sets) {
    free(sets->records.items), free(sets->pool.items), free(sets->pairs.items), free(sets);
}

const int64_t *fd_interactions(const fd_sets *sets, int64_t *count) {
    *count = sets->pairs.count;
    return sets->pairs.items;
}

int fd_expand_sets(const fd_sets *sets, const int32_t *ids, int64_t count, int64_t limit, int64_t *starts,
                   int32_t *positions) {
    int32_t *seen = calloc(sets->records.count, sizeof *seen);
    int32_t *stack = malloc(sets->records.count * sizeof *stack);
    int64_t total = starts[0] = 0;
    for (int64_t row = 0; seen && stack && row < count && total <= limit; starts[++row] = total) {
        if (!positions && row && ids[row] == ids[row - 1]) {
            total += starts[row] - starts[row - 1];
            continue;
        }
        int64_t depth = 0;
        stack[depth++] = ids[row];
        seen[0] = seen[ids[row]] = row + 1;
        while (depth) {
            int32_t id = stack[--depth];
            if (id > sets->inputs) {
                const int32_t *list = members(sets, id);
                for (int k = record_of(sets, id)->size; k--;)
                    if (seen[list[k]] != row + 1) seen[list[k]] = row + 1, stack[depth++] = list[k];
            } else if (id) {
                if (positions) positions[total] = id - 1;
                total++;
            }
        }
    }
    int failed = !seen || !stack || total > limit;
    free(seen), free(stack);
    return failed;
}
