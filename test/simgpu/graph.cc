/* Stream capture and graphs. A launch queues the nodes one by one, in the order of their capture.
 */
#include "driver.h"

using namespace simgpu;

/* Each of the program's references to a user object. */
using References = std::vector<std::shared_ptr<void>>;

struct Place {
    CUgraph graph;
    size_t index;
};

static auto &captures = immortal<std::set<std::shared_ptr<Capture>>>();
static auto &graphs = immortal<Handles<CUgraph, Graph>>();
static auto &executables = immortal<Handles<CUgraphExec, Graph>>();
static auto &objects = immortal<Handles<CUuserObject, References>>();
static auto &places = immortal<Handles<CUgraphNode, Place>>();
static thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

static CUgraphNode node_at(CUgraph graph, size_t index)
{
    for (const auto &[node, place] : places)
        if (place->graph == graph && place->index == index)
            return node;
    return places.add(std::make_shared<Place>(Place{ graph, index }));
}

void simgpu::unsafe_during_capture()
{
    for (const auto &capture : captures) {
        bool forbids = capture->thread == std::this_thread::get_id()
                           ? capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
                                 thread_mode != CU_STREAM_CAPTURE_MODE_RELAXED
                           : capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
                                 thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
        capture->demand(!forbids, "unsafe during a capture, in this thread's mode");
    }
}

void simgpu::require_no_capture(const Device &device, bool only_blocking)
{
    for (const auto &capture : captures)
        for (const auto &stream : capture->streams)
            capture->demand(stream->owner.device != &device ||
                                (only_blocking && !stream->blocking()),
                            "it would wait for a stream that is capturing",
                            only_blocking ? CUDA_ERROR_STREAM_CAPTURE_IMPLICIT
                                          : CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    return call([&] { std::swap(*mode, thread_mode); });
}

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode)
{
    return call([&] {
        auto stream = stream_of(handle);
        require(!stream->legacy, "the legacy stream cannot capture",
                CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
        require(!stream->capture, "the stream is capturing already", CUDA_ERROR_ILLEGAL_STATE);
        auto capture = stream->capture = std::make_shared<Capture>();
        capture->mode = mode;
        capture->streams = { stream };
        capture->handle = graphs.add(capture->graph);
        captures.insert(capture);
    });
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph *graph)
{
    return call([&] {
        auto origin = stream_of(handle);
        auto capture = origin->capture;
        *graph = nullptr;
        require(capture != nullptr, "the stream is not capturing", CUDA_ERROR_ILLEGAL_STATE);
        capture->demand(origin == capture->streams[0], "another stream began the capture",
                        CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
        capture->demand(capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED ||
                            capture->thread == std::this_thread::get_id(),
                        "another thread began the capture", CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
        size_t joined = 0;
        for (const auto &[branch, count] : origin->progress)
            joined += count;
        for (const auto &stream : std::exchange(capture->streams, {})) {
            stream->capture = nullptr;
            stream->progress.clear();
        }
        capture->ended = true;
        capture->graph = nullptr;
        captures.erase(capture);
        auto made = graphs.take(capture->handle);
        require(!capture->invalid, "an earlier error spoilt the capture",
                CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
        require(joined == made->nodes.size(), "a branch was not joined",
                CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
        graphs[ *graph = capture->handle] = made;
    });
}

/* Toolkits differ in which version of the call they declare, so both are defined here. */
#pragma GCC visibility push(default)
extern "C" CUresult cuStreamGetCaptureInfo_v2(CUstream handle, CUstreamCaptureStatus *status,
                                              cuuint64_t *id, CUgraph *graph,
                                              const CUgraphNode **nodes, size_t *count)
{
    return call([&] {
        auto stream = stream_of(handle);
        Capture *capture = stream->capture.get();
        for (const auto &other : captures)
            for (const auto &member : other->streams)
                require(!stream->legacy || !member->blocking() ||
                            member->owner.device != stream->owner.device,
                        "a blocking stream is capturing", CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
        *status = !capture           ? CU_STREAM_CAPTURE_STATUS_NONE
                  : capture->invalid ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                     : CU_STREAM_CAPTURE_STATUS_ACTIVE;
        if (capture && id)
            *id = capture->id;
        if (capture && graph)
            *graph = capture->handle;
        if (!capture || !nodes)
            return;
        size_t tip = capture->graph->nodes.size();
        while (tip && capture->graph->leaves.count(tip - 1))
            tip--;
        capture->tip = node_at(capture->handle, tip - 1);
        *nodes = &capture->tip;
        *count = tip > 0;
    });
}

extern "C" CUresult cuStreamGetCaptureInfo_v3(CUstream handle, CUstreamCaptureStatus *status,
                                              cuuint64_t *id, CUgraph *graph,
                                              const CUgraphNode **nodes,
                                              const struct CUgraphEdgeData_st **, size_t *count)
{
    return cuStreamGetCaptureInfo_v2(handle, status, id, graph, nodes, count);
}

/* Edges can be changed only to leave the latest node behind, and to move such a leaf. */
#undef cuStreamUpdateCaptureDependencies
#undef cuGraphNodeGetDependencies
#undef cuGraphAddDependencies
#undef cuGraphRemoveDependencies

static std::set<size_t> &edges_to(CUgraphNode leaf)
{
    auto place = places.get(leaf);
    auto &leaves = graphs.get(place->graph)->leaves;
    if (!leaves.count(place->index))
        fatal("the edges of such a node are not simulated");
    return leaves[place->index];
}

extern "C" CUresult cuStreamUpdateCaptureDependencies(CUstream handle, CUgraphNode *nodes,
                                                      size_t count, unsigned flags)
{
    return call([&] {
        auto capture = stream_of(handle)->capture;
        require(capture != nullptr, "the stream is not capturing", CUDA_ERROR_ILLEGAL_STATE);
        if (count != 1 || flags != CU_STREAM_SET_CAPTURE_DEPENDENCIES)
            fatal("such dependencies are not simulated");
        capture->graph->leaves[capture->graph->nodes.size() - 1] = { places.get(*nodes)->index };
    });
}

extern "C" CUresult cuGraphNodeGetDependencies(CUgraphNode leaf, CUgraphNode *nodes, size_t *count)
{
    return call([&] {
        size_t found = 0;
        for (size_t from : edges_to(leaf))
            if (!nodes)
                found++;
            else if (found < *count)
                nodes[found++] = node_at(places.get(leaf)->graph, from);
        *count = found;
    });
}

extern "C" CUresult cuGraphRemoveDependencies(CUgraph, const CUgraphNode *from,
                                              const CUgraphNode *to, size_t count)
{
    return call([&] {
        require(count == 1 && edges_to(*to).erase(places.get(*from)->index), "no such edge");
    });
}

extern "C" CUresult cuGraphAddDependencies(CUgraph, const CUgraphNode *from, const CUgraphNode *to,
                                           size_t count)
{
    return call([&] {
        require(count == 1 && edges_to(*to).insert(places.get(*from)->index).second,
                "the edge exists");
    });
}
#pragma GCC visibility pop

CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus *status)
{
    return cuStreamGetCaptureInfo_v2(handle, status, nullptr, nullptr, nullptr, nullptr);
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph, unsigned long long)
{
    return call(
        [&] { *executable = executables.add(std::make_shared<Graph>(*graphs.get(graph))); });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream handle)
{
    return call([&] {
        auto graph = executables.get(executable);
        auto stream = stream_of(handle);
        if (stream->capture)
            stream->capture->demand(false, "the stream is capturing");
        /* Launches of one graph never overlap, and each keeps its user objects to its end. */
        stream->submit(Work{ nullptr, 0, {}, { graph->last_launch } });
        for (size_t index = 0; index < graph->nodes.size(); index++) {
            if (!graph->leaves.count(index))
                graph->nodes[index](*stream);
            for (const auto &[leaf, from] : graph->leaves)
                if ((from.empty() ? 0 : *from.rbegin()) == index)
                    graph->nodes[leaf](*stream);
        }
        stream->push({ [kept = graph->objects] {} });
        graph->last_launch = stream->end();
    });
}

CUresult cuGraphDestroy(CUgraph graph)
{
    return call([&] { graphs.take(graph); });
}

CUresult cuGraphExecDestroy(CUgraphExec executable)
{
    return call([&] { executables.take(executable); });
}

/* --- User objects --- */

CUresult cuUserObjectCreate(CUuserObject *object, void *data, CUhostFn destroy, unsigned count,
                            unsigned flags)
{
    return call([&] {
        require(count && flags == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC, "bad count or flags");
        std::shared_ptr<void> reference(
            data, [destroy](void *last) { std::thread(run_callback, destroy, last).detach(); });
        *object = objects.add(std::make_shared<References>(count, reference));
    });
}

static void release(CUuserObject object, unsigned count)
{
    auto references = objects.get(object);
    require(count <= references->size(), "more references than the program holds");
    references->resize(references->size() - count);
    if (references->empty())
        objects.erase(object);
}

CUresult cuUserObjectRelease(CUuserObject object, unsigned count)
{
    return call([&] { release(object, count); });
}

CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned count, unsigned flags)
{
    return call([&] {
        graphs.get(graph)->objects.push_back(objects.get(object)->front());
        release(object, flags & CU_GRAPH_USER_OBJECT_MOVE ? count : 0);
    });
}
