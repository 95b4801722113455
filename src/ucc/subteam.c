#include "ucc/subteam.h"

#include "ucc/context.h"
#include "ucc/lib.h"
#include "ucc/select.h"

#include <inttypes.h>
#include <stdlib.h>

/* Its members are yet to be named. NULL if out of memory. */
static ucc_team_t *subteam_open(ucc_team_t *parent, unsigned size, unsigned rank)
{
    ucc_team_t *team = ucc_team_open(parent->context);
    if (!team)
        return NULL;
    ucs_list_append(&parent->subteams, &team->link);
    team->parent = parent;
    team->size = size;
    team->rank = rank;
    team->status = UCC_OK;
    team->members = calloc(size, sizeof *team->members);
    team->peers = calloc(size, sizeof *team->peers);
    if (team->members && team->peers)
        return team;
    ucc_team_close(team);
    return NULL;
}

static void enrol(ucc_team_t *team, unsigned rank, unsigned member)
{
    team->members[rank] = member;
    team->peers[rank] = team->parent->peers[member];
}

static ucc_status_t part_open(ucc_team_t *team, ucc_part_t which, unsigned size, unsigned rank)
{
    ucc_team_t *part = team->parts[which] = subteam_open(team, size, rank);
    if (!part)
        return UCC_ERR_NO_MEMORY;
    part->is_part = true;
    for (unsigned i = 0; i < size; i++)
        enrol(part, i,
              team->order[which == UCC_PART_HOST ? team->starts[team->host] + i : team->starts[i]]);
    return ucc_team_lay_out(part);
}

ucc_status_t ucc_parts_open(ucc_team_t *team)
{
    if (ucc_is_flat(team))
        return UCC_OK;
    unsigned lane = team->place - team->starts[team->host];
    ucc_status_t status = part_open(team, UCC_PART_HOST, ucc_host_size(team, team->host), lane);
    if (status == UCC_OK)
        status = part_open(team, UCC_PART_LEADERS, team->hosts, team->host);
    /* A rank leads with those that have its place on their hosts. It keeps the costs of the first
     * leaders, on which all must agree. */
    for (unsigned i = 0; status == UCC_OK && lane < team->smallest_host && i < team->hosts; i++)
        enrol(team->parts[UCC_PART_LEADERS], i, team->order[team->starts[i] + lane]);
    return status;
}

ucc_request_t ucc_request_within(const ucc_request_t *outer, ucc_team_t *part,
                                 const ucc_algorithm_t *algorithm)
{
    part->trail = outer->team->trail;
    return (ucc_request_t){ .team = part,
                            .algorithm = algorithm,
                            .signature = outer->signature,
                            .awaited = -1,
                            .context = outer->context,
                            .started = true };
}

ucc_status_t ucc_request_advance(ucc_request_t *outer, ucc_request_t *inner)
{
    ucc_status_t status = inner->algorithm->progress(inner);
    if (status == UCC_INPROGRESS && inner->awaited >= 0)
        outer->awaited = (int)inner->team->members[inner->awaited];
    return status;
}

ucc_status_t ucc_siding_for(ucc_team_t *team, uint64_t name, ucc_team_t **made)
{
    uint64_t key = ucc_mix(~team->node.key, ~name);
    if ((*made = ucc_team_find(team->context, key)))
        return UCC_OK;
    ucc_team_t *siding = subteam_open(team, team->size, team->rank);
    if (!siding)
        return UCC_ERR_NO_MEMORY;
    for (unsigned rank = 0; rank < team->size; rank++)
        enrol(siding, rank, rank);
    siding->node.key = key;
    siding->is_late = true;
    ucc_status_t status = ucc_team_join(siding);
    if (status == UCC_OK)
        *made = siding;
    else
        ucc_team_close(siding);
    return status;
}

/* Which member of the active set a rank is; UINT64_MAX if none. */
static uint64_t member_number(const ucc_coll_args_t *args, uint64_t rank)
{
    int64_t distance = (int64_t)rank - (int64_t)args->active_set.start;
    int64_t stride = args->active_set.size == 1 ? 1 : args->active_set.stride;
    uint64_t number = distance / stride;
    return distance % stride || number >= args->active_set.size ? UINT64_MAX : number;
}

static bool fits(const ucc_team_t *team, const ucc_coll_args_t *args)
{
    uint64_t start = args->active_set.start, size = args->active_set.size;
    int64_t stride = args->active_set.stride, ranks = team->size;
    if (start >= team->size || !size || size > team->size)
        return false;
    return size == 1 || (stride && stride > -ranks && stride < ranks &&
                         start + (size - 1) * stride < team->size);
}

static ucc_status_t admit(ucc_team_t *subset, uint64_t key, ucc_team_t **made)
{
    ucc_status_t status = ucc_team_lay_out(subset);
    if (status == UCC_OK)
        status =
            ucc_status_from_ucs(ucs_hash_add(&subset->context->teams_by_key, &subset->node, key));
    if (status == UCC_OK)
        *made = subset;
    else
        ucc_team_close(subset);
    return status;
}

static ucc_status_t subset_open(ucc_team_t *team, const ucc_coll_args_t *args, uint64_t key,
                                ucc_team_t **made)
{
    ucc_team_t *subset = subteam_open(team, args->active_set.size, member_number(args, team->rank));
    if (!subset)
        return UCC_ERR_NO_MEMORY;
    for (unsigned i = 0; i < subset->size; i++)
        enrol(subset, i, args->active_set.start + i * (uint64_t)args->active_set.stride);
    return admit(subset, key, made);
}

ucc_status_t ucc_subset_by_place(ucc_team_t *team, unsigned first, unsigned stride, unsigned size,
                                 ucc_team_t **made)
{
    ucc_team_t *subset = subteam_open(team, size, (team->place - first) / stride);
    if (!subset)
        return UCC_ERR_NO_MEMORY;
    for (unsigned i = 0; i < size; i++)
        enrol(subset, i, team->order[first + i * stride]);
    return admit(subset, ucc_mix(ucc_mix(~team->node.key, first), stride), made);
}

ucc_status_t ucc_subset_for(ucc_team_t *team, ucc_coll_args_t *args, ucc_team_t **subset)
{
    if (!fits(team, args))
        return ucc_fail(UCC_ERR_INVALID_PARAM,
                        "a team of %u ranks has no active set of %" PRIu64 " from rank %" PRIu64
                        " in strides of %" PRId64,
                        team->size, args->active_set.size, args->active_set.start,
                        args->active_set.stride);
    if (member_number(args, team->rank) == UINT64_MAX)
        return ucc_fail(UCC_ERR_INVALID_PARAM, "the active set leaves out the calling rank, %u",
                        team->rank);
    if (args->coll_type & UCC_ROOTED) {
        uint64_t root = args->root < team->size ? member_number(args, args->root) : UINT64_MAX;
        if (root == UINT64_MAX)
            return ucc_fail(UCC_ERR_INVALID_PARAM, "the active set leaves out the root, %" PRIu64,
                            args->root);
        args->root = root;
    }

    uint64_t key = ucc_mix(team->node.key, args->mask & UCC_COLL_ARGS_FIELD_TAG ? args->tag : 0);
    key = ucc_mix(ucc_mix(ucc_mix(key, args->active_set.start), args->active_set.stride),
                  args->active_set.size);
    *subset = ucc_team_find(team->context, key);
    return *subset ? UCC_OK : subset_open(team, args, key, subset);
}
