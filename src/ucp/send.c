/* Sends that need a request: the choice of protocol, and the eager one. */
#include "ucp/send.h"

#include "ucp/gpu.h"
#include "ucp/room.h"
#include "ucp/transfer.h"

#include <stdlib.h>

#define MOST_GATHERED 2048

/* Reserves a message and writes its head. Returns the place of the `size` bytes that follow. */
static char *open_first(ucp_request_t *request, ucp_form_t form, size_t size, size_t *head)
{
    *head = ucp_head_size(request, form);
    char *room = ucp_ep_reserve(request->ep, *head + size);
    if (!room)
        return NULL;
    ucp_head_pack(request, form, room);
    return room + *head;
}

/* A stream has no boundaries to keep, so each of its pieces is a whole message. Data that is sent
 * in place stays out of a first piece, so that the receiver can know its place before it comes. */
static ucs_status_t send_piece(ucp_request_t *request, bool is_first)
{
    ucp_exchange_t *exchange = &request->exchange;
    const ucp_envelope_t *envelope = &request->send.envelope;
    size_t fragment = ucp_request_fragment(request), left = request->data.length - exchange->offset;
    size_t header = is_first ? ucs_align_up(envelope->header_length, 64) : 0;
    size_t size = ucs_min(left, fragment - ucs_min(header, fragment)), head = 0;
    size_t in_place = ucp_transfer_in_place(request, request->data.length);
    unsigned id = UCP_WIRE_MORE;
    char *room;

    if (in_place)
        size = is_first && envelope->kind != UCP_KIND_STREAM ? 0 : in_place;
    if (is_first || envelope->kind == UCP_KIND_STREAM) {
        ucp_form_t form =
            size == left || envelope->kind == UCP_KIND_STREAM ? UCP_FORM_WHOLE : UCP_FORM_FIRST;
        id = UCP_WIRE_ID(envelope->kind, form);
        room = open_first(request, form, size, &head);
    } else {
        room = ucp_ep_reserve(request->ep, size);
    }
    if (!room)
        return UCS_ERR_NO_RESOURCE;

    size_t start = exchange->offset;
    ucs_status_t status = ucp_transfer_commit(request, id, head, room, size, in_place);
    if (status == UCS_OK && envelope->kind == UCP_KIND_STREAM)
        ucp_ep_spend(request->ep, exchange->offset - start);
    return status;
}

static ucs_status_t step_eager_rest(ucp_request_t *request)
{
    ucs_status_t status = UCS_OK;

    while (status == UCS_OK && request->exchange.offset < request->data.length)
        status = request->exchange.is_metered && request->ep->flow.is_spent
                     ? UCS_ERR_NO_RESOURCE
                     : send_piece(request, false);
    /* The peer has part of a message that will never be whole. */
    if (status != UCS_OK && status != UCS_ERR_NO_RESOURCE)
        ucp_ep_fail(request->ep, status);
    return status;
}

static ucs_status_t step_eager(ucp_request_t *request)
{
    ucs_status_t status = send_piece(request, true);

    if (status != UCS_OK)
        return status;
    request->exchange.step = step_eager_rest;
    return step_eager_rest(request);
}

/* What keeping an offer takes, besides what any message does. Its key may list the pieces. */
static size_t offer_cost(const ucp_iter_t *data)
{
    const size_t pieces = data->dt_class == UCP_CLASS_IOV ? data->iov.count : 0;

    return UCP_MESSAGE_COST + (pieces <= UCP_MAX_LENT_PIECES ? pieces * sizeof(ucp_dt_iov_t) : 0);
}

static ucs_status_t step_select(ucp_request_t *request)
{
    ucp_config_entry_t *config = request->ep->config;
    const bool is_long_and_near =
        request->data.length > UCP_LEAST_LONG && config->ep.distance == UCT_REACH_HOST;

    if (is_long_and_near || request->data.length > config->fragment)
        ucp_iter_find_shareable(&request->data, config->context);
    if (request->data.memory.type != UCS_MEMORY_TYPE_HOST &&
        request->send.envelope.kind != UCP_KIND_STREAM)
        ucp_gpu_assess(request);
    ucp_select_key_t key =
        ucp_select_key((ucp_op_t)request->send.envelope.kind, request->send.flags, &request->data);
    if (is_long_and_near) {
        if (request->ep->streak > 0)
            key.flags |= UCP_SELECT_STREAK;
        else
            request->ep->streak++;
    }
    const ucp_choice_t *choice = ucp_select(config, key, request->data.length);
    if (!choice)
        return UCS_ERR_NO_MEMORY;

    request->exchange.variant = choice->variant;
    request->exchange.lane = choice->lane;
    request->exchange.step = choice->variant == UCP_VARIANT_EAGER         ? step_eager
                             : choice->variant == UCP_VARIANT_RNDV_INLINE ? ucp_rndv_offer_data
                                                                          : ucp_rndv_offer;
    bool has_data =
        choice->variant == UCP_VARIANT_EAGER || choice->variant == UCP_VARIANT_RNDV_INLINE;
    ucp_ep_count(request->ep, has_data ? UCP_TALLY_EAGER : UCP_TALLY_RENDEZVOUS,
                 request->data.length);
    ucs_status_t status = request->exchange.step(request);
    /* A tagged message is paid for as a whole, and then goes to its end. */
    if (ucs_likely(request->send.envelope.kind == UCP_KIND_TAG)) {
        request->exchange.is_metered = false;
        ucp_ep_spend(request->ep, has_data ? request->data.length : offer_cost(&request->data));
    }
    return status;
}

static ucs_status_t step_fill_seat(ucp_request_t *request)
{
    ucs_status_t status = request->worker->in_progress ? ucp_room_await_copy(request->data.seat)
                                                       : UCS_ERR_NO_RESOURCE;

    return status == UCS_OK ? step_select(request) : status;
}

/* The caller's header may be gone by the time the transport has room. */
static ucs_status_t keep_header(ucp_request_t *request)
{
    ucp_envelope_t *envelope = &request->send.envelope;

    if (!envelope->header_length)
        return UCS_OK;
    request->exchange.heap = malloc(envelope->header_length);
    if (!request->exchange.heap)
        return UCS_ERR_NO_MEMORY;
    envelope->header = memcpy(request->exchange.heap, envelope->header, envelope->header_length);
    return UCS_OK;
}

/* False unless the call's buffer is a short iov of host memory. */
static bool gather(ucp_context_h context, const ucp_dt_iov_t *pieces, size_t count,
                   const ucp_request_param_t *param, char room[MOST_GATHERED], size_t *length)
{
    if (!(param->op_attr_mask & UCP_OP_ATTR_FIELD_DATATYPE) ||
        param->datatype != ucp_dt_make_iov() || !pieces)
        return false;
    *length = 0;
    for (const ucp_dt_iov_t *piece = pieces; piece < pieces + count; *length += piece++->length) {
        if (piece->length > MOST_GATHERED - *length || !piece->buffer ||
            (!*length && !ucp_is_host(context, piece->buffer, param, true)))
            return false;
        ucs_copy(room + *length, piece->buffer, piece->length);
    }
    return true;
}

/* Makes a request whose data is not open. If there can be none it gives NULL, and sets `*answer`.
 */
UCS_INLINE ucp_request_t *new_send(ucp_ep_h ep, const ucp_envelope_t *envelope, unsigned flags,
                                   const ucp_request_param_t *param, ucs_status_ptr_t *answer)
{
    if (!ucp_may_wait(param)) {
        ucs_status_t status = ucp_ep_connect(ep);
        *answer = UCS_STATUS_PTR(status == UCS_OK ? UCS_ERR_NO_RESOURCE : status);
        return NULL;
    }

    ucp_request_t *request = ucp_request_new(ep->worker, param, UCP_REPORTS_STATUS);
    *answer = UCS_STATUS_PTR(UCS_ERR_NO_MEMORY);
    if (!request)
        return NULL;
    ucp_request_bind(request, ep, step_select);
    request->exchange.is_send = request->exchange.is_unsent = true;
    request->exchange.is_metered = envelope->kind != UCP_KIND_AM;
    request->send.envelope = *envelope;
    request->send.flags = flags;
    request->send.prefix = 0;
    return request;
}

/* `status` is that of opening its data. */
UCS_INLINE ucs_status_ptr_t start_send(ucp_request_t *request, ucs_status_t status,
                                       const ucp_request_param_t *param)
{
    if (status == UCS_OK)
        status = keep_header(request);
    if (status == UCS_OK && request->data.memory.type != UCS_MEMORY_TYPE_HOST &&
        ucp_gpu_seat_send(request))
        request->exchange.step = step_fill_seat;
    if (status == UCS_OK)
        status = ucp_request_start(request, UCP_IN_ORDER);
    return ucp_request_answer(request, status, param);
}

ucs_status_ptr_t ucp_send_with_request(ucp_ep_h ep, const ucp_envelope_t *envelope, unsigned flags,
                                       const void *buffer, size_t count,
                                       const ucp_request_param_t *param)
{
    ucs_status_ptr_t answer;
    ucp_request_t *request = new_send(ep, envelope, flags, param, &answer);

    if (!request)
        return answer;
    return start_send(
        request, ucp_iter_open(&request->data, ep->worker->context, buffer, count, param, true),
        param);
}

static char *reserve_counted(ucp_ep_h ep, const ucp_envelope_t *envelope, size_t length)
{
    char *place = ucp_short_reserve(
        ep, envelope, length, ep->worker->has_stats ? ucp_ep_short_limit(ep) : ep->inline_limit);

    if (place)
        ucp_ep_count(ep, UCP_TALLY_EAGER, length);
    return place;
}

/* Only the open datatype knows its length, and it is opened and packed but once. */
static ucs_status_ptr_t send_generic(ucp_ep_h ep, const ucp_envelope_t *envelope, unsigned flags,
                                     const void *buffer, size_t count,
                                     const ucp_request_param_t *param)
{
    char packed[MOST_GATHERED], *place;
    ucs_status_ptr_t answer;
    ucp_request_t *request;
    ucp_iter_t data;

    ucp_iter_open_generic(&data, param->datatype, buffer, count, true);
    size_t length = data.length;
    if (length <= MOST_GATHERED && (place = reserve_counted(ep, envelope, length))) {
        const ucs_status_t status = ucp_iter_pack_any(&data, 0, packed, &length);
        answer = status == UCS_OK ? ucp_short_commit(ep, envelope, place, packed, length, param)
                                  : UCS_STATUS_PTR(status);
    } else if ((request = new_send(ep, envelope, flags, param, &answer))) {
        request->data = data;
        return start_send(request, UCS_OK, param);
    }
    ucp_iter_close(&data);
    return answer;
}

ucs_status_ptr_t ucp_send_short_after_all(ucp_ep_h ep, const ucp_envelope_t *envelope,
                                          unsigned flags, const void *buffer, size_t count,
                                          const ucp_request_param_t *param)
{
    ucp_worker_h worker = ep->worker;
    char gathered[MOST_GATHERED], *place;
    size_t length;

    if (param->op_attr_mask & UCP_OP_ATTR_FIELD_DATATYPE && ucp_dt_is_generic(param->datatype))
        return send_generic(ep, envelope, flags, buffer, count, param);

    const bool is_gathered = gather(worker->context, buffer, count, param, gathered, &length);
    if ((is_gathered || (worker->has_stats &&
                         ucp_is_plain(worker->context, buffer, count, param, true, &length))) &&
        (place = reserve_counted(ep, envelope, length)))
        return ucp_short_commit(ep, envelope, place, is_gathered ? gathered : buffer, length,
                                param);
    return ucp_send_with_request(ep, envelope, flags, buffer, count, param);
}

static ucs_status_t step_held(ucp_request_t *request)
{
    request->exchange.is_held = true;
    return UCS_OK;
}

ucs_status_ptr_t ucp_send_await_handover(ucp_ep_h ep, const ucp_request_param_t *param)
{
    if (!ucp_may_wait(param)) { /* a flush still has to wait for it */
        ucp_request_launch(ucp_request_new_internal(ep, step_held), UCP_OVERTAKING);
        return NULL;
    }

    ucp_request_t *request = ucp_request_new_empty(ep->worker, param);
    if (!request)
        return NULL; /* an error would be untrue: the message goes out with the next progress */
    ucp_request_bind(request, ep, step_held);
    return ucp_request_answer(request, ucp_request_start(request, UCP_OVERTAKING), param);
}
