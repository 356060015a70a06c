// The library's door: which variants this processor can run, and the checks on every call.

#include "kernel.h"

#include "layout.h"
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

// Far above any real model, and low enough that no size made from them can overflow.
constexpr int64_t kMostCount = 1 << 10;
constexpr int64_t kMostWidth = 1 << 14;
constexpr int64_t kMostRows = 1 << 24;
constexpr int64_t kMostStep = int64_t{1} << 36;

bool within(int64_t value, int64_t least, int64_t most) { return least <= value && value <= most; }

bool holds(const XfArray& array, int64_t size) {
    const bool is_aligned = reinterpret_cast<uintptr_t>(array.data) % sizeof(float) == 0;
    return size == 0 || (array.data != nullptr && is_aligned && array.size >= size);
}

bool holds_exactly(const XfArray& array, int64_t size) {
    return array.size == size && holds(array, size);
}

bool holds(const XfMatrix& matrix, int64_t n_rows, int64_t n_columns) {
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

bool has_valid_sizes(const XfNetwork& network) {
    return within(network.n_numbers, 0, kMostWidth) &&
           within(network.n_categories, network.n_numbers == 0 ? 1 : 0, kMostWidth) &&
           within(network.n_members, 1, kMostCount) && within(network.n_layers, 0, kMostCount) &&
           within(network.n_heads, 1, kMostCount) && within(network.d_model, 1, kMostWidth) &&
           network.d_model % network.n_heads == 0 && has_valid_head(network) &&
           within(network.n_outputs, 1, kMostWidth) &&
           within(network.precision, XF_FP32, XF_INT16) &&
           within(network.link, XF_IDENTITY, XF_ORDERED) &&
           within(network.n_monotone, 0, network.n_numbers) &&
           within(network.exposure, -1, network.n_numbers - 1) &&
           within(network.looks_up_first_layer, 0, 1);
}

bool has_valid_indices(const XfNetwork& network) {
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

bool is_valid(const XfNetwork& network) {
    return has_valid_sizes(network) && has_valid_indices(network) &&
           holds_exactly(network.knots, network.n_numbers * kKnotsSize) &&
           holds_exactly(network.weights, network.n_members * lay_out(network).member_size);
}

bool is_valid(const XfRows& rows, const XfNetwork& network) {
    return within(rows.n_rows, 0, kMostRows) &&
           holds(rows.numbers, rows.n_rows, network.n_numbers) &&
           holds(rows.codes, rows.n_rows, network.n_categories) &&
           holds_exactly(rows.outputs, rows.n_rows * network.n_outputs);
}

bool is_valid(const XfBatch& batch) {
    const int64_t f = batch.n_features;
    const int64_t d = batch.d_model;
    const bool has_sizes = within(batch.n_rows, 1, kMostRows) && within(f, 1, kMostCount) &&
                           within(batch.n_layers, 1, kMostCount) &&
                           within(batch.n_heads, 1, kMostCount) && within(d, 1, kMostCount) &&
                           d % (batch.n_heads * kCacheLine) == 0 && within(batch.keeps_tape, 0, 1);
    if (!has_sizes) return false;
    const int64_t n_tokens = batch.n_rows * f;
    const bool has_arrays =
        holds_exactly(batch.slots, n_tokens) && holds_exactly(batch.fractions, n_tokens) &&
        holds_exactly(batch.own_dimensions, batch.n_rows * d) &&
        holds_exactly(batch.own_features, n_tokens) &&
        holds_exactly(batch.token_scales, n_tokens) && holds(batch.table, 2 * d) &&
        holds_exactly(batch.matrices, batch.n_layers * 5 * d * d) &&
        holds_exactly(batch.biases, batch.n_layers * 5 * d) &&
        holds_exactly(batch.pools, 2 * f * d);
    const auto* slots = static_cast<const int32_t*>(batch.slots.data);
    const int64_t last_slot = batch.table.size / d - 2;
    for (int64_t i = 0; has_arrays && i < n_tokens; ++i) {
        if (!within(slots[i], 0, last_slot)) return false;
    }
    return has_arrays;
}

bool is_valid(const XfTable& table, const XfArray& entries) {
    const int64_t f = table.n_features;
    const int64_t n = table.n_entries;
    const int64_t d = table.d_model;
    if (!within(f, 0, kMostCount) || !within(n, 1, kMostRows) || !within(d, 1, kMostCount))
        return false;
    const int64_t n_numbers = table.increments.size == 0 ? 0 : f;
    const bool has_arrays =
        d % kCacheLine == 0 && holds_exactly(entries, f * n * d) &&
        holds_exactly(table.values, f * n) && holds_exactly(table.gated, 4 * f * d) &&
        holds_exactly(table.middles, n_numbers) &&
        holds_exactly(table.increments, n_numbers * (n - 1) * d) &&
        holds_exactly(table.gains, n_numbers) && holds_exactly(table.missing, n_numbers * d);
    for (int64_t i = 0; has_arrays && i < n_numbers; ++i) {
        if (!within(static_cast<const int32_t*>(table.middles.data)[i], 0, n - 2)) return false;
    }
    return has_arrays;
}

XfStatus check(int64_t variant, const XfBatch& batch, const XfArray& space, const XfArray& pooled) {
    if (xf_variant_precisions(variant) == 0) return XF_BAD_VARIANT;
    if (!is_valid(batch)) return XF_BAD_NETWORK;
    if (!holds_exactly(pooled, batch.n_rows * 2 * batch.d_model)) return XF_BAD_ROWS;
    return holds(space, kVariants[variant].variant->space_size(batch)) ? XF_OK : XF_BAD_SCRATCH;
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
    if (!is_valid(*network)) return XF_BAD_NETWORK;
    if ((xf_variant_precisions(variant) >> network->precision & 1) == 0) return XF_BAD_VARIANT;
    if (!is_valid(*rows, *network)) return XF_BAD_ROWS;
    const XfVariant& chosen = *kVariants[variant].variant;
    if (!holds(*scratch, chosen.scratch_size(*network))) return XF_BAD_SCRATCH;
    chosen.predict(*network, *rows, static_cast<float*>(scratch->data));
    return XF_OK;
}

int64_t xf_space_size(int64_t variant, const XfBatch* batch) {
    if (xf_variant_precisions(variant) == 0 || !is_valid(*batch)) return -1;
    return kVariants[variant].variant->space_size(*batch);
}

int64_t xf_forward(int64_t variant, const XfBatch* batch, const XfArray* space,
                   const XfArray* pooled) {
    if (const XfStatus status = check(variant, *batch, *space, *pooled)) return status;
    kVariants[variant].variant->forward(*batch, static_cast<float*>(space->data),
                                        static_cast<float*>(pooled->data));
    return XF_OK;
}

int64_t xf_backward(int64_t variant, const XfBatch* batch, const XfArray* space,
                    const XfArray* d_pooled, const XfGradients* sums) {
    if (const XfStatus status = check(variant, *batch, *space, *d_pooled)) return status;
    const bool fits = holds_exactly(sums->table, batch->table.size) &&
                      holds_exactly(sums->matrices, batch->matrices.size) &&
                      holds_exactly(sums->biases, batch->biases.size) &&
                      holds_exactly(sums->pools, batch->pools.size);
    if (!fits || batch->keeps_tape == 0) return XF_BAD_NETWORK;
    kVariants[variant].variant->backward(*batch, static_cast<float*>(space->data),
                                         static_cast<const float*>(d_pooled->data), *sums);
    return XF_OK;
}

int64_t xf_make_table(int64_t variant, const XfTable* table, const XfArray* entries) {
    if (xf_variant_precisions(variant) == 0) return XF_BAD_VARIANT;
    if (!is_valid(*table, *entries)) return XF_BAD_NETWORK;
    kVariants[variant].variant->make_table(*table, static_cast<float*>(entries->data));
    return XF_OK;
}

int64_t xf_table_backward(int64_t variant, const XfTable* table, const XfArray* d_entries,
                          const XfTable* sums) {
    if (xf_variant_precisions(variant) == 0) return XF_BAD_VARIANT;
    const bool is_alike = sums->n_features == table->n_features &&
                          sums->d_model == table->d_model &&
                          sums->increments.size == table->increments.size;
    if (!is_alike || !is_valid(*table, *d_entries) || !is_valid(*sums, *d_entries))
        return XF_BAD_NETWORK;
    kVariants[variant].variant->table_backward(*table, static_cast<const float*>(d_entries->data),
                                               *sums);
    return XF_OK;
}
