#include "driver/twins.h"

#include <dlfcn.h>
#include <pthread.h>

#include <atomic>
#include <csignal>
#include <filesystem>

#include "driver/errors.h"

namespace sim {
namespace {

RegionMap watched;
struct sigaction earlier_handler;
std::atomic<const Twin*> running_twin;
std::atomic<pthread_t> running_thread;

void on_page_fault(int signal, siginfo_t* details, void*) {
    const auto address = reinterpret_cast<uintptr_t>(details->si_addr);
    const Twin* twin = running_twin;
    if (twin != nullptr && pthread_equal(running_thread, pthread_self())) twin->abandon_at(address);
    if (watched.covers(address)) {
        const Region* region = watched.near(address);
        std::fprintf(stderr, "sim-gpu: violation: host code touched %s at %p\n",
                     region == nullptr                     ? "freed memory"
                     : region->device == kPinnedHostMemory ? "bytes outside its pinned memory"
                                                           : "device memory",
                     details->si_addr);
    }
    // The earlier handler may hand the signal back in turn, and must then meet the default.
    static std::atomic<bool> was_passed_on;
    if (was_passed_on.exchange(true)) {
        std::signal(signal, SIG_DFL);
    } else {
        sigaction(signal, &earlier_handler, nullptr);
    }
    std::raise(signal);
}

// Taken at load, since the path may be relative to a working folder that changes.
const auto& own_folder = *new std::filesystem::path([] {
    Dl_info library;
    dladdr(&watched, &library);
    return std::filesystem::canonical(library.dli_fname).parent_path();
}());

}  // namespace

const Twin& load_twin(const std::string& name) {
    void* library = dlopen((own_folder / (name + ".so")).c_str(), RTLD_NOW);
    if (library == nullptr) throw Violation{kInvalidImage, dlerror()};
    return *reinterpret_cast<decltype(&sim_gpu_twin)>(dlsym(library, "sim_gpu_twin"))();
}

Outcome run_twin(const Twin& twin, const Launch& launch) {
    running_thread = pthread_self();
    running_twin = &twin;
    Outcome outcome = twin.run(launch);
    running_twin = nullptr;
    return outcome;
}

void catch_page_faults(const RegionMap& memory) {
    watched = memory;
    struct sigaction handler = {}, replaced;
    handler.sa_sigaction = on_page_fault;
    // A kernel's fault never returns from the handler, so the signal must not stay blocked.
    handler.sa_flags = SA_SIGINFO | SA_NODEFER | SA_ONSTACK;
    sigaction(SIGSEGV, &handler, &replaced);
    if (replaced.sa_sigaction != on_page_fault) earlier_handler = replaced;
}

}  // namespace sim
