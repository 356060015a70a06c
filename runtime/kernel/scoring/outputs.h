// After the head: the monotone numbers' ramps, the linear path, and the link.

#pragma once

#include "../lanes.h"
#include "../layout.h"
#include "embedding.h"

namespace {

// Adds to one block of a member's logits, after which lie the ramps' shifts and scales. Each step
// keeps the order of its inputs, however it rounds.
inline void add_ramps(const XfNetwork& network, const Layout& at, const float* weights,
                      const Place* places, Group* logits, int64_t block) {
    const auto* starts = static_cast<const int32_t*>(network.starts.data);
    Group* shifts = logits + network.n_outputs;
    for (int64_t i = 0; i < network.n_monotone; ++i) {
        const int64_t token = at.n_features - network.n_monotone + i;
        const Place& place = places[token];
        const int64_t offset = i * (kKnots + 1) - starts[token];
        for (int64_t h = 0; h < kRamps; ++h) {
            Floats below{};
            Floats above{};
            for (int lane = 0; lane < kLanes; ++lane) {
                const float* entry = weights + at.ramps + (offset + place.slot[lane]) * kRamps + h;
                below[lane] = entry[0];
                above[lane] = entry[kRamps];
            }
            shifts[h].token[block] += below + place.fraction * (above - below);
        }
    }
    for (int64_t h = 0; h < kRamps; ++h) {
        const Floats sum = shifts[h].token[block];
        const Floats scale = shifts[kRamps + h].token[block];
        const Floats bent = h % 2 == 0 ? maximum(Floats{}, sum) : minimum(Floats{}, sum);
        const Floats unit = bent * maximum(scale, -scale);
        for (int64_t i = 0; i < network.n_outputs; ++i) {
            logits[i].token[block] += unit * weights[at.ramp_weights + i * kRamps + h];
        }
    }
}

// Adds to every output of the block that starts at row `first` or, of two classes, to the second.
inline void add_linear_path(const XfNetwork& network, const XfRows& rows, int64_t first, int n_rows,
                            Group* logits, int64_t block) {
    constexpr float kLargestTerm = 1e18F;
    const auto* columns = static_cast<const int32_t*>(network.linear.data);
    const auto* slopes = static_cast<const float*>(network.slopes.data);
    for (int64_t i = 0; i < network.n_linear; ++i) {
        Floats x = read_column<Floats, float>(rows.numbers, first, n_rows, columns[i]);
        x = x == x ? x : Floats{};  // NOLINT(misc-redundant-expression): NaN
        x = minimum(maximum(x, splat(-kLargestTerm)), splat(kLargestTerm));
        for (int64_t k = network.link == XF_SOFTMAX ? 1 : 0; k < network.n_outputs; ++k) {
            logits[k].token[block] += x * slopes[i];
        }
    }
}

// A logit that is not finite makes every share NaN, which the caller will notice.
inline void softmax(Group* logits, int64_t n, int64_t block) {
    constexpr float kSmallestExponent = -120;
    Floats highest = logits[0].token[block];
    Floats total{};
    for (int64_t i = 0; i < n; ++i) {
        highest = maximum(highest, logits[i].token[block]);
        total += logits[i].token[block] * 0;
    }
    for (int64_t i = 0; i < n; ++i) {
        Floats& share = logits[i].token[block];
        share = exp2(maximum((share - highest) * kLog2E, splat(kSmallestExponent)));
        total += share;
    }
    for (int64_t i = 0; i < n; ++i) logits[i].token[block] /= total;
}

inline void apply_link(const XfNetwork& network, Group* logits, int64_t block) {
    constexpr float kLargestLog = 75;
    if (network.link == XF_SOFTMAX) softmax(logits, network.n_outputs, block);
    const auto* links = static_cast<const int32_t*>(network.links.data);
    const bool is_each = network.link == XF_EACH;
    for (int64_t i = 0; i < network.n_outputs; ++i) {
        Floats& x = logits[i].token[block];
        const Floats if_not_finite = x * 0;
        const int64_t link = is_each ? links[i] : network.link;
        const bool is_sigmoid = is_each && link == XF_SOFTMAX;
        if (link == XF_LOG || is_sigmoid) {
            x = minimum(maximum(x, splat(-kLargestLog)), splat(kLargestLog));
            x = exp2(x * kLog2E) + if_not_finite;
            if (is_sigmoid) x /= 1 + x;
        } else if (link == XF_ORDERED_FROM_ZERO && i == 0) {
            x = maximum(x, Floats{}) + if_not_finite;
        } else if (link >= XF_ORDERED && i > 0) {
            x = maximum(x, logits[i - 1].token[block]) + if_not_finite;
        }
    }
}

}  // namespace
