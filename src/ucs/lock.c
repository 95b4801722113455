#include "ucs/lock.h"

#include "ucs/cpu.h"

enum {
    SPINS = 1000, /* about as long as sleeping and waking take */
    MOST_REFUSALS = 32,
    BACKOFF = 8 /* spins after a refusal, for which the owner keeps the lock's cache line */
};

void ucs_lock_open(ucs_lock_t *lock)
{
    *lock = (ucs_lock_t){ .owner = 0 };
    pthread_mutex_init(&lock->mutex, NULL);
}

void ucs_lock_close(ucs_lock_t *lock)
{
    pthread_mutex_destroy(&lock->mutex);
}

static uintptr_t this_thread(void)
{
    return (uintptr_t)pthread_self();
}

/* With `gives_way` it leaves a free lock to those that wait. */
static bool try_lock(ucs_lock_t *lock, bool gives_way)
{
    const uintptr_t self = this_thread(), owner = __atomic_load_n(&lock->owner, __ATOMIC_RELAXED);

    if (owner == self)
        lock->depth++;
    else if (owner || (gives_way && __atomic_load_n(&lock->waiting, __ATOMIC_RELAXED)) ||
             pthread_mutex_trylock(&lock->mutex))
        return false;
    __atomic_store_n(&lock->owner, self, __ATOMIC_RELAXED);
    return true;
}

void ucs_lock(ucs_lock_t *lock)
{
    unsigned spins = 0;

    if (try_lock(lock, false))
        return;
    __atomic_add_fetch(&lock->waiting, 1, __ATOMIC_RELAXED);
    while (++spins < SPINS && !try_lock(lock, false))
        ucs_cpu_relax();
    if (spins == SPINS) {
        pthread_mutex_lock(&lock->mutex);
        __atomic_store_n(&lock->owner, this_thread(), __ATOMIC_RELAXED);
    }
    __atomic_sub_fetch(&lock->waiting, 1, __ATOMIC_RELAXED);
}

bool ucs_lock_to_poll(ucs_lock_t *lock)
{
    static _Thread_local unsigned refusals;

    if (!try_lock(lock, true)) {
        if (++refusals < MOST_REFUSALS) {
            for (unsigned spins = 0; spins < BACKOFF; spins++)
                ucs_cpu_relax();
            return false;
        }
        ucs_lock(lock);
    }
    refusals = 0;
    return true;
}

void ucs_unlock(ucs_lock_t *lock)
{
    if (lock->depth) {
        lock->depth--;
        return;
    }
    __atomic_store_n(&lock->owner, 0, __ATOMIC_RELAXED);
    pthread_mutex_unlock(&lock->mutex);
}
