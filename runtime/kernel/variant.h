// What variant.cpp gives to kernel.cpp, once for each instruction set.

#pragma once

#include "kernel.h"

struct XfVariant {
    int64_t precisions;
    int64_t (*scratch_size)(const XfNetwork& network);
    // Its arguments must have been checked.
    void (*predict)(const XfNetwork& network, const XfRows& rows, float* scratch);
};
