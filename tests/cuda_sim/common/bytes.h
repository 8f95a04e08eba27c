// Bounds-checked reading of binary formats. Data that ends early throws std::out_of_range.
#pragma once

#include <cstring>
#include <stdexcept>
#include <string_view>

namespace sim {

inline std::string_view slice(std::string_view bytes, size_t offset, size_t size) {
    if (offset > bytes.size() || size > bytes.size() - offset) {
        throw std::out_of_range("the data ends early");
    }
    return bytes.substr(offset, size);
}

template <class T>
T read_at(std::string_view bytes, size_t offset) {
    T value;
    std::memcpy(&value, slice(bytes, offset, sizeof value).data(), sizeof value);
    return value;
}

}  // namespace sim
