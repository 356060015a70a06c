// Where everything lies in a network's arrays. native/packing.py writes what this describes.
//
// A member's weights are, in order:
//   leading      [the leading tokens' slots + 2, d_entry]. A slot's entry is its embedding and, if
//   the
//                first layer is looked up, that layer's projection of the centred embedding. A
//                spare entry gives the last slot a neighbour, and the very last holds the
//                projection's bias.
//   trailing     [the other tokens' slots + 1, d_embedding]: embeddings, and a spare one
//   each layer   Linear to the keys, values and queries, each head padded to d_head
//                (a lone head has no keys: their weights are folded into the queries')
//                Linear to AiuM's gates and updates, which alternate
//   pools        [f, n_pools, d_embedding]
//   head         Linear to the hidden layer, if there is one
//                two Linears for each block
//                the PReLU's slope
//                Linear to the outputs and, with monotone numbers, to the ramps' shifts and scales
//   ramps        [n_monotone * (kKnots + 1) + 1, kRamps], and their weights [n_outputs, kRamps]
//
// A Linear is cut into panels of eight outputs. A panel holds their biases, their scales (which
// only int16 uses), and then their eight weights for each input or, in 16 bits, each pair of
// inputs.

#pragma once

#include "kernel.h"

// Each variant is compiled for other instructions, so none may share a function with another.
namespace {

constexpr int64_t kKnots = 64;
// For each number: each slot's knot, each slot's distance to the next knot, and the highest knot.
constexpr int64_t kKnotsSize = 2 * (kKnots + 1) + 1;
constexpr int32_t kUnseenCode = 1;
constexpr int64_t kRamps = 16;
constexpr int64_t kMostSources = 256;
constexpr int kPanel = 8;
constexpr int kPanelHeader = 2 * kPanel;
constexpr int64_t kCacheLine = 16;  // floats. Every part is padded to it, and no vector is wider.

constexpr int64_t round_up(int64_t size, int64_t step) { return (size + step - 1) / step * step; }
constexpr int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
constexpr int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }

struct Linear {
    int64_t start;  // within the member, the layer or the block
    int64_t depth;  // words of input
    int64_t width;  // outputs, padded

    int64_t panel_size() const { return kPanelHeader + depth * kPanel; }
    int64_t end() const { return start + round_up(width / kPanel * panel_size(), kCacheLine); }
};

struct Layout {
    int64_t n_features, n_leading_slots;
    int64_t d_head, d_heads;  // padded; and that for all the heads
    int64_t d_embedding, d_projected, d_entry;
    int64_t trailing, layers, layer_size, pools, blocks, block_size;
    int64_t slope, ramps, ramp_weights, member_size;
    Linear diam, aium, hidden, inner, outer, output;
};

inline Layout lay_out(const XfNetwork& network) {
    const int64_t d = network.d_model;
    const auto words = [&](int64_t n) { return network.precision == XF_FP32 ? n : (n + 1) / 2; };
    const int64_t depth = words(d);
    const auto* starts = static_cast<const int32_t*>(network.starts.data);
    Layout at{};
    at.n_features = network.n_numbers + network.n_categories;
    at.n_leading_slots = starts[network.n_leading];
    at.d_head = round_up(d / network.n_heads, kPanel);
    at.d_heads = network.n_heads * at.d_head;
    at.d_embedding = round_up(d, kCacheLine);
    at.diam = {0, depth, (network.n_heads == 1 ? 2 : 3) * at.d_heads};
    at.d_projected = round_up(at.diam.width, kCacheLine);
    at.aium = {at.diam.end(), depth, round_up(2 * d, kPanel)};
    at.layer_size = at.aium.end();

    at.d_entry = at.d_embedding + network.looks_up_first_layer * at.d_projected;
    at.trailing = (at.n_leading_slots + 2) * at.d_entry;
    at.layers = at.trailing + (starts[at.n_features] - at.n_leading_slots + 1) * at.d_embedding;
    at.pools = at.layers + network.n_layers * at.layer_size;

    const int64_t width = round_up(network.d_hidden, kPanel);
    at.hidden = {at.pools + at.n_features * network.n_pools * at.d_embedding, network.n_pools * d,
                 network.has_hidden_layer * width};
    at.inner = {0, words(network.d_hidden), width};
    at.outer = {at.inner.end(), network.d_hidden, width};
    at.blocks = at.hidden.end();
    at.block_size = at.outer.end();
    at.slope = at.blocks + network.n_blocks * at.block_size;
    const int64_t n_ramps = network.n_monotone > 0 ? kRamps : 0;
    at.output = {at.slope + kCacheLine, network.d_hidden,
                 round_up(network.n_outputs + 2 * n_ramps, kPanel)};
    at.ramps = at.output.end();
    at.ramp_weights = at.ramps + (network.n_monotone * (kKnots + 1) + 1) * n_ramps;
    at.member_size = at.ramp_weights + network.n_outputs * n_ramps;
    return at;
}

}  // namespace
