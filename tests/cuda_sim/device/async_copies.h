// What the scheduler needs of cp.async. Kernels reach the rest through intrinsics.h.
#pragma once

namespace sim {

// Fails the launch if the running thread, which is ending, has a copy in flight.
void require_copies_landed();

// Clears away the copies that a failed launch left in flight.
void abandon_copies();

}  // namespace sim
