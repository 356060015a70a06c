// The trailing tokens, which skip the layers: each is looked up and added to the pooled sums.
//
// Here a token's dimensions fill the lanes, so that an entry of the table is read where it lies,
// and only the sums need to be transposed. Every row adds the same terms in the same order.

#pragma once

#include "embedding.h"
#include "scratch.h"

namespace {

constexpr int kMostPools = 4;  // at a time
// So many tokens' entries stay in the second cache while a strip's rows go by.
constexpr int64_t kTileTokens = 24;

// A tile of the work: some tokens of a few rows, for some pools and dimensions.
struct Lookups {
    const Place* places;  // of the first token
    int64_t lane, n_tokens;
    const float* table;  // from the first dimension
    int64_t first_slot, d_entry;
    const float* weights;  // from the first token, pool and dimension
    float* sums;           // from the first row, pool and dimension
    int64_t step;          // from a token's weights, or a row's sums, to the next's
    bool starts;           // whether these are the sums' first terms
};

template <int kRows, int kPools, int kVectors>
XF_INLINE void sum_tile(const Lookups& tile) {
    const auto offset = [&](int p, int v) { return p * tile.d_entry + int64_t{v} * kLanes; };
    Floats sums[kRows][kPools][kVectors] = {};
    const auto for_each_sum = [&](auto visit) {
        for (int r = 0; r < kRows; ++r) {
            for (int p = 0; p < kPools; ++p) {
                for (int v = 0; v < kVectors; ++v)
                    visit(sums[r][p][v], tile.sums + r * tile.step + offset(p, v));
            }
        }
    };
    if (!tile.starts) for_each_sum([](Floats& sum, const float* kept) { sum = load(kept); });
    const float* weights = tile.weights;
    for (int64_t t = 0; t < tile.n_tokens; ++t, weights += tile.step) {
        const Place& place = tile.places[t];
        Floats tokens[kRows][kVectors];
        for (int r = 0; r < kRows; ++r) {
            const int64_t slot = lane_of<int32_t>(place.slot, tile.lane + r) - tile.first_slot;
            const float* entry = tile.table + slot * tile.d_entry;
            const Floats fraction = splat(lane_of<float>(place.fraction, tile.lane + r));
            for (int v = 0; v < kVectors; ++v) {
                const Floats below = load(entry + offset(0, v));
                tokens[r][v] = (load(entry + offset(1, v)) - below) * fraction + below;
            }
        }
        for (int p = 0; p < kPools; ++p) {
            for (int v = 0; v < kVectors; ++v) {
                const Floats weight = load(weights + offset(p, v));
                for (int r = 0; r < kRows; ++r) sums[r][p][v] += tokens[r][v] * weight;
            }
        }
    }
    for_each_sum([](Floats sum, float* kept) { store(kept, sum); });
}

// For the whole strip. Its rows are taken in pairs, and a block's spare lanes repeat its last row.
template <int kPools, int kVectors>
XF_APART void sum_rows(const Lookups first, int64_t f, int64_t n_rows) {
    constexpr int kRows = 2;
    for (int64_t row = 0; row < n_rows; row += kRows) {
        for (int64_t i = 0; i < first.d_entry; i += int64_t{kVectors} * kLanes) {
            Lookups tile = first;
            tile.places += row / kLanes * f;
            tile.lane = row % kLanes;
            tile.table += i;
            tile.weights += i;
            tile.sums += row * tile.step + i;
            sum_tile<kRows, kPools, kVectors>(tile);
        }
    }
}

// Writes the strip's sums, if there are any trailing tokens.
inline void sum_trailing(const Pass& pass, int64_t n_rows) {
    const XfNetwork& network = pass.network;
    const Layout& at = pass.at;
    const int64_t d = at.d_embedding;
    const int64_t step = network.n_pools * d;
    for (int64_t t = network.n_leading; t < at.n_features; t += kTileTokens) {
        for (int64_t p = 0; p < network.n_pools; p += kMostPools) {
            const Lookups first{pass.scratch.places + t,
                                0,
                                smaller(at.n_features - t, kTileTokens),
                                pass.weights + at.trailing,
                                at.n_leading_slots,
                                d,
                                pass.weights + at.pools + t * step + p * d,
                                pass.scratch.sums + p * d,
                                step,
                                t == network.n_leading};
            with_count<kMostPools>(network.n_pools - p, [&](auto pools) {
                constexpr int kPools = decltype(pools)::kCount;
                constexpr int kVectors = 8 * kPools <= kRegisters ? 2 : 1;
                if (d % (int64_t{kVectors} * kLanes) == 0) {
                    sum_rows<kPools, kVectors>(first, at.n_features, n_rows);
                } else {
                    sum_rows<kPools, 1>(first, at.n_features, n_rows);
                }
            });
        }
    }
}

// Transposes the sums of `n_rows` rows of the strip, from `first`, into the pooled sums.
inline void load_pools(const Pass& pass, int64_t first, int64_t n_rows) {
    const auto& [network, at, scratch, weights] = pass;
    const int64_t d = network.d_model;
    const int64_t step = network.n_pools * at.d_embedding;
    for (int64_t row = 0; row < n_rows; row += kLanes) {
        // A pool's padding runs into the next pool's place, and is then written over.
        for (int64_t p = 0; p < network.n_pools; ++p) {
            for (int64_t i = 0; i < d; i += kLanes) {
                const float* sums = scratch.sums + first * step + p * at.d_embedding + i;
                Floats rows[kLanes];
#pragma GCC unroll 16
                for (int r = 0; r < kLanes; ++r)
                    rows[r] = load(sums + smaller(row + r, n_rows - 1) * step);
                transpose(rows);
                Group* pooled = scratch.pooled + p * d + i;
#pragma GCC unroll 16
                for (int j = 0; j < kLanes; ++j)
                    pooled[j].token[row / kLanes] = rows[transposed_place(j)];
            }
        }
    }
}

// Starts those rows' pooled sums as their trailing tokens'.
inline void start_pools(const Pass& pass, int64_t first, int64_t n_rows) {
    const auto& [network, at, scratch, weights] = pass;
    if (network.n_leading < at.n_features) return load_pools(pass, first, n_rows);
    for (int64_t i = 0; i < network.n_pools * network.d_model; ++i) scratch.pooled[i] = {};
}

}  // namespace
