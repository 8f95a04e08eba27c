#include "device/requests.h"

#include <algorithm>
#include <bit>
#include <unordered_map>
#include <vector>

#include "device/block.h"

namespace sim {
namespace {

constexpr size_t kSectorBytes = 32;
constexpr size_t kBanks = 32;
constexpr size_t kBankBytes = 4;

struct WarpRequest {
    unsigned lanes = 0;
    uintptr_t addresses[kLanes];

    WarpRequest() {}  // Only the addresses of `lanes` are ever read, so none is cleared.
};

// A place in a kernel's code that makes one kind and size of access.
struct Site {
    uint64_t key = 0;
    Request kind = {};
    size_t bytes = 0;
    Site* next = this;  // The one that followed it last time, which mostly saves a search.
    unsigned visits[kLanes] = {};
    std::vector<WarpRequest> requests;
};

// Never freed, so that a launch from an exit handler still has them.
auto& sites = *new std::unordered_map<uint64_t, Site>;
auto& visited_sites = *new std::vector<Site*>;
Site* last_site = new Site;

// Sorts the values and drops the repeats. Gives the new end.
uintptr_t* keep_distinct(uintptr_t* first, uintptr_t* end) {
    if (!std::is_sorted(first, end)) std::sort(first, end);
    return std::unique(first, end);
}

void count_sectors(const WarpRequest& request, size_t bytes) {
    uintptr_t items[kLanes];
    uintptr_t* end = items;
    for_each_lane(request.lanes, [&](int lane) { *end++ = request.addresses[lane]; });
    end = keep_distinct(items, end);
    if (end == items + 1 && !std::has_single_bit(request.lanes)) {
        ++progress.traffic.broadcast_loads;
        return;
    }
    progress.traffic.used_bytes += (end - items) * bytes;
    for (const uintptr_t* item = items; item != end; ++item) {
        progress.traffic.loaded_sectors +=
            item == items || item[0] / kSectorBytes != item[-1] / kSectorBytes;
    }
}

// The most distinct items that any one bank must serve. An item covers 2^shift bytes of banks.
unsigned passes_for(const WarpRequest& request, unsigned lanes, int shift) {
    const size_t last_place = (kBanks * kBankBytes >> shift) - 1;
    uintptr_t items[kLanes];
    uintptr_t* end = items;
    uintptr_t served[kBanks];
    for_each_lane(lanes, [&](int lane) {
        const uintptr_t item = *end++ = request.addresses[lane] >> shift;
        served[item & last_place] = item;
    });
    if (std::all_of(items, end,
                    [&](uintptr_t item) { return served[item & last_place] == item; })) {
        return 1;
    }
    unsigned counts[kBanks] = {};
    std::for_each(items, keep_distinct(items, end),
                  [&](uintptr_t item) { ++counts[item & last_place]; });
    return std::ranges::max(counts);
}

// Hardware serves 8-byte accesses half a warp at a time, and 16-byte ones a quarter.
void count_conflicts(const WarpRequest& request, size_t bytes) {
    const int shift = std::countr_zero(std::max(bytes, kBankBytes));
    const int phase_lanes = kBanks * kBankBytes >> shift;
    for (int first = 0; first < kLanes; first += phase_lanes) {
        const unsigned phase = kWholeWarp >> (kLanes - phase_lanes) << first;
        progress.traffic.bank_conflicts += passes_for(request, request.lanes & phase, shift) - 1;
    }
    ++progress.traffic.shared_requests;
}

[[gnu::noinline]] Site* find_site(uint64_t key, Request kind, size_t bytes) {
    Site& site = sites[key];
    site.key = key;
    site.kind = kind;
    site.bytes = bytes;
    return &site;
}

[[gnu::noinline]] void open_request(Site& site) {
    if (site.requests.empty()) visited_sites.push_back(&site);
    site.requests.emplace_back();
}

}  // namespace

void join_request(Request kind, const void* code, uintptr_t address, size_t bytes) {
    const uint64_t key =
        reinterpret_cast<uintptr_t>(code) << 6 | bytes << 1 | static_cast<int>(kind);
    if (last_site->next->key != key) last_site->next = find_site(key, kind, bytes);
    Site& site = *(last_site = last_site->next);
    const unsigned lane = progress.thread % kLanes;
    const unsigned visit = site.visits[lane]++;
    if (visit == site.requests.size()) open_request(site);
    site.requests[visit].lanes |= 1U << lane;
    site.requests[visit].addresses[lane] = address;
}

void count_requests() {
    for (Site* site : visited_sites) {
        const auto count = site->kind == Request::kGlobalLoad ? count_sectors : count_conflicts;
        for (const WarpRequest& request : site->requests) count(request, site->bytes);
        site->requests.clear();
        std::ranges::fill(site->visits, 0);
    }
    visited_sites.clear();
}

}  // namespace sim
