// Where a member's weights lie in training, and the parts of a row of noise.
//
// The weights are one array, and so are their gradients. Each tensor is as the torch model has it,
// and starts on a cache line. xf_trainer/_model/native.py lists them in this order.

#pragma once

#include "../kernel.h"
#include "../layout.h"

namespace {

constexpr int64_t kSlots = kKnots + 1;  // of a number: the last is a gap's
constexpr int64_t kMatrices = 5;        // of a layer: the query, key, value, gate and update

struct MemberLayout {
    int64_t gated;        // [4, f, d]: W1, b1, W2 and b2 of Eq. 3
    int64_t increments;   // [n_numbers, kKnots, d]
    int64_t log_gains;    // [n_numbers]
    int64_t missing;      // [n_numbers, d]
    int64_t levels;       // [n_levels, d]
    int64_t projections;  // [n_profiled, d_profile, d]
    int64_t matrices;     // [n_layers, kMatrices, d, d]. Every matrix is [out, in].
    int64_t biases;       // [n_layers, kMatrices, d]
    int64_t pools;        // [n_pools, f, d]
    // Each of these is a matrix and then its biases.
    int64_t hidden;
    int64_t blocks;  // [n_blocks, 2]
    int64_t output;
    int64_t output_biases, slope, size;
};

inline MemberLayout lay_out(const XfMember& member) {
    const int64_t d = member.d_model;
    const int64_t f = member.n_numbers + member.n_categories;
    const int64_t width = member.d_hidden;
    MemberLayout at{};
    const auto take = [&](int64_t& start, int64_t size) {
        start = at.size;
        at.size += round_up(size, kCacheLine);
    };
    take(at.gated, 4 * f * d);
    take(at.increments, member.n_numbers * kKnots * d);
    take(at.log_gains, member.n_numbers);
    take(at.missing, member.n_numbers * d);
    take(at.levels, member.level_rates.size * d);
    take(at.projections, member.n_profiled * member.d_profile * d);
    take(at.matrices, member.n_layers * kMatrices * d * d);
    take(at.biases, member.n_layers * kMatrices * d);
    take(at.pools, member.n_pools * f * d);
    take(at.hidden, member.has_hidden_layer * width * (member.n_pools * d + 1));
    take(at.blocks, member.n_blocks * 2 * width * (width + 1));
    take(at.output, member.n_logits * width);
    take(at.output_biases, member.n_logits);
    take(at.slope, 1);
    return at;
}

// For the mixup, each value of a token is taken from the row before, except for the share that
// own_dimensions and own_features together give.
struct NoiseLayout {
    int64_t own_dimensions;  // [d]
    int64_t unit_scales;     // [n_blocks, d_hidden]: dropout, after each block's SiLU
    int64_t own_features;    // [f], in the mask's order
    int64_t token_scales;    // [f], likewise: feature dropout, before the pools
    int64_t known_levels;    // [n_categories]: 0 passes the cell off as unseen
    int64_t size;
};

inline NoiseLayout lay_out_noise(const XfMember& member) {
    const int64_t f = member.n_numbers + member.n_categories;
    const int64_t n = member.d_model + member.n_blocks * member.d_hidden;
    return {0, member.d_model, n, n + f, n + 2 * f, n + 2 * f + member.n_categories};
}

}  // namespace
