/* What the plans that tell hosts apart have in common. They work in beats: in each, the network
 * carries one piece while each host's ranks work on another, by calls in their part of the team. */
#ifndef UCC_STEPS_HIERARCHY_H
#define UCC_STEPS_HIERARCHY_H

#include "ucc/steps/plan.h"

#define UCC_HIERARCHY_CHUNK (16 << 20)

/* Short rounds fill the pipeline sooner, and long ones need fewer messages. So there are up to
 * eight, each of at least `least_round` bytes. One core does not fill a network, so from
 * `least_lane` bytes for each, several ranks of each host lead, each in a lane of its own pieces.
 */
ucc_pace_t ucc_pace(const ucc_team_t *team, size_t bytes, unsigned root, size_t least_round,
                    size_t least_lane);

/* So many pieces of a round in DST, from that of a lane on. */
UCS_INLINE ucc_span_t ucc_pieces(const ucc_shape_t *shape, unsigned round, unsigned lane,
                                 unsigned count)
{
    const ucc_pace_t *pace = &shape->pace;
    size_t bytes = shape->call.bytes;
    size_t offset = ucs_min(((size_t)round * pace->lanes + lane) * pace->piece_bytes, bytes);
    return ucc_span(UCC_DST, offset, ucs_min(count * pace->piece_bytes, bytes - offset));
}

UCS_INLINE unsigned ucc_rank_at(const ucc_team_t *team, unsigned host, unsigned index)
{
    return team->order[team->starts[host] + index];
}

UCS_INLINE unsigned ucc_own_index(const ucc_team_t *team)
{
    return team->place - team->starts[team->host];
}

/* States a call in a part. A rank passes only the buffers that it would use. */
UCS_INLINE void ucc_step_call(const ucc_team_t *team, ucc_part_t part, ucc_coll_type_t kind,
                              unsigned root, ucc_span_t source, ucc_span_t target, ucc_step_t *step)
{
    bool is_root = root == team->parts[part]->rank;
    *step = (ucc_step_t){ UCC_CALL, .part = part, .kind = kind, .root = root };
    if (is_root || !(kind & UCC_FROM_ROOT))
        step->source = source;
    if (is_root || !(kind & UCC_TO_ROOT))
        step->target = target;
}

/* Gives all ranks of the host the bytes that the one at `index` has. */
UCS_INLINE void ucc_step_share(const ucc_shape_t *shape, unsigned index, ucc_span_t span,
                               ucc_step_t *step)
{
    ucc_coll_type_t kind =
        shape->call.kind & UCC_NO_DATA ? UCC_COLL_TYPE_FANOUT : UCC_COLL_TYPE_BCAST;
    if (shape->team->parts[UCC_PART_HOST])
        ucc_step_call(shape->team, UCC_PART_HOST, kind, index, span, span, step);
}

/* The time of `beats` in which the network and the hosts each have their work. */
UCS_INLINE double ucc_beats_cost(double beats, double between, double within)
{
    return beats * fmax(between, within) + fmin(between, within);
}

/* The time of a call within a host. */
UCS_INLINE double ucc_pass_cost(const ucc_team_t *team, double bytes)
{
    return team->costs.host_pass.fixed + bytes * team->costs.host_pass.per_byte;
}

/* How many lanes' bytes cross at once: a link is taken to be twice as fast as a core. */
UCS_INLINE unsigned ucc_busy_lanes(unsigned lanes)
{
    return ucs_min(lanes, 2);
}

/* The time of a call among one rank of each host, while so many such calls take turns on a link. */
double ucc_leaders_cost(const ucc_team_t *team, const ucc_call_t *call, unsigned sharers);

/* spread.c: the hierarchy's broadcast and fan-out. */
extern const ucc_plan_t ucc_spread;
double ucc_spread_cost(const ucc_team_t *team, const ucc_call_t *call);

#endif
