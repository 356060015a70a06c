// The kernel for one instruction set. It is compiled once for each, with XF_VARIANT as the name
// that kernel.cpp knows it by.

#include "variant.h"

#include "scoring/predict.h"
#include "scoring/walk.h"
#include "training/member.h"
#include "training/optimisers.h"

extern "C" const XfVariant XF_VARIANT = {
    1 << XF_FP32 | int{kHasBf16} << XF_BF16 | int{kHasInt16} << XF_INT16,
    size_of<Scratch>,
    predict,
    walk_scratch_size,
    take_walks,
    space_size,
    forward,
    backward,
    update};
