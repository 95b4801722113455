/* Bruck's algorithms: log2(size) steps for any size, each to a rank twice as far as the last. */
#include "ucc/steps/plan.h"
#include "ucc/steps/steps.h"

/* The bytes of `count` blocks, from this rank's on and around. */
static size_t bytes_of(const ucc_shape_t *shape, unsigned count)
{
    unsigned end = shape->team->place + count, size = shape->size;
    return ucc_packed(shape, ucs_min(end, size)) - ucc_packed(shape, shape->team->place) +
           (end > size ? ucc_packed(shape, end - size) : 0);
}

/* Allgather, and with no bytes a barrier. The scratch space has the blocks from this rank's on. */
static bool allgather_step(const ucc_shape_t *shape, unsigned i, ucc_step_t *step)
{
    unsigned me = shape->team->place, size = shape->size, levels = shape->levels;
    step->waits = true;
    if (i == 0) {
        step->action = UCC_COPY;
        step->source = ucc_span(UCC_SRC, 0, bytes_of(shape, 1));
        step->target = ucc_span(UCC_SCRATCH, 0, bytes_of(shape, 1));
    } else if (i <= levels) {
        unsigned have = 1u << (i - 1), count = ucs_min(have, size - have);
        size_t held = bytes_of(shape, have);
        step->to = shape->team->order[(me + size - have) % size];
        step->source = ucc_span(UCC_SCRATCH, 0, bytes_of(shape, count));
        step->from = shape->team->order[(me + have) % size];
        step->target = ucc_span(UCC_SCRATCH, held, bytes_of(shape, have + count) - held);
    } else if (i <= levels + size) {
        unsigned k = i - levels - 1;
        ucc_step_deliver(shape, (me + k) % size, bytes_of(shape, k), step);
    }
    return i <= levels + (shape->call.bytes ? size : 0);
}

static size_t allgather_scratch(const ucc_shape_t *shape)
{
    return shape->call.bytes;
}

const ucc_plan_t ucc_bruck_allgather = { allgather_step, allgather_scratch };

/* One level of an all-to-all: the blocks whose number has the level's bit go that far on. */
static void forward(const ucc_shape_t *shape, unsigned level, unsigned i, ucc_step_t *step)
{
    unsigned me = shape->rank, size = shape->size, far = 1u << level, rest = size % (2 * far);
    size_t each = shape->largest, all = shape->call.bytes;
    size_t length = ((size - rest) / 2 + (rest > far ? rest - far : 0)) * each;
    ucc_span_t runs = ucc_span(UCC_SCRATCH, far * each, all - far * each);
    ucc_span_t out = ucc_span(UCC_SCRATCH, all, length);
    ucc_span_t in = ucc_span(UCC_SCRATCH, all + length, length);
    if (i == 0)
        *step = (ucc_step_t){ UCC_PACK, .source = runs, .target = out };
    else if (i == 1)
        *step = (ucc_step_t){
            .to = (me + far) % size, .from = (me + size - far) % size, .source = out, .target = in
        };
    else
        *step = (ucc_step_t){ UCC_UNPACK, .waits = true, .source = in, .target = runs };
    step->stride = far * each;
}

/* Block k of the scratch space starts as that for the k-th rank after this one, and ends as that
 * from the k-th before it. */
static bool alltoall_step(const ucc_shape_t *shape, unsigned i, ucc_step_t *step)
{
    unsigned me = shape->rank, size = shape->size, delivers = 2 + 3 * shape->levels;
    size_t each = shape->largest, below = me * each, above = shape->call.bytes - below;
    step->action = UCC_COPY;
    if (i < 2) {
        step->source = i ? ucc_span(UCC_SRC, 0, below) : ucc_span(UCC_SRC, below, above);
        step->target = ucc_span(UCC_SCRATCH, i ? above : 0, step->source.range.length);
    } else if (i < delivers) {
        forward(shape, (i - 2) / 3, (i - 2) % 3, step);
    } else {
        unsigned k = i - delivers;
        step->source = ucc_span(UCC_SCRATCH, k * each, each);
        step->target = ucc_span(UCC_DST, (me + size - k) % size * each, each);
    }
    return i < delivers + size;
}

static size_t alltoall_scratch(const ucc_shape_t *shape)
{
    return 2 * shape->call.bytes;
}

static double bruck_cost(const ucc_team_t *team, const ucc_call_t *call)
{
    double levels = ucc_levels(team->size), bytes = call->bytes;
    if (call->kind & UCC_SCATTERS)
        return ucc_steps_cost(team, levels, levels * bytes / 2, (levels + 2) * bytes);
    return ucc_steps_cost(team, levels, bytes - bytes / team->size, bytes);
}

static ucc_status_t bruck_progress(ucc_request_t *request)
{
    static const ucc_plan_t alltoall = { alltoall_step, alltoall_scratch };
    return ucc_steps_run(request,
                         request->call.kind & UCC_SCATTERS ? &alltoall : &ucc_bruck_allgather);
}

const ucc_algorithm_t ucc_ucp_bruck = { "ucp_bruck",
                                        UCC_ALLGATHERS | UCC_COLL_TYPE_ALLTOALL |
                                            UCC_COLL_TYPE_BARRIER,
                                        UCC_HOST_MEMORY, bruck_cost, bruck_progress };
