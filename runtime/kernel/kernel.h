// The native kernel's C interface: encoded rows in and predictions out, and training's gradients.
//
// The library has no state, allocates nothing and starts no thread. Every array comes with its
// length, and every size and index is checked before anything is read through it.

#pragma once

#include <stdint.h>

extern "C" {

enum XfStatus : uint8_t { XF_OK, XF_BAD_VARIANT, XF_BAD_NETWORK, XF_BAD_ROWS, XF_BAD_SCRATCH };
enum XfPrecision : uint8_t { XF_FP32, XF_BF16, XF_INT16 };
enum XfLink : uint8_t { XF_IDENTITY, XF_SOFTMAX, XF_LOG, XF_ORDERED };

struct XfArray {
    void* data;
    int64_t size;  // in elements, which are all four bytes wide
};

// The element at (row, column) is data[row * row_step + column * column_step].
struct XfMatrix {
    XfArray array;
    int64_t row_step, column_step;
};

struct XfNetwork {
    int64_t n_numbers, n_categories, n_members;
    int64_t n_leading;  // so many of the first tokens go through the layers
    int64_t n_layers, n_heads, d_model, n_pools;
    int64_t has_hidden_layer;  // without one, the pooled sums are the head's d_hidden inputs
    int64_t d_hidden, n_blocks, n_outputs;
    int64_t precision, link;
    int64_t looks_up_first_layer;
    int64_t n_monotone;  // so many of the last tokens are numbers with ramps
    int64_t exposure;    // the number that multiplies the outputs, or -1
    XfArray order;    // int32 [f]: the input that each token comes from, numbers before categories
    XfArray starts;   // int32 [f + 1]: each token's first slot in the embedding table
    XfArray knots;    // float, for each number: see layout.h
    XfArray weights;  // float, for each member: see layout.h
};

struct XfRows {
    int64_t n_rows;
    XfMatrix numbers;  // float, NaN where missing
    XfMatrix codes;    // int32; one that is out of range counts as unseen
    XfArray outputs;   // float [n_rows, n_outputs]
};

// Rows in training, with one member's weights. A head's width must be a multiple of 16.
//
// A token lies a fraction of the way from a slot's entry of the table to the next. For the mixup,
// each of its values is taken from the row before, except for the share that own_dimensions and
// own_features together give.
struct XfBatch {
    int64_t n_rows, n_features, n_layers, n_heads, d_model;
    int64_t keeps_tape;      // whether xf_backward will follow
    XfArray slots;           // int32 [n_rows, f], in the mask's order. All else is float.
    XfArray fractions;       // [n_rows, f]
    XfArray own_dimensions;  // [n_rows, d]
    XfArray own_features;    // [n_rows, f]
    XfArray token_scales;    // [n_rows, f]: feature dropout, before the pools
    XfArray table;           // [n_slots + 1, d]
    XfArray matrices;        // [n_layers, 5, d, d]: query, key, value, gate and update, [out, in]
    XfArray biases;          // [n_layers, 5, d]
    XfArray pools;           // [2, f, d]
};

struct XfGradients {
    XfArray table, matrices, biases, pools;
};

// What the embedding table is made of in training: for each feature, n entries of width d.
struct XfTable {
    int64_t n_features, n_entries, d_model;
    XfArray values;   // [f, n]: Eq. 3's input. All but the middles are float.
    XfArray middles;  // int32 [f]
    XfArray gated;    // [4, f, d]: Eq. 3's W1, b1, W2 and b2
    // For numbers, whose last entry is a gap's. For categories these and the middles are empty.
    XfArray increments;  // [f, n - 1, d]
    XfArray gains;       // [f]
    XfArray missing;     // [f, d]
};

#define XF_EXPORT __attribute__((visibility("default")))

// A variant is the kernel compiled for one instruction set. They are numbered from 0, the fastest
// first, and past the last the name is null.
XF_EXPORT const char* xf_variant_name(int64_t variant);
// A bit for each XfPrecision that the variant has, or 0 if this processor cannot run it.
XF_EXPORT int64_t xf_variant_precisions(int64_t variant);
// How many floats of scratch space a call needs, or -1 if the network does not hold together.
XF_EXPORT int64_t xf_scratch_size(int64_t variant, const XfNetwork* network);
// Returns an XfStatus. Threads may call it at once, each with its own scratch space.
XF_EXPORT int64_t xf_predict(int64_t variant, const XfNetwork* network, const XfRows* rows,
                             const XfArray* scratch);

// How many floats of space a batch needs, or -1 if it does not hold together.
XF_EXPORT int64_t xf_space_size(int64_t variant, const XfBatch* batch);
// Writes the pooled sums, [n_rows, 2, d]. Returns an XfStatus, as does the next.
XF_EXPORT int64_t xf_forward(int64_t variant, const XfBatch* batch, const XfArray* space,
                             const XfArray* pooled);
// Adds to the gradients, given those of the pooled sums. The space must be as xf_forward left it.
XF_EXPORT int64_t xf_backward(int64_t variant, const XfBatch* batch, const XfArray* space,
                              const XfArray* d_pooled, const XfGradients* sums);
// Writes the entries, [f, n, d].
XF_EXPORT int64_t xf_make_table(int64_t variant, const XfTable* table, const XfArray* entries);
// Adds to the gradients in `sums`, which has the table's sizes.
XF_EXPORT int64_t xf_table_backward(int64_t variant, const XfTable* table, const XfArray* d_entries,
                                    const XfTable* sums);
}
