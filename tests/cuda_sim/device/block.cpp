#include "device/block.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <random>

#include "common/codes.h"
#include "common/text.h"
#include "device/async_copies.h"
#include "device/fiber.h"
#include "device/requests.h"
#include "device/shared_memory.h"

namespace sim {

Progress progress;

// Kernels know these as threadIdx and its kin. Not starting as zeros keeps them away from the
// shared variables.
Extent thread_index asm("sim_thread_index") = {1, 1, 1};
Extent block_index asm("sim_block_index") = {1, 1, 1};
Extent block_extent asm("sim_block_extent") = {1, 1, 1};
Extent grid_extent asm("sim_grid_extent") = {1, 1, 1};

namespace {

struct Warp {
    unsigned living;
    unsigned runnable;
    unsigned meeting;  // Waiting in `calls`. Other lanes that cannot run are at the barrier.
    WarpCall* calls[kLanes];
};

Fiber scheduler;
Fiber fibers[kMostThreads];
Extent thread_indices[kMostThreads];
Warp warps[kMostThreads / kLanes];
Outcome outcome;
std::minstd_rand chance;
unsigned first_lane = 0;
bool lanes_descend = false;
int barrier_line = 0;  // Zero while no thread waits at one.

Extent index_in(const Extent& extent, uint64_t flat) {
    return {static_cast<unsigned>(flat % extent.x),
            static_cast<unsigned>(flat / extent.x % extent.y),
            static_cast<unsigned>(flat / extent.x / extent.y)};
}

Fiber& select_thread(int thread) {
    progress.thread = thread;
    thread_index = thread_indices[thread];
    return fibers[thread];
}

inline Fiber& select_lane_of(unsigned warp) {
    const unsigned lanes = std::rotr(warps[warp].runnable, static_cast<int>(first_lane));
    const int place =
        lanes_descend ? kLanes - 1 - std::countl_zero(lanes) : std::countr_zero(lanes);
    return select_thread(warp * kLanes + (place + first_lane) % kLanes);
}

void record_failure(int code, const std::string& what) {
    outcome = {code, text("kernel %s, block (%u,%u,%u), thread (%u,%u,%u): ",
                          progress.launch.kernel->name, block_index.x, block_index.y, block_index.z,
                          thread_index.x, thread_index.y, thread_index.z) +
                         what};
}

// Leaves the running thread until something makes it runnable again.
void suspend() {
    const unsigned thread = progress.thread;
    Warp& warp = warps[thread / kLanes];
    warp.runnable &= ~(1U << thread % kLanes);
    fibers[thread].switch_to(warp.runnable != 0 ? select_lane_of(thread / kLanes) : scheduler);
}

bool complete_if_all_met(Warp& warp, const WarpCall& call) {
    const unsigned lanes = call.mask & warp.living;
    if ((warp.meeting & lanes) != lanes) return false;
    bool is_same = true;
    for_each_lane(lanes, [&](int lane) {
        is_same &= warp.calls[lane]->operation == call.operation;
        is_same &= warp.calls[lane]->mask == call.mask;
    });
    if (!is_same) return false;
    call.operation->complete(warp.calls, lanes);
    if (lanes == warp.living) count_requests();
    warp.meeting &= ~lanes;
    warp.runnable |= lanes;
    return true;
}

void run_thread() {
    progress.launch.kernel->run(progress.launch.parameter);
    require_copies_landed();
    Warp& warp = warps[progress.thread / kLanes];
    warp.living &= ~(1U << progress.thread % kLanes);
    // The others may have been waiting only for this lane.
    for_each_lane(warp.meeting, [&](int lane) {
        if (warp.meeting >> lane & 1) complete_if_all_met(warp, *warp.calls[lane]);
    });
    suspend();
}

// Until the barrier or the end. False if the launch has failed.
bool run_warp(int index) {
    const Warp& warp = warps[index];
    first_lane = chance() % kLanes;
    lanes_descend = chance() % 2 != 0;
    scheduler.switch_to(select_lane_of(index));
    count_requests();
    if (outcome.code == kSuccess && warp.meeting != 0) {
        const int lane = std::countr_zero(warp.meeting);
        select_thread(index * kLanes + lane);
        record_failure(kLaunchFailed, text("divergent %s: some lanes of its mask never reach it",
                                           warp.calls[lane]->operation->name));
    }
    return outcome.code == kSuccess;
}

unsigned lanes_that_exist(int warp, int threads) {
    return kWholeWarp >> (kLanes - std::min(kLanes, threads - warp * kLanes));
}

bool release_barrier(int threads) {
    for (int index = 0; index * kLanes < threads; ++index) {
        const unsigned ended = lanes_that_exist(index, threads) & ~warps[index].living;
        if (ended != 0) {
            select_thread(index * kLanes + std::countr_zero(ended));
            record_failure(
                kLaunchFailed,
                text("divergent barrier: it ended while others wait at line %d", barrier_line));
            return false;
        }
        warps[index].runnable = warps[index].living;
    }
    progress.last_barrier = ++progress.now;
    return true;
}

bool run_block(int threads) {
    progress.block_start = progress.last_barrier = ++progress.now;
    poison_shared_memory();
    for (int thread = 0; thread < threads; ++thread) {
        fibers[thread].prepare(reinterpret_cast<char*>(progress.stacks) + thread * kStackBytes,
                               kStackBytes, run_thread);
    }
    const int warp_count = (threads + kLanes - 1) / kLanes;
    int order[kMostThreads / kLanes];
    for (int index = 0; index < warp_count; ++index) {
        order[index] = index;
        warps[index].living = warps[index].runnable = lanes_that_exist(index, threads);
        warps[index].meeting = 0;
    }
    do {
        barrier_line = 0;
        std::shuffle(order, order + warp_count, chance);
        if (!std::all_of(order, order + warp_count, run_warp)) return false;
    } while (barrier_line != 0 && release_barrier(threads));
    return outcome.code == kSuccess;
}

}  // namespace

Outcome run_launch(const Launch& launch) {
    // Never freed, so that a launch from an exit handler still has it.
    static char* const stacks = new char[kMostThreads * kStackBytes];
    progress.stacks = reinterpret_cast<uintptr_t>(stacks);
    progress.launch = launch;
    progress.launch_start = ++progress.now;
    grid_extent = launch.grid;
    block_extent = launch.block;
    outcome = {};
    progress.traffic = {};
    chance.seed(launch.seed * 0x9E3779B97F4A7C15U >> 33);

    const int threads = static_cast<int>(launch.block.count());
    for (int thread = 0; thread < threads; ++thread) {
        thread_indices[thread] = index_in(launch.block, thread);
    }
    // Any step that shares no factor with the count visits every block once.
    const uint64_t blocks = launch.grid.count();
    uint64_t step = chance() % blocks;
    while (std::gcd(step, blocks) != 1) ++step;
    uint64_t block = chance() % blocks;
    for (uint64_t done = 0; done < blocks; ++done, block = (block + step) % blocks) {
        block_index = index_in(launch.grid, block);
        if (!run_block(threads)) break;
    }
    if (outcome.code != kSuccess) abandon_copies();
    outcome.traffic = progress.traffic;
    return outcome;
}

void fail(int code, const std::string& what) {
    record_failure(code, what);
    fibers[progress.thread].switch_to(scheduler);
    __builtin_unreachable();
}

void sync_block(int line) {
    if (barrier_line != 0 && barrier_line != line) {
        fail(kLaunchFailed, text("divergent barrier: it waits at line %d, and others at line %d",
                                 line, barrier_line));
    }
    barrier_line = line;
    suspend();
}

void require_whole_warp(const char* instruction, unsigned lanes) {
    if (lanes != kWholeWarp) {
        fail(kLaunchFailed,
             text("%s needs the whole warp, and has lanes %08x", instruction, lanes));
    }
}

void meet(WarpCall& call) {
    const unsigned thread = progress.thread;
    const unsigned own = 1U << thread % kLanes;
    if ((call.mask & own) == 0) {
        fail(kLaunchFailed, text("%s with a mask that leaves out its lane", call.operation->name));
    }
    Warp& warp = warps[thread / kLanes];
    warp.calls[thread % kLanes] = &call;
    warp.meeting |= own;
    if (!complete_if_all_met(warp, call)) suspend();
}

}  // namespace sim
