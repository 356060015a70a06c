// The native kernel's C interface: encoded rows in, predictions out.
//
// The library has no state, allocates nothing and starts no thread. Every array comes with its
// length, and every size and index is checked before anything is read through it.

#pragma once

#include <stdint.h>

extern "C" {

enum XfStatus : uint8_t { XF_OK, XF_BAD_VARIANT, XF_BAD_NETWORK, XF_BAD_ROWS, XF_BAD_SCRATCH };
enum XfPrecision : uint8_t { XF_FP32, XF_BF16, XF_INT16 };
enum XfLink : uint8_t { XF_IDENTITY, XF_SOFTMAX };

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
    int64_t n_numbers, n_categories, n_members, n_layers, n_heads, d_model, d_hidden, n_outputs;
    int64_t precision, link;
    int64_t looks_up_first_layer;
    XfArray order;    // int32 [f]: the input that each token comes from, numbers before categories
    XfArray starts;   // int32 [f + 1]: each input's first slot in the embedding table
    XfArray knots;    // float, for each number: see layout.h
    XfArray weights;  // float, for each member: see layout.h
};

struct XfRows {
    int64_t n_rows;
    XfMatrix numbers;  // float, NaN where missing
    XfMatrix codes;    // int32; one that is out of range counts as unseen
    XfArray outputs;   // float [n_rows, n_outputs]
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
}
