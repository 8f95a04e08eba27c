// NVIDIA's management library. The build links its name to the driver's file.

#include "driver/machine.h"

namespace sim {
namespace {

// nvmlReturn_t
constexpr int kNvmlUninitialized = 1;
constexpr int kNvmlNotSupported = 3;
constexpr int kNvmlNotFound = 6;
constexpr int kNvmlDriverNotLoaded = 9;

int nvml_users = 0;

template <class Body>
int with_nvml(const Body& body) {
    const std::lock_guard guard(machine().lock);
    return nvml_users > 0 ? body(machine()) : kNvmlUninitialized;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

int nvmlInit_v2() {
    const std::lock_guard guard(machine().lock);
    if (!machine().settings.has_nvml) return kNvmlDriverNotLoaded;
    ++nvml_users;
    return kSuccess;
}

int nvmlShutdown() {
    return with_nvml([](Machine&) {
        --nvml_users;
        return kSuccess;
    });
}

int nvmlDeviceGetHandleByPciBusId_v2(const char* address, void** handle) {
    return with_nvml([&](Machine& state) {
        for (Device& device : state.devices) {
            if (device.pci_address() != address) continue;
            *handle = &device;
            return kSuccess;
        }
        return kNvmlNotFound;
    });
}

// nvmlMemory_t is the total, free and used bytes.
int nvmlDeviceGetMemoryInfo(void* handle, unsigned long long* memory) {
    return with_nvml([&](Machine& state) {
        if (state.settings.is_integrated) return kNvmlNotSupported;
        const Device& device = *static_cast<Device*>(handle);
        const size_t held = state.memory.bytes_on(device.ordinal) + state.settings.bytes_of_others;
        memory[0] = device.card.memory_bytes;
        memory[2] = std::min(held, device.card.memory_bytes);
        memory[1] = memory[0] - memory[2];
        return kSuccess;
    });
}
}
#pragma GCC visibility pop

}  // namespace sim
