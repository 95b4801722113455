#include "ucp/transfer.h"

#include "ucp/gpu.h"
#include "ucp/rkey.h"
#include "ucs/log.h"

/* Bounds the time for which a buffer is borrowed. */
#define MAX_PIECE ((size_t)16 << 20)
#define MAX_GPU_PIECE ((size_t)1 << 30)

static ucs_status_t copy_mapped(ucp_request_t *request, const uct_transfer_t *piece, bool writes)
{
    const ucp_exchange_t *exchange = &request->exchange;
    ucp_rkey_h rkey = exchange->rkey;
    ucs_memory_t local = request->data.memory, gpu = local;
    ucs_status_t status = ucp_rkey_attach(rkey, request->worker->context, exchange->lane, local);

    if (status == UCS_INPROGRESS) { /* no descriptor of the worker's will announce the answer */
        ucp_worker_nudge(request->worker);
        return UCS_ERR_NO_RESOURCE;
    }
    if (status != UCS_OK)
        return UCS_ERR_UNSUPPORTED;

    void *remote = ucp_rkey_pointer(rkey, piece->address);
    void *to = writes ? remote : piece->buffer, *from = writes ? piece->buffer : remote;
    if (local.type == UCS_MEMORY_TYPE_HOST && rkey->region.memory.type != UCS_MEMORY_TYPE_HOST)
        gpu = ucs_memory_query(remote);
    if (gpu.type != UCS_MEMORY_TYPE_HOST)
        return ucp_gpu_copy(request, gpu, to, from, piece->length, piece->is_lent);
    /* Through a GPU's lane, all of the data comes this way, as the pieces of a shuttle. */
    ucs_copy_part(to, from, piece->length,
                  exchange->lane == UCT_SHM ? exchange->end - exchange->offset
                                            : request->data.length);
    return UCS_OK;
}

static ucs_status_t copy_by_lane(ucp_request_t *request, uct_transfer_t *piece, bool writes)
{
    unsigned lane = request->exchange.lane;
    const uct_transport_t *transport = request->worker->context->mds[lane]->transport;
    const ucp_mem_t *mem = ucp_iter_mem(&request->data);

    piece->registration = mem ? mem->registrations[lane] : NULL;
    piece->key = ucp_rkey_key(request->exchange.rkey, lane);
    ucs_status_t status = (writes ? transport->put : transport->get)(
        request->ep->link, piece, ucp_request_completion(request));
    if (status == UCS_ERR_UNSUPPORTED)
        ucp_ep_drop_lane(request->ep, lane);
    return ucp_request_track(request, status);
}

static ucs_status_t copy_piece(ucp_request_t *request, uct_transfer_t *piece, bool writes)
{
    return uct_transports[request->exchange.lane]->attach ? copy_mapped(request, piece, writes)
                                                          : copy_by_lane(request, piece, writes);
}

/* The peer lends through the connection that it sends on. */
static uct_ep_t *lender_of(const struct ucp_ep *ep)
{
    return ep->crossed ? ep->crossed : ep->link;
}

bool ucp_ep_give_back(ucp_ep_h ep)
{
    uct_ep_t *lender = lender_of(ep);
    const uct_transport_t *transport = lender->transport;

    return !transport->borrow ||
           (ep->annex && ep->annex->copies.lent ? transport->borrow : transport->give_back)(lender);
}

static ucs_status_t copy_lent_piece(ucp_request_t *request, uct_transfer_t *piece, bool writes)
{
    uct_ep_t *lender = lender_of(request->ep);
    ucs_status_t status = !lender->transport->borrow || lender->transport->borrow(lender)
                              ? copy_piece(request, piece, writes)
                              : UCS_ERR_CONNECTION_RESET;

    return ucp_ep_give_back(request->ep) ? status : UCS_ERR_CONNECTION_RESET;
}

/* Without a registration the transport copies, which for GPU memory is slow from the start. */
static ucs_status_t register_if_cheaper(ucp_request_t *request, bool is_source)
{
    ucp_context_h context = request->worker->context;
    const uct_md_t *md = context->mds[request->exchange.lane];
    ucp_iter_t *data = &request->data;
    size_t piece = data->length / ucs_max(ucp_iter_pieces(data), 1);

    if (piece <= md->max_message)
        return UCS_OK;
    if (!data->mems)
        ucp_iter_find_shareable(data, context);
    if (data->memory.type == UCS_MEMORY_TYPE_HOST && piece <= md->max_unregistered)
        return UCS_OK;
    return ucp_iter_register(data, context, UCS_BIT(request->exchange.lane), is_source);
}

ucs_status_t ucp_transfer_direct(ucp_request_t *request, bool writes, bool is_lent)
{
    ucp_exchange_t *exchange = &request->exchange;
    const uct_transport_t *transport = uct_transports[exchange->lane];
    bool is_on_gpus = transport->attach && request->data.memory.type != UCS_MEMORY_TYPE_HOST &&
                      exchange->rkey->region.memory.type != UCS_MEMORY_TYPE_HOST;
    bool is_staged = transport->carrier && request->data.memory.type != UCS_MEMORY_TYPE_HOST;
    ucs_status_t status = UCS_OK;

    if (transport->reg && !transport->attach)
        status = register_if_cheaper(request, writes);
    while (status == UCS_OK && exchange->offset < exchange->end) {
        ucp_dt_iov_t run = ucp_iter_piece(&request->data, exchange->offset);
        if (is_staged &&
            (status = ucp_stage_view(&request->data, exchange->offset, writes, &run)) != UCS_OK)
            break;
        size_t left =
            ucs_min(exchange->end - exchange->offset, is_on_gpus ? MAX_GPU_PIECE : MAX_PIECE);
        const uint64_t address =
            ucp_rkey_locate(exchange->rkey, exchange->remote_address + exchange->offset, &left);
        uct_transfer_t piece = { .buffer = run.buffer,
                                 .length = ucs_min(run.length, left),
                                 .address = address,
                                 .id = is_lent ? exchange->remote_request : exchange->rkey->id,
                                 .memory = request->data.memory,
                                 .is_lent = is_lent };

        status = (is_lent ? copy_lent_piece : copy_piece)(request, &piece, writes);
        if (status == UCS_OK && is_staged)
            status = ucp_stage_advance(&request->data, exchange->offset, piece.length);
        if (status == UCS_OK) {
            exchange->offset += piece.length;
            request->worker->traffic[exchange->lane].direct_bytes += piece.length;
        }
    }
    return status;
}

ucs_status_t ucp_transfer_done(ucp_request_t *request, uint64_t amount, ucs_status_t status)
{
    const ucp_done_t done = { request->exchange.remote_request, amount, status };
    return ucp_request_send(request, UCP_WIRE_DONE, &done, sizeof done);
}

static bool lies_open(const ucp_iter_t *data)
{
    size_t pieces = ucp_iter_pieces(data);
    return data->memory.type == UCS_MEMORY_TYPE_HOST && pieces &&
           data->length / UCP_LEAST_RUN >= pieces;
}

size_t ucp_transfer_in_place(ucp_request_t *request, size_t end)
{
    const ucp_config_entry_t *config = request->ep->config;
    size_t left = end - request->exchange.offset;

    return config->in_place && left >= config->fragment / 2 && lies_open(&request->data)
               ? ucs_min(left, config->in_place)
               : 0;
}

/* If the runs are too many, the message ends sooner: at a multiple of 64 bytes, as a fragment does.
 */
static void commit_in_place(ucp_request_t *request, unsigned id, size_t head, size_t size)
{
    ucp_exchange_t *exchange = &request->exchange;
    uct_ep_t *link = request->ep->link;
    struct iovec tail[UCT_TAIL_RUNS];
    size_t runs = 0, found = 0;

    for (; found < size && runs < UCT_TAIL_RUNS; found += tail[runs++].iov_len) {
        ucp_dt_iov_t run = ucp_iter_piece(&request->data, exchange->offset + found);
        tail[runs] = (struct iovec){ run.buffer, run.length };
    }
    if (found < size)
        size = found - found % 64;
    while (runs && found - tail[runs - 1].iov_len >= size)
        found -= tail[--runs].iov_len;
    if (runs)
        tail[runs - 1].iov_len -= found - size;
    request->ep->messages++;
    exchange->is_unsent = false;
    exchange->is_held = link->transport->commit_from(link, id, head, tail, runs) == UCS_INPROGRESS;
    exchange->offset += size;
}

ucs_status_t ucp_transfer_commit(ucp_request_t *request, unsigned id, size_t head, char *room,
                                 size_t size, bool in_place)
{
    if (in_place) {
        commit_in_place(request, id, head, size);
        return UCS_OK;
    }
    ucs_status_t status = ucp_request_pack(request, request->exchange.offset, room, &size);
    if (status == UCS_OK) {
        ucp_request_commit(request, id, head + size);
        request->exchange.offset += size;
    }
    return status;
}

ucs_status_t ucp_transfer_messages(ucp_request_t *request)
{
    ucp_exchange_t *exchange = &request->exchange;

    while (exchange->offset < exchange->end && request->result == UCS_OK) {
        size_t in_place = ucp_transfer_in_place(request, exchange->end);
        size_t size =
            in_place ? in_place
                     : ucs_min(exchange->end - exchange->offset, ucp_request_fragment(request));
        ucp_data_t *message = ucp_ep_reserve(request->ep, sizeof *message + size);
        if (!message)
            return UCS_ERR_NO_RESOURCE;
        *message = (ucp_data_t){ exchange->remote_request, exchange->offset };
        request->result = ucp_transfer_commit(request, UCP_WIRE_DATA, sizeof *message,
                                              (char *)(message + 1), size, in_place);
    }
    if (exchange->offset == exchange->end)
        return UCS_OK;
    return ucp_transfer_done(request, exchange->end - exchange->offset, request->result);
}

void ucp_ep_reply_done(ucp_ep_h ep, uint64_t remote_request, uint64_t amount, ucs_status_t status)
{
    const ucp_done_t done = { remote_request, amount, status };
    ucp_ep_reply(ep, UCP_WIRE_DONE, &done, sizeof done);
}

struct iovec ucp_transfer_place(ucp_request_t *request, size_t offset)
{
    ucp_dt_iov_t run = { 0 };

    if (request && request->result == UCS_OK && lies_open(&request->data))
        run = ucp_iter_piece(&request->data, offset);
    return (struct iovec){ run.buffer, run.length };
}

static ucp_request_t *taker_of(ucp_ep_h ep, const ucp_data_t *header, size_t length)
{
    ucp_request_t *request = ucp_request_find(ep, header->request);

    return request && request->exchange.role == UCP_ROLE_TAKES &&
                   length <= request->exchange.owed && header->offset <= request->data.length &&
                   length <= request->data.length - header->offset
               ? request
               : NULL;
}

/* `data` is NULL if it is in its place already. */
static void take_data(ucp_ep_h ep, const ucp_data_t *header, const void *data, size_t length)
{
    ucp_request_t *request = taker_of(ep, header, length);

    if (!request) {
        ucp_ep_refuse(ep, "piece of data");
        return;
    }
    if (data && request->result == UCS_OK)
        request->result = ucp_iter_unpack(&request->data, header->offset, data, length);
    request->exchange.owed -= length;
    request->exchange.is_roomless = true;
    ucp_request_resume(request);
}

static void on_data(void *ep, const void *message, size_t length)
{
    ucp_data_t header;

    if (ucp_header_read(ep, &header, sizeof header, message, length))
        take_data(ep, &header, (const ucp_data_t *)message + 1, length - sizeof header);
}

static struct iovec place_data(void *ep, const void *head, size_t length, size_t done)
{
    const ucp_data_t *header = head;
    return ucp_transfer_place(taker_of(ep, header, length), header->offset + done);
}

static void placed_data(void *ep, const void *header, size_t length)
{
    take_data(ep, header, NULL, length);
}

/* An unknown request is one that its side has cancelled by closing. */
static void on_done(void *owner, const void *message, size_t length)
{
    ucp_ep_h ep = owner;
    ucp_done_t done;
    ucp_request_t *request;

    if (!ucp_header_read(ep, &done, sizeof done, message, length) ||
        !(request = ucp_request_find(ep, done.request)))
        return;
    if (done.amount > request->exchange.owed || done.status > UCS_OK ||
        done.status < UCS_ERR_LAST) {
        ucp_ep_refuse(ep, "confirmation");
        return;
    }
    if (request->exchange.role == UCP_ROLE_FLUSHES)
        ucp_flush_confirm(request);
    request->exchange.owed -= done.amount;
    ucp_request_note(request, (ucs_status_t)done.status);
    ucp_request_resume(request);
}

ucs_status_t ucp_region_open(ucp_ep_h ep, ucp_place_t place, size_t length, unsigned access,
                             ucp_iter_t *data)
{
    ucp_admitted_t *last = &ep->worker->admitted;
    ucs_status_t status = ucp_mem_admit(ep->worker->context, last, place, length, access);

    if (status == UCS_OK)
        ucp_iter_open_contig(data, (void *)place.address, length, last->region.memory);
    return status;
}

void ucp_ep_note_rma(ucp_ep_h ep, ucs_status_t status)
{
    if (status == UCS_OK || ep->rma_error != UCS_OK)
        return;
    ucs_log_error("refused a put or atomic from pid %u: %s", ep->peer.pid,
                  ucs_status_string(status));
    ep->rma_error = status;
}

static ucs_status_t admit(void *ep, uint64_t id, uint64_t address, size_t length, bool writes)
{
    ucp_iter_t data;
    ucs_status_t status =
        ucp_region_open(ep, (ucp_place_t){ id, address }, length, ucp_access_for(writes), &data);

    return status == UCS_OK && !ucp_iter_is_plain(&data) ? UCS_ERR_UNSUPPORTED : status;
}

/* A put lands in the buffer of a receive that asked for it, or in a mapped region. */
static void *locate(void *ep, uint64_t id, uint64_t address, size_t length)
{
    const ucp_request_t *request = ucp_request_find(ep, id);

    if (request) {
        const uct_region_t buffer = { request->data.buffer, request->data.length };
        if (request->exchange.role == UCP_ROLE_TAKES && ucp_iter_is_plain(&request->data) &&
            ucp_region_holds(&buffer, address, length))
            return (void *)address;
        ucp_ep_refuse(ep, "put");
        return NULL;
    }

    ucs_status_t status = admit(ep, id, address, length, true);
    ucp_ep_note_rma(ep, status);
    return status == UCS_OK ? (void *)address : NULL;
}

void ucp_transfer_handlers(uct_upcalls_t *upcalls)
{
    static const uct_lander_t data = { sizeof(ucp_data_t), place_data, placed_data };

    upcalls->landers[UCP_WIRE_DATA] = &data;
    upcalls->admit = admit;
    upcalls->locate = locate;
    upcalls->handlers[UCP_WIRE_DATA] = on_data;
    upcalls->handlers[UCP_WIRE_DONE] = on_done;
}
