// The whole network, a block of kLanes rows at a time. It is compiled once for each instruction
// set, with XF_VARIANT as the name that kernel.cpp knows it by.
//
// A token attends only to those before it. So a layer is one pass over the tokens, in which each
// small group goes from its projections to the end of AiuM while it is in the nearest cache.

#include "variant.h"

#include "embedding.h"
#include "few_rows.h"
#include "lanes.h"
#include "layer.h"
#include "layout.h"
#include "outputs.h"
#include "products.h"
#include "tables.h"
#include "training.h"

namespace {

// The caller's scratch space, shared out. Everything is written before it is read.
struct Scratch {
    Place* places;       // [blocks, f]
    Group* states;       // [groups, state_step]: the residual stream
    Group* projected;    // [groups, keys and values]; a group's queries lie over the next's keys
    Group* words;        // [d]: the normalised group
    Group* spare;        // attention's shares, or AiuM's gates and updates
    Group* pooled;       // [d, 2]. From here on, a group's tokens are the blocks.
    Group* hidden;       // [d_hidden]
    Group* own_logits;   // [n_outputs]: one member's
    Group* logits;       // [n_outputs]
    int64_t state_size;  // with room for a padded head to run over
    int64_t state_step;  // 0 with one layer, after which a group is needed no more
};

// Calls `take` with each of the parts and its length.
template <typename Take>
void for_each_part(const XfNetwork& network, const Layout& at, Scratch& scratch, Take take) {
    const int64_t n_groups = round_up(at.n_features, kGroup) / kGroup;
    scratch.state_size = at.d_embedding + (at.d_heads > network.d_model ? kPanel : 0);
    scratch.state_step = network.n_layers > 1 ? scratch.state_size : 0;
    take(scratch.places, kGroup * at.n_features);
    take(scratch.states, (n_groups - 1) * scratch.state_step + scratch.state_size);
    take(scratch.projected, (2 * n_groups + 1) * at.d_heads + kCacheLine);
    take(scratch.words, network.d_model);
    take(scratch.spare, at.n_features > at.aium.width ? at.n_features : at.aium.width);
    take(scratch.pooled, 2 * network.d_model);
    take(scratch.hidden, at.hidden.width);
    take(scratch.own_logits, at.output.width);
    take(scratch.logits, network.n_outputs);
}

template <typename Element>
int64_t floats_in(const Element* /*part*/, int64_t length) {
    return round_up(length * int64_t{sizeof(Element) / sizeof(float)}, kCacheLine);
}

int64_t scratch_size(const XfNetwork& network) {
    Scratch scratch{};
    int64_t size = kCacheLine;  // the most that aligning it can skip
    for_each_part(network, lay_out(network), scratch,
                  [&](const auto* part, int64_t length) { size += floats_in(part, length); });
    return size;
}

Scratch share_out(const XfNetwork& network, const Layout& at, float* space) {
    Scratch scratch{};
    space += kCacheLine - reinterpret_cast<uintptr_t>(space) / sizeof(float) % kCacheLine;
    for_each_part(network, at, scratch, [&](auto*& part, int64_t length) {
        part = reinterpret_cast<decltype(+part)>(space);
        space += floats_in(part, length);
    });
    return scratch;
}

// One member's work.
struct Pass {
    const XfNetwork& network;
    const Layout& at;
    const Scratch& scratch;
    const float* weights;
};

// Where in the work a group of vectors is. They hold a block's rows or else one row's tokens.
struct Step {
    bool is_one_row;
    int64_t block;  // or that row
    int64_t layer, group;
    const Place* places;  // for every vector of the block or the row
    int64_t n_vectors;
};

Part part_of_table(const Pass& pass, int64_t start, int64_t width) {
    const float* table = pass.weights + start;
    return {table, table + (pass.at.n_slots + 1) * pass.at.d_entry, pass.at.d_entry, width};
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
    const int64_t d = pass.network.d_model;
    const int64_t n_earlier = step.group * kGroup * (step.is_one_row ? kLanes : 1);
    const float* pools = pass.weights + pass.at.pools + n_earlier * 2 * d;
    Group* pooled = pass.scratch.pooled;
    if (step.is_one_row) {
        const int64_t n_tokens = smaller(pass.at.n_features - n_earlier, int64_t{kTokens} * kLanes);
        pool_lanes(z, pools, d, n_tokens, step.block, pooled);
        return;
    }
    for (int64_t i = 0; i < d; ++i) {
        Floats first = pooled[2 * i].token[step.block];
        Floats second = pooled[2 * i + 1].token[step.block];
        for (int t = 0; t < kTokens; ++t) {
            first += z[i].token[t] * pools[2 * (t * d + i)];
            second += z[i].token[t] * pools[2 * (t * d + i) + 1];
        }
        pooled[2 * i].token[step.block] = first;
        pooled[2 * i + 1].token[step.block] = second;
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
            attend_in_lanes(head, t, first, at.n_features, scratch.spare, own);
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

// Two linear layers around a PReLU, always in fp32. The result is added to the logits.
template <int kBlocks>
void run_head(const Pass& pass) {
    const auto& [network, at, scratch, weights] = pass;
    const float slope = weights[at.slope];
    project<Fp32, kBlocks>(scratch.pooled, weights, at.hidden, scratch.hidden);
    for (Group* unit = scratch.hidden; unit < scratch.hidden + network.d_hidden; ++unit) {
        for (int b = 0; b < kBlocks; ++b) {
            const Floats x = unit->token[b];
            unit->token[b] = minimum(Floats{}, x) * slope + maximum(Floats{}, x);
        }
    }
    project<Fp32, kBlocks>(scratch.hidden, weights, at.output, scratch.own_logits);
    for (int b = 0; b < kBlocks && network.n_monotone > 0; ++b) {
        add_ramps(network, at, weights, scratch.places + b * at.n_features, scratch.own_logits, b);
    }
    for (int64_t i = 0; i < network.n_outputs; ++i) {
        for (int b = 0; b < kBlocks; ++b)
            scratch.logits[i].token[b] += scratch.own_logits[i].token[b];
    }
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

// One row's places, a token to each lane. Lanes past the last token repeat it.
const Place* spread_row(const Scratch& scratch, int64_t f, int64_t row) {
    Place* spread = scratch.places + f;  // where the second block's would be
    for (int64_t k = 0; k < round_up(f, kLanes); ++k) {
        const Place& place = scratch.places[smaller(k, f - 1)];
        spread[k / kLanes].slot[k % kLanes] = place.slot[row];
        spread[k / kLanes].fraction[k % kLanes] = place.fraction[row];
    }
    return spread;
}

template <typename Precision>
void run_member(const Pass& pass, int64_t n_rows) {
    const Scratch& scratch = pass.scratch;
    const int64_t f = pass.at.n_features;
    const int64_t n_blocks = round_up(n_rows, kLanes) / kLanes;
    const int64_t n_vectors = round_up(f, kLanes) / kLanes;
    for (int64_t i = 0; i < 2 * pass.network.d_model; ++i) scratch.pooled[i] = {};
    if (2 * n_rows * n_vectors <=
        f) {  // a vector of tokens takes up to twice as long as one of rows
        for (int64_t row = 0; row < n_rows; ++row) {
            run_layers<Precision>(pass, {true, row, 0, 0, spread_row(scratch, f, row), n_vectors});
        }
    } else {
        for (int64_t block = 0; block < n_blocks; ++block) {
            run_layers<Precision>(pass, {false, block, 0, 0, scratch.places + block * f, f});
        }
    }
    with_count(n_blocks, [&](auto blocks) { run_head<decltype(blocks)::kCount>(pass); });
}

// The 16-bit precisions are offered only where the processor has instructions that make them quick.
#if defined(__AVX512BF16__) || defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC) || defined(XF_LANES)
constexpr bool kHasBf16 = true;
#else
constexpr bool kHasBf16 = false;
#endif
#if defined(__AVX512VNNI__) || (defined(__AVX2__) && !defined(__AVX512F__)) || defined(XF_LANES)
constexpr bool kHasInt16 = true;
#else
constexpr bool kHasInt16 = false;
#endif

void run_in_precision(const Pass& pass, int64_t n_rows) {
    if constexpr (kHasBf16) {
        if (pass.network.precision == XF_BF16) return run_member<Bf16>(pass, n_rows);
    }
    if constexpr (kHasInt16) {
        if (pass.network.precision == XF_INT16) return run_member<Int16>(pass, n_rows);
    }
    run_member<Fp32>(pass, n_rows);
}

void predict(const XfNetwork& network, const XfRows& rows, float* space) {
    const Layout at = lay_out(network);
    const Scratch scratch = share_out(network, at, space);
    const auto* weights = static_cast<const float*>(network.weights.data);
    auto* outputs = static_cast<float*>(rows.outputs.data);
    for (int64_t first = 0; first < rows.n_rows; first += int64_t{kGroup} * kLanes) {
        const int64_t n_rows = smaller(rows.n_rows - first, int64_t{kGroup} * kLanes);
        const int64_t n_blocks = round_up(n_rows, kLanes) / kLanes;
        for (int64_t b = 0; b < n_blocks; ++b) {
            locate(network, rows, first + b * kLanes, scratch.places + b * at.n_features);
        }
        for (int64_t i = 0; i < network.n_outputs; ++i) scratch.logits[i] = {};
        for (int64_t member = 0; member < network.n_members; ++member) {
            run_in_precision({network, at, scratch, weights + member * at.member_size}, n_rows);
        }
        for (int64_t b = 0; b < n_blocks; ++b) {
            apply_link(network, scratch.logits, b);
            if (network.exposure < 0) continue;
            const auto n_lanes = static_cast<int>(smaller(n_rows - b * kLanes, kLanes));
            scratch.logits[0].token[b] *= read_column<Floats, float>(
                rows.numbers, first + b * kLanes, n_lanes, network.exposure);
        }
        for (int64_t row = 0; row < n_rows; ++row) {
            for (int64_t i = 0; i < network.n_outputs; ++i) {
                *outputs++ = scratch.logits[i].token[row / kLanes][row % kLanes];
            }
        }
    }
}

}  // namespace

extern "C" const XfVariant XF_VARIANT = {
    1 << XF_FP32 | int{kHasBf16} << XF_BF16 | int{kHasInt16} << XF_INT16,
    scratch_size,
    predict,
    space_size,
    forward,
    backward,
    make_table,
    table_backward};
