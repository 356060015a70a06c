// What every part of a member's pass over a batch is given.

#pragma once

#include "layout.h"
#include "matrices.h"

namespace {

// Shares out the caller's space. With none, it only adds up the sizes.
class Space {
  public:
    explicit Space(float* start) : start_(start) {
        used_ = kCacheLine - static_cast<int64_t>(reinterpret_cast<uintptr_t>(start) /
                                                  sizeof(float) % kCacheLine);
    }

    float* take(int64_t size) {
        float* part = start_ == nullptr ? nullptr : start_ + used_;
        used_ += round_up(size, kCacheLine);
        return part;
    }

    int64_t used() const { return used_; }

  private:
    float* start_;
    int64_t used_;
};

// Some consecutive rows of the batch.
struct Chunk {
    int64_t first, n_rows;
};

struct Context {
    const XfMember& member;
    const XfBatch& batch;
    MemberLayout at;
    NoiseLayout noise_at;
    const float* weights;
    float* gradients;  // null on the way forward

    int64_t n_features() const { return member.n_numbers + member.n_categories; }
    // Only then is there noise, and a tape for the way back.
    bool is_training() const { return batch.noise.size > 0; }
    // The part of each row's noise that starts at `column`.
    Input noise(int64_t first_row, int64_t column) const {
        return Input{floats_of(batch.noise), noise_at.size}.from(first_row, column);
    }
};

inline const int32_t* integers_of(const XfArray& array) {
    return static_cast<const int32_t*>(array.data);
}

}  // namespace
