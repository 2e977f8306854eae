/* Cuts the positions of a convolution into boxes whose input is small enough to stay in cache. */
#pragma once
#include "../simd.h"

/* Position p and tap k read element `first + p*step + k*gap` of `length`. */
typedef struct {
    int64_t length, count, taps, first, step, gap;
    int64_t source, weight, target; /* strides of the elements, the taps and the positions */
    int64_t box;                    /* positions in a whole box */
    int64_t copies, leap;           /* tap k reads copy k % copies, from k / copies * leap */
    int64_t halo;                   /* how much longer than the box a copy is */
} axis;

/* The spatial axes and one for the images, in the order of a box's positions. */
typedef struct {
    int rank, image_axis;
    int64_t taps, boxes;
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

/* The room that one channel of a whole box takes, and the length of the run that a tap reads. */
typedef struct {
    int64_t elements, pieces, run;
} footprint;

static footprint measure(const geometry *g) {
    int64_t copies = 1, lines = 1, width = 1, last = 0;
    for (const axis *a = g->axes; a < g->axes + g->rank; a++) {
        copies *= a->copies, lines *= width, width = a->box + a->halo;
        last = last * width + a->box - 1;
    }
    /* An odd number of vectors spreads the channels over the sets of the cache. */
    return (footprint){((copies * ceil_div(lines * width, LANES) + 1) | 1) * LANES,
                       copies * (lines * ceil_div(width, LANES) + 1), last + 1};
}

/* The outermost axis along which a box has more than one position, or else the last. */
INLINE int outermost(const geometry *g) {
    int i = 0;
    while (i < g->rank - 1 && g->axes[i].box == 1) i++;
    return i;
}

typedef struct {
    int64_t most;        /* about the most positions in a box */
    int64_t small_image; /* images of fewer positions than this share a box */
    bool gapped;         /* whether taps may slide along every axis, which leaves gaps in their runs */
} box_style;

static void fill_box(geometry *g, box_style style) {
    int64_t positions = 1;
    bool whole = true;
    for (int i = g->rank - 1; i >= 0; i--) {
        if (i == g->image_axis) continue;
        axis *a = &g->axes[i];
        /* Leaving room for the outer axes gives their taps something to slide over. */
        const int64_t room = style.most / positions / (style.gapped && i > 1 ? 6 : 1);
        a->box = whole || style.gapped ? even_part(a->count, max(1, room)) : 1;
        if (i == g->rank - 1) a->box = min(a->count, round_up(a->box, LANES));
        whole &= a->box == a->count;
        positions *= a->box;
    }
    axis *images = &g->axes[g->image_axis];
    const bool shared = whole && positions < style.small_image;
    images->box = shared ? even_part(images->count, max(1, style.most / positions)) : 1;

    g->taps = g->boxes = 1;
    for (int i = 0; i < g->rank; i++) {
        axis *a = &g->axes[i];
        g->taps *= a->taps, g->boxes *= ceil_div(a->count, a->box);
        const int64_t common = gcd(a->step, a->gap);
        a->copies = min(a->taps, a->step / common), a->leap = a->gap / common;
        a->halo = (a->taps - 1) / a->copies * a->leap;
        if (!(style.gapped || i == outermost(g)) || a->copies * (a->box + a->halo) >= a->taps * a->box)
            a->copies = a->taps, a->halo = 0;
    }
}

static void fit_box(geometry *g, box_style style) {
    do fill_box(g, style);
    while (measure(g).elements > MAX_STAGED && (style.most /= 2) >= 4 * LANES);
}

/* Whether the runs of a box have no gaps, and its positions are contiguous in the target too. */
static bool runs_match_target(const geometry *g) {
    int64_t stride = 1;
    for (int i = g->rank - 1; i >= 0; i--) {
        const axis *a = &g->axes[i];
        if ((a->box > 1 && a->target != stride) || (a->halo && i > outermost(g))) return false;
        stride *= a->box;
    }
    return true;
}

/* The same boxes and gaps, over the array that has an element for each position. */
static void target_geometry(geometry *to, const geometry *g) {
    to->rank = g->rank, to->image_axis = g->image_axis;
    for (int i = 0; i < g->rank; i++) {
        const axis *a = &g->axes[i];
        to->axes[i] = pointwise(a->count, a->target, a->target);
        to->axes[i].box = a->box, to->axes[i].halo = i > outermost(g) ? a->halo : 0;
    }
}

/* Boxes of one `kind` are staged alike, from their own `source` and `target` offsets. */
typedef struct {
    int64_t kind, source, target, run;
    int64_t start[MAX_RANK], extent[MAX_RANK];
} box;

/* Moves `b` to box `index`, and returns whether its kind changed. A new box has kind -1. */
static bool move_box(box *b, const geometry *g, int64_t index) {
    /* Images vary fastest, since they never change which elements are padding. */
    const int64_t image_parts = ceil_div(g->axes[g->image_axis].count, g->axes[g->image_axis].box);
    const int64_t image_part = index % image_parts, before = b->kind;
    index /= image_parts;
    b->kind = b->source = b->target = 0, b->run = 1;
    int64_t stride = 1;
    for (int i = g->rank - 1; i >= 0; i--) {
        const axis *a = &g->axes[i];
        const int64_t parts = ceil_div(a->count, a->box);
        const int64_t part = i == g->image_axis ? image_part : index % parts;
        if (i != g->image_axis) index /= parts;
        const int64_t start = b->start[i] = part * a->box, first = a->first + start * a->step;
        const int64_t extent = b->extent[i] = min(a->box, a->count - start);
        const bool interior = extent == a->box && first >= 0 &&
                              first + (extent + a->halo - 1) * a->step + (a->copies - 1) * a->gap < a->length;
        b->kind = b->kind * (parts + 1) + (interior ? parts : part);
        b->source += start * a->step * a->source, b->target += start * a->target;
        b->run += (extent - 1) * stride, stride *= extent + a->halo;
    }
    return b->kind != before;
}
