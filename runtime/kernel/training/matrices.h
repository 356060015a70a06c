// Products of small row-major matrices, which are most of training's work.

#pragma once

#include "../kernel.h"
#include "../lanes.h"

namespace {

inline float* floats_of(const XfArray& array) { return static_cast<float*>(array.data); }

// Rows of floats, `step` apart.
template <typename Float>
struct Rows {
    Float* data;
    int64_t step;

    Float* operator[](int64_t row) const { return data + row * step; }
    Rows from(int64_t row, int64_t column = 0) const { return {data + row * step + column, step}; }
    // NOLINTNEXTLINE(*-explicit-constructor): as a pointer converts
    operator Rows<const float>() const { return {data, step}; }
};
using Input = Rows<const float>;
using Output = Rows<float>;

// A product's left side is read one element at a time, so it may as well be transposed.
template <bool kIsTransposed>
struct LeftSide {
    Input matrix;

    LeftSide from(int64_t row, int64_t i = 0) const {
        return {kIsTransposed ? matrix.from(i, row) : matrix.from(row, i)};
    }
    float first_of(int64_t row) const { return *from(row).matrix.data; }
};
XF_INLINE LeftSide<false> plain(Input matrix) { return {matrix}; }
XF_INLINE LeftSide<true> transposed(Input matrix) { return {matrix}; }

constexpr Input kZeros{nullptr, 0};

struct Extent {
    int64_t n_rows, depth, width;  // the width is a multiple of kLanes
};

template <int kRows, int kVectors, typename Left>
XF_INLINE void multiply_tile(Left left, Input right, int64_t depth, Input start, Output result) {
    Floats sums[kRows][kVectors] = {};
    for (int r = 0; r < kRows && start.data != nullptr; ++r) {
        for (int v = 0; v < kVectors; ++v) sums[r][v] = load(start[r] + int64_t{v} * kLanes);
    }
    if (depth < 1) __builtin_unreachable();
#pragma GCC unroll 2
    for (int64_t i = 0; i < depth; ++i) {
        const Left column{{opaque(left.from(0, i).matrix.data), left.matrix.step}};
        Floats held[kVectors];
        for (int v = 0; v < kVectors; ++v) held[v] = load(right[i] + int64_t{v} * kLanes);
        for (int r = 0; r < kRows; ++r) {
            const Floats factor = splat(column.first_of(r));
            for (int v = 0; v < kVectors; ++v) sums[r][v] += factor * held[v];
        }
    }
    for (int r = 0; r < kRows; ++r) {
        for (int v = 0; v < kVectors; ++v) store(result[r] + int64_t{v} * kLanes, sums[r][v]);
    }
}

template <int kRows, int kVectors, typename Left>
XF_APART void multiply_rows(Left left, Input right, Extent extent, Input start, Output result) {
    for (int64_t row = 0; row < extent.n_rows; row += kRows) {
        for (int64_t first = 0; first < extent.width; first += int64_t{kVectors} * kLanes) {
            multiply_tile<kRows, kVectors>(left.from(row), right.from(0, first), extent.depth,
                                           start.data == nullptr ? start : start.from(row, first),
                                           result.from(row, first));
        }
    }
}

// Whole tiles of kRows rows, and then the rest. Two short tiles are quicker than a whole one and a
// sliver, whose few sums would each wait for the last.
template <int kRows, int kVectors, typename Left>
XF_INLINE void multiply_in_tiles(Left left, Input right, Extent extent, Input start,
                                 Output result) {
    const int64_t rest = extent.n_rows % kRows;
    const bool has_sliver = rest != 0 && rest < kRows / 2 && extent.n_rows > kRows;
    const int64_t n_whole = extent.n_rows - rest - (has_sliver ? kRows : 0);
    if (n_whole > 0) {
        multiply_rows<kRows, kVectors>(left, right, {n_whole, extent.depth, extent.width}, start,
                                       result);
    }
    for (int64_t row = n_whole, count = 0; row < extent.n_rows; row += count) {
        count = extent.n_rows - row;
        count = count > kRows ? count / 2 : count;
        with_count<kRows - 1>(count, [&](auto rows) {
            multiply_rows<decltype(rows)::kCount, kVectors>(
                left.from(row), right, {count, extent.depth, extent.width},
                start.data == nullptr ? start : start.from(row), result.from(row));
        });
    }
}

// result = start + left * right. `start` may be the result itself, kZeros, or with a step of 0 a
// bias.
template <typename Left>
XF_INLINE void multiply(Left left, Input right, Extent extent, Input start, Output result) {
    if (extent.n_rows == 8 && extent.width % (int64_t{2} * kLanes) == 0) {  // common in attention
        multiply_rows<4, 2>(left, right, extent, start, result);
    } else if (kRegisters == 32 && extent.width % (int64_t{4} * kLanes) == 0) {
        multiply_in_tiles<6, kRegisters / 8>(left, right, extent, start, result);
    } else if (extent.width % (int64_t{2} * kLanes) == 0) {
        multiply_in_tiles<6, 2>(left, right, extent, start, result);
    } else {
        multiply_in_tiles<8, 1>(left, right, extent, start, result);
    }
}

// Writes `width` rows of kLanes. Past the first `n_rows` of the matrix, its rows count as zeros.
inline void transpose_rows(Input matrix, int64_t n_rows, int64_t width, float factor,
                           Output result) {
    for (int64_t first = 0; first < width; first += kLanes) {
        Floats rows[kLanes];
#pragma GCC unroll 16
        for (int r = 0; r < kLanes; ++r) {
            rows[r] = r < n_rows ? load(matrix[r] + first) * factor : Floats{};
        }
        transpose(rows);
#pragma GCC unroll 16
        for (int i = 0; i < kLanes; ++i) store(result[first + i], rows[transposed_place(i)]);
    }
}

// Of a dense matrix whose sizes are multiples of kLanes.
inline void transpose_matrix(const float* matrix, int64_t height, int64_t width, float* result) {
    for (int64_t row = 0; row < height; row += kLanes) {
        transpose_rows({matrix + row * width, width}, kLanes, width, 1, {result + row, height});
    }
}

// The sum of the lanes, in each of them.
template <int kStep = 1>
XF_INLINE Floats total(Floats x) {
    if constexpr (kStep < kLanes) {
        return total<2 * kStep>(shuffle<kStep, 0>(x, x) + shuffle<kStep, 1>(x, x));
    } else {
        return x;
    }
}

// In each lane. The size is a multiple of kLanes.
XF_INLINE Floats dot(const float* a, const float* b, int64_t size) {
    Floats sum = load(a) * load(b);
    for (int64_t i = kLanes; i < size; i += kLanes) sum += load(a + i) * load(b + i);
    return total(sum);
}

XF_INLINE void add_to(float* start, Floats values) { store(start, load(start) + values); }

}  // namespace
