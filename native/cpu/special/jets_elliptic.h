/* Carlson's symmetric integrals on jets, by duplication: section 19.36 of the DLMF. */

/* One duplication of v[0], v[1] and v[2], and of v[3] if `count` is 4. It keeps their roots. */
static void duplicate(jet *v, jet *roots, int count) {
    for (int i = 0; i < count; i++) roots[i] = root(v[i]);
    const jet lambda = add(mul(roots[0], add(roots[1], roots[2])), mul(roots[1], roots[2]));
    for (int i = 0; i < count; i++) v[i] = times(add(v[i], lambda), 0.25);
}

/* The error is the square of the spread, which each step divides by 4. Equal values still differ in slope. */
static bool needs_duplication(const jet *v, int count, int steps) {
    for (int i = 1; i < count; i++)
        if (fabs(v[i].c[0] - v[0].c[0]) > 1e-9 * v[0].c[0]) return steps < 600;
    return steps < 16;
}

static jet carlson_rf(jet x, jet y, jet z) {
    jet v[3] = {x, y, z}, roots[3];
    for (int n = 0; needs_duplication(v, 3, n); n++) duplicate(v, roots, 3);
    return inverse(root(times(add(add(v[0], v[1]), v[2]), 1. / 3)));
}

/* What is left of RD or RJ once the duplications are over. */
static jet carlson_rest(const jet *v, jet p, double weight) {
    const jet mean = times(add(add(add(v[0], v[1]), v[2]), times(p, 2)), 0.2);
    return over(over(number(weight), mean), root(mean));
}

static jet carlson_rd(jet x, jet y, jet z) {
    jet v[3] = {x, y, z}, roots[3], total = number(0);
    double weight = 1;
    for (int n = 0; needs_duplication(v, 3, n); n++, weight /= 4) {
        duplicate(v, roots, 3);
        total = add(total, over(over(number(0.75 * weight), roots[2]), v[2]));
    }
    return add(total, carlson_rest(v, v[2], weight));
}

static jet carlson_rj(jet x, jet y, jet z, jet p) {
    if (p.c[0] < 0) { /* The principal value, by 19.20.14, which wants the largest in z. */
        if (x.c[0] > z.c[0] || y.c[0] > z.c[0]) return carlson_rj(z, x, y, p);
        const jet q = times(p, -1), xy = mul(x, y), shifted = over(sub(mul(z, add(add(x, y), q)), xy), add(z, q));
        const jet pq = mul(shifted, q), sum = add(xy, pq);
        const jet circular = mul(root(over(mul(xy, z), sum)), carlson_rf(sum, pq, pq));
        const jet rest = times(sub(circular, carlson_rf(x, y, z)), 3);
        return over(add(mul(sub(shifted, z), carlson_rj(x, y, z, shifted)), rest), add(z, q));
    }
    jet v[4] = {x, y, z, p}, roots[4], total = number(0);
    double weight = 1;
    for (int n = 0; needs_duplication(v, 4, n); n++, weight /= 4) {
        duplicate(v, roots, 4);
        const jet d = mul(mul(add(roots[3], roots[0]), add(roots[3], roots[1])), add(roots[3], roots[2]));
        const jet ratio = over(times(mul(roots[3], v[3]), 8), d);
        total = add(total, over(times(carlson_rf(number(1), ratio, ratio), 6 * weight), d));
    }
    return add(total, carlson_rest(v, v[3], weight));
}
