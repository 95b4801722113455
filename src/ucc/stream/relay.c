/* The route that serves every call between any ranks. The stream copies each piece to a pinned slot
 * and hands it to the proxy, which runs it as a call on host memory. Two slots take turns, so that
 * copies overlap with that. */
#include "ucc/stream/team.h"

/* Before the signals are enqueued, which may wait for the proxy to serve earlier ones. */
static void alert_proxy(ucc_stream_team_t *st)
{
    uint64_t mark = ucc_script_mark(st);
    if (st->script.capture ? st->relays_in_graph : st->last_relayed == mark)
        return;
    if (st->script.capture)
        __atomic_store_n(&st->relays_in_graph, true, __ATOMIC_RELEASE);
    else
        __atomic_store_n(&st->last_relayed, mark, __ATOMIC_RELEASE);
    ucs_bell_ring(&st->proxy_bell);
}

void ucc_relay_order(ucc_stream_team_t *st, unsigned desk, uint64_t call, uint64_t order)
{
    const uint64_t words[] = { [UCC_DESK_CALL] = call, [UCC_DESK_ORDER] = order };
    alert_proxy(st);
    ucc_script_ask(st, desk, words, 2, UCC_FOR_PROXY);
}

void ucc_relay_await(ucc_stream_team_t *st, unsigned desk)
{
    alert_proxy(st); /* the order may have been given on another stream */
    ucc_script_await(st, &st->area->counter.desks[desk], UCC_SERVED | UCC_FREES_RANK);
}

void ucc_relay(ucc_stream_team_t *st, const ucc_stream_call_t *call, ucc_relay_t relay)
{
    size_t pieces = relay.piece ? (relay.length + relay.piece - 1) / relay.piece : 1;
    relay.order.datatype = call->datatype;
    relay.order.role = call->role;
    for (size_t i = 0; i <= pieces && !ucc_stream_has_failed(st); i++) {
        unsigned slot = i % 2;
        if (i < pieces) {
            ucc_range_t piece = ucc_slice(relay.length, relay.piece, i);
            relay.order.bytes = piece.length;
            relay.order.is_last = i + 1 == pieces;
            relay.stage_in(st, call, piece, ucc_on_gpu(st, ucc_slot(st, slot)));
            ucc_relay_order(st, slot, ucc_stream_word(call).bits, relay.order.bits);
        }
        if (i) {
            ucc_relay_await(st, !slot);
            relay.stage_out(st, call, ucc_slice(relay.length, relay.piece, i - 1),
                            ucc_on_gpu(st, ucc_slot(st, !slot)));
        }
    }
}

static void relay_enqueue(ucc_stream_team_t *st, const ucc_stream_call_t *call)
{
    ucc_relay(st, call,
              (ucc_relay_t){ call->block,
                             ucc_stream_piece(st, call, st->slot_bytes),
                             { { .peer = call->peer } },
                             ucc_stage_in,
                             ucc_stage_out });
}

static void relay_compare(ucc_stream_team_t *st, const ucc_stream_call_t *call)
{
    ucc_order_t order = { .peer = call->peer, .datatype = call->datatype, .is_last = true };
    ucc_relay_order(st, 0, ucc_stream_word(call).bits, order.bits);
    ucc_relay_await(st, 0);
}

double ucc_relay_cost(const ucc_stream_team_t *st, unsigned ranks, size_t bytes)
{
    uct_cost_t message = st->team->costs.message;
    size_t pieces = bytes / ucs_max(st->slot_bytes, 1) + 1;
    return (double)pieces * ranks * (20000 + message.fixed) +
           (double)bytes * (0.04 + 2 * message.per_byte);
}

static double relay_cost(const ucc_stream_team_t *st, const ucc_stream_call_t *call)
{
    return ucc_relay_cost(st, call->role == UCC_STREAM_COLLECTIVE ? st->size : 1,
                          call->block * ucc_stream_width(st, call));
}

const ucc_route_t ucc_route_relay = { relay_cost, relay_enqueue, relay_compare };
