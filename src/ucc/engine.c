#include "ucc/engine.h"

#include "ucc/context.h"
#include "ucc/lib.h"
#include "ucc/shm/shm.h"
#include "ucc/steps/steps.h"
#include "ucs/clock.h"

#include <unistd.h>

/* A wait of this many polls, some tens of microseconds, suggests that a peer lacks a core. */
#define PATIENCE 2048

#define SWITCH_TIME 5000 /* nanoseconds to another process and back */

static void publish(ucc_request_t *request, ucc_status_t status)
{
    /* The program polls it without the lock, and may then finalize the request. */
    __atomic_store_n(&request->handle.status, status, __ATOMIC_RELEASE);
}

/* The request is in no list. */
UCS_INLINE void finish(ucc_request_t *request, ucc_status_t status)
{
    ucc_team_t *team = request->team;
    ucc_signature_copy(&team->history[request->signature.sequence & team->history_mask],
                       &request->signature);
    team->trail = ucc_mix_signature(team->trail, &request->signature);
    request->context->idle_polls = 0;
    if (ucs_unlikely(request->context->traces))
        ucc_trace(request, status);
    if (request->callback.cb) {
        request->outcome = status;
        ucs_list_append(&request->context->finished, &request->link);
    } else {
        publish(request, status);
    }
}

bool ucc_engine_stop(ucc_request_t *request)
{
    if (!request->started)
        return true;
    if (request->team->shm)
        ucc_shm_leave(request->team->shm);
    return ucc_steps_stop(request) &&
           (!request->algorithm->stop || request->algorithm->stop(request));
}

static UCS_COLD void fail_with(ucc_request_t *request, ucc_status_t status)
{
    if (request->team->status >= 0)
        ucc_request_fail(request, status, "%s", ucc_status_string(status));
}

void ucc_engine_run(ucc_team_t *team)
{
    for (ucc_request_t *request; (request = ucc_engine_running(team));) {
        ucc_status_t status = team->status;
        if (ucs_likely(status >= 0)) {
            request->started = true;
            status = request->algorithm->progress(request);
            if (status == UCC_INPROGRESS)
                return;
        }
        if (ucs_unlikely(status != UCC_OK)) {
            fail_with(request, status);
            if (!ucc_engine_stop(request))
                return;
        } else {
            team->status = UCC_OK;
        }
        ucs_list_remove(&request->link);
        finish(request, status);
    }
    ucs_list_detach(&team->busy);
}

/* Polls the algorithm alone, unless that would keep a thread from the lock or a rank from a core.
 */
UCS_INLINE ucc_status_t spin(ucc_request_t *request, unsigned *polls)
{
    ucc_status_t status = UCC_INPROGRESS;
    if (request->context->expects_threads || request->context->load == UCC_LOAD_CROWDED)
        return status;
    for (; status == UCC_INPROGRESS && *polls; --*polls) {
        /* A look at one peer is so quick that it would keep taking lines from their writer. */
        if (request->team->size == 2)
            ucs_cpu_relax();
        status = request->algorithm->progress(request);
    }
    return status;
}

/* What few posts need. */
static UCS_COLD void prepare_post(ucc_request_t *request)
{
    ucc_team_t *team = request->team;
    if (request->is_provisional)
        ucc_team_join_if_due(request);
    request->deadline = request->timeout ? ucs_now() + (uint64_t)(request->timeout * UCS_SEC) : 0;
    if (request->context->traces)
        request->posted_at = ucs_now();
    if (team->sequence != UCC_FIRST_HISTORY)
        return;
    ucc_team_lengthen_history(team);
    if (team->shm)
        ucc_shm_map_slots(team);
}

/* The request has not ended at once. */
static __attribute__((noinline)) void enqueue(ucc_request_t *request, ucc_status_t status)
{
    ucc_team_t *team = request->team;
    bool first = ucs_list_is_empty(&team->queue);
    if (status != UCC_INPROGRESS)
        fail_with(request, status);
    ucs_list_append(&team->queue, &request->link);
    if (first)
        ucs_list_append(&team->context->busy_teams, &team->busy);
    if (first && team->status < 0)
        ucc_engine_run(team);
}

/* Returns how many of the request's `polls` are left to the caller. */
UCS_INLINE unsigned post(ucc_request_t *request)
{
    ucc_team_t *team = request->team;
    if (ucs_unlikely(!request->is_plain || team->sequence == UCC_FIRST_HISTORY))
        prepare_post(request);
    request->handle.status = UCC_INPROGRESS;
    request->awaited = -1;
    request->phase = 0;
    memset(request->state, 0, sizeof request->state);
    ucc_signature_number(&request->signature, team->sequence++);

    /* A call that ends at once is never in a list. */
    request->started = ucs_list_is_empty(&team->queue) && team->status >= 0;
    ucc_status_t status = request->started ? request->algorithm->progress(request) : UCC_INPROGRESS;
    unsigned polls = request->polls;
    if (status == UCC_INPROGRESS && request->started)
        status = spin(request, &polls);
    if (ucs_unlikely(status != UCC_OK)) {
        enqueue(request, status);
        return polls;
    }
    team->status = UCC_OK;
    finish(request, status);
    return 0;
}

void ucc_engine_post(ucc_request_t *request)
{
    post(request);
}

ucc_status_t ucc_collective_post(ucc_coll_req_h handle)
{
    ucc_request_t *request = (ucc_request_t *)handle;
    ucc_status_t status = ucc_request_lock_idle(request, __func__);
    if (status != UCC_OK)
        return status;
    /* Another thread may finalize the request as soon as the lock is free. */
    ucc_context_t *context = request->context;
    unsigned polls = post(request);
    ucc_context_unlock(context);
    while (polls-- && __atomic_load_n(&handle->status, __ATOMIC_ACQUIRE) == UCC_INPROGRESS)
        ucc_context_progress(context);
    return UCC_OK;
}

ucc_status_t ucc_exchange(ucc_request_t *request, const void *mine, void *all, size_t size)
{
    if (request->team->shm)
        return ucc_shm_exchange(request, mine, all, size);
    return ucc_steps_exchange(request, mine, all, size);
}

/* Runs the callbacks that are due now. Each may finalize, post or make progress. */
static void call_back(ucc_context_t *context)
{
    size_t due = 0;
    ucs_list_for_each (link, &context->finished)
        due++;
    for (; due && !ucs_list_is_empty(&context->finished); due--) {
        ucc_request_t *request = ucs_list_first(&context->finished, ucc_request_t, link);
        ucc_coll_callback_t callback = request->callback;
        ucc_status_t status = request->outcome;
        /* Open MPI would go on from several in an order of its own, not the one they ended in. */
        if (request->is_aside)
            due = 1;
        ucs_list_remove(&request->link);
        publish(request, status);
        ucc_context_unlock(context);
        callback.cb(callback.data, status);
        ucc_context_lock(context);
    }
}

typedef enum { SPIN, YIELD, SLEEP } rest_t;

static rest_t how_to_rest(ucc_context_t *context)
{
    if (context->load == UCC_LOAD_CROWDED)
        return YIELD;
    if (++context->idle_polls < PATIENCE)
        return SPIN;
    /* Under a quota, yielding to an idle core would only use the quota up. */
    if (context->load == UCC_LOAD_OVER_QUOTA)
        return context->idle_polls % 32 ? SPIN : SLEEP;
    /* Seldom, since the caller's other polls wait too, as for a peer's one-sided calls. */
    return context->idle_polls % 256 ? SPIN : YIELD;
}

UCS_INLINE rest_t poll_once(ucc_context_t *context)
{
    if (context->threaded && pthread_mutex_trylock(&context->lock) != 0)
        return YIELD;
    bool waited = !ucs_list_is_empty(&context->busy_teams);
    ucs_list_for_each_safe (link, &context->busy_teams)
        ucc_engine_run(ucs_container_of(link, ucc_team_t, busy));

    rest_t rest = SPIN;
    bool waits = !ucs_list_is_empty(&context->busy_teams);
    /* The last poll of a wait goes straight back to the program. */
    if (waits || !waited) {
        uint64_t now = ucs_now_coarse();
        if (ucs_unlikely(now != context->last_watch))
            ucc_watch(context, now);
    }
    if (!ucs_list_is_empty(&context->finished))
        call_back(context);
    else if (waits)
        rest = how_to_rest(context);
    ucc_context_unlock(context);
    return rest;
}

void ucc_context_poll(ucc_context_t *context)
{
    poll_once(context);
}

/* The last of a CPU's ranks to arrive would yield only to others that wait. So it spins for about
 * as long as that takes, unless there are ranks outside the team. True if that ended the wait. */
static bool outwaits(const ucc_context_t *context)
{
    if (context->threaded || context->load != UCC_LOAD_CROWDED)
        return false;
    const ucc_team_t *team = ucs_list_first(&context->busy_teams, ucc_team_t, busy);
    if (!team->shm || team->size < context->peers_by_id.count ||
        !ucc_shm_awaits_other_cpus(team->shm))
        return false;
    for (uint64_t end = ucs_now() + SWITCH_TIME; ucs_now() < end; ucs_cpu_relax())
        if (!ucc_shm_awaits_other_cpus(team->shm))
            return true;
    return false;
}

ucc_status_t ucc_context_progress(ucc_context_h context)
{
    if (ucs_unlikely(!context))
        return ucc_fail_null(__func__);
    rest_t rest = poll_once(context);
    if (rest == SPIN)
        return UCC_OK;
    if (rest == SLEEP)
        usleep(20);
    else if (!outwaits(context))
        sched_yield();
    /* The caller may yield too, as Open MPI does, and this turn on a core would go to waste. */
    poll_once(context);
    return UCC_OK;
}
