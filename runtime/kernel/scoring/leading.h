// The leading tokens, from their places through the layers to the pooled sums.
//
// A token attends only to those before it. So a layer is one pass over the tokens, in which each
// small group goes from its projections to the end of AiuM while it is in the nearest cache.

#pragma once

#include "embedding.h"
#include "few_rows.h"
#include "layer.h"
#include "products.h"
#include "scratch.h"

namespace {

// Where in the work a group of vectors is. They hold a block's rows or else one row's tokens.
struct Step {
    bool is_one_row;
    int64_t block;  // or that row
    int64_t layer, group;
    const Place* places;  // for every vector of the block or the row
    int64_t n_vectors;
};

inline Part part_of_table(const Pass& pass, int64_t start, int64_t width) {
    const float* table = pass.weights + start;
    return {table, table + (pass.at.n_leading_slots + 1) * pass.at.d_entry, pass.at.d_entry, width};
}

template <int kTokens>
XF_INLINE void embed(const Pass& pass, const Place* places, Group* z) {
    const Part part = part_of_table(pass, 0, pass.at.d_embedding);
    for (int t = 0; t < kTokens; ++t) look_up(part, places[t], splat(1), z, t);
    for (int64_t i = part.width; i < pass.scratch.state_size; ++i) z[i] = {};
}

// A group's keys, values and queries.
template <typename Precision, int kTokens>
XF_INLINE void project_for_diam(const Pass& pass, Step step, const Group* z, Group* projected) {
    const auto& [network, at, scratch, member] = pass;
    const Moments<kTokens> moments = moments_of<kTokens>(z, network.d_model);
    if (network.n_heads == 1) {
        normalise<Fp32>(z, network.d_model, moments, projected);
        for (int64_t i = network.d_model; i < at.d_head; ++i) projected[i] = {};
        projected += at.d_head;
    }
    if (step.layer == 0 && network.looks_up_first_layer != 0) {
        // Between two slots a token is linear in the fraction, and so are its first projections,
        // but for LayerNorm's scale. Looking them up is exact, and far less work than multiplying.
        const Part part = part_of_table(pass, at.d_embedding, at.d_projected);
        const Place* places = step.places + step.group * kGroup;
        for (int t = 0; t < kTokens; ++t) look_up(part, places[t], moments.scale[t], projected, t);
    } else {
        const float* weights = member + at.layers + step.layer * at.layer_size;
        normalise<Precision>(z, network.d_model, moments, scratch.words);
        project<Precision, kTokens>(scratch.words, weights, at.diam, projected);
    }
}

template <int kTokens>
XF_INLINE void pool(const Pass& pass, Step step, const Group* z) {
    const auto& [network, at, scratch, member] = pass;
    const int64_t d = network.d_model;
    const int64_t per_token = network.n_pools * at.d_embedding;
    const int64_t n_earlier = step.group * kGroup * (step.is_one_row ? kLanes : 1);
    for (int64_t p = 0; p < network.n_pools; ++p) {
        const float* weights = member + at.pools + n_earlier * per_token + p * at.d_embedding;
        Group* pooled = scratch.pooled + p * d;
        if (step.is_one_row) {
            const int64_t n = smaller(network.n_leading - n_earlier, int64_t{kTokens} * kLanes);
            pool_lanes(z, weights, per_token, d, n, step.block, pooled);
            continue;
        }
        for (int64_t i = 0; i < d; ++i) {
            Floats sum = pooled[i].token[step.block];
            for (int t = 0; t < kTokens; ++t) sum += z[i].token[t] * weights[t * per_token + i];
            pooled[i].token[step.block] = sum;
        }
    }
}

template <typename Precision, int kTokens>
XF_APART void run_group(const Pass& pass, Step step) {
    const auto& [network, at, scratch, member] = pass;
    const float* weights = member + at.layers + step.layer * at.layer_size;
    const Place* places = step.places + step.group * kGroup;
    Group* z = scratch.states + step.group * scratch.state_step;
    Group* projected = scratch.projected + step.group * 2 * at.d_heads;

    if (step.layer == 0) embed<kTokens>(pass, places, z);
    project_for_diam<Precision, kTokens>(pass, step, z, projected);
    for (int64_t h = 0; h < network.n_heads; ++h) {
        const Group* keys = scratch.projected + h * at.d_head;
        const Head head{keys, keys + at.d_heads, projected + 2 * at.d_heads + h * at.d_head,
                        at.d_head, 2 * at.d_heads};
        Group* own = z + h * (network.d_model / network.n_heads);
        if (!step.is_one_row) attend<kTokens>(head, step.group, scratch.spare, own);
        for (int t = 0; t < kTokens && step.is_one_row; ++t) {
            const int64_t first = (step.group * kGroup + t) * kLanes;
            attend_in_lanes(head, t, first, network.n_leading, scratch.spare, own);
        }
    }

    const int64_t n_later = step.layer == 0 ? step.n_vectors - step.group * kGroup - kTokens : 0;
    const Prefetcher prefetch(member, at.d_entry, places + kTokens, smaller(n_later, kGroup),
                              at.aium.width / Precision::tile_width(kTokens));
    normalise<Precision>(z, network.d_model, moments_of<kTokens>(z, network.d_model),
                         scratch.words);
    project<Precision, kTokens>(scratch.words, weights, at.aium, scratch.spare, prefetch);
    add_gated<kTokens>(scratch.spare, network.d_model, z);
    if (step.layer == network.n_layers - 1) pool<kTokens>(pass, step, z);
}

template <typename Precision>
void run_layers(const Pass& pass, Step step) {
    for (step.layer = 0; step.layer < pass.network.n_layers; ++step.layer) {
        for (step.group = 0; step.group * kGroup < step.n_vectors; ++step.group) {
            with_count(step.n_vectors - step.group * kGroup, [&](auto tokens) {
                run_group<Precision, decltype(tokens)::kCount>(pass, step);
            });
        }
    }
}

// One row's first `n` places, a token to each lane. Lanes past the last token repeat it.
inline void spread_row(const Place* places, int64_t n, int64_t row, Place* spread) {
    for (int64_t k = 0; k < round_up(n, kLanes); ++k) {
        const Place& place = places[smaller(k, n - 1)];
        spread[k / kLanes].slot[k % kLanes] = place.slot[row];
        spread[k / kLanes].fraction[k % kLanes] = place.fraction[row];
    }
}

// Adds to the pooled sums of up to kGroupRows rows, whose blocks have these places.
template <typename Precision>
void add_leading(const Pass& pass, const Place* places, int64_t n_rows) {
    const int64_t n_tokens = pass.network.n_leading;
    const int64_t n_vectors = round_up(n_tokens, kLanes) / kLanes;
    // A vector of tokens takes up to twice as long as one of rows.
    if (n_tokens > 0 && 2 * n_rows * n_vectors <= n_tokens) {
        for (int64_t row = 0; row < n_rows; ++row) {
            spread_row(places, n_tokens, row, pass.scratch.spread);
            run_layers<Precision>(pass, {true, row, 0, 0, pass.scratch.spread, n_vectors});
        }
        return;
    }
    for (int64_t block = 0; block * kLanes < n_rows; ++block) {
        const Place* own = places + block * pass.at.n_features;
        run_layers<Precision>(pass, {false, block, 0, 0, own, n_tokens});
    }
}

}  // namespace
