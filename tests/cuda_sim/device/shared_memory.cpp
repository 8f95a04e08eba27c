#include "device/shared_memory.h"

#include <dlfcn.h>

#include <cstring>
#include <fstream>
#include <map>
#include <sstream>

#include "common/elf_file.h"
#include "device/access_checks.h"

namespace sim {

SharedMemory shared_memory;

void find_shared_variables() {
    if (shared_memory.span != 0) return;
    Dl_info library;
    dladdr(&shared_memory, &library);
    std::ostringstream file;
    file << std::ifstream(library.dli_fname, std::ios::binary).rdbuf();
    const ElfFile elf(file.view());

    // Only __shared__ asks for the spacing, and always of a function's static: "_ZZ" when mangled.
    const ElfFile::Section zeroed = elf.section(".bss");
    std::map<uintptr_t, size_t> sizes;
    for (const ElfFile::Symbol& symbol : elf.symbols) {
        if (symbol.st_value - zeroed.sh_addr < zeroed.sh_size &&
            symbol.st_value % kSharedSpacing == 0 && symbol.name.starts_with("_ZZ") &&
            !symbol.name.starts_with("_ZZN3sim")) {
            sizes[reinterpret_cast<uintptr_t>(library.dli_fbase) + symbol.st_value] =
                symbol.st_size;
        }
    }
    if (sizes.empty()) return;

    const uintptr_t first = sizes.begin()->first;
    const uintptr_t last = sizes.rbegin()->first;
    // Never freed, so that a launch from an exit handler still has them.
    static auto& variables = *new std::vector<SharedVariable>;
    for (uintptr_t base = first; base <= last; base += kSharedSpacing) {
        variables.push_back({Region(base, sizes[base], 0)});
    }
    shared_memory = {first, variables.size() * kSharedSpacing, variables.data()};
}

void poison_shared_memory() {
    for (size_t i = 0; i < shared_memory.span / kSharedSpacing; ++i) {
        SharedVariable& variable = shared_memory.variables[i];
        if (variable.is_poisoned) continue;
        std::memset(reinterpret_cast<void*>(variable.base), kPoison, variable.size);
        // Without instrumentation there is no telling which variables a block writes.
        variable.is_poisoned = kIsInstrumented;
    }
}

}  // namespace sim
