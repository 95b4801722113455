/* A broadcast down a tree of hosts. A piece enters each host once, through the rank that leads its
 * lane, and is shared there.
 *
 * Many pieces follow each other down a chain, so that no link carries a byte twice; or, where that
 * would take too long to fill, down a binary tree. A lone piece goes to several hosts at once, each
 * time from another rank. */
#include "ucc/steps/hierarchy.h"

#define LEAST_ROUND (256 << 10)
#define LEAST_LANE (32 << 10)
#define MOST_SENDERS 8

/* Each host has up to `children`, and a piece goes to them from `senders` of its ranks in turn. */
static ucc_pace_t spread_pace(const ucc_team_t *team, size_t bytes, unsigned root)
{
    ucc_pace_t pace = ucc_pace(team, bytes, root, LEAST_ROUND, LEAST_LANE);
    if (pace.lanes * pace.rounds > 1) {
        pace.senders = 1;
        pace.children = team->hosts <= pace.rounds + 2 * ucc_levels(team->hosts) ? 1 : 2;
    } else {
        pace.senders = ucs_min(team->smallest_host, MOST_SENDERS);
        pace.children = ucs_max(ucs_min(pace.senders, LEAST_LANE / (bytes + 1)), 2);
    }
    return pace;
}

/* A beat has a step to receive, one for each child, and one to share each lane's piece. Hosts are
 * numbered from the root's on. */
static bool spread_step(const ucc_shape_t *shape, unsigned i, ucc_step_t *step)
{
    const ucc_team_t *team = shape->team;
    const ucc_pace_t *pace = &shape->pace;
    unsigned hosts = team->hosts, node = (team->host + hosts - pace->root_host) % hosts;
    unsigned steps = 1 + pace->children + pace->lanes, beat = i / steps, j = i % steps;
    bool receives = j == 0, shares = j > pace->children;
    unsigned me = ucc_own_index(team), child = node * pace->children + j;
    unsigned lane = shares ? j - 1 - pace->children : me < pace->lanes ? me : 0;
    /* Unless the rank that receives a piece is the only one to send it, it is shared first. */
    bool forwards = node && pace->senders == 1;
    unsigned round = beat - (receives ? 0 : shares || forwards ? 1 : 2);
    step->waits = receives;
    if (round >= pace->rounds)
        return beat < pace->rounds + 2;
    ucc_span_t piece = ucc_pieces(shape, round, lane, 1);
    if (shares) {
        ucc_step_share(shape, node ? lane : pace->root_index, piece, step);
    } else if (receives && node && me == lane) {
        unsigned parent = (pace->root_host + (node - 1) / pace->children) % hosts;
        step->from = ucc_rank_at(team, parent, lane + (node - 1) % pace->children % pace->senders);
        step->target = piece;
    } else if (!receives && child < hosts && me == lane + (j - 1) % pace->senders) {
        step->to = ucc_rank_at(team, (pace->root_host + child) % hosts, lane);
        step->source = piece;
    }
    return true;
}

const ucc_plan_t ucc_spread = { spread_step, .chunk_bytes = UCC_HIERARCHY_CHUNK,
                                .pace = spread_pace };

double ucc_spread_cost(const ucc_team_t *team, const ucc_call_t *call)
{
    if (team->hosts == 1 || !(ucc_is_flat(team) || team->parts[UCC_PART_HOST]))
        return INFINITY;
    size_t bytes = ucs_min(call->bytes, UCC_HIERARCHY_CHUNK);
    const ucc_pace_t pace = spread_pace(team, bytes, 0);
    const uct_cost_t *message = &team->costs.message;
    unsigned depth = 0, children = ucs_min(pace.children, team->hosts - 1);
    for (unsigned node = team->hosts - 1; node; node = (node - 1) / pace.children)
        depth++;
    double round = (double)bytes / pace.rounds,
           byte = message->per_byte / ucc_busy_lanes(pace.lanes);
    double hop = ucc_chunks(children, pace.senders) * message->fixed + children * round * byte;
    double chunks = call->bytes > bytes ? (double)call->bytes / UCC_HIERARCHY_CHUNK : 1;
    return chunks * ucc_beats_cost(pace.rounds + depth - 1, hop, ucc_pass_cost(team, round));
}
