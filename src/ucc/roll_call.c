#include "ucc/roll_call.h"

#include "ucc/engine.h"
#include "ucc/lib.h"
#include "ucs/clock.h"
#include "ucs/system.h"

#include <stdlib.h>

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
        peers[rank] = ucc_peer_for(context, &call->all[rank]);
        if (!peers[rank])
            return UCC_ERR_NO_MEMORY;
    }
    ucc_load_t load = ucc_peers_load(peers, call->oob.n_oob_eps, context->self->card.host);
    context->load = ucs_max(context->load, load);
    return UCC_OK;
}
