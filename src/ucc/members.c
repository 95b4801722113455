/* The members of a team that has no channel of its own, and the key that they all arrive at. */
#include "ucc/context.h"
#include "ucc/lib.h"

#include <inttypes.h>
#include <stdlib.h>

/* Counts the teams that were made of one list of members under one id. All members have made
 * equally many, so the count tells a team from its predecessors without a word being said. */
typedef struct {
    ucs_hash_node_t node;
    ucs_list_t link;
    uint64_t teams;
} group_t;

/* Between the keys of a group's teams. Keys that are derived from them by small numbers differ. */
#define KEY_STRIDE 0x100000001

ucc_status_t ucc_members_make_key(ucc_team_t *team, const ucc_team_params_t *params)
{
    ucc_context_t *context = team->context;
    uint64_t key = ucc_mix(params->mask & UCC_TEAM_PARAM_FIELD_ID ? params->id : 0, team->size);
    for (unsigned rank = 0; rank < team->size; rank++)
        key = ucc_mix(key, team->peers[rank]->card.id);
    ucs_hash_node_t *node = ucs_hash_find(&context->groups_by_key, key);
    group_t *group = node ? ucs_container_of(node, group_t, node) : calloc(1, sizeof *group);
    if (!node) {
        if (!group || ucs_hash_add(&context->groups_by_key, &group->node, key) != UCS_OK) {
            free(group);
            return UCC_ERR_NO_MEMORY;
        }
        ucs_list_append(&context->groups, &group->link);
    }
    team->node.key = key + group->teams++ * KEY_STRIDE;
    return UCC_OK;
}

bool ucc_groups_include(const ucc_context_t *context, uint64_t key)
{
    ucs_list_for_each (link, &context->groups) {
        const group_t *group = ucs_container_of(link, group_t, link);
        uint64_t distance = key - group->node.key;
        if (distance % KEY_STRIDE == 0 && distance / KEY_STRIDE < group->teams)
            return true;
    }
    return false;
}

void ucc_groups_close(ucc_context_t *context)
{
    ucs_list_for_each_safe (link, &context->groups)
        free(ucs_container_of(link, group_t, link));
    ucs_hash_close(&context->groups_by_key);
}

/* UINT64_MAX if the map is not one. */
static uint64_t map_rank(const ucc_ep_map_t *map, unsigned rank)
{
    if (map->type == UCC_EP_MAP_FULL)
        return rank;
    if (map->type == UCC_EP_MAP_STRIDED)
        return map->strided.start + rank * (uint64_t)map->strided.stride;
    if (map->type == UCC_EP_MAP_CB && map->cb.cb)
        return map->cb.cb(rank, map->cb.cb_ctx);
    if (map->type == UCC_EP_MAP_ARRAY && map->array.map && map->array.elem_size == 4)
        return ((const uint32_t *)map->array.map)[rank];
    if (map->type == UCC_EP_MAP_ARRAY && map->array.map && map->array.elem_size == 8)
        return ((const uint64_t *)map->array.map)[rank];
    return UINT64_MAX;
}

static ucc_ep_map_t map_of(const ucc_team_params_t *params, unsigned world_size)
{
    if (params->mask & UCC_TEAM_PARAM_FIELD_EP_MAP)
        return params->ep_map;
    uint64_t size = params->mask & UCC_TEAM_PARAM_FIELD_TEAM_SIZE ? params->team_size : world_size;
    if (params->mask & UCC_TEAM_PARAM_FIELD_EP_LIST)
        return (ucc_ep_map_t){ UCC_EP_MAP_ARRAY, size, .array = { params->ep_list, 8 } };
    return (ucc_ep_map_t){ UCC_EP_MAP_FULL, size };
}

static ucc_status_t look_up(ucc_team_t *team, const ucc_ep_map_t *map, bool *seen)
{
    const ucc_context_t *context = team->context;
    team->rank = team->size;
    for (unsigned rank = 0; rank < team->size; rank++) {
        uint64_t index = map_rank(map, rank);
        if (index >= context->world_size)
            return ucc_fail(UCC_ERR_INVALID_PARAM,
                            "the team's map gives its rank %u none of the context's %u ranks", rank,
                            context->world_size);
        if (seen[index])
            return ucc_fail(UCC_ERR_INVALID_PARAM,
                            "the team's map has the context's rank %" PRIu64 " twice", index);
        seen[index] = true;
        team->peers[rank] = context->world[index];
        if (team->peers[rank] == context->self)
            team->rank = rank;
    }
    if (team->rank == team->size)
        return ucc_fail(UCC_ERR_INVALID_PARAM, "the team's map leaves out the calling rank");
    return UCC_OK;
}

ucc_status_t ucc_members_from_map(ucc_team_t *team, const ucc_team_params_t *params)
{
    ucc_context_t *context = team->context;
    ucc_ep_map_t map = map_of(params, context->world_size);
    if (team->declines)
        map.ep_num = 1;
    if (map.ep_num != 1 && !context->world)
        return ucc_fail(UCC_ERR_INVALID_PARAM,
                        "either a team or its context needs an out-of-band channel");
    if (!map.ep_num || map.ep_num > ucs_max(context->world_size, 1))
        return ucc_fail(UCC_ERR_INVALID_PARAM,
                        "a context of %u ranks cannot have a team of %" PRIu64, context->world_size,
                        map.ep_num);
    team->size = map.ep_num;
    team->peers = calloc(team->size, sizeof *team->peers);
    bool *seen = calloc(context->world_size + 1, sizeof *seen);
    ucc_status_t status = team->peers && seen ? UCC_OK : UCC_ERR_NO_MEMORY;
    if (status == UCC_OK && (!context->world || team->declines))
        team->peers[0] = context->self;
    else if (status == UCC_OK)
        status = look_up(team, &map, seen);
    free(seen);
    if (status == UCC_OK && !team->declines)
        status = ucc_members_check_rank(team, params);
    return status;
}

ucc_status_t ucc_members_check_rank(const ucc_team_t *team, const ucc_team_params_t *params)
{
    uint64_t fields = UCC_TEAM_PARAM_FIELD_EP | UCC_TEAM_PARAM_FIELD_EP_RANGE;
    if ((params->mask & fields) == fields && params->ep_range == UCC_COLLECTIVE_EP_RANGE_CONTIG &&
        params->ep != team->rank)
        return ucc_fail(UCC_ERR_INVALID_PARAM,
                        "the team's ep is %" PRIu64 ", but its channel or map makes this rank %u",
                        params->ep, team->rank);
    return UCC_OK;
}
