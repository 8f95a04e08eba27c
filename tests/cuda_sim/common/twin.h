// What the driver sees of a twin: a library of kernels compiled for the host, with all that it
// takes to run them.
#pragma once

#include <span>
#include <string>

#include "common/region.h"
#include "common/traffic.h"

namespace sim {

struct Extent {
    unsigned x, y, z;

    uint64_t count() const { return uint64_t{x} * y * z; }
};

struct TwinKernel {
    const char* name;
    size_t parameter_bytes;
    void (*run)(const void* parameter);
};

struct Launch {
    const TwinKernel* kernel;
    const void* parameter;
    Extent grid;
    Extent block;
    int device;
    RegionMap memory;
    uint64_t seed;  // Decides the order of blocks, warps and lanes.
};

struct Outcome {
    int code = 0;
    std::string message;
    Traffic traffic = {};
};

struct Twin {
    const char* sources_symbol;
    std::span<const TwinKernel> kernels;
    // One launch at a time.
    Outcome (*run)(const Launch& launch);
    // Called from the signal handler when a kernel touches a protected page. Ends `run`.
    void (*abandon_at)(uintptr_t address);
};

}  // namespace sim

extern "C" [[gnu::visibility("default")]] const sim::Twin* sim_gpu_twin();
