// Streams, whose work runs as late as hardware is allowed to run it: when the host waits.
#pragma once

#include <deque>
#include <functional>
#include <optional>

#include "driver/machine.h"
#include "driver_api.h"

namespace sim {

struct Work {
    std::optional<Event> event;  // What it counts as for --fail.
    std::function<void()> run;
};

// Checks a launch, and copies its parameter.
Work kernel_work(Machine& state, const sf::cuda::KernelNode& launch);

struct Stream : Object {
    static constexpr const char* kName = "stream";

    std::deque<Work> pending;
    bool was_queried = false;  // Since it was last idle.
    bool follows_default_stream = true;

    void submit(Work work);
    // Runs what is pending, unless the device hangs. A fault drops the rest, and is thrown.
    void run_pending();
};

// Of the current context. Null is its default stream.
Stream& stream_of(const void* handle);

// What a blocking call does first. On a hung device hardware would never return, so it throws.
void finish(Stream& stream);
void finish_all(Device& device);

}  // namespace sim
