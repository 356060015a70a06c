// One step of each tensor's optimiser, and of the running average of the weights.
//
// xf_trainer/_fitting/optimisers.py has the same rules in torch, and says why each is used.

#pragma once

#include "../kernel.h"
#include "context.h"

namespace {

constexpr float kBeta1 = 0.9F;
constexpr float kMuonMomentum = 0.95F;

XF_INLINE Floats lerp(Floats from, Floats to, float share) { return (to - from) * share + from; }

inline double power(double base, int64_t exponent) {
    double result = 1;
    for (; exponent > 0; exponent /= 2, base *= base) result *= exponent % 2 != 0 ? base : 1;
    return result;
}

// One tensor's part of the optimiser's arrays.
struct Tensor {
    Tensor(const XfOptimiser& optimiser, const XfRule& rule)
        : weights(floats_of(optimiser.weights) + rule.start),
          averages(floats_of(optimiser.averages) + rule.start),
          means(floats_of(optimiser.means) + rule.start),
          squares(floats_of(optimiser.squares) + rule.start),
          gradients(floats_of(optimiser.gradients) + rule.start),
          size(rule.size),
          rate(static_cast<float>(rule.rate * optimiser.rate_factor)),
          shrinkage(1 - rate * static_cast<float>(rule.decay)),
          beta2(static_cast<float>(optimiser.beta2)),
          averaging(static_cast<float>(optimiser.averaging)),
          first_correction(static_cast<float>(1 - power(kBeta1, optimiser.n_steps))),
          second_correction(static_cast<float>(1 - power(optimiser.beta2, optimiser.n_steps))) {}

    XF_INLINE void move(int64_t i, Floats change) const {
        const Floats weight = load(weights + i) * shrinkage - change;
        store(weights + i, weight);
        store(averages + i, lerp(load(averages + i), weight, averaging));
    }

    XF_INLINE Floats next_mean(int64_t i, float beta) const {
        const Floats mean = lerp(load(means + i), load(gradients + i), 1 - beta);
        store(means + i, mean);
        return mean;
    }

    float *weights, *averages, *means, *squares;
    const float* gradients;
    int64_t size;
    float rate, shrinkage, beta2, averaging, first_correction, second_correction;
};

inline void step_adamw(const Tensor tensor) {
    const float root = __builtin_sqrtf(tensor.second_correction);
    const float rate = tensor.rate * root / tensor.first_correction;
    const float epsilon = 1e-8F * root;
    for (int64_t i = 0; i < tensor.size; i += kLanes) {
        const Floats gradient = load(tensor.gradients + i);
        const Floats square = lerp(load(tensor.squares + i), gradient * gradient, 1 - tensor.beta2);
        store(tensor.squares + i, square);
        tensor.move(i, tensor.next_mean(i, kBeta1) * rate / (square_root(square) + epsilon));
    }
}

inline void step_shared_adam(const Tensor tensor) {
    const float mean_square =
        dot(tensor.gradients, tensor.gradients, tensor.size)[0] / static_cast<float>(tensor.size);
    *tensor.squares += (mean_square - *tensor.squares) * (1 - tensor.beta2);
    const float root = __builtin_sqrtf(*tensor.squares / tensor.second_correction);
    const float rate = tensor.rate / (root > 1e-12F ? root : 1e-12F);
    for (int64_t i = 0; i < tensor.size; i += kLanes)
        tensor.move(i, tensor.next_mean(i, kBeta1) * rate);
}

// Newton-Schulz steps on x, which is dense, and whose length is 1. `spare` is as large, and
// `grams` holds two [width, width]. Returns whichever of x and `spare` has the result.
inline Output orthogonalise(Output x, int64_t height, Output spare, float* grams) {
    constexpr float kQuintic[] = {3.4445F, -4.775F, 2.0315F};
    const int64_t width = x.step;
    const Output gram{grams, width};
    const Output factor = gram.from(width);
    for (int step = 0; step < 5; ++step) {
        multiply(transposed(x), x, {width, height, width}, kZeros, gram);
        multiply(plain(gram), gram, {width, width, width}, kZeros, factor);
        for (int64_t i = 0; i < width * width; i += kLanes) {
            store(factor.data + i,
                  load(factor.data + i) * kQuintic[2] + load(gram.data + i) * kQuintic[1]);
        }
        for (int64_t i = 0; i < width; ++i) factor[i][i] += kQuintic[0];
        multiply(plain(x), factor, {height, width, width}, kZeros, spare);
        const Output result = spare;
        spare = x;
        x = result;
    }
    return x;
}

inline void step_muon(const Tensor tensor, const XfRule& rule, float* start) {
    const int64_t height = rule.size / rule.width;
    const int64_t size = height * rule.strip;
    Space space(start);
    const Output x{space.take(size), rule.strip};
    const Output spare{space.take(size), rule.strip};
    float* grams = space.take(2 * rule.strip * rule.strip);
    for (int64_t first = 0; first < rule.width; first += rule.strip) {
        const auto for_each_vector = [&](auto visit) {
            for (int64_t r = 0; r < height; ++r) {
                for (int64_t i = 0; i < rule.strip; i += kLanes)
                    visit(r * rule.width + first + i, r * rule.strip + i);
            }
        };
        for_each_vector([&](int64_t i, int64_t own) {
            const Floats momentum = tensor.next_mean(i, kMuonMomentum);
            store(x.data + own, lerp(load(tensor.gradients + i), momentum, kMuonMomentum));
        });
        const float length = __builtin_sqrtf(dot(x.data, x.data, size)[0]);
        const float scale = 1 / (length > 1e-12F ? length : 1e-12F);
        for (int64_t i = 0; i < size; i += kLanes) store(x.data + i, load(x.data + i) * scale);
        const float* step = orthogonalise(x, height, spare, grams).data;
        for_each_vector(
            [&](int64_t i, int64_t own) { tensor.move(i, load(step + own) * tensor.rate); });
    }
}

inline void update(const XfOptimiser& optimiser) {
    for (const XfRule* rule = optimiser.rules; rule < optimiser.rules + optimiser.n_rules; ++rule) {
        const Tensor tensor(optimiser, *rule);
        if (rule->method == XF_MUON) {
            step_muon(tensor, *rule, floats_of(optimiser.space));
        } else if (rule->method == XF_SHARED_ADAM) {
            step_shared_adam(tensor);
        } else {
            step_adamw(tensor);
        }
    }
}

}  // namespace
