// Whether the arguments of a call hold together, so that nothing is read outside its array.

#pragma once

#include "kernel.h"
#include "layout.h"
#include "training/layout.h"

namespace {

// Far above any real model, and low enough that no size made from them can overflow.
constexpr int64_t kMostCount = 1 << 10;
constexpr int64_t kMostWidth = 1 << 14;
constexpr int64_t kMostRows = 1 << 24;
constexpr int64_t kMostStep = int64_t{1} << 36;

inline bool within(int64_t value, int64_t least, int64_t most) {
    return least <= value && value <= most;
}

inline bool holds(const XfArray& array, int64_t size) {
    const bool is_aligned = reinterpret_cast<uintptr_t>(array.data) % sizeof(float) == 0;
    return size == 0 || (array.data != nullptr && is_aligned && array.size >= size);
}

inline bool holds_exactly(const XfArray& array, int64_t size) {
    return array.size == size && holds(array, size);
}

inline bool holds(const XfMatrix& matrix, int64_t n_rows, int64_t n_columns) {
    if (n_rows == 0 || n_columns == 0) return true;
    return within(matrix.row_step, 0, kMostStep) && within(matrix.column_step, 0, kMostStep) &&
           holds(matrix.array,
                 (n_rows - 1) * matrix.row_step + (n_columns - 1) * matrix.column_step + 1);
}

// For an XfNetwork or an XfMember whose other sizes have been checked.
template <typename Sizes>
bool has_valid_head(const Sizes& sizes) {
    return within(sizes.n_leading, 0, sizes.n_numbers + sizes.n_categories) &&
           (sizes.n_leading == 0) == (sizes.n_layers == 0) &&
           within(sizes.n_pools, 1, kMostCount) && within(sizes.d_hidden, 1, kMostWidth) &&
           within(sizes.n_blocks, 0, kMostCount) && within(sizes.has_hidden_layer, 0, 1) &&
           (sizes.has_hidden_layer != 0 || sizes.d_hidden == sizes.n_pools * sizes.d_model);
}

inline bool has_valid_sizes(const XfNetwork& network) {
    return within(network.n_numbers, 0, kMostWidth) &&
           within(network.n_categories, network.n_numbers == 0 ? 1 : 0, kMostWidth) &&
           within(network.n_members, 1, kMostCount) && within(network.n_layers, 0, kMostCount) &&
           within(network.n_heads, 1, kMostCount) && within(network.d_model, 1, kMostWidth) &&
           network.d_model % network.n_heads == 0 && has_valid_head(network) &&
           within(network.n_outputs, 1, kMostWidth) &&
           within(network.precision, XF_FP32, XF_INT16) &&
           within(network.link, XF_IDENTITY, XF_EACH) &&
           within(network.n_monotone, 0, network.n_numbers) &&
           within(network.n_linear, 0, network.n_numbers) &&
           within(network.exposure, -1, network.n_numbers - 1) &&
           within(network.looks_up_first_layer, 0, 1);
}

inline bool holds_indices(const XfArray& array, int64_t size, int64_t least, int64_t most) {
    if (!holds_exactly(array, size)) return false;
    for (int64_t i = 0; i < size; ++i) {
        if (!within(static_cast<const int32_t*>(array.data)[i], least, most)) return false;
    }
    return true;
}

inline bool has_valid_indices(const XfNetwork& network) {
    const int64_t f = network.n_numbers + network.n_categories;
    if (!holds_exactly(network.order, f) || !holds_exactly(network.starts, f + 1)) return false;
    const auto* order = static_cast<const int32_t*>(network.order.data);
    const auto* starts = static_cast<const int32_t*>(network.starts.data);
    for (int64_t i = 0; i < f; ++i) {
        const int64_t n_slots = int64_t{starts[i + 1]} - starts[i];
        const bool has_slots =
            order[i] < network.n_numbers ? n_slots == kKnots + 1 : n_slots > kUnseenCode;
        const int64_t n_allowed = i < f - network.n_monotone ? f : network.n_numbers;
        if (!has_slots || !within(order[i], 0, n_allowed - 1)) return false;
    }
    return starts[0] == 0;
}

inline bool is_valid(const XfNetwork& network) {
    return has_valid_sizes(network) && has_valid_indices(network) &&
           holds_indices(network.linear, network.n_linear, 0, network.n_numbers - 1) &&
           holds_exactly(network.slopes, network.n_linear) &&
           holds_indices(network.links, network.link == XF_EACH ? network.n_outputs : 1,
                         XF_IDENTITY, XF_ORDERED_FROM_ZERO) &&
           holds_exactly(network.knots, network.n_numbers * kKnotsSize) &&
           holds_exactly(network.weights, network.n_members * lay_out(network).member_size);
}

inline bool has_valid_inputs(const XfRows& rows, const XfNetwork& network) {
    return within(rows.n_rows, 0, kMostRows) &&
           holds(rows.numbers, rows.n_rows, network.n_numbers) &&
           holds(rows.codes, rows.n_rows, network.n_categories);
}

inline bool is_valid(const XfRows& rows, const XfNetwork& network) {
    return has_valid_inputs(rows, network) &&
           holds_exactly(rows.outputs, rows.n_rows * network.n_outputs);
}

inline bool is_valid(const XfWalk& walk, const XfRows& rows, const XfNetwork& network) {
    const int64_t n_changes = walk.tokens.size;
    const int64_t n_points = walk.ends.size;
    return has_valid_inputs(rows, network) && within(walk.n_sources, 1, kMostSources) &&
           rows.n_rows % walk.n_sources == 0 && within(n_changes, 0, kMostStep) &&
           within(n_points, 1, kMostRows) &&
           holds_indices(walk.tokens, n_changes, 0, network.order.size - 1) &&
           holds_indices(walk.sources, n_changes, 0, walk.n_sources - 1) &&
           holds_indices(walk.ends, n_points, 0, n_changes) &&
           holds_exactly(rows.outputs, rows.n_rows / walk.n_sources * n_points * network.n_outputs);
}

inline bool has_valid_sizes(const XfMember& member) {
    return within(member.n_numbers, 0, kMostWidth) &&
           within(member.n_categories, member.n_numbers == 0 ? 1 : 0, kMostWidth) &&
           within(member.n_layers, 0, kMostCount) && within(member.n_heads, 1, kMostCount) &&
           within(member.d_model, 1, kMostCount) &&
           member.d_model % (member.n_heads * kCacheLine) == 0 && has_valid_head(member) &&
           member.d_hidden % kCacheLine == 0 && within(member.n_logits, 1, kMostWidth) &&
           within(member.n_profiled, 0, member.n_categories) &&
           within(member.d_profile, 0, kMostCount);
}

inline bool has_valid_indices(const XfMember& member) {
    const int64_t f = member.n_numbers + member.n_categories;
    const bool are_in_range =
        holds_indices(member.order, f, 0, f - 1) &&
        holds_indices(member.middles, member.n_numbers, 0, kKnots - 1) &&
        holds_indices(member.code_starts, member.n_categories + 1, 0, member.level_rows.size) &&
        holds_indices(member.profiled, member.n_categories, -1, member.n_profiled - 1);
    const auto* starts = static_cast<const int32_t*>(member.code_starts.data);
    for (int64_t i = 0; are_in_range && i < member.n_categories; ++i) {
        if (starts[i + 1] - starts[i] <= kUnseenCode) return false;
    }
    return are_in_range;
}

inline bool is_valid(const XfMember& member) {
    const auto is_optional = [](const XfArray& array, int64_t size) {
        return array.size == 0 || holds_exactly(array, size);
    };
    const int64_t n_codes = member.level_rows.size;
    const int64_t n_levels = member.level_rates.size;
    return has_valid_sizes(member) && within(n_codes, 0, kMostStep) &&
           holds(member.level_rows, n_codes) && has_valid_indices(member) &&
           within(n_levels, n_codes > 0 ? 1 : 0, kMostStep) &&
           holds(member.level_rates, n_levels) &&
           holds_exactly(member.values, member.n_numbers * kSlots) &&
           holds_exactly(member.presences, member.n_numbers) && holds_exactly(member.rates, 3) &&
           is_optional(member.inherited_numbers, member.n_numbers * kSlots * member.d_model) &&
           is_optional(member.inherited_codes, n_codes * member.d_model) &&
           holds(member.weights, lay_out(member).size);
}

inline bool is_valid(const XfBatch& batch, const XfMember& member) {
    const int64_t n = batch.n_rows;
    return within(n, 1, kMostRows) && holds_exactly(batch.positions, n * member.n_numbers) &&
           holds_exactly(batch.codes, n * member.n_categories) &&
           holds_exactly(batch.statistics, n * member.n_categories) &&
           holds_exactly(batch.profiles, n * member.n_profiled * member.d_profile) &&
           (batch.noise.size == 0 || holds_exactly(batch.noise, n * lay_out_noise(member).size)) &&
           holds_exactly(batch.hidden, n * member.d_hidden) &&
           holds_exactly(batch.logits, n * member.n_logits);
}

inline bool is_valid(const XfRule& rule, const XfOptimiser& optimiser) {
    const bool is_inside =
        within(rule.method, XF_ADAMW, XF_MUON) && within(rule.size, 1, optimiser.weights.size) &&
        within(rule.start, 0, optimiser.weights.size - rule.size) && rule.size % kCacheLine == 0;
    if (!is_inside || rule.method != XF_MUON) return is_inside;
    return within(rule.strip, 1, kMostWidth) && within(rule.width, 1, kMostWidth) &&
           rule.strip % kCacheLine == 0 && rule.width % rule.strip == 0 &&
           rule.size % rule.width == 0 &&
           holds(optimiser.space,
                 2 * (rule.size / rule.width + rule.strip) * rule.strip + kCacheLine);
}

inline bool is_valid(const XfOptimiser& optimiser) {
    const int64_t size = optimiser.weights.size;
    bool fits = within(size, 0, kMostStep) && optimiser.n_steps > 0 &&
                within(optimiser.n_rules, 0, optimiser.rules == nullptr ? 0 : kMostRows) &&
                holds(optimiser.weights, size) && holds_exactly(optimiser.gradients, size) &&
                holds_exactly(optimiser.averages, size) && holds_exactly(optimiser.means, size) &&
                holds_exactly(optimiser.squares, size);
    for (int64_t i = 0; fits && i < optimiser.n_rules; ++i)
        fits = is_valid(optimiser.rules[i], optimiser);
    return fits;
}

}  // namespace
