/* Collectives with a block for each rank, in which that block crosses once between two hosts. On
 * each other host a rank has a carrier: the one in the same place there, counted around if that
 * host is smaller. So all ranks share the work of the network.
 *
 * In an allgather a rank sends its block to its carriers, who share it with their hosts. In a
 * reduce-scatter or an all-to-all the carriers collect what their hosts have for the rank, and send
 * it that. Each beat is about one host, and long blocks take several turns around all hosts. */
#include "ucc/steps/hierarchy.h"
#include "ucc/steps/steps.h"

/* The operands of a reduction should stay in a core's cache. */
#define REDUCED_PIECE UCC_ONE_WRITE
#define SHARED_PIECE (1 << 20)

static size_t piece_bytes(ucc_coll_type_t kind, size_t largest)
{
    if (kind == UCC_COLL_TYPE_ALLTOALL)
        return largest;
    return ucs_min(largest, kind & UCC_REDUCES ? REDUCED_PIECE : SHARED_PIECE);
}

static size_t piece_of(const ucc_shape_t *shape)
{
    return piece_bytes(shape->call.kind, shape->largest);
}

static unsigned beats_of(const ucc_shape_t *shape)
{
    return shape->team->hosts * (unsigned)ucc_chunks(shape->largest, piece_of(shape));
}

static ucc_span_t piece(const ucc_shape_t *shape, ucc_buffer_t buffer, ucc_range_t block,
                        unsigned beat)
{
    ucc_range_t part = ucc_slice(block.length, piece_of(shape), beat / shape->team->hosts);
    return ucc_span(buffer, block.offset + part.offset, part.length);
}

/* The hosts that are so many after, and before, the own one. */
static unsigned ahead(const ucc_team_t *team, unsigned count)
{
    return (team->host + count) % team->hosts;
}

static unsigned behind(const ucc_team_t *team, unsigned count)
{
    return ahead(team, team->hosts - count % team->hosts);
}

static unsigned own_carrier(const ucc_team_t *team, unsigned host)
{
    return ucc_rank_at(team, host, ucc_own_index(team) % ucc_host_size(team, host));
}

/* The place on this host of the carrier for a rank at `index` on its own. */
static unsigned carrier_index(const ucc_team_t *team, unsigned index)
{
    return index % ucc_host_size(team, team->host);
}

static bool carries(const ucc_team_t *team, unsigned host, unsigned index)
{
    return index < ucc_host_size(team, host) && carrier_index(team, index) == ucc_own_index(team);
}

/* In both plans a beat has a step for this rank's own block, and two for each place on a host: a
 * message, and a call. The own step comes first, so that messages for others cannot hold it up. */
typedef struct {
    enum { OWN, MESSAGE, CALL } what;
    unsigned beat, index;
} moment_t;

static unsigned steps_in_beat(const ucc_team_t *team)
{
    return 1 + 2 * team->fullest_host;
}

static moment_t moment_of(const ucc_team_t *team, unsigned i)
{
    unsigned j = i % steps_in_beat(team), places = team->fullest_host;
    return (moment_t){ (j + places - 1) / places, i / steps_in_beat(team), (j - 1) % places };
}

/* Beat k of a turn brings the blocks of the host k + 1 before this one, and shares those of the
 * host k before it. */
static bool allgather_step(const ucc_shape_t *shape, unsigned i, ucc_step_t *step)
{
    const ucc_team_t *team = shape->team;
    const ucc_call_t *call = &shape->call;
    if (i == 0) {
        ucc_step_copy_own(shape, step);
        return true;
    }
    moment_t now = moment_of(team, i - 1);
    unsigned host = behind(team, now.beat + (now.what != CALL));
    if (now.what == OWN && host != team->host) {
        step->to = own_carrier(team, ahead(team, now.beat + 1));
        step->source = piece(shape, UCC_DST, ucc_call_received(call, team->rank), now.beat);
    } else if (now.what != OWN && now.index < ucc_host_size(team, host)) {
        unsigned owner = ucc_rank_at(team, host, now.index);
        ucc_span_t span = piece(shape, UCC_DST, ucc_call_received(call, owner), now.beat);
        if (now.what == CALL)
            ucc_step_share(shape, carrier_index(team, now.index), span, step);
        else if (host != team->host && carries(team, host, now.index))
            *step = (ucc_step_t){ .from = owner, .target = span };
    }
    step->waits = now.what == OWN && now.beat % team->hosts;
    return now.beat < beats_of(shape);
}

/* The scratch space has an inbox for each host, and then two sets of outboxes that take turns.
 * These are counted in pieces: a reduction makes one of all that a host has for a rank. */
static size_t width_of(const ucc_shape_t *shape, unsigned host)
{
    return shape->call.kind & UCC_REDUCES ? 1 : ucc_host_size(shape->team, host);
}

static size_t inbox_at(const ucc_shape_t *shape, unsigned host)
{
    return shape->call.kind & UCC_REDUCES ? host : shape->team->starts[host];
}

static size_t outbox_at(const ucc_shape_t *shape, unsigned beat, unsigned index)
{
    const ucc_team_t *team = shape->team;
    unsigned box = index / ucc_host_size(team, team->host) * 2 + beat % 2;
    return inbox_at(shape, team->hosts) + box * width_of(shape, team->host);
}

static size_t collect_scratch(const ucc_shape_t *shape)
{
    size_t last = outbox_at(shape, 1, shape->team->fullest_host - 1);
    return (last + width_of(shape, shape->team->host)) * piece_of(shape);
}

/* What host `from` has for `owner` in a beat's turn, so many pieces into the scratch space. */
static ucc_span_t box(const ucc_shape_t *shape, size_t at, unsigned from, unsigned owner,
                      unsigned beat)
{
    size_t length = piece(shape, UCC_SRC, ucc_call_sent(&shape->call, owner), beat).range.length;
    return ucc_span(UCC_SCRATCH, at * piece_of(shape), length * width_of(shape, from));
}

static void collect(const ucc_shape_t *shape, unsigned beat, unsigned index, ucc_step_t *step)
{
    const ucc_team_t *team = shape->team;
    unsigned host = ahead(team, beat + 1);
    if (index >= ucc_host_size(team, host))
        return;
    unsigned owner = ucc_rank_at(team, host, index);
    size_t at = host == team->host ? inbox_at(shape, host) : outbox_at(shape, beat, index);
    ucc_step_call(team, UCC_PART_HOST,
                  shape->call.kind & UCC_REDUCES ? UCC_COLL_TYPE_REDUCE : UCC_COLL_TYPE_GATHER,
                  carrier_index(team, index),
                  piece(shape, UCC_SRC, ucc_call_sent(&shape->call, owner), beat),
                  box(shape, at, team->host, owner, beat), step);
}

/* Beat k of a turn collects for the host k + 1 after this one, and sends what the beat before it
 * collected. The last is for the own host, so in the next all operands are there. */
static bool collect_step(const ucc_shape_t *shape, unsigned i, ucc_step_t *step)
{
    const ucc_team_t *team = shape->team;
    moment_t now = moment_of(team, i);
    unsigned beats = beats_of(shape), to = ahead(team, now.beat), from = behind(team, now.beat);
    if (now.beat >= beats && !(shape->call.kind & UCC_REDUCES)) {
        unsigned place = i - beats * steps_in_beat(team);
        if (place < team->size)
            ucc_step_deliver(shape, place, place * piece_of(shape), step);
        step->waits = true;
        return place < team->size;
    }
    if (now.what == CALL) {
        collect(shape, now.beat, now.index, step);
    } else if (now.what == MESSAGE && to != team->host && carries(team, to, now.index)) {
        step->to = ucc_rank_at(team, to, now.index);
        step->source =
            box(shape, outbox_at(shape, now.beat - 1, now.index), team->host, step->to, now.beat);
    } else if (now.what == OWN && from != team->host) {
        step->from = own_carrier(team, from);
        step->target = box(shape, inbox_at(shape, from), from, team->rank, now.beat);
    } else if (now.what == OWN && now.beat) {
        ucc_range_t result = { 0, shape->call.received.length };
        *step = (ucc_step_t){ UCC_REDUCE_HOSTS, .source = { UCC_SCRATCH },
                              .target = piece(shape, UCC_DST, result, now.beat - 1),
                              .stride = piece_of(shape) };
    }
    step->waits = now.what == OWN;
    return i <= beats * steps_in_beat(team);
}

static double carriers_cost(const ucc_team_t *team, const ucc_call_t *call)
{
    /* An average would have to leave its host in a wider type. */
    if (!team->parts[UCC_PART_HOST] || call->op == UCC_OP_AVG)
        return INFINITY;
    double hosts = team->hosts, places = team->fullest_host, others = (hosts - 1) / hosts;
    size_t block = call->bytes / team->size;
    double turns = ucc_chunks(block, piece_bytes(call->kind, block)), piece = block / turns;
    double carried = ucc_chunks(places, team->smallest_host);
    double beats = hosts * turns, calls = beats * places * ucc_pass_cost(team, 0);
    /* No byte of an all-to-all is spared the network, and each is copied three more times. */
    if (call->kind == UCC_COLL_TYPE_ALLTOALL)
        return calls +
               ucc_steps_cost(team, (hosts - 1) * carried, others * call->bytes, 3.0 * call->bytes);
    double crossing = ucc_steps_cost(team, carried, piece / ucc_busy_lanes(team->smallest_host),
                                     call->kind & UCC_REDUCES ? piece / 2 : 0);
    /* The ranks that do a host's work also do the network's. */
    return calls + beats * (others * crossing + places * piece * team->costs.host_pass.per_byte);
}

static ucc_status_t carriers_progress(ucc_request_t *request)
{
    static const ucc_plan_t allgather = { allgather_step };
    static const ucc_plan_t collection = { collect_step, collect_scratch };
    return ucc_steps_run(request, request->call.kind & UCC_SCATTERS ? &collection : &allgather);
}

const ucc_algorithm_t ucc_carriers = { "carriers",
                                       UCC_ALLGATHERS | UCC_REDUCE_SCATTERS |
                                           UCC_COLL_TYPE_ALLTOALL,
                                       UCC_HOST_MEMORY, carriers_cost, carriers_progress };
