// The embedding table as training makes it anew at each step, and its gradient.

#pragma once

#include "kernel.h"
#include "layout.h"
#include "matrices.h"

namespace {

// Calls `visit` for each vector of each feature, with its places among the weights and the entries.
template <typename Visit>
XF_INLINE void for_each_column(const XfTable& table, Visit visit) {
    const int64_t d = table.d_model;
    for (int64_t feature = 0; feature < table.n_features; ++feature) {
        for (int64_t i = 0; i < d; i += kLanes) {
            visit(feature, feature * d + i, feature * table.n_entries * d + i);
        }
    }
}

// Eq. 3, plus the running sums of the increments outward from the middle entry, times the gain.
inline void make_table(const XfTable& table, float* entries) {
    const int64_t d = table.d_model;
    const int64_t n = table.n_entries;
    const Input weights{floats_of(table.gated), table.n_features * d};
    for_each_column(table, [&](int64_t feature, int64_t column, int64_t start) {
        const float* values = floats_of(table.values) + feature * n;
        const Floats w[] = {load(weights[0] + column), load(weights[1] + column),
                            load(weights[2] + column), load(weights[3] + column)};
        const Output own{entries + start, d};
        for (int64_t k = 0; k < n; ++k) {
            store(own[k], tanh(w[0] * values[k] + w[1]) * (w[2] * values[k] + w[3]));
        }
        if (table.increments.size == 0) return;
        const Input increments{floats_of(table.increments) + start - feature * d, d};
        const int64_t middle = static_cast<const int32_t*>(table.middles.data)[feature];
        const float gain = floats_of(table.gains)[feature];
        Floats sum{};
        for (int64_t k = middle + 1; k < n - 1; ++k)
            add_to(own[k], (sum += load(increments[k])) * gain);
        sum = Floats{};
        for (int64_t k = middle; k > 0; --k)
            add_to(own[k - 1], (sum -= load(increments[k])) * gain);
        add_to(own[n - 1], load(floats_of(table.missing) + column));
    });
}

// Adds to `sums`, whose values and middles are not used.
inline void table_backward(const XfTable& table, const float* d_entries, const XfTable& sums) {
    const int64_t d = table.d_model;
    const int64_t n = table.n_entries;
    const Input weights{floats_of(table.gated), table.n_features * d};
    for_each_column(table, [&](int64_t feature, int64_t column, int64_t start) {
        const float* values = floats_of(table.values) + feature * n;
        const Floats w[] = {load(weights[0] + column), load(weights[1] + column),
                            load(weights[2] + column), load(weights[3] + column)};
        const Input changes{d_entries + start, d};
        Floats dw[4] = {};
        for (int64_t k = 0; k < n; ++k) {
            const Floats opening = tanh(w[0] * values[k] + w[1]);
            const Floats of_update = load(changes[k]) * opening;
            const Floats of_gate =
                (load(changes[k]) - of_update * opening) * (w[2] * values[k] + w[3]);
            dw[0] += of_gate * values[k];
            dw[1] += of_gate;
            dw[2] += of_update * values[k];
            dw[3] += of_update;
        }
        for (int j = 0; j < 4; ++j)
            add_to(floats_of(sums.gated) + j * weights.step + column, dw[j]);
        if (table.increments.size == 0) return;
        const Input increments{floats_of(table.increments) + start - feature * d, d};
        const Output d_increments{floats_of(sums.increments) + start - feature * d, d};
        const int64_t middle = static_cast<const int32_t*>(table.middles.data)[feature];
        const float gain = floats_of(table.gains)[feature];
        Floats of_gain{};
        const auto pass_on = [&](int64_t k, Floats beyond) {
            add_to(d_increments[k], beyond * gain);
            of_gain += beyond * load(increments[k]);
        };
        Floats beyond{};
        for (int64_t k = n - 2; k > middle; --k) pass_on(k, beyond += load(changes[k]));
        beyond = Floats{};
        for (int64_t k = 1; k <= middle; ++k) pass_on(k, beyond -= load(changes[k - 1]));
        floats_of(sums.gains)[feature] += total(of_gain)[0];
        add_to(floats_of(sums.missing) + column, load(changes[n - 1]));
    });
}

}  // namespace
