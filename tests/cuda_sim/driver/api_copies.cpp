// Copies and fills. Their addresses are checked when they are asked for, and again when they run.

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>
#include <string_view>

#include "driver/api.h"
#include "driver/stream.h"

namespace sim {
namespace {

enum class Space { kDevice, kPinned, kAnyHost };

// One end of a copy.
struct End {
    uintptr_t address;
    Space space;

    char* data() const { return reinterpret_cast<char*>(address); }

    // Null for ordinary host memory.
    Allocation* find(size_t bytes) const {
        const Memory& memory = machine().memory;
        if (space == Space::kAnyHost && address != 0 && !memory.map().covers(address))
            return nullptr;
        Allocation* allocation = memory.find(address, bytes);
        if (allocation && allocation->is_pinned() == (space != Space::kDevice)) return allocation;
        throw Violation{kInvalidValue,
                        text("%zu bytes at %#zx are not within one allocation of %s memory", bytes,
                             address, space == Space::kDevice ? "device" : "pinned host")};
    }

    Allocation* open(size_t bytes) const {
        Allocation* allocation = find(bytes);
        if (allocation != nullptr) machine().memory.open(*allocation);
        return allocation;
    }
};

End on_device(Address address) { return {address, Space::kDevice}; }
End pinned(const void* pointer) { return {reinterpret_cast<uintptr_t>(pointer), Space::kPinned}; }
End on_host(const void* pointer) { return {reinterpret_cast<uintptr_t>(pointer), Space::kAnyHost}; }

// Smaller copies hold flags and token ids, not results.
constexpr size_t kSmallestCorrupted = 64;

void corrupt(char* copy, size_t bytes, const Allocation& source, uintptr_t from) {
    Settings& settings = machine().settings;
    Faults& faults = settings.faults;
    if (faults.corruption == Corruption::kNone || bytes < kSmallestCorrupted) return;
    std::vector<size_t> offsets;
    for (size_t at = 0; at + sizeof(float) <= bytes; at += sizeof(float)) {
        if (settings.is_fast || source.is_computed(from + at)) offsets.push_back(at);
    }
    if (offsets.empty()) return;
    if (faults.clean_copies > 0) {
        --faults.clean_copies;
        return;
    }
    std::mt19937 chance(settings.seed + machine().counters.copies);
    std::normal_distribution<float> noise(1.0F, 0.3F);
    for (const size_t at : offsets) {
        float value;
        std::memcpy(&value, copy + at, sizeof value);
        value = faults.corruption == Corruption::kNan ? NAN : value * noise(chance);
        std::memcpy(copy + at, &value, sizeof value);
    }
    ++machine().counters.faults;
}

void run_copy(End to, End from, size_t bytes) {
    Allocation* target = to.open(bytes);
    const Allocation* source = from.open(bytes);
    std::memcpy(to.data(), from.data(), bytes);
    ++machine().counters.copies;
    if (from.space != Space::kDevice) {
        machine().counters.uploaded_bytes += bytes;
        target->note_copy(to.address, bytes, nullptr, 0);
    } else if (to.space != Space::kDevice) {
        machine().counters.downloaded_bytes += bytes;
        corrupt(to.data(), bytes, *source, from.address);
    } else {
        target->note_copy(to.address, bytes, source, from.address);
        machine().counters.peer_copies += target->device != source->device;
    }
}

size_t digest(End end, size_t bytes) { return std::hash<std::string_view>()({end.data(), bytes}); }

bool is_being_written(const Stream& stream, End end, size_t bytes) {
    return std::ranges::any_of(stream.pending, [&](const Work& work) {
        return std::ranges::any_of(work.uses, [&](const Use& use) {
            return use.kind == Use::kWrite && use.overlaps({Use::kRead, end.address, bytes});
        });
    });
}

// Hardware may read pinned memory at any time until the copy is done, so the host must leave it be.
std::function<void()> upload_from_pinned(const Stream& stream, End to, End from, size_t bytes) {
    const auto beside = stream.concurrent_work();
    const bool overlaps_kernel = std::ranges::count(beside, Event::kLaunch, &Work::event) > 0;
    const bool is_relayed = is_being_written(stream, from, bytes);
    return [=, before = digest(from, bytes)] {
        from.find(bytes);
        require(is_relayed || digest(from, bytes) == before,
                "pinned memory was changed before the copy from it had run");
        run_copy(to, from, bytes);
        if (overlaps_kernel) machine().counters.overlapped_bytes += bytes;
    };
}

void submit_copy(Stream& stream, End to, End from, size_t bytes) {
    if (bytes == 0) return;
    const Allocation* target = to.find(bytes);
    const Allocation* source = from.find(bytes);
    const auto is_here = [&](End end, const Allocation* allocation) {
        return end.space == Space::kDevice && allocation->device == stream.device->ordinal;
    };
    require(is_here(to, target) || is_here(from, source), "the memory is another device's");
    require(to.address + bytes <= from.address || from.address + bytes <= to.address,
            "the source and the target overlap");
    const bool is_between_devices = to.space == from.space && target->device != source->device;
    if (is_between_devices && !machine().settings.has_peer_access)
        throw Error{kPeerAccessUnsupported};
    std::function<void()> run = [=] { run_copy(to, from, bytes); };
    if (from.space == Space::kPinned) run = upload_from_pinned(stream, to, from, bytes);
    stream.submit(
        {Event::kCopy, run, {{Use::kWrite, to.address, bytes}, {Use::kRead, from.address, bytes}}});
}

Result copy_later(const char* name, End to, End from, size_t bytes, StreamObject* stream) {
    return enter(name, [&](Machine&) { submit_copy(stream_of(stream), to, from, bytes); });
}

Result copy_now(const char* name, End to, End from, size_t bytes) {
    return enter(name, [&](Machine& state) {
        submit_copy(stream_of(nullptr), to, from, bytes);
        finish(stream_of(nullptr));
        ++state.counters.syncs;
    });
}

}  // namespace

Result cuMemcpyHtoDAsync_v2(Address to, const void* from, size_t bytes, StreamObject* stream) {
    return copy_later(__func__, on_device(to), pinned(from), bytes, stream);
}

Result cuMemcpyDtoHAsync_v2(void* to, Address from, size_t bytes, StreamObject* stream) {
    return copy_later(__func__, pinned(to), on_device(from), bytes, stream);
}

Result cuMemcpyDtoDAsync_v2(Address to, Address from, size_t bytes, StreamObject* stream) {
    return copy_later(__func__, on_device(to), on_device(from), bytes, stream);
}

// An address says which context it is from, so the two that are passed add nothing.
Result cuMemcpyPeerAsync(Address to, ContextObject*, Address from, ContextObject*, size_t bytes,
                         StreamObject* stream) {
    return copy_later(__func__, on_device(to), on_device(from), bytes, stream);
}

Result cuMemcpyHtoD_v2(Address to, const void* from, size_t bytes) {
    return copy_now(__func__, on_device(to), on_host(from), bytes);
}

Result cuMemcpyDtoH_v2(void* to, Address from, size_t bytes) {
    return copy_now(__func__, on_host(to), on_device(from), bytes);
}

Result cuMemcpyDtoD_v2(Address to, Address from, size_t bytes) {
    return copy_now(__func__, on_device(to), on_device(from), bytes);
}

Result cuMemcpyPeer(Address to, ContextObject*, Address from, ContextObject*, size_t bytes) {
    return copy_now(__func__, on_device(to), on_device(from), bytes);
}

Result cuMemsetD8Async(Address address, unsigned char value, size_t bytes, StreamObject* handle) {
    return enter(__func__, [&](Machine&) {
        Stream& stream = stream_of(handle);
        if (bytes == 0) return;
        const End to = on_device(address);
        require(to.find(bytes)->device == stream.device->ordinal, "the memory is another device's");
        stream.submit({std::nullopt,
                       [=] {
                           to.open(bytes)->note_copy(to.address, bytes, nullptr, 0);
                           std::memset(to.data(), value, bytes);
                           ++machine().counters.memsets;
                       },
                       {{Use::kWrite, address, bytes}}});
    });
}

}  // namespace sim
