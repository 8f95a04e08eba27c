// The host's version of the engine's kernels/ptx.cuh, which says what each function does.
#pragma once

// With its guard defined, the real file is empty.
#define SF_CUDA_PTX_CUH

#include <stdint.h>

#include "device/intrinsics.h"

namespace sf::cuda::ptx {

// Operands go by value, so that a kernel's arrays stay in registers and are not instrumented.
#define SIM_INSTRUCTION inline __attribute__((always_inline)) void

template <class T>
SIM_INSTRUCTION unpack(sim::Words words, T (&out)[4]) {
    out[0] = __builtin_bit_cast(T, words.x);
    out[1] = __builtin_bit_cast(T, words.y);
    out[2] = __builtin_bit_cast(T, words.z);
    out[3] = __builtin_bit_cast(T, words.w);
}

template <sim::Mma Shape, class Sum>
SIM_INSTRUCTION multiply(Sum (&sums)[4], sim::Words a, uint32_t b0, uint32_t b1 = 0) {
    const sim::Words before = {
        __builtin_bit_cast(uint32_t, sums[0]), __builtin_bit_cast(uint32_t, sums[1]),
        __builtin_bit_cast(uint32_t, sums[2]), __builtin_bit_cast(uint32_t, sums[3])};
    unpack(sim::mma<Shape>(before, a, b0, b1), sums);
}

#if __CUDA_ARCH__ >= 750

SIM_INSTRUCTION load_matrices(uint32_t (&out)[4], const void* row) {
    unpack(sim::load_matrices(row, false), out);
}

SIM_INSTRUCTION load_matrices_transposed(uint32_t (&out)[4], const void* row) {
    unpack(sim::load_matrices(row, true), out);
}

SIM_INSTRUCTION mma_s8_m8n8k16(int& first, int& second, uint32_t a, uint32_t b) {
    int sums[4] = {first, second};
    multiply<sim::Mma::kBytesM8K16>(sums, {a}, b);
    first = sums[0];
    second = sums[1];
}

SIM_INSTRUCTION mma_f16_m16n8k8(float (&sums)[4], uint32_t a0, uint32_t a1, uint32_t b) {
    multiply<sim::Mma::kHalvesM16K8>(sums, {a0, a1}, b);
}

#endif

#if __CUDA_ARCH__ >= 800

SIM_INSTRUCTION mma_s8_m16n8k16(int (&sums)[4], uint32_t a0, uint32_t a1, uint32_t b) {
    multiply<sim::Mma::kBytesM16K16>(sums, {a0, a1}, b);
}

SIM_INSTRUCTION mma_s8_m16n8k32(int (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    multiply<sim::Mma::kBytesM16K32>(sums, {a[0], a[1], a[2], a[3]}, b0, b1);
}

SIM_INSTRUCTION mma_f16_m16n8k16(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0,
                                 uint32_t b1) {
    multiply<sim::Mma::kHalvesM16K16>(sums, {a[0], a[1], a[2], a[3]}, b0, b1);
}

template <int Bytes>
SIM_INSTRUCTION copy_async(void* to, const void* from) {
    static_assert(Bytes == 4 || Bytes == 8 || Bytes == 16);
    sim::start_copy<Bytes>(to, from);
}

SIM_INSTRUCTION commit_copies() { sim::commit_copies(); }

template <int Pending>
SIM_INSTRUCTION wait_for_copies() {
    sim::wait_for_copies(Pending);
}

#endif

#undef SIM_INSTRUCTION

}  // namespace sf::cuda::ptx
