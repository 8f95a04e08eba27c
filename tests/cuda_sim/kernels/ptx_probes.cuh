// Probes of the instructions in the engine's ptx.cuh. Each expects blocks of 32 threads.
#pragma once

#include "kernels/ptx.cuh"

namespace ptx = sf::cuda::ptx;

// ---- Products ----

// Each lane has four sums in `out`, and four words of A and then two of B in `source`.
template <class Sum, class Multiply>
__device__ void multiply_registers(const Probe& p, const Multiply& multiply) {
    const uint32_t* words = reinterpret_cast<const uint32_t*>(p.source) + 6 * threadIdx.x;
    Sum* out = reinterpret_cast<Sum*>(p.out) + 4 * threadIdx.x;
    const uint32_t a[4] = {words[0], words[1], words[2], words[3]};
    Sum sums[4] = {out[0], out[1], out[2], out[3]};
    multiply(sums, a, words[4], words[5]);
    for (int i = 0; i < 4; ++i) out[i] = sums[i];
}

#define PRODUCT_PROBE(name, Sum, ...)                                                             \
    PROBE(name) {                                                                                 \
        multiply_registers<Sum>(p, [](Sum(&sums)[4], const uint32_t (&a)[4], uint32_t b0,         \
                                      [[maybe_unused]] uint32_t b1) { ptx::name(__VA_ARGS__); }); \
    }

PRODUCT_PROBE(mma_s8_m8n8k16, int, sums[0], sums[1], a[0], b0)
PRODUCT_PROBE(mma_s8_m16n8k16, int, sums, a[0], a[1], b0)
PRODUCT_PROBE(mma_s8_m16n8k32, int, sums, a, b0, b1)
PRODUCT_PROBE(mma_f16_m16n8k8, float, sums, a[0], a[1], b0)
PRODUCT_PROBE(mma_f16_m16n8k16, float, sums, a, b0, b1)

// ---- ldmatrix ----

// Each lane stores its 16 bytes of `source`, and names the row at `number` bytes times its index.
template <bool IsTransposed, bool Waits>
__device__ void load_rows(const Probe& p) {
    __shared__ uint4 rows[256];
    for (unsigned i = threadIdx.x; i < 256; i += 32) {
        rows[i] = reinterpret_cast<const uint4*>(p.source)[i];
    }
    if (Waits) __syncwarp();
    uint32_t words[4];
    const char* row = reinterpret_cast<const char*>(rows) + p.number * threadIdx.x;
    if (IsTransposed) {
        ptx::load_matrices_transposed(words, row);
    } else {
        ptx::load_matrices(words, row);
    }
    for (int i = 0; i < 4; ++i) reinterpret_cast<uint32_t*>(p.out)[4 * threadIdx.x + i] = words[i];
}

PROBE(load_matrices) { load_rows<false, true>(p); }
PROBE(load_matrices_transposed) { load_rows<true, true>(p); }
PROBE(load_matrices_too_soon) { load_rows<false, false>(p); }

PROBE(load_matrices_from_global) {
    uint32_t words[4];
    ptx::load_matrices(words, p.source);
}

// ---- cp.async ----

// Copies 16, 8 and 4 bytes a lane, in two groups and an open one, and waits for the first group.
// Then `between` has the three targets, and all is waited for.
template <class Between>
__device__ void copy_in_stages(const Probe& p, const Between& between) {
    __shared__ __align__(16) float stages[3][128];
    const unsigned lane = threadIdx.x;
    ptx::copy_async<16>(&stages[0][4 * lane], p.source + 4 * lane);
    ptx::commit_copies();
    ptx::copy_async<8>(&stages[1][2 * lane], p.source + 128 + 2 * lane);
    ptx::commit_copies();
    ptx::copy_async<4>(&stages[2][lane], p.source + 256 + lane);
    ptx::wait_for_copies<1>();
    between(stages);
    ptx::commit_copies();
    ptx::wait_for_copies<0>();
    __syncthreads();
    for (int i = 0; i < 3; ++i) p.out[32 * (i + 1) + lane] = stages[i][lane];
}

// Each lane reads its own copy of stage `number`.
PROBE(read_stage) {
    copy_in_stages(p, [&](auto& stages) {
        p.out[threadIdx.x] = stages[p.number][threadIdx.x * (4 >> p.number)];
    });
}

PROBE(read_stage_after_barrier) {
    copy_in_stages(p, [&](auto& stages) {
        __syncthreads();
        p.out[threadIdx.x] = stages[p.number][threadIdx.x];
    });
}

PROBE(read_open_group) {
    copy_in_stages(p, [&](auto& stages) {
        ptx::wait_for_copies<0>();
        p.out[threadIdx.x] = stages[2][threadIdx.x];
    });
}

PROBE(overwrite_stage) {
    copy_in_stages(p, [](auto& stages) { stages[1][2 * threadIdx.x] = 0; });
}

// Without `number`, there is no barrier between the wait and the read of another lane's copy.
PROBE(read_neighbours_copy) {
    __shared__ float values[32];
    values[threadIdx.x] = 0;
    __syncthreads();
    ptx::copy_async<4>(&values[threadIdx.x], p.source + threadIdx.x);
    ptx::commit_copies();
    ptx::wait_for_copies<0>();
    if (p.number != 0) __syncthreads();
    p.out[threadIdx.x] = values[threadIdx.x ^ 1];
}

PROBE(copy_over_what_others_read) {
    __shared__ float values[32];
    values[threadIdx.x] = 0;
    __syncthreads();
    p.out[threadIdx.x] = values[threadIdx.x ^ 1];
    ptx::copy_async<4>(&values[threadIdx.x], p.source + threadIdx.x);
    ptx::commit_copies();
    __syncthreads();
    ptx::wait_for_copies<0>();
}

// The target is `number` bytes further on.
PROBE(copy_without_wait) {
    __shared__ uint4 chunks[32];
    ptx::copy_async<16>(reinterpret_cast<char*>(chunks + threadIdx.x) + p.number, p.source);
    ptx::commit_copies();
}
