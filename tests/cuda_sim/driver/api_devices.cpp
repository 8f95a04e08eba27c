// Start-up, devices and contexts.

#include "driver/api.h"
#include "driver/stream.h"

namespace sim {
namespace {

// By the numbers of CUdevice_attribute.
int attribute_of(const Card& card, int attribute) {
    switch (attribute) {
        case sf::cuda::kAttributeComputeCapabilityMajor: return card.architecture / 10;
        case sf::cuda::kAttributeComputeCapabilityMinor: return card.architecture % 10;
        case sf::cuda::kAttributeIntegrated: return machine().settings.is_integrated;
        // Few, so that a grid sized to fill the card is quick to simulate.
        case sf::cuda::kAttributeMultiprocessorCount: return 8;
        case 36: return 1'000'000;  // The memory's clock, in kilohertz.
        case 37: return 256;        // The memory's bus, in bits.
        default: throw Violation{kInvalidValue, text("attribute %d is not simulated", attribute)};
    }
}

Result give_error_text(const char* name, int code, const char** result,
                       const char* ErrorText::* part) {
    return enter(name, CallKind::kBeforeInit, [&](Machine&) {
        const ErrorText* found = error_text(code);
        output(result) = found != nullptr ? found->*part : nullptr;
        if (found == nullptr) throw Error{kInvalidValue};
    });
}

}  // namespace

Result cuInit(unsigned flags) {
    if (is_forked_child()) return kNotInitialized;
    return enter(__func__, CallKind::kBeforeInit, [&](Machine&) {
        require(flags == 0, "the flags must be 0");
        mark_initialized();
    });
}

Result cuDriverGetVersion(int* version) {
    return enter(__func__, CallKind::kBeforeInit,
                 [&](Machine& state) { output(version) = state.settings.driver_version; });
}

Result cuGetErrorName(Result code, const char** name) {
    return give_error_text(__func__, code, name, &ErrorText::name);
}

Result cuGetErrorString(Result code, const char** meaning) {
    return give_error_text(__func__, code, meaning, &ErrorText::meaning);
}

Result cuDeviceGetCount(int* count) {
    return enter(__func__,
                 [&](Machine& state) { output(count) = static_cast<int>(state.devices.size()); });
}

Result cuDeviceGet(int* device, int ordinal) {
    return enter(__func__, [&](Machine& state) { output(device) = state.device(ordinal).ordinal; });
}

Result cuDeviceGetName(char* name, int room, int device) {
    return enter(__func__, [&](Machine& state) {
        require(name != nullptr && room > 0, "no room for the name");
        const std::string usual =
            text("Simulated GPU (sm_%d)", state.device(device).card.architecture);
        const std::string& chosen = state.settings.card_name;
        std::snprintf(name, room, "%s", (chosen.empty() ? usual : chosen).c_str());
    });
}

Result cuDeviceGetAttribute(int* value, int attribute, int device) {
    return enter(__func__, [&](Machine& state) {
        output(value) = attribute_of(state.device(device).card, attribute);
    });
}

Result cuDeviceGetPCIBusId(char* address, int room, int device) {
    return enter(__func__, [&](Machine& state) {
        require(address != nullptr && room >= 13, "no room for the address");
        std::snprintf(address, room, "%s", state.device(device).pci_address().c_str());
    });
}

Result cuThreadExchangeStreamCaptureMode(int* mode) {
    return enter(__func__, [&](Machine&) { std::swap(output(mode), Machine::capture_mode()); });
}

Result cuDeviceTotalMem_v2(size_t* bytes, int device) {
    return enter(__func__,
                 [&](Machine& state) { output(bytes) = state.device(device).card.memory_bytes; });
}

Result cuDeviceCanAccessPeer(int* can, int device, int peer) {
    return enter(__func__, [&](Machine& state) {
        output(can) =
            &state.device(device) != &state.device(peer) && state.settings.has_peer_access;
    });
}

Result cuCtxEnablePeerAccess(ContextObject* peer, unsigned flags) {
    return enter(__func__, [&](Machine& state) {
        Device& device = state.current_device();
        const Device& other = state.device_of_context(reinterpret_cast<Handle>(peer));
        require(flags == 0 && &other != &device, "it needs another context, and no flags");
        if (!state.settings.has_peer_access) throw Error{kPeerAccessUnsupported};
        if (!device.peers.insert(other.ordinal).second) throw Error{kPeerAccessAlreadyEnabled};
    });
}

Result cuDevicePrimaryCtxRetain(ContextObject** context, int ordinal) {
    return enter(__func__, [&](Machine& state) {
        Device& device = state.device(ordinal);
        device.throw_if_ruined();
        give_handle(context, device.context);
        if (device.retains++ > 0) return;
        auto stream = std::make_unique<Stream>();
        stream->is_counted = false;
        device.default_stream = state.add(std::move(stream), device);
    });
}

Result cuDevicePrimaryCtxRelease_v2(int ordinal) {
    return enter(__func__, CallKind::kCleanup, [&](Machine& state) {
        Device& device = state.device(ordinal);
        require(device.retains > 0, "the context is not retained", kInvalidContext);
        if (device.retains > 1) {
            --device.retains;
            return;
        }
        try {
            if (device.sticky_error == kSuccess) finish_all(device);
        } catch (const Error&) {
            // The context goes, whatever became of its last work.
        }
        state.destroy_context(device);
    });
}

Result cuCtxPushCurrent_v2(ContextObject* context) {
    return enter(__func__, [&](Machine& state) {
        const Device& device = state.device_of_context(reinterpret_cast<Handle>(context));
        Machine::context_stack().push_back(device.context);
    });
}

Result cuCtxPopCurrent_v2(ContextObject** context) {
    return enter(__func__, CallKind::kCleanup, [&](Machine&) {
        auto& stack = Machine::context_stack();
        require(!stack.empty(), "no context is current in this thread", kInvalidContext);
        if (context != nullptr) give_handle(context, stack.back());
        stack.pop_back();
    });
}

Result cuCtxGetCurrent(ContextObject** context) {
    return enter(__func__, [&](Machine&) {
        const auto& stack = Machine::context_stack();
        give_handle(context, stack.empty() ? 0 : stack.back());
    });
}

}  // namespace sim
