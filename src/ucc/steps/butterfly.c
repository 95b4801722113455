/* Reductions by recursive doubling and halving, nearest partner first, as the team's tree has it.
 *
 * The butterfly is padded to a power of two. Each missing node is played by the rank half a
 * butterfly below it, beside that rank's own. Such a node has no input, and only passes on what it
 * is given. So any number of ranks takes log2(size) levels, and no rank has more than two nodes. */
#include "ucc/reduce.h"
#include "ucc/steps/plan.h"
#include "ucc/steps/steps.h"

#define CHUNK_BYTES (2 << 20)

/* The areas of the scratch space, each of the call's size. */
enum { OWN_INBOX, EXTRA_INBOX, EXTRA_VALUE, OWN_VALUE, AREAS };

static unsigned half(const ucc_shape_t *shape)
{
    return 1u << (shape->levels - 1);
}

static unsigned player(const ucc_shape_t *shape, unsigned node)
{
    return node < shape->size ? node : node - half(shape);
}

/* This rank's own node or its extra one; false if it has no such. */
static bool plays(const ucc_shape_t *shape, bool extra, unsigned *node)
{
    *node = shape->rank + extra * half(shape);
    return !extra || (shape->rank < half(shape) && *node >= shape->size);
}

static bool has_value(const ucc_shape_t *shape, unsigned node, unsigned level)
{
    return node >> level << level < shape->size;
}

/* The bytes of the ranks whose lowest `bits` bits are those of `node`. */
static size_t bytes_like(const ucc_shape_t *shape, unsigned node, unsigned bits)
{
    unsigned mask = (1u << bits) - 1;
    return ((shape->size + mask - (node & mask)) >> bits) * shape->largest;
}

/* A reduce-scatter sorts its blocks by the bits of their ranks, the lowest first. So each halving
 * cuts a run in two, and the last leaves a rank its own. */
static ucc_range_t sorted_share(const ucc_shape_t *shape, unsigned node, unsigned halvings)
{
    size_t offset = 0;
    for (unsigned level = 0; level < halvings; level++)
        if (node >> level & 1)
            offset += bytes_like(shape, node ^ 1u << level, level + 1);
    return (ucc_range_t){ offset, bytes_like(shape, node, halvings) };
}

/* The bytes that a node is left with after so many halvings. */
static ucc_range_t share(const ucc_shape_t *shape, unsigned node, unsigned halvings)
{
    if (shape->call.kind & UCC_SCATTERS)
        return sorted_share(shape, node, halvings);
    unsigned parts = 2 * half(shape), first = 0;
    for (unsigned level = 0; level < halvings; level++)
        first += (node >> level & 1) * (half(shape) >> level);
    return ucc_slices(shape, parts, first, first + (parts >> halvings));
}

/* Where a node's value is before a level. */
static ucc_span_t value(const ucc_shape_t *shape, unsigned node, unsigned level, ucc_range_t range)
{
    unsigned area = node < shape->size ? OWN_VALUE : EXTRA_VALUE;
    if (area == OWN_VALUE && !(shape->call.kind & UCC_SCATTERS))
        return (ucc_span_t){ level ? UCC_DST : UCC_SRC, range };
    return ucc_span(UCC_SCRATCH, area * shape->call.bytes + range.offset, range.length);
}

/* Four steps a level: each of the rank's nodes trades with its partner, and then each combines. */
static void reduce_step(const ucc_shape_t *shape, bool halves, unsigned i, ucc_step_t *step)
{
    unsigned level = i / 4, node;
    bool extra = i & 1;
    if (!plays(shape, extra, &node))
        return;
    unsigned partner = node ^ 1u << level, peer = player(shape, partner);
    /* At the last level a rank's two nodes meet, and its own does the work of both. */
    bool alone = peer == shape->rank;
    bool gives = has_value(shape, node, level), takes = has_value(shape, partner, level);
    ucc_range_t kept = share(shape, node, halves ? level + !alone : 0);
    ucc_span_t mine = value(shape, node, level, kept), next = value(shape, node, level + 1, kept);
    ucc_span_t theirs =
        alone ? value(shape, partner, level, kept)
              : ucc_span(UCC_SCRATCH, (extra ? EXTRA_INBOX : OWN_INBOX) * shape->call.bytes,
                         kept.length);
    step->waits = i & 2;
    if (!step->waits && !alone) {
        step->to = step->from = peer;
        if (gives)
            step->source = value(shape, node, level, share(shape, partner, halves ? level + 1 : 0));
        if (takes)
            step->target = gives ? theirs : next;
    } else if (step->waits && gives && !(alone && extra)) {
        bool left = node < partner;
        step->action = takes ? UCC_COMBINE : UCC_COPY;
        step->source = left ? mine : theirs;
        step->second = left ? theirs : mine;
        step->target = next;
    }
}

static bool wants_result(const ucc_shape_t *shape, unsigned node, unsigned level)
{
    if (shape->call.kind & UCC_TO_ROOT)
        return node >> level == shape->call.root >> level;
    return node < shape->size;
}

/* Halving backwards, in two steps a level. A rank's two nodes have the same share, in DST. */
static void spread_step(const ucc_shape_t *shape, unsigned i, ucc_step_t *step)
{
    unsigned level = shape->levels - 1 - i / 2, node;
    step->waits = i % 2 == 0;
    if (!plays(shape, i % 2, &node))
        return;
    unsigned partner = node ^ 1u << level, peer = player(shape, partner);
    step->to = step->from = peer;
    if (peer != shape->rank && wants_result(shape, partner, level))
        step->source = (ucc_span_t){ UCC_DST, share(shape, node, level + 1) };
    if (peer != shape->rank && wants_result(shape, node, level))
        step->target = (ucc_span_t){ UCC_DST, share(shape, partner, level + 1) };
}

static bool doubling_step(const ucc_shape_t *shape, unsigned i, ucc_step_t *step)
{
    if (i < 4 * shape->levels)
        reduce_step(shape, false, i, step);
    return i < 4 * shape->levels;
}

static bool halving_step(const ucc_shape_t *shape, unsigned i, ucc_step_t *step)
{
    if (i < 4 * shape->levels)
        reduce_step(shape, true, i, step);
    else if (i < 6 * shape->levels)
        spread_step(shape, i - 4 * shape->levels, step);
    return i < 6 * shape->levels;
}

/* Sorts the blocks, halves them, and takes the one that is left. */
static bool scatter_step(const ucc_shape_t *shape, unsigned i, ucc_step_t *step)
{
    unsigned last = shape->size + 4 * shape->levels, rank = i < shape->size ? i : shape->rank;
    if (i >= shape->size && i < last) {
        reduce_step(shape, true, i - shape->size, step);
        return true;
    }
    ucc_span_t sorted = value(shape, rank, 0, share(shape, rank, shape->levels));
    step->action = UCC_COPY;
    step->waits = true;
    step->source = i < last ? (ucc_span_t){ UCC_SRC, ucc_call_sent(&shape->call, rank) } : sorted;
    step->target = i < last ? sorted : ucc_span(UCC_DST, 0, shape->largest);
    return i <= last;
}

/* Any other reduce-scatter runs as an all-reduce. */
static bool is_sorted(const ucc_team_t *team, const ucc_call_t *call)
{
    if (call->kind != UCC_COLL_TYPE_REDUCE_SCATTER || call->bytes > CHUNK_BYTES)
        return false;
    const ucc_kernel_t *kernel = ucc_kernel_of(team, call);
    return kernel && !kernel->widen;
}

static size_t butterfly_scratch(const ucc_shape_t *shape)
{
    unsigned node;
    if (shape->call.kind & UCC_SCATTERS)
        return AREAS * shape->call.bytes;
    return (plays(shape, true, &node) ? EXTRA_VALUE + 1 : 1) * shape->call.bytes;
}

static double butterfly_cost(const ucc_team_t *team, const ucc_call_t *call, bool halves)
{
    if (!ucc_is_flat(team))
        return INFINITY;
    double levels = ucc_levels(team->size), bytes = ucc_partial_bytes(team, call, UCC_ANY_PARTIALS);
    double reduced = bytes * (halves ? 1 - 1.0 / team->size : levels);
    bool sorts = halves && is_sorted(team, call);
    double waves = halves && !sorts ? ucc_waves(call) : 1;
    double padding = team->size & (team->size - 1) ? 1.5 : 1;
    return ucc_steps_cost(team, waves * levels * ucc_chunks(bytes, CHUNK_BYTES),
                          waves * reduced * padding, sorts ? reduced + bytes : reduced);
}

static double doubling_cost(const ucc_team_t *team, const ucc_call_t *call)
{
    return butterfly_cost(team, call, false);
}

static double halving_cost(const ucc_team_t *team, const ucc_call_t *call)
{
    return butterfly_cost(team, call, true);
}

static ucc_status_t doubling_progress(ucc_request_t *request)
{
    static const ucc_plan_t plan = { doubling_step, butterfly_scratch, CHUNK_BYTES,
                                     UCC_ANY_PARTIALS };
    return ucc_steps_run(request, &plan);
}

static ucc_status_t halving_progress(ucc_request_t *request)
{
    static const ucc_plan_t plan = { halving_step, butterfly_scratch, CHUNK_BYTES,
                                     UCC_ANY_PARTIALS };
    static const ucc_plan_t sorted = { scatter_step, butterfly_scratch };
    return ucc_steps_run(request, is_sorted(request->team, &request->call) ? &sorted : &plan);
}

const ucc_algorithm_t ucc_ucp_doubling = { "ucp_doubling", UCC_REDUCES & ~UCC_ROOTED,
                                           UCC_HOST_MEMORY, doubling_cost, doubling_progress };
const ucc_algorithm_t ucc_ucp_halving = { "ucp_halving", UCC_REDUCES, UCC_HOST_MEMORY, halving_cost,
                                          halving_progress };
