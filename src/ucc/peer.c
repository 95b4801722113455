/* How contexts find each other, and the endpoints between them. */
#include "ucp/peer.h"
#include "ucc/context.h"
#include "ucc/engine.h"
#include "ucc/lib.h"
#include "ucc/request.h"
#include "ucp/context.h"
#include "ucs/clock.h"
#include "ucs/system.h"

#include <stdlib.h>
#include <unistd.h>

static ucc_peer_t *find_or_add(ucc_context_t *context, const ucc_card_t *card)
{
    ucs_hash_node_t *node = ucs_hash_find(&context->peers_by_id, card->id);
    if (node)
        return ucs_container_of(node, ucc_peer_t, node);
    ucc_peer_t *peer = calloc(1, sizeof *peer);
    if (!peer || ucs_hash_add(&context->peers_by_id, &peer->node, card->id) != UCS_OK) {
        free(peer);
        return NULL;
    }
    peer->card = *card;
    context->peers_until_pruning -= context->peers_until_pruning > 0;
    ucs_list_append(&context->peers, &peer->link);
    return peer;
}

/* That of the quickest transport that reaches so far. With none, messages cannot be sent at all. */
static uct_cost_t message_cost(ucp_context_h ucp, uct_reach_t reach)
{
    uct_cost_t best = { 0 };
    ucs_for_each_bit (index, ucp->transports) {
        const uct_md_t *md = ucp->mds[index];
        if (md->max_message && md->transport->reach >= reach &&
            (!best.fixed || md->message.fixed < best.fixed))
            best = md->message;
    }
    return best.fixed || reach == UCT_REACH_WORKER ? best : message_cost(ucp, reach - 1);
}

ucc_status_t ucc_peers_open(ucc_context_t *context)
{
    ucc_card_t card = { .id = ucs_random(),
                        .host = ucs_host_id(),
                        .thread = ucs_process_id() + gettid(),
                        .cache = ucs_cpu_shared_cache(),
                        .pid = getpid(),
                        .quota = ucs_cpu_quota(""),
                        .mesh = ucs_cpu_has_mesh(),
                        .near = message_cost(context->ucp, UCT_REACH_HOST),
                        .far = message_cost(context->ucp, UCT_REACH_NETWORK) };
    /* It fails on a machine with more processors than the set holds. */
    if (sched_getaffinity(0, sizeof card.cpus, &card.cpus) != 0)
        memset(&card.cpus, 0xff, sizeof card.cpus);
    strncpy(card.host_name, ucs_host_name(), sizeof card.host_name - 1);

    ucp_address_t *address;
    size_t length;
    ucs_status_t status = ucp_worker_get_address(context->worker, &address, &length);
    if (status != UCS_OK)
        return ucc_status_from_ucs(status);
    card.address_length = ucs_min(length, sizeof card.address);
    memcpy(card.address, address, card.address_length);
    ucp_worker_release_address(context->worker, address);
    if (length > sizeof card.address)
        return ucc_fail(UCC_ERR_NO_RESOURCE, "a worker address of %zu bytes is too long", length);
    context->self = find_or_add(context, &card);
    return context->self ? UCC_OK : UCC_ERR_NO_MEMORY;
}

/* The endpoints go with the worker. */
void ucc_peers_close(ucc_context_t *context)
{
    ucs_list_for_each_safe (link, &context->peers)
        free(ucs_container_of(link, ucc_peer_t, link));
    ucs_hash_close(&context->peers_by_id);
}

ucc_status_t ucc_oob_check(const ucc_oob_coll_t *oob)
{
    if (!oob->allgather || !oob->req_test || !oob->req_free)
        return ucc_fail(UCC_ERR_INVALID_PARAM, "an out-of-band channel lacks one of its functions");
    if (oob->oob_ep >= oob->n_oob_eps || oob->n_oob_eps > UCC_MAX_RANKS)
        return ucc_fail(UCC_ERR_INVALID_PARAM,
                        "an out-of-band channel cannot have rank %u of %u (at most %u ranks)",
                        oob->oob_ep, oob->n_oob_eps, UCC_MAX_RANKS);
    return UCC_OK;
}

ucc_status_t ucc_roll_call_start(const ucc_context_t *context, const ucc_oob_coll_t *oob,
                                 bool has_failed, ucc_roll_call_t **made)
{
    ucc_roll_call_t *call = *made = calloc(1, sizeof *call + oob->n_oob_eps * sizeof call->mine);
    if (!call)
        return UCC_ERR_NO_MEMORY;
    call->oob = *oob;
    call->started = ucs_now();
    call->timeout = context->join_timeout;
    if (!has_failed)
        call->mine = context->self->card;
    call->mine.rank = oob->oob_ep;
    call->mine.nonce = ucs_random();
    ucc_status_t status =
        oob->allgather(&call->mine, call->all, sizeof call->mine, oob->coll_info, &call->request);
    if (status < 0)
        return ucc_fail(status, "the out-of-band allgather did not start: %s",
                        ucc_status_string(status));
    return UCC_OK;
}

/* A channel has no way to call an allgather off, so its buffers are kept for good. */
void ucc_roll_call_free(ucc_roll_call_t *call)
{
    static ucc_roll_call_t *abandoned;
    if (call && call->is_abandoned)
        call->next_abandoned = __atomic_exchange_n(&abandoned, call, __ATOMIC_RELAXED);
    else
        free(call);
}

static ucc_status_t claimed_twice(const ucc_card_t *one, const ucc_card_t *other)
{
    const int width = sizeof one->host_name;
    return ucc_fail(UCC_ERR_INVALID_PARAM,
                    "two processes claim rank %lu: pid %u on %.*s and pid %u on %.*s", one->rank,
                    one->pid, width, one->host_name, other->pid, width, other->host_name);
}

/* Of the cards that have come. */
static ucc_status_t check_places(const ucc_roll_call_t *call)
{
    const ucc_card_t *all = call->all, *own = &all[call->oob.oob_ep];
    for (unsigned place = 0; place < call->oob.n_oob_eps; place++) {
        uint64_t rank = all[place].rank;
        if (all[place].nonce && rank != place && rank < call->oob.n_oob_eps && all[rank].nonce &&
            all[rank].rank == rank)
            return claimed_twice(&all[rank], &all[place]);
    }
    if (own->nonce && own->nonce != call->mine.nonce && own->rank == call->mine.rank)
        return claimed_twice(own, &call->mine);
    return UCC_OK;
}

static ucc_status_t give_up(ucc_roll_call_t *call)
{
    ucs_strbuf_t names = { 0 };
    unsigned missing = 0;
    call->is_abandoned = true;
    check_places(call);
    for (unsigned rank = 0; rank < call->oob.n_oob_eps; rank++)
        if (rank != call->oob.oob_ep && !call->all[rank].nonce && missing++ < UCC_NAMED_RANKS)
            ucs_strbuf_add(&names, "%s rank %u", missing > 1 ? "," : "", rank);
    ucc_fail(UCC_ERR_TIMED_OUT,
             "start-up timed out after %g s (UCC_JOIN_TIMEOUT): the out-of-band allgather has not "
             "delivered %u of %u ranks:%s%s",
             (double)call->timeout / UCS_SEC, missing, call->oob.n_oob_eps, ucs_strbuf_text(&names),
             missing > UCC_NAMED_RANKS ? " and more" : "");
    ucs_strbuf_free(&names);
    return UCC_ERR_TIMED_OUT;
}

ucc_status_t ucc_roll_call_test(ucc_roll_call_t *call)
{
    ucc_status_t status = call->oob.req_test(call->request);
    if (status > 0)
        return ucs_now() - call->started < call->timeout ? UCC_INPROGRESS : give_up(call);
    call->oob.req_free(call->request);
    if (status != UCC_OK)
        return ucc_fail(status, "the out-of-band allgather failed: %s", ucc_status_string(status));
    status = check_places(call);
    if (status == UCC_OK && call->all[call->oob.oob_ep].nonce != call->mine.nonce)
        return ucc_fail(UCC_ERR_INVALID_PARAM,
                        "the out-of-band allgather did not put this rank's data in place %u",
                        call->oob.oob_ep);
    return status;
}

ucc_status_t ucc_roll_call_peers(const ucc_roll_call_t *call, ucc_context_t *context,
                                 ucc_peer_t **peers)
{
    for (unsigned rank = 0; rank < call->oob.n_oob_eps; rank++) {
        if (!call->all[rank].id)
            return ucc_fail(UCC_ERR_NO_RESOURCE, "rank %u could not make its context", rank);
        peers[rank] = find_or_add(context, &call->all[rank]);
        if (!peers[rank])
            return UCC_ERR_NO_MEMORY;
    }
    ucc_load_t load = ucc_peers_load(peers, call->oob.n_oob_eps, context->self->card.host);
    context->load = ucs_max(context->load, load);
    return UCC_OK;
}

ucc_load_t ucc_peers_load(ucc_peer_t *const *peers, unsigned count, uint64_t host)
{
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    unsigned threads = 0, quota = UINT32_MAX;
    for (unsigned i = 0; i < count; i++) {
        const ucc_card_t *card = &peers[i]->card;
        if (card->host != host)
            continue;
        CPU_OR(&cpus, &cpus, &card->cpus);
        quota = ucs_min(quota, card->quota);
        unsigned first = 0;
        while (peers[first]->card.thread != card->thread)
            first++;
        threads += first == i;
    }
    if (threads > (unsigned)CPU_COUNT(&cpus))
        return UCC_LOAD_CROWDED;
    return threads > quota ? UCC_LOAD_OVER_QUOTA : UCC_LOAD_FITS;
}

/* Whoever waits for the peer asks the endpoint. That a peer has gone is no error by itself. */
static void ignore_failure(void *argument, ucp_ep_h ep, ucs_status_t status)
{
    (void)argument, (void)ep, (void)status;
}

ucp_ep_h ucc_peer_ep(ucc_context_t *context, ucc_peer_t *peer)
{
    if (ucs_likely(peer->ep || peer->lost))
        return peer->ep;
    ucp_ep_params_t params = { .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                                             UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                                             UCP_EP_PARAM_FIELD_ERR_HANDLER,
                               .address = (const ucp_address_t *)peer->card.address,
                               .err_mode = UCP_ERR_HANDLING_MODE_PEER,
                               .err_handler = { ignore_failure } };
    ucp_ep_h ep;
    peer->lost = ucp_ep_create(context->worker, &params, &ep) != UCS_OK;
    peer->ep = peer->lost ? NULL : ep;
    return peer->ep;
}

ucp_ep_h ucc_team_ep(ucc_team_t *team, unsigned rank)
{
    ucc_peer_t *peer = team->peers[rank];
    if (ucs_unlikely(peer->renewal) && peer->renewal > (team->parent ? team->parent : team)->born)
        return NULL;
    return ucc_peer_ep(team->context, peer);
}

bool ucc_team_reaches(ucc_team_t *team, unsigned rank)
{
    ucp_ep_h ep = ucc_team_ep(team, rank);
    return ep && ucp_ep_status(ep) == UCS_OK;
}

void ucc_peer_cut(ucc_peer_t *peer)
{
    ucp_request_param_t force = { .op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                  .flags = UCP_EP_CLOSE_FLAG_FORCE };
    void *closing = peer->ep ? ucp_ep_close_nbx(peer->ep, &force) : NULL;
    if (UCS_PTR_IS_PTR(closing))
        ucp_request_free(closing);
    peer->ep = NULL;
    peer->lost = true;
}

void ucc_peer_renew(ucc_context_t *context, ucc_peer_t *peer)
{
    if (!peer->lost && (!peer->ep || ucp_ep_status(peer->ep) == UCS_OK))
        return;
    ucc_peer_cut(peer);
    peer->lost = false;
    peer->renewal = ++context->renewals;
}

/* A team that is still being made has none of its peers yet. */
static void mark_needed(ucc_peer_t *const *peers, unsigned count)
{
    for (unsigned i = 0; peers && i < count; i++)
        if (peers[i])
            peers[i]->is_needed = true;
}

void ucc_peers_prune(ucc_context_t *context)
{
    if (context->peers_until_pruning)
        return;
    ucp_worker_catch_up(context->worker);
    mark_needed(&context->self, 1);
    mark_needed(context->world, context->world_size);
    ucs_list_for_each (link, &context->teams) {
        const ucc_team_t *team = ucs_container_of(link, ucc_team_t, link);
        mark_needed(team->peers, team->size);
    }
    /* The next time is when they have doubled. */
    ucs_list_for_each_safe (link, &context->peers) {
        ucc_peer_t *peer = ucs_container_of(link, ucc_peer_t, link);
        if (peer->is_needed || (peer->ep && ucp_ep_status(peer->ep) == UCS_OK)) {
            peer->is_needed = false;
            context->peers_until_pruning++;
            continue;
        }
        ucc_peer_cut(peer);
        ucs_hash_remove(&context->peers_by_id, &peer->node);
        ucs_list_remove(link);
        free(peer);
    }
}

void ucc_team_renew_peers(ucc_team_t *team)
{
    if (!team->is_late) /* those must cost no system call */
        ucp_worker_catch_up(team->context->worker);
    for (unsigned rank = 0; rank < team->size; rank++)
        ucc_peer_renew(team->context, team->peers[rank]);
    team->born = team->context->renewals;
}
