// The native kernel's C interface: encoded rows in and predictions out, and the steps of training.
//
// The library has no state, allocates nothing and starts no thread. Every array comes with its
// length, and every size and index is checked before anything is read through it.

#pragma once

#include <stdint.h>

extern "C" {

enum XfStatus : uint8_t { XF_OK, XF_BAD_VARIANT, XF_BAD_NETWORK, XF_BAD_ROWS, XF_BAD_SCRATCH };
enum XfPrecision : uint8_t { XF_FP32, XF_BF16, XF_INT16 };
enum XfMethod : uint8_t { XF_ADAMW, XF_SHARED_ADAM, XF_MUON };
enum XfLink : uint8_t {
    XF_IDENTITY,
    XF_SOFTMAX,
    XF_LOG,
    XF_ORDERED,
    XF_ORDERED_FROM_ZERO,
    XF_EACH
};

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
    int64_t n_linear;    // so many numbers are added, times their slopes, before the link
    int64_t exposure;    // the number that multiplies the outputs, or -1
    XfArray order;    // int32 [f]: the input that each token comes from, numbers before categories
    XfArray starts;   // int32 [f + 1]: each token's first slot in the embedding table
    XfArray knots;    // float, for each number: see layout.h
    XfArray weights;  // float, for each member: see layout.h
    XfArray linear;   // int32 [n_linear]: which numbers those are
    XfArray slopes;   // float [n_linear]
    XfArray links;    // int32: each target's link. Under XF_EACH, every output is a target.
};

struct XfRows {
    int64_t n_rows;
    XfMatrix numbers;  // float, NaN where missing
    XfMatrix codes;    // int32; one that is out of range counts as unseen
    XfArray outputs;   // float [n_rows, n_outputs]
};

// A path through points that are spliced from a group of rows, its sources. It starts from the
// first source, and each point takes a few tokens from others. It is taken once for each group of
// XfRows, whose outputs are then [n_rows / n_sources, n_points, n_outputs].
struct XfWalk {
    int64_t n_sources;        // up to 256
    XfArray tokens, sources;  // int32 [n_changes]: a token, and the source that it now comes from
    XfArray ends;             // int32 [n_points]: how many changes have been made at each point
};

// One member in training. d_hidden and a head's width must be multiples of 16.
struct XfMember {
    int64_t n_numbers, n_categories, n_leading, n_layers, n_heads, d_model, n_pools;
    int64_t has_hidden_layer, d_hidden, n_blocks, n_logits;
    int64_t n_profiled, d_profile;
    XfArray order;        // int32 [f]
    XfArray middles;      // int32 [n_numbers]: the knot from which a number's increments are summed
    XfArray code_starts;  // int32 [n_categories + 1]
    XfArray level_rows;   // int32 [n_codes]: each code's row among the levels' vectors
    XfArray profiled;     // int32 [n_categories]: its place among the profiles, or -1
    // The rest are float.
    XfArray values;     // [n_numbers, 65]: Eq. 3's input at each knot, and for a gap
    XfArray presences;  // [n_numbers]: 1, or 0 if the number's token is zero
    XfArray rates;      // [3]: the factors on the offsets, the gains' logarithms and gaps' vectors
    XfArray level_rates;  // [n_levels]: the factor on each level's vector
    // In an update, what the earlier model added to Eq. 3. Otherwise they are empty.
    XfArray inherited_numbers;  // [n_numbers, 65, d]
    XfArray inherited_codes;    // [n_codes, d]
    XfArray weights;            // see training/layout.h. Others may follow them.
};

// In the mixup, each row's partner is the one before it, and the first's is the last.
struct XfBatch {
    int64_t n_rows;
    XfArray positions;   // [n_rows, n_numbers]: among the knots, or 64 for a gap
    XfArray codes;       // int32 [n_rows, n_categories]
    XfArray statistics;  // [n_rows, n_categories]
    XfArray profiles;    // [n_rows, n_profiled, d_profile]
    XfArray noise;       // a row for each: see training/layout.h. Empty to predict.
    XfArray hidden;      // written: [n_rows, d_hidden], after the PReLU
    XfArray logits;      // written: [n_rows, n_logits]
};

// The loss's gradients. The hidden layer's is only what does not come through the logits, or empty.
struct XfGradients {
    XfArray logits, hidden;
    XfArray weights;  // written
};

// How one tensor learns. All its sizes are multiples of 16.
struct XfRule {
    int64_t method;  // an XfMethod
    int64_t start, size;
    int64_t width, strip;  // for Muon: the matrix's columns, and how many it orthogonalises at once
    double rate, decay;
};

struct XfOptimiser {
    int64_t n_steps;  // with this one
    double rate_factor, beta2;
    double averaging;  // the share of the way that the averages move toward the weights
    XfArray weights, gradients, averages, means, squares;  // all alike
    XfArray space;  // for Muon: 2 * (height + strip) * strip + 16 floats
    int64_t n_rules;
    const XfRule* rules;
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
// The same two, for a walk.
XF_EXPORT int64_t xf_walk_scratch_size(int64_t variant, const XfNetwork* network);
XF_EXPORT int64_t xf_walk(int64_t variant, const XfNetwork* network, const XfRows* rows,
                          const XfWalk* walk, const XfArray* scratch);

// How many floats of space a batch needs, or -1 if it does not hold together.
XF_EXPORT int64_t xf_space_size(int64_t variant, const XfMember* member, const XfBatch* batch);
// Returns an XfStatus, as do the rest.
XF_EXPORT int64_t xf_forward(int64_t variant, const XfMember* member, const XfBatch* batch,
                             const XfArray* space);
// The batch must have noise, and the space must be as xf_forward left it.
XF_EXPORT int64_t xf_backward(int64_t variant, const XfMember* member, const XfBatch* batch,
                              const XfArray* space, const XfGradients* gradients);
XF_EXPORT int64_t xf_update(int64_t variant, const XfOptimiser* optimiser);
}
