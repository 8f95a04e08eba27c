// What tests may do that no real driver offers, and the line that --stats prints.
//
// Strings that are returned last until the calling thread's next call here.

#include "driver/api.h"

namespace sim {
namespace {

template <class Read>
const char* answer(const Read& read) {
    thread_local std::string kept;
    const std::lock_guard guard(machine().lock);
    kept = read(machine());
    return kept.c_str();
}

// Gives what is wrong with the flags, or an empty string.
template <class Apply>
const char* with_settings(const char* flags, const Apply& apply) {
    return answer([&](Machine& state) -> std::string {
        try {
            apply(state, parse_settings(flags));
            return "";
        } catch (const std::invalid_argument& error) {
            return error.what();
        }
    });
}

// This runs after the program's own exit handlers, which may free things.
[[gnu::destructor]] void print_stats() {
    if (is_forked_child() || !machine().settings.prints_stats) return;
    // Another thread may still be inside a call.
    const std::lock_guard guard(machine().lock);
    std::fprintf(stderr, "%s%s\n", machine().kernel_stats().c_str(), machine().stats().c_str());
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

// A new machine. Whatever the program still holds of the old one becomes invalid.
const char* sim_gpu_reset(const char* flags) {
    return with_settings(flags, [](Machine& state, const Settings& fresh) { state.reset(fresh); });
}

// Replaces the planned faults with the --fail and --corrupt among the flags, counting from now.
const char* sim_gpu_set_faults(const char* flags) {
    return with_settings(
        flags, [](Machine& state, const Settings& fresh) { state.settings.faults = fresh.faults; });
}

// "launches=N syncs=N ...".
const char* sim_gpu_counters() {
    return answer([](const Machine& state) { return state.stats(); });
}

// "name=N ..." for each kernel that has run.
const char* sim_gpu_kernel_launches() {
    return answer([](const Machine& state) {
        std::string list;
        for (const auto& [name, count] : state.counters.kernel_launches) {
            list += name + "=" + std::to_string(count) + " ";
        }
        return list;
    });
}

const char* sim_gpu_kernel_traffic() {
    return answer([](const Machine& state) { return state.kernel_stats(); });
}

const char* sim_gpu_last_violation() {
    return answer([](const Machine& state) { return state.last_violation; });
}
}
#pragma GCC visibility pop

}  // namespace sim
