#include "driver/machine.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <sstream>

namespace sim {
namespace {

// As in the real driver, the list ends at the first entry that names no card.
std::vector<size_t> visible_cards(size_t count) {
    std::vector<size_t> visible;
    const char* list = std::getenv("CUDA_VISIBLE_DEVICES");
    if (list == nullptr) {
        visible.resize(count);
        std::iota(visible.begin(), visible.end(), 0);
        return visible;
    }
    std::istringstream entries(list);
    for (size_t card; entries >> card && card < count; entries.ignore()) {
        if (std::ranges::count(visible, card) != 0) return {};
        visible.push_back(card);
    }
    return visible;
}

}  // namespace

void Machine::reset(const Settings& fresh) {
    for (Device& old : devices) destroy_context(old);
    context_stack().clear();
    capture_mode() = 0;
    settings = fresh;
    counters = {};
    last_violation.clear();
    find_devices();
}

void Machine::find_devices() {
    devices.clear();
    for (const size_t card : visible_cards(settings.cards.size())) {
        devices.push_back({static_cast<int>(devices.size()), settings.cards[card], next_handle()});
    }
}

Device& Machine::device(int ordinal) {
    if (ordinal < 0 || ordinal >= std::ssize(devices)) throw Error{kInvalidDevice};
    return devices[ordinal];
}

Device& Machine::device_of_context(Handle context) {
    const auto found = std::ranges::find(devices, context, &Device::context);
    require(found != devices.end(), "no such context", kInvalidContext);
    require(found->retains > 0, "the context has been released", kContextIsDestroyed);
    return *found;
}

std::vector<Handle>& Machine::context_stack() {
    // Never destroyed: exit handlers still call the driver after thread_local objects have gone.
    thread_local auto* stack = new std::vector<Handle>;
    return *stack;
}

int& Machine::capture_mode() {
    thread_local int mode = 0;
    return mode;
}

Device& Machine::current_device() {
    require(!context_stack().empty(), "no context is current in this thread", kInvalidContext);
    Device& current = device_of_context(context_stack().back());
    current.throw_if_ruined();
    return current;
}

void Machine::destroy_context(Device& owner) {
    counters.reclaimed += memory.free_all_of(owner.ordinal);
    std::erase_if(objects, [&](const auto& entry) {
        if (entry.second->device != &owner) return false;
        counters.reclaimed += entry.second->is_counted;
        return true;
    });
    owner.retains = 0;
    owner.peers.clear();
}

Handle Machine::next_handle() { return last_handle_ += 16; }

Handle Machine::add(std::unique_ptr<Object> object, Device& owner) {
    object->device = &owner;
    const Handle handle = object->handle = next_handle();
    objects.emplace(handle, std::move(object));
    return handle;
}

int Machine::fault_at(Event event) {
    int code = kSuccess;
    for (Fault& fault : settings.faults.failures) {
        if (fault.event != event || fault.countdown == 0 || --fault.countdown != 0) continue;
        code = fault.code;
        ++counters.faults;
    }
    return code;
}

void Machine::report(const std::string& where, const Violation& violation) {
    ++counters.violations;
    last_violation = where + ": " + violation.what;
    std::fprintf(stderr, "sim-gpu: violation (%d) in %s\n", violation.code, last_violation.c_str());
}

std::string Machine::stats() const {
    size_t device_bytes = 0;
    size_t live =
        std::ranges::count_if(objects, [](auto& entry) { return entry.second->is_counted; });
    for (const Device& each : devices) {
        device_bytes += memory.bytes_on(each.ordinal);
        live += each.retains > 0;
    }
    std::ostringstream line;
#define SIM_PRINT(name) line << #name "=" << counters.name << ' '
    SIM_COUNTERS(SIM_PRINT)
#undef SIM_PRINT
    Traffic traffic;
    for (const auto& [name, part] : counters.kernel_traffic) traffic += part;
    line << traffic.describe() << "live_device_bytes=" << device_bytes
         << " live_host_bytes=" << memory.bytes_on(kPinnedHostMemory) << " live_objects=" << live;
    return line.str();
}

std::string Machine::kernel_stats() const {
    std::string lines;
    for (const auto& [name, traffic] : counters.kernel_traffic) {
        lines += "kernel " + name + ": " + traffic.describe() + "\n";
    }
    return lines;
}

Machine& machine() {
    // Never destroyed, since a program may free its GPU memory from an exit handler.
    static Machine* const instance = [] {
        auto* created = new Machine;
        const char* flags = std::getenv("SUREFOOT_SIM_GPU");
        try {
            created->reset(parse_settings(flags != nullptr ? flags : ""));
        } catch (const std::invalid_argument& error) {
            std::fprintf(stderr, "sim-gpu: SUREFOOT_SIM_GPU: %s\n", error.what());
            std::_Exit(2);
        }
        return created;
    }();
    return *instance;
}

}  // namespace sim
