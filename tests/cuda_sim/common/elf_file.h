// The sections and symbols of a 64-bit ELF file: a cubin, or a library of host-compiled kernels.
#pragma once

#include <elf.h>

#include <string_view>
#include <vector>

#include "common/bytes.h"

namespace sim {

// Refers into the bytes that it was given.
struct ElfFile {
    struct Section : Elf64_Shdr {
        std::string_view name;
        std::string_view data;
    };

    struct Symbol : Elf64_Sym {
        std::string_view name;
    };

    std::vector<Section> sections;
    std::vector<Symbol> symbols;

    explicit ElfFile(std::string_view bytes) {
        if (!bytes.starts_with(ELFMAG)) throw std::out_of_range("not an ELF file");
        const auto header = read_at<Elf64_Ehdr>(bytes, 0);
        for (size_t i = 0; i < header.e_shnum; ++i) {
            const auto entry = read_at<Elf64_Shdr>(bytes, header.e_shoff + i * header.e_shentsize);
            // Sections that only reserve memory have a size, but no bytes in the file.
            const bool is_stored = entry.sh_type != SHT_NOBITS && entry.sh_offset <= bytes.size();
            sections.push_back(
                {entry, {}, is_stored ? bytes.substr(entry.sh_offset, entry.sh_size) : ""});
        }
        for (Section& section : sections) {
            section.name = string_at(header.e_shstrndx, section.sh_name);
            if (section.sh_type != SHT_SYMTAB) continue;
            for (size_t at = 0; at < section.data.size(); at += sizeof(Elf64_Sym)) {
                const auto entry = read_at<Elf64_Sym>(section.data, at);
                symbols.push_back({entry, string_at(section.sh_link, entry.st_name)});
            }
        }
    }

    // An empty section if there is none of that name.
    Section section(std::string_view name) const {
        for (const Section& section : sections) {
            if (section.name == name) return section;
        }
        return {};
    }

private:
    std::string_view string_at(size_t table, size_t offset) const {
        const std::string_view rest = sections.at(table).data.substr(offset);
        return rest.substr(0, rest.find('\0'));
    }
};

}  // namespace sim
