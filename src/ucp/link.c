/* Wire-up: which transports reach a peer, and which endpoint a connection belongs to. */
#include "ucp/address.h"
#include "ucp/ep.h"
#include "ucp/listener.h"
#include "ucs/log.h"
#include "ucs/witness.h"

#include <stdlib.h>

/* Nothing tells whether a worker to which no endpoint is left still lives, so only this many are
 * remembered. */
#define MOST_FORMER_PEERS 4096

/* How many endpoints the user has made to one worker. There is no record as long as that is a
 * single one, and still paired. */
typedef struct {
    ucs_hash_node_t node;
    ucs_list_t link; /* on worker->former_peers, if it has no holder */
    uint64_t pairs;
    size_t holders; /* those of the endpoints that still exist */
} peer_t;

static uct_reach_t distance_to(const struct ucp_worker *worker, const uct_identity_t *peer)
{
    if (peer->worker == worker->identity.worker)
        return UCT_REACH_WORKER;
    return peer->host == worker->identity.host ? UCT_REACH_HOST : UCT_REACH_NETWORK;
}

static uct_map_t reaching(const struct ucp_ep *ep)
{
    uct_map_t map = 0;

    ucs_for_each_bit (index, ep->worker->identity.transports & ep->peer.transports)
        if (uct_transports[index]->reach >= distance_to(ep->worker, &ep->peer))
            map |= UCS_BIT(index);
    return map;
}

/* The quickest of `map` that carries messages; UCT_TRANSPORTS if none does. */
static unsigned best_message_lane(const struct ucp_worker *worker, uct_map_t map)
{
    unsigned best = UCT_TRANSPORTS;

    ucs_for_each_bit (index, map)
        if (worker->ifaces[index] &&
            (best == UCT_TRANSPORTS ||
             worker->ifaces[index]->md->message.fixed < worker->ifaces[best]->md->message.fixed))
            best = index;
    return best;
}

static ucs_status_t set_config(ucp_ep_h ep, ucp_ep_key_t key)
{
    ucp_config_entry_t *config = ucp_ep_config(&ep->worker->ep_configs, ep->worker->context, key);

    if (!config)
        return UCS_ERR_NO_MEMORY;
    ep->config = config;
    return UCS_OK;
}

/* The other lanes are those that need no connection of their own. */
static ucs_status_t configure(ucp_ep_h ep, unsigned message_lane)
{
    ucp_ep_key_t key = { message_lane, distance_to(ep->worker, &ep->peer), UCS_BIT(message_lane) };

    ucs_for_each_bit (index, reaching(ep)) {
        const uct_transport_t *transport = uct_transports[index];
        if (transport->carrier ? transport->carrier == uct_transports[message_lane]
                               : !transport->iface_open)
            key.lanes |= UCS_BIT(index);
    }
    return set_config(ep, key);
}

void ucp_ep_drop_lane(ucp_ep_h ep, unsigned lane)
{
    ucp_ep_key_t key = ep->config->ep;

    key.lanes &= ~UCS_BIT(lane);
    if (set_config(ep, key) != UCS_OK)
        ucp_ep_fail(ep, UCS_ERR_NO_MEMORY);
}

size_t ucp_ep_short_limit(ucp_ep_h ep)
{
    if (!ep->link || ep->status != UCS_OK || ep->flow.is_spent)
        return 0;

    const ucp_select_key_t plain = { .op = UCP_OP_TAG_SEND, .pieces = 1 };
    const ucp_choice_t *first = ucp_select(ep->config, plain, 0);

    /* A send to oneself has to wake the worker, and only requests do that. */
    if (!first || first->variant != UCP_VARIANT_EAGER ||
        (ep->worker->identity.sleeps && ep->config->ep.distance == UCT_REACH_WORKER))
        return 0;
    return ucs_min(first->max_length, ep->config->fragment >> !!ep->config->in_place) + 1;
}

void ucp_ep_set_inline_limit(ucp_ep_h ep)
{
    ep->inline_limit = ep->worker->has_stats ? 0 : ucp_ep_short_limit(ep);
}

/* Makes `link` the one to send on. */
static ucs_status_t adopt(ucp_ep_h ep, uct_ep_t *link)
{
    unsigned lane = 0;

    while (!ep->worker->ifaces[lane] || ep->worker->ifaces[lane]->md->transport != link->transport)
        lane++;
    ucs_status_t status = configure(ep, lane);
    if (status != UCS_OK)
        return status;
    ucs_witness_tell(); /* no sooner: MPICH makes endpoints that it may never use */
    link->owner = ep;
    ep->link = link;
    ucp_ep_set_inline_limit(ep);
    free(ep->address);
    ep->address = NULL;
    ucp_ep_schedule(ep);
    return UCS_OK;
}

ucs_status_t ucp_ep_connect(ucp_ep_h ep)
{
    ucp_unpacked_address_t address;
    unsigned lane;

    if (ucs_likely(ep->link || ep->status != UCS_OK))
        return ep->status;
    if (!ep->address)
        return UCS_ERR_NO_RESOURCE;

    ucs_status_t status = ucp_address_unpack(ep->address, SIZE_MAX, &address);
    for (uct_map_t left = status == UCS_OK ? reaching(ep) : 0;
         (lane = best_message_lane(ep->worker, left)) < UCT_TRANSPORTS; left &= ~UCS_BIT(lane)) {
        const uct_transport_t *transport = ep->worker->ifaces[lane]->md->transport;
        uct_ep_t *link;

        status = transport->connect(ep->worker->ifaces[lane], &ep->peer, address.parts[lane],
                                    address.part_lengths[lane], ep->pair, &link);
        if (status != UCS_OK)
            continue;
        status = adopt(ep, link);
        if (status == UCS_OK)
            return UCS_OK;
        transport->disconnect(link);
    }
    ucp_ep_fail(ep, status == UCS_ERR_NO_RESOURCE ? UCS_ERR_UNREACHABLE : status);
    return ep->status;
}

void ucp_ep_disconnect(ucp_ep_h ep)
{
    if (ep->link) {
        ep->worker->traffic[ep->config->ep.message_lane].messages += ep->messages;
        ep->link->transport->disconnect(ep->link);
    }
    if (ep->crossed)
        ep->crossed->transport->disconnect(ep->crossed);
    ep->link = ep->crossed = NULL;
    ep->inline_limit = 0;
}

static ucs_status_t unreachable(const struct ucp_ep *ep)
{
    ucs_strbuf_t text = { 0 };

    ucs_strbuf_add(&text, "we have ");
    uct_map_print(ep->worker->identity.transports, &text);
    ucs_strbuf_add(&text, " and its address has ");
    uct_map_print(ep->peer.transports & ep->worker->identity.transports, &text);
    ucs_log_error("no transport reaches pid %u on %s host: %s of those; see UCX_TLS", ep->peer.pid,
                  distance_to(ep->worker, &ep->peer) == UCT_REACH_NETWORK ? "another" : "this",
                  ucs_strbuf_text(&text));
    ucs_strbuf_free(&text);
    return UCS_ERR_UNREACHABLE;
}

ucs_status_t ucp_ep_set_peer(ucp_ep_h ep, const ucp_address_t *address, size_t limit)
{
    ucp_unpacked_address_t unpacked;
    ucs_status_t status = ucp_address_unpack(address, limit, &unpacked);

    if (status != UCS_OK || ep->config) /* the peer's connection may have come first */
        return status;
    ep->peer = unpacked.identity;
    unsigned lane = best_message_lane(ep->worker, reaching(ep));
    if (lane == UCT_TRANSPORTS)
        return unreachable(ep);

    ep->address = malloc(unpacked.size);
    if (!ep->address)
        return UCS_ERR_NO_MEMORY;
    memcpy(ep->address, address, unpacked.size);
    ucp_ep_schedule(ep);
    return configure(ep, lane);
}

/* Worker ids are random, so these collide no more than they do. */
static uint64_t pair_key(uint64_t peer, uint64_t pair)
{
    return pair & UCP_PAIR_UNIQUE ? pair : peer ^ pair;
}

static ucp_ep_h find_paired(ucp_worker_h worker, uint64_t peer, uint64_t pair)
{
    ucs_hash_node_t *node = ucs_hash_find(&worker->eps_by_pair, pair_key(peer, pair));
    return node ? ucs_container_of(node, struct ucp_ep, by_pair) : NULL;
}

ucs_status_t ucp_ep_pair(ucp_ep_h ep, uint64_t pair)
{
    ucs_status_t status =
        ucs_hash_add(&ep->worker->eps_by_pair, &ep->by_pair, pair_key(ep->peer.worker, pair));

    ep->pair = pair;
    ep->is_paired = status == UCS_OK;
    return status;
}

static peer_t *find_peer(ucp_worker_h worker, uint64_t id)
{
    ucs_hash_node_t *node = ucs_hash_find(&worker->peers_by_id, id);
    return node ? ucs_container_of(node, peer_t, node) : NULL;
}

static peer_t *hold_peer(ucp_worker_h worker, uint64_t id)
{
    peer_t *peer = find_peer(worker, id);

    if (peer && !peer->holders) {
        ucs_list_remove(&peer->link);
        worker->former_peer_count--;
    } else if (!peer) {
        peer = calloc(1, sizeof *peer);
        if (!peer || ucs_hash_add(&worker->peers_by_id, &peer->node, id) != UCS_OK) {
            free(peer);
            return NULL;
        }
    }
    peer->holders++;
    return peer;
}

/* Makes the record for which an endpoint has stood so far, if it has. False if out of memory. */
static bool record_first(ucp_ep_h ep)
{
    if (!ep || !ep->holds_peer || find_peer(ep->worker, ep->peer.worker))
        return true;
    peer_t *peer = hold_peer(ep->worker, ep->peer.worker);
    if (peer)
        peer->pairs = 1;
    return peer;
}

void ucp_ep_unpair(ucp_ep_h ep)
{
    if (!ep->is_paired)
        return;
    ep->holds_peer &= record_first(ep);
    ucs_hash_remove(&ep->worker->eps_by_pair, &ep->by_pair);
    ep->is_paired = false;
}

void ucp_peer_release(ucp_worker_h worker, uint64_t id)
{
    peer_t *peer = find_peer(worker, id);

    if (--peer->holders)
        return;
    ucs_list_append(&worker->former_peers, &peer->link);
    if (worker->former_peer_count < MOST_FORMER_PEERS) {
        worker->former_peer_count++;
        return;
    }
    peer = ucs_list_first(&worker->former_peers, peer_t, link);
    ucs_list_remove(&peer->link);
    ucs_hash_remove(&worker->peers_by_id, &peer->node);
    free(peer);
}

void ucp_peers_close(ucp_worker_h worker)
{
    ucs_list_for_each_safe (link, &worker->former_peers)
        free(ucs_container_of(link, peer_t, link));
    ucs_hash_close(&worker->peers_by_id);
    ucs_hash_close(&worker->eps_by_pair);
}

ucs_status_t ucp_ep_to_address(ucp_worker_h worker, const ucp_address_t *address, bool is_twin,
                               ucp_ep_h *result)
{
    ucp_unpacked_address_t unpacked;
    ucs_status_t status = ucp_address_unpack(address, SIZE_MAX, &unpacked);
    if (status != UCS_OK)
        return status;
    const uint64_t id = unpacked.identity.worker;
    if (!record_first(find_paired(worker, id, 0)))
        return UCS_ERR_NO_MEMORY;
    peer_t *peer = find_peer(worker, id);

    is_twin &= id == worker->identity.worker;
    uint64_t pair = is_twin ? worker->twins | UCP_PAIR_TWIN : peer ? peer->pairs : 0;
    ucp_ep_h ep = find_paired(worker, id, pair);
    if (!ep) {
        ep = ucp_ep_new(worker);
        status = ep ? ucp_ep_set_peer(ep, address, SIZE_MAX) : UCS_ERR_NO_MEMORY;
        if (status == UCS_OK)
            status = ucp_ep_pair(ep, pair);
        if (status != UCS_OK && ep)
            ucp_ep_fail(ep, status);
    }
    if (status != UCS_OK)
        return status;
    if (is_twin)
        worker->twins++;
    else if (peer)
        hold_peer(worker, id)->pairs++;
    ep->holds_peer = !is_twin;
    *result = ep;
    return UCS_OK;
}

static ucs_status_t accepted(void *worker, uct_ep_t *link, const uct_identity_t *peer,
                             uint64_t pair)
{
    pair ^= !!(pair & UCP_PAIR_TWIN);
    ucp_ep_h ep = find_paired(worker, peer->worker, pair);
    ucs_status_t status = UCS_OK;

    if (ep && (ep->status != UCS_OK || ep->crossed)) {
        ucp_ep_unpair(ep);
        ep = NULL;
    }
    if (ep && ep->link) {
        link->owner = ep;
        ep->crossed = link;
        return UCS_OK;
    }
    if (!ep && pair & UCP_PAIR_UNIQUE) /* the server has closed its endpoint already */
        return UCS_ERR_CONNECTION_RESET;
    if (!ep && !(ep = ucp_ep_new(worker)))
        return UCS_ERR_NO_MEMORY;
    ucp_call_hang_up(ep->call);
    if (!ep->config)
        ep->peer = *peer;
    if (!ep->is_paired)
        status = ucp_ep_pair(ep, pair);
    if (status == UCS_OK)
        status = adopt(ep, link);
    if (status != UCS_OK)
        ucp_ep_fail(ep, status);
    return status;
}

/* A peer that goes ends both connections, and its last messages are on the crossed one. A peer
 * that has dropped only ours is told to end that one too. */
static void ended(void *owner, uct_ep_t *link, ucs_status_t why)
{
    ucp_ep_h ep = owner;

    if (!ep->crossed || link == ep->crossed || why != UCS_ERR_CONNECTION_RESET)
        ucp_ep_fail(ep, why);
    else if (ep->crossed->transport->reserve(ep->crossed, 0))
        ep->crossed->transport->commit(ep->crossed, UCP_WIRE_LOST, 0);
}

static void on_lost(void *ep, const void *data, size_t length)
{
    (void)data, (void)length;
    ucp_ep_fail(ep, UCS_ERR_CONNECTION_RESET);
}

static void on_bye(void *owner, const void *data, size_t length)
{
    ucp_ep_h ep = owner;

    (void)data, (void)length;
    ep->has_peer_left = true;
    if (ep->pair & UCP_PAIR_UNIQUE)
        ucp_ep_fail(ep, UCS_ERR_CONNECTION_RESET);
    ucp_ep_schedule(ep);
}

void ucp_link_handlers(uct_upcalls_t *upcalls)
{
    upcalls->accepted = accepted;
    upcalls->ended = ended;
    upcalls->handlers[UCP_WIRE_BYE] = on_bye;
    upcalls->handlers[UCP_WIRE_LOST] = on_lost;
}
