// A piece of memory that kernels may use, with a record of who last touched each part of it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

namespace sim {

// All ones is NaN as a float, a half and a bfloat, and -1 as an index.
constexpr int kPoison = 0xFF;

// When an access was made and by whom, as device/access_checks.cpp encodes it. Zero for never.
using Stamp = uint64_t;

struct Accesses {
    Stamp write = 0;
    Stamp read = 0;
};

// Has a record for each word until an access splits one, and then for each byte.
class PageHistory {
public:
    static constexpr size_t kBytes = 4096;

    Stamp last_write = 0;

    // The records of [offset, offset + size) are [first, end).
    struct Records {
        Accesses* first;
        Accesses* end;
    };

    Records records(size_t offset, size_t size) {
        if (shift_ != 0 && (offset | size) % 4 != 0) split_words();
        return {records_.data() + (offset >> shift_),
                records_.data() + ((offset + size) >> shift_)};
    }

    // Null unless one record covers exactly this word.
    Accesses* word(size_t offset) {
        return shift_ != 0 && offset % 4 == 0 ? &records_[offset / 4] : nullptr;
    }

    bool was_written(size_t offset) const { return records_[offset >> shift_].write != 0; }

private:
    [[gnu::noinline]] void split_words() {
        std::vector<Accesses> bytes(kBytes);
        for (size_t i = 0; i < kBytes; ++i) bytes[i] = records_[i / 4];
        records_ = std::move(bytes);
        shift_ = 0;
    }

    int shift_ = 2;
    std::vector<Accesses> records_ = std::vector<Accesses>(kBytes / 4);
};

constexpr int kPinnedHostMemory = -1;

struct Region {
    uintptr_t base;
    size_t size;
    int device;  // Or kPinnedHostMemory.
    // A page gets a history when a kernel first writes to it, so weights cost nothing.
    std::vector<std::unique_ptr<PageHistory>> pages;

    Region(uintptr_t start, size_t bytes, int where)
        : base(start), size(bytes), device(where), pages(bytes / PageHistory::kBytes + 1) {}

    bool holds(uintptr_t address, size_t bytes) const {
        return address - base <= size && bytes <= size - (address - base);
    }

    PageHistory& written_page(size_t offset) {
        auto& page = pages[offset / PageHistory::kBytes];
        if (!page) page = std::make_unique<PageHistory>();
        return *page;
    }
};

// Allocations start in slots of their own, so finding the one at an address takes one look.
struct RegionMap {
    static constexpr size_t kSlotBytes = size_t{2} << 20;
    static constexpr size_t kSlots = size_t{1} << 17;

    uintptr_t base = 0;
    Region** slots = nullptr;

    bool covers(uintptr_t address) const { return address - base < kSlots * kSlotBytes; }

    // The allocation that `address` is in or close to.
    Region* near(uintptr_t address) const {
        return covers(address) ? slots[(address - base) / kSlotBytes] : nullptr;
    }
};

}  // namespace sim
