// Modules and launches. The real image says what exists and what its limits are; the twin runs.

#include <algorithm>
#include <cstring>
#include <thread>

#include "driver/api.h"
#include "driver/fatbin.h"
#include "driver/stream.h"
#include "driver/twins.h"

namespace sim {
namespace {

constexpr size_t kMostThreads = 1024;
constexpr Extent kLargestBlock = {1024, 1024, 64};
constexpr Extent kLargestGrid = {0x7FFFFFFF, 65535, 65535};
constexpr size_t kBlockRegisters = 65536;

struct Function : Object {
    static constexpr const char* kName = "function";
    const Twin* twin;
    const TwinKernel* kernel;
    KernelFacts facts;
};

struct Module : Object {
    static constexpr const char* kName = "module";
    std::map<std::string, Handle> functions;
};

Image read_image(const void* fatbin, const Device& device) {
    try {
        return choose_image(fatbin, device.card.architecture, machine().settings.driver_version);
    } catch (const std::exception& error) {
        throw Violation{kInvalidImage, text("the image cannot be read: %s", error.what())};
    }
}

std::unique_ptr<Function> match_kernel(const Twin& twin, const std::string& name,
                                       const KernelFacts& facts) {
    const auto kernel = std::ranges::find(twin.kernels, name, &TwinKernel::name);
    if (kernel == twin.kernels.end()) {
        throw Violation{kInvalidImage, "the image's kernel " + name + " is in no list of kernels"};
    }
    if (kernel->parameter_bytes != facts.parameter_bytes) {
        throw Violation{kInvalidImage,
                        text("%s takes %zu bytes of parameters in the image, and %zu on the host",
                             name.c_str(), facts.parameter_bytes, kernel->parameter_bytes)};
    }
    auto function = std::make_unique<Function>();
    function->is_counted = false;
    function->twin = &twin;
    function->kernel = &*kernel;
    function->facts = facts;
    return function;
}

bool fits(const Extent& extent, const Extent& limit) {
    return extent.count() > 0 && extent.x <= limit.x && extent.y <= limit.y && extent.z <= limit.z;
}

// Each warp gets registers in units of 256, and warps come four at a time.
size_t registers_for(size_t threads, size_t per_thread) {
    return (threads + 127) / 128 * 128 * ((per_thread + 7) / 8 * 8);
}

void check_limits(const Function& function, const Extent& grid, const Extent& block,
                  unsigned dynamic_shared_bytes) {
    const auto refuse = [&](int code, const std::string& why) {
        throw Violation{
            code, text("kernel %s, grid (%u,%u,%u) of blocks (%u,%u,%u): %s", function.kernel->name,
                       grid.x, grid.y, grid.z, block.x, block.y, block.z, why.c_str())};
    };
    const KernelFacts& facts = function.facts;
    if (!fits(grid, kLargestGrid))
        refuse(kInvalidValue, "the grid is empty or beyond the card's limits");
    if (!fits(block, kLargestBlock) || block.count() > kMostThreads) {
        refuse(kInvalidValue, "the block is empty or beyond the card's limits");
    }
    if (facts.most_threads != 0 && block.count() > facts.most_threads) {
        refuse(kInvalidValue, text("its __launch_bounds__ allow %zu threads", facts.most_threads));
    }
    if (registers_for(block.count(), facts.registers) > kBlockRegisters) {
        refuse(kLaunchOutOfResources,
               text("too many threads at %zu registers each", facts.registers));
    }
    if (dynamic_shared_bytes != 0) refuse(kInvalidValue, "dynamic shared memory is not simulated");
}

void run_kernel(FunctionObject* handle, const Extent& grid, const Extent& block,
                const std::vector<std::max_align_t>& parameter) {
    Machine& state = machine();
    // A graph may have outlived the module.
    const Function& function = state.get<Function>(handle);
    const int device = function.device->ordinal;
    state.memory.open_device(device);
    // Another library may have taken the signal since the last launch.
    catch_page_faults(state.memory.map());
    ++state.counters.kernel_launches[function.kernel->name];
    if (std::ranges::count(state.settings.faults.idle_kernels, function.kernel->name) > 0) return;
    const uint64_t seed = (state.settings.seed << 32) + ++state.counters.launches;
    const Outcome outcome = run_twin(*function.twin, {function.kernel, parameter.data(), grid,
                                                      block, device, state.memory.map(), seed});
    state.counters.kernel_traffic[function.kernel->name] += outcome.traffic;
    if (outcome.code != kSuccess) throw Violation{outcome.code, outcome.message};
}

}  // namespace

Work kernel_work(Machine& state, const KernelNode& launch) {
    FunctionObject* handle = launch.function;
    const Function& function = state.get_current<Function>(handle);
    const Extent grid = {launch.grid[0], launch.grid[1], launch.grid[2]};
    const Extent block = {launch.block[0], launch.block[1], launch.block[2]};
    check_limits(function, grid, block, launch.shared_bytes);
    require(launch.params && launch.params[0] && !launch.extra,
            "it needs one parameter, in kernelParams");
    const size_t bytes = function.facts.parameter_bytes;
    std::vector<std::max_align_t> parameter(bytes / sizeof(std::max_align_t) + 1);
    std::memcpy(parameter.data(), launch.params[0], bytes);
    std::vector<Use> uses;
    for (size_t at = 0; at + sizeof(uintptr_t) <= bytes; at += sizeof(uintptr_t)) {
        uintptr_t word;
        std::memcpy(&word, static_cast<const char*>(launch.params[0]) + at, sizeof word);
        if (state.memory.find(word, 1) != nullptr) uses.push_back({Use::kPointer, word, 1});
    }
    return {Event::kLaunch, [=] { run_kernel(handle, grid, block, parameter); }, uses};
}

Result cuModuleLoadData(ModuleObject** handle, const void* fatbin) {
    return enter(__func__, [&](Machine& state) {
        Device& device = state.current_device();
        require(fatbin != nullptr, "no image");
        finish_all(device);
        const Image image = read_image(fatbin, device);
        if (image.toolkit_major == 0) {  // It is PTX.
            std::this_thread::sleep_for(std::chrono::duration<double>(state.settings.jit_seconds));
        }
        const Twin& twin = load_twin(state.settings.twin_name());
        if (!image.variables.contains(twin.sources_symbol)) {
            throw Violation{kInvalidImage,
                            text("the fatbin was built from other sources than the stand-in's "
                                 "kernels: it lacks %s. Rebuild it.",
                                 twin.sources_symbol)};
        }
        std::vector<std::unique_ptr<Function>> functions;
        for (const auto& [name, facts] : image.kernels) {
            functions.push_back(match_kernel(twin, name, facts));
        }
        auto module = std::make_unique<Module>();
        for (auto& function : functions) {
            const std::string name = function->kernel->name;
            module->functions[name] = state.add(std::move(function), device);
        }
        give_handle(handle, state.add(std::move(module), device));
    });
}

Result cuModuleUnload(ModuleObject* handle) {
    return enter(__func__, CallKind::kCleanup, [&](Machine& state) {
        const Module& module = state.get_current<Module>(handle);
        finish_all(*module.device);
        for (const auto& [name, function] : module.functions) state.objects.erase(function);
        state.remove(handle);
    });
}

Result cuModuleGetFunction(FunctionObject** function, ModuleObject* handle, const char* name) {
    return enter(__func__, [&](Machine& state) {
        const Module& module = state.get_current<Module>(handle);
        require(name != nullptr, "no name");
        const auto found = module.functions.find(name);
        if (found == module.functions.end()) throw Error{kNotFound};
        give_handle(function, found->second);
    });
}

Result cuLaunchKernel(FunctionObject* handle, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                      unsigned block_x, unsigned block_y, unsigned block_z,
                      unsigned dynamic_shared_bytes, StreamObject* stream, void** parameters,
                      void** extra) {
    return enter(__func__, [&](Machine& state) {
        const KernelNode launch = {handle,
                                   {grid_x, grid_y, grid_z},
                                   {block_x, block_y, block_z},
                                   dynamic_shared_bytes,
                                   parameters,
                                   extra,
                                   nullptr,
                                   nullptr};
        stream_of(stream).submit(kernel_work(state, launch));
    });
}

}  // namespace sim
