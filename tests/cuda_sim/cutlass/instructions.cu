// Pairs of kernels that do one instruction on the same operands: `our_NAME` through the engine's
// ptx.cuh, and `cutlass_NAME` through CUTLASS. Each pair should compile to the same machine code.

#include <cute/arch/copy_sm75.hpp>
#include <cute/arch/mma_sm75.hpp>
#include <cute/arch/mma_sm80.hpp>

#include "kernels/ptx.cuh"

namespace ptx = sf::cuda::ptx;

template <class Sum>
struct Operands {
    Sum s[4];
    uint32_t a[4];
    uint32_t b[2];
};

#define KERNEL(name, Sum, call)                                                \
    extern "C" __global__ void name(const Operands<Sum>* operands, Sum* out) { \
        extern __shared__ cute::uint128_t rows[];                              \
        auto [s, a, b] = operands[threadIdx.x];                                \
        call;                                                                  \
        for (int i = 0; i < 4; ++i) out[4 * threadIdx.x + i] = s[i];           \
    }

#define FOUR(x) x[0], x[1], x[2], x[3]

KERNEL(our_mma_s8_m8n8k16, int, ptx::mma_s8_m8n8k16(s[0], s[1], a[0], b[0]))
KERNEL(cutlass_mma_s8_m8n8k16, uint32_t,
       cute::SM75_8x8x16_S32S8S8S32_TN::fma(s[0], s[1], a[0], b[0], s[0], s[1]))

KERNEL(our_mma_s8_m16n8k16, int, ptx::mma_s8_m16n8k16(s, a[0], a[1], b[0]))
KERNEL(cutlass_mma_s8_m16n8k16, uint32_t,
       cute::SM80_16x8x16_S32S8S8S32_TN::fma(FOUR(s), a[0], a[1], b[0], FOUR(s)))

KERNEL(our_mma_s8_m16n8k32, int, ptx::mma_s8_m16n8k32(s, a, b[0], b[1]))
KERNEL(cutlass_mma_s8_m16n8k32, uint32_t,
       cute::SM80_16x8x32_S32S8S8S32_TN::fma(FOUR(s), FOUR(a), b[0], b[1], FOUR(s)))

KERNEL(our_mma_f16_m16n8k8, float, ptx::mma_f16_m16n8k8(s, a[0], a[1], b[0]))
KERNEL(cutlass_mma_f16_m16n8k8, float,
       cute::SM75_16x8x8_F32F16F16F32_TN::fma(FOUR(s), a[0], a[1], b[0], FOUR(s)))

KERNEL(our_mma_f16_m16n8k16, float, ptx::mma_f16_m16n8k16(s, a, b[0], b[1]))
KERNEL(cutlass_mma_f16_m16n8k16, float,
       cute::SM80_16x8x16_F32F16F16F32_TN::fma(FOUR(s), FOUR(a), b[0], b[1], FOUR(s)))

KERNEL(our_load_matrices, uint32_t, ptx::load_matrices(s, &rows[threadIdx.x]))
KERNEL(cutlass_load_matrices, uint32_t, cute::SM75_U32x4_LDSM_N::copy(rows[threadIdx.x], FOUR(s)))

KERNEL(our_load_matrices_transposed, uint32_t, ptx::load_matrices_transposed(s, &rows[threadIdx.x]))
KERNEL(cutlass_load_matrices_transposed, uint32_t,
       cute::SM75_U16x8_LDSM_T::copy(rows[threadIdx.x], FOUR(s)))
