#include "ucp/gpu.h"

#include "ucp/rkey.h"
#include "ucp/room.h"
#include "ucp/transfer.h"
#include "ucs/gpu/batch.h"
#include "ucs/log.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>

/* Below this, the way through the host takes about as long as opening a buffer would. */
#define WARN_FROM (1 << 20)

/* So many sends leave at once, however long the program then computes. */
#define PROMPT_SENDS 8

/* The processor moves this much, and PCIe four times as much, in the time of queuing a copy. */
#define SHORT_SEND ((size_t)32 << 10)

/* Short copies that start between two polls share a batch, and so the question of their end. */
#define BATCH_COPIES 16
#define SHORT_COPY (4 << 20)

typedef struct {
    ucs_list_t link;        /* on ep->annex->copies.running */
    ucs_gpu_batch_t *batch; /* the last copy that has it returns it */
    ucs_memory_t gpu;
    bool is_last;
    ucp_request_t *request;
    bool is_lent;
} copy_t;

int ucp_gpu_lane(const struct ucp_context *context, uct_map_t lanes, ucs_memory_type_t type)
{
    ucs_for_each_bit (lane, ucp_mem_domains(context, lanes, type, false))
        if (uct_transports[lane]->open_cost)
            return (int)lane;
    return -1;
}

static bool is_own_process(const struct ucp_ep *ep)
{
    return ep->peer.pid == ep->worker->identity.pid;
}

void ucp_gpu_assess(ucp_request_t *request)
{
    const ucp_context_h context = request->worker->context;
    ucp_iter_t *data = &request->data;
    int lane = ucp_gpu_lane(context, request->ep->config->ep.lanes, data->memory.type);

    if (data->dt_class != UCP_CLASS_CONTIG)
        return;
    const uct_region_t region = { data->buffer, data->length, data->memory };
    double cost =
        lane < 0 ? INFINITY : uct_transports[lane]->open_cost(context->mds[lane], &region);
    data->opening = ucp_opening_of(cost < INFINITY && is_own_process(request->ep) ? 0 : cost);
}

unsigned ucp_gpu_flags(const ucp_request_t *request)
{
    const struct ucp_ep *ep = request->ep;
    unsigned flags = request->exchange.is_roomless ? UCP_SELECT_ROOMLESS : 0;

    if (request->data.memory.type != UCS_MEMORY_TYPE_HOST &&
        ep->config->ep.distance == UCT_REACH_HOST && !is_own_process(ep) &&
        request->data.memory.device == request->exchange.rkey->region.memory.device)
        flags |= ep->worker->identity.pid < ep->peer.pid ? UCP_SELECT_LEADS : UCP_SELECT_FOLLOWS;
    return flags;
}

static bool share_allocation(const ucp_iter_t *one, const ucp_iter_t *other)
{
    const ucs_gpu_runtime_t *runtime = ucs_gpu_runtime(one->memory.type, NULL);
    uint64_t ids[2];

    return one->dt_class == UCP_CLASS_CONTIG && one->memory.type == other->memory.type &&
           !runtime->allocation_id(one->buffer, &ids[0]) &&
           !runtime->allocation_id(other->buffer, &ids[1]) && ids[0] == ids[1];
}

static bool share_key(ucp_rkey_h one, ucp_rkey_h other, unsigned lane)
{
    if (!other || !(one->map & other->map & UCS_BIT(lane)))
        return false;
    const uct_key_t *key = ucp_rkey_key(one, lane);
    return !memcmp(key, ucp_rkey_key(other, lane), 1 + key->length);
}

/* The receive before this one, if it is under way and holds open an allocation that would serve
 * this one too. */
static const ucp_request_t *find_opener(const ucp_request_t *request)
{
    const ucs_list_t *active = &request->ep->active;
    const ucp_request_t *last = ucs_container_of(active->prev, ucp_request_t, link);
    ucp_rkey_h rkey = request->exchange.rkey;

    if (ucs_list_is_empty(active) || last->exchange.role != UCP_ROLE_TAKES ||
        !uct_transports[last->exchange.lane]->open_cost ||
        rkey->region.memory.type == UCS_MEMORY_TYPE_HOST)
        return NULL;
    if (last->exchange.variant == UCP_VARIANT_RNDV_READ)
        return share_key(rkey, last->exchange.rkey, last->exchange.lane) ? last : NULL;
    return last->exchange.variant == UCP_VARIANT_RNDV_WRITE &&
                   share_allocation(&request->data, &last->data)
               ? last
               : NULL;
}

static bool takes_room(const ucp_exchange_t *exchange)
{
    return exchange->variant == UCP_VARIANT_RNDV_HOST_ROOM ||
           exchange->variant == UCP_VARIANT_RNDV_ROOM;
}

/* Messages that are under way together share a turn on the GPU, or an opening, but nothing tells
 * how many will follow. So each takes the way that would be best for its burst so far as one
 * message. */
ucs_status_t ucp_gpu_plan(ucp_request_t *request)
{
    ucp_exchange_t *exchange = &request->exchange;
    size_t length = request->info.length, burst = length + ucp_room_burst(request->worker);
    bool is_from_gpu = exchange->rkey->region.memory.type != UCS_MEMORY_TYPE_HOST;
    bool is_indirect = takes_room(exchange) || exchange->variant == UCP_VARIANT_RNDV_MESSAGE;
    const ucp_request_t *opener = is_indirect ? find_opener(request) : NULL;
    ucs_status_t status = UCS_OK;

    if (opener) {
        exchange->variant = opener->exchange.variant;
        exchange->lane = opener->exchange.lane;
    } else if (takes_room(exchange) && is_from_gpu && length > 4 * SHORT_SEND) {
        status = ucp_rkey_choose(request, UCP_OP_RNDV_RECV, burst);
    }
    ucp_room_kind_t kind =
        exchange->variant == UCP_VARIANT_RNDV_ROOM ? UCP_ROOM_DEVICE : UCP_ROOM_HOST;
    if (status != UCS_OK || !takes_room(exchange) || ucp_room_enter(request, kind, length, false))
        return status;
    exchange->is_roomless = true;
    return ucp_rkey_choose(request, UCP_OP_RNDV_RECV, burst);
}

bool ucp_gpu_seat_send(ucp_request_t *request)
{
    ucp_ep_h ep = request->ep;

    if (request->data.length > SHORT_SEND || !ucp_ep_annex(ep))
        return false;
    ucp_ep_schedule(ep);
    return (++ep->annex->copies.row > PROMPT_SENDS || !ucs_list_is_empty(&ep->waiting)) &&
           ucp_room_enter(request, UCP_ROOM_EAGER, request->data.length, true);
}

/* The stage copies the start of a longer one while the rest arrives. */
void ucp_gpu_seat_receive(ucp_request_t *request)
{
    if (request->result == UCS_OK && request->info.length <= UCS_GPU_ROOM)
        ucp_room_enter(request, UCP_ROOM_EAGER, request->info.length, false);
}

static const char *why_slow(const ucp_request_t *request)
{
    const struct ucp_rkey *rkey = request->exchange.rkey;
    unsigned own = request->data.opening, peers = rkey->opening;

    if (ucp_gpu_lane(request->worker->context, request->ep->config->ep.lanes,
                     ucs_gpu_runtime(request->data.memory.type, NULL)->device_type) < 0)
        return "UCX_TLS leaves out the IPC transport here or at the peer";
    if (rkey->mapped_md)
        return "the peer's buffer could not be opened; the GPUs may lack peer access, or this "
               "thread a GPU";
    if (request->exchange.is_roomless)
        return "neither can be mapped cheaply, and the GPU had no room to stage the message; "
               "register one that comes from cudaMalloc with ucp_mem_map";
    if ((own && own != UCP_OPENING_NEVER) || (peers && peers != UCP_OPENING_NEVER))
        return "opening the allocation for each message would take even longer; register it with "
               "ucp_mem_map, or allocate multiples of 2 MiB";
    return "another process cannot map an iov, managed memory, memory from a stream-ordered pool, "
           "or virtual memory that cannot be exported as a descriptor";
}

void ucp_gpu_warn_if_slow(const ucp_request_t *request, size_t length)
{
    static atomic_bool has_warned;
    const struct ucp_ep *ep = request->ep;

    if (length >= WARN_FROM && request->data.memory.type != UCS_MEMORY_TYPE_HOST &&
        request->exchange.rkey->region.memory.type != UCS_MEMORY_TYPE_HOST &&
        ep->config->ep.distance == UCT_REACH_HOST &&
        ep->worker->context->settings->rndv_scheme != UCS_RNDV_AM &&
        !atomic_exchange(&has_warned, true))
        ucs_log_warn("%zu bytes between GPU buffers here and in pid %u go through host memory, "
                     "which is much slower: %s",
                     length, ep->peer.pid, why_slow(request));
}

/* The latest copy, if its batch takes another on this GPU. */
static copy_t *joinable(ucp_ep_h ep, ucs_memory_t gpu)
{
    if (ucs_list_is_empty(&ep->annex->copies.running))
        return NULL;
    copy_t *latest = ucs_container_of(ep->annex->copies.running.prev, copy_t, link);
    return latest->batch->unsealed && latest->gpu.device == gpu.device &&
                   latest->gpu.ordinal == gpu.ordinal
               ? latest
               : NULL;
}

ucs_status_t ucp_gpu_copy(ucp_request_t *request, ucs_memory_t gpu, void *to, const void *from,
                          size_t length, bool is_lent)
{
    ucp_ep_h ep = request->ep;
    if (!ucp_ep_annex(ep))
        return UCS_ERR_NO_MEMORY;
    copy_t *copy = malloc(sizeof *copy), *joined = length < SHORT_COPY ? joinable(ep, gpu) : NULL;
    ucs_gpu_batch_t *batch = joined ? joined->batch : NULL;
    ucs_status_t status = !copy    ? UCS_ERR_NO_MEMORY
                          : joined ? UCS_OK
                                   : ucs_gpu_batch_take(gpu, false, &batch);

    if (status == UCS_OK)
        status = ucs_gpu_batch_copy(batch, to, from, length);
    if (status != UCS_OK) {
        ucs_gpu_batch_return(joined ? NULL : batch);
        free(copy);
        return status;
    }
    if (joined)
        joined->is_last = false;
    if (length >= SHORT_COPY || batch->unsealed == BATCH_COPIES)
        ucs_gpu_batch_seal(batch);
    *copy = (copy_t){ { 0 }, batch, gpu, true, request, is_lent };
    ucs_list_append(&ep->annex->copies.running, &copy->link);
    ep->annex->copies.started++;
    ep->worker->has_gpu_copies = true;
    ep->annex->copies.lent += is_lent;
    request->exchange.transfers++;
    ucp_ep_schedule(ep);
    return UCS_OK;
}

static ucs_status_t finish_landing(ucp_ep_h ep)
{
    ucs_gpu_batch_t *batch = ep->annex->copies.landing;
    ucs_status_t status = batch ? ucs_gpu_batch_wait(batch) : UCS_OK;

    ucs_gpu_batch_return(batch);
    ep->annex->copies.landing = NULL;
    return status;
}

ucs_status_t ucp_gpu_land(ucp_ep_h ep, const ucp_iter_t *place, const void *from, bool is_last)
{
    if (!ucp_ep_annex(ep))
        return UCS_ERR_NO_MEMORY;
    ucs_gpu_batch_t *batch = NULL;
    size_t length = place->length;
    ucs_status_t status = is_last || length > UCS_GPU_ROOM
                              ? ucs_memory_copy(place->memory, place->buffer, from, length)
                              : ucs_gpu_batch_take(place->memory, true, &batch);

    if (batch) {
        status =
            ucs_gpu_batch_copy(batch, place->buffer, memcpy(batch->room, from, length), length);
        ucs_gpu_batch_seal(batch);
    }
    ucs_status_t earlier = finish_landing(ep);

    ep->annex->copies.landing = batch;
    return status == UCS_OK ? earlier : status;
}

static ucp_request_t *end_copy(ucp_ep_h ep, copy_t *copy, ucs_status_t status)
{
    ucp_request_t *request = copy->request;

    ucs_list_remove(&copy->link);
    ep->annex->copies.ended++;
    ep->annex->copies.lent -= copy->is_lent;
    ucp_request_note(request, status);
    if (copy->is_lent && !ucp_ep_give_back(ep))
        ucp_request_note(request, UCS_ERR_CONNECTION_RESET);
    request->exchange.transfers--;
    if (copy->is_last)
        ucs_gpu_batch_return(copy->batch);
    free(copy);
    return request;
}

/* One batch at a time, so that a stream's next messages come while its mapping is still in use. */
unsigned ucp_gpu_poll(ucp_ep_h ep)
{
    if (!ep->annex)
        return 0;
    ucs_list_t *running = &ep->annex->copies.running;
    unsigned ended = 0;

    /* A row goes on through a progress call, if as many more sends come before each. */
    ep->annex->copies.row = ep->annex->copies.row >= 2 * PROMPT_SENDS ? PROMPT_SENDS : 0;
    if (ep->annex->copies.row)
        ucp_ep_schedule(ep);
    if (ucs_list_is_empty(running))
        return 0;
    ucs_gpu_batch_seal(ucs_container_of(running->prev, copy_t, link)->batch);
    ucs_status_t status = ucs_gpu_batch_test(ucs_list_first(running, copy_t, link)->batch);
    bool stops = status == UCS_INPROGRESS;
    ucs_list_for_each_safe (link, running) {
        copy_t *copy = ucs_container_of(link, copy_t, link);
        if (stops)
            break;
        stops = copy->is_last;
        ucp_request_resume(end_copy(ep, copy, status));
        ended++;
    }
    if (!ucs_list_is_empty(running))
        ucp_ep_schedule(ep);
    return ended;
}

bool ucp_gpu_holds_up(ucp_request_t *flush)
{
    const ucp_annex_t *annex = flush->ep->annex;

    if (!flush->exchange.end)
        flush->exchange.end = (annex ? annex->copies.started : 0) + 1;
    return annex && annex->copies.ended + 1 < flush->exchange.end;
}

static void wait_for_all(ucp_ep_h ep)
{
    if (!ep->annex)
        return;
    ucs_list_for_each (link, &ep->annex->copies.running) {
        const copy_t *copy = ucs_container_of(link, copy_t, link);
        ucp_request_note(copy->request, ucs_gpu_batch_wait(copy->batch));
    }
}

void ucp_gpu_fence(ucp_worker_h worker)
{
    ucs_list_for_each (link, &worker->unflushed_eps)
        wait_for_all(ucs_container_of(link, struct ucp_ep, unflushed));
    worker->has_gpu_copies = false;
}

void ucp_gpu_discard(ucp_ep_h ep)
{
    if (!ep->annex)
        return;
    finish_landing(ep);
    wait_for_all(ep);
    ucs_list_for_each_safe (link, &ep->annex->copies.running)
        end_copy(ep, ucs_container_of(link, copy_t, link), UCS_OK);
}
