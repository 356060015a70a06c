// The parts of a layer as training runs them, each beside its gradient.
//
// A token is a row of d floats, with its dimensions in the lanes. A weight's gradient is then a
// plain product, and an entry of the embedding table is read and written where it lies.

#pragma once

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
