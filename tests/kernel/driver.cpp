// Calls the kernel where Python cannot: under the sanitisers, and on an emulated processor.
//
//     driver VARIANT [train] < calls > results
//
// programs.py writes the calls and reads the results. Every array gets a block of exactly its size,
// so that the address sanitiser sees a step past either end.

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
    const XfRows rows{read_number(), read_matrix(), read_matrix(), allocate(read_number())};
    const XfArray scratch = allocate(xf_scratch_size(variant, &network) - read_number());
    const int64_t status = xf_predict(variant, &network, &rows, &scratch);
    if (fwrite(&status, sizeof status, 1, stdout) != 1) abort();
    if (status == XF_OK) write_array(rows.outputs);
    const XfArray arrays[] = {network.order,      network.starts,   network.knots, network.weights,
                              rows.numbers.array, rows.codes.array, rows.outputs,  scratch};
    for (const XfArray& array : arrays) free(array.data);
}

XfArray zeros_like(const XfArray& array) { return {calloc(array.size, 4), array.size}; }

// Makes a table, takes a batch through it, and goes back with the pooled sums as their own
// gradient.
void answer_training(int64_t variant) {
    XfTable table{read_number(), read_number(), read_number(), read_array(), read_array(),
                  read_array(),  read_array(),  read_array(),  read_array()};
    XfBatch batch{};
    read_exactly(&batch, __builtin_offsetof(XfBatch, slots));
    XfArray* const given[] = {&batch.slots,        &batch.fractions,    &batch.own_dimensions,
                              &batch.own_features, &batch.token_scales, &batch.matrices,
                              &batch.biases,       &batch.pools};
    for (XfArray* array : given) *array = read_array();
    batch.table = allocate(table.values.size * table.d_model);
    const XfArray space = allocate(xf_space_size(variant, &batch));
    const XfArray pooled = allocate(batch.n_rows * 2 * batch.d_model);
    const XfGradients sums{zeros_like(batch.table), zeros_like(batch.matrices),
                           zeros_like(batch.biases), zeros_like(batch.pools)};
    XfTable parts = table;
    XfArray* const learned[] = {&parts.gated, &parts.increments, &parts.gains, &parts.missing};
    for (XfArray* array : learned) *array = zeros_like(*array);
    if (xf_make_table(variant, &table, &batch.table) != XF_OK ||
        xf_forward(variant, &batch, &space, &pooled) != XF_OK ||
        xf_backward(variant, &batch, &space, &pooled, &sums) != XF_OK ||
        xf_table_backward(variant, &table, &sums.table, &parts) != XF_OK) {
        abort();
    }
    const XfArray results[] = {pooled,           sums.table,  sums.matrices,
                               sums.biases,      sums.pools,  parts.gated,
                               parts.increments, parts.gains, parts.missing};
    for (const XfArray& array : results) write_array(array);
    const XfArray others[] = {table.values, table.middles, table.gated, table.increments,
                              table.gains,  table.missing, batch.table, space};
    for (const XfArray& array : results) free(array.data);
    for (const XfArray& array : others) free(array.data);
    for (const XfArray* array : given) free(array->data);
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
