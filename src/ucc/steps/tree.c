/* Rooted collectives along a binomial tree, in log2(size) steps.
 *
 * At level k the ranks fall into aligned groups of 2^k, each of which one rank stands for: the
 * root if it is among them, else the first. So a subtree's blocks lie side by side, and a reduction
 * follows the team's tree, whichever rank is the root. */
#include "ucc/steps/plan.h"
#include "ucc/steps/steps.h"

/* A parent works on one while the next is on its way. */
#define CHUNK_BYTES UCC_ONE_WRITE

/* UCP sends about so many bytes without a handshake, for each nanosecond that a message takes. */
#define EAGER_BYTES 50

typedef struct {
    unsigned head, first, last; /* its ranks are `first` up to `last`; perhaps none */
} group_t;

static group_t group_of(const ucc_shape_t *shape, unsigned rank, unsigned level)
{
    unsigned first = rank >> level << level, root = shape->call.root;
    return (group_t){ (root ^ rank) >> level ? first : root, ucs_min(first, shape->size),
                      ucs_min(first + (1u << level), shape->size) };
}

/* The level of the largest group that this rank stands for. */
static unsigned top_level(const ucc_shape_t *shape)
{
    unsigned level = 0;
    while (level < shape->levels && group_of(shape, shape->rank, level + 1).head == shape->rank)
        level++;
    return level;
}

/* The group that joins this rank's at a level, if one does. */
static bool has_child(const ucc_shape_t *shape, unsigned level, group_t *child)
{
    *child = group_of(shape, shape->rank ^ 1u << level, level);
    return child->first < child->last && level < top_level(shape);
}

/* Where this rank holds the data of a group. */
typedef ucc_span_t (*holding_t)(const ucc_shape_t *shape, group_t group);

static ucc_span_t whole(const ucc_shape_t *shape, group_t group)
{
    (void)group;
    return ucc_span(UCC_DST, 0, shape->call.bytes);
}

static ucc_span_t slices(const ucc_shape_t *shape, group_t group)
{
    return (ucc_span_t){ UCC_DST, ucc_slices(shape, shape->size, group.first, group.last) };
}

/* The root and the leaves use the program's buffers; those between, scratch space. */
static ucc_span_t blocks(const ucc_shape_t *shape, group_t group)
{
    size_t each = shape->largest, length = (group.last - group.first) * each;
    bool gathers = shape->call.kind & UCC_TO_ROOT;
    if (shape->rank == shape->call.root)
        return ucc_span(gathers ? UCC_DST : UCC_SRC, group.first * each, length);
    group_t own = group_of(shape, shape->rank, top_level(shape));
    if (own.last - own.first == 1)
        return ucc_span(gathers ? UCC_SRC : UCC_DST, 0, length);
    return ucc_span(UCC_SCRATCH, (group.first - own.first) * each, length);
}

/* Steps 0 to `levels`: from the parent, and then to the children, the largest first. */
static void down_step(const ucc_shape_t *shape, holding_t holding, unsigned i, ucc_step_t *step)
{
    unsigned top = top_level(shape);
    group_t child;
    step->waits = i == 1;
    if (i == 0 && top < shape->levels) {
        step->from = group_of(shape, shape->rank, top + 1).head;
        step->target = holding(shape, group_of(shape, shape->rank, top));
    } else if (i > 0 && has_child(shape, shape->levels - i, &child)) {
        step->to = child.head;
        step->source = holding(shape, child);
    }
}

/* The same, backwards. */
static void up_step(const ucc_shape_t *shape, holding_t holding, unsigned i, ucc_step_t *step)
{
    ucc_step_t down = { 0 };
    down_step(shape, holding, shape->levels - i, &down);
    *step = (ucc_step_t){ .waits = i == shape->levels,
                          .to = down.from,
                          .from = down.to,
                          .source = down.target,
                          .target = down.source };
}

void ucc_tree_scatter_slices(const ucc_shape_t *shape, unsigned i, ucc_step_t *step)
{
    down_step(shape, slices, i, step);
}

/* The value of this rank's group at a level: its input, until a child has joined it. */
static ucc_span_t value(const ucc_shape_t *shape, unsigned level)
{
    bool joined = false;
    for (group_t child; !joined && level--;)
        joined = has_child(shape, level, &child);
    return ucc_span(joined ? UCC_DST : UCC_SRC, 0, shape->call.bytes);
}

/* Takes in all children's values, combines them from the nearest on, and sends that up. */
static bool reduce_step(const ucc_shape_t *shape, unsigned i, ucc_step_t *step)
{
    unsigned levels = shape->levels, level = i % levels;
    ucc_span_t theirs = ucc_span(UCC_SCRATCH, level * shape->call.bytes, shape->call.bytes);
    group_t child;
    if (i >= 2 * levels) {
        up_step(shape, whole, levels, step);
        if (step->source.buffer != UCC_NOWHERE)
            step->source = value(shape, levels);
    } else if (has_child(shape, level, &child) && i < levels) {
        *step = (ucc_step_t){ .from = child.head, .target = theirs };
    } else if (has_child(shape, level, &child)) {
        bool left = shape->rank < child.head;
        *step =
            (ucc_step_t){ UCC_COMBINE, .waits = true, .source = left ? value(shape, level) : theirs,
                          .second = left ? theirs : value(shape, level),
                          .target = whole(shape, child) };
    }
    return i <= 2 * levels;
}

static bool tree_step(const ucc_shape_t *shape, unsigned i, ucc_step_t *step)
{
    ucc_coll_type_t kind = shape->call.kind;
    if (kind == UCC_COLL_TYPE_REDUCE)
        return reduce_step(shape, i, step);
    holding_t holding = kind & (UCC_GATHERS | UCC_SCATTERS) ? blocks : whole;
    unsigned last = shape->levels + 1;
    if (i > last)
        return false;
    if (kind & UCC_TO_ROOT && i > 0) {
        up_step(shape, holding, i - 1, step);
    } else if (kind & UCC_FROM_ROOT && i < last) {
        down_step(shape, holding, i, step);
    } else if (holding == blocks) {
        ucc_span_t held = blocks(shape, group_of(shape, shape->rank, 0));
        ucc_span_t own = ucc_span(i ? UCC_DST : UCC_SRC, 0, shape->largest);
        *step = (ucc_step_t){ UCC_COPY, .source = i ? held : own, .target = i ? own : held };
    }
    return true;
}

static size_t tree_scratch(const ucc_shape_t *shape)
{
    unsigned top = top_level(shape);
    if (shape->call.kind == UCC_COLL_TYPE_REDUCE)
        return top * shape->call.bytes;
    bool relays = shape->call.kind & (UCC_GATHERS | UCC_SCATTERS) && top && top < shape->levels;
    return relays ? shape->largest << top : 0;
}

static double tree_cost(const ucc_team_t *team, const ucc_call_t *call)
{
    double levels = ucc_levels(team->size), bytes = ucc_partial_bytes(team, call, UCC_ANY_PARTIALS);
    if (call->kind & (UCC_GATHERS | UCC_SCATTERS)) {
        /* The lowest levels join neighbours, who may be on one host. */
        if (team->adjacent && team->hosts > 1)
            levels -= ucc_levels(team->smallest_host + 1) - 1;
        double far = bytes * ucc_far_ranks(team) / team->size;
        return ucc_steps_cost(team, levels, far / team->costs.sharers, bytes / 2);
    }
    bool reduces = call->kind & UCC_REDUCES;
    if (reduces && !ucc_is_flat(team))
        return INFINITY;
    /* Such chunks of a broadcast follow each other at an eighth of a message's cost. */
    bool streams = !reduces && CHUNK_BYTES <= EAGER_BYTES * team->costs.message.fixed;
    double chunks = ucc_chunks(bytes, streams ? 8 * CHUNK_BYTES : CHUNK_BYTES);
    return ucc_steps_cost(team, levels * chunks, levels * bytes, reduces ? levels * bytes : 0);
}

static ucc_status_t tree_progress(ucc_request_t *request)
{
    static const ucc_plan_t plan = { tree_step, tree_scratch, CHUNK_BYTES, UCC_ANY_PARTIALS };
    return ucc_steps_run(request, &plan);
}

const ucc_algorithm_t ucc_ucp_tree = { "ucp_tree", UCC_ROOTED & ~UCC_VARIES, UCC_HOST_MEMORY,
                                       tree_cost, tree_progress };
