/* A recursive lock for short stays by threads that poll. Leaving it costs one plain store, since
 * nobody has to be woken: a thread that waits spins, and then naps. Zeroed, it is free. */
#ifndef UCS_LOCK_H
#define UCS_LOCK_H

#include "ucs/base.h"

typedef struct {
    uintptr_t owner;  /* atomic; 0 while it is free */
    unsigned waiting; /* atomic: the threads that ucs_lock() has kept for a while */
    unsigned depth;   /* the owner's, beyond the first */
} ucs_lock_t;

void ucs_lock(ucs_lock_t *lock);
/* For a caller that will soon call again. It gives way to other threads, and then returns false,
 * but only so many times in a row. */
bool ucs_lock_to_poll(ucs_lock_t *lock);

UCS_INLINE void ucs_unlock(ucs_lock_t *lock)
{
    if (lock->depth)
        lock->depth--;
    else /* pairs with the exchange in try_lock() */
        __atomic_store_n(&lock->owner, 0, __ATOMIC_RELEASE);
}

#endif
