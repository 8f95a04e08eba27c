// Runs a launch, a block at a time and one fiber for each thread.
//
// A warp runs until all of its lanes have reached a barrier or ended, and only then does another
// start: the most lopsided schedule that hardware is allowed.
#pragma once

#include <string>

#include "device/intrinsics.h"

namespace sim {

constexpr int kMostThreads = 1024;
// The odd part keeps the fibers' frames from sharing a few cache sets.
constexpr size_t kStackBytes = (size_t{256} << 10) + 9 * 64;

// Where the launch has got to. Times count the events that order memory accesses.
struct Progress {
    Launch launch;
    uintptr_t stacks = 0;
    unsigned thread = 0;
    Traffic traffic;
    uint64_t now = 1;
    uint64_t launch_start = 0;
    uint64_t block_start = 0;
    uint64_t last_barrier = 0;
    uint64_t last_warp_sync[kMostThreads / kLanes] = {};
};

extern Progress progress;

Outcome run_launch(const Launch& launch);

// Ends the launch, from one of its threads.
[[noreturn]] void fail(int code, const std::string& what);

// One lane's part in an operation that lanes do together. Operations derive their arguments from
// it.
struct WarpCall {
    struct Operation {
        const char* name;
        // Runs once, for all of `lanes`. `calls` is indexed by lane.
        void (*complete)(WarpCall* const* calls, unsigned lanes);
    };

    const Operation* operation;
    unsigned mask;
};

// Returns when all living lanes of the mask have made the same call, and it is complete.
void meet(WarpCall& call);

void require_whole_warp(const char* instruction, unsigned lanes);

template <class Visit>
void for_each_lane(unsigned lanes, const Visit& visit) {
    for (; lanes != 0; lanes &= lanes - 1) visit(__builtin_ctz(lanes));
}

}  // namespace sim
