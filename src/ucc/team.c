/* The life of a team. */
#include "ucc/team.h"

#include "ucc/context.h"
#include "ucc/engine.h"
#include "ucc/lib.h"
#include "ucc/mpi.h"
#include "ucc/roll_call.h"
#include "ucc/steps/steps.h"

#include <stdlib.h>

typedef struct ucc_attached {
    struct ucc_attached *next;
    const ucc_attachment_t *kind;
    max_align_t state[];
} attached_t;

void *ucc_team_attachment(ucc_team_t *team, const ucc_attachment_t *kind)
{
    attached_t *attached = team->attached;
    while (attached && attached->kind != kind)
        attached = attached->next;
    if (!attached) {
        attached = calloc(1, sizeof *attached + kind->size);
        if (!attached)
            return NULL;
        attached->kind = kind;
        attached->next = team->attached;
        team->attached = attached;
    }
    return attached->state;
}

ucc_team_t *ucc_team_open(ucc_context_t *context)
{
    ucc_team_t *team = calloc(1, sizeof *team);
    if (!team)
        return NULL;
    team->context = context;
    team->status = UCC_INPROGRESS;
    team->history = team->first_history;
    team->history_mask = UCC_FIRST_HISTORY - 1;
    ucs_list_t *lists[] = { &team->queue, &team->busy, &team->subteams, &team->link };
    for (size_t i = 0; i < sizeof lists / sizeof *lists; i++)
        ucs_list_init(lists[i]);
    return team;
}

void ucc_team_lengthen_history(ucc_team_t *team)
{
    bool is_short = team->history == team->first_history;
    ucc_signature_t *history = is_short ? calloc(UCC_HISTORY, sizeof *history) : NULL;
    if (history) {
        team->history = memcpy(history, team->first_history, sizeof team->first_history);
        team->history_mask = UCC_HISTORY - 1;
    }
}

void ucc_team_close(ucc_team_t *team)
{
    ucs_list_for_each_safe (link, &team->subteams)
        ucc_team_close(ucs_container_of(link, ucc_team_t, link));
    for (attached_t *attached; (attached = team->attached);) {
        if (attached->kind->close)
            attached->kind->close(team, attached->state);
        team->attached = attached->next;
        free(attached);
    }
    if (team->node.link.next)
        ucs_hash_remove(&team->context->teams_by_key, &team->node);
    ucs_list_remove(&team->link);
    ucc_runner_free(team->runner);
    ucc_roll_call_free(team->roll_call);
    if (team->history != team->first_history)
        free(team->history);
    free(team->last_choices);
    free(team->split);
    free(team->peers);
    free(team->order);
    free(team->members);
    free(team->heard);
    free(team->eps);
    free(team->reason);
    free(team);
}

ucc_status_t ucc_team_hand_out(ucc_team_t *team, ucc_status_t status, ucc_team_h *made)
{
    if (status == UCC_OK) {
        ucs_list_append(&team->context->teams, &team->link);
        *made = team;
    } else {
        ucc_team_close(team);
    }
    return status;
}

static ucc_status_t members_from_channel(ucc_team_t *team, const ucc_team_params_t *params)
{
    ucc_status_t status = ucc_oob_check(&params->oob);
    if (status != UCC_OK)
        return status;
    team->rank = params->oob.oob_ep;
    team->size = params->oob.n_oob_eps;
    team->peers = calloc(team->size, sizeof *team->peers);
    status = team->peers ? ucc_members_check_rank(team, params) : UCC_ERR_NO_MEMORY;
    if (status != UCC_OK)
        return status;
    return ucc_roll_call_start(team->context, &params->oob, false, &team->roll_call);
}

ucc_status_t ucc_team_create_post(ucc_context_h *contexts, uint32_t context_count,
                                  const ucc_team_params_t *params, ucc_team_h *made)
{
    if (!contexts || !context_count || !contexts[0] || !params || !made)
        return ucc_fail_null(__func__);
    if (context_count > 1)
        return ucc_fail(UCC_ERR_NOT_SUPPORTED, "a team has one context, not %u", context_count);
    if (params->mask & UCC_TEAM_PARAM_FIELD_ORDERING &&
        params->ordering != UCC_COLLECTIVE_POST_ORDERED &&
        params->ordering != UCC_COLLECTIVE_INIT_AND_POST_ORDERED)
        return ucc_fail(UCC_ERR_NOT_SUPPORTED, "a team's ranks must all post in the same order");

    ucc_context_t *context = contexts[0];
    ucc_team_t *team = ucc_team_open(context);
    if (!team)
        return UCC_ERR_NO_MEMORY;
    ucc_mpi_admit(team, params);
    ucc_status_t status = params->mask & UCC_TEAM_PARAM_FIELD_OOB
                              ? members_from_channel(team, params)
                              : ucc_members_from_map(team, params);

    ucc_context_lock(context);
    if (status == UCC_OK && !team->roll_call)
        status = ucc_members_make_key(team, params);
    if (status == UCC_OK && !team->roll_call)
        status = ucc_team_join(team);
    status = ucc_team_hand_out(team, status, made);
    ucc_context_unlock(context);
    return status;
}

static void end_roll_call(ucc_team_t *team, ucc_status_t status)
{
    ucc_context_lock(team->context);
    team->node.key = team->roll_call->all[0].nonce;
    ucc_peers_prune(team->context);
    if (status == UCC_OK)
        status = ucc_roll_call_peers(team->roll_call, team->context, team->peers);
    if (status == UCC_OK)
        status = ucc_team_join(team);
    if (status != UCC_OK)
        team->status = team->join.handle.status = status;
    ucc_roll_call_free(team->roll_call);
    team->roll_call = NULL;
    ucc_context_unlock(team->context);
}

ucc_status_t ucc_team_create_test(ucc_team_h team)
{
    if (!team)
        return ucc_fail_null(__func__);
    if (team->roll_call) {
        ucc_status_t status = ucc_roll_call_test(team->roll_call);
        if (status == UCC_INPROGRESS) {
            sched_yield();
            return status;
        }
        end_roll_call(team, status);
    }
    if (team->split)
        ucc_split_test(team);
    if (team->is_late)
        return UCC_OK;
    ucc_context_progress(team->context);
    return __atomic_load_n(&team->join.handle.status, __ATOMIC_ACQUIRE);
}

static bool is_busy(const ucc_team_t *team)
{
    bool busy = team->roll_call || team->split || team->triggered || ucc_engine_running(team);
    ucs_list_for_each (link, &team->subteams)
        busy |= is_busy(ucs_container_of(link, ucc_team_t, link));
    return busy;
}

static bool close_if_idle(ucc_team_t *team)
{
    bool busy = is_busy(team);
    if (!busy) {
        ucc_control_leave(team);
        ucc_team_close(team);
    }
    return !busy;
}

void ucc_teams_close_abandoned(ucc_context_t *context)
{
    ucs_list_for_each_safe (link, &context->teams) {
        ucc_team_t *team = ucs_container_of(link, ucc_team_t, link);
        if (team->abandoned && close_if_idle(team))
            context->abandoned_teams--;
    }
}

ucc_status_t ucc_team_destroy(ucc_team_h team)
{
    if (!team)
        return ucc_fail_null(__func__);
    ucc_context_t *context = team->context;
    ucc_context_lock(context);
    bool busy = !close_if_idle(team);
    /* MPI lets a program free a communicator on which calls are pending. */
    if (busy && context->under_mpi) {
        team->abandoned = true;
        context->abandoned_teams++;
        busy = false;
    }
    ucc_context_unlock(context);
    if (busy)
        return ucc_fail(UCC_ERR_INVALID_PARAM,
                        "%s: the team is still being made, or has a collective in flight",
                        __func__);
    return UCC_OK;
}

static uint64_t *list_eps(ucc_team_t *team)
{
    ucc_context_lock(team->context);
    if (!team->eps && (team->eps = calloc(team->size, sizeof *team->eps)))
        for (unsigned rank = 0; rank < team->size; rank++)
            team->eps[rank] = rank;
    ucc_context_unlock(team->context);
    return team->eps;
}

ucc_status_t ucc_team_get_attr(ucc_team_h team, ucc_team_attr_t *attr)
{
    if (!team || !attr)
        return ucc_fail_null(__func__);
    if (attr->mask & UCC_TEAM_ATTR_FIELD_POST_ORDERING)
        attr->ordering = UCC_COLLECTIVE_POST_ORDERED;
    if (attr->mask & UCC_TEAM_ATTR_FIELD_OUTSTANDING_CALLS)
        attr->outstanding_colls = UINT32_MAX;
    if (attr->mask & UCC_TEAM_ATTR_FIELD_EP)
        attr->ep = team->rank;
    if (attr->mask & UCC_TEAM_ATTR_FIELD_EP_RANGE)
        attr->ep_range = UCC_COLLECTIVE_EP_RANGE_CONTIG;
    if (attr->mask & UCC_TEAM_ATTR_FIELD_SYNC_TYPE)
        attr->sync_type = UCC_NO_SYNC_COLLECTIVES;
    if (attr->mask & UCC_TEAM_ATTR_FIELD_MEM_PARAMS)
        attr->mem_params = (ucc_mem_map_params_t){ 0 };
    if (attr->mask & UCC_TEAM_ATTR_FIELD_SIZE)
        attr->size = team->size;
    if (attr->mask & UCC_TEAM_ATTR_FIELD_EPS && !(attr->eps = list_eps(team)))
        return UCC_ERR_NO_MEMORY;
    return UCC_OK;
}
