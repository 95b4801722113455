/* The thread that lets go of kept GPU memory while the program computes. The helper thread cannot
 * do that: closing a peer's allocation waits for all the kernels of this process. For the same
 * reason it is not the thread that maps for streams, which must answer while those wait. */
#include "ucs/clock.h"
#include "ucs/helper.h"
#include "uct/gpu/gpu.h"
#include "uct/gpu/ipc.h"

#include <pthread.h>
#include <semaphore.h>
#include <unistd.h>

/* Nothing tells of a free, so exports that no registration holds are looked at this often. */
#define LOOK_EVERY (50 * UCS_MSEC)

/* Under the helper's lock. */
static struct {
    unsigned domains;
    pid_t pid; /* in which the thread runs, or 0 */
    bool is_ending;
    pthread_t thread;
    sem_t news;
} keeper;

static bool is_ending(void)
{
    ucs_helper_lock();
    bool ends = keeper.is_ending;
    ucs_helper_unlock();
    return ends;
}

/* Whether any is left that has to be looked at again. */
static bool sweep(bool all)
{
    ipc_sweep_imports(all);
    ipc_sweep_rooms(all);
    return ipc_sweep_exports(all) || uct_gpu_rooms_size();
}

static void *keep(void *unused)
{
    pthread_setname_np(pthread_self(), "weft-gpu");
    while (!is_ending()) {
        uint64_t due = ucs_now() + LOOK_EVERY;
        if (sweep(false))
            sem_clockwait(&keeper.news, CLOCK_MONOTONIC,
                          &(struct timespec){ (time_t)(due / UCS_SEC), (long)(due % UCS_SEC) });
        else
            sem_wait(&keeper.news);
    }
    return unused;
}

bool ipc_keeper_wake(void)
{
    if (!keeper.domains || keeper.is_ending)
        return false;
    if (keeper.pid == getpid())
        return !sem_post(&keeper.news);
    if (sem_init(&keeper.news, 0, 0) || !ucs_thread_start(&keeper.thread, keep, NULL))
        return false;
    keeper.pid = getpid();
    return true;
}

void ipc_keeper_hold(void)
{
    ucs_helper_lock();
    keeper.domains++;
    ucs_helper_unlock();
}

void ipc_keeper_release(void)
{
    ucs_helper_lock();
    bool is_last = !--keeper.domains && !keeper.is_ending;
    pid_t pid = keeper.pid;
    keeper.is_ending |= is_last;
    ucs_helper_unlock();
    if (!is_last)
        return;

    if (pid == getpid()) {
        sem_post(&keeper.news);
        pthread_join(keeper.thread, NULL);
        sem_destroy(&keeper.news);
    }
    /* What a forked child inherited is its parent's to close. */
    if (!pid || pid == getpid())
        sweep(true);
    ucs_helper_lock();
    keeper.is_ending = false;
    keeper.pid = pid == getpid() ? 0 : pid;
    if (keeper.domains) /* opened meanwhile */
        ipc_keeper_wake();
    ucs_helper_unlock();
}
