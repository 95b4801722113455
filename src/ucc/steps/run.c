/* Follows plans. */
#include "ucc/context.h"
#include "ucc/engine.h"
#include "ucc/select.h"
#include "ucc/steps/messages.h"
#include "ucc/steps/plan.h"
#include "ucc/steps/steps.h"
#include "ucc/subteam.h"

#include <stdlib.h>

/* The working memory that a context keeps between calls. */
#define KEPT_BYTES (32 << 20)

/* A team borrows one from its context for each plan that it follows. */
typedef struct ucc_runner {
    struct ucc_runner *next_idle;
    const ucc_plan_t *plan;
    ucc_call_t call; /* the whole; the shape has what the plan sees of it */
    ucc_shape_t shape;
    ucc_range_t chunk;
    bool widens, stages; /* a staged result is made in `memory`, and then moved out */
    ucc_kernel_t wide;   /* for partial results that are wider than the elements */
    const ucc_kernel_t *kernel;
    char *buffers[UCC_SCRATCH + 1];

    unsigned next; /* the number of `step` */
    bool more;     /* whether there is such a step */
    ucc_step_t step;
    ucc_messages_t messages;
    ucc_request_t calls[UCC_PARTS]; /* in flight while `started` */

    char *memory;
    size_t memory_bytes;
    /* Room for one entry for each of so many ranks, and one more. */
    unsigned ranks;
    ucc_range_t *blocks;
    size_t *packed;
    const void **operands;
} runner_t;

void ucc_runner_free(runner_t *runner)
{
    if (!runner)
        return;
    free(runner->memory);
    free(runner->blocks);
    free(runner);
}

void ucc_runners_close(ucc_context_t *context)
{
    for (runner_t *runner; (runner = context->runners); ucc_runner_free(runner))
        context->runners = runner->next_idle;
}

static runner_t *borrow(ucc_context_t *context, unsigned ranks)
{
    runner_t *runner = context->runners ? context->runners : calloc(1, sizeof *runner);
    if (!runner)
        return NULL;
    context->runners = runner->next_idle;
    context->runner_bytes -= runner->memory_bytes;
    if (ucs_likely(ranks <= runner->ranks))
        return runner;
    free(runner->blocks);
    runner->ranks = ranks;
    runner->blocks = calloc(ranks + 1, sizeof(ucc_range_t) + sizeof(size_t) + sizeof(void *));
    if (!runner->blocks) {
        ucc_runner_free(runner);
        return NULL;
    }
    runner->packed = (size_t *)(runner->blocks + ranks + 1);
    runner->operands = (const void **)(runner->packed + ranks + 1);
    return runner;
}

static void give_back(ucc_context_t *context, runner_t *runner)
{
    if (context->runner_bytes + runner->memory_bytes > KEPT_BYTES) {
        ucc_runner_free(runner);
        return;
    }
    context->runner_bytes += runner->memory_bytes;
    runner->next_idle = context->runners;
    context->runners = runner;
}

static bool reserve(runner_t *runner, size_t bytes)
{
    if (bytes <= runner->memory_bytes)
        return true;
    free(runner->memory);
    runner->memory = aligned_alloc(UCS_CACHE_LINE, ucs_align_up(bytes, UCS_CACHE_LINE));
    runner->memory_bytes = runner->memory ? bytes : 0;
    return runner->memory;
}

static char *address_of(const runner_t *runner, const ucc_span_t *span)
{
    return ucc_at(runner->buffers[span->buffer], span->range.offset);
}

/* The actions. */

static ucc_status_t transfer(ucc_request_t *request, runner_t *runner, const ucc_step_t *step)
{
    const ucc_span_t *source = &step->source, *target = &step->target;
    ucc_status_t status = UCC_OK;
    if (target->buffer != UCC_NOWHERE)
        status = ucc_messages_receive(request, &runner->messages, step->from,
                                      address_of(runner, target), target->range.length);
    if (status == UCC_OK && source->buffer != UCC_NOWHERE)
        status = ucc_messages_send(request, &runner->messages, step->to, address_of(runner, source),
                                   source->range.length);
    return status;
}

static void copy_runs(char *target, const char *source, size_t length, size_t run, bool packs)
{
    for (size_t at = 0; at < length; at += run)
        ucs_copy(target + (packs ? at : 2 * at), source + (packs ? 2 * at : at),
                 ucs_min(run, length - at));
}

static void reduce(const ucc_team_t *team, runner_t *runner, const ucc_step_t *step)
{
    for (unsigned place = 0; place < team->size; place++)
        runner->operands[place] =
            ucc_at(address_of(runner, &step->source), team->order[place] * step->stride);
    runner->operands[team->place] = address_of(runner, &step->second);
    ucc_reduce_hosts(runner->kernel, address_of(runner, &step->target), runner->operands,
                     team->starts, team->hosts, step->target.range.length);
}

static void reduce_hosts(const ucc_team_t *team, runner_t *runner, const ucc_step_t *step)
{
    for (unsigned host = 0; host < team->hosts; host++)
        runner->operands[host] = ucc_at(address_of(runner, &step->source), host * step->stride);
    ucc_reduce(runner->kernel, address_of(runner, &step->target), runner->operands, team->hosts,
               step->target.range.length);
}

/* The blocks of a call in a part. Without a stride, each of its ranks stands for its own block of
 * the whole call, or for those of its host. */
static ucc_blocks_t place_blocks(runner_t *runner, const ucc_step_t *step, size_t length)
{
    const ucc_shape_t *shape = &runner->shape;
    const ucc_team_t *team = shape->team;
    bool leads = step->part == UCC_PART_LEADERS;
    unsigned first = leads ? 0 : team->starts[team->host];
    for (unsigned i = 0; i < team->parts[step->part]->size; i++) {
        unsigned last = leads ? team->starts[i + 1] : first + 1;
        size_t offset = ucc_packed(shape, first);
        runner->blocks[i] = step->stride
                                ? ucc_slice(length, step->stride, i)
                                : (ucc_range_t){ offset, ucc_packed(shape, last) - offset };
        first = last;
    }
    return (ucc_blocks_t){ .table = runner->blocks };
}

static void call_part(ucc_request_t *request, runner_t *runner, const ucc_step_t *step)
{
    ucc_team_t *part = request->team->parts[step->part];
    ucc_request_t *inner = &runner->calls[step->part];
    size_t sent = step->source.range.length, received = step->target.range.length;
    *inner = ucc_request_within(request, part, NULL);
    inner->kernel = runner->kernel;
    ucc_call_t *call = &inner->call;
    *call = (ucc_call_t){ .kind = step->kind,
                          .root = step->root,
                          .src = address_of(runner, &step->source),
                          .dst = address_of(runner, &step->target),
                          .bytes = step->kind & UCC_PAIRWISE ? 0 : ucs_max(sent, received),
                          .sent = { sent },
                          .received = { received } };
    if (call->kind & UCC_REDUCES) {
        call->datatype = runner->shape.call.datatype;
        call->op = runner->shape.call.op;
    } else if (call->kind == UCC_COLL_TYPE_GATHER) {
        call->bytes = sent * part->size;
    }
    if (call->kind & UCC_SCATTERS & ~UCC_VARIES)
        call->sent.length = call->sent.stride = sent / part->size;
    if (call->kind & UCC_GATHERS & ~UCC_VARIES)
        call->received.length = call->received.stride = received / part->size;
    if (call->kind == UCC_COLL_TYPE_REDUCE_SCATTERV)
        call->sent = place_blocks(runner, step, sent);
    else if (call->kind & UCC_VARIES && step->target.buffer != UCC_NOWHERE)
        call->received = place_blocks(runner, step, received);
    call->in_place = ucc_at(call->src, ucc_block(&call->sent, part->rank).offset) ==
                     ucc_at(call->dst, ucc_block(&call->received, part->rank).offset);
    inner->algorithm = ucc_algorithms[ucc_select(part, call)];
}

static ucc_status_t act(ucc_request_t *request, runner_t *runner, const ucc_step_t *step)
{
    char *source = address_of(runner, &step->source), *target = address_of(runner, &step->target);
    size_t length = step->target.range.length;
    switch (step->action) {
    case UCC_TRANSFER:
        return transfer(request, runner, step);
    case UCC_COPY:
        if (target != source)
            ucs_copy(target, source, length);
        break;
    case UCC_PACK:
        copy_runs(target, source, length, step->stride, true);
        break;
    case UCC_UNPACK:
        copy_runs(target, source, step->source.range.length, step->stride, false);
        break;
    case UCC_COMBINE:
        ucc_reduce(runner->kernel, target,
                   (const void *[]){ source, address_of(runner, &step->second) }, 2, length);
        break;
    case UCC_REDUCE:
        reduce(request->team, runner, step);
        break;
    case UCC_REDUCE_HOSTS:
        reduce_hosts(request->team, runner, step);
        break;
    case UCC_CALL:
        call_part(request, runner, step);
        break;
    }
    return UCC_OK;
}

/* Following the steps of one chunk. */

/* Finds the first step from i on that does something. */
static void fetch(runner_t *runner, unsigned i)
{
    ucc_step_t *step = &runner->step;
    bool waits = false;
    do {
        runner->next = i++;
        *step = (ucc_step_t){ 0 };
        runner->more = runner->plan->step(&runner->shape, runner->next, step);
        waits |= step->waits;
    } while (runner->more && step->action == UCC_TRANSFER && step->source.buffer == UCC_NOWHERE &&
             step->target.buffer == UCC_NOWHERE);
    step->waits = waits;
}

/* Advances all that is in flight. UCC_OK if the next step may start, or the chunk has ended. */
static ucc_status_t make_way(ucc_request_t *request, runner_t *runner)
{
    const ucc_step_t *step = &runner->step;
    bool waits = !runner->more || step->waits;
    ucc_status_t result = UCC_OK;
    for (ucc_part_t part = 0; part < UCC_PARTS && result >= 0; part++) {
        ucc_request_t *inner = &runner->calls[part];
        ucc_status_t status = inner->started ? ucc_request_advance(request, inner) : UCC_OK;
        if (status == UCC_OK)
            inner->started = false;
        else if (status < 0 || waits || (step->action == UCC_CALL && step->part == part))
            result = status;
    }
    if (result < 0)
        return result;
    /* Messages need progress too while it is a call that holds the step up. */
    bool drains = waits || result != UCC_OK;
    ucc_status_t status =
        ucc_messages_drain(request, &runner->messages, drains ? 0 : UCC_WINDOW - 2);
    return status == UCC_OK ? result : status;
}

static ucc_status_t follow(ucc_request_t *request, runner_t *runner)
{
    for (;; fetch(runner, runner->next + 1)) {
        ucc_status_t status = make_way(request, runner);
        if (status != UCC_OK || !runner->more)
            return status;
        request->context->idle_polls = 0;
        status = act(request, runner, &runner->step);
        if (status != UCC_OK)
            return status;
    }
}

/* Cutting a call into chunks. */

static bool widens(const ucc_kernel_t *kernel, ucc_partials_t partials)
{
    return kernel && kernel->widen &&
           (partials == UCC_ANY_PARTIALS || (partials == UCC_HOST_PARTIALS && kernel->averages));
}

const ucc_kernel_t *ucc_kernel_of(const ucc_team_t *team, const ucc_call_t *call)
{
    if (!(call->kind & UCC_REDUCES))
        return NULL;
    return ucc_kernel_find(team->context->kernels, call->datatype >> UCC_DATATYPE_SHIFT, call->op);
}

double ucc_partial_bytes(const ucc_team_t *team, const ucc_call_t *call, ucc_partials_t partials)
{
    const ucc_kernel_t *kernel = ucc_kernel_of(team, call);
    return (double)call->bytes * (widens(kernel, partials) ? kernel->growth : 1);
}

static ucc_status_t open_chunk(ucc_request_t *request, runner_t *runner, size_t offset)
{
    const ucc_call_t *call = &runner->call;
    ucc_shape_t *shape = &runner->shape;
    size_t growth = runner->widens ? request->kernel->growth : 1, length = call->bytes - offset;
    if (shape->call.kind & UCC_ELEMENTWISE)
        length = ucs_min(length, runner->plan->chunk_bytes / growth);
    runner->chunk = (ucc_range_t){ offset, length };
    shape->call.bytes = length * growth;
    if (runner->plan->pace)
        shape->pace = runner->plan->pace(shape->team, shape->call.bytes, call->root);
    size_t stage = runner->stages ? ucs_align_up(shape->call.bytes, UCS_CACHE_LINE) : 0;
    size_t scratch = runner->plan->scratch_bytes ? runner->plan->scratch_bytes(shape) : 0;
    if (!reserve(runner, stage + scratch))
        return UCC_ERR_NO_MEMORY;
    runner->buffers[UCC_SRC] = runner->widens ? runner->memory : ucc_at(call->src, offset);
    runner->buffers[UCC_DST] = runner->stages ? runner->memory : ucc_at(call->dst, offset);
    runner->buffers[UCC_SCRATCH] = ucc_at(runner->memory, stage);
    if (runner->widens)
        ucc_widen(request->kernel, runner->memory, ucc_at(call->src, offset), length, shape->size);
    fetch(runner, 0);
    return UCC_OK;
}

/* Moves what this rank keeps of a staged result to its place. */
static void unstage(const ucc_request_t *request, const runner_t *runner)
{
    const ucc_kernel_t *kernel = request->kernel;
    ucc_range_t kept = ucc_call_sent(&runner->call, runner->shape.rank), chunk = runner->chunk;
    size_t first = ucs_max(kept.offset, chunk.offset);
    size_t last = ucs_min(kept.offset + kept.length, chunk.offset + chunk.length);
    if (first >= last)
        return;
    char *dst = ucc_at(runner->call.dst, first - kept.offset);
    if (runner->widens)
        ucc_narrow(kernel, dst, runner->memory + (first - chunk.offset) * kernel->growth,
                   last - first, runner->shape.size);
    else
        memcpy(dst, runner->memory + (first - chunk.offset), last - first);
}

static void measure_blocks(runner_t *runner)
{
    ucc_shape_t *shape = &runner->shape;
    const ucc_call_t *call = &runner->call;
    shape->largest = ucs_max(call->sent.length, call->received.length);
    const ucc_range_t *table = call->sent.table ? call->sent.table : call->received.table;
    shape->packed = table ? runner->packed : NULL;
    for (unsigned place = 0; table && place < shape->size; place++) {
        size_t length = table[shape->team->order[place]].length;
        runner->packed[place + 1] = runner->packed[place] + length;
        shape->largest = ucs_max(shape->largest, length);
    }
}

static ucc_status_t begin(ucc_request_t *request, const ucc_plan_t *plan, const ucc_call_t *call)
{
    ucc_team_t *team = request->team;
    runner_t *runner = team->runner = borrow(request->context, team->size);
    if (!runner)
        return UCC_ERR_NO_MEMORY;
    ucc_shape_t *shape = &runner->shape;
    *shape = (ucc_shape_t){ *call, team, team->rank, team->size, ucc_levels(team->size) };
    runner->plan = plan;
    runner->call = *call;
    runner->kernel = call->kind & UCC_REDUCES ? request->kernel : NULL;
    runner->widens = widens(runner->kernel, plan->partials);
    runner->stages =
        runner->widens || (call->kind == UCC_COLL_TYPE_REDUCE && shape->rank != call->root);
    if (plan->partials && call->kind & UCC_REDUCE_SCATTERS) {
        shape->call.kind = UCC_COLL_TYPE_ALLREDUCE;
        runner->stages = true;
    }
    if (runner->widens) {
        runner->wide = (ucc_kernel_t){ request->kernel->pair, request->kernel->quad, .growth = 1 };
        runner->kernel = &runner->wide;
        shape->call.datatype = UCC_DT_INT8; /* to costs, these are now bytes like any others */
        shape->call.op = UCC_OP_SUM;
    }
    measure_blocks(runner);
    return open_chunk(request, runner, 0);
}

static ucc_status_t run(ucc_request_t *request, const ucc_plan_t *plan, const ucc_call_t *call)
{
    ucc_team_t *team = request->team;
    ucc_status_t status = team->runner ? UCC_OK : begin(request, plan, call);
    runner_t *runner = team->runner;
    while (status == UCC_OK && (status = follow(request, runner)) == UCC_OK) {
        if (runner->stages)
            unstage(request, runner);
        size_t done = runner->chunk.offset + runner->chunk.length;
        if (done == call->bytes)
            break;
        status = open_chunk(request, runner, done);
    }
    if (status != UCC_OK)
        return status;
    team->runner = NULL;
    give_back(request->context, runner);
    return UCC_OK;
}

ucc_status_t ucc_steps_run(ucc_request_t *request, const ucc_plan_t *plan)
{
    return run(request, plan, &request->call);
}

ucc_status_t ucc_steps_exchange(ucc_request_t *request, const void *mine, void *all, size_t size)
{
    ucc_call_t call = { .kind = UCC_COLL_TYPE_ALLGATHER,
                        .src = mine,
                        .dst = all,
                        .bytes = size * request->team->size,
                        .sent = { size },
                        .received = { size, size } };
    return run(request, &ucc_bruck_allgather, &call);
}

bool ucc_steps_stop(ucc_request_t *request)
{
    runner_t *runner = request->team->runner;
    if (!runner)
        return true;
    bool stopped = ucc_messages_stop(request, &runner->messages);
    for (ucc_part_t part = 0; part < UCC_PARTS; part++)
        stopped &= ucc_engine_stop(&runner->calls[part]);
    return stopped;
}
