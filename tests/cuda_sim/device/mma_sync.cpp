// mma.sync and ldmatrix. The last lane to arrive does the work of the whole warp.
//
// Unlike wmma's, their lane layouts are specified. test_sim_ptx.py holds these to CUTLASS's.

#include <cuda_fp16.h>

#include <bit>
#include <cstring>
#include <type_traits>

#include "device/access_checks.h"
#include "device/block.h"

namespace sim {
namespace {

constexpr int kMembers = 4;  // Lanes that share a row of A or a column of B.
constexpr int kGroups = kLanes / kMembers;

struct MmaCall : WarpCall {
    uint32_t sums[4];
    uint32_t a[4];
    uint32_t b[2];
};

float value_of(int8_t item) { return item; }
float value_of(__half item) { return __half2float(item); }

// Sums of 32 products of bytes are exact in a float, so one routine serves both types.
template <class Item, int M, int K>
void complete_mma(WarpCall* const* calls, unsigned lanes) {
    require_whole_warp("mma.sync", lanes);
    constexpr int kWordItems = 4 / sizeof(Item);
    constexpr int kRowParts = M / kGroups;
    constexpr int kDepthParts = K / (kMembers * kWordItems);

    Item a_items[M * K], b_items[kGroups * K];  // By rows, and by columns.
    for (int lane = 0; lane < kLanes; ++lane) {
        const auto& call = *static_cast<MmaCall*>(calls[lane]);
        for (int part = 0; part < kDepthParts; ++part) {
            const int place =
                lane / kMembers * K + (part * kMembers + lane % kMembers) * kWordItems;
            std::memcpy(b_items + place, &call.b[part], 4);
            for (int down = 0; down < kRowParts; ++down) {
                std::memcpy(a_items + down * kGroups * K + place, &call.a[part * kRowParts + down],
                            4);
            }
        }
    }
    float a[M * K];
    for (int i = 0; i < M * K; ++i) a[i] = value_of(a_items[i]);

    using Row [[gnu::vector_size(kGroups * sizeof(float))]] = float;
    Row products[M] = {};
    for (int k = 0; k < K; ++k) {
        Row b;
#pragma GCC unroll 8
        for (int column = 0; column < kGroups; ++column) {
            b[column] = value_of(b_items[column * K + k]);
        }
#pragma GCC unroll 16
        for (int row = 0; row < M; ++row) products[row] += a[row * K + k] * b;
    }

    for (int lane = 0; lane < kLanes; ++lane) {
        uint32_t* sums = static_cast<MmaCall*>(calls[lane])->sums;
#pragma GCC unroll 4
        for (int i = 0; i < 2 * kRowParts; ++i) {
            const float product =
                products[lane / kMembers + i / 2 * kGroups][lane % kMembers * 2 + i % 2];
            if constexpr (std::is_same_v<Item, int8_t>) {
                sums[i] += static_cast<int>(product);
            } else {
                sums[i] = std::bit_cast<uint32_t>(std::bit_cast<float>(sums[i]) + product);
            }
        }
    }
}

// In the order of Mma.
constexpr WarpCall::Operation kMmaOperations[] = {{"mma.sync", complete_mma<int8_t, 8, 16>},
                                                  {"mma.sync", complete_mma<int8_t, 16, 16>},
                                                  {"mma.sync", complete_mma<int8_t, 16, 32>},
                                                  {"mma.sync", complete_mma<__half, 16, 8>},
                                                  {"mma.sync", complete_mma<__half, 16, 16>}};

struct MatrixLoad : WarpCall {
    const uint16_t* row;
    uint32_t out[4] = {};
};

template <bool IsTransposed>
void complete_matrix_load(WarpCall* const* calls, unsigned lanes) {
    require_whole_warp("ldmatrix", lanes);
    const auto row = [&](int lane) { return static_cast<MatrixLoad*>(calls[lane])->row; };
    for (int lane = 0; lane < kLanes; ++lane) {
        const int group = lane / kMembers, pair = lane % kMembers * 2;
        for (int matrix = 0; matrix < 4; ++matrix) {
            const int top = matrix * kGroups;
            const uint32_t low = IsTransposed ? row(top + pair)[group] : row(top + group)[pair];
            const uint32_t high =
                IsTransposed ? row(top + pair + 1)[group] : row(top + group)[pair + 1];
            static_cast<MatrixLoad*>(calls[lane])->out[matrix] = low | high << 16;
        }
    }
}

constexpr WarpCall::Operation kLoadMatrices = {"ldmatrix", complete_matrix_load<false>};
constexpr WarpCall::Operation kLoadTransposed = {"ldmatrix", complete_matrix_load<true>};

}  // namespace

template <Mma Shape>
Words mma(Words sums, Words a, uint32_t b0, uint32_t b1) {
    MmaCall call = {{&kMmaOperations[static_cast<int>(Shape)], kWholeWarp},
                    {sums.x, sums.y, sums.z, sums.w},
                    {a.x, a.y, a.z, a.w},
                    {b0, b1}};
    meet(call);
    return std::bit_cast<Words>(call.sums);
}

template Words mma<Mma::kBytesM8K16>(Words, Words, uint32_t, uint32_t);
template Words mma<Mma::kBytesM16K16>(Words, Words, uint32_t, uint32_t);
template Words mma<Mma::kBytesM16K32>(Words, Words, uint32_t, uint32_t);
template Words mma<Mma::kHalvesM16K8>(Words, Words, uint32_t, uint32_t);
template Words mma<Mma::kHalvesM16K16>(Words, Words, uint32_t, uint32_t);

Words load_matrices(const void* row, bool is_transposed) {
    request_shared("ldmatrix", row, sizeof(Words), __builtin_return_address(0));
    check_warp_access(row, sizeof(Words), Access::kRead);
    MatrixLoad call = {{is_transposed ? &kLoadTransposed : &kLoadMatrices, kWholeWarp},
                       static_cast<const uint16_t*>(row)};
    meet(call);
    return std::bit_cast<Words>(call.out);
}

}  // namespace sim
