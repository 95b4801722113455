#include "ucp/receive.h"

#include "ucp/gpu.h"
#include "ucp/transfer.h"
#include "ucs/log.h"

static void unpack(ucp_request_t *request, size_t offset, const void *data, size_t length)
{
    if (request->result == UCS_OK)
        request->result = ucp_iter_unpack(&request->data, offset, data, length);
}

ucs_status_t ucp_receive(ucp_request_t *request, ucp_ep_h ep, const ucp_arrival_t *arrival)
{
    const uint64_t *sender = (const uint64_t *)arrival->body;
    bool is_reachable = ep && ep->status == UCS_OK;

    request->place = UCP_PLACE_NONE;
    request->info.length = arrival->length;
    if (arrival->length > request->data.length)
        request->result = UCS_ERR_MESSAGE_TRUNCATED;
    if (ucs_unlikely(request->data.memory.type != UCS_MEMORY_TYPE_HOST) &&
        (arrival->form != UCP_FORM_OFFER || arrival->carries_data))
        ucp_gpu_seat_receive(request);

    if (arrival->form != UCP_FORM_OFFER)
        unpack(request, 0, arrival->body, arrival->size);
    else if (arrival->carries_data)
        unpack(request, 0, sender + 1, arrival->length);
    if (arrival->form == UCP_FORM_WHOLE ||
        (arrival->carries_data && (!is_reachable || ucp_confirm_now(ep, *sender))))
        return request->result;
    if (!is_reachable)
        return ep ? ep->status : UCS_ERR_CONNECTION_RESET;

    ucp_request_bind(request, ep, NULL);
    if (arrival->form == UCP_FORM_OFFER)
        return ucp_rndv_receive(request, arrival);
    request->exchange.owed = arrival->length - arrival->size;
    ep->incoming.request = request;
    return ucp_request_start(request, UCP_AS_REPLY);
}

void ucp_store_refuse(ucp_ep_h ep, size_t length)
{
    ucp_ep_fail(ep, ucs_fail(UCS_ERR_NO_MEMORY, "no memory to keep %zu bytes from pid %u", length,
                             ep->peer.pid));
}

ucs_status_t ucp_receive_stored(ucp_request_t *request, ucp_stored_t *stored)
{
    ucp_arrival_t arrival = { { stored->word }, stored->form, stored->length,
                              stored->data,     stored->size, stored->carries_data };
    ucp_ep_h ep = stored->form == UCP_FORM_WHOLE
                      ? NULL
                      : ucs_idmap_find(&request->worker->ep_ids, stored->ep);

    if (ep && ep->incoming.stored == stored)
        ep->incoming.stored = NULL;
    return ucp_receive(request, ep, &arrival);
}

bool ucp_receive_interrupt(ucp_ep_h ep)
{
    bool is_lost = ep->incoming.stored;

    if (ep->incoming.when_stored)
        ucp_stored_free(ep->incoming.stored);
    memset(&ep->incoming, 0, sizeof ep->incoming);
    return is_lost;
}

static void more_for_request(ucp_ep_h ep, const void *data, size_t length)
{
    ucp_request_t *request = ep->incoming.request;

    if (data)
        unpack(request, request->info.length - request->exchange.owed, data, length);
    request->exchange.owed -= length;
    if (!request->exchange.owed) {
        ep->incoming.request = NULL;
        ucp_request_resume(request);
    }
}

static void more_for_store(ucp_ep_h ep, const void *data, size_t length)
{
    ucp_stored_t *stored = ep->incoming.stored;
    void (*when_stored)(ucp_ep_h, ucp_stored_t *) = ep->incoming.when_stored;

    if (data)
        memcpy(stored->data + stored->size, data, length);
    stored->size += length;
    if (stored->size < stored->length)
        return;
    stored->form = UCP_FORM_WHOLE;
    memset(&ep->incoming, 0, sizeof ep->incoming);
    if (when_stored)
        when_stored(ep, stored);
}

/* `data` is NULL if it is in its place already. */
static void on_more(void *owner, const void *data, size_t length)
{
    ucp_ep_h ep = owner;
    const ucp_stored_t *stored = ep->incoming.stored;

    if (ep->incoming.request && length <= ep->incoming.request->exchange.owed)
        more_for_request(ep, data, length);
    else if (stored && length <= stored->length - stored->size)
        more_for_store(ep, data, length);
    else
        ucp_ep_refuse(ep, "piece of a message");
}

/* A stored message that is not ours alone may be received, and freed, between two polls. */
static struct iovec place_more(void *owner, const void *head, size_t length, size_t done)
{
    ucp_ep_h ep = owner;
    ucp_request_t *request = ep->incoming.request;
    const ucp_stored_t *stored = ep->incoming.when_stored ? ep->incoming.stored : NULL;

    (void)head;
    if (request && length <= request->exchange.owed)
        return ucp_transfer_place(request, request->info.length - request->exchange.owed + done);
    bool fits = stored && length <= stored->length - stored->size;
    return (struct iovec){ fits ? stored->data + stored->size + done : NULL, length };
}

static void placed_more(void *ep, const void *head, size_t length)
{
    (void)head;
    on_more(ep, NULL, length);
}

void ucp_receive_handlers(uct_upcalls_t *upcalls)
{
    static const uct_lander_t more = { 0, place_more, placed_more };

    upcalls->landers[UCP_WIRE_MORE] = &more;
    upcalls->handlers[UCP_WIRE_MORE] = on_more;
}
