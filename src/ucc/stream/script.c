/* Puts work on the program's streams. Signals that follow each other go in one call. */
#include "ucc/stream/team.h"

typedef enum { EVENTS, SIGNALS, KERNELS, COPIES_WITHIN, COPIES_IN, COPIES_OUT } work_t;

static pthread_mutex_t turn = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

/* Precedes work for the stream. The driver gives a stream a hardware queue when it first needs one,
 * and each kind of work may need its own. If threads get there at the same moment, two may get one
 * queue, where each rank's wait blocks the other's signal. So they take turns, until the end of the
 * script; but not for long, since the one that has the turn may be waiting for room in its queue.
 * A hierarchy's calls within the host come here again. */
static void begin_work(ucc_stream_team_t *st, work_t kind)
{
    ucc_script_t *script = &st->script;
    if (st->sharers < 2 || script->capture || script->had_work & UCS_BIT(kind))
        return;
    script->had_work |= UCS_BIT(kind);
    uint64_t due = ucs_clock_read(CLOCK_REALTIME) + 100 * UCS_MSEC;
    script->has_turn = script->has_turn ||
                       !pthread_mutex_timedlock(&turn, &(struct timespec){ (time_t)(due / UCS_SEC),
                                                                           (long)(due % UCS_SEC) });
}

void ucc_script_flush(ucc_stream_team_t *st)
{
    ucc_script_t *script = &st->script;
    if (!script->count)
        return;
    begin_work(st, SIGNALS);
    ucc_stream_check(
        st, &script->gpu,
        script->gpu.call->streams->signal(script->stream, script->signals, script->count),
        "signal from a stream");
    script->count = 0;
}

static void add_on_gpu(ucc_stream_team_t *st, int kind, void *address, uint64_t value)
{
    ucc_script_t *script = &st->script;
    if (script->count == UCS_GPU_MAX_SIGNALS)
        ucc_script_flush(st);
    script->signals[script->count++] = (ucs_gpu_signal_t){ kind, address, value };
}

static void add(ucc_stream_team_t *st, int kind, void *place, uint64_t value)
{
    add_on_gpu(st, kind, ucc_on_gpu(st, place), value);
}

/* NULL outside a capture, and before its first call has been enqueued. */
static struct ucc_edge *edge_of_capture(ucc_script_t *script)
{
    for (unsigned i = 0; script->capture && i < UCC_OPEN_CAPTURES; i++)
        if (script->edges[i].capture == script->capture)
            return &script->edges[i];
    return NULL;
}

/* `last` orders work outside graphs, and whole graphs. Within one, its edge does. */
static int follow_earlier_work(ucc_stream_team_t *st)
{
    ucc_script_t *script = &st->script;
    const ucs_gpu_streams_t *call = script->gpu.call->streams;
    int error = call->capture_id(script->stream, &script->capture);
    if (error)
        return error;
    /* A new stream often has the handle of one that is gone. */
    const uint64_t id = script->capture ? 0 : call->stream_id(script->stream);
    const uint64_t name = id ?: ~(uintptr_t)script->stream;
    if (!script->capture && name != script->name) {
        script->name = name;
        script->had_work = 0;
    }
    begin_work(st, EVENTS);

    const struct ucc_edge *edge = edge_of_capture(script);
    if (edge)
        return call->event_await(script->stream, edge->event, false);
    uint64_t previous = script->stream_id;
    script->stream_id = script->last_capture ? 0 : id;
    if (script->stream_id && script->stream_id == previous)
        return 0;
    return call->event_await(script->stream, script->last, script->capture);
}

static int precede_later_work(ucc_script_t *script)
{
    const ucs_gpu_streams_t *call = script->gpu.call->streams;
    if (!script->capture)
        return call->event_record(script->stream, script->last);
    struct ucc_edge *edge = edge_of_capture(script);
    if (!edge) {
        edge = &script->edges[script->captures++ % UCC_OPEN_CAPTURES];
        edge->trail = NULL;
    }
    script->last_capture = edge->capture = script->capture;
    return call->event_trail(script->stream, script->last, &edge->trail)
               ?: call->event_record(script->stream, edge->event);
}

void ucc_script_use(ucc_stream_team_t *st, ucs_gpu_stream_t *stream)
{
    ucc_script_t *script = &st->script;
    if (script->has_stream && script->stream == stream)
        return;
    ucc_script_end(st);
    script->stream = stream;
    script->has_stream = true;
    __atomic_store_n(&st->has_submitted, true, __ATOMIC_RELEASE);
    ucc_stream_check(st, &script->gpu, follow_earlier_work(st), "use the call's stream");
}

uint64_t ucc_script_mark(ucc_stream_team_t *st)
{
    ucc_script_t *script = &st->script;
    if (script->capture || !st->area)
        return 0;
    if (!script->is_marked)
        __atomic_store_n(&st->marks, st->marks + 1, __ATOMIC_RELEASE);
    script->is_marked = true;
    return st->marks;
}

void ucc_script_give_way(ucc_stream_team_t *st)
{
    st->script.gives_way = st->takes_turns && !st->script.capture;
}

void ucc_script_end(ucc_stream_team_t *st)
{
    ucc_script_t *script = &st->script;
    if (!script->has_stream)
        return;
    if (script->is_marked)
        add(st, UCS_GPU_WRITE_64, &st->area->ended, st->marks);
    if (script->gives_way)
        ucc_script_copy(st, ucc_on_gpu(st, &st->area->litter), st->arena->address,
                        sizeof st->area->litter);
    script->is_marked = script->gives_way = false;
    ucc_script_flush(st);
    ucc_stream_check(st, &script->gpu, precede_later_work(script), "record an event");
    if (script->has_turn)
        pthread_mutex_unlock(&turn);
    script->has_stream = script->has_turn = false;
}

void ucc_script_set(ucc_stream_team_t *st, ucc_desk_t *desk, uint32_t state)
{
    add(st, UCS_GPU_WRITE_32, &desk->turn, state);
}

void ucc_script_await(ucc_stream_team_t *st, ucc_desk_t *desk, uint64_t states)
{
    add(st, UCS_GPU_AWAIT_64, &desk->turn, states);
}

/* Programs repeat their calls. Once there are graphs, though, a replay may write at any time. */
void ucc_script_ask(ucc_stream_team_t *st, unsigned index, const uint64_t *words, unsigned count,
                    uint32_t state)
{
    ucc_script_t *script = &st->script;
    ucc_desk_t *desk = &st->area->counter.desks[index];
    bool is_known = !script->capture && !script->last_capture;
    for (unsigned word = 0; word < count; word++) {
        if (!is_known || script->written[index][word] != words[word])
            add(st, UCS_GPU_WRITE_64, &desk->words[word], words[word]);
        script->written[index][word] = words[word];
    }
    ucc_script_set(st, desk, state);
}

static bool is_on_host(const void *address)
{
    return ucs_memory_query(address).type == UCS_MEMORY_TYPE_HOST;
}

static bool is_pageable(const ucc_script_t *script, const void *address)
{
    void *seen;
    return script->may_be_pageable && is_on_host(address) &&
           script->gpu.call->streams->pinned_address((void *)address, &seen);
}

void ucc_script_copy(ucc_stream_team_t *st, void *to, const void *from, size_t length)
{
    ucc_script_t *script = &st->script;
    if (!length || to == from)
        return;
    ucc_script_flush(st);
    /* Such a copy would wait for the stream too, but keep other threads from making the calls that
     * the stream may be waiting for. */
    if (!script->capture && (is_pageable(script, to) || is_pageable(script, from)))
        ucc_stream_check(st, &script->gpu, script->gpu.call->stream_wait(script->stream),
                         "wait for the call's stream");
    if (st->sharers > 1)
        begin_work(st, is_on_host(to) ? COPIES_OUT : is_on_host(from) ? COPIES_IN : COPIES_WITHIN);
    ucc_stream_check(st, &script->gpu, script->gpu.call->copy(script->stream, to, from, length),
                     "copy a call's buffer");
}

void ucc_script_write(ucc_stream_team_t *st, char *to, const void *data, size_t length)
{
    for (size_t at = 0; at < length; at += sizeof(uint64_t)) {
        uint64_t word;
        memcpy(&word, (const char *)data + at, sizeof word);
        add_on_gpu(st, UCS_GPU_WRITE_64, to + at, word);
    }
}

static void launch(ucc_stream_team_t *st, ucs_gpu_kernel_t *kernel, unsigned blocks, void *argument,
                   bool is_early)
{
    ucc_script_t *script = &st->script;
    const ucs_gpu_runtime_t *call = script->gpu.call;
    ucc_script_flush(st);
    begin_work(st, KERNELS);
    ucc_stream_check(st, &script->gpu,
                     (is_early ? call->streams->launch_early : call->launch)(
                         script->stream, kernel, blocks, UCC_GPU_THREADS, argument),
                     "start a kernel");
}

void ucc_script_launch_mesh(ucc_stream_team_t *st, ucs_gpu_kernel_t *kernel, unsigned blocks,
                            void *argument)
{
    if (!ucc_stream_has_failed(st))
        launch(st, kernel, blocks, argument, true);
}

void ucc_script_launch(ucc_stream_team_t *st, ucs_gpu_kernel_t *kernel, unsigned blocks,
                       void *argument)
{
    launch(st, kernel, ucs_min(blocks, st->params.max_blocks ?: blocks), argument, false);
}
