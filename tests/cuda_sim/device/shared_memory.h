// The kernels' __shared__ variables, found in the twin's own symbol table.
#pragma once

#include "device/intrinsics.h"

namespace sim {

struct SharedVariable : Region {
    bool is_poisoned = false;
};

struct SharedMemory {
    uintptr_t base = 0;
    size_t span = 0;
    SharedVariable* variables = nullptr;  // One for each kSharedSpacing of the span.

    // The variable that `address` is in or shortly after.
    SharedVariable* near(uintptr_t address) const {
        return address - base < span ? variables + (address - base) / kSharedSpacing : nullptr;
    }
};

extern SharedMemory shared_memory;

void find_shared_variables();
void poison_shared_memory();

}  // namespace sim
