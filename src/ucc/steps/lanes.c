/* Collectives with a short block for each rank, on hosts that have equally many ranks. Those in the
 * same place on all hosts are a lane. A call is one call within each host and one within each lane,
 * so that every rank shares the work of the network, and a block crosses it in as few steps as if
 * each host had one rank. */
#include "ucc/steps/hierarchy.h"
#include "ucc/steps/steps.h"

/* Nothing is pipelined, so the copies should stay in a core's cache. */
#define MOST_BYTES (512 << 10)

/* The scratch space has two areas, each with a block for each rank. */
enum { FIRST, SECOND, AREAS };

static ucc_span_t blocks(const ucc_shape_t *shape, unsigned area, size_t first, size_t count)
{
    return ucc_span(UCC_SCRATCH, area * shape->call.bytes + first * shape->largest,
                    count * shape->largest);
}

/* The block of the rank at `place`, where they lie lane by lane. */
static ucc_span_t by_lane(const ucc_shape_t *shape, unsigned area, unsigned place)
{
    unsigned lanes = shape->team->fullest_host;
    return blocks(shape, area, place % lanes * shape->team->hosts + place / lanes, 1);
}

static void call(const ucc_shape_t *shape, ucc_part_t part, ucc_span_t source, ucc_span_t target,
                 ucc_step_t *step)
{
    ucc_step_call(shape->team, part, shape->call.kind, 0, source, target, step);
    step->waits = true;
}

static bool allgather_step(const ucc_shape_t *shape, unsigned i, ucc_step_t *step)
{
    enum { ACROSS, WITHIN, DELIVER };
    const ucc_team_t *team = shape->team;
    ucc_span_t lane = blocks(shape, FIRST, (size_t)ucc_own_index(team) * team->hosts, team->hosts);
    if (i == ACROSS)
        call(shape, UCC_PART_LEADERS, ucc_span(UCC_SRC, 0, shape->largest), lane, step);
    else if (i == WITHIN)
        call(shape, UCC_PART_HOST, lane, blocks(shape, FIRST, 0, team->size), step);
    else if (i < DELIVER + team->size)
        ucc_step_deliver(shape, i - DELIVER, by_lane(shape, FIRST, i - DELIVER).range.offset, step);
    step->waits = true;
    return i < DELIVER + team->size;
}

/* The first steps of the other two: each rank gets all that its host has for its lane. */
static void hand_over(const ucc_shape_t *shape, unsigned i, size_t count, ucc_step_t *step)
{
    if (i < shape->size)
        *step =
            (ucc_step_t){ UCC_COPY,
                          .source = { UCC_SRC, ucc_call_sent(&shape->call, shape->team->order[i]) },
                          .target = by_lane(shape, FIRST, i) };
    else
        call(shape, UCC_PART_HOST, blocks(shape, FIRST, 0, shape->size),
             blocks(shape, SECOND, 0, count), step);
}

static bool reduce_step(const ucc_shape_t *shape, unsigned i, ucc_step_t *step)
{
    unsigned hosts = shape->team->hosts;
    if (i <= shape->size)
        hand_over(shape, i, hosts, step);
    else
        call(shape, UCC_PART_LEADERS, blocks(shape, SECOND, 0, hosts),
             ucc_span(UCC_DST, 0, shape->largest), step);
    return i <= shape->size + 1;
}

/* What was handed over lies sender by sender, and has to cross host by host. */
static bool alltoall_step(const ucc_shape_t *shape, unsigned i, ucc_step_t *step)
{
    enum { HAND_OVER, CROSS, DELIVER };
    unsigned size = shape->size, stage = i / (size + 1), j = i % (size + 1);
    if (stage == HAND_OVER)
        hand_over(shape, j, size, step);
    else if (stage == CROSS && j < size)
        *step = (ucc_step_t){ UCC_COPY, .source = by_lane(shape, SECOND, j),
                              .target = blocks(shape, FIRST, j, 1) };
    else if (stage == CROSS)
        call(shape, UCC_PART_LEADERS, blocks(shape, FIRST, 0, size), blocks(shape, SECOND, 0, size),
             step);
    else if (j < size)
        ucc_step_deliver(shape, j, blocks(shape, SECOND, j, 1).range.offset, step);
    step->waits = true;
    return stage < DELIVER || j < size;
}

static size_t lanes_scratch(const ucc_shape_t *shape)
{
    return (shape->call.kind & UCC_SCATTERS ? AREAS : 1) * shape->call.bytes;
}

static double lanes_cost(const ucc_team_t *team, const ucc_call_t *call)
{
    /* An average would have to leave its host in a wider type. */
    if (!team->parts[UCC_PART_HOST] || team->smallest_host != team->fullest_host ||
        call->op == UCC_OP_AVG || call->bytes > MOST_BYTES)
        return INFINITY;
    bool trades = call->kind == UCC_COLL_TYPE_ALLTOALL;
    unsigned lanes = team->fullest_host;
    ucc_call_t lane = *call;
    lane.in_place = false;
    lane.bytes = trades ? call->bytes : call->bytes / lanes;
    /* An all-to-all counts the link as ucp_direct does. */
    unsigned sharers = trades ? lanes : (unsigned)ucc_chunks(lanes, ucc_busy_lanes(lanes));
    /* A copy in the cache is a quarter of a pass. Each further lane's messages delay the rest. */
    double copied = (trades ? 3.0 : 1.0) * call->bytes;
    return ucc_leaders_cost(team, &lane, sharers) + ucc_pass_cost(team, call->bytes + copied / 4) +
           (lanes - 1) * team->costs.message.fixed / 12;
}

static ucc_status_t lanes_progress(ucc_request_t *request)
{
    static const ucc_plan_t allgather = { allgather_step, lanes_scratch };
    static const ucc_plan_t reduction = { reduce_step, lanes_scratch };
    static const ucc_plan_t alltoall = { alltoall_step, lanes_scratch };
    unsigned kind = request->call.kind;
    return ucc_steps_run(request, kind & UCC_REDUCES    ? &reduction
                                  : kind & UCC_SCATTERS ? &alltoall
                                                        : &allgather);
}

const ucc_algorithm_t ucc_lanes = { "lanes",
                                    UCC_COLL_TYPE_ALLGATHER | UCC_COLL_TYPE_REDUCE_SCATTER |
                                        UCC_COLL_TYPE_ALLTOALL,
                                    UCC_HOST_MEMORY, lanes_cost, lanes_progress };
