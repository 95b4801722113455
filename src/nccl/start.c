#include "nccl/start.h"

#include "ucs/clock.h"
#include "ucs/log.h"
#include "ucs/thread.h"
#include "ucs/witness.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#define NAP_MSEC 5 /* for what wakes it */
#define NAP_USEC 50

typedef struct {
    nccl_start_t start;
    nccl_comm_t *comm;
    ucs_star_t *star;
    uint64_t deadline;    /* for all that follows a meeting's joining */
    ncclResult_t stopped; /* why it has given up */
} job_t;

static bool goes_on(job_t *job)
{
    const nccl_comm_t *parent = job->start.parent;
    if (!job->stopped && job->comm->aborted)
        job->stopped = ncclInvalidUsage; /* whoever waits for it says why */
    if (!job->stopped && parent && parent->aborted)
        job->stopped =
            nccl_fail(ncclInvalidUsage, "%s: the parent was aborted", job->start.function);
    if (!job->stopped && ucs_now() > job->deadline)
        job->stopped = nccl_fail(
            ncclRemoteError, "%s: all ranks joined, but did not connect within UCC_JOIN_TIMEOUT",
            job->start.function);
    return !job->stopped;
}

/* --- Meeting --- */

static ncclResult_t await_star(job_t *job)
{
    ucs_status_t status;
    while ((status = ucs_star_test(job->star)) == UCS_INPROGRESS && goes_on(job))
        ucs_star_nap(job->star, NAP_MSEC);
    if (status < 0) {
        bool misused = status == UCS_ERR_INVALID_PARAM || status == UCS_ERR_ALREADY_EXISTS;
        job->stopped = nccl_fail(misused ? ncclInvalidUsage : ncclRemoteError, "%s: %s%s",
                                 job->start.function, ucs_star_reason(job->star),
                                 status == UCS_ERR_TIMED_OUT ? " (see UCC_JOIN_TIMEOUT)" : "");
    }
    return job->stopped;
}

static ncclResult_t meet(job_t *job, ucs_star_params_t meeting)
{
    meeting.timeout = job->start.settings->ucc_join_timeout;
    ucs_star_close(job->star);
    job->star = ucs_star_open(&meeting);
    job->deadline = UINT64_MAX;
    ncclResult_t result = job->star ? await_star(job) : nccl_from_ucs(UCS_ERR_NO_MEMORY);
    job->deadline = ucs_now() + ucs_min(meeting.timeout, UINT64_MAX / 2);
    return result;
}

static ncclResult_t gather(job_t *job, const void *mine, void *all, size_t size)
{
    ucs_star_gather(job->star, mine, all, size);
    return await_star(job);
}

typedef struct {
    int color, key;
} ballot_t;

/* Turns the meeting of the parent's ranks into that of the child's. */
static ncclResult_t split(job_t *job)
{
    ucs_star_params_t *meeting = &job->start.meeting;
    ballot_t mine = { job->start.color, job->start.key };
    ballot_t *all = calloc(meeting->size, sizeof *all);
    if (!all)
        return nccl_from_ucs(UCS_ERR_NO_MEMORY);
    ncclResult_t result = meet(job, *meeting);
    if (result == ncclSuccess)
        result = gather(job, &mine, all, sizeof mine);

    unsigned place = 0, members = 0, first = meeting->rank;
    for (unsigned rank = 0; result == ncclSuccess && rank < meeting->size; rank++) {
        int key = all[rank].key;
        if (all[rank].color != mine.color)
            continue;
        members++;
        place += key < mine.key || (key == mine.key && rank < meeting->rank);
        if (key < all[first].key || (key == all[first].key && rank < first))
            first = rank;
    }
    *meeting = (ucs_star_params_t){ job->start.parent->tickets[first], ucc_mix(meeting->topic, 1),
                                    place, members };
    free(all);
    return result;
}

/* --- Building --- */

/* This thread has nothing else to do, so UCC's channel may wait. */
static ucc_status_t channel_gather(void *mine, void *all, size_t size, void *job, void **request)
{
    *request = job;
    gather(job, mine, all, size);
    return UCC_OK;
}

static ucc_status_t channel_test(void *job)
{
    return ((job_t *)job)->stopped ? UCC_ERR_NO_MESSAGE : UCC_OK;
}

static ucc_status_t channel_free(void *job)
{
    (void)job;
    return UCC_OK;
}

static ncclResult_t outcome(const job_t *job, ucc_status_t status, const char *reason)
{
    return job->stopped ? job->stopped : nccl_from_ucc(status, reason);
}

static ncclResult_t trade_tickets(job_t *job)
{
    nccl_comm_t *comm = job->comm;
    ucs_star_ticket_t mine;
    memset(&mine, 0, sizeof mine);
    comm->tickets = calloc(comm->size, sizeof mine);
    if (!comm->tickets)
        return nccl_from_ucs(UCS_ERR_NO_MEMORY);
    ncclResult_t result = nccl_book(job->start.settings, true, &mine);
    if (result != ncclSuccess)
        return result;
    result = gather(job, &mine, comm->tickets, sizeof mine);
    comm->tickets[comm->rank] = mine;
    comm->key = comm->tickets[0].secret;
    return result;
}

static ncclResult_t make_team(job_t *job)
{
    nccl_comm_t *comm = job->comm;
    ucc_status_t status =
        ucc_twin_post(&comm->ranks, job->start.settings,
                      (ucc_oob_coll_t){ channel_gather, channel_test, channel_free, job, comm->size,
                                        comm->rank });
    if (status != UCC_OK)
        return outcome(job, status, NULL);
    ucc_team_t *team = comm->ranks.team;
    while ((status = ucc_team_create_test(team)) == UCC_INPROGRESS)
        if (!goes_on(job) && team->status == UCC_INPROGRESS)
            team->status = UCC_ERR_NO_MESSAGE; /* which ends its joining, without a word */
    return outcome(job, status, team->reason);
}

static ncclResult_t make_stream_team(job_t *job)
{
    nccl_comm_t *comm = job->comm;
    ucc_stream_params_t params = { .gpu = comm->gpu,
                                   .max_blocks = comm->options.max_blocks,
                                   .through_host = job->start.settings->nccl_p2p_disable };
    ucc_status_t status = ucc_stream_team_open(comm->ranks.team, &params, &comm->stream);
    if (status < 0)
        return outcome(job, status, NULL);
    while ((status = ucc_stream_team_test(comm->stream)) == UCC_INPROGRESS && goes_on(job))
        usleep(NAP_USEC);
    return outcome(job, status, ucc_stream_team_reason(comm->stream));
}

static void announce(const nccl_comm_t *comm, const ucs_gpu_info_t *gpu)
{
    static atomic_flag told = ATOMIC_FLAG_INIT;
    unsigned sharers = ucc_stream_team_sharers(comm->stream);
    if (sharers > 1 && !atomic_flag_test_and_set(&told))
        ucs_log_write(UCS_LOG_UCC, UCS_LOG_LEVEL_WARN,
                      "%u ranks share GPU %s. That works; if each should have its own, select it "
                      "before making the communicator",
                      sharers, gpu->pci);
    ucs_log_write(UCS_LOG_UCC, UCS_LOG_LEVEL_INFO,
                  "NCCL INFO comm %p%s%s: rank %u of %u on %u host(s) is ready, on GPU %u (%s, %s)",
                  (void *)comm, *comm->options.name ? " " : "", comm->options.name, comm->rank,
                  comm->size, comm->ranks.team->hosts, comm->gpu.ordinal, gpu->name, gpu->pci);
    ucs_witness_tell();
}

/* A rank whose GPU fails it joins all the same: the others then learn of it at once. */
static ncclResult_t build(job_t *job)
{
    nccl_start_t *start = &job->start;
    nccl_comm_t *comm = job->comm;
    comm->rank = start->meeting.rank;
    comm->size = start->meeting.size;
    ucs_gpu_info_t info;
    ucs_status_t status = ucs_gpu_select(comm->gpu.type, comm->gpu.ordinal);
    if (status == UCS_OK)
        status = ucs_gpu_describe(comm->gpu.type, comm->gpu.ordinal, &info);
    comm->gpu.device = status == UCS_OK ? info.device : 0;

    ncclResult_t result = meet(job, start->meeting);
    if (result == ncclSuccess)
        result = nccl_from_gpu(status);
    if (result == ncclSuccess)
        result = trade_tickets(job);
    if (result == ncclSuccess)
        result = make_team(job);
    if (result == ncclSuccess)
        result = make_stream_team(job);
    if (result == ncclSuccess)
        announce(comm, &info);
    return result;
}

/* --- The thread --- */

static bool is_left_out(const nccl_start_t *start)
{
    return start->splits && start->color == NCCL_SPLIT_NOCOLOR;
}

static ncclResult_t work(job_t *job)
{
    nccl_start_t *start = &job->start;
    ncclResult_t result = ncclSuccess;
    if (start->books)
        result = nccl_from_ucs(ucs_star_book(&start->meeting.ticket, false));
    if (result == ncclSuccess && start->has_spare)
        result = meet(job, (ucs_star_params_t){ start->spare, .size = 1 });
    if (result == ncclSuccess && start->splits)
        result = split(job);
    if (result == ncclSuccess && !is_left_out(start))
        result = build(job);
    if (start->books)
        ucs_star_cancel(&start->meeting.ticket);
    return result;
}

static void count_child(nccl_comm_t *parent, int change)
{
    if (!parent)
        return;
    pthread_mutex_lock(&parent->lock);
    parent->children += change;
    pthread_cond_broadcast(&parent->changed);
    pthread_mutex_unlock(&parent->lock);
}

static void finish(job_t *job, ncclResult_t result)
{
    nccl_comm_t *comm = job->comm;
    nccl_ref_t ref = { comm, comm->life };
    bool left_out = is_left_out(&job->start), orphaned = left_out && !comm->options.blocking;
    if (result != ncclSuccess)
        nccl_comm_tear_down(comm);
    ucs_star_close(job->star);
    ucs_settings_free(job->start.settings);
    count_child(job->start.parent, -1);
    free(job);

    pthread_mutex_lock(&comm->lock);
    comm->failure = result;
    comm->state = result == ncclSuccess && !left_out ? NCCL_COMM_READY : NCCL_COMM_STILLBORN;
    pthread_cond_broadcast(&comm->changed);
    pthread_mutex_unlock(&comm->lock);
    if (orphaned)
        nccl_comm_close(ref, true);
}

static void *run(void *job)
{
    pthread_setname_np(pthread_self(), "weft-start");
    finish(job, work(job));
    return NULL;
}

ncclResult_t nccl_start(const nccl_start_t *start, ncclComm_t *made)
{
    job_t *job = malloc(sizeof *job);
    nccl_comm_t *comm = job ? nccl_comm_new(start->gpu, &start->options) : NULL;
    if (!comm) {
        free(job);
        ucs_settings_free(start->settings);
        return nccl_group_note(nccl_fail(ncclSystemError, "%s: out of memory", start->function));
    }
    *job = (job_t){ *start, comm };
    nccl_ref_t ref = { comm, comm->life };
    bool left_out = is_left_out(start);
    count_child(start->parent, 1);
    /* At once, so that another thread can abort it. */
    __atomic_store_n(made, left_out ? NULL : comm, __ATOMIC_RELEASE);

    pthread_t thread;
    if (ucs_thread_start(&thread, run, job))
        pthread_detach(thread);
    else
        finish(job, nccl_fail(ncclSystemError, "%s: cannot start a thread: %m", start->function));
    return nccl_group_wait(ref, start->options.blocking, made, left_out);
}
