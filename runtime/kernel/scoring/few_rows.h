// Attention and pooling for a single row, with its tokens in the lanes.
//
// One row would fill one lane of a block. Its tokens can fill them all, since everything else in a
// layer treats each token alike. Each sum here adds the same terms in the same order as its twin
// for a block, so a row gets the same bits either way.

#pragma once

#include "../lanes.h"
#include "layer.h"

namespace {

// Token k of the row lies in lane k % kLanes of vector k / kLanes, and vectors form groups.
XF_INLINE float token_at(const Group* groups, int64_t step, uint64_t k) {
    const uint64_t vector = k / kLanes;
    return groups[vector / kGroup * step].token[vector % kGroup][k % kLanes];
}

// Adds one head's attention to z, for the tokens in vector t of a group. They start at `first`.
XF_APART inline void attend_in_lanes(const Head head, int t, int64_t first, int64_t n_tokens,
                                     Group* shares, Group* z) {
    const int64_t n_keys = smaller(first + kLanes, n_tokens);
    Integers queries{};
    for (int lane = 0; lane < kLanes; ++lane) queries[lane] = static_cast<int32_t>(first) + lane;
    const auto sees = [&](int64_t k) { return queries >= static_cast<int32_t>(k); };

    Floats highest = splat(-__builtin_inff());
    for (int64_t k = 0; k < n_keys; ++k) {
        Floats sum{};
        for (int64_t i = 0; i < head.width; ++i) {
            sum += head.queries[i].token[t] * token_at(head.keys + i, head.step, k);
        }
        shares[k].token[t] = sum;
        highest = sees(k) ? maximum(highest, sum) : highest;
    }
    Floats total{};
    for (int64_t k = 0; k < n_keys; ++k) {
        Floats& share = shares[k].token[t];
        share = sees(k) ? share_of(share, highest) : Floats{};
        total += share;
    }
    const Floats scale = 1 / total;
    for (int64_t start = 0; start < head.width; start += kPanel) {
        Floats sums[kPanel] = {};
        for (int64_t k = 0; k < n_keys; ++k) {
            for (int i = 0; i < kPanel; ++i) {
                sums[i] += shares[k].token[t] * token_at(head.values + start + i, head.step, k);
            }
        }
        for (int i = 0; i < kPanel; ++i) z[start + i].token[t] += sums[i] * scale;
    }
}

// Adds a group's first `n_tokens` tokens to one pool of the row, which is lane `row` of the block.
// The tokens' weights are `step` apart.
inline void pool_lanes(const Group* z, const float* weights, int64_t step, int64_t d,
                       int64_t n_tokens, int64_t row, Group* pooled) {
    for (int64_t k = 0; k < n_tokens; ++k, weights += step) {
        for (int64_t i = 0; i < d; ++i)
            pooled[i].token[0][row] += token_at(z + i, 0, k) * weights[i];
    }
}

}  // namespace
