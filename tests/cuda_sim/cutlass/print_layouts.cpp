// Prints the lane layouts that CUTLASS states. Each line is an instruction, an operand, and for
// each lane in turn the place in the operand of each item that the lane holds.

#include <cstdio>
#include <cute/atom/copy_traits_sm75.hpp>
#include <cute/atom/mma_traits_sm75.hpp>
#include <cute/atom/mma_traits_sm80.hpp>

template <class Layout>
void print_layout(const char* instruction, const char* operand) {
    const Layout layout;
    std::printf("%s %s", instruction, operand);
    for (int lane = 0; lane < cute::size<0>(layout); ++lane) {
        for (int item = 0; item < cute::size<1>(layout); ++item) {
            std::printf(" %d", static_cast<int>(layout(lane, item)));
        }
    }
    std::printf("\n");
}

// Places count down the columns of A (M by K), of B (N by K) and of the sums (M by N).
template <class Operation>
void print_product(const char* instruction) {
    using Traits = cute::MMA_Traits<Operation>;
    print_layout<typename Traits::ALayout>(instruction, "a");
    print_layout<typename Traits::BLayout>(instruction, "b");
    print_layout<typename Traits::CLayout>(instruction, "sums");
}

// Items are bits.
template <class Operation>
void print_copy(const char* instruction) {
    using Traits = cute::Copy_Traits<Operation>;
    print_layout<typename Traits::SrcLayout>(instruction, "source");
    print_layout<typename Traits::DstLayout>(instruction, "target");
}

int main() {
    print_product<cute::SM75_8x8x16_S32S8S8S32_TN>("mma_s8_m8n8k16");
    print_product<cute::SM80_16x8x16_S32S8S8S32_TN>("mma_s8_m16n8k16");
    print_product<cute::SM80_16x8x32_S32S8S8S32_TN>("mma_s8_m16n8k32");
    print_product<cute::SM75_16x8x8_F32F16F16F32_TN>("mma_f16_m16n8k8");
    print_product<cute::SM80_16x8x16_F32F16F16F32_TN>("mma_f16_m16n8k16");
    print_copy<cute::SM75_U32x4_LDSM_N>("load_matrices");
    print_copy<cute::SM75_U16x8_LDSM_T>("load_matrices_transposed");
}
