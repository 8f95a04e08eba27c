#include "driver/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "driver/errors.h"

namespace sim {
namespace {

constexpr size_t kAlignment = 256;  // All that cuMemAlloc promises.
constexpr size_t kSlotBytes = RegionMap::kSlotBytes;
constexpr int kReserveFlags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

size_t round_up(size_t value, size_t step) { return (value + step - 1) / step * step; }

// The whole pages under an allocation.
struct Pages {
    void* start;
    size_t bytes;

    explicit Pages(const Region& region) {
        static const size_t page = sysconf(_SC_PAGESIZE);
        start = reinterpret_cast<void*>(region.base / page * page);
        bytes = round_up(region.base % page + region.size, page);
    }

    bool protect(int access) const { return mprotect(start, bytes, access) == 0; }
};

// With room for a guard on both sides, so that a near miss is blamed on the right allocation.
constexpr size_t kLeadingGuard = size_t{64} << 10;
size_t slots_for(size_t bytes) { return (bytes + 4 * kLeadingGuard) / kSlotBytes + 1; }

}  // namespace

bool Allocation::is_computed(uintptr_t address) const {
    const auto& page = pages[(address - base) / PageHistory::kBytes];
    return page && page->was_written((address - base) % PageHistory::kBytes);
}

void Allocation::note_copy(uintptr_t address, size_t bytes, const Allocation* source,
                           uintptr_t from) {
    constexpr Stamp kLongAgo = 1;
    for (size_t done = 0; done < bytes;) {
        const size_t offset = address - base + done;
        const size_t in_page = offset % PageHistory::kBytes;
        // Word by word where the words can differ.
        const size_t part =
            std::min(bytes - done, source ? 4 - offset % 4 : PageHistory::kBytes - in_page);
        const bool is_from_kernel = source && source->is_computed(from + done);
        if (is_from_kernel || pages[offset / PageHistory::kBytes]) {
            const auto [first, end] = written_page(offset).records(in_page, part);
            std::fill(first, end, Accesses{is_from_kernel ? kLongAgo : 0, 0});
        }
        done += part;
    }
}

Memory::Memory() : slots_(RegionMap::kSlots) {
    void* range =
        mmap(nullptr, (RegionMap::kSlots + 1) * kSlotBytes, PROT_NONE, kReserveFlags, -1, 0);
    if (range == MAP_FAILED) {
        std::perror("sim-gpu: cannot reserve addresses for device memory");
        std::abort();
    }
    map_ = {round_up(reinterpret_cast<uintptr_t>(range), kSlotBytes), slots_.data()};
}

size_t Memory::find_free_slots(size_t count) {
    size_t free_run = 0;
    for (size_t looked = 0; looked < 2 * RegionMap::kSlots; ++looked) {
        if (next_slot_ == RegionMap::kSlots) next_slot_ = free_run = 0;
        free_run = slots_[next_slot_++] == nullptr ? free_run + 1 : 0;
        if (free_run == count) return next_slot_ - count;
    }
    throw Error{kOutOfMemory};
}

Allocation& Memory::allocate(size_t bytes, int device, int owner) {
    if (bytes >= RegionMap::kSlots * kSlotBytes) throw Error{kOutOfMemory};
    const size_t slot = find_free_slots(slots_for(bytes));
    const uintptr_t end =
        map_.base + slot * kSlotBytes + kLeadingGuard + round_up(bytes, kLeadingGuard);
    const uintptr_t base = end - round_up(bytes, kAlignment);
    Allocation fresh = {Region(base, bytes, device), owner};

    const Pages pages(fresh);
    if (!pages.protect(PROT_READ | PROT_WRITE)) throw Error{kOutOfMemory};
    // Huge pages make it much cheaper to fill a model's memory, and to protect it after each wait.
    if (bytes > 2 * kSlotBytes) madvise(pages.start, pages.bytes, MADV_HUGEPAGE);
    std::memset(pages.start, kPoison, pages.bytes);
    if (!fresh.is_pinned()) pages.protect(PROT_NONE);
    // A forked child cannot count on having pinned memory.
    if (fresh.is_pinned()) madvise(pages.start, pages.bytes, MADV_DONTFORK);

    Allocation& allocation = allocations_.emplace(base, std::move(fresh)).first->second;
    std::fill_n(&slots_[slot], slots_for(bytes), &allocation);
    return allocation;
}

void Memory::free(Allocation& allocation) {
    const Pages pages(allocation);
    mmap(pages.start, pages.bytes, PROT_NONE, kReserveFlags | MAP_FIXED, -1, 0);
    std::fill_n(&slots_[(allocation.base - map_.base) / kSlotBytes], slots_for(allocation.size),
                nullptr);
    allocations_.erase(uintptr_t{allocation.base});
}

size_t Memory::free_all_of(int owner) {
    const size_t before = allocations_.size();
    for (auto next = allocations_.begin(); next != allocations_.end();) {
        Allocation& allocation = (next++)->second;
        if (allocation.owner == owner) free(allocation);
    }
    return before - allocations_.size();
}

Allocation* Memory::find(uintptr_t address, size_t bytes) const {
    Region* region = map_.near(address);
    return region && region->holds(address, bytes) ? static_cast<Allocation*>(region) : nullptr;
}

size_t Memory::bytes_on(int device) const {
    size_t bytes = 0;
    for (const auto& [base, allocation] : allocations_) {
        if (allocation.device == device) bytes += allocation.size;
    }
    return bytes;
}

void Memory::open(Allocation& allocation) {
    if (allocation.is_open || allocation.is_pinned()) return;
    if (!Pages(allocation).protect(PROT_READ | PROT_WRITE)) throw Error{kOutOfMemory};
    allocation.is_open = true;
}

void Memory::open_device(int device) {
    for (auto& [base, allocation] : allocations_) {
        if (allocation.device == device) open(allocation);
    }
}

void Memory::close_all() {
    for (auto& [base, allocation] : allocations_) {
        if (allocation.is_open) Pages(allocation).protect(PROT_NONE);
        allocation.is_open = false;
    }
}

}  // namespace sim
