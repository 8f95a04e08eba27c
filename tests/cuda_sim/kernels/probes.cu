// Kernels that test the stand-in itself: sound ones, and one for each mistake that it must catch.
// Unless it says otherwise, each expects blocks of 64 threads.

#include <cuda_fp16.h>
#include <mma.h>

struct Probe {
    float* out;
    const float* source;
    long long number;
};

#define PROBE(name) extern "C" __global__ void name(const Probe p)

namespace wmma = nvcuda::wmma;
using Sums = wmma::fragment<wmma::accumulator, 16, 16, 16, float>;
constexpr unsigned kAllLanes = 0xFFFFFFFFU;

// ---- Memory ----

PROBE(add_number) {
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    p.out[i] = p.source[i] + static_cast<float>(p.number);
}

PROBE(copy_vector) {
    reinterpret_cast<uint4*>(p.out)[threadIdx.x] = *reinterpret_cast<const uint4*>(p.source);
}

PROBE(load_cached) {
    const auto* source = reinterpret_cast<const float4*>(p.source);
    p.out[blockIdx.x * blockDim.x + threadIdx.x] = __ldg(source).w;
}

// Writes 64 values, and reads the one at `number`.
PROBE(read_shared) {
    __shared__ float values[128];
    float* unchecked = values;
    values[threadIdx.x] = 1;
    __syncthreads();
    p.out[threadIdx.x] = unchecked[p.number];
}

// Reads before it writes, so it would see the last block's values.
PROBE(reuse_shared) {
    __shared__ float values[64];
    p.out[blockIdx.x * blockDim.x + threadIdx.x] = values[threadIdx.x];
    values[threadIdx.x] = 1;
}

PROBE(index_local) {
    float values[4] = {};
    values[p.number] = 1;
    p.out[threadIdx.x] = values[threadIdx.x % 4];
}

// ---- Order ----

// Threads swap with the one at a distance of `number`, twice. The arguments are the waits after the
// first write and after the first read.
template <class First, class Second>
__device__ void swap_twice(const Probe& p, const First& first, const Second& second) {
    __shared__ float values[64];
    values[threadIdx.x] = p.source[threadIdx.x];
    first();
    const float swapped = values[threadIdx.x ^ p.number];
    second();
    values[threadIdx.x] = 2 * swapped;
    __syncthreads();
    p.out[threadIdx.x] = values[threadIdx.x];
}

PROBE(swap_with_barriers) {
    swap_twice(p, [] { __syncthreads(); }, [] { __syncthreads(); });
}
PROBE(swap_with_warp_syncs) {
    swap_twice(p, [] { __syncwarp(); }, [] { __syncwarp(); });
}
PROBE(swap_without_first_wait) {
    swap_twice(p, [] {}, [] { __syncthreads(); });
}
PROBE(swap_without_second_wait) {
    swap_twice(p, [] { __syncthreads(); }, [] {});
}

// Neighbouring bytes of one word belong to different threads, which is no race.
PROBE(write_bytes) { reinterpret_cast<char*>(p.out)[threadIdx.x] = static_cast<char>(threadIdx.x); }

PROBE(write_from_every_block) { p.out[threadIdx.x] = static_cast<float>(blockIdx.x); }

// Each thread records when its turn came. `source` is a counter.
PROBE(take_ticket) {
    p.out[blockIdx.x * blockDim.x + threadIdx.x] = atomicAdd(const_cast<float*>(p.source), 1.0F);
}

// Each block writes 64 values, and the last to do so adds them all into the first 64. `source` is a
// counter. A `number` from 1 to 4 spoils one of the waits.
PROBE(sum_in_last_block) {
    __shared__ bool is_last;
    p.out[blockIdx.x * blockDim.x + threadIdx.x] = static_cast<float>(blockIdx.x);
    if (p.number != 1) __syncthreads();
    if (threadIdx.x == 0) {
        if (p.number != 2) __threadfence();
        auto* counter = reinterpret_cast<unsigned*>(const_cast<float*>(p.source));
        is_last = atomicInc(counter, gridDim.x - 1) == gridDim.x - 1;
        if (p.number != 3 && p.number != 4) __threadfence();
    }
    __syncthreads();
    if (threadIdx.x == 0 && p.number == 4) __threadfence();
    if (!is_last) return;
    float sum = 0;
    for (unsigned block = 0; block < gridDim.x; ++block)
        sum += p.out[block * blockDim.x + threadIdx.x];
    p.out[threadIdx.x] = sum;
}

PROBE(leave_before_barrier) {
    if (threadIdx.x == p.number) return;
    __syncthreads();
}

PROBE(split_barrier) {
    if (threadIdx.x < 32) {
        __syncthreads();
        p.out[threadIdx.x] = 1;
    } else {
        p.out[threadIdx.x] = 2;
        __syncthreads();
    }
}

// ---- Warps ----

PROBE(exchange) {
    float* out = p.out + 6 * threadIdx.x;
    const float own = static_cast<float>(threadIdx.x);
    out[0] = __shfl_xor_sync(kAllLanes, own, 5);
    out[1] = __shfl_sync(kAllLanes, own, 3, 8);
    out[2] = __shfl_down_sync(kAllLanes, own, 2);
    out[3] = __shfl_up_sync(kAllLanes, own, 2, 16);
    out[4] = static_cast<float>(__ballot_sync(kAllLanes, threadIdx.x % 32 < 5));
    out[5] = __shfl_xor_sync(threadIdx.x % 32 < 16 ? 0xFFFFU : 0xFFFF0000U, own, 1);
}

PROBE(shuffle_in_branch) {
    if (threadIdx.x % 2 == 0) p.out[threadIdx.x] = __shfl_xor_sync(kAllLanes, 1.0F, 2);
    __syncthreads();
}

PROBE(shuffle_from_ended_lane) {
    if (threadIdx.x % 2 == 0) p.out[threadIdx.x] = __shfl_xor_sync(kAllLanes, 1.0F, 1);
}

// One thread. Results that the CUDA manuals define, in the order that the test lists them.
PROBE(arithmetic) {
    auto* out = reinterpret_cast<int*>(p.out);
    const int bytes = static_cast<int>(p.number);
    out[0] = __dp4a(bytes, 0x0102FF80, 7);
    out[1] = static_cast<int>(__byte_perm(bytes, 0x44332211U, 0x7403U));
    for (int i = 0; i < 4; ++i) {
        out[2 + i] = __float2int_rn(p.source[i]);
        out[6 + i] = __half_as_ushort(__float2half_rn(p.source[i])) & 0x7E00;
    }
    out[10] = __float_as_int(__fdividef(1.0F, p.source[2]));
}

// ---- Tensor cores. Blocks of 32 threads. ----

// out = A * B + out, where `source` holds A by rows and then B by columns, as halves.
PROBE(multiply) {
    const auto* halves = reinterpret_cast<const __half*>(p.source);
    wmma::fragment<wmma::matrix_a, 16, 16, 16, __half, wmma::row_major> left;
    wmma::fragment<wmma::matrix_b, 16, 16, 16, __half, wmma::col_major> right;
    Sums sums;
    wmma::load_matrix_sync(left, halves, static_cast<unsigned>(p.number));
    wmma::load_matrix_sync(right, halves + 256, 16);
    wmma::load_matrix_sync(sums, p.out, 16, wmma::mem_row_major);
    __syncwarp();
    wmma::mma_sync(sums, left, right, sums);
    wmma::store_matrix_sync(p.out, sums, 16, wmma::mem_row_major);
}

// Writes each lane's elements in turn. Each lane adds `number` times its index to the pointer.
PROBE(show_fragment) {
    Sums sums;
    wmma::load_matrix_sync(sums, p.source + p.number * threadIdx.x, 16, wmma::mem_row_major);
    for (int i = 0; i < Sums::num_elements; ++i) p.out[8 * threadIdx.x + i] = sums.x[i];
}

PROBE(read_fragment_too_soon) {
    __shared__ __align__(32) float values[256];
    Sums sums;
    wmma::fill_fragment(sums, 1.0F);
    wmma::store_matrix_sync(values, sums, 16, wmma::mem_row_major);
    p.out[threadIdx.x] = values[threadIdx.x];
}

#if __CUDA_ARCH__ >= 800
#include "kernels/ptx_probes.cuh"
#endif

#include "kernels/traffic_probes.cuh"

// ---- Limits ----

extern "C" __global__ void __launch_bounds__(128) bounded(const Probe) {}

// Holds more values across a barrier than 1024 threads have registers for.
PROBE(many_registers) {
    float values[96];
#pragma unroll
    for (int i = 0; i < 96; ++i) values[i] = p.out[i * blockDim.x + threadIdx.x];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < 96; ++i) p.out[i * blockDim.x + threadIdx.x] = values[95 - i];
}

#ifdef SF_SOURCES_SYMBOL
extern "C" {
__device__ int SF_SOURCES_SYMBOL;
}
#endif
