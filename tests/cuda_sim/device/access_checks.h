// Holds each memory access of a kernel to bounds, and to the accesses before it.
#pragma once

#include <cstddef>
#include <cstdint>

namespace sim {

// Whether this twin's kernels report their accesses. Defined beside them.
extern const bool kIsInstrumented;

enum class Access { kRead, kWrite };

// An access of which any lane of the running warp may make any part.
void check_warp_access(const void* pointer, size_t bytes, Access access);

// For an instruction that takes only shared memory, aligned to the size of the access. Checks
// that, and counts the request as made at `code`.
void request_shared(const char* instruction, const void* pointer, size_t bytes, const void* code);

// A write to shared memory that may happen at any time between these two calls.
void begin_late_write(const void* pointer, size_t bytes);
void end_late_write(const void* pointer, size_t bytes);

// Explains an access that a guard page stopped.
[[noreturn]] void fail_at_protected_page(uintptr_t address);

}  // namespace sim
