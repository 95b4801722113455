/* A request: the state of one operation. The user's handle points just past it, at bytes that
 * are the user's. Every request ends once: in ucp_request_complete(), or, if the call that made
 * it can answer at once, in ucp_request_answer(). */
#ifndef UCP_REQUEST_H
#define UCP_REQUEST_H

#include "ucp/wire.h"
#include "ucp/worker.h"

#define UCP_REQUEST_TEXT_MAX 256

typedef struct ucp_request ucp_request_t;

/* Does what it can of a request's next stage.
 *   UCS_ERR_NO_RESOURCE  the transport is busy; it stays at the head of its queue
 *   UCS_INPROGRESS       transfers are under way; `step` runs again when they are done
 *   anything else        nothing is left to send, and this is the outcome so far */
typedef ucs_status_t (*ucp_step_t)(ucp_request_t *request);

/* Which signature the callback has. The last two report a length. */
typedef enum {
    UCP_REPORTS_STATUS,
    UCP_REPORTS_TAG,
    UCP_REPORTS_STREAM,
    UCP_REPORTS_FETCH
} ucp_reports_t;

/* How a receive came by a message that was there before the call. */
typedef enum { UCP_FOUND_OTHERWISE, UCP_FOUND_BY_WILDCARD, UCP_FOUND_OFFER_TO_FETCH } ucp_found_t;

/* Which list `link` is on. */
typedef enum {
    UCP_PLACE_NONE,
    UCP_PLACE_POSTED,  /* a receive that nothing has matched */
    UCP_PLACE_QUEUED,  /* ep->waiting or ep->replies */
    UCP_PLACE_ACTIVE,  /* ep->active */
    UCP_PLACE_WITHHELD /* there too, until the receiver gives a window */
} ucp_place_kind_t;

/* What a peer that names the request's id may do to it. */
typedef enum { UCP_ROLE_NONE, UCP_ROLE_OFFERS, UCP_ROLE_TAKES, UCP_ROLE_FLUSHES } ucp_role_t;

typedef struct ucp_envelope {
    uint64_t word;
    const void *header;
    uint32_t header_length;
    uint8_t kind;
} ucp_envelope_t;

/* What a request needs once it belongs to an endpoint. It is over when it has no step left, no
 * transfer under way, and is owed nothing. */
typedef struct ucp_exchange {
    ucp_step_t step;
    size_t offset, end; /* the part of the data that the current stage has left to move */
    size_t owed;        /* by the peer; see ucp_done_t */
    unsigned transfers;
    uint8_t role, variant, lane;
    bool is_held;      /* the transport has not handed over all its messages */
    bool is_forgiving; /* the peer's end is no error, unless one-sided work is lost by it */
    bool is_fence;
    bool is_one_sided;
    bool is_send;
    bool is_roomless;    /* it has found no seat, or gets data in messages; see room.h */
    bool is_unsent;      /* a send that the peer knows nothing of yet */
    bool is_metered;     /* it has yet to send something that the receiver may have to keep */
    bool is_unconfirmed; /* it may complete before it has taken effect */
    uct_completion_t completion;
    uint64_t id;
    uint64_t remote_request, remote_address;
    /* A value of ep->rma_issued, which a flush confirms and any other operation awaits. */
    uint64_t rma_mark;
    ucp_rkey_h rkey;
    void *heap; /* freed with the request */
} ucp_exchange_t;

struct ucp_request {
    ucs_list_t link;
    ucp_worker_h worker;
    ucs_status_t status; /* UCS_INPROGRESS until it has ended */
    ucs_status_t result; /* the first error so far */
    uint8_t reports, place;
    bool is_released; /* the user has no handle to it */
    bool is_calling;  /* its callback is running */
    bool is_external; /* the memory is the user's */
    uint8_t found;    /* ucp_found_t */
    union {
        ucp_send_nbx_callback_t status;
        ucp_tag_recv_nbx_callback_t tag;
        ucp_stream_recv_nbx_callback_t length;
    } callback;
    void *user_data;
    ucp_ep_h ep; /* NULL until `exchange` is set up */
    ucp_iter_t data;
    ucp_tag_recv_info_t info;
    union {
        ucp_posted_t posted;
        struct {
            ucp_envelope_t envelope;
            uint8_t flags;
            size_t start;  /* of the range that is being served */
            size_t prefix; /* bytes from 0 that were asked for meanwhile */
        } send;
        struct {
            size_t from, to; /* what to ask the sender for */
            bool with_key;
            uint8_t half;         /* of a shuttle's seat, where that lands */
            ucs_status_t verdict; /* for the sender */
        } rndv;
        struct {
            size_t unit; /* it may end at any multiple of this; 0: only when full */
        } stream;
        struct {
            unsigned id, length;
            uint64_t words[3];
        } reply;
        struct {
            ucp_atomic_t atomic;
            uint64_t rma_number; /* of any one-sided operation in ep->rma_issued, or 0 */
        };
        ucp_place_t served;
    };
    ucp_exchange_t exchange;
};

void ucp_request_pools_open(ucp_worker_h worker);

UCS_INLINE void *ucp_request_handle(ucp_request_t *request)
{
    return request + 1;
}

UCS_INLINE ucp_request_t *ucp_request_of(void *handle)
{
    return (ucp_request_t *)handle - 1;
}

/* If not, a call that cannot finish at once does nothing, and answers UCS_ERR_NO_RESOURCE. */
UCS_INLINE bool ucp_may_wait(const ucp_request_param_t *param)
{
    return !(param->op_attr_mask & UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL);
}

UCS_INLINE void ucp_request_init(ucp_request_t *request, ucp_worker_h worker, ucp_reports_t reports,
                                 bool is_external)
{
    request->worker = worker;
    request->status = UCS_INPROGRESS;
    request->result = UCS_OK;
    request->reports = reports;
    request->place = UCP_PLACE_NONE;
    request->is_external = is_external;
    request->is_released = request->is_calling = false;
    request->found = UCP_FOUND_OTHERWISE;
    request->ep = NULL;
}

/* The request for a user's call; NULL if out of memory. The caller opens `data`. */
UCS_INLINE ucp_request_t *ucp_request_new(ucp_worker_h worker, const ucp_request_param_t *param,
                                          ucp_reports_t reports)
{
    uint32_t mask = param->op_attr_mask;
    bool is_external = mask & UCP_OP_ATTR_FIELD_REQUEST && param->request;
    ucp_request_t *request = is_external ? ucp_request_of(param->request)
                                         : (ucp_request_t *)ucs_pool_get(&worker->requests);

    if (ucs_unlikely(!request))
        return NULL;
    ucp_request_init(request, worker, reports, is_external);
    request->callback.status = mask & UCP_OP_ATTR_FIELD_CALLBACK ? param->cb.send : NULL;
    request->user_data = mask & UCP_OP_ATTR_FIELD_USER_DATA ? param->user_data : NULL;
    return request;
}

/* The same for a call that has no data. */
ucp_request_t *ucp_request_new_empty(ucp_worker_h worker, const ucp_request_param_t *param);

/* A request on `ep` that no user sees, with no data. If out of memory it fails the endpoint, whose
 * peer could otherwise wait for ever, and gives NULL. */
ucp_request_t *ucp_request_new_internal(ucp_ep_h ep, ucp_step_t step);

UCS_INLINE void ucp_request_bind(ucp_request_t *request, ucp_ep_h ep, ucp_step_t step)
{
    const size_t half = offsetof(ucp_exchange_t, id);

    /* For the whole, gcc picks a string instruction that takes as long as a short send. */
    memset(&request->exchange, 0, half);
    memset((char *)&request->exchange + half, 0, sizeof request->exchange - half);
    request->ep = ep;
    request->exchange.step = step;
}

/* inspect.c: "waiting for the peer", or its status. */
const char *ucp_request_state(const ucp_request_t *request);

/* Gives the request an id, by which the peer can act on it in this role. */
ucs_status_t ucp_request_publish(ucp_request_t *request, ucp_role_t role);
/* NULL unless the id is that of a request on this endpoint. */
ucp_request_t *ucp_request_find(ucp_ep_h ep, uint64_t id);

UCS_INLINE void ucp_request_note(ucp_request_t *request, ucs_status_t status)
{
    if (request->result == UCS_OK)
        request->result = status;
}

UCS_INLINE void ucp_request_show(ucp_request_t *request, ucs_status_t status)
{
    request->place = UCP_PLACE_NONE;
    /* Publishes the data and `info` to the acquire load in ucp_request_check_status(). */
    __atomic_store_n(&request->status, status, __ATOMIC_RELEASE);
}

/* ucp_request_complete() for a request that holds nothing. */
UCS_INLINE void ucp_request_report(ucp_request_t *request, ucs_status_t status,
                                   ucp_reports_t reports)
{
    void *handle = ucp_request_handle(request), *user_data = request->user_data;
    const __typeof__(request->callback) callback = request->callback;
    const bool is_pooled = !request->is_external;

    request->is_calling = is_pooled;
    ucp_request_show(request, status);
    if (callback.status && reports == UCP_REPORTS_TAG)
        callback.tag(handle, status, &request->info, user_data);
    else if (callback.status && reports != UCP_REPORTS_STATUS)
        callback.length(handle, status, request->info.length, user_data);
    else if (callback.status)
        callback.status(handle, status, user_data);

    if (is_pooled) {
        request->is_calling = false;
        if (request->is_released)
            ucs_pool_put(request);
    }
}

/* The request is on no list. An external one is not touched once its status is shown. */
void ucp_request_complete(ucp_request_t *request, ucs_status_t status);

/* Ends a request, which is on no list, without its callback. */
void ucp_request_abandon(ucp_request_t *request);

ucs_status_ptr_t ucp_request_answer_over(ucp_request_t *request, ucs_status_t status,
                                         const ucp_request_param_t *param);

/* What the user's call returns when it has got this far: the handle for UCS_INPROGRESS, else the
 * status. If the user wants a request regardless, this alone decides when its callback runs. */
UCS_INLINE ucs_status_ptr_t ucp_request_answer(ucp_request_t *request, ucs_status_t status,
                                               const ucp_request_param_t *param)
{
    return status == UCS_INPROGRESS ? ucp_request_handle(request)
                                    : ucp_request_answer_over(request, status, param);
}

/* A request that has nothing left to do, for a user who wants one. */
ucs_status_ptr_t ucp_request_make_done(ucp_worker_h worker, const ucp_request_param_t *param);

/* The answer for an operation that finished without a request. */
UCS_INLINE ucs_status_ptr_t ucp_request_answer_done(ucp_worker_h worker,
                                                    const ucp_request_param_t *param)
{
    return ucs_unlikely(param->op_attr_mask & UCP_OP_ATTR_FLAG_NO_IMM_CMPL)
               ? ucp_request_make_done(worker, param)
               : NULL;
}

#endif
