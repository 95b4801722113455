#include "ucc/mpi.h"

#include "ucc/request.h"

/* MPICH gives no name. But its first team, that of MPI_COMM_WORLD, has these fields and no others,
 * the id 0, and a map with a function that its type makes no use of. */
static bool is_mpich_world(const ucc_context_t *context, const ucc_team_params_t *params)
{
    return !context->has_prefix && !context->under_mpi &&
           params->mask == (UCC_TEAM_PARAM_FIELD_EP_MAP | UCC_TEAM_PARAM_FIELD_EP |
                            UCC_TEAM_PARAM_FIELD_EP_RANGE | UCC_TEAM_PARAM_FIELD_ID) &&
           !params->id && params->ep_map.type == UCC_EP_MAP_FULL && params->ep_map.cb.cb &&
           params->ep_map.cb.cb_ctx && ucs_list_is_empty(&context->teams);
}

/* Whether the team is for another communicator than MPI_COMM_WORLD. */
static bool is_derived(const ucc_team_params_t *params)
{
    return (params->mask & (UCC_TEAM_PARAM_FIELD_EP_MAP | UCC_TEAM_PARAM_FIELD_OOB)) ==
               UCC_TEAM_PARAM_FIELD_EP_MAP &&
           params->ep_map.type == UCC_EP_MAP_CB && params->ep_map.cb.cb;
}

/* MPICH numbers the processes of other jobs beyond those of its own. */
static bool spans_jobs(ucc_context_t *context, const ucc_ep_map_t *map)
{
    if (context->under_open_mpi)
        return ucc_open_mpi_spans_jobs(&context->open_mpi, map, context->world_size);
    for (uint64_t rank = 0; rank < map->ep_num; rank++)
        if (map->cb.cb(rank, map->cb.cb_ctx) >= context->world_size)
            return true;
    return false;
}

void ucc_mpi_admit(ucc_team_t *team, const ucc_team_params_t *params)
{
    ucc_context_t *context = team->context;
    if (is_mpich_world(context, params)) {
        context->under_mpi = true;
        /* Version 5.0 asks for a single thread even under MPI_THREAD_MULTIPLE. */
        context->threaded = true;
        /* It keeps a call from UCC on just those ranks that pass a derived type, and does not ask
         * what is offered. */
        if (context->offer != UCS_OFFER_ALL)
            context->withheld = ~(unsigned)UCC_SAFE_FOR_MPI;
    }
    team->is_late = context->under_mpi && is_derived(params);
    /* If a team is refused, Open MPI stops driving all others on that rank. It does fall back for
     * each call that is declined. */
    if (team->is_late && spans_jobs(context, &params->ep_map))
        team->declines = "its communicator has processes of several jobs";
}
