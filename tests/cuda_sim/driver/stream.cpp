#include "driver/stream.h"

namespace sim {
namespace {

void require_not_hung(const Device& device) {
    require(!device.is_hung, "this call would block for ever, since the device is hung",
            kLaunchTimeout);
}

template <class Visit>
void for_each_stream(const Device& device, const Visit& visit) {
    for (const auto& [handle, object] : machine().objects) {
        auto* stream = dynamic_cast<Stream*>(object.get());
        if (stream != nullptr && stream->device == &device) visit(*stream);
    }
}

Stream& default_stream(const Device& device) {
    return machine().get<Stream>(reinterpret_cast<void*>(device.default_stream));
}

}  // namespace

void Stream::submit(Work work) {
    // The default stream and those made without the non-blocking flag wait for each other.
    Stream& by_default = default_stream(*device);
    if (this == &by_default) {
        for_each_stream(*device, [&](Stream& other) {
            if (&other != this && other.follows_default_stream) other.run_pending();
        });
    } else if (follows_default_stream) {
        by_default.run_pending();
    }
    pending.push_back(std::move(work));
}

void Stream::run_pending() {
    if (pending.empty()) return;
    struct Cleanup {
        Stream& stream;
        ~Cleanup() {
            if (!stream.device->is_hung) stream.pending.clear();
            stream.was_queried = false;
            machine().memory.close_all();
        }
    } cleanup{*this};

    for (const Work& work : pending) {
        if (device->is_hung) return;
        const int fault = work.event ? machine().fault_at(*work.event) : kSuccess;
        device->suffer(fault);
        if (fault == Fault::kHang) return;
        if (fault != kSuccess) throw Error{fault};
        try {
            work.run();
        } catch (const Violation& violation) {
            device->suffer(violation.code);
            throw;
        }
    }
}

Stream& stream_of(const void* handle) {
    return handle != nullptr ? machine().get_current<Stream>(handle)
                             : default_stream(machine().current_device());
}

void finish(Stream& stream) {
    stream.run_pending();
    require_not_hung(*stream.device);
}

void finish_all(Device& device) { for_each_stream(device, finish); }

}  // namespace sim
