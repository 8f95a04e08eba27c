// Streams, waits and graphs.

#include <utility>

#include "driver/api.h"
#include "driver/stream.h"

namespace sim {
namespace {

struct Graph : Object {
    static constexpr const char* kName = "graph";
    std::vector<Work> work;
};

struct ExecutableGraph : Object {
    static constexpr const char* kName = "executable graph";
    std::vector<Work> work;
};

}  // namespace

Result cuStreamCreate(StreamObject** handle, unsigned flags) {
    return enter(__func__, [&](Machine& state) {
        require(flags <= sf::cuda::kStreamNonBlocking, "unknown flags");
        auto stream = std::make_unique<Stream>();
        stream->follows_default_stream = flags != sf::cuda::kStreamNonBlocking;
        give_handle(handle, state.add(std::move(stream), state.current_device()));
    });
}

Result cuStreamDestroy_v2(StreamObject* handle) {
    return enter(__func__, CallKind::kCleanup, [&](Machine& state) {
        // Hardware returns at once, and still does the work.
        Stream& stream = state.get_current<Stream>(handle);
        try {
            stream.run_pending();
        } catch (...) {
            state.remove(handle);
            throw;
        }
        state.remove(handle);
    });
}

Result cuStreamQuery(StreamObject* handle) {
    return enter(__func__, [&](Machine& state) {
        Stream& stream = stream_of(handle);
        Device& device = *stream.device;
        if (!device.is_hung && !stream.pending.empty() && std::exchange(stream.was_queried, true)) {
            wait(state, device, [&] { stream.run_pending(); });
        }
        if (device.is_hung || !stream.pending.empty()) throw Error{kNotReady};
    });
}

Result cuStreamSynchronize(StreamObject* handle) {
    return enter(__func__, [&](Machine& state) {
        Stream& stream = stream_of(handle);
        wait(state, *stream.device, [&] { finish(stream); });
    });
}

Result cuCtxSynchronize() {
    return enter(__func__, [&](Machine& state) {
        Device& device = state.current_device();
        wait(state, device, [&] { finish_all(device); });
    });
}

Result cuGraphCreate(GraphObject** handle, unsigned flags) {
    return enter(__func__, [&](Machine& state) {
        require(flags == 0, "unknown flags");
        give_handle(handle, state.add(std::make_unique<Graph>(), state.current_device()));
    });
}

// A node's handle is its number, from 1.
Result cuGraphAddKernelNode_v2(GraphNodeObject** node, GraphObject* handle,
                               GraphNodeObject* const* dependencies, size_t count,
                               const KernelNode* launch) {
    return enter(__func__, [&](Machine& state) {
        std::vector<Work>& work = state.get_current<Graph>(handle).work;
        const bool follows_last =
            count == 1 && reinterpret_cast<Handle>(*dependencies) == work.size();
        require(work.empty() ? count == 0 : follows_last,
                "a node that does not depend on the last one could run beside it");
        require(launch != nullptr, "no kernel");
        work.push_back(kernel_work(state, *launch));
        give_handle(node, work.size());
    });
}

Result cuGraphInstantiateWithFlags(GraphExecObject** result, GraphObject* handle,
                                   unsigned long long flags) {
    return enter(__func__, [&](Machine& state) {
        require(flags == 0, "no flags are simulated");
        const Graph& graph = state.get_current<Graph>(handle);
        auto executable = std::make_unique<ExecutableGraph>();
        executable->work = graph.work;
        give_handle(result, state.add(std::move(executable), *graph.device));
        ++state.counters.graphs_built;
    });
}

Result cuGraphLaunch(GraphExecObject* handle, StreamObject* stream_handle) {
    return enter(__func__, [&](Machine& state) {
        Stream& stream = stream_of(stream_handle);
        for (const Work& work : state.get_current<ExecutableGraph>(handle).work)
            stream.submit(work);
        ++state.counters.graph_launches;
    });
}

Result cuGraphDestroy(GraphObject* handle) {
    return enter(__func__, CallKind::kCleanup, [&](Machine& state) {
        state.get<Graph>(handle);
        state.remove(handle);
    });
}

Result cuGraphExecDestroy(GraphExecObject* handle) {
    return enter(__func__, CallKind::kCleanup, [&](Machine& state) {
        state.get<ExecutableGraph>(handle).device->throw_if_ruined();
        state.remove(handle);
    });
}

}  // namespace sim
