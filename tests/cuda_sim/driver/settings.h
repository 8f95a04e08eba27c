// The simulated machine, as the flags of scripts/sim-gpu describe it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace sim {

struct Card {
    int architecture;  // 86 for compute capability 8.6.
    size_t memory_bytes;
};

enum class Event { kLaunch, kCopy, kAlloc, kSync, kAny };

struct Fault {
    static constexpr int kHang = -1;

    Event event;
    uint64_t countdown;  // It strikes when this reaches zero.
    int code;            // Or kHang.
};

enum class Corruption { kNone, kNan, kNoise };

struct Faults {
    std::vector<Fault> failures;
    Corruption corruption = Corruption::kNone;
    uint64_t clean_copies = 0;              // Before the corruption starts.
    std::vector<std::string> idle_kernels;  // They write nothing, as if they were miscompiled.
};

struct Settings {
    std::vector<Card> cards;
    int driver_version = 99000;  // As cuDriverGetVersion gives it.
    std::string card_name;       // Empty for one that gives the architecture.
    bool is_integrated = false;
    size_t bytes_of_others = 0;  // What other programs hold of each card, under WDDM.
    bool has_nvml = true;
    bool is_capturing = false;  // Whether another thread is capturing a graph, in global mode.
    double jit_seconds = 0;
    bool is_stub = false;
    bool has_peer_access = true;
    bool is_fast = false;
    bool prints_stats = false;
    uint64_t seed = 0;
    std::string kernels = "engine";
    Faults faults;

    // The twin's CMake target, and the stem of its file.
    std::string twin_name() const { return kernels + (is_fast ? "_fast" : "_strict"); }
};

// Throws std::invalid_argument, with a message for the user.
Settings parse_settings(const std::string& flags);

}  // namespace sim
