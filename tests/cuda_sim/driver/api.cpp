#include "driver/api.h"

#include <unistd.h>

#include <atomic>

#include "driver/twins.h"

namespace sim {
namespace {

// Outlives a reset of the machine, since a program calls cuInit only once.
std::atomic<pid_t> initialized_process;

// A fault that no stream is behind falls on the current device, or else on the first.
void blame_device(Machine& state, int fault) {
    Device* blamed = state.devices.empty() ? nullptr : &state.devices.front();
    const auto& stack = Machine::context_stack();
    for (Device& device : state.devices) {
        if (!stack.empty() && device.context == stack.back()) blamed = &device;
    }
    if (blamed != nullptr) blamed->suffer(fault);
}

// NVIDIA calls them "potentially unsafe", and lists none. These allocate, free or wait.
bool disturbs_a_capture(std::string_view name) {
    return name.starts_with("cuMemAlloc") || name.starts_with("cuMemFree") ||
           name.starts_with("cuModuleLoad") || name.ends_with("Query") ||
           name.ends_with("Synchronize");
}

Result run_body(const char* name, Machine& state, const std::function<void(Machine&)>& body) {
    try {
        if (state.settings.is_capturing && Machine::capture_mode() == 0) {
            require(!disturbs_a_capture(name),
                    "it spoils the graph that another thread is capturing",
                    kStreamCaptureUnsupported);
        }
        body(state);
        return kSuccess;
    } catch (const Error& error) {
        return error.code;
    } catch (const Violation& violation) {
        state.report(name, violation);
        return violation.code;
    }
}

}  // namespace

bool is_forked_child() { return initialized_process != 0 && initialized_process != getpid(); }

void mark_initialized() {
    if (initialized_process == 0) machine().find_devices();
    if (machine().devices.empty()) throw Error{kNoDevice};
    initialized_process = getpid();
    catch_page_faults(machine().memory.map());
}

Result enter(const char* name, CallKind kind, const std::function<void(Machine&)>& body) {
    if (is_forked_child()) {
        // The lock may have been copied while held, and a child has no other thread to keep out.
        return kind == CallKind::kBeforeInit ? run_body(name, machine(), body) : kNotInitialized;
    }
    Machine& state = machine();
    const std::lock_guard guard(state.lock);
    ++state.counters.calls;
    if (state.settings.is_stub) return kStubLibrary;
    if (kind != CallKind::kBeforeInit && initialized_process == 0) return kNotInitialized;

    const int fault = state.fault_at(Event::kAny);
    if (fault == kSuccess) return run_body(name, state, body);
    // A device hangs behind a call that itself succeeds.
    const bool is_hang = fault == Fault::kHang;
    const Result result =
        is_hang || kind == CallKind::kCleanup ? run_body(name, state, body) : fault;
    blame_device(state, fault);
    return is_hang ? result : fault;
}

}  // namespace sim
