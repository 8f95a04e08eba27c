#include "device/fences.h"

#include <algorithm>
#include <map>
#include <optional>
#include <vector>

#include "device/block.h"

namespace sim {
namespace {

// A place in one thread's run.
struct Point {
    unsigned thread;
    uint64_t time;
    uint64_t block_start;
    uint64_t last_barrier;
    uint64_t last_warp_sync;

    static Point here() {
        return {progress.thread, progress.now, progress.block_start, progress.last_barrier,
                progress.last_warp_sync[progress.thread / kLanes]};
    }

    // Whether that is in the same block, and sure to come first.
    bool follows(unsigned other, uint64_t when) const {
        if (when < block_start) return false;
        return when < last_barrier ||
               (other / kLanes == thread / kLanes && when < last_warp_sync) ||
               (other == thread && when <= time);
    }
};

struct ThreadFences {
    std::optional<Point> last;
    std::vector<Point> seen;  // The fences before the atomics that came before its own.
};

struct Handover {
    Point from;
    Point to;
};

struct Fences {
    uint64_t launch_start = 0;
    uint64_t block_start = 0;
    std::map<uintptr_t, std::vector<Point>> by_address;
    std::map<unsigned, ThreadFences> threads;  // These two are of the running block.
    std::vector<Handover> handovers;
};

Fences& fences() {
    // Never freed, so that a launch from an exit handler still has it.
    static Fences& state = *new Fences;
    if (state.launch_start != progress.launch_start) state.by_address.clear();
    if (state.block_start != progress.block_start) {
        state.threads.clear();
        state.handovers.clear();
    }
    state.launch_start = progress.launch_start;
    state.block_start = progress.block_start;
    return state;
}

}  // namespace

void fence() {
    Fences& state = fences();
    ThreadFences& own = state.threads[progress.thread];
    const Point here = Point::here();
    ++progress.now;
    own.last = here;
    for (const Point& from : own.seen) state.handovers.push_back({from, here});
    own.seen.clear();
}

void note_atomic(uintptr_t address) {
    Fences& state = fences();
    ThreadFences& own = state.threads[progress.thread];
    std::vector<Point>& earlier = state.by_address[address];
    own.seen.insert(own.seen.end(), earlier.begin(), earlier.end());
    if (own.last) earlier.push_back(*own.last);
}

bool is_handed_over(unsigned thread, uint64_t time) {
    return std::ranges::any_of(fences().handovers, [&](const Handover& each) {
        return each.from.follows(thread, time) &&
               Point::here().follows(each.to.thread, each.to.time);
    });
}

}  // namespace sim
