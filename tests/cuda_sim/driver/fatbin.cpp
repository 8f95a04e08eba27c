#include "driver/fatbin.h"

#include <map>
#include <optional>

#include "common/bytes.h"
#include "driver/decompress.h"
#include "driver/errors.h"

namespace sim {
namespace {

constexpr uint32_t kMagic = 0xBA55ED50;
constexpr uint16_t kPtx = 1;
constexpr uint16_t kCubin = 2;
constexpr uint64_t kLz4 = 0x2000;
constexpr uint64_t kZstd = 0x8000;
constexpr uint64_t kOneArchitectureOnly = 0x100000;  // As in sm_90a.
constexpr int kFirstDriverWithZstd = 12040;

struct ContainerHeader {
    uint32_t magic;
    uint16_t version;
    uint16_t header_bytes;
    uint64_t content_bytes;
};

struct EntryHeader {
    uint16_t kind;
    uint16_t version;
    uint32_t header_bytes;
    uint64_t padded_bytes;
    uint32_t compressed_bytes;
    uint32_t options_offset;
    uint16_t minor;  // Of the PTX ISA, in PTX.
    uint16_t major;
    uint32_t architecture;
    uint32_t name_offset;
    uint32_t name_bytes;
    uint64_t flags;
    uint64_t reserved;
    uint64_t plain_bytes;
};

struct Entry : EntryHeader {
    std::string_view payload;

    bool runs_on(unsigned card) const {
        if (flags & kOneArchitectureOnly) return architecture == card;
        if (kind == kCubin) return architecture / 10 == card / 10 && architecture <= card;
        return kind == kPtx && architecture <= card;
    }

    // A driver compiles PTX only when no cubin fits.
    std::pair<bool, uint32_t> merit() const { return {kind == kCubin, architecture}; }

    std::string contents() const {
        if (flags & kLz4) return decompress_lz4(slice(payload, 0, compressed_bytes), plain_bytes);
        if (flags & kZstd) return decompress_zstd(slice(payload, 0, compressed_bytes), plain_bytes);
        return std::string(payload);
    }
};

// PTX 7, 8 and 9 came with CUDA 11, 12 and 13, minor for minor, except that 12.6 brought none.
int first_driver_for_ptx(int major, int minor) {
    return (major + 4) * 1000 + (major == 8 && minor > 5 ? minor + 1 : minor) * 10;
}

std::optional<Entry> best_entry(std::string_view entries, int architecture) {
    std::optional<Entry> best;
    while (!entries.empty()) {
        const auto header = read_at<EntryHeader>(entries, 0);
        if (header.header_bytes < sizeof header) throw std::out_of_range("a header is too short");
        const Entry entry = {header, slice(entries, header.header_bytes, header.padded_bytes)};
        if (entry.runs_on(architecture) && (!best || entry.merit() > best->merit())) best = entry;
        entries.remove_prefix(header.header_bytes + header.padded_bytes);
    }
    return best;
}

// Every load of a model brings the same megabytes, and reading them takes longer than the rest.
const Image& image_of(const Entry& entry) {
    // Never freed, so that a load from an exit handler still has it.
    static auto& images = *new std::map<std::string, Image>;
    std::string key(entry.payload.data() - entry.header_bytes,
                    entry.header_bytes + entry.payload.size());
    if (const auto known = images.find(key); known != images.end()) return known->second;
    Image image = (entry.kind == kPtx ? read_ptx : read_cubin)(entry.contents());
    return images.emplace(std::move(key), std::move(image)).first->second;
}

}  // namespace

Image choose_image(const void* fatbin, int architecture, int driver_version) {
    const auto* bytes = static_cast<const char*>(fatbin);
    if (read_at<uint32_t>({bytes, sizeof kMagic}, 0) != kMagic)
        throw std::out_of_range("not a fatbin");
    const auto header = read_at<ContainerHeader>({bytes, sizeof(ContainerHeader)}, 0);
    const auto entry =
        best_entry({bytes + header.header_bytes, header.content_bytes}, architecture);
    if (!entry) throw Error{kNoBinaryForGpu};
    if ((entry->flags & kZstd) && driver_version < kFirstDriverWithZstd) throw Error{kInvalidImage};

    if (entry->kind == kPtx) {
        if (driver_version < first_driver_for_ptx(entry->major, entry->minor)) {
            throw Error{kUnsupportedPtxVersion};
        }
        return image_of(*entry);
    }
    // Machine code runs on any driver of its toolkit's major version.
    const Image& image = image_of(*entry);
    if (driver_version / 1000 < image.toolkit_major) throw Error{kInvalidImage};
    return image;
}

}  // namespace sim
