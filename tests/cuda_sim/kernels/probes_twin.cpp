// The kernels that test the stand-in, for the host.

#include <cuda_builtins.h>

#include "device/define_twin.h"
#include "kernels/probes.cu"

#define PROBES(X)                      \
    X(add_number, Probe)               \
    X(copy_vector, Probe)              \
    X(load_cached, Probe)              \
    X(read_shared, Probe)              \
    X(reuse_shared, Probe)             \
    X(index_local, Probe)              \
    X(swap_with_barriers, Probe)       \
    X(swap_with_warp_syncs, Probe)     \
    X(swap_without_first_wait, Probe)  \
    X(swap_without_second_wait, Probe) \
    X(write_bytes, Probe)              \
    X(write_from_every_block, Probe)   \
    X(take_ticket, Probe)              \
    X(sum_in_last_block, Probe)        \
    X(leave_before_barrier, Probe)     \
    X(split_barrier, Probe)            \
    X(exchange, Probe)                 \
    X(shuffle_in_branch, Probe)        \
    X(shuffle_from_ended_lane, Probe)  \
    X(arithmetic, Probe)               \
    X(multiply, Probe)                 \
    X(show_fragment, Probe)            \
    X(read_fragment_too_soon, Probe)   \
    X(many_registers, Probe)           \
    X(bounded, Probe)

#define PTX_PROBES(X)                    \
    X(mma_s8_m8n8k16, Probe)             \
    X(mma_s8_m16n8k16, Probe)            \
    X(mma_s8_m16n8k32, Probe)            \
    X(mma_f16_m16n8k8, Probe)            \
    X(mma_f16_m16n8k16, Probe)           \
    X(load_matrices, Probe)              \
    X(load_matrices_transposed, Probe)   \
    X(load_matrices_too_soon, Probe)     \
    X(load_matrices_from_global, Probe)  \
    X(read_stage, Probe)                 \
    X(read_stage_after_barrier, Probe)   \
    X(read_open_group, Probe)            \
    X(overwrite_stage, Probe)            \
    X(read_neighbours_copy, Probe)       \
    X(copy_over_what_others_read, Probe) \
    X(copy_without_wait, Probe)

#define TRAFFIC_PROBES(X)         \
    X(load_words, Probe)          \
    X(load_vectors, Probe)        \
    X(load_cached_words, Probe)   \
    X(load_triangle, Probe)       \
    X(read_shared_bytes, Probe)   \
    X(read_shared_words, Probe)   \
    X(read_shared_pairs, Probe)   \
    X(read_shared_vectors, Probe) \
    X(write_shared_words, Probe)  \
    X(copy_vectors_async, Probe)

SIM_DEFINE_TWIN(PROBES(SIM_KERNEL) PTX_PROBES(SIM_KERNEL) TRAFFIC_PROBES(SIM_KERNEL))
