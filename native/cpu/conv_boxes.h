/* Cuts the positions of a convolution into boxes whose input is small enough to stay in cache. */
#pragma once
#include "simd.h"

/* Position p and tap k read element `first + p*step + k*gap` of `length`. */
typedef struct {
    int64_t length, count, taps, first, step, gap;
    int64_t source, weight, target; /* strides of the elements, the taps and the positions */
    int64_t box;                    /* positions in a whole box */
    int64_t copies, leap;           /* tap k reads copy k % copies, from k / copies * leap */
} axis;

/* The spatial axes and one for the images, in the order of a box's positions. */
typedef struct {
    int rank, image_axis;
    int64_t taps, boxes, positions; /* positions in a whole box */
    axis axes[MAX_RANK];
} geometry;

enum { MAX_STAGED = (96 << 10) / sizeof(real) }; /* elements of one channel, unless the box is tiny */

INLINE axis pointwise(int64_t count, int64_t source_stride, int64_t target_stride) {
    return (axis){.length = count, .count = count, .taps = 1, .step = 1, .gap = 1,
                  .source = source_stride, .target = target_stride, .box = 1, .copies = 1};
}

static int64_t gcd(int64_t x, int64_t y) { return y ? gcd(y, x % y) : x; }

/* Adds a spatial axis inside the others. Long lines are quicker, so it joins the last one if it can. */
static void add_axis(geometry *g, axis a) {
    if (a.count == 1) a.step = 1;
    if (a.count == 1 && a.taps == 1 && a.first == 0) return;
    axis *last = g->rank ? &g->axes[g->rank - 1] : NULL;
    if (last && a.taps == 1 && a.first == 0 && a.step == 1 && a.count == a.length && last->step == 1 &&
        last->source == a.length * a.source && last->target == a.count * a.target) {
        last->length *= a.count, last->count *= a.count, last->first *= a.count, last->gap *= a.count;
        last->source = a.source, last->target = a.target;
    } else {
        g->axes[g->rank++] = a;
    }
}

/* Images go inside the first axis, for its taps to slide over them all, but outside the last. */
static void add_images(geometry *g, axis images) {
    g->image_axis = g->rank > 1;
    for (int i = g->rank++; i > g->image_axis; i--) g->axes[i] = g->axes[i - 1];
    g->axes[g->image_axis] = images;
}

INLINE int64_t reach(const axis *a, int64_t extent) { return extent + (a->taps - 1) / a->copies * a->leap; }

/* The room that one channel of a whole box takes. */
typedef struct {
    int64_t elements, pieces;
} footprint;

static footprint measure(const geometry *g) {
    int64_t copies = 1, lines = 1, width = 1;
    for (int i = 0; i < g->rank; i++) {
        copies *= g->axes[i].copies;
        lines *= width;
        width = reach(&g->axes[i], g->axes[i].box);
    }
    /* An odd number of vectors spreads the channels over the sets of the cache. */
    return (footprint){((copies * ceil_div(lines * width, LANES) + 1) | 1) * LANES,
                       copies * (lines * ceil_div(width, LANES) + 1)};
}

static void fill_box(geometry *g, int64_t most, int64_t small_image) {
    int64_t positions = 1;
    bool whole = true;
    for (int i = g->rank - 1; i >= 0; i--) {
        if (i == g->image_axis) continue;
        axis *a = &g->axes[i];
        a->box = whole ? even_part(a->count, max(1, most / positions)) : 1;
        if (whole && i == g->rank - 1) a->box = min(a->count, round_up(a->box, LANES));
        whole &= a->box == a->count;
        positions *= a->box;
    }
    axis *images = &g->axes[g->image_axis];
    images->box = whole && positions < small_image ? even_part(images->count, max(1, most / positions)) : 1;
    g->positions = positions * images->box;

    g->taps = g->boxes = 1;
    bool outermost = true;
    for (axis *a = g->axes; a < g->axes + g->rank; a++) {
        g->taps *= a->taps, g->boxes *= ceil_div(a->count, a->box);
        const int64_t common = gcd(a->step, a->gap);
        a->copies = min(a->taps, a->step / common), a->leap = a->gap / common;
        if (!outermost || a->copies * reach(a, a->box) >= a->taps * a->box) a->copies = a->taps;
        outermost &= a->box == 1;
    }
}

/* Boxes of about `most` positions at most. Only images of under `small_image` share a box. */
static void choose_box(geometry *g, int64_t most, int64_t small_image) {
    do fill_box(g, most, small_image);
    while (measure(g).elements > MAX_STAGED && (most /= 2) >= LANES);
}

/* The same boxes, over the array that has an element for each position. */
static void target_geometry(geometry *to, const geometry *g) {
    to->rank = g->rank, to->image_axis = g->image_axis;
    for (int i = 0; i < g->rank; i++) {
        to->axes[i] = pointwise(g->axes[i].count, g->axes[i].target, g->axes[i].target);
        to->axes[i].box = g->axes[i].box;
    }
}

/* Boxes with the same `kind` differ only in their first `image`, which `start` leaves out. */
typedef struct {
    int64_t kind, image, positions, offset; /* offset of the first position in its image of the target */
    int64_t start[MAX_RANK], extent[MAX_RANK];
} box;

/* Moves `b` to box `index`, and returns whether its kind changed. A new box has kind -1. */
static bool move_box(box *b, const geometry *g, int64_t index) {
    const axis *images = &g->axes[g->image_axis];
    const int64_t blocks = ceil_div(images->count, images->box);
    b->image = index % blocks * images->box;
    index /= blocks;
    const int64_t kind = 2 * index + (b->image + images->box > images->count);
    if (kind == b->kind) return false;
    b->kind = kind, b->positions = 1, b->offset = 0;
    for (int i = g->rank - 1; i >= 0; i--) {
        const axis *a = &g->axes[i];
        const int64_t parts = a == images ? 1 : ceil_div(a->count, a->box);
        b->start[i] = index % parts * a->box;
        index /= parts;
        b->extent[i] = min(a->box, a->count - (a == images ? b->image : b->start[i]));
        b->positions *= b->extent[i];
        b->offset += b->start[i] * a->target;
    }
    return true;
}
