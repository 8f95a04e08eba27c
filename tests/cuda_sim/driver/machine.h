// The state of the simulated machine. One lock guards all of it.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <set>

#include "common/traffic.h"
#include "driver/errors.h"
#include "driver/memory.h"
#include "driver/settings.h"

namespace sim {

// What the program holds is a number that is never given out twice, so a stale one is noticed.
using Handle = uintptr_t;

struct Device {
    int ordinal;
    Card card;
    Handle context;  // The primary one, which exists while it is retained.
    int retains = 0;
    Handle default_stream = 0;
    int sticky_error = kSuccess;
    bool is_hung = false;
    std::set<int> peers = {};

    std::string pci_address() const { return text("0000:%02X:00.0", 0x41 + ordinal); }

    void throw_if_ruined() const {
        if (sticky_error != kSuccess) throw Error{sticky_error};
    }

    // Takes a code or Fault::kHang, and keeps whatever lasts of it.
    void suffer(int code) {
        if (code == Fault::kHang) is_hung = true;
        if (is_sticky(code) && sticky_error == kSuccess) sticky_error = code;
    }
};

// Something that a context owns.
struct Object {
    virtual ~Object() = default;

    Handle handle = 0;
    Device* device = nullptr;
    bool is_counted = true;  // False for what the program has no duty to destroy.
};

#define SIM_COUNTERS(X)  \
    X(launches);         \
    X(syncs);            \
    X(graph_launches);   \
    X(graphs_built);     \
    X(copies);           \
    X(peer_copies);      \
    X(memsets);          \
    X(allocs);           \
    X(downloaded_bytes); \
    X(uploaded_bytes);   \
    X(overlapped_bytes); \
    X(calls);            \
    X(faults);           \
    X(reclaimed);        \
    X(violations);

struct Counters {
#define SIM_FIELD(name) uint64_t name = 0
    SIM_COUNTERS(SIM_FIELD)
#undef SIM_FIELD
    std::map<std::string, uint64_t> kernel_launches;
    std::map<std::string, Traffic> kernel_traffic;
};

class Machine {
public:
    std::mutex lock;
    Settings settings;
    Counters counters;
    Memory memory;
    std::vector<Device> devices;  // Those that CUDA_VISIBLE_DEVICES leaves.
    std::map<Handle, std::unique_ptr<Object>> objects;
    std::string last_violation;

    // Everything that the program holds becomes invalid.
    void reset(const Settings& fresh);
    void find_devices();

    Device& device(int ordinal);
    Device& device_of_context(Handle context);
    // The calling thread's, the last being current.
    static std::vector<Handle>& context_stack();
    // The calling thread's CUstreamCaptureMode.
    static int& capture_mode();
    // Throws unless a context is current and its device is sound.
    Device& current_device();
    void destroy_context(Device& device);

    Handle add(std::unique_ptr<Object> object, Device& owner);

    template <class T>
    T& get(const void* handle) {
        const auto found = objects.find(reinterpret_cast<Handle>(handle));
        T* object = found != objects.end() ? dynamic_cast<T*>(found->second.get()) : nullptr;
        if (object == nullptr) throw Violation{kInvalidHandle, text("no such %s", T::kName)};
        return *object;
    }

    // For an object that must belong to the current context.
    template <class T>
    T& get_current(const void* handle) {
        const Device& current = current_device();
        T& object = get<T>(handle);
        if (object.device != &current) {
            throw Violation{kInvalidHandle, text("the %s belongs to another context", T::kName)};
        }
        return object;
    }

    void remove(const void* handle) { objects.erase(reinterpret_cast<Handle>(handle)); }

    // Counts an event towards the planned faults. Gives a code, Fault::kHang or kSuccess.
    int fault_at(Event event);
    void report(const std::string& where, const Violation& violation);
    std::string stats() const;
    // "kernel NAME: loaded_bytes=N ...", a line for each kernel that has run.
    std::string kernel_stats() const;

private:
    Handle next_handle();

    Handle last_handle_ = 0;
};

// Set up from SUREFOOT_SIM_GPU at first use.
Machine& machine();

}  // namespace sim
