/* Tagged send, receive and probe. */
#include "ucp/receive.h"
#include "ucp/send.h"

static const ucp_request_param_t no_params;

ucs_status_ptr_t ucp_tag_send_nbx(ucp_ep_h ep, const void *buffer, size_t count, ucp_tag_t tag,
                                  const ucp_request_param_t *param)
{
    if (ucs_unlikely(!ep || !param))
        return UCS_STATUS_PTR(ucp_null_argument(__func__));
    return ucp_send(ep, (ucp_envelope_t){ tag, .kind = UCP_KIND_TAG }, 0, buffer, count, param);
}

ucs_status_ptr_t ucp_tag_send_sync_nbx(ucp_ep_h ep, const void *buffer, size_t count, ucp_tag_t tag,
                                       const ucp_request_param_t *param)
{
    if (ucs_unlikely(!ep || !param))
        return UCS_STATUS_PTR(ucp_null_argument(__func__));
    return ucp_send(ep, (ucp_envelope_t){ tag, .kind = UCP_KIND_TAG }, UCP_SELECT_SYNC, buffer,
                    count, param);
}

/* Makes a request with its data open. If that fails it gives NULL, and `*answer` is set. */
UCS_INLINE ucp_request_t *open_receive(ucp_worker_h worker, void *buffer, size_t count,
                                       const ucp_request_param_t *param, ucs_status_ptr_t *answer)
{
    ucp_request_t *request = ucp_request_new(worker, param, UCP_REPORTS_TAG);
    size_t length;

    *answer = UCS_STATUS_PTR(UCS_ERR_NO_MEMORY);
    if (ucs_unlikely(!request))
        return NULL;
    request->info = (ucp_tag_recv_info_t){ 0 };
    if (ucs_likely(ucp_is_plain(worker->context, buffer, count, param, true, &length))) {
        ucp_iter_open_host(&request->data, buffer, length);
        return request;
    }

    ucs_status_t status =
        ucp_iter_open(&request->data, worker->context, buffer, count, param, false);
    if (status == UCS_OK)
        return request;
    *answer = ucp_request_answer(request, status, &no_params);
    return NULL;
}

UCS_INLINE void unlist(ucp_worker_h worker, ucp_stored_t *message)
{
    ucp_match_remove_message(&worker->match, message);
    ucp_flow_take(worker, message);
}

/* Does all of a receive that needs no request, except to unlist and free the message. */
UCS_INLINE bool copy_early(ucp_worker_h worker, const ucp_stored_t *message, void *buffer,
                           size_t count, const ucp_request_param_t *param)
{
    const uint32_t mask = param->op_attr_mask;
    size_t length;

    if (mask & (UCP_OP_ATTR_FLAG_NO_IMM_CMPL | UCP_OP_ATTR_FIELD_REQUEST) ||
        message->form != UCP_FORM_WHOLE ||
        !ucp_is_plain(worker->context, buffer, count, param, false, &length) ||
        message->length > length)
        return false;
    if (mask & UCP_OP_ATTR_FIELD_RECV_INFO && param->recv_info.tag_info)
        *param->recv_info.tag_info = (ucp_tag_recv_info_t){ message->word, message->length };
    ucs_copy(buffer, message->data, message->length);
    return true;
}

UCS_INLINE void claim(ucp_worker_h worker, ucp_stored_t *message)
{
    if (message->custody == UCP_TAKEN)
        ucs_list_remove(&message->link);
    else
        unlist(worker, message);
}

static __attribute__((noinline)) ucs_status_ptr_t
receive_early_by_request(ucp_worker_h worker, ucp_stored_t *message, void *buffer, size_t count,
                         ucp_tag_t mask, const ucp_request_param_t *param)
{
    ucs_status_ptr_t answer = UCS_STATUS_PTR(UCS_ERR_NO_RESOURCE);
    ucp_request_t *request = ucp_may_wait(param) || message->form == UCP_FORM_WHOLE
                                 ? open_receive(worker, buffer, count, param, &answer)
                                 : NULL;
    ucs_status_t status;

    if (!request)
        return answer;
    claim(worker, message);
    request->info = (ucp_tag_recv_info_t){ message->word, message->length };
    if (ucp_mask_has_wildcard(mask))
        request->found = UCP_FOUND_BY_WILDCARD;
    if (ucs_likely(message->form == UCP_FORM_WHOLE && message->length <= request->data.length &&
                   ucp_iter_is_plain(&request->data)))
        status = ucp_iter_unpack(&request->data, 0, message->data, message->length);
    else
        status = ucp_receive_stored(request, message);
    ucp_stored_free(message);
    return ucp_request_answer(request, status, param);
}

UCS_INLINE ucs_status_ptr_t receive_early(ucp_worker_h worker, ucp_stored_t *message, void *buffer,
                                          size_t count, ucp_tag_t mask,
                                          const ucp_request_param_t *param)
{
    if (!copy_early(worker, message, buffer, count, param))
        return receive_early_by_request(worker, message, buffer, count, mask, param);
    claim(worker, message);
    ucp_stored_free(message);
    return NULL;
}

UCS_INLINE ucs_status_ptr_t post(ucp_match_t *match, ucp_request_t *request, ucp_tag_t tag,
                                 ucp_tag_t mask)
{
    request->posted.tag = tag;
    request->posted.mask = mask;
    request->posted.table = NULL;
    request->place = UCP_PLACE_POSTED;
    ucs_list_append(&match->fresh_receives, &request->link);
    return ucp_request_handle(request);
}

static __attribute__((noinline)) ucs_status_ptr_t receive(ucp_worker_h worker, void *buffer,
                                                          size_t count, ucp_tag_t tag,
                                                          ucp_tag_t mask,
                                                          const ucp_request_param_t *param)
{
    ucs_status_ptr_t answer = UCS_STATUS_PTR(UCS_ERR_NO_RESOURCE);
    ucp_request_t *request;

    if (!worker || !param)
        return UCS_STATUS_PTR(ucp_null_argument("ucp_tag_recv_nbx"));
    ucp_worker_lock(worker);
    ucp_stored_t *message = ucp_match_find_message(&worker->match, tag, mask);
    if (message)
        answer = receive_early(worker, message, buffer, count, mask, param);
    else if (ucp_may_wait(param) && (request = open_receive(worker, buffer, count, param, &answer)))
        answer = post(&worker->match, request, tag, mask);
    ucp_worker_unlock(worker);
    return answer;
}

/* The common case makes no call: plain memory, with no early message to look at. */
ucs_status_ptr_t ucp_tag_recv_nbx(ucp_worker_h worker, void *buffer, size_t count, ucp_tag_t tag,
                                  ucp_tag_t tag_mask, const ucp_request_param_t *param)
{
    size_t length;

    if (ucs_unlikely(!worker || !param || worker->is_threaded || !worker->requests.free ||
                     ucp_match_has_messages(&worker->match) || !ucp_may_wait(param) ||
                     !ucp_is_plain(worker->context, buffer, count, param, false, &length)))
        return receive(worker, buffer, count, tag, tag_mask, param);

    ucp_request_t *request = ucp_request_new(worker, param, UCP_REPORTS_TAG);
    ucp_iter_open_host(&request->data, buffer, length);
    return post(&worker->match, request, tag, tag_mask);
}

ucp_tag_message_h ucp_tag_probe_nb(ucp_worker_h worker, ucp_tag_t tag, ucp_tag_t tag_mask,
                                   int remove, ucp_tag_recv_info_t *info)
{
    if (!worker)
        return NULL;
    ucp_worker_lock(worker);
    ucp_stored_t *message = ucp_match_find_message(&worker->match, tag, tag_mask);
    if (message && info)
        *info = (ucp_tag_recv_info_t){ message->word, message->length };
    if (message && remove) {
        unlist(worker, message);
        ucs_list_append(&worker->kept_messages, &message->link);
        message->custody = UCP_TAKEN;
    }
    ucp_worker_unlock(worker);
    return message;
}

ucs_status_ptr_t ucp_tag_msg_recv_nbx(ucp_worker_h worker, void *buffer, size_t count,
                                      ucp_tag_message_h message, const ucp_request_param_t *param)
{
    if (!worker || !message || !param)
        return UCS_STATUS_PTR(ucp_null_argument(__func__));
    ucp_worker_lock(worker);
    ucs_status_ptr_t answer = receive_early(worker, message, buffer, count, UINT64_MAX, param);
    ucp_worker_unlock(worker);
    return answer;
}

UCS_INLINE void arrive(ucp_ep_h ep, const ucp_arrival_t *arrival)
{
    ucp_match_t *match = &ep->worker->match;
    ucp_request_t *request = ucp_match_has_receives(match)
                                 ? ucp_match_take_receive(match, arrival->envelope.word)
                                 : NULL;

    if (!request) {
        ucp_stored_t *message = ucp_store(ep, arrival, 1);
        if (message) {
            ucp_match_add_message(match, message);
            ucp_flow_keep(ep, message);
        }
        return;
    }
    const ucp_arrival_t copy = *arrival; /* so that the other path keeps it in registers */
    request->info.sender_tag = copy.envelope.word;
    ucs_status_t status = ucp_receive(request, ep, &copy);
    if (status != UCS_INPROGRESS)
        ucp_request_complete(request, status);
}

UCP_ARRIVAL_HANDLER(on_any_whole, UCP_KIND_TAG, UCP_FORM_WHOLE, arrive)
UCP_ARRIVAL_HANDLER(on_first, UCP_KIND_TAG, UCP_FORM_FIRST, arrive)
UCP_ARRIVAL_HANDLER(on_offer, UCP_KIND_TAG, UCP_FORM_OFFER, arrive)

static __attribute__((noinline)) void on_any_sync(void *ep, const void *message, size_t size)
{
    ucp_arrival_t arrival;

    if (size < 2 * sizeof(uint64_t))
        ucp_ep_refuse(ep, "message");
    else if (ucp_arrival_parse(ep, UCP_KIND_TAG, UCP_FORM_WHOLE, message, size, &arrival)) {
        arrival.form = UCP_FORM_OFFER;
        arrival.carries_data = true;
        arrival.length -= sizeof(uint64_t);
        arrive(ep, &arrival);
    }
}

/* The common case: the oldest receive takes the message, into host memory. The tag is the first of
 * `words` before the data, and the second is the request of a synchronous sender. */
UCS_INLINE bool arrive_at_oldest(ucp_ep_h ep, const uint64_t *head, size_t words, size_t size)
{
    ucp_match_t *match = &ep->worker->match;
    ucp_request_t *request = ucs_list_first(&match->fresh_receives, ucp_request_t, link);
    const size_t length = size - words * sizeof *head;

    if (ucs_unlikely(match->tabled_receives || ucs_list_is_empty(&match->fresh_receives) ||
                     size < words * sizeof *head || length > request->data.length ||
                     !ucp_tag_matches(head[0], request->posted.tag, request->posted.mask) ||
                     request->data.memory.type != UCS_MEMORY_TYPE_HOST ||
                     (words > 1 && !ucp_confirm_now(ep, head[1]))))
        return false;
    ucs_list_remove(&request->link);
    request->info = (ucp_tag_recv_info_t){ head[0], length };
    if (ucs_unlikely(request->data.dt_class != UCP_CLASS_CONTIG)) {
        ucp_request_complete(request, ucp_iter_unpack_any(&request->data, 0, head + words, length));
        return true;
    }
    ucs_copy(request->data.buffer, head + words, length);
    ucp_request_report(request, UCS_OK, UCP_REPORTS_TAG);
    return true;
}

static void on_whole(void *ep, const void *message, size_t size)
{
    if (!arrive_at_oldest(ep, message, 1, size))
        on_any_whole(ep, message, size);
}

static void on_sync(void *ep, const void *message, size_t size)
{
    if (!arrive_at_oldest(ep, message, 2, size))
        on_any_sync(ep, message, size);
}

/* The sender's request ends either way: by this answer, or as that of a matched message does. */
static void on_cancel(void *owner, const void *message, size_t size)
{
    ucp_ep_h ep = owner;
    ucp_stored_t *offer;
    uint64_t request;

    if (!ucp_header_read(ep, &request, sizeof request, message, size) ||
        !(offer = ucp_match_find_offer(&ep->worker->match, ep->id, request)))
        return;
    unlist(ep->worker, offer);
    ucp_rndv_decline(ep->worker, offer, UCS_ERR_CANCELED);
    ucp_stored_free(offer);
}

void ucp_tag_handlers(uct_upcalls_t *upcalls)
{
    upcalls->handlers[UCP_WIRE_CANCEL] = on_cancel;
    upcalls->handlers[UCP_WIRE_SYNC] = on_sync;
    upcalls->handlers[UCP_WIRE_ID(UCP_KIND_TAG, UCP_FORM_WHOLE)] = on_whole;
    upcalls->handlers[UCP_WIRE_ID(UCP_KIND_TAG, UCP_FORM_FIRST)] = on_first;
    upcalls->handlers[UCP_WIRE_ID(UCP_KIND_TAG, UCP_FORM_OFFER)] = on_offer;
}
