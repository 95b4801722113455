/* The receiving half of eager and rendezvous, common to tags, active messages and streams: what
 * has arrived goes into a request's buffer, or is stored until there is one. */
#ifndef UCP_RECEIVE_H
#define UCP_RECEIVE_H

#include "ucp/ep.h"

#include <stdlib.h>

/* The first message of a send, parsed. It points into that message. */
typedef struct ucp_arrival {
    ucp_envelope_t envelope;
    ucp_form_t form;
    size_t length;     /* of all the data */
    const char *body;  /* data, or for UCP_FORM_OFFER a ucp_offer_t and what follows it */
    size_t size;       /* of the body */
    bool carries_data; /* an offer whose body is the sender's request and then all the data */
} ucp_arrival_t;

/* Takes `length` bytes from the front of the body. */
UCS_INLINE const void *ucp_arrival_take(ucp_arrival_t *arrival, size_t length)
{
    const char *front = arrival->body;

    if (!front || length > arrival->size)
        return arrival->body = NULL;
    arrival->body += length;
    arrival->size -= length;
    return front;
}

UCS_INLINE uint64_t ucp_arrival_take_word(ucp_arrival_t *arrival)
{
    const uint64_t *word = (const uint64_t *)ucp_arrival_take(arrival, sizeof *word);
    return word ? *word : 0;
}

UCS_INLINE bool ucp_arrival_fits(const ucp_arrival_t *arrival)
{
    return arrival->form == UCP_FORM_OFFER
               ? arrival->size >= sizeof(ucp_offer_t)
               : arrival->form == UCP_FORM_WHOLE || arrival->size < arrival->length;
}

/* Refuses the peer and returns false if the message is malformed. Each handler's kind and form are
 * constants, which leave little of this. */
UCS_INLINE bool ucp_arrival_parse(ucp_ep_h ep, ucp_kind_t kind, ucp_form_t form,
                                  const void *message, size_t size, ucp_arrival_t *arrival)
{
    *arrival = (ucp_arrival_t){ { 0, NULL, 0, (uint8_t)kind }, form, 0,
                                (const char *)message,         size, false };
    arrival->envelope.word = ucp_arrival_take_word(arrival);
    if (kind == UCP_KIND_AM) {
        ucp_am_word_t word;
        memcpy(&word, &arrival->envelope.word, sizeof word);
        arrival->envelope.header_length = word.header_length;
        arrival->envelope.header = ucp_arrival_take(
            arrival, word.header_length <= UCP_MAX_AM_HEADER ? ucs_align_up(word.header_length, 8)
                                                             : SIZE_MAX);
    }
    arrival->length = form == UCP_FORM_WHOLE ? arrival->size : ucp_arrival_take_word(arrival);
    if (form != UCP_FORM_WHOLE || arrival->size >= UCP_LEAST_LONG)
        ep->streak = -UCP_STREAK_SETBACK;
    arrival->carries_data = form == UCP_FORM_OFFER && !arrival->length;

    if (arrival->body && ucp_arrival_fits(arrival) && arrival->length <= PTRDIFF_MAX &&
        !ep->incoming.request && !ep->incoming.stored)
        return true;
    ucp_ep_refuse(ep, "message");
    return false;
}

/* The handler of one kind and form, around `void arrive(ucp_ep_h, const ucp_arrival_t *)`. */
#define UCP_ARRIVAL_HANDLER(name, kind, form, arrive)                                              \
    static __attribute__((noinline)) void name(void *ep, const void *message, size_t size)         \
    {                                                                                              \
        ucp_arrival_t arrival;                                                                     \
        if (ucp_arrival_parse(ep, kind, form, message, size, &arrival))                            \
            arrive(ep, &arrival);                                                                  \
    }

/* Tells the sender of an offer that it is done with; false as for ucp_ep_reply_now(). */
UCS_INLINE bool ucp_confirm_now(ucp_ep_h ep, uint64_t request)
{
    const ucp_done_t done = { request, 1, UCS_OK };
    return ucp_ep_reply_now(ep, UCP_WIRE_DONE, &done, sizeof done);
}

/* Starts to receive into a request whose data is open, and sets `info.length`. The result is as
 * from ucp_request_start(). `ep` is NULL if the sender's endpoint is gone. */
ucs_status_t ucp_receive(ucp_request_t *request, ucp_ep_h ep, const ucp_arrival_t *arrival);

void ucp_store_refuse(ucp_ep_h ep, size_t length) __attribute__((cold));

/* Keeps a copy, on no list yet, with room for the rest, which is added as it comes. An active
 * message's header follows the struct. If out of memory it fails the endpoint and gives NULL. */
UCS_INLINE ucp_stored_t *ucp_store(ucp_ep_h ep, const ucp_arrival_t *arrival, size_t alignment)
{
    const ucp_envelope_t *envelope = &arrival->envelope;
    size_t pointer = envelope->kind == UCP_KIND_TAG ? 0 : sizeof(void *);
    size_t before = sizeof(ucp_stored_t) + ucs_align_up(envelope->header_length, 8) + pointer;
    size_t room = arrival->form == UCP_FORM_FIRST ? arrival->length : arrival->size;
    size_t total = before + alignment - 1 + room;
    ucs_pool_t *pool = ucp_shelf_for(&ep->worker->shelves, total);
    ucp_stored_t *stored = (ucp_stored_t *)(pool ? ucs_pool_get(pool) : malloc(total));

    if (ucs_unlikely(!stored)) {
        ucp_store_refuse(ep, room);
        return NULL;
    }
    size_t offset = ucs_align_up((uintptr_t)stored + before, alignment) - (uintptr_t)stored;
    *stored = (ucp_stored_t){ .word = envelope->word,
                              .length = arrival->length,
                              .size = arrival->size,
                              .form = arrival->form,
                              .custody = UCP_KEPT,
                              .is_pooled = pool != NULL,
                              .carries_data = arrival->carries_data,
                              .data = (char *)stored + offset,
                              .ep = ep->id };
    if (pointer)
        ((ucp_stored_t **)stored->data)[-1] = stored;
    ucs_copy(stored + 1, envelope->header, envelope->header_length);
    ucs_copy(stored->data, arrival->body, arrival->size);
    if (arrival->form == UCP_FORM_FIRST)
        ep->incoming.stored = stored;
    return stored;
}

/* ucp_receive() from a stored message, which the caller then frees. */
ucs_status_t ucp_receive_stored(ucp_request_t *request, ucp_stored_t *stored);

UCS_INLINE void ucp_stored_free(ucp_stored_t *stored)
{
    if (stored->is_pooled)
        ucs_pool_put(stored);
    else
        free(stored);
}

UCS_INLINE ucp_stored_t *ucp_stored_of(void *data)
{
    return ((ucp_stored_t **)data)[-1];
}

/* For the teardown: no more of the message that is arriving in pieces will come. Returns whether
 * one that was being stored is lost. */
bool ucp_receive_interrupt(ucp_ep_h ep);

struct ucp_packed_rkey;

/* rndv.c. The request is bound, and its result says whether the data is wanted. */
ucs_status_t ucp_rndv_receive(ucp_request_t *request, const ucp_arrival_t *arrival);
/* Asks for the part that `ask` names, and adds it to what is owed. False if the link is busy. */
bool ucp_rndv_ask(ucp_request_t *request, ucp_ask_t ask, const struct ucp_packed_rkey *key);
/* The step that ends the sender's request with `rndv.verdict`. */
ucs_status_t ucp_rndv_confirm(ucp_request_t *request);
/* Ends the sender's request with `status`, and takes no data. */
void ucp_rndv_decline(ucp_worker_h worker, const ucp_stored_t *offer, ucs_status_t status);

#endif
