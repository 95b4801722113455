#include "ucs/lock.h"

#include "ucs/clock.h"
#include "ucs/cpu.h"

#include <pthread.h>

enum {
    /* Spins between two tries. Meanwhile the owner keeps its cache lines, over several stays. */
    LOCK_BACKOFF = 8,
    POLL_BACKOFF = 16,
    TRIES_BEFORE_INSISTING = 8, /* from then on, pollers give way */
    TRIES_BEFORE_NAPS = 256,
    MOST_REFUSALS = 64
};

#define NAP (20 * UCS_USEC)

/* With `gives_way` it leaves a free lock to those that wait. */
static bool try_lock(ucs_lock_t *lock, bool gives_way)
{
    const uintptr_t self = (uintptr_t)pthread_self();
    uintptr_t owner = __atomic_load_n(&lock->owner, __ATOMIC_RELAXED);

    if (owner == self) {
        lock->depth++;
        return true;
    }
    return !owner && !(gives_way && __atomic_load_n(&lock->waiting, __ATOMIC_RELAXED)) &&
           __atomic_compare_exchange_n(&lock->owner, &owner, self, false, __ATOMIC_ACQUIRE,
                                       __ATOMIC_RELAXED);
}

static void spin(unsigned turns)
{
    while (turns--)
        ucs_cpu_relax();
}

void ucs_lock(ucs_lock_t *lock)
{
    unsigned tries = 0;

    for (; tries < TRIES_BEFORE_INSISTING; tries++) {
        if (try_lock(lock, false))
            return;
        spin(LOCK_BACKOFF);
    }
    __atomic_add_fetch(&lock->waiting, 1, __ATOMIC_RELAXED);
    do {
        if (tries++ < TRIES_BEFORE_NAPS)
            spin(LOCK_BACKOFF);
        else
            nanosleep(&(struct timespec){ .tv_nsec = NAP }, NULL);
    } while (!try_lock(lock, false));
    __atomic_sub_fetch(&lock->waiting, 1, __ATOMIC_RELAXED);
}

bool ucs_lock_to_poll(ucs_lock_t *lock)
{
    static _Thread_local unsigned refusals;

    if (!try_lock(lock, true)) {
        if (++refusals < MOST_REFUSALS) {
            spin(POLL_BACKOFF);
            return false;
        }
        ucs_lock(lock);
    }
    refusals = 0;
    return true;
}
