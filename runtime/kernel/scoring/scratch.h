// The caller's scratch space for scoring, and what one member's pass over some rows is given.

#pragma once

#include "../lanes.h"
#include "../layout.h"
#include "embedding.h"

namespace {

// The head takes so many rows at once: a group of blocks.
constexpr int64_t kGroupRows = int64_t{kGroup} * kLanes;
// Each member takes a whole strip in its turn, so that its weights and tables are fetched seldom.
constexpr int64_t kStripRows = 384;
static_assert(kStripRows % kGroupRows == 0);

// Everything is written before it is read.
struct Scratch {
    Place* places;       // [a strip's blocks, f]
    Place* spread;       // one row's leading places, a token to each lane
    float* sums;         // [a strip's rows, n_pools, d_embedding]: of the trailing tokens
    Group* states;       // [groups, state_step]: the residual stream
    Group* projected;    // [groups, keys and values]; a group's queries lie over the next's keys
    Group* words;        // a normalised group
    Group* spare;        // attention's shares, AiuM's gates and updates, or a block's inner layer
    Group* pooled;       // [n_pools, d]. From here on, a group's tokens are the blocks.
    Group* hidden;       // [d_hidden]
    Group* own_logits;   // [n_outputs]: one member's
    Group* logits;       // [a strip's groups, n_outputs]
    int64_t state_size;  // with room for a padded head to run over
    int64_t state_step;  // 0 with one layer, after which a group is needed no more
};

// Calls `take` with each of the parts and its length.
template <typename Take>
void for_each_part(const XfNetwork& network, const Layout& at, Scratch& scratch, Take take) {
    const int64_t n_groups = larger(round_up(network.n_leading, kGroup) / kGroup, 1);
    scratch.state_size = at.d_embedding + (at.d_heads > network.d_model ? kPanel : 0);
    scratch.state_step = network.n_layers > 1 ? scratch.state_size : 0;
    take(scratch.places, kStripRows / kLanes * at.n_features);
    take(scratch.spread, round_up(network.n_leading, kLanes) / kLanes);
    take(scratch.sums, kStripRows * network.n_pools * at.d_embedding);
    take(scratch.states, (n_groups - 1) * scratch.state_step + scratch.state_size);
    take(scratch.projected, (2 * n_groups + 1) * at.d_heads + kCacheLine);
    take(scratch.words, larger(network.d_model, at.inner.width));
    take(scratch.spare, larger(larger(network.n_leading, at.aium.width), at.inner.width));
    take(scratch.pooled, network.n_pools * network.d_model + kCacheLine);
    take(scratch.hidden, at.hidden.width);
    take(scratch.own_logits, at.output.width);
    take(scratch.logits, kStripRows / kGroupRows * network.n_outputs);
}

template <typename Element>
int64_t floats_in(const Element* /*part*/, int64_t length) {
    return round_up(length * int64_t{sizeof(Element)} / int64_t{sizeof(float)}, kCacheLine);
}

// `Parts` is Scratch, or any other structure that has a for_each_part.
template <typename Parts>
int64_t size_of(const XfNetwork& network) {
    Parts parts{};
    int64_t size = kCacheLine;  // the most that aligning it can skip
    for_each_part(network, lay_out(network), parts,
                  [&](const auto* part, int64_t length) { size += floats_in(part, length); });
    return size;
}

template <typename Parts>
Parts share_out(const XfNetwork& network, const Layout& at, float* space) {
    Parts parts{};
    space += kCacheLine - reinterpret_cast<uintptr_t>(space) / sizeof(float) % kCacheLine;
    for_each_part(network, at, parts, [&](auto*& part, int64_t length) {
        part = reinterpret_cast<decltype(+part)>(space);
        space += floats_in(part, length);
    });
    return parts;
}

// One member's work.
struct Pass {
    const XfNetwork& network;
    const Layout& at;
    const Scratch& scratch;
    const float* weights;
};

}  // namespace
