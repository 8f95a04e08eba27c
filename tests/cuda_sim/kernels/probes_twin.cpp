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

SIM_DEFINE_TWIN(PROBES(SIM_KERNEL))
