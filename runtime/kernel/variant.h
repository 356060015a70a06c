// What variant.cpp gives to kernel.cpp, once for each instruction set.

#pragma once

#include "kernel.h"

// The arguments must have been checked.
struct XfVariant {
    int64_t precisions;
    int64_t (*scratch_size)(const XfNetwork& network);
    void (*predict)(const XfNetwork& network, const XfRows& rows, float* scratch);
    int64_t (*space_size)(const XfBatch& batch);
    void (*forward)(const XfBatch& batch, float* space, float* pooled);
    void (*backward)(const XfBatch& batch, float* space, const float* d_pooled,
                     const XfGradients& sums);
    void (*make_table)(const XfTable& table, float* entries);
    void (*table_backward)(const XfTable& table, const float* d_entries, const XfTable& sums);
};
