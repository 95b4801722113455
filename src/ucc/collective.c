/* The program's calls on a collective. */
#include "ucc/arguments.h"
#include "ucc/context.h"
#include "ucc/detour.h"
#include "ucc/engine.h"
#include "ucc/lib.h"
#include "ucc/open_mpi.h"
#include "ucc/select.h"
#include "ucc/subteam.h"

#include <stdlib.h>

#define MAX_TIMEOUT 1e9 /* seconds; more would overflow the clock */

#define LINGER_POLLS 512 /* some tens of microseconds at most */
#define LINGER_YIELDS 4

static UCS_COLD ucc_status_t read_for_subteam(ucc_coll_args_t args, ucc_request_t *request)
{
    ucc_team_t *team = request->team;
    ucc_recipe_void(&ucc_collective_of(request)->recipe);
    ucc_status_t status = request->is_aside
                              ? ucc_siding_for(team, ucc_open_mpi_stage(&args), &request->team)
                              : ucc_subset_for(team, &args, &request->team);
    if (status != UCC_OK)
        return status;
    if (team->status < 0 && !ucc_engine_running(request->team))
        request->team->status = team->status;
    return ucc_arguments_read(&args, request);
}

static ucc_status_t read_arguments(const ucc_coll_args_t *args, ucc_request_t *request)
{
    request->timeout = 0;
    request->deadline = 0;
    if (ucc_arguments_flags(args) & UCC_COLL_ARGS_FLAG_TIMEOUT) {
        if (!(args->timeout >= 0))
            return ucc_refuse("a time-out cannot be %g seconds", args->timeout);
        request->timeout = ucs_min(args->timeout, MAX_TIMEOUT);
        ucc_recipe_void(&ucc_collective_of(request)->recipe);
    }
    if (ucs_unlikely(args->mask & UCC_COLL_ARGS_FIELD_ACTIVE_SET || request->is_aside))
        return read_for_subteam(*args, request);
    return ucc_arguments_read(args, request);
}

/* The root; whether an all-to-all is in place; or a digest of uneven blocks that all ranks know. */
static uint64_t root_or_digest(const ucc_call_t *call, unsigned ranks)
{
    if (ucs_likely(!(call->kind & UCC_VARIES & ~UCC_PAIRWISE)))
        return call->root + ucc_call_trades_in_place(call);
    const ucc_blocks_t *blocks = call->kind & UCC_GATHERS ? &call->received : &call->sent;
    uint64_t digest = 0;
    for (unsigned rank = 0; rank < ranks; rank++)
        digest = ucc_mix(digest + 1, ucc_block(blocks, rank).length);
    return digest;
}

/* Programs take turns with calls of one kind. What a call leaves unused is in its recipe too. */
UCS_INLINE unsigned spare_for(const ucc_coll_args_t *args)
{
    uint64_t key = args->src.info.count + args->dst.info.count + (args->src.info.datatype << 20);
    return ((key << UCC_KINDS | args->coll_type) * 0x9e3779b97f4a7c15 >> 32) * UCC_SPARES >> 32;
}

static UCS_COLD void discard(ucc_request_t *request)
{
    free(ucc_collective_of(request)->tables);
    if (request->detour)
        ucc_detour_close(request->detour);
    ucs_pool_put(request);
}

UCS_INLINE void release(ucc_request_t *request)
{
    ucc_request_t **spare = &request->context->spares[request->spare];
    request->team = NULL;
    if (ucs_unlikely(*spare || ucc_collective_of(request)->tables || request->detour))
        discard(request);
    else
        *spare = request;
}

static __attribute__((noinline)) ucc_status_t prepare(const ucc_coll_args_t *args, ucc_team_t *team,
                                                      ucc_request_t *request)
{
    ucc_collective_of(request)->tables = NULL;
    request->detour = NULL;
    if (ucs_unlikely(team->roll_call || (team->join.handle.status != UCC_OK && !team->is_late)))
        return ucc_refuse("the team is not ready; ucc_team_create_test must first return UCC_OK");
    if (ucs_unlikely(team->declines))
        return ucc_decline(team->declines);
    if (args->coll_type & team->context->withheld)
        return ucc_decline("MPICH gets only barriers and reductions, unless UCC_OFFER is all");
    ucc_context_t *context = request->context = team->context;
    ucc_recipe_begin(&ucc_collective_of(request)->recipe, args, team, team->node.key);
    request->is_aside = false;
    if (ucs_unlikely(context->under_open_mpi && ucc_open_mpi_may_be_unordered(args))) {
        ucc_recipe_void(&ucc_collective_of(request)->recipe);
        if (args->coll_type != UCC_COLL_TYPE_ALLREDUCE)
            return ucc_decline(
                "Open MPI makes calls like it in an order that differs between ranks");
        request->is_aside = !ucc_open_mpi_is_programs(&context->open_mpi, args);
    }
    ucc_status_t status = read_arguments(args, request);
    if (status != UCC_OK)
        return status;
    const ucc_call_t *call = request->detour ? ucc_detour_call(request->detour) : &request->call;
    request->signature = (ucc_signature_t){ .bytes = call->bytes,
                                            .root = root_or_digest(call, request->team->size),
                                            .kind = __builtin_ctz(call->kind),
                                            .type = call->datatype >> UCC_DATATYPE_SHIFT,
                                            .op = call->op };
    /* A blocking call of an MPI's that the post did not end goes on to poll all of that MPI. So it
     * first waits here, but only briefly: a peer may need this rank's messages before it comes. */
    bool blocks = context->under_mpi && !(args->mask & UCC_COLL_ARGS_FIELD_CB);
    request->polls = !blocks ? 0 : context->load == UCC_LOAD_CROWDED ? LINGER_YIELDS : LINGER_POLLS;
    return ucc_request_choose(request) ? UCC_OK
                                       : ucc_decline("no algorithm serves it on this team");
}

ucc_status_t ucc_collective_init(ucc_coll_args_t *args, ucc_coll_req_h *handle, ucc_team_h team)
{
    if (ucs_unlikely(!args || !handle || !team))
        return ucc_fail_null(__func__);
    ucc_context_t *context = team->context;
    ucc_context_lock(context);
    unsigned place = spare_for(args);
    ucc_request_t **spare = &context->spares[place];
    ucc_request_t *request = *spare ? *spare : ucs_pool_get(&context->requests);
    bool repeats =
        *spare && ucc_recipe_holds(&ucc_collective_of(request)->recipe, args, team, team->node.key);
    ucc_status_t status = UCC_ERR_NO_MEMORY;
    *spare = NULL;
    if (ucs_likely(request)) {
        request->team = team;
        request->spare = place;
        status = repeats ? UCC_OK : prepare(args, team, request);
    }
    if (ucs_likely(status == UCC_OK)) {
        request->handle.status = UCC_OPERATION_INITIALIZED;
        request->callback =
            args->mask & UCC_COLL_ARGS_FIELD_CB ? args->cb : (ucc_coll_callback_t){ 0 };
        *handle = &request->handle;
    } else if (request) {
        request->team = NULL;
        discard(request);
    }
    ucc_context_unlock(context);
    /* An MPI would fall back on this rank alone, and the others would wait for it for ever. */
    if (ucs_unlikely(status != UCC_OK) && status != UCC_ERR_NOT_SUPPORTED &&
        ucc_context_exits_on_error(context))
        ucc_end_process(status);
    return status;
}

ucc_status_t ucc_request_refuse(ucc_request_t *request, const char *function)
{
    const char *state = request->team ? "still in flight" : "finalized already";
    ucc_context_unlock(request->context);
    return ucc_fail(UCC_ERR_INVALID_PARAM, "%s: the request is %s", function, state);
}

ucc_status_t ucc_collective_init_and_post(ucc_coll_args_t *args, ucc_coll_req_h *handle,
                                          ucc_team_h team)
{
    ucc_status_t status = ucc_collective_init(args, handle, team);
    return status == UCC_OK ? ucc_collective_post(*handle) : status;
}

ucc_status_t ucc_collective_finalize(ucc_coll_req_h handle)
{
    ucc_request_t *request = (ucc_request_t *)handle;
    ucc_status_t status = ucc_request_lock_idle(request, __func__);
    if (status == UCC_OK) {
        release(request);
        ucc_context_unlock(request->context);
    }
    return status;
}
