/* The sending half of eager and rendezvous, common to tags, active messages and streams. */
#ifndef UCP_SEND_H
#define UCP_SEND_H

#include "ucp/ep.h"

UCS_INLINE size_t ucp_envelope_size(const ucp_envelope_t *envelope)
{
    return sizeof envelope->word + ucs_align_up(envelope->header_length, 8);
}

/* Returns the place just past it. */
UCS_INLINE char *ucp_envelope_pack(const ucp_envelope_t *envelope, char *room)
{
    memcpy(room, &envelope->word, sizeof envelope->word);
    if (envelope->header_length) {
        memset(room + ucp_envelope_size(envelope) - 8, 0, 8);
        memcpy(room + sizeof envelope->word, envelope->header, envelope->header_length);
    }
    return room + ucp_envelope_size(envelope);
}

ucs_status_ptr_t ucp_send_with_request(ucp_ep_h ep, const ucp_envelope_t *envelope, unsigned flags,
                                       const void *buffer, size_t count,
                                       const ucp_request_param_t *param);

/* The same, but first it tries the short messages that the inline path leaves: an iov, generic
 * data, and under UCX_STATS all, since that path counts nothing. */
ucs_status_ptr_t ucp_send_short_after_all(ucp_ep_h ep, const ucp_envelope_t *envelope,
                                          unsigned flags, const void *buffer, size_t count,
                                          const ucp_request_param_t *param);

/* The answer for a message that is committed, but that the transport holds back. */
ucs_status_ptr_t ucp_send_await_handover(ucp_ep_h ep, const ucp_request_param_t *param);

/* A message that is shorter than `limit` goes straight into the transport, if that has room. Gives
 * the place of its data, or NULL. */
UCS_INLINE char *ucp_short_reserve(ucp_ep_h ep, const ucp_envelope_t *envelope, size_t length,
                                   size_t limit)
{
    const size_t head = ucp_envelope_size(envelope);
    char *room;

    if (ucs_unlikely(!ucs_list_is_empty(&ep->waiting) || length >= limit ||
                     envelope->header_length >= limit - length ||
                     !(room = (char *)ucp_ep_reserve(ep, head + length))))
        return NULL;
    return room + head;
}

/* Sends it, with host data from `buffer`, and gives the call's answer. */
UCS_INLINE ucs_status_ptr_t ucp_short_commit(ucp_ep_h ep, const ucp_envelope_t *envelope,
                                             char *place, const void *buffer, size_t length,
                                             const ucp_request_param_t *param)
{
    const size_t head = ucp_envelope_size(envelope);

    uct_copy_to_message(place, buffer, length);
    ucp_envelope_pack(envelope, place - head);
    const bool is_handed_over =
        ucp_ep_commit(ep, UCP_WIRE_ID(envelope->kind, UCP_FORM_WHOLE), head + length);
    if (envelope->kind != UCP_KIND_AM)
        ucp_ep_spend(ep, length);
    return ucs_likely(is_handed_over) ? ucp_request_answer_done(ep->worker, param)
                                      : ucp_send_await_handover(ep, param);
}

/* `flags` are UCP_SELECT_ bits. */
UCS_INLINE ucs_status_ptr_t ucp_send(ucp_ep_h ep, ucp_envelope_t envelope, unsigned flags,
                                     const void *buffer, size_t count,
                                     const ucp_request_param_t *param)
{
    ucp_worker_h worker = ep->worker;
    const bool may_be_eager = !(flags & ~UCP_SELECT_EAGER);
    ucs_status_ptr_t answer;
    size_t length;
    char *place;

    ucp_worker_lock(worker);
    if (may_be_eager && ucp_is_plain(worker->context, buffer, count, param, true, &length) &&
        (place = ucp_short_reserve(ep, &envelope, length, ep->inline_limit))) {
        answer = ucp_short_commit(ep, &envelope, place, buffer, length, param);
    } else {
        const ucp_envelope_t copy = envelope; /* so that the other path keeps it in registers */
        answer = (may_be_eager ? ucp_send_short_after_all
                               : ucp_send_with_request)(ep, &copy, flags, buffer, count, param);
    }
    ucp_worker_unlock(worker);
    return answer;
}

/* The head of a send's first message: the envelope and, unless the form is whole, the length. */
UCS_INLINE size_t ucp_head_size(const ucp_request_t *request, ucp_form_t form)
{
    return ucp_envelope_size(&request->send.envelope) +
           (form == UCP_FORM_WHOLE ? 0 : sizeof(uint64_t));
}

UCS_INLINE void ucp_head_pack(const ucp_request_t *request, ucp_form_t form, char *room)
{
    const uint64_t length = request->data.length;
    char *past = ucp_envelope_pack(&request->send.envelope, room);

    if (form != UCP_FORM_WHOLE)
        memcpy(past, &length, sizeof length);
}

/* rndv.c: the first step of a rendezvous, whose variant is chosen. The second is that of
 * UCP_VARIANT_RNDV_INLINE. */
ucs_status_t ucp_rndv_offer(ucp_request_t *request);
ucs_status_t ucp_rndv_offer_data(ucp_request_t *request);

#endif
