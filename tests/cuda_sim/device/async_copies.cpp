// cp.async, as late as hardware may be: a copy spoils its target at once, and its data lands only
// at the wait that covers it.

#include "device/async_copies.h"

#include <cstring>
#include <vector>

#include "common/codes.h"
#include "device/access_checks.h"
#include "device/block.h"

namespace sim {
namespace {

struct AsyncCopy {
    void* to;
    Loaded data;
    size_t bytes;
    uint64_t group;
};

struct CopyQueue {
    std::vector<AsyncCopy> in_flight;  // The oldest first.
    uint64_t committed_groups = 0;

    void land_groups_before(uint64_t group) {
        auto copy = in_flight.begin();
        for (; copy != in_flight.end() && copy->group < group; ++copy) {
            std::memcpy(copy->to, &copy->data, copy->bytes);
            end_late_write(copy->to, copy->bytes);
        }
        in_flight.erase(in_flight.begin(), copy);
    }
};

// One for each thread. Never freed, so that a launch from an exit handler still has them.
CopyQueue* const copy_queues = new CopyQueue[kMostThreads];

}  // namespace

template <size_t Bytes>
void start_copy(void* to, const void* from) {
    const void* code = __builtin_return_address(0);
    request_shared("cp.async", to, Bytes, code);
    const Loaded data = load_read_only<Bytes>(from, code);
    begin_late_write(to, Bytes);
    std::memset(to, kPoison, Bytes);
    CopyQueue& queue = copy_queues[progress.thread];
    queue.in_flight.push_back({to, data, Bytes, queue.committed_groups});
}

template void start_copy<4>(void*, const void*);
template void start_copy<8>(void*, const void*);
template void start_copy<16>(void*, const void*);

void commit_copies() { ++copy_queues[progress.thread].committed_groups; }

void wait_for_copies(unsigned pending_groups) {
    CopyQueue& queue = copy_queues[progress.thread];
    if (queue.committed_groups > pending_groups) {
        queue.land_groups_before(queue.committed_groups - pending_groups);
    }
}

void require_copies_landed() {
    if (!copy_queues[progress.thread].in_flight.empty()) {
        fail(kLaunchFailed, "it ended with a cp.async that no wait covered");
    }
}

void abandon_copies() {
    for (int thread = 0; thread < kMostThreads; ++thread) {
        copy_queues[thread].land_groups_before(UINT64_MAX);
    }
}

}  // namespace sim
