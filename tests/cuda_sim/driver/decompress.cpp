#include "driver/decompress.h"

#include <dlfcn.h>

#include <cstdint>

#include "common/bytes.h"

namespace sim {

std::string decompress_lz4(std::string_view block, size_t plain_bytes) {
    std::string plain;
    size_t at = 0;
    // A nibble of 15 goes on in bytes, up to the first that is not 255.
    const auto length = [&](size_t nibble) {
        size_t total = nibble;
        for (bool goes_on = nibble == 15; goes_on;) {
            const auto more = read_at<uint8_t>(block, at++);
            total += more;
            goes_on = more == 255;
        }
        return total;
    };
    while (at < block.size()) {
        const auto token = read_at<uint8_t>(block, at++);
        const size_t literals = length(token >> 4);
        plain += slice(block, at, literals);
        at += literals;
        if (at == block.size()) break;
        const auto distance = read_at<uint16_t>(block, at);
        at += sizeof distance;
        // A match may overlap its own output.
        for (size_t left = length(token & 15) + 4; left > 0; --left) {
            plain += plain.at(plain.size() - distance);
        }
    }
    if (plain.size() != plain_bytes) throw std::out_of_range("the LZ4 data is damaged");
    return plain;
}

std::string decompress_zstd(std::string_view frame, size_t plain_bytes) {
    static void* const library = dlopen("libzstd.so.1", RTLD_NOW);
    if (library == nullptr) throw std::runtime_error("reading it needs libzstd.so.1");
    const auto decompress = reinterpret_cast<size_t (*)(void*, size_t, const void*, size_t)>(
        dlsym(library, "ZSTD_decompress"));
    std::string plain(plain_bytes, '\0');
    if (decompress(plain.data(), plain.size(), frame.data(), frame.size()) != plain_bytes) {
        throw std::out_of_range("the zstd data is damaged");
    }
    return plain;
}

}  // namespace sim
