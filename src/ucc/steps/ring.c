/* Allgather around a ring, in size - 1 steps of one block each. The ring passes through the ranks
 * host by host, so each block enters a host once. A broadcast first scatters slices. */
#include "ucc/steps/plan.h"
#include "ucc/steps/steps.h"

#define CHUNK_BYTES (16 << 20)

/* The rank so many places before this one; `count` <= size. */
static unsigned behind(const ucc_shape_t *shape, unsigned count)
{
    return shape->team->order[(shape->team->place + shape->size - count) % shape->size];
}

static ucc_span_t block(const ucc_shape_t *shape, unsigned rank)
{
    return (ucc_span_t){ UCC_DST, shape->call.kind & UCC_GATHERS
                                      ? ucc_call_received(&shape->call, rank)
                                      : ucc_slices(shape, shape->size, rank, rank + 1) };
}

static bool pass_on(const ucc_shape_t *shape, unsigned i, ucc_step_t *step)
{
    *step = (ucc_step_t){ .waits = true,
                          .to = behind(shape, shape->size - 1),
                          .from = behind(shape, 1),
                          .source = block(shape, behind(shape, i)),
                          .target = block(shape, behind(shape, i + 1)) };
    return i < shape->size - 1;
}

/* The own block is copied while the first messages travel. */
static bool allgather_step(const ucc_shape_t *shape, unsigned i, ucc_step_t *step)
{
    if (i == 1) {
        ucc_step_copy_own(shape, step);
        return true;
    }
    bool more = pass_on(shape, i ? i - 1 : 0, step);
    if (i == 0)
        step->source = (ucc_span_t){ UCC_SRC, ucc_call_sent(&shape->call, step->to) };
    return more;
}

static bool ring_step(const ucc_shape_t *shape, unsigned i, ucc_step_t *step)
{
    if (shape->call.kind & UCC_GATHERS)
        return allgather_step(shape, i, step);
    if (i <= shape->levels) {
        ucc_tree_scatter_slices(shape, i, step);
        return true;
    }
    bool more = pass_on(shape, i - shape->levels - 1, step);
    if (step->to == shape->call.root)
        step->source.buffer = UCC_NOWHERE;
    if (shape->rank == shape->call.root)
        step->target.buffer = UCC_NOWHERE;
    return more;
}

static double ring_cost(const ucc_team_t *team, const ucc_call_t *call)
{
    double others = team->size - 1, bytes = others * call->bytes / team->size / team->costs.sharers;
    if (call->kind & UCC_GATHERS)
        return ucc_steps_cost(team, others, bytes, 0);
    return ucc_steps_cost(team,
                          (ucc_levels(team->size) + others) * ucc_chunks(call->bytes, CHUNK_BYTES),
                          2 * bytes, 0);
}

static ucc_status_t ring_progress(ucc_request_t *request)
{
    static const ucc_plan_t plan = { ring_step, NULL, CHUNK_BYTES };
    return ucc_steps_run(request, &plan);
}

const ucc_algorithm_t ucc_ucp_ring = { "ucp_ring", UCC_ALLGATHERS | UCC_COLL_TYPE_BCAST,
                                       UCC_HOST_MEMORY, ring_cost, ring_progress };
