// Probes of the counts of sectors and bank conflicts. In each, the lanes of a warp use items that
// are `number` apart.
#pragma once

template <class T>
__device__ void load_spaced(const Probe& p) {
    const T item = reinterpret_cast<const T*>(p.source)[p.number * threadIdx.x];
    reinterpret_cast<T*>(p.out)[threadIdx.x] = item;
}

PROBE(load_words) { load_spaced<float>(p); }
PROBE(load_vectors) { load_spaced<float4>(p); }

PROBE(load_cached_words) { p.out[threadIdx.x] = __ldg(p.source + p.number * threadIdx.x); }

// Lane i makes i + 1 loads, each of a row of 32 words.
PROBE(load_triangle) {
    float sum = 0;
    for (unsigned row = 0; row <= threadIdx.x; ++row) sum += p.source[32 * row + threadIdx.x];
    p.out[threadIdx.x] = sum;
}

// Fills 4 KB without a conflict, in 8 requests, and then makes one more.
template <class T>
__device__ T read_spaced(const Probe& p) {
    __shared__ float4 values[256];
    for (unsigned i = threadIdx.x; i < 256; i += 32) values[i] = make_float4(1, 2, 3, p.number);
    __syncthreads();
    return reinterpret_cast<const T*>(values)[p.number * threadIdx.x];
}

PROBE(read_shared_bytes) { p.out[threadIdx.x] = read_spaced<unsigned char>(p); }
PROBE(read_shared_words) { p.out[threadIdx.x] = read_spaced<float>(p); }

// These use each part on its own, which must not make a request of each.
PROBE(read_shared_pairs) {
    const float2 pair = read_spaced<float2>(p);
    p.out[threadIdx.x] = pair.x * pair.y;
}

PROBE(read_shared_vectors) {
    const float4 vector = read_spaced<float4>(p);
    p.out[threadIdx.x] = vector.x * vector.y + vector.z * vector.w;
}

PROBE(write_shared_words) {
    __shared__ float values[1024];
    values[p.number * threadIdx.x] = 1;
    __syncthreads();
    p.out[threadIdx.x] = values[0];
}

#if __CUDA_ARCH__ >= 800
PROBE(copy_vectors_async) {
    __shared__ float4 values[256];
    const unsigned at = p.number * threadIdx.x;
    ptx::copy_async<16>(values + at, p.source + 4 * at);
    ptx::commit_copies();
    ptx::wait_for_copies<0>();
}
#endif
