/* An endpoint's life: creation, close, failure and teardown. */
#include "ucp/ep.h"

#include "ucp/gpu.h"
#include "ucp/listener.h"
#include "ucp/receive.h"
#include "ucp/rkey.h"
#include "ucs/log.h"

#include <stdlib.h>

ucp_ep_h ucp_ep_new(ucp_worker_h worker)
{
    ucp_ep_h ep = calloc(1, sizeof *ep);

    if (!ep || !(ep->id = ucs_idmap_add(&worker->ep_ids, ep))) {
        free(ep);
        return NULL;
    }
    ucs_list_t *const lists[] = { &ep->waiting, &ep->replies, &ep->active, &ep->busy,
                                  &ep->unflushed };
    for (size_t i = 0; i < ucs_static_array_size(lists); i++)
        ucs_list_init(lists[i]);
    ep->worker = worker;
    ucp_flow_open(ep);
    ucs_list_append(&worker->eps, &ep->all);
    return ep;
}

ucp_annex_t *ucp_ep_add_annex(ucp_ep_h ep)
{
    ucp_annex_t *annex = calloc(1, sizeof *annex);

    if (!annex)
        return NULL;
    ucs_list_t *const lists[] = { &annex->stream.data, &annex->stream.receives,
                                  &annex->stream.readable, &annex->copies.running, &annex->held };
    for (size_t i = 0; i < ucs_static_array_size(lists); i++)
        ucs_list_init(lists[i]);
    annex->ep = ep;
    return ep->annex = annex;
}

void ucp_ep_set_handler(ucp_ep_h ep, const ucp_ep_params_t *params)
{
    if (params->field_mask & UCP_EP_PARAM_FIELD_ERR_HANDLER) {
        ep->err_handler = params->err_handler.cb;
        ep->user_data = params->err_handler.arg;
    }
    ep->user_data = ucp_param(params, UCP_EP_PARAM_FIELD_USER_DATA, user_data, ep->user_data);
}

void ucp_ep_claim(ucp_ep_h ep, const ucp_ep_params_t *params)
{
    ep->is_owned = true;
    ep->err_mode = ucp_param(params, UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE, err_mode,
                             UCP_ERR_HANDLING_MODE_NONE);
    ucp_ep_set_handler(ep, params);
    if (ucp_param(params, UCP_EP_PARAM_FIELD_NAME, name, NULL) && ucp_ep_annex(ep) &&
        !ep->annex->name)
        ep->annex->name = strndup(params->name, UCP_ENTITY_NAME_MAX);
    ucp_stream_update_readable(ep);
    ucp_ep_schedule(ep);
}

static ucs_status_t find_peer(ucp_worker_h worker, const ucp_ep_params_t *params, ucp_ep_h *ep)
{
    unsigned flags = ucp_param(params, UCP_EP_PARAM_FIELD_FLAGS, flags, 0);

    if (flags & UCP_EP_PARAMS_FLAGS_CLIENT_SERVER)
        return ucp_ep_to_listener(worker, params, ep);
    if (params->field_mask & UCP_EP_PARAM_FIELD_CONN_REQUEST)
        return ucp_ep_to_client(worker, params->conn_request, ep);
    if (ucp_param(params, UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, address, NULL))
        return ucp_ep_to_address(worker, params->address, flags & UCP_EP_PARAMS_FLAGS_NO_LOOPBACK,
                                 ep);
    ucs_log_error("ucp_ep_create: it needs a worker address, a connection request, or a socket "
                  "address with UCP_EP_PARAMS_FLAGS_CLIENT_SERVER");
    return UCS_ERR_INVALID_PARAM;
}

static ucs_status_t create(ucp_worker_h worker, const ucp_ep_params_t *params, ucp_ep_h *ep_p)
{
    ucp_ep_h ep = NULL;
    ucs_status_t status = find_peer(worker, params, &ep);

    if (status != UCS_OK)
        return status;
    ucp_ep_claim(ep, params);
    /* Whoever wants to hear of the peer's end needs a connection before the first send. */
    if (ep->err_mode != UCP_ERR_HANDLING_MODE_NONE)
        ucp_ep_connect(ep);
    *ep_p = ep;
    return UCS_OK;
}

ucs_status_t ucp_ep_create(ucp_worker_h worker, const ucp_ep_params_t *params, ucp_ep_h *ep_p)
{
    if (!worker || !params || !ep_p)
        return ucp_null_argument(__func__);

    ucp_worker_lock(worker);
    ucs_status_t status = create(worker, params, ep_p);
    ucp_worker_unlock(worker);
    return status;
}

static void keep_tending(ucp_ep_h ep)
{
    if (ucs_list_is_empty(&ep->busy))
        ucs_list_append(&ep->worker->busy_eps, &ep->busy);
}

void ucp_ep_schedule(ucp_ep_h ep)
{
    keep_tending(ep);
    ucp_worker_nudge(ep->worker);
}

void ucp_ep_fail(ucp_ep_h ep, ucs_status_t status)
{
    if (ep->status == UCS_OK)
        ep->status = status;
    ep->inline_limit = 0;
    ucp_ep_schedule(ep);
}

void ucp_ep_refuse(ucp_ep_h ep, const char *what)
{
    if (ep->status == UCS_OK)
        ucp_ep_fail(ep, ucs_fail(UCS_ERR_IO_ERROR, "pid %u sent a malformed %s; dropping that peer",
                                 ep->peer.pid, what));
}

/* Once. A program that has an error handler is told by that, so there it is no error. */
static void log_loss(ucp_ep_h ep)
{
    if (ep->has_logged || ep->status == UCS_ERR_CANCELED)
        return;
    ep->has_logged = true;
    ucs_log_write(UCS_LOG_UCX, ep->err_handler ? UCS_LOG_LEVEL_DIAG : UCS_LOG_LEVEL_ERROR,
                  "lost the peer (pid %u on %s host) with operations unfinished: %s", ep->peer.pid,
                  ep->peer.host == ep->worker->identity.host ? "this" : "another",
                  ucs_status_string(ep->status));
}

ucs_status_t ucp_ep_refuse_request(ucp_ep_h ep)
{
    log_loss(ep);
    return ep->status;
}

/* Returns how many of them were the user's, and did not succeed. */
static unsigned end_requests(ucp_ep_h ep, ucs_list_t *list, bool with_callbacks)
{
    unsigned lost = 0;

    while (!ucs_list_is_empty(list)) {
        ucp_request_t *request = ucs_list_first(list, ucp_request_t, link);
        const ucp_exchange_t *exchange = &request->exchange;

        ucs_list_remove(&request->link);
        if (!exchange->is_forgiving || exchange->rma_mark > ep->rma_confirmed)
            ucp_request_note(request, ep->status);
        lost += request->result != UCS_OK && (!request->is_released || request->data.length);
        if (with_callbacks)
            ucp_request_complete(request, request->result);
        else
            ucp_request_abandon(request);
    }
    return lost;
}

/* The links go first: only then does the peer leave the requests' buffers alone. */
static unsigned tear_down(ucp_ep_h ep, bool with_callbacks)
{
    ucp_gpu_discard(ep);
    ucp_ep_disconnect(ep);
    ucp_call_hang_up(ep->call);
    ucp_flow_close(ep);
    unsigned lost = ucp_receive_interrupt(ep) + (ep->flow.offers > 0);
    lost += ep->annex && ep->annex->unwatched.count;
    ucp_rkey_forget_kept(ep);

    lost += end_requests(ep, &ep->replies, with_callbacks);
    lost += end_requests(ep, &ep->waiting, with_callbacks);
    return lost + end_requests(ep, &ep->active, with_callbacks);
}

static void free_annex(ucp_annex_t *annex)
{
    ucs_list_for_each_safe (link, &annex->stream.receives)
        ucp_request_abandon(ucs_container_of(link, ucp_request_t, link));
    ucs_list_for_each_safe (link, &annex->stream.data) {
        ucp_flow_take(annex->ep->worker, ucs_container_of(link, ucp_stored_t, link));
        ucp_stored_free(ucs_container_of(link, ucp_stored_t, link));
    }
    ucs_list_remove(&annex->stream.readable);
    free(annex->name);
    free(annex);
}

static void destroy(ucp_ep_h ep)
{
    if (ep->annex)
        free_annex(ep->annex);
    ucp_ep_unpair(ep);
    if (ep->holds_peer)
        ucp_peer_release(ep->worker, ep->peer.worker);
    ucs_idmap_remove(&ep->worker->ep_ids, ep->id);
    ucs_list_remove(&ep->unflushed);
    ucs_list_remove(&ep->busy);
    ucs_list_remove(&ep->all);
    ucp_call_free(ep->call);
    free(ep->address);
    free(ep);
}

void ucp_ep_discard_all(ucp_worker_h worker)
{
    ucs_list_for_each (link, &worker->eps) /* so that no window is given on the way */
        ucp_flow_close(ucs_container_of(link, struct ucp_ep, all));
    ucs_list_for_each_safe (link, &worker->eps) {
        ucp_ep_h ep = ucs_container_of(link, struct ucp_ep, all);
        ep->status = UCS_ERR_CANCELED;
        tear_down(ep, false);
        destroy(ep);
    }
    ucp_peers_close(worker);
}

/* Whether a user holds the endpoint, or may yet claim it for the stream data that it has. */
static bool is_wanted(const struct ucp_ep *ep)
{
    return ep->is_owned || ep->is_exposed ||
           (ep->is_paired && !ep->is_leaving && ucp_ep_has_stream_data(ep));
}

static bool is_idle(const struct ucp_ep *ep)
{
    return ucs_list_is_empty(&ep->waiting) && ucs_list_is_empty(&ep->replies) &&
           ucs_list_is_empty(&ep->active);
}

static void tend_failed(ucp_ep_h ep)
{
    unsigned lost = tear_down(ep, true);

    if (lost + ucp_stream_cancel(ep, ep->status))
        log_loss(ep);
    if (ep->is_owned && !ep->has_reported) {
        ep->has_reported = true;
        if (ep->err_handler)
            ep->err_handler(ep->user_data, ep, ep->status);
    }
    /* A callback may have closed it just now; its close request then ends in the next turn. */
    if (!is_wanted(ep) && is_idle(ep))
        destroy(ep);
}

static void say_goodbye(ucp_ep_h ep)
{
    if (!ep->is_leaving || !is_idle(ep) || (ep->link && !ucp_ep_reserve(ep, 0)))
        return;
    ucp_ep_unpair(ep);
    ep->is_leaving = false;
    if (ep->link)
        ucp_ep_commit(ep, UCP_WIRE_BYE, 0);
    else
        ucp_ep_fail(ep, UCS_ERR_CANCELED);
}

unsigned ucp_ep_tend(ucp_ep_h ep)
{
    unsigned events = ucp_gpu_poll(ep);

    events += ucp_ep_run_queues(ep);
    if (ep->status == UCS_OK)
        say_goodbye(ep);

    bool is_deserted = ep->has_peer_left && !is_wanted(ep) && !ep->is_leaving;
    if (ep->status == UCS_OK && is_deserted && is_idle(ep))
        ep->status = UCS_ERR_CANCELED;
    if (ep->status != UCS_OK) {
        tend_failed(ep);
        return events + 1;
    }
    if (is_deserted || ep->is_leaving || !ucs_list_is_empty(&ep->waiting) ||
        !ucs_list_is_empty(&ep->replies))
        keep_tending(ep);
    return events;
}

static ucs_status_t close_with(ucp_ep_h ep, ucp_request_t *request, bool by_force)
{
    bool was_in_use = ep->link || !is_idle(ep);

    ep->is_owned = ep->is_exposed = false;
    ep->is_leaving = true;
    ucp_ep_schedule(ep);
    ucp_request_bind(request, ep, ucp_flush_step);
    request->exchange.is_forgiving = true;
    if (!by_force)
        request->exchange.rma_mark = ep->rma_issued;

    if (by_force || !was_in_use)
        ucp_ep_fail(ep, UCS_ERR_CANCELED);
    if (!was_in_use)
        return request->exchange.rma_mark > ep->rma_confirmed ? ep->status : UCS_OK;
    if (ep->status == UCS_OK) {
        ucs_status_t status = ucp_request_start(request, UCP_IN_ORDER);
        if (status != UCS_INPROGRESS)
            say_goodbye(ep);
        return status;
    }
    /* The teardown ends it, after all the others. */
    request->place = UCP_PLACE_ACTIVE;
    ucs_list_append(&ep->active, &request->link);
    return UCS_INPROGRESS;
}

ucs_status_ptr_t ucp_ep_close_nbx(ucp_ep_h ep, const ucp_request_param_t *param)
{
    if (!ep || !param)
        return UCS_STATUS_PTR(ucp_null_argument(__func__));

    ucp_worker_h worker = ep->worker;
    ucs_status_ptr_t answer = UCS_STATUS_PTR(UCS_ERR_NO_MEMORY);
    bool by_force =
        param->op_attr_mask & UCP_OP_ATTR_FIELD_FLAGS && param->flags & UCP_EP_CLOSE_FLAG_FORCE;

    ucp_worker_lock(worker);
    ucp_request_t *request = ucp_request_new_empty(worker, param);
    if (request) {
        ucp_stream_cancel(ep, UCS_ERR_CANCELED);
        answer = ucp_request_answer(request, close_with(ep, request, by_force), param);
    }
    ucp_worker_unlock(worker);
    return answer;
}
