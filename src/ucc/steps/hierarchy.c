/* Collectives in three stages: up to each host's leaders, across the leaders, and down again. Each
 * stage is a call in a part of the team, by whichever algorithm is cheapest there. A long call goes
 * through them in pieces, so that the hosts work on two while the network carries a third. */
#include "ucc/steps/hierarchy.h"

#include "ucc/select.h"
#include "ucc/steps/steps.h"

#define ROUNDS 8
#define LEAST_ROUND (1 << 20)
#define LEAST_LANE (4 << 10)

ucc_pace_t ucc_pace(const ucc_team_t *team, size_t bytes, unsigned root, size_t least_round,
                    size_t least_lane)
{
    size_t round = ucc_slice_bytes(bytes, ucs_max(ucs_min(bytes / least_round, ROUNDS), 1));
    ucc_pace_t pace = { .lanes = ucs_max(ucs_min(round / least_lane, team->smallest_host), 1) };
    pace.piece_bytes = ucc_slice_bytes(round, pace.lanes);
    pace.rounds = (unsigned)ucc_chunks(bytes, pace.piece_bytes * pace.lanes);
    unsigned place = team->adjacent ? root : 0;
    while (team->order[place] != root)
        place++;
    while (team->starts[pace.root_host + 1] <= place)
        pace.root_host++;
    pace.root_index = place - team->starts[pace.root_host];
    return pace;
}

static ucc_pace_t pipeline_pace(const ucc_team_t *team, size_t bytes, unsigned root)
{
    return ucc_pace(team, bytes, root, LEAST_ROUND, LEAST_LANE);
}

static void up(const ucc_shape_t *shape, ucc_span_t all, ucc_span_t own, ucc_step_t *step)
{
    ucc_coll_type_t kind = shape->call.kind & UCC_NO_DATA ? UCC_COLL_TYPE_FANIN
                           : shape->pace.lanes == 1       ? UCC_COLL_TYPE_REDUCE
                                                          : UCC_COLL_TYPE_REDUCE_SCATTERV;
    ucc_step_call(shape->team, UCC_PART_HOST, kind, 0, (ucc_span_t){ UCC_SRC, all.range }, own,
                  step);
}

static void across(const ucc_shape_t *shape, ucc_span_t own, ucc_step_t *step)
{
    if (ucc_own_index(shape->team) < shape->pace.lanes)
        ucc_step_call(shape->team, UCC_PART_LEADERS, shape->call.kind, shape->pace.root_host, own,
                      own, step);
}

static void down(const ucc_shape_t *shape, ucc_span_t all, ucc_span_t own, ucc_step_t *step)
{
    const ucc_team_t *team = shape->team;
    const ucc_pace_t *pace = &shape->pace;
    unsigned kind = shape->call.kind;
    if (!(kind & UCC_TO_ROOT) && pace->lanes == 1)
        ucc_step_share(shape, 0, all, step);
    else if (!(kind & UCC_TO_ROOT))
        ucc_step_call(team, UCC_PART_HOST, UCC_COLL_TYPE_ALLGATHERV, 0, own, all, step);
    else if (team->host == pace->root_host && (pace->root_index || pace->lanes > 1))
        ucc_step_call(team, UCC_PART_HOST,
                      pace->piece_bytes ? UCC_COLL_TYPE_GATHERV : UCC_COLL_TYPE_FANIN,
                      pace->root_index, own, all, step);
}

/* In each beat, every stage works on the round that the stage before it had in the last. The
 * network starts first, and a result goes down before the next input comes up. */
static bool pipeline_step(const ucc_shape_t *shape, unsigned i, ucc_step_t *step)
{
    enum { ACROSS, DOWN, UP, STAGES };
    const ucc_pace_t *pace = &shape->pace;
    unsigned stage = i % STAGES, beat = i / STAGES, round = beat - (stage + 1) % STAGES;
    if (round < pace->rounds) {
        unsigned lane = ucs_min(ucc_own_index(shape->team), pace->lanes);
        ucc_span_t all = ucc_pieces(shape, round, 0, pace->lanes);
        ucc_span_t own = ucc_pieces(shape, round, lane, lane < pace->lanes);
        if (stage == ACROSS)
            across(shape, own, step);
        else
            (stage == UP ? up : down)(shape, all, own, step);
        step->stride = pace->piece_bytes;
    }
    step->waits = stage == ACROSS;
    return beat < pace->rounds + 2;
}

/* An allgather collects its blocks host by host: in DST, if that is where they belong. It is for
 * short ones, so it has one leader and one piece. */
static bool packs_in_place(const ucc_shape_t *shape)
{
    return shape->team->adjacent && !shape->packed;
}

static bool allgather_step(const ucc_shape_t *shape, unsigned i, ucc_step_t *step)
{
    enum { UP, ACROSS, DOWN, DELIVER };
    const ucc_team_t *team = shape->team;
    ucc_span_t all = ucc_span(packs_in_place(shape) ? UCC_DST : UCC_SCRATCH, 0, shape->call.bytes);
    size_t first = ucc_packed(shape, team->starts[team->host]);
    ucc_span_t own =
        ucc_span(all.buffer, first, ucc_packed(shape, team->starts[team->host + 1]) - first);
    if (i == UP)
        ucc_step_call(team, UCC_PART_HOST, UCC_COLL_TYPE_GATHERV, 0,
                      (ucc_span_t){ UCC_SRC, ucc_call_sent(&shape->call, 0) }, all, step);
    else if (i == ACROSS && !ucc_own_index(team))
        ucc_step_call(team, UCC_PART_LEADERS, UCC_COLL_TYPE_ALLGATHERV, 0, own, all, step);
    else if (i == DOWN)
        ucc_step_share(shape, 0, all, step);
    else if (i >= DELIVER && i < DELIVER + team->size)
        ucc_step_deliver(shape, i - DELIVER, ucc_packed(shape, i - DELIVER), step);
    step->waits = true;
    return i < DELIVER + (packs_in_place(shape) ? 0 : team->size);
}

static size_t allgather_scratch(const ucc_shape_t *shape)
{
    return packs_in_place(shape) ? 0 : shape->call.bytes;
}

double ucc_leaders_cost(const ucc_team_t *team, const ucc_call_t *call, unsigned sharers)
{
    ucc_team_t leaders = *team->parts[UCC_PART_LEADERS];
    int row = ucc_select_anew(&leaders, call);
    leaders.costs.sharers = sharers;
    return ucc_algorithms[row]->cost(&leaders, call);
}

static double hierarchy_cost(const ucc_team_t *team, const ucc_call_t *call)
{
    if (call->kind & UCC_FROM_ROOT)
        return ucc_spread_cost(team, call);
    if (!team->parts[UCC_PART_LEADERS])
        return INFINITY;
    ucc_call_t piece = *call;
    if (call->kind & UCC_GATHERS) {
        piece.kind = UCC_COLL_TYPE_ALLGATHERV;
        return ucc_pass_cost(team, (double)call->bytes / team->hosts) +
               ucc_leaders_cost(team, &piece, 1) + ucc_pass_cost(team, call->bytes);
    }
    /* Further leaders may all share one link, so they are not counted on. */
    double bytes = ucc_partial_bytes(team, call, UCC_HOST_PARTIALS);
    ucc_pace_t pace = pipeline_pace(team, (size_t)fmin(bytes, UCC_HIERARCHY_CHUNK), 0);
    piece.bytes = (size_t)fmin(bytes, (double)pace.piece_bytes * pace.lanes);
    piece.kind = call->kind & UCC_SCATTERS ? UCC_COLL_TYPE_ALLREDUCE : call->kind;
    if (call->op == UCC_OP_AVG)
        piece.datatype = UCC_DT_INT8, piece.op = UCC_OP_SUM;
    return ucc_beats_cost(bytes > piece.bytes ? bytes / piece.bytes : 1,
                          ucc_leaders_cost(team, &piece, 1), 2 * ucc_pass_cost(team, piece.bytes));
}

static ucc_status_t hierarchy_progress(ucc_request_t *request)
{
    static const ucc_plan_t allgather = { allgather_step, allgather_scratch };
    static const ucc_plan_t pipeline = { pipeline_step, NULL, UCC_HIERARCHY_CHUNK,
                                         UCC_HOST_PARTIALS, pipeline_pace };
    unsigned kind = request->call.kind;
    return ucc_steps_run(request, kind & UCC_FROM_ROOT ? &ucc_spread
                                  : kind & UCC_GATHERS ? &allgather
                                                       : &pipeline);
}

const ucc_algorithm_t ucc_hierarchy = { "hierarchy",
                                        UCC_NO_DATA | UCC_REDUCES | UCC_ALLGATHERS |
                                            UCC_COLL_TYPE_BCAST,
                                        UCC_HOST_MEMORY, hierarchy_cost, hierarchy_progress };
