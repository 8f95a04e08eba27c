// The exported functions, and what every one of them does first.
#pragma once

#include <functional>

#include "driver/machine.h"
#include "driver_api.h"

// Beyond what the engine calls, in the form of SF_CUDA_DRIVER_FUNCTIONS.
#define SIM_EXTRA_DRIVER_FUNCTIONS(X)                                         \
    X(cuDeviceTotalMem_v2, size_t*, int)                                      \
    X(cuDeviceCanAccessPeer, int*, int, int)                                  \
    X(cuCtxEnablePeerAccess, ContextObject*, unsigned)                        \
    X(cuCtxGetCurrent, ContextObject**)                                       \
    X(cuCtxSynchronize, void)                                                 \
    X(cuStreamSynchronize, StreamObject*)                                     \
    X(cuMemcpyHtoD_v2, Address, const void*, size_t)                          \
    X(cuMemcpyDtoH_v2, void*, Address, size_t)                                \
    X(cuMemcpyDtoD_v2, Address, Address, size_t)                              \
    X(cuMemcpyPeer, Address, ContextObject*, Address, ContextObject*, size_t) \
    X(cuMemcpyPeerAsync, Address, ContextObject*, Address, ContextObject*, size_t, StreamObject*)

namespace sim {

using sf::cuda::Address;
using sf::cuda::ContextObject;
using sf::cuda::EventObject;
using sf::cuda::FunctionObject;
using sf::cuda::GraphExecObject;
using sf::cuda::GraphNodeObject;
using sf::cuda::GraphObject;
using sf::cuda::KernelNode;
using sf::cuda::ModuleObject;
using sf::cuda::Result;
using sf::cuda::StreamObject;

// A definition that disagrees with the engine's declaration does not compile.
#define SIM_DECLARE(name, ...) extern "C" [[gnu::visibility("default")]] Result name(__VA_ARGS__);
SF_CUDA_DRIVER_FUNCTIONS(SIM_DECLARE)
SIM_EXTRA_DRIVER_FUNCTIONS(SIM_DECLARE)
#undef SIM_DECLARE

enum class CallKind {
    kOrdinary,
    kBeforeInit,  // Works without cuInit.
    // Takes effect even when it is made to fail, like a call that reports an earlier error. A
    // program cannot do better than to ask, so what is left over is then its own leak.
    kCleanup,
};

// Runs `body` under the lock, with the checks, counts and planned faults that all calls share.
Result enter(const char* name, CallKind kind, const std::function<void(Machine&)>& body);

inline Result enter(const char* name, const std::function<void(Machine&)>& body) {
    return enter(name, CallKind::kOrdinary, body);
}

// What cuInit does once the machine has a device.
void mark_initialized();
bool is_forked_child();

template <class T>
void give_handle(T** result, Handle handle) {
    output(result) = reinterpret_cast<T*>(handle);
}

}  // namespace sim
