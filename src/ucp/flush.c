/* Flush and fence. Direct stores are complete when they return, and a transport's transfers when it
 * has settled. Only what the peer's progress applies needs a round trip, which is
 * answered behind the replies to all of it. */
#include "ucp/gpu.h"
#include "ucp/transfer.h"

#include <stdatomic.h>

void ucp_flush_confirm(ucp_request_t *request)
{
    ucp_ep_h ep = request->ep;

    ep->rma_confirmed = ucs_max(ep->rma_confirmed, request->exchange.rma_mark);
    if (!request->exchange.is_fence) {
        ucp_request_note(request, ep->unheard);
        ep->unheard = UCS_OK;
    }
}

static ucs_status_t step_ask(ucp_request_t *request)
{
    ucp_exchange_t *exchange = &request->exchange;

    if (exchange->rma_mark <= request->ep->rma_confirmed) {
        exchange->is_held = true;
        return UCS_OK;
    }
    ucs_status_t status = ucp_request_publish(request, UCP_ROLE_FLUSHES);
    const ucp_flush_t flush = { exchange->id, exchange->is_fence };
    if (status == UCS_OK)
        status = ucp_request_send(request, UCP_WIRE_FLUSH, &flush, sizeof flush);
    exchange->owed = status == UCS_OK;
    return status;
}

static ucs_status_t step_settled(ucp_request_t *request)
{
    if (request->ep->annex->rma_served <= request->ep->rma_confirmed)
        ucp_flush_confirm(request);
    return step_ask(request);
}

ucs_status_t ucp_flush_step(ucp_request_t *request)
{
    uct_ep_t *link = request->ep->link;

    if (ucp_gpu_holds_up(request))
        return UCS_ERR_NO_RESOURCE;
    if (!link->transport->settle || request->exchange.rma_mark <= request->ep->rma_confirmed)
        return step_ask(request);
    request->exchange.step = step_settled;
    ucs_status_t status = link->transport->settle(link, ucp_request_completion(request));
    ucp_request_track(request, status);
    return status == UCS_OK ? step_settled(request) : status;
}

static void on_flush(void *owner, const void *message, size_t length)
{
    ucp_ep_h ep = owner;
    ucp_flush_t flush;

    if (!ucp_header_read(ep, &flush, sizeof flush, message, length))
        return;
    ucp_ep_reply_done(ep, flush.request, 1, flush.is_fence ? UCS_OK : ep->rma_error);
    if (!flush.is_fence)
        ep->rma_error = UCS_OK;
}

void ucp_flush_handlers(uct_upcalls_t *upcalls)
{
    upcalls->handlers[UCP_WIRE_FLUSH] = on_flush;
}

static bool is_flushed(const struct ucp_ep *ep)
{
    return ep->rma_issued == ep->rma_confirmed && ucs_list_is_empty(&ep->waiting) &&
           ucs_list_is_empty(&ep->active);
}

static ucs_status_t start_flush(ucp_request_t *request, bool may_wait)
{
    ucp_ep_h ep = request->ep;

    if (!may_wait && ep->status == UCS_OK)
        return UCS_ERR_NO_RESOURCE;
    request->exchange.rma_mark = ep->rma_issued;
    request->exchange.is_forgiving = ep->err_mode == UCP_ERR_HANDLING_MODE_NONE;
    return ucp_request_start(request, UCP_IN_ORDER);
}

uint64_t ucp_ep_honour_fence(ucp_ep_h ep)
{
    if (ep->annex->fences != ep->worker->fences && ep->rma_issued > ep->rma_confirmed) {
        ucp_request_t *request = ucp_request_new_internal(ep, ucp_flush_step);
        ep->annex->rma_fenced = ep->rma_issued;
        if (request) {
            request->exchange.rma_mark = ep->rma_issued;
            request->exchange.is_fence = true;
            ucp_request_launch(request, UCP_IN_ORDER);
        }
    }
    ep->annex->fences = ep->worker->fences;
    return ep->annex->rma_fenced;
}

ucs_status_t ucp_worker_fence(ucp_worker_h worker)
{
    if (!worker)
        return ucp_null_argument(__func__);
    ucp_worker_lock(worker);
    worker->fences++;
    if (ucs_unlikely(worker->has_gpu_copies))
        ucp_gpu_fence(worker);
    ucp_worker_unlock(worker);
    atomic_thread_fence(memory_order_acq_rel);
    return UCS_OK;
}

static ucs_status_t flush_ep(ucp_request_t *request, ucp_ep_h ep, bool may_wait)
{
    if (!is_flushed(ep)) {
        ucp_request_bind(request, ep, ucp_flush_step);
        return start_flush(request, may_wait);
    }
    return ep->err_mode == UCP_ERR_HANDLING_MODE_NONE ? UCS_OK : ep->status;
}

/* A worker's flush counts its endpoints' flushes as transfers. */
static void on_part_flushed(void *part, ucs_status_t status, void *whole)
{
    ucp_request_t *request = whole;

    (void)part;
    ucp_request_note(request, status);
    if (!--request->exchange.transfers)
        ucp_request_complete(request, request->result);
}

static ucs_status_t flush_worker(ucp_request_t *request, ucp_worker_h worker, bool may_wait)
{
    request->exchange.transfers = 0;
    ucs_list_for_each_safe (link, &worker->unflushed_eps) {
        ucp_ep_h ep = ucs_container_of(link, struct ucp_ep, unflushed);
        if (is_flushed(ep)) {
            ucs_list_detach(link);
            continue;
        }

        ucp_request_t *part = ucp_request_new_internal(ep, ucp_flush_step);
        ucs_status_t status = part ? start_flush(part, may_wait) : UCS_ERR_NO_MEMORY;
        if (status == UCS_INPROGRESS) {
            part->callback.status = on_part_flushed;
            part->user_data = request;
            request->exchange.transfers++;
            continue;
        }
        if (part)
            ucp_request_abandon(part);
        ucp_request_note(request, status);
        if (ep->status != UCS_OK) /* its loss is reported once */
            ucs_list_detach(link);
    }
    return request->exchange.transfers ? UCS_INPROGRESS : request->result;
}

/* Of one endpoint, or with `ep` NULL of all. */
static ucs_status_ptr_t flush(ucp_worker_h worker, ucp_ep_h ep, const ucp_request_param_t *param)
{
    ucs_status_ptr_t answer = UCS_STATUS_PTR(UCS_ERR_NO_MEMORY);

    atomic_thread_fence(memory_order_seq_cst); /* completes stores to mapped memory */
    ucp_worker_lock(worker);
    ucp_request_t *request = ucp_request_new_empty(worker, param);
    if (request) {
        ucs_status_t status = ep ? flush_ep(request, ep, ucp_may_wait(param))
                                 : flush_worker(request, worker, ucp_may_wait(param));
        answer = ucp_request_answer(request, status, param);
    }
    ucp_worker_unlock(worker);
    return answer;
}

ucs_status_ptr_t ucp_ep_flush_nbx(ucp_ep_h ep, const ucp_request_param_t *param)
{
    return ep && param ? flush(ep->worker, ep, param) : UCS_STATUS_PTR(ucp_null_argument(__func__));
}

ucs_status_ptr_t ucp_worker_flush_nbx(ucp_worker_h worker, const ucp_request_param_t *param)
{
    return worker && param ? flush(worker, NULL, param)
                           : UCS_STATUS_PTR(ucp_null_argument(__func__));
}
