/* A recursive lock for short stays by threads that poll. A thread that waits spins before it
 * sleeps, and goes before those that only want to poll. */
#ifndef UCS_LOCK_H
#define UCS_LOCK_H

#include "ucs/base.h"

#include <pthread.h>

typedef struct {
    pthread_mutex_t mutex;
    uintptr_t owner;  /* atomic; 0 while it is free */
    unsigned waiting; /* atomic */
    unsigned depth;   /* the owner's, beyond the first */
} ucs_lock_t;

void ucs_lock_open(ucs_lock_t *lock);
void ucs_lock_close(ucs_lock_t *lock);

void ucs_lock(ucs_lock_t *lock);
/* For a caller that will soon call again. It gives way to other threads, and then returns false,
 * but only so many times in a row. */
bool ucs_lock_to_poll(ucs_lock_t *lock);
void ucs_unlock(ucs_lock_t *lock);

#endif
