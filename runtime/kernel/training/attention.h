// DiaM (Eq. 2) for one head of one row, and its gradient: for many tokens, and for a few.
//
// A token of `projected` holds the queries, keys and values, `d` apart.

#pragma once

#include "matrices.h"

namespace {

// It takes kLanes queries at a time, one in each lane, so that the softmax runs down the keys.
class Attention {
  public:
    static int64_t scratch_size(int64_t f, int64_t d_head) { return (2 * f + d_head) * kLanes; }

    Attention(Input projected, int64_t f, int64_t d, int64_t d_head, float* scratch)
        : queries_(projected),
          keys_(projected.from(0, d)),
          values_(projected.from(0, 2 * d)),
          shares_{scratch, kLanes},
          changes_{scratch + f * kLanes, kLanes},
          across_{scratch + 2 * f * kLanes, kLanes},
          f_(f),
          d_(d),
          d_head_(d_head),
          scale_(1 / __builtin_sqrtf(static_cast<float>(d_head))) {}

    // Adds to z.
    void forward(Output z) const {
        for (int64_t first = 0; first < f_; first += kLanes) {
            const int64_t n = smaller(f_ - first, kLanes);
            share_out(first, n);
            multiply(transposed(shares_), values_, {n, first + n, d_head_}, z.from(first),
                     z.from(first));
        }
    }

    // The shares are worked out again: for a wide table they would dwarf all else that is kept.
    void backward(Input dz, Output d_projected) const {
        const Output d_keys = d_projected.from(0, d_);
        const Output d_values = d_projected.from(0, 2 * d_);
        // The last queries see every key, so they go first and start the sums.
        for (int64_t first = (f_ - 1) / kLanes * kLanes; first >= 0; first -= kLanes) {
            const int64_t n = smaller(f_ - first, kLanes);
            const int64_t n_keys = first + n;
            share_out(first, n);
            transpose_rows(dz.from(first), n, d_head_, scale_, across_);
            multiply(plain(values_), across_, {n_keys, d_head_, kLanes}, kZeros, changes_);
            Floats mean{};
            for (int64_t k = 0; k < n_keys; ++k) mean += load(shares_[k]) * load(changes_[k]);
            for (int64_t k = 0; k < n_keys; ++k) {
                store(changes_[k], load(shares_[k]) * (load(changes_[k]) - mean));
            }
            const Extent of_keys{n_keys, n, d_head_};
            const bool starts = n_keys == f_;
            multiply(plain(shares_), dz.from(first), of_keys, starts ? kZeros : d_values, d_values);
            multiply(plain(changes_), queries_.from(first), of_keys, starts ? kZeros : d_keys,
                     d_keys);
            multiply(transposed(changes_), keys_, {n, n_keys, d_head_}, kZeros,
                     d_projected.from(first));
        }
    }

  private:
    // The softmax of the `n` queries from `first`, for each key up to the last of them.
    void share_out(int64_t first, int64_t n) const {
        const Output shares = shares_;
        const int64_t n_keys = first + n;
        transpose_rows(queries_.from(first), n, d_head_, scale_ * kLog2E, across_);
        multiply(plain(keys_), across_, {n_keys, d_head_, kLanes}, kZeros, shares);
        Integers lanes{};
        for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = lane;
        for (int k = 1; k < n; ++k) {  // a masked share comes to 2^-40, which rounding loses
            store(shares[first + k],
                  lanes < k ? splat(-__builtin_inff()) : load(shares[first + k]));
        }
        Floats highest = load(shares[0]);
        for (int64_t k = 1; k < n_keys; ++k) highest = maximum(highest, load(shares[k]));
        Floats sum{};
        for (int64_t k = 0; k < n_keys; ++k) {
            const Floats share = share_of(load(shares[k]), highest);
            store(shares[k], share);
            sum += share;
        }
        const Floats scale = 1 / sum;
        for (int64_t k = 0; k < n_keys; ++k) store(shares[k], load(shares[k]) * scale);
    }

    Input queries_, keys_, values_;
    Output shares_, changes_;  // [keys, queries]: the softmax, and the gradient of its scores
    Output across_;            // [d_head, queries]
    int64_t f_, d_, d_head_;
    float scale_;
};

constexpr int kMostShortTokens = 4;

// So few queries would leave most lanes empty. Here each share fills a vector, as a factor for one.
template <int kTokens>
class ShortAttention {
  public:
    ShortAttention(Input projected, int64_t d, int64_t d_head)
        : projected_(projected),
          d_(d),
          d_head_(d_head),
          scale_(1 / __builtin_sqrtf(static_cast<float>(d_head))) {}

    // Adds to z.
    XF_INLINE void forward(Output z) const {
        Floats shares[kTokens][kTokens];
        share_out(shares);
        for (int64_t i = 0; i < d_head_; i += kLanes) {
            for (int q = 0; q < kTokens; ++q) {
                Floats sum = load(z[q] + i);
                for (int k = 0; k <= q; ++k) sum += shares[q][k] * load(value(k) + i);
                store(z[q] + i, sum);
            }
        }
    }

    XF_INLINE void backward(Input dz, Output d_projected) const {
        Floats shares[kTokens][kTokens];
        Floats changes[kTokens][kTokens];  // of the scores
        share_out(shares);
        changes[0][0] = Floats{};
        for (int q = 1; q < kTokens; ++q) {
            Floats mean{};
            for (int k = 0; k <= q; ++k) {
                changes[q][k] = dot(dz[q], value(k), d_head_) * scale_;
                mean += shares[q][k] * changes[q][k];
            }
            for (int k = 0; k <= q; ++k) changes[q][k] = shares[q][k] * (changes[q][k] - mean);
        }
        for (int64_t i = 0; i < d_head_; i += kLanes) {
            for (int t = 0; t < kTokens; ++t) {
                Floats sums[3] = {};
                for (int k = 0; k <= t; ++k) sums[0] += changes[t][k] * load(key(k) + i);
                for (int q = t; q < kTokens; ++q) {
                    sums[1] += changes[q][t] * load(projected_[q] + i);
                    sums[2] += shares[q][t] * load(dz[q] + i);
                }
                for (int j = 0; j < 3; ++j) store(d_projected[t] + j * d_ + i, sums[j]);
            }
        }
    }

  private:
    const float* key(int t) const { return projected_[t] + d_; }
    const float* value(int t) const { return projected_[t] + 2 * d_; }

    XF_INLINE void share_out(Floats (&shares)[kTokens][kTokens]) const {
        shares[0][0] = splat(1);
        for (int q = 1; q < kTokens; ++q) {
            Floats highest = splat(-__builtin_inff());
            for (int k = 0; k <= q; ++k) {
                shares[q][k] = dot(projected_[q], key(k), d_head_) * (scale_ * kLog2E);
                highest = maximum(highest, shares[q][k]);
            }
            Floats sum{};
            for (int k = 0; k <= q; ++k) sum += shares[q][k] = share_of(shares[q][k], highest);
            const Floats scale = 1 / sum;
            for (int k = 0; k <= q; ++k) shares[q][k] *= scale;
        }
    }

    Input projected_;
    int64_t d_, d_head_;
    float scale_;
};

}  // namespace
