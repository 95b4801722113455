/* Streams: bytes in order between two paired endpoints, without message boundaries. A stored
 * piece's unread bytes are the last `size` of its `length`. */
#include "ucp/receive.h"
#include "ucp/send.h"

ucs_status_ptr_t ucp_stream_send_nbx(ucp_ep_h ep, const void *buffer, size_t count,
                                     const ucp_request_param_t *param)
{
    if (ucs_unlikely(!ep || !param))
        return UCS_STATUS_PTR(ucp_null_argument(__func__));
    return ucp_send(ep, (ucp_envelope_t){ .kind = UCP_KIND_STREAM }, 0, buffer, count, param);
}

void ucp_stream_update_readable(ucp_ep_h ep)
{
    if (!ep->annex)
        return;
    if (!ep->is_owned || ucs_list_is_empty(&ep->annex->stream.data))
        ucs_list_detach(&ep->annex->stream.readable);
    else if (ucs_list_is_empty(&ep->annex->stream.readable))
        ucs_list_append(&ep->worker->readable_eps, &ep->annex->stream.readable);
}

unsigned ucp_stream_cancel(ucp_ep_h ep, ucs_status_t status)
{
    unsigned count = 0;
    ucs_list_t cancelled;

    if (!ep->annex)
        return 0;
    for (ucs_list_take_all(&cancelled, &ep->annex->stream.receives);
         !ucs_list_is_empty(&cancelled);) {
        ucp_request_t *request = ucs_list_first(&cancelled, ucp_request_t, link);
        ucs_list_remove(&request->link);
        ucp_request_complete(request, status);
        count++;
    }
    return count;
}

static bool may_end_at(const ucp_request_t *request, size_t length)
{
    size_t unit = request->stream.unit;
    return length == request->data.length || request->result != UCS_OK ||
           (unit && length && length % unit == 0);
}

/* How many of `size` bytes it takes. It leaves a partial element behind if it can end without. */
static size_t share_of(const ucp_request_t *request, size_t size)
{
    size_t have = request->info.length, unit = request->stream.unit;
    size_t total = have + ucs_min(size, request->data.length - have);

    return total - (unit && total >= unit ? total % unit : 0) - have;
}

static void fill(ucp_request_t *request, const char *bytes, size_t size)
{
    ucp_request_note(request, ucp_iter_unpack(&request->data, request->info.length, bytes, size));
    request->info.length += size;
}

/* The bytes in store; it stops counting at `enough`. */
static size_t count_stored(ucp_ep_h ep, size_t enough)
{
    size_t count = 0;

    ucs_list_for_each (link, &ep->annex->stream.data) {
        if (count >= enough)
            break;
        count += ucs_container_of(link, ucp_stored_t, link)->size;
    }
    return count;
}

static void fill_from_store(ucp_ep_h ep, ucp_request_t *request, size_t size)
{
    while (request->info.length < size && request->result == UCS_OK) {
        ucp_stored_t *piece = ucs_list_first(&ep->annex->stream.data, ucp_stored_t, link);
        // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it cannot see a freed piece leave the list
        size_t taken = ucs_min((size_t)piece->size, size - request->info.length);

        fill(request, piece->data + piece->length - piece->size, taken);
        piece->size -= taken;
        if (!piece->size) {
            ucs_list_remove(&piece->link);
            ucp_flow_take(ep->worker, piece);
            ucp_stored_free(piece);
        }
    }
    ucp_stream_update_readable(ep);
}

static size_t unit_of(const ucp_request_t *request, const ucp_request_param_t *param)
{
    uint32_t mask = param->op_attr_mask;

    if (request->data.dt_class == UCP_CLASS_GENERIC ||
        (mask & UCP_OP_ATTR_FIELD_FLAGS && param->flags & UCP_STREAM_RECV_FLAG_WAITALL))
        return 0;
    return request->data.dt_class == UCP_CLASS_CONTIG && mask & UCP_OP_ATTR_FIELD_DATATYPE
               ? param->datatype >> UCP_DATATYPE_SHIFT
               : 1;
}

static ucs_status_t post(ucp_ep_h ep, ucp_request_t *request, bool may_wait)
{
    if (!ucp_ep_annex(ep))
        return UCS_ERR_NO_MEMORY;
    bool is_first = ucs_list_is_empty(&ep->annex->stream.receives);
    size_t size = is_first ? share_of(request, count_stored(ep, request->data.length)) : 0;

    if (!may_wait && ep->status == UCS_OK && !(is_first && may_end_at(request, size)))
        return UCS_ERR_NO_RESOURCE;
    fill_from_store(ep, request, size);
    if (is_first && may_end_at(request, size))
        return request->result;
    /* Only a connection tells of the peer's end. */
    if (ucp_ep_connect(ep) != UCS_OK && ep->status != UCS_OK)
        return ucp_ep_refuse_request(ep);
    request->place = UCP_PLACE_POSTED;
    ucs_list_append(&ep->annex->stream.receives, &request->link);
    return UCS_INPROGRESS;
}

ucs_status_ptr_t ucp_stream_recv_nbx(ucp_ep_h ep, void *buffer, size_t count, size_t *length,
                                     const ucp_request_param_t *param)
{
    if (!ep || !param)
        return UCS_STATUS_PTR(ucp_null_argument(__func__));

    ucp_worker_h worker = ep->worker;
    ucs_status_ptr_t answer = UCS_STATUS_PTR(UCS_ERR_NO_MEMORY);

    ucp_worker_lock(worker);
    ucp_request_t *request = ucp_request_new(worker, param, UCP_REPORTS_STREAM);
    if (request) {
        ucs_status_t status =
            ucp_iter_open(&request->data, worker->context, buffer, count, param, false);
        request->info.length = 0;
        request->stream.unit = unit_of(request, param);
        if (status == UCS_OK)
            status = post(ep, request, ucp_may_wait(param));
        if (status != UCS_INPROGRESS && length)
            *length = request->info.length;
        answer = ucp_request_answer(request, status, param);
    }
    ucp_worker_unlock(worker);
    return answer;
}

ucs_status_ptr_t ucp_stream_recv_data_nb(ucp_ep_h ep, size_t *length)
{
    if (!ep || !length)
        return UCS_STATUS_PTR(ucp_null_argument(__func__));

    ucp_worker_lock(ep->worker);
    ucs_status_ptr_t answer = UCS_STATUS_PTR(ep->status);
    if (ucp_ep_has_stream_data(ep)) {
        ucp_stored_t *piece = ucs_list_first(&ep->annex->stream.data, ucp_stored_t, link);
        ucs_list_move(&ep->worker->kept_messages, &piece->link);
        ucp_flow_take(ep->worker, piece);
        ucp_stream_update_readable(ep);
        *length = piece->size;
        answer = memmove(piece->data, piece->data + piece->length - piece->size, piece->size);
    }
    ucp_worker_unlock(ep->worker);
    return answer;
}

void ucp_stream_data_release(ucp_ep_h ep, void *data)
{
    if (ep)
        ucp_am_data_release(ep->worker, data);
}

ssize_t ucp_stream_worker_poll(ucp_worker_h worker, ucp_stream_poll_ep_t *poll_eps, size_t max_eps,
                               unsigned flags)
{
    size_t count = 0;

    (void)flags;
    if (!worker || (max_eps && !poll_eps))
        return ucp_null_argument(__func__);
    ucp_worker_lock(worker);
    while (count < max_eps && !ucs_list_is_empty(&worker->readable_eps)) {
        ucp_ep_h ep = ucs_list_first(&worker->readable_eps, ucp_annex_t, stream.readable)->ep;
        ucs_list_detach(&ep->annex->stream.readable);
        if (ep->is_owned)
            poll_eps[count++] = (ucp_stream_poll_ep_t){ ep, ep->user_data };
    }
    ucp_worker_unlock(worker);
    return (ssize_t)count;
}

/* A receive that a callback posts finds the store empty, and so takes what is left of `rest`. */
static void arrive(ucp_ep_h ep, const ucp_arrival_t *arrival)
{
    ucp_arrival_t rest = *arrival;

    if (!ucp_ep_annex(ep)) {
        ucp_store_refuse(ep, rest.size);
        return;
    }
    while (!ucs_list_is_empty(&ep->annex->stream.receives)) {
        ucp_request_t *request = ucs_list_first(&ep->annex->stream.receives, ucp_request_t, link);
        size_t taken = share_of(request, rest.size);
        fill(request, rest.body, taken);
        rest.body += taken;
        rest.length = rest.size -= taken;
        if (!may_end_at(request, request->info.length))
            break;
        ucs_list_remove(&request->link);
        ucp_request_complete(request, request->result);
    }

    ucp_stored_t *piece = rest.size ? ucp_store(ep, &rest, 1) : NULL;
    if (piece) {
        ucs_list_append(&ep->annex->stream.data, &piece->link);
        ucp_flow_keep(ep, piece);
        ucp_stream_update_readable(ep);
    }
}

UCP_ARRIVAL_HANDLER(on_whole, UCP_KIND_STREAM, UCP_FORM_WHOLE, arrive)

void ucp_stream_handlers(uct_upcalls_t *upcalls)
{
    upcalls->handlers[UCP_WIRE_ID(UCP_KIND_STREAM, UCP_FORM_WHOLE)] = on_whole;
}
