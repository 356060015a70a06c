// One layer, for a group of kTokens tokens: LayerNorm, DiaM (Eq. 2) and AiuM (Eq. 1).
//
// The softmax works in base 2, with log2(e) folded into the queries.

#pragma once

#include "../lanes.h"
#include "products.h"

namespace {

template <int kTokens>
struct Moments {
    Floats mean[kTokens];
    Floats scale[kTokens];  // one over the standard deviation
};

template <int kTokens>
XF_INLINE Moments<kTokens> moments_of(const Group* z, int64_t d) {
    const float share = 1 / static_cast<float>(d);
    Moments<kTokens> moments{};
    for (int64_t i = 0; i < d; ++i) {
        for (int t = 0; t < kTokens; ++t) moments.mean[t] += z[i].token[t];
    }
    for (int t = 0; t < kTokens; ++t) moments.mean[t] *= share;
    Floats squares[kTokens] = {};
    for (int64_t i = 0; i < d; ++i) {
        for (int t = 0; t < kTokens; ++t) {
            const Floats centred = z[i].token[t] - moments.mean[t];
            squares[t] += centred * centred;
        }
    }
    for (int t = 0; t < kTokens; ++t) {
        moments.scale[t] = 1 / square_root(squares[t] * share + kLayerNormEpsilon);
    }
    return moments;
}

// With an odd d in 16 bits, the last input is repeated, and the copy's weights are zero.
template <typename Precision, int kTokens>
XF_INLINE void normalise(const Group* z, int64_t d, Moments<kTokens> moments, Group* words) {
    for (int t = 0; t < kTokens; ++t) moments.scale[t] *= Precision::input_scale(d);
    for (int64_t i = 0; i < d; i += Precision::kInputsPerWord, ++words) {
        const int64_t next = i + 1 < d ? i + 1 : i;
        for (int t = 0; t < kTokens; ++t) {
            words->token[t] =
                Precision::word((z[i].token[t] - moments.mean[t]) * moments.scale[t],
                                (z[next].token[t] - moments.mean[t]) * moments.scale[t]);
        }
    }
}

// One head's part of the projections. Keys and values are those of the first group of tokens.
struct Head {
    const Group* keys;
    const Group* values;
    const Group* queries;  // of the group at hand
    int64_t width;
    int64_t step;  // from one group's keys or values to the next's
};

// The group's scores for one group of keys. For its own, a token sees only those up to itself.
template <int kTokens, bool kIsOwn>
XF_INLINE void score(const Head& head, const Group* keys, Group* scores,
                     Floats (&highest)[kTokens]) {
    constexpr int kKeys = kIsOwn ? kTokens : kGroup;
    Floats sums[kKeys][kTokens] = {};
    for (int64_t first = 0; first < head.width; first += kPanel) {
#pragma GCC unroll 4
        for (int64_t i = first; i < first + kPanel; ++i) {
            for (int k = 0; k < kKeys; ++k) {
                for (int t = kIsOwn ? k : 0; t < kTokens; ++t) {
                    sums[k][t] += head.queries[i].token[t] * keys[i].token[k];
                }
            }
        }
    }
    for (int k = 0; k < kKeys; ++k) {
        for (int t = 0; t < kTokens; ++t) {
            scores[k].token[t] = kIsOwn && t < k ? splat(-__builtin_inff()) : sums[k][t];
            highest[t] = maximum(highest[t], scores[k].token[t]);
        }
    }
}

// Adds one group's values, for kWidth dimensions, to the sums.
template <int kTokens, bool kIsOwn, int kWidth>
XF_INLINE void weigh(const Group* shares, const Group* values, Floats (&sums)[kWidth][kTokens]) {
#pragma GCC unroll 4
    for (int k = 0; k < (kIsOwn ? kTokens : kGroup); ++k) {
        Floats held[kTokens];
        for (int t = 0; t < kTokens; ++t) held[t] = shares[k].token[t];
#pragma GCC unroll 8
        for (int i = 0; i < kWidth; ++i) {
            const Floats value = values[i].token[k];
            for (int t = kIsOwn ? k : 0; t < kTokens; ++t) sums[i][t] += held[t] * value;
            settle(sums[i]);
        }
    }
}

// Adds one head's attention to z, for the group that has `n_earlier` whole groups before it.
// A padded head runs past its own dimensions, where it adds zeros.
template <int kTokens>
XF_APART void attend(const Head head, int64_t n_earlier, Group* shares, Group* z) {
    Group* own = shares + n_earlier * kGroup;
    Floats highest[kTokens];
    for (int t = 0; t < kTokens; ++t) highest[t] = splat(-__builtin_inff());
    for (int64_t g = 0; g < n_earlier; ++g) {
        score<kTokens, false>(head, head.keys + g * head.step, shares + g * kGroup, highest);
    }
    score<kTokens, true>(head, head.keys + n_earlier * head.step, own, highest);

    Floats scales[kTokens] = {};
    for (int64_t k = 0; k < n_earlier * kGroup + kTokens; ++k) {
        for (int t = 0; t < kTokens; ++t) {
            Floats& share = shares[k].token[t];
            share = share_of(share, highest[t]);
            scales[t] += share;
        }
    }
    for (int t = 0; t < kTokens; ++t) scales[t] = 1 / scales[t];

    constexpr int kWidth = Fp32::tile_width(kTokens);
    for (int64_t first = 0; first < head.width; first += kWidth) {
        Floats sums[kWidth][kTokens] = {};
        const Group* values = head.values + first;
        for (int64_t g = 0; g < n_earlier; ++g, values += head.step) {
            weigh<kTokens, false>(shares + g * kGroup, values, sums);
        }
        weigh<kTokens, true>(own, values, sums);
        for (int i = 0; i < kWidth; ++i) {
            for (int t = 0; t < kTokens; ++t) z[first + i].token[t] += sums[i][t] * scales[t];
        }
    }
}

// Adds tanh(gate) * update to z. The gates and updates alternate in `pairs`.
template <int kTokens>
XF_APART void add_gated(const Group* pairs, int64_t d, Group* z) {
    for (int64_t i = 0; i < d; ++i) {
        for (int t = 0; t < kTokens; ++t) {
            z[i].token[t] += tanh(pairs[2 * i].token[t]) * pairs[2 * i + 1].token[t];
        }
    }
}

}  // namespace
