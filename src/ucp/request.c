#include "ucp/request.h"

#include "ucp/rkey.h"
#include "ucp/room.h"

#include <stdlib.h>

_Static_assert(sizeof(ucp_request_t) % 16 == 0, "the user's bytes are aligned as malloc's are");

static ucp_context_h context_of(ucs_pool_t *pool)
{
    return ucs_container_of(pool, struct ucp_worker, requests)->context;
}

static void init_user_part(ucs_pool_t *pool, void *request)
{
    if (context_of(pool)->request_init)
        context_of(pool)->request_init(ucp_request_handle(request));
}

static void clean_user_part(ucs_pool_t *pool, void *request)
{
    if (context_of(pool)->request_cleanup)
        context_of(pool)->request_cleanup(ucp_request_handle(request));
}

void ucp_request_pools_open(ucp_worker_h worker)
{
    ucs_pool_open(&worker->requests, sizeof(ucp_request_t) + worker->context->request_size,
                  init_user_part, clean_user_part);
    ucs_pool_open(&worker->internal_requests, sizeof(ucp_request_t), NULL, NULL);
}

ucp_request_t *ucp_request_new_empty(ucp_worker_h worker, const ucp_request_param_t *param)
{
    ucp_request_t *request = ucp_request_new(worker, param, UCP_REPORTS_STATUS);

    if (request)
        ucp_iter_open_host(&request->data, NULL, 0);
    return request;
}

ucp_request_t *ucp_request_new_internal(ucp_ep_h ep, ucp_step_t step)
{
    ucp_request_t *request = ucs_pool_get(&ep->worker->internal_requests);

    if (!request) {
        ucp_ep_fail(ep, UCS_ERR_NO_MEMORY);
        return NULL;
    }
    ucp_request_init(request, ep->worker, UCP_REPORTS_STATUS, false);
    request->callback.status = NULL;
    request->is_released = true;
    ucp_iter_open_host(&request->data, NULL, 0);
    ucp_request_bind(request, ep, step);
    return request;
}

ucs_status_t ucp_request_publish(ucp_request_t *request, ucp_role_t role)
{
    ucp_exchange_t *exchange = &request->exchange;

    request->ep->open_offers += role == UCP_ROLE_OFFERS && exchange->role != role;
    exchange->role = role;
    if (!exchange->id)
        exchange->id = ucs_idmap_add(&request->worker->request_ids, request);
    return exchange->id ? UCS_OK : UCS_ERR_NO_MEMORY;
}

ucp_request_t *ucp_request_find(ucp_ep_h ep, uint64_t id)
{
    ucp_request_t *request = ucs_idmap_find(&ep->worker->request_ids, id);
    return request && request->ep == ep ? request : NULL;
}

/* Returns the request's outcome, which is `status` unless its last data fails to arrive. */
UCS_INLINE ucs_status_t let_go(ucp_request_t *request, ucs_status_t status)
{
    ucs_status_t closed = ucp_iter_close(&request->data);

    if (status == UCS_OK)
        status = closed;
    if (!request->ep)
        return status;
    request->ep->open_offers -= request->exchange.role == UCP_ROLE_OFFERS;
    if (request->exchange.id)
        ucs_idmap_remove(&request->worker->request_ids, request->exchange.id);
    if (request->exchange.rkey)
        ucp_rkey_destroy(request->exchange.rkey);
    if (request->exchange.heap)
        free(request->exchange.heap);
    request->ep = NULL;
    return status;
}

/* One whose success shows that it has taken effect spares the next flush its round trip. */
static void end_one_sided(const ucp_request_t *request, ucs_status_t status)
{
    ucp_ep_h ep = request->ep;

    if (status != UCS_OK && request->is_released && !request->callback.status)
        ep->unheard = status;
    if (status == UCS_OK && !request->exchange.is_unconfirmed &&
        request->rma_number == ep->rma_confirmed + 1)
        ep->rma_confirmed++;
}

void ucp_request_complete(ucp_request_t *request, ucs_status_t status)
{
    if (request->ep && request->exchange.is_one_sided)
        end_one_sided(request, status);
    status = let_go(request, status);
    if (ucs_unlikely(request->data.is_seated))
        status = ucp_room_leave(request, status, true);
    if (status != UCS_INPROGRESS)
        ucp_request_report(request, status, request->reports);
}

void ucp_request_abandon(ucp_request_t *request)
{
    request->callback.status = NULL;
    ucp_request_complete(request, UCS_ERR_CANCELED);
}

/* How a call tells of a request that is over before it returns. */
typedef enum { BY_STATUS, BY_CALLBACK_NOW, BY_CALLBACK_IN_PROGRESS } telling_t;

/* A callback in the next progress is always right, but costs MPICH a yield of the processor. */
static telling_t telling_of(const ucp_request_t *request, ucs_status_t status,
                            const ucp_request_param_t *param)
{
    const bool has_callback = request->callback.status;

    /* If a rendezvous gives it no request, MPICH releases one of its own making. */
    if (request->found == UCP_FOUND_OFFER_TO_FETCH && has_callback)
        return BY_CALLBACK_IN_PROGRESS;
    if (!(param->op_attr_mask & UCP_OP_ATTR_FLAG_NO_IMM_CMPL))
        return BY_STATUS;
    if (request->reports == UCP_REPORTS_STATUS)
        return status == UCS_OK ? BY_CALLBACK_IN_PROGRESS : BY_STATUS;
    if (!has_callback || request->reports == UCP_REPORTS_STREAM) /* whose order must hold */
        return BY_CALLBACK_NOW;
    /* Callbacks do not nest. MPICH 5 ties a receive with a wildcard for its source to a twin in
     * shared memory only after the call, and hangs if the callback has run by then. */
    return request->reports == UCP_REPORTS_TAG && !request->worker->in_progress &&
                   request->found != UCP_FOUND_BY_WILDCARD
               ? BY_CALLBACK_NOW
               : BY_CALLBACK_IN_PROGRESS;
}

ucs_status_ptr_t ucp_request_answer_over(ucp_request_t *request, ucs_status_t status,
                                         const ucp_request_param_t *param)
{
    void *handle = ucp_request_handle(request);
    ucp_worker_h worker = request->worker;

    if (ucs_unlikely(request->data.is_seated))
        status = ucp_room_leave(request, let_go(request, status), ucp_may_wait(param));
    if (status == UCS_INPROGRESS)
        return handle;
    const telling_t telling = telling_of(request, status, param);
    if (telling == BY_CALLBACK_NOW) {
        const bool was_in_progress = worker->in_progress;
        worker->in_progress = true;
        ucp_request_complete(request, status);
        worker->in_progress = was_in_progress;
        return handle;
    }
    if (telling == BY_CALLBACK_IN_PROGRESS) {
        request->result = let_go(request, status);
        ucs_list_append(&worker->finished, &request->link);
        ucp_worker_nudge(worker);
        return handle;
    }

    if (param->op_attr_mask & UCP_OP_ATTR_FIELD_RECV_INFO && param->recv_info.length) {
        if (request->reports == UCP_REPORTS_TAG)
            *param->recv_info.tag_info = request->info;
        else if (request->reports != UCP_REPORTS_STATUS)
            *param->recv_info.length = request->info.length;
    }
    bool is_pooled = !request->is_external;
    status = let_go(request, status);
    ucp_request_show(request, status);
    if (is_pooled)
        ucs_pool_put(request);
    return UCS_STATUS_PTR(status);
}

ucs_status_ptr_t ucp_request_make_done(ucp_worker_h worker, const ucp_request_param_t *param)
{
    ucp_request_t *request = ucp_request_new_empty(worker, param);
    return request ? ucp_request_answer(request, UCS_OK, param) : UCS_STATUS_PTR(UCS_ERR_NO_MEMORY);
}

ucs_status_t ucp_request_check_status(void *handle)
{
    if (ucs_unlikely(!UCS_PTR_IS_PTR(handle)))
        return UCS_ERR_INVALID_PARAM;

    ucp_request_t *request = ucp_request_of(handle);
    ucs_status_t status = __atomic_load_n(&request->status, __ATOMIC_ACQUIRE);
    if (status != UCS_INPROGRESS && request->callback.status) {
        /* Its callback may still be running on another thread. */
        ucp_worker_lock(request->worker);
        ucp_worker_unlock(request->worker);
    }
    return status;
}

ucs_status_t ucp_tag_recv_request_test(void *handle, ucp_tag_recv_info_t *info)
{
    ucs_status_t status = ucp_request_check_status(handle);

    if (status != UCS_INPROGRESS && info && UCS_PTR_IS_PTR(handle) &&
        ucp_request_of(handle)->reports == UCP_REPORTS_TAG)
        *info = ucp_request_of(handle)->info;
    return status;
}

ucs_status_t ucp_stream_recv_request_test(void *handle, size_t *length_p)
{
    ucs_status_t status = ucp_request_check_status(handle);

    if (status != UCS_INPROGRESS && length_p && UCS_PTR_IS_PTR(handle))
        *length_p = ucp_request_of(handle)->info.length;
    return status;
}

UCS_INLINE void release(ucp_request_t *request, bool keeps_callback)
{
    if (!keeps_callback)
        request->callback.status = NULL;
    if (!request->is_calling && !request->is_released && !request->is_external &&
        request->status != UCS_INPROGRESS)
        ucs_pool_put(request);
    request->is_released = true;
}

static __attribute__((noinline)) void release_locked(ucp_request_t *request, bool keeps_callback)
{
    ucp_worker_h worker = request->worker;

    ucp_worker_lock(worker);
    release(request, keeps_callback);
    ucp_worker_unlock(worker);
}

UCS_INLINE void give_up_handle(void *handle, bool keeps_callback)
{
    if (ucs_unlikely(!UCS_PTR_IS_PTR(handle)))
        return;
    if (ucs_unlikely(ucp_request_of(handle)->worker->is_threaded))
        release_locked(ucp_request_of(handle), keeps_callback);
    else
        release(ucp_request_of(handle), keeps_callback);
}

void ucp_request_free(void *handle)
{
    give_up_handle(handle, false);
}

void ucp_request_release(void *handle)
{
    give_up_handle(handle, true);
}

static bool awaits_match(const ucp_request_t *request)
{
    const ucp_exchange_t *exchange = &request->exchange;

    return request->place == UCP_PLACE_ACTIVE && exchange->role == UCP_ROLE_OFFERS &&
           request->send.envelope.kind == UCP_KIND_TAG && !exchange->remote_request;
}

/* A receive that nothing has matched and a send that has not begun end at once. Of a tagged offer
 * the receiver decides. Anything else runs on. */
void ucp_request_cancel(ucp_worker_h worker, void *handle)
{
    if (!worker || !UCS_PTR_IS_PTR(handle))
        return;

    ucp_request_t *request = ucp_request_of(handle);
    ucp_worker_lock(worker);
    if (request->place == UCP_PLACE_POSTED) {
        if (request->reports == UCP_REPORTS_TAG)
            ucp_match_withdraw(&worker->match, request);
        else
            ucs_list_remove(&request->link);
        ucp_request_complete(request, UCS_ERR_CANCELED);
    } else if (awaits_match(request)) {
        ucp_ep_tell(request->ep, UCP_WIRE_CANCEL, request->exchange.id);
    } else if ((request->place == UCP_PLACE_QUEUED || request->place == UCP_PLACE_WITHHELD) &&
               request->exchange.is_unsent) {
        request->ep->flow.withheld -= request->place == UCP_PLACE_WITHHELD;
        ucs_list_remove(&request->link);
        ucp_ep_schedule(request->ep);
        ucp_request_complete(request, UCS_ERR_CANCELED);
    }
    ucp_worker_unlock(worker);
}
