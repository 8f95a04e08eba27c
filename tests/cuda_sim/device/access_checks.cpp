#include "device/access_checks.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "common/codes.h"
#include "common/text.h"
#include "device/block.h"
#include "device/fences.h"
#include "device/requests.h"
#include "device/shared_memory.h"

// From the linker: between them lie the twin's constants, which kernels may read.
extern "C" [[gnu::visibility("hidden")]] const char __ehdr_start[], _edata[];

namespace sim {
namespace {

// A stamp is the time, a bit for "some lanes of this thread's warp", and the thread.
constexpr Stamp kSomeLanes = kMostThreads;
constexpr Stamp kTick = 2 * kSomeLanes;
// The write of a copy in flight: later than any time, so that no access is ordered after it.
constexpr Stamp kInFlight = ~Stamp{0};

Stamp own_stamp() { return progress.now * kTick + progress.thread; }
unsigned thread_of(Stamp stamp) { return stamp % kMostThreads; }
bool is_own_warp(Stamp stamp) { return (stamp ^ progress.thread) % kMostThreads < kLanes; }
bool is_before(Stamp stamp, uint64_t time) { return stamp < time * kTick; }

const char* name_of(Access access) { return access == Access::kRead ? "read" : "write"; }

// Whether hardware too would finish the `earlier` access before the `current` one.
template <bool IsShared>
bool is_ordered(Stamp earlier, Stamp current) {
    if (is_before(earlier, progress.last_barrier)) {
        return IsShared || is_before(earlier, progress.launch_start) ||
               !is_before(earlier, progress.block_start) ||
               is_handed_over(thread_of(earlier), earlier / kTick);
    }
    if (!is_own_warp(earlier)) return false;
    if (is_before(earlier, progress.last_warp_sync[progress.thread / kLanes])) return true;
    return ((earlier | current) & kSomeLanes) == 0 && thread_of(earlier) == progress.thread;
}

[[noreturn, gnu::cold, gnu::noinline]] void fail_race(bool is_shared, size_t offset, Access access,
                                                      Stamp earlier, Access earlier_access) {
    if (earlier == kInFlight) {
        fail(kLaunchFailed,
             text("%s of shared memory near offset %zu, where a cp.async is in flight",
                  name_of(access), offset));
    }
    const int thread = thread_of(earlier);
    const std::string other = is_before(earlier, progress.block_start) ? "another block"
                              : earlier & kSomeLanes ? text("lanes of warp %d", thread / kLanes)
                                                     : text("thread %d", thread);
    fail(kLaunchFailed,
         text("race in %s memory: nothing orders this %s near offset %zu and a %s by %s",
              is_shared ? "shared" : "global", name_of(access), offset, name_of(earlier_access),
              other.c_str()));
}

[[noreturn, gnu::cold, gnu::noinline]] void fail_stale_load(size_t offset) {
    fail(kLaunchFailed, text("__ldg at offset %zu, which this launch writes", offset));
}

[[noreturn, gnu::cold, gnu::noinline]] void fail_uninitialized(size_t offset) {
    fail(kLaunchFailed, text("read of uninitialized shared memory near offset %zu", offset));
}

[[noreturn, gnu::cold, gnu::noinline]] void fail_address(uintptr_t address,
                                                         const std::string& access) {
    const Region* variable = shared_memory.near(address);
    const Region* region = variable ? variable : progress.launch.memory.near(address);
    if (region == nullptr) {
        fail(kIllegalAddress,
             text("%s at %#zx, which is in no allocation", access.c_str(), address));
    }
    if (!variable && region->device != kPinnedHostMemory &&
        region->device != progress.launch.device) {
        fail(kIllegalAddress,
             text("%s in the memory of device %d", access.c_str(), region->device));
    }
    fail(kIllegalAddress, text("out of bounds: %s at offset %td of %s of %zu bytes", access.c_str(),
                               static_cast<ptrdiff_t>(address - region->base),
                               variable ? "a shared variable" : "an allocation", region->size));
}

[[noreturn, gnu::cold, gnu::noinline]] void fail_address(uintptr_t address, size_t bytes,
                                                         Access access) {
    fail_address(address, text("%s of %zu bytes", name_of(access), bytes));
}

// One stamp stands for all reads. A read by another warp or block is kept: that one has had its
// turn, so its read conflicts with every write that this one would.
template <bool IsShared>
inline void merge_read(Accesses& record, Stamp stamp) {
    if (is_ordered<IsShared>(record.read, stamp)) {
        record.read = stamp;
    } else if (is_own_warp(record.read) && !is_before(record.read, progress.block_start)) {
        record.read = stamp | kSomeLanes;
    }
}

template <bool IsShared>
inline void note_read(Accesses& record, Stamp stamp, size_t offset) {
    if (IsShared && is_before(record.write, progress.block_start)) fail_uninitialized(offset);
    if (!is_ordered<IsShared>(record.write, stamp)) {
        fail_race(IsShared, offset, Access::kRead, record.write, Access::kWrite);
    }
    merge_read<IsShared>(record, stamp);
}

template <bool IsShared>
inline void note_write(Accesses& record, Stamp stamp, size_t offset) {
    if (!is_ordered<IsShared>(record.write, stamp)) {
        fail_race(IsShared, offset, Access::kWrite, record.write, Access::kWrite);
    }
    if (!is_ordered<IsShared>(record.read, stamp)) {
        fail_race(IsShared, offset, Access::kWrite, record.read, Access::kRead);
    }
    record.write = stamp;
}

// The bytes are within one page.
template <bool IsShared, Access Kind>
inline void note_in_page(Region& region, size_t offset, size_t bytes, Stamp stamp) {
    PageHistory* page = region.pages[offset / PageHistory::kBytes].get();
    if (page == nullptr) {
        if (Kind == Access::kRead && !IsShared) return;
        page = &region.written_page(offset);
    }
    if (Kind == Access::kWrite) page->last_write = stamp;
    const auto [first, end] = page->records(offset % PageHistory::kBytes, bytes);
    for (Accesses* record = first; record != end;) {
        const Accesses before = *record;
        Accesses after = before;
        if constexpr (Kind == Access::kRead) {
            note_read<IsShared>(after, stamp, offset);
        } else {
            note_write<IsShared>(after, stamp, offset);
        }
        // Neighbours mostly share a history, and then they share the verdict.
        do {
            *record++ = after;
        } while (record != end && record->write == before.write && record->read == before.read);
    }
}

template <bool IsShared, Access Kind>
inline void note(Region& region, uintptr_t address, size_t bytes, Stamp stamp) {
    for (size_t offset = address - region.base; bytes != 0;) {
        const size_t part = std::min(bytes, PageHistory::kBytes - offset % PageHistory::kBytes);
        note_in_page<IsShared, Kind>(region, offset, part, stamp);
        offset += part;
        bytes -= part;
    }
}

inline Region& global_region(uintptr_t address, size_t bytes, Access access) {
    Region* region = progress.launch.memory.near(address);
    if (region == nullptr || !region->holds(address, bytes) ||
        (region->device != progress.launch.device && region->device != kPinnedHostMemory)) {
        fail_address(address, bytes, access);
    }
    return *region;
}

bool is_local(uintptr_t address) { return address - progress.stacks < kMostThreads * kStackBytes; }

bool is_constant(uintptr_t address) {
    return address >= reinterpret_cast<uintptr_t>(__ehdr_start) &&
           address < reinterpret_cast<uintptr_t>(_edata);
}

template <Access Kind>
[[gnu::noinline, gnu::flatten]] void check_beyond_stack(uintptr_t address, size_t bytes,
                                                        Stamp stamp) {
    if (SharedVariable* variable = shared_memory.near(address)) {
        if (!variable->holds(address, bytes)) fail_address(address, bytes, Kind);
        if (Kind == Access::kWrite) variable->is_poisoned = false;
        note<true, Kind>(*variable, address, bytes, stamp);
    } else if (Kind == Access::kWrite || !is_constant(address)) {
        note<false, Kind>(global_region(address, bytes, Kind), address, bytes, stamp);
    }
}

// By far the commonest access: a word of shared memory that was written before the last barrier.
// False if this is any other, and then nothing has been recorded.
inline bool note_plain_shared_read(uintptr_t address) {
    SharedVariable* variable = shared_memory.near(address);
    if (variable == nullptr) return false;
    const size_t offset = address - variable->base;
    if (offset + 4 > variable->size) return false;
    PageHistory* page = variable->pages[offset / PageHistory::kBytes].get();
    Accesses* record = page != nullptr ? page->word(offset % PageHistory::kBytes) : nullptr;
    if (record == nullptr || is_before(record->write, progress.block_start) ||
        !is_before(record->write, progress.last_barrier)) {
        return false;
    }
    merge_read<true>(*record, own_stamp());
    return true;
}

// A structure moves in the widest pieces that its size and its place allow.
inline void join_requests(Request kind, const void* code, uintptr_t address, size_t bytes) {
    const size_t piece = size_t{1} << std::countr_zero(address | bytes | 16);
    for (size_t at = 0; at < bytes; at += piece) join_request(kind, code, address + at, piece);
}

template <Access Kind>
inline void check(const void* pointer, size_t bytes, const void* code) {
    const auto address = reinterpret_cast<uintptr_t>(pointer);
    if (is_local(address)) return;
    if (shared_memory.near(address) != nullptr) {
        join_requests(Request::kSharedAccess, code, address, bytes);
    } else if (Kind == Access::kRead && !is_constant(address)) {
        join_requests(Request::kGlobalLoad, code, address, bytes);
    }
    if (Kind == Access::kRead && bytes == 4 && note_plain_shared_read(address)) return;
    check_beyond_stack<Kind>(address, bytes, own_stamp());
}

// The bytes are in shared memory, and aligned to their size.
void restamp_write(const void* pointer, size_t bytes, Stamp stamp) {
    const auto address = reinterpret_cast<uintptr_t>(pointer);
    SharedVariable& variable = *shared_memory.near(address);
    const size_t offset = address - variable.base;
    const auto [first, end] =
        variable.written_page(offset).records(offset % PageHistory::kBytes, bytes);
    for (Accesses* record = first; record != end; ++record) record->write = stamp;
}

}  // namespace

void check_warp_access(const void* pointer, size_t bytes, Access access) {
    if (!kIsInstrumented) return;
    const auto check_kind = access == Access::kRead ? check_beyond_stack<Access::kRead>
                                                    : check_beyond_stack<Access::kWrite>;
    check_kind(reinterpret_cast<uintptr_t>(pointer), bytes, own_stamp() | kSomeLanes);
}

void request_shared(const char* instruction, const void* pointer, size_t bytes, const void* code) {
    const auto address = reinterpret_cast<uintptr_t>(pointer);
    const SharedVariable* variable = shared_memory.near(address);
    if (variable == nullptr) {
        fail(kIllegalAddress, text("%s at %p, which is not shared memory", instruction, pointer));
    }
    require_aligned(pointer, bytes);
    if (!variable->holds(address, bytes)) fail_address(address, instruction);
    if (kIsInstrumented) join_request(Request::kSharedAccess, code, address, bytes);
}

void begin_late_write(const void* pointer, size_t bytes) {
    if (!kIsInstrumented) return;
    check_beyond_stack<Access::kWrite>(reinterpret_cast<uintptr_t>(pointer), bytes, own_stamp());
    restamp_write(pointer, bytes, kInFlight);
}

void end_late_write(const void* pointer, size_t bytes) {
    if (kIsInstrumented) restamp_write(pointer, bytes, own_stamp());
}

template <size_t Bytes>
[[gnu::flatten]] Loaded load_read_only(const void* pointer, const void* code) {
    require_aligned(pointer, Bytes);
    const auto address = reinterpret_cast<uintptr_t>(pointer);
    Region& region = global_region(address, Bytes, Access::kRead);
    const size_t offset = address - region.base;
    PageHistory* page = region.pages[offset / PageHistory::kBytes].get();
    // This load may use a cache that writes bypass, so no barrier makes it safe. It leaves no
    // record of its own, for speed: a write that always comes after it goes unnoticed.
    if (page != nullptr && !is_before(page->last_write, progress.launch_start)) {
        const auto [first, end] = page->records(offset % PageHistory::kBytes, Bytes);
        for (const Accesses* record = first; record != end; ++record) {
            if (!is_before(record->write, progress.launch_start)) fail_stale_load(offset);
        }
    }
    if (kIsInstrumented) {
        progress.traffic.loaded_bytes += Bytes;
        join_request(Request::kGlobalLoad, code, address, Bytes);
    }
    Loaded loaded = {};
    std::memcpy(&loaded, pointer, Bytes);
    return loaded;
}

template Loaded load_read_only<1>(const void*, const void*);
template Loaded load_read_only<2>(const void*, const void*);
template Loaded load_read_only<4>(const void*, const void*);
template Loaded load_read_only<8>(const void*, const void*);
template Loaded load_read_only<16>(const void*, const void*);

void check_atomic(const void* pointer, size_t bytes) {
    require_aligned(pointer, bytes);
    const auto address = reinterpret_cast<uintptr_t>(pointer);
    if (const SharedVariable* variable = shared_memory.near(address)) {
        if (!variable->holds(address, bytes)) fail_address(address, bytes, Access::kWrite);
    } else {
        global_region(address, bytes, Access::kWrite);
        note_atomic(address);
    }
}

void fail_misaligned(const void* pointer, size_t alignment) {
    fail(kMisalignedAddress, text("misaligned: %p is not a multiple of %zu", pointer, alignment));
}

void fail_at_protected_page(uintptr_t address) { fail_address(address, "access"); }

}  // namespace sim

// ---- What -fsanitize=thread calls. Its own runtime is not linked. ----

#define SIM_ACCESS_HOOKS(bytes)                                                       \
    [[gnu::flatten]] void __tsan_read##bytes(void* pointer) {                         \
        sim::check<sim::Access::kRead>(pointer, bytes, __builtin_return_address(0));  \
    }                                                                                 \
    void __tsan_write##bytes(void* pointer) {                                         \
        sim::check<sim::Access::kWrite>(pointer, bytes, __builtin_return_address(0)); \
    }

extern "C" {

SIM_ACCESS_HOOKS(1)
SIM_ACCESS_HOOKS(2)
SIM_ACCESS_HOOKS(4)
SIM_ACCESS_HOOKS(8)
SIM_ACCESS_HOOKS(16)

void __tsan_read_range(void* pointer, size_t bytes) {
    sim::check<sim::Access::kRead>(pointer, bytes, __builtin_return_address(0));
}
void __tsan_write_range(void* pointer, size_t bytes) {
    sim::check<sim::Access::kWrite>(pointer, bytes, __builtin_return_address(0));
}
void __tsan_init() {}
}
