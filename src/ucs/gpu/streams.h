/* The part of a module's table that orders work on streams, the program's as well as ours. All of
 * it can be captured in a graph, except the tests. See runtime.h for what holds of every call. */
#ifndef UCS_GPU_STREAMS_H
#define UCS_GPU_STREAMS_H

#include "ucs/base.h"
#include "ucs/gpu/signal.h"

typedef struct ucs_gpu_stream ucs_gpu_stream_t;
typedef struct ucs_gpu_event ucs_gpu_event_t;
typedef struct ucs_gpu_kernel ucs_gpu_kernel_t;
typedef struct ucs_gpu_node ucs_gpu_node_t;

typedef struct ucs_gpu_streams {
    /* Where the GPU finds pinned host memory. */
    int (*pinned_address)(void *host, void **address);
    /* At most UCS_GPU_MAX_SIGNALS, once the program is loaded. CUDA does them without a kernel,
     * and so without a turn on the GPU. */
    int (*signal)(ucs_gpu_stream_t *stream, const ucs_gpu_signal_t *signals, unsigned count);
    /* A number that no other stream ever has; 0 if the driver cannot tell. */
    uint64_t (*stream_id)(ucs_gpu_stream_t *stream);
    /* A number that is unique to the capture that the stream is in; 0 if it is in none. */
    int (*capture_id)(ucs_gpu_stream_t *stream, uint64_t *id);

    int (*event_create)(ucs_gpu_event_t **event);
    int (*event_destroy)(ucs_gpu_event_t *event);
    /* In a capture these only draw an edge, unless `is_external`: then each replay awaits the
     * event. That is an error outside a capture. */
    int (*event_record)(ucs_gpu_stream_t *stream, ucs_gpu_event_t *event);
    int (*event_await)(ucs_gpu_stream_t *stream, ucs_gpu_event_t *event, bool is_external);
    /* In a capture: each replay records the event after all that the stream holds so far. Pass the
     * same `node`, at first NULL, throughout a capture: one record then serves, and delays nothing.
     */
    int (*event_trail)(ucs_gpu_stream_t *stream, ucs_gpu_event_t *event, ucs_gpu_node_t **node);
    /* `ended` also if the event was never recorded, or there is an error. */
    int (*event_test)(ucs_gpu_event_t *event, bool *ended);

    /* Like `launch`, for a kernel that first awaits the one before it (griddepcontrol.wait). Where
     * the GPU can, it is made ready while that one still runs. */
    int (*launch_early)(ucs_gpu_stream_t *stream, ucs_gpu_kernel_t *kernel, unsigned blocks,
                        unsigned threads, void *argument);
} ucs_gpu_streams_t;

/* Within a module. */
extern const ucs_gpu_streams_t ucs_gpu_module_streams __attribute__((visibility("hidden")));

#endif
