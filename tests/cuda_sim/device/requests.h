// Joins the lanes' accesses into the requests that a warp would make, and counts what those cost.
//
// Lanes run one after another here. So a request is each lane's Nth visit to one place in the
// kernel's code since the whole warp last met.
#pragma once

#include <cstddef>
#include <cstdint>

namespace sim {

enum class Request { kGlobalLoad, kSharedAccess };

// For the running lane. `code` is where in the kernel it is, and `bytes` is 1, 2, 4, 8 or 16.
void join_request(Request kind, const void* code, uintptr_t address, size_t bytes);

// Adds the running warp's requests to the launch's traffic, once no more lanes can join them.
void count_requests();

}  // namespace sim
