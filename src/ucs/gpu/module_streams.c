/* A GPU module's operations on streams and events. */
#include "ucs/gpu/runtime.h"

#include GPU_ALIASES

static int pinned_address(void *host, void **address)
{
    gpuPointer pointer = 0;
    int error = gpuMemHostGetDevicePointer(&pointer, host, 0);
    *address = (void *)pointer;
    return error;
}

#ifdef GPU_MEM_OP_WAIT_64
static gpuMemOp mem_op(const ucs_gpu_signal_t *signal)
{
    gpuPointer address = (gpuPointer)signal->address;
    switch (signal->kind) {
    case UCS_GPU_WRITE_32:
        return (gpuMemOp){ .writeValue = { .operation = GPU_MEM_OP_WRITE_32,
                                           .address = address,
                                           .value = signal->value } };
    case UCS_GPU_WRITE_64:
        return (gpuMemOp){ .writeValue = { .operation = GPU_MEM_OP_WRITE_64,
                                           .address = address,
                                           .value64 = signal->value } };
    default:
        return (gpuMemOp){ .waitValue = { .operation = GPU_MEM_OP_WAIT_64,
                                          .address = address,
                                          .value64 = signal->value,
                                          .flags = GPU_WAIT_VALUE_AND } };
    }
}

static int signal_all(ucs_gpu_stream_t *stream, const ucs_gpu_signal_t *signals, unsigned count)
{
    gpuMemOp ops[UCS_GPU_MAX_SIGNALS];
    for (unsigned i = 0; i < count; i++)
        ops[i] = mem_op(&signals[i]);
    return gpuStreamBatchMemOp((gpuStream)stream, count, ops, 0);
}
#else
static int signal_all(ucs_gpu_stream_t *stream, const ucs_gpu_signal_t *signals, unsigned count)
{
    return gpuStreamSignal((gpuStream)stream, signals, count);
}
#endif

static uint64_t stream_id(ucs_gpu_stream_t *stream)
{
    unsigned long long id = 0;
    return gpuStreamGetId((gpuStream)stream, &id) ? 0 : id + 1;
}

static int capture_id(ucs_gpu_stream_t *stream, uint64_t *id)
{
    gpuCaptureStatus status = GPU_CAPTURE_NONE;
    gpuCaptureId number = 0;
    int error = gpuStreamGetCaptureId((gpuStream)stream, &status, &number);
    *id = status == GPU_CAPTURE_NONE ? 0 : number + 1;
    return error;
}

static int event_create(ucs_gpu_event_t **event)
{
    return gpuEventCreate((gpuEvent *)event, GPU_EVENT_DISABLE_TIMING);
}

static int event_destroy(ucs_gpu_event_t *event)
{
    return gpuEventDestroy((gpuEvent)event);
}

static int event_record(ucs_gpu_stream_t *stream, ucs_gpu_event_t *event)
{
    return gpuEventRecordWithFlags((gpuEvent)event, (gpuStream)stream, 0);
}

#ifdef GPU_SET_DEPENDENCIES
/* Captures the record, and takes the stream back to where it was. */
static int start_trail(gpuStream stream, gpuEvent event, gpuNode *record, const gpuNode *tips,
                       size_t count)
{
    gpuNode before[count + 1];
    for (size_t i = 0; i < count; i++)
        before[i] = tips[i];
    int error = gpuEventRecordWithFlags(event, stream, GPU_EVENT_RECORD_EXTERNAL);
    if (!error)
        error = gpuStreamGetCaptureTips(stream, NULL, &tips, &(size_t){ 0 });
    if (error)
        return error;
    *record = tips[0];
    return gpuStreamUpdateCaptureDependencies(stream, before, count, GPU_SET_DEPENDENCIES);
}

static bool includes(const gpuNode *nodes, size_t count, gpuNode node)
{
    while (count && nodes[count - 1] != node)
        count--;
    return count;
}

/* A graph that allocates or frees refuses to lose an edge, which then only costs time. */
static int move_trail(gpuGraph graph, gpuNode record, const gpuNode *tips, size_t count)
{
    size_t found = 0;
    int error = gpuGraphNodeGetDependencies(record, NULL, &found);
    gpuNode earlier[found + 1];
    if (!error && found)
        error = gpuGraphNodeGetDependencies(record, earlier, &found);
    for (size_t i = 0; !error && i < count; i++)
        if (!includes(earlier, found, tips[i]))
            error = gpuGraphAddDependencies(graph, &tips[i], &record, 1);
    for (size_t i = 0; !error && i < found; i++)
        if (!includes(tips, count, earlier[i]) &&
            gpuGraphRemoveDependencies(graph, &earlier[i], &record, 1))
            break;
    return error;
}

static int event_trail(ucs_gpu_stream_t *stream, ucs_gpu_event_t *event, ucs_gpu_node_t **node)
{
    gpuGraph graph;
    const gpuNode *tips;
    size_t count;
    int error = gpuStreamGetCaptureTips((gpuStream)stream, &graph, &tips, &count);
    if (error)
        return error;
    return *node ? move_trail(graph, (gpuNode)*node, tips, count)
                 : start_trail((gpuStream)stream, (gpuEvent)event, (gpuNode *)node, tips, count);
}
#else
static int event_trail(ucs_gpu_stream_t *stream, ucs_gpu_event_t *event, ucs_gpu_node_t **node)
{
    (void)node;
    return gpuEventRecordWithFlags((gpuEvent)event, (gpuStream)stream, GPU_EVENT_RECORD_EXTERNAL);
}
#endif

static int event_await(ucs_gpu_stream_t *stream, ucs_gpu_event_t *event, bool is_external)
{
    return gpuStreamWaitEvent((gpuStream)stream, (gpuEvent)event,
                              is_external ? GPU_EVENT_WAIT_EXTERNAL : 0);
}

static int event_test(ucs_gpu_event_t *event, bool *ended)
{
    int error = gpuEventQuery((gpuEvent)event);
    *ended = error != GPU_ERROR_NOT_READY;
    return *ended ? error : 0;
}

static int launch_early(ucs_gpu_stream_t *stream, ucs_gpu_kernel_t *kernel, unsigned blocks,
                        unsigned threads, void *argument)
{
#ifdef GPU_LAUNCH_EARLY
    /* Code for an older GPU, which a newer one also runs, lacks the instruction that waits. */
    int version;
    gpuLaunchAttribute early = { GPU_LAUNCH_EARLY,
                                 .value.programmaticStreamSerializationAllowed = 1 };
    gpuLaunchConfig config = { blocks, 1, 1, threads, 1, 1, 0, (gpuStream)stream, &early, 1 };
    if (!gpuFuncGetAttribute(&version, GPU_FUNCTION_VERSION, (gpuFunction)kernel) && version >= 90)
        return gpuLaunchKernelEx(&config, (gpuFunction)kernel, &argument, NULL);
#endif
    return ucs_gpu_module.launch(stream, kernel, blocks, threads, argument);
}

const ucs_gpu_streams_t ucs_gpu_module_streams = {
    .pinned_address = pinned_address,
    .signal = signal_all,
    .stream_id = stream_id,
    .capture_id = capture_id,
    .event_create = event_create,
    .event_destroy = event_destroy,
    .event_record = event_record,
    .event_await = event_await,
    .event_trail = event_trail,
    .event_test = event_test,
    .launch_early = launch_early,
};
