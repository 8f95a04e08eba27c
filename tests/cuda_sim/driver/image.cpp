#include "driver/image.h"

#include <cctype>
#include <sstream>

#include "common/elf_file.h"

namespace sim {
namespace {

// Records of the .nv.info sections, under the names that `cuobjdump -elf` prints.
constexpr uint8_t kMaxThreads = 0x05;
constexpr uint8_t kCbankParamSize = 0x19;
constexpr uint8_t kRegcount = 0x2F;
constexpr uint8_t kCudaApiVersion = 0x37;

constexpr uint8_t kEntryPoint = 0x10;  // In a symbol's st_other.

// A record is a format, an attribute and 16 bits: its value, or the size of the value that follows.
template <class Visit>
void for_each_attribute(std::string_view section, const Visit& visit) {
    constexpr uint8_t kSizedFormat = 4;
    for (size_t at = 0; at < section.size();) {
        const bool is_sized = read_at<uint8_t>(section, at) == kSizedFormat;
        const size_t more = is_sized ? read_at<uint16_t>(section, at + 2) : 0;
        visit(read_at<uint8_t>(section, at + 1),
              is_sized ? slice(section, at + 4, more) : slice(section, at + 2, 2));
        at += 4 + more;
    }
}

// The name and size of what a line such as ".param .align 8 .b8 name[16]" declares.
struct Declaration {
    std::string name;
    size_t bytes = 0;

    explicit Declaration(std::istream& words) {
        for (std::string word; words >> word && word != "=";) {
            if (word.size() > 2 && word[0] == '.' && std::isdigit(word[2])) {
                bytes = std::stoul(word.substr(2)) / 8;
            } else if (word[0] != '.' && !std::isdigit(word[0])) {
                name = word.substr(0, word.find_first_of("[,;"));
                const size_t bracket = word.find('[');
                if (bracket != word.npos) bytes *= std::strtoul(&word[bracket + 1], nullptr, 10);
            }
        }
    }
};

}  // namespace

Image read_cubin(const std::string& bytes) {
    const ElfFile elf(bytes);
    Image image;
    for (const ElfFile::Symbol& symbol : elf.symbols) {
        const std::string name(symbol.name);
        if (ELF64_ST_TYPE(symbol.st_info) != STT_FUNC) {
            image.variables.insert(name);
            continue;
        }
        if ((symbol.st_other & kEntryPoint) == 0) continue;
        KernelFacts& kernel = image.kernels[name];
        for_each_attribute(
            elf.section(".nv.info." + name).data, [&](int kind, std::string_view value) {
                const auto word = [&](int i) { return size_t{read_at<uint32_t>(value, 4 * i)}; };
                if (kind == kCbankParamSize) kernel.parameter_bytes = read_at<uint16_t>(value, 0);
                if (kind == kMaxThreads) kernel.most_threads = word(0) * word(1) * word(2);
                if (kind == kCudaApiVersion) image.toolkit_major = static_cast<int>(word(0) / 10);
            });
    }
    for_each_attribute(elf.section(".nv.info").data, [&](int kind, std::string_view value) {
        if (kind != kRegcount) return;
        const std::string name(elf.symbols.at(read_at<uint32_t>(value, 0)).name);
        if (image.kernels.contains(name))
            image.kernels[name].registers = read_at<uint32_t>(value, 4);
    });
    return image;
}

Image read_ptx(const std::string& source) {
    Image image;
    KernelFacts* kernel = nullptr;
    bool is_in_signature = false;
    std::istringstream lines(source);
    for (std::string line; std::getline(lines, line);) {
        std::istringstream words(line);
        std::string word;
        words >> word;
        if (word == ".visible") words >> word;
        if (word == ".entry") {
            words >> word;
            kernel = &image.kernels[word.substr(0, word.find('('))];
            is_in_signature = true;
        } else if (word == ".global") {
            image.variables.insert(Declaration(words).name);
        } else if (word == "{") {
            is_in_signature = false;
        } else if (word == ".param" && is_in_signature) {
            kernel->parameter_bytes += Declaration(words).bytes;
        } else if (word == ".maxntid" && is_in_signature) {
            kernel->most_threads = 1;
            while (words >> word) kernel->most_threads *= std::stoul(word);
        }
    }
    return image;
}

}  // namespace sim
