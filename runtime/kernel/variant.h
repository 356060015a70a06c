// What variant.cpp gives to kernel.cpp, once for each instruction set.

#pragma once

#include "kernel.h"

// The arguments must have been checked.
struct XfVariant {
    int64_t precisions;
    int64_t (*scratch_size)(const XfNetwork& network);
    void (*predict)(const XfNetwork& network, const XfRows& rows, float* scratch);
    int64_t (*walk_scratch_size)(const XfNetwork& network);
    void (*walk)(const XfNetwork& network, const XfRows& rows, const XfWalk& walk, float* scratch);
    int64_t (*space_size)(const XfMember& member, const XfBatch& batch);
    void (*forward)(const XfMember& member, const XfBatch& batch, float* space);
    void (*backward)(const XfMember& member, const XfBatch& batch, float* space,
                     const XfGradients& gradients);
    void (*update)(const XfOptimiser& optimiser);
};
