/* Put and get. */
#include "ucp/rma.h"

#include "ucp/gpu.h"
#include "ucp/transfer.h"

static bool needs_key(const ucp_exchange_t *exchange)
{
    return exchange->step || (exchange->transfers && exchange->lane != UCT_CMA);
}

ucs_status_t ucp_rma_start(ucp_request_t *request, ucp_ep_h ep, ucp_rkey_h rkey, uint64_t address,
                           size_t length, unsigned access, ucp_step_t step)
{
    ucs_status_t status = ucp_rkey_check(rkey, address, length, access);
    if (status != UCS_OK)
        return status;
    if (!ucp_ep_annex(ep))
        return UCS_ERR_NO_MEMORY;

    ucp_request_bind(request, ep, step);
    request->exchange.is_one_sided = true;
    request->rma_number = 0;
    request->exchange.rkey = rkey;
    request->exchange.remote_address = address;
    request->exchange.end = length;
    request->exchange.rma_mark = ucp_ep_honour_fence(ep);

    /* A copy that a GPU makes ends without the peer. */
    uint64_t copies = ep->annex->copies.started;
    status = ucp_request_start(request, UCP_OVERTAKING);
    if ((status == UCS_INPROGRESS && copies == ep->annex->copies.started) ||
        request->exchange.is_unconfirmed) {
        request->rma_number = ++ep->rma_issued;
        ucp_ep_mark_unflushed(ep);
    }
    /* The hold is a locked instruction, which would wait until the peer gives up the ring's line.
     */
    request->exchange.rkey = needs_key(&request->exchange) ? ucp_rkey_hold(rkey) : NULL;
    return status;
}

static ucp_place_t place_of(const ucp_exchange_t *exchange)
{
    return (ucp_place_t){ exchange->rkey->id, exchange->remote_address + exchange->offset };
}

static ucs_status_t step_put_messages(ucp_request_t *request)
{
    ucp_exchange_t *exchange = &request->exchange;

    while (exchange->offset < exchange->end) {
        size_t size = ucs_min(exchange->end - exchange->offset, request->ep->config->fragment);
        ucp_place_t *place = ucp_ep_reserve(request->ep, sizeof *place + size);
        if (!place)
            return UCS_ERR_NO_RESOURCE;
        *place = place_of(exchange);
        ucs_status_t status = ucp_request_pack(request, exchange->offset, place + 1, &size);
        if (status != UCS_OK)
            return status;
        exchange->offset += size;
        ucp_request_commit(request,
                           exchange->offset < exchange->end ? UCP_WIRE_PUT_PART : UCP_WIRE_PUT,
                           sizeof *place + size);
    }
    return UCS_OK;
}

static ucs_status_t step_get_messages(ucp_request_t *request)
{
    ucp_exchange_t *exchange = &request->exchange;
    ucs_status_t status = ucp_request_publish(request, UCP_ROLE_TAKES);
    const ucp_get_t get = { place_of(exchange), exchange->id, exchange->end };

    if (status == UCS_OK)
        status = ucp_request_send(request, UCP_WIRE_GET, &get, sizeof get);
    if (status == UCS_OK)
        exchange->owed = exchange->end;
    return status;
}

static ucs_status_t step_rma(ucp_request_t *request, bool writes)
{
    ucp_exchange_t *exchange = &request->exchange;
    ucs_status_t status = ucp_rma_may_run(request, request->ep->rma_confirmed);

    if (status != UCS_OK)
        return status;
    status = UCS_ERR_UNSUPPORTED;
    while (status == UCS_ERR_UNSUPPORTED && request->ep->status == UCS_OK) {
        status = ucp_rkey_choose(request, writes ? UCP_OP_PUT : UCP_OP_GET, exchange->end);
        if (status != UCS_OK)
            return status;
        if (exchange->variant == UCP_VARIANT_RMA_MESSAGE) {
            ucp_gpu_warn_if_slow(request, exchange->end);
            ucp_ep_count(request->ep, writes ? UCP_TALLY_PUT : UCP_TALLY_GET, exchange->end);
            ucp_rma_needs_target(request, !writes);
            exchange->offset = 0;
            exchange->step = writes ? step_put_messages : step_get_messages;
            return exchange->step(request);
        }
        exchange->is_unconfirmed |= uct_transports[exchange->lane]->reach == UCT_REACH_NETWORK;
        status = ucp_transfer_direct(request, writes, false);
    }
    return status;
}

static ucs_status_t step_put(ucp_request_t *request)
{
    return step_rma(request, true);
}

static ucs_status_t step_get(ucp_request_t *request)
{
    return step_rma(request, false);
}

static ucs_status_ptr_t access_with_request(ucp_ep_h ep, const void *buffer, size_t count,
                                            uint64_t address, ucp_rkey_h rkey,
                                            const ucp_request_param_t *param, bool writes)
{
    ucp_request_t *request = ucp_request_new(ep->worker, param, UCP_REPORTS_STATUS);
    if (!request)
        return UCS_STATUS_PTR(UCS_ERR_NO_MEMORY);

    ucs_status_t status =
        ucp_iter_open(&request->data, ep->worker->context, buffer, count, param, writes);
    if (status != UCS_OK || !request->data.length)
        return ucp_request_answer(request, status, param);
    if (!rkey)
        status = ucp_null_argument(writes ? "ucp_put_nbx" : "ucp_get_nbx");
    else if (!ucp_may_wait(param))
        status = UCS_ERR_NO_RESOURCE;
    else
        status = ucp_rma_start(request, ep, rkey, address, request->data.length,
                               ucp_access_for(writes), writes ? step_put : step_get);
    return ucp_request_answer(request, status, param);
}

/* Does it now, if the buffer is plain and the peer's memory is mapped or not needed. */
UCS_INLINE bool access_view(ucp_ep_h ep, const void *buffer, size_t count, uint64_t address,
                            ucp_rkey_h rkey, const ucp_request_param_t *param, bool writes,
                            bool may_ask)
{
    size_t length;
    char *view;

    if (!rkey || !rkey->host_view)
        return false;
    if (!ucp_is_plain(ep->worker->context, buffer, count, param, may_ask, &length) ||
        !(view = ucp_rma_view(ep, rkey, address, length, ucp_access_for(writes))))
        return false;
    ep->worker->traffic[rkey->mapped_lane].direct_bytes += length;
    uct_copy_once(writes ? view : (void *)buffer, writes ? buffer : view, length);
    return true;
}

static ucs_status_ptr_t access_locked(ucp_ep_h ep, const void *buffer, size_t count,
                                      uint64_t address, ucp_rkey_h rkey,
                                      const ucp_request_param_t *param, bool writes)
{
    ucp_worker_h worker = ep->worker;

    ucp_worker_lock(worker);
    ucs_status_ptr_t answer =
        access_view(ep, buffer, count, address, rkey, param, writes, true)
            ? ucp_request_answer_done(worker, param)
            : access_with_request(ep, buffer, count, address, rkey, param, writes);
    ucp_worker_unlock(worker);
    return answer;
}

/* With the caller's own arguments, these can be jumped to, which spares the short way a frame. */
static __attribute__((noinline)) ucs_status_ptr_t put_locked(ucp_ep_h ep, const void *buffer,
                                                             size_t count, uint64_t address,
                                                             ucp_rkey_h rkey,
                                                             const ucp_request_param_t *param)
{
    return access_locked(ep, buffer, count, address, rkey, param, true);
}

static __attribute__((noinline)) ucs_status_ptr_t get_locked(ucp_ep_h ep, const void *buffer,
                                                             size_t count, uint64_t address,
                                                             ucp_rkey_h rkey,
                                                             const ucp_request_param_t *param)
{
    return access_locked(ep, buffer, count, address, rkey, param, false);
}

UCS_INLINE ucs_status_ptr_t access_memory(ucp_ep_h ep, const void *buffer, size_t count,
                                          uint64_t address, ucp_rkey_h rkey,
                                          const ucp_request_param_t *param, bool writes)
{
    if (ucs_unlikely(!ep || !param))
        return UCS_STATUS_PTR(ucp_null_argument(writes ? "ucp_put_nbx" : "ucp_get_nbx"));
    const uint32_t mask = param->op_attr_mask;
    if (!count && !(mask & (UCP_OP_ATTR_FLAG_NO_IMM_CMPL | UCP_OP_ATTR_FIELD_DATATYPE)))
        return NULL;
    if (!ep->worker->is_threaded && !(mask & UCP_OP_ATTR_FLAG_NO_IMM_CMPL) &&
        access_view(ep, buffer, count, address, rkey, param, writes, false))
        return NULL;
    return (writes ? put_locked : get_locked)(ep, buffer, count, address, rkey, param);
}

ucs_status_ptr_t ucp_put_nbx(ucp_ep_h ep, const void *buffer, size_t count, uint64_t remote_addr,
                             ucp_rkey_h rkey, const ucp_request_param_t *param)
{
    return access_memory(ep, buffer, count, remote_addr, rkey, param, true);
}

ucs_status_ptr_t ucp_get_nbx(ucp_ep_h ep, void *buffer, size_t count, uint64_t remote_addr,
                             ucp_rkey_h rkey, const ucp_request_param_t *param)
{
    return access_memory(ep, buffer, count, remote_addr, rkey, param, false);
}

/* They end in order. After an error only a flush confirms any, or it would take a shortcut. */
static void end_unwatched(uct_completion_t *completion, ucs_status_t status)
{
    ucp_annex_t *annex = ucs_container_of(completion, ucp_annex_t, unwatched.completion);

    annex->unwatched.count--;
    if (status != UCS_OK)
        annex->ep->unheard = status;
    annex->ep->rma_confirmed += annex->ep->unheard == UCS_OK;
}

static bool may_go_unwatched(ucp_ep_h ep, const uct_transfer_t *transfer, ucp_rkey_h rkey,
                             bool writes)
{
    const ucp_annex_t *annex = ep->annex;

    if (!annex || !ep->link || ep->status != UCS_OK || ep->worker->is_armed ||
        ep->rma_issued != ep->rma_confirmed + annex->unwatched.count ||
        annex->fences != ep->worker->fences || annex->rma_fenced > ep->rma_confirmed ||
        ucp_access_for(writes) & ~rkey->access || !ucp_rkey_is_of(rkey, ep) ||
        !ucp_region_holds(&rkey->region, transfer->address, transfer->length))
        return false;
    const ucp_select_key_t plain = { .op = writes ? UCP_OP_PUT : UCP_OP_GET, .pieces = 1 };
    ucp_config_entry_t *config = ucp_rkey_config_for(rkey, ep);
    const ucp_choice_t *choice = config ? ucp_select(config, plain, transfer->length) : NULL;

    return choice && choice->variant == UCP_VARIANT_RMA_DIRECT && choice->lane == UCT_CMA;
}

bool ucp_rma_start_unwatched(ucp_ep_h ep, const void *buffer, size_t length, uint64_t address,
                             ucp_rkey_h rkey, bool writes, ucs_status_t *status)
{
    if (!ep || !rkey || rkey->host_view || !buffer || !length || length > UCT_MESSAGE_MIN ||
        !ucp_is_host(ep->worker->context, buffer, &(ucp_request_param_t){ 0 }, true))
        return false;
    uct_transfer_t transfer = { (void *)buffer, length, .address = address, .id = rkey->id };

    ucp_worker_lock(ep->worker);
    *status = UCS_ERR_UNSUPPORTED;
    if (may_go_unwatched(ep, &transfer, rkey, writes)) {
        uct_completion_t *completion = &ep->annex->unwatched.completion;
        completion->done = end_unwatched;
        *status = (writes ? uct_cma.put : uct_cma.get)(ep->link, &transfer, completion);
    }
    if (*status == UCS_INPROGRESS) {
        ep->annex->unwatched.count++;
        ep->rma_issued++;
        ucp_ep_mark_unflushed(ep);
    }
    if (!UCS_STATUS_IS_ERR(*status))
        ep->worker->traffic[UCT_CMA].direct_bytes += length;
    ucp_worker_unlock(ep->worker);
    return *status != UCS_ERR_UNSUPPORTED && *status != UCS_ERR_NO_RESOURCE;
}

static void take_put(ucp_ep_h ep, const void *message, size_t length, bool is_last)
{
    const ucp_place_t *payload = (const ucp_place_t *)message + 1;
    ucp_place_t place;
    ucp_iter_t data;

    if (!ucp_header_read(ep, &place, sizeof place, message, length))
        return;
    length -= sizeof place;
    ucs_status_t status = ucp_region_open(ep, place, length, UCP_MEM_MAP_PROT_REMOTE_WRITE, &data);
    if (status == UCS_OK && ucp_iter_is_plain(&data))
        uct_copy_once(data.buffer, payload, length);
    else if (status == UCS_OK)
        status = ucp_gpu_land(ep, &data, payload, is_last);
    ucp_ep_note_rma(ep, status);
}

static void on_put(void *ep, const void *message, size_t length)
{
    take_put(ep, message, length, true);
}

static void on_put_part(void *ep, const void *message, size_t length)
{
    take_put(ep, message, length, false);
}

/* The region is looked up afresh each time, since it may be unmapped while the reply waits. */
static ucs_status_t step_serve_get(ucp_request_t *request)
{
    ucp_iter_t again, *data = request->data.length ? &again : &request->data;

    ucp_request_note(request, ucp_region_open(request->ep, request->served, request->exchange.end,
                                              UCP_MEM_MAP_PROT_REMOTE_READ, data));
    ucs_status_t status = ucp_transfer_messages(request);
    ucp_request_note(request, ucp_stage_rest(&request->data));
    return status;
}

static void on_get(void *ep, const void *message, size_t length)
{
    ucp_get_t get;
    ucp_request_t *request;

    if (!ucp_header_read(ep, &get, sizeof get, message, length) ||
        !(request = ucp_request_new_internal(ep, step_serve_get)))
        return;
    request->served = get.place;
    request->exchange.remote_request = get.request;
    request->exchange.end = get.length;
    ucp_request_launch(request, UCP_AS_REPLY);
}

void ucp_rma_handlers(uct_upcalls_t *upcalls)
{
    upcalls->handlers[UCP_WIRE_PUT] = on_put;
    upcalls->handlers[UCP_WIRE_PUT_PART] = on_put_part;
    upcalls->handlers[UCP_WIRE_GET] = on_get;
}
