// Device memory and pinned host memory.
//
// Both come from one reserved range, in which an address is not used again until all others have
// been: so a stale pointer finds nothing. Each allocation ends at a guard page, as nearly as its
// alignment allows. Device memory is itself protected, except while the device is at work on it.
#pragma once

#include <map>

#include "common/region.h"

namespace sim {

struct Allocation : Region {
    int owner;  // The device whose context made it.
    bool is_open = false;

    bool is_pinned() const { return device == kPinnedHostMemory; }

    // Whether a kernel wrote the byte at `address`, as far as instrumentation has told.
    bool is_computed(uintptr_t address) const;
    // Records a copy into this allocation. `source` is null if no kernel can have written the data.
    void note_copy(uintptr_t address, size_t bytes, const Allocation* source, uintptr_t from);
};

class Memory {
public:
    Memory();

    // Poisoned. Throws Error if the host has no room.
    Allocation& allocate(size_t bytes, int device, int owner);
    void free(Allocation& allocation);
    // Gives how many there were.
    size_t free_all_of(int owner);

    // The allocation that holds all of the bytes, or null.
    Allocation* find(uintptr_t address, size_t bytes) const;
    size_t bytes_on(int device) const;
    const RegionMap& map() const { return map_; }

    void open(Allocation& allocation);
    void open_device(int device);
    void close_all();

private:
    size_t find_free_slots(size_t count);

    std::vector<Region*> slots_;
    RegionMap map_;
    size_t next_slot_ = 0;
    std::map<uintptr_t, Allocation> allocations_;
};

}  // namespace sim
