// The two compressions of a fatbin. Both throw a standard exception on damaged data.
#pragma once

#include <string>
#include <string_view>

namespace sim {

std::string decompress_lz4(std::string_view block, size_t plain_bytes);

// Through the system's libzstd, opened only now, since the engine's own build never needs it.
std::string decompress_zstd(std::string_view frame, size_t plain_bytes);

}  // namespace sim
