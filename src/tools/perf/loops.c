/* The timed loops, each compiled once for each operation. */
#include "tools/perf/traffic.h"

#include "tools/perf/cli.h"
#include "ucs/clock.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { AM_ID = 1, DATA_TAG = 0x5eed, SOURCE_BITS = 24 };

static void completed(void *request, ucs_status_t status, void *side)
{
    if (ucs_unlikely(status != UCS_OK))
        perf_check(status, "an operation failed");
    ((perf_side_t *)side)->outstanding--;
    ucp_request_free(request);
}

static void tag_received(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info,
                         void *side)
{
    (void)info;
    completed(request, status, side);
}

static void data_received(void *request, ucs_status_t status, size_t length, void *side)
{
    (void)length;
    completed(request, status, side);
}

UCS_INLINE void track(perf_side_t *side, ucs_status_ptr_t request)
{
    if (ucs_unlikely(UCS_PTR_IS_ERR(request)))
        perf_check(UCS_PTR_STATUS(request), "an operation was refused");
    if (request)
        side->outstanding++;
}

/* The first run does not sleep: upstream can miss a wake-up while a connection is being made. */
UCS_INLINE void idle(perf_traffic_t *traffic)
{
    if (ucs_unlikely(traffic->options->sleep) && !traffic->checking)
        perf_check(ucp_worker_wait(traffic->link.worker), "ucp_worker_wait");
}

/* Progress may complete a request and still report no event. */
UCS_INLINE void wait_below(perf_traffic_t *traffic, const perf_side_t *side, int64_t limit)
{
    while (side->outstanding >= limit)
        if (!ucp_worker_progress(traffic->link.worker) && side->outstanding >= limit)
            idle(traffic);
}

static void *slot_address(const perf_traffic_t *traffic, const perf_side_t *side, size_t slot)
{
    if (side->iov)
        return side->iov + slot * side->count;
    return side->region->buffer.data + slot * traffic->size;
}

static void rewrite(perf_traffic_t *traffic, unsigned slot)
{
    perf_side_t *side = &traffic->sides[PERF_SEND];
    perf_buffer_fill(&side->region->buffer, slot * traffic->size, traffic->size,
                     perf_slot_tile(side, slot), PERF_TILE);
}

static unsigned advance(perf_traffic_t *traffic, perf_side_t *side)
{
    unsigned slot = side->slot;
    side->slot = slot + 1 < traffic->slots ? slot + 1 : 0;
    if (side == &traffic->sides[PERF_SEND] && traffic->options->timing.rewrite) {
        if (slot == 0)
            wait_below(traffic, side, 1);
        rewrite(traffic, slot);
    }
    return slot;
}

/* Sets `offset` to that of the slot. */
UCS_INLINE void *next_buffer(perf_traffic_t *traffic, perf_side_t *side, size_t *offset)
{
    *offset = 0;
    if (ucs_likely(!traffic->spread))
        return side->first;
    unsigned slot = advance(traffic, side);
    *offset = slot * traffic->size;
    return slot_address(traffic, side, slot);
}

UCS_INLINE ucs_status_ptr_t start(perf_traffic_t *traffic, perf_side_t *side,
                                  perf_operation_t operation)
{
    size_t offset;
    ucp_ep_h ep = traffic->link.ep;
    void *buffer = next_buffer(traffic, side, &offset);
    const perf_region_t *target =
        &traffic->link.regions[operation == PERF_GET ? PERF_SEND : PERF_RECEIVE];
    switch (operation) {
    case PERF_TAG:
        return ucp_tag_send_nbx(ep, buffer, side->count, DATA_TAG, &side->param);
    case PERF_TAG_SYNC:
        return ucp_tag_send_sync_nbx(ep, buffer, side->count, DATA_TAG, &side->param);
    case PERF_AM:
        return ucp_am_send_nbx(ep, AM_ID, traffic->header, traffic->options->header, buffer,
                               side->count, &side->param);
    case PERF_STREAM:
        return ucp_stream_send_nbx(ep, buffer, side->count, &side->param);
    case PERF_PUT:
        return ucp_put_nbx(ep, buffer, side->count, target->remote_address + offset, target->rkey,
                           &side->param);
    case PERF_GET:
        return ucp_get_nbx(ep, buffer, side->count, target->remote_address + offset, target->rkey,
                           &side->param);
    default:
        return ucp_atomic_op_nbx(ep,
                                 operation == PERF_CSWAP  ? UCP_ATOMIC_OP_CSWAP
                                 : operation == PERF_SWAP ? UCP_ATOMIC_OP_SWAP
                                                          : UCP_ATOMIC_OP_ADD,
                                 &traffic->operand, 1, target->remote_address, target->rkey,
                                 &side->param);
    }
}

UCS_INLINE void issue(perf_traffic_t *traffic, perf_operation_t operation)
{
    perf_side_t *side = &traffic->sides[operation == PERF_GET ? PERF_RECEIVE : PERF_SEND];
    wait_below(traffic, side, traffic->window);
    track(side, start(traffic, side, operation));
}

static ucs_status_ptr_t receive_probed(perf_traffic_t *traffic, void *buffer, ucp_tag_t mask)
{
    perf_side_t *side = &traffic->sides[PERF_RECEIVE];
    ucp_tag_recv_info_t info;
    ucp_tag_message_h message;
    while (!(message = ucp_tag_probe_nb(traffic->link.worker, DATA_TAG, mask, 1, &info)))
        if (!ucp_worker_progress(traffic->link.worker))
            idle(traffic);
    return ucp_tag_msg_recv_nbx(traffic->link.worker, buffer, side->count, message, &side->param);
}

/* Of data that the library has lent. */
static void keep(perf_traffic_t *traffic, size_t offset, const void *data, size_t length)
{
    if (traffic->checking || traffic->options->copy)
        perf_buffer_fill(&traffic->link.regions[PERF_RECEIVE].buffer, offset, length, data, length);
}

/* The library lends a stream's data in pieces of its own choice. */
static void borrow_from_stream(perf_traffic_t *traffic, size_t offset)
{
    for (size_t part, end = offset + traffic->size; offset < end; offset += part) {
        while (!traffic->stream_data) {
            traffic->stream_data =
                ucp_stream_recv_data_nb(traffic->link.ep, &traffic->stream_length);
            traffic->stream_used = 0;
            if (!traffic->stream_data && !ucp_worker_progress(traffic->link.worker))
                idle(traffic);
        }
        if (UCS_PTR_IS_ERR(traffic->stream_data))
            perf_check(UCS_PTR_STATUS(traffic->stream_data), "ucp_stream_recv_data_nb");
        part = ucs_min(end - offset, traffic->stream_length - traffic->stream_used);
        keep(traffic, offset, traffic->stream_data + traffic->stream_used, part);
        if ((traffic->stream_used += part) == traffic->stream_length) {
            ucp_stream_data_release(traffic->link.ep, traffic->stream_data);
            traffic->stream_data = NULL;
        }
    }
}

UCS_INLINE void expect(perf_traffic_t *traffic, perf_operation_t operation)
{
    perf_side_t *side = &traffic->sides[PERF_RECEIVE];
    wait_below(traffic, side, traffic->window);
    if (operation == PERF_AM) {
        side->outstanding++;
        return;
    }
    size_t offset;
    void *buffer = next_buffer(traffic, side, &offset);
    ucp_tag_t mask = traffic->options->wildcard ? 0 : UINT64_MAX;
    if (operation == PERF_STREAM && traffic->options->borrow)
        borrow_from_stream(traffic, offset);
    else if (operation == PERF_STREAM)
        track(side, ucp_stream_recv_nbx(traffic->link.ep, buffer, side->count,
                                        &traffic->stream_length, &side->param));
    else if (ucs_unlikely(traffic->options->probe))
        track(side, receive_probed(traffic, buffer, mask));
    else
        track(side, ucp_tag_recv_nbx(traffic->link.worker, buffer, side->count, DATA_TAG, mask,
                                     &side->param));
}

static ucs_status_t am_arrived(void *argument, const void *header, size_t header_length, void *data,
                               size_t length, const ucp_am_recv_param_t *param)
{
    perf_traffic_t *traffic = argument;
    perf_side_t *side = &traffic->sides[PERF_RECEIVE];
    size_t offset;
    void *buffer = next_buffer(traffic, side, &offset);
    if (ucs_unlikely(length != traffic->size || header_length != traffic->options->header))
        perf_die("an active message of %zu + %zu bytes arrived as one of %zu + %zu",
                 traffic->options->header, traffic->size, header_length, length);
    if (ucs_unlikely(traffic->checking) && header_length)
        traffic->wrong += memcmp(header, traffic->header, header_length) != 0;

    side->outstanding--;
    if (param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) {
        track(side,
              ucp_am_recv_data_nbx(traffic->link.worker, data, buffer, side->count, &side->param));
        return UCS_INPROGRESS;
    }
    keep(traffic, offset, data, length);
    return UCS_OK;
}

void perf_loops_open(perf_traffic_t *traffic)
{
    for (perf_side_t *side = traffic->sides; side < traffic->sides + PERF_SIDES; side++)
        side->param = (ucp_request_param_t){ .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK |
                                                             UCP_OP_ATTR_FIELD_USER_DATA,
                                             .cb.send = completed,
                                             .user_data = side };
    ucp_request_param_t *receive = &traffic->sides[PERF_RECEIVE].param;
    perf_operation_t operation = traffic->test->operation;
    if (operation == PERF_TAG || operation == PERF_TAG_SYNC) {
        receive->cb.recv = tag_received;
    } else if (operation == PERF_STREAM) {
        receive->cb.recv_stream = data_received;
        receive->op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
        receive->flags = UCP_STREAM_RECV_FLAG_WAITALL;
    } else if (operation == PERF_AM) {
        receive->cb.recv_am = data_received;
        ucp_am_handler_param_t handler = {
            .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                          UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG,
            .id = AM_ID,
            .flags = UCP_AM_FLAG_WHOLE_MSG,
            .cb = am_arrived,
            .arg = traffic,
        };
        perf_check(ucp_worker_set_am_recv_handler(traffic->link.worker, &handler),
                   "ucp_worker_set_am_recv_handler");
    }
}

UCS_INLINE void stamp(perf_traffic_t *traffic)
{
    if (ucs_unlikely(traffic->stamp))
        *traffic->stamp++ = ucs_now();
}

static uint64_t finish(perf_traffic_t *traffic, uint64_t since)
{
    wait_below(traffic, &traffic->sides[PERF_SEND], 1);
    wait_below(traffic, &traffic->sides[PERF_RECEIVE], 1);
    if (traffic->test->operation >= PERF_PUT && traffic->initiates)
        perf_link_flush(&traffic->link);
    return ucs_now() - since;
}

/* Each receive is posted while the message before it is on its way. */
UCS_INLINE uint64_t ping_pong(perf_traffic_t *traffic, uint64_t count, perf_operation_t operation)
{
    uint64_t since = ucs_now();
    while (count-- > 0) {
        stamp(traffic);
        if (traffic->initiates)
            issue(traffic, operation);
        expect(traffic, operation);
        wait_below(traffic, &traffic->sides[PERF_RECEIVE], 1);
        if (!traffic->initiates)
            issue(traffic, operation);
    }
    return finish(traffic, since);
}

UCS_INLINE uint64_t one_way(perf_traffic_t *traffic, uint64_t count, perf_operation_t operation)
{
    bool initiates = traffic->initiates, receives = traffic->responds && operation < PERF_PUT;
    if (!initiates && !receives)
        return 0;
    uint64_t since = ucs_now();
    while (count-- > 0) {
        if (initiates) {
            issue(traffic, operation);
            stamp(traffic);
        }
        if (receives)
            expect(traffic, operation);
    }
    return finish(traffic, since);
}

/* A put is noticed by its last byte, whose lowest bit alternates and is right in the last put. */
static char marker(const perf_traffic_t *traffic, unsigned side, uint64_t left)
{
    return traffic->sides[side].tile[(traffic->size - 1) % PERF_TILE] ^ (left & 1);
}

static void put_marked(perf_traffic_t *traffic, char mark)
{
    perf_side_t *side = &traffic->sides[PERF_SEND];
    const perf_region_t *target = &traffic->link.regions[PERF_RECEIVE];
    wait_below(traffic, side, 1);
    if (traffic->options->timing.rewrite)
        rewrite(traffic, 0);
    perf_buffer_fill(&side->region->buffer, traffic->size - 1, 1, &mark, 1);
    track(side, ucp_put_nbx(traffic->link.ep, side->first, side->count, target->remote_address,
                            target->rkey, &side->param));
}

static uint64_t put_lat(perf_traffic_t *traffic, uint64_t count)
{
    perf_buffer_t *inbox = &traffic->link.regions[PERF_RECEIVE].buffer;
    char out = marker(traffic, PERF_SEND, count), in = marker(traffic, PERF_RECEIVE, count);
    uint64_t since = ucs_now();
    while (count-- > 0) {
        stamp(traffic);
        out ^= 1;
        in ^= 1;
        if (traffic->initiates)
            put_marked(traffic, out);
        while (*(const volatile char *)perf_buffer_read(inbox, traffic->size - 1, 1) != in)
            ucp_worker_progress(traffic->link.worker);
        if (!traffic->initiates)
            put_marked(traffic, out);
    }
    uint64_t time = finish(traffic, since);
    perf_link_flush(&traffic->link);
    return time;
}

/* Posts a receive for each slot, from any source, as MPI would. The messages then come last first,
 * so a list is searched to its end for each. Only the time from the start signal on counts. */
static uint64_t tag_match(perf_traffic_t *traffic, uint64_t count)
{
    perf_side_t *out = &traffic->sides[PERF_SEND], *in = &traffic->sides[PERF_RECEIVE];
    ucp_request_param_t start_out = out->param, start_in = in->param;
    start_out.op_attr_mask = start_in.op_attr_mask =
        UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA;
    ucp_worker_h worker = traffic->link.worker;
    uint64_t time = 0;
    while (count-- > 0) {
        for (uint64_t slot = 0; traffic->responds && slot < traffic->slots; slot++)
            track(in, ucp_tag_recv_nbx(worker, slot_address(traffic, in, slot), in->count,
                                       slot << SOURCE_BITS, UINT64_MAX << SOURCE_BITS, &in->param));
        uint64_t since = ucs_now();
        if (!traffic->initiates)
            track(out, ucp_tag_send_nbx(traffic->link.ep, NULL, 0, DATA_TAG, &start_out));
        if (!traffic->responds) {
            track(in, ucp_tag_recv_nbx(worker, NULL, 0, DATA_TAG, UINT64_MAX, &start_in));
            wait_below(traffic, in, 1);
        }
        for (uint64_t slot = traffic->slots; traffic->initiates && slot-- > 0;) {
            wait_below(traffic, out, traffic->window);
            track(out, ucp_tag_send_nbx(traffic->link.ep, slot_address(traffic, out, slot),
                                        out->count, slot << SOURCE_BITS | 1, &out->param));
        }
        time += finish(traffic, since);
    }
    return traffic->responds ? time : 0;
}

static _Noreturn void start_up(const perf_link_options_t *options, int report)
{
    perf_link_t link;
    uint64_t since = ucs_now();
    if (!perf_link_create(&link, options))
        perf_check(UCS_ERR_UNSUPPORTED, "ucp_init");
    uint64_t time = ucs_now() - since;
    perf_link_destroy(&link);
    _exit(write(report, &time, sizeof(time)) != sizeof(time));
}

/* Each iteration has a process of its own, since a library does some work only once. */
static uint64_t startup(perf_traffic_t *traffic, uint64_t count)
{
    perf_link_options_t options = traffic->options->link;
    options.features = UCP_FEATURE_TAG;
    uint64_t total = 0, time = 0;
    while (traffic->initiates && count-- > 0) {
        int report[2], status;
        pid_t child = pipe2(report, O_CLOEXEC) == 0 ? fork() : -1;
        if (child < 0)
            perf_die("cannot start a process: %s", strerror(errno));
        if (child == 0)
            start_up(&options, report[1]);
        close(report[1]);
        if (read(report[0], &time, sizeof(time)) != sizeof(time) ||
            waitpid(child, &status, 0) < 0 || status != 0)
            perf_die("the process that was to create a context failed");
        close(report[0]);
        total += time;
    }
    return total;
}

#define LOOP(name, pattern, operation)                                                             \
    static uint64_t name(perf_traffic_t *traffic, uint64_t count)                                  \
    {                                                                                              \
        return pattern(traffic, count, operation);                                                 \
    }

LOOP(tag_lat, ping_pong, PERF_TAG)
LOOP(tag_bw, one_way, PERF_TAG)
LOOP(tag_sync_lat, ping_pong, PERF_TAG_SYNC)
LOOP(tag_sync_bw, one_way, PERF_TAG_SYNC)
LOOP(am_lat, ping_pong, PERF_AM)
LOOP(am_bw, one_way, PERF_AM)
LOOP(stream_lat, ping_pong, PERF_STREAM)
LOOP(stream_bw, one_way, PERF_STREAM)
LOOP(put_bw, one_way, PERF_PUT)
LOOP(get, one_way, PERF_GET)
LOOP(add, one_way, PERF_ADD)
LOOP(fetch_add, one_way, PERF_FADD)
LOOP(swap, one_way, PERF_SWAP)
LOOP(compare_swap, one_way, PERF_CSWAP)

/* Tests run in this order. The first needs a process that has not used the library yet. */
const perf_test_t perf_tests[] = {
    { "ucp_startup", PERF_TAG, PERF_STARTUP, 1, startup },
    { "tag_lat", PERF_TAG, PERF_PING_PONG, 1, tag_lat },
    { "tag_bw", PERF_TAG, PERF_ONE_WAY, 128, tag_bw },
    { "tag_sync_lat", PERF_TAG_SYNC, PERF_PING_PONG, 1, tag_sync_lat },
    { "tag_sync_bw", PERF_TAG_SYNC, PERF_ONE_WAY, 128, tag_sync_bw },
    { "tag_match", PERF_TAG, PERF_MATCH, 128, tag_match },
    { "ucp_am_lat", PERF_AM, PERF_PING_PONG, 1, am_lat },
    { "ucp_am_bw", PERF_AM, PERF_ONE_WAY, 128, am_bw },
    { "stream_lat", PERF_STREAM, PERF_PING_PONG, 1, stream_lat },
    { "stream_bw", PERF_STREAM, PERF_ONE_WAY, 128, stream_bw },
    { "ucp_put_lat", PERF_PUT, PERF_PING_PONG, 1, put_lat },
    { "ucp_put_bw", PERF_PUT, PERF_ONE_WAY, 128, put_bw },
    { "ucp_get", PERF_GET, PERF_ONE_WAY, 1, get },
    { "ucp_add", PERF_ADD, PERF_ONE_WAY, 128, add },
    { "ucp_fadd", PERF_FADD, PERF_ONE_WAY, 1, fetch_add },
    { "ucp_swap", PERF_SWAP, PERF_ONE_WAY, 1, swap },
    { "ucp_cswap", PERF_CSWAP, PERF_ONE_WAY, 1, compare_swap },
};
