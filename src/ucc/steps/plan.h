/* Plans: algorithms over messages, each a pure function that states a rank's steps. run.c follows
 * them, for real teams and simulated ones alike. */
#ifndef UCC_STEPS_PLAN_H
#define UCC_STEPS_PLAN_H

#include "ucc/team.h"

/* Each element of the result depends only on the same element of the inputs. */
#define UCC_ELEMENTWISE (UCC_COLL_TYPE_ALLREDUCE | UCC_COLL_TYPE_REDUCE | UCC_COLL_TYPE_BCAST)
#define UCC_ALLGATHERS (UCC_COLL_TYPE_ALLGATHER | UCC_COLL_TYPE_ALLGATHERV)
#define UCC_REDUCE_SCATTERS (UCC_REDUCES & UCC_SCATTERS)

/* What tcp sends in one write, and a core keeps in its cache. */
#define UCC_ONE_WRITE (252 << 10)

/* How a plan that tells hosts apart cuts a chunk; see hierarchy.h. */
typedef struct ucc_pace {
    size_t piece_bytes;
    unsigned lanes, rounds;         /* a round has a piece for each lane */
    unsigned root_host, root_index; /* the second within the first */
    unsigned children, senders;     /* see spread.c */
} ucc_pace_t;

/* All that a plan knows. In an elementwise call, `bytes` is that of one chunk, and every rank has a
 * DST of that size. */
typedef struct ucc_shape {
    ucc_call_t call;
    const ucc_team_t *team; /* for where its ranks are */
    unsigned rank, size;
    unsigned levels;      /* log2(size), rounded up */
    size_t largest;       /* the longest block that this rank sends or receives */
    const size_t *packed; /* for ucc_packed() */
    ucc_pace_t pace;
} ucc_shape_t;

typedef enum { UCC_NOWHERE, UCC_SRC, UCC_DST, UCC_SCRATCH } ucc_buffer_t;

typedef struct ucc_span {
    ucc_buffer_t buffer;
    ucc_range_t range;
} ucc_span_t;

typedef enum {
    /* Sends `source` to rank `to`, and receives `target` from rank `from`; either may be NOWHERE.
     * Two ranks state their messages to each other in the same order. */
    UCC_TRANSFER,
    /* Copies `source` to `target`, unless they are the same bytes. */
    UCC_COPY,
    /* Fills `target` with every other run of `stride` bytes of `source`; and the reverse. */
    UCC_PACK,
    UCC_UNPACK,
    /* `target` = `source` op `second` */
    UCC_COMBINE,
    /* Evaluates the team's tree into `target`. This rank's operand is `second`, and rank r's lies
     * r * `stride` bytes after `source`. */
    UCC_REDUCE,
    /* Evaluates the top of that tree. Host h's value lies h * `stride` bytes after `source`. */
    UCC_REDUCE_HOSTS,
    /* Makes a call of `kind` and `root` in a part of the team, after that part's earlier ones. The
     * blocks of a V form are slices of `stride` bytes, or without one as ucc_packed() says. */
    UCC_CALL
} ucc_action_t;

typedef struct ucc_step {
    ucc_action_t action;
    bool waits; /* until all earlier steps have ended; otherwise it runs beside them */
    unsigned to, from;
    ucc_span_t source, second, target;
    size_t stride;
    ucc_part_t part;
    ucc_coll_type_t kind;
    unsigned root;
} ucc_step_t;

/* Which partial results of a reduction travel. The runner widens the input where they need it, and
 * makes a reduce-scatter an all-reduce of which it keeps one block. */
typedef enum { UCC_NO_PARTIALS, UCC_HOST_PARTIALS, UCC_ANY_PARTIALS } ucc_partials_t;

typedef struct ucc_plan {
    /* States step i in `step`, which is zeroed and so does nothing. False if there are no more. */
    bool (*step)(const ucc_shape_t *shape, unsigned i, ucc_step_t *step);
    size_t (*scratch_bytes)(const ucc_shape_t *shape); /* NULL for none */
    size_t chunk_bytes; /* an elementwise call is run on so many at a time */
    ucc_partials_t partials;
    ucc_pace_t (*pace)(const ucc_team_t *team, size_t bytes, unsigned root); /* optional */
} ucc_plan_t;

UCS_INLINE ucc_span_t ucc_span(ucc_buffer_t buffer, size_t offset, size_t length)
{
    return (ucc_span_t){ buffer, { offset, length } };
}

/* Slices `first` up to `last` of a call that is cut into `parts`. */
UCS_INLINE ucc_range_t ucc_slices(const ucc_shape_t *shape, unsigned parts, size_t first,
                                  size_t last)
{
    size_t bytes = shape->call.bytes, each = ucc_slice_bytes(bytes, parts);
    size_t offset = ucs_min(first * each, bytes);
    return (ucc_range_t){ offset, ucs_min(last * each, bytes) - offset };
}

/* Where an allgather's block would start if all lay end to end, host by host; `place` <= size. */
UCS_INLINE size_t ucc_packed(const ucc_shape_t *shape, unsigned place)
{
    return shape->packed ? shape->packed[place] : place * shape->largest;
}

/* Copies the block of the rank at `place` from `offset` in the scratch space to where it belongs.
 */
UCS_INLINE void ucc_step_deliver(const ucc_shape_t *shape, unsigned place, size_t offset,
                                 ucc_step_t *step)
{
    step->action = UCC_COPY;
    step->target =
        (ucc_span_t){ UCC_DST, ucc_call_received(&shape->call, shape->team->order[place]) };
    step->source = ucc_span(UCC_SCRATCH, offset, step->target.range.length);
}

UCS_INLINE void ucc_step_copy_own(const ucc_shape_t *shape, ucc_step_t *step)
{
    step->action = UCC_COPY;
    step->source = (ucc_span_t){ UCC_SRC, ucc_call_sent(&shape->call, shape->rank) };
    step->target = (ucc_span_t){ UCC_DST, ucc_call_received(&shape->call, shape->rank) };
}

/* The time of a rank that handles so many messages in turn, of so many bytes together, while the
 * others of its host do the same; and that copies or reduces `local` bytes. */
UCS_INLINE double ucc_steps_cost(const ucc_team_t *team, double messages, double bytes,
                                 double local)
{
    const ucc_costs_t *costs = &team->costs;
    if (team->size == 1)
        return INFINITY;
    return messages * costs->message.fixed + bytes * costs->message.per_byte * costs->sharers +
           local * costs->local_byte;
}

/* How many times a reduction in slices has its bytes cross. One with a root competes with plans in
 * which no rank both sends and receives, so its exchange counts twice. */
UCS_INLINE double ucc_waves(const ucc_call_t *call)
{
    return call->kind & UCC_ROOTED ? 3 : 2;
}

/* How many ranks a rank counts messages to: beside those to other hosts, the rest cost little. */
UCS_INLINE double ucc_far_ranks(const ucc_team_t *team)
{
    return team->size - (team->hosts > 1 ? team->smallest_host : 1);
}

/* NULL unless the call reduces. */
const struct ucc_kernel *ucc_kernel_of(const ucc_team_t *team, const ucc_call_t *call);

/* The bytes of a call as partial results. */
double ucc_partial_bytes(const ucc_team_t *team, const ucc_call_t *call, ucc_partials_t partials);

/* Follows a plan for a running request on host memory. It never waits: call it again while it
 * returns UCC_INPROGRESS. */
ucc_status_t ucc_steps_run(ucc_request_t *request, const ucc_plan_t *plan);

/* The first half of a broadcast in slices: each rank gets its own. It has levels + 1 steps. */
void ucc_tree_scatter_slices(const ucc_shape_t *shape, unsigned i, ucc_step_t *step);

/* It never pairs ranks, so it connects those that ucc_watch_covers() counts on. */
extern const ucc_plan_t ucc_bruck_allgather;

#endif
