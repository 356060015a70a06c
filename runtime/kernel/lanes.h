// Vectors. In scoring's layers and head, each lane holds a row of the table.
//
// In scoring no arithmetic ever crosses lanes, and every lane takes the same steps in the same
// order. That is why a row's result does not depend on its place or its neighbours, to the last
// bit.

#pragma once

#include <stdint.h>

#define XF_INLINE inline __attribute__((always_inline))
// For a loop that needs every register, which the compiler spares it only in a function of its own.
#define XF_APART __attribute__((noinline))

namespace {

// kGroup tokens go through a layer together. Their sums for four outputs must fit in the registers.
#if defined(XF_LANES)  // the tests build each shape for whatever processor they have
constexpr int kLanes = XF_LANES, kGroup = XF_GROUP;
#elif defined(__AVX512F__)
constexpr int kLanes = 16, kGroup = 4;
#elif defined(__AVX2__)
constexpr int kLanes = 8, kGroup = 3;
#elif defined(__aarch64__)
constexpr int kLanes = 4, kGroup = 4;
#else
constexpr int kLanes = 4, kGroup = 2;
#endif

constexpr int kRegisters = kGroup == 4 ? 32 : 16;

using Floats = float __attribute__((vector_size(4 * kLanes)));
using Integers = int32_t __attribute__((vector_size(4 * kLanes)));
using Words = uint32_t __attribute__((vector_size(4 * kLanes)));

// One dimension of a group's tokens.
struct Group {
    Floats token[kGroup];
};

template <typename To, typename From>
XF_INLINE To bits_as(From value) {
    return __builtin_bit_cast(To, value);
}

// Has the compiler finish these sums before it loads anything more. With AVX2's sixteen registers a
// tile has none to spare, and a load that came early would push a sum out to the stack.
template <typename Vector, int kCount>
XF_INLINE void settle([[maybe_unused]] Vector (&sums)[kCount]) {
#if defined(__AVX2__) && !defined(__AVX512F__) && !defined(XF_LANES)
#pragma GCC unroll 4
    for (Vector& sum : sums) __asm__ volatile("" : "+x"(sum) : : "memory");
#endif
}

// Hides where an address or an offset came from, so that the compiler uses it as it is.
template <typename Scalar>
XF_INLINE Scalar opaque(Scalar value) {
    __asm__("" : "+r"(value));
    return value;
}

XF_INLINE Floats splat(float value) { return value - Floats{}; }
XF_INLINE Floats maximum(Floats a, Floats b) { return a > b ? a : b; }
XF_INLINE Floats minimum(Floats a, Floats b) { return a < b ? a : b; }

XF_INLINE Floats load(const float* start) {
    Floats values;
    __builtin_memcpy(&values, start, sizeof values);
    return values;
}

// Read from memory, where a subscript might load the whole vector and then pick from it.
template <typename Element, typename Vector>
XF_INLINE Element lane_of(const Vector& vector, int64_t lane) {
    Element value;
    __builtin_memcpy(&value, reinterpret_cast<const char*>(&vector) + 4 * lane, sizeof value);
    return value;
}

XF_INLINE void store(float* start, Floats values) {
    __builtin_memcpy(start, &values, sizeof values);
}

XF_INLINE Floats square_root(Floats x) {
    for (int lane = 0; lane < kLanes; ++lane) x[lane] = __builtin_sqrtf(x[lane]);
    return x;
}

// Adding this rounds a float to a whole number, and leaves that number in its low bits.
constexpr float kRounder = 0x1.8p23F;
constexpr float kLog2E = 1.44269504F;
constexpr float kLayerNormEpsilon = 1e-5F;

// 2^x for x from -125 to 125, to a relative error of 2e-7.
XF_INLINE Floats exp2(Floats x) {
    const Floats rounded = x + kRounder;
    const Floats rest = x - (rounded - kRounder);
    Floats power = rest * 1.32647271e-3F + 9.67151264e-3F;
    power = power * rest + 5.55073374e-2F;
    power = power * rest + 2.40222421e-1F;
    power = power * rest + 6.93146978e-1F;
    power = power * rest + 1;
    return bits_as<Floats>(bits_as<Words>(power) + (bits_as<Words>(rounded) << 23));
}

// To an error of 1e-6. Like exp2's, the coefficients are a minimax fit.
XF_INLINE Floats tanh(Floats x) {
    constexpr float kSaturated = 7.3F;
    x = minimum(maximum(x, splat(-kSaturated)), splat(kSaturated));
    const Floats y = x * x;
    const Floats above =
        ((y * 4.50449592e1F + 1.11726346e4F) * y + 4.80988001e5F) * y + 3.70397689e6F;
    const Floats below =
        (((y + 9.18774611e2F) * y + 8.91936784e4F) * y + 1.71564496e6F) * y + 3.70397713e6F;
    return x * above / below;
}

// 2^-40 is lost in a float's rounding, and its products are never denormal, which would be slow.
constexpr float kLeastExponent = -40;

// A term of a softmax in base 2.
XF_INLINE Floats share_of(Floats score, Floats highest) {
    return exp2(maximum(score - highest, splat(kLeastExponent)));
}

XF_INLINE Floats sigmoid(Floats x) {
    constexpr float kSaturated = 40;  // in base 2
    return 1 / (1 + exp2(minimum(maximum(x * -kLog2E, splat(-kSaturated)), splat(kSaturated))));
}

// The lane of (a, b) from which each lane of a transposition's step comes. A step of 1 or 2 stays
// within 128 bits, where shuffles are cheapest.
constexpr int source_lane(int lane, int step, int half) {
    if (step == 1) return (lane & ~3) + 2 * half + (lane & 3) / 2 + (lane & 1) * kLanes;
    return (lane & ~step) + half * step + ((lane & step) != 0 ? kLanes : 0);
}

template <int kStep, int kHalf, int... kLane>
XF_INLINE Floats shuffle(Floats a, Floats b) {
    if constexpr (sizeof...(kLane) < kLanes) {
        return shuffle<kStep, kHalf, kLane..., sizeof...(kLane)>(a, b);
    } else {
        return __builtin_shufflevector(a, b, source_lane(kLane, kStep, kHalf)...);
    }
}

// Afterwards rows[transposed_place(i)] holds what was lane i of each row.
template <int kStep = 1>
XF_INLINE void transpose(Floats (&rows)[kLanes]) {
    if constexpr (kStep < kLanes) {
#pragma GCC unroll 16
        for (int i = 0; i < kLanes; ++i) {
            if ((i & kStep) != 0) continue;
            const Floats a = rows[i];
            const Floats b = rows[i + kStep];
            rows[i] = shuffle<kStep, 0>(a, b);
            rows[i + kStep] = shuffle<kStep, 1>(a, b);
        }
        transpose<2 * kStep>(rows);
    }
}

constexpr int transposed_place(int i) { return (i & ~3) + (i & 1) * 2 + (i & 2) / 2; }

template <int kValue>
struct Constant {
    static constexpr int kCount = kValue;
};

// Calls `work` with the smaller of `count` and kMost as a constant, so that each has its own code.
template <int kMost = kGroup, typename Work>
XF_INLINE void with_count(int64_t count, Work work) {
    if (count >= kMost) {
        work(Constant<kMost>{});
    } else if constexpr (kMost > 1) {
        with_count<kMost - 1>(count, work);
    }
}

}  // namespace
