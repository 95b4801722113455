/* A communicator's state, and its end. */
#include "nccl/comm.h"

#include "ucs/helper.h"
#include "ucs/log.h"

#include <stdlib.h>
#include <unistd.h>

#define RESTING 64 /* freed communicators that are not reused yet */
#define POLL_USEC 50

/* Oldest first; under the helper's lock. */
static ucs_list_t resting = { &resting, &resting };
static unsigned resting_count;

static nccl_comm_t *reuse_or_allocate(void)
{
    ucs_helper_lock();
    nccl_comm_t *comm =
        resting_count > RESTING ? ucs_list_first(&resting, nccl_comm_t, link) : NULL;
    if (comm) {
        ucs_list_remove(&comm->link);
        resting_count--;
    }
    ucs_helper_unlock();
    if (!comm && (comm = calloc(1, sizeof *comm))) {
        pthread_mutex_init(&comm->calling, NULL);
        pthread_mutex_init(&comm->lock, NULL);
        pthread_cond_init(&comm->changed, NULL);
        ucs_list_init(&comm->handles);
    }
    return comm;
}

nccl_comm_t *nccl_comm_new(ucs_memory_t gpu, const nccl_options_t *options)
{
    nccl_comm_t *comm = reuse_or_allocate();
    if (!comm)
        return NULL;
    pthread_mutex_lock(&comm->lock);
    comm->state = NCCL_COMM_STARTING;
    comm->aborted = false;
    comm->options = *options;
    comm->gpu = gpu;
    comm->runtime = ucs_gpu_runtime(gpu.type, NULL);
    pthread_mutex_unlock(&comm->lock);
    return comm;
}

void nccl_comm_tear_down(nccl_comm_t *comm)
{
    nccl_handles_close(comm);
    if (comm->stream)
        ucc_stream_team_close(comm->stream);
    ucc_twin_close(&comm->ranks);
    if (comm->tickets)
        ucs_star_cancel(&comm->tickets[comm->rank]);
    free(comm->tickets);
    free(comm->circles);
    comm->circles = NULL;
    comm->circle_count = 0;
    comm->stream = NULL;
    comm->tickets = NULL;
}

/* Whether it has a stream team that may be used under its lock. */
static bool is_open(nccl_state_t state)
{
    return state >= NCCL_COMM_READY && state <= NCCL_COMM_REVOKED;
}

ncclResult_t nccl_comm_refuse(const char *function, nccl_comm_t *comm)
{
    static const char *const states[] = {
        [NCCL_COMM_FREE] = "has been destroyed or aborted",
        [NCCL_COMM_STARTING] = "is not ready; wait until ncclCommGetAsyncError gives ncclSuccess",
        [NCCL_COMM_STILLBORN] = "could not be made",
        [NCCL_COMM_READY] = "has been destroyed or aborted",
        [NCCL_COMM_FINALIZED] = "has been finalized",
        [NCCL_COMM_REVOKED] = "has been revoked",
        [NCCL_COMM_CLOSING] = "has been destroyed or aborted",
    };
    nccl_state_t state = comm ? comm->state : NCCL_COMM_FREE;
    return nccl_fail(state == NCCL_COMM_REVOKED ? ncclInvalidUsage : ncclInvalidArgument,
                     "%s: the communicator %s", function, comm ? states[state] : "is NULL");
}

ncclResult_t nccl_comm_check(const char *function, nccl_comm_t *comm)
{
    return comm && is_open(comm->state) ? ncclSuccess : nccl_comm_refuse(function, comm);
}

/* Under `lock`, so it does not wait for `calling`. */
static bool is_idle(nccl_comm_t *comm)
{
    if (pthread_mutex_trylock(&comm->calling) != 0)
        return false;
    bool idle = ucc_stream_team_is_idle(comm->stream);
    pthread_mutex_unlock(&comm->calling);
    return idle;
}

/* Under `lock`. */
static ncclResult_t state_of(nccl_comm_t *comm)
{
    nccl_state_t state = comm->state;
    if (state == NCCL_COMM_STARTING)
        return ncclInProgress;
    if (state == NCCL_COMM_STILLBORN)
        return comm->failure;
    ucc_status_t status = state == NCCL_COMM_REVOKED ? UCC_OK : ucc_stream_team_test(comm->stream);
    if (status != UCC_OK)
        return nccl_from_ucc(status, ucc_stream_team_reason(comm->stream));
    return state == NCCL_COMM_READY || is_idle(comm) ? ncclSuccess : ncclInProgress;
}

static bool is_gone(nccl_ref_t ref)
{
    nccl_state_t state = ref.comm->state;
    return ref.comm->life != ref.life || state == NCCL_COMM_FREE || state == NCCL_COMM_CLOSING;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *state)
{
    if (!comm || !state)
        return nccl_fail_null(__func__);
    pthread_mutex_lock(&comm->lock);
    bool gone = is_gone((nccl_ref_t){ comm, comm->life });
    if (!gone)
        *state = state_of(comm);
    if (!gone && *state == ncclSuccess && comm->children && !comm->options.blocking)
        *state = ncclInProgress;
    pthread_mutex_unlock(&comm->lock);
    return gone ? nccl_comm_refuse(__func__, comm) : ncclSuccess;
}

/* Under `lock`, which it lets go for a while. */
static void pause_for(nccl_comm_t *comm)
{
    if (!is_open(comm->state) || comm->children) {
        pthread_cond_wait(&comm->changed, &comm->lock);
        return;
    }
    pthread_mutex_unlock(&comm->lock);
    usleep(POLL_USEC);
    pthread_mutex_lock(&comm->lock);
}

ncclResult_t nccl_comm_wait(nccl_ref_t ref)
{
    ncclResult_t result = ncclInProgress;
    pthread_mutex_lock(&ref.comm->lock);
    while (!is_gone(ref) && !ref.comm->aborted && (result = state_of(ref.comm)) == ncclInProgress)
        pause_for(ref.comm);
    pthread_mutex_unlock(&ref.comm->lock);
    return result == ncclInProgress ? nccl_fail(ncclInvalidUsage, "the communicator was aborted")
                                    : result;
}

/* Under `lock`: whether this thread is the one to close it. Until its calls have ended it stays
 * open, so that another thread can still abort them. */
static bool claim(nccl_ref_t ref, bool abort)
{
    nccl_comm_t *comm = ref.comm;
    for (; comm->life == ref.life; pause_for(comm)) {
        nccl_state_t state = comm->state;
        if (abort)
            comm->aborted = true;
        if (abort && is_open(state))
            ucc_stream_team_abort(comm->stream);
        if (!comm->children &&
            (state == NCCL_COMM_STILLBORN || (is_open(state) && (abort || is_idle(comm))))) {
            comm->state = NCCL_COMM_CLOSING;
            return true;
        }
    }
    return false;
}

void nccl_comm_close(nccl_ref_t ref, bool abort)
{
    nccl_comm_t *comm = ref.comm;
    pthread_mutex_lock(&comm->lock);
    bool claimed = comm->state != NCCL_COMM_FREE && claim(ref, abort);
    pthread_mutex_unlock(&comm->lock);
    if (!claimed)
        return;

    pthread_mutex_lock(&comm->calling);
    if (comm->stream)
        ucs_log_write(UCS_LOG_UCC, UCS_LOG_LEVEL_INFO, "NCCL INFO comm %p: rank %u of %u is %s",
                      (void *)comm, comm->rank, comm->size, abort ? "aborted" : "destroyed");
    nccl_comm_tear_down(comm);
    pthread_mutex_lock(&comm->lock);
    comm->state = NCCL_COMM_FREE;
    comm->life++;
    pthread_cond_broadcast(&comm->changed);
    pthread_mutex_unlock(&comm->lock);
    pthread_mutex_unlock(&comm->calling);

    ucs_helper_lock();
    ucs_list_append(&resting, &comm->link);
    resting_count++;
    ucs_helper_unlock();
}

static ncclResult_t end(const char *function, nccl_comm_t *comm, bool abort)
{
    if (!comm)
        return ncclSuccess;
    nccl_ref_t ref = { comm, comm->life };
    if (comm->state == NCCL_COMM_FREE)
        return nccl_comm_refuse(function, comm);
    nccl_group_forget(comm);
    nccl_comm_close(ref, abort);
    return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm)
{
    return end(__func__, comm, true);
}

ncclResult_t ncclCommDestroy(ncclComm_t comm)
{
    if (nccl_group_has_calls(comm))
        return nccl_fail(ncclInvalidUsage, "%s: the open group has calls on it", __func__);
    return end(__func__, comm, false);
}

ncclResult_t ncclCommFinalize(ncclComm_t comm)
{
    if (nccl_group_has_calls(comm))
        return nccl_fail(ncclInvalidUsage, "%s: the open group has calls on it", __func__);
    if (!comm)
        return ncclSuccess;
    pthread_mutex_lock(&comm->lock);
    nccl_ref_t ref = { comm, comm->life };
    bool ready = comm->state == NCCL_COMM_READY, blocking = comm->options.blocking;
    if (ready)
        comm->state = NCCL_COMM_FINALIZED;
    pthread_mutex_unlock(&comm->lock);
    return ready ? nccl_group_wait(ref, blocking, NULL, false) : nccl_comm_refuse(__func__, comm);
}

void nccl_comm_revoke(nccl_comm_t *comm)
{
    pthread_mutex_lock(&comm->lock);
    if (is_open(comm->state)) {
        comm->state = NCCL_COMM_REVOKED;
        ucc_stream_team_abort(comm->stream);
    }
    pthread_mutex_unlock(&comm->lock);
}

ncclResult_t ncclCommRevoke(ncclComm_t comm, int flags)
{
    if (flags != NCCL_REVOKE_DEFAULT)
        return nccl_fail(ncclInvalidArgument, "%s: the flags must be 0, not %d", __func__, flags);
    if (!comm)
        return ncclSuccess;
    nccl_ref_t ref = { comm, comm->life };
    if (comm->state != NCCL_COMM_READY)
        return nccl_comm_refuse(__func__, comm);
    nccl_comm_revoke(comm);
    return nccl_group_wait(ref, comm->options.blocking, NULL, false);
}

static ncclResult_t check_query(const char *function, nccl_comm_t *comm, const int *answer)
{
    return answer ? nccl_comm_check(function, comm) : nccl_fail_null(function);
}

ncclResult_t ncclCommCount(ncclComm_t comm, int *size)
{
    ncclResult_t result = check_query(__func__, comm, size);
    if (result == ncclSuccess)
        *size = (int)comm->size;
    return result;
}

ncclResult_t ncclCommUserRank(ncclComm_t comm, int *rank)
{
    ncclResult_t result = check_query(__func__, comm, rank);
    if (result == ncclSuccess)
        *rank = (int)comm->rank;
    return result;
}

ncclResult_t ncclCommCuDevice(ncclComm_t comm, int *device)
{
    ncclResult_t result = check_query(__func__, comm, device);
    if (result == ncclSuccess)
        *device = comm->gpu.ordinal;
    return result;
}
