/* Bruck's algorithms: log2(size) steps for any size, each to a rank twice as far as the last. */
#include "ucc/steps/plan.h"
#include "ucc/steps/steps.h"

#define PACKET_BYTES 1400

/* Whether distance is the exclusive or of two ranks, so that each hears from the one that it sends
 * to. That spares a message of one packet an acknowledgement of its own. A longer one gets that
 * anyway, and is quicker with its connection to itself. */
static bool is_paired(const ucc_shape_t *shape)
{
    size_t first = shape->call.bytes / (shape->call.kind & UCC_SCATTERS ? 2 : shape->size);
    return !(shape->size & (shape->size - 1)) && first <= PACKET_BYTES;
}

/* Who is so far after `me`, and so far before. */
static unsigned after(const ucc_shape_t *shape, bool pairs, unsigned me, unsigned far)
{
    return pairs ? me ^ far : (me + far) % shape->size;
}

static unsigned before(const ucc_shape_t *shape, bool pairs, unsigned me, unsigned far)
{
    return pairs ? me ^ far : (me + shape->size - far) % shape->size;
}

/* The bytes of `count` blocks, from this rank's on and around. */
static size_t bytes_of(const ucc_shape_t *shape, bool pairs, unsigned count)
{
    if (pairs) {
        size_t bytes = 0;
        for (unsigned run; (run = count & -count); count -= run) {
            unsigned first = (shape->team->place ^ (count - run)) & -run;
            bytes += ucc_packed(shape, first + run) - ucc_packed(shape, first);
        }
        return bytes;
    }
    unsigned end = shape->team->place + count, size = shape->size;
    return ucc_packed(shape, ucs_min(end, size)) - ucc_packed(shape, shape->team->place) +
           (end > size ? ucc_packed(shape, end - size) : 0);
}

/* Allgather, and with no bytes a barrier. The scratch space has the blocks from this rank's on. */
static bool gather(const ucc_shape_t *shape, bool pairs, unsigned i, ucc_step_t *step)
{
    unsigned me = shape->team->place, size = shape->size, levels = shape->levels;
    step->waits = true;
    if (i == 0) {
        step->action = UCC_COPY;
        step->source = ucc_span(UCC_SRC, 0, bytes_of(shape, pairs, 1));
        step->target = ucc_span(UCC_SCRATCH, 0, bytes_of(shape, pairs, 1));
    } else if (i <= levels) {
        unsigned have = 1u << (i - 1), count = ucs_min(have, size - have);
        size_t held = bytes_of(shape, pairs, have);
        step->to = shape->team->order[before(shape, pairs, me, have)];
        step->source = ucc_span(UCC_SCRATCH, 0, bytes_of(shape, pairs, count));
        step->from = shape->team->order[after(shape, pairs, me, have)];
        step->target = ucc_span(UCC_SCRATCH, held, bytes_of(shape, pairs, have + count) - held);
    } else if (i <= levels + size) {
        unsigned k = i - levels - 1;
        ucc_step_deliver(shape, after(shape, pairs, me, k), bytes_of(shape, pairs, k), step);
    }
    return i <= levels + (shape->call.bytes ? size : 0);
}

static bool allgather_step(const ucc_shape_t *shape, unsigned i, ucc_step_t *step)
{
    return gather(shape, is_paired(shape), i, step);
}

static bool exchange_step(const ucc_shape_t *shape, unsigned i, ucc_step_t *step)
{
    return gather(shape, false, i, step);
}

static size_t allgather_scratch(const ucc_shape_t *shape)
{
    return shape->call.bytes;
}

const ucc_plan_t ucc_bruck_allgather = { exchange_step, allgather_scratch };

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
        *step = (ucc_step_t){ .to = after(shape, is_paired(shape), me, far),
                              .from = before(shape, is_paired(shape), me, far),
                              .source = out,
                              .target = in };
    else
        *step = (ucc_step_t){ UCC_UNPACK, .waits = true, .source = in, .target = runs };
    step->stride = far * each;
}

/* Block k of the scratch space starts as that for the k-th rank after this one, and ends as that
 * from the k-th before it. */
static bool alltoall_step(const ucc_shape_t *shape, unsigned i, ucc_step_t *step)
{
    unsigned me = shape->rank, size = shape->size, delivers = size + 3 * shape->levels;
    size_t each = shape->largest;
    step->action = UCC_COPY;
    if (i < size) {
        step->source = ucc_span(UCC_SRC, after(shape, is_paired(shape), me, i) * each, each);
        step->target = ucc_span(UCC_SCRATCH, i * each, each);
    } else if (i < delivers) {
        forward(shape, (i - size) / 3, (i - size) % 3, step);
    } else {
        unsigned k = i - delivers;
        step->source = ucc_span(UCC_SCRATCH, k * each, each);
        step->target = ucc_span(UCC_DST, before(shape, is_paired(shape), me, k) * each, each);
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
    static const ucc_plan_t allgather = { allgather_step, allgather_scratch };
    return ucc_steps_run(request, request->call.kind & UCC_SCATTERS ? &alltoall : &allgather);
}

const ucc_algorithm_t ucc_ucp_bruck = { "ucp_bruck",
                                        UCC_ALLGATHERS | UCC_COLL_TYPE_ALLTOALL |
                                            UCC_COLL_TYPE_BARRIER,
                                        UCC_HOST_MEMORY, bruck_cost, bruck_progress };
