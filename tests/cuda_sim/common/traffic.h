// What kernels ask of memory. docs/gpu-simulator.md defines each count.
#pragma once

#include <cstdint>
#include <string>

namespace sim {

#define SIM_TRAFFIC_COUNTS(X) \
    X(loaded_bytes)           \
    X(loaded_sectors)         \
    X(used_bytes)             \
    X(broadcast_loads)        \
    X(shared_requests)        \
    X(bank_conflicts)

struct Traffic {
#define SIM_FIELD(name) uint64_t name = 0;
    SIM_TRAFFIC_COUNTS(SIM_FIELD)
#undef SIM_FIELD

    void operator+=(const Traffic& other) {
#define SIM_ADD(name) name += other.name;
        SIM_TRAFFIC_COUNTS(SIM_ADD)
#undef SIM_ADD
    }

    // "name=N " for each count.
    std::string describe() const {
        std::string counts;
#define SIM_PRINT(name) counts += #name "=" + std::to_string(name) + " ";
        SIM_TRAFFIC_COUNTS(SIM_PRINT)
#undef SIM_PRINT
        return counts;
    }
};

}  // namespace sim
