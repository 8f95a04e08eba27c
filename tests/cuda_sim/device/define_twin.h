// Makes a twin of the kernels in the file that includes this.
#pragma once

#include "device/access_checks.h"
#include "device/block.h"
#include "device/shared_memory.h"

namespace sim {

#ifdef __SANITIZE_THREAD__
const bool kIsInstrumented = true;
#else
const bool kIsInstrumented = false;
#endif

// Not instrumented, since the parameter comes from the driver's own memory.
template <class Parameter, void (*Kernel)(Parameter)>
[[gnu::no_sanitize("thread", "alignment")]] void run_kernel(const void* parameter) {
    Kernel(*static_cast<const Parameter*>(parameter));
}

}  // namespace sim

#define SIM_KERNEL(name, Parameter) \
    sim::TwinKernel{#name, sizeof(Parameter), sim::run_kernel<Parameter, name>},

// `kernels` is a list of SIM_KERNEL.
#define SIM_DEFINE_TWIN(kernels)                                                           \
    const sim::Twin* sim_gpu_twin() {                                                      \
        static constexpr sim::TwinKernel kKernels[] = {kernels};                           \
        static constexpr sim::Twin kTwin = {SIM_SOURCES_SYMBOL, kKernels, sim::run_launch, \
                                            sim::fail_at_protected_page};                  \
        sim::find_shared_variables();                                                      \
        return &kTwin;                                                                     \
    }
