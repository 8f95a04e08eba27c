// Shuffles, votes and __syncwarp. Of these, only __syncwarp orders memory accesses.

#include "common/codes.h"
#include "common/text.h"
#include "device/block.h"

namespace sim {
namespace {

struct Exchange : WarpCall {
    uint64_t value;
    int source_lane;
    uint64_t result = 0;
};

Exchange& exchange(WarpCall* call) { return *static_cast<Exchange*>(call); }

void complete_sync(WarpCall* const*, unsigned) {
    progress.last_warp_sync[progress.thread / kLanes] = ++progress.now;
}

void complete_shuffle(WarpCall* const* calls, unsigned lanes) {
    for_each_lane(lanes, [&](int lane) {
        const int source = exchange(calls[lane]).source_lane;
        if ((lanes >> source & 1) == 0) {
            fail(kLaunchFailed,
                 text("lane %d shuffles from lane %d, which takes no part", lane, source));
        }
        exchange(calls[lane]).result = exchange(calls[source]).value;
    });
}

void complete_ballot(WarpCall* const* calls, unsigned lanes) {
    uint64_t votes = 0;
    for_each_lane(lanes, [&](int lane) { votes |= exchange(calls[lane]).value << lane; });
    for_each_lane(lanes, [&](int lane) { exchange(calls[lane]).result = votes; });
}

constexpr WarpCall::Operation kSync = {"__syncwarp", complete_sync};
constexpr WarpCall::Operation kShuffle = {"shuffle", complete_shuffle};
constexpr WarpCall::Operation kBallot = {"vote", complete_ballot};

}  // namespace

void sync_warp(unsigned mask) {
    WarpCall call = {&kSync, mask};
    meet(call);
}

uint64_t shuffle(unsigned mask, uint64_t value, int source_lane) {
    Exchange call = {{&kShuffle, mask}, value, source_lane};
    meet(call);
    return call.result;
}

unsigned ballot(unsigned mask, bool holds) {
    Exchange call = {{&kBallot, mask}, holds, 0};
    meet(call);
    return static_cast<unsigned>(call.result);
}

}  // namespace sim
