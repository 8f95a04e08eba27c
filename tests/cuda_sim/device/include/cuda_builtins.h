// What nvcc gives every .cu file without an #include, for the host's compiler.
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

#include <type_traits>

#ifdef __SSE4_1__
#include <smmintrin.h>
#endif

#include "device/intrinsics.h"

#ifndef __CUDA_ARCH__
#define __CUDA_ARCH__ 860
#endif

#include "ptx_instructions.h"

#define __global__
#define __device__
#define __host__
// Inlined, locals stay in registers, where instrumentation leaves them alone.
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(...)
#define __grid_constant__
#define __align__(bytes) __attribute__((aligned(bytes)))
// Blocks run one at a time, so one copy serves all. The spacing leaves a gap after each variable.
#define __shared__ __attribute__((aligned(sim::kSharedSpacing))) static

// To one fiber these are constants, and so the compiler neither reloads nor instruments them.
using uint3 = sim::Extent;
extern const uint3 threadIdx asm("sim_thread_index");
extern const uint3 blockIdx asm("sim_block_index");
extern const uint3 blockDim asm("sim_block_extent");
extern const uint3 gridDim asm("sim_grid_extent");
constexpr int warpSize = sim::kLanes;

#define SIM_VECTOR_TYPES(name, T)                              \
    struct alignas(2 * sizeof(T)) name##2 { T x, y; };         \
    struct alignas(4 * sizeof(T)) name##4 { T x, y, z, w; };   \
    inline name##2 make_##name##2(T x, T y) { return {x, y}; } \
    inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
SIM_VECTOR_TYPES(int, int)
SIM_VECTOR_TYPES(uint, unsigned)
SIM_VECTOR_TYPES(float, float)
#undef SIM_VECTOR_TYPES

// ---- Arithmetic ----

inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline int __float_as_int(float value) { return __builtin_bit_cast(int, value); }

template <class A, class B>
    requires std::is_integral_v<A> && std::is_integral_v<B>
inline auto min(A a, B b) {
    const std::common_type_t<A, B> first = a, second = b;
    return first < second ? first : second;
}

template <class A, class B>
    requires std::is_integral_v<A> && std::is_integral_v<B>
inline auto max(A a, B b) {
    const std::common_type_t<A, B> first = a, second = b;
    return first < second ? second : first;
}

// The C library claims some of these names for itself.
#define __expf(x) expf(x)
#define rsqrtf(x) (1.0F / sqrtf(x))

// The fast division multiplies by a reciprocal, which is zero for the largest divisors.
inline float __fdividef(float x, float y) { return fabsf(y) > 0x1p126F ? x * (0.0F / y) : x / y; }

// Never fused into an addition.
inline float __fmul_rn(float a, float b) {
    float product = a * b;
    asm("" : "+g"(product));
    return product;
}

inline int __float2int_rn(float value) {
    if (value != value) return 0;
    if (fabsf(value) >= 0x1p31F) return value < 0 ? INT32_MIN : INT32_MAX;
    return static_cast<int>(rintf(value));
}

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
    const uint64_t bytes = uint64_t{high} << 32 | low;
    const auto pick = [=](int i) {
        return static_cast<unsigned>(bytes >> 8 * (selector >> 4 * i & 7) & 0xFF) << 8 * i;
    };
    return pick(0) | pick(1) | pick(2) | pick(3);
}

inline int __dp4a(int a, int b, int sum) {
#ifdef __SSE4_1__
    const int64_t pairs = _mm_cvtsi128_si64(_mm_madd_epi16(
        _mm_cvtepi8_epi16(_mm_cvtsi32_si128(a)), _mm_cvtepi8_epi16(_mm_cvtsi32_si128(b))));
    return sum + static_cast<int>(pairs) + static_cast<int>(pairs >> 32);
#else
    for (int shift = 0; shift < 32; shift += 8) {
        sum += static_cast<int8_t>(a >> shift) * static_cast<int8_t>(b >> shift);
    }
    return sum;
#endif
}

// ---- Memory ----

template <class T>
__forceinline__ T __ldg(const T* pointer) {
#ifdef __SANITIZE_THREAD__
    const sim::Loaded loaded = sim::load_read_only<sizeof(T)>(pointer);
    T value;
    memcpy(&value, &loaded, sizeof value);
    return value;
#else
    sim::require_aligned(pointer, sizeof(T));
    return *pointer;
#endif
}

// No other fiber runs between the read and the write.
#define SIM_ATOMIC(name, result)                                                          \
    template <class T>                                                                    \
    [[gnu::no_sanitize("thread"), gnu::noinline]] T name(T* pointer,                      \
                                                         std::type_identity_t<T> value) { \
        sim::check_atomic(pointer, sizeof(T));                                            \
        const T old = *pointer;                                                           \
        *pointer = (result);                                                              \
        return old;                                                                       \
    }
SIM_ATOMIC(atomicAdd, old + value)
SIM_ATOMIC(atomicInc, old >= value ? 0 : old + 1)
SIM_ATOMIC(atomicMin, min(old, value))
SIM_ATOMIC(atomicMax, max(old, value))
SIM_ATOMIC(atomicOr, old | value)
SIM_ATOMIC(atomicExch, value)
#undef SIM_ATOMIC

// ---- Threads working together ----

inline void __syncthreads(int line = __builtin_LINE()) { sim::sync_block(line); }
inline void __threadfence() { sim::fence(); }
inline void __syncwarp(unsigned mask = sim::kWholeWarp) { sim::sync_warp(mask); }

inline unsigned __ballot_sync(unsigned mask, int holds) { return sim::ballot(mask, holds != 0); }
inline int __any_sync(unsigned mask, int holds) { return __ballot_sync(mask, holds) != 0; }
inline int __all_sync(unsigned mask, int holds) { return __ballot_sync(mask, !holds) == 0; }

// `source` is the lane to read, within a group of `width` lanes in which the caller is `own`.
#define SIM_SHUFFLE(name, source)                                                 \
    template <class T>                                                            \
    inline T name(unsigned mask, T value, int operand, int width = sim::kLanes) { \
        const int lane = sim::lane_of(threadIdx, blockDim);                       \
        const int own = lane & (width - 1);                                       \
        const int from = (source);                                                \
        uint64_t bits = 0;                                                        \
        memcpy(&bits, &value, sizeof value);                                      \
        bits = sim::shuffle(mask, bits, from < width ? lane - own + from : lane); \
        memcpy(&value, &bits, sizeof value);                                      \
        return value;                                                             \
    }
SIM_SHUFFLE(__shfl_sync, operand&(width - 1))
SIM_SHUFFLE(__shfl_xor_sync, (lane ^ operand) - (lane - own))
SIM_SHUFFLE(__shfl_down_sync, own + operand)
SIM_SHUFFLE(__shfl_up_sync, own >= operand ? own - operand : own)
#undef SIM_SHUFFLE
