/* Turns a group of calls into work on streams. */
#include "ucc/lib.h"
#include "ucc/stream/team.h"

static double alone_cost(const ucc_stream_team_t *st, const ucc_stream_call_t *call)
{
    return st->size == 1 ? 2000 + (double)call->block / 1350 : INFINITY;
}

static void alone_enqueue(ucc_stream_team_t *st, const ucc_stream_call_t *call)
{
    ucc_stage_in(st, call, (ucc_range_t){ 0, call->block }, call->dst);
}

static const ucc_route_t alone = { alone_cost, alone_enqueue };
static const ucc_route_t *const routes[] = { [UCS_GPU_ROUTE_AUTO] = &alone,
                                             [UCS_GPU_ROUTE_LEAD] = &ucc_route_lead,
                                             [UCS_GPU_ROUTE_RELAY] = &ucc_route_relay,
                                             [UCS_GPU_ROUTE_ONE_SHOT] = &ucc_route_one_shot,
                                             [UCS_GPU_ROUTE_TWO_SHOT] = &ucc_route_two_shot,
                                             [UCS_GPU_ROUTE_DIRECT] = &ucc_route_direct,
                                             [UCS_GPU_ROUTE_HIERARCHY] = &ucc_route_hierarchy };

static const ucc_route_t *route_for(const ucc_stream_team_t *st, const ucc_stream_call_t *call)
{
    const ucc_route_t *best = NULL;
    double least = INFINITY;
    for (size_t i = 0; i < sizeof routes / sizeof *routes; i++) {
        double cost = routes[i]->cost(st, call);
        if (i == st->route && cost < INFINITY)
            return routes[i];
        if (!best || cost < least)
            best = routes[i], least = cost;
    }
    return best;
}

double ucc_stream_team_cost(const ucc_stream_team_t *st, const ucc_stream_call_t *calls,
                            size_t count)
{
    double sum = 0;
    for (const ucc_stream_call_t *call = calls; call < calls + count; call++)
        sum += call->role == UCC_STREAM_COLLECTIVE ? route_for(st, call)->cost(st, call)
                                                   : ucc_message_cost(st, call);
    return sum;
}

/* Ranks that disagree may pick different routes, so all calls meet on the team's nearest. */
static void enqueue_collective(ucc_stream_team_t *st, const ucc_stream_call_t *call)
{
    const ucc_route_t *route = route_for(st, call);
    const ucc_route_t *nearest = st->size == 1    ? &alone
                                 : st->mesh.is_on ? &ucc_route_one_shot
                                 : st->is_led     ? &ucc_route_lead
                                                  : &ucc_route_relay;
    ucc_script_use(st, call->stream);
    if (nearest->compare && route->compare != nearest->compare)
        nearest->compare(st, call);
    route->enqueue(st, call);
}

static void enqueue(ucc_stream_team_t *st, ucc_group_t group)
{
    st->script.may_be_pageable = false;
    for (const ucc_stream_call_t *call = group.first; call < group.end; call++)
        st->script.may_be_pageable |= call->is_pageable;
    ucc_messages_t messages = ucc_messages_begin(st, group);
    for (const ucc_stream_call_t *call = group.first; call < group.end; call++)
        if (call->role == UCC_STREAM_COLLECTIVE)
            enqueue_collective(st, call);
    ucc_messages_end(st, &messages);
    if (st->params.marks_ends && st->script.has_stream)
        ucc_script_mark(st);
    ucc_script_end(st);
}

ucc_status_t ucc_stream_team_submit(ucc_stream_team_t *st, const ucc_stream_call_t *calls,
                                    size_t count)
{
    ucc_group_t group = { calls, calls + count };
    ucc_status_t status = ucc_stream_team_test(st);
    for (size_t i = 0; status == UCC_OK && i < count; i++)
        if (calls[i].block > UCC_STREAM_MAX_BLOCK / ucc_stream_width(st, &calls[i]))
            status = ucc_fail(UCC_ERR_INVALID_PARAM, "a buffer is 8 TiB or more");
    if (status == UCC_OK)
        status = ucc_messages_check(st, group);
    if (status != UCC_OK)
        return status;

    ucc_noise_begin();
    if (ucc_stream_enter(st)) {
        enqueue(st, group);
        ucc_stream_exit(st);
    }
    ucc_noise_end();
    return __atomic_load_n(&st->status, __ATOMIC_ACQUIRE);
}

bool ucc_stream_team_follow(ucc_stream_team_t *st, ucs_gpu_stream_t *stream)
{
    bool is_eager = false;
    ucc_noise_begin();
    if (ucc_stream_team_test(st) == UCC_OK && ucc_stream_enter(st)) {
        ucc_script_use(st, stream);
        ucc_script_end(st);
        is_eager = !st->script.capture;
        ucc_stream_exit(st);
    }
    ucc_noise_end();
    return is_eager;
}
