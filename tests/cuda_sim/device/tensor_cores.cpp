// wmma. The last lane to arrive does the work of the whole warp.

#include <cuda_fp16.h>

#include <cstring>

#include "common/codes.h"
#include "common/text.h"
#include "device/access_checks.h"
#include "device/block.h"

namespace sim {
namespace {

constexpr int kSide = 16;
constexpr int kElements = kSide * kSide;
constexpr int kLaneElements = kElements / kLanes;
constexpr int kGroup = 4;

// Which lane holds which element is unspecified, so this matches no card: a lane has two groups of
// neighbours, from different rows and columns.
constexpr int group_start(int lane, int group) {
    return ((2 * lane + group) * 37 + 11) % (kElements / kGroup) * kGroup;
}

template <class T>
void deal_out(const T* matrix, int lane, T* share) {
    for (int group = 0; group < 2; ++group) {
        std::memcpy(share + group * kGroup, matrix + group_start(lane, group), kGroup * sizeof(T));
    }
}

template <class T>
void collect(T* matrix, int lane, const T* share) {
    for (int group = 0; group < 2; ++group) {
        std::memcpy(matrix + group_start(lane, group), share + group * kGroup, kGroup * sizeof(T));
    }
}

struct Transfer : WarpCall {
    void* fragment;
    void* memory;
    unsigned stride;
    bool by_column;
};

const Transfer& transfer(WarpCall* call) { return *static_cast<Transfer*>(call); }

template <class T>
const Transfer& checked_transfer(WarpCall* const* calls, unsigned lanes, Access access) {
    require_whole_warp("wmma", lanes);
    const Transfer& first = transfer(calls[0]);
    for (int lane = 1; lane < kLanes; ++lane) {
        const Transfer& other = transfer(calls[lane]);
        if (other.memory != first.memory || other.stride != first.stride ||
            other.by_column != first.by_column) {
            fail(kLaunchFailed, text("lanes 0 and %d give wmma different arguments", lane));
        }
    }
    if (reinterpret_cast<uintptr_t>(first.memory) % 32 != 0) {
        fail(kMisalignedAddress, text("wmma pointer %p is not aligned to 32 bytes", first.memory));
    }
    if (first.stride * sizeof(T) % 16 != 0) {
        fail(kMisalignedAddress,
             text("wmma stride of %zu bytes is not a multiple of 16", first.stride * sizeof(T)));
    }
    for (size_t line = 0; line < kSide; ++line) {
        check_warp_access(static_cast<T*>(first.memory) + line * first.stride, kSide * sizeof(T),
                          access);
    }
    return first;
}

template <class T>
void copy_matrix(T* to, size_t to_stride, const T* from, size_t from_stride, bool transpose) {
    for (size_t row = 0; row < kSide; ++row) {
        if (!transpose) {
            std::memcpy(to + row * to_stride, from + row * from_stride, kSide * sizeof(T));
            continue;
        }
        for (size_t column = 0; column < kSide; ++column) {
            to[row * to_stride + column] = from[column * from_stride + row];
        }
    }
}

template <class T, int Copies>
void complete_load(WarpCall* const* calls, unsigned lanes) {
    const Transfer& call = checked_transfer<T>(calls, lanes, Access::kRead);
    T matrix[kElements];
    copy_matrix(matrix, kSide, static_cast<T*>(call.memory), call.stride, call.by_column);
    for (int lane = 0; lane < kLanes; ++lane) {
        for (int copy = 0; copy < Copies; ++copy) {
            deal_out(matrix, lane,
                     static_cast<T*>(transfer(calls[lane]).fragment) + copy * kLaneElements);
        }
    }
}

void complete_store(WarpCall* const* calls, unsigned lanes) {
    const Transfer& call = checked_transfer<float>(calls, lanes, Access::kWrite);
    float matrix[kElements];
    for (int lane = 0; lane < kLanes; ++lane) {
        collect(matrix, lane, static_cast<float*>(transfer(calls[lane]).fragment));
    }
    copy_matrix(static_cast<float*>(call.memory), call.stride, matrix, kSide, call.by_column);
}

struct Product : WarpCall {
    float* result;
    const __half* left;
    const __half* right;
    const float* sums;
};

void widen(const __half* halves, float* values) {
#ifdef __F16C__
    for (int i = 0; i < kElements; i += 8) {
        const __m128i eight = _mm_loadu_si128(reinterpret_cast<const __m128i*>(halves + i));
        _mm256_storeu_ps(values + i, _mm256_cvtph_ps(eight));
    }
#else
    for (int i = 0; i < kElements; ++i) values[i] = __half2float(halves[i]);
#endif
}

void complete_product(WarpCall* const* calls, unsigned lanes) {
    require_whole_warp("wmma", lanes);
    __half left_halves[kElements], right_halves[kElements];
    alignas(32) float left[kElements], right[kElements], sums[kElements];
    for (int lane = 0; lane < kLanes; ++lane) {
        const auto& call = *static_cast<Product*>(calls[lane]);
        collect(left_halves, lane, call.left);
        collect(right_halves, lane, call.right);
        collect(sums, lane, call.sums);
    }
    widen(left_halves, left);
    widen(right_halves, right);

    // Four rows at once keep eight independent sums in flight.
    using Eight [[gnu::vector_size(32)]] = float;
    const auto* right_rows = reinterpret_cast<const Eight*>(right);
    for (int row = 0; row < kSide; row += 4) {
        Eight tile[8];
        std::memcpy(tile, sums + row * kSide, sizeof tile);
        for (int k = 0; k < kSide; ++k) {
#pragma GCC unroll 8
            for (int i = 0; i < 8; ++i) {
                tile[i] += left[(row + i / 2) * kSide + k] * right_rows[2 * k + i % 2];
            }
        }
        std::memcpy(sums + row * kSide, tile, sizeof tile);
    }
    for (int lane = 0; lane < kLanes; ++lane) {
        deal_out(sums, lane, static_cast<Product*>(calls[lane])->result);
    }
}

constexpr WarpCall::Operation kLoadOperand = {"load_matrix_sync", complete_load<__half, 2>};
constexpr WarpCall::Operation kLoadSums = {"load_matrix_sync", complete_load<float, 1>};
constexpr WarpCall::Operation kStoreSums = {"store_matrix_sync", complete_store};
constexpr WarpCall::Operation kProduct = {"mma_sync", complete_product};

}  // namespace

void load_operand(void* fragment, const void* source, unsigned stride, bool by_column) {
    Transfer call = {
        {&kLoadOperand, kWholeWarp}, fragment, const_cast<void*>(source), stride, by_column};
    meet(call);
}

void load_sums(float* fragment, const float* source, unsigned stride, bool by_column) {
    Transfer call = {
        {&kLoadSums, kWholeWarp}, fragment, const_cast<float*>(source), stride, by_column};
    meet(call);
}

void store_sums(const float* fragment, float* target, unsigned stride, bool by_column) {
    Transfer call = {
        {&kStoreSums, kWholeWarp}, const_cast<float*>(fragment), target, stride, by_column};
    meet(call);
}

void multiply_add(float* result, const void* left, const void* right, const float* sums) {
    Product call = {{&kProduct, kWholeWarp},
                    result,
                    static_cast<const __half*>(left),
                    static_cast<const __half*>(right),
                    sums};
    meet(call);
}

}  // namespace sim
