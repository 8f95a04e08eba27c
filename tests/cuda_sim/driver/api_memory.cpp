// Allocating and freeing.

#include "driver/api.h"
#include "driver/stream.h"

namespace sim {
namespace {

size_t free_bytes(const Machine& state, const Device& device) {
    // Under WDDM, other programs' memory is paged out to make room, so it is not counted.
    return device.card.memory_bytes - state.memory.bytes_on(device.ordinal);
}

uintptr_t allocate(Machine& state, size_t bytes, bool is_pinned) {
    Device& device = state.current_device();
    require(bytes > 0, "an allocation of no bytes");
    ++state.counters.allocs;
    const int fault = state.fault_at(Event::kAlloc);
    device.suffer(fault);
    if (fault != kSuccess && fault != Fault::kHang) throw Error{fault};
    if (!is_pinned && bytes > free_bytes(state, device)) throw Error{kOutOfMemory};
    const int where = is_pinned ? kPinnedHostMemory : device.ordinal;
    return state.memory.allocate(bytes, where, device.ordinal).base;
}

void release(Machine& state, uintptr_t address, bool is_pinned) {
    state.current_device();
    if (address == 0) return;
    Allocation* allocation = state.memory.find(address, 1);
    require(allocation && allocation->base == address && allocation->is_pinned() == is_pinned,
            "the address is not the start of a live allocation of this kind");
    Device& owner = state.device(allocation->owner);
    owner.throw_if_ruined();
    finish_all(owner);
    state.memory.free(*allocation);
}

}  // namespace

Result cuMemGetInfo_v2(size_t* free, size_t* total) {
    return enter(__func__, [&](Machine& state) {
        const Device& device = state.current_device();
        // An integrated GPU's driver counts the page cache as taken, and that fills most memory.
        output(free) = free_bytes(state, device) / (state.settings.is_integrated ? 40 : 1);
        output(total) = device.card.memory_bytes;
    });
}

Result cuMemAlloc_v2(Address* address, size_t bytes) {
    return enter(__func__,
                 [&](Machine& state) { output(address) = allocate(state, bytes, false); });
}

Result cuMemAllocHost_v2(void** pointer, size_t bytes) {
    return enter(__func__, [&](Machine& state) {
        output(pointer) = reinterpret_cast<void*>(allocate(state, bytes, true));
    });
}

Result cuMemFree_v2(Address address) {
    return enter(__func__, CallKind::kCleanup,
                 [&](Machine& state) { release(state, address, false); });
}

Result cuMemFreeHost(void* pointer) {
    return enter(__func__, CallKind::kCleanup, [&](Machine& state) {
        release(state, reinterpret_cast<uintptr_t>(pointer), true);
    });
}

}  // namespace sim
