// The head, from the pooled sums to the logits, for kBlocks blocks of rows at once.

#pragma once

#include "layer.h"
#include "outputs.h"
#include "products.h"
#include "scratch.h"

namespace {

// Replaces each of the first `width` values with what `change` makes of it and its index.
template <int kBlocks, typename Change>
XF_INLINE void transform(Group* values, int64_t width, Change change) {
    for (int64_t i = 0; i < width; ++i) {
        for (int b = 0; b < kBlocks; ++b) values[i].token[b] = change(values[i].token[b], i, b);
    }
}

// A residual block: LayerNorm, and two linear layers around a SiLU. The second is always in fp32,
// since its inputs have no known length.
template <typename Precision, int kBlocks>
XF_APART void add_residual(const Pass& pass, const float* weights, Group* stream) {
    const int64_t width = pass.network.d_hidden;
    Group* words = pass.scratch.words;
    Group* inner = pass.scratch.spare;
    normalise<Precision>(stream, width, moments_of<kBlocks>(stream, width), words);
    project<Precision, kBlocks>(words, weights, pass.at.inner, inner);
    transform<kBlocks>(inner, width, [](Floats x, int64_t, int) { return x * sigmoid(x); });
    project<Fp32, kBlocks>(inner, weights, pass.at.outer, words);
    transform<kBlocks>(stream, width,
                       [=](Floats x, int64_t i, int b) { return x + words[i].token[b]; });
}

// Adds to the logits.
template <typename Precision, int kBlocks>
void run_head(const Pass& pass, const Place* places, Group* logits) {
    const auto& [network, at, scratch, weights] = pass;
    Group* stream = scratch.pooled;
    if (network.has_hidden_layer != 0) {
        project<Fp32, kBlocks>(scratch.pooled, weights, at.hidden, stream = scratch.hidden);
    }
    for (int64_t j = 0; j < network.n_blocks; ++j) {
        add_residual<Precision, kBlocks>(pass, weights + at.blocks + j * at.block_size, stream);
    }
    const float slope = weights[at.slope];
    transform<kBlocks>(stream, network.d_hidden, [=](Floats x, int64_t, int) {
        return minimum(Floats{}, x) * slope + maximum(Floats{}, x);
    });
    Group* own = scratch.own_logits;
    project<Fp32, kBlocks>(stream, weights, at.output, own);
    for (int b = 0; b < kBlocks && network.n_monotone > 0; ++b) {
        add_ramps(network, at, weights, places + b * at.n_features, own, b);
    }
    transform<kBlocks>(logits, network.n_outputs,
                       [=](Floats x, int64_t i, int b) { return x + own[i].token[b]; });
}

}  // namespace
