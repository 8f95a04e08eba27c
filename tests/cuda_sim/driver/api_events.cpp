// Events, which mark a place in a stream. Their times are the host's, as it simulates.

#include <chrono>
#include <utility>

#include "driver/api.h"
#include "driver/stream.h"

namespace sim {
namespace {

struct StreamEvent : Object {
    static constexpr const char* kName = "event";

    // Of the latest record: empty until its stream gets there. Null before the first.
    std::shared_ptr<std::optional<std::chrono::steady_clock::time_point>> time;
    Progress place;
    bool is_timed = true;
    bool was_queried = false;  // Since the latest record.
};

}  // namespace

Result cuEventCreate(EventObject** handle, unsigned flags) {
    return enter(__func__, [&](Machine& state) {
        require(flags == 0 || flags == sf::cuda::kEventDisableTiming, "unknown flags");
        auto event = std::make_unique<StreamEvent>();
        event->is_timed = flags == 0;
        give_handle(handle, state.add(std::move(event), state.current_device()));
    });
}

Result cuEventDestroy_v2(EventObject* handle) {
    return enter(__func__, CallKind::kCleanup, [&](Machine& state) {
        state.get_current<StreamEvent>(handle);
        state.remove(handle);
    });
}

Result cuEventRecord(EventObject* handle, StreamObject* stream) {
    return enter(__func__, [&](Machine& state) {
        StreamEvent& event = state.get_current<StreamEvent>(handle);
        auto& time = event.time;
        time = std::make_shared<std::optional<std::chrono::steady_clock::time_point>>();
        stream_of(stream).submit(
            {std::nullopt, [time] { *time = std::chrono::steady_clock::now(); }});
        event.place = stream_of(stream).end();
        event.was_queried = false;
    });
}

// Like a stream's, the first query of pending work only says so.
Result cuEventQuery(EventObject* handle) {
    return enter(__func__, [&](Machine& state) {
        StreamEvent& event = state.get_current<StreamEvent>(handle);
        if (!event.device->is_hung && !is_reached(event.place) &&
            std::exchange(event.was_queried, true)) {
            wait(state, *event.device, [&] { reach(event.place); });
        }
        if (event.device->is_hung || !is_reached(event.place)) throw Error{kNotReady};
    });
}

// It waits for the record that is the latest now, and for nothing if there has been none.
Result cuStreamWaitEvent(StreamObject* stream, EventObject* handle, unsigned flags) {
    return enter(__func__, [&](Machine& state) {
        require(flags == 0, "no flags are simulated");
        stream_of(stream).wait_for(state.get_current<StreamEvent>(handle).place);
    });
}

Result cuEventElapsedTime(float* milliseconds, EventObject* start, EventObject* end) {
    return enter(__func__, [&](Machine& state) {
        const StreamEvent& first = state.get_current<StreamEvent>(start);
        const StreamEvent& last = state.get_current<StreamEvent>(end);
        require(first.is_timed && last.is_timed, "an event is not timed", kInvalidHandle);
        const auto& from = first.time;
        const auto& to = last.time;
        require(from && to, "an event has not been recorded", kInvalidHandle);
        if (!*from || !*to) throw Error{kNotReady};
        output(milliseconds) = std::chrono::duration<float, std::milli>(**to - **from).count();
    });
}

}  // namespace sim
