// Which instructions this processor has, and its operating system allows.

#pragma once

#include <stdint.h>

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace {

#if defined(__x86_64__)

enum Level : uint8_t { kUnknown, kBaseline, kAvx2, kAvx512, kAvx512Bf16 };

struct Registers {
    uint32_t a, b, c, d;
};

inline Registers cpuid(uint32_t leaf, uint32_t subleaf) {
    Registers found{};
    __get_cpuid_count(leaf, subleaf, &found.a, &found.b, &found.c, &found.d);
    return found;
}

inline bool has_all(uint32_t flags, uint32_t wanted) { return (flags & wanted) == wanted; }

inline Level find_level() {
    constexpr uint32_t kSavesYmm = 0x06;
    constexpr uint32_t kSavesZmm = 0xe6;
    if (!has_all(cpuid(1, 0).c, bit_OSXSAVE | bit_AVX | bit_FMA)) return kBaseline;
    uint32_t saved = 0;
    __asm__ volatile("xgetbv" : "=a"(saved) : "c"(0) : "edx");
    const Registers extended = cpuid(7, 0);
    if (!has_all(saved, kSavesYmm) || !has_all(extended.b, bit_AVX2)) return kBaseline;
    if (!has_all(saved, kSavesZmm) ||
        !has_all(extended.b, bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL)) {
        return kAvx2;
    }
    const bool has_dot_products = has_all(extended.c, bit_AVX512VNNI) && extended.a >= 1 &&
                                  has_all(cpuid(7, 1).a, bit_AVX512BF16);
    return has_dot_products ? kAvx512Bf16 : kAvx512;
}

// Remembered, since in a virtual machine each cpuid takes many microseconds.
inline Level level() {
    static uint8_t known = kUnknown;
    if (__atomic_load_n(&known, __ATOMIC_RELAXED) == kUnknown) {
        __atomic_store_n(&known, find_level(), __ATOMIC_RELAXED);
    }
    return static_cast<Level>(__atomic_load_n(&known, __ATOMIC_RELAXED));
}

inline bool has_avx2() { return level() >= kAvx2; }
inline bool has_avx512() { return level() >= kAvx512; }
inline bool has_avx512_bf16() { return level() >= kAvx512Bf16; }

#elif defined(__aarch64__) && defined(__linux__)

inline bool has_neon_bf16() {
    constexpr uint64_t kBf16 = 1 << 14;  // HWCAP2_BF16, which older C libraries do not name
    return (getauxval(AT_HWCAP2) & kBf16) != 0;
}

#elif defined(__aarch64__)

inline bool has_neon_bf16() { return false; }

#endif

}  // namespace
