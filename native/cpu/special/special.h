/* What special.c and partials.c share. */
#pragma once
#include "../exports.h"

#define HALF_LOG_TAU 0.91893853320467274178

enum { LARGE = 10 }; /* from here on, the asymptotic series reach double precision */

/* B2, B4, ..., B16. */
static const double BERNOULLI[8] = {1. / 6, -1. / 30, 1. / 42, -1. / 30, 5. / 66, -691. / 2730, 7. / 6, -3617. / 510};

/* Elements `start` to `end` of a problem whose jets have at most 2, 4 or 64 coefficients. */
typedef void fd_partials(const fd_partial *problem, int64_t start, int64_t end);
fd_partials fd_partials_2, fd_partials_4, fd_partials_64;
