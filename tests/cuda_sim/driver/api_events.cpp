// Events, which mark a place in a stream. Their times are the host's, as it simulates.

#include <chrono>

#include "driver/api.h"
#include "driver/stream.h"

namespace sim {
namespace {

struct StreamEvent : Object {
    static constexpr const char* kName = "event";

    // Of the latest record: empty until its stream gets there. Null before the first.
    std::shared_ptr<std::optional<std::chrono::steady_clock::time_point>> time;
};

}  // namespace

Result cuEventCreate(EventObject** handle, unsigned flags) {
    return enter(__func__, [&](Machine& state) {
        require(flags == 0, "no flags are simulated");
        give_handle(handle, state.add(std::make_unique<StreamEvent>(), state.current_device()));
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
        auto& time = state.get_current<StreamEvent>(handle).time;
        time = std::make_shared<std::optional<std::chrono::steady_clock::time_point>>();
        stream_of(stream).submit(
            {std::nullopt, [time] { *time = std::chrono::steady_clock::now(); }});
    });
}

Result cuEventElapsedTime(float* milliseconds, EventObject* start, EventObject* end) {
    return enter(__func__, [&](Machine& state) {
        const auto& from = state.get_current<StreamEvent>(start).time;
        const auto& to = state.get_current<StreamEvent>(end).time;
        require(from && to, "an event has not been recorded", kInvalidHandle);
        if (!*from || !*to) throw Error{kNotReady};
        output(milliseconds) = std::chrono::duration<float, std::milli>(**to - **from).count();
    });
}

}  // namespace sim
