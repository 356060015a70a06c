// The numbers' embedding table, which training makes anew at each step, and its gradient.

#pragma once

#include "context.h"

namespace {

// Eq. 3, for one vector of one feature's dimensions.
class Gated {
  public:
    XF_INLINE Gated(const Context& context, int64_t feature, int64_t column)
        : start_(context.at.gated + feature * context.member.d_model + column),
          step_(context.n_features() * context.member.d_model) {
        for (int j = 0; j < 4; ++j) w_[j] = load(context.weights + start_ + j * step_);
    }

    XF_INLINE Floats operator()(float x) const {
        return tanh(w_[0] * x + w_[1]) * (w_[2] * x + w_[3]);
    }

    // `change` is the gradient of the result at x.
    XF_INLINE void backward(float x, Floats change) {
        const Floats opening = tanh(w_[0] * x + w_[1]);
        const Floats of_update = change * opening;
        const Floats of_gate = (change - of_update * opening) * (w_[2] * x + w_[3]);
        sums_[0] += of_gate * x;
        sums_[1] += of_gate;
        sums_[2] += of_update * x;
        sums_[3] += of_update;
    }

    XF_INLINE void add_sums_to(float* gradients) const {
        for (int j = 0; j < 4; ++j) add_to(gradients + start_ + j * step_, sums_[j]);
    }

  private:
    int64_t start_, step_;
    Floats w_[4], sums_[4] = {};
};

// What one number's entries are made of, besides Eq. 3.
struct Number {
    Number(const Context& context, int64_t number)
        : values(floats_of(context.member.values) + number * kSlots),
          middle(integers_of(context.member.middles)[number]),
          increments(context.at.increments + number * kKnots * context.member.d_model),
          missing(context.at.missing + number * context.member.d_model),
          presence(floats_of(context.member.presences)[number]) {
        const float* rates = floats_of(context.member.rates);
        const float log = rates[1] * kLog2E * context.weights[context.at.log_gains + number];
        gain = rates[0] * exp2(minimum(maximum(splat(log), splat(-100)), splat(100)))[0];
        gain_rate = rates[1];
        missing_rate = rates[0] * rates[2];
    }

    const float* values;
    int64_t middle, increments, missing;
    float presence, gain, gain_rate, missing_rate;
};

// Writes [n_numbers, kSlots, d]: Eq. 3, plus the running sums of the increments outward from the
// middle entry, times the gain.
inline void make_table(const Context& context, float* table) {
    const int64_t d = context.member.d_model;
    const XfArray& inherited = context.member.inherited_numbers;
    for (int64_t i = 0; i < context.member.n_numbers; ++i) {
        const Number number(context, i);
        for (int64_t column = 0; column < d; column += kLanes) {
            const Gated gated(context, i, column);
            const int64_t start = i * kSlots * d + column;
            const auto write = [&](int64_t k, Floats offset) {
                if (inherited.size > 0) offset += load(floats_of(inherited) + start + k * d);
                store(table + start + k * d, (gated(number.values[k]) + offset) * number.presence);
            };
            const Input increments{context.weights + number.increments + column, d};
            Floats sum{};
            write(number.middle, sum);
            for (int64_t k = number.middle + 1; k < kKnots; ++k)
                write(k, (sum += load(increments[k])) * number.gain);
            sum = Floats{};
            for (int64_t k = number.middle; k > 0; --k)
                write(k - 1, (sum -= load(increments[k])) * number.gain);
            write(kKnots, load(context.weights + number.missing + column) * number.missing_rate);
        }
    }
}

inline void table_backward(const Context& context, const float* d_table) {
    const int64_t d = context.member.d_model;
    for (int64_t i = 0; i < context.member.n_numbers; ++i) {
        const Number number(context, i);
        for (int64_t column = 0; column < d && number.presence != 0; column += kLanes) {
            Gated gated(context, i, column);
            const Input changes{d_table + i * kSlots * d + column, d};
            for (int64_t k = 0; k < kSlots; ++k) gated.backward(number.values[k], load(changes[k]));
            gated.add_sums_to(context.gradients);

            const Input increments{context.weights + number.increments + column, d};
            const Output d_increments{context.gradients + number.increments + column, d};
            Floats of_gain{};
            const auto pass_on = [&](int64_t k, Floats beyond) {
                store(d_increments[k], beyond * number.gain);
                of_gain += beyond * load(increments[k]);
            };
            Floats beyond{};
            for (int64_t k = kKnots - 1; k > number.middle; --k)
                pass_on(k, beyond += load(changes[k]));
            beyond = Floats{};
            for (int64_t k = 1; k <= number.middle; ++k) pass_on(k, beyond -= load(changes[k - 1]));
            context.gradients[context.at.log_gains + i] +=
                total(of_gain)[0] * number.gain * number.gain_rate;
            store(context.gradients + number.missing + column,
                  load(changes[kKnots]) * number.missing_rate);
        }
    }
}

}  // namespace
