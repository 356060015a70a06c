// Linear layers, in each precision that the instruction set has.
//
// A precision says how normalised inputs are put in 32-bit words, how a word of inputs and a word
// of weights are multiplied and added to a sum, and how a sum becomes a float again.

#pragma once

#include "../lanes.h"
#include "../layout.h"

#if defined(__AVX2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace {

struct Fp32 {
    using Sum = Floats;
    static constexpr int kInputsPerWord = 1;

    // Outputs in a tile. Eight sums or more keep the multipliers busy.
    static constexpr int tile_width(int n_tokens) { return n_tokens == 1 ? 8 : 4; }
    static float input_scale(int64_t /*d*/) { return 1; }
    static XF_INLINE Floats word(Floats first, Floats /*second*/) { return first; }
    static XF_INLINE Sum start(float bias) { return splat(bias); }
    static XF_INLINE Sum add(Sum sum, Floats inputs, Floats weights) {
        return inputs * weights + sum;
    }
    static XF_INLINE Floats finish(Sum sum, float /*bias*/, float /*scale*/) { return sum; }
};

// The upper half of a float, which has 8 significant bits. Sums are floats.
struct Bf16 : Fp32 {
    static constexpr int kInputsPerWord = 2;
    static constexpr uint32_t kUpper = 0xffff0000;

    static XF_INLINE Floats word(Floats first, Floats second) {
        constexpr uint32_t kHalfStep = 0x8000;
        return bits_as<Floats>((bits_as<Words>(first) + kHalfStep) >> 16 |
                               ((bits_as<Words>(second) + kHalfStep) & kUpper));
    }

    static XF_INLINE Sum add(Sum sum, Floats inputs, Floats weights) {
#if defined(__AVX512BF16__)
        return _mm512_dpbf16_ps(sum, bits_as<__m512bh>(inputs), bits_as<__m512bh>(weights));
#elif defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC)
        return vbfdotq_f32(sum, bits_as<bfloat16x8_t>(inputs), bits_as<bfloat16x8_t>(weights));
#else
        const auto x = bits_as<Words>(inputs);
        const auto w = bits_as<Words>(weights);
        sum += bits_as<Floats>(x & kUpper) * bits_as<Floats>(w & kUpper);
        return sum + bits_as<Floats>(x << 16) * bits_as<Floats>(w << 16);
#endif
    }
};

// Fixed point. A normalised token is never longer than sqrt(d), so no rows are needed to choose its
// scale, and each output's weights are scaled so that no token can make the sum overflow.
struct Int16 {
    using Sum = Words;
    static constexpr int kInputsPerWord = 2;

    // With AVX2 each product needs a register of its own on its way to the sum.
    static constexpr int tile_width(int n_tokens) {
        return n_tokens == 3 && kGroup == 3 ? 2 : Fp32::tile_width(n_tokens);
    }

    static float input_scale(int64_t d) { return 32000 / __builtin_sqrtf(static_cast<float>(d)); }

    static XF_INLINE Floats word(Floats first, Floats second) {
        return bits_as<Floats>((bits_as<Words>(first + kRounder) & 0xffff) |
                               bits_as<Words>(second + kRounder) << 16);
    }

    static XF_INLINE Sum start(float /*bias*/) { return Sum{}; }

    static XF_INLINE Sum add(Sum sum, Floats inputs, Floats weights) {
#if defined(__AVX512VNNI__)
        // Given the intrinsic, Clang splits it into two instructions to shorten a latency.
        __asm__("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(inputs), "v"(weights));
        return sum;
#elif defined(__AVX2__) && !defined(__AVX512F__) && !defined(XF_LANES)
        return sum +
               bits_as<Sum>(_mm256_madd_epi16(bits_as<__m256i>(inputs), bits_as<__m256i>(weights)));
#else
        const auto upper = [](Words pair) { return bits_as<Integers>(pair) >> 16; };
        const auto x = bits_as<Words>(inputs);
        const auto w = bits_as<Words>(weights);
        return sum + bits_as<Sum>(upper(x) * upper(w)) +
               bits_as<Sum>(upper(x << 16) * upper(w << 16));
#endif
    }

    static XF_INLINE Floats finish(Sum sum, float bias, float scale) {
        return __builtin_convertvector(bits_as<Integers>(sum), Floats) * scale + bias;
    }
};

// Multiplies kTokens tokens by a linear layer. It calls `between_tiles` before each tile.
template <typename Precision, int kTokens, typename Work>
XF_APART void project(const Group* inputs, const float* weights, const Linear linear,
                      Group* outputs, Work between_tiles) {
    constexpr int kWidth = Precision::tile_width(kTokens);
    if (linear.depth < 1) __builtin_unreachable();
    for (int64_t first = 0; first < linear.width; first += kWidth) {
        between_tiles();
        const float* biases =
            weights + linear.start + first / kPanel * linear.panel_size() + first % kPanel;
        typename Precision::Sum sums[kWidth][kTokens];
        for (int o = 0; o < kWidth; ++o) {
            for (int t = 0; t < kTokens; ++t) sums[o][t] = Precision::start(biases[o]);
        }
        const float* w = biases + kPanelHeader;
        const Group* x = inputs;
#pragma GCC unroll 4
        for (int64_t i = 0; i < linear.depth; ++i, w += kPanel, ++x) {
            Floats held[kTokens];
            for (int t = 0; t < kTokens; ++t) held[t] = x->token[t];
            for (int o = 0; o < kWidth; ++o) {
                uint32_t word = 0;  // as a float it may be a NaN, whose bits are not kept
                __builtin_memcpy(&word, w + o, sizeof word);
                for (int t = 0; t < kTokens; ++t) {
                    sums[o][t] =
                        Precision::add(sums[o][t], held[t], bits_as<Floats>(word + Words{}));
                }
                settle(sums[o]);
            }
        }
        for (int o = 0; o < kWidth; ++o) {
            for (int t = 0; t < kTokens; ++t) {
                outputs[first + o].token[t] =
                    Precision::finish(sums[o][t], biases[o], biases[kPanel + o]);
            }
        }
    }
}

template <typename Precision, int kTokens>
XF_INLINE void project(const Group* inputs, const float* weights, const Linear& linear,
                       Group* outputs) {
    project<Precision, kTokens>(inputs, weights, linear, outputs, [] {});
}

}  // namespace
