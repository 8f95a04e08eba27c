// What orders one block's accesses before another's: a fence and then an atomic in the first, and
// an atomic at the same address and then a fence in the second.
#pragma once

#include <cstdint>

namespace sim {

// Of the running thread, in global memory.
void note_atomic(uintptr_t address);

// Whether an earlier block's access, by `thread` at `time`, is ordered before the running thread's.
bool is_handed_over(unsigned thread, uint64_t time);

}  // namespace sim
