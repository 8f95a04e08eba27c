// The host's version of wmma, for 16 x 16 x 16 products of F16 with FP32 sums.
#pragma once

#include <cuda_fp16.h>

#include <type_traits>

#include "device/intrinsics.h"

namespace nvcuda::wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
enum layout_t { mem_row_major, mem_col_major };

template <class Use, int M, int N, int K, class T, class Order = void>
struct fragment;

// As on hardware, a warp holds each element of an operand twice.
template <class Use, class Order>
struct fragment<Use, 16, 16, 16, __half, Order> {
    static constexpr int num_elements = 16;
    __half x[num_elements];
};

template <>
struct fragment<accumulator, 16, 16, 16, float> {
    static constexpr int num_elements = 8;
    float x[num_elements];
};

using SumFragment = fragment<accumulator, 16, 16, 16, float>;

template <class Fragment, class T>
inline void fill_fragment(Fragment& target, T value) {
    for (auto& element : target.x) element = value;
}

template <class Use, class Order>
inline void load_matrix_sync(fragment<Use, 16, 16, 16, __half, Order>& target, const __half* source,
                             unsigned stride) {
    sim::load_operand(target.x, source, stride, std::is_same_v<Order, col_major>);
}

inline void load_matrix_sync(SumFragment& target, const float* source, unsigned stride,
                             layout_t layout) {
    sim::load_sums(target.x, source, stride, layout == mem_col_major);
}

inline void store_matrix_sync(float* target, const SumFragment& source, unsigned stride,
                              layout_t layout) {
    sim::store_sums(source.x, target, stride, layout == mem_col_major);
}

template <class LeftOrder, class RightOrder>
inline void mma_sync(SumFragment& result,
                     const fragment<matrix_a, 16, 16, 16, __half, LeftOrder>& left,
                     const fragment<matrix_b, 16, 16, 16, __half, RightOrder>& right,
                     const SumFragment& sums) {
    sim::multiply_add(result.x, left.x, right.x, sums.x);
}

}  // namespace nvcuda::wmma
