// The whole model, from encoded rows to their outputs, a strip of rows at a time.

#pragma once

#include "head.h"
#include "leading.h"
#include "outputs.h"
#include "scratch.h"
#include "trailing.h"

namespace {

// Takes the pooled sums of `n_rows` rows of the strip, from `first`, and adds to their logits.
template <typename Precision>
void finish_member(const Pass& pass, int64_t first, int64_t n_rows) {
    const Place* places = pass.scratch.places + first / kLanes * pass.at.n_features;
    Group* logits = pass.scratch.logits + first / kGroupRows * pass.network.n_outputs;
    with_count(round_up(n_rows, kLanes) / kLanes, [&](auto blocks) {
        run_head<Precision, decltype(blocks)::kCount>(pass, places, logits);
    });
}

// Adds the member's share to the strip's logits.
template <typename Precision>
void run_member(const Pass& pass, int64_t n_rows) {
    sum_trailing(pass, n_rows);
    for (int64_t first = 0; first < n_rows; first += kGroupRows) {
        const int64_t n = smaller(n_rows - first, kGroupRows);
        start_pools(pass, first, n);
        add_leading<Precision>(pass, pass.scratch.places + first / kLanes * pass.at.n_features, n);
        finish_member<Precision>(pass, first, n);
    }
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

// Calls `work` with a value of the network's precision.
template <typename Work>
void with_precision(const XfNetwork& network, Work work) {
    if constexpr (kHasBf16) {
        if (network.precision == XF_BF16) return work(Bf16{});
    }
    if constexpr (kHasInt16) {
        if (network.precision == XF_INT16) return work(Int16{});
    }
    work(Fp32{});
}

// Writes the outputs of the block that starts at row `first`, and is block `b` of its group.
inline void finish_block(const XfNetwork& network, const XfRows& rows, int64_t first, Group* logits,
                         int64_t b) {
    const auto n_rows = static_cast<int>(smaller(rows.n_rows - first, kLanes));
    add_linear_path(network, rows, first, n_rows, logits, b);
    apply_link(network, logits, b);
    if (network.exposure >= 0) {
        logits[0].token[b] *=
            read_column<Floats, float>(rows.numbers, first, n_rows, network.exposure);
    }
    float* outputs = static_cast<float*>(rows.outputs.data) + first * network.n_outputs;
    for (int row = 0; row < n_rows; ++row) {
        for (int64_t i = 0; i < network.n_outputs; ++i) *outputs++ = logits[i].token[b][row];
    }
}

inline void clear_logits(const XfNetwork& network, const Scratch& scratch, int64_t n_rows) {
    const int64_t n_groups = round_up(n_rows, kGroupRows) / kGroupRows;
    for (int64_t i = 0; i < n_groups * network.n_outputs; ++i) scratch.logits[i] = {};
}

inline void finish_strip(const XfNetwork& network, const XfRows& rows, int64_t first,
                         int64_t n_rows, const Scratch& scratch) {
    for (int64_t b = 0; b * kLanes < n_rows; ++b) {
        Group* logits = scratch.logits + b / kGroup * network.n_outputs;
        finish_block(network, rows, first + b * kLanes, logits, b % kGroup);
    }
}

inline void predict(const XfNetwork& network, const XfRows& rows, float* space) {
    const Layout at = lay_out(network);
    const auto scratch = share_out<Scratch>(network, at, space);
    const auto* weights = static_cast<const float*>(network.weights.data);
    for (int64_t first = 0; first < rows.n_rows; first += kStripRows) {
        const int64_t n_rows = smaller(rows.n_rows - first, kStripRows);
        locate(network, rows, first, n_rows, scratch.places);
        clear_logits(network, scratch, n_rows);
        for (int64_t member = 0; member < network.n_members; ++member) {
            const Pass pass{network, at, scratch, weights + member * at.member_size};
            with_precision(network, [&](auto kind) { run_member<decltype(kind)>(pass, n_rows); });
        }
        finish_strip(network, rows, first, n_rows, scratch);
    }
}

}  // namespace
