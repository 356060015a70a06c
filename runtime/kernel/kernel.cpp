// The library's door: which variants this processor can run, and the checks on every call.

#include "kernel.h"

#include "checks.h"
#include "processor.h"
#include "variant.h"

extern "C" const XfVariant xf_avx512_bf16, xf_avx512, xf_avx2, xf_neon_bf16, xf_neon, xf_plain;

namespace {

struct Entry {
    const char* name;
    const XfVariant* variant;
    bool (*can_run)();
};

bool always() { return true; }

constexpr Entry kVariants[] = {
#if defined(__x86_64__)
    {"avx512_bf16", &xf_avx512_bf16, has_avx512_bf16},
    {"avx512", &xf_avx512, has_avx512},
    {"avx2", &xf_avx2, has_avx2},
#elif defined(__aarch64__)
    {"neon_bf16", &xf_neon_bf16, has_neon_bf16},
    {"neon", &xf_neon, always},
#endif
    {"plain", &xf_plain, always},
};
constexpr int64_t kVariantCount = sizeof(kVariants) / sizeof(Entry);

XfStatus check(int64_t variant, const XfNetwork& network) {
    if (!is_valid(network)) return XF_BAD_NETWORK;
    return (xf_variant_precisions(variant) >> network.precision & 1) == 0 ? XF_BAD_VARIANT : XF_OK;
}

XfStatus check(int64_t variant, const XfMember& member, const XfBatch& batch) {
    if (xf_variant_precisions(variant) == 0) return XF_BAD_VARIANT;
    if (!is_valid(member)) return XF_BAD_NETWORK;
    return is_valid(batch, member) ? XF_OK : XF_BAD_ROWS;
}

XfStatus check(int64_t variant, const XfMember& member, const XfBatch& batch,
               const XfArray& space) {
    if (const XfStatus status = check(variant, member, batch)) return status;
    const int64_t needed = kVariants[variant].variant->space_size(member, batch);
    return holds(space, needed) ? XF_OK : XF_BAD_SCRATCH;
}

}  // namespace

const char* xf_variant_name(int64_t variant) {
    return within(variant, 0, kVariantCount - 1) ? kVariants[variant].name : nullptr;
}

int64_t xf_variant_precisions(int64_t variant) {
    const bool can_run = within(variant, 0, kVariantCount - 1) && kVariants[variant].can_run();
    return can_run ? kVariants[variant].variant->precisions : 0;
}

int64_t xf_scratch_size(int64_t variant, const XfNetwork* network) {
    if (xf_variant_precisions(variant) == 0 || !is_valid(*network)) return -1;
    return kVariants[variant].variant->scratch_size(*network);
}

int64_t xf_predict(int64_t variant, const XfNetwork* network, const XfRows* rows,
                   const XfArray* scratch) {
    if (const XfStatus status = check(variant, *network)) return status;
    if (!is_valid(*rows, *network)) return XF_BAD_ROWS;
    const XfVariant& chosen = *kVariants[variant].variant;
    if (!holds(*scratch, chosen.scratch_size(*network))) return XF_BAD_SCRATCH;
    chosen.predict(*network, *rows, static_cast<float*>(scratch->data));
    return XF_OK;
}

int64_t xf_walk_scratch_size(int64_t variant, const XfNetwork* network) {
    if (check(variant, *network) != XF_OK) return -1;
    return kVariants[variant].variant->walk_scratch_size(*network);
}

int64_t xf_walk(int64_t variant, const XfNetwork* network, const XfRows* rows, const XfWalk* walk,
                const XfArray* scratch) {
    if (const XfStatus status = check(variant, *network)) return status;
    if (!is_valid(*walk, *rows, *network)) return XF_BAD_ROWS;
    const XfVariant& chosen = *kVariants[variant].variant;
    if (!holds(*scratch, chosen.walk_scratch_size(*network))) return XF_BAD_SCRATCH;
    chosen.walk(*network, *rows, *walk, static_cast<float*>(scratch->data));
    return XF_OK;
}

int64_t xf_space_size(int64_t variant, const XfMember* member, const XfBatch* batch) {
    if (check(variant, *member, *batch) != XF_OK) return -1;
    return kVariants[variant].variant->space_size(*member, *batch);
}

int64_t xf_forward(int64_t variant, const XfMember* member, const XfBatch* batch,
                   const XfArray* space) {
    if (const XfStatus status = check(variant, *member, *batch, *space)) return status;
    kVariants[variant].variant->forward(*member, *batch, static_cast<float*>(space->data));
    return XF_OK;
}

int64_t xf_backward(int64_t variant, const XfMember* member, const XfBatch* batch,
                    const XfArray* space, const XfGradients* gradients) {
    if (const XfStatus status = check(variant, *member, *batch, *space)) return status;
    const bool fits =
        batch->noise.size > 0 && holds_exactly(gradients->logits, batch->logits.size) &&
        (gradients->hidden.size == 0 || holds_exactly(gradients->hidden, batch->hidden.size)) &&
        holds_exactly(gradients->weights, member->weights.size);
    if (!fits) return XF_BAD_ROWS;
    kVariants[variant].variant->backward(*member, *batch, static_cast<float*>(space->data),
                                         *gradients);
    return XF_OK;
}

int64_t xf_update(int64_t variant, const XfOptimiser* optimiser) {
    if (xf_variant_precisions(variant) == 0) return XF_BAD_VARIANT;
    if (!is_valid(*optimiser)) return XF_BAD_NETWORK;
    kVariants[variant].variant->update(*optimiser);
    return XF_OK;
}
