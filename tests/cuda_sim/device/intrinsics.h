// What the built-ins call. These are compiled apart from the kernels, and so never instrumented.
#pragma once

#include "common/twin.h"

namespace sim {

constexpr int kLanes = 32;
constexpr unsigned kWholeWarp = 0xFFFFFFFFU;
constexpr size_t kSharedSpacing = size_t{128} << 10;

inline int lane_of(const Extent& thread, const Extent& block) {
    return static_cast<int>((thread.x + block.x * (thread.y + block.y * thread.z)) % kLanes);
}

// ---- block.cpp ----

void sync_block(int line);

// ---- fences.cpp ----

void fence();

// ---- warp_exchange.cpp ----

void sync_warp(unsigned mask);
uint64_t shuffle(unsigned mask, uint64_t value, int source_lane);
unsigned ballot(unsigned mask, bool holds);

// ---- tensor_cores.cpp. Each fragment is the calling lane's share. ----

void load_operand(void* fragment, const void* source, unsigned stride, bool by_column);
void load_sums(float* fragment, const float* source, unsigned stride, bool by_column);
void store_sums(const float* fragment, float* target, unsigned stride, bool by_column);
void multiply_add(float* result, const void* left, const void* right, const float* sums);

// ---- mma_sync.cpp. Operands and results are the calling lane's registers. ----

struct Words {
    uint32_t x = 0, y = 0, z = 0, w = 0;
};

// N is always 8.
enum class Mma { kBytesM8K16, kBytesM16K16, kBytesM16K32, kHalvesM16K8, kHalvesM16K16 };

template <Mma Shape>
Words mma(Words sums, Words a, uint32_t b0, uint32_t b1);
Words load_matrices(const void* row, bool is_transposed);

// ---- async_copies.cpp ----

template <size_t Bytes>
void start_copy(void* to, const void* from);
void commit_copies();
void wait_for_copies(unsigned pending_groups);

// ---- access_checks.cpp ----

struct Loaded {
    uint64_t low, high;
};

// `code` is the place in the kernel that loads.
template <size_t Bytes>
Loaded load_read_only(const void* pointer, const void* code);

template <size_t Bytes>
[[gnu::noipa]] Loaded load_read_only(const void* pointer) {
    return load_read_only<Bytes>(pointer, __builtin_return_address(0));
}

void check_atomic(const void* pointer, size_t bytes);
[[noreturn]] void fail_misaligned(const void* pointer, size_t alignment);

inline void require_aligned(const void* pointer, size_t alignment) {
    if (reinterpret_cast<uintptr_t>(pointer) % alignment != 0) fail_misaligned(pointer, alignment);
}

}  // namespace sim
