// Loads and runs the kernels that were compiled for the host.
#pragma once

#include "common/twin.h"

namespace sim {

// From the folder of the stand-in itself. Throws Violation if it has not been built.
const Twin& load_twin(const std::string& name);

Outcome run_twin(const Twin& twin, const Launch& launch);

// From now on a protected page ends the kernel that touches it. If the host touches device memory,
// that is explained before the process dies of it, as it would on hardware.
void catch_page_faults(const RegionMap& memory);

}  // namespace sim
