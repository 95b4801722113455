/* An endpoint: the ordered path to one peer.
 *
 * The n-th endpoint that worker A makes to B is paired with the n-th that B makes to A, and the
 * two share a connection. If the connection arrives first, it gets an endpoint that no user owns
 * yet. If both sides connect at once there are two, and each side sends on its own.
 *
 * Closing is one-sided: the endpoint says goodbye but goes on receiving, until the peer has no
 * user of it either. An endpoint is torn down and freed only from progress. */
#ifndef UCP_EP_H
#define UCP_EP_H

#include "ucp/request.h"

#define UCP_STREAK_SETBACK 256
#define UCP_LEAST_LONG 8192 /* bytes of a message that counts for a streak, or sets one back */

/* Bits of a pair number. A twin pairs with its number's neighbour, so both can be on one worker.
 * A unique pair is random, pairs whatever the peer, and does not outlive the peer's close. */
#define UCP_PAIR_TWIN (1ull << 62)
#define UCP_PAIR_UNIQUE (1ull << 63)

/* What an endpoint that carries only tags and active messages in host memory does without. */
typedef struct ucp_annex {
    ucp_ep_h ep;
    struct {
        ucs_list_t data, receives; /* at least one is empty */
        ucs_list_t readable;       /* on worker->readable_eps */
    } stream;

    /* These count as `rma_issued` does. */
    uint64_t rma_fenced;
    uint64_t rma_served; /* as of the last operation that went as a message */
    /* Those up to this that are not confirmed are atomics in messages. The target applies these in
     * order, so a fence between them need not wait. */
    uint64_t rma_in_line;
    uint64_t fences; /* worker->fences as of the last one-sided operation */
    struct {
        uct_completion_t completion;
        uint64_t count;
    } unwatched; /* puts and gets without a request, the oldest that are not confirmed */
    struct {
        ucs_list_t running;
        uint64_t started, ended;
        unsigned lent;                 /* those that run on buffers which the peer lent */
        unsigned row;                  /* short sends from GPU memory since the last progress */
        struct ucs_gpu_batch *landing; /* the latest part of the peer's put, or NULL */
    } copies;                          /* that a GPU makes for direct transfers; see gpu.h */

    ucs_list_t held;  /* on the budget's list while the answer to the peer is put off; see flow.h */
    uint64_t stalled; /* the time of progress calls since one of its messages was taken */
    char *name;       /* if the user gave one */
} ucp_annex_t;

struct ucp_ep {
    ucp_worker_h worker;
    uct_ep_t *link;      /* what we send on; NULL until first needed, and after failure */
    size_t inline_limit; /* ucp_ep_short_limit(), or 0 under UCX_STATS */
    uint64_t messages;
    ucp_flow_t flow;
    ucs_list_t waiting; /* the user's operations that found the transport busy, in order */
    ucs_list_t replies; /* answers to the peer, which must not wait behind those */
    ucs_list_t active;  /* requests that wait for the peer, or for a transfer */
    ucs_status_t status;
    /* Counts our long messages. The peer's put it back, so above 0 they go only our way. */
    int16_t streak;
    unsigned open_offers;       /* our requests in UCP_ROLE_OFFERS */
    ucp_config_entry_t *config; /* NULL while the peer is unknown */
    uct_ep_t *crossed;          /* the peer's connection, if that is a second one */
    ucp_annex_t *annex;         /* NULL until ucp_ep_annex() */

    struct {
        ucp_request_t *request; /* the message that is arriving in pieces goes to one of these */
        ucp_stored_t *stored;
        void (*when_stored)(ucp_ep_h ep, ucp_stored_t *stored); /* if set, we own `stored` */
    } incoming;

    /* One-sided operations that do not take effect at once, counted from the start. */
    uint64_t rma_issued, rma_confirmed;
    ucp_rkey_h *kept_rkeys; /* latest first; NULL until the peer sends one */
    ucs_status_t rma_error; /* of the peer's operations here, for its next flush */
    ucs_status_t unheard;   /* of one of ours that nobody watched, for our next flush */

    bool is_owned;   /* by a user, who has not closed it */
    bool is_exposed; /* a user has seen it as a reply endpoint, and may keep it */
    bool is_leaving; /* closed, and the goodbye is not sent yet */
    bool has_peer_left;
    bool is_paired;
    bool holds_peer;   /* it came from ucp_ep_to_address(), and is no twin */
    bool has_reported; /* its failure, to the handler */
    bool has_logged;
    ucp_err_handling_mode_t err_mode;
    ucp_err_handler_cb_t err_handler;
    void *user_data; /* also the handler's argument */
    uint64_t id, pair;
    uct_identity_t peer;
    ucp_address_t *address;  /* the peer's, until there is a link */
    ucp_conn_request_h call; /* if it came about through a listener */
    ucs_hash_node_t by_pair;
    ucs_list_t all, busy, unflushed; /* on the worker's lists */
};

/* --- ep.c: life and death --- */

/* An endpoint with no peer and no owner; its operations wait. NULL if out of memory. */
ucp_ep_h ucp_ep_new(ucp_worker_h worker);
ucp_annex_t *ucp_ep_add_annex(ucp_ep_h ep) __attribute__((cold));
/* Makes the user its owner. */
void ucp_ep_claim(ucp_ep_h ep, const ucp_ep_params_t *params);
/* Takes the error handler and the user's data, where they are given. */
void ucp_ep_set_handler(ucp_ep_h ep, const ucp_ep_params_t *params);
/* The first call counts. Progress then ends each request with `status`, and tells the owner. */
void ucp_ep_fail(ucp_ep_h ep, ucs_status_t status);
/* The status of a failed endpoint, for a new request that needs the peer. */
ucs_status_t ucp_ep_refuse_request(ucp_ep_h ep) __attribute__((cold));
/* For a message that breaks the wire format. */
void ucp_ep_refuse(ucp_ep_h ep, const char *what);
/* Has progress call ucp_ep_tend(). */
void ucp_ep_schedule(ucp_ep_h ep);
/* Retries, says goodbye, tears down or frees, as is due. Returns the number of events. */
unsigned ucp_ep_tend(ucp_ep_h ep);
void ucp_ep_discard_all(ucp_worker_h worker);

/* It lasts as long as the endpoint. NULL if out of memory. */
UCS_INLINE ucp_annex_t *ucp_ep_annex(ucp_ep_h ep)
{
    return ucs_likely(ep->annex) ? ep->annex : ucp_ep_add_annex(ep);
}

UCS_INLINE bool ucp_ep_has_stream_data(const struct ucp_ep *ep)
{
    return ep->annex && !ucs_list_is_empty(&ep->annex->stream.data);
}

/* Copies a header out of a message, which must be at least that long; else it refuses the peer. */
UCS_INLINE bool ucp_header_read(ucp_ep_h ep, void *header, size_t size, const void *message,
                                size_t length)
{
    if (length < size) {
        ucp_ep_refuse(ep, "header");
        return false;
    }
    memcpy(header, message, size);
    return true;
}

/* --- link.c: finding the peer --- */

/* Enters the endpoint under `pair`, so that the peer's connection finds it. Unless the pair is
 * unique, `ep->peer` must be set. */
ucs_status_t ucp_ep_pair(ucp_ep_h ep, uint64_t pair);
void ucp_ep_unpair(ucp_ep_h ep);
/* Gives the endpoint its peer, from an address of at most `limit` bytes. */
ucs_status_t ucp_ep_set_peer(ucp_ep_h ep, const ucp_address_t *address, size_t limit);
/* The endpoint for the next pair with this address: a new one, or the one that the peer's
 * connection already has. */
ucs_status_t ucp_ep_to_address(ucp_worker_h worker, const ucp_address_t *address, bool is_twin,
                               ucp_ep_h *ep);
/* UCS_OK if it has a link now, and UCS_ERR_NO_RESOURCE while the peer is unknown. Otherwise the
 * endpoint has failed. */
ucs_status_t ucp_ep_connect(ucp_ep_h ep);
/* Shorter plain data needs no request; 0 without a link or window. */
size_t ucp_ep_short_limit(ucp_ep_h ep);
void ucp_ep_set_inline_limit(ucp_ep_h ep);
/* For a lane that turned out not to work with this peer. */
void ucp_ep_drop_lane(ucp_ep_h ep, unsigned lane);
void ucp_ep_disconnect(ucp_ep_h ep);
/* For the end of an endpoint that holds its peer's record. */
void ucp_peer_release(ucp_worker_h worker, uint64_t id);
void ucp_peers_close(ucp_worker_h worker);

/* --- queue.c: running requests --- */

typedef enum {
    UCP_IN_ORDER,   /* behind the user's earlier operations */
    UCP_OVERTAKING, /* at once if it can, and in order if not */
    UCP_AS_REPLY
} ucp_order_t;

/* Runs a bound request. UCS_INPROGRESS: it goes on, and will complete. Anything else is its
 * outcome, and the caller ends it. */
ucs_status_t ucp_request_start(ucp_request_t *request, ucp_order_t order);
/* The same for a request that no user waits to hear from at once; accepts NULL. */
void ucp_request_launch(ucp_request_t *request, ucp_order_t order);
/* Call after changing what a started request waits for. It may complete. */
void ucp_request_resume(ucp_request_t *request);
/* For the result of a transport operation that was given the request's completion. */
ucs_status_t ucp_request_track(ucp_request_t *request, ucs_status_t status);
/* The completion to give it. */
uct_completion_t *ucp_request_completion(ucp_request_t *request);
/* Runs both queues until the transport is busy. Returns how many requests left them. */
unsigned ucp_ep_run_queues(ucp_ep_h ep);

UCS_INLINE void *ucp_ep_reserve(ucp_ep_h ep, size_t length)
{
    return ep->link->transport->reserve(ep->link, length);
}

/* False if the transport holds the message back. */
UCS_INLINE bool ucp_ep_commit(ucp_ep_h ep, unsigned id, size_t length)
{
    ep->messages++;
    return ep->link->transport->commit(ep->link, id, length) != UCS_INPROGRESS;
}

UCS_INLINE void ucp_request_commit(ucp_request_t *request, unsigned id, size_t length)
{
    request->exchange.is_unsent = false;
    request->exchange.is_held = !ucp_ep_commit(request->ep, id, length);
}

UCS_INLINE bool ucp_request_may_gather(const ucp_request_t *request)
{
    return request->data.dt_class != UCP_CLASS_CONTIG && request->ep->config->overwrites;
}

/* Whether so much follows a fragment that it matters little how soon its reader can start. */
UCS_INLINE bool ucp_request_is_bulk(const ucp_request_t *request)
{
    return request->data.length >
           (request->ep->streak > 0 ? UCP_LEAST_LONG : UCP_MOST_LONE_IN_CACHE);
}

/* Data that comes by way of memory is late, which only further data behind it makes up for. */
UCS_INLINE bool ucp_request_may_bypass(const ucp_request_t *request)
{
    return request->ep->config->bypasses && request->data.memory.type == UCS_MEMORY_TYPE_HOST &&
           ucp_request_is_bulk(request);
}

/* The most of the request's data that should go into its next message. Pieces that are slow to
 * gather are slow to scatter too, so the reader has to start sooner. */
UCS_INLINE size_t ucp_request_fragment(const ucp_request_t *request)
{
    const ucp_config_entry_t *config = request->ep->config;

    if (ucp_request_may_gather(request) && !request->worker->packer.is_bulk)
        return UCP_GATHERED_FRAGMENT;
    return ucp_request_is_bulk(request) ? config->bulk_fragment : config->fragment;
}

/* ucp_iter_pack() of its data, into room that it has reserved. */
UCS_INLINE ucs_status_t ucp_request_pack(ucp_request_t *request, size_t offset, void *room,
                                         size_t *length)
{
    const bool bypasses = ucp_request_may_bypass(request);

    return (bypasses || ucp_request_may_gather(request)) && *length >= UCS_LEAST_OVERWRITE
               ? ucp_packer_pack(&request->worker->packer, &request->data, offset, room, length,
                                 bypasses)
               : ucp_iter_pack(&request->data, offset, room, length);
}

/* Counts an operation that a protocol has taken on. */
UCS_INLINE void ucp_ep_count(ucp_ep_h ep, ucp_tally_t protocol, size_t length)
{
    ucs_count(&ep->worker->traffic[ep->config->ep.message_lane].protocols[protocol], length);
}

/* Sends one short message for a step: UCS_OK or UCS_ERR_NO_RESOURCE. */
ucs_status_t ucp_request_send(ucp_request_t *request, unsigned id, const void *message,
                              size_t length);

void ucp_ep_reply_later(ucp_ep_h ep, unsigned id, const void *message, size_t length);

/* Hands a reply over, unless the endpoint has work queued, or could hold the reply back, or the
 * worker may have to be woken. */
UCS_INLINE bool ucp_ep_reply_now(ucp_ep_h ep, unsigned id, const void *message, size_t length)
{
    const bool is_free = ep->link && ep->status == UCS_OK && !ep->link->transport->flush &&
                         !ep->worker->is_armed && ucs_list_is_empty(&ep->busy) &&
                         ucs_list_is_empty(&ep->replies);
    void *room = is_free ? ucp_ep_reserve(ep, length) : NULL;

    if (room) {
        memcpy(room, message, length);
        ucp_ep_commit(ep, id, length);
    }
    return room;
}

/* Sends a reply of at most three words, with a request if need be. */
UCS_INLINE void ucp_ep_reply(ucp_ep_h ep, unsigned id, const void *message, size_t length)
{
    if (!ucp_ep_reply_now(ep, id, message, length))
        ucp_ep_reply_later(ep, id, message, length);
}

UCS_INLINE void ucp_ep_tell(ucp_ep_h ep, unsigned id, uint64_t word)
{
    ucp_ep_reply(ep, id, &word, sizeof word);
}

/* Call after sending `length` bytes that the receiver may have to keep; see flow.h. */
UCS_INLINE void ucp_ep_spend(ucp_ep_h ep, size_t length)
{
    ep->flow.credit -= (int64_t)(length + UCP_MESSAGE_COST);
    if (ucs_unlikely(ep->flow.credit < 0))
        ucp_flow_run_low(ep);
}

/* Whether the request has to step aside while the window is spent. */
bool ucp_request_needs_window(const ucp_request_t *request);

/* --- flush.c --- */

UCS_INLINE void ucp_ep_mark_unflushed(ucp_ep_h ep)
{
    if (ucs_list_is_empty(&ep->unflushed))
        ucs_list_append(&ep->worker->unflushed_eps, &ep->unflushed);
}

/* The step of a flush. It confirms the one-sided operations up to `exchange.rma_mark`. */
ucs_status_t ucp_flush_step(ucp_request_t *request);
/* For a flush that has learnt of those. */
void ucp_flush_confirm(ucp_request_t *request);
/* Call before each one-sided operation, once there is an annex. Gives the count that must be
 * confirmed before it runs. */
uint64_t ucp_ep_honour_fence(ucp_ep_h ep);

/* --- stream.c --- */

/* Ends the posted receives with `status`, and returns their number. */
unsigned ucp_stream_cancel(ucp_ep_h ep, ucs_status_t status);
/* Lists the endpoint for ucp_stream_worker_poll() if it is owned and has data, else not. */
void ucp_stream_update_readable(ucp_ep_h ep);

#endif
