// The parts of a layer as training runs them, each beside its gradient.
//
// A token is a row of d floats, with its dimensions in the lanes. A weight's gradient is then a
// plain product, and an entry of the embedding table is read and written where it lies.

#pragma once

#include "layer.h"
#include "matrices.h"

namespace {

// LayerNorm. `scales` gets one over each token's standard deviation.
inline void normalise_tokens(Input z, int64_t n, int64_t d, Output x, float* scales) {
    const float share = 1 / static_cast<float>(d);
    for (int64_t t = 0; t < n; ++t) {
        Floats sum{};
        for (int64_t i = 0; i < d; i += kLanes) sum += load(z[t] + i);
        const Floats mean = total(sum) * share;
        Floats squares{};
        for (int64_t i = 0; i < d; i += kLanes) {
            const Floats centred = load(z[t] + i) - mean;
            squares += centred * centred;
            store(x[t] + i, centred);
        }
        scales[t] = total(squares)[0] * share + kLayerNormEpsilon;
    }
    for (int64_t t = 0; t < n; ++t) scales[t] = 1 / __builtin_sqrtf(scales[t]);
    for (int64_t t = 0; t < n; ++t) {
        const float scale = scales[t];
        for (int64_t i = 0; i < d; i += kLanes) store(x[t] + i, load(x[t] + i) * scale);
    }
}

// Adds to dz.
inline void normalise_backward(Input x, const float* scales, Input dx, int64_t n, int64_t d,
                               Output dz) {
    const float share = 1 / static_cast<float>(d);
    for (int64_t t = 0; t < n; ++t) {
        Floats mean{};
        Floats along{};
        for (int64_t i = 0; i < d; i += kLanes) {
            mean += load(dx[t] + i);
            along += load(dx[t] + i) * load(x[t] + i);
        }
        mean = total(mean) * share;
        along = total(along) * share;
        const float scale = scales[t];
        for (int64_t i = 0; i < d; i += kLanes) {
            add_to(dz[t] + i, (load(dx[t] + i) - mean - along * load(x[t] + i)) * scale);
        }
    }
}

// AiuM (Eq. 1): adds tanh(gate) * update to z. A token's gates come before its updates, and are
// replaced by their tanh.
inline void gate(Output pairs, int64_t n, int64_t d, Output z) {
    for (int64_t t = 0; t < n; ++t) {
        for (int64_t i = 0; i < d; i += kLanes) {
            const Floats opening = tanh(load(pairs[t] + i));
            store(pairs[t] + i, opening);
            add_to(z[t] + i, opening * load(pairs[t] + d + i));
        }
    }
}

inline void gate_backward(Input pairs, Input dz, int64_t n, int64_t d, Output d_pairs) {
    for (int64_t t = 0; t < n; ++t) {
        for (int64_t i = 0; i < d; i += kLanes) {
            const Floats opening = load(pairs[t] + i);
            const Floats change = load(dz[t] + i);
            store(d_pairs[t] + i, change * load(pairs[t] + d + i) * (1 - opening * opening));
            store(d_pairs[t] + d + i, change * opening);
        }
    }
}

// DiaM (Eq. 2) for one head of one row. It takes kLanes queries at a time, one in each lane, so
// that the softmax runs down the keys.
class Attention {
  public:
    static int64_t scratch_size(int64_t f, int64_t d_head) { return (2 * f + d_head) * kLanes; }

    // A token of `projected` holds the queries, keys and values, `d` apart.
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

// For y = x W^T + b: adds to the gradients of W [width, d] and b, and writes that of x.
inline void linear_backward(Input x, const float* matrix, Input dy, Extent extent, float* d_matrix,
                            float* d_bias, Output dx) {
    const auto [n, d, width] = extent;
    const Output sums{d_matrix, d};
    multiply(transposed(dy), x, {width, n, d}, sums, sums);
    multiply(plain(dy), {matrix, d}, {n, width, d}, kZeros, dx);
    for (int64_t t = 0; t + 1 < n; t += 2) {
        for (int64_t i = 0; i < width; i += kLanes) {
            add_to(d_bias + i, load(dy[t] + i) + load(dy[t + 1] + i));
        }
    }
    for (int64_t i = 0; i < width && n % 2 != 0; i += kLanes)
        add_to(d_bias + i, load(dy[n - 1] + i));
}

}  // namespace
