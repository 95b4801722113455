/* Teams that the program makes of another team's ranks. An all-gather there finds the members. */
#include "ucc/context.h"
#include "ucc/lib.h"

#include <stdlib.h>

typedef struct {
    uint64_t ep;
    uint64_t key; /* rank 0's becomes the team's */
    uint32_t rank, included;
} ballot_t;

typedef struct ucc_split {
    ucc_coll_req_h request;
    ballot_t ballots[]; /* by rank in the parent */
} split_t;

/* Members first, in their order. */
static int by_place(const void *one, const void *other)
{
    const ballot_t *a = one, *b = other;
    if (a->included != b->included)
        return a->included ? -1 : 1;
    return a->ep != b->ep ? (a->ep > b->ep) - (a->ep < b->ep) : (int)a->rank - (int)b->rank;
}

/* Until now the team has had its parent's ranks. */
static ucc_status_t count_ballots(ucc_team_t *team, ballot_t *ballots)
{
    unsigned ranks = team->size, own = team->rank;
    ucc_peer_t **parents = team->peers;
    if (!ballots[own].included) {
        team->size = team->rank = 0;
        team->declines = "this rank was not included in its team";
        team->status = team->join.handle.status = UCC_OK;
        return UCC_OK;
    }
    team->node.key = ballots[0].key;
    team->peers = calloc(ranks, sizeof *team->peers);
    qsort(ballots, ranks, sizeof *ballots, by_place);
    for (team->size = 0; team->peers && team->size < ranks && ballots[team->size].included;
         team->size++) {
        team->peers[team->size] = parents[ballots[team->size].rank];
        if (ballots[team->size].rank == own)
            team->rank = team->size;
    }
    free(parents);
    return team->peers ? ucc_team_join(team) : UCC_ERR_NO_MEMORY;
}

void ucc_split_test(ucc_team_t *team)
{
    split_t *split = team->split;
    ucc_status_t status = ucc_collective_test(split->request);
    if (status == UCC_INPROGRESS)
        return;
    ucc_collective_finalize(split->request);
    ucc_context_lock(team->context);
    if (status == UCC_OK)
        status = count_ballots(team, split->ballots);
    if (status != UCC_OK)
        team->status = team->join.handle.status = status;
    team->split = NULL;
    ucc_context_unlock(team->context);
    free(split);
}

static ucc_status_t post_ballot(ucc_team_t *team, ucc_team_t *parent, ballot_t ballot)
{
    split_t *split = team->split = calloc(1, sizeof *split + parent->size * sizeof ballot);
    team->peers = calloc(parent->size, sizeof *team->peers);
    if (!split || !team->peers)
        return UCC_ERR_NO_MEMORY;
    memcpy(team->peers, parent->peers, parent->size * sizeof *team->peers);
    team->size = parent->size;
    team->rank = parent->rank;
    team->join.handle.status = UCC_INPROGRESS;
    split->ballots[parent->rank] = ballot;
    ucc_coll_args_t args = { .mask = UCC_COLL_ARGS_FIELD_FLAGS,
                             .coll_type = UCC_COLL_TYPE_ALLGATHER,
                             .dst.info = { split->ballots, parent->size * sizeof ballot },
                             .flags = UCC_COLL_ARGS_FLAG_IN_PLACE };
    return ucc_collective_init_and_post(&args, &split->request, parent);
}

ucc_status_t ucc_team_create_from_parent(uint64_t rank, uint32_t included, ucc_team_h parent,
                                         ucc_team_h *made)
{
    if (!parent || !made)
        return ucc_fail_null(__func__);
    if (!parent->size)
        return ucc_fail(UCC_ERR_INVALID_PARAM, "%s: this rank is not in the parent", __func__);
    ucc_context_t *context = parent->context;
    ucc_team_t *team = ucc_team_open(context);
    if (!team)
        return UCC_ERR_NO_MEMORY;
    ballot_t ballot = { rank, ucc_mix(parent->node.key, ~(uint64_t)parent->sequence), parent->rank,
                        included != 0 };
    ucc_status_t status = post_ballot(team, parent, ballot);
    ucc_context_lock(context);
    status = ucc_team_hand_out(team, status, made);
    ucc_context_unlock(context);
    return status;
}
