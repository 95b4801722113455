/* Makes a team of known members ready. It is the team's first request, so it is watched and
 * failed like any other.
 *
 * MPI programs make many communicators that they hardly use, and Open MPI waits for a team where it
 * must not: inside MPI_Comm_idup, in an order that differs between ranks. So those teams are late.
 * They are ready without a word, and work by messages until joining would have paid off. */
#include "ucc/context.h"
#include "ucc/engine.h"
#include "ucc/names.h"
#include "ucc/select.h"
#include "ucc/shm/shm.h"
#include "ucc/steps/steps.h"
#include "ucc/subteam.h"

#include <stdlib.h>

/* Joining takes about half of this for each rank of a host, in nanoseconds; and shared memory
 * saves about half of what messages cost. */
#define JOIN_COST 100000.0
/* A communicator has several sidings, which would each keep a segment for one int. */
#define SIDING_JOIN_COST (4 * JOIN_COST)

#define MOST_MESHED 128 /* each connection takes a descriptor */

typedef struct {
    ucs_hash_node_t node; /* by the card's host */
    unsigned next;        /* the number of its ranks, and later the place for the next one */
} host_t;

static host_t *host_of(const ucs_hash_t *by_id, const ucc_team_t *team, unsigned rank)
{
    ucs_hash_node_t *node = ucs_hash_find(by_id, team->peers[rank]->card.host);
    return node ? ucs_container_of(node, host_t, node) : NULL;
}

static ucc_status_t group_by_host(ucc_team_t *team, host_t *hosts, ucs_hash_t *by_id)
{
    for (unsigned rank = 0; rank < team->size; rank++) {
        host_t *host = host_of(by_id, team, rank);
        if (!host) {
            host = &hosts[team->hosts++];
            if (ucs_hash_add(by_id, &host->node, team->peers[rank]->card.host) != UCS_OK)
                return UCC_ERR_NO_MEMORY;
        }
        host->next++;
    }
    for (unsigned host = 0; host < team->hosts; host++) {
        team->starts[host + 1] = team->starts[host] + hosts[host].next;
        hosts[host].next = team->starts[host];
    }
    for (unsigned rank = 0; rank < team->size; rank++)
        team->order[host_of(by_id, team, rank)->next++] = rank;
    return UCC_OK;
}

void ucc_team_find_place(ucc_team_t *team)
{
    team->place = team->host = 0;
    team->adjacent = true;
    for (unsigned place = 0; place < team->size; place++) {
        team->adjacent &= team->order[place] == place;
        if (team->order[place] == team->rank)
            team->place = place;
    }
    while (team->starts[team->host + 1] <= team->place)
        team->host++;
    team->smallest_host = team->size;
    for (unsigned host = 0; host < team->hosts; host++) {
        team->smallest_host = ucs_min(team->smallest_host, ucc_host_size(team, host));
        team->fullest_host = ucs_max(team->fullest_host, ucc_host_size(team, host));
    }
}

ucc_status_t ucc_team_lay_out(ucc_team_t *team)
{
    team->order = calloc(2 * team->size + 1, sizeof *team->order);
    host_t *hosts = calloc(team->size, sizeof *hosts);
    ucs_hash_t by_id = { 0 };
    team->starts = team->order ? team->order + team->size : NULL;
    ucc_status_t status =
        team->order && hosts ? group_by_host(team, hosts, &by_id) : UCC_ERR_NO_MEMORY;
    ucs_hash_close(&by_id);
    free(hosts);
    if (status == UCC_OK) {
        ucc_team_find_place(team);
        team->costs = ucc_estimate_costs(team);
    }
    return status;
}

static const ucc_algorithm_t joining;

/* Ranks of one host that cannot share memory all connect, so that any can see another die. */
static ucc_status_t connect_host(ucc_request_t *request)
{
    ucc_team_t *team = request->team;
    ucc_status_t status = team->is_meshed ? UCC_OK : ucc_shm_join(request);
    if (status != UCC_OK || team->shm || team->is_part || team->size > MOST_MESHED)
        return status;
    team->is_meshed = true;
    return ucc_ucp_direct.progress(request); /* of a call without bytes */
}

/* The ranks of each host get their shared memory, and then all meet. */
static ucc_status_t connect_ranks(ucc_request_t *request)
{
    ucc_team_t *team = request->team, *host = team->parts[UCC_PART_HOST];
    if (team->size == 1)
        return UCC_OK;
    if (team->hosts == 1)
        return connect_host(request);
    if (host && !request->phase) {
        if (!host->join.started)
            host->join = ucc_request_within(request, host, &joining);
        ucc_status_t status = ucc_request_advance(request, &host->join);
        if (status != UCC_OK)
            return status;
        request->phase++;
    }
    return ucc_exchange(request, NULL, NULL, 0);
}

static void forget_choices(ucc_team_t *team)
{
    if (team && team->last_choices)
        memset(team->last_choices, 0, UCC_CHOICES * sizeof *team->last_choices);
    else if (team)
        team->first_choice.what = 0;
}

/* All ranks have posted the same calls behind the join, or will, and choose for them anew. */
static ucc_status_t join(ucc_request_t *request)
{
    ucc_team_t *team = request->team;
    ucc_status_t status = connect_ranks(request);
    if (status != UCC_OK || !team->is_late)
        return status;
    team->is_late = false;
    forget_choices(team);
    forget_choices(team->parts[UCC_PART_HOST]);
    ucs_list_for_each (link, &team->queue)
        if (link != &request->link)
            ucc_request_choose(ucs_container_of(link, ucc_request_t, link));
    return UCC_OK;
}

static bool join_stop(ucc_request_t *request)
{
    ucc_team_t *host = request->team->parts[UCC_PART_HOST];
    return !host || ucc_engine_stop(&host->join);
}

static const ucc_algorithm_t joining = { .name = "join", .progress = join, .stop = join_stop };

ucc_status_t ucc_team_join(ucc_team_t *team)
{
    ucc_context_t *context = team->context;
    ucc_status_t status = ucc_team_lay_out(team);
    if (status == UCC_OK)
        status = ucc_parts_open(team);
    if (status == UCC_OK)
        status =
            ucc_status_from_ucs(ucs_hash_add(&context->teams_by_key, &team->node, team->node.key));
    if (status != UCC_OK)
        return status;
    ucc_team_renew_peers(team);
    team->join = (ucc_request_t){
        .team = team, .context = context, .algorithm = &joining, .signature.kind = UCC_KIND_JOIN
    };
    if (team->is_late)
        team->status = UCC_OK;
    else
        ucc_engine_post(&team->join);
    return UCC_OK;
}

void ucc_team_join_if_due(ucc_request_t *request)
{
    ucc_team_t *team = request->team;
    if (team->is_late && team->spent >= 0) {
        ucc_call_t call = request->call;
        call.memory = UCC_MEMORY_TYPE_HOST;
        team->spent += ucc_algorithms[request->signature.algorithm]->cost(team, &call);
        double due = (team->parent ? SIDING_JOIN_COST : JOIN_COST) * team->starts[1];
        /* UCC_TUNE may ask for what needs shared memory. */
        if (team->spent > due || team->context->tune) {
            team->spent = -1;
            ucc_engine_post(&team->join);
        }
    }
    if (!team->is_late)
        ucc_request_choose(request);
}
