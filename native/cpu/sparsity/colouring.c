/* Greedy colourings for sparse derivatives. See Gebremedhin, Manne and Pothen, What color is your Jacobian?,
 * SIAM Review 47 (2005). A vertex that has no colour yet has -1. `taken` has an entry for each colour. */
#include "../exports.h"

static int32_t first_free(const int32_t *taken, int32_t vertex) {
    int32_t colour = 0;
    while (taken[colour] == vertex) colour++;
    return colour;
}

void fd_colour_columns(fd_graph columns, fd_graph rows, const int32_t *order, int64_t count, int32_t *colours,
                       int32_t *taken) {
    for (int64_t k = 0; k < count; k++) {
        int32_t v = order[k];
        for (int32_t e = columns.starts[v]; e < columns.starts[v + 1]; e++) {
            int32_t row = columns.targets[e];
            for (int32_t f = rows.starts[row]; f < rows.starts[row + 1]; f++)
                if (colours[rows.targets[f]] >= 0) taken[colours[rows.targets[f]]] = v;
        }
        colours[v] = first_free(taken, v);
    }
}

/* `shared[e]`, for the edge from w to x, says that x has another neighbour with the colour of w. */
void fd_colour_stars(fd_graph graph, const int32_t *mirrors, const int32_t *order, int64_t count,
                     int32_t *colours, int32_t *taken, int32_t *twice, int32_t *shared) {
    const int32_t *starts = graph.starts, *targets = graph.targets;
    for (int64_t k = 0; k < count; k++) {
        int32_t v = order[k];
        for (int32_t e = starts[v]; e < starts[v + 1]; e++) {
            int32_t colour = colours[targets[e]];
            if (colour < 0) continue;
            if (taken[colour] == v) twice[colour] = v;
            taken[colour] = v;
        }
        /* The colour of x would make a path of four vertices in two colours: u v w x, or v w x y. */
        for (int32_t e = starts[v]; e < starts[v + 1]; e++) {
            int32_t w = targets[e];
            if (colours[w] < 0) continue;
            int is_inner = twice[colours[w]] == v;
            for (int32_t f = starts[w]; f < starts[w + 1]; f++)
                if (colours[targets[f]] >= 0 && (is_inner || shared[f])) taken[colours[targets[f]]] = v;
        }
        int32_t colour = colours[v] = first_free(taken, v);
        for (int32_t e = starts[v]; e < starts[v + 1]; e++) {
            int32_t x = targets[e];
            for (int32_t f = starts[x]; f < starts[x + 1]; f++)
                if (targets[f] != v && colours[targets[f]] == colour) shared[e] = shared[mirrors[f]] = 1;
        }
    }
}
