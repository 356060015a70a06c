// Calls the kernel where Python cannot: under the sanitisers, and on an emulated processor.
//
//     driver VARIANT [train] < calls > results
//
// programs.py writes the calls and reads the results. Every array gets a block of exactly its size,
// so that the address sanitiser sees a step past either end.

#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernel.h"

namespace {

void read_exactly(void* destination, int64_t n_bytes) {
    if (n_bytes > 0 && fread(destination, n_bytes, 1, stdin) != 1) abort();
}

int64_t read_number() {
    int64_t number = 0;
    read_exactly(&number, sizeof number);
    return number;
}

// Full of NaNs, which would show in the results if they were read.
XfArray allocate(int64_t size) {
    if (size <= 0) return {nullptr, 0};
    // NOLINTNEXTLINE(clang-analyzer-optin.taint.TaintedAlloc): the tests choose the sizes
    return {memset(malloc(4 * size), 0xff, 4 * size), size};
}

XfArray read_array() {
    const XfArray array = allocate(read_number());
    read_exactly(array.data, 4 * array.size);
    return array;
}

void write_array(const XfArray& array) {
    if (array.size > 0 && fwrite(array.data, 4 * array.size, 1, stdout) != 1) abort();
}

XfMatrix read_matrix() { return {read_array(), read_number(), read_number()}; }

void answer_call(int64_t variant) {
    XfNetwork network{};
    read_exactly(&network, __builtin_offsetof(XfNetwork, order));
    network.order = read_array();
    network.starts = read_array();
    network.knots = read_array();
    network.weights = read_array();
    network.linear = read_array();
    network.slopes = read_array();
    network.links = read_array();
    const XfRows rows{read_number(), read_matrix(), read_matrix(), allocate(read_number())};
    const XfWalk walk{read_number(), read_array(), read_array(), read_array()};
    const bool is_walk = read_number() != 0;
    const int64_t size = (is_walk ? xf_walk_scratch_size : xf_scratch_size)(variant, &network);
    const XfArray scratch = allocate(size - read_number());
    const int64_t status = is_walk ? xf_walk(variant, &network, &rows, &walk, &scratch)
                                   : xf_predict(variant, &network, &rows, &scratch);
    if (fwrite(&status, sizeof status, 1, stdout) != 1) abort();
    if (status == XF_OK) write_array(rows.outputs);
    const XfArray arrays[] = {network.order,    network.starts, network.knots, network.weights,
                              network.linear,   network.slopes, network.links, rows.numbers.array,
                              rows.codes.array, rows.outputs,   scratch,       walk.tokens,
                              walk.sources,     walk.ends};
    for (const XfArray& array : arrays) free(array.data);
}

XfArray zeros_like(const XfArray& array) { return {calloc(array.size, 4), array.size}; }

// Reads the numbers that start a structure, and then the arrays that are the rest of it.
template <typename Structure>
Structure read_structure(size_t first_array) {
    Structure structure{};
    read_exactly(&structure, static_cast<int64_t>(first_array));
    for (size_t offset = first_array; offset < sizeof structure; offset += sizeof(XfArray)) {
        const XfArray array = read_array();
        memcpy(reinterpret_cast<char*>(&structure) + offset, &array, sizeof array);
    }
    return structure;
}

template <typename Structure>
void free_arrays(const Structure& structure, size_t first_array) {
    for (size_t offset = first_array; offset < sizeof structure; offset += sizeof(XfArray)) {
        XfArray array{};
        memcpy(&array, reinterpret_cast<const char*>(&structure) + offset, sizeof array);
        free(array.data);
    }
}

// Takes a batch through a member, and goes back with its outputs as their own gradients. Then it
// takes a step of each optimiser.
void answer_training(int64_t variant) {
    const auto member = read_structure<XfMember>(offsetof(XfMember, order));
    const auto batch = read_structure<XfBatch>(offsetof(XfBatch, positions));
    XfRule rules[3];
    read_exactly(rules, sizeof rules);
    const XfArray space = allocate(xf_space_size(variant, &member, &batch));
    const XfArray& weights = member.weights;
    const XfGradients gradients{batch.logits, batch.hidden, allocate(weights.size)};
    const XfOptimiser optimiser{1,
                                1,
                                0.9,
                                0.5,
                                weights,
                                zeros_like(weights),
                                zeros_like(weights),
                                zeros_like(weights),
                                zeros_like(weights),
                                allocate(2 * 32 * 16 + 16),
                                3,
                                rules};
    memcpy(optimiser.gradients.data, weights.data, 4 * weights.size);
    if (xf_forward(variant, &member, &batch, &space) != XF_OK ||
        xf_backward(variant, &member, &batch, &space, &gradients) != XF_OK ||
        xf_update(variant, &optimiser) != XF_OK) {
        abort();
    }
    const XfArray results[] = {batch.logits, gradients.weights, weights, optimiser.averages};
    for (const XfArray& array : results) write_array(array);
    const XfArray others[] = {
        space,           gradients.weights, optimiser.gradients, optimiser.averages,
        optimiser.means, optimiser.squares, optimiser.space};
    for (const XfArray& array : others) free(array.data);
    free_arrays(member, offsetof(XfMember, order));
    free_arrays(batch, offsetof(XfBatch, positions));
}

}  // namespace

int main(int n_arguments, char** arguments) {
    for (int64_t variant = 0; n_arguments >= 2 && xf_variant_name(variant) != nullptr; ++variant) {
        if (strcmp(xf_variant_name(variant), arguments[1]) != 0) continue;
        for (int64_t n_calls = read_number(); n_calls > 0; --n_calls)
            (n_arguments == 2 ? answer_call : answer_training)(variant);
        return 0;
    }
    return 2;
}
