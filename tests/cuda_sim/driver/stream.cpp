#include "driver/stream.h"

#include <algorithm>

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

// Null for one that has been destroyed, which did its work first.
Stream* find_stream(Handle handle) {
    const auto found = machine().objects.find(handle);
    return found != machine().objects.end() ? static_cast<Stream*>(found->second.get()) : nullptr;
}

void require_no_race(const Work& work, const Work& other) {
    for (const Use& a : work.uses) {
        for (const Use& b : other.uses) {
            if ((a.kind != Use::kWrite && b.kind != Use::kWrite) || !a.overlaps(b)) continue;
            throw Violation{kInvalidValue,
                            text("a copy writes at %#zx, which work on another stream uses, and "
                                 "neither waits for the other",
                                 std::max(a.address, b.address))};
        }
    }
}

void run_work(Device& device, const Work& work) {
    const int fault = work.event ? machine().fault_at(*work.event) : kSuccess;
    device.suffer(fault);
    if (fault == Fault::kHang) return;
    if (fault != kSuccess) throw Error{fault};
    try {
        work.run();
    } catch (const Violation& violation) {
        device.suffer(violation.code);
        throw;
    }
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
    for (const Work* other : concurrent_work()) require_no_race(work, *other);
    pending.push_back(std::move(work));
}

Progress Stream::end() const {
    Progress progress = awaited;
    progress[handle] = done + pending.size();
    return progress;
}

void Stream::wait_for(const Progress& progress) {
    Progress others = progress;
    others.erase(handle);
    for (const auto& [stream, count] : others) awaited[stream] = std::max(awaited[stream], count);
    submit({std::nullopt, [others] { reach(others); }});
}

std::vector<const Work*> Stream::concurrent_work() const {
    std::vector<const Work*> found;
    for_each_stream(*device, [&](const Stream& other) {
        if (&other == this) return;
        const uint64_t before = awaited.contains(other.handle) ? awaited.at(other.handle) : 0;
        for (size_t i = std::max(before, other.done) - other.done; i < other.pending.size(); ++i) {
            found.push_back(&other.pending[i]);
        }
    });
    return found;
}

void Stream::run_until(uint64_t count) {
    if (done >= count) return;
    struct Cleanup {
        Stream& stream;
        ~Cleanup() {
            stream.was_queried = false;
            machine().memory.close_all();
        }
    } cleanup{*this};

    try {
        for (; done < count && !device->is_hung; ++done) {
            run_work(*device, pending.front());
            if (device->is_hung) return;
            pending.pop_front();
        }
    } catch (...) {
        done += pending.size();
        pending.clear();
        throw;
    }
}

bool is_reached(const Progress& progress) {
    return std::ranges::all_of(progress, [](const auto& entry) {
        const Stream* stream = find_stream(entry.first);
        return stream == nullptr || stream->done >= entry.second;
    });
}

void reach(const Progress& progress) {
    for (const auto& [handle, count] : progress) {
        if (Stream* stream = find_stream(handle)) stream->run_until(count);
    }
}

Stream& stream_of(const void* handle) {
    return handle != nullptr ? machine().get_current<Stream>(handle)
                             : default_stream(machine().current_device());
}

void wait(Machine& state, Device& device, const std::function<void()>& run) {
    const int fault = state.fault_at(Event::kSync);
    if (fault == Fault::kHang) device.suffer(fault);
    run();
    if (device.is_hung) return;
    ++state.counters.syncs;
    device.suffer(fault);
    if (fault != kSuccess) throw Error{fault};
}

void finish(Stream& stream) {
    stream.run_pending();
    require_not_hung(*stream.device);
}

void finish_all(Device& device) { for_each_stream(device, finish); }

}  // namespace sim
