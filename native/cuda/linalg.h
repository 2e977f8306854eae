/* Factorisations of small matrices, with a block for each, in double precision. Larger ones go to cuSOLVER.
 *
 * `T` is `double` or `fd_complex128`. A block works in device memory, where its cache holds the matrix. Those that
 * are named after LAPACK's routines keep its conventions, and so store by columns.
 */
#ifndef FD_LINALG_H
#define FD_LINALG_H

typedef fd_complex128 fd_z;
FD_FUNCTION fd_z operator+(fd_z x, fd_z y) { return {x.real + y.real, x.imag + y.imag}; }
FD_FUNCTION fd_z operator-(fd_z x, fd_z y) { return {x.real - y.real, x.imag - y.imag}; }
FD_FUNCTION fd_z operator*(fd_z x, double y) { return {x.real * y, x.imag * y}; }
FD_FUNCTION fd_z operator/(fd_z x, double y) { return {x.real / y, x.imag / y}; }
FD_FUNCTION fd_z operator*(fd_z x, fd_z y) { return {x.real * y.real - x.imag * y.imag, x.real * y.imag + x.imag * y.real}; }
FD_FUNCTION double fd_real(double x) { return x; }
FD_FUNCTION double fd_real(fd_z x) { return x.real; }
FD_FUNCTION double fd_conj(double x) { return x; }
FD_FUNCTION fd_z fd_conj(fd_z x) { return {x.real, -x.imag}; }
FD_FUNCTION double fd_abs(double x) { return fabs(x); }
FD_FUNCTION double fd_abs(fd_z x) { return hypot(x.real, x.imag); }
/* The size by which LAPACK chooses a pivot. */
FD_FUNCTION double fd_size(double x) { return fabs(x); }
FD_FUNCTION double fd_size(fd_z x) { return fabs(x.real) + fabs(x.imag); }
template <class T> FD_FUNCTION double fd_square(T x) { return fd_real(x * fd_conj(x)); }
/* A number over itself is exactly 1, so equal rows leave a pivot of exactly 0. */
FD_FUNCTION fd_z operator/(fd_z x, fd_z y) {
    const double size = fd_size(y);
    return x / size * fd_conj(y / size) / fd_square(y / size);
}

/* Each thread of the warp gets the sum. */
FD_FUNCTION double fd_warp_sum(double x) {
    for (int step = 16; step; step /= 2) x += fd_shuffle_xor(x, step);
    return x;
}
FD_FUNCTION fd_z fd_warp_sum(fd_z x) { return {fd_warp_sum(x.real), fd_warp_sum(x.imag)}; }

/* A block, with 8 doubles of shared memory. Its functions start with a barrier. */
struct fd_team {
    double *shared;
    int own;

    /* Each thread gets the sum, or the greatest. */
    FD_FUNCTION double fold(double x, bool greatest) const {
        for (int step = 16; step; step /= 2) {
            const double y = fd_shuffle_xor(x, step);
            x = !greatest ? x + y : y > x ? y : x;
        }
        fd_barrier();
        if (own % 32 == 0) shared[own / 32] = x;
        fd_barrier();
        x = shared[0];
        for (int warp = 1; warp < 8; warp++) x = !greatest ? x + shared[warp] : shared[warp] > x ? shared[warp] : x;
        return x;
    }

    /* A power of two near the largest of some elements. Dividing by it is exact, and keeps squares in range. */
    template <class T> FD_FUNCTION double scale(const T *x, int count) const {
        double largest = 0;
        for (int i = own; i < count; i += 256) largest = fd_size(x[i]) > largest ? fd_size(x[i]) : largest;
        largest = fold(largest, true);
        return largest < 0x1p-1022 ? 0x1p-1022 : __longlong_as_double(fd_bits(largest) >> 52 << 52);
    }

    template <class T> FD_FUNCTION void copy(T *to, const T *from, int count) const {
        for (int i = own; i < count; i += 256) to[i] = from[i];
        fd_barrier();
    }
};

/* `swaps` count from 1. */
template <class T> FD_FUNCTION void fd_getrf(fd_team team, const T *given, T *a, int32_t *swaps, int n) {
    const int own = team.own;
    team.copy(a, given, n * n);
    for (int k = 0; k < n; k++) {
        double largest = -1;
        int row = k;
        for (int i = k + own % 32; i < n; i += 32)
            if (fd_size(a[k * n + i]) > largest) largest = fd_size(a[k * n + i]), row = i;
        for (int step = 16; step; step /= 2) {
            const double size = fd_shuffle_xor(largest, step);
            const int other = fd_shuffle_xor(row, step);
            if (size > largest || (size == largest && other < row)) largest = size, row = other;
        }
        const T pivot = a[k * n + row];
        fd_barrier();
        if (own == 0) swaps[k] = row + 1;
        for (int j = own; j < n; j += 256) {
            const T moved = a[j * n + row];
            a[j * n + row] = a[j * n + k], a[j * n + k] = moved;
        }
        fd_barrier();
        for (int i = k + 1 + own; i < n && largest != 0; i += 256) a[k * n + i] = a[k * n + i] / pivot;
        fd_barrier();
        for (int j = k + 1 + own / 32; j < n; j += 8)
            for (int i = k + 1 + own % 32; i < n; i += 32) a[j * n + i] = a[j * n + i] - a[k * n + i] * a[j * n + k];
        fd_barrier();
    }
}

/* The row that `swaps` bring to `place`. */
FD_FUNCTION int64_t fd_swapped_row(const int32_t *swaps, int n, int place) {
    for (int k = n - 1; k >= 0; k--) place = place == k ? swaps[k] - 1 : place == swaps[k] - 1 ? k : place;
    return place;
}

/* Stored by rows, this is the lower factor. `info` is 0 unless the matrix is not positive definite. */
template <class T> FD_FUNCTION void fd_potrf(fd_team team, const T *given, T *a, int32_t *info, int n) {
    const int own = team.own;
    team.copy(a, given, n * n);
    int k = 0;
    for (; k < n && fd_real(a[k * n + k]) > 0; k++) {
        const double root = sqrt(fd_real(a[k * n + k]));
        for (int i = k + 1 + own; i < n; i += 256) a[i * n + k] = a[i * n + k] / root;
        fd_barrier();
        if (own == 0) a[k * n + k] = T{root};
        for (int i = k + 1 + own / 32; i < n; i += 8)
            for (int j = k + 1 + own % 32; j <= i; j += 32) a[i * n + j] = a[i * n + j] - a[i * n + k] * fd_conj(a[j * n + k]);
        fd_barrier();
    }
    if (own == 0) *info = k < n ? k + 1 : 0;
}

/* Solves with a triangle of `a`, or with its adjoint, for up to 32 of the columns of `b` from `first` on. All three
 * are stored by rows. Until the end, a row of `x` has not been divided by its pivot. */
template <class T>
FD_FUNCTION void fd_trsm(int own, const T *a, const T *b, T *x, int n, int columns, int first, bool lower, bool unit,
                         bool adjoint) {
    const int width = columns - first < 32 ? columns - first : 32, rows = 256 / width, row = own / width;
    const int64_t column = first + own % width;
    const bool forward = lower != adjoint, active = row < rows;
    for (int i = row; active && i < n; i += rows) x[(int64_t)i * columns + column] = b[(int64_t)i * columns + column];
    for (int turn = 0; turn < n; turn++) {
        const int k = forward ? turn : n - 1 - turn;
        fd_barrier();
        const T pivot = a[k * n + k], left = x[(int64_t)k * columns + column];
        const T found = unit ? left : left / (adjoint ? fd_conj(pivot) : pivot);
        for (int i = row + (forward ? k + 1 : 0); active && i < (forward ? n : k); i += rows) {
            T &place = x[(int64_t)i * columns + column];
            place = place - (adjoint ? fd_conj(a[k * n + i]) : a[i * n + k]) * found;
        }
    }
    fd_barrier();
    for (int i = row; active && !unit && i < n; i += rows) {
        T &place = x[(int64_t)i * columns + column];
        place = place / (adjoint ? fd_conj(a[i * n + i]) : a[i * n + i]);
    }
}

/* Reflects the columns from `first` on in `1 - tau v v'`, where `v` is 1 at row `k`, and below that as given. */
template <class T> FD_FUNCTION void fd_reflect(int own, T *a, const T *v, T tau, int m, int n, int k, int first) {
    for (int j = first + own / 32; j < n; j += 8) {
        T dot = {};
        for (int i = k + own % 32; i < m; i += 32) dot = dot + (i == k ? a[j * m + i] : fd_conj(v[i]) * a[j * m + i]);
        dot = tau * fd_warp_sum(dot);
        for (int i = k + own % 32; i < m; i += 32) a[j * m + i] = a[j * m + i] - (i == k ? dot : v[i] * dot);
    }
    fd_barrier();
}

template <class T> FD_FUNCTION void fd_geqrf(fd_team team, const T *given, T *a, T *taus, int m, int n) {
    const int own = team.own;
    team.copy(a, given, m * n);
    for (int k = 0; k < n; k++) {
        T *const v = a + k * m;
        const double scale = team.scale(v + k, m - k);
        const T alpha = v[k] / scale;
        double rest = 0;
        for (int i = k + 1 + own; i < m; i += 256) rest += fd_square(v[i] / scale);
        /* As in LAPACK, a column that is already as it should be is not reflected. */
        double others = fd_size(alpha - T{fd_real(alpha)});
        for (int i = k + 1 + own; i < m; i += 256) others += fd_size(v[i]);
        const bool reflects = team.fold(others, true) != 0;
        const double beta = -copysign(sqrt(fd_square(alpha) + team.fold(rest, false)), fd_real(alpha));
        const T tau = reflects ? (T{beta} - alpha) / beta : T{};
        if (own == 0) taus[k] = tau;
        if (!reflects) continue;
        if (own == 0) v[k] = T{beta * scale};
        for (int i = k + 1 + own; i < m; i += 256) v[i] = v[i] / scale / (alpha - T{beta});
        fd_barrier();
        fd_reflect(own, a, v, fd_conj(tau), m, n, k, k + 1);
    }
}

template <class T> FD_FUNCTION void fd_orgqr(fd_team team, const T *factors, const T *taus, T *q, int m, int n) {
    for (int i = team.own; i < m * n; i += 256) q[i] = T{i / m == i % m ? 1.0 : 0.0};
    fd_barrier();
    for (int k = n - 1; k >= 0; k--) fd_reflect(team.own, q, factors + k * m, taus[k], m, n, k, k);
}

/* Jacobi's rotation of the Hermitian matrix [[alpha, gamma], [gamma', beta]] to a diagonal one. */
template <class T> struct fd_rotation {
    double cosine, sine, shift;
    T phase;

    FD_FUNCTION fd_rotation(double alpha, double beta, T gamma) {
        const double size = fd_abs(gamma), zeta = (beta - alpha) / (2 * size);
        const double tangent = copysign(1.0, zeta) / (fabs(zeta) + hypot(1.0, zeta));
        cosine = 1 / sqrt(1 + tangent * tangent), sine = cosine * tangent, shift = tangent * size;
        phase = fd_conj(gamma) / size;
    }
    FD_FUNCTION void turn(T &p, T &q, bool conjugated) const {
        const T x = p, y = q * (conjugated ? fd_conj(phase) : phase);
        p = x * cosine - y * sine, q = x * sine + y * cosine;
    }
};

/* A round-robin tournament of `n`, in `(n - 1) | 1` rounds of `(n + 1) / 2` pairs. If `q` is `n`, `p` sits out. */
struct fd_pair {
    int p, q;

    FD_FUNCTION fd_pair(int n, int round, int pair) {
        const int rounds = (n - 1) | 1;
        p = (round + pair) % rounds, q = pair ? (round + rounds - pair) % rounds : rounds;
    }
};

/* Convergence is quadratic, and takes about ten sweeps. */
#define FD_MOST_SWEEPS 60

/* The eigenvalues, in no order, of a Hermitian matrix of at most 64 rows, by Jacobi's method. Stored by rows, `a`
 * ends as a diagonal matrix on top of the vectors. `saved` is shared memory for the rotations of a round. */
template <class T> FD_FUNCTION void fd_jacobi_eigh(fd_team team, double *saved, const T *given, double *values, T *a, int n) {
    const int own = team.own, pairs = (n + 1) / 2;
    const double scale = team.scale(given, n * n);
    fd_rotation<T> *const rotations = (fd_rotation<T> *)saved;
    for (int i = own; i < n * n; i += 256) a[i] = given[i] / scale, a[n * n + i] = T{i / n == i % n ? 1.0 : 0.0};
    double turned = 1;
    for (int sweep = 0; sweep < FD_MOST_SWEEPS && team.fold(turned, true); sweep++) {
        turned = 0;
        for (int round = 0; round < ((n - 1) | 1); round++) {
            const fd_pair mine(n, round, own % pairs);
            const bool turns = own < pairs && mine.q < n && fd_size(a[mine.p * n + mine.q]) > 0x1p-56;
            const double alpha = turns ? fd_real(a[mine.p * (n + 1)]) : 0, beta = turns ? fd_real(a[mine.q * (n + 1)]) : 0;
            if (turns) rotations[own] = fd_rotation<T>(alpha, beta, a[mine.p * n + mine.q]), turned = 1;
            else if (own < pairs) rotations[own].cosine = 0;
            fd_barrier();
            for (int i = own; i < 2 * n * pairs; i += 256) {
                const fd_pair at(n, round, i % pairs);
                T *const row = a + i / pairs * n;
                if (rotations[i % pairs].cosine) rotations[i % pairs].turn(row[at.p], row[at.q], false);
            }
            fd_barrier();
            for (int i = own; i < n * pairs; i += 256) {
                const fd_pair at(n, round, i / n);
                if (rotations[i / n].cosine) rotations[i / n].turn(a[at.p * n + i % n], a[at.q * n + i % n], true);
            }
            fd_barrier();
            if (turns) {
                a[mine.p * (n + 1)] = T{alpha - rotations[own].shift}, a[mine.q * (n + 1)] = T{beta + rotations[own].shift};
                a[mine.p * n + mine.q] = a[mine.q * n + mine.p] = T{};
            }
            fd_barrier();
        }
    }
    for (int i = own; i < n; i += 256) values[i] = fd_real(a[i * (n + 1)]) * scale;
}

/* The singular values, in no order, of `n` columns of `m`, by one-sided Jacobi rotations (Hestenes, 1958). A warp
 * takes each pair. A column of `a` ends as a multiple of a left singular vector, on top of the right one. */
template <class T> FD_FUNCTION void fd_jacobi_svd(fd_team team, const T *given, double *values, T *a, int m, int n) {
    const int own = team.own, lane = own % 32, height = m + n;
    const double scale = team.scale(given, m * n), tolerance = 0x1p-52 * sqrt((double)m);
    for (int i = own; i < height * n; i += 256) {
        const int row = i % height, column = i / height;
        a[i] = row < m ? given[column * m + row] / scale : T{row - m == column ? 1.0 : 0.0};
    }
    double turned = 1;
    for (int sweep = 0; sweep < FD_MOST_SWEEPS && team.fold(turned, true); sweep++) {
        turned = 0;
        for (int round = 0; round < ((n - 1) | 1); round++) {
            for (int pair = own / 32; pair < (n + 1) / 2; pair += 8) {
                const fd_pair at(n, round, pair);
                if (at.q == n) continue;
                T *const p = a + at.p * height, *const q = a + at.q * height, gamma = {};
                double alpha = 0, beta = 0;
                for (int i = lane; i < m; i += 32)
                    alpha += fd_square(p[i]), beta += fd_square(q[i]), gamma = gamma + fd_conj(p[i]) * q[i];
                alpha = fd_warp_sum(alpha), beta = fd_warp_sum(beta), gamma = fd_warp_sum(gamma);
                /* A column far below the rounding of the largest would only go on shrinking. */
                if (alpha < 0x1p-200 || beta < 0x1p-200 || !(fd_abs(gamma) > tolerance * sqrt(alpha * beta))) continue;
                const fd_rotation<T> rotation(alpha, beta, gamma);
                for (int i = lane; i < height; i += 32) rotation.turn(p[i], q[i], false);
                turned = 1;
            }
            fd_barrier();
        }
    }
    for (int j = own / 32; j < n; j += 8) {
        double sum = 0;
        for (int i = lane; i < m; i += 32) sum += fd_square(a[j * height + i]);
        sum = fd_warp_sum(sum);
        if (lane == 0) values[j] = sqrt(sum) * scale;
    }
}
#endif
