// The host's version of CUDA's 16-bit floats: storage and conversions, without arithmetic.
#pragma once

#ifdef __F16C__
#include <immintrin.h>
#endif

struct __half {
    unsigned short bits;
};
using half = __half;

inline __half __ushort_as_half(unsigned short bits) { return {bits}; }
inline unsigned short __half_as_ushort(__half value) { return value.bits; }

#ifdef __F16C__
inline float __half2float(__half value) { return _cvtsh_ss(value.bits); }
inline __half __float2half_rn(float value) { return {_cvtss_sh(value, _MM_FROUND_TO_NEAREST_INT)}; }
#else
#ifdef __aarch64__
using NativeHalf = __fp16;
#else
using NativeHalf = _Float16;
#endif
inline float __half2float(__half value) { return __builtin_bit_cast(NativeHalf, value); }
inline __half __float2half_rn(float value) {
    const NativeHalf rounded = static_cast<NativeHalf>(value);
    return __builtin_bit_cast(__half, rounded);
}
#endif

inline __half __float2half(float value) { return __float2half_rn(value); }

// Stands for __half2 too, which converts to it.
struct __half2_raw {
    unsigned short x, y;
};

inline __half2_raw __floats2half2_rn(float low, float high) {
    return {__float2half_rn(low).bits, __float2half_rn(high).bits};
}
