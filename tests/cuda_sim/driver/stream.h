// Streams, whose work runs as late as hardware is allowed to run it: when the host waits for it,
// or for work on another stream that waits for it.
#pragma once

#include <deque>
#include <functional>
#include <optional>

#include "driver/machine.h"
#include "driver_api.h"

namespace sim {

// A point in time: how much of each stream's work is sure to have been done by then.
using Progress = std::map<Handle, uint64_t>;

// Memory that some work uses.
struct Use {
    // Of a kernel, all that is known is which addresses are among its parameters.
    enum Kind { kRead, kWrite, kPointer } kind;
    uintptr_t address;
    size_t bytes;

    bool overlaps(const Use& other) const {
        return address < other.address + other.bytes && other.address < address + bytes;
    }
};

struct Work {
    std::optional<Event> event;  // What it counts as for --fail.
    std::function<void()> run;
    std::vector<Use> uses = {};
};

// Checks a launch, and copies its parameter.
Work kernel_work(Machine& state, const sf::cuda::KernelNode& launch);

struct Stream : Object {
    static constexpr const char* kName = "stream";

    std::deque<Work> pending;
    uint64_t done = 0;         // How much work has run, or been dropped.
    Progress awaited;          // Of other streams.
    bool was_queried = false;  // Since it was last idle.
    bool follows_default_stream = true;

    // Throws if the work could race with another stream's.
    void submit(Work work);
    // When all that it has been given is done.
    Progress end() const;
    void wait_for(const Progress& progress);
    // What other streams may be doing while the next work submitted runs.
    std::vector<const Work*> concurrent_work() const;

    // Runs what is pending, unless the device hangs. A fault drops the rest, and is thrown.
    void run_pending() { run_until(done + pending.size()); }
    void run_until(uint64_t count);
};

bool is_reached(const Progress& progress);
void reach(const Progress& progress);

// Of the current context. Null is its default stream.
Stream& stream_of(const void* handle);

// Counts a wait for work that is pending, which `run` runs.
void wait(Machine& state, Device& device, const std::function<void()>& run);

// What a blocking call does first. On a hung device hardware would never return, so it throws.
void finish(Stream& stream);
void finish_all(Device& device);

}  // namespace sim
