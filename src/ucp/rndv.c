/* The rendezvous. The sender offers a message; once it is matched, the receiver picks a split:
 * it reads what lies before, and asks the sender for the rest. Either part may be empty.
 *
 *   sender                        receiver
 *   OFFER, with a key       -->
 *                           <--   ASK for the second part, with a key or without
 *   writes it, then DONE    -->   reads the first part
 *   (or sends it as DATA)   <--   DONE
 *
 * A receiver may also ask for one part after another; see shuttle.c.
 */
#include "ucp/gpu.h"
#include "ucp/receive.h"
#include "ucp/rkey.h"
#include "ucp/send.h"
#include "ucp/shuttle.h"
#include "ucp/transfer.h"

static bool needs_registration(const struct ucp_context *context, uct_map_t lanes, unsigned type)
{
    ucs_for_each_bit (lane, ucp_mem_domains(context, lanes, type, false))
        if (uct_transports[lane]->reg)
            return true;
    return false;
}

/* 0 if the data has no address. */
static uint64_t first_byte(ucp_iter_t *data)
{
    return data->length && ucp_iter_pieces(data) ? (uintptr_t)ucp_iter_piece(data, 0).buffer : 0;
}

/* Registers the buffer, and packs its key for the peer. With `direct` false, the key only
 * tells of the memory type. */
static ucs_status_t lend(ucp_request_t *request, bool direct, ucp_packed_rkey_t *key)
{
    ucp_context_h context = request->worker->context;
    ucp_iter_t *data = &request->data;
    uct_map_t lanes =
        ucp_lanes_for_layout(request->ep->config->ep.lanes, data->dt_class, ucp_iter_pieces(data));
    bool is_source = request->exchange.role == UCP_ROLE_OFFERS;
    ucs_status_t status = UCS_OK;

    direct = direct && lanes;
    if (direct && (!data->mems || data->dt_class == UCP_CLASS_IOV) &&
        !needs_registration(context, lanes, data->memory.type)) {
        ucp_mem_t mem; /* there is nothing to undo, so it need not last */
        ucp_mem_init(&mem, context,
                     &(uct_region_t){ (void *)first_byte(data), data->length, data->memory });
        status = ucp_mem_register(&mem, lanes);
        ucp_rkey_pack_lent(&mem, data, lanes, key);
        return status;
    }
    if (direct)
        status = ucp_iter_register(data, context, lanes, is_source);
    /* A device holds the peer to the access with which the user mapped the buffer. */
    if (data->mems && (is_source ? data->mems->region.bars_reads : data->mems->region.bars_writes))
        lanes &= ~UCS_BIT(UCT_VERBS);
    if (status == UCS_OK)
        ucp_rkey_pack_lent(direct ? data->mems : NULL, data, lanes, key);
    return status;
}

/* Once the peer hears that we are done it may free its buffer, which must be closed by then. */
static ucs_status_t say_done(ucp_request_t *request, uint64_t amount, ucs_status_t status)
{
    ucp_rkey_destroy(request->exchange.rkey);
    request->exchange.rkey = NULL;
    return ucp_transfer_done(request, amount, status);
}

/* --- The sender --- */

ucs_status_t ucp_rndv_offer(ucp_request_t *request)
{
    ucp_exchange_t *exchange = &request->exchange;
    const bool is_direct = ucp_variant_is_direct(exchange->variant);
    ucp_packed_rkey_t key;

    key.size = 0;
    ucs_status_t status = ucp_request_publish(request, UCP_ROLE_OFFERS);
    if (status == UCS_OK && request->data.length)
        status = lend(request, is_direct, &key);
    if (status != UCS_OK)
        return status;

    const size_t head = ucp_head_size(request, UCP_FORM_OFFER);
    const size_t size = head + sizeof(ucp_offer_t) + key.size;
    char *room = ucp_ep_reserve(request->ep, size);
    if (!room)
        return UCS_ERR_NO_RESOURCE;
    ucp_offer_t *offer = (ucp_offer_t *)(room + head);
    uct_copy_to_message(offer + 1, key.bytes, key.size);
    *offer = (ucp_offer_t){ exchange->id, first_byte(&request->data) };
    ucp_head_pack(request, UCP_FORM_OFFER, room);
    ucp_request_commit(request, UCP_WIRE_ID(request->send.envelope.kind, UCP_FORM_OFFER), size);
    exchange->owed = 1;
    return UCS_OK;
}

ucs_status_t ucp_rndv_offer_data(ucp_request_t *request)
{
    size_t size = request->data.length;
    ucs_status_t status = ucp_request_publish(request, UCP_ROLE_OFFERS);
    if (status != UCS_OK)
        return status;

    const size_t head = 2 * sizeof(uint64_t);
    uint64_t *room = ucp_ep_reserve(request->ep, head + size);
    if (!room)
        return UCS_ERR_NO_RESOURCE;
    const bool in_place = request->ep->config->in_place && ucp_iter_is_plain(&request->data) &&
                          ucp_transfer_in_place(request, size);
    if (!in_place && (status = ucp_request_pack(request, 0, room + 2, &size)) != UCS_OK)
        return status;
    room[0] = request->send.envelope.word;
    room[1] = request->exchange.id;
    if (in_place)
        ucp_transfer_commit(request, UCP_WIRE_SYNC, head, NULL, size, true);
    else
        ucp_request_commit(request, UCP_WIRE_SYNC, head + size);
    request->exchange.owed = 1;
    return UCS_OK;
}

static ucs_status_t step_stream(ucp_request_t *request);

/* A receiver that could not read its own part asks for that too. */
static ucs_status_t serve_prefix(ucp_request_t *request)
{
    if (!request->send.prefix)
        return UCS_OK;
    request->exchange.offset = 0;
    request->exchange.end = request->send.prefix;
    request->exchange.step = step_stream;
    request->send.prefix = 0;
    return step_stream(request);
}

static ucs_status_t step_stream(ucp_request_t *request)
{
    ucs_status_t status = ucp_transfer_messages(request);
    return status == UCS_OK ? serve_prefix(request) : status;
}

static ucs_status_t step_written(ucp_request_t *request)
{
    ucs_status_t status =
        say_done(request, request->exchange.end - request->send.start, request->result);
    return status == UCS_OK ? serve_prefix(request) : status;
}

static ucs_status_t step_write(ucp_request_t *request)
{
    ucp_exchange_t *exchange = &request->exchange;
    ucs_status_t status = ucp_transfer_direct(request, true, true);

    if (status == UCS_ERR_NO_RESOURCE)
        return status;
    if (status == UCS_ERR_UNSUPPORTED) {
        ucp_gpu_warn_if_slow(request, request->data.length);
        exchange->offset = request->send.start;
        exchange->step = step_stream;
    } else {
        ucp_request_note(request, status);
        exchange->step = step_written;
    }
    return exchange->transfers ? UCS_INPROGRESS : exchange->step(request);
}

/* Opens the peer's key, and chooses how to move `length` bytes with it, from the offset on. */
static ucs_status_t choose(ucp_request_t *request, ucp_op_t op, const void *key, size_t key_size,
                           size_t length)
{
    ucp_exchange_t *exchange = &request->exchange;
    ucs_status_t status = ucp_rkey_borrow(request->ep, key, key_size, &exchange->rkey);

    if (status == UCS_OK)
        status = ucp_rkey_choose(request, op, length);
    if (status == UCS_OK && exchange->rkey->map &&
        !ucp_region_holds(&exchange->rkey->region, exchange->remote_address + exchange->offset,
                          length))
        status = UCS_ERR_INVALID_ADDR;
    return status;
}

static void on_ask(void *ep, const void *message, size_t length)
{
    ucp_ask_t ask;

    if (!ucp_header_read(ep, &ask, sizeof ask, message, length))
        return;
    ucp_request_t *request = ucp_request_find(ep, ask.request);
    if (!request) {
        ucp_ep_reply_done(ep, ask.receiver, ask.end - ask.offset, UCS_ERR_CANCELED);
        return;
    }

    ucp_exchange_t *exchange = &request->exchange;
    if (exchange->role != UCP_ROLE_OFFERS || !exchange->owed || ask.offset > ask.end ||
        ask.end > request->data.length || (exchange->step && (ask.offset || !ask.is_last))) {
        ucp_ep_refuse(ep, "request for data");
        return;
    }
    exchange->owed = !ask.is_last;
    if (exchange->step) {
        request->send.prefix = ask.end;
        return;
    }

    exchange->remote_request = ask.receiver;
    exchange->remote_address = ask.address;
    exchange->offset = request->send.start = ask.offset;
    exchange->end = ask.end;
    exchange->step = step_stream;
    if (length > sizeof ask && !exchange->rkey && !ucp_iter_is_shredded(&request->data) &&
        choose(request, UCP_OP_PUT, (const ucp_ask_t *)message + 1, length - sizeof ask,
               ask.end - ask.offset) == UCS_OK &&
        exchange->variant == UCP_VARIANT_RMA_DIRECT)
        exchange->step = step_write;
    ucp_request_resume(request);
}

/* --- The receiver --- */

ucs_status_t ucp_rndv_confirm(ucp_request_t *request)
{
    return say_done(request, 1, request->rndv.verdict);
}

static ucs_status_t step_ask(ucp_request_t *request);

static void ask_for(ucp_request_t *request, size_t from, size_t to, bool with_key)
{
    request->rndv.from = from;
    request->rndv.to = to;
    request->rndv.with_key = with_key;
    request->exchange.step = step_ask;
}

static ucs_status_t step_read(ucp_request_t *request)
{
    ucp_exchange_t *exchange = &request->exchange;
    ucs_status_t status = ucp_transfer_direct(request, false, true);

    if (status == UCS_ERR_NO_RESOURCE)
        return status;
    if (status == UCS_ERR_UNSUPPORTED) {
        ucp_gpu_warn_if_slow(request, request->info.length);
        ask_for(request, 0, exchange->end, false);
    } else {
        ucp_request_note(request, status);
        request->rndv.verdict = status;
        exchange->step = ucp_rndv_confirm;
    }
    return exchange->transfers ? UCS_INPROGRESS : exchange->step(request);
}

bool ucp_rndv_ask(ucp_request_t *request, ucp_ask_t ask, const ucp_packed_rkey_t *key)
{
    ucp_ask_t *message = ucp_ep_reserve(request->ep, sizeof ask + key->size);

    if (!message)
        return false;
    uct_copy_to_message(message + 1, key->bytes, key->size);
    ask.request = request->exchange.remote_request;
    ask.receiver = request->exchange.id;
    *message = ask;
    ucp_request_commit(request, UCP_WIRE_ASK, sizeof ask + key->size);
    request->exchange.owed += ask.end - ask.offset;
    return true;
}

static ucs_status_t step_ask(ucp_request_t *request)
{
    ucp_packed_rkey_t key;

    if (!request->rndv.with_key || lend(request, true, &key) != UCS_OK)
        key.size = 0;
    const ucp_ask_t ask = { .offset = request->rndv.from,
                            .end = request->rndv.to,
                            .address = key.size ? first_byte(&request->data) : 0,
                            .is_last = !request->rndv.from };
    if (!ucp_rndv_ask(request, ask, &key))
        return UCS_ERR_NO_RESOURCE;
    if (!request->rndv.from)
        return UCS_OK;
    request->exchange.step = step_read;
    return step_read(request);
}

static ucs_status_t plan(ucp_request_t *request, const ucp_offer_t *offer, size_t key_size)
{
    ucp_exchange_t *exchange = &request->exchange;
    size_t length = request->info.length;

    exchange->remote_address = offer->address;
    ucp_iter_find_shareable(&request->data, request->worker->context);
    if (request->data.memory.type != UCS_MEMORY_TYPE_HOST)
        ucp_gpu_assess(request);
    ucs_status_t status = ucp_request_publish(request, UCP_ROLE_TAKES);
    if (status == UCS_OK)
        status = choose(request, UCP_OP_RNDV_RECV, offer + 1, key_size, length);
    if (status == UCS_OK && request->data.memory.type != UCS_MEMORY_TYPE_HOST)
        status = ucp_gpu_plan(request);
    if (status != UCS_OK)
        return status;

    /* A generic datatype may be unable to stop where a piece ends. */
    if (exchange->variant == UCP_VARIANT_RNDV_SHUTTLE && !offer->address)
        exchange->variant = UCP_VARIANT_RNDV_MESSAGE;
    if (exchange->variant == UCP_VARIANT_RNDV_MESSAGE)
        ucp_gpu_warn_if_slow(request, length);
    /* A peer that has our messages to copy has no core to spare for its own. */
    if (exchange->variant == UCP_VARIANT_RNDV_READ ||
        (exchange->variant == UCP_VARIANT_RNDV_SPLIT && request->ep->open_offers)) {
        exchange->end = length;
        exchange->step = step_read;
    } else if (exchange->variant == UCP_VARIANT_RNDV_SHUTTLE) {
        exchange->step = ucp_shuttle_begin;
    } else {
        exchange->end = exchange->variant == UCP_VARIANT_RNDV_SPLIT ? length / 2 : 0;
        ask_for(request, exchange->end, length, ucp_variant_is_direct(exchange->variant));
    }
    return UCS_OK;
}

ucs_status_t ucp_rndv_receive(ucp_request_t *request, const ucp_arrival_t *arrival)
{
    const ucp_offer_t *offer = (const ucp_offer_t *)arrival->body;

    request->exchange.remote_request = offer->request;
    request->exchange.step = ucp_rndv_confirm;
    request->rndv.verdict = UCS_OK;
    if (request->result == UCS_OK && !arrival->carries_data)
        request->result = request->rndv.verdict =
            plan(request, offer, arrival->size - sizeof *offer);
    return ucp_request_start(request, UCP_AS_REPLY);
}

void ucp_rndv_decline(ucp_worker_h worker, const ucp_stored_t *offer, ucs_status_t status)
{
    ucp_ep_h ep = ucs_idmap_find(&worker->ep_ids, offer->ep);

    if (ep)
        ucp_ep_reply_done(ep, ((const ucp_offer_t *)offer->data)->request, 1, status);
}

void ucp_rndv_handlers(uct_upcalls_t *upcalls)
{
    upcalls->handlers[UCP_WIRE_ASK] = on_ask;
}
