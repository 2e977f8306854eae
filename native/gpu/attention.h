/* Attention a tile of scores at a time, with a running softmax (Milakov and Gimelshein, 2018; Dao and others,
 * 2022). fandhe/primitives/attention.py defines it.
 *
 * A block has 16 * R rows of one head, and meets its columns 16 * C at a time. The rows are queries and the
 * columns keys, or for the gradients of the keys and values, the other way round. So no two blocks add to one
 * element. Of the 16 by 16 threads, each has R neighbouring rows and every 16th column. Features go through
 * shared memory 32 at a time, and a thread keeps 2 of each 32 for its rows of the result.
 */
#ifndef FD_ATTENTION_H
#define FD_ATTENTION_H

#define FD_EACH(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)

/* A matrix with any strides. Its `start` is null if it is absent. */
template <class T> struct fd_view {
    FD_DEVICE T *start;
    int64_t row, column;

    FD_INLINE FD_DEVICE T &at(int32_t i, int32_t j) const { return start[i * row + j * column]; }
};

/* One problem of the batch. `softmax` has the shift and the divisor of each query, and `means` its result times
 * its cotangent. */
template <class T> struct fd_head {
    int32_t queries, keys, depth, width;
    T scale;
    bool causal, masks, biases, drops;
    fd_view<const T> q, k, v, cotangent, softmax, means, bias;
    fd_view<const uint8_t> allowed;
    uint64_t seed, first_draw, threshold;

    /* The score for a product of a query and a key, and whether the one may see the other. */
    FD_INLINE T score(T product, int32_t query, int32_t key, FD_THREAD bool &seen) const {
        seen = (query < queries) & (key < keys) & (!causal | (key <= query));
        if (masks && seen) seen = allowed.at(query, key) != 0;
        const T added = biases && seen ? bias.at(query, key) : (T)0;
        seen &= added != -FD_INFINITY;
        return !seen ? (T)-FD_INFINITY : biases ? product * scale + added : product * scale;
    }

    FD_INLINE bool dropped(int32_t query, int32_t key) const {
        if (!drops) return false;
        const uint64_t bits = threefry(seed, first_draw + (uint64_t)query * keys + key);
        return (uint32_t)(bits >> 32 ^ bits) >> 9 < threshold;
    }
};

/* What one thread fetches of 32 features of `LINES` rows. Past the matrix's edges it has zeros. */
template <class T, int LINES> struct fd_features {
    T held[LINES / 8];

    FD_INLINE void fetch(fd_view<const T> x, int32_t first, int32_t lines, int32_t feature, int32_t features, int own) {
        FD_EACH(e, LINES / 8) {
            const int32_t i = first + 8 * e + own / 32, j = feature + own % 32;
            held[e] = (i < lines) & (j < features) ? x.at(i, j) : (T)0;
        }
    }
    template <class Shared> FD_INLINE void stage(Shared to, int own) const {
        FD_EACH(e, LINES / 8) to[(8 * e + own / 32) * 36 + own % 32] = held[e];
    }
};

template <class T, int R, int N> struct fd_registers {
    T at[R][N];
};

/* Shared memory has the columns' features, and then the rows' features or the tile's weights. */
template <class T, int R, int C, class Shared> struct fd_scores {
    Shared shared;
    int32_t top, rows, left, columns;
    int own;

    FD_INLINE int32_t row(int i) const { return top + own / 16 * R + i; }
    FD_INLINE int32_t column(int j) const { return left + own % 16 + 16 * j; }

    /* The products of the tile's rows of `a` with its columns' rows of `b`. */
    FD_INLINE fd_registers<T, R, C> products(fd_view<const T> a, fd_view<const T> b, int32_t features) const {
        const Shared of_columns = shared, of_rows = shared + 16 * C * 36;
        fd_registers<T, R, C> sums = {};
#pragma unroll 1
        for (int32_t feature = 0; feature < features; feature += 32) {
            fd_features<T, 16 * R> x;
            fd_features<T, 16 * C> y;
            x.fetch(a, top, rows, feature, features, own);
            y.fetch(b, left, columns, feature, features, own);
            fd_barrier();
            x.stage(of_rows, own);
            y.stage(of_columns, own);
            fd_barrier();
#pragma unroll 2
            for (int k = 0; k < 32; k += 4) {
                fd_vector<4, T> u[R];
                FD_EACH(i, R) u[i] = fd_load<4, T>(of_rows + (own / 16 * R + i) * 36 + k);
                FD_EACH(j, C) {
                    const fd_vector<4, T> w = fd_load<4, T>(of_columns + (own % 16 + 16 * j) * 36 + k);
                    FD_EACH(i, R) FD_EACH(n, 4) sums.at[i][j] = fma(u[i].at[n], w.at[n], sums.at[i][j]);
                }
            }
        }
        return sums;
    }

    /* Adds `weights` times the columns' rows of `x` to `sums`. A weight of -0 hides NaN, and with `ZERO_WINS`
     * so does any zero. Only a sum that came out NaN is taken again with those tests. */
    template <bool ZERO_WINS, int N>
    FD_INLINE void weigh(FD_THREAD fd_registers<T, R, N> &sums, fd_registers<T, R, C> weights, fd_view<const T> x,
                         int32_t features) const {
        const int STEP = 16 * C + 4;
        const Shared values = shared + own % 16 * 2, tile = shared + 16 * C * 36 + own / 16 * R * STEP;
        FD_EACH(chunk, N / 2) {
            if (32 * chunk >= features) break;
            fd_features<T, 16 * C> y;
            y.fetch(x, left, columns, 32 * chunk, features, own);
            fd_barrier();
            y.stage(shared, own);
            if (!chunk) FD_EACH(i, R) FD_EACH(j, C) tile[i * STEP + own % 16 + 16 * j] = weights.at[i][j];
            fd_barrier();
            T part[R][2] = {}, all = 0;
#pragma unroll 2
            for (int k = 0; k < 16 * C; k += 4) {
                fd_vector<2, T> w[4];
                FD_EACH(n, 4) w[n] = fd_load<2, T>(values + (k + n) * 36);
                FD_EACH(i, R) {
                    const fd_vector<4, T> u = fd_load<4, T>(tile + i * STEP + k);
                    FD_EACH(n, 4) FD_EACH(j, 2) part[i][j] = fma(u.at[n], w[n].at[j], part[i][j]);
                }
            }
            FD_EACH(i, R) all += part[i][0] + part[i][1];
            if (all != all) {
                FD_EACH(i, R) part[i][0] = part[i][1] = 0;
#pragma unroll 1
                for (int k = 0; k < 16 * C; k++) FD_EACH(i, R) FD_EACH(j, 2) {
                    const T u = tile[i * STEP + k], w = values[k * 36 + j];
                    if (!(ZERO_WINS ? u == 0 || w == 0 : u == 0 && sign_bit(u))) part[i][j] = fma(u, w, part[i][j]);
                }
            }
            FD_EACH(i, R) FD_EACH(j, 2) sums.at[i][2 * chunk + j] += part[i][j];
        }
    }

    template <int N> FD_INLINE void write(fd_view<T> out, fd_registers<T, R, N> sums, int32_t features) const {
        FD_EACH(i, R) FD_EACH(j, N) {
            const int32_t feature = j / 2 * 32 + own % 16 * 2 + j % 2;
            if (row(i) < rows && feature < features) out.at(row(i), feature) = sums.at[i][j];
        }
    }
};

/* `WIDTH` and `DEPTH` count 2 for each 32 features. `tile` numbers the block's rows. */
template <int R, int C, int WIDTH, class T, class Shared>
FD_INLINE void fd_attend(fd_head<T> h, fd_view<T> out, fd_view<T> softmax, Shared shared, int32_t tile, int own) {
    fd_scores<T, R, C, Shared> s = {shared, tile * 16 * R, h.queries, 0, h.keys, own};
    const int32_t end = h.causal && s.top + 16 * R < h.keys ? s.top + 16 * R : h.keys;
    fd_registers<T, R, WIDTH> sums = {};
    T largest[R], total[R];
    FD_EACH(i, R) largest[i] = -FD_INFINITY, total[i] = 0;
#pragma unroll 1
    for (; s.left < end; s.left += 16 * C) {
        fd_registers<T, R, C> weights = s.products(h.q, h.k, h.depth);
        FD_EACH(i, R) {
            bool seen[C];
            T top = largest[i];
            FD_EACH(j, C) {
                const T x = weights.at[i][j] = h.score(weights.at[i][j], s.row(i), s.column(j), seen[j]);
                top = x > top ? x : top;
            }
            FD_EACH(step, 4) {
                const T x = fd_shuffle_xor(top, 1 << step);
                top = x > top ? x : top;
            }
            const T shift = top == -FD_INFINITY ? (T)0 : top, decay = exp(largest[i] - shift);
            largest[i] = top, total[i] *= decay;
            FD_EACH(j, WIDTH) sums.at[i][j] *= decay;
            FD_EACH(j, C) {
                const T weight = exp(weights.at[i][j] - shift);
                total[i] += weight;
                weights.at[i][j] = !seen[j] ? (T)-0.0f : h.dropped(s.row(i), s.column(j)) ? (T)0 : weight;
            }
        }
        s.template weigh<false>(sums, weights, h.v, h.width);
    }
    FD_EACH(i, R) {
        T sum = total[i];
        FD_EACH(step, 4) sum += fd_shuffle_xor(sum, 1 << step);
        /* A query that its mask leaves nothing to see gives zeros. */
        if (sum == 0 && (h.causal || h.masks || h.biases)) sum = 1;
        FD_EACH(j, WIDTH) sums.at[i][j] /= sum;
        if (own % 16 == 0 && s.row(i) < h.queries) {
            softmax.at(s.row(i), 0) = largest[i] == -FD_INFINITY ? (T)0 : largest[i];
            softmax.at(s.row(i), 1) = sum;
        }
    }
    s.write(out, sums, h.width);
}

/* The gradient of the queries, or `BY_KEYS`, those of the keys and the values. */
template <bool BY_KEYS, int R, int C, int DEPTH, int WIDTH, class T, class Shared>
FD_INLINE void fd_attend_back(fd_head<T> h, fd_view<T> first, fd_view<T> second, Shared shared, int32_t tile, int own) {
    fd_scores<T, R, C, Shared> s = {shared, tile * 16 * R, BY_KEYS ? h.keys : h.queries, 0, BY_KEYS ? h.queries : h.keys, own};
    const int32_t end = !BY_KEYS && h.causal && s.top + 16 * R < h.keys ? s.top + 16 * R : s.columns;
    fd_registers<T, R, DEPTH> sums = {};
    fd_registers<T, R, WIDTH> of_values = {};
#pragma unroll 1
    for (s.left = BY_KEYS && h.causal ? s.top : 0; s.left < end; s.left += 16 * C) {
        T shift[BY_KEYS ? C : R], inverse[BY_KEYS ? C : R], mean[BY_KEYS ? C : R];
        FD_EACH(n, BY_KEYS ? C : R) {
            const int32_t wanted = BY_KEYS ? s.column(n) : s.row(n), query = wanted < h.queries ? wanted : 0;
            shift[n] = h.softmax.at(query, 0), inverse[n] = 1 / h.softmax.at(query, 1), mean[n] = h.means.at(query, 0);
        }
        fd_registers<T, R, C> weights = BY_KEYS ? s.products(h.k, h.q, h.depth) : s.products(h.q, h.k, h.depth);
        fd_registers<T, R, C> slopes = BY_KEYS ? s.products(h.v, h.cotangent, h.width) : s.products(h.cotangent, h.v, h.width);
        FD_EACH(i, R) FD_EACH(j, C) {
            const int32_t query = BY_KEYS ? s.column(j) : s.row(i), key = BY_KEYS ? s.row(i) : s.column(j), n = BY_KEYS ? j : i;
            bool seen;
            const T score = h.score(weights.at[i][j], query, key, seen);
            const T weight = score == -FD_INFINITY ? (T)0 : exp(score - shift[n]) * inverse[n];
            T slope = slopes.at[i][j];
            if (slope != slope && seen) {
                slope = 0;
#pragma unroll 1
                for (int32_t k = 0; k < h.width; k++) slope += chain(h.cotangent.at(query, k), h.v.at(key, k));
            }
            const bool dropped = h.dropped(query, key);
            weights.at[i][j] = dropped ? (T)0 : weight;
            slopes.at[i][j] = chain(chain(weight, (dropped ? (T)0 : slope) - mean[n]), h.scale);
        }
        s.template weigh<true>(sums, slopes, BY_KEYS ? h.q : h.k, h.depth);
        if (BY_KEYS) s.template weigh<true>(of_values, weights, h.cotangent, h.width);
    }
    s.write(first, sums, h.depth);
    if (BY_KEYS) s.write(second, of_values, h.width);
}
#endif
